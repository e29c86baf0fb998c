"""Tables come in whichever frame library is installed, or in none."""

import sys

import numpy as np
import pytest

from xgcca.core.tables import matrix_of, objects, table_of

PARTS = [{"name": objects([("a", 1)]), "value": np.arange(2.0)}, {"name": None, "value": 7.0}]


@pytest.mark.parametrize(
    ("absent", "module"),
    [([], "pandas"), (["pandas"], "polars"), (["pandas", "polars", "pyarrow"], "builtins")],
)
def test_the_default_is_the_first_library_that_is_installed(absent, module, monkeypatch):
    for name in absent:
        monkeypatch.setitem(sys.modules, name, None)
    table = table_of(PARTS)
    assert type(table).__module__.startswith(module)
    assert list(table["value"]) == [0, 1, 7]
    assert list(matrix_of(np.eye(2), "x", "ab", "xy", None)["x"]) == [1, 0]


def test_an_absent_or_unknown_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(ModuleNotFoundError, match="pip install polars"):
        table_of(PARTS, "polars")
    with pytest.raises(ValueError, match="Use one of 'pandas'"):
        table_of(PARTS, "excel")


def test_a_table_may_be_empty():
    assert table_of([{"block": objects(["a"]), "value": np.zeros(0)}]).shape == (0, 2)
