"""From the settings of RGCCA or MGCCA, and the blocks' schema, to a problem for the solver."""

import operator
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xgcca.core.checks import as_list, number_within, one_of, seed_of, whole_number
from xgcca.inputs import BlockSchema, Dataset
from xgcca.linear.design import connection_of, scheme_of
from xgcca.linear.methods import SECOND_IS_RESPONSE, NamedMethod, named_method
from xgcca.linear.modes import ModeSettings, mode_index, mode_specs, real_modes, supplied_metrics
from xgcca.linear.spreading import BlockSettings
from xgcca.solvers.core.standardising import Scaling
from xgcca.solvers.linear.problem import BlockSpec, Problem

# Sparse and tensor fits have local optima. So do three blocks under the other schemes than Horst's
# and the factorial one, where a single start misses the best in up to two fits of five.
_SPARSE_STARTS, _TENSOR_STARTS, _SCHEME_STARTS = 4, 5, 8
_MOST_STARTS = 10_000


class Plan(NamedTuple):
    problem: Problem
    scalings: tuple[Scaling, ...]
    blocks: tuple[BlockSchema, ...]
    """With a superblock last."""
    class_response: int | None


def plan(settings: dict[str, Any], data: Dataset, is_classes: bool, n_rows: int) -> Plan:
    """Check every setting. `is_classes` tells whether the response, if any, is categorical."""
    superblock = bool(one_of(settings["superblock"], "superblock", (False, True)))
    blocks = BlockSettings(data, superblock)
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
    specs = _specs(settings, blocks, method, counts, classes, data)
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
        1 if n_init is None else whole_number(n_init, "n_init", _MOST_STARTS),
        seed_of(settings["random_state"]),
    )
    if n_init is None and not problem.has_closed_form:
        problem = replace(problem, n_starts=_default_starts(specs, settings["scheme"]))
    _check_room(problem, blocks, n_rows)
    return Plan(problem, _scalings(settings, blocks, problem, data), blocks.all, classes)


def _default_starts(specs: tuple[tuple[BlockSpec, ...], ...], scheme: Any) -> int:
    modes = [spec.modes for row in specs for spec in row]
    is_rugged = len(specs[0]) > 2 and scheme not in ("horst", "factorial")
    return max(
        1,
        _SPARSE_STARTS * any(own[0].is_constrained for own in modes),
        _TENSOR_STARTS * any(len(own) > 1 for own in modes),
        _SCHEME_STARTS * is_rugged,
    )


def _method(settings: dict[str, Any], blocks: BlockSettings) -> tuple[NamedMethod, int | None]:
    name, response = settings["method"], blocks.schema.response
    if name is None:
        return NamedMethod({}), response
    method = named_method(name, settings)
    if method.n_blocks not in (None, blocks.count):
        raise ValueError(
            f"The method {name!r} takes {method.n_blocks} block(s), but there are {blocks.count}."
        )
    if name in SECOND_IS_RESPONSE:
        return method, 1
    if response is None and method.is_supervised:
        raise ValueError(f"The method {name!r} needs classes to explain. Pass them as y.")
    if response is not None and "response" in method.fixed:
        raise ValueError(f"The method {name!r} has no response. Pass y as one of the blocks.")
    return method, response


def _check_deflation(deflation: str, blocks: BlockSettings) -> None:
    if deflation == "superblock" and not blocks.superblock:
        raise ValueError("deflation='superblock' needs superblock=True.")
    if deflation == "factors" and (blocks.superblock or not any(blocks.is_tensor)):
        raise ValueError("deflation='factors' needs a tensor block, and no superblock.")


def _component_counts(value: Any, blocks: BlockSettings, response: int | None) -> tuple[int, ...]:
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
    blocks: BlockSettings,
    method: NamedMethod,
    counts: tuple[int, ...],
    classes: int | None,
    data: Dataset,
) -> tuple[tuple[BlockSpec, ...], ...]:
    everyone = range(len(blocks.all))
    ordinary = [j < blocks.count and j != classes for j in everyone]
    predictors = [ordinary[j] and j != blocks.outcome for j in everyone]
    shaped = blocks.is_tensor if any(blocks.is_tensor) else predictors
    sparse = [True] * len(ordinary) if method.superblock_is_sparse else predictors
    rows = [
        blocks.by_component(settings[name], name, counts, ordinary if name == "tau" else sparse)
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
        named = metric if blocks.is_tensor[j] and isinstance(metric, str) else None
        matrices = supplied_metrics(metric, block, where, data.backend)
        default = 0.0 if j == classes else method.superblock_tau if j == blocks.count else 1.0
        source = 0 if method.superblock_is_sparse else j
        specs: list[BlockSpec] = []
        last = None
        for taus, sparsities, n_nonzeros in zip(*rows, strict=True):
            entries = (taus[j], sparsities[source], n_nonzeros[source])
            if last is not None and all(map(operator.is_, entries, last)):
                specs.append(specs[-1])
                continue
            last = entries
            given = ModeSettings(*entries[1:], signs[j] or None, smoothness[j])
            spec = BlockSpec(
                mode_specs(given, matrices, block, where),
                _tau(default if taus[j] is None else taus[j], where),
                1 if ranks[j] is None else whole_number(ranks[j], f"rank for {where}"),
                _orthogonal_mode(orthogonal[j], block, where),
                named == "separable",
                block.unobserved if named == "exact" else (),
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


def _check_room(problem: Problem, blocks: BlockSettings, n_rows: int) -> None:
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
    settings: dict[str, Any], blocks: BlockSettings, problem: Problem, data: Dataset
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
    block_scales = blocks.spread(
        as_list(settings["scale_block"]), "scale_block", ordinary, "inertia"
    )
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
