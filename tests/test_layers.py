"""Imports point down the layers, solvers import no array library, and models keep their secrets."""

import ast
import re
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(base).with_suffix("").parts): path
    for base, package in [(ROOT, "xgcca"), (ROOT / "backends", "xgcca_backends")]
    for path in sorted((base / package).rglob("*.py"))
}
ON_THE_HOST = ("xgcca.solvers.core.folds", "xgcca.solvers.network.training")
FAMILIES = ("xgcca.linear", "xgcca.ngcano", "xgcca.solvers.linear", "xgcca.solvers.network")
CLIENTS = ("xgcca.inference", "xgcca.prediction", "xgcca.analysis", "xgcca.plot")


def within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def imports(module, text):
    """Every name that a module imports, at any depth, as an absolute dotted path."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def is_allowed(module, name):
    if within(name, "tests", "asv_bench", "examples"):
        return False
    if within(module, "xgcca_backends"):
        return not within(name, "xgcca", "sklearn")
    if within(module, "xgcca.solvers"):
        standard = within(name, *sys.stdlib_module_names) and not within(name, "importlib")
        bookkeeping = within(module, *ON_THE_HOST) and within(name, "numpy")
        return standard or bookkeeping or within(name, "xgcca.solvers", "xgcca_backends")
    if within(module, *CLIENTS):
        return not within(
            name, *FAMILIES, "xgcca.core.estimator", "xgcca.core.variates", "cupy", "cupyx"
        )
    if within(module, "xgcca.core", "xgcca.inputs", *FAMILIES) and within(name, *CLIENTS):
        return False
    return not within(name, "cupy", "cupyx")


def faults(module, text):
    wrong = [name for name in imports(module, text) if not is_allowed(module, name)]
    return wrong + list(private_members(text)) if within(module, *CLIENTS) else wrong


def private_members(text):
    """Those of any object but the one at hand. A named tuple's methods are public."""
    for node in ast.walk(ast.parse(text)):
        if (
            isinstance(node, ast.Attribute)
            and re.fullmatch(r"_(?!replace$|asdict$|make$|fields$)[a-z]\w*", node.attr)
            and ast.unparse(node.value) not in ("self", "cls", "super()")
        ):
            yield ast.unparse(node)


def test_imports_point_down():
    assert {"xgcca.solvers.__init__", "xgcca_backends.rows"} <= SOURCES.keys()
    found = {name: faults(name, path.read_text("utf-8")) for name, path in SOURCES.items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("xgcca.solvers.sweep", "def f():\n    import numpy as np"),
        ("xgcca.solvers.sweep", "from scipy.linalg import eigh"),
        ("xgcca.solvers.sweep", "from .. import base"),
        ("xgcca.solvers.linear.sweep", "from xgcca.inputs import Dataset"),
        ("xgcca.plot.scores", "from xgcca.ngcano import NGCANO"),
        ("xgcca.inference.folds", "names = model._schema.blocks"),
        ("xgcca.linear.rgcca", "from xgcca.inference import tune"),
        ("xgcca_backends.rows", "import xgcca.solvers"),
        ("xgcca.core.estimator", "import cupy"),
    ],
)
def test_a_wrong_import_is_caught(module, text):
    assert len(faults(module, text)) == 1
