import io
from functools import cache
from itertools import combinations

import dendropy
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from sklearn.exceptions import NotFittedError

import dendropy_diversification as dd
from dendropy_diversification.plot.timescale import _Strip
from tests import awkward_trees
from tests.inference.cases import CASES

HOSTILE = ["$x^", "$\\frac{$", "<script>alert(1)</script>", "a\nb\x00", "x" * 300]
QUICK = {"min_ess": 40, "max_rhat": 1.2, "random_state": 1, "n_jobs": 1}


def newick(text):
    return dendropy.Tree.get(data=text, schema="newick")


def small_tree(seed=1):
    truth = {"lambda0": 0.3, "sigma": 0.3, "alpha": 0.9, "epsilon": 0.1}
    return dd.simulate_clads(n_tips=20, random_state=seed, **truth)


@cache
def clads_fit():
    tree = small_tree().reconstructed
    for leaf, label in zip(tree.leaf_node_iter(), HOSTILE, strict=False):
        leaf.taxon.label = label
    return dd.ClaDSEstimator(**QUICK).fit(tree, 0.8)


@cache
def two_tip_fit():
    return dd.ClaDSEstimator(model="yule", **QUICK).fit(newick("(A:1,B:1);"))


@cache
def set_fit():
    trees = ["(((A:1,B:1):1,C:2):1,D:3);", "(((A:1,C:1):2,B:3):1,D:4);", "((A:1,B:9):1,C:2);"]
    with pytest.warns(UserWarning, match="left out"):
        return dd.ClaDSEstimator(model="clads0", **QUICK).fit(list(map(newick, trees)))


@cache
def fossil_fit():
    record = dd.simulate_fossils(0.1, 0.1, 0.5, start_age=30, kappa=10, random_state=1).record
    rows = record.occurrences
    rows = rows.replace({"taxon": dict(zip(rows["taxon"].unique(), HOSTILE[:3], strict=False))})
    return dd.FBDRangeEstimator(intervals=[20, 10], **QUICK).fit(rows)


@cache
def fossil_tree_fit():
    tree = newick("(((A:1,B:2):1,C:1.5):1,D:4):1;")
    return dd.FBDRangeEstimator(intervals=None, **QUICK).fit(tree, end_age=66)


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def labelled(ax, label):
    handles, labels = ax.get_legend_handles_labels()
    return handles[labels.index(label)]


def branches(ax):
    return next(c for c in ax.collections if isinstance(c, LineCollection) and c.zorder == 3)


def test_rectangular_tree_puts_each_rate_on_its_branch():
    ax = dd.plot.tree(newick("((A[&rate=1]:1,B[&rate=2]:1)[&rate=3]:2,C[&rate=4]:3);"))
    drawn = branches(ax)
    paths = dict(zip(drawn.get_array(), (s.tolist() for s in drawn.get_segments()), strict=True))
    assert paths == {
        1: [[1, 0.5], [1, 0], [0, 0]],
        2: [[1, 0.5], [1, 1], [0, 1]],
        3: [[3, 1.25], [3, 0.5], [1, 0.5]],
        4: [[3, 1.25], [3, 2], [0, 2]],
    }
    assert {t.get_text().strip(): t.get_position()[1] for t in ax.texts} == {"A": 0, "B": 1, "C": 2}
    assert ax.xaxis_inverted()


def test_fan_joins_each_branch_to_its_parent_at_the_right_radius():
    tree = clads_fit().predict()
    tree.calc_node_root_distances()
    drawn = branches(dd.plot.tree(tree, layout="fan"))
    nodes = list(tree.preorder_node_iter())[1:]
    paths = dict(zip(nodes, drawn.get_segments(), strict=True))
    height = tree.max_distance_from_root()
    for node, path in paths.items():
        radii = np.hypot(*path.T) * height
        assert radii[-1] == pytest.approx(node.root_distance)
        assert radii[:-1] == pytest.approx(node.parent_node.root_distance)
        assert path[0] == pytest.approx(paths.get(node.parent_node, [(0, 0)])[-1])
    assert drawn.get_array().tolist() == [n.annotations.get_value("rate") for n in nodes]


@pytest.mark.parametrize("name", awkward_trees.USABLE)
def test_awkward_trees_are_drawn(name):
    tree = awkward_trees.usable(name)
    for layout in ("rectangular", "fan"):
        segments = branches(dd.plot.tree(tree, layout=layout)).get_segments()
        assert len(segments) == len(tree.parent) - 1
        assert np.isfinite(np.concatenate(segments)).all()


def test_a_deep_tree_is_one_unlabelled_raster():
    ax = dd.plot.tree(awkward_trees.ladder(3000))
    assert not ax.texts
    assert branches(ax).get_rasterized()


@pytest.mark.parametrize("layout", ["rectangular", "fan"])
def test_joined_branches_keep_their_places_and_looks(layout, monkeypatch):
    truth = {"lambda0": 0.3, "sigma": 0.3, "alpha": 0.9, "epsilon": 0.1}
    tree = dd.simulate_clads(n_tips=400, random_state=1, **truth).reconstructed
    rng = np.random.default_rng(1)
    for node in tree.preorder_node_iter():
        node.annotations.clear()
        node.annotations.add_new("hidden", int(rng.random() < 0.3))
        if rng.random() < 0.9:
            node.annotations.add_new("rate", rng.lognormal())

    def looks():
        drawn = branches(dd.plot.tree(tree, layout=layout, limits=(0.3, 3)))
        drawn.update_scalarmappable()
        found = {}
        for path, colour in zip(drawn.get_paths(), drawn.get_edgecolor(), strict=True):
            pieces = np.split(path.vertices, 1 + np.flatnonzero(np.isnan(path.vertices[:, 0])))
            for piece in filter(len, pieces):
                found[piece[~np.isnan(piece[:, 0])].tobytes()] = tuple(colour)
        return found, len(drawn.get_paths()), drawn.colorbar.extend

    apart, n_apart, ends = looks()
    monkeypatch.setattr("dendropy_diversification.plot.trees._MOST_VECTOR_BRANCHES", 100)
    monkeypatch.setattr("dendropy_diversification.plot.trees._MOST_JOINED", 50)
    joined, n_joined, joined_ends = looks()
    assert (joined, joined_ends) == (apart, ends)
    assert n_joined < n_apart / 2


def test_nearly_equal_rates_get_nearly_equal_colours():
    drawn = branches(dd.plot.tree(newick("(A[&rate=1]:1,B[&rate=1.02]:1);")))
    assert np.ptp(drawn.norm(drawn.get_array())) < 0.05


def test_complete_tree_fades_exactly_the_hidden_lineages():
    nodes = list(clads_fit().sample_trees(1, 2)[0].preorder_node_iter())[1:]
    hidden = [node.annotations.get_value("hidden") == 1 for node in nodes]
    ax = dd.plot.complete_tree(clads_fit(), random_state=2)
    assert any(hidden)
    assert (branches(ax).get_alpha() < 1).tolist() == hidden


def test_a_fossil_tree_keeps_its_ages():
    assert dd.plot.tree(fossil_tree_fit()).get_xlim()[1] == pytest.approx(66)
    line = labelled(dd.plot.diversity_through_time(fossil_tree_fit()), "Sampled tree")
    assert line.get_xydata()[:-1].tolist() == [[70, 2], [69, 3], [68, 4], [67.5, 3], [67, 2]]


def test_curves_are_those_of_the_tables():
    fit = clads_fit()
    table = fit.through_time()
    line = labelled(dd.plot.rate_through_time(fit), "Posterior mean")
    assert line.get_xydata() == pytest.approx(table["mean_rate"].reset_index().to_numpy())
    ax = dd.plot.diversity_through_time(fit)
    band = labelled(ax, "95% HPD").get_paths()[0].vertices[:, 1]
    assert band.max() == table["n_lineages_hpd_high"].max()
    ages, counts = labelled(ax, "Reconstructed tree").get_data()
    stepped = counts[np.searchsorted(-ages, -table.index, side="right") - 1]
    assert stepped.tolist() == table["n_reconstructed"].tolist()
    points = labelled(dd.plot.tip_rates(fit), "Tip").get_offsets()
    assert points.data == pytest.approx(fit.tip_rates()[["dr", "tip_rate"]].to_numpy())


def test_prior_and_posterior_are_densities_on_one_scale():
    prior = dd.ClaDSPrior(sigma2=0.05, log_alpha=scipy.stats.norm(-0.05, 0.1), epsilon=0.2)
    ax = dd.plot.posterior(CASES["quadrature"].fit(prior=prior), "alpha")
    x, density = labelled(ax, "Prior").get_data()
    exact = scipy.stats.lognorm(0.1, scale=np.exp(-0.05)).pdf(x)
    assert density == pytest.approx(exact, abs=0.15)  # five Monte Carlo errors at the peak of 4
    heights, edges, _ = labelled(ax, "Posterior").get_data()
    assert 0.94 <= heights @ np.diff(edges) <= 1 + 1e-9


def test_skyline_steps_at_the_boundaries():
    rates = fossil_fit().rates()
    ax = dd.plot.skyline(fossil_fit(), "extinction_rate")
    medians, edges, _ = labelled(ax, "Median").get_data()
    assert edges[1:].tolist() == [20, 10, 0]
    assert medians.tolist() == rates["extinction_rate"].tolist()
    assert labelled(ax, "95% HPD").get_data().baseline.tolist() == list(
        rates["extinction_rate_low"]
    )
    assert ax.get_ylabel() == "Extinction rate\n(per Myr)"


def test_range_chart_names_the_right_rows():
    taxa = fossil_fit().taxa().iloc[3:9]
    ax = dd.plot.ranges(fossil_fit(), taxa=taxa.index)
    rows = taxa.loc[[label.get_text() for label in ax.get_yticklabels()]]
    starts = {
        key: [segment[0, 0] for segment in labelled(ax, key).get_segments()]
        for key in ("Observed", "To attachment")
    }
    assert starts["Observed"] == rows["first_max_age"].tolist()
    assert starts["To attachment"] == pytest.approx(rows["attachment_age"].tolist())


def test_a_tree_is_not_assumed_to_be_in_millions_of_years():
    plain, dated = (dd.plot.rate_through_time(clads_fit(), time_unit=u) for u in (None, "Ma"))
    assert (plain.get_xlabel(), dated.get_xlabel()) == ("Age (time units)", "Age (Ma)")
    assert (len(plain.findobj(_Strip)), len(dated.findobj(_Strip))) == (0, 1)


@pytest.mark.parametrize(
    ("old", "young", "expected", "base", "top"),
    [
        (66, 0, "Eocene", 56, 33.9),
        (252, 66, "Jurassic", 201.4, 143.1),
        (540, 0, "Ng", 23.04, 2.58),
        (84, 66, "Campanian", 83.6, 72.2),
    ],
)
def test_geological_names_lie_in_their_units_and_apart(old, young, expected, base, top):
    figure, ax = plt.subplots(figsize=(7, 2))
    ax.set_xlim(old, young)
    (strip,) = dd.plot.geological_axis(dd.plot.geological_axis(ax)).findobj(_Strip)
    renderer = figure.canvas.get_renderer()
    texts = [part for part in strip.parts(renderer) if isinstance(part, Text)]
    boxes = [text.get_window_extent(renderer) for text in texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    box = boxes[[text.get_text() for text in texts].index(expected)]
    left, right = box.transformed(ax.transData.inverted()).intervalx
    assert base > left > right > top


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("fit", "name", "options"),
    [
        (clads_fit, "tree", {"layout": "fan", "time_unit": "$^"}),
        (two_tip_fit, "overview", {}),
        (fossil_fit, "tree", {}),
        (fossil_fit, "skyline", {"classical": True, "log": True}),
        (fossil_fit, "posterior", {"name": "turnover", "interval": "20-10"}),
    ],
)
def test_figures_render_and_change_no_global_setting(fit, name, options):
    before = matplotlib.rcParams.copy()
    file = io.BytesIO()
    getattr(dd.plot, name)(fit(), **options).figure.savefig(file, format="pdf")
    assert file.getvalue().startswith(b"%PDF")
    assert matplotlib.rcParams == before


def test_a_given_axes_is_used_and_returned():
    figure, ax = plt.subplots()
    assert dd.plot.predictive_check(clads_fit(), "gamma", ax=ax) is ax
    assert plt.get_fignums() == [figure.number]
    assert ax.lines[0].get_xdata()[0] == clads_fit().predictive_checks()["gamma"].observed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dd.plot.skyline(clads_fit()), "needs a fitted FBDRangeEstimator"),
        (lambda: dd.plot.tree(clads_fit(), color_by="speed"), "annotations are: .*rate"),
        (lambda: dd.plot.tree(clads_fit(), layout="radial"), "'fan'"),
        (lambda: dd.plot.tree(clads_fit(), limits=(2, 1)), "lower and a higher"),
        (lambda: dd.plot.posterior(fossil_fit(), "fossil_rate"), "interval=None.*'20-10'"),
        (lambda: dd.plot.ranges(fossil_fit(), taxa=["Nemo"]), "Nemo"),
        (lambda: dd.plot.predictive_checks(two_tip_fit()), "no predictive checks"),
        (lambda: dd.plot.model_comparison(pd.DataFrame()), "compare"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(call, message):
    with pytest.raises(dd.InputError, match=message):
        call()
    assert not plt.get_fignums()


def test_an_unfitted_estimator_is_refused():
    with pytest.raises(NotFittedError):
        dd.plot.tree(dd.ClaDSEstimator())
