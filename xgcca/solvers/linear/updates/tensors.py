"""Tensors held unfolded in C order: outer products, contractions and mode covariances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

from xgcca_backends import Array, gram, matmul, namespace


def outer(factors: Sequence[Array]) -> Array:
    """The unfolded outer product of row vectors (…, p_i)."""
    xp = namespace(factors[0])

    def pair(left: Array, right: Array) -> Array:
        both = left[..., :, None] * right[..., None, :]
        return xp.reshape(both, (*both.shape[:-2], -1))

    return reduce(pair, factors)


@dataclass(frozen=True)
class Contraction:
    """Contracts the modes before and after a free one, with K sets of factors for each member."""

    before: Array | None
    """(B, K, ·): the outer product of the earlier modes' factors."""
    after: Array | None
    size: int

    @classmethod
    def of(cls, factors: Sequence[Array], mode: int) -> "Contraction":
        """From every mode's factors, each (B, K, p_i)."""
        before, after = factors[:mode], factors[mode + 1 :]
        return cls(
            outer(before) if before else None,
            outer(after) if after else None,
            factors[mode].shape[-1],
        )

    def __call__(self, rows: Array) -> Array:
        """(B, K, n, size) from unfolded rows (B, n, p)."""
        xp = namespace(rows)
        sides = [side for side in (self.before, self.after) if side is not None]
        if not sides:
            return rows[:, None, :, :]
        held, n_rows = rows.shape[:2]
        sets = sides[0].shape[1]

        def prepared(side: Array | None) -> Array | None:
            if side is None:
                return None
            # Members that share the rows become more sets of factors, in a single product.
            side = xp.reshape(side, (1, -1, side.shape[-1])) if held == 1 else side
            return xp.astype(side, rows.dtype, copy=False)

        before, after = prepared(self.before), prepared(self.after)
        # The longer side goes first, which leaves the least behind.
        if after is not None and (before is None or after.shape[-1] >= before.shape[-1]):
            result = matmul(after, xp.reshape(rows, (held, -1, after.shape[-1])).mT)
            if before is not None:
                result = xp.reshape(result, (*result.shape[:2], n_rows, -1, self.size))
                result = before[:, :, None, None, :] @ result
        else:
            assert before is not None
            result = before[:, None, :, :] @ xp.reshape(rows, (held, n_rows, before.shape[-1], -1))
            if after is not None:
                result = xp.reshape(result, (*result.shape[:3], self.size, -1))
                result = result @ after[:, None, :, :, None]
            result = xp.moveaxis(result, 1, 2)
        return xp.reshape(result, (-1, sets, n_rows, self.size))

    def rows_first(self, rows: Array) -> tuple[Array]:
        xp = namespace(rows)
        return (xp.astype(xp.moveaxis(self(rows), 2, 1), xp.float64, copy=False),)


def fibres(tensors: Array, shape: Sequence[int], mode: int) -> Array:
    """(…, count, p_mode): all the fibres along a mode of unfolded tensors (…, p)."""
    xp = namespace(tensors)
    batch, size = tensors.shape[:-1], shape[mode]
    folded = xp.reshape(tensors, (*batch, prod(shape[:mode]), size, -1))
    return xp.reshape(folded.mT, (*batch, -1, size))


def all_fibres(rows: Array, shape: Sequence[int], mode: int) -> Array:
    """X₍ᵢ₎' (B, count, p_mode), from unfolded rows (B, n, p)."""
    return namespace(rows).reshape(fibres(rows, shape, mode), (rows.shape[0], -1, shape[mode]))


def mode_covariances(shape: Sequence[int], modes: Sequence[int], rows: Array) -> tuple[Array, ...]:
    """X₍ᵢ₎X₍ᵢ₎' (B, p_i, p_i) for each of some modes."""
    return tuple(gram(all_fibres(rows, shape, mode)) for mode in modes)


def along_modes(
    tensors: Array, shape: Sequence[int], maps: Sequence[Callable[[Array], Array]]
) -> Array:
    """Unfolded tensors (B, S, p), with a linear map applied to the fibres of each mode."""
    xp = namespace(tensors)
    for size, function in zip(shape, maps, strict=True):
        # Each step moves the first mode to the end, so the last restores the order.
        turned = function(xp.reshape(tensors, (*tensors.shape[:2], size, -1)).mT)
        tensors = xp.reshape(turned, (*turned.shape[:2], -1))
    return tensors
