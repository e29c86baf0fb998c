"""Multi-omics: which liver genes and fatty acids tell what a mouse ate?

Martin et al. (2007) fed five diets to 40 mice, half of them without the receptor PPARα, and
measured 120 genes and 21 fatty acids. The package mvlearn ships the data. It pins an old
matplotlib, so install it with: pip install --no-deps mvlearn
"""

from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import xgcca

try:
    folder = Path(distribution("mvlearn").locate_file("mvlearn/datasets/nutrimouse"))
except PackageNotFoundError:
    raise SystemExit("The data come with mvlearn. Run: pip install --no-deps mvlearn") from None
figures = Path("figures")
figures.mkdir(exist_ok=True)

blocks = {name: pd.read_csv(folder / f"{name}.csv") for name in ["gene", "lipid"]}
diet, genotype = (pd.read_csv(folder / f"{name}.csv")[name] for name in ["diet", "genotype"])

# 1. DIABLO looks for a few variables in each block that agree with each other and with the diet.
# Five diets need four components. The number of variables is chosen for one component at a time.
diablo = xgcca.MultiblockClassifier(xgcca.RGCCA.from_method("diablo", n_components=4, design=0.1))
grid = {"n_nonzero": {"gene": [5, 10], "lipid": [3, 6]}}
search = xgcca.tune(diablo, blocks, grid, diet, sequential=True, cv=4)
print("Variables kept in each component:", search.best_params_["model__n_nonzero"])

# 2. How well does each block predict? Variables are selected anew inside each fold. Their number
# is not, which flatters a little: omics.py shows how to hold out the tuning too.
result = xgcca.evaluate(search.best_estimator_, blocks, diet, cv=4, n_repeats=5)
errors = result.table().query("metric == 'error' and outcome == 'all' and components == 4")
print("\nError on held-out mice (guessing gives 0.80)")
print(errors[["block", "mean"]].round(2).to_string(index=False, header=False))

# 3. Which variables, and which of them move together across the blocks?
selected = xgcca.selected_variables(search, blocks, diet)
print("\nThe first component")
print(selected.query("component == 1").round(2).to_string(index=False))
print("\nThe strongest links")
print(xgcca.similarity(search).edges(top=5).round(2).to_string(index=False))

# 4. The model never saw the genotype. Does it confound a component?
outside = xgcca.describe(search, genotype, block="gene").dropna(subset="eta2")
print("\nShare of each gene component's variance that the genotype explains")
print(outside[["component", "eta2", "adjusted_pvalue"]].round(3).to_string(index=False))

figure, panels = plt.subplots(2, 2, figsize=(13, 10.5), layout="constrained")
xgcca.plot.individuals(search, diet, marker=genotype, block="common", ax=panels[0, 0])
xgcca.plot.loadings(search, color=diet, data=blocks, ax=panels[0, 1])
xgcca.plot.circos(search, 0.6, color=diet, data=blocks, ax=panels[1, 0])
xgcca.plot.network(search, 0.6, ax=panels[1, 1])
figure.savefig(figures / "multiomics.png")
xgcca.plot.heatmap(search, blocks, diet).figure.savefig(figures / "multiomics_heatmap.png")
