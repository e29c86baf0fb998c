"""The NGCANO estimator."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from xgcca.core.links import pair_weights
from xgcca.core.replicates import PermutedStatistics, Replicates
from xgcca.core.variates import VariatesEstimator
from xgcca.inputs import Dataset
from xgcca.inputs.dataset import Missing
from xgcca.inputs.evaluation import common_rows, with_absent_rows
from xgcca.ngcano import resampling
from xgcca.ngcano.columns import standardiser_of
from xgcca.ngcano.networks import ModuleNetwork
from xgcca.ngcano.penalties import read_penalty
from xgcca.ngcano.preparation import scores_of
from xgcca.ngcano.progress import monitored
from xgcca.ngcano.settings import read_settings
from xgcca.ngcano.solution import NetworkSolution, solve
from xgcca.ngcano.validation import Validation
from xgcca.solvers.core.standardising import Standardiser
from xgcca.solvers.core.variates import common_variates
from xgcca.solvers.network.training.batches import Settings, Terms
from xgcca_backends import Array, backend_of, to_host


class NGCANO(VariatesEstimator[NetworkSolution]):
    """Nonlinear generalized canonical correlation analysis by neural networks.

    Each block feeds a network of its own, and all the networks are trained to give the same
    common variates F: the loss is Σ_k w_k (‖F − O_k‖² + penalty_k), where O_k are block k's
    scores, F'F = I and F'1 = 0 (Takane and Oshima-Takane, 2002). Linear modules give GCCA, one
    column per block gives nonlinear PCA, and one categorical item per block gives MCA.

    A per-block setting is one value, a list in block order, or a dict by name.

    Parameters
    ----------
    n_components : int, default=2
        The number of common variates.
    hidden : "auto", int or tuple of int, per block, default="auto"
        The width of the hidden layer, a tuple of widths for several layers, or () for a linear
        module. "auto" gives a block of few distinct rows one unit fewer than it has of them, and
        other blocks 8 to 32, or more for many components. With `penalty="auto"` too, the fit is
        linear GCCA unless the networks clearly beat that on held-out rows. At most 2,048.
    activation : str or tuple of str, per block, default="sigmoid"
        "sigmoid", "tanh", "relu", "softplus" or "linear"; a tuple has one for each layer.
    algorithm : {"accelerated", "I", "II"}, default="accelerated"
        "I" and "II" are the paper's alternating algorithms. All minimise the same loss.
    penalty : "auto", float, term or tuple of these, per block, default="auto"
        A number is weight decay on all layers, and "auto" chooses it, and the length of training,
        on held-out rows, keeping `groups` together. The terms are `WeightDecay`, `Smoothness` and
        `Quadratic`; a tuple adds its entries. The penalty is set against the mean, not the sum, of
        the rows' misfits.
    scale : bool, per block, default=True
        Whether columns get unit variance, or less if they hold one value in over three quarters
        of the rows. Otherwise they keep their relative sizes.
    n_pcs : "auto", int or None, per block, default="auto"
        How many principal components of the scaled block its module reads. None is all the
        columns. With `penalty="auto"`, "auto" reduces a wide block if held-out rows allow it.
    block_weights : float per block, or "robust", optional
        Each block's part in the loss. "robust" lowers that of blocks that fit far worse than most.
    levels : {"numeric", "nominal", "ordinal"} per block, or a dict by column, optional
        By default taken from the dtypes of frames. Scores are monotone in an ordinal column,
        which is quantified beside the hidden layers and not through them.
    min_frequency : int or float, optional
        The rows, as a count or a share, that a nominal category needs. Rarer ones are pooled.
    adjust : bool, per block, default=True
        Whether the `covariates` of a `Blocks` are removed from the block.
    backend : str, optional
        "numpy", "cupy", "cupy:1", "torch" or "auto". By default, where the input lives.
    dtype : {"float32", "float64"}, optional
        The precision of passes over rows. Small matrices are always float64.
    missing : {"raise", "mean", "drop", "mask"}, default="raise"
        Under "mask", a row that a block lacks has no weight in that block.
    tol : float, default=1e-5
        Stop when the loss falls by less than this part of itself per iteration, over the last ten.
    max_iter : int, default=2000
        The most iterations of one start.
    max_time : float, optional
        Seconds, after which the best state so far is finished on all rows and returned.
    n_init : int, default=1
        The number of starts, run as one batch. The lowest loss wins.
    random_state : int or numpy.random.Generator, optional
        Seeds the starts and the held-out rows. None is the seed 0, so fits are reproducible.
    progress : bool, default=True
        Show a count of iterations, once a fit has taken ten seconds.
    verbose : bool, default=False
        Print each stage of the fit.

    Attributes
    ----------
    variates_ : array of shape (n, n_components)
        F, in order of falling eigenvalue. The largest loadings of each are positive.
    scores_ : per block, array of shape (n, n_components)
        O_k, the networks' outputs.
    eigenvalues_ : array of shape (n_components,)
        Of the weighted mean projector on the hidden activations, which a penalty shrinks.
    loadings_ : per block, array of shape (n_variables, n_components)
        Correlations of the variables with the variates.
    networks_ : per block, ModuleNetwork
    block_weights_ : per block, float
        The weights used, with a mean of 1.
    penalty_ : per block, float
        The weight decay used.
    validation_ : Validation or None
        With `penalty="auto"`: training and held-out agreement, beside those of linear GCCA.
    loss_ : float
        The penalised loss.
    history_ : array of shape (n_iter_,)
        The loss after each iteration, on the rows then in play.
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_nonlinear(400).blocks
    >>> model = xgcca.NGCANO(2).fit(blocks)
    >>> model.variates_.shape
    (400, 2)
    >>> model.validation_.held_out > model.validation_.linear_held_out
    True
    """

    _batched_settings: ClassVar[tuple[str, ...]] = ("penalty",)

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden: Any = "auto",
        activation: Any = "sigmoid",
        algorithm: str = "accelerated",
        penalty: Any = "auto",
        scale: Any = True,
        n_pcs: Any = "auto",
        block_weights: Any = None,
        levels: Any = None,
        min_frequency: float | None = None,
        adjust: Any = True,
        backend: str | None = None,
        dtype: Any = None,
        missing: Missing = "raise",
        tol: float = 1e-5,
        max_iter: int = 2000,
        max_time: float | None = None,
        n_init: int = 1,
        random_state: Any = None,
        progress: bool = True,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.hidden = hidden
        self.activation = activation
        self.algorithm = algorithm
        self.penalty = penalty
        self.scale = scale
        self.n_pcs = n_pcs
        self.block_weights = block_weights
        self.levels = levels
        self.min_frequency = min_frequency
        self.adjust = adjust
        self.backend = backend
        self.dtype = dtype
        self.missing = missing
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.n_init = n_init
        self.random_state = random_state
        self.progress = progress
        self.verbose = verbose

    def _settings(self, data: Dataset) -> Settings:
        return read_settings(self, data.schema)

    def _terms(self, data: Dataset) -> list[Terms]:
        return read_penalty(self.penalty, data.schema)

    def _fit(self, data: Dataset) -> NetworkSolution:
        with monitored(self._settings(data), self.progress, self.verbose) as settings:
            return solve(data, settings, self._terms(data))

    def _links(self, data: Dataset | None = None) -> Any:
        if data is not None:
            return pair_weights(self._settings(data).block_weights, data.schema.response)
        return self._solution.links

    def _standardisers(self) -> list[Standardiser]:
        codings = (module.coding for module in self._solution.modules)
        return list(map(standardiser_of, codings, self._schema.blocks))

    def _transform(self, data: Dataset) -> list[Array | None]:
        scores = scores_of(self._solution.modules, data)
        return [None if block is None else block[0, ...] for block in scores]

    def _variates(self, data: Dataset) -> Array:
        return self._combine(self._transform(data), data.present)

    def _combine(
        self, scores: Sequence[Array | None], present: Sequence[Array | None] | None
    ) -> Array:
        mean = common_variates(scores, present, self._solution.shares)
        backend = backend_of(mean)
        centre, turn = map(backend.asarray, self._solution.to_variates)
        return backend.asarray(
            (mean - centre) @ turn, next(s.dtype for s in scores if s is not None)
        )

    def _flops(self, shapes: list[tuple[int, ...]]) -> float:
        return 1e4 * sum(prod(shape) + 16 * shape[0] for shape in shapes)

    def _summary_facts(self) -> list[tuple[str, ...]]:
        solution = self._solution
        widths = [[str(layer.shape[1] - 1) for layer in m.layers] for m in solution.modules]
        explained = [(to_host(values) ** 2).mean(axis=0).sum() for values in solution.loadings]
        facts: list[tuple[str, ...]] = [
            ("eigenvalues", ", ".join(f"{value:.4f}" for value in to_host(solution.eigenvalues))),
            ("loss", f"{solution.loss:.6g}"),
            ("hidden", *(", ".join(layers) or "linear" for layers in widths)),
            ("rank", *map(str, solution.ranks)),
            ("penalty", *(f"{decay:.3g}" for decay in solution.decay)),
            ("weight", *(f"{share * len(widths):.3f}" for share in solution.shares)),
            ("explained variance", *(f"{share:.1%}" for share in explained)),
        ]
        if any(solution.n_constant):
            facts.append(("constant columns", *map(str, solution.n_constant)))
        if (report := solution.validation) is None:
            return facts
        words = "{:.3f} in training, {:.3f} held out".format
        own = f"{words(report.training, report.held_out)} (± {report.standard_error:.3f})"
        facts.append(("agreement", own))
        if not np.isnan(report.linear_held_out):
            linear = words(report.linear_training, report.linear_held_out)
            kept = "; kept, since networks are not clearly better" if report.linear else ""
            facts.append(("linear GCCA", linear + kept))
        return facts

    def _refit(self, data: Dataset, row_weights: Array) -> Replicates:
        return resampling.refit(data, self._settings(data), row_weights, [self._terms(data)])

    def _refit_candidates(
        self, data: Dataset, row_weights: Array, candidates: list[Self]
    ) -> Replicates:
        terms = [candidate._terms(data) for candidate in candidates]
        return resampling.refit(data, candidates[0]._settings(data), row_weights[None, :], terms)

    def _estimates(self, data: Dataset) -> dict[str, list[Array | None]]:
        return resampling.estimates(data, self._solution)

    def _permuted_statistics(self, data: Dataset) -> PermutedStatistics:
        solution = self._solution
        variates = common_variates(solution.scores, data.present, solution.shares)
        return resampling.permuted_statistics(
            data, self._settings(data), self._terms(data), variates
        )

    def _member_bytes(self, data: Dataset) -> int:
        return resampling.refit_bytes(data, self._settings(data), self._terms(data))

    @property
    def variates_(self) -> Any:
        """The common variates F of the training rows, (n, n_components)."""
        fit = self._fit_record
        with backend_of(fit.solution.eigenvalues).activate():
            variates = self._combine(fit.solution.scores, fit.present)
        return self._by_row(with_absent_rows(variates, common_rows(fit.present, fit.repair.rule)))

    @property
    def eigenvalues_(self) -> Array:
        """(n_components,), falling, between 0 and 1."""
        return self._plain(self._solution.eigenvalues)

    @property
    def loadings_(self) -> Any:
        """Per block, the correlations of its variables with the variates."""
        loadings = self._solution.loadings
        return self._per_block([self._by_variable(k, values) for k, values in enumerate(loadings)])

    @property
    def networks_(self) -> Any:
        """Per block, its `ModuleNetwork`."""
        solution = self._solution
        parts = enumerate(zip(solution.modules, solution.ranges, solution.patterns, strict=True))
        return self._per_block([ModuleNetwork(self._schema, k, *own) for k, own in parts])

    @property
    def block_weights_(self) -> Any:
        """Per block, its weight in the loss. Their mean is 1."""
        shares = self._solution.shares
        return self._per_block([share * len(shares) for share in shares])

    @property
    def penalty_(self) -> Any:
        """Per block, the strength of its weight decay."""
        return self._per_block(self._solution.decay)

    @property
    def validation_(self) -> Validation | None:
        """What `penalty="auto"` found on held-out rows; None for a given penalty."""
        return self._solution.validation

    @property
    def loss_(self) -> float:
        """The penalised loss on all training rows."""
        return self._solution.loss

    @property
    def history_(self) -> Array:
        """The loss after each iteration."""
        return self._plain(self._solution.history)

    @property
    def n_iter_(self) -> int:
        """The iterations that the winning start took."""
        return int(self._solution.history.shape[0])

    @property
    def converged_(self) -> bool:
        """Whether training ended by itself, before `max_iter` and `max_time`."""
        return self._solution.converged
