"""From the settings of RGCCA or MGCCA, and the blocks' schema, to a problem for the solver."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xgcca.core.checks import as_list, number_within, one_of, seed_of, whole_number
from xgcca.inputs import BlockSchema, Dataset, describe, per_block
from xgcca.inputs.settings import block_names
from xgcca.linear.design import connection_of, scheme_of
from xgcca.linear.methods import SECOND_IS_RESPONSE, Method, named_method
from xgcca.linear.modes import ModeSettings, mode_index, mode_specs, real_modes, supplied_metrics
from xgcca.solvers.linear.data.preprocessing import Scaling
from xgcca.solvers.linear.problem import BlockSpec, ModeSpec, Problem

# Sparse and tensor fits have local optima. So many starts cost under three times one.
_SPARSE_STARTS, _TENSOR_STARTS = 4, 5


class Plan(NamedTuple):
    problem: Problem
    scalings: tuple[Scaling, ...]
    blocks: tuple[BlockSchema, ...]
    """With a superblock last."""
    class_response: int | None


class _Blocks:
    """Spreads a setting over the blocks of a dataset whose nominal columns are indicators."""

    def __init__(self, data: Dataset, superblock: bool) -> None:
        self.schema, self.superblock = data.schema, superblock
        self.count = len(data.schema.blocks)
        self.outcome = self.count - 1 if data.origin.outcome else None
        self.all = data.schema.blocks
        if superblock:
            self.all += (BlockSchema("superblock", (sum(prod(b.shape) for b in self.all),)),)
        self.is_tensor = [len(real_modes(block)) > 1 for block in self.all]

    def where(self, j: int) -> str:
        return describe(self.schema, j)

    def spread(self, value: Any, name: str, covers: list[bool] | None = None) -> list[Any]:
        """One entry per block, None where nothing is given. One value reaches those it `covers`."""
        if value is None:
            return [None] * len(self.all)
        if isinstance(value, list) and len(value) == self.outcome:
            value = [*value, None]
        if isinstance(value, Mapping) and self._names_dimensions(value):
            return [
                {key: own for key, own in value.items() if key in (block.dimensions or ())} or None
                for block in self.all
            ]
        values = per_block(value, self.schema, name, None, superblock=self.superblock)
        if covers is not None and all(own is value for own in values):
            return [own if covered else None for own, covered in zip(values, covers, strict=True)]
        return values

    def _names_dimensions(self, value: Mapping[Any, Any]) -> bool:
        dimensions = {name for block in self.all for name in block.dimensions or ()}
        return set(value) <= dimensions - set(block_names(self.schema, self.superblock))

    def by_component(
        self, value: Any, name: str, count: int, covers: list[bool]
    ) -> list[list[Any]]:
        """[component][block], from that or from a setting for all components."""
        if not any(self.is_tensor) or name == "tau" or isinstance(value, np.ndarray):
            value = as_list(value)
        if isinstance(value, list) and value and all(self._is_row(row) for row in value):
            if len(value) != count:
                raise ValueError(
                    f"{name} is given for {len(value)} components, but there are {count}. To give "
                    "a tensor one value for each mode, use a tuple."
                )
            return [self.spread(as_list(row), name, covers) for row in value]
        return [self.spread(value, name, covers)] * count

    def _is_row(self, entry: Any) -> bool:
        if isinstance(entry, Mapping):
            return self.schema.blocks[0].name != 0 and set(entry) <= {b.name for b in self.all}
        return isinstance(entry, list | np.ndarray) or (
            isinstance(entry, tuple) and not any(self.is_tensor)
        )


def plan(settings: dict[str, Any], data: Dataset, is_classes: bool, n_rows: int) -> Plan:
    """Check every setting. `is_classes` tells whether the response, if any, is categorical."""
    superblock = bool(one_of(settings["superblock"], "superblock", (False, True)))
    blocks = _Blocks(data, superblock)
    method, response = _method(settings, blocks)
    connection = connection_of(settings["connection"], data.schema, superblock, response)
    deflation = one_of(
        settings["deflation"], "deflation", ("scores", "weights", "factors", "superblock")
    )
    _check_deflation(deflation, blocks)
    counts = _component_counts(settings["n_components"], blocks, response)
    if max(counts) > (width := sum(prod(block.shape) for block in data.schema.blocks)):
        raise ValueError(
            f"n_components is {max(counts)}, but all the blocks have rank {width} at most."
        )
    classes = response if is_classes else None
    specs = _specs(settings, blocks, method, max(counts), classes, data)
    n_init = settings["n_init"]
    problem = Problem(
        specs,
        counts,
        connection,
        scheme_of(settings["scheme"], data.backend),
        deflation,
        superblock,
        response,
        number_within(settings["tol"], "tol", 0),
        whole_number(settings["max_iter"], "max_iter"),
        _default_starts(specs) if n_init is None else whole_number(n_init, "n_init"),
        seed_of(settings["random_state"]),
    )
    _check_room(problem, blocks, n_rows)
    return Plan(problem, _scalings(settings, blocks, problem, data), blocks.all, classes)


def _default_starts(specs: tuple[tuple[BlockSpec, ...], ...]) -> int:
    modes = [spec.modes for row in specs for spec in row]
    if any(len(own) > 1 for own in modes):
        return _TENSOR_STARTS
    return _SPARSE_STARTS if any(own[0].is_constrained for own in modes) else 1


def _method(settings: dict[str, Any], blocks: _Blocks) -> tuple[Method, int | None]:
    name, response = settings["method"], blocks.schema.response
    if name is None:
        return Method({}), response
    method = named_method(name, settings)
    if method.n_blocks not in (None, blocks.count):
        raise ValueError(
            f"The method {name!r} takes {method.n_blocks} block(s), but there are {blocks.count}."
        )
    if name in SECOND_IS_RESPONSE:
        return method, 1
    if response is not None and "response" in method.fixed:
        raise ValueError(f"The method {name!r} has no response. Pass y as one of the blocks.")
    return method, response


def _check_deflation(deflation: str, blocks: _Blocks) -> None:
    if deflation == "superblock" and not blocks.superblock:
        raise ValueError("deflation='superblock' needs superblock=True.")
    if deflation == "factors" and (blocks.superblock or not any(blocks.is_tensor)):
        raise ValueError("deflation='factors' needs a tensor block, and no superblock.")


def _component_counts(value: Any, blocks: _Blocks, response: int | None) -> tuple[int, ...]:
    given = blocks.spread(as_list(value), "n_components")
    counts = [
        1
        if own is None and value is not None
        else whole_number(own, f"n_components for {blocks.where(j)}")
        for j, own in enumerate(given)
    ]
    most = max(counts)
    if blocks.superblock:
        if any(count != most for count, own in zip(counts, given, strict=True) if own is not None):
            raise ValueError("With a superblock, all blocks need the same n_components.")
        return (most,) * len(counts)
    if response is not None:
        counts[response] = most
    return tuple(counts)


def _specs(
    settings: dict[str, Any],
    blocks: _Blocks,
    method: Method,
    count: int,
    classes: int | None,
    data: Dataset,
) -> tuple[tuple[BlockSpec, ...], ...]:
    everyone = range(len(blocks.all))
    ordinary = [j < blocks.count and j != classes for j in everyone]
    predictors = [ordinary[j] and j != blocks.outcome for j in everyone]
    shaped = blocks.is_tensor if any(blocks.is_tensor) else predictors
    sparse = [True] * len(ordinary) if method.superblock_is_sparse else predictors
    rows = [
        blocks.by_component(settings[name], name, count, ordinary if name == "tau" else sparse)
        for name in ("tau", "sparsity", "n_nonzero")
    ]
    signs, smoothness, ranks, orthogonal, metrics = (
        blocks.spread(
            as_list(settings.get(name)) if name == "rank" else settings.get(name), name, covers
        )
        for name, covers in (
            ("nonnegative", predictors),
            ("smoothness", shaped),
            ("rank", shaped),
            ("orthogonal_mode", blocks.is_tensor),
            ("metric", shaped),
        )
    )
    columns = []
    for j, block in enumerate(blocks.all):
        where = blocks.where(j)
        metric = "exact" if metrics[j] is None else metrics[j]
        matrices = supplied_metrics(metric, block, where, data.backend)
        default = 0.0 if j == classes else method.superblock_tau if j == blocks.count else 1.0
        specs: list[BlockSpec] = []
        for h, (taus, sparsities, n_nonzeros) in enumerate(zip(*rows, strict=True)):
            if h > 0 and all(row[h] is row[0] for row in rows):
                specs.append(specs[0])
                continue
            source = 0 if method.superblock_is_sparse else j
            given = ModeSettings(
                sparsities[source], n_nonzeros[source], signs[j] or None, smoothness[j]
            )
            spec = BlockSpec(
                mode_specs(given, matrices, block, where),
                _tau(default if taus[j] is None else taus[j], where),
                1 if ranks[j] is None else whole_number(ranks[j], f"rank for {where}"),
                _orthogonal_mode(orthogonal[j], block, where),
                blocks.is_tensor[j] and isinstance(metric, str) and metric == "separable",
            )
            _check_spec(spec, where, j == classes, settings["deflation"])
            specs.append(spec)
        columns.append(specs)
    return tuple(zip(*columns, strict=True))


def _tau(value: Any, where: str) -> tuple[float] | None:
    if isinstance(value, str) and value == "optimal":
        return None
    return (number_within(value, f"tau for {where}, unless 'optimal',", 0, 1),)


def _orthogonal_mode(value: Any, block: BlockSchema, where: str) -> int:
    if value is None:
        return 0
    mode, real = mode_index(value, block, f"orthogonal_mode for {where}"), real_modes(block)
    if mode not in real and mode > 0:
        raise ValueError(f"orthogonal_mode for {where} has length 1. Choose another.")
    return real.index(mode) if mode in real else 0


def _check_spec(spec: BlockSpec, where: str, is_classes: bool, deflation: str) -> None:
    is_constrained = any(mode.is_constrained for mode in spec.modes)
    has_metric = any(mode.smoothness > 0 or mode.metric is not None for mode in spec.modes)
    if is_classes and (spec.tau != (0.0,) or is_constrained or has_metric):
        raise ValueError(
            f"The classes in {where} must have tau 0 and no constraint, or the fit would depend "
            "on their labels. Set its entry of tau to 0, or leave the entry out."
        )
    if not spec.has_factors and is_constrained and spec.tau != (1.0,):
        raise ValueError(
            f"sparsity, n_nonzero and nonnegative need tau=1 on a matrix, but {where} has both a "
            "constraint and another tau. Give tau by block."
        )
    if has_metric and spec.tau == (0.0,) and not spec.separable:
        raise ValueError(
            f"With tau=0, smoothness or a metric would have no effect on {where}. Raise tau."
        )
    orthogonal = spec.modes[spec.orthogonal_mode]
    most = (
        1 if len(spec.modes) == 1 else min(spec.shape) if len(spec.modes) == 2 else orthogonal.size
    )
    if spec.rank > most:
        raise ValueError(
            f"rank for {where} is {spec.rank}, but its shape {spec.shape} allows at most {most}."
        )
    keeps_orthogonal = spec.rank > 1 or (deflation == "factors" and len(spec.modes) > 1)
    if keeps_orthogonal and orthogonal.is_constrained:
        raise ValueError(
            f"The orthogonal mode of {where} cannot also be sparse or non-negative. Constrain "
            "the other modes only, or choose another orthogonal_mode."
        )


def _check_room(problem: Problem, blocks: _Blocks, n_rows: int) -> None:
    """Refuse at once what the shapes alone rule out."""
    for j, (spec, count) in enumerate(zip(problem.specs[0], problem.n_components, strict=True)):
        how = problem.deflation_of(j, 0)
        if how is None or (problem.deflates_by_superblock and j < blocks.count):
            continue
        if how == "factors" and count * spec.rank > (size := spec.shape[spec.orthogonal_mode]):
            raise ValueError(
                f"{count} components of rank {spec.rank} need {count * spec.rank} orthogonal "
                f"factors, but that mode of {blocks.where(j)} has length {size}."
            )
        if count > (most := min(prod(spec.shape), n_rows - 1)):
            raise ValueError(
                f"n_components is {count}, but the rank of {blocks.where(j)} is at most {most}. "
                "Ask for fewer, for all blocks or for that one."
            )


def _scalings(
    settings: dict[str, Any], blocks: _Blocks, problem: Problem, data: Dataset
) -> tuple[Scaling, ...]:
    ddof = one_of(settings["ddof"], "ddof", (0, 1))
    if ddof and data.weights is not None and float(data.backend.xp.sum(data.weights)) <= 1 + 1e-9:
        raise ValueError("ddof=1 needs sample_weight that sums to more than 1: weights count rows.")
    ordinary = [j < blocks.count for j in range(len(blocks.all))]
    is_mode = not isinstance(settings["scale"], bool | np.bool_)
    scales = blocks.spread(
        as_list(settings["scale"]),
        "scale",
        blocks.is_tensor if is_mode and any(blocks.is_tensor) else ordinary,
    )
    block_scales = blocks.spread(as_list(settings["scale_block"]), "scale_block", ordinary)
    if isinstance(settings["scale_block"], Mapping):
        named = settings["scale_block"]
        block_scales = [named.get(block.name, "inertia") for block in blocks.all[: blocks.count]]
    scalings = []
    for j, block in enumerate(blocks.all[: blocks.count]):
        where = blocks.where(j)
        scale = not blocks.is_tensor[j] if scales[j] is None else scales[j]
        columns: Any = "cells" if scale else None
        if not isinstance(scale, bool | np.bool_):
            columns = mode_index(scale, block, f"scale for {where}, unless True or False,")
        # A superblock holds this block's columns too.
        taus = [
            min(row[k].tau or (0.0,))
            for row in problem.specs
            for k in (j, -1 if blocks.superblock else j)
        ]
        scalings.append(
            Scaling(
                block.shape,
                columns,
                one_of(block_scales[j], f"scale_block for {where}", ("inertia", "lambda1", None)),
                int(ddof),
                bool(data.gaps and data.gaps[j]),
                min(taus),
                min(taus) < 1 and not blocks.is_tensor[j],
            )
        )
    return tuple(scalings)


def structure(candidate: Plan) -> tuple[Any, ...]:
    """Equal for candidates that can be members of one batch."""

    def of_mode(mode: ModeSpec) -> tuple[Any, ...]:
        return mode.l1_bound is None, mode.n_nonzero is None, mode.nonnegative, mode.smoothness

    return tuple(
        (
            spec.tau is None,
            spec.tau == (0.0,),
            spec.rank,
            spec.orthogonal_mode,
            *map(of_mode, spec.modes),
        )
        for row in candidate.problem.specs
        for spec in row
    )


def merged(candidates: list[Plan]) -> Plan:
    """One plan whose members are candidates of the same structure."""

    def values(parts: Any, field: str) -> Any:
        own = [getattr(part, field) for part in parts]
        return own[0] if len(set(own)) == 1 else tuple(value for (value,) in own)

    def spec(parts: tuple[BlockSpec, ...]) -> BlockSpec:
        modes = tuple(
            own[0]._replace(l1_bound=values(own, "l1_bound"), n_nonzero=values(own, "n_nonzero"))
            for own in zip(*(part.modes for part in parts), strict=True)
        )
        return parts[0]._replace(modes=modes, tau=values(parts, "tau"))

    first = candidates[0]
    components = zip(*(candidate.problem.specs for candidate in candidates), strict=True)
    specs = tuple(tuple(map(spec, zip(*rows, strict=True))) for rows in components)
    return first._replace(problem=replace(first.problem, specs=specs))
