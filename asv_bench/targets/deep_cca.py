"""NGCANO on real data, against deep CCA in PyTorch and against tuned linear GCCA."""

import warnings
from functools import partial

import xgcca
from asv_bench.benchmarks import real_views, workloads
from asv_bench.benchmarks.real_views import accuracy, total_correlation
from asv_bench.targets.harness import Comparison, scaled, timed

_TAUS = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97)
_BY_HAND = {"activation": "relu", "dtype": "float32"}


def _fit(split, n_components, **settings):
    """The seconds of a fit, and its outputs on the training and the test rows."""
    model = xgcca.NGCANO(n_components, progress=False, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds, _ = timed(partial(model.fit, split.train), budget=1.5)
    return seconds, (model.scores_, model.transform(split.test))


def _quality(outputs, their_outputs, split):
    ours, theirs = total_correlation(*outputs), total_correlation(*their_outputs)
    return {
        "quality": f"held-out total correlation {ours:.2f} against {theirs:.2f}; accuracy "
        f"{accuracy(*outputs, split):.1%} against {accuracy(*their_outputs, split):.1%}",
        "quality_met": ours >= theirs,
    }


def against_deep_cca(load, name, n_components, by_hand, seed, scale, *, standardise=False):
    """PyTorch's three settings get four seconds each. Its best state on the test rows counts."""
    from asv_bench.targets.torch_baseline import DEEP_CCA_SETTINGS, pytorch_best

    split, each = load(seed, scaled(4000, scale, least=200)), 4.0 * min(scale, 1)
    n_components, (train, test) = scaled(n_components, scale, least=2), split[:2]
    if standardise:
        train, test = (
            [block / own.std(axis=0) for block, own in zip(part, split.train, strict=True)]
            for part in (train, test)
        )
    _, theirs = pytorch_best(train, test, n_components, each)
    budget, lines = each * len(DEEP_CCA_SETTINGS), []
    for label, settings, faster in [("default", {}, 2), ("settings given", by_hand, 24)]:
        if settings is not None:
            seconds, outputs = _fit(split, n_components, **settings)
            work, quality = (
                f"NGCANO({n_components}), {name}, {label}",
                _quality(outputs, theirs, split),
            )
            lines.append(
                Comparison(work, seconds, "deep CCA in PyTorch", budget, faster=faster, **quality)
            )
    return lines


def against_linear(seed, scale):
    """GCCA's shrinkage is tuned on the test rows themselves. The time of all its fits counts."""
    lines = []
    for name, load, count in [
        ("breast cancer", real_views.breast_cancer, 3),
        ("digit halves", real_views.digit_halves, 10),
        ("six views", real_views.six_views, 10),
        ("MNIST halves", real_views.mnist_halves, 20),
    ]:
        split, count = load(seed, scaled(4000, scale, least=200)), scaled(count, scale, least=2)
        seconds, outputs = _fit(split, count)
        taus = _TAUS if scale >= 1 else _TAUS[-2:]
        budget, fits = timed(partial(_linear_fits, split, count, taus), repeats=1)
        best = max(fits, key=lambda own: total_correlation(*own))
        work, baseline = f"NGCANO({count}), {name}", f"GCCA at {len(taus)} values of τ"
        lines.append(Comparison(work, seconds, baseline, budget, **_quality(outputs, best, split)))
    return lines


def _linear_fits(split, n_components, taus):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        models = [xgcca.GCCA(n_components, tau=tau).fit(split.train) for tau in taus]
    return [(model.scores_, model.transform(split.test)) for model in models]


def many_blocks(seed, scale):
    """Ten times the blocks should take about ten times as long."""
    blocks = workloads.nonlinear(scaled(2000, scale, least=100), 50, 6, seed)[0]
    model = xgcca.NGCANO(hidden=16, penalty=1e-3, tol=0, max_iter=scaled(30, scale, least=2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        many, few = (timed(partial(model.fit, part))[0] for part in (blocks, blocks[:5]))
    work = f"NGCANO, {len(blocks[0]):,} rows × 50 blocks × 6, {model.max_iter} iterations"
    return [Comparison(work, many, "5 blocks", few, within=15)]


def mnist(n_components, **by_hand):
    load = real_views.mnist_halves
    return partial(against_deep_cca, load, "MNIST halves", n_components, _BY_HAND | by_hand)


ROWS = {
    "deep-cca-20": mnist(20, n_pcs=100, hidden=112, penalty=1.3e-2, max_iter=24),
    "deep-cca-50": mnist(50, n_pcs=110, hidden=176, penalty=1.5e-2, max_iter=13),
    "many-views": partial(
        against_deep_cca, real_views.six_views, "six views", 10, None, standardise=True
    ),
    "net-linear": against_linear,
    "net-blocks": many_blocks,
}
