"""Rank tests of ClaDS1, fossil tips, covariates and jumps.

    python -m benchmarks.clads_extensions_calibration ROWS.jsonl [--replicates 200] [--studies ...]

Parameters come from a fixed prior and a tree of fixed age from `clads_by_hand`. A replicate is kept
by its tips alone, which are data. One study fits a wrong model on purpose, and must fail. Each fit
adds a line to ROWS.jsonl, and a later run goes on from there.
"""

import argparse
import json
import math
import random
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import dendropy
import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd
from benchmarks.clads_by_hand import Clade, Model, TooLarge
from benchmarks.ranks import fractional_rank, is_calibrated, rank_table

AGE, FRACTION, BOUNDARY = 4.0, 0.7, 1.5
CURVE = pd.Series([0.8, -1.0, 1.2, 0.0, 0.5], [0, 0.9, 2.1, 3.0, AGE])
PRIOR = dd.ClaDSPrior(
    sigma2=scipy.stats.lognorm(0.8, scale=0.1),
    log_alpha=scipy.stats.norm(-0.1, 0.15),
    epsilon=scipy.stats.uniform(0, 1),
    lambda0=scipy.stats.lognorm(0.5),
    mu=scipy.stats.lognorm(0.7, scale=0.25),
    fossil_rate=scipy.stats.lognorm(0.6, scale=0.3),
    effect=scipy.stats.norm(0, 0.5),
    trend=scipy.stats.norm(0, 0.15),
    jump_probability=scipy.stats.beta(2, 18),
    jump_sigma=scipy.stats.lognorm(0.25),
)
# The parts of each study's model.
STUDIES = {
    "covariate and trend": {"covariate", "trend"},
    "jumps": {"jumps"},
    "clads1": {"clads1"},
    "fossil tips": {"fossils"},
    "all together": {"clads1", "fossils", "intervals", "covariate", "jumps"},
}
PLANTED = {"planted: covariate left out": {"covariate", "left out"}}
SIZES = range(8, 61)
N_RANKED = 50  # draws; half the effective size, so that they are nearly independent
# Tips within rounding of the present count as alive, so trees with younger fossils are not kept.
YOUNGEST_FOSSIL = 2e-4 * AGE


def draw_model(parts, rng):
    """The true parameters, by row of ``summary()``, and the model that they make."""

    def draw(name):
        return float(getattr(PRIOR, name).rvs(random_state=rng))

    truth = {"sigma": draw("sigma2") ** 0.5, "alpha": math.exp(draw("log_alpha"))}
    names = ["lambda0", "mu" if "clads1" in parts else "epsilon"]
    truth |= {n: draw(n) for n in names + ["jump_probability", "jump_sigma"] * ("jumps" in parts)}
    model = Model(AGE, fraction=FRACTION, **truth)
    old = young = effect = trend = 0.0
    if "intervals" in parts:
        old = truth[f"fossil_rate[before {BOUNDARY}]"] = draw("fossil_rate")
        young = truth[f"fossil_rate[after {BOUNDARY}]"] = draw("fossil_rate")
    elif "fossils" in parts:
        old = young = truth["fossil_rate"] = draw("fossil_rate")
    if "covariate" in parts:
        effect = truth["effect[x]"] = draw("effect")
    if "trend" in parts:
        trend = truth["effect[time]"] = draw("trend")
    ages, values = CURVE.index.to_numpy(), CURVE.to_numpy()
    log_paces = effect * values + trend * (AGE - ages)
    return truth, replace(
        model,
        log_pace=lambda age: float(np.interp(age, ages, log_paces)),
        most_log_pace=log_paces.max(),
        fossil_rate=lambda age: old if age > BOUNDARY else young,
        most_fossil_rate=max(old, young),
    )


def simulate(parts, rng):
    while True:
        truth, model = draw_model(parts, rng)
        try:
            clade = Clade(model, random.Random(int(rng.integers(2**62))), most_lives=5000)
        except (TooLarge, RecursionError):
            continue
        ages = [age for age, _ in clade.tips.values()]
        if len(ages) in SIZES and not any(0 < age < YOUNGEST_FOSSIL for age in ages):
            return truth, clade


def read(clade):
    """The tree, and the arguments of a fit that say what its tips are."""
    tree = dendropy.Tree.get(data=clade.newick, schema="newick")
    if not clade.model.most_fossil_rate:
        return tree, {}
    return tree, {"fossil_tips": True, "end_age": min(age for age, _ in clade.tips.values())}


def replicate(parts, seed):
    """One fit's ranks, and its probability of a jump on one branch beside the truth."""
    rng = np.random.default_rng([seed, *(len(part) + ord(part[0]) for part in sorted(parts))])
    truth, clade = simulate(parts, rng)
    tree, facts = read(clade)
    if "covariate" in parts and "left out" not in parts:
        facts["covariates"] = {"x": CURVE}
    estimator = dd.ClaDSEstimator(
        model="clads1" if "clads1" in parts else "clads2",
        jumps="jumps" in parts,
        trend="trend" in parts,
        fossil_intervals=[BOUNDARY] if "intervals" in parts else None,
        prior=PRIOR,
        n_time_slices=4,
        min_ess=2 * N_RANKED,
        max_rhat=1.1,
        n_jobs=1,
        random_state=seed,
        progress=False,
    )
    with warnings.catch_warnings(action="ignore", category=dd.ConvergenceWarning):
        fit = estimator.fit(tree, FRACTION, **facts)
    posterior, tip = fit.posterior_, str(rng.choice(list(clade.tips)))
    pairs = {}
    for label, value in truth.items():
        name, _, element = label.removesuffix("]").partition("[")
        if name in posterior:
            draws = posterior[name]
            pairs[label] = value, draws.sel({draws.dims[2]: element}) if element else draws
    alive = clade.alive(AGE / 4)
    pairs["branch_rate"] = clade.first_rate, posterior["branch_rate"][..., 0]
    pairs["tip_rate"] = clade.tips[tip][1], posterior["tip_rate"].sel(tip=tip)
    pairs["n_lineages"] = len(alive), posterior["n_lineages"][..., 3]
    pairs["mean_rate"] = np.mean(alive or [0]), posterior["mean_rate"][..., 3].fillna(0)
    kept = np.linspace(0, posterior["sigma"].size - 1, N_RANKED).astype(int)
    ranks = {
        name: fractional_rank(value, draws.values.ravel()[kept], rng)
        for name, (value, draws) in pairs.items()
    }
    row = {"seed": seed, "converged": fit.converged_, "ranks": ranks}
    if "jumps" in parts:
        row["jump"] = [clade.first_jumped, float(fit.branch_rates()["jump_probability"].iloc[0])]
    return row


def verdict(study, rows):
    table = rank_table([row["ranks"] for row in rows])
    passes = is_calibrated(table)
    print(f"\n{study}: {sum(row['converged'] for row in rows)} of {len(rows)} fits converged")
    print(table.round(3).to_string())
    if "jump" in rows[0]:
        jumped, chances = np.array([row["jump"] for row in rows], float).T
        z = (jumped - chances).sum() / np.sqrt(chances @ (1 - chances))
        print(f"Jumps on the first branch: {jumped.sum():.0f}, against {chances.sum():.1f}")
        passes &= abs(z) < 3
    return passes != (study in PLANTED)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--studies", nargs="+", default=[*STUDIES, *PLANTED])
    given = parser.parse_args()
    given.rows.touch()
    rows = list(map(json.loads, given.rows.read_text().splitlines()))
    passed = []
    for study in given.studies:
        own = [row for row in rows if row["study"] == study]
        for seed in range(len(own), given.replicates):
            own.append({"study": study} | replicate((STUDIES | PLANTED)[study], seed))
            with given.rows.open("a") as file:
                print(json.dumps(own[-1]), file=file)
        passed.append(verdict(study, own))
    print("\nPASS" if all(passed) else "\nFAIL")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
