"""What is drawn is what the model holds."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from matplotlib.markers import MarkerStyle
from numpy.testing import assert_allclose
from plot_cases import BLOCKS, DATA, FRAMES, MODEL, ROWS, bars, dots, key, ordered
from scipy.spatial import distance

import xgcca
from xgcca import plot
from xgcca_backends import to_host


def group_of_each_row(ax, scores):
    """Read off the picture, as a user would: from a dot's colour to the legend."""
    names, found = {colour: name for name, colour in key(ax).items()}, {}
    for collection in ax.collections:
        points = collection.get_offsets()
        colours = np.broadcast_to(collection.get_facecolors(), (len(points), 4))
        found |= {x: names[tuple(c[:3])] for (x, _), c in zip(points, colours, strict=True)}
    return [found[x] for x in np.asarray(scores)[:, 0]]


def test_individuals_are_the_scores():
    first, _, third = MODEL.scores_.values()
    assert_allclose(dots(plot.individuals(MODEL)), ordered(first))
    assert_allclose(
        dots(plot.individuals(MODEL, block=-1, components=(2, 1))), ordered(third[:, ::-1])
    )
    pair = plot.individuals(MODEL, block=("block_3", 0), components=2)
    assert_allclose(dots(pair), ordered(np.c_[third[:, 1], first[:, 1]]))
    new = plot.individuals(MODEL, data={"block_3": BLOCKS["block_3"][:9]})
    assert_allclose(dots(new), ordered(third[:9]))


def test_the_default_view_is_the_common_one():
    common, joined = xgcca.GCCA(2).fit(BLOCKS), xgcca.RGCCA(2, superblock=True).fit(BLOCKS)
    assert_allclose(dots(plot.individuals(common)), ordered(xgcca.common_scores(common)))
    assert_allclose(dots(plot.individuals(joined)), ordered(joined.scores_["superblock"]))


@pytest.mark.parametrize(
    "convert",
    [list, np.array, pd.Series, pd.Categorical, pl.Series, xr.DataArray],
    ids=lambda convert: convert.__module__ + convert.__name__,
)
def test_each_row_has_the_colour_of_its_group(convert):
    groups = np.random.default_rng(0).choice(["z", "a", "_m"], 60).tolist()
    ax = plot.individuals(MODEL, convert(groups))
    assert group_of_each_row(ax, MODEL.scores_["block_1"]) == groups


def test_colours_are_matched_by_label_and_may_be_missing():
    model = xgcca.RGCCA(2).fit(FRAMES)
    order = pd.CategoricalDtype(["low", "unused", "high"], ordered=True)
    groups = pd.Series(["high", "low", None] * 20, ROWS, order)
    ax = plot.individuals(model, groups.sample(frac=1, random_state=0))
    assert group_of_each_row(ax, model.scores_["block_1"]) == ["high", "low", "(missing)"] * 20
    assert list(key(ax)) == ["low", "high", "(missing)"]
    with pytest.raises(ValueError, match="no value for the rows 'row 0'"):
        plot.individuals(model, groups[1:])


def test_colours_skip_dropped_rows():
    gappy = BLOCKS | {"block_2": np.where(np.arange(60)[:, None] == 4, np.nan, BLOCKS["block_2"])}
    model, groups = xgcca.RGCCA(2, missing="drop").fit(gappy), np.arange(60) % 3
    drawn = group_of_each_row(plot.individuals(model, groups), model.scores_["block_1"])
    assert drawn == [str(group) for group in np.delete(groups, 4)]


def test_a_second_grouping_sets_the_marker():
    colours, shapes = np.arange(60) % 2, np.array(["a", "b", "c"]).repeat(20)
    ax, scores = plot.individuals(MODEL, colours, marker=shapes), MODEL.scores_["block_1"]
    assert group_of_each_row(ax, scores) == list(map(str, colours))
    legend = ax.get_legend()
    handles = {t.get_text(): h for t, h in zip(legend.texts, legend.legend_handles, strict=True)}
    for name, drawn in zip("abc", ax.collections, strict=True):
        assert_allclose(ordered(drawn.get_offsets()), ordered(scores[shapes == name]))
        style = MarkerStyle(handles[name].get_marker())
        expected = style.get_path().transformed(style.get_transform())
        assert_allclose(drawn.get_paths()[0].vertices, expected.vertices)


def test_an_ellipse_holds_its_share_of_a_normal_group():
    blocks, groups = xgcca.datasets.make_linear(4000, (3, 3)).blocks, np.arange(4000) % 2
    model = xgcca.RGCCA(2).fit({k: x + 3 * groups[:, None] for k, x in blocks.items()})
    for group, ring in enumerate(plot.individuals(model, groups, ellipse=0.8).patches):
        inside = ring.get_path().contains_points(model.scores_["block_1"][groups == group])
        assert inside.mean() == pytest.approx(0.8, abs=0.03)
    assert group == 1
    assert not plot.individuals(model, groups, ellipse=None).patches


def test_the_axes_give_the_variance_explained():
    share = MODEL.explained_variance_["block_1"][1]
    assert plot.individuals(MODEL).get_ylabel() == f"block_1, component 2 ({share:.1%})"
    model = xgcca.GCCA(2).fit(BLOCKS)
    share = np.mean(np.vstack(list(model.loadings_.values()))[:, 0] ** 2)
    assert plot.individuals(model).get_xlabel() == f"component 1 ({share:.1%})"


@pytest.mark.parametrize("count", [7, 20])
def test_groups_have_distinct_colours(count):
    tints = np.array(
        list(key(plot.individuals(MODEL, (np.arange(60) % count).astype(str))).values())
    )
    assert len(tints) == count
    assert distance.pdist(tints).min() > 0.2


def test_the_circle_shows_the_selected_variables_past_a_cutoff():
    model = xgcca.RGCCA(2, n_nonzero=2).fit(FRAMES)
    loadings = pd.concat(model.loadings_.values())[pd.concat(model.weights_.values()).any(axis=1)]
    assert_allclose(
        np.unique(dots(plot.correlation_circle(model)), axis=0), np.unique(loadings, axis=0)
    )
    radii = np.hypot(*loadings.T.to_numpy())
    ax = plot.correlation_circle(model, cutoff=radii.mean())
    assert {note.get_text() for note in ax.texts} == set(loadings.index[radii >= radii.mean()])


@pytest.mark.parametrize("function", [plot.loadings, plot.weights])
def test_bars_take_the_colour_of_the_highest_class(function):
    classes = pd.Series(np.random.default_rng(0).choice([*"abc"], 60), ROWS)
    ax = function(xgcca.RGCCA().fit(FRAMES), color=classes[::-1], data=FRAMES)
    highest = pd.concat(FRAMES.values(), axis=1).groupby(classes).mean().idxmax()
    expected = [key(ax)[highest[name]] for name in bars(ax)]
    assert [bar.get_facecolor()[:3] for bar in ax.patches] == expected


def test_amounts_get_a_colour_bar():
    ax = plot.individuals(MODEL, DATA.latent[:, 0])
    (drawn,) = ax.collections
    expected = np.c_[MODEL.scores_["block_1"], DATA.latent[:, 0]]
    assert_allclose(ordered(np.c_[drawn.get_offsets(), drawn.get_array()]), ordered(expected))
    assert drawn.colorbar is not None


def test_one_component_shows_the_medians_of_groups():
    high, scores = DATA.latent[:, 0] > 0, MODEL.scores_["block_1"][:, 0]
    ax = plot.individuals(MODEL, high, components=1)
    medians = [line.get_segments()[0][0, 0] for line in ax.collections[:2]]
    assert_allclose(medians, [np.median(scores[~high]), np.median(scores[high])])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["False", "True"]


def test_the_circle_shows_correlations_with_the_superblock():
    model = xgcca.RGCCA(2, superblock=True).fit(FRAMES)
    table = pd.concat([*FRAMES.values(), model.scores_["superblock"]], axis=1).corr().iloc[:-2, -2:]
    ax = plot.correlation_circle(model, "superblock", top=4)
    assert_allclose(np.unique(dots(ax), axis=0), np.unique(table, axis=0))
    assert {note.get_text() for note in ax.texts} == set((table**2).sum(axis=1).nlargest(4).index)
    for note in ax.texts:
        assert_allclose(note.xy, table.loc[note.get_text()])


def test_a_biplots_arrows_are_correlations():
    ax, scores = plot.biplot(MODEL, block=1), MODEL.scores_["block_2"]
    rows, arrows = ax.collections
    assert_allclose(ordered(rows.get_offsets()), ordered(scores / scores.std(axis=0)))
    correlations = np.corrcoef(BLOCKS["block_2"].T, scores.T)[:4, 4:]
    radius = ax.lines[-1].get_xdata().max()
    assert_allclose(ordered(np.c_[arrows.U, arrows.V] / radius), ordered(correlations))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: xr.DataArray(frame, dims=["row", "variable"]),
    ],
    ids=["pandas", "polars", "xarray"],
)
def test_bars_carry_the_datas_labels(convert):
    model = xgcca.RGCCA(2).fit({name: convert(frame) for name, frame in FRAMES.items()})
    names = [name for frame in FRAMES.values() for name in frame]
    values = pd.Series(np.vstack(list(MODEL.loadings_.values()))[:, 1], names)
    expected = values[values.abs().nlargest(7).index]
    drawn = bars(plot.loadings(model, component=2, top=7))
    assert list(drawn) == list(expected.index)
    assert_allclose(list(drawn.values()), expected)
    assert_allclose(dots(plot.individuals(model)), ordered(MODEL.scores_["block_1"]))


def test_blocks_share_the_bars_of_weights_without_zeros_or_the_response():
    model = xgcca.RGCCA(n_nonzero=[5, 1, 5]).fit(list(BLOCKS.values()), DATA.latent[:, 0])
    expected = {
        f"block {j} [{column}]": model.weights_[j][column, 0]
        for j, count in enumerate([3, 1, 3])
        for column in np.argsort(-abs(model.weights_[j][:, 0]))[:count]
    }
    assert list(bars(plot.weights(model, top=7)).items()) == list(expected.items())


def test_explained_variance():
    shares = 100 * np.array(list(MODEL.added_explained_variance_.values()))
    ends = [bar.get_x() + bar.get_width() for bar in plot.explained_variance(MODEL).patches]
    assert_allclose(ends, shares.cumsum(axis=1).ravel())
    common = xgcca.GCCA(3).fit(BLOCKS)
    assert_allclose(plot.explained_variance(common).containers[0].datavalues, common.eigenvalues_)


def test_the_scree_fills_its_axes_and_the_response_has_no_bar():
    model = xgcca.GCCA(2).fit(list(np.random.default_rng(0).normal(size=(30, 60))))
    assert plot.explained_variance(model).get_ylim()[1] < 1.2 * model.eigenvalues_[0] < 0.5
    ax = plot.explained_variance(xgcca.RGCCA().fit(BLOCKS, DATA.latent[:, 0]))
    assert [label.get_text() for label in ax.get_yticklabels()] == list(BLOCKS)


def test_the_design_joins_connected_blocks():
    ax = plot.design(xgcca.RGCCA(connection=[[0, 2, 0], [2, 0, 1], [0, 1, 0]]).fit(BLOCKS))
    names = {note.get_position(): note.get_text()[:7] for note in ax.texts}
    widths = {tuple(names[tuple(p)] for p in line.get_xydata()): line.get_lw() for line in ax.lines}
    assert list(widths) == [("block_1", "block_2"), ("block_2", "block_3")]
    assert widths["block_1", "block_2"] > widths["block_2", "block_3"]
    assert len(plot.design(xgcca.GCCA(block_weights=[1, 0, 2]).fit(BLOCKS)).lines) == 2


def test_convergence():
    for line, history in zip(plot.convergence(MODEL).lines, MODEL.history_, strict=True):
        assert_allclose(line.get_ydata(), 1 - history / history[-1], atol=1e-14)
    network = xgcca.NGCANO(hidden=2, penalty=1e-2).fit(BLOCKS)
    assert_allclose(plot.convergence(network).lines[0].get_ydata(), network.history_)


def tensors(*coordinates):
    shapes = [(len(along), 3) for along in coordinates]
    blocks = xgcca.datasets.make_multiway(50, shapes).blocks
    return {
        name: xr.DataArray(x, dims=["row", "time", "site"], coords={"time": along})
        for (name, x), along in zip(blocks.items(), coordinates, strict=True)
    }


def test_factors_follow_their_coordinates():
    model = xgcca.MGCCA(2, rank={"block_2": 2}).fit(tensors([0.5, 4.0, 2.0], [1, 2, 3, 9]))
    _, first, *terms = plot.factors(model, "time", component=2).lines
    expected = model.factors_["block_1"]["time"].sortby("time")
    assert_allclose(first.get_xydata(), np.c_[expected.time, expected[:, 1]])
    assert_allclose(
        [term.get_ydata() for term in terms], model.factors_["block_2"]["time"][:, 2:].T
    )


def test_named_coordinates_are_matched_between_blocks():
    model = xgcca.MGCCA().fit(tensors(["a", "b", "c"], ["c", "d", "a"]))
    ax = plot.factors(model, 1)
    ticks = [label.get_text() for label in ax.get_xticklabels()]
    for line, modes in zip(ax.lines[1:], model.factors_.values(), strict=True):
        drawn = {ticks[round(x)]: y for x, y in line.get_xydata()}
        assert drawn == modes["time"][:, 0].to_series().to_dict()


@pytest.fixture(scope="module")
def survey():
    one, two, three, four = xgcca.datasets.make_survey(300, (3, 3, 4, 3)).blocks.values()
    named = pd.DataFrame({"colour": np.array(["red", "green", "blue"])[four[:, 0].astype(int) - 1]})
    blocks = {"pair": np.hstack([one, two]), "coded": three, "named": named}
    return xgcca.NGCANO(penalty=1e-4).fit(blocks), blocks


def test_curves_pass_through_the_categories_scores(survey):
    model, blocks = survey
    curve, marks = plot.output_activations(model, "coded", component=2).lines
    expected = np.c_[blocks["coded"], np.asarray(model.scores_["coded"])[:, 1]]
    assert_allclose(marks.get_xydata(), np.unique(expected.round(10), axis=0), atol=1e-9)
    assert_allclose(np.interp(marks.get_xdata(), *curve.get_data()), marks.get_ydata())

    ax = plot.output_activations(model, "named", component=1)
    means = model.scores_["named"].groupby(blocks["named"]["colour"]).mean()
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert_allclose(ax.lines[1].get_ydata(), means.loc[labels, "component_1"])


def test_hidden_curves_are_sigmoids(survey):
    network = survey[0].networks_["coded"]
    x, y = plot.hidden_activations(survey[0], "coded", unit=3).lines[0].get_data()
    drive = network.inputs(x) @ network.weights[0] + network.biases[0]
    assert_allclose(y, 1 / (1 + np.exp(-drive[:, 2])))


def test_a_surface_marks_the_pairs_of_categories(survey):
    model, blocks = survey
    marks = plot.output_activations(model, "pair").lines[0]
    expected = np.c_[blocks["pair"], np.asarray(model.scores_["pair"])[:, 0]]
    assert_allclose(
        np.transpose(marks.get_data_3d()), np.unique(expected.round(10), axis=0), atol=1e-9
    )


def test_contours_keep_their_axes_apart():
    x = np.random.default_rng(0).uniform([0, 10], [1, 20], (200, 2))
    model = xgcca.NGCANO(1, hidden=(), penalty=0).fit([x, x[:, 1:] + 0.1 * np.sin(99 * x[:, :1])])
    ax = plot.output_activations(model, 0, (1, 0), ax=plt.subplots()[1])
    band = ax.collections[0].get_paths()[5].vertices
    assert 10 < band[:, 0].min() < band[:, 0].max() < band[:, 0].min() + 2
    assert np.ptp(band[:, 1]) > 0.9


def test_bars_show_a_bootstraps_intervals():
    noisy = BLOCKS | {
        "block_1": np.c_[BLOCKS["block_1"], np.random.default_rng(1).normal(size=(60, 5))]
    }
    draws = xgcca.bootstrap(xgcca.RGCCA(), noisy, n_resamples=100, level=0.9, random_state=0)
    ax, own = plot.weights(draws, 0), draws.weights["block_1"]
    rows = list(map(int, bars(ax)))
    assert_allclose(list(bars(ax).values()), own.estimate[rows, 0])
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, np.c_[own.lower[rows], own.upper[rows]])
    pale = [bar.get_facecolor()[3] < 1 for bar in ax.patches]
    assert pale == (own.adjusted_pvalues[rows, 0] > 0.1).tolist()
    assert 0 < sum(pale) < len(pale)


def band_of(collection):
    vertices = pd.DataFrame(collection.get_paths()[0].vertices)
    return vertices.groupby(0)[1].agg(["min", "max"])


def test_factors_and_curves_show_a_bootstraps_bands():
    draws = xgcca.bootstrap(
        xgcca.MGCCA(), tensors([1, 2, 3], [1, 2]), n_resamples=20, random_state=0
    )
    own = draws.factors["block_1"]["time"]
    assert_allclose(band_of(plot.factors(draws).collections[0]), np.c_[own.lower, own.upper])

    model = xgcca.NGCANO(hidden=2, penalty=1e-2)
    draws = xgcca.bootstrap(model, BLOCKS, n_resamples=4, random_state=0)
    own, ax = draws.curves["block_2"], plot.output_activations(draws, "block_2", 3, component=2)
    assert_allclose(band_of(ax.collections[0]), np.c_[own.lower[3, :, 1], own.upper[3, :, 1]])
    assert_allclose(ax.lines[0].get_xdata(), draws.curve_inputs["block_2"][3])


def test_tuning_draws_a_curve_for_each_other_setting():
    grid = {"tau": {"block_1": [1.0, 0.01, 0.1]}, "scheme": ["horst", "centroid"]}
    search = xgcca.tune(xgcca.RGCCA(), BLOCKS, grid)
    ax, table = plot.tuning(search), search.table().sort_values("tau[block_1]")
    *curves, star = ax.lines
    for curve, scheme in zip(curves, key(ax), strict=True):
        assert_allclose(
            curve.get_xydata(), table[table.scheme == scheme][["tau[block_1]", "score"]]
        )
    assert_allclose(star.get_xydata(), table[table.best][["tau[block_1]", "score"]])
    assert ax.get_xscale() == "log"
    ticks = plot.tuning(search, "scheme").get_xticklabels()
    assert [label.get_text() for label in ticks] == grid["scheme"]


def test_the_null_holds_every_permutation():
    test = xgcca.permutation_test(xgcca.RGCCA(2), BLOCKS, n_permutations=49, random_state=0)
    ax = plot.permutation_null(test, 2)
    *permuted, flipped = ax.patches
    heights, edges, _ = flipped.get_data()
    assert heights.tolist() == np.histogram(test.flipped_statistics[:, 1], edges)[0].tolist()
    counts = np.histogram(test.null_statistics[:, 1], edges)[0]
    assert [bar.get_height() for bar in permuted] == counts.tolist()
    assert counts.sum() == 49
    assert ax.lines[0].get_xdata()[0] == test.statistics[1]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, xr.DataArray])
def test_stability(convert):
    blocks = {name: convert(frame.reset_index(drop=True)) for name, frame in FRAMES.items()}
    selection = xgcca.stability_selection(xgcca.RGCCA(n_nonzero=2), blocks, random_state=0)
    ax, table = plot.stability(selection), selection.table().set_index("variable")
    drawn = bars(ax)
    assert drawn == table.frequency[table.frequency > 0].to_dict()
    assert [bar.get_facecolor()[3] == 1 for bar in ax.patches] == table.selected[
        list(drawn)
    ].tolist()


def test_a_search_over_a_classifier_stands_for_its_model():
    classifier = xgcca.MultiblockClassifier(xgcca.RGCCA(2))
    search = xgcca.tune(classifier, BLOCKS, {"tau": [0.5, 1.0]}, DATA.latent[:, 0] > 0)
    scores = search.best_estimator_.model_.scores_["block_1"]
    assert_allclose(dots(plot.individuals(search)), ordered(scores))
    ax = plot.tuning(search)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("tau", "held-out accuracy")


def test_a_crowded_sequential_search_shows_each_components_best():
    grid = {"n_nonzero": {"block_1": [1, 2, 3, 4], "block_2": [1, 2, 3], "block_3": [1, 2]}}
    search = xgcca.tune(xgcca.RGCCA(2), BLOCKS, grid, sequential=True, cv=2)
    (*curves, stars), table = plot.tuning(search).lines, search.table()
    best = table.groupby(["component", "n_nonzero[block_1]"]).score.max().unstack()
    assert_allclose([curve.get_ydata() for curve in curves], best)
    assert_allclose(stars.get_ydata(), best.max(axis=1))


def test_results_of_any_backend_are_drawn(backend):
    data = xgcca.datasets.make_multiway(40, [(4, 3), (5,), (2,)])
    blocks = [backend.asarray(x) for x in data.blocks.values()]
    model, color = xgcca.MGCCA(2).fit(blocks), backend.asarray(data.latent[:, 0])
    assert_allclose(dots(plot.individuals(model, color)), ordered(to_host(model.scores_[0])))
    assert_allclose(plot.factors(model).lines[1].get_ydata(), to_host(model.factors_[0][0])[:, 0])
    network = xgcca.NGCANO(hidden=2, penalty=1e-2).fit(blocks[1:])
    common = [plot.biplot, plot.convergence, plot.correlation_circle, plot.design]
    for function in [*common, plot.explained_variance, plot.loadings]:
        assert function(model).has_data()
        assert function(network).has_data()
    assert plot.output_activations(network).has_data()
    draws = xgcca.bootstrap(model, blocks, n_resamples=4, random_state=0)
    assert plot.factors(draws).has_data()
    assert plot.weights(draws).has_data()
    assert plot.stability(xgcca.stability_selection(model, blocks, n_resamples=4)).has_data()
