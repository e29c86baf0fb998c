"""Regularized generalized canonical correlation analysis."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from xgcca.core.replicates import PermutedStatistics, Replicates
from xgcca.inputs import Dataset, with_indicators
from xgcca.inputs.categories import n_nominal_levels
from xgcca.inputs.dataset import Missing
from xgcca.linear import permuted, refits
from xgcca.linear.methods import SECOND_IS_RESPONSE, method_settings
from xgcca.linear.modes import real_modes
from xgcca.linear.progress import progress
from xgcca.linear.settings import Plan, plan
from xgcca.linear.shared import LinearEstimator, listed, prepared_for_fit, report_constants, solving
from xgcca.linear.solution import BlockSolution, LinearSolution, solution_of
from xgcca.solvers.linear.components.fit import fit
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca.solvers.linear.routes import job_of, member_bytes
from xgcca.solvers.linear.solve import Observer, Routed, solve_criterion
from xgcca_backends import Array, backend_of, namespace, read


class RGCCA(LinearEstimator[LinearSolution]):
    """Regularized generalized canonical correlation analysis of matrix blocks.

    Each component maximises Σ c_jk g(cov(X_j a_j, X_k a_k)) subject to
    τ_j ‖a_j‖² + (1 − τ_j) var(X_j a_j) = 1. A per-block setting is one value, a list in block
    order, or a dict by name. In a dict, a list gives `tau`, `sparsity` or `n_nonzero` one value
    for each component.

    Parameters
    ----------
    n_components : int, or one per block, default=1
    connection : array-like of shape (J, J), frame, dict of dicts, float, "pairs" or "all", optional
        Symmetric and non-negative. By default all pairs, or every block with the response or
        the superblock. "all" also connects each block with itself. A number links every pair.
        A response that the number or the matrix leaves out is linked to each block with weight 1.
    tau : float or "optimal", per block or as [component][block], default=1.0
        From 0 (correlations) to 1 (covariances). "optimal" is Schäfer and Strimmer's estimate.
        One value does not reach a superblock, whose τ is 1, or classes, whose τ is 0.
    sparsity : float, per block or as [component][block], optional
        From 1/√p to 1: ‖a‖₁ is at most sparsity · √p. It needs τ = 1.
    n_nonzero : int, per block or as [component][block], optional
        How many weights may differ from 0, in place of `sparsity`.
    scheme : "factorial", "horst", "centroid", "quartic" or tuple, default="factorial"
        g is x², x, |x| or x⁴. A tuple is a convex function and its derivative, which take
        arrays, followed by "even" if g(−x) = g(x).
    superblock : bool, default=False
        Add all blocks side by side as a last block, connected to each of the others.
    response : str or int, optional
        The block to explain, which is never deflated. `y` may supply it instead.
    deflation : "scores", "weights" or "superblock", default="scores"
        What is orthogonal from one component to the next: a block's scores, its weights, or
        only the superblock's scores, with the blocks left whole.
    scale : bool, per block, default=True
        Give each variable unit variance.
    scale_block : "inertia", "lambda1" or None, per block, default="inertia"
        Give each block a total variance of 1, or a first principal variance of 1.
    ddof : 0 or 1, default=0
        Variances have the divisor n − ddof.
    method : str, optional
        The name that `from_method` was given.
    tol : float, default=1e-7
        The estimated distance of the scores from their limit, relative to their length.
    max_iter : int, default=1000
        Sweeps for each component, and rounds of a subspace.
    n_init : int, optional
        Starts, run as one batch; at most 10,000. By default several where the criterion has local
        optima, as for sparse weights, and else 1.
    random_state : int or NumPy generator, optional
        For the starts. None gives the same fit every time.
    verbose : bool, default=False
        Print the route, and a line for each round or component. Otherwise only a fit that lasts
        some seconds shows its progress.
    adjust : bool, per block, default=True
        Whether the `covariates` of a `Blocks` are removed from the block.
    backend : str, optional
        "numpy", "cupy", "cupy:1", "torch" or "auto". By default, where the input lives.
    dtype : "float32" or "float64", optional
        The precision of passes over the rows. By default, that of the input.
    missing : "raise", "mean", "drop" or "mask", default="raise"

    Attributes
    ----------
    scores_ : per block, (n, n_components)
    weights_, rotations_, loadings_ : per block, (p, n_components)
    criterion_, outer_explained_variance_, inner_explained_variance_ : (n_components,)
    tau_, explained_variance_, added_explained_variance_ : per block, (n_components,)
    history_, n_iter_, converged_, n_agreeing_starts_, connection_, mean_, scale_

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(200, (20, 30, 10)).blocks
    >>> model = xgcca.RGCCA(2, tau={"block_2": 0.5}).fit(blocks)
    >>> model.weights_["block_2"].shape, model.transform(blocks)["block_1"].shape
    ((30, 2), (200, 2))
    """

    _y_is_block = True
    _batched_settings: ClassVar[tuple[str, ...]] = ("tau", "sparsity", "n_nonzero")

    def __init__(
        self,
        n_components: Any = 1,
        *,
        connection: Any = None,
        tau: Any = 1.0,
        sparsity: Any = None,
        n_nonzero: Any = None,
        scheme: Any = "factorial",
        superblock: bool = False,
        response: str | int | None = None,
        deflation: str = "scores",
        scale: Any = True,
        scale_block: Any = "inertia",
        ddof: int = 0,
        method: str | None = None,
        tol: float = 1e-7,
        max_iter: int = 1000,
        n_init: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
        adjust: Any = True,
        backend: str | None = None,
        dtype: Any = None,
        missing: Missing = "raise",
    ) -> None:
        self.n_components = n_components
        self.connection = connection
        self.tau = tau
        self.sparsity = sparsity
        self.n_nonzero = n_nonzero
        self.scheme = scheme
        self.superblock = superblock
        self.response = response
        self.deflation = deflation
        self.scale = scale
        self.scale_block = scale_block
        self.ddof = ddof
        self.method = method
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.verbose = verbose
        self.adjust = adjust
        self.backend = backend
        self.dtype = dtype
        self.missing = missing

    @classmethod
    def from_method(cls, name: str, **arguments: Any) -> Self:
        """One of the 36 named methods, such as "pls", "mfa" or "diablo".

        Parameters
        ----------
        name : str
        **arguments
            Any settings that the method does not fix. Changing one that it fixes is an error.
            `design` is mixOmics' name for `connection`; for "diablo" it is 0.1 by default.

        Returns
        -------
        RGCCA
            Not yet fitted.

        Examples
        --------
        >>> import xgcca
        >>> xgcca.RGCCA.from_method("mfa", n_components=2).scale_block
        'lambda1'
        """
        return cls(**method_settings(name, arguments), method=name)

    def _plan(self, data: Dataset, scatter: Scatter | None = None) -> tuple[Dataset, Plan]:
        """The data with indicators, and what to solve on them."""
        blocks, response = data.schema.blocks, data.schema.response
        if self.method in SECOND_IS_RESPONSE and len(blocks) == 2:
            response = 1
        is_classes = response is not None and all(
            n_nominal_levels(blocks[response], column)
            for column in range(blocks[response].shape[0])
        )
        data = with_indicators(data)
        n_rows = data.n_rows if scatter is None else int(max(read(scatter.n_rows)[0]))
        return data, plan(self.__dict__, data, is_classes, n_rows)

    def _solve(self, data: Dataset, scatter: Scatter | None) -> LinearSolution:
        data, plan = self._plan(data, scatter)
        if scatter is not None and any(
            s.tau is None for specs in plan.problem.specs for s in specs
        ):
            raise ValueError(
                "partial_fit cannot estimate tau, which needs the rows. Give a number."
            )
        with solving(data), progress(self.verbose) as report:
            if scatter is None:
                observer = Observer(report, partial(report_constants, data))
                (routed,) = solve_criterion(data.rows(), plan.scalings, [plan.problem], 1, observer)
            else:
                prepared = prepared_for_fit(data, plan.scalings, scatter)
                routed = Routed(prepared, fit(prepared, plan.problem, None, report), "covariance")
            return solution_of(routed, plan, data, scatter)

    def _estimates(self, data: Dataset) -> refits.Estimates:
        blocks = [
            (weights, block.loadings, block.explained[None, :], block.factors)
            for weights, block in zip(self._all_weights(), self._solution.blocks, strict=True)
        ]
        return refits.estimates_of(blocks, self._plan(data)[1], 1)

    def _member_bytes(self, data: Dataset) -> int:
        data, (problem, scalings, *_) = self._plan(data)
        return member_bytes(data.rows(), scalings, job_of(problem, data.rows(), scalings))

    def _refit(self, data: Dataset, row_weights: Array) -> Replicates:
        observed = self._solution.score_map if self.__sklearn_is_fitted__() else None
        return refits.reweighted(*self._plan(data), row_weights, observed)

    def _refit_candidates(
        self, data: Dataset, row_weights: Array, candidates: list[Self]
    ) -> Replicates:
        plans = [candidate._plan(data)[1] for candidate in candidates]
        return refits.candidates(with_indicators(data), plans, row_weights)

    def _permuted_statistics(self, data: Dataset) -> PermutedStatistics:
        taus = [block.tau for block in self._solution.blocks]
        return permuted.criteria(*self._plan(data), self._all_weights(), taus)

    def _nonnegative_modes(self, data: Dataset) -> list[dict[int, bool]]:
        plan = self._plan(data)[1]
        return [
            dict(zip(real_modes(block), (mode.nonnegative for mode in spec.modes), strict=True))
            for block, spec in zip(plan.blocks, plan.problem.specs[0], strict=True)
        ]

    def _links(self, data: Dataset | None = None) -> Any:
        if data is not None:
            problem = self._plan(data)[1].problem
            return super()._links(data) if problem.superblock else problem.connection
        solution = self._solution
        return super()._links() if solution.score_map.has_superblock else solution.connection

    def _unused_columns(self, block: int) -> Array | None:
        own = self._solution.score_map.blocks[block]
        xp = namespace(own.weights)
        used = [w for w in (own.weights, own.superblock_weights) if w is not None]
        with self._on_own_device():
            return xp.all(xp.concat(used, axis=1) * own.standardiser.scale == 0, axis=(0, 1))

    def _summary_facts(self) -> list[tuple[str, ...]]:
        solution = self._solution

        def counted(weights: Array) -> str:
            return listed(namespace(weights).count_nonzero(weights[0, ...], axis=1), "d")

        heading, shares = "explained variance", [b.added_explained for b in solution.blocks]
        if (common := solution.common_explained) is not None:
            # A block's own scores explain it even where it has no part in the common component.
            heading, shares[:-1] = "explained by the superblock", namespace(common).unstack(common)
        facts: list[tuple[str, ...]] = [
            *([("route", solution.route)] if solution.route else []),
            ("criterion", listed(solution.criterion, ".4g")),
            ("outer explained variance", listed(solution.outer_explained, ".1%")),
            ("inner explained variance", listed(solution.inner_explained, ".1%")),
            ("tau", *(listed(block.tau) for block in solution.blocks)),
            (heading, *(listed(own, ".1%") for own in shares)),
            ("non-zero weights", *map(counted, self._all_weights())),
            ("rank", *map(_rank_in_words, solution.blocks)),
            *self._constant_column_facts(),
        ]
        if solution.n_starts > 1:
            facts.append(
                ("starts that agreed", f"{listed(solution.n_agreeing, 'd')} of {solution.n_starts}")
            )
        return facts

    def _all_weights(self) -> list[Array]:
        maps = self._solution.score_map.blocks
        return [block.weights for block in maps] + _side_by_side(
            [b.superblock_weights for b in maps]
        )

    def _each_block(self, field: str) -> Any:
        return self._per_block(
            [self._plain(getattr(block, field)) for block in self._solution.blocks]
        )

    @property
    def weights_(self) -> Any:
        """Per block, (p, n_components): the weights on the preprocessed, deflated block."""
        return self._per_block(
            [self._by_variables(j, w) for j, w in enumerate(self._all_weights())]
        )

    @property
    def rotations_(self) -> Any:
        """Per block, (p, n_components): what takes complete, preprocessed rows to their scores.

        Deflation by a superblock's scores mixes the blocks, so then only the superblock has
        rotations, and the others' are None.
        """
        score_map = self._solution.score_map
        is_mixed = score_map.has_superblock and score_map.deflation == "scores"
        values = [
            None if is_mixed and block.deflators is not None else block.rotations
            for block in score_map.blocks
        ] + _side_by_side([block.superblock_rotations for block in score_map.blocks])
        return self._per_block(
            [v if v is None else self._by_variables(j, v) for j, v in enumerate(values)]
        )

    @property
    def loadings_(self) -> Any:
        """Per block, (p, n_components): the correlations of its variables with its scores."""
        blocks = self._solution.blocks
        return self._per_block(
            [self._by_variables(j, own.loadings) for j, own in enumerate(blocks)]
        )

    @property
    def criterion_(self) -> Array:
        """(n_components,): the maximum reached."""
        return self._plain(self._solution.criterion)

    @property
    def tau_(self) -> Any:
        """Per block, (n_components,): τ as used."""
        return self._each_block("tau")

    @property
    def connection_(self) -> Array:
        """(J, J): the connection matrix as used, a superblock last."""
        return self._plain(np.array(self._solution.connection))

    @property
    def explained_variance_(self) -> Any:
        """Per block, (n_components,): the share of its variance that each score explains."""
        return self._each_block("explained")

    @property
    def added_explained_variance_(self) -> Any:
        """Per block, (n_components,): the share that each score adds to the earlier ones."""
        return self._each_block("added_explained")

    @property
    def outer_explained_variance_(self) -> Array:
        """(n_components,): the added shares, averaged over blocks by their total variance."""
        return self._plain(self._solution.outer_explained)

    @property
    def inner_explained_variance_(self) -> Array:
        """(n_components,): the mean squared correlation between connected blocks' scores."""
        return self._plain(self._solution.inner_explained)

    @property
    def history_(self) -> list[Array]:
        """For each component, the criterion after each sweep."""
        return [self._plain(values) for values in self._solution.history]

    @property
    def n_iter_(self) -> Array:
        """(n_components,): the number of sweeps."""
        return np.array(self._solution.n_iter)

    @property
    def converged_(self) -> bool:
        """Whether every component met `tol`."""
        return self._solution.converged

    @property
    def n_agreeing_starts_(self) -> Array:
        """(n_components,): how many of the starts reached the optimum that was kept."""
        return self._plain(self._solution.n_agreeing)


def _side_by_side(parts: list[Any]) -> list[Array]:
    """The superblock's array, in a list that is empty if there is no superblock."""
    if parts[0] is None:
        return []
    with backend_of(parts[0]).activate():
        return [namespace(parts[0]).concat(parts, axis=-1)]


def _rank_in_words(block: BlockSolution) -> str:
    if block.factors is not None and len(block.factors) > 2:
        return f"{block.factors[0].shape[1] // block.tau.shape[0]} (weights)"
    return "" if block.rank is None else str(block.rank)
