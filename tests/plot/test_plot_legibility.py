"""Odd labels, large models, the user's own axes, and mistakes."""

import io
from itertools import combinations
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.text import Text
from sklearn.exceptions import NotFittedError

import xgcca
from xgcca import plot

pytestmark = pytest.mark.filterwarnings("error")

ODD = r"_$\é^$<b>"
BLOCKS = xgcca.datasets.make_linear(50, (3, 3)).blocks
MODEL = xgcca.RGCCA(2).fit(BLOCKS)


@pytest.fixture(scope="module")
def calls():
    """For every function: its arguments, in which each name of the user's is odd."""
    frames = {
        f"{ODD}{j}": pd.DataFrame(x).add_prefix(f"{ODD}{j}") for j, x in enumerate(BLOCKS.values())
    }
    groups = pd.Series([ODD, "b"] * 25, name=ODD)
    model = xgcca.RGCCA(2).fit(frames)
    network = xgcca.NGCANO(hidden=2, penalty=1e-2).fit(frames | {"answers": groups.to_frame()})
    tensor = xr.DataArray(
        np.stack(list(BLOCKS.values()), 1), dims=["row", ODD, "v"], coords={ODD: [ODD, "b"]}
    )
    multiway, answers = xgcca.MGCCA().fit([tensor, BLOCKS["block_1"]]), {"answers": groups}
    return {
        "categories": (network, frames | answers),
        "circos": (model,),
        "heatmap": (model, frames, groups),
        "landscape": (multiway,),
        "network": (model,),
        "pairs": (model, groups),
        "residuals": (model, frames),
        "variance_explained": (model, frames),
        "biplot": (model, groups),
        "convergence": (model,),
        "correlation_circle": (model,),
        "design": (model,),
        "explained_variance": (model,),
        "factors": (multiway, ODD),
        "hidden_activations": (network, 0, (0, 1)),
        "individuals": (model, groups),
        "loadings": (model,),
        "output_activations": (network, "answers"),
        "permutation_null": (xgcca.permutation_test(model, frames, n_permutations=9),),
        "stability": (xgcca.stability_selection(model, frames, n_resamples=5),),
        "tuning": (xgcca.tune(model, frames, {"tau": {f"{ODD}0": [0, 1], f"{ODD}1": [0, 1]}}),),
        "weights": (model,),
    }


@pytest.mark.parametrize("name", plot.__all__)
def test_text_stays_text_on_the_users_axes(name, calls):
    figure, ax = plt.subplots(layout="constrained")
    assert getattr(plot, name)(*calls[name], ax=ax) is ax
    assert plt.get_fignums() == [figure.number]
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    shown = [node.text or "" for node in ElementTree.XML(svg.getvalue()).findall(".//{*}text")]
    odd = [text for text in shown if "é" in text]
    assert all(ODD in text for text in odd)
    assert odd or name in ("convergence", "permutation_null")


def assert_legible(ax, texts):
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in texts if text.get_visible()]
    assert boxes
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    page = ax.figure.bbox.padded(1)
    assert all(page.contains(*box.min) and page.contains(*box.max) for box in boxes)


def test_twenty_thousand_variables():
    blocks = xgcca.datasets.make_linear(30, (20_000, 40), n_informative=300).blocks
    long = "a name that goes on and on, far past any margin "
    model = xgcca.RGCCA(2).fit({k: pd.DataFrame(x).add_prefix("gene ") for k, x in blocks.items()})
    for function in (plot.correlation_circle, plot.biplot):
        ax = function(model, top=25)
        assert_legible(ax, ax.texts)
        assert sum(text.get_visible() for text in ax.texts) > 15
    ax = plot.network(model)
    assert_legible(ax, ax.texts)
    assert sum(text.get_visible() for text in ax.texts) > 0.9 * len(ax.texts)
    assert len(plot.circos(model, 0.5).texts) <= 100
    ax = plot.heatmap(model, blocks)
    assert_legible(ax, [*ax.get_yticklabels(), *ax.get_legend().texts])
    assert len(ax.get_yticklabels()) == 70
    model = xgcca.RGCCA().fit({k: pd.DataFrame(x).add_prefix(long) for k, x in blocks.items()})
    for top in (20, 300):
        ax = plot.weights(model, top=top)
        assert len(ax.patches) == top
        assert_legible(ax, ax.get_yticklabels())


def test_labels_move_apart_when_the_axes_shrink():
    model = xgcca.GCCA(2).fit(xgcca.datasets.make_linear(50, (20, 20)).blocks)
    ax = plot.correlation_circle(model, top=30)
    ax.figure.set_size_inches(4.5, 3.5)
    assert_legible(ax, ax.texts)


def test_the_largest_of_many_factors_are_named():
    tensor, other = xgcca.datasets.make_multiway(20, [(20_000, 2), (3,)]).blocks.values()
    genes = {"gene": [f"g{number}" for number in range(20_000)]}
    model = xgcca.MGCCA().fit([xr.DataArray(tensor, genes, ["row", "gene", "time"]), other])
    ax, factor = plot.factors(model), model.factors_[0]["gene"][:, 0].to_series()
    named = {note.get_text(): note.xy[1] for note in ax.texts}
    assert named == factor[factor.abs().nlargest(10).index].to_dict()
    assert_legible(ax, ax.texts)


def test_many_blocks():
    model = xgcca.RGCCA(2).fit(xgcca.datasets.make_linear(30, (2,) * 60).blocks)
    ax = plot.explained_variance(model)
    assert_legible(ax, ax.get_yticklabels())
    ax = plot.correlation_circle(model)
    assert_legible(ax, [*ax.texts, *ax.get_legend().texts])
    assert ax.get_legend().get_title().get_text() == "20 of 60"


def test_many_rows_are_sampled_and_the_plot_says_so():
    ax = plot.individuals(xgcca.GCCA(2).fit(xgcca.datasets.make_linear(60_000, (2, 2)).blocks))
    assert len(ax.collections[0].get_offsets()) == 50_000
    assert ax.get_title("right") == "50,000 of 60,000 rows"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.weights(xgcca.RGCCA()), NotFittedError, "not fitted"),
        (lambda: plot.weights(BLOCKS), TypeError, "needs an RGCCA"),
        (lambda: plot.factors(MODEL), TypeError, "factors_, which RGCCA does not have"),
        (lambda: plot.output_activations(MODEL), TypeError, "networks_"),
        (lambda: plot.tuning(MODEL), TypeError, "result of tune"),
        (lambda: plot.stability(MODEL), TypeError, "result of stability_selection"),
        (lambda: plot.permutation_null(MODEL), TypeError, "result of permutation_test"),
        (lambda: plot.weights(MODEL, "genes"), ValueError, "no block 'genes' among 'block_1'"),
        (lambda: plot.weights(MODEL, component=0), ValueError, "count from 1"),
        (lambda: plot.weights(MODEL, top=-1), ValueError, "top must be"),
        (lambda: plot.biplot(MODEL, components=(1, 3)), ValueError, "3 in block_1, which has 2"),
        (lambda: plot.correlation_circle(MODEL, components=1), ValueError, "a pair"),
        (lambda: plot.individuals(MODEL, [1, 2]), ValueError, "each of the 50 rows"),
        (lambda: plot.individuals(MODEL, block=(0, 1), components=(1, 2)), ValueError, "up to two"),
        (
            lambda: plot.individuals(MODEL, block=0, data=[None, BLOCKS["block_2"]]),
            ValueError,
            "no scores",
        ),
        (lambda: plot.individuals(MODEL, marker=np.arange(50)), ValueError, "50 groups"),
        (lambda: plot.loadings(MODEL, color=np.arange(50) % 2), TypeError, "needs the blocks"),
        (lambda: plot.heatmap(MODEL, BLOCKS, np.arange(50) / 2), ValueError, "not amounts"),
        (lambda: plot.circos(MODEL, 1.0), ValueError, "The strongest has 0."),
        (lambda: plot.network(MODEL, block=0), ValueError, "two blocks"),
        (lambda: plot.network(MODEL, top=301), ValueError, "at most 300"),
        (lambda: plot.heatmap(MODEL, BLOCKS, top=1001), ValueError, "at most 1000"),
        (lambda: plot.pairs(MODEL, block=0), ValueError, "2 to 8 blocks, not 1"),
        (lambda: plot.landscape(MODEL), ValueError, "needs a tensor block"),
        (lambda: plot.categories(MODEL, BLOCKS), ValueError, "no categorical column"),
        (lambda: plot.factors(xgcca.MGCCA().fit(BLOCKS), 2), ValueError, "No tensor block"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_figure(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert plt.get_fignums() == []
