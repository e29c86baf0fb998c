"""Many small arrays between a GPU and the host, in one copy."""

from itertools import accumulate, pairwise
from math import prod

from xgcca.solvers.core.batch import Tree, map_arrays
from xgcca_backends import Array, Backend, backend_of


def transferred(tree: Tree, source: Backend, target: Backend) -> Tree:
    """The tree on the target. Its float64 arrays on the source become views of one array."""
    if source == target:
        return tree
    arrays: list[Array] = []

    def is_packed(array: Array) -> bool:
        return bool(backend_of(array) == source and array.dtype == source.xp.float64)

    map_arrays(arrays.append, tree)
    packed = list(filter(is_packed, arrays))
    whole = target.asarray(source.xp.concat([source.xp.reshape(a, (-1,)) for a in packed]))
    bounds = pairwise(accumulate((prod(array.shape) for array in packed), initial=0))

    def moved(array: Array) -> Array:
        if not is_packed(array):
            return target.asarray(array)
        return target.xp.reshape(whole[slice(*next(bounds))], array.shape)

    return map_arrays(moved, tree)
