"""NGCANO on handwritten digits, and MGCCA on COVID-19 serology, both judged on held-out rows.

The data come with scikit-learn and TensorLy. The figures go to figures/.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_val_score

import xgcca

try:
    import matplotlib.pyplot as plt
    import xarray as xr
    from tensorly.datasets import load_covid19_serology
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. In the xgcca checkout, run: pip install ".[examples]"') from None

figures = Path("figures")
figures.mkdir(exist_ok=True)

# NGCANO: four networks each see one quadrant of an image, and must agree on two numbers.
digits = load_digits()
quadrants = {
    "top left": digits.images[:, :4, :4],
    "top right": digits.images[:, :4, 4:],
    "bottom left": digits.images[:, 4:, :4],
    "bottom right": digits.images[:, 4:, 4:],
}
# Three pixels are always blank.
blocks = xgcca.Blocks({name: q[:, q[:1200].any(axis=0)] for name, q in quadrants.items()})
train, test = blocks[:1200], blocks[1200:]

ngcano = xgcca.NGCANO(n_components=2).fit(train)
linear = xgcca.GCCA(n_components=2).fit(train)

print(f"Digits as four quadrants: mean correlation between them on {len(test)} held-out images")
print(f"  NGCANO       {ngcano.score(test):.2f}")
print(f"  linear GCCA  {linear.score(test):.2f}")

# MGCCA: one weight per antigen and one per receptor, in place of one for each of the 66 pairs.
covid = load_covid19_serology()
status, antigens, receptors = covid.ticks
levels = ["Negative", "Mild", "Moderate", "Severe", "Deceased"]
severity = np.array([levels.index(level) + 1.0 for level in status])
tensor = xr.DataArray(
    covid.tensor,
    dims=["sample", "antigen", "receptor"],
    coords={"antigen": antigens, "receptor": receptors},
)
serology = xgcca.Blocks({"serology": tensor})

mgcca = xgcca.MGCCA(tau=0.1)
folds = StratifiedKFold(5, shuffle=True, random_state=0)
held_out = cross_val_score(mgcca, serology, severity, cv=folds)
mgcca.fit(serology, severity)

print(f"\nCOVID-19 serology, {' × '.join(map(str, tensor.shape))}: correlation with severity")
print(f"  MGCCA        {held_out.mean():.2f} on held-out samples (5 folds)")
print(f"               {mgcca.score(serology, severity):.2f} in training")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
xgcca.plot.individuals(ngcano, digits.target[1200:], data=test, ax=left)
left.set_title("NGCANO: held-out digits, fitted without labels")
xgcca.plot.factors(mgcca, "receptor", ax=right)
right.set_title("MGCCA: serology against COVID-19 severity")
figure.savefig(figures / "quickstart.png", dpi=90)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
xgcca.plot.factors(mgcca, "antigen", ax=left)
xgcca.plot.individuals(mgcca, xr.DataArray(severity, name="severity, 1 to 5"), ax=right)
figure.savefig(figures / "quickstart_serology.png", dpi=90)

print(f"\nThe figures are in {figures.resolve()}")
