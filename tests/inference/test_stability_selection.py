import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from asv_bench.error_rates import study
from xgcca import GCCA, MGCCA, NGCANO, RGCCA, MultiblockClassifier, stability_selection
from xgcca.inference.draws import Resampler

BLOCKS = study(0, 120, [12, 9], [1.2])[0]
PLANTED = [np.arange(12) < 4, np.arange(9) < 3]


def test_frequencies_and_vip_are_those_of_separate_fits():
    model = RGCCA(2, sparsity=0.45, n_init=1)
    result = stability_selection(model, BLOCKS, n_resamples=6, random_state=0)
    counts = Resampler.of(model._read(BLOCKS), 0, True).draw(range(6))
    fits = [clone(model).fit(BLOCKS, sample_weight=own) for own in counts]
    vip = np.mean([fit.weights_[0] ** 2 * fit.explained_variance_[0] for fit in fits], axis=(0, 2))
    assert_allclose(result.vip[0], vip, atol=1e-6)
    chosen = [fit.weights_[0].any(axis=1) for fit in fits]
    assert_allclose(result.frequencies[0], np.mean(chosen, axis=0))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (RGCCA(n_nonzero=[4, 3]), {}),
        (RGCCA(n_nonzero=[4, 3]), {"threshold": 0.8}),
        (RGCCA(), {"keep": 1 / 3}),
        (GCCA(1), {"keep": [4, 3]}),
        (NGCANO(1, hidden=2, penalty=0.05), {"keep": 1 / 3}),
    ],
)
def test_planted_variables_are_kept_and_the_others_have_no_effect(model, options):
    result = stability_selection(model, BLOCKS, n_resamples=10, random_state=0, **options)
    for selected, frequencies, planted in zip(
        result.selected, result.frequencies, PLANTED, strict=True
    ):
        assert_array_equal(selected, planted)
        assert frequencies[planted].min() > frequencies[~planted].max()
    changed = [block + 5.0 * ~planted for block, planted in zip(BLOCKS, PLANTED, strict=True)]
    assert_allclose(result.model.transform(changed), result.model.transform(BLOCKS), atol=1e-9)


def test_the_refit_is_a_fit_on_the_kept_columns():
    result = stability_selection(RGCCA(n_nonzero=[4, 3]), BLOCKS, n_resamples=10, random_state=0)
    alone = RGCCA().fit([BLOCKS[0][:, :4], BLOCKS[1][:, :3]])
    assert_allclose(result.model.scores_, alone.scores_, atol=1e-6)


def test_a_small_selection_loses_no_frequencies():
    options = {"n_resamples": 20, "random_state": 0}
    narrow = stability_selection(RGCCA(2), BLOCKS, keep=[1, 3], **options)
    assert [scores.shape[1] for scores in narrow.model.scores_] == [1, 2]
    empty = stability_selection(RGCCA(), BLOCKS, keep=1, threshold=1.0, **options)
    assert_allclose(empty.frequencies[0].sum(), 1)
    with pytest.raises(ValueError, match="No variable of block 0 reaches the threshold"):
        _ = empty.model


def test_a_sparse_mode_of_a_tensor_is_selected():
    blocks = study(0, 120, [(6, 3), (6, 6)], [2])[0]
    result = stability_selection(MGCCA(n_nonzero=(2, None)), blocks, n_resamples=5, random_state=0)
    assert_array_equal(result.selected[1], np.tile(np.arange(6)[:, None] < 2, 6))
    assert np.abs(np.corrcoef(np.hstack(result.model.scores_).T)[0, 1]) > 0.8


def test_a_classifier_is_refitted_and_a_nominal_column_is_one_variable():
    y = BLOCKS[1][:, :3].sum(axis=1) > 0
    frame = pd.DataFrame(BLOCKS[0][:, 2:8]).add_prefix("x")
    frame["site"] = np.array(["p", "q", "r"])[np.arange(120) % 3]
    result = stability_selection(
        MultiblockClassifier(RGCCA()), {"a": frame}, y, keep=2, n_resamples=10
    )
    assert result.selected["a"].loc[lambda kept: kept].index.tolist() == ["x0", "x1"]
    assert result.table().variable.tolist()[:7] == list(frame)
    assert result.model.score({"a": frame}, y) > 0.7
    assert not result.model.coef_["a"].iloc[2:].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 0.0}, "keep for block 0 is 0"),
        ({"keep": 10}, "keep for block 1"),
        ({"keep": {"genes": 2}}, "keep names 'genes'"),
        ({"threshold": 1.5}, "threshold"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        stability_selection(RGCCA(), BLOCKS, n_resamples=20, random_state=0, **options)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
def test_a_sparse_block_is_refitted_as_it_is(container, monkeypatch):
    model, options = RGCCA(n_nonzero=[4, 3]), {"n_resamples": 4, "random_state": 0}
    expected = stability_selection(model, BLOCKS, **options).model.weights_[0]
    monkeypatch.delattr("xgcca.inference.stability.map_rows")
    found = stability_selection(model, list(map(container, BLOCKS)), **options).model.weights_[0]
    assert_allclose(found, expected, atol=1e-6)
