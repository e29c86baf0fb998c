"""DIABLO on a folder of CSV files, from tuning to five figures: python diablo.py FOLDER PREFIX

PREFIX + "subtype.csv" holds the classes, and each other PREFIX*.csv a block, with sample names in
the first column. It was written for the breast tumours that R's mixOmics ships as breast.TCGA.
"""

import sys
from functools import partial
from pathlib import Path

import pandas as pd

import xgcca
from xgcca import plot

folder, prefix = Path(sys.argv[1]), "".join(sys.argv[2:])
read = partial(pd.read_csv, index_col=0, sep=None, engine="python")
subtype = read(folder / f"{prefix}subtype.csv").squeeze(axis=1)
blocks = {p.stem.removeprefix(prefix): read(p) for p in sorted(folder.glob(f"{prefix}*.csv"))}
del blocks["subtype"]

diablo = xgcca.MultiblockClassifier(xgcca.RGCCA.from_method("diablo", n_components=2, design=0.1))
grid = {"n_nonzero": {name: [5, 10, 25] for name in blocks}}
search = xgcca.tune(diablo, blocks, grid, subtype, sequential=True, scoring="balanced_accuracy")
print("Chosen:", search.best_params_)
print(xgcca.evaluate(search.best_estimator_, blocks, subtype, cv=10, n_repeats=3).confusion)

(figures := Path("figures")).mkdir(exist_ok=True)
xgcca.selected_variables(search, blocks, subtype).to_csv("selected_variables.csv", index=False)
plot.pairs(search, subtype).figure.savefig(figures / "diablo_pairs.png")
plot.correlation_circle(search, top=30).figure.savefig(figures / "diablo_circle.png")
plot.circos(search, color=subtype, data=blocks).figure.savefig(figures / "diablo_circos.png")
plot.loadings(search, color=subtype, data=blocks).figure.savefig(figures / "diablo_loadings.png")
plot.heatmap(search, blocks, subtype).figure.savefig(figures / "diablo_heatmap.png")
