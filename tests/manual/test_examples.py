"""Each example runs, saves its figures, and finds what the manual says that it finds."""

import os
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
TUMOURS = ROOT.parent / "shared" / "reference" / "data"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def run(scratch, capsys, monkeypatch):
    """Runs an example, and returns a function from a line's opening words to its numbers."""

    def run_example(name, figures, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        saved = sorted(scratch.glob("figures/*"))
        assert [path.stem for path in saved] == figures
        assert all(plt.imread(path)[..., :3].std() > 0.05 for path in saved)
        return reader(capsys.readouterr().out)

    return run_example


def reader(output):
    def numbers(start):
        lines = re.findall(rf"^\s*{re.escape(start)}(.*)", output, re.MULTILINE)
        assert lines, f"No line starts with {start!r} in:\n{output}"
        return [float(x) for x in re.findall(r"-?\d+(?:\.\d+)?(?:e-\d+)?", " ".join(lines))]

    return numbers


def python(*arguments, cwd):
    path = os.pathsep.join([str(ROOT), str(ROOT / "backends")])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUTF8": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8")


def test_every_example_is_tested_and_listed():
    here, page = (p.read_text("utf-8") for p in (Path(__file__), ROOT / "docs" / "examples.md"))
    names = [path.name for path in EXAMPLES.glob("*.py")]
    assert names
    assert [name for name in names if f'"{name}"' not in here or f"`{name}`" not in page] == []


def test_quickstart(run):
    after = run("quickstart.py", ["quickstart", "quickstart_serology"])
    assert after("NGCANO")[0] > after("linear GCCA")[0] + 0.15
    assert 0.35 < after("MGCCA")[0] < 0.52


@pytest.mark.skipif(not find_spec("mvlearn"), reason="needs pip install --no-deps mvlearn")
def test_multiomics(run):
    after = run("multiomics.py", ["multiomics", "multiomics_heatmap"])
    assert max(after("lipid ")[0], after("all ")[0]) < 0.15 < 0.35 < after("gene ")[0] < 0.7


@pytest.mark.skipif(not TUMOURS.exists(), reason="needs the reference data")
def test_diablo(run, scratch):
    figures = [f"diablo_{name}" for name in ["circle", "circos", "heatmap", "loadings", "pairs"]]
    after = run("diablo.py", figures, TUMOURS, "tcga_train_")
    confusion = np.array([after(name)[-3:] for name in ["Basal", "Her2", "LumA"]])
    assert confusion.trace() > 0.92 * confusion.sum() == pytest.approx(0.92 * 150, abs=0.01)
    assert "ER-alpha" in (scratch / "selected_variables.csv").read_text()


def test_diablo_takes_25_lines():
    code = (EXAMPLES / "diablo.py").read_text("utf-8").split('"""')[2]
    assert len([line for line in code.splitlines() if line]) <= 25


def test_factors(run):
    after = run("factors.py", ["factors"])
    own, *others = after("component_2")
    assert min(after("component_1")) > 25
    assert own > 40 > 10 > max(others)
    assert after("factor 1")[0] > 0.3
    assert after("R² of the imputed FcR3B")[0] > 0.75


def test_mca(run):
    after = run("mca.py", ["mca"])
    assert after("vote")[0] > 0.5 > 0.1 > after("education")[0]
    assert after("1 ")[:2] == [0.494, 14.111]


def test_chemometrics(run):
    after = run("chemometrics.py", ["chemometrics"])
    assert after("Error of prediction")[0] < 3
    sample, ratio = after("Largest Q")
    assert (sample, ratio > 3) == (180, True)
    assert sum(after("Per cent of the fluorescence")) > 99


def test_brain(run):
    after = run("brain.py", ["brain"])
    assert max(after("p-values")) <= 0.01
    assert np.greater(after("held out"), [0.7, 0.3]).all()
    assert after("component 1")[1] > 0.05 > after("component 2")[1]


def test_survey(run):
    after = run("survey.py", ["survey_curves", "survey_surfaces"])
    for algorithm in ["I ", "II", "accelerated"]:
        found = np.reshape(after(f"NGCANO {algorithm}"), (2, -1))[:, :2]
        np.testing.assert_allclose(found.ravel(), after("MCA's eigenvalues"), atol=1.5e-6)


def test_raman(run):
    after = run("raman.py", ["raman"])
    unfolded, plain, smooth = after("RGCCA, unfolded"), after("MGCCA  "), after("MGCCA, smooth  ")
    assert unfolded[0] + 0.2 < plain[0] < smooth[0] - 0.05
    assert min(unfolded[1], plain[1], smooth[1]) > 0.9
    peak, true_peak = after("After 1 h the weights peak at")
    assert abs(peak - true_peak) < 50


def test_covid(run):
    after = run("covid.py", ["covid"])
    nested = after("nested")[0]
    assert 0.3 < nested < after("in training")[0]
    assert after("Permutation test")[0] == 0.002
    assert after("Among the")[1] < nested / 2


def test_omics(run):
    after = run("omics.py", ["omics"])
    assert after("sparse, nested")[0] > 0.6
    assert after("sparse, shuffled subtypes")[0] < 0.49
    assert after("the last, in training")[0] > 0.6
    true, _, false = np.sum([after(name) for name in ["gene", "protein", "metabolite"]], axis=0)
    assert true >= 10
    assert false <= true / 4


def test_large(run):
    after = run("large.py", [])
    assert after("Cell types recognised")[0] > 95
    assert after("Agreement between the halves")[0] > 0.5
    assert after("Digits recognised")[0] > 55
    assert after("Peak memory")[0] < after("200,000 rows,")[0] / 2
    assert min(after(name)[0] for name in ["sensors", "logs", "survey"]) > 0.999


def test_large_on_dask(tmp_path):
    done = python(EXAMPLES / "large.py", "files", "--dask", "--rows", 60_000, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert reader(done.stdout)("sensors")[0] > 0.999


def test_tables_and_plots_need_no_frame_library(tmp_path):
    script = """
import sys
sys.modules.update(pandas=None, polars=None, pyarrow=None)
import xgcca
blocks = xgcca.datasets.make_linear(40).blocks
search = xgcca.tune(xgcca.GCCA(2), blocks, {"tau": [0.5, 1.0]}, cv=2)
for result in search, xgcca.bootstrap(search.best_estimator_, blocks, n_resamples=5):
    print(type(result.table()).__name__)
xgcca.plot.tuning(search), xgcca.plot.circos(search), xgcca.plot.individuals(search)
for plot in xgcca.plot.residuals, xgcca.plot.heatmap, xgcca.plot.variance_explained:
    plot(search, blocks)
"""
    done = python("-c", script, cwd=tmp_path)
    assert done.stdout.split() == ["dict", "dict"]
    assert done.returncode == 0, done.stderr


def test_a_missing_extra_gives_the_install_command(tmp_path):
    script = f"""
import runpy, sys
import xgcca
assert callable(xgcca.plot.design) and "matplotlib" not in sys.modules
sys.modules["matplotlib"] = sys.modules["cupy"] = None
blocks = xgcca.datasets.make_linear().blocks
for call in [
    lambda: xgcca.plot.design(xgcca.RGCCA().fit(blocks)),
    lambda: xgcca.RGCCA(backend="cupy").fit(blocks),
    lambda: runpy.run_path({str(EXAMPLES / "quickstart.py")!r}),
]:
    try:
        call()
    except (ImportError, ValueError, SystemExit) as error:
        print(error)
"""
    done = python("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for message, extra in zip(
        done.stdout.splitlines(), ["plot", "cuda12", "examples"], strict=True
    ):
        assert f'pip install ".[{extra}]"' in message
        assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text("utf-8")
