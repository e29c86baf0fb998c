"""Algorithms I and II of the paper. Each alternates two steps, neither of which raises the loss.

Step 1 fits each module to the fixed variates by Levenberg–Marquardt, with its own damping and
its own acceptance: all its weights in Algorithm I, its hidden weights and output bias in II.
Step 2 finds the variates for the fixed outputs (I), or the variates and the heads together (II).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xgcca.solvers.core.batch import choose
from xgcca.solvers.network.descent import Progress, Stop, descend
from xgcca.solvers.network.jacobians import gauss_newton, head_curvature, penalised
from xgcca.solvers.network.modules import flatten
from xgcca.solvers.network.objective import (
    Network,
    Objective,
    back_propagate,
    consensus_weights,
    hidden_penalty,
    moments,
    offsets,
    residuals,
    solve_heads,
    variates,
    weighted,
    with_penalty,
)
from xgcca.solvers.network.samples import Piece, Sums
from xgcca_backends import Array, add_to_diagonal, eigh, inner_products, namespace, solve_positive

# Levenberg–Marquardt steps in one Step 1. More gain little, since the variates then move.
_INNER_STEPS = 2
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e-9, 1e6

Weights = tuple[Array, Array]
"""A group's parameters and heads."""


@dataclass(frozen=True)
class Alternation:
    network: Network
    damping: tuple[Array, ...]
    """(B, M) per group."""

    @property
    def loss(self) -> Array:
        return self.network.loss


class _Misfits:
    """To the variates of a fixed network, which it keeps for as long as the rows stay the same."""

    def __init__(self, fixed: Network, free_heads: bool) -> None:
        self.fixed, self.free_heads = fixed, free_heads
        self.last: tuple[Piece | None, list[Array]] = None, []

    def sums(self, weights: Sequence[Weights], derivatives: bool, piece: Piece) -> Sums:
        """Per group: the misfits; then gradients and curvature, if asked."""
        if (last := self.last)[0] is not piece:
            last = self.last = piece, variates(piece, self.fixed)
        xp = piece.layout.backend.xp
        sums: list[Array] = []
        for index, (common, (parameters, head)) in enumerate(zip(last[1], weights, strict=True)):
            errors = residuals(piece, index, parameters, head, self.fixed.offsets[index], common)
            scaled = weighted(piece, index, errors)
            sums.append(xp.sum(errors * scaled, axis=(2, 3), dtype=xp.float64))
            if derivatives:
                sums.append(back_propagate(piece, index, parameters, head, scaled))
                sums.append(inner_products(scaled, piece.run(index, parameters)[1][-1]))
                sums += gauss_newton(piece, index, parameters, head, self.free_heads)
        return tuple(sums)


def _head_form(head: Array, form: Array) -> Array:
    return namespace(head).sum((head @ form) * head, axis=(2, 3))


def _module_losses(problem: Objective, index: int, weights: Weights, misfit: Array) -> Array:
    hidden = problem.penalties[index].on_hidden(problem.layout.groups[index], weights[0])
    return misfit + hidden + _head_form(weights[1], problem.ridges[index])


def _propose(
    problem: Objective, index: int, weights: Weights, sums: Sums, damping: Array
) -> Weights:
    xp = problem.layout.backend.xp
    parameters, head = weights
    by_weights, by_head, *parts = sums
    gradient = with_penalty(problem, index, parameters, by_weights)
    hidden, cross, own = penalised(problem, index, parameters, gradient, tuple(parts))
    by_head = (by_head + head @ problem.ridges[index])[..., -own.shape[-1] :]
    own = xp.broadcast_to(own, (*head.shape[:2], *own.shape[2:]))
    top = xp.concat([hidden, cross], axis=-1)
    bottom = xp.concat([cross.mT, head_curvature(own, problem.n_components)], axis=-1)
    matrix = add_to_diagonal(xp.concat([top, bottom], axis=-2), damping[..., None])
    right = xp.concat([gradient, flatten([by_head])], axis=-1)
    step = solve_positive(matrix, right[..., None])[0][..., 0]
    size = parameters.shape[-1]
    head = xp.asarray(head, copy=True)
    head[..., -by_head.shape[-1] :] -= xp.reshape(step[..., size:], by_head.shape)
    return parameters - step[..., :size], head


def _fit_modules(
    problem: Objective, state: Alternation, free_heads: bool
) -> tuple[list[Weights], list[Array]]:
    """Step 1."""
    xp = problem.layout.backend.xp
    fixed, damping = state.network, list(state.damping)
    n_members, groups = fixed.loss.shape[0], problem.layout.groups
    spread = max(
        1 + group.n_parameters // sum(group.sizes) * (len(group.transfers) > 1) for group in groups
    )
    misfits = _Misfits(fixed, free_heads)

    def evaluated(weights: Sequence[Weights], derivatives: bool) -> list[Sums]:
        function = partial(misfits.sums, weights, derivatives)
        sums = problem.sample.mean(function, n_members * (spread if derivatives else 1))
        size = len(sums) // len(groups)
        return [sums[start : start + size] for start in range(0, len(sums), size)]

    weights = list(zip(fixed.parameters, fixed.heads, strict=True))
    sums = evaluated(weights, True)
    for steps_left in reversed(range(_INNER_STEPS)):
        trials = [
            _propose(problem, index, weights[index], own[1:], damping[index])
            for index, own in enumerate(sums)
        ]
        for index, tried in enumerate(evaluated(trials, steps_left > 0)):
            before = _module_losses(problem, index, weights[index], sums[index][0])
            accepted = _module_losses(problem, index, trials[index], tried[0]) < before
            weights[index], sums[index] = choose(
                accepted, (trials[index], tried), (weights[index], sums[index][: len(tried)])
            )
            level = xp.where(accepted, damping[index] / 3, damping[index] * 4)
            level = xp.where(level > _LEAST_DAMPING, level, _LEAST_DAMPING)
            damping[index] = xp.where(level < _MOST_DAMPING, level, _MOST_DAMPING)
    return weights, damping


def _orthogonalise(problem: Objective, weights: Sequence[Weights]) -> Network:
    """Step 2 of Algorithm I: centre the outputs, and take the polar factor of their consensus.

    It spans what Gram–Schmidt does, and is the nearest orthonormal basis, which Gram–Schmidt's is
    not: that one can raise the loss.
    """
    xp = problem.layout.backend.xp
    parameters = tuple(values for values, _ in weights)
    sums = moments(problem, parameters)
    heads = tuple(
        xp.concat([head[..., :-1], -(head[..., :-1] @ sums.centring(index).mT)], axis=-1)
        for index, (_, head) in enumerate(weights)
    )
    combination = consensus_weights(problem, heads)
    values, vectors = eigh(combination.mT @ sums.joint @ combination)
    roots = xp.sqrt(xp.where(values > 1e-14 * values[:, :1], values, 0.0))
    mixing = (vectors / xp.where(roots > 0, roots, xp.inf)[:, None, :]) @ vectors.mT
    forms = zip(heads, sums.own, problem.ridges, strict=True)
    squares = problem.weighted_sum([_head_form(head, own + ridge) for head, own, ridge in forms])
    misfit = problem.n_components - 2 * xp.sum(roots, axis=1) + squares
    loss = misfit + hidden_penalty(problem, parameters)
    return Network(parameters, heads, mixing, offsets(problem, sums, heads, mixing), loss)


def _step(free_heads: bool, problem: Objective, state: Alternation, _: int) -> Alternation:
    weights, damping = _fit_modules(problem, state, free_heads)
    if free_heads:
        return Alternation(_orthogonalise(problem, weights), tuple(damping))
    return Alternation(solve_heads(problem, [values for values, _ in weights]), tuple(damping))


def alternate(
    problem: Objective, start: Sequence[Array], stop: Stop, algorithm: str
) -> tuple[Network, Progress]:
    """Run Algorithm `"I"` or `"II"` from the given hidden parameters and their best heads."""
    backend = problem.layout.backend
    damping = tuple(backend.full(values.shape[:2], _FIRST_DAMPING) for values in start)
    state = Alternation(solve_heads(problem, start), damping)
    state, progress = descend(partial(_step, algorithm == "I"), problem, state, stop)
    return state.network, progress
