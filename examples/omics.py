"""A sparse, supervised study of three omics blocks, judged by nested cross-validation.

The data are simulated, so the answer is known: 90 patients of three subtypes, and 3,550 variables
of which the first 12 in each block carry the signal.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_score

import xgcca

figures = Path("figures")
figures.mkdir(exist_ok=True)

widths, n_informative = {"gene": 3000, "protein": 500, "metabolite": 50}, 12
data = xgcca.datasets.make_linear(90, list(widths.values()), n_informative=n_informative, noise=1.2)
patients = [f"patient {number}" for number in range(90)]
blocks = xgcca.Blocks(
    {
        name: pd.DataFrame(values, index=patients).add_prefix(f"{name} ")
        for name, values in zip(widths, data.blocks.values(), strict=True)
    }
)
angle = np.arctan2(*data.latent.T)
subtype = pd.Series(pd.qcut(angle, 3, labels=["A", "B", "C"]), patients, name="subtype")

# The number of variables is chosen in inner folds, which never see the outer fold's patients.
dense = xgcca.MultiblockClassifier(xgcca.RGCCA(2))
grid = {"n_nonzero": [5, 10, 20, 40]}
inner, outer = (StratifiedKFold(k, shuffle=True, random_state=0) for k in (3, 5))
search = xgcca.MultiblockSearch(dense, grid, cv=inner)

print("Accuracy on held-out patients (guessing gives 0.33 ± 0.05)")
shuffled = pd.Series(np.random.default_rng(0).permutation(subtype), patients)
for name, model, y in [
    ("all variables", dense, subtype),
    ("sparse, nested", search, subtype),
    ("sparse, shuffled subtypes", search, shuffled),
]:
    accuracy = cross_val_score(model, blocks, y, cv=outer)
    error = accuracy.std(ddof=1) / len(accuracy) ** 0.5
    print(f"  {name:26} {accuracy.mean():.2f} ± {error:.2f}")

# Variables chosen on all the patients fit any labels: this figure is no evidence.
mirage = search.fit(blocks, shuffled).score(blocks, shuffled)
print(f"  {'the last, in training':26} {mirage:.2f}")

search.fit(blocks, subtype)
print("\nChosen on all the patients:", search.best_params_)

selection = xgcca.stability_selection(
    search.best_estimator_, blocks, subtype, threshold=0.5, n_resamples=100, random_state=0
)
print("Variables that half of the bootstrap draws chose")
for name in widths:
    kept = selection.selected[name].to_numpy()
    true, false = kept[:n_informative].sum(), kept[n_informative:].sum()
    print(f"  {name:11} {true:2} of the {n_informative} true ones, and {false} false")
print("A variable that is missing from this list may still matter: weak ones are rarely chosen.")

figure, panels = plt.subplots(2, 2, figsize=(12, 10), layout="constrained")
xgcca.plot.tuning(search, ax=panels[0, 0])
xgcca.plot.individuals(search, subtype, block="protein", ax=panels[0, 1])
panels[0, 1].set_title("training rows, so the separation is flattering")
xgcca.plot.stability(selection, ax=panels[1, 0])
xgcca.plot.correlation_circle(search, top=10, ax=panels[1, 1])
figure.savefig(figures / "omics.png")
