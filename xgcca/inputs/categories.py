"""Categorical columns: which they are, their codes, and their indicators."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xgcca.inputs.block import Block, Labels
from xgcca.inputs.dataset import BlockSchema, Dataset
from xgcca.inputs.frames import is_number
from xgcca.inputs.messages import OTHER_RULES, column_label, place, some
from xgcca.inputs.sources import columns_of, map_rows
from xgcca_backends import Array, Source

_LEVELS = ("numeric", "nominal", "ordinal")
_DATE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?")
# Text with more labels than this, each on two rows or fewer on average, names the rows.
_IDENTIFIER_LABELS = 20


def learn_categories(
    block: Block, schema: BlockSchema, setting: Any, counted: Array | None
) -> BlockSchema:
    """The schema with the categories found in the `counted` rows. `setting` is `levels`."""
    asked = _levels_by_column(setting, schema)
    levels = {
        column: "ordinal" if labels.kind == "ordinal" else "nominal"
        for column, labels in block.labels.items()
    } | asked
    columns = sorted(column for column, level in levels.items() if level != "numeric")
    if not columns:
        return schema
    if len(schema.shape) > 1:
        raise ValueError(
            f"levels asks for categories in {place(schema)}, a tensor. Reshape it to a matrix."
        )
    cells = columns_of(block.values, columns)
    categories = {}
    for column, values in zip(
        columns, (cells if counted is None else cells[counted]).T, strict=True
    ):
        where, labels = place(schema, column), block.labels.get(column)
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        if not len(distinct):
            raise ValueError(f"Every value in {where} is missing. Leave the column out.")
        if labels is None:
            categories[column] = tuple(map(_whole_if_possible, distinct.tolist()))
            continue
        found = [labels.values[int(code)] for code in distinct]
        if column not in asked and labels.kind != "classes":
            _refuse_false_categories(found, counts, labels.kind == "text", where)
        categories[column] = _ordered(found, labels, levels[column], where)
    ordinal = tuple(column for column in columns if levels[column] == "ordinal")
    return replace(schema, categories=categories, ordinal=ordinal)


def _whole_if_possible(number: float) -> float:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _levels_by_column(setting: Any, schema: BlockSchema) -> dict[int, str]:
    if setting is None or (setting == "numeric" and len(schema.shape) > 1):
        return {}
    width = schema.shape[0]
    if isinstance(setting, Mapping):
        positions = {column_label(schema, column): column for column in range(width)}
        if unknown := [name for name in setting if name not in positions]:
            raise ValueError(
                f"levels names {some(unknown, len(unknown))}, which {place(schema)} lacks. "
                f"Its columns are {some(positions, width)}."
            )
        levels = {positions[name]: level for name, level in setting.items()}
    elif isinstance(setting, list | tuple):
        if len(setting) != width:
            raise ValueError(
                f"levels has {len(setting)} entries for the {width} columns of {place(schema)}."
            )
        levels = dict(enumerate(setting))
    else:
        levels = dict.fromkeys(range(width), setting)
    for column, level in levels.items():
        if level is not None and level not in _LEVELS:
            raise ValueError(
                f"levels is {level!r} for {place(schema, column)}. Use one of {_LEVELS}."
            )
    return {column: level for column, level in levels.items() if level is not None}


def _as_number(label: Any) -> float | None:
    try:
        return float(label)
    except (TypeError, ValueError):
        return None


def _looks_numeric(label: Any) -> bool:
    return _as_number(label.replace(",", "") if isinstance(label, str) else label) is not None


def _refuse_false_categories(labels: list[Any], counts: Array, is_text: bool, where: str) -> None:
    """Refuse numbers, dates and identifiers that would pass for categories."""
    if is_text:
        numeric = np.array([_looks_numeric(label) for label in labels])
        if 2 * counts[numeric].sum() >= counts.sum() or 2 * numeric.sum() >= len(labels):
            odd = [label for label, fine in zip(labels, numeric, strict=True) if not fine]
            cause = f"because of {some(odd, len(odd))}" if odd else f"such as {labels[0]!r}"
            raise ValueError(
                f"The numbers in {where} are stored as text, {cause}. Convert the column to "
                "numbers, with NaN for what is missing; if these are labels, give it a "
                "categorical dtype."
            )
        if all(isinstance(label, str) and _DATE.fullmatch(label) for label in labels):
            raise ValueError(
                f"The text in {where} holds dates, such as {labels[0]!r}. Leave the column out, "
                "or convert it to a number or a categorical dtype."
            )
    n_rows = int(counts.sum())
    crowded = is_text and len(labels) > _IDENTIFIER_LABELS and 2 * len(labels) >= n_rows
    if crowded or len(labels) == n_rows > 2:
        raise ValueError(
            f"There are {len(labels)} different labels on {n_rows} rows in {where}, so it looks "
            "like an identifier. Make the column the index, or leave it out."
        )


def refuse_serial_numbers(block: Block, schema: BlockSchema) -> None:
    """Refuse whole numbers that never repeat, under a name such as "id"."""
    for column in block.serials:
        cells = columns_of(block.values, [column])
        if len(np.unique(cells)) == len(cells) > 2:
            raise ValueError(
                f"The numbers in {place(schema, column)} never repeat, and look like an "
                "identifier. Make the column the index or leave it out; if it is a measurement, "
                "convert it to float."
            )


def _ordered(found: list[Any], labels: Labels, level: str, where: str) -> tuple[Any, ...]:
    if level == "ordinal" and labels.kind == "ordinal":
        return tuple(found)
    if level == "ordinal" and not all(map(is_number, found)):
        raise ValueError(
            f"levels makes {where} ordinal, but its labels have no order. Give it an ordered "
            "categorical dtype."
        )
    try:
        return tuple(sorted(found))
    except TypeError:
        return tuple(sorted(found, key=repr))


class _Recoding(NamedTuple):
    column: int
    where: str
    labels: tuple[Any, ...] | None
    """What the column's present codes stand for; None if it holds the numbers themselves."""
    known: Array
    """Sorted cells that have a new value."""
    values: Array


def encode(block: Block, schema: BlockSchema, *, strict: bool) -> Source:
    """The block's numbers with the schema's codes. Unless `strict`, unseen categories are NaN."""
    categories = schema.categories or {}
    recodings = [
        _recoding(column, block.labels.get(column), schema)
        for column in sorted({*categories, *block.labels})
    ]
    if not recodings:
        return block.values
    return map_rows(partial(_recode, recodings, strict), block.values, schema.shape)


def _recoding(column: int, labels: Labels | None, schema: BlockSchema) -> _Recoding:
    where, categories = place(schema, column), (schema.categories or {}).get(column)
    codes = {label: code for code, label in enumerate(categories or ())}
    codes |= dict.fromkeys((schema.pooled or {}).get(column, ()), len(codes) - 1)
    pairs: list[tuple[float, float | None]]
    if labels is None:
        pairs = [(float(label), code) for label, code in codes.items() if is_number(label)]
    elif categories is not None:
        pairs = [(old, codes[label]) for old, label in enumerate(labels.values) if label in codes]
    else:
        pairs = [(old, _as_number(label)) for old, label in enumerate(labels.values)]
        if odd := [labels.values[int(old)] for old, number in pairs if number is None]:
            raise ValueError(
                f"Numbers are expected in {where}, but it holds {some(odd, len(odd))}. Convert "
                "the column to numbers, with NaN for what is missing."
            )
    # NaN sorts last, so every search lands inside the table.
    known, values = np.array([*sorted(pairs), (np.nan, np.nan)], float).T
    return _Recoding(column, where, labels.values if labels else None, known, values)


def _recode(recodings: list[_Recoding], strict: bool, chunk: Array) -> Array:
    result = chunk.astype(np.float64)
    for column, where, labels, known, values in recodings:
        cells = result[:, column]
        nearest = np.searchsorted(known, cells)
        lost = known[nearest] != cells
        if lost.any():
            if np.isinf(cells).any():
                raise ValueError(f"There is an infinite value in {where}. Correct it.")
            if strict:
                _refuse_cell(float(cells[lost][0]), labels, where)
            nearest[lost] = -1
        result[:, column] = values[nearest]
    return result


def _refuse_cell(cell: float, labels: tuple[Any, ...] | None, where: str) -> None:
    if np.isnan(cell):
        raise ValueError(f"There is a missing value (NaN) in {where}. {OTHER_RULES}")
    label = _whole_if_possible(cell) if labels is None else labels[int(cell)]
    raise ValueError(
        f"The category {label!r} in {where} was not seen in training. Map it to a known one, or "
        "fit with a missing= rule, under which it counts as missing."
    )


class Indicators(NamedTuple):
    """For each column after expansion: where it comes from, and the code that it marks."""

    columns: Array
    codes: Array
    """−1 for a column that is kept as it is."""

    @classmethod
    def of(cls, schema: BlockSchema, *, every: bool = False) -> "Indicators":
        """With `every`, no category goes without an indicator."""
        pairs: list[tuple[int, int]] = []
        for column in range(schema.shape[0]):
            if count := n_nominal_levels(schema, column):
                # Under a ridge it matters which category is left out, unless there are only two.
                first = not every and (count == 2 or (schema.baseline and count > 2))
                pairs += [(column, code) for code in range(first, count)]
            else:
                pairs.append((column, -1))
        return cls(*np.array(pairs).T)

    def expand(self, chunk: Array) -> Array:
        cells = chunk[:, self.columns]
        return np.where((self.codes < 0) | np.isnan(cells), cells, cells == self.codes)


def n_nominal_levels(schema: BlockSchema, column: int) -> int:
    """0 for a numeric or ordinal column."""
    return 0 if column in schema.ordinal else len((schema.categories or {}).get(column, ()))


def has_nominal(schema: BlockSchema) -> bool:
    return len(schema.categories or ()) > len(schema.ordinal)


def indicator_schema(schema: BlockSchema) -> BlockSchema:
    """The schema of a block whose nominal columns have become indicators, named "column=label"."""
    if not has_nominal(schema):
        return schema
    names: list[Any] = []
    ordinal, categories = {}, schema.categories or {}
    for column, code in np.transpose(Indicators.of(schema)).tolist():
        name = column_label(schema, column)
        if column in schema.ordinal:
            ordinal[len(names)] = categories[column]
        if code < 0:
            names.append(name)
        elif schema.coordinates is None and schema.shape == (1,):
            names.append(f"{categories[column][code]}")
        elif isinstance(name, tuple):
            names.append((*name[:-1], f"{name[-1]}={categories[column][code]}"))
        else:
            names.append(f"{name}={categories[column][code]}")
    return replace(
        schema,
        shape=(len(names),),
        coordinates=(tuple(names),),
        categories=ordinal or None,
        ordinal=tuple(ordinal),
        pooled=None,
    )


def with_indicators(data: Dataset) -> Dataset:
    """The data with nominal columns as indicators. A response's first category has none."""
    if not any(map(has_nominal, data.schema.blocks)):
        return data
    schemas = tuple(map(indicator_schema, data.schema.blocks))
    sources = tuple(
        map_rows(Indicators.of(old).expand, source, new.shape)
        if source is not None and new is not old
        else source
        for source, old, new in zip(data.sources, data.schema.blocks, schemas, strict=True)
    )
    return replace(data, schema=replace(data.schema, blocks=schemas), sources=sources)
