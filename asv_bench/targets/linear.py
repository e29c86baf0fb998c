"""RGCCA, MGCCA and GCCA beside cca-zoo, or beside the Gram product that no fit can avoid."""

import numpy as np
from sklearn.base import clone

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, in_turns, peak_bytes, scaled


def gram_product(blocks):
    """A call that forms X'X of the joined blocks if they are tall, else XX' of each block."""
    unfolded = [block.reshape(len(block), -1) for block in blocks]
    if len(blocks[0]) > sum(block.shape[1] for block in unfolded):
        joined = np.hstack(unfolded)
        return lambda: joined.T @ joined
    return lambda: [block @ block.T for block in unfolded]


def first_covariance(weights, blocks, tau):
    """The root mean square covariance of the first scores, for weights scaled to a'Ma = 1."""
    scores = []
    for own, block in zip(weights, blocks, strict=True):
        score = block @ own[:, 0]
        scores.append(score / np.sqrt(tau * own[:, 0] @ own[:, 0] + (1 - tau) * score.var()))
    return float(np.sqrt(np.mean(np.cov(scores)[np.triu_indices(len(scores), 1)] ** 2)))


def beside_peer(work, model, peer, blocks, repeats=5, **target):
    """Times xgcca with its default scaling. Quality is judged on the peer's terms."""
    ours, theirs = in_turns(lambda: model.fit(blocks), lambda: peer.fit(blocks), repeats=repeats)
    if isinstance(model, xgcca.GCCA):
        measure, converged = "homogeneity", True
        mine, others = map(workloads.homogeneity, (model.scores_, peer.transform(blocks)))
    else:
        measure, converged = "covariance", model.converged_
        unscaled = clone(model).set_params(scale=False, scale_block=None).fit(blocks)
        mine, others = (first_covariance(m.weights_, blocks, model.tau) for m in (unscaled, peer))
    return Comparison(
        work,
        ours,
        f"cca-zoo {type(peer).__name__}",
        theirs,
        quality=f"{measure} {mine:.4g} against {others:.4g}",
        quality_met=converged and mine >= others * (1 - 1e-3),
        **target,
    )


def beside_gram(work, model, blocks, grams):
    """Quality is the criterion, as a share of the best that many starts find."""
    ours, gram = in_turns(lambda: model.fit(blocks), gram_product(blocks), repeats=10)
    reached = model.criterion_.sum()
    best = xgcca.MGCCA(**model.get_params() | {"n_init": 8}).fit(blocks).criterion_.sum()
    return Comparison(
        work,
        ours,
        "Gram",
        gram,
        within=grams,
        quality=f"criterion {reached / best:.4f} of the best of 8 starts",
        quality_met=model.converged_ and reached >= best * (1 - 1e-6),
    )


def tall_blocks(seed, scale):
    return workloads.linear(scaled(50_000, scale, least=2000), [scaled(200, scale)] * 3, seed)


def wide_blocks(seed, scale):
    return workloads.linear(200, [scaled(p, scale, least=250) for p in (15_000, 2000, 500)], seed)


def tall(seed, scale):
    from cca_zoo.linear import MCCA

    blocks, model = tall_blocks(seed, scale), xgcca.RGCCA(3, tau=0.5)
    size = sum(block.nbytes for block in blocks)
    return [
        beside_peer("RGCCA, τ 0.5", model, MCCA(3, shrinkage=0.5), blocks, faster=3),
        Comparison(
            "extra memory",
            peak_bytes(lambda: model.fit(blocks)),
            "input",
            size,
            within=0.25,
            unit="bytes",
        ),
    ]


def tall_gcca(seed, scale):
    from cca_zoo.linear import GCCA

    model, peer = xgcca.GCCA(3, tau=0.5), GCCA(3, shrinkage=0.5)
    # Only xgcca standardises, and shrinkage in other units would be another problem.
    blocks = [block / block.std(axis=0) for block in tall_blocks(seed, scale)]
    return [beside_peer("GCCA, τ 0.5", model, peer, blocks, faster=10)]


def wide(seed, scale):
    from cca_zoo.linear import MCCA

    model, peer = xgcca.RGCCA(2, tau=0.5), MCCA(2, shrinkage=0.5)
    return [beside_peer("RGCCA, τ 0.5", model, peer, wide_blocks(seed, scale), faster=10)]


def sparse(seed, scale):
    from cca_zoo.sparse import PMDCCA

    model, peer = xgcca.RGCCA(2, sparsity=0.2, n_init=1), PMDCCA(2, l1_bound=0.2, random_state=seed)
    return [beside_peer("RGCCA, sparsity 0.2", model, peer, wide_blocks(seed, scale), faster=3)]


def small(seed, scale):
    from cca_zoo.linear import MCCA

    blocks = workloads.linear(100, [10, 20, 5], seed)
    model, peer = xgcca.RGCCA(2, tau=0.5), MCCA(2, shrinkage=0.5)
    return [beside_peer("RGCCA, τ 0.5", model, peer, blocks, repeats=100, within=2.5)]


def raman(seed, scale):
    blocks = workloads.multiway(26, [(scaled(751, scale), 7)] * 5, seed)
    return [beside_gram("MGCCA, τ 1", xgcca.MGCCA(2, n_init=1), blocks, 40)]


def eeg(seed, scale):
    blocks = workloads.multiway(
        scaled(500, scale), [(scaled(200, scale), scaled(64, scale))] * 3, seed
    )
    return [
        beside_gram(
            f"MGCCA, τ 0.5, {metric}",
            xgcca.MGCCA(2, tau=0.5, metric=metric, n_init=1),
            blocks,
            grams,
        )
        for metric, grams in (("separable", 4), ("exact", 8))
    ]


ROWS = {
    "tall": tall,
    "tall-gcca": tall_gcca,
    "wide": wide,
    "sparse": sparse,
    "small": small,
    "raman": raman,
    "eeg": eeg,
}
