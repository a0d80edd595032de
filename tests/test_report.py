import base64
import copy
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import dendropy_diversification as dd
from dendropy_diversification.report import markup, methods, methods_fbd, summary_html
from tests.fbd import kept_fits
from tests.test_plot import (
    HOSTILE,
    QUICK,
    clads_fit,
    fossil_fit,
    fossil_tree_fit,
    newick,
    set_fit,
    small_tree,
    two_tip_fit,
)

SVG = "data:image/svg+xml;base64,"


class Page(HTMLParser):
    """A page's text, table rows and the text of each picture. It must be inert and well nested."""

    def __init__(self, html):
        super().__init__()
        self.open, self.text, self.rows, self.pictures = [], "", [], []
        self.feed(html)
        assert not self.open

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link", "a", "iframe")
        if tag == "img":
            source = dict(attributes)["src"]
            assert source.startswith(SVG)
            picture = ElementTree.fromstring(base64.b64decode(source.removeprefix(SVG)))
            self.pictures.append("".join(picture.itertext()))
        elif tag != "meta":
            self.open.append(tag)
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data + " "
        if "tr" in self.open:
            self.rows[-1].append(data)

    def row(self, heading):
        return next(row[1:] for row in self.rows if row[0] == heading)


@pytest.fixture
def report(tmp_path):
    def write(subject, **options):
        figures = plt.get_fignums()
        dd.write_report(subject, tmp_path / "report.html", **options)
        assert plt.get_fignums() == figures
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def test_clads_report_gives_the_fits_numbers_and_keeps_labels_as_text(report):
    fit, tag = clads_fit(), HOSTILE[2]
    page = report(fit, title=tag, details={tag: tag}, time_unit="Myr")
    shown = [float(value) for value in page.row("sigma")[:5]]
    assert shown == pytest.approx(fit.summary().loc["sigma"].iloc[:5].tolist(), rel=0.005)
    assert float(page.row(tag)[0]) == pytest.approx(fit.tip_rates()["tip_rate"][tag], rel=0.005)
    assert any(all(label in picture for label in HOSTILE[:3]) for picture in page.pictures)
    for words in ("Converged.", "tree of 20 tips", "sampling fraction was 0.8,", "seed 1."):
        assert words in page.text
    assert "Nature Ecology & Evolution" in page.text
    assert "Stadler" not in page.text


def test_fossil_report_gives_rates_and_assumptions(report):
    fit = fossil_fit()
    page = report(fit)
    age, _, extinction, *_ = page.row("20-10")
    expected = fit.rates().filter(regex="^extinction_rate").loc["20-10"].tolist()
    assert age == "20 to 10"
    assert list(map(float, re.findall(r"[\d.]+", extinction))) == pytest.approx(expected, rel=0.005)
    assert fit.notes_
    assert all(note in page.text for note in fit.notes_)
    assert "within each of 3 intervals" in page.text
    assert "Journal of Theoretical Biology 447" in page.text


def test_methods_own_up_to_changes_of_fossil_rate_within_intervals():
    fit = dd.load(kept_fits.FOLDER / "clumps_and_holocene.nc")
    assert "could also change at" in methods_fbd.fbd(fit, "Myr")
    assert "could also change" not in methods_fbd.fbd(fossil_fit(), "Myr")


def test_report_of_a_set_says_what_was_pooled_and_left_out(report):
    page = report(set_fit())
    for words in ("each of 2 dated trees", "Trees left out.", "equal weight", "summary tree"):
        assert words in page.text
    assert page.row("2") == [set_fit().failed_trees_[2]]


def test_report_of_a_fossil_tree_with_one_interval(report):
    text = report(fossil_tree_fit()).text
    assert "from a dated tree" in text
    assert "Rates were constant from" in text


def test_failure_to_converge_is_said_first_and_in_the_methods(report):
    fit = copy.copy(two_tip_fit())
    fit.converged_, fit.problems_ = False, ["max_time ran out"]
    text = report(fit).text
    assert text.index("Not converged.") < text.index("What was read")
    assert "did NOT converge: max_time ran out" in text
    assert "σ, fixed at 0" in text
    assert "Not converged." in summary_html(fit)


def test_comparison_and_simulations(report):
    table = dd.compare(newick("((A:1,B:1):1,C:2);"), models=["yule", "birth_death"], **QUICK)
    assert report(table).row("yule")[0] == f"{table['log_evidence']['yule']:.2f}"
    assert "Not converged." in report(table.assign(converged=False)).text
    assert "Sampled tips 20 " in report(small_tree()).text
    fossils = dd.simulate_fossils(0.2, 0.1, 0.5, start_age=10, random_state=1)
    assert f"Species {len(fossils.history)} " in report(fossils).text


@pytest.mark.parametrize("fit", [clads_fit, set_fit, fossil_fit, fossil_tree_fit])
def test_notebooks_show_the_results(fit):
    page = Page(fit()._repr_mimebundle_()["text/html"])
    assert "Converged." in page.text
    assert len(page.rows) > 1
    assert all(note in page.text for note in fit().notes_)


def test_a_long_table_says_that_it_is_cut():
    page = Page(markup.table(pd.DataFrame({"x": range(1500)})))
    assert len(page.rows) == 1001
    assert "first 1,000 of 1,500 rows" in page.text


def test_every_citation_has_its_reference():
    texts = [methods.clads(clads_fit()), methods.simulated_tree(), methods_fbd.simulated_fossils()]
    texts += [methods_fbd.fbd(fit(), None) for fit in (fossil_fit, fossil_tree_fit)]
    cited = re.findall(r"[A-Z]\w+ (?:et al\. |and \w+ )?20\d\d(?=[;)])", " ".join(texts))
    assert cited
    assert set(cited) <= set(methods.REFERENCES)


def test_a_wrong_subject_leaves_an_earlier_report_alone(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(dd.InputError, match="not a Tree"):
        dd.write_report(newick("(A:1,B:1);"), path)
    assert path.read_text() == "earlier"
