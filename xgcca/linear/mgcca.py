"""Multiway generalized canonical correlation analysis."""

from typing import Any

from xgcca.inputs import BlockSchema
from xgcca.inputs.dataset import Missing
from xgcca.linear.rgcca import RGCCA
from xgcca.linear.solution import mode_factors
from xgcca_backends import Array


class MGCCA(RGCCA):
    """RGCCA in which a tensor block's weights are a sum of outer products, one factor per mode.

    Matrices and tensors of any order can be fitted together. A mode is named by its NumPy axis
    (1 is the first after the rows) or by its xarray dimension. A per-mode setting is, for each
    block, one value, a tuple in mode order, or a dict by mode; a dict by dimension name alone
    applies to every block that has the dimension.

    Parameters
    ----------
    n_components : int, or one per block, default=1
    rank : int, or one per block, default=1
        The number of outer products in each component's weights.
    orthogonal_mode : int or str, or one per block, default=1
        The mode whose factors are orthogonal within a component, and, under
        `deflation="factors"`, between components.
    metric : "exact", "separable" or a matrix per mode, per block, default="exact"
        "exact" keeps the constraint τ‖a‖² + (1 − τ) var(Xa) = 1. "separable" approximates it by a
        Kronecker product of shrunken mode covariances. Positive-definite matrices (None for the
        identity) replace ‖a‖² by the norm of their Kronecker product.
    sparsity, n_nonzero : per block and mode, optional
        As for `RGCCA`, on each mode's factors. On a tensor they combine with any τ. A list in
        place of a mode's value gives one for each component.
    smoothness : float, per block and mode, optional
        α adds α Σ (w[i+1] − w[i])² to the squared length of that mode's factors, which smooths
        them over about √α neighbours.
    nonnegative : bool, per block and mode, default=False
    deflation : "scores", "weights", "factors" or "superblock", default="scores"
        "factors" keeps the orthogonal mode's factors orthogonal between components, so that
        `rotations_` keep their Kronecker form. Matrices are then deflated by their scores.
    scale : bool, int or str, per block, optional
        True scales each cell, which destroys low-rank structure. A mode scales each of its slabs
        to a mean variance of 1. By default matrices are scaled and tensors are not.
    n_init : int, optional
        Starts, run as one batch. By default as for `RGCCA`, but at least 5 where a tensor has
        local optima.
    connection, tau, scheme, superblock, response, scale_block, ddof, method
        As for `RGCCA`.
    tol, max_iter, random_state, verbose, adjust, backend, dtype, missing
        As for `RGCCA`.

    Attributes
    ----------
    factors_ : per block and mode, (p_mode, n_components · rank)
    factor_weights_ : per block, (n_components · rank,)
    weights_, rotations_, loadings_ : per block, (p₁, …, p_d, n_components)
        The other attributes are those of `RGCCA`.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_multiway(100, ((12, 6), (10, 5, 4))).blocks
    >>> model = xgcca.MGCCA(2, tau=0.5).fit(blocks)
    >>> [factor.shape for factor in model.factors_["block_1"]]
    [(12, 2), (6, 2)]
    """

    _accepts_tensors = True
    _batched_settings = (
        *RGCCA._batched_settings,
        "rank",
        "orthogonal_mode",
        "smoothness",
        "nonnegative",
    )

    def __init__(
        self,
        n_components: Any = 1,
        *,
        rank: Any = 1,
        orthogonal_mode: Any = 1,
        metric: Any = "exact",
        smoothness: Any = None,
        nonnegative: Any = False,
        connection: Any = None,
        tau: Any = 1.0,
        sparsity: Any = None,
        n_nonzero: Any = None,
        scheme: Any = "factorial",
        superblock: bool = False,
        response: str | int | None = None,
        deflation: str = "scores",
        scale: Any = None,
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
        # scikit-learn needs each argument in the signature, and stored under its own name.
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def _factors(self) -> list[tuple[list[Array], Array]]:
        schemas = (*self._schema.blocks, BlockSchema("superblock", (2,)))
        with self._on_own_device():
            return [
                mode_factors(block.factors, weights, schema)
                for block, weights, schema in zip(
                    self._solution.blocks, self._all_weights(), schemas, strict=False
                )
            ]

    @property
    def factors_(self) -> Any:
        """Per block and mode, (p_mode, n_components · rank), a component's terms together.

        Modes come in a list, or in a dict by dimension for xarray input. Each factor has length 1
        in its mode's metric.
        """
        results = []
        for j, (factors, terms) in enumerate(self._factors()):
            rank = terms.shape[1] // self._solution.blocks[j].tau.shape[0]
            modes = [
                self._by_mode(j, mode, own[0, ...].mT, rank) for mode, own in enumerate(factors)
            ]
            results.append(self._per_mode(j, modes))
        return self._per_block(results)

    @property
    def factor_weights_(self) -> Any:
        """Per block, (n_components · rank,): what multiplies each outer product in `weights_`."""
        return self._per_block([self._plain(terms[0, :, 0]) for _, terms in self._factors()])
