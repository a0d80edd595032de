"""Simulation-based calibration of both ClaDS engines.

    python -m benchmarks.clads_calibration ROWS.jsonl [--replicates 300]

Parameters come from a fixed prior, and a tree of fixed age from the model, given that both crown
lineages are sampled. A replicate is kept by its number of tips, which depends on the data alone.
Quadrature is also tried under the default prior, near epsilon = 1 under very fast roots, where it
crosses branches in other ways, and at the sizes of the paper's study. Two more studies fit the
wrong model on purpose, and must fail. Each fit adds a line to ROWS.jsonl, and a later run goes on
from there.
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd
from benchmarks.ranks import fractional_rank, is_calibrated, rank_table
from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.histories.complete_trees import in_preorder
from dendropy_diversification.clads.parameters import LARGEST_SIGMA
from dendropy_diversification.clads.simulation.forward import reconstruct
from dendropy_diversification.errors import ConvergenceWarning
from dendropy_diversification.trees._walks import sum_over_clade

AGE = 4.0
FRACTION = 0.6
PRIOR = dd.ClaDSPrior(
    sigma2=scipy.stats.lognorm(1, scale=0.12),
    log_alpha=scipy.stats.norm(-0.1, 0.15),
    epsilon=scipy.stats.uniform(0, 0.9),
    lambda0=scipy.stats.lognorm(0.5),
)
NEAR_CRITICAL_PRIOR = dd.ClaDSPrior(
    sigma2=scipy.stats.lognorm(0.5, scale=0.06),
    log_alpha=scipy.stats.norm(-0.2, 0.04),
    epsilon=scipy.stats.uniform(0.8, 0.25),
    lambda0=scipy.stats.lognorm(2.5, scale=300),
)
WIDE_PRIOR = dd.ClaDSPrior(
    sigma2=scipy.stats.lognorm(1, scale=0.08),
    log_alpha=scipy.stats.norm(-0.05, 0.1),
    epsilon=scipy.stats.uniform(),
    lambda0=scipy.stats.lognorm(0.8, scale=2),
)
# The defaults, but for lambda0's, which is centred on the tree and so cannot come before it.
DEFAULT_PRIOR = dd.ClaDSPrior(
    sigma2=scipy.stats.invgamma(0.5, scale=0.05),
    log_alpha=scipy.stats.norm(-0.5, 0.5),
    epsilon=scipy.stats.expon(),
    lambda0=scipy.stats.lognorm(0.5),
    scale_log_alpha_by_sigma=True,
)
PARAMETERS = ["sigma", "alpha", "epsilon", "lambda0"]
QUANTITIES = [*PARAMETERS, "branch_rate", "tip_rate", "n_lineages", "mean_rate"]
# At a side. Parameters that need more are rare, and nearly always give too few tips to be kept.
MOST_TRIES = 20_000
N_PLANTED = 100  # replicates
N_RANKED = 50  # draws; half the effective size, so that they are nearly independent


class Study(NamedTuple):
    method: str
    fraction: float = FRACTION
    condition: str = "survival"
    prior: dd.ClaDSPrior = PRIOR
    sizes: range = range(8, 61)
    most_lineages: int = 50_000  # a larger side has far too many alive for the tree to be kept


ENGINES = {method: Study(method) for method in ("quadrature", "augmentation")}
FURTHER = {
    "quadrature, default prior": Study("quadrature", prior=DEFAULT_PRIOR, sizes=range(5, 61)),
    "quadrature, near critical": Study("quadrature", prior=NEAR_CRITICAL_PRIOR),
    "quadrature, larger trees": Study(
        "quadrature", prior=WIDE_PRIOR, sizes=range(50, 501), most_lineages=1_000_000
    ),
}
PLANTED = {
    "planted: fraction 0.8": Study("quadrature", fraction=0.8),
    "planted: no conditioning": Study("quadrature", condition="none"),
}


def grow_side(truth, most_lineages, rng):
    """One crown lineage's descendants, a generation at a time; None past `most_lineages`.

    This shares no code with the package's simulator. Parents count from the crown split, as 0.
    """
    parent, start, rate = np.array([0]), np.array([AGE]), np.array([truth["lambda0"]])
    epsilon, generations, n_lineages = truth["epsilon"], [], 1
    while size := len(parent):
        rate = rate * truth["alpha"] * rng.lognormal(0, truth["sigma"], size)
        end = np.maximum(start - rng.exponential(size=size) / ((1 + epsilon) * rate), 0)
        living = np.where(rng.random(size) < FRACTION, Fate.SAMPLED, Fate.UNSAMPLED)
        ended = np.where(rng.random(size) < epsilon / (1 + epsilon), Fate.EXTINCT, Fate.SPLIT)
        fate = np.where(end == 0, living, ended)
        generations.append((parent, start, end, rate, fate))
        splits = np.flatnonzero(fate == Fate.SPLIT).repeat(2)
        parent, start, rate = n_lineages + splits, end[splits], rate[splits]
        n_lineages += size
        if n_lineages > most_lineages:
            return None
    columns = map(np.concatenate, zip(*generations, strict=True))
    return dict(zip(("parent", "start", "end", "rate", "fate"), columns, strict=True))


def grow_sampled_side(truth, most_lineages, rng):
    """The sides are independent, so conditioning each one is conditioning on both."""
    for _ in range(MOST_TRIES):
        side = grow_side(truth, most_lineages, rng)
        if side is None or Fate.SAMPLED in side["fate"]:
            return side
    return None


def simulate(study, rng):
    """The true parameters, and the lineages of a tree of one of the study's sizes."""
    prior = study.prior
    while True:
        truth = {
            "sigma": np.sqrt(prior.sigma2.rvs(random_state=rng)),
            "alpha": np.exp(prior.log_alpha.rvs(random_state=rng)),
            "epsilon": prior.epsilon.rvs(random_state=rng),
            "lambda0": prior.lambda0.rvs(random_state=rng),
        }
        if truth["sigma"] > LARGEST_SIGMA:
            continue
        truth["alpha"] **= truth["sigma"] if prior.scale_log_alpha_by_sigma else 1
        left, right = (grow_sampled_side(truth, study.most_lineages, rng) for _ in range(2))
        if left is None or right is None:
            continue
        right["parent"][1:] += len(left["parent"])
        root = {
            "parent": -1,
            "start": AGE,
            "end": AGE,
            "rate": truth["lambda0"],
            "fate": Fate.SPLIT,
        }
        lineages = {name: np.r_[root[name], left[name], right[name]] for name in root}
        n_sampled = sum_over_clade(
            lineages["parent"].astype(np.int32), lineages["fate"] == Fate.SAMPLED
        )
        if int(n_sampled[0]) in study.sizes:
            return truth, lineages | {"observed": n_sampled > 0}


def tree_and_truth(lineages, n_time_slices):
    """The reconstructed tree, and the true values of the posterior's rates and curves."""
    lineages = in_preorder(lineages)
    tree, first, last = reconstruct(lineages)
    start, end, rate = (lineages[name][1:] for name in ("start", "end", "rate"))
    alive = [
        (start >= age) & ((end < age) | (end == 0))
        for age in np.linspace(start[0], 0, n_time_slices + 1)
    ]
    return tree, {
        "branch_rate": lineages["rate"][first[1:]],
        "tip_rate": lineages["rate"][last[tree.tips]],
        "n_lineages": np.array([np.sum(chosen) for chosen in alive]),
        "mean_rate": np.array([rate[chosen].mean() for chosen in alive]),
    }


def quick_fit(tree, fraction, rng, **settings):
    """A short fit. Callers record ``converged_`` in place of the warning."""
    settings = {"min_ess": 100, "max_rhat": 1.05, "n_jobs": 1, "progress": False} | settings
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator = dd.ClaDSEstimator(random_state=int(rng.integers(2**32)), **settings)
        return estimator.fit(tree, fraction)


def replicate(study, index, **settings):
    """The rank of each true value among its draws. A prior and an `index` fix the tree."""
    rng = np.random.default_rng([1, index])
    truth, lineages = simulate(study, rng)
    tree, arrays = tree_and_truth(lineages, n_time_slices=2)
    truth |= arrays
    # Sister clades come in random order, so this choice tells nothing about the rates.
    places = {name: rng.integers(len(truth[name])) for name in ("branch_rate", "tip_rate")}
    places |= {"n_lineages": 1, "mean_rate": 1}
    began = time.process_time()
    fit = quick_fit(
        tree,
        study.fraction,
        rng,
        method=study.method,
        condition=study.condition,
        prior=study.prior,
        n_time_slices=2,
        **settings,
    )
    row = {"n_tips": len(tree.tips), "seconds": time.process_time() - began}
    for name in QUANTITIES:
        value, draws = truth[name], fit.posterior_[name].values
        if name in places:
            value, draws = value[places[name]], draws[..., places[name]]
        spaced = np.linspace(0, draws.size, min(N_RANKED, draws.size), endpoint=False, dtype=int)
        row[name] = fractional_rank(value, draws.ravel()[spaced], rng)
    return row | {"problems": "; ".join(fit.problems_)}


def resume(path, jobs, work):
    """The rows of all `jobs`, by key. Those not yet in the file are made by `work` and added."""
    lines = path.read_text().splitlines() if path.exists() else []
    rows = {tuple(key): row for key, row in map(json.loads, lines)}
    for key in jobs:
        if key not in rows:
            rows[key] = work(*key)
            with path.open("a") as file:
                print(json.dumps([key, rows[key]]), file=file)
    return pd.DataFrame([rows[key] for key in jobs], pd.MultiIndex.from_tuples(jobs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--replicates", type=int, default=300)
    arguments = parser.parse_args()
    sound = ENGINES | FURTHER
    studies = sound | PLANTED
    counts = dict.fromkeys(sound, arguments.replicates) | dict.fromkeys(PLANTED, N_PLANTED)
    jobs = [(name, index) for name, count in counts.items() for index in range(count)]
    rows = resume(arguments.rows, jobs, lambda name, index: replicate(studies[name], index))
    tables = {}
    for name in studies:
        fits = rows.loc[name]
        tables[name] = rank_table(fits[QUANTITIES])
        print(
            f"\n{name}: {fits['problems'].ne('').sum()} of {len(fits)} fits did not converge; "
            f"{fits['seconds'].mean():.2f} CPU s a fit, at most {fits['seconds'].max():.1f}"
        )
        print(tables[name].to_string(float_format="%.3g"))
    results = pd.concat(tables, names=["study", "quantity"])
    path = Path(__file__).parent / "results" / "clads_calibration.tsv"
    results.to_csv(path, sep="\t", float_format="%.3g")
    calibrated = is_calibrated(results.loc[list(sound)])
    caught = not any(is_calibrated(tables[name]) for name in PLANTED)
    print("PASS" if calibrated and caught else "FAIL", f"({calibrated=}, planted errors {caught=})")
    return not (calibrated and caught)


if __name__ == "__main__":
    raise SystemExit(main())
