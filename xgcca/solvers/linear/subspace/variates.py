"""GCCA's variates in a subspace.

A block's best approximation y = Aa of a variate f has τa = A'(f − (1 − τ)y), which gives u.
"""

from collections.abc import Sequence
from functools import partial

from xgcca.solvers.core.algebra import reciprocal
from xgcca.solvers.core.batch import move
from xgcca.solvers.linear.carroll import Variates, variates_of
from xgcca.solvers.linear.costs import start_size
from xgcca.solvers.linear.data.operators import Operator, Stored
from xgcca.solvers.linear.data.spectrum import spectrum
from xgcca.solvers.linear.saturation import Shrinkage
from xgcca.solvers.linear.subspace.basis import Basis, Probe
from xgcca.solvers.linear.subspace.growth import Effort, first_bases, grow


def variates_in_subspace(
    operators: Sequence[Operator],
    chosen: Shrinkage,
    block_weights: Sequence[float],
    n_components: int,
    effort: Effort,
) -> Variates:
    whole = [
        None if j in effort.growing else Basis.whole(operator, min(tau))
        for j, (operator, tau) in enumerate(zip(operators, chosen.taus, strict=True))
    ]
    bases = first_bases(operators, whole, n_components, 0)
    members = max(*(basis.scores.shape[0] for basis in bases), *map(len, chosen.taus))
    # Further variates keep the last wanted one from being slowed by a close neighbour.
    n_spare = start_size(0, members) - 1
    grown = grow(bases, partial(_solve, chosen, block_weights, n_components, n_spare), effort)
    small, reduction = move(grown.result, operators[0].backend), grown.reduction
    wanted = (slice(None), slice(n_components), ...)
    return Variates(
        small.eigenvalues[wanted],
        reduction.lengthened(grown.result.variates[wanted]),
        tuple(reduction.lifted(j, own[wanted]) for j, own in enumerate(small.weights)),
        small.rank,
        tuple(None if j in effort.growing else rank for j, rank in enumerate(small.block_ranks)),
        small.is_unrelated,
        grown.converged,
    )


def _solve(
    chosen: Shrinkage,
    block_weights: Sequence[float],
    n_components: int,
    n_spare: int,
    operators: tuple[Stored, ...],
    _: object,
) -> tuple[Variates, list[Probe]]:
    backend = operators[0].backend
    spectra = [spectrum(op, min(tau)) for op, tau in zip(operators, chosen.taus, strict=True)]
    found = variates_of(spectra, chosen, block_weights, n_components + n_spare)
    scale = backend.xp.sqrt(reciprocal(found.eigenvalues))[..., None]
    probes = []
    for operator, weights, *settings in zip(operators, found.weights, *chosen[:2], strict=True):
        tau, gain = (backend.asarray(own, "float64")[:, None, None] for own in settings)
        target = found.variates - (1 - tau) / gain * operator.times(weights)
        probes.append(Probe(target * scale * backend.xp.sqrt(gain), weights, tau, n_spare))
    return found, probes
