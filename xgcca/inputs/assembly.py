"""From a call's arguments to a `Dataset`: match the rows, learn the schema, apply the rule."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from numbers import Integral
from typing import Any, Literal

import numpy as np

from xgcca.inputs.alignment import Join, LabelledRows, align
from xgcca.inputs.block import Block
from xgcca.inputs.categories import encode, learn_categories, refuse_serial_numbers
from xgcca.inputs.covariates import (
    design_matrix,
    refuse_exhausted_rows,
    report_lacking_categories,
    with_covariates,
)
from xgcca.inputs.dataset import Dataset, Missing, Origin, Schema
from xgcca.inputs.gaps import blanked, learn_repair, refuse_empty_columns, unobserved_cells
from xgcca.inputs.messages import place, some
from xgcca.inputs.pooling import least_weight, pool_rare
from xgcca.inputs.reading import read_block, unpack
from xgcca.inputs.settings import SUPERBLOCK, block_names, per_block
from xgcca.inputs.sources import count_gaps, float_type, observed_means, select_rows
from xgcca.inputs.vectors import read_groups, read_outcome, read_weights
from xgcca.solvers.core.folds import nested_levels
from xgcca_backends import HOST, Array, Backend, backend_of, choose_backend

RESPONSE = "response"
JOINS: dict[str, Join] = {
    "raise": "exact",
    "mean": "exact",
    "drop": "intersection",
    "mask": "union",
}


@dataclass(frozen=True)
class Given:
    """The arguments of one call."""

    blocks: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None
    order: Any = None
    """Row labels that fix the order of the rows: those of a `Blocks`."""
    covariates: Block | None = None
    within: Block | None = None


@dataclass(frozen=True)
class Options:
    """An estimator's settings that bear on reading."""

    backend: str | None
    dtype: Any
    missing: Missing
    levels: Any = None
    response: Any = None
    accepts_tensors: bool = True
    flops: Callable[[list[tuple[int, ...]]], float] = len
    adjust: Any = True
    min_frequency: Any = None


@dataclass(frozen=True)
class MatchedRows:
    """Blocks, and what comes beside them, with rows that correspond."""

    blocks: dict[Any, Block]
    n_rows: int
    index: Any
    sides: dict[str, Block]
    """Those given of sample_weight, groups, covariates and within."""
    dropped: Any = None

    def side(self, name: str) -> Array | None:
        return self.sides[name].values if name in self.sides else None

    @property
    def counted(self) -> Array | None:
        """The rows of positive weight, unless all are."""
        weights = self.side("sample_weight")
        return None if weights is None or weights.all() else weights > 0


def read_training(given: Given, options: Options) -> Dataset:
    """Match the rows, learn the categories and apply the `missing` rule."""
    rule = options.missing
    if not isinstance(rule, str) or rule not in JOINS:
        raise ValueError(f"missing={rule!r} is unknown. Use 'raise', 'mean', 'drop' or 'mask'.")
    items, keyed = unpack(given.blocks)
    blocks = {name: read_block(item, f"block {name!r}") for name, item in items.items()}
    if given.y is not None:
        blocks[_outcome_name(blocks, keyed, options.response)] = read_outcome(given.y)
    _check_blocks(blocks, options.accepts_tensors)
    table = match_rows(blocks, given, JOINS[rule])
    unobserved = {}
    for name, block in table.blocks.items() if rule != "raise" else ():
        unobserved[name] = unobserved_cells(block.values, table.counted)
        table.blocks[name] = replace(block, values=blanked(block.values, unobserved[name]))
    if rule == "drop":
        table = _drop_incomplete_rows(table)
    counted = table.counted
    if (n_counted := table.n_rows if counted is None else int(counted.sum())) < 2:
        raise ValueError(
            f"A fit needs at least 2 rows of positive weight, and there are {n_counted}"
            + (' after missing="drop". Try missing="mask".' if rule == "drop" else ".")
        )
    schema = _learn_schema(table, options, counted, given.y is not None)
    schema = with_covariates(schema, table.sides.get("covariates"), options.adjust, counted)
    marked = tuple(replace(b, unobserved=unobserved.get(b.name, ())) for b in schema.blocks)
    schema = replace(schema, blocks=marked, within=given.within is not None)
    data = dataset_of(
        table, schema, options, keyed, given.y is not None, rule == "raise" and counted is None
    )
    if counted is not None and rule in ("raise", "drop"):
        data = _excuse_unweighted_categories(data, table, counted)
    data = learn_repair(data, rule)
    if schema.within or schema.covariates:
        refuse_exhausted_rows(data)
        report_lacking_categories(data)
    return data


def _check_blocks(blocks: dict[Any, Block], accepts_tensors: bool) -> None:
    if SUPERBLOCK in blocks:
        raise ValueError(f"The name {SUPERBLOCK!r} is kept for results. Rename that block.")
    for name, block in blocks.items():
        if block.serials:
            refuse_serial_numbers(block, block.schema(name))
        if len(shape := tuple(block.values.shape)) > 2 and not accepts_tensors:
            raise ValueError(
                f"Block {name!r} is a tensor, of shape {shape}. Use xgcca.MGCCA to keep its "
                "structure, or flatten it with reshape(len(block), -1)."
            )


def _outcome_name(blocks: dict[Any, Block], keyed: bool, response: Any) -> Any:
    if response is not None:
        raise ValueError(f"Both y and response={response!r} give a response block. Use one.")
    if keyed and RESPONSE in blocks:
        raise ValueError(f"y joins as the block {RESPONSE!r}, and that name is taken. Rename it.")
    return RESPONSE if keyed else len(blocks)


def match_rows(blocks: dict[Any, Block], given: Given, join: Join) -> MatchedRows:
    sides = {"covariates": given.covariates, "within": given.within}
    extras = {name: block for name, block in sides.items() if block is not None}
    if given.sample_weight is not None:
        extras["sample_weight"] = read_weights(given.sample_weight)
    if given.groups is not None:
        extras["groups"] = read_groups(given.groups)
    rows = [
        LabelledRows(f"block {name!r}", b.values.shape[0], b.index) for name, b in blocks.items()
    ]
    if given.y is not None:
        rows[-1] = rows[-1]._replace(where="y")
    extra_rows = [
        LabelledRows(name, len(extra.values), extra.index) for name, extra in extras.items()
    ]
    alignment = align(rows, extra_rows, join, given.order)
    if alignment.n_rows == 0:
        raise ValueError("The blocks have no rows.")
    ordered = list(map(select_block, [*blocks.values(), *extras.values()], alignment.positions))
    return MatchedRows(
        dict(zip(blocks, ordered, strict=False)),
        alignment.n_rows,
        alignment.index,
        dict(zip(extras, ordered[len(blocks) :], strict=True)),
        alignment.left_out,
    )


def select_block(block: Block, positions: Array | None) -> Block:
    if positions is None:
        return block
    return replace(block, values=select_rows(block.values, positions))


def _drop_incomplete_rows(table: MatchedRows) -> MatchedRows:
    blocks = [*table.blocks.items(), *(s for s in table.sides.items() if s[0] == "covariates")]
    complete = np.all([count_gaps(block.values) == 0 for _, block in blocks], axis=0)
    if complete.all():
        return table
    if not complete.any():
        for name, block in blocks:
            totals = observed_means(block.values, np.ones(table.n_rows))[1]
            refuse_empty_columns(totals, partial(place, block.schema(name)))
    kept, index = np.flatnonzero(complete), table.index
    dropped: Any = np.flatnonzero(~complete) if index is None else index[~complete]
    return MatchedRows(
        {name: select_block(block, kept) for name, block in table.blocks.items()},
        len(kept),
        None if index is None else index[kept],
        {name: select_block(block, kept) for name, block in table.sides.items()},
        dropped if table.dropped is None else dropped.append(table.dropped),
    )


def _learn_schema(
    table: MatchedRows, options: Options, counted: Array | None, outcome: bool
) -> Schema:
    schema = Schema(tuple(block.schema(name) for name, block in table.blocks.items()))
    response = len(schema.blocks) - 1 if outcome else _position(options.response, schema)
    weights = table.side("sample_weight")
    least = least_weight(options.min_frequency, table.n_rows, weights)
    if options.levels is None and not any(block.labels for block in table.blocks.values()):
        return schema if response is None else replace(schema, response=response)
    levels = per_block(options.levels, schema, "levels", None)
    learn = partial(learn_categories, counted=counted)
    learned = list(map(learn, table.blocks.values(), schema.blocks, levels))
    for position, block in enumerate(table.blocks.values()):
        if least and position != response:
            learned[position] = pool_rare(block, learned[position], weights, least)
    if response is not None:
        learned[response] = replace(learned[response], baseline=True)
    return Schema(tuple(learned), response)


def _position(response: Any, schema: Schema) -> int | None:
    if response is None:
        return None
    names = block_names(schema)
    if isinstance(response, Hashable) and not isinstance(response, bool):
        if response in names:
            return names.index(response)
        if isinstance(response, Integral) and -len(names) <= int(response) < len(names):
            return int(response) % len(names)
    raise ValueError(
        f"response={response!r} is neither the name nor the position of one of the blocks "
        f"{some(names, len(names), limit=20)}."
    )


def _excuse_unweighted_categories(data: Dataset, table: MatchedRows, counted: Array) -> Dataset:
    """Make a row absent from a block if it has no weight and a category that no other row has."""
    sources, present = list(data.sources), [None] * len(data.sources)
    for position, (block, schema) in enumerate(
        zip(table.blocks.values(), data.schema.blocks, strict=True)
    ):
        if schema.categories and (lost := count_gaps(sources[position]) > 0).any():
            stand_ins = np.where(lost & ~counted, counted.argmax(), np.arange(data.n_rows))
            sources[position] = encode(select_block(block, stand_ins), schema, strict=True)
            present[position] = data.backend.asarray(~lost, "float64")
    if all(rows is None for rows in present):
        return data
    return replace(data, sources=tuple(sources), present=tuple(present))


def dataset_of(
    table: MatchedRows, schema: Schema, options: Options, keyed: bool, outcome: bool, strict: bool
) -> Dataset:
    blocks = [table.blocks.get(block.name) for block in schema.blocks]
    sources = tuple(
        None if block is None else encode(block, wanted, strict=strict)
        for block, wanted in zip(blocks, schema.blocks, strict=True)
    )
    arrays = [source for source in sources if source is not None]
    flops = options.flops([tuple(a.shape) for a in arrays]) if options.backend == "auto" else 0.0
    backend = choose_backend(options.backend, arrays, flops)
    labelled = [block for block in blocks[: len(blocks) - outcome] if block and block.kind]
    origin = Origin(
        keyed,
        libraries=tuple(block.kind if block else None for block in blocks),
        home=_home(arrays),
        index=table.index if labelled else None,
        row_dimension=next((b.row_dimension for b in labelled if b.row_dimension), "row"),
        outcome=outcome,
        dropped=table.dropped,
    )
    weights, groups, covariates = table.side("sample_weight"), table.side("groups"), None
    if schema.covariates is not None:
        covariates = design_matrix(
            table.sides["covariates"],
            schema.covariates,
            table.counted,
            gaps=options.missing != "raise",
            index=table.index,
        )
    return Dataset(
        schema,
        sources,
        table.n_rows,
        backend,
        _precision(options.dtype, table),
        weights=_move(weights, backend),
        groups=_crossed(groups),
        nesting=None if groups is None else groups.reshape(table.n_rows, -1),
        covariates=_move(covariates, backend),
        within=_crossed(table.side("within")),
        origin=origin,
    )


def _move(values: Array | None, backend: Backend) -> Array | None:
    with backend.activate():
        return None if values is None else backend.asarray(values)


def _crossed(levels: Array | None) -> Array | None:
    """Codes 0, 1, … of the distinct rows of codes (n,) or (n, levels)."""
    if levels is None:
        return None
    *_, codes = nested_levels(levels.reshape(len(levels), -1))
    return codes


def _home(arrays: list[Array]) -> Backend:
    return next((home for home in map(backend_of, arrays) if home is not HOST), HOST)


def _precision(dtype: Any, table: MatchedRows) -> Literal["float32", "float64"]:
    if dtype is None:
        # Codes are exact in either precision, so wholly categorical blocks have no say.
        types = {
            float_type(block.values)
            for block in table.blocks.values()
            if len(block.labels) < prod(block.values.shape[1:])
        }
        return "float32" if types == {np.dtype(np.float32)} else "float64"
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    if name not in ("float32", "float64", "float"):
        raise ValueError(f"dtype={dtype!r} is not supported. Use None, 'float32' or 'float64'.")
    return "float32" if name == "float32" else "float64"
