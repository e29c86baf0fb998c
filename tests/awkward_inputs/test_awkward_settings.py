"""Settings that cannot hold are refused; nothing is overridden or ignored."""

import numpy as np
import pytest
from awkward_cases import (
    MAKERS,
    arrays,
    correlation,
    every_estimator,
    every_estimator_with_weights,
    every_sweeping_estimator,
)

import xgcca


@every_sweeping_estimator
@pytest.mark.parametrize(
    ("connection", "named"),
    [
        ([[0, 1, 1], [1, 0, 1], [0.5, 1, 0]], ["symmetric", "'a'", "'c'"]),
        ([[0, 1, 1], [1, 0, -1], [1, -1, 0]], ["negative", "'b'", "'c'"]),
        ([[0, 1, 1], [1, 0, np.nan], [1, np.nan, 0]], ["'b'", "'c'"]),
        (np.zeros((3, 3)), []),
        ([[0, 1, 0], [1, 0, 0], [0, 0, 0]], ["'c'"]),
        ([[0, 1], [1, 0]], ["(2, 2)"]),
    ],
)
def test_a_faulty_connection_is_refused_by_its_entries(make, connection, named):
    with pytest.raises(ValueError, match="connection") as error:
        make(connection=connection).fit(arrays())
    assert all(word in str(error.value) for word in named), error.value


@every_estimator_with_weights
@pytest.mark.parametrize("tau", [-0.1, 1.1, np.nan, "best"])
def test_tau_outside_its_range_is_refused(make, tau):
    with pytest.raises((ValueError, TypeError), match="tau") as error:
        make(tau={"b": tau}).fit(arrays())
    assert "'b'" in str(error.value)


@every_sweeping_estimator
@pytest.mark.parametrize("sparsity", [0.0, 0.49, 1.1])
def test_sparsity_outside_its_range_is_refused(make, sparsity):
    with pytest.raises(ValueError, match="sparsity") as error:
        make(tau=1.0, sparsity={"a": sparsity}).fit(arrays())
    assert "'a'" in str(error.value)


@pytest.mark.parametrize(
    ("method", "setting", "value"),
    [("cca", "tau", 0.5), ("mcoa", "superblock", False), ("sumcor", "scheme", "centroid")],
)
def test_a_setting_that_a_named_method_fixes_is_refused(method, setting, value):
    with pytest.raises((ValueError, TypeError), match=setting):
        xgcca.RGCCA.from_method(method, **{setting: value}).fit(arrays(widths=(4, 3)))


@every_sweeping_estimator
@pytest.mark.parametrize(
    "settings",
    [
        {"sparsity": 0.8, "tau": 0.5},
        {"sparsity": 0.8, "n_nonzero": 2},
        {"superblock": True, "response": "c"},
        {"superblock": True, "connection": 1 - np.eye(4)},
    ],
    ids="+".join,
)
def test_settings_that_cannot_combine_are_refused(make, settings):
    with pytest.raises(ValueError, match="|".join(settings)):
        make(**{"tau": 1.0} | settings).fit(arrays())


OUT_OF_RANGE = [
    ("n_components", 0),
    ("n_components", 1.5),
    ("missing", "ignore"),
    ("dtype", "int32"),
    ("backend", "jax"),
]
ITERATION_OUT_OF_RANGE = [("tol", -1.0), ("max_iter", 0), ("n_init", 0)]


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        (name, *fault)
        for name in MAKERS
        for fault in OUT_OF_RANGE + ITERATION_OUT_OF_RANGE * (name != "GCCA")
    ],
)
def test_a_common_setting_out_of_range_is_refused(name, setting, value):
    model = MAKERS[name]().set_params(**{setting: value})
    with pytest.raises((ValueError, TypeError), match=setting):
        model.fit(arrays())


@every_estimator
def test_one_block_is_refused(make):
    with pytest.raises(ValueError, match=r"(?i)(one|1|two|2|single) block"):
        make().fit([arrays()["a"]])


def test_one_block_is_taken_when_pca_is_asked_for():
    block = arrays()["a"]
    scores = xgcca.RGCCA.from_method("pca", n_components=2).fit([block]).scores_[0]
    components = np.linalg.svd((block - block.mean(axis=0)) / block.std(axis=0))[0]
    assert all(correlation(scores[:, h], components[:, h]) > 1 - 1e-8 for h in range(2))
