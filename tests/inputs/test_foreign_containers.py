"""Labels, categories and masks count in whatever container they come, or it is refused."""

import sys
from types import ModuleType

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from anndata import AnnData
from numpy.testing import assert_allclose

from xgcca import GCCA, RGCCA, Blocks
from xgcca.datasets import make_linear

A, B = make_linear(144, (4, 3), random_state=0).blocks.values()
ORDER = np.random.default_rng(0).permutation(144)
GRADES = np.array([20, 30, 10])[np.digitize(B[:, 0], [-0.5, 0.5])]


def criterion(*blocks, **settings):
    return RGCCA(**settings).fit(list(blocks)).criterion_


@pytest.mark.parametrize("names", [["y", "x"], ["y", None]])
@pytest.mark.parametrize("boxed", [list, Blocks])
def test_levels_with_the_same_values_are_matched_by_name(names, boxed):
    index = pd.MultiIndex.from_product([range(12), range(12)], names=["x", "y"])
    swapped = pd.DataFrame(B, index).swaplevel().sort_index().rename_axis(names)
    blocks = boxed([pd.DataFrame(A, index), swapped])
    assert_allclose(RGCCA().fit(blocks).criterion_, criterion(A, B))
    if boxed is Blocks:
        assert_allclose(RGCCA().fit(blocks[:100]).criterion_, criterion(A[:100], B[:100]))


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
        pa.Table.from_pandas,
        lambda frame: xr.Dataset.from_dataframe(frame)["grade"],
    ],
    ids=["arrow-backed", "arrow", "xarray"],
)
def test_a_categorical_keeps_its_kind(convert, ordered):
    frame = pd.DataFrame({"grade": pd.Categorical(GRADES, [30, 10, 20], ordered)})
    assert_allclose(criterion(A, convert(frame)), criterion(A, frame))
    assert not np.allclose(criterion(A, frame), criterion(A, GRADES))


def test_a_polars_categorical_is_nominal():
    text = [f"g{grade}" for grade in GRADES]
    assert_allclose(criterion(A, pl.Series(text, dtype=pl.Categorical)), criterion(A, text))


def test_the_default_names_of_anndata_are_no_labels():
    with pytest.raises(ValueError, match=r"numbers of rows differ.*obs_names\.name"):
        criterion(AnnData(A), AnnData(B[20:]), missing="mask")
    with pytest.warns(UserWarning, match="default index"):
        assert_allclose(criterion(AnnData(A), AnnData(B)[ORDER]), criterion(A, B))


@pytest.mark.filterwarnings("ignore:.*default index")
def test_leading_rows_of_matched_blocks_stay_matched():
    """pandas 3 gives leading rows the default index, which alone would be ambiguous."""
    kept = np.r_[:90, 100:144]
    blocks = Blocks([pd.DataFrame(A), pd.DataFrame(B).iloc[kept]])
    found = RGCCA(missing="drop").fit(blocks[:100]).criterion_
    assert_allclose(found, criterion(A[:90], B[:90]))


def test_indicators_keep_the_levels_of_their_name():
    frame = pd.DataFrame(A, columns=pd.MultiIndex.from_product([["u", "v"], ["x", "y"]]))
    frame["u", "arm"] = list("nsw") * 48
    names = GCCA(1).fit([frame, B]).weights_[0].index
    assert names.nlevels == 2
    assert list(names[-3:]) == [("u", "arm=n"), ("u", "arm=s"), ("u", "arm=w")]


@pytest.mark.parametrize("dtype", ["f8", "i2"])
@pytest.mark.parametrize("container", ["netcdf", "dask", "dask of netcdf"])
def test_a_mask_counts_in_what_is_read_by_slices(container, dtype, tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    values = np.round(100 * A)
    gaps = np.random.default_rng(1).random(A.shape) < 0.05
    masked = np.ma.masked_array(np.where(gaps, -999, values).astype(dtype), gaps)
    with netcdf.Dataset(tmp_path / "a.nc", "w") as file:
        sizes = [file.createDimension(*pair).name for pair in zip("np", A.shape, strict=True)]
        variable = file.createVariable("a", dtype, sizes, fill_value=-999)
        variable[:] = masked
        block = masked if container == "dask" else variable
        if "dask" in container:
            block = da.from_array(block, (50, -1), asarray=False, lock=True)
        found = criterion(block, B, missing="mask")
        with pytest.raises(ValueError, match="missing value"):
            criterion(block, B)
    assert_allclose(found, criterion(np.where(gaps, np.nan, values), B, missing="mask"))


def test_a_look_alike_of_pandas_is_matched_by_its_index(monkeypatch):
    class Frame:
        """As much of Modin's interface as a conversion needs."""

        def __init__(self, frame):
            self.frame, self.columns, self.index = frame, frame.columns, frame.index

        def _to_pandas(self):
            return self.frame

    modin = ModuleType("modin.pandas")
    vars(modin).update(DataFrame=Frame, Series=type("Series", (), {}), __version__="0.37.0")
    monkeypatch.setitem(sys.modules, "modin", modin)
    monkeypatch.setitem(sys.modules, "modin.pandas", modin)
    modin.pandas = modin
    names = [f"s{row}" for row in range(144)]
    shuffled = Frame(pd.DataFrame(B, names).iloc[ORDER])
    assert_allclose(criterion(Frame(pd.DataFrame(A, names)), shuffled), criterion(A, B))


def test_unknown_labelled_containers_are_refused_by_name():
    class Spectra:
        shape, dtype, index = B.shape, B.dtype, ORDER
        __getitem__ = staticmethod(B.__getitem__)

    with pytest.raises(TypeError, match=r"Spectra in block 1 has labels \(index\)"):
        criterion(A, Spectra())
