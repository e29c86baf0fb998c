"""Columns that vary only by rounding, and rows that make up a whole component."""

import numpy as np
import pandas as pd
import pytest

from xgcca import GCCA, MGCCA, NGCANO, RGCCA

every_class = pytest.mark.parametrize("make", [GCCA, RGCCA, MGCCA, NGCANO])


def related(n):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(n, 1))
    return [factor + rng.normal(size=(n, 4)) for _ in "ab"]


@every_class
@pytest.mark.parametrize(("n", "dtype"), [(40, np.float64), (5000, np.float64), (40, np.float32)])
def test_values_that_differ_by_rounding_are_one_value(make, n, dtype):
    a, b = (block.astype(dtype) for block in related(n))
    column = np.where(np.arange(n) % 2, dtype(0.3), np.nextafter(dtype(0.3), dtype(1)))
    model = make(1, hidden=()) if make is NGCANO else make(1)
    with pytest.warns(UserWarning, match="Constant columns in block 0 get weight 0: 4"):
        model.fit([np.c_[a, column], b])
    assert np.allclose(model.transform([np.c_[a, column + 1], b])[0], model.scores_[0], atol=1e-4)


@every_class
def test_a_row_that_makes_up_a_component_is_named(make):
    blocks = [pd.DataFrame(block).rename("p{}".format) for block in related(200)]
    for block in blocks:
        block.iloc[117] = -999
    model = make(1, hidden=()) if make is NGCANO else make(1)
    with pytest.warns(UserWarning, match="Row 'p117' is an outlier .* of component 1"):
        model.fit(blocks)
    model.fit(blocks, sample_weight=np.arange(200) != 117)
