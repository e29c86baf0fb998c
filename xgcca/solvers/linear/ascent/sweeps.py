"""The one sweep loop: update each block in turn against z_j = Σ_k c_jk g′(y_j'y_k) y_k.

Each update raises the criterion, because g is convex. Sweeps converge only linearly, so each
starts from a point extrapolated from the last few, and is kept only if the criterion has not
fallen. After one that is not kept, the next is a plain sweep.

Scores are held divided by their starting lengths, so that they are near 1 in any units.
"""

from dataclasses import dataclass, field
from math import prod
from typing import Self, TypeAlias

from xgcca.solvers.core.algebra import TINY
from xgcca.solvers.core.batch import SHARED, choose, join_members, take_members
from xgcca.solvers.linear.ascent.anderson import Anderson
from xgcca.solvers.linear.problem import Scheme
from xgcca.solvers.linear.updates.matrix import Coefficients, Updater
from xgcca_backends import Array, backend_of, namespace, read

# Blocks that nothing correlates with are looked for only in fits that are slow to settle.
_PATIENCE = 50

History: TypeAlias = list[tuple[list[int], Array]]
"""For each sweep, the members that took part and their criterion."""


@dataclass(frozen=True)
class Criterion:
    """The criterion, for scores in units of their starting lengths."""

    scheme: Scheme = field(metadata=SHARED)
    lengths: Array
    """(B, 1, J, 1)."""
    links: Array
    """(B, 1, J, J): the connection. A homogeneous g lets it absorb the lengths."""
    stretch: Array | None
    """(B, 1, J, J): for any other g, from inner products to covariances."""
    pulls: tuple[Array, ...]
    """For each block, (B, 1, 1, J): the weight of g′·y_k in z_j."""
    unit: Array
    """(B, 1): from the criterion as computed to the true one."""

    @classmethod
    def of(cls, scheme: Scheme, connection: Array, lengths: Array) -> Self:
        xp = namespace(lengths)
        longest = xp.max(lengths, axis=2, keepdims=True)
        relative = lengths / longest
        if scheme.degree is None:
            links, stretch, pulls = connection, lengths * lengths.mT, connection * relative.mT
        else:
            links, stretch = connection * (relative * relative.mT) ** scheme.degree, None
            pulls = links / (xp.max(links, axis=3, keepdims=True) + TINY)
        # Dividing by its own length keeps a block's gradient near 1 too.
        rows = xp.unstack((pulls / lengths)[:, :, :, None, :], axis=2)
        unit = longest[:, :, 0, 0] ** (2 * (scheme.degree or 0))
        return cls(scheme, lengths, links, stretch, tuple(rows), unit)

    def criterion(self, scores: Array) -> Array:
        xp = namespace(scores)
        products = scores @ scores.mT
        values = self.scheme.function(products if self.stretch is None else products * self.stretch)
        return xp.sum(xp.vecdot(values, self.links), axis=2)

    def is_alone(self, scores: Array, epsilon: float) -> Array:
        """(B, S, J): whether a block's score is uncorrelated with all that it is connected to."""
        xp = namespace(scores)
        linked = xp.where(self.links > 0, xp.abs(scores @ scores.mT), 0.0)
        return xp.max(linked, axis=3) <= 100 * epsilon


@dataclass(frozen=True)
class Iterate:
    scores: Array
    """(B, S, J, m)."""
    coefficients: tuple[Coefficients, ...]
    criterion: Array
    """(B, S)."""


@dataclass(frozen=True)
class Ascent:
    iterate: Iterate
    converged: Array
    """(B, S)."""
    slowness: Array
    """(B, S): an estimate of the distance left, in steps."""


def ascend(
    updaters: tuple[Updater, ...],
    design: Criterion,
    start: Ascent,
    tol: float,
    max_iter: int,
    epsilon: float,
) -> tuple[Ascent, History]:
    """Sweep until the scores are within `tol` of their limit."""
    backend = backend_of(start.slowness)
    xp = backend.xp
    state, guess, history = start, start.iterate, []
    has_leapt = backend.zeros(start.slowness.shape, xp.bool)
    past: Anderson | None = None
    members = list(range(start.slowness.shape[0]))
    finished: list[tuple[list[int], Ascent]] = []
    for count in range(max_iter):
        trial, best = _sweep(updaters, design, guess), state.iterate
        change = trial.scores - guess.scores
        if count > _PATIENCE:
            change = xp.where(design.is_alone(trial.scores, epsilon)[..., None], 0.0, change)
        residual = xp.reshape(change, (*change.shape[:2], -1))
        length = xp.sqrt(xp.vecdot(residual, residual))
        fell = has_leapt & (best.criterion - trial.criterion > 32 * epsilon * abs(best.criterion))
        converged = state.converged | (~fell & (length <= tol / state.slowness + 30 * epsilon))
        flags = read(xp.concat([fell, converged]))
        any_fell, done = any(map(any, flags[: len(members)])), list(map(all, flags[len(members) :]))
        best = choose(fell, best, trial) if any_fell else trial
        history.append((members, best.criterion))
        if all(done):
            state = Ascent(best, converged, state.slowness)
            break

        image, slowness, guess = _flattened(updaters, trial), state.slowness, best
        if past is None:
            # The start itself need not be feasible, so its residual says nothing of the map.
            past = Anderson.of(image, residual, epsilon) if count else None
        else:
            past = (
                past.with_points(~fell, image, residual)
                if any_fell
                else past.with_point(image, residual)
            )
            has_leapt = ~(fell | converged)
            step = xp.where(has_leapt[..., None], past.step(), 0.0)
            leap = step[..., : residual.shape[2]]
            slowness = xp.maximum(
                slowness, xp.sqrt(xp.vecdot(leap, leap)) / (length + 1e3 * epsilon)
            )
            guess = _unflattened(updaters, past.image + step, best)
        state = Ascent(best, converged, slowness)

        if 3 * sum(done) >= len(done):
            leaving = [i for i, is_done in enumerate(done) if is_done]
            staying = [i for i, is_done in enumerate(done) if not is_done]
            finished.append(([members[i] for i in leaving], take_members(state, leaving, backend)))
            members = [members[i] for i in staying]
            updaters, design, state, guess, past, has_leapt = take_members(
                (updaters, design, state, guess, past, has_leapt), staying, backend
            )
    return _gather([*finished, (members, state)]), history


def _sweep(updaters: tuple[Updater, ...], design: Criterion, current: Iterate) -> Iterate:
    scores = namespace(current.scores).asarray(current.scores, copy=True)
    derivative, stretch = design.scheme.derivative, design.stretch
    coefficients = []
    for j, (updater, pulls, previous) in enumerate(
        zip(updaters, design.pulls, current.coefficients, strict=True)
    ):
        products = scores[:, :, j : j + 1, :] @ scores.mT
        if stretch is not None:
            products = products * stretch[:, :, j : j + 1, :]
        score, own = updater.update(((derivative(products) * pulls) @ scores)[:, :, 0, :], previous)
        scores[:, :, j, :] = score / design.lengths[:, :, j, :]
        coefficients.append(own)
    return Iterate(scores, tuple(coefficients), design.criterion(scores))


def _flattened(updaters: tuple[Updater, ...], iterate: Iterate) -> Array:
    """(B, S, ·): the scores, and then the coefficients that updates depend on."""
    xp = namespace(iterate.scores)
    shape = (*iterate.scores.shape[:2], -1)
    scores = xp.reshape(iterate.scores, shape)
    remembered = [
        own
        for updater, own in zip(updaters, iterate.coefficients, strict=True)
        if updater.has_memory
    ]
    if not remembered:
        return scores
    return xp.concat(
        [scores, *(xp.reshape(part, shape) for own in remembered for part in own)], axis=2
    )


def _unflattened(updaters: tuple[Updater, ...], point: Array, like: Iterate) -> Iterate:
    xp, end = namespace(point), 0

    def next_like(part: Array) -> Array:
        nonlocal end
        start, end = end, end + prod(part.shape[2:])
        return xp.reshape(point[..., start:end], part.shape)

    scores = next_like(like.scores)
    coefficients = [
        tuple(map(next_like, own)) if updater.has_memory else own
        for updater, own in zip(updaters, like.coefficients, strict=True)
    ]
    return Iterate(scores, tuple(coefficients), like.criterion)


def _gather(groups: list[tuple[list[int], Ascent]]) -> Ascent:
    """Put members that finished at different times back in their order."""
    if len(groups) == 1:
        return groups[0][1]
    members = [member for group, _ in groups for member in group]
    whole = join_members([ascent for _, ascent in groups])
    places = sorted(range(len(members)), key=members.__getitem__)
    return take_members(whole, places, backend_of(whole.slowness))
