"""Every public name is documented, with shapes and an example that runs."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import xgcca

API_PAGES = (Path(__file__).parents[2] / "docs" / "api").glob("*.md")
SHAPE = re.compile(r"(\(|, )(n|p|H|J|p_\w+|\*\w+|\d+|(2 )?n_\w+)(,[^()]*)?\)")
# These take and give no arrays.
SHAPELESS = {"load", "save", "show_versions", "Smoothness", "Validation", "WeightDecay"}


def public_names(module, prefix=""):
    for name in module.__all__:
        if inspect.ismodule(item := getattr(module, name)):
            yield from public_names(item, f"{name}.")
        else:
            yield prefix + name, item


PUBLIC = dict(public_names(xgcca))
each_name = pytest.mark.parametrize("name", PUBLIC)


def own_members(item):
    """A class's public methods and properties, less those that scikit-learn provides."""
    bases = [base for base in getattr(item, "__mro__", ()) if base.__module__.startswith("xgcca")]
    names = {name for base in bases for name in vars(base) if not name.startswith("_")}
    members = {name: getattr(item, name, None) for name in names}
    return {
        name: member
        for name, member in members.items()
        if (inspect.isroutine(member) or isinstance(member, property))
        and not name.endswith("_request")
    }


@each_name
def test_a_docstring_gives_shapes_and_an_example(name):
    text = inspect.cleandoc(PUBLIC[name].__doc__)
    prose, _, examples = text.partition("\nExamples\n--------\n")
    assert ">>>" in examples
    assert name in SHAPELESS or SHAPE.search(prose)


def test_the_word_shape_is_no_shape():
    assert not SHAPE.search("An array of the right shape (see above).")
    assert SHAPE.search("An array of shape (n, p).")


@each_name
def test_every_argument_and_member_is_described(name):
    item = PUBLIC[name]
    arguments = [a for a in inspect.signature(item).parameters if not a.startswith("_")]
    described = inspect.isfunction(item) or hasattr(item, "fit")
    assert [a for a in arguments if described and not re.search(rf"\b{a}\b", item.__doc__)] == []
    members = own_members(item).items()
    assert [
        k for k, member in members if not inspect.getdoc(member) and k not in item.__doc__
    ] == []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.usefixtures("scratch")
@each_name
def test_the_examples_in_a_docstring_run(name):
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), []
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={}):
        runner.run(test, out=report.append)
    assert runner.tries
    assert not runner.failures, "".join(report)


def test_the_reference_lists_every_public_name():
    text = "".join(page.read_text("utf-8") for page in API_PAGES)
    assert sorted(re.findall(r"^::: xgcca\.(\w+)$", text, re.MULTILINE)) == sorted(xgcca.__all__)
