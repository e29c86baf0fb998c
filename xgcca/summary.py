"""A readable account of a fit, as text for a terminal and as HTML for a notebook."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import combinations
from typing import Any

import numpy as np

from xgcca.inputs.dataset import BlockSchema, Origin, Repair, Schema
from xgcca.inputs.labelling import component_names
from xgcca.inputs.messages import some
from xgcca.inputs.settings import block_names
from xgcca_backends import Array

# With more linked pairs than this, the table has a line per block instead of per pair.
_MAX_PAIRS = 15


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. Print it, or let a notebook display it.

    Attributes
    ----------
    title : str
    facts : dict of str to str
        The lines of the head.
    tables : list
        Each has a `title`, a `header` and `rows`, all as text.

    Examples
    --------
    >>> from xgcca.summary import Summary
    >>> Summary("GCCA", {"rows": "20"}, [])
    GCCA
    rows  20
    """

    title: str
    facts: dict[str, str]
    tables: list[Table]

    def __repr__(self) -> str:
        parts = [f"{self.title}\n{_text_grid(list(self.facts.items()), right=False)}"]
        parts += [f"{t.title}\n{_text_grid([t.header, *t.rows], right=True)}" for t in self.tables]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        tables = [Table(self.title, (), list(self.facts.items())), *self.tables]
        # These classes keep MathJax from reading text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, tables))}</div>'


def _text_grid(rows: Sequence[tuple[str, ...]], right: bool) -> str:
    # A name that the terminal cannot show is spelled out, so that printing never fails.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    rows = [tuple(t.encode(encoding, "backslashreplace").decode(encoding) for t in r) for r in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    justify = str.rjust if right else str.ljust
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(justify, row[1:], widths)]).rstrip() for row in rows
    )


def _html(table: Table) -> str:
    def cell(tag: str, text: str) -> str:
        # JupyterLab ignores those classes, but pairs dollar signs only within one element.
        return f"<{tag}>{escape(text).replace('$', '<span>$</span>')}</{tag}>"

    lines = ["".join(cell("th", text) for text in table.header)] if table.header else []
    lines += [cell("th", row[0]) + "".join(cell("td", t) for t in row[1:]) for row in table.rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table>{cell('caption', table.title)}{body}</table>"


def row_facts(n_rows: int, weights: Array | None, origin: Origin, repair: Repair) -> dict[str, str]:
    facts = {"rows": f"{n_rows:,}"}
    if weights is not None:
        facts["rows"] += f", with a total weight of {weights.sum():g}"
    if repair.rule != "raise":
        facts["missing"] = repair.rule
    if origin.dropped is not None:
        dropped = origin.dropped
        facts["dropped rows"] = f"{len(dropped):,} ({some(dropped[:5].tolist(), len(dropped))})"
    return facts


def convergence(converged: Any, n_iter: Any) -> str:
    counts = ", ".join(map(str, np.ravel(n_iter).tolist()))
    if np.all(converged):
        return f"yes, in {counts} iterations"
    return f"NO, stopped after {counts} iterations"


def block_table(schema: Schema, repair: Repair, extra: Sequence[tuple[str, ...]]) -> Table:
    """One line per block. Each of `extra` is a heading followed by a text per block."""
    blocks = schema.blocks
    columns = [("size", *(" × ".join(map(str, block.shape)) for block in blocks))]
    if any(block.categories for block in blocks):
        columns.append(("categorical", *map(_categorical, blocks)))
    filled = "imputed cells" if repair.rule == "mask" else "cells set to the mean"
    for heading, counts in (("absent rows", repair.absent_rows), (filled, repair.filled_cells)):
        if counts is not None and any(counts):
            columns.append((heading, *(f"{count:,}" for count in counts)))
    columns += extra
    length = max(map(len, columns))
    names = ["block", *map(str, block_names(schema, length > len(blocks) + 1))]
    if schema.response is not None and names[schema.response + 1] != "response":
        names[schema.response + 1] += " (response)"
    padded = (column + ("",) * (length - len(column)) for column in columns)
    header, *rows = zip(names, *padded, strict=True)
    return Table("Blocks", header, rows)


def _categorical(block: BlockSchema) -> str:
    counts = {
        "nominal": len(block.categories or ()) - len(block.ordinal),
        "ordinal": len(block.ordinal),
    }
    return ", ".join(f"{count} {level}" for level, count in counts.items() if count)


def correlation_tables(schema: Schema, correlations: Array, links: Array) -> list[Table]:
    """The host correlations (H, J, J) of the linked pairs, if there are any."""
    names = list(map(str, block_names(schema)))
    pairs = [(j, k) for j, k in combinations(range(len(names)), 2) if links[j, k] > 0]
    if len(pairs) <= _MAX_PAIRS:
        title = "Correlations between linked blocks"
        lines = [(f"{names[j]} ~ {names[k]}", correlations[:, j, k]) for j, k in pairs]
    else:
        title = "Mean absolute correlation with the linked blocks"
        linked = (links > 0) & ~np.eye(len(names), dtype=bool) & ~np.isnan(correlations)
        sums = np.abs(np.where(linked, correlations, 0.0)).sum(axis=2)
        means = sums / np.where(linked.any(axis=2), linked.sum(axis=2), np.nan)
        lines = list(zip(names, means.T, strict=True))
    rows = [(name, *("" if np.isnan(r) else f"{r:.3f}" for r in values)) for name, values in lines]
    return [Table(title, ("", *component_names(len(correlations))), rows)] if rows else []
