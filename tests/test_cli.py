import errno
import re
import shlex
import signal
import subprocess
import sys
import tempfile

import pandas as pd
import pytest
from click.testing import CliRunner

import dendropy_diversification as dd
from dendropy_diversification import report
from dendropy_diversification.analysis.hypotheses import name_of, range_hypotheses
from dendropy_diversification.cli import main
from dendropy_diversification.inference.runtime.run import Run
from tests.inference.cases import BINARY, QUICK, fossils

FAST = "--min-ess 40 --max-rhat 1.2 --chains 2 --jobs 1 --seed 1"
WRITE_REPORT = report.write_report


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Inputs in the working folder. Most tests skip the slow figures and simulated checks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "write_report", lambda subject, path, **_: path.touch())
    for kind in (dd.ClaDSEstimator, dd.FBDRangeEstimator):
        monkeypatch.setattr(kind, "_simulate_checks", lambda self, rng: {})
    (tmp_path / "tree.tre").write_text(BINARY, encoding="utf-8")
    fossils().to_csv("fossils.csv", index=False)
    return tmp_path


@pytest.fixture
def real_report(monkeypatch):
    monkeypatch.setattr(report, "write_report", WRITE_REPORT)


def run(line, code=0):
    options = "" if line.startswith("simulate") or "--help" in line else FAST
    command, *rest = shlex.split(line)
    result = CliRunner().invoke(main, [command, *options.split(), *rest], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return " ".join(result.output.split())


def yule(options="", code=0, tree="tree.tre"):
    return run(f"clads {tree} --model yule --out out {options}", code)


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


def test_clads_writes_what_python_gives(folder, real_report):
    printed = run("clads tree.tre -f 0.7 --model clads0 --out out")
    expected = dd.ClaDSEstimator(model="clads0", **QUICK).fit("tree.tre", 0.7)
    assert dd.load("out/fit.nc").posterior_.identical(expected.posterior_)
    table = pd.read_csv("out/tip_rates.csv", index_col="tip")
    pd.testing.assert_frame_equal(table, expected.tip_rates(), check_index_type=False)
    for tip in dd.read_tree("out/rates.nex").leaf_node_iter():
        written = tip.annotations.get_value("tip_rate")
        assert written == pytest.approx(table["tip_rate"][tip.taxon.label], rel=1e-5)
    assert f"{expected.summary()['mean']['sigma']:.4g}" in printed
    page = (folder / "out/report.html").read_text(encoding="utf-8")
    assert "tree.tre" in page
    assert "<img" in page


def test_fbd_writes_what_python_gives(folder, real_report):
    (folder / "epochs.txt").write_text("5\n")
    run("fbd fossils.csv --intervals epochs.txt --start-age none --out out")
    expected = dd.FBDRangeEstimator(intervals=[5], **QUICK).fit(fossils(), start_age=None)
    assert dd.load("out/fit.nc").posterior_.identical(expected.posterior_)
    assert len(pd.read_csv("out/rates.csv")) == 2
    assert len(dd.read_tree("out/ranges.nex").leaf_nodes()) >= len(pd.read_csv("out/taxa.csv")) == 6
    assert b"<img" in contents(folder / "out")["report.html"]


def test_fbd_fits_a_tree(folder):
    (folder / "dated.tre").write_text("((a:1,b:2):2,(c:2.5,d:3):1);")
    run("fbd dated.tre --tree --intervals none --out out")
    assert len(dd.read_tree("out/rates.nex").leaf_nodes()) == 4


@pytest.mark.parametrize("command", ["clads", "fbd"])
def test_an_example_out_of_time_writes_results_and_has_its_own_code(command):
    printed = run(f"{command} --example --max-time 0.001 --out out", 3)
    assert "NOT CONVERGED: --max-time 0.001 ran out" in printed
    assert not dd.load("out/fit.nc").converged_


def test_results_are_replaced_only_when_asked(folder):
    yule()
    before = contents(folder / "out")
    assert "--overwrite" in yule(code=4)
    assert "outside (0, 1]" in yule("-f 70 --overwrite", 2)
    assert contents(folder / "out") == before
    yule("--overwrite --max-time 1e-9")  # only the checkpoint can converge in no time
    assert "Starting afresh" in yule("-f 0.5 --overwrite")
    after = contents(folder / "out")
    assert after["tip_rates.csv"] != before["tip_rates.csv"]
    assert "checkpoint.old1" in after
    assert "is an input" in yule("--overwrite", 4, "out/rates.nex")


def test_an_unwritable_folder_is_found_before_sampling(monkeypatch):
    monkeypatch.delattr(dd.ClaDSEstimator, "fit")
    assert "Cannot write" in run("clads tree.tre --out tree.tre/out", 4)


def test_ctrl_c_then_the_same_command_resumes(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Run, "report", lambda *_: signal.raise_signal(signal.SIGINT))
        assert "Interrupted" in yule(code=130)
    assert list(contents(folder / "out")) == ["checkpoint"]
    assert "differs in: data" in yule("-f 0.5", 4)
    assert "Found" in yule()


def test_a_full_disk_leaves_no_half_file_and_the_fit_goes_elsewhere(folder, monkeypatch):
    save = dd.ClaDSEstimator.save

    def full(self, path):
        save(self, path)
        if path.parent.name == "out":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(dd.ClaDSEstimator, "save", full)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    printed = yule(code=4)
    assert "No space left" in printed
    assert list(contents(folder / "out")) == ["checkpoint"]
    assert dd.load(re.search("saved as (.*) instead", printed)[1]).converged_


def test_remedies_for_trees_name_options_that_work(folder):
    (folder / "fossil.tre").write_text("(((a:1,b:1):1,x:0.5):1,(c:2,d:2):1);")
    assert "--prune-fossils" in yule(code=2, tree="fossil.tre")
    for option, n_tips in (("--prune-fossils", 4), ("--extend-tips", 5)):
        yule(f"{option} --overwrite", tree="fossil.tre")
        assert len(pd.read_csv("out/tip_rates.csv")) == n_tips


def test_a_tip_that_may_be_alive_is_settled_by_an_option(folder):
    (folder / "short.tre").write_text("(((a:1,b:0.97):1,x:0.5):1,(c:2,d:2):1);")
    assert "--min-fossil-age 0.0303" in yule("--prune-fossils", code=2, tree="short.tre")
    for age, n_tips in ((0.0303, 4), (0, 3)):
        yule(f"--prune-fossils --min-fossil-age {age} --overwrite", tree="short.tre")
        assert len(pd.read_csv("out/tip_rates.csv")) == n_tips


def test_sampling_fractions_from_a_file(folder):
    (folder / "f.csv").write_text("tip;fraction\n" + "".join(f"{t};0,5\n" for t in "abcdefg"))
    assert "h é" in yule("-f f.csv", 2)
    with (folder / "f.csv").open("a", encoding="cp1252") as file:
        file.write("h é;0,5\n")
    assert "--table-encoding cp1252" in yule("-f f.csv", 2)
    yule("-f f.csv --table-encoding cp1252")
    run("clads tree.tre --model yule -f 0.5 --out number")
    assert contents(folder / "out")["summary.csv"] == contents(folder / "number")["summary.csv"]


def test_a_set_of_trees(folder, real_report):
    lines = [BINARY, BINARY, BINARY.replace("a:1", "a:7"), BINARY.replace("a:1,b:1", "b:1,a:1")]
    (folder / "set.tre").write_text("\n".join(lines), encoding="utf-8")
    message = yule(code=2, tree="set.tre")
    assert "--burn-in 0.25" in message
    assert "--index 0" in message
    assert "LEFT OUT: the trees at index 2" in yule("--burn-in 25% --summary-tree 3", 5, "set.tre")
    assert pd.read_csv("out/trees.csv")["tree"].tolist() == [1, 3]
    yule("--index 1 --overwrite", tree="set.tre")
    assert not (folder / "out/trees.csv").exists()


def test_remedies_for_fossils_name_options_that_work(folder):
    (folder / "ranges.csv").write_text(
        "Art,min_age,max_age,x\na,1,5,p\nb,2,8,q\nc,3,4,r\nd,9,7,s\n"
    )
    line = "fbd ranges.csv --intervals none --method augmentation --out out"
    for remedy in ("--column taxon=Art", "--drop-invalid", "--sampling ranges"):
        assert remedy in run(line, 2)
        line += f" {remedy}"
    run(line)
    assert dd.load("out/fit.nc").record_.sampling == "ranges"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("clads", "either a file or --example"),
        ("clads missing.tre", "does not exist"),
        ("clads fossils.csv", "fossils.csv"),
        ("clads tree.tre --thin 2", "needs --burn-in"),
        ("clads tree.tre --chains 1", "--chains 1 must be"),
        ("clads tree.tre --burn-in 0 --scheduler nonsense://", "Dask"),
        ("compare tree.tre --prior maliet2020", "improper"),
        ("fbd fossils.csv --intervals eras", "a list of ages or a file"),
        ("fbd fossils.csv --start-age old", "--start-age"),
        ("simulate clads", "--tips or --age"),
    ],
)
def test_bad_input_is_a_message(line, said):
    assert said in run(f"{line} --out out", 2)


def test_compare(folder, real_report):
    run("compare tree.tre --model yule --model birth_death --out out")
    expected = dd.compare("tree.tre", models=["yule", "birth_death"], **QUICK)
    found = pd.read_csv("out/comparison.csv", index_col="model")
    pd.testing.assert_frame_equal(found, expected)
    assert dd.load("out/yule.nc").log_evidence_ == expected["log_evidence"]["yule"]


def test_simulated_data_can_be_fitted(folder, real_report, monkeypatch):
    run("simulate clads --tips 12 --seed 1 --out one")
    run("simulate fbd --start-age 10 --kappa 5 --extinction 0.1,0.3 --intervals 4 --seed 1 -o two")
    monkeypatch.setattr(report, "write_report", lambda subject, path, **_: path.touch())
    yule(tree="one/tree.nex")
    assert len(pd.read_csv("out/tip_rates.csv")) == 12
    run("fbd two/fossils.csv --intervals 4 --method augmentation --out fit")
    assert len(pd.read_csv("fit/taxa.csv")) == pd.read_csv("two/history.csv")["sampled"].sum()


@pytest.mark.parametrize(
    "name", ["clads", "fbd", "compare", "compare clads", "compare fbd", "simulate", "simulate fbd"]
)
def test_the_examples_in_the_help_parse(name):
    text = CliRunner().invoke(main, [*name.split(), "--help"]).output.replace("\\\n", "")
    examples = re.findall(r"^ +dendropy-diversification (.*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        command, words = main, example.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context(name, words).params["out"]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dendropy_diversification", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=dd.__path__[0] + "/..")
    assert "Exit codes" in done.stdout
    assert not re.search("pandas|sklearn|matplotlib", done.stderr)


def test_every_prior_can_be_set(folder):
    run(
        "clads tree.tre --out out --prior ronquist2021 --prior-sigma2 0.04 --prior-epsilon "
        "'Uniform(a=0.2, b=0.3)' --prior-log-alpha 'scipy.stats.norm(-1, scale=0.1)' "
        "--scale-log-alpha-by-sigma"
    )
    draws = dd.load(folder / "out" / "fit.nc").sample_prior()
    assert draws["sigma"].to_numpy() == pytest.approx(0.2)
    assert draws["epsilon"].between(0.2, 0.3).all()
    assert draws[["alpha", "lambda0"]].mean().to_numpy() == pytest.approx([0.819, 1], rel=0.08)


@pytest.mark.parametrize("text", ["flat", "nrom(0, 1)", "gamma()", "norm(print(1))", "poisson(1)"])
def test_an_unusable_prior_is_refused(text):
    assert text.partition("(")[0] in yule(f"--prior-lambda0 '{text}'", code=2)


def test_a_second_run_into_one_folder_is_refused(folder, monkeypatch):
    def intrude(subject, path, **_):
        command = [sys.executable, "-m", "dendropy_diversification", "simulate", "clads"]
        second = subprocess.run([*command, "--tips", "5", "--out", "out"], capture_output=True)
        assert second.returncode == 4 and b"Another run is writing" in second.stderr
        path.write_text("the first run's")

    monkeypatch.setattr(report, "write_report", intrude)
    yule()
    assert (folder / "out" / "report.html").read_text() == "the first run's"
    assert not list((folder / "out").glob(".*"))


def test_traits_and_clades(folder):
    tips = [tip.taxon.label for tip in dd.datasets.load_tree().leaf_node_iter()]
    table = pd.DataFrame({"family": ["A", "B"] * 30, "code": [1, 2, 3] * 20}, tips[:60])
    table.to_csv("table.csv")
    asked = "clads --example --model clads0 --out out --traits table.csv --clades table.csv"
    assert "Did you mean 'family'" in run(f"{asked} --clade-rank famly", 2)
    assert not (folder / "out" / "checkpoint").exists()
    run(f"{asked} --trait code --discrete code")
    fit = dd.load("out/fit.nc")
    expected = fit.trait_test(table["code"], discrete="code")["p_value"]
    assert list(pd.read_csv("out/trait_tests.csv")["p_value"]) == pytest.approx(list(expected))
    expected = fit.clade_rates(table)["ratio"]
    assert list(pd.read_csv("out/clade_rates.csv")["ratio"]) == pytest.approx(list(expected))
    assert set(pd.read_csv("out/clades_through_time.csv")["clade"]) == {"A", "B"}
    assert list(pd.read_csv("out/shifts.csv")["branch"]) == list(fit.shifts().index)
    assert "need --traits" in yule("--overwrite --discrete code", 2)


def test_compare_ranks_hypotheses_about_fossils(folder, real_report):
    (folder / "sea.csv").write_text("age,sea\n0,1\n5,3\n10,2\n")
    line = "compare fossils.csv --covariate sea.csv --intervals none --prior-fossil 0.5 --out out"
    printed = run(line)
    prior = dd.FBDPrior(fossil=0.5)
    settings = QUICK | {"intervals": None, "prior": prior, "method": "quadrature"}
    fits = [
        dd.FBDRangeEstimator(**settings).fit("fossils.csv", covariates=curve)
        for curve in (None, "sea.csv")
    ]
    expected = dd.compare(fits)
    assert set(expected.index) == {"none", "covariates"}
    pd.testing.assert_frame_equal(pd.read_csv("out/comparison.csv", index_col="model"), expected)
    assert f"{expected['log_evidence']['none']:.4g}" in printed
    assert set(dd.load("out/covariates.nc").effects()["predictor"]) == {"sea"}
    page = (folder / "out/report.html").read_text(encoding="utf-8")
    for part in ("<img", "Evidence", "with effects of covariates", "bridge sampling", ">sea<"):
        assert part in page
    assert "is an input" in run(f"{line} --rival out/none.nc --overwrite", 4)


def test_each_fossil_model_gets_its_own_parts_and_an_early_stop_keeps_the_fits(folder):
    (folder / "mass.csv").write_text("taxon,mass\na,1\nb,2.5\nc,4\nd,3\n")
    (folder / "out").mkdir()
    (folder / "out/diversity.nc").write_text("of an earlier run")
    line = "compare fossils.csv --traits mass.csv --age-dependence --intervals none --out out"
    printed = run(f"{line} --max-time 0.01 --overwrite", 3)
    assert "no ranking" in printed and "repeat the command" in printed
    names = {path.stem: name_of(dd.load(path)) for path in folder.glob("out/*.nc")}
    assert names == {name: name for name in ("none", "traits", "age", "traits+age")}
    assert not (folder / "out/comparison.csv").exists()


@pytest.mark.parametrize(
    ("models", "asked", "names"),
    [
        ([], [], ["diversity+age", "diversity", "age", "none"]),
        ([], ["rivals"], ["rivals", "none"]),
        (["none", "age + traits", "traits+age"], ["traits"], ["traits+age", "none"]),
    ],
)
def test_the_fossil_models_to_compare(models, asked, names):
    assert list(range_hypotheses(models, asked)) == names


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("fossils.csv --model yule", "diversity"),
        ("fossils.csv --model traits", "needs traits"),
        ("fossils.csv --model none --age-dependence", "such as --model age"),
        ("fossils.csv --covariate short.csv", "short"),
        ("--covariate short.csv tree.tre --model age", "clads2"),
        ("tree.tre --age-dependence", "compare clads --fossil-tips"),
        ("missing.csv --age-dependence", "does not exist"),
        ("missing.tre", "does not exist"),
        ("cut.tre", "Without --sampling-fraction"),
        ("fossils.csv --column psi", "holds no tree"),
        ("--age-dependence", "either a file or --example"),
    ],
)
def test_compare_refuses_before_it_fits(folder, line, said):
    (folder / "short.csv").write_text("age,short\n0,1\n3,2\n")
    (folder / "cut.tre").write_text(BINARY[:20])
    assert said in run(f"compare {line} --out out", 2)
    assert not list(folder.glob("out/checkpoint*"))
