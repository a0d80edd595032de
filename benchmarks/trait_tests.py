"""Does `trait_test` find true effects, pass over false ones, and give intervals that hold?

Run ``python -m benchmarks.trait_tests STUDY``, with one of ``published``, ``power``, ``neutral``,
``coverage`` and ``speed``. The first and the last need ``--data``, the folder of real data.
"""

import argparse
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import dendropy_diversification as dd
from benchmarks import es_sim
from benchmarks.trait_simulations import brownian, grow, neutral_traits, quick_fit, switching

LEVEL = 0.05
ES_SIM_POWER = 0.39  # on the same 100 trees of 50 tips (Harvey and Rabosky 2018)
LEAST_COVERAGE = 0.88
# Tips, the trait's evolution, its effect on the log rate, and what else the trees undergo.
HARD = {"sigma": 0.3, "epsilon": 0.3, "fraction": 0.6}
EFFECTS = {
    "Brownian, 50 tips": (50, brownian(0.25), 0.5, {}),
    "Brownian": (200, brownian(0.25), 0.5, {}),
    "Brownian, strong": (200, brownian(0.25), -1.0, {}),
    "Brownian, other changes": (200, brownian(0.25), 0.5, HARD),
    "pulled to an optimum": (200, brownian(1, 0.5), 0.5, {}),
    "two states, slow": (200, switching(0.1), 0.7, {}),
    "two states, quick, other changes": (200, switching(0.5), 0.7, HARD),
}


def _linear(x: np.ndarray) -> np.ndarray:
    return 0.025 + 0.004 * np.clip(x, -5, 5)


def _exponential(x: np.ndarray) -> np.ndarray:
    return np.exp(0.5 * x)


# Trees, tips, the trait's evolution, the rate that it gives, and what else the trees undergo.
CONTESTS = {
    "the published design, 50 tips": (600, 50, brownian(0.06), _linear, {}),
    "the published design, 250 tips": (100, 250, brownian(0.06), _linear, {}),
    "other changes, 50 tips": (200, 50, brownian(0.25), _exponential, HARD),
    "other changes, 200 tips": (100, 200, brownian(0.25), _exponential, HARD),
}


def is_within_error(rate: pd.Series, error: pd.Series) -> pd.Series:
    """One-sided, and wide enough for the number of kinds that are looked at."""
    return rate <= LEVEL + 2.5 * error


def published(data: Path, cache: Path | None) -> pd.DataFrame:
    folder, found = data / "trait_tests", {}
    for name in ("trees50sdd", "trees50nsdd"):
        states = pd.read_csv(folder / f"{name}_states.txt", sep=" ")
        found[name] = pd.concat(
            quick_fit(tree, 1, f"{name}_{k}", cache).trait_test(states.iloc[:, k])
            for k, tree in enumerate(dd.iter_trees(folder / f"{name}.tre"))
        )
    coral = quick_fit(folder / "coral.tre", 1, "coral", cache)
    found |= {
        name: coral.trait_test(folder / f"{name}.txt") for name in ("coral_BM", "coral_BMjump")
    }
    binary = quick_fit(folder / "binary.tre", 1, "binary", cache)
    found["binary"] = binary.trait_test(folder / "binary_trait.csv")
    print(f"The binary trait, whose true effect is 0.69:\n{found['binary'].to_string()}")
    table = pd.DataFrame(
        {"n": len(tests), "significant": (tests["p_value"] < LEVEL).mean()}
        for tests in found.values()
    ).set_axis(list(found))
    table["passes"] = is_within_error(
        table["significant"], np.sqrt(LEVEL * (1 - LEVEL) / table["n"])
    )
    table.loc["trees50sdd", "passes"] = table.loc["trees50sdd", "significant"] >= ES_SIM_POWER
    table.loc["binary", "passes"] = table.loc["binary", "significant"] == 1
    return table


def power(data: Path, cache: Path | None) -> pd.DataFrame:
    """Beside ES-sim, on enough trees to tell the two apart."""
    rows = {}
    for case, (name, (n_trees, n_tips, evolve, rate_of, others)) in enumerate(CONTESTS.items()):
        found = []
        for index in range(n_trees):
            rng = np.random.default_rng([7, case, index])
            tree, trait = grow(rng, n_tips, evolve, rate_of, **others)
            fit = quick_fit(tree, others.get("fraction", 1), f"power_{case}_{index}", cache)
            found.append(
                (fit.trait_test(trait)["p_value"].item(), es_sim.p_value(tree, trait, rng))
            )
        ours, theirs = (np.array(found) < LEVEL).T.astype(float)
        error = np.std(ours - theirs, ddof=1) / np.sqrt(n_trees)
        rows[name] = {"n": n_trees, "ours": ours.mean(), "ES-sim": theirs.mean(), "error": error}
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.assign(passes=table["ours"] >= table["ES-sim"])


def neutral(data: Path, cache: Path | None, n_trees: int = 30, n_each: int = 30) -> pd.DataFrame:
    """Traits without effect, on trees whose rates vary."""
    rows = []
    for n_tips in (50, 300):
        for index in range(n_trees):
            rng = np.random.default_rng([1, n_tips, index])
            tree, _ = grow(rng, n_tips, brownian(0), np.exp, sigma=0.3)
            fit = quick_fit(tree, 1, f"neutral_{n_tips}_{index}", cache)
            rates = fit.tip_rates()["tip_rate"].to_numpy()
            tests = pd.concat(
                fit.trait_test(neutral_traits(tree, rates, rng)) for _ in range(n_each)
            )
            shares = (tests["p_value"].dropna() < LEVEL).groupby("trait", sort=False).mean()
            rows.append(shares.rename("false").reset_index().assign(n_tips=n_tips))
    by_tree = pd.concat(rows).groupby(["n_tips", "trait"], sort=False)["false"]
    table = by_tree.agg(false_positives="mean", error="sem")
    return table.assign(passes=is_within_error(table["false_positives"], table["error"]))


def coverage(data: Path, cache: Path | None, n_trees: int = 40) -> pd.DataFrame:
    rows = {}
    for case, (name, (n_tips, evolve, effect, others)) in enumerate(EFFECTS.items()):
        found = []
        for index in range(n_trees):
            rng = np.random.default_rng([2, case, index])
            tree, trait = grow(rng, n_tips, evolve, lambda x, b=effect: np.exp(b * x), **others)
            fit = quick_fit(tree, others.get("fraction", 1), f"effect_{case}_{index}", cache)
            found.append(fit.trait_test(trait))
        tests = pd.concat(found).dropna()
        rows[name] = {
            "n": len(tests),
            "truth": effect,
            "median": tests["effect"].median(),
            "half_width": (tests["effect_high"] - tests["effect"]).median(),
            "power": (tests["p_value"] < LEVEL).mean(),
            "coverage": ((tests["effect_low"] < effect) & (effect < tests["effect_high"])).mean(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.assign(passes=table["coverage"] >= LEAST_COVERAGE)


def speed(data: Path, cache: Path | None) -> pd.DataFrame:
    """CPU seconds, the least of three. The work is the same under any model, so Yule's is used."""

    def seconds(tree: object, traits: object) -> float:
        fit = dd.ClaDSEstimator(model="yule", min_ess=20, max_rhat=2, random_state=1, n_jobs=1)
        fit.fit(tree)
        return min(timeit.repeat(lambda: fit.trait_test(traits), "", time.process_time, 3, 1))

    rows = {}
    for n_tips in (1_000, 4_000, 16_000, 64_000):
        tree, trait = grow(np.random.default_rng([3, n_tips]), n_tips, brownian(1), np.ones_like)
        rows[f"one trait, {n_tips:,} tips"] = (n_tips, seconds(tree, trait))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["n_tips", "seconds"])
    each = table["seconds"] / table["n_tips"]
    table["passes"] = each < 2 * each.iloc[0]
    birds = seconds(data / "trees/large/birds_6670.nex", data / "traits/birds_avonet.csv")
    table.loc["AVONET, from its file"] = (6670, birds, birds < 2)
    return table


if __name__ == "__main__":
    studies = {study.__name__: study for study in (published, power, neutral, coverage, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the fits")
    given = parser.parse_args()
    result = studies[given.study](given.data, given.cache)
    print(result.round(3).to_string(), "PASS" if result["passes"].all() else "FAIL", sep="\n")
    sys.exit(not result["passes"].all())
