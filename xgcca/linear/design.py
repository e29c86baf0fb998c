"""From `connection` and `scheme` to the criterion."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from xgcca.core.checks import number_within, one_of
from xgcca.core.links import link_matrix
from xgcca.inputs import Schema, between_blocks, describe
from xgcca.inputs.settings import block_names
from xgcca.solvers.linear.problem import SCHEMES, Scheme
from xgcca_backends import Backend, to_host


def connection_of(
    setting: Any, schema: Schema, superblock: bool, response: int | None
) -> tuple[tuple[float, ...], ...]:
    """The connection matrix, a superblock last."""
    count = len(schema.blocks) + superblock
    if count == 1:
        estimator = "MGCCA" if len(schema.blocks[0].shape) > 1 else "RGCCA"
        raise ValueError(
            "There is only one block, so nothing to agree with. Add a block or y, or for its "
            f"principal components use {estimator}.from_method('pca')."
        )
    if superblock and response is not None:
        raise ValueError("superblock=True cannot be combined with a response or y. Choose one.")
    if superblock and setting is not None:
        raise ValueError(
            "superblock=True connects each block to the superblock alone. Leave connection out."
        )
    if setting is None or isinstance(setting, str):
        hub = count - 1 if superblock else response if setting is None else None
        itself = one_of(setting, "connection", (None, "pairs", "all")) == "all"
        return link_matrix(count, hub, itself)
    if isinstance(setting, Real):
        matrix = number_within(setting, "connection", 0) * (1 - np.eye(count))
        is_partial = response is not None
    else:
        is_partial = response is not None and _lacks(setting, schema, response)
        given = [j for j in range(count) if not (is_partial and j == response)]
        among = replace(schema, blocks=tuple(schema.blocks[j] for j in given))
        matrix = np.zeros((count, count))
        matrix[np.ix_(given, given)] = between_blocks(setting, among, "connection")
    if is_partial:
        matrix[response, :] = matrix[:, response] = np.arange(count) != response
    _check_connection(matrix, schema)
    return tuple(map(tuple, ((matrix + matrix.T) / 2).tolist()))


def _lacks(setting: Any, schema: Schema, response: int) -> bool:
    """Whether a matrix, frame or dict of dicts has no row for the response."""
    if not isinstance(setting, Mapping):
        return isinstance(setting, Sized) and len(setting) == len(schema.blocks) - 1
    rows = [row for row in setting.values() if isinstance(row, Mapping)]
    return all(schema.blocks[response].name not in names for names in (setting, *rows))


def _check_connection(matrix: Any, schema: Schema) -> None:
    names = block_names(schema)

    def entry(j: int, k: int) -> str:
        return f"[{names[j]!r}, {names[k]!r}] is {matrix[j, k]:g}"

    for j, k in np.argwhere(~np.isfinite(matrix) | (matrix < 0)):
        raise ValueError(f"connection must be finite and not negative, but {entry(j, k)}.")
    for j, k in np.argwhere(~np.isclose(matrix, matrix.T, rtol=1e-9, atol=0)):
        raise ValueError(f"connection must be symmetric, but {entry(j, k)} and {entry(k, j)}.")
    if not matrix.any():
        raise ValueError("connection is all zero. Connect at least two blocks.")
    for j in np.flatnonzero(np.count_nonzero(matrix, axis=1) == (matrix.diagonal() > 0)):
        raise ValueError(
            f"connection leaves {describe(schema, int(j))} alone: its entries with every other "
            "block are zero. Connect it, or leave it out."
        )


def scheme_of(setting: Any, backend: Backend) -> Scheme:
    """A named scheme, or a user's (g, g′), or (g, g′, "even")."""
    if isinstance(setting, str):
        return SCHEMES[one_of(setting, "scheme", SCHEMES)]
    parts = tuple(setting) if isinstance(setting, tuple | list) else ()
    if len(parts) < 2 or not all(map(callable, parts[:2])) or parts[2:] not in ((), ("even",)):
        raise TypeError(
            f"scheme must be one of {', '.join(map(repr, SCHEMES))}, or a convex function with "
            "its derivative, as (g, g_prime), or as (g, g_prime, 'even') if g(-x) = g(x)."
        )
    scheme = Scheme(parts[0], parts[1], is_even=len(parts) == 3)
    _check_scheme(scheme, backend)
    return scheme


def _check_scheme(scheme: Scheme, backend: Backend) -> None:
    """Refuse what is plainly not a convex function and its derivative. Passing proves nothing."""
    points = np.linspace(-1, 1, 40)
    values, slopes, mirrored = (
        to_host(function(backend.asarray(x)))
        for function, x in (
            (scheme.function, points),
            (scheme.derivative, points),
            (scheme.function, -points),
        )
    )
    if values.shape != points.shape or slopes.shape != points.shape:
        raise TypeError("The two functions of scheme must work on arrays, entry by entry.")
    chords = np.diff(values) / np.diff(points)
    slack = 1e-9 * np.abs(chords).max()
    if not np.all(np.diff(chords) >= -slack):
        raise ValueError("scheme's function is not convex between -1 and 1.")
    if not np.all((slopes[:-1] <= chords + slack) & (chords <= slopes[1:] + slack)):
        raise ValueError("scheme's second function is not the derivative of its first.")
    if scheme.is_even and not np.allclose(values, mirrored):
        raise ValueError("scheme is declared 'even', but its function is not.")
