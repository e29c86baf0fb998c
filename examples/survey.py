"""The two experiments of the NGCANO paper, on the 1996 American National Election Study.

Answers enter as arbitrary integers, not as dummy variables. With one hidden unit fewer than an
item has categories, NGCANO should find multiple correspondence analysis (MCA) by itself. With two
items in one module, it should find the MCA in which they are crossed.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from statsmodels.datasets import anes96

import xgcca

figures = Path("figures")
figures.mkdir(exist_ok=True)

# The paper's layout: five items of three categories and one of two, coded 1, 2, 3.
survey = anes96.load_pandas().data
limits = {
    "own politics": ("selfLR", [3, 4]),  # liberal, moderate, conservative
    "view of Clinton": ("ClinLR", [3, 4]),  # the same
    "party": ("PID", [1, 4]),  # Democrat, independent, Republican
    "vote": ("vote", [0]),  # Clinton, Dole
    "education": ("educ", [3, 4]),  # school, some college, a degree
    "income": ("income", [14, 19]),  # under $25,000, under $50,000, more
}
answers = pd.DataFrame(
    {name: 1 + np.searchsorted(cuts, survey[column]) for name, (column, cuts) in limits.items()}
)


def mca_eigenvalues(items):
    """MCA from its definition: the singular values of the standardised indicator matrix."""
    indicators = pd.get_dummies(items.astype(str)).to_numpy(float)
    residuals = (indicators - indicators.mean(axis=0)) / np.sqrt(indicators.sum(axis=0))
    return np.linalg.svd(residuals, compute_uv=False)[:2] ** 2 / items.shape[1]


def experiment(title, blocks):
    """Fit by all three algorithms, and compare with the MCA of one item per block."""
    items = pd.DataFrame({name: b.astype(str).sum(axis=1) for name, b in blocks.items()})
    hidden = (items.nunique() - 1).to_dict()
    expected = mca_eigenvalues(items)
    print(f"{title}\n  MCA's eigenvalues   {expected[0]:.6f}  {expected[1]:.6f}")
    for algorithm in ["I", "II", "accelerated"]:
        model = xgcca.NGCANO(2, hidden=hidden, penalty=0, algorithm=algorithm, tol=1e-9)
        found = model.fit(blocks).eigenvalues_
        gap = abs(found - expected).max()
        print(f"  NGCANO {algorithm:12} {found[0]:.6f}  {found[1]:.6f}  differs by {gap:.12f}")
    return model


alone = {name: answers[[name]] for name in answers}
first = experiment(f"One item per module, {len(answers)} respondents", alone)
linear = xgcca.GCCA(2).fit(alone).eigenvalues_
print(f"  linear, for scale   {linear[0]:.6f}  {linear[1]:.6f}")

pair = ["own politics", "view of Clinton"]
crossed = {"politics": answers[pair]} | {name: alone[name] for name in answers if name not in pair}
second = experiment("\nThe first two items in one module", crossed)

print(
    "\nSo many units span every function of an item's categories, which is why MCA appears.\n"
    "The outputs are determined only at the categories, the circles in the figures. The hidden\n"
    "units, and the curves between the circles, depend on the start and mean nothing."
)

# The paper's figure 2.
figure, rows = plt.subplots(3, 2, figsize=(9, 8), layout="constrained")
for name, (left, right) in zip(["view of Clinton", "party", "vote"], rows, strict=True):
    xgcca.plot.hidden_activations(first, name, ax=left)
    xgcca.plot.output_activations(first, name, ax=right)
figure.savefig(figures / "survey_curves.png")

# Its figures 3 and 4: the eight hidden units of the crossed module, and its two outputs.
figure, grid = plt.subplots(2, 5, figsize=(17, 7), subplot_kw={"projection": "3d"})
for unit, ax in enumerate(grid[:, :4].flat, start=1):
    xgcca.plot.hidden_activations(second, "politics", unit=unit, ax=ax)
for component, ax in enumerate(grid[:, 4], start=1):
    xgcca.plot.output_activations(second, "politics", component=component, ax=ax)
figure.subplots_adjust(0.01, 0.05, 0.97, 0.95, wspace=0.15)
figure.savefig(figures / "survey_surfaces.png")
