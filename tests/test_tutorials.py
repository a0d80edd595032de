import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

FOLDER = Path(__file__).resolve().parents[1] / "tutorials"


def found_the_bias(names):
    naive, right = (names["fits"][f].tip_rates()["mean"].mean() for f in (1.0, 0.4))
    truth = sum(names["truth"]) / len(names["truth"])
    return naive < right and abs(right - truth) < abs(naive - truth)


# What each tutorial says that it writes and shows.
PROMISES = {
    "01_dendropy": (["tip_rates.csv", "rates.pdf", "report.html"], lambda n: n["clads"].converged_),
    "02_scikit_bio": (["rates.nex", "fan.pdf"], lambda n: n["ratio"].dims == ("chain", "draw")),
    "03_sampling_and_models": (["sampling.pdf", "models.pdf", "checks.pdf"], found_the_bias),
    "04_fossils": (
        ["rates.csv", "skylines.pdf", "ranges.pdf", "finds.pdf"],
        lambda n: n["rates"]["extinction_rate"].idxmax() == "Priabonian",
    ),
    "05_tree_sets": (
        ["pooled_rates.nex", "pooled.pdf"],
        lambda n: list(n["clads"].trees_.index) == [2, 4, 6],
    ),
    "06_figtree_and_ggtree": (
        ["figtree_rates.nex", "from_nexus.pdf"],
        lambda n: "[&" in n["nexus"] and "rate_95%_HPD={" in n["nexus"],
    ),
    "07_traits_and_clades": (
        ["figure.pdf", "panels.pdf", "report.html"],
        lambda n: list(n["tests"].query("p_adjusted < 0.05").index) == ["wing length"],
    ),
    "08_climate_and_traits": (
        ["causes.pdf", "report.html"],
        lambda n: n["least"] > 0 and n["cold"]["bayes_factor"] > 3 > n["mass"]["bayes_factor"],
    ),
}


@pytest.mark.filterwarnings("error::dendropy_diversification.ConvergenceWarning")
@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_tutorial_runs_and_shows_what_it_says(script, tmp_path, monkeypatch):
    files, holds = PROMISES[script.stem]
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    assert all((tmp_path / name).stat().st_size > 200 for name in files)
    assert holds(names)
    assert script.read_text(encoding="utf-8").startswith("# %% [markdown]\n")
