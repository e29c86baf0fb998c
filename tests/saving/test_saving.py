"""Model files: what goes in comes out, nothing runs, and nothing is lost."""

import datetime
import io
import json
import os
import pickle
import uuid
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import xgcca
from xgcca.saving.values import FileDecoder, FileEncoder
from xgcca_backends import to_host

BLOCKS = list(xgcca.datasets.make_linear(12, (3, 3)).blocks.values())


@pytest.fixture
def path(tmp_path):
    """The file of a small model."""
    xgcca.save(xgcca.GCCA(2).fit(BLOCKS), tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("name", ["RGCCA", "MGCCA", "GCCA", "NGCANO"])
def test_a_model_from_any_backend_loads_on_numpy(name, backend, tmp_path):
    model = getattr(xgcca, name)(1).fit([backend.asarray(block) for block in BLOCKS])
    xgcca.save(model.set_params(backend="cupy:7"), tmp_path / "model")
    loaded = xgcca.load(tmp_path / "model")
    assert loaded.backend is None
    assert type(loaded.scores_[0]) is np.ndarray
    assert_allclose(loaded.transform(BLOCKS)[1], to_host(model.scores_[1]), atol=1e-9)
    there = loaded.transform([backend.asarray(block) for block in BLOCKS])
    assert_allclose(to_host(there[1]), loaded.scores_[1], atol=1e-9)
    assert xgcca.load(tmp_path / "model", backend="torch").backend == "torch"


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["é", "$x$", "\n"], name="sample"),
        pd.Index([2**62, -1, 0]),
        pd.Index([0.1, np.nan, np.inf]),
        pd.Index([1, "a", (2, "b")], tupleize_cols=False),
        pd.Index([datetime.date(2020, 1, 1), Decimal("1.10"), b"x"]),
        pd.Index(["a", "b", "c"], dtype="string"),
        pd.Index([1, 2, 3], dtype="Int64"),
        pd.RangeIndex(9, 0, -3),
        pd.CategoricalIndex(list("xyz")),
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, tz="Europe/Paris"),
        pd.date_range("2020-01-01 00:00+02:00", periods=3),
        pd.period_range("2020", periods=3, freq="Q"),
        pd.timedelta_range(0, periods=3),
        pd.interval_range(0.5, 3.5),
        pd.MultiIndex.from_arrays([[1, 1, 2], list("aba")], names=["subject", "arm"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_every_kind_survive(labels, tmp_path):
    blocks = [pd.DataFrame(block, labels.repeat(4), labels) for block in BLOCKS]
    model = xgcca.GCCA(1).fit(blocks)
    xgcca.save(model, tmp_path / "model")
    loaded = xgcca.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.scores_[0], model.scores_[0])
    pd.testing.assert_frame_equal(loaded.weights_[0], model.weights_[0])
    turned = [block.iloc[:, ::-1] for block in blocks]
    assert_allclose(loaded.transform(turned)[0], model.scores_[0], atol=1e-9)


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range(
            "2020", periods=12, tz=datetime.timezone(datetime.timedelta(hours=2), "CEST")
        ),
        pd.Index(map(Decimal, range(12)), dtype=pd.ArrowDtype(pa.decimal128(10, 0))),
        pd.Index([f"s{row}" for row in range(12)], dtype=pd.ArrowDtype(pa.string())),
        pd.Index([datetime.time(hour) for hour in range(12)]),
        pd.Index([datetime.timedelta(hour) for hour in range(12)], dtype=object),
        pd.Index([uuid.UUID(int=row) for row in range(12)]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_whose_type_has_no_name_still_match(labels, tmp_path):
    blocks = [pd.DataFrame(block, labels) for block in BLOCKS]
    xgcca.save(xgcca.GCCA(1).fit(blocks), tmp_path / "model")
    assert list(xgcca.load(tmp_path / "model").scores_[0].index) == list(labels)


def test_results_keep_their_library_and_binned_categories(tmp_path):
    bins = pd.cut(BLOCKS[0][:, 0], 3)
    for first in (pl.DataFrame(BLOCKS[0]), xr.DataArray(BLOCKS[0]), pd.Series(bins)):
        model = xgcca.GCCA(1).fit([first, BLOCKS[1]])
        xgcca.save(model, tmp_path / "model")
        loaded = xgcca.load(tmp_path / "model")
        assert type(loaded.weights_[0]) is type(model.weights_[0])
        assert_allclose(loaded.transform([first, None])[0], model.scores_[0], atol=1e-9)


def test_settings_of_every_kind_survive():
    frame = pd.DataFrame(np.eye(2), ["a", "b"], ["b", "a"])
    generators = [np.random.default_rng(1), np.random.RandomState(2)]
    settings = [frame, frame["a"], sparse.eye_array(3), np.float32, {1: (np.int8(2),)}, *generators]
    encoder = FileEncoder()
    text = json.dumps(encoder.encode(settings, "settings"), allow_nan=False)
    loaded = FileDecoder(encoder.arrays.__getitem__, None).decode(json.loads(text))
    pd.testing.assert_frame_equal(loaded[0], frame)
    assert loaded[1].to_dict() == {"a": 0, "b": 1}
    assert_array_equal(loaded[2].toarray(), np.eye(3))
    assert loaded[3:5] == ["float32", {1: (2,)}]
    assert [g.random() for g in loaded[5:]] == [g.random() for g in generators]


def test_what_is_not_plain_data_is_refused_and_the_old_file_stays(path):
    before = path.read_bytes()
    with_function = xgcca.RGCCA(scheme=(np.square, lambda x: 2 * x)).fit(BLOCKS)
    with pytest.raises(TypeError, match=r"RGCCA\.scheme holds the function square"):
        xgcca.save(with_function, path)
    for foreign in (Ridge().fit(*BLOCKS), type("GCCA", (xgcca.GCCA,), {})().fit(BLOCKS), "model"):
        with pytest.raises(TypeError, match="xgcca's own estimators"):
            xgcca.save(foreign, path)
    with pytest.raises(NotFittedError):
        xgcca.save(xgcca.GCCA(), path)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*model"):
        xgcca.save(xgcca.GCCA(1).fit(BLOCKS), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_saving_again_keeps_permissions_and_links(path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    xgcca.save(xgcca.GCCA(1).fit(BLOCKS), link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert xgcca.load(path).n_components == 1


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for length in range(40, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            xgcca.load(path)


def test_a_flipped_byte_is_refused_or_harmless(path):
    whole, expected, refused = path.read_bytes(), xgcca.load(path).transform(BLOCKS), 0
    for position in range(0, len(whole), 23):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 5]) + whole[position + 1 :])
        try:
            assert_array_equal(xgcca.load(path).transform(BLOCKS), expected)
        except ValueError as error:
            refused += 1
            assert "model file" in str(error)  # noqa: PT017
    assert refused > len(whole) / 23 / 2


def test_a_foreign_file_is_refused(path):
    arrays = io.BytesIO()
    np.savez(arrays, x=np.ones(3))
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(xgcca.GCCA()), arrays.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not an xgcca model file"):
            xgcca.load(path)


def test_a_newer_file_is_refused(path):
    rewrite(path, lambda members: members.update({"xgcca.json": '{"format": 3}'}))
    with pytest.raises(ValueError, match=r"has format 3.*Upgrade xgcca"):
        xgcca.load(path)


@pytest.mark.parametrize(
    "model",
    [
        {"object": ["fractions.Fraction", [], []]},
        {"object": ["xgcca.blocks.Blocks", [], []]},
        {"object": ["xgcca.persistence.Path", [], []]},
        {"record": ["Path", []]},
        {"estimator": ["GCCA", [], None, None]},
        {"eval": ["1"]},
        {"tuple": []},
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_only_the_packages_own_types_are_built(path, model, version):
    document = json.dumps({"format": version, "model": model})
    rewrite(path, lambda members: members.update({"xgcca.json": document}))
    with pytest.raises(ValueError, match="damaged"):
        xgcca.load(path)


def test_pickled_and_compressed_arrays_are_refused(path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], object))
    rewrite(path, lambda members: members.update({"0.npy": pickled.getvalue()}))
    with pytest.raises(ValueError, match=r"damaged.*allow_pickle"):
        xgcca.load(path)
    rewrite(path, lambda members: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="is compressed"):
        xgcca.load(path)
