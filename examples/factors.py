"""Factor analysis: which patterns do the antibody assays share, and which belong to one assay?

Zohar et al. (2020) and Tan et al. (2021) measured 438 sera from COVID-19 patients and controls in
11 assays, each against 6 antigens. TensorLy ships the data. Here each assay is a block, or what
MOFA calls a view, and the model is multiple factor analysis (MFA).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import r2_score
from tensorly.datasets import load_covid19_serology

import xgcca

figures = Path("figures")
figures.mkdir(exist_ok=True)

covid = load_covid19_serology()
labels, antigens, assays = covid.ticks
levels = ["Negative", "Mild", "Moderate", "Severe", "Deceased"]
status = pd.Series(pd.Categorical(labels, levels), name="status")
blocks = {
    assay: pd.DataFrame(covid.tensor[:, :, number], columns=antigens)
    for number, assay in enumerate(assays)
}

# 1. Each factor is a score for each serum. How much of each assay does it explain?
model = xgcca.RGCCA.from_method("mfa", n_components=4).fit(blocks)
shares = 100 * xgcca.variance_explained(model, blocks)
print("Per cent of each assay's variance that each factor explains")
print(shares.round().astype(int).to_string())

# 2. What do the factors mean? The fit never saw the patients' status.
table = xgcca.describe(model, status).dropna(subset="eta2")
print("\nShare of each factor's variance that lies between the statuses")
for row in table.itertuples():
    print(f"  factor {row.component}  {row.eta2:.2f}  (adjusted p = {row.adjusted_pvalue:.1g})")

# 3. What does an assay hold that no factor does?
left = xgcca.residuals(model, blocks)
assay = max(assays, key=lambda name: left.particular_variance[name][0])
antigen = left.particular_weights[assay].component_1.abs().idxmax()
print(f"\nThe largest particular component: {assay}, mostly {antigen},", end=" ")
print(f"with {left.particular_variance[assay][0]:.0%} of that assay's variance")

# 4. Had a quarter of the sera missed one assay, how well would the others fill it in?
lost, whole = np.arange(len(status)) % 4 == 0, xgcca.Blocks(blocks)
others = {name: block[lost] for name, block in blocks.items() if name != "FcR3B"}
filled = clone(model).fit(whole[~lost]).impute(others)
print(f"R² of the imputed FcR3B: {r2_score(blocks['FcR3B'][lost], filled['FcR3B']):.2f}")

figure, (grid, scores) = plt.subplots(1, 2, figsize=(13, 4.4), layout="constrained")
xgcca.plot.variance_explained(model, blocks, ax=grid)
xgcca.plot.individuals(model, status, ellipse=None, ax=scores)
figure.savefig(figures / "factors.png")
