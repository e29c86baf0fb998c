"""Carroll's generalized canonical correlation analysis, in closed form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

from sklearn.exceptions import ConvergenceWarning

from xgcca.core.block_weights import block_shares
from xgcca.core.checks import as_list, number_within, one_of, whole_number
from xgcca.core.links import pair_weights
from xgcca.core.replicates import PermutedStatistics, Replicates
from xgcca.core.variates import VariatesEstimator
from xgcca.inputs import Dataset, describe, per_block, with_indicators
from xgcca.inputs.dataset import Missing
from xgcca.inputs.evaluation import common_rows, with_absent_rows
from xgcca.inputs.messages import warn
from xgcca.linear import permuted
from xgcca.linear.absent_rows import measured
from xgcca.linear.progress import progress
from xgcca.linear.refits import Estimates
from xgcca.linear.shared import (
    LinearEstimator,
    batch_scorer,
    has_constant_columns,
    listed,
    prepared_for_fit,
    report_constants,
    scores_of,
    solving,
)
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Scaling
from xgcca.solvers.core.variates import common_variates, orthonormaliser
from xgcca.solvers.linear.carroll import CarrollFit, carroll
from xgcca.solvers.linear.components.pairwise import mixed
from xgcca.solvers.linear.components.scoring import ScoreMap
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca.solvers.linear.routes import Job, member_bytes
from xgcca.solvers.linear.saturation import Taus
from xgcca.solvers.linear.solve import Observer, Routed, solve_carroll
from xgcca_backends import Array, namespace, read


@dataclass(frozen=True)
class CarrollSolution:
    scores: tuple[Array, ...]
    variates: Array
    score_map: ScoreMap
    eigenvalues: Array
    loadings: tuple[Array, ...]
    """(1, H, p) per block."""
    block_weights: tuple[float, ...]
    block_ranks: tuple[int | None, ...]
    centre: Array
    """(H,), and `turn` (H, H): from the weighted mean of the blocks' scores to the variates."""
    turn: Array
    scatter: Scatter | None
    taus: tuple[float, ...]
    route: str
    links: Array
    """(J, J): how much each pair of blocks counts in `score`."""


class _Plan(NamedTuple):
    data: Dataset
    """With indicators."""
    n_components: int
    taus: Taus
    scales: list[bool]
    block_weights: tuple[float, ...]

    @property
    def scalings(self) -> list[Scaling]:
        gaps = self.data.gaps or [False] * len(self.taus)
        return [
            Scaling(
                block.shape,
                "cells" if scale else None,
                has_gaps=has_gaps,
                least_tau=min(tau or 0.0 for tau in taus),
            )
            for block, scale, has_gaps, taus in zip(
                self.data.schema.blocks, self.scales, gaps, self.taus, strict=True
            )
        ]

    def solve(self, rows: WeightedRows, observer: Observer) -> Routed[CarrollFit]:
        with solving(self.data):
            return solve_carroll(
                rows, self.scalings, self.taus, self.block_weights, self.n_components, observer
            )


class GCCA(LinearEstimator[CarrollSolution], VariatesEstimator[CarrollSolution]):
    """Carroll's generalized canonical correlation analysis.

    The common variates are the leading eigenvectors of the weighted mean of the blocks'
    projectors. Two blocks give CCA, blocks of one variable PCA, and blocks of one nominal column
    multiple correspondence analysis.

    Parameters
    ----------
    n_components : int, default=2
    tau : float or "auto", per block, default="auto"
        From 0 to 1: shrinks each block's covariance matrix toward the identity. "auto" is 0,
        except in blocks with so many variables for their rows that a correlation of 1 would be
        guaranteed. There, a `tau` of 0 is refused.
    scale : bool, per block, default=True
        Give each variable unit variance. It changes the variates only where `tau` is above 0.
    block_weights : one number per block, optional
        Not negative; only their ratios matter.
    levels : "numeric", "nominal" or "ordinal", per block or column, optional
        By default from the frames' dtypes. A nominal column enters as indicators, and an ordinal
        one as the ranks of its levels; `NGCANO` fits a monotone curve instead.
    min_frequency : int or float, optional
        The rows, as a count or a share, that a nominal category needs. Rarer ones are pooled.
    verbose : bool, default=False
        Print the route, and a line for each round of a large fit.
    adjust : bool, per block, default=True
        Whether the `covariates` of a `Blocks` are removed from the block.
    backend : str, optional
        "numpy", "cupy", "cupy:1", "torch" or "auto". By default, where the input lives.
    dtype : "float32" or "float64", optional
        The precision of passes over the rows. By default, that of the input.
    missing : "raise", "mean", "drop" or "mask", default="raise"

    Attributes
    ----------
    variates_ : (n, n_components)
    eigenvalues_ : (n_components,)
    scores_ : per block, (n, n_components)
        Each block's best approximation of the variates.
    weights_, loadings_ : per block, (p, n_components)
    tau_, block_weights_, mean_, scale_

    Examples
    --------
    >>> import xgcca
    >>> items = xgcca.datasets.make_survey(500, (5, 4, 4, 3)).blocks
    >>> model = xgcca.GCCA(2, levels="nominal").fit(items)
    >>> model.variates_.shape, bool(model.eigenvalues_[0] > 1 / 4)
    ((500, 2), True)
    """

    _batched_settings: ClassVar[tuple[str, ...]] = ("tau",)

    def __init__(
        self,
        n_components: int = 2,
        *,
        tau: Any = "auto",
        scale: Any = True,
        block_weights: Any = None,
        levels: Any = None,
        min_frequency: float | None = None,
        verbose: bool = False,
        adjust: Any = True,
        backend: str | None = None,
        dtype: Any = None,
        missing: Missing = "raise",
    ) -> None:
        self.n_components = n_components
        self.tau = tau
        self.scale = scale
        self.block_weights = block_weights
        self.levels = levels
        self.min_frequency = min_frequency
        self.verbose = verbose
        self.adjust = adjust
        self.backend = backend
        self.dtype = dtype
        self.missing = missing

    def _plan(self, data: Dataset) -> _Plan:
        schema = data.schema
        if len(schema.blocks) < 2:
            raise ValueError(
                "There is only one block, so nothing to agree with. For principal components, "
                "give each variable as a block, or use RGCCA.from_method('pca')."
            )

        def each(name: str, default: Any) -> Iterator[tuple[Any, str]]:
            for j, value in enumerate(
                per_block(as_list(getattr(self, name)), schema, name, default)
            ):
                yield value, f"{name} for {describe(schema, j)}"

        return _Plan(
            with_indicators(data),
            whole_number(self.n_components, "n_components"),
            [(_tau(value, what),) for value, what in each("tau", "auto")],
            [bool(one_of(value, what, (True, False))) for value, what in each("scale", True)],
            block_shares(self.block_weights, schema),
        )

    def _solve(self, data: Dataset, scatter: Scatter | None) -> CarrollSolution:
        plan = self._plan(data)
        data, backend = plan.data, data.backend
        xp = backend.xp
        if scatter is None:
            with progress(self.verbose) as report:
                observer = Observer(report, partial(report_constants, data))
                prepared, result, route = plan.solve(data.rows(), observer)
        else:
            with solving(data):
                prepared, route = prepared_for_fit(data, plan.scalings, scatter), "covariance"
                result = carroll(prepared, plan.taus, plan.block_weights, plan.n_components)
        found = result.found
        ranks = [rank if rank is None else int(read(rank)[0]) for rank in found.block_ranks]
        _refuse_forced(result, ranks, prepared, data)
        if (rank := int(read(found.rank)[0])) < plan.n_components:
            raise ValueError(
                f"n_components is {plan.n_components}, but all the blocks together have rank "
                f"{rank}: a further component would be rounding noise. Ask for fewer."
            )
        if read(found.is_unrelated)[0]:
            warn("The blocks are exactly uncorrelated, so the variates are arbitrary.")
        if not read(found.converged)[0]:
            warn("The variates had not converged. Raise tau a little.", ConvergenceWarning)
        scores = [own[0, ...] for own in scores_of(result.score_map, data)]
        mean = common_variates(scores, data.present, plan.block_weights)
        eigenvalues = found.eigenvalues[0, :]
        if scatter is None and data.rows().present is not None:
            centre, turn = orthonormaliser(mean, data.weights, common_rows(data.present, "mask"))
            mixture = backend.asarray(result.mixture)
            eigenvalues = mixed(mixture, measured(scores, data, backend))[0, :]
        else:
            centre, turn = xp.zeros_like(eigenvalues), backend.eye(plan.n_components) / eigenvalues
        return CarrollSolution(
            tuple(backend.asarray(own, data.dtype) for own in scores),
            backend.asarray((mean - centre) @ turn, data.dtype),
            result.score_map,
            eigenvalues,
            result.loadings,
            plan.block_weights,
            tuple(ranks),
            centre,
            turn,
            scatter,
            tuple(tau for (tau,) in result.shrinkage.taus),
            route,
            pair_weights(plan.block_weights, data.schema.response),
        )

    def _links(self, data: Dataset | None = None) -> Any:
        if data is None:
            return self._solution.links
        return pair_weights(block_shares(self.block_weights, data.schema), data.schema.response)

    def _variates(self, data: Dataset) -> Array:
        solution, move = self._solution, data.backend.asarray
        scores = [
            s if s is None else s[0, ...]
            for s in scores_of(solution.score_map, with_indicators(data))
        ]
        mean = common_variates(scores, data.present, solution.block_weights)
        return move((mean - move(solution.centre)) @ move(solution.turn), data.dtype)

    def _estimates(self, data: Dataset) -> Estimates:
        return _estimates(self._solution.score_map, self._solution.loadings)

    def _member_bytes(self, data: Dataset) -> int:
        plan = self._plan(data)
        return member_bytes(plan.data.rows(), plan.scalings, Job(plan.n_components))

    def _refit(self, data: Dataset, row_weights: Array) -> Replicates:
        return self._replicates(self._plan(data), row_weights, row_weights.shape[0])

    def _refit_candidates(
        self, data: Dataset, row_weights: Array, candidates: list[Self]
    ) -> Replicates:
        plans = [candidate._plan(data) for candidate in candidates]
        taus = [sum(own, ()) for own in zip(*(plan.taus for plan in plans), strict=True)]
        return self._replicates(plans[0]._replace(taus=taus), row_weights[None, :], len(plans))

    def _replicates(self, plan: _Plan, row_weights: Array, members: int) -> Replicates:
        xp = plan.data.backend.xp
        prepared, result, _ = plan.solve(plan.data.rows(row_weights), Observer())
        observed = self._solution.score_map if self.__sklearn_is_fitted__() else None
        degenerate = has_constant_columns(prepared, observed) | (
            result.found.rank < plan.n_components
        )
        if (is_forced := result.shrinkage.is_forced) is not None:
            degenerate = degenerate | xp.any(is_forced, axis=1)
        return Replicates(
            batch_scorer(result.score_map, members, row_weights),
            partial(_estimates, result.score_map, result.loadings),
            xp.broadcast_to(result.found.converged, (members,)),
            xp.broadcast_to(degenerate, (members,)),
        )

    def _permuted_statistics(self, data: Dataset) -> PermutedStatistics:
        plan, taus = self._plan(data), self._solution.taus
        shares = [
            share * (1 - tau if asked is None else 1)
            for share, tau, (asked,) in zip(plan.block_weights, taus, plan.taus, strict=True)
        ]
        weights = [block.weights for block in self._solution.score_map.blocks]
        return permuted.eigenvalues(plan.data, plan.scalings, taus, shares, weights)

    def _summary_facts(self) -> list[tuple[str, ...]]:
        solution = self._solution
        taus = solution.taus

        def explained(loadings: Array) -> Array:
            return namespace(loadings).mean(loadings[0, ...] ** 2, axis=1)

        return [
            *([("route", solution.route)] if solution.route else []),
            ("eigenvalues", listed(solution.eigenvalues, ".4g")),
            ("explained variance", *(listed(explained(own), ".1%") for own in solution.loadings)),
            *([("tau", *(f"{tau:.3g}" for tau in taus))] if any(taus) else []),
            ("rank", *("" if rank is None else str(rank) for rank in solution.block_ranks)),
            *self._constant_column_facts(),
            ("weight", *(f"{weight:.3g}" for weight in solution.block_weights)),
        ]

    def _labelled(self, values: Sequence[Array]) -> Any:
        return self._per_block([self._by_variables(j, own) for j, own in enumerate(values)])

    @property
    def variates_(self) -> Any:
        """(n, n_components): the common variates F, with F'F = I and F'1 = 0."""
        fit = self._fit_record
        has = common_rows(fit.present, fit.repair.rule)
        return self._by_row(with_absent_rows(fit.solution.variates, has))

    @property
    def eigenvalues_(self) -> Array:
        """(n_components,): of the mean projector. They lie between 0 and 1 unless τ is given."""
        return self._plain(self._solution.eigenvalues)

    @property
    def tau_(self) -> Any:
        """Per block, τ as used."""
        return self._per_block(self._solution.taus)

    @property
    def block_weights_(self) -> Any:
        """Per block, its weight, scaled to a mean of 1."""
        weights = self._solution.block_weights
        return self._per_block([weight * len(weights) for weight in weights])

    @property
    def weights_(self) -> Any:
        """Per block, (p, n_components): from the preprocessed block to its scores."""
        return self._labelled([block.weights for block in self._solution.score_map.blocks])

    @property
    def loadings_(self) -> Any:
        """Per block, (p, n_components): the correlations of its variables with the variates."""
        return self._labelled(self._solution.loadings)


def _estimates(score_map: ScoreMap, loadings: Sequence[Array]) -> Estimates:
    return {
        "weights": [block.weights.mT for block in score_map.blocks],
        "loadings": [own.mT for own in loadings],
    }


def _tau(value: Any, what: str) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    return number_within(value, f"{what}, unless 'auto',", 0, 1)


def _refuse_forced(
    result: CarrollFit, ranks: list[int | None], prepared: Prepared, data: Dataset
) -> None:
    is_forced = result.shrinkage.is_forced
    if forced := [] if is_forced is None else [j for j, f in enumerate(read(is_forced)[0]) if f]:
        free = max(read(prepared.operators[j].free_rows)[0][0] for j in forced)
        known = {j: min(ranks[j] or prepared.operators[j].width, free) for j in forced}
        facts = (f"{describe(data.schema, j)} has rank {rank:.0f}" for j, rank in known.items())
        raise ValueError(
            f"With tau=0, a correlation of 1 is guaranteed, because {' and '.join(facts)} on "
            f"{free + 1:.0f} rows. Set tau above 0, or leave it 'auto'."
        )
