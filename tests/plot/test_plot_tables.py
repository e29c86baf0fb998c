"""What is drawn is what the public tables hold."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose
from plot_cases import BLOCKS, DATA, FRAMES, MODEL, ROWS, dots, key, ordered

import xgcca
from xgcca import plot

SPARSE = xgcca.RGCCA(2, n_nonzero=3).fit(FRAMES)


@pytest.mark.parametrize("function", [plot.circos, plot.network])
@pytest.mark.parametrize("top", [60, 5])
def test_links_join_the_named_variables_in_the_colour_of_their_sign(function, top):
    ax = function(SPARSE, 0.4, top=top)
    names = [note.get_text() for note in ax.texts]
    places = np.array([getattr(note, "xy", note.get_position()) for note in ax.texts])
    if function is plot.circos:
        places /= np.hypot(*places.T)[:, None]
    lines, drawn = ax.collections[0], {}
    for path, colour in zip(lines.get_segments(), lines.get_colors(), strict=True):
        ends = tuple(names[np.hypot(*(places - end).T).argmin()] for end in path[[0, -1]])
        drawn[ends] = tuple(colour[:3]) == to_rgb(ax.get_legend().legend_handles[-2].get_color())
    edges = xgcca.similarity(SPARSE).edges(0.4)
    assert len(drawn) == len(edges) if top == 60 else 0 < len(drawn) < len(edges)
    assert len(names) <= top
    edges = edges[: len(drawn)]
    assert drawn == {(e.variable, e.other_variable): e.similarity > 0 for e in edges.itertuples()}
    cutoff = float(ax.get_legend().texts[-2].get_text()[2:])
    assert cutoff == 0.4 if top == 60 else 0 <= edges.similarity.abs().min() - cutoff < 0.01


def test_the_heat_map_keeps_each_cell_with_its_variable_and_its_class():
    classes = pd.Series(np.where(DATA.latent[:, 0] > 0, "high", "low"), ROWS)
    some = {name: frame[:40] for name, frame in FRAMES.items()}
    ax = plot.heatmap(SPARSE, some, classes)
    across, down = (
        [t.get_text() for t in own] for own in (ax.get_xticklabels(), ax.get_yticklabels())
    )
    expected = xgcca.selected_values(SPARSE, some)
    assert (sorted(across), sorted(down)) == (sorted(expected.index), sorted(expected))
    assert_allclose(ax.images[0].get_array(), expected.loc[across, down].T)
    blocks, groups = (child.images[0].get_array() for child in ax.child_axes if child.images)
    assert_allclose(blocks[:, 0, :3], [key(ax)[name[:7]] for name in down])
    assert_allclose(groups[0, :, :3], [key(ax)[name] for name in classes[across]])
    # Clustering puts like rows side by side.
    assert (classes[across] != classes[across].shift()).sum() < 12


def test_pairs_show_scores_below_and_correlations_above():
    panels = np.reshape(plot.pairs(MODEL, component=2).child_axes, (3, 3))
    first, _, third = (scores[:, 1] for scores in MODEL.scores_.values())
    assert_allclose(dots(panels[2, 0]), ordered(np.c_[first, third]))
    assert panels[0, 2].texts[0].get_text() == f"r = {np.corrcoef(first, third)[0, 1]:.2f}"
    assert panels[1, 0].get_ylim() == panels[2, 1].get_xlim()


@pytest.mark.parametrize("n_items", [3, 9])
def test_the_category_map_holds_the_coordinates(n_items):
    items = xgcca.datasets.make_survey(200, (3,) * (n_items + 1)).blocks
    extra = pd.Series(items.pop("item_1")[:, 0].astype(int), name="extra", dtype="category")
    model = xgcca.GCCA(3, levels="nominal").fit(items)
    ax = plot.categories(model, items, supplementary=extra, components=(3, 1), top=30)
    table, outside = (
        xgcca.categories(model, items),
        xgcca.describe(model, extra).dropna(subset="mean"),
    )
    outside = outside.rename(columns={"variable": "item", "mean": "coordinate"})
    places = pd.concat([table, outside]).pivot(
        index=["item", "category"], columns="component", values="coordinate"
    )
    expected = {f"{item}: {answer}": (row[3], row[1]) for (item, answer), row in places.iterrows()}
    assert {note.get_text(): tuple(note.xy) for note in ax.texts} == expected
    assert ax.get_ylabel() == f"component 1 ({xgcca.inertia(model).percent[0]:.1f}%)"


def test_variance_explained_is_the_table_in_per_cent():
    image = plot.variance_explained(MODEL, BLOCKS).images[0]
    assert_allclose(image.get_array(), 100 * xgcca.variance_explained(MODEL, BLOCKS))


def test_residuals_name_the_rows_beyond_a_limit():
    result = xgcca.residuals(SPARSE, FRAMES, level=0.9)
    table = result.table().query("block == 'block_2'")
    ax = plot.residuals(result, block="block_2", top=60)
    assert_allclose(dots(ax), ordered(table[["t2", "q"]]))
    assert {note.get_text() for note in ax.texts} == set(table.row[table.outlier]) != set()
    assert ax.lines[0].get_xdata()[0] == result.t2_limit["block_2"]
    assert ax.lines[1].get_ydata()[0] == result.q_limit["block_2"]


def test_a_landscape_is_a_cut_through_the_weights_or_a_row():
    data = xgcca.datasets.make_multiway(30, [(4, 3, 2)])
    along = {"row": ROWS[:30], "nm": [9, 7, 4, 1], "site": [*"abc"], "hour": [1, 0]}
    cube = xr.DataArray(data.blocks["block_1"], along)
    model = xgcca.MGCCA(2).fit({"cube": cube}, data.latent[:, 0])
    weights = model.weights_["cube"].sel(component="component_2").sortby("nm")
    hour = int(abs(weights).max(["nm", "site"]).idxmax())
    ax = plot.landscape(model, component=2)
    assert_allclose(ax.collections[0].get_array(), weights.sel(hour=hour).T)
    assert ax.get_title() == f"cube, component 2, hour = {hour}"
    settings = {"data": {"cube": cube}, "row": "row 7", "modes": ("site", 1), "at": {"hour": 0}}
    expected = cube.sel(row="row 7", hour=0).sortby("nm")
    assert_allclose(plot.landscape(model, **settings).collections[0].get_array(), expected)
    assert (
        plot.landscape(model, ax=plt.figure().add_subplot(projection="3d")).get_zlabel() == "weight"
    )
