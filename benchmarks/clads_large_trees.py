"""Time and memory of default ClaDS fits on large real trees and on simulated trees of any size.

    python -m benchmarks.clads_large_trees real DATA [birds families mammals plants ...]
    python -m benchmarks.clads_large_trees simulated

Each fit runs on one thread in a process of its own. Times leave out imports and reading the file.
About one fit in five draws on for longer because R-hat is high by chance, and a shared machine's
speed drifts, so the trees take turns and most rows are medians over seeds.

"plants" has its polytomies resolved once, at random, before the fit;
"plants_polytomies" is the file as it stands, which the fit resolves many times.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dendropy_diversification as dd
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.trees.flat import FlatTree

RESULTS = Path(__file__).parent / "results"
REAL = {
    "birds": ("birds_6670.nex", 0.6675),
    "families": ("birds_6670.nex", "sampling/birds_6670_families.txt"),
    "mammals": ("mammals_polytomies.nex", 1.0),
    "plants": ("plants_74531.tre", 0.22),
    "plants_polytomies": ("plants_74531.tre", 0.22),
}
SEEDS = {
    "birds": range(1, 6),
    "families": range(1, 6),
    "plants": range(2, 5),
    "plants_polytomies": range(2, 5),
}
SIZES = (50, 200, 1000, 5000, 20_000, 75_000)
# Mild enough that the rates do not explode before the largest size.
TRUTH = {"lambda0": 0.2, "sigma": 0.15, "alpha": 0.93, "epsilon": 0.1}


def measure(tree, fraction, seed=1):
    estimator = dd.ClaDSEstimator(random_state=seed, n_jobs=1, progress=False)
    started = time.process_time()
    estimator.fit(tree, fraction)
    seconds = time.process_time() - started
    summary = estimator.summary(checks=False)
    return {
        "n_tips": estimator.posterior_.sizes["tip"],
        "cpu_seconds": round(seconds, 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "converged": estimator.converged_,
        "least_ess": round(summary["ess"].min()),
        **summary["mean"][["sigma", "alpha", "epsilon"]].round(3),
        "n_resolutions": estimator.info_.get("n_resolutions", 0),
    }


def resolved(tree, fraction):
    binary = TreeData.checked(tree, fraction).resolved(seed=1)
    lengths = np.r_[np.nan, binary.age[binary.parent[1:]] - binary.age[1:]]
    labels = [f"t{node}" if left < 0 else None for node, left in enumerate(binary.left)]
    return FlatTree(binary.parent, lengths, labels)


def fit_real(data, name, seed):
    file, fraction = REAL[name]
    tree = dd.read_tree(data / "trees" / "large" / file, index=0, output="flat")
    if name == "plants":
        tree = resolved(tree, fraction)
    return measure(tree, data / fraction if isinstance(fraction, str) else fraction, seed)


def simulate_newick(n_tips):
    simulated = dd.simulate_clads(n_tips=n_tips, sampling_fraction=0.67, random_state=1, **TRUTH)
    return simulated.reconstructed.as_string("newick", suppress_annotations=True)


def fit_newick(path):
    return measure(dd.read_tree(path, output="flat"), 0.67)


def alone(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def verdict(name, value, limit):
    print(f"{'PASS' if value <= limit else 'MISS'}: {name} is {value:.4g}, limit {limit:g}")


def run_real(data, names):
    rows, fits_of = {}, {name: [] for name in names}
    for seed in range(1, 6):
        for name in names:
            if seed in SEEDS.get(name, [1]):
                fits_of[name].append(alone(fit_real, data, name, seed))
    for name, fits in fits_of.items():
        fits.sort(key=lambda row: row["cpu_seconds"])
        rows[name] = fits[len(fits) // 2] | {"converged": all(row["converged"] for row in fits)}
        print(name, rows[name], "of", [row["cpu_seconds"] for row in fits], flush=True)
    for name, limit in (("birds", 1024), ("plants", 4096), ("plants_polytomies", 4096)):
        if name in rows:
            verdict(f"peak MB for {name}", rows[name]["peak_mb"], limit)
    for name, limit in (("families", 2), ("plants", 15), ("plants_polytomies", 15)):
        if name in rows and "birds" in rows:
            ratio = rows[name]["cpu_seconds"] / rows["birds"]["cpu_seconds"]
            verdict(f"time for {name} over birds", ratio, limit)
    verdict("the number of unconverged fits", sum(not row["converged"] for row in rows.values()), 0)


def run_simulated():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tree.nwk")
        for n_tips in SIZES:
            path.write_text(alone(simulate_newick, n_tips))
            rows.append(alone(fit_newick, path))
            print(rows[-1], flush=True)
    table = pd.DataFrame(rows)[["n_tips", "cpu_seconds", "peak_mb", "converged"]]
    table.to_csv(RESULTS / "clads_scaling.tsv", sep="\t", index=False)
    per_tip = (table["cpu_seconds"] / table["n_tips"]).to_numpy()
    verdict("time a tip at 75,000 tips over that at 5,000", per_tip[-1] / per_tip[-3], 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", choices=["real", "simulated"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("names", nargs="*", default=list(REAL))
    options = parser.parse_args()
    if options.trees == "real":
        run_real(options.data, options.names)
    else:
        run_simulated()
