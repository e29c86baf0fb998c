"""Data, and ways to read a picture."""

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

import xgcca

DATA = xgcca.datasets.make_linear(60, (6, 4, 5))
BLOCKS = DATA.blocks
ROWS = [f"row {number}" for number in range(60)]
FRAMES = {name: pd.DataFrame(x, ROWS).add_prefix(f"{name} x") for name, x in BLOCKS.items()}
MODEL = xgcca.RGCCA(2).fit(BLOCKS)


def ordered(points):
    points = np.asarray(points)
    return points[np.lexsort(points.T)]


def dots(ax):
    return ordered(np.vstack([collection.get_offsets() for collection in ax.collections]))


def bars(ax):
    labels = [label.get_text() for label in ax.get_yticklabels()]
    return {label: bar.get_width() for label, bar in zip(labels, ax.patches, strict=True)}


def key(ax):
    legend = ax.get_legend()
    entries = zip(legend.texts, legend.legend_handles, strict=True)
    return {t.get_text(): p.get_facecolor()[:3] for t, p in entries if isinstance(p, Patch)}
