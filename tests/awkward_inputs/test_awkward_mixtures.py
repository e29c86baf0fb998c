"""Random mixtures of dtype, layout and labelling: the right answer, or a clear error."""

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from awkward_cases import MAKERS, arrays, assert_same_scores
from scipy import sparse

import xgcca

N = 40
LABELLINGS = [
    pd.Index([f"s{row}" for row in range(N)]),
    pd.Index(np.arange(N)[::-1] * 3 + 1),
    pd.RangeIndex(N),
    pd.date_range("2020", periods=N, tz="UTC"),
    pd.MultiIndex.from_product([range(N // 2), ["left", "right"]]),
]


def stored(values, rng):
    """The same whole numbers in another dtype and layout."""
    exact = ["float32", "float64", ">f8"] + ["int16", "uint8", "int64"] * bool(
        np.isfinite(values).all()
    )
    values = values.astype(rng.choice(exact))
    layouts = [values, np.asfortranarray(values), values[::-1].copy()[::-1]]
    values = layouts[rng.integers(3)]
    values.flags.writeable = bool(rng.integers(2))
    return values


def dressed(values, labels, rng, *, shuffle_columns):
    """The block in a random container, and its rows' order there if it has labels."""
    kind = rng.choice(["array", "sparse", "polars", "xarray", "anndata", *["pandas"] * 5])
    values = stored(values, rng)
    if kind == "array":
        return values, None
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if kind == "sparse":
        return sparse.coo_array(values), None
    frame = pd.DataFrame(values, labels).rename(columns="v{}".format)
    if shuffle_columns:
        frame = frame.iloc[:, rng.permutation(frame.shape[1])]
    if kind == "polars":
        return pl.DataFrame({name: column.to_numpy() for name, column in frame.items()}), None
    order = rng.permutation(N) if rng.random() < 0.4 else np.arange(N)
    frame = frame if (order == np.arange(N)).all() else frame.iloc[order]
    if kind == "xarray" and labels.nlevels == 1:
        return xr.DataArray(frame, dims=("sample", "variable")), order
    if kind == "anndata" and labels is LABELLINGS[0]:
        return anndata.AnnData(frame), order
    return frame.convert_dtypes() if rng.random() < 0.3 else frame, order


def disguise(blocks, rng, shuffle_columns):
    """The blocks in random containers, the rows' order in results, and whether that is unclear."""
    labels = LABELLINGS[rng.integers(len(LABELLINGS))]
    pairs = {
        k: dressed(b, labels, rng, shuffle_columns=shuffle_columns[k]) for k, b in blocks.items()
    }
    orders = [order for _, order in pairs.values() if order is not None]
    first = orders[0] if orders else np.arange(N)
    unclear = len(orders) < len(pairs) and any((order != first).any() for order in orders)
    given = {
        # Unlabelled rows are given in the order of the first labelled block.
        name: xgcca.Blocks([block])[first].blocks[0] if order is None else block
        for name, (block, order) in pairs.items()
    }
    return given, first, unclear


@pytest.mark.filterwarnings("ignore:.*matched by label to the default index")
@pytest.mark.parametrize("seed", range(160))
def test_any_mixture_gives_the_plain_answer_or_a_clear_error(seed):
    rng = np.random.default_rng(seed)
    make = MAKERS[["RGCCA", "MGCCA", "GCCA", "linear NGCANO"][seed % 4]]
    rule = str(rng.choice(["raise", "mean", "mask"]))
    plain = {k: np.round(12 * b + 60).clip(0, 127) for k, b in arrays(n=N, seed=seed).items()}
    if rule != "raise":
        plain["b"][rng.integers(N, size=3), rng.integers(3, size=3)] = np.nan
        plain["c"][rng.integers(N)] = np.nan
    expected = make(missing=rule).fit(plain).scores_
    model = make(missing=rule, dtype="float64")

    def check(call, shuffle_columns):
        given, order, unclear = disguise(plain, rng, shuffle_columns)
        if unclear:
            with pytest.raises(ValueError, match="have no labels"):
                call(given)
            return None
        assert_same_scores(call(given), {k: s[order] for k, s in expected.items()}, atol=1e-4)
        return given

    if given := check(lambda blocks: model.fit(blocks).scores_, dict.fromkeys(plain, False)):
        named = {k: not (isinstance(b, np.ndarray) or sparse.issparse(b)) for k, b in given.items()}
        check(model.transform, named)
        check(lambda blocks: model.transform(xgcca.Blocks(blocks)).blocks, named)
