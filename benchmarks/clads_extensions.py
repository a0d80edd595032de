"""ClaDS1, fossil tips, covariates and jumps: evidence, false alarms, gains and speed.

    python -m benchmarks.clads_extensions published SHARED
    python -m benchmarks.clads_extensions nulls [--replicates 100]
    python -m benchmarks.clads_extensions turnover [--replicates 40]
    python -m benchmarks.clads_extensions speed SHARED
    python -m benchmarks.clads_extensions scaling
    python -m benchmarks.clads_extensions crocodiles SHARED [--tapestree LOG CPU_SECONDS]

SHARED is the folder of real data and reference values. LOG is a log of Tapestree.jl's
``insane_cladsfbd`` on the same tree, of which the first quarter is dropped.
"""

import argparse
import itertools
import sys
import time
import tracemalloc
import warnings
from contextlib import suppress
from pathlib import Path

import dendropy
import numpy as np
import pandas as pd

import dendropy_diversification as dd
from benchmarks.clads_large_trees import alone
from benchmarks.peer_traces import summarise

QUICK = {"min_ess": 100, "max_rhat": 1.1}
REAL_TREES = {
    "clades/alcedinidae.nex": 0.57,
    "cetaceans.nex": 0.98,
    "clades/trochilidae.nex": 0.69,
    "large/birds_6670.nex": 0.6675,
}
MOST_COST = {"covariate": 4, "jumps": 4, "clads1": 10}  # times the plain fit's
# Falling toward the present, as the Cenozoic's temperature does. Ages are shares of the crown's.
COOLING = pd.Series([0, 3, 5, 4.5, 5, 9, 11, 9.5], [0, 0.08, 0.25, 0.35, 0.5, 0.6, 0.8, 1])


def timed_fit(tree, fraction=1.0, facts=None, **settings):
    """The fit, and its CPU seconds."""
    estimator = dd.ClaDSEstimator(**{"n_jobs": 1, "random_state": 1, "progress": False} | settings)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=dd.ConvergenceWarning):
        estimator.fit(tree, fraction, **facts or {})
    return estimator, time.process_time() - start


def simulated(truth, age):
    """One tree after another, leaving out the clades that explode."""
    for seed in itertools.count():
        with suppress(dd.InputError):
            yield dd.simulate_clads(**truth, age=age, random_state=seed).reconstructed


def show(table):
    print(table.round(3).to_string(), flush=True)


def published(given):
    """ClaDS1's evidence, within 0.3 and three standard errors of Ronquist et al. (2021)."""
    table = pd.read_csv(given.shared / "reference/ronquist2021_log_evidence.tsv", sep="\t")
    fits = [
        timed_fit(
            given.shared / "data" / row.tree,
            row.sampling_fraction,
            model="clads1",
            prior="ronquist2021",
        )[0]
        for row in table.itertuples()
    ]
    table["ours"] = [fit.log_evidence_ for fit in fits] + table["log_labelling_constant"]
    table["miss"], table["allowed"] = table["ours"] - table["clads1"], 0.3 + 3 * table["clads1_se"]
    table["converged"] = [fit.converged_ for fit in fits]
    show(table[["tree", "clads1", "ours", "miss", "allowed", "converged"]])
    return bool((table["miss"].abs() <= table["allowed"]).all() and table["converged"].all())


def nulls(given):
    """On trees of plain ClaDS2, at most 5% give an extension a Bayes factor above 10."""
    rows = []
    for seed, alpha in itertools.product(range(given.replicates), (1.0, 0.8)):
        truth = {"lambda0": 0.3, "sigma": 0.2, "alpha": alpha, "epsilon": 0.2}
        tree = dd.simulate_clads(**truth, n_tips=100, random_state=seed).reconstructed
        cooling = COOLING.set_axis(COOLING.index * tree.max_distance_from_root())
        settings = QUICK | {"random_state": seed}
        fits = {
            "covariate": timed_fit(tree, facts={"covariates": {"x": cooling}}, **settings)[0],
            "trend": timed_fit(tree, trend=True, **settings)[0],
            "jumps": timed_fit(tree, jumps=True, **settings)[0],
        }
        plain = timed_fit(tree, **settings)[0].log_evidence_
        rows += [
            (name, alpha, np.exp(fit.log_evidence_ - plain), fit.converged_)
            for name, fit in fits.items()
        ]
    table = pd.DataFrame(rows, columns=["extension", "alpha", "factor", "converged"])
    summary = table.groupby(["extension", "alpha"]).agg(
        trees=("factor", "size"),
        converged=("converged", "sum"),
        median=("factor", "median"),
        largest=("factor", "max"),
        above_10=("factor", lambda factors: np.mean(factors > 10)),
    )
    show(summary)
    return bool((summary["above_10"] <= 0.05).all())


def turnover(given):
    """Fossil tips narrow epsilon's interval, which still holds the truth."""
    truth = {"lambda0": 0.5, "sigma": 0.15, "alpha": 0.97, "epsilon": 0.5, "fossil_rate": 0.08}
    rows, trees = [], simulated(truth, age=15)
    while len(rows) < 2 * given.replicates:
        tree = next(trees)
        ages = np.array([tip.annotations.get_value("age") for tip in tree.leaf_node_iter()])
        if not 40 <= np.sum(ages == 0) <= 150:
            continue
        fits = {
            "with fossils": timed_fit(tree, facts={"fossil_tips": True}, **QUICK)[0],
            "living only": timed_fit(dd.prune_fossils(tree), **QUICK)[0],
        }
        for name, fit in fits.items():
            low, high, mean = fit.summary(checks=False).loc[
                "epsilon", ["hpd_low", "hpd_high", "mean"]
            ]
            error = abs(mean - truth["epsilon"])
            holds = low <= truth["epsilon"] <= high
            rows.append((name, len(fit.tree_.tips), high - low, error, holds, fit.converged_))
    columns = ["tree", "tips", "width", "error", "holds", "converged"]
    means = pd.DataFrame(rows, columns=columns).groupby("tree").mean()
    show(means)
    ours, living = means.loc["with fossils"], means.loc["living only"]
    least_share = 0.95 - 3 * np.sqrt(0.95 * 0.05 / given.replicates)
    return bool(ours["width"] < living["width"] and ours["holds"] >= least_share)


def speed(given):
    """CPU time to convergence, as a multiple of the plain fit's in the same run."""
    warmth = {"GMST_50": given.shared / "data/climate/phanerozoic_stages.csv"}
    variants = {
        "plain": {},
        "covariate": {"facts": {"covariates": warmth}},
        "jumps": {"jumps": True},
        "clads1": {"model": "clads1"},
    }
    timed_fit(dd.datasets.load_tree(), model="yule")  # the first fit pays for imports
    seconds, converged = {}, True
    for name, fraction in REAL_TREES.items():
        tree = dd.read_tree(given.shared / "data/trees" / name)
        fits = {label: timed_fit(tree, fraction, **more) for label, more in variants.items()}
        seconds[name] = {label: cost for label, (_, cost) in fits.items()}
        converged &= all(fit.converged_ for fit, _ in fits.values())
    table = pd.DataFrame(seconds).T
    ratios = table[list(MOST_COST)].div(table["plain"], axis=0)
    show(table[["plain"]].join(ratios))
    return bool(converged and (ratios <= pd.Series(MOST_COST)).all(axis=None))


def newick_of_size(age, fewest):
    known = {"lambda0": 0.5, "sigma": 0.08, "alpha": 0.98, "mu": 0.17, "fossil_rate": 0.05}
    known |= {"effects": {"time": 0.005}, "jump_probability": 0.01, "jump_sigma": 0.3}
    tree = next(t for t in simulated(known, age) if fewest <= len(t.leaf_nodes()) < 1.5 * fewest)
    return tree.as_string("newick", suppress_annotations=True)


def cost_of_everything(newick):
    """The tips, and a fit's CPU seconds and peak megabytes. NaN unless it converged."""
    tree = dd.mark_fossils(dendropy.Tree.get(data=newick, schema="newick"))
    settings = QUICK | {"model": "clads1", "jumps": True, "trend": True}
    timed_fit(dd.datasets.load_tree(), 0.8, **settings)  # loads the libraries, which would swamp it
    tracemalloc.start()
    fit, seconds = timed_fit(tree, facts={"fossil_tips": True}, **settings)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    return len(tree.leaf_nodes()), seconds if fit.converged_ else np.nan, peak


def scaling(given):
    """The cost of a fit of all extensions together grows no faster than the tips."""
    sizes = (14, 150), (19, 700), (24, 3000)
    rows = [alone(cost_of_everything, alone(newick_of_size, *size)) for size in sizes]
    table = pd.DataFrame(rows, columns=["tips", "seconds", "peak megabytes"])
    show(table)
    first, middle, last = (table.iloc[place] for place in (0, -2, -1))
    growth = (last - first) / (middle - first)
    print("From the last but one to the last, above the first:", growth.round(2).to_dict())
    return bool((growth <= 1.5 * growth["tips"]).all())


def crocodiles(given):
    """142 tips with their fossils in 25 s, at 100 times Tapestree.jl's effective draws a second."""
    tree = dd.read_tree(given.shared / "data/trees/formats/revbayes_crocs_T1.tre")
    fit, seconds = timed_fit(tree, facts={"fossil_tips": True})
    draws = {name: fit.posterior_[name].values for name in ("sigma", "epsilon", "fossil_rate")}
    draws |= {f"log_{name}": np.log(fit.posterior_[name].values) for name in ("alpha", "lambda0")}
    ours = summarise(draws, seconds, fit.info_["effective_size"])
    show(ours.table)
    print(f"{seconds:.1f} s, {ours.speed:.3g} effective draws a second")
    if given.tapestree is None:
        return bool(fit.converged_ and seconds <= 25)
    log = pd.read_csv(given.tapestree[0], sep="\t")
    log = log.iloc[len(log) // 4 :, 3:]
    log[["lambda_root", "mu_root"]] = np.log(log[["lambda_root", "mu_root"]])
    theirs = summarise(
        {name: log[name].to_numpy()[None] for name in log}, float(given.tapestree[1])
    )
    show(theirs.table)
    print(f"Tapestree.jl: {theirs.speed:.3g}; ours is {ours.speed / theirs.speed:,.0f} times that")
    return bool(fit.converged_ and seconds <= 25 and ours.speed >= 100 * theirs.speed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for study in (published, nulls, turnover, speed, scaling, crocodiles):
        command = commands.add_parser(study.__name__, help=study.__doc__.replace("%", "%%"))
        command.set_defaults(study=study)
        if study in (nulls, turnover):
            command.add_argument("--replicates", type=int, default=100 if study is nulls else 40)
        elif study is not scaling:
            command.add_argument("shared", type=Path)
        if study is crocodiles:
            command.add_argument("--tapestree", nargs=2, metavar=("LOG", "CPU_SECONDS"))
    given = parser.parse_args()
    passed = given.study(given)
    print("PASS" if passed else "FAIL")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
