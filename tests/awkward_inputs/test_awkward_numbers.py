"""Numbers that break other packages: each gets the right answer or an error that names it."""

import copy

import numpy as np
import pytest
from awkward_cases import (
    arrays,
    assert_same_directions,
    assert_same_scores,
    correlation,
    estimators,
    every_estimator,
    every_estimator_with_weights,
    every_linear_estimator,
    every_sweeping_estimator,
    frames,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import hadamard
from sklearn.exceptions import ConvergenceWarning

import xgcca


@every_estimator
@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 + 0.1])
def test_a_constant_column_has_no_effect_and_one_warning_names_it(make, value):
    blocks = frames()
    blocks["b"].insert(1, "flat", value)
    with pytest.warns(UserWarning, match="block 'b'.*'flat'") as caught:
        model = make().fit(blocks)
    assert len(caught) == 1
    assert_same_directions(model.scores_, make().fit(frames()).scores_, atol=1e-3)
    moved = blocks | {"b": blocks["b"].assign(flat=np.arange(60.0))}
    assert_same_scores(model.transform(moved), model.scores_, atol=1e-9)


@every_estimator_with_weights
@pytest.mark.parametrize("tau", [0.0, 0.5, 1.0])
def test_a_constant_column_stays_in_place_with_weight_zero(make, tau):
    blocks = frames()
    blocks["b"].insert(1, "flat", 0.1)
    with pytest.warns(UserWarning, match="'flat'"):
        weights = make(tau=tau).fit(blocks).weights_["b"]
    assert list(weights.index) == ["b0", "flat", "b1", "b2"]
    assert (weights.loc["flat"] == 0).all()


@every_estimator
def test_a_constant_block_is_refused(make):
    with pytest.raises(ValueError, match="block 'b' is constant"):
        make().fit(arrays() | {"b": np.full((60, 3), 0.1)})


@every_estimator
@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
def test_an_empty_column_is_refused(make, rule):
    blocks = frames()
    blocks["c"]["c2"] = np.nan
    with pytest.raises(ValueError, match="block 'c', column 'c2'"):
        make(missing=rule).fit(blocks)


@every_estimator
@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinite_cell_is_refused(make, rule, value):
    blocks = frames()
    blocks["c"].loc["s7", "c2"] = value
    message = "infinite value in block 'c', column 'c2', row 's7'"
    with pytest.raises(ValueError, match=message):
        make(missing=rule).fit(blocks)
    model = make(missing=rule).fit(frames())
    for method in (model.transform, model.score):
        with pytest.raises(ValueError, match=message):
            method(blocks)


@every_linear_estimator
@pytest.mark.parametrize("extra", ["duplicate", "collinear", "one-hot"])
def test_redundant_columns_change_nothing(make, extra):
    blocks = arrays()
    indicators = np.eye(3)[np.arange(60) % 3]
    blocks["a"] = a = np.hstack([blocks["a"], indicators[:, 1:]])
    column = {"duplicate": a[:, 0], "collinear": a[:, 0] - 3 * a[:, 2], "one-hot": indicators[:, 0]}
    redundant = blocks | {"a": np.column_stack([a, column[extra]])}
    assert_same_directions(make().fit(redundant).scores_, make().fit(blocks).scores_)


@every_estimator
@pytest.mark.parametrize("factor", [1e8, 1e-8])
def test_a_columns_unit_changes_nothing(make, factor):
    blocks = arrays()
    blocks["a"][:, 1] *= factor
    assert_same_directions(make().fit(blocks).scores_, make().fit(arrays()).scores_)


@every_sweeping_estimator
@pytest.mark.parametrize("factor", [1e8, 1e-8])
def test_a_columns_unit_changes_nothing_without_scaling(make, factor):
    blocks = arrays()
    blocks["a"][:, 1] *= factor
    assert_same_directions(make(scale=False).fit(blocks).scores_, make().fit(arrays()).scores_)


@every_estimator
@pytest.mark.parametrize("size", [1e150, 1e-150])
def test_extreme_magnitudes_change_nothing(make, size):
    blocks = {name: size * block for name, block in arrays().items()}
    model, expected = make().fit(blocks), make().fit(arrays())
    assert_same_directions(model.scores_, expected.scores_)
    assert model.score(blocks) == pytest.approx(expected.score(arrays()), abs=1e-5)


@every_sweeping_estimator
@pytest.mark.parametrize("size", [1e150, 1e-150])
@pytest.mark.parametrize("tau", [0.0, 1.0])
@pytest.mark.parametrize("scale_block", [None, "inertia"])
def test_extreme_magnitudes_change_nothing_without_scaling(make, size, tau, scale_block):
    model = make(scale=False, scale_block=scale_block, tau=tau)
    scores = model.fit({name: size * block for name, block in arrays().items()}).scores_
    assert_same_directions(scores, model.fit(arrays()).scores_)


@every_estimator
@pytest.mark.parametrize(
    ("dtype", "mean", "atol"), [("float64", 1e9, 1e-4), ("float32", 1e4, 2e-2)]
)
def test_a_huge_mean_changes_nothing(make, dtype, mean, atol):
    blocks = {name: (block + mean).astype(dtype) for name, block in arrays().items()}
    centred = {name: block.astype(float) - mean for name, block in blocks.items()}
    model, expected = make().fit(blocks), make().fit(centred).scores_
    assert_same_directions(model.scores_, expected, atol)
    assert_same_directions(model.transform(blocks), expected, atol)


@every_linear_estimator
def test_a_condition_number_of_a_million_keeps_six_digits(make):
    rng = np.random.default_rng(0)
    blocks = arrays(n=200, widths=(6, 4))
    left, right = np.linalg.qr(rng.normal(size=(2, 6, 6)))[0]
    bases = [np.linalg.qr(block - block.mean(axis=0))[0] for block in blocks.values()]
    blocks["a"] = bases[0] @ (left * np.logspace(0, -6, 6)) @ right
    scores = make().fit(blocks).scores_
    found = [correlation(scores["a"][:, h], scores["b"][:, h]) for h in range(2)]
    assert_allclose(found, np.linalg.svd(bases[0].T @ bases[1])[1][:2], atol=1e-6, rtol=0)


@every_estimator_with_weights
@pytest.mark.parametrize("width", [19, 50])
def test_a_block_that_spans_all_rows_needs_regularising(make, width):
    blocks = arrays(n=20, widths=(3, width))
    with pytest.raises(ValueError, match="tau") as error:
        make(tau=0.0).fit(blocks)
    assert "block 'b'" in str(error.value).lower()
    assert np.isfinite(make(tau={"b": 0.5}).fit(blocks).scores_["b"]).all()


def read_only(block):
    block = block.copy()
    block.flags.writeable = False
    return block


LAYOUTS = {
    "int8": lambda block: block.astype(np.int8),
    "uint8": lambda block: block.astype(np.uint8),
    "float16": lambda block: block.astype(np.float16),
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda block: np.repeat(block[::-1], 2, axis=1)[::-1, ::2],
    "sparse": sparse.csr_array,
}


@every_estimator
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dtype_and_layout_change_nothing(make, layout):
    blocks = {name: np.round(12 * block + 60).clip(0, 127) for name, block in arrays().items()}
    given = {name: LAYOUTS[layout](block) for name, block in blocks.items()}
    model, expected = make().fit(given), make().fit(blocks).scores_
    assert_same_scores(model.scores_, expected)
    assert_same_scores(model.transform(given), expected)


@every_estimator
def test_booleans_and_vectors_are_matrices_of_floats(make):
    blocks = arrays()
    given = blocks | {"a": blocks["a"] > 0, "b": blocks["b"][:, 0]}
    floats = blocks | {"a": given["a"] * 1.0, "b": blocks["b"][:, :1]}
    assert_same_scores(make(1).fit(given).scores_, make(1).fit(floats).scores_)


@every_sweeping_estimator
@pytest.mark.parametrize("tau", [0.0, 1.0])
def test_more_components_than_a_blocks_rank_are_refused(make, tau):
    blocks = arrays()
    blocks["c"] = blocks["c"][:, :2] @ np.random.default_rng(0).normal(size=(2, 5))
    with pytest.raises(ValueError, match=r"rank\D+2\b") as error:
        make(3, tau=tau).fit(blocks)
    assert "block 'c'" in str(error.value).lower()


@estimators("GCCA", "linear NGCANO")
def test_more_components_than_the_joint_rank_are_refused(make):
    a = arrays()["a"][:, :2]
    with pytest.raises(ValueError, match=r"\b2\b") as error:
        make(3).fit([a, a @ [[1, 2, 0], [3, 1, 1]]])
    assert "n_components" in str(error.value)


@every_sweeping_estimator
@pytest.mark.parametrize("tau", [0.0, 1.0])
def test_exactly_uncorrelated_blocks_give_zero_and_a_warning(make, tau):
    columns = hadamard(16).astype(float)
    with pytest.warns(UserWarning, match="correlat"):
        model = make(1, tau=tau).fit([columns[:, 1:4], columns[:, 4:7]])
    assert_allclose(model.criterion_, 0, atol=1e-20)
    assert all(np.isfinite(weights).all() and weights.any() for weights in model.weights_)


@estimators("GCCA", "linear NGCANO")
def test_exactly_uncorrelated_blocks_give_finite_scores_and_a_warning(make):
    columns = hadamard(16).astype(float)
    with pytest.warns(UserWarning, match="correlat"):
        model = make(1).fit([columns[:, 1:4], columns[:, 4:7]])
    assert_allclose(model.eigenvalues_, 1 / 2)
    assert np.isfinite(model.scores_).all()


@every_sweeping_estimator
@pytest.mark.parametrize("sparsity", [0.36, 0.45, 0.6])
def test_the_l1_bound_holds_among_ties(make, sparsity):
    blocks = arrays()
    blocks["a"] = np.hstack([blocks["a"][:, 1:], np.tile(blocks["b"][:, :1], 5)])
    weights = make(1, tau=1.0, sparsity={"a": sparsity}).fit(blocks).weights_["a"]
    assert 0 < np.abs(weights).sum() <= sparsity * np.sqrt(8) * (1 + 1e-9)
    assert np.linalg.norm(weights) <= 1 + 1e-9


@pytest.mark.parametrize("tau", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("metric", ["exact", "separable"])
@pytest.mark.parametrize(("shape", "axis"), [((12,), 1), ((12,), 2), ((4, 3), 1), ((4, 3), 3)])
def test_a_mode_of_length_one_changes_nothing(shape, axis, metric, tau):
    blocks = arrays(widths=(12, 3, 4))
    blocks["a"] = blocks["a"].reshape(60, *shape)
    model = xgcca.MGCCA(2, tau=tau, metric=metric, tol=1e-12, random_state=0)
    scores = model.fit(blocks | {"a": np.expand_dims(blocks["a"], axis)}).scores_
    assert model.weights_["a"].shape[axis - 1] == 1
    assert_same_scores(scores, model.fit(blocks).scores_, atol=1e-4)


def test_rgcca_points_a_tensor_to_mgcca():
    with pytest.raises(ValueError, match=r"'a' is a tensor.*MGCCA"):
        xgcca.RGCCA().fit(arrays() | {"a": np.ones((60, 2, 2))})
    with pytest.raises(ValueError, match=r"'response' is a tensor.*MGCCA"):
        xgcca.RGCCA().fit(arrays(), np.ones((60, 2, 2)))


@estimators("RGCCA", "MGCCA", "NGCANO")
def test_the_iteration_cap_is_reported(make):
    with pytest.warns(ConvergenceWarning) as caught:
        model = make(max_iter=1).fit(arrays(noise=3.0))
    assert len(caught) == 1
    assert not model.converged_
    assert model.summary().facts["converged"].startswith("NO")


class HugeFile:
    shape, dtype = (10**10, 10**6), np.dtype(np.float64)

    def __getitem__(self, key):
        pytest.fail("The data were read before the fit was refused.")


@every_estimator_with_weights
def test_a_fit_that_cannot_fit_in_memory_is_refused_at_once(make):
    with pytest.raises(ValueError, match=r"needs about [\d.,]+ [GT]iB.*\. \w+"):
        make(tau=0.5).fit([HugeFile(), HugeFile()])


def test_a_network_that_cannot_fit_in_memory_is_refused_at_once():
    with pytest.raises(ValueError, match=r"needs about [\d.,]+ [GT]iB.*hidden"):
        xgcca.NGCANO(hidden=2000, n_init=10**4, penalty=1e-3).fit(arrays())


@every_estimator
def test_a_failed_fit_leaves_the_earlier_one_whole(make):
    model = make().fit(frames())
    before = model.scores_
    for broken in ({"x": np.ones((60, 2)), "y": np.eye(60, 2)}, [np.eye(9), np.eye(8)]):
        with pytest.raises(ValueError, match=r"constant|rows differ"):
            model.fit(broken)
    assert_same_scores(model.scores_, before, atol=0)
    assert_same_scores(model.transform(frames()), before, atol=1e-9)


@every_estimator
@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
def test_no_call_changes_its_input(make, rule):
    blocks, weights = frames() | {"c": arrays()["c"]}, np.arange(1.0, 61)
    if rule != "raise":
        blocks["a"].iloc[3, 1], blocks["c"][5], blocks["c"][6, 0] = np.nan, np.nan, np.nan
    before = copy.deepcopy(blocks)
    model = make(missing=rule).fit(blocks, sample_weight=weights)
    model.transform(blocks), model.score(blocks, sample_weight=weights), model.summary()
    assert_array_equal(weights, np.arange(1.0, 61))
    for name, block in before.items():
        assert_array_equal(blocks[name], block)
