"""Every argument is used or refused, and a file is told by what it holds."""

import gzip

import pytest
from sklearn.pipeline import make_pipeline

import dendropy_diversification as dd
from dendropy_diversification.fbd.sources import is_tree
from tests.fbd.helpers import DATA, by_chain, record

QUICK = {"min_ess": 20, "max_rhat": 1.3, "n_chains": 2}
FOSSILS, TREE = record(["a"], a=[5, 3], b=[4, 2], c=[1]), DATA / "fossil_tips.tre"
NEWICK = TREE.read_text().strip()


@pytest.mark.parametrize(
    ("data", "prior", "facts", "message"),
    [
        (FOSSILS, {}, {"extant_sampling": 0.5, "end_age": 1.5}, "speaks of the present"),
        (record(a=[5, 3]), {}, {"extant_sampling": "with_fossils"}, "Give end_age=0"),
        (FOSSILS, {"kappa": 3}, {"start_age": None}, "kappa would have no effect"),
        (TREE, {"kappa": 3}, {}, "kappa would have no effect"),
        (FOSSILS, {"speciation": 1, "extinction": 1, "typical_rate": 1}, {}, "typical_rate"),
        (FOSSILS, {"fossil": 1, "typical_fossil_rate": 1}, {}, "typical_fossil_rate"),
        (FOSSILS, {"speciation": 1, "extinction": 1, "fossil": 1, "spread": 1}, {}, "spread"),
        (FOSSILS, {"max_origin": 4}, {}, "start_age=None"),
        (FOSSILS, {}, {"y": [1, 2]}, "no target"),
        (FOSSILS, {}, {"time_unit": "days"}, "time_unit"),
        (TREE, {}, {"start_age": 20}, "leave start_age out"),
        (TREE, {}, {"extant_sampling": "with_fossils"}, "share of living species"),
        (TREE, {"fossil_variation": 1}, {}, "leave fossil_variation out"),
        (TREE, {"hat": 1}, {}, "has no hat"),
        (TREE, {}, {"traits": {"a": 1}, "n_living": 9}, "has no traits, n_living"),
        ([dd.read_tree(TREE)] * 2, {}, {}, "Expected one tree"),
        (NEWICK, {}, {}, "not Newick text"),
    ],
)
def test_what_cannot_be_used_is_refused(data, prior, facts, message):
    with pytest.raises(dd.InputError, match=message):
        by_chain(prior=dd.FBDPrior(**prior)).fit(data, **facts)


def test_the_likelihood_and_the_simulator_refuse_a_present_that_they_do_not_reach():
    model = {"speciation": 1, "extinction": 1, "fossil": 1, "extant_sampling": 1, "end_age": 1}
    with pytest.raises(dd.InputError, match="speaks of the present"):
        dd.fbd_range_log_likelihood(record(a=[3]), [4], [2], **model)
    with pytest.raises(dd.InputError, match="speaks of the present"):
        dd.simulate_fossils(start_age=4, **model)


def test_a_fitted_prior_can_be_given_again_and_an_idle_max_origin_is_named():
    fit = by_chain(prior=dd.FBDPrior(fossil=1, max_origin=50), **QUICK).fit(FOSSILS)
    assert "max_origin has no effect" in fit.notes_[-1]
    assert by_chain(prior=fit.prior_, **QUICK).fit(FOSSILS).posterior_.identical(fit.posterior_)


def test_predict_refuses_what_it_cannot_use():
    fit = by_chain(**QUICK).fit(FOSSILS)
    with pytest.raises(dd.InputError, match="end_age"):
        fit.predict(end_age=3)
    with pytest.raises(dd.InputError, match="random_state"):
        fit.predict(TREE, random_state=3)


def test_scikit_learn_may_pass_no_target():
    expected = by_chain(**QUICK).fit(FOSSILS).posterior_
    assert by_chain(**QUICK).fit(FOSSILS, None).posterior_.identical(expected)
    assert make_pipeline(by_chain(**QUICK)).fit(FOSSILS)[0].posterior_.identical(expected)


def test_a_path_to_a_tree_is_that_tree():
    by_path, by_tree = (by_chain(**QUICK).fit(one) for one in (str(TREE), dd.read_tree(TREE)))
    assert by_path.posterior_.identical(by_tree.posterior_)
    assert "4 living tips, 2 fossil tips" in by_path.notes_[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (NEWICK, True),
        (NEWICK.rstrip(";"), True),
        ("((a,b),c);", True),
        (f"My bears\n[&R] {NEWICK}\n", True),
        (f"#nexus\nbegin trees;\ntree one = {NEWICK}\nend;", True),
        (f"Iteration\tpsi\n0\t{NEWICK}\n", True),
        ("taxon,min_age,max_age\nAus (Bus) cus,1,2\n", False),
        ("taxon,min_age,max_age,source\nAus,1,2,(Gray 1821: 307)\nBus,1,2,(Gray: 3);", False),
        ('taxon,source,min_age,max_age\nAus,"(Gray, 1821:307)",1,2\n', False),
        ("(draft) finds\ntaxon;min_age;max_age;\nAus;1;2;\n", False),
    ],
)
def test_files_are_told_apart_whatever_their_names(text, expected, tmp_path):
    (tmp_path / "data.txt.gz").write_bytes(gzip.compress(text.encode()))
    assert is_tree(tmp_path / "data.txt.gz") == expected


def test_real_files_are_told_apart(shared):
    files = (path for path in (shared / "data/fossils").rglob("*.[ct]sv") if path.is_file())
    assert not [path for path in files if is_tree(path)]
    assert all(map(is_tree, (shared / "data/trees/formats").glob("*.tre")))
