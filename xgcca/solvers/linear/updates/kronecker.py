"""Weights of a tensor block: a = Σ_r λ_r w_1r ⊗ … ⊗ w_dr, never formed as matrices.

Each factor w_ir has length 1 in its mode's metric K_i, and those of one mode are orthogonal.
The constraint is a'Ma = 1, with M = τ ⊗K_i + (1 − τ) A'A (exact), or M = ⊗K_i (τ = 1, or the
separable estimate, which puts τ inside each K_i). Cells that no row has are left out of ⊗K_i.
An update visits the modes in turn.

Coefficients are the factors, each (B, S, R, p_i), and then λ, (B, S, R, 1).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf
from typing import Self

from xgcca.solvers.core.algebra import TINY, dot, join, norm, polar, reciprocal
from xgcca.solvers.core.batch import SHARED
from xgcca.solvers.linear.data.operators import Operator
from xgcca.solvers.linear.problem import AIMED_STARTS, BlockSpec
from xgcca.solvers.linear.updates.matrix import Coefficients
from xgcca.solvers.linear.updates.modes import DataTerm, Mode
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca.solvers.linear.updates.tensor_metric import (
    given_metric,
    separable_metrics,
    short_modes,
    unseen_shares,
    variance_bound,
)
from xgcca.solvers.linear.updates.tensors import (
    Contraction,
    along_modes,
    fibres,
    mode_covariances,
    outer,
)
from xgcca_backends import (
    Array,
    eigh,
    gram,
    namespace,
    read,
    seeded_normal,
)

# Up to this condition number of M, an update that bounds A'A needs few more sweeps than one that
# solves with it. It covers τ ≥ 0.5 for blocks of unit inertia.
_WELL_CONDITIONED = 2.01
# Cycles over the modes for each gradient, where several terms of three modes settle slowly.
_CYCLES = 3


@dataclass(frozen=True)
class Kronecker:
    operator: Operator
    spec: BlockSpec = field(metadata=SHARED)
    modes: tuple[Mode, ...]
    tau: Array
    """(B, 1, 1)."""
    covariances: tuple[Array, ...] | None = None
    """For the separable metric, of each mode that is not long."""
    variance: Array | None = None
    """(B, 1, 1): a bound on A'A's largest eigenvalue, where an exact update would be iterative."""
    condition: float = inf
    """A bound on M's condition number, relative to ⊗K_i."""
    unseen: Array | None = None
    """(1, 1, p): the share of each cell's squared weight that the norm leaves out."""
    taken: Array | None = None
    """(B, K, p): earlier factors of the orthogonal mode, which later ones must avoid."""

    @classmethod
    def of(
        cls,
        operator: Operator,
        spec: BlockSpec,
        tau: Array,
        covariances: tuple[Array, ...] | None = None,
    ) -> Self:
        backend = operator.backend
        if spec.separable and spec.tau != (1.0,):
            metrics, covariances = separable_metrics(operator, spec, tau, covariances)
        else:
            metrics = [given_metric(mode, backend) for mode in spec.modes]
        modes = tuple(
            Mode(metric, Constraint.of(mode, backend))
            for metric, mode in zip(metrics, spec.modes, strict=True)
        )
        solver = cls(operator, spec, modes, tau, covariances, unseen=unseen_shares(spec, backend))
        is_iterative = any(m.is_constrained for m in spec.modes) or (
            spec.rank > 1 and len(modes) > 2
        )
        if spec.has_exact_metric and is_iterative and all(m.metric is None for m in spec.modes):
            variance = variance_bound(operator)
            ratio = read(backend.xp.min(tau / (tau + (1 - tau) * variance + TINY)))
            return replace(solver, variance=variance, condition=1 / ratio if ratio else inf)
        return solver

    def on(self, operator: Operator, removed: Array | None) -> Self:
        """For the deflated block. `removed` (B, 1, p) is A'y for the unit score y taken out."""
        if self.covariances is None and (self.variance is None or operator.deflates_exactly):
            return replace(self, operator=operator)
        covariances = None
        if self.covariances is not None and removed is not None:
            lost = mode_covariances(self.spec.shape, short_modes(operator, self.spec), removed)
            covariances = tuple(c - part for c, part in zip(self.covariances, lost, strict=True))
        return self.of(operator, self.spec, self.tau, covariances)

    def with_settings(self, operator: Operator, spec: BlockSpec, tau: Array) -> Self:
        solver = self.of(operator, spec, tau)
        return solver if self.taken is None else solver.orthogonal_to(self.taken)

    def orthogonal_to(self, factors: Array) -> Self:
        """With the orthogonal mode confined to the complement of more factors (B, K, p)."""
        modes = list(self.modes)
        modes[self.spec.orthogonal_mode] = modes[self.spec.orthogonal_mode].orthogonal_to(factors)
        taken = factors if self.taken is None else join([self.taken, factors], axis=1)
        return replace(self, modes=tuple(modes), taken=taken)

    @property
    def updater(self) -> Self:
        return self

    @property
    def inverse_metric(self) -> Callable[[Array], Array] | None:
        """Multiplies unfolded tensors (B, S, p) by the inverse of ⊗K_i, unless that is I."""
        if all(mode.is_euclidean for mode in self.modes):
            return None
        unwhiten = [mode.unwhiten for mode in self.modes]
        return lambda tensors: along_modes(self._whitened(tensors), self.spec.shape, unwhiten)

    def _whitened(self, tensors: Array) -> Array:
        if all(mode.is_euclidean for mode in self.modes):
            return tensors
        return along_modes(tensors, self.spec.shape, [mode.whiten for mode in self.modes])

    @property
    def has_memory(self) -> bool:
        return not self.spec.is_solved_at_once

    def start(self, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        xp = namespace(target)
        gradient = self.operator.back(target)
        *factors, terms = self._leading(gradient)
        n_starts = target.shape[1]
        if self.has_memory and n_starts > 1 + AIMED_STARTS:
            is_aimed = (self.operator.backend.arange(n_starts) <= AIMED_STARTS)[:, None, None]
            for i, mode in enumerate(self.modes):
                draws = mode.unwhiten(seeded_normal((*seed, i), (1, *factors[i].shape[1:]), target))
                factors[i] = xp.where(is_aimed, factors[i], draws / mode.length(draws))
        for i, spec in enumerate(self.spec.modes):
            if spec.nonnegative:
                # The sign of a singular vector is arbitrary: keep its heavier side.
                heavier = dot(factors[i], xp.abs(factors[i])) >= 0
                factors[i] = xp.where(heavier, factors[i], -factors[i])
        coefficients = (*factors, terms)
        if self.spec.is_signed:
            gradient = xp.where(dot(self.weights(coefficients), gradient) < 0, -gradient, gradient)
        if self.has_memory:
            coefficients = self._cycle(coefficients, gradient, None)[0]
        weights = self.weights(coefficients)
        return self._feasible(self.operator.times(weights), coefficients)

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        if not self.has_memory:
            coefficients = self._leading(self.operator.back(target))
        elif self.spec.has_exact_metric and self.condition > _WELL_CONDITIONED:
            prior = None if self.unseen is None else self.unseen * self._scaled(target, previous)[0]
            coefficients, scores = self._cycle(previous, prior, target)
            return self._feasible(scores, coefficients)
        else:
            gradient, coefficients = self._gradient(target, previous), previous
            for _ in range(_CYCLES if self.spec.rank > 1 and len(self.modes) > 2 else 1):
                coefficients = self._cycle(coefficients, gradient, None)[0]
        coefficients = (*coefficients[:-1], coefficients[-1] / (_total(coefficients[-1]) + TINY))
        return self._feasible(self.operator.times(self.weights(coefficients)), coefficients)

    def _gradient(self, target: Array, previous: Coefficients) -> Array:
        """A'z, corrected so that a step in the metric ⊗K_i also improves in the true one.

        M is at most a multiple of ⊗K_i. That gives a quadratic above ½ a'Ma − z'Aa, which touches
        it at the best multiple of the previous weights.
        """
        if self.variance is None and self.unseen is None:
            return self.operator.back(target)
        weights, weighed, score = self._scaled(target, previous)
        gradient = self.operator.back(target - (1 - self.tau) * score)
        if self.variance is not None:
            gradient = gradient + (1 - self.tau) * self.variance * weighed
        return gradient if self.unseen is None else gradient + self.tau * self.unseen * weights

    def _scaled(self, target: Array, coefficients: Coefficients) -> tuple[Array, Array, Array]:
        """a, a ⊗K_i and Aa, for the multiple a of these weights that minimises ½ a'Ma − z'Aa."""
        weights = self.weights(coefficients)
        weighed = along_modes(weights, self.spec.shape, [mode.weigh for mode in self.modes])
        score = self.operator.times(weights)
        counted = weighed if self.unseen is None else weighed - self.unseen * weights
        size = self.tau * dot(weights, counted) + (1 - self.tau) * dot(score, score)
        multiple = abs(dot(target, score)) * reciprocal(size)
        return multiple * weights, multiple * weighed, multiple * score

    def weights(self, coefficients: Coefficients) -> Array:
        first, *others, terms = coefficients
        xp = namespace(terms)
        if self.spec.rank == 1 or not others:
            return outer([first * terms, *others])[:, :, 0, :]
        folded = (first * terms).mT @ outer(others)
        return xp.reshape(folded, (*folded.shape[:2], -1))

    def canonical(self, coefficients: Coefficients) -> Coefficients:
        """The same weights with terms in falling order, and a free matrix as its SVD."""
        xp = namespace(coefficients[0])
        if self.spec.rank == 1:
            return coefficients
        if self.spec.is_free_matrix:
            first, second, terms = coefficients
            if self.spec.orthogonal_mode == 1:
                first, second = second, first
            mode = self.modes[1 - self.spec.orthogonal_mode]
            scaled = second * terms
            turn = eigh(scaled @ mode.weigh(scaled).mT)[1].mT
            first, scaled = turn @ first, turn @ scaled
            terms = mode.length(scaled)
            pair = (first, scaled / (terms + TINY))
            return (*(pair[::-1] if self.spec.orthogonal_mode == 1 else pair), terms)
        order = xp.argsort(-coefficients[-1], axis=2)
        return tuple(
            xp.take_along_axis(part, xp.broadcast_to(order, part.shape), axis=2)
            for part in coefficients
        )

    def _feasible(self, scores: Array, coefficients: Coefficients) -> tuple[Array, Coefficients]:
        xp = namespace(scores)
        length = _total(coefficients[-1])[..., 0]
        if self.unseen is not None:
            weights = self.weights(coefficients) * reciprocal(length)
            length = length * xp.sqrt(xp.abs(1 - dot(self.unseen * weights, weights)))
        if self.spec.has_exact_metric:
            length = xp.hypot(xp.sqrt(self.tau) * length, xp.sqrt(1 - self.tau) * norm(scores))
        scale = reciprocal(length)
        return scores * scale, (*coefficients[:-1], coefficients[-1] * scale[..., None])

    def _leading(self, gradient: Array) -> Coefficients:
        """Each mode's leading singular vectors, with no constraint. For two modes, the optimum."""
        backend = self.operator.backend
        xp = backend.xp
        shape, rank = self.spec.shape, self.spec.rank
        whitened = self._whitened(gradient)
        whitened = whitened / (norm(whitened) + TINY)
        longest = shape.index(max(shape))
        factors = []
        for i, size in enumerate(shape):
            if i == longest:
                factors.append(backend.zeros((*whitened.shape[:2], rank, size)))
                continue
            vectors = eigh(gram(fibres(whitened, shape, i)))[1].mT
            vectors = xp.concat([vectors] * -(-rank // size), axis=2) if rank > size else vectors
            factors.append(vectors[:, :, :rank, :])
        rest = _contract(whitened, factors, longest)
        terms = norm(rest)
        factors[longest] = rest / (terms + TINY)
        return (*(m.unwhiten(f) for m, f in zip(self.modes, factors, strict=True)), terms)

    def _cycle(
        self, coefficients: Coefficients, gradient: Array | None, target: Array | None
    ) -> tuple[Coefficients, Array]:
        """Update each mode: from a gradient in the metric ⊗K_i, or from z in the exact one.

        With z, the `gradient` is optional, and holds the weights of the cells that no row has.
        """
        *factors, terms = coefficients
        xp = namespace(terms)
        orthogonal, rank = self.spec.orthogonal_mode, self.spec.rank
        # Non-negative modes go late, so that a free mode has already settled the sign.
        order = sorted(
            range(len(factors)), key=lambda i: (self.spec.modes[i].nonnegative, i == orthogonal)
        )
        data = scores = None
        for i in order:
            mode = self.modes[i]
            if target is None:
                slope = _contract(gradient, factors, i)
            else:
                data = DataTerm(
                    self._design(factors, i), target, self.tau[..., None], self.condition
                )
                slope = xp.reshape(data.design @ target[..., None], (-1, *factors[i].shape[1:]))
                if gradient is not None:
                    data = data._replace(prior=_contract(gradient, factors, i))
                    slope = slope + data.tau * data.prior
            if mode.constraint is not None:
                scaled = mode.solve_constrained(slope, data, terms * factors[i])
            elif i == orthogonal and rank > 1 and not self.spec.is_free_matrix:
                scaled = mode.solve_orthogonal(slope, data, terms * factors[i])
            else:
                scaled = mode.solve_free(slope, data)
            if data is not None and i == order[-1]:
                flat = xp.reshape(scaled, (*scaled.shape[:2], 1, -1))
                scores = (flat @ data.design)[:, :, 0, :]
            if rank > 1 and self.spec.is_free_matrix:
                # Keep this mode orthonormal, and hand what that takes out to the other.
                factors[i] = mode.unwhiten(polar(mode.whiten(mode.weigh(scaled))))
                i, scaled = 1 - i, (factors[i] @ mode.weigh(scaled).mT) @ factors[1 - i]
            terms = self.modes[i].length(scaled)
            factors[i] = scaled / (terms + TINY)
        return (*factors, terms), scores

    def _design(self, factors: list[Array], mode: int) -> Array:
        """(B, S, R·p_mode, m): the block with the other modes' factors fixed."""
        xp = namespace(factors[0])
        members = max(factor.shape[0] for factor in factors)
        n_starts = factors[0].shape[1]
        sets = [
            xp.reshape(xp.broadcast_to(f, (members, *f.shape[1:])), (members, -1, f.shape[-1]))
            for f in factors
        ]
        if len(factors) == 1:
            design = self.operator.matrix()[:, None, :, :].mT
            return xp.broadcast_to(
                design, (max(members, design.shape[0]), n_starts, *design.shape[2:])
            )
        design = self.operator.contracted(Contraction.of(sets, mode)).mT
        return xp.reshape(design, (design.shape[0], n_starts, -1, design.shape[-1]))


def _total(terms: Array) -> Array:
    return norm(terms.mT)


def _contract(tensors: Array, factors: list[Array], mode: int) -> Array:
    """(B, S, R, p_mode): tensors (B, S, p) contracted with their own factors in the other modes."""
    xp = namespace(tensors)
    members = max(part.shape[0] for part in (tensors, *factors))
    batch = (members, tensors.shape[1])

    def flat(part: Array) -> Array:
        if part.shape[0] != members:
            part = xp.broadcast_to(part, (members, *part.shape[1:]))
        return xp.reshape(part, (members * batch[1], -1, part.shape[-1]))

    result = Contraction.of([flat(factor) for factor in factors], mode)(flat(tensors))
    return xp.reshape(result, (*batch, -1, result.shape[-1]))
