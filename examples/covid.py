"""COVID-19 serology against severity, from tuning to intervals.

TensorLy ships the tensor of Zohar et al. (2020) and Tan et al. (2021): 438 serum samples × 6
antigens × 11 receptors, each with the status of its patient.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.model_selection import StratifiedKFold, cross_val_score
from tensorly.datasets import load_covid19_serology

import xgcca

figures = Path("figures")
figures.mkdir(exist_ok=True)

covid = load_covid19_serology()
levels = ["Negative", "Mild", "Moderate", "Severe", "Deceased"]
status = pd.Categorical(covid.ticks[0], levels, ordered=True)
severity = status.codes + 1.0
modes = {"antigen": covid.ticks[1], "receptor": covid.ticks[2]}
tensor = xr.DataArray(covid.tensor, dims=["sample", *modes], coords=modes)
blocks = xgcca.Blocks({"serology": tensor})

# 1. Tune the shrinkage and the rank.
folds = StratifiedKFold(5, shuffle=True, random_state=0)
grid = {"tau": {"serology": [0.0, 0.001, 0.01, 0.1, 1.0]}, "rank": {"serology": [1, 2]}}
search = xgcca.tune(xgcca.MGCCA(), blocks, grid, severity, cv=folds)
model = search.best_estimator_
print("Chosen:", search.best_params_)

# 2. The best of ten scores is optimistic. Repeating the search inside each fold is not.
nested = cross_val_score(search, blocks, severity, cv=folds)
print("Correlation with severity")
print(f"  in training          {model.score(blocks, severity):.2f}")
print(f"  best of the search   {search.best_score_:.2f}")
print(
    f"  nested               {nested.mean():.2f} (folds: {nested.min():.2f} to {nested.max():.2f})"
)

# 3. Is there any link at all? The test takes the default settings, which the data did not choose.
test = xgcca.permutation_test(xgcca.MGCCA(), blocks, severity, n_permutations=499, random_state=0)
print(f"Permutation test: p = {test.pvalues[0]:.3f}, where {1 / 500:.3f} is the least possible")

# 4. Which antigens and receptors carry it? One term is easier to read than two.
simple = xgcca.MGCCA(tau=search.best_params_["tau"])
draws = xgcca.bootstrap(simple, blocks, severity, n_resamples=300, random_state=0)
table = draws.table("factors").query("block == 'serology' and adjusted_pvalue < 0.05")
print("\nFactors of the rank-one model that differ from 0, at a false discovery rate of 5%")
columns = ["mode", "variable", "estimate", "lower", "upper"]
print(table[columns].round(2).to_string(index=False) if len(table) else "  none")

# 5. How much of the link only tells the infected from the uninfected?
infected = np.asarray(status != "Negative")
among = cross_val_score(search, blocks[infected], severity[infected], cv=folds)
print(f"\nAmong the {infected.sum()} positive samples alone, the nested correlation is", end=" ")
print(f"{among.mean():.2f}.")
print(
    "So most of the link is infection, not its severity.\n"
    "The tensor comes without patient identifiers. Wherever a patient gave several samples, these\n"
    "scores are too high and these intervals too narrow. With identifiers, pass them as groups=."
)

figure, panels = plt.subplots(2, 3, figsize=(15, 8), layout="constrained")
xgcca.plot.tuning(search, "tau[serology]", ax=panels[0, 0])
xgcca.plot.permutation_null(test, ax=panels[0, 1])
xgcca.plot.individuals(model, status, ax=panels[0, 2])
xgcca.plot.factors(draws, "antigen", ax=panels[1, 0])
xgcca.plot.factors(draws, "receptor", ax=panels[1, 1])
xgcca.plot.loadings(draws, top=15, ax=panels[1, 2])
figure.savefig(figures / "covid.png")
