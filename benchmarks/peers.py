"""Our speed and posterior means beside those of PANDA.jl, Tapestree.jl, RevBayes and PyRate.

Run ``python -m benchmarks.peers DATA [--traces FOLDER] [--parts clads birds ranges]``.
`benchmarks.peer_traces` gives the layout of FOLDER; a peer that is not there is quoted instead.
Speed is the least bulk ESS among the parameters per CPU second of ``fit``, on one thread.
Fails if a target is missed, a fit does not converge, or a peer with our model has other means.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd
from benchmarks.peer_traces import (
    Sample,
    compare_means,
    read_iteration_cost,
    read_runs,
    read_sample,
    summarise,
)

CLADS_PARAMETERS = ("sigma", "alpha", "epsilon", "lambda0")
RANGE_PARAMETERS = ("speciation_rate", "extinction_rate", "fossil_rate")
DINOSAUR_SHIFTS = [34, 79, 135]
PANDA_FIRST_CHECK = 3 * 1000  # iterations: its default chains, and their length between checks
LARGEST_Z = 4

# Single earlier runs on another machine, one core of a 2.8 GHz Xeon: PANDA.jl 0.0.8, Tapestree's
# clads branch (the best of 0.6 to 1.8), RevBayes 1.1.1's model with two faults repaired, and
# PyRate -FBDrange with tuned moves. In ESS a CPU second, but for the birds.
QUOTED = {
    ("trochilidae", "PANDA.jl"): 0.26,
    ("trochilidae", "Tapestree.jl"): 1.8,
    ("birds", "PANDA.jl"): 25_000.0,  # CPU seconds to its first check, from 540 sweeps
    ("dinosaurs_constant", "RevBayes"): 16.0,
    ("dinosaurs_constant", "PyRate"): 0.45,
    ("dinosaurs_skyline", "RevBayes"): 1.0,
    ("dinosaurs_skyline_ranges", "RevBayes"): 1.7,
}
# Tapestree.jl has other priors, and PyRate marks its range model as experimental.
SAME_MODEL = ("PANDA.jl", "RevBayes")


class Target(NamedTuple):
    """Ratios to one peer: the least that passes, and the one hoped for."""

    program: str
    least: int
    goal: int | None = None


class Study(NamedTuple):
    """One of our fits, and the case under which the peers' runs of it are filed."""

    case: str
    variant: str
    target: Target
    estimator: Any
    data: Any
    facts: dict[str, Any]


def clads_studies(data: Path) -> Iterator[Study]:
    tree = dd.read_tree(data / "trees/clades/trochilidae.nex")
    for method, least, goal in (("augmentation", 50, 200), ("quadrature", 1000, 5000)):
        clads = dd.ClaDSEstimator(method=method, prior="maliet2020", condition="none")
        target = Target("PANDA.jl", least, goal)
        yield Study("trochilidae", method, target, clads, tree, {"sampling_fraction": 0.693})


def bird_studies(data: Path) -> Iterator[Study]:
    tree = dd.read_tree(data / "trees/large/birds_6670.nex")
    fractions = {"one fraction": 0.6675, "by family": data / "sampling/birds_6670_families.txt"}
    for variant, fraction in fractions.items():
        facts = {"sampling_fraction": fraction}
        yield Study("birds", variant, Target("PANDA.jl", 400), dd.ClaDSEstimator(), tree, facts)


def dinosaur_occurrences(data: Path) -> pd.DataFrame:
    """The RevBayes tutorial's counts as dated fossils, each within its taxon's range.

    Between a taxon's first and last fossil, the likelihood depends only on the interval.
    """
    folder = data / "fossils/revbayes"
    ranges = pd.read_csv(folder / "dinosaur_ranges.tsv", sep=r"\s+", index_col="taxon")
    counts = pd.read_csv(folder / "dinosaur_fossil_counts.tsv", sep=r"\s+", index_col="taxon")
    edges = np.array([0, *DINOSAUR_SHIFTS, ranges["max"].max() + 1])
    rows = []
    for taxon, (last, first) in ranges.iterrows():
        ages = np.repeat((edges[1:] + edges[:-1]) / 2, counts.loc[taxon]).clip(last, first)
        ages[0], ages[-1] = last, first
        rows += [(taxon, age, age, False) for age in ages]
    return pd.DataFrame(rows, columns=["taxon", "min_age", "max_age", "extant"])


def range_studies(data: Path) -> Iterator[Study]:
    record = dd.read_fossils(dinosaur_occurrences(data))
    rate = scipy.stats.expon(scale=0.1)
    prior = dd.FBDPrior(speciation=rate, extinction=rate, fossil=rate, max_origin=1000)
    # Both peers leave the origin unbounded and make every listed species die before age 0.
    facts = {"extant_sampling": "with_fossils", "start_age": None, "end_age": 0}
    for case, intervals, sampling in (
        ("dinosaurs_constant", None, "occurrences"),
        ("dinosaurs_skyline", DINOSAUR_SHIFTS, "occurrences"),
        ("dinosaurs_skyline_ranges", DINOSAUR_SHIFTS, "ranges"),
    ):
        fbd = dd.FBDRangeEstimator(
            intervals=intervals, sampling=sampling, condition="none", prior=prior
        )
        yield Study(case, sampling, Target("RevBayes", 200, 1000), fbd, record, facts)


PARTS = {"clads": clads_studies, "birds": bird_studies, "ranges": range_studies}


def fit(study: Study, seed: int) -> Sample:
    estimator = study.estimator.set_params(n_jobs=1, random_state=seed, progress=False)
    start = time.process_time()
    estimator.fit(study.data, **study.facts)
    seconds = time.process_time() - start
    if not estimator.converged_:
        sys.exit(f"{study.case}, {study.variant}, seed {seed}: {'; '.join(estimator.problems_)}")
    posterior = estimator.posterior_
    if "interval" in posterior.dims:
        draws = {
            f"{name}[{index}]": posterior[name].isel(interval=index).to_numpy()
            for name in RANGE_PARAMETERS
            for index in range(posterior.sizes["interval"])
        }
    else:
        draws = {name: posterior[name].to_numpy() for name in CLADS_PARAMETERS}
    # Resampled draws look independent, but are worth no more than their importance weights.
    return summarise(draws, seconds, estimator.info_.get("effective_size", np.inf))


def measure(study: Study, n_seeds: int) -> list[Sample]:
    samples = [fit(study, seed) for seed in range(1, n_seeds + 1)]
    print(f"\n{study.case}, {study.variant}")
    print(
        "  ours: " + ", ".join(f"ESS {s.least_ess:.0f} in {s.cpu_seconds:.3g} s" for s in samples)
    )
    return samples


def set_beside(
    study: Study, ours: list[Sample], program: str, run: pd.Series | None
) -> dict[str, Any]:
    """One row of the table of ratios. Without a `run` the peer is quoted."""
    z = np.nan
    if study.case == "birds":
        if run is None:
            theirs = QUOTED[study.case, program]
        else:
            theirs = PANDA_FIRST_CHECK * read_iteration_cost(run)
        figures = [sample.cpu_seconds for sample in ours]
        ratios = [theirs / figure for figure in figures]
    else:
        if run is None:
            theirs = QUOTED[study.case, program]
        else:
            peer = read_sample(run)
            means = compare_means(ours, peer)
            theirs, z = peer.speed, means["z"].abs().max(skipna=False)
            print(f"  {program}: ESS {peer.least_ess:.0f} in {peer.cpu_seconds:.0f} s")
            print(means.to_string(float_format="{:.3g}".format))
        figures = [sample.speed for sample in ours]
        ratios = [figure / theirs for figure in figures]
    return {
        "case": study.case,
        "variant": study.variant,
        "peer": program,
        "source": "quoted" if run is None else "same-run",
        "unit": "CPU s" if study.case == "birds" else "ESS/s",
        "ours": statistics.median(figures),
        "theirs": theirs,
        "ratio": statistics.median(ratios),
        "lowest": min(ratios),
        "highest": max(ratios),
        "largest z": z,
    }


def judge(row: dict[str, Any], target: Target) -> Iterator[tuple[bool, str]]:
    label = f"{row['case']}, {row['variant']}"
    if row["peer"] == target.program:
        text = f"{label}: {row['ratio']:,.0f} times {row['peer']} ({row['source']})"
        text += f", target {target.least:,}"
        if target.goal:
            text += f", {row['ratio'] / target.goal:.0%} of the goal of {target.goal:,}"
        yield row["ratio"] >= target.least, text
    if row["peer"] in SAME_MODEL and row["source"] == "same-run" and row["unit"] == "ESS/s":
        text = f"{label}: means within {row['largest z']:.1f} standard errors of {row['peer']}'s"
        yield row["largest z"] < LARGEST_Z, f"{text}, limit {LARGEST_Z}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder with trees/, sampling/ and fossils/")
    parser.add_argument("--traces", type=Path, help="the folder with the peers' runs.tsv")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=5, help="fits of each small case")
    parser.add_argument("--bird-seeds", type=int, default=1, help="fits of each case of the birds")
    arguments = parser.parse_args()
    runs = dict(read_runs(arguments.traces).iterrows()) if arguments.traces else {}

    # The first fit of each estimator pays for imports.
    quiet: dict[str, Any] = {"n_jobs": 1, "random_state": 0, "progress": False}
    dd.ClaDSEstimator(**quiet).fit(dd.datasets.load_tree())
    dd.FBDRangeEstimator(method="augmentation", **quiet).fit(dd.datasets.load_fossils())

    rows, verdicts = [], []
    for part in arguments.parts:
        for study in PARTS[part](arguments.data):
            ours = measure(study, arguments.bird_seeds if part == "birds" else arguments.seeds)
            for case, program in QUOTED | runs:
                if case == study.case:
                    rows.append(set_beside(study, ours, program, runs.get((case, program))))
                    verdicts += judge(rows[-1], study.target)
    table = pd.DataFrame(rows).to_string(
        index=False, na_rep="", float_format=lambda x: f"{x:,.0f}" if x >= 100 else f"{x:.3g}"
    )
    print(f"\n{table}\n")
    for passed, text in verdicts:
        print("pass" if passed else "FAIL", text)
    sys.exit(not all(passed for passed, _ in verdicts))


if __name__ == "__main__":
    main()
