"""Section 3.4 of Maliet and Morlon (2020), repeated with the quadrature engine.

    python -m benchmarks.clads_paper_study ROWS.jsonl [--trees 1200]

Trees are simulated and fitted as in the paper, twelve cells in turn. Each adds a line to
ROWS.jsonl, and a later run goes on from there. Fits that do not converge are counted, and coverage
is given with and without them.

The paper does not simulate from the prior that it fits, so its intervals need not cover 95% of the
time. The study passes if they do once the trees are weighted to the distribution that is
fitted, tip rates are closer to the truth than DR is in every cell, and 99% of fits converge.
"""

import argparse
import itertools
import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

from benchmarks.clads_calibration import PARAMETERS, quick_fit, resume, tree_and_truth
from benchmarks.ranks import FAMILY_LEVEL, fractional_rank
from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation._sampling import Sampling
from dendropy_diversification.clads.simulation._simulate import Simulator
from dendropy_diversification.clads.simulation.forward import most_alive_for, sampled_at
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.summaries import describe
from dendropy_diversification.trees._walks import sum_over_clade
from dendropy_diversification.trees.statistics import dr

CELLS = list(itertools.product((50, 100, 200, 500), (1.0, 0.9, 0.5)))
LAMBDA0 = 0.1
LARGEST_M = 1.3
N_TIME_SLICES = 50
MAX_TIME = 30  # seconds
MOST_LINEAGES = 3_000_000  # simulated for one tree
MOST_UNCONVERGED = 0.01  # the paper lost 16 fits of 6,000
CURVES = ["n_lineages", "mean_rate"]
RATES = ["branch_rate", "tip_rate"]


def draw_truth(rng):
    while True:
        variance, log_alpha = 0.05 / rng.gamma(0.5), rng.normal(-0.05, 0.1)
        if log_alpha + variance / 2 < math.log(LARGEST_M):
            return {
                "sigma": math.sqrt(variance),
                "alpha": math.exp(log_alpha),
                "epsilon": rng.uniform(),
                "lambda0": LAMBDA0,
            }


def sample_tips(lineages, fraction, rng):
    """Keep each living tip with chance `fraction`, given that both crown lineages keep one."""
    living = np.flatnonzero(lineages["fate"] == Fate.SAMPLED)
    while True:
        kept = rng.random(len(living)) < fraction
        if len(set(lineages["branch"][living[kept]])) == 2:
            break
    lineages["fate"][living[~kept]] = Fate.UNSAMPLED
    n_sampled = sum_over_clade(lineages["parent"], lineages["fate"] == Fate.SAMPLED)
    return lineages | {"observed": n_sampled > 0}


def first_run_to_reach(size, parameters, rng):
    """The paper's section 6.3: a random moment at that size, of one run; None if none gets there.

    It comes with the run's whole time at that size, by which `simulate_clads` weighs many runs.
    """
    simulator = Simulator(parameters.log_lambda0, parameters.process, rng)
    sampling, most_alive = Sampling(size, 1), most_alive_for(size, 1, parameters.epsilon)
    while simulator.n_simulated < MOST_LINEAGES:
        time_at_size, moment = simulator.run_past_size(sampling, most_alive, MOST_LINEAGES, 0)
        if moment < math.inf:
            return sampled_at(simulator.held_lineages(), moment, size, rng), time_at_size
    return None


def undoing_weight(complete, time_at_size, epsilon, fraction):
    """The density of a tree and its parameters under the fitted model, over the simulation's.

    A run gives one tree however long it stays at the size, whereas a flat prior on log lambda0
    weighs it by the time there over the crown age. Runs are repeated until one reaches the size,
    and samples until both crown lineages have a tip; the unconditioned likelihood counts the chance
    of each. The number alive is a simple random walk, whatever the rates.
    """
    n_alive = np.bincount(complete["branch"][complete["fate"] == Fate.SAMPLED])[-2:]
    reaches = ((1 - epsilon) / (1 - epsilon ** (n_alive.sum() / 2))) ** 2
    is_sampled = np.prod(1 - (1 - fraction) ** n_alive)
    return time_at_size / complete["start"][0] * reaches * is_sampled


def simulate(n_tips, fraction, rng):
    """The parameters, tree and true arrays; and its weight and the tries refused, by reason."""
    refused = {"unreachable": 0, "extreme_lengths": 0}
    while True:
        truth = draw_truth(rng)
        run = first_run_to_reach(int(n_tips / fraction), Parameters.checked(**truth), rng)
        if run is None:
            refused["unreachable"] += 1
            continue
        complete, weight = run[0], undoing_weight(*run, truth["epsilon"], fraction)
        tree, arrays = tree_and_truth(sample_tips(complete, fraction, rng), N_TIME_SLICES)
        lengths = tree.length[1:]
        if lengths.min() >= max(1e-10, 1e-6 * lengths.max()):
            return truth, tree, arrays, refused | {"weight": weight}
        refused["extreme_lengths"] += 1


def central_interval(draws):
    """These quantiles hold a further draw 95% of the time, however few the draws are."""
    return np.quantile(draws, [0.025, 0.975], axis=(0, 1), method="weibull")


def accuracy(name, estimate, truth):
    """The paper's three statistics, on log rates."""
    estimate, truth = np.log(estimate), np.log(truth)
    covariance = np.cov(truth, estimate)
    return {
        f"{name} correlation": np.corrcoef(truth, estimate)[0, 1],
        f"{name} slope": covariance[0, 1] / covariance[0, 0],
        f"{name} relative error": np.exp(np.mean(estimate - truth)),
        f"{name} rmse": np.sqrt(np.mean((estimate - truth) ** 2)),
    }


def replicate(index, **settings):
    n_tips, fraction = CELLS[index % len(CELLS)]
    rng = np.random.default_rng([2, index])
    began = time.process_time()
    truth, tree, arrays, selection = simulate(n_tips, fraction, rng)
    simulated = time.process_time()
    row = {"n_tips": n_tips, "fraction": fraction, **truth, **selection}
    row["simulation_seconds"] = simulated - began
    settings = {"method": "quadrature", "max_time": MAX_TIME} | settings
    try:
        fit = quick_fit(tree, fraction, rng, prior="maliet2020", condition="none", **settings)
    except InputError as error:
        return row | {"problems": f"refused: {error}", "seconds": time.process_time() - simulated}
    row |= {"problems": "; ".join(fit.problems_), "seconds": time.process_time() - simulated}
    posterior = {name: fit.posterior_[name].values for name in truth | arrays}
    for name, value in (truth | arrays).items():
        low, high = central_interval(posterior[name])
        described = describe(posterior[name], log_mode=name in ("lambda0", *RATES))
        row[f"{name} below"], row[f"{name} above"] = np.mean(value < low), np.mean(value > high)
        row[f"{name} hpd"] = np.mean((described.hpd_low <= value) & (value <= described.hpd_high))
        if name in RATES:
            row |= accuracy(name, described.mode, value)
        elif name in PARAMETERS:
            row[f"{name} mode"] = described.mode[0]
    row["scalars"] = {
        name: [float(f"{value:.5g}") for value in (true_value, *draws.ravel())]
        for (name, true_value), draws in zip(
            scalars(truth | arrays).items(), scalars(posterior).values(), strict=True
        )
    }
    return row | accuracy("dr", dr(tree), arrays["tip_rate"])


def scalars(values):
    """The parameters, and the curves at mid-age."""
    return {
        **{name: values[name] for name in PARAMETERS},
        **{name: values[name][..., N_TIME_SLICES // 2] for name in CURVES},
    }


def truncated_ranks(fits):
    """Each truth's rank among those draws that are in the range of the simulated parameters."""
    rng = np.random.default_rng(3)
    ranks = []
    for fit in fits["scalars"]:
        values = pd.DataFrame(fit)[[*PARAMETERS, *CURVES]]
        m = values["alpha"] * np.exp(values["sigma"] ** 2 / 2)
        truth, draws = values.iloc[0], values[(m < LARGEST_M) & (values["epsilon"] < 1)].iloc[1:]
        ranks.append({name: fractional_rank(truth[name], draws[name], rng) for name in values})
    return pd.DataFrame(ranks, fits.index)


def weighted_coverage(fits):
    """Coverage with the selection of trees undone, and the p-value of a shortfall.

    Cells differ in their data alone, so each may keep the same total weight.
    """
    weight = fits["weight"] / fits.groupby(["n_tips", "fraction"])["weight"].transform("sum")
    weight /= weight.sum()
    ranks = truncated_ranks(fits)
    sides = {"below": ranks < 0.025, "above": ranks > 0.975}
    table = pd.DataFrame({side: weight @ missed.astype(float) for side, missed in sides.items()})
    table["inside"] = 1 - table.sum(axis=1)
    table["error"] = math.sqrt(0.05 * 0.95 * (weight @ weight))
    table["p_value"] = scipy.stats.norm.cdf(table["inside"], 0.95, table["error"])
    return table.assign(unweighted=ranks.apply(lambda rank: rank.between(0.025, 0.975)).mean())


def coverage(fits):
    """The share of true values inside, below and above the central interval, and in the HPD."""
    table = pd.DataFrame(
        {
            side: {name: fits[f"{name} {side}"].mean() for name in (*PARAMETERS, *RATES, *CURVES)}
            for side in ("below", "above", "hpd")
        }
    )
    return table.assign(inside=1 - table["below"] - table["above"])


def curve_coverage(fits):
    missed = pd.DataFrame({name: fits[f"{name} below"] + fits[f"{name} above"] for name in CURVES})
    return pd.DataFrame({"at every age": (missed == 0).mean(), "at 80%": (missed <= 0.2).mean()})


def by_cell(rows, fits):
    cell = ["n_tips", "fraction"]
    effort = rows.assign(unconverged=rows["problems"] != "").groupby(cell)
    counts = {
        "trees": effort.size(),
        "unconverged": effort["unconverged"].sum(),
        "median seconds": effort["seconds"].median(),
    }
    inside = {
        f"{name} inside": 1 - fits[f"{name} below"] - fits[f"{name} above"]
        for name in (*PARAMETERS, *CURVES)
    }
    statistics = fits.filter(regex="correlation|slope|relative error|rmse").columns
    groups = fits.assign(**inside).groupby(cell)
    return pd.DataFrame(counts).join([groups[list(inside)].mean(), groups[statistics].median()])


def show(title, table):
    print(f"\n{title}\n{table.to_string(float_format='%.3f')}")


def report(rows):
    """Print the tables, and return the one by cell and the verdict."""
    fits = rows[rows["problems"] == ""]
    print(f"{len(rows)} trees, {len(fits)} converged, {rows['seconds'].sum():.0f} CPU s in fits")
    show("Redrawn", rows[["unreachable", "extreme_lengths"]].sum().to_frame("tries"))
    failed = rows[rows["problems"] != ""]
    show("Not converged", failed[["n_tips", "fraction", *PARAMETERS[:3], "seconds", "problems"]])
    show("Coverage, converged fits", coverage(fits))
    show("Coverage, all fits with draws", coverage(rows))
    show("Trees whose true curve is inside the interval", curve_coverage(fits))
    cells = by_cell(rows, fits)
    show("By cell; the rates' statistics are medians over trees", cells.T)
    weighted = weighted_coverage(fits)
    show("Coverage under the fitted model; curves at mid-age", weighted)
    covers = bool(weighted["p_value"].min() > FAMILY_LEVEL / len(weighted))
    beats_dr = bool(np.all(cells["tip_rate rmse"] < cells["dr rmse"]))
    converges = len(failed) <= MOST_UNCONVERGED * len(rows)
    passed = covers and beats_dr and converges
    print("PASS" if passed else "FAIL", f"({covers=}, {beats_dr=}, {converges=})")
    return cells, passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--trees", type=int, default=1200)
    arguments = parser.parse_args()
    jobs = [(index,) for index in range(arguments.trees)]
    cells, passed = report(resume(arguments.rows, jobs, replicate))
    path = Path(__file__).parent / "results" / "clads_paper_study.tsv"
    cells.to_csv(path, sep="\t", float_format="%.3g")
    return not passed


if __name__ == "__main__":
    raise SystemExit(main())
