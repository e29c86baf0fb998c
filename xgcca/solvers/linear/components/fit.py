"""A whole fit: its components gathered by block, and the map from new rows to scores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xgcca.solvers.core.algebra import dot, join, spans
from xgcca.solvers.linear.ascent.component import Optimum
from xgcca.solvers.linear.components.deflation import Found, RowView, components
from xgcca.solvers.linear.components.scoring import BlockMap, ScoreMap
from xgcca.solvers.linear.components.signs import block_signs, signed_deflators, signed_factors
from xgcca.solvers.linear.costs import Report, unreported
from xgcca.solvers.linear.data.operators import Deflatable
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.updates.matrix import Whitened
from xgcca_backends import Array, namespace


@dataclass(frozen=True)
class BlockFit:
    weights: Array
    """(B, H, p), for the deflated block."""
    scores: Array
    """(B, H, m)."""
    factors: tuple[Array, ...] | None
    """Each mode's (B, H·R, p_i), and then the terms' weights (B, H·R, 1)."""
    tau: Array
    """(B, H)."""
    is_noise: Array
    """(B, H)."""
    rank: Array | None
    """(B,), where the solver had to find it."""


@dataclass(frozen=True)
class LinearFit:
    """H counts the components of the whole fit, even for a block that reports fewer."""

    blocks: tuple[BlockFit, ...]
    score_map: ScoreMap
    criterion: Array
    """(B, H)."""
    converged: Array
    """(B, H)."""
    is_alone: Array
    """(B, H, J)."""
    n_agreeing: Array
    """(B, H)."""
    n_sweeps: tuple[int, ...]
    history: tuple[Array | None, ...]
    axes: Array | None = None
    """(B, m, n): from the blocks' scores to those of the weighted rows, where a subspace has it."""


class Step(NamedTuple):
    """The small results of one component. Tuples run over the blocks."""

    found: tuple[Found, ...]
    optimum: Optimum
    taus: tuple[Array, ...]
    ranks: tuple[Array | None, ...]
    deflators: tuple[Array | None, ...]


def steps_of(
    operators: tuple[Deflatable, ...],
    problem: Problem,
    rows: RowView | None = None,
    report: Report = unreported,
    warm: Sequence[Sequence[Found]] | None = None,
) -> Iterator[Step]:
    for h, component in enumerate(components(operators, problem, rows, warm), start=1):
        solvers = [block.solver for block in component.blocks]
        report(f"Component {h}: found in {component.optimum.n_sweeps} sweeps")
        yield Step(
            component.found,
            component.optimum,
            tuple(block.tau for block in component.blocks),
            tuple(own.spectrum.rank if isinstance(own, Whitened) else None for own in solvers),
            component.deflators,
        )


def fit(
    prepared: Prepared, problem: Problem, rows: RowView | None = None, report: Report = unreported
) -> LinearFit:
    """Every component, for every member."""
    return gathered(steps_of(prepared.operators, problem, rows, report), prepared, problem)


def gathered(steps: Iterable[Step], prepared: Prepared, problem: Problem) -> LinearFit:
    """The components with their signs settled. Their scores are those of `prepared`."""
    found, optima, taus, ranks, unsigned = zip(*steps, strict=True)
    by_block = list(zip(*found, strict=True))
    scores = [join([part.score for part in own], axis=1) for own in by_block]
    signs = block_signs(scores, prepared.operators, problem)
    deflators = signed_deflators(unsigned, signs, problem)
    blocks = []
    for j, (own, sign) in enumerate(zip(by_block, signs, strict=True)):
        factors = None
        if own[0].factors is not None:
            modes = zip(*(part.factors or () for part in own), strict=True)
            factors = tuple(join([f[:, 0, :, :] for f in mode], axis=1) for mode in modes)
            factors = signed_factors(factors, sign, problem.specs[0][j])
        blocks.append(
            BlockFit(
                # Adding 0 keeps sparse weights from showing as −0.
                sign * join([part.weights for part in own], axis=1) + 0.0,
                sign * scores[j],
                factors,
                join([tau[j][:, :, 0] for tau in taus], axis=1),
                _by_component([part.is_noise for part in own]),
                ranks[0][j],
            )
        )
    return LinearFit(
        tuple(blocks),
        _score_map(prepared, problem, [block.weights for block in blocks], deflators),
        _by_component([optimum.criterion for optimum in optima]),
        _by_component([optimum.converged for optimum in optima]),
        _by_component([optimum.is_alone for optimum in optima]),
        _by_component([optimum.n_agreeing for optimum in optima]),
        tuple(optimum.n_sweeps for optimum in optima),
        tuple(optimum.history for optimum in optima),
    )


def _by_component(parts: list[Array]) -> Array:
    """(B, H, …). Candidates that differ only in later components share the earlier ones."""
    return join([part[:, None, ...] for part in parts], axis=1)


def _score_map(
    prepared: Prepared,
    problem: Problem,
    weights: list[Array],
    deflators: list[tuple[Array | None, ...]],
) -> ScoreMap:
    xp = namespace(weights[0])
    own_deflators = [
        [own[j] for own in deflators if own[j] is not None] for j in range(problem.n_blocks)
    ]
    columns = spans(operator.width for operator in prepared.operators)
    common = None
    if problem.deflates_by_superblock:
        joint = [join(list(parts), axis=-1) for parts in zip(*own_deflators, strict=True)]
        common = _rotated(weights[-1], joint)
    greatest = xp.max(join(list(prepared.divisors), axis=1), axis=1, keepdims=True)

    maps = []
    for j, (standardiser, taken) in enumerate(
        zip(prepared.standardisers, own_deflators, strict=True)
    ):
        own = weights[j][:, : problem.n_components[j], :]
        rotations = own if common is not None else _rotated(own, taken)
        in_superblock = weights[-1][:, :, columns[j]] if problem.superblock else None
        if common is not None:
            share = common[:, :, columns[j]]
        else:
            share = None if in_superblock is None else _rotated(in_superblock, taken, rotations)
        maps.append(
            BlockMap(
                standardiser,
                own,
                rotations,
                join(taken, axis=1) if taken else None,
                in_superblock,
                share,
                xp.sqrt(greatest / prepared.divisors[j])[:, :, None],
            )
        )
    return ScoreMap(tuple(maps), problem.deflation).for_absent_blocks(prepared)


def _rotated(weights: Array, deflators: list[Array], rotations: Array | None = None) -> Array:
    """Weights for the undeflated block: a*_h = a_h − Σ_{k<h} (q_k'a_h) a*_k.

    The a*_k are the `rotations` behind the deflation, by default the results themselves.
    """
    results: list[Array] = []
    for h in range(weights.shape[1]):
        own = rotated = weights[:, h : h + 1, :]
        for k, deflator in enumerate(deflators[:h]):
            earlier = results[k] if rotations is None else rotations[:, k : k + 1, :]
            rotated = rotated - dot(deflator, own) * earlier
        results.append(rotated)
    return join(results, axis=1)
