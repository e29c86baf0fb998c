import io
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest
from toy_estimator import RowSums

import xgcca

SETTINGS = {
    "RGCCA": {"tau": {"table": 0.5}, "sparsity": {"grid": 0.7}, "random_state": 0},
    "MGCCA": {"tau": 0.5, "random_state": 0},
    "GCCA": {"tau": 0.1},
    "NGCANO": {"hidden": 3, "penalty": 1e-2, "random_state": 0},
}


def example_blocks(name, rows):
    """Labels, categories and gaps, made with no generator whose stream could change."""
    rows = np.asarray(rows)
    waves = np.sin(np.outer(rows, [0.7, 1.9]))
    cells = waves @ np.cos(np.arange(20).reshape(2, 10) ** 2)
    cells += 0.3 * np.sin(np.outer(rows + 1, np.arange(3, 13)) ** 2)
    cells[rows % 11 == 3, 1] = np.nan
    table = pd.DataFrame(cells[:, :4], [f"s{row}" for row in rows], list("wxyz"))
    table["kind"] = np.array(["p", "q", "r"])[np.digitize(waves[:, 0], [-0.4, 0.4])]
    grid = cells[:, 4:].reshape(-1, 2, 3) if name == "MGCCA" else cells[:, 4:]
    return {"table": table, "grid": grid}


def fitted_example(name):
    return getattr(xgcca, name)(2, missing="mask", **SETTINGS[name]).fit(
        example_blocks(name, range(40))
    )


def cells(table):
    return {row[0]: dict(zip(table.header[1:], row[1:], strict=True)) for row in table.rows}


def test_a_summary_tells_what_was_filled_and_how_the_blocks_agree():
    rng = np.random.default_rng(0)
    x, tensor = rng.normal(size=20), rng.normal(size=(20, 2, 3))
    tensor[:3], tensor[5, 0, :2], y = np.nan, np.nan, x + rng.normal(size=20)
    blocks = {"x": x, "cube": tensor, "kind": pd.Series(["a", "b"] * 10)}
    summary = RowSums(missing="mask").fit(blocks, y, sample_weight=np.full(20, 2)).summary()
    assert summary.facts["rows"] == "20, with a total weight of 40"
    about, pairs = map(cells, summary.tables)
    assert list(about["cube"].values()) == ["2 × 3", "", "3", "2"]
    assert about["kind"]["categorical"] == "1 nominal"
    assert list(pairs) == ["x ~ response", "cube ~ response", "kind ~ response"]
    assert pairs["x ~ response"]["component_1"] == f"{np.corrcoef(x, y)[0, 1]:.3f}"


def test_dropped_rows_are_named():
    x = pd.Series([1, np.nan, 2, 5], list("abcd"))
    assert RowSums(missing="drop").fit([x, x]).summary().facts["dropped rows"] == "1 ('b')"


def test_many_blocks_get_a_line_each():
    x = np.arange(9.0)
    means = RowSums().fit([x, -x] * 25).summary().tables[1]
    assert [row[1] for row in means.rows] == ["1.000"] * 50


@pytest.mark.parametrize("name", SETTINGS)
def test_every_estimator_gives_its_account(name):
    summary = fitted_example(name).summary()
    text = str(summary).lower()
    assert text.startswith(name.lower())
    for word in ("table ~ grid", "imputed cells", "explained variance", "rank"):
        assert word in text
    assert summary.facts.get("converged", "yes").startswith("yes")
    assert ("converged" in summary.facts) == (name != "GCCA")
    assert repr(summary).encode("cp1252", "ignore").decode("cp1252") == repr(summary)
    assert max(map(len, text.splitlines())) <= 120
    assert summary._repr_html_().count("<table>") == 3


@pytest.mark.parametrize("name", SETTINGS)
def test_constant_columns_are_counted(name):
    blocks = example_blocks(name, range(40))
    blocks["table"]["flat"] = 1.0
    with pytest.warns(UserWarning, match="'flat'"):
        summary = fitted_example(name).fit(blocks).summary()
    assert cells(summary.tables[0])["table"]["constant columns"] == "1"


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_summary_prints_on_any_terminal(encoding):
    x = np.arange(9.0)
    summary = RowSums().fit({"β cells": x, "cube": np.ones((9, 2, 3)).cumsum(0)}).summary()
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)) as stream:
        print(summary)
    assert rb"\u03b2 cells ~ cube" in stream.buffer.getvalue()
    assert "β cells" in summary._repr_html_()
