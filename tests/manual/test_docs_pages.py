"""The `python` blocks of every page run, in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # The padding makes a traceback show the page's own line.
        code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(code, str(page), "exec"), namespace)
    return namespace


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs(page):
    assert len(run(page)) > 2


def test_a_broken_block_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 0\n```\n```py\nnot code\n```\n```python\n1 / x\n```\n")
    with pytest.raises(ZeroDivisionError) as caught:
        run(page)
    assert caught.tb.tb_next.tb_next.tb_lineno == 8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    text = page.read_text("utf-8")
    folders = "xgcca|backends|tests|examples|docs|asv_bench"
    named = re.findall(rf"(?:`|python )((?:{folders})/[\w/.-]*)[`\s]", text)
    linked = re.findall(r"\]\(([\w/.-]+)(?:#[^)]*)?\)", text)
    absent = [name for name in named if not (ROOT / name).exists()]
    assert absent + [name for name in linked if not (page.parent / name).exists()] == []
