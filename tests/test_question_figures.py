"""Traits, clades and shifts in the figures and the report."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import dendropy_diversification as dd
from benchmarks.rate_shifts import with_shift
from benchmarks.trait_simulations import brownian, grow
from tests.inference.cases import QUICK
from tests.test_report import Page

HOSTILE = r"<b>$\bad{$"


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(9)
    tree, node = with_shift(grow(rng, 30, brownian(0), np.exp)[0], 8, rng)
    fit = dd.ClaDSEstimator(model="clads0", **QUICK).fit(tree)
    tips = tree.tip_labels
    traits = {
        HOSTILE: rng.normal(size=len(tips)),
        "diet": rng.choice([*"abcdefghi", ""], len(tips)),
    }
    return fit, pd.DataFrame(traits, tips), {"Fast": node, "_odd": [tips[0], tips[-1]]}


def panel():
    return Figure((7, 8), layout="constrained").add_subplot()


def test_the_fan_names_clades_and_marks_shifts(case):
    fit, traits, clades = case
    ax = dd.plot.tree(fit, ax=panel(), traits=traits, clades=clades, shifts=True)
    ax.figure.draw_without_rendering()
    texts = {text.get_text(): text for text in ax.texts}
    assert {"Fast", " odd*", "* not monophyletic", "1"} <= texts.keys()
    shift = fit.shifts().iloc[0]
    radius = 1 - (shift.start_age + shift.end_age) / 2 / fit.node_ages_[0]
    assert np.hypot(*texts["1"].get_position()) == pytest.approx(radius)
    cells = ax.collections[0].get_array().ravel()
    assert list(cells[:: len(cells) // len(traits)]) == list(traits[HOSTILE])
    with pytest.raises(dd.InputError, match="around a fan"):
        dd.plot.tree(fit, layout="rectangular", clades=clades)
    with pytest.raises(dd.InputError, match="not of this tree"):
        dd.plot.tree(fit, shifts=fit.shifts().reset_index())


def test_panels_show_the_tables_numbers(case):
    fit, traits, clades = case
    x, y = dd.plot.rate_by_trait(fit, traits, HOSTILE, ax=panel()).lines[0].get_data()
    assert np.polyfit(x, np.log(y), 1)[0] == pytest.approx(fit.trait_test(traits).effect[HOSTILE])
    drawn = dd.plot.clade_rates(fit, clades, ax=panel()).lines[0].get_xdata()
    assert list(drawn) == pytest.approx(sorted(fit.clade_rates(clades)["rate"]))
    drawn = dd.plot.clade_curves(fit, clades, ax=panel()).lines[0].get_ydata()
    assert list(drawn) == pytest.approx(list(fit.through_time(clades["Fast"])["mean_rate"]))


def test_a_skewed_trait_gets_a_logarithmic_axis_and_keeps_its_linear_effect(case):
    fit, traits, _ = case
    mass = np.exp(3 * traits[[HOSTILE]])
    ax = dd.plot.rate_by_trait(fit, mass, ax=panel())
    x, y = ax.lines[0].get_data()
    assert ax.get_xscale() == "log"
    assert np.polyfit(x, np.log(y), 1)[0] == pytest.approx(fit.trait_test(mass).effect.item())


def test_the_report_holds_them(case, tmp_path, monkeypatch):
    fit, traits, clades = case
    monkeypatch.setattr(dd.ClaDSEstimator, "_simulate_checks", lambda self, rng: {})
    dd.write_report(fit, tmp_path / "report.html", traits=traits, clades=clades)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {HOSTILE, "diet", "Fast", "_odd"} <= {row[0] for row in page.rows}
    assert "Holm" in page.text and any("Shift to faster" in each for each in page.pictures)
