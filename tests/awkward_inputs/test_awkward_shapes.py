"""The same awkward inputs in wide blocks and in tensors, which take other paths than tall ones."""

from functools import partial

import numpy as np
import pytest
from awkward_cases import MAKERS, arrays, assert_same_directions, assert_same_scores
from scipy import sparse

SHAPES = {
    "wide RGCCA": (partial(MAKERS["RGCCA"], tau=0.5), (90,)),
    "wide sparse RGCCA": (partial(MAKERS["RGCCA"], tau=1.0, sparsity={"a": 0.5}), (90,)),
    "wide superblock": (partial(MAKERS["RGCCA"], tau=1.0, superblock=True), (90,)),
    "wide GCCA": (partial(MAKERS["GCCA"], tau=0.5), (90,)),
    "tensor": (partial(MAKERS["MGCCA"], tau=0.5), (4, 3)),
    # Deflated by scores, a tensor with tau 0 need not have a second optimum to compare.
    "tensor, tau 0": (partial(MAKERS["MGCCA"], deflation="factors"), (4, 3)),
    "wide tensor": (partial(MAKERS["MGCCA"], tau=0.5), (10, 9)),
    "wide tensor, separable": (partial(MAKERS["MGCCA"], tau=0.5, metric="separable"), (10, 9)),
}


@pytest.fixture(params=SHAPES)
def case(request):
    """A maker of estimators, and blocks of 40 rows whose first has the shape under test."""
    make, shape = SHAPES[request.param]
    blocks = arrays(n=40, widths=(np.prod(shape), 3, 5))
    return make, blocks | {"a": blocks["a"].reshape(40, *shape)}


def cells(blocks):
    """A view of the first block as a matrix."""
    return blocks["a"].reshape(len(blocks["a"]), -1)


def test_a_constant_column_gives_one_warning_whatever_its_value(case):
    make, blocks = case
    scores = []
    for value in (0.0, 1e9 + 0.1):
        cells(blocks)[:, 4] = value
        with pytest.warns(UserWarning, match=r"block 'a' get weight 0: (4|\(\d, \d\))\.") as caught:
            scores.append(make().fit(blocks).scores_)
        assert len(caught) == 1
    assert_same_scores(*scores, atol=1e-4)


def test_a_constant_block_is_refused(case):
    make, blocks = case
    with pytest.raises(ValueError, match="block 'a' is constant"):
        make().fit(blocks | {"a": np.full_like(blocks["a"], 0.1)})


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_bad_cell_is_named(case, value):
    make, blocks = case
    model = make().fit(blocks)
    cells(blocks)[7, 4] = value
    for call in (model.transform, model.fit):
        with pytest.raises(ValueError, match=r"block 'a', (column 4|cell \(\d, \d\)), row 7"):
            call(blocks)


@pytest.mark.parametrize("size", [1e150, 1e-150])
def test_extreme_magnitudes_change_nothing(case, size):
    make, blocks = case
    scores = make().fit({name: size * block for name, block in blocks.items()}).scores_
    assert_same_directions(scores, make().fit(blocks).scores_)


@pytest.mark.parametrize(
    ("dtype", "mean", "atol"), [("float64", 1e9, 1e-3), ("float32", 1e4, 2e-2)]
)
def test_a_huge_mean_changes_nothing(case, dtype, mean, atol):
    make, blocks = case
    moved = {name: (block + mean).astype(dtype) for name, block in blocks.items()}
    expected = make().fit({name: block.astype(float) - mean for name, block in moved.items()})
    model = make().fit(moved)
    assert_same_directions(model.scores_, expected.scores_, atol)
    assert_same_directions(model.transform(moved), expected.scores_, atol)


def test_dtype_and_layout_change_nothing(case):
    make, blocks = case
    blocks["a"] = np.round(12 * blocks["a"] + 60).clip(0, 127)
    expected = make().fit(blocks).scores_
    layouts = [
        np.asfortranarray(blocks["a"], np.uint8),
        blocks["a"].astype(">f8")[::-1].copy()[::-1],
    ]
    for block in layouts + ([sparse.csr_array(blocks["a"])] if blocks["a"].ndim == 2 else []):
        assert_same_scores(make().fit(blocks | {"a": block}).scores_, expected, atol=1e-4)


@pytest.mark.parametrize("rule", ["raise", "mean", "mask"])
def test_whole_weights_equal_repeated_rows_with_gaps(case, rule):
    make, blocks = case
    counts = np.random.default_rng(1).integers(0, 3, 40)
    if rule != "raise":
        cells(blocks)[np.arange(10), np.arange(10)], blocks["a"][20:24] = np.nan, np.nan
    model = make(missing=rule).fit(blocks, sample_weight=counts)
    expected = make(missing=rule).fit({k: b.repeat(counts, axis=0) for k, b in blocks.items()})
    assert_same_scores(model.scores_, expected.transform(blocks), atol=1e-4)
    assert_same_scores(model.transform(blocks), model.scores_, atol=1e-8)
    assert np.isnan(model.scores_["a"]).any(axis=1).sum() == 4 * (rule == "mask")


def test_a_row_without_weight_has_no_influence(case):
    make, blocks = case
    expected = make().fit({name: block[1:] for name, block in blocks.items()}).scores_
    blocks["a"][0] = 1e12
    scores = make().fit(blocks, sample_weight=np.arange(40) > 0).scores_
    assert_same_scores({name: block[1:] for name, block in scores.items()}, expected, atol=1e-4)
