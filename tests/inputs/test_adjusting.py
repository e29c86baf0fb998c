"""Fits with covariates and labels equal fits on residuals that are computed here."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from xgcca import GCCA, MGCCA, RGCCA, Blocks
from xgcca.core.protocol import Model
from xgcca.inputs.gaps import imputes_in_batches, refit_imputations
from xgcca.solvers.core import regression
from xgcca.solvers.linear.data import preprocessing
from xgcca_backends import to_host

TIGHT = {"tol": 1e-12}


def study(n, widths, n_labels=4, seed=0):
    """Blocks that share two factors, and also the effects of age, sex and a label."""
    rng = np.random.default_rng(seed)
    covariates = pd.DataFrame({"age": rng.normal(50, 10, n), "sex": rng.choice(["f", "m", "x"], n)})
    labels = rng.permutation(n) % n_labels
    factors = rng.normal(size=(n, 2)) * [1.5, 1.0]
    causes = np.c_[
        factors, numbers(covariates) * [0.2, 2, 2], rng.normal(size=(n_labels, 2))[labels]
    ]
    blocks = [causes @ rng.normal(size=(7, p)) + rng.normal(size=(n, p)) for p in widths]
    return blocks, covariates, labels


def numbers(covariates):
    return pd.get_dummies(covariates, drop_first=True, dtype=float).to_numpy()


def design(n, covariates, labels):
    groups = np.ones((n, 1)) if labels is None else np.eye(labels.max() + 1)[labels]
    return groups if covariates is None else np.c_[groups, numbers(covariates)]


def residuals(block, covariates=None, labels=None, weights=None):
    """Column by column, over the observed cells."""
    flat, known = block.reshape(len(block), -1), design(len(block), covariates, labels)
    roots = np.ones((len(block), 1)) if weights is None else np.sqrt(weights)[:, None]
    result, observed = flat.copy(), ~np.isnan(flat)
    for rows in np.unique(observed, axis=1).T:
        own = (rows == observed.T).all(axis=1)
        slopes = np.linalg.lstsq((roots * known)[rows], (roots * flat)[rows][:, own])[0]
        result[:, own] -= known @ slopes
    return result.reshape(block.shape)


def assert_same_fit(model, wanted, tolerance=1e-8):
    for name in ("weights_", "loadings_", "scores_"):
        for got, own in zip(getattr(model, name), getattr(wanted, name), strict=True):
            assert_allclose(
                to_host(got), own, atol=tolerance * np.nanmax(np.abs(own)), err_msg=name
            )


def chosen(removed, covariates, labels):
    return covariates if "covariates" in removed else None, labels if "within" in removed else None


REMOVED = pytest.mark.parametrize("removed", ["covariates", "within", "covariates, within"])
SHAPES = {"small": (60, (4, 6, 3)), "tall": (2500, (6, 8, 3)), "wide": (50, (200, 90, 5))}


@pytest.fixture
def in_place(monkeypatch):
    """Blocks are not copied however small, and labels come a few at a time."""
    monkeypatch.setattr(preprocessing, "_SMALL", 0)
    monkeypatch.setattr(preprocessing, "_MODERATE", 0)
    monkeypatch.setattr(preprocessing, "_WITH_GAPS", 0)
    monkeypatch.setattr(regression, "_FEW_LABELS", 4)
    monkeypatch.setattr(regression, "_TABLE_CELLS", 600)


@REMOVED
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("copied", [True, False])
def test_fits_equal_those_on_residuals(shape, removed, copied, request):
    if not copied:
        request.getfixturevalue("in_place")
    n, widths = SHAPES[shape]
    blocks, *sides = study(n, widths, n_labels=min(n // 4, 40))
    sides, weights = chosen(removed, *sides), np.random.default_rng(1).uniform(0.5, 2, n)
    left = [residuals(block, *sides, weights) for block in blocks]
    for model in (
        GCCA(2, tau=0.3),
        RGCCA(2, tau=["optimal", 1.0, 0.0], ddof=1, **TIGHT),
        RGCCA(2, superblock=True, scale=False, scale_block="lambda1", **TIGHT),
    ):
        wanted = type(model)(**model.get_params()).fit(left, sample_weight=weights)
        assert_same_fit(model.fit(Blocks(blocks, *sides), sample_weight=weights), wanted)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_backend_adjusts(shape, backend, in_place):
    n, widths = SHAPES[shape]
    blocks, *sides = study(n, widths)
    wanted = RGCCA(2, **TIGHT).fit([residuals(block, *sides) for block in blocks])
    moved = Blocks([backend.asarray(block) for block in blocks], *sides)
    model = RGCCA(2, **TIGHT).fit(moved)
    assert_same_fit(model, wanted)
    assert_allclose(to_host(model.transform(moved).blocks[0]), wanted.scores_[0], atol=1e-8)


@REMOVED
@pytest.mark.parametrize("shape", ["small", "tall"])
@pytest.mark.parametrize("missing", ["mask", "mean"])
def test_each_column_is_regressed_over_the_rows_that_it_has(shape, removed, missing, in_place):
    n, widths = SHAPES[shape]
    blocks, *sides = study(n, widths)
    sides, rng = chosen(removed, *sides), np.random.default_rng(2)
    for block in blocks[:2]:
        block[rng.random(block.shape if missing == "mean" else n) < 0.15] = np.nan
    wanted = RGCCA(2, tau=0.5, missing=missing, **TIGHT).fit([residuals(b, *sides) for b in blocks])
    model = RGCCA(2, tau=0.5, missing=missing, **TIGHT).fit(Blocks(blocks, *sides))
    assert_allclose(model.explained_variance_, wanted.explained_variance_, atol=1e-8)
    assert_same_fit(model, wanted)


@REMOVED
@pytest.mark.parametrize("settings", [{}, {"scale": False}, {"tau": 0.5, "metric": "separable"}])
def test_tensors(removed, settings, in_place):
    blocks, *sides = study(40, (30, 24))
    blocks, sides = [blocks[0].reshape(40, 5, 6), blocks[1]], chosen(removed, *sides)
    wanted = MGCCA(2, **settings, **TIGHT).fit([residuals(block, *sides) for block in blocks])
    assert_same_fit(MGCCA(2, **settings, **TIGHT).fit(Blocks(blocks, *sides)), wanted)


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("container", ["sparse", "memmap", "dask"])
def test_sparse_blocks_files_and_dask(shape, container, in_place, tmp_path):
    n, widths = SHAPES[shape]
    blocks, *sides = study(n, widths, n_labels=20)
    blocks[0] *= np.random.default_rng(3).random(blocks[0].shape) < 0.4
    wanted = RGCCA(**TIGHT).fit([residuals(block, *sides) for block in blocks])
    if container == "sparse":
        first = sparse.csr_array(blocks[0])
    elif container == "memmap":
        np.save(tmp_path / "block.npy", blocks[0])
        first = np.load(tmp_path / "block.npy", mmap_mode="r")
    else:
        first = pytest.importorskip("dask.array").from_array(blocks[0], chunks=(n // 2, -1))
    assert_same_fit(RGCCA(**TIGHT).fit(Blocks([first, *blocks[1:]], *sides)), wanted)
    model = RGCCA().fit(Blocks(blocks, sides[0]))
    scores = model.transform(Blocks([first, *blocks[1:]], sides[0])).blocks[0]
    assert_allclose(np.asarray(scores), model.scores_[0], atol=1e-10)


@REMOVED
def test_new_rows_get_the_training_slopes_and_their_own_label_means(removed):
    blocks, *sides = study(120, (4, 5), n_labels=6)
    new = sides[1] >= 4
    covariates, labels = chosen(removed, *sides)
    both = Blocks(blocks, covariates, labels)
    model = RGCCA(2).fit(both[~new])
    known = design(120, covariates, labels)
    slopes = np.linalg.lstsq(known[~new], blocks[0][~new])[0]
    left = (blocks[0] - known @ slopes)[new]
    if labels is not None:
        left = residuals(left, labels=labels[new])
    wanted = left / model.scale_[0] @ model.rotations_[0]
    assert_allclose(model.transform(both[new]).blocks[0], wanted, atol=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("estimator", [GCCA(1, tau=0.5), RGCCA(**TIGHT)])
def test_every_fold_learns_its_own_adjustment(shape, estimator, in_place):
    n, widths = SHAPES[shape]
    both = Blocks(*study(n, widths, n_labels=3))
    training = np.arange(n) % 2 != np.arange(2)[:, None]
    model = Model(estimator)
    data = model.read(both)
    scores = model.refit(data, training.astype(float)).scores(data)[0]
    for member, rows in zip(scores, training, strict=True):
        alone = type(estimator)(**estimator.get_params()).fit(both[rows])
        assert_allclose(member[rows], alone.scores_[0], atol=1e-8)
        assert_allclose(member[~rows], alone.transform(both[~rows]).blocks[0], atol=1e-8)


@pytest.mark.parametrize("shape", ["small", "tall"])
def test_adjust_picks_the_blocks_and_redundant_covariates_are_harmless(shape):
    n, widths = SHAPES[shape]
    blocks, covariates, _ = study(n, widths)
    redundant = covariates.assign(
        months=12 * covariates.age + 1e6, one=np.where(np.arange(n) % 2, 0.1 + 0.2, 0.3), ward="a"
    )
    left = [residuals(blocks[0], covariates), blocks[1], residuals(blocks[2], covariates)]
    model = GCCA(2, adjust={1: False}).fit(Blocks(blocks, redundant))
    assert_same_fit(model, GCCA(2).fit(left))


@pytest.mark.parametrize("shape", ["small", "tall"])
def test_a_column_that_is_wholly_explained_gets_no_weight(shape):
    n, widths = SHAPES[shape]
    blocks, covariates, labels = study(n, widths)
    wider = [np.c_[blocks[0], 3 * covariates.age, np.sin(labels)], *blocks[1:]]
    with pytest.warns(UserWarning, match="weight 0: "):
        model = GCCA(2).fit(Blocks(wider, covariates, labels))
    assert not model.weights_[0][-2:].any()
    wanted = GCCA(2).fit(Blocks(blocks, covariates, labels))
    assert_allclose(model.weights_[0][:-2], wanted.weights_[0], atol=1e-8)


@pytest.mark.parametrize("missing", ["raise", "mask"])
def test_partial_fit_adjusts_for_all_the_rows_so_far(missing):
    blocks, covariates, _ = study(300, (4, 5, 3))
    covariates["wave"] = np.repeat([0.0, 1.0, 5.0], 100)
    if missing == "mask":
        blocks[1][150:190] = np.nan
    both = Blocks(blocks, covariates)
    model = RGCCA(2, adjust=[True, True, False], missing=missing, **TIGHT)
    wanted = model.fit(both).weights_
    model = RGCCA(**model.get_params())
    for start in (0, 100, 200):
        model.partial_fit(both[start : start + 100])
    assert_allclose(np.vstack(model.weights_), np.vstack(wanted), atol=1e-8)


@pytest.mark.parametrize("removed", ["", "covariates", "covariates, within"])
@pytest.mark.parametrize("fault", ["none", "absent rows", "gaps"])
def test_preprocessed_rows_are_those_that_the_model_scores(removed, fault, backend, in_place):
    blocks, *sides = study(60, (40, 5))
    sides = chosen(removed, *sides)
    model = RGCCA(missing="mask").fit(Blocks(blocks, *sides)[:40])
    if fault != "none":
        blocks[0][41:44, : 3 if fault == "gaps" else None] = np.nan
    known = design(60, *sides)
    left = (blocks[0] - known @ np.linalg.lstsq(known[:40], blocks[0][:40])[0])[40:]
    if sides[1] is not None:
        left = residuals(left, labels=sides[1][40:])
    wanted = np.nan_to_num(left / model.scale_[0])
    data = Model(model).read_new(Blocks([backend.asarray(blocks[0]), None], *sides)[40:])
    operator, absent = model._preprocessed(data)
    assert absent is None
    assert_allclose(to_host(operator.matrix())[0], wanted, atol=1e-10)
    assert_allclose(to_host(operator.kernel())[0], wanted @ wanted.T, atol=1e-10)
    assert_allclose(to_host(operator.deviation)[0], np.linalg.norm(wanted, axis=0), atol=1e-10)
    assert_allclose(to_host(operator.times(backend.eye(40)[None, ...]))[0], wanted.T, atol=1e-10)
    assert_allclose(to_host(operator.back(backend.eye(20)[None, ...]))[0], wanted, atol=1e-10)


@pytest.mark.parametrize("model", [RGCCA(3, superblock=True), GCCA(2), MGCCA(2)])
def test_gaps_give_the_same_fit_in_place_as_in_a_copy(model, request):
    blocks, *_ = study(50, (6, 12))
    for block in blocks:
        block[np.random.default_rng(0).random(block.shape) < 0.1] = np.nan
    if isinstance(model, MGCCA):
        blocks[1] = blocks[1].reshape(50, 3, 4)
    settings = model.get_params() | {"missing": "mean"} | (TIGHT if hasattr(model, "tol") else {})
    copied = type(model)(**settings).fit(blocks)
    request.getfixturevalue("in_place")
    assert_same_fit(type(model)(**settings).fit(blocks), copied)


@pytest.mark.parametrize("estimator", [GCCA(2), RGCCA(2, superblock=True, **TIGHT)])
@pytest.mark.parametrize("removed", ["", "covariates"])
def test_members_of_a_batch_impute_for_themselves(estimator, removed, backend):
    blocks, *sides = study(300, (4, 6, 3))
    blocks[0][np.random.default_rng(0).random((300, 4)) < 0.1] = blocks[1][:20] = np.nan
    both = Blocks([backend.asarray(block) for block in blocks], *chosen(removed, *sides))
    counts = np.random.default_rng(1).poisson(1.0, (3, 300)).astype(float)
    estimator = type(estimator)(**estimator.get_params() | {"missing": "mask"})
    data = Model(estimator).read(both)
    assert imputes_in_batches(data)
    data = refit_imputations(data, backend.asarray(counts))
    scores = Model(estimator).refit(data, backend.asarray(counts)).scores(data)
    for member, own in enumerate(counts):
        wanted = estimator.fit(both, sample_weight=own).scores_
        for block in (0, -1):
            assert_allclose(to_host(scores[block])[member], to_host(wanted[block]), atol=1e-7)
