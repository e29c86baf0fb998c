"""Data, and formulas that owe nothing to the package."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xgcca

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"
needs_reference = pytest.mark.skipif(not REFERENCE.exists(), reason="needs the reference data")

DATA = xgcca.datasets.make_linear(80, (7, 5, 4))
BLOCKS = DATA.blocks
ROWS = [f"row {number}" for number in range(80)]
FRAMES = {name: pd.DataFrame(x, ROWS).add_prefix(f"{name} x") for name, x in BLOCKS.items()}
COUNTS = np.random.default_rng(0).integers(0, 4, 80)
REPEATED = {name: x.repeat(COUNTS, axis=0) for name, x in BLOCKS.items()}


def standard(x):
    return (x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0)


def left_by(scores, x):
    """The residuals of each column, over the rows that have it and the scores."""
    design, left = np.c_[np.ones(len(x)), scores], np.full(x.shape, np.nan)
    for column, values in enumerate(x.T):
        has = ~np.isnan(values + design.sum(axis=1))
        left[has, column] = values[has] - design[has] @ np.linalg.lstsq(design[has], values[has])[0]
    return left


def r_squared(score, x):
    return 1 - np.nansum(left_by(score, x) ** 2) / np.nansum(left_by(0 * score, x) ** 2)


def with_gaps(absent):
    blocks = {name: x.copy() for name, x in BLOCKS.items()}
    blocks["block_1"][np.random.default_rng(1).random((80, 7)) < 0.15] = np.nan
    blocks["block_2"][:absent] = np.nan
    return blocks


def read(name):
    return pd.read_csv(REFERENCE / "data" / f"{name}.csv", index_col=0)
