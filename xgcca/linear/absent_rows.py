"""The association that a fit reports when blocks lack rows: each pair over the rows it shares."""

from collections.abc import Sequence

from xgcca.inputs import Dataset
from xgcca.solvers.core.agreement import block_correlations
from xgcca.solvers.core.algebra import norm
from xgcca.solvers.linear.components import pairwise
from xgcca.solvers.linear.components.fit import LinearFit
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.problem import Problem
from xgcca_backends import Array, Backend, backend_of


def measured(scores: Sequence[Array], data: Dataset, backend: Backend) -> Array:
    """(1, H, J, J), from the blocks' training scores (n, H_j)."""
    found = block_correlations(scores[: len(data.sources)], data.weights, data.present)
    return backend.asarray(found)[None, ...]


def criterion_and_inner_share(
    fit: LinearFit, prepared: Prepared, problem: Problem, exact: Array | None
) -> tuple[Array, Array]:
    """(H,) each. `exact` is from `measured`, if all the rows are at hand."""
    backend, count = backend_of(fit.criterion), problem.n_blocks
    xp = backend.xp
    scores = xp.stack([block.scores for block in fit.blocks[:count]], axis=2)
    deviations = norm(scores)
    correlations = pairwise.pairwise_correlations(scores, prepared.overlap)
    if exact is not None:
        # A block has no training scores beyond its own components.
        known = correlations[:, : exact.shape[1], ...]
        correlations[:, : exact.shape[1], ...] = xp.where(xp.isnan(exact), known, exact)
    if problem.superblock:
        parts = fit.score_map.superblock_parts(prepared)
        views, own = pairwise.as_seen_by_blocks(parts, prepared.overlap)
        last = xp.vecdot(scores, views)[..., None] / deviations
        last = xp.concat([pairwise.bounded(last), xp.ones_like(own[..., None])], axis=2)
        correlations = xp.concat(
            [xp.concat([correlations, last[..., :-1, :].mT], axis=2), last], axis=3
        )
        deviations = xp.concat([deviations, own[..., None]], axis=2)
    is_known = ~xp.isnan(correlations)
    links = xp.where(is_known, backend.asarray(problem.connection, "float64"), 0.0)
    correlations = xp.where(is_known, correlations, 0.0)
    terms = links * problem.scheme.function(deviations * correlations * deviations.mT)
    inner = xp.sum(links * correlations**2, axis=(2, 3)) / xp.sum(links, axis=(2, 3))
    return xp.sum(terms, axis=(2, 3))[0, :], inner[0, :]
