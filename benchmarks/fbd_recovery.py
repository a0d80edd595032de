"""How well do the default settings recover known rates from simulated, binned records?

    python -m benchmarks.fbd_recovery [STUDY ...]

sparse      beside the per-capita and three-timer rates, as fossils get sparser
variation   when species differ in fossilisation rate, with and without modelling it
cut         when a clade's record is cut at either end, and the window is left to "auto"
extinction  a mass extinction confined to one of twelve intervals

Each writes results/fbd_STUDY.tsv. Runs stop at an ESS of 100, which is enough for an interval.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd

RESULTS = Path(__file__).parent / "results"
RATES = ["speciation_rate", "extinction_rate", "fossil_rate"]
EDGES = [4, 8, 12, 16, 20]


def fit(record, **settings):
    return dd.FBDRangeEstimator(
        min_ess=100, max_rhat=1.05, n_chains=2, n_jobs=1, progress=False, random_state=1, **settings
    ).fit(record)


def scores(rates, name, truth):
    """The relative error of each interval's median, and whether its interval holds the truth."""
    covered = (rates[f"{name}_low"] <= truth) & (truth <= rates[f"{name}_high"])
    return pd.DataFrame({"rate": name, "error": rates[name] / truth - 1, "covered": covered})


def summarize(rows, by):
    return (
        pd.concat(rows)
        .groupby(by, sort=False)
        .agg(
            n=("error", "size"),
            defined=("error", lambda errors: errors.notna().mean()),
            bias=("error", "mean"),
            rmse=("error", lambda errors: np.sqrt(np.mean(errors**2))),
            coverage=("covered", "mean"),
        )
    )


def covers(table):
    """Whether no coverage is significantly below 95%, at the 1% level over all rows."""
    hits = np.round(table["coverage"].astype(float) * table["n"])
    return scipy.stats.binom.cdf(hits, table["n"], 0.95).min() > 0.01 / len(table)


def sparse():
    rows = []
    for fossil in (1, 0.3, 0.1, 0.04):
        for seed in range(10):
            # Rates differ among intervals, so that smoothing is not right by construction.
            truth = 0.15 * np.random.default_rng(seed).lognormal(0, 0.35, (2, 6))
            record, _ = dd.simulate_fossils(
                *truth,
                fossil,
                intervals=EDGES,
                bins=EDGES,
                start_age=24,
                kappa=60,
                extant_sampling=0,
                random_state=seed,
            )
            # The three-timer rates need two intervals on each side.
            rates = fit(record, intervals=EDGES).rates().iloc[2:4]
            for name, true in zip(RATES, truth[:, 2:4], strict=False):
                rows.append(scores(rates, name, true).assign(fossil=fossil, method="range model"))
                for method in ("per_capita", "three_timer"):
                    error = rates[f"{method}_{name.removesuffix('_rate')}"] / true - 1
                    row = {"error": error, "covered": np.nan, "fossil": fossil, "method": method}
                    rows.append(pd.DataFrame(row))
    table = summarize(rows, ["fossil", "method"])
    best = table["rmse"].unstack().idxmin(axis=1)
    return table, (best == "range model").all() and covers(table.xs("range model", level=1))


def variation():
    truths = {"none": 0, "lognormal": 1.2, "gamma": scipy.stats.gamma(0.7, scale=1 / 0.7)}
    priors = {"default": "default", "one fossil rate": dd.FBDPrior(fossil_variation=0)}
    rows, misfits = [], []
    for truth, spread in truths.items():
        for seed in range(20):
            record, _ = dd.simulate_fossils(
                0.2,
                0.2,
                0.6,
                start_age=24,
                kappa=40,
                bins=range(0, 24, 2),
                fossil_variation=spread,
                min_taxa=30,
                random_state=seed,
            )
            for model, prior in priors.items():
                fitted = fit(record, intervals=None, prior=prior)
                rates = fitted.rates()
                for name, true in zip(RATES, (0.2, 0.2, 0.6), strict=True):
                    rows.append(scores(rates, name, true).assign(truth=truth, model=model))
                misfits.append((truth, model, "misfit" in set(fitted.summary()["note"])))
    table = summarize(rows, ["truth", "model", "rate"])
    flagged = pd.DataFrame(misfits, columns=["truth", "model", "flagged"])
    table = table.join(flagged.groupby(["truth", "model"]).mean())
    default = table.xs("default", level="model")
    return table, covers(default.drop(("gamma", "fossil_rate")))


def cut():
    windows = {"whole": (40, 0), "old end": (12, 0), "young end": (40, 6), "both": (16, 4)}
    rows = []
    for seed in range(30):
        record, _ = dd.simulate_fossils(
            0.3, 0.2, 0.4, start_age=32, bins=range(0, 42, 2), min_taxa=100, random_state=seed
        )
        found = record.occurrences
        for name, (start, end) in windows.items():
            kept = found[(found["max_age"] <= start) & (found["min_age"] >= end)]
            rates = fit(kept.drop(columns="extant") if end else kept, intervals=None).rates()
            for rate, true in zip(RATES, (0.3, 0.2, 0.4), strict=True):
                rows.append(scores(rates, rate, true).assign(cut=name))
    table = summarize(rows, ["cut", "rate"])
    return table, covers(table)


def extinction():
    edges, rows = list(range(3, 36, 3)), []
    truth = np.where(np.arange(12) == 5, 0.6, 0.1)
    place = np.select([truth > 0.1, np.abs(np.arange(12) - 5) == 1], ["event", "beside"], "others")
    for seed in range(10):
        record, _ = dd.simulate_fossils(
            0.14, truth, 0.5, intervals=edges, bins=edges, start_age=36, kappa=50, random_state=seed
        )
        rates = fit(record, intervals=edges).rates()
        rows.append(scores(rates, "extinction_rate", truth).assign(place=place))
    table = summarize(rows, "place")
    return table, covers(table) and abs(table.loc["event", "bias"]) < 0.2


STUDIES = {study.__name__: study for study in (sparse, variation, cut, extinction)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    failed = False
    for name in parser.parse_args().studies:
        table, passed = STUDIES[name]()
        table.to_csv(RESULTS / f"fbd_{name}.tsv", sep="\t", float_format="%.3g")
        print(
            table.round(3).to_string(),
            f"{name}: {'PASS' if passed else 'FAIL'}",
            sep="\n",
            flush=True,
        )
        failed |= not passed
    return failed


if __name__ == "__main__":
    raise SystemExit(main())
