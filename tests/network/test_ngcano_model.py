"""What NGCANO fits, against closed forms and planted signals."""

import numpy as np
import pandas as pd
import pytest
from network_cases import (
    ALGORITHMS,
    assert_same,
    basis,
    curved,
    fit_briefly,
    homogeneity,
    indicators,
    items,
    projector_eigenvalues,
    recovery,
    with_absent_rows,
)
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import isotonic_regression

import xgcca
from asv_bench.benchmarks.workloads import nonlinear

TRANSFERS = {
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "softplus": lambda z: np.logaddexp(0, z),
    "linear": lambda z: z,
}


def by_hand(network, block):
    """The last hidden activations and the outputs, from the public weights."""
    values = (block - block.mean(axis=0)) / block.std(axis=0)
    for weights, biases, name in zip(
        network.weights, network.biases, network.activations, strict=False
    ):
        values = TRANSFERS[name](values @ weights + biases)
    return values, values @ network.weights[-1] + network.biases[-1]


@pytest.mark.parametrize("activation", TRANSFERS)
def test_the_public_weights_rebuild_the_scores(activation):
    blocks = curved()
    model = fit_briefly(blocks, hidden=[(4, 3), 5, 2], activation=activation, penalty=1e-3)
    assert [network.widths for network in model.networks_] == [(4, 3), (5,), (2,)]
    for block, network, scores in zip(blocks, model.networks_, model.scores_, strict=True):
        hidden, outputs = by_hand(network, block)
        assert_same(
            [network.hidden(block), network.outputs(block), scores],
            [hidden, outputs, outputs],
            1e-10,
        )
        np.testing.assert_array_equal(network.ranges, np.c_[block.min(axis=0), block.max(axis=0)])


def test_the_loss_is_equation_three():
    blocks, matrix = curved(width=4), np.array([[1.0, 0, -2, 1], [0, 1, 1, 0]])
    forms = [0.2 * np.diff(np.eye(4), 2, axis=0), 0.1 * matrix, 0.3 * matrix]
    penalty = [
        (xgcca.WeightDecay(1e-3), xgcca.Smoothness(0.04), 1e-3),
        (2e-3, xgcca.Quadratic(0.01, matrix)),
        (2e-3, xgcca.Quadratic(0.09, matrix)),
    ]
    weights = np.array([0.5, 1.0, 1.5])
    model = fit_briefly(
        blocks, hidden=[4, (3, 2), ()], penalty=penalty, block_weights=list(4 * weights)
    )
    losses = []
    for network, scores, form in zip(model.networks_, model.scores_, forms, strict=True):
        # The penalty is for variates of unit variance, which are √n times those of F'F = I.
        layers = [*network.weights[:-1], network.weights[-1] * np.sqrt(len(scores))]
        penalties = 2e-3 * sum((w**2).sum() for w in layers) + ((form @ layers[0]) ** 2).sum()
        losses.append(((model.variates_ - scores) ** 2).sum() + penalties)
    assert model.loss_ == pytest.approx(weights @ losses, rel=1e-10)
    assert model.block_weights_ == pytest.approx(weights)
    assert model.penalty_ == pytest.approx([2e-3] * 3)


def test_eigenvalues_and_loadings_are_those_of_the_hidden_activations():
    blocks = curved()
    model = fit_briefly(blocks, hidden=4, penalty=0, block_weights=[1, 2, 3])
    hidden = [network.hidden(block) for network, block in zip(model.networks_, blocks, strict=True)]
    np.testing.assert_allclose(model.eigenvalues_, projector_eigenvalues(hidden, [1, 2, 3])[:2])
    correlations = np.corrcoef(np.hstack(blocks), model.variates_, rowvar=False)[:-2, -2:]
    np.testing.assert_allclose(np.vstack(model.loadings_), correlations, atol=1e-10)
    assert (correlations[np.abs(correlations).argmax(axis=0), [0, 1]] > 0).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": ()},
        {"hidden": (), "penalty": 0, "algorithm": "I"},
        {"hidden": 5, "activation": "linear", "penalty": 0},
    ],
)
@pytest.mark.parametrize("absent", [0, 0.2])
def test_linear_modules_reproduce_gcca(settings, absent):
    blocks = with_absent_rows(curved(n_blocks=4), absent)
    common = {"n_components": 3, "block_weights": [1, 2, 3, 1], "missing": "mask"}
    model, gcca = xgcca.NGCANO(**common, **settings).fit(blocks), xgcca.GCCA(**common).fit(blocks)
    np.testing.assert_allclose(model.eigenvalues_, gcca.eigenvalues_, atol=1e-8)
    assert_same(*([fit.variates_, *fit.scores_, *fit.loadings_] for fit in (model, gcca)), 1e-6)


def test_an_ill_conditioned_linear_module_keeps_its_accuracy():
    blocks = curved(width=4)
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((4, 4)))[0]
    blurred = [blocks[0] @ (np.logspace(0, -7, 4)[:, None] * turn), *blocks[1:]]
    model = xgcca.NGCANO(hidden=(), penalty=0).fit(blurred)
    np.testing.assert_allclose(model.eigenvalues_, projector_eigenvalues(blocks)[:2], atol=1e-7)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_two_items_in_a_module_give_interactive_coding(algorithm):
    first, second, *others = items(600, (3, 3, 3, 2, 3))
    blocks = [np.c_[first, second], *others]
    model = xgcca.NGCANO(hidden=[8, 2, 1, 2], penalty=0, algorithm=algorithm).fit(blocks)
    expected = projector_eigenvalues(list(map(indicators, blocks)))[:2]
    np.testing.assert_allclose(model.eigenvalues_, expected, atol=1e-8)


def test_default_widths_span_the_categories_even_of_a_rare_one():
    blocks = items(9000)
    blocks[0][1] = 7.0
    model = xgcca.NGCANO(penalty=0).fit(blocks)
    assert [network.widths for network in model.networks_] == [(3,), (3,), (1,), (4,)]
    expected = projector_eigenvalues(list(map(indicators, blocks)))[:2]
    np.testing.assert_allclose(model.eigenvalues_, expected, atol=1e-9)
    assert_same(model.scores_, model.transform(blocks), 1e-10)


def test_nominal_items_are_mca_in_one_call():
    blocks = items()
    frames = [pd.DataFrame({"answer": pd.Categorical(b[:, 0].astype(int))}) for b in blocks]
    model = xgcca.NGCANO().fit(frames)
    expected = projector_eigenvalues(list(map(indicators, blocks)))[:2]
    np.testing.assert_allclose(model.eigenvalues_, expected, atol=1e-9)
    loadings = np.corrcoef(indicators(blocks[3]), model.variates_, rowvar=False)[:-2, -2:]
    np.testing.assert_allclose(model.loadings_[3], loadings, atol=1e-9)


@pytest.mark.parametrize("settings", [{"penalty": 1e-3}, {"algorithm": "II", "penalty": 1e-3}, {}])
def test_integer_weights_equal_repeated_rows_in_any_order(settings):
    blocks, rng = curved(200, width=5), np.random.default_rng(0)
    weights = rng.integers(0, 4, 200)
    rows = rng.permutation(np.arange(200).repeat(weights))
    weighted = fit_briefly(blocks, 15, weights, hidden=5, **settings)
    repeated = fit_briefly([block[rows] for block in blocks], 15, hidden=5, **settings)
    assert weighted.penalty_ == repeated.penalty_
    assert_same([weighted.variates_[rows]], [repeated.variates_], 1e-6)


def test_one_variable_per_module_beats_pca_on_a_curve():
    rng = np.random.default_rng(0)
    position = rng.uniform(-1, 1, 600)
    curve = np.c_[np.exp(3 * position), position**5, np.tanh(4 * position), -np.exp(-3 * position)]
    table = curve + 0.01 * curve.std(axis=0) * rng.standard_normal(curve.shape)
    model = xgcca.NGCANO(1).fit(list(table.T))
    assert model.eigenvalues_[0] > np.linalg.eigvalsh(np.corrcoef(table.T))[-1] / 4 + 0.15


def test_a_signal_carried_only_by_a_product_is_found():
    rng = np.random.default_rng(0)
    pair = rng.standard_normal((1200, 2))
    product = pair.prod(axis=1, keepdims=True)
    blocks = [pair, np.c_[product + 0.2 * rng.standard_normal((1200, 1)), rng.random(1200)]]
    train, test = [b[:600] for b in blocks], [b[600:] for b in blocks]
    assert xgcca.GCCA(1).fit(train).score(test) < 0.2
    assert xgcca.NGCANO(1).fit(train).score(test) > 0.9


def test_a_noise_block_loses_its_robust_weight_and_its_influence():
    blocks = curved(200, width=6, seed=3)
    noisy = [*blocks, np.random.default_rng(0).standard_normal((200, 6))]
    model = xgcca.NGCANO(block_weights="robust").fit(noisy)
    assert model.block_weights_[3] < 0.01
    assert min(model.block_weights_[:3]) > 1.2
    # A given penalty gives both fits one start, and so one local optimum.
    clean = xgcca.NGCANO(penalty=3e-3, tol=1e-7).fit(blocks).variates_
    assert recovery(model.set_params(penalty=3e-3, tol=1e-7).fit(noisy).variates_, clean) > 0.999


def test_weak_but_sound_items_keep_their_robust_weights():
    noise = np.random.default_rng(0).integers(0, 4, 600)
    model = xgcca.NGCANO(block_weights="robust").fit([*items(600, (3, 4, 2, 5, 2, 4)), noise])
    assert model.block_weights_[-1] < 0.01 < 0.5 < min(model.block_weights_[:-1])


def test_a_block_of_weight_zero_is_scored_but_changes_nothing():
    blocks = curved(n_blocks=4)
    model = xgcca.NGCANO(hidden=(), penalty=0, block_weights=[1, 1, 1, 0]).fit(blocks)
    np.testing.assert_allclose(model.eigenvalues_, projector_eigenvalues(blocks[:3])[:2], atol=1e-8)
    passive = basis(blocks[3])
    assert_same([model.scores_[3]], [passive @ (passive.T @ model.variates_)], 1e-6)


def test_factors_are_recovered_with_three_tenths_of_each_block_absent():
    rng = np.random.default_rng(0)
    factors = rng.uniform(-1.7, 1.7, (1000, 2))
    mixtures = [factors @ rng.normal(size=(2, 6)) + rng.normal(size=(1000, 6)) for _ in range(4)]
    complete = [np.where(mixture > 0, mixture, mixture / 8) for mixture in mixtures]
    blocks = with_absent_rows(complete)
    model = xgcca.NGCANO(hidden=8, missing="mask").fit(blocks)
    held = ~np.isnan(model.variates_[:, 0])
    np.testing.assert_array_equal(held, ~np.isnan(np.hstack(blocks)).all(axis=1))
    filled = [xgcca.NGCANO(hidden=8, missing="mean", random_state=s).fit(blocks) for s in range(3)]
    ours, *theirs = (recovery(fit.variates_[held], factors[held]) for fit in (model, *filled))
    assert ours > max(np.mean(theirs), 0.8)
    np.testing.assert_array_equal(np.isnan(model.scores_[0][:, 0]), np.isnan(blocks[0][:, 0]))
    assert_same([model.transform_variates(blocks)], [model.variates_], 1e-10)
    one = model.transform_variates([None, complete[1], None, None])
    assert recovery(one, factors) > 0.7


def test_rows_that_one_block_alone_has_do_not_become_an_axis():
    blocks = curved(300, n_blocks=2, width=5)
    blocks[0][:60, 0] += 10
    blocks[1][:60] = np.nan
    model = xgcca.NGCANO(hidden=4, penalty=1e-3, missing="mask")
    shared = model.fit([block[60:] for block in blocks]).eigenvalues_
    assert (model.fit(blocks).eigenvalues_ < shared + 0.005).all()


def likert(n=500, n_items=5, n_grades=6):
    rng = np.random.default_rng(0)
    trait = rng.standard_normal(n)
    cuts = np.sort(rng.uniform(-1.5, 1.5, (n_items, n_grades - 1)))
    return [np.digitize(trait + 0.6 * rng.standard_normal(n), own)[:, None] for own in cuts]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_ordinal_items_reach_the_best_monotone_quantification(algorithm):
    blocks = likert()
    # Two grades of the first item swap, so that its best free quantification is not monotone.
    blocks[0] = np.array([0, 1, 3, 2, 4, 5])[blocks[0]]
    model = xgcca.NGCANO(1, levels="ordinal", algorithm=algorithm, tol=1e-10).fit(blocks)
    assert model.eigenvalues_[0] < projector_eigenvalues(list(map(indicators, blocks)))[0] - 1e-4
    for block, network in zip(blocks, model.networks_, strict=True):
        counts = np.bincount(block[:, 0])
        means = np.bincount(block[:, 0], model.variates_[:, 0]) / counts
        best = isotonic_regression(means, sample_weight=counts)
        assert_same([network.outputs(np.arange(6))[:, 0]], [best], 1e-3)


def test_scores_are_monotone_in_an_ordinal_column_beside_hidden_layers():
    blocks = curved(300)
    blocks[0][:, 0] = np.abs(blocks[0][:, 0]).round(2)
    model = fit_briefly(
        blocks, 40, hidden=(5, 3), penalty=1e-4, levels=[{0: "ordinal"}, None, None]
    )
    network = model.networks_[0]
    grades = np.arange(len(network.categories[0]))
    assert len(grades) > 100
    for row in blocks[0][:5]:
        steps = np.diff(network.outputs(np.c_[grades, np.tile(row[1:], (len(grades), 1))]), axis=0)
        assert (steps * steps.sum(axis=0) > -1e-15).all()
        assert steps.any()


def test_relabelling_a_nominal_column_beside_numbers_changes_nothing():
    blocks, fits = curved(200), []
    codes = np.digitize(blocks[0][:, 0], np.quantile(blocks[0][:, 0], [0.25, 0.5, 0.75]))
    for labels in ("abcd", "dbac"):
        frame = pd.DataFrame({"kind": np.array(list(labels))[codes], "size": blocks[0][:, 1]})
        fits.append(fit_briefly([frame, *blocks[1:]], hidden=4))
    assert_same([np.asarray(fits[0].variates_)], [np.asarray(fits[1].variates_)], 1e-8)


def test_smoothness_smooths_the_first_layer():
    blocks = curved(100, width=12)

    def roughness(penalty):
        weights = xgcca.NGCANO(hidden=3, penalty=penalty).fit(blocks).networks_[0].weights[0]
        return np.linalg.norm(np.diff(weights, 2, axis=0)) / np.linalg.norm(weights)

    assert roughness((1e-3, xgcca.Smoothness(1.0))) < roughness(1e-3) / 5


def test_more_starts_never_do_worse_and_seeds_repeat():
    settings = {"hidden": 3, "penalty": 1e-4}
    one, again, other, many = (
        xgcca.NGCANO(**settings, **more).fit(curved(seed=1))
        for more in [{}, {"random_state": 0}, {"random_state": 1}, {"n_init": 6}]
    )
    np.testing.assert_array_equal(one.variates_, again.variates_)
    assert one.history_[0] != other.history_[0]
    assert many.loss_ < one.loss_ - 1e-3
    assert many.loss_ == pytest.approx(many.history_[-1])


def test_many_rows_are_reached_through_samples(capsys):
    train, test = nonlinear(10_000, 3, 4)
    model = xgcca.NGCANO(hidden=6, penalty=1e-5, tol=1e-4, dtype="float32", verbose=True).fit(train)
    assert "4,500 rows" in capsys.readouterr().out
    assert model.loss_ == pytest.approx(model.history_[-1], rel=1e-3)
    assert homogeneity(model.transform(test)) > homogeneity(xgcca.GCCA(2).fit(train).scores_) + 0.1
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        model.set_params(max_iter=5).fit(train)
    assert (model.n_iter_, model.converged_) == (5, False)
    np.testing.assert_allclose(model.variates_.T @ model.variates_, np.eye(2), atol=1e-4)


def test_blocks_far_wider_than_long_fit_with_defaults():
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((160, 2))
    blocks = [factors @ rng.normal(size=(2, p)) + 3 * rng.normal(size=(160, p)) for p in (1100, 90)]
    model = xgcca.NGCANO(hidden=4, tol=1e-4).fit([block[:80] for block in blocks])
    assert model.validation_.linear_held_out > 0.8
    assert model.score([block[80:] for block in blocks]) > 0.8


@pytest.mark.parametrize("hidden", [(), 2])
def test_a_wide_block_reduced_to_its_rows_span_gives_the_same_fit(hidden, backend):
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((50, 1))
    blocks = [factor @ rng.normal(size=(1, p)) + rng.normal(size=(50, p)) for p in (300, 4)]
    train = [backend.asarray(block[:40]) for block in blocks]
    # A form, even one of strength 0, keeps the block's own columns.
    reduced, full = (
        xgcca.NGCANO(1, hidden=hidden, penalty=penalty, tol=1e-12).fit(train)
        for penalty in [0.02, (0.02, xgcca.Smoothness(0.0))]
    )
    assert reduced.loss_ == pytest.approx(full.loss_, rel=1e-8)
    assert_same(reduced.transform(blocks), full.transform(blocks), 1e-4)
    assert_same(reduced.loadings_, full.loadings_, 1e-4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"hidden": 0}, "hidden for block 0"),
        ({"hidden": [3, (2, 1.5), 3]}, "hidden for block 1"),
        ({"activation": "elu"}, "activation for block 0"),
        ({"hidden": 3, "activation": ("tanh", "relu")}, "names 2 layers"),
        ({"algorithm": "III"}, "algorithm"),
        ({"penalty": -1.0}, "penalty of block 0"),
        ({"penalty": "best"}, "penalty of block 0"),
        ({"penalty": xgcca.Smoothness(1.0, 3)}, "order 3 across 3 columns"),
        ({"penalty": {2: xgcca.Quadratic(1.0, np.eye(4))}}, "block 2 needs a finite matrix"),
        ({"penalty": xgcca.Smoothness(1.0), "levels": {0: {0: "ordinal"}}}, "numeric columns"),
        ({"penalty": 10.0}, "switched the modules off"),
        ({"block_weights": [1, 0, 0]}, "at least two blocks"),
        ({"block_weights": "huber"}, "robust"),
        ({"hidden": 1, "n_components": 4}, "at most 3"),
        ({"hidden": 3000}, "limit is 2,048"),
        ({"hidden": 2000, "penalty": 1e-3, "n_init": 10**4}, "Lower hidden or n_init"),
        ({"n_pcs": 0}, "n_pcs for block 0"),
        ({"n_pcs": 2, "penalty": xgcca.Smoothness(1.0)}, "Use None for this block"),
        ({"scale": "yes"}, "scale for block 0"),
        ({"max_time": -1}, "max_time"),
    ],
)
def test_impossible_settings_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        xgcca.NGCANO(**settings).fit(curved(40))


def test_a_network_refuses_inputs_that_it_cannot_read():
    network = xgcca.NGCANO(levels="nominal").fit(items()).networks_[0]
    for values, words in [([3], "from 0 to 2"), ([[0, 1]], "shape"), ([np.inf], "finite")]:
        with pytest.raises(ValueError, match=words):
            network.outputs(values)
    with pytest.raises(ValueError, match="0 hidden layers"):
        network.hidden([0])
