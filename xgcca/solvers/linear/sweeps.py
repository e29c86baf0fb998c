"""The one sweep loop: update each block in turn against z_j = Σ_k c_jk g′(y_j'y_k) y_k.

Each update raises the criterion, because g is convex. Sweeps converge linearly, so after every
two the scores are extrapolated (Varadhan and Roland's squared step, which moves away from saddle
points), and a third sweep from there is kept only if the criterion has not fallen.

Scores are held divided by their starting lengths, so that they are near 1 in any units.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

from xgcca.solvers.linear.algebra import TINY, select
from xgcca.solvers.linear.kinds import Coefficients, Updater
from xgcca.solvers.linear.problem import Scheme
from xgcca_backends import Array, backend_of, namespace, read

# Blocks that nothing correlates with are looked for only in fits that are slow to settle.
_PATIENCE = 50


@dataclass(frozen=True)
class Design:
    """The criterion, for scores in units of their starting lengths."""

    scheme: Scheme
    lengths: Array
    """(D, 1, J, 1)."""
    links: Array
    """(D, 1, J, J): the connection. A homogeneous g lets it absorb the lengths."""
    stretch: Array | None
    """(D, 1, J, J): for any other g, from inner products to covariances."""
    pulls: tuple[Array, ...]
    """For each block, (D, 1, 1, J): the weight of g′·y_k in z_j."""
    unit: Array
    """(D, 1): from the criterion as computed to the true one."""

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
        """(D, S, J): whether a block's score is uncorrelated with all that it is connected to."""
        xp = namespace(scores)
        linked = xp.where(self.links > 0, xp.abs(scores @ scores.mT), 0.0)
        return xp.max(linked, axis=3) <= 100 * epsilon


@dataclass(frozen=True)
class Iterate:
    scores: Array
    """(D, S, J, m)."""
    coefficients: tuple[Coefficients, ...]
    criterion: Array
    """(D, S)."""


@dataclass(frozen=True)
class Ascent:
    iterate: Iterate
    converged: Array
    """(D, S)."""
    slowness: Array
    """(D, S): an estimate of the distance left, in steps."""


def ascend(
    kinds: tuple[Updater, ...],
    design: Design,
    start: Ascent,
    tol: float,
    max_iter: int,
    epsilon: float,
) -> tuple[Ascent, list[Array]]:
    """Sweep until the scores are within `tol` of their limit. Also the criterion at each sweep."""
    backend = backend_of(start.slowness)
    xp = backend.xp
    state, history = start, []
    reach = backend.full(start.slowness.shape, 4.0)
    trail: tuple[Iterate, ...] = ()
    members = list(range(start.slowness.shape[0]))
    finished: list[tuple[list[int], Ascent]] = []
    for count in range(max_iter):
        current = state.iterate
        if len(trail) == 3:
            guess, stride = _extrapolate(kinds, trail, reach)
            trial = _sweep(kinds, design, guess)
            kept = trial.criterion >= current.criterion - 8 * epsilon * xp.abs(current.criterion)
            reach = xp.where(kept, xp.maximum(reach, 4 * stride), (stride + 3) / 4)
            following = trial if read(xp.all(kept)) else _either(kept, trial, current)
            state = Ascent(following, state.converged, xp.maximum(state.slowness, stride))
            trail = (following,)
            history.append(following.criterion)
            continue
        following = _sweep(kinds, design, current)
        trail = (*trail, following)
        history.append(following.criterion)

        change = following.scores - current.scores
        if count > _PATIENCE:
            change = xp.where(design.is_alone(following.scores, epsilon)[..., None], 0.0, change)
        step = _length(change)
        converged = state.converged | (step <= tol / state.slowness + 30 * epsilon)
        state = Ascent(following, converged, state.slowness)

        done = [all(starts) for starts in read(converged)]
        if all(done):
            break
        if 3 * sum(done) >= len(done):
            leaving = [i for i, is_done in enumerate(done) if is_done]
            staying = [i for i, is_done in enumerate(done) if not is_done]
            finished.append(
                ([members[i] for i in leaving], select(state, backend.asarray(leaving)))
            )
            members = [members[i] for i in staying]
            kinds, design, state, trail, reach = select(
                (kinds, design, state, trail, reach), backend.asarray(staying)
            )
    return _gather([*finished, (members, state)]), history


def _sweep(kinds: tuple[Updater, ...], design: Design, current: Iterate) -> Iterate:
    scores = namespace(current.scores).asarray(current.scores, copy=True)
    derivative, stretch = design.scheme.derivative, design.stretch
    coefficients = []
    for j, (kind, pulls, previous) in enumerate(
        zip(kinds, design.pulls, current.coefficients, strict=True)
    ):
        products = scores[:, :, j : j + 1, :] @ scores.mT
        if stretch is not None:
            products = products * stretch[:, :, j : j + 1, :]
        score, own = kind.update(((derivative(products) * pulls) @ scores)[:, :, 0, :], previous)
        scores[:, :, j, :] = score / design.lengths[:, :, j, :]
        coefficients.append(own)
    return Iterate(scores, tuple(coefficients), design.criterion(scores))


def _length(scores: Array) -> Array:
    """(D, S), over all blocks."""
    xp = namespace(scores)
    flat = xp.reshape(scores, (*scores.shape[:2], -1))
    return xp.sqrt(xp.vecdot(flat, flat))


def _extrapolate(
    kinds: tuple[Updater, ...], trail: tuple[Iterate, ...], reach: Array
) -> tuple[Iterate, Array]:
    """x + 2αr + α²v, for the first difference r, the second v and the stride α = ‖r‖/‖v‖."""
    xp = namespace(reach)
    first, second, third = trail
    slope = second.scores - first.scores
    bend = third.scores - second.scores - slope
    stride = xp.minimum(_length(slope) / (_length(bend) + TINY**0.5), reach)
    stride = xp.where(stride > 1, stride, 1.0)
    alpha = stride[:, :, None, None]

    def ahead(a: Array, b: Array, c: Array) -> Array:
        return a + alpha * (2 * (b - a) + alpha * (c - 2 * b + a))

    coefficients = tuple(
        tuple(map(ahead, *(point.coefficients[j] for point in trail)))
        if kind.has_memory
        else third.coefficients[j]
        for j, kind in enumerate(kinds)
    )
    scores = first.scores + alpha * (2 * slope + alpha * bend)
    return Iterate(scores, coefficients, third.criterion), stride


def choose(mask: Array, chosen: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
    """Arrays (D, S, …) from `chosen` where the mask (D, S) holds, and from `other` elsewhere."""
    xp = namespace(mask)
    return tuple(
        xp.where(mask[(..., *[None] * (a.ndim - 2))], a, b)
        for a, b in zip(chosen, other, strict=True)
    )


def _either(mask: Array, chosen: Iterate, other: Iterate) -> Iterate:
    scores, criterion = choose(
        mask, (chosen.scores, chosen.criterion), (other.scores, other.criterion)
    )
    coefficients = map(partial(choose, mask), chosen.coefficients, other.coefficients)
    return Iterate(scores, tuple(coefficients), criterion)


def _gather(groups: list[tuple[list[int], Ascent]]) -> Ascent:
    """Put members that finished at different times back in their order."""
    if len(groups) == 1:
        return groups[0][1]
    xp = namespace(groups[0][1].slowness)
    members = [member for group, _ in groups for member in group]
    iterates = [ascent.iterate for _, ascent in groups]
    coefficients = tuple(
        tuple(xp.concat(parts) for parts in zip(*block, strict=True))
        for block in zip(*(iterate.coefficients for iterate in iterates), strict=True)
    )
    whole = Ascent(
        Iterate(
            xp.concat([iterate.scores for iterate in iterates]),
            coefficients,
            xp.concat([iterate.criterion for iterate in iterates]),
        ),
        xp.concat([ascent.converged for _, ascent in groups]),
        xp.concat([ascent.slowness for _, ascent in groups]),
    )
    return select(whole, xp.argsort(backend_of(whole.slowness).asarray(members)))
