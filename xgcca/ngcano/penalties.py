"""The penalty terms of equation 3 of the paper, and how a `penalty` setting is read."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from xgcca.inputs import Schema, describe, per_block
from xgcca.solvers.network.training.batches import Terms
from xgcca_backends import HOST, Array, require_memory, to_host


@dataclass(frozen=True)
class WeightDecay:
    """ρ times the sum of a module's squared weights, in every layer. Biases go free.

    A plain number in `penalty` means the same.

    Parameters
    ----------
    rho : float
        The strength, 0 or more.

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.NGCANO(penalty=xgcca.WeightDecay(1e-3))
    """

    rho: float


@dataclass(frozen=True)
class Smoothness:
    """ρ times the squared differences between the weights of neighbouring inputs.

    It acts on each unit of the first layer, and suits spectra and time courses.

    Parameters
    ----------
    rho : float
        The strength, 0 or more.
    order : int, default=2
        The order of the differences: 1 favours flat weights, 2 straight ones.

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.NGCANO(penalty={"spectra": ("auto", xgcca.Smoothness(0.1))})
    """

    rho: float
    order: int = 2


@dataclass(frozen=True, eq=False)
class Quadratic:
    """ρ ‖L v‖², summed over the weights v of each unit of the first layer.

    Parameters
    ----------
    rho : float
        The strength, 0 or more.
    matrix : array of shape (any, n_columns)
        L. The weights apply to the block's standardised columns.

    Examples
    --------
    Pull the weights of the first two of three columns together:

    >>> import xgcca
    >>> model = xgcca.NGCANO(penalty=[(1e-3, xgcca.Quadratic(1.0, [[1, -1, 0]])), 1e-3])
    """

    rho: float
    matrix: Any


def read_penalty(penalty: Any, schema: Schema) -> list[Terms]:
    values = per_block(penalty, schema, "penalty", "auto")
    return [_sum_terms(value, schema, block) for block, value in enumerate(values)]


def _sum_terms(value: Any, schema: Schema, block: int) -> Terms:
    place = f"penalty of {describe(schema, block)}"
    decay, automatic, forms = 0.0, False, []
    for term in value if isinstance(value, tuple) else (value,):
        if isinstance(term, str) and term == "auto":
            automatic = True
            continue
        rho = term.rho if isinstance(term, WeightDecay | Smoothness | Quadratic) else term
        if isinstance(rho, bool) or not isinstance(rho, Real) or not 0 <= float(rho) < np.inf:
            raise ValueError(
                f"The {place} holds {rho!r}. Use 'auto', a finite number of 0 or more, a "
                "WeightDecay, Smoothness or Quadratic with such a rho, or a tuple of these."
            )
        if isinstance(term, Smoothness | Quadratic):
            if schema.blocks[block].categories:
                raise ValueError(
                    f"The {place} holds a {type(term).__name__}, which needs numeric columns, and "
                    "the block has categorical ones. Move them to a block of their own."
                )
            matrix = _matrix(term, schema.blocks[block].shape[0], place)
            forms.append(float(rho) * (matrix.T @ matrix))
        else:
            decay += float(rho)
    return Terms(decay, automatic, sum(forms) if forms else None)


def _matrix(term: Smoothness | Quadratic, width: int, place: str) -> Array:
    require_memory(40 * width**2, HOST, f"The {place}", "Bin the columns, or use weight decay.")
    if isinstance(term, Smoothness):
        if not isinstance(term.order, Integral) or not 0 < int(term.order) < width:
            raise ValueError(
                f"The {place} takes differences of order {term.order!r} across {width} columns. "
                "The order must be a whole number from 1 to one less than the columns."
            )
        return np.diff(np.eye(width), n=term.order, axis=0)
    matrix = np.asarray(to_host(term.matrix), dtype=float)
    if matrix.ndim != 2 or matrix.shape[1] != width or not np.isfinite(matrix).all():
        raise ValueError(
            f"The {place} needs a finite matrix with {width} columns, one for each of the "
            f"block's. It got shape {matrix.shape}."
        )
    return matrix
