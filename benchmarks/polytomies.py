"""Do rates stay unbiased when nodes are collapsed into polytomies?

Run ``python -m benchmarks.polytomies [N_TREES]``. Each simulated tree is fitted as it is, with
nodes collapsed, and with the same nodes kept on branches of almost no length, which is what a
program sees when polytomies are resolved arbitrarily. Each fit is compared with the whole tree's.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

import dendropy_diversification as dd
from dendropy_diversification.trees._walks import nearest_marked, sum_from_root
from dendropy_diversification.trees.dating import ZERO_LENGTH, node_ages
from dendropy_diversification.trees.flat import FlatTree, flatten

TRUTH = {"lambda0": 0.2, "sigma": 0.2, "alpha": 0.95, "epsilon": 0.2}
N_TIPS, FRACTION, COLLAPSED_SHARE = 150, 0.8, 0.3
# The 95% interval of the shift in log rate must lie within this of zero.
TOLERANCE = 0.05
SIGMA2 = stats.loguniform(0.1**2, 0.5**2)
# For each reading, the length left to a collapsed branch, in crown ages, and the prior. Zero
# lengths drive α and ε to where fits are very slow, so that reading is told their true values.
READINGS = {
    "averaged": (0, dd.ClaDSPrior(sigma2=SIGMA2, epsilon=stats.uniform(0, 1))),
    "zero-length": (
        10 * ZERO_LENGTH,
        dd.ClaDSPrior(sigma2=SIGMA2, log_alpha=np.log(TRUTH["alpha"]), epsilon=TRUTH["epsilon"]),
    ),
}
RATES = ["tip rates", "branch rates"]


def collapse(flat: FlatTree, nodes: np.ndarray, gap: float) -> FlatTree:
    """Move `nodes` up to within `gap` crown ages of their parents."""
    ages = node_ages(flat)
    moved = np.isin(np.arange(len(ages)), nodes)
    anchor = nearest_marked(flat.parent, ~moved)
    steps = sum_from_root(flat.parent, moved)
    ages = np.maximum(ages[anchor] - gap * ages[0] * (steps - steps[anchor]), ages)
    return replace(flat, length=np.r_[np.nan, ages[flat.parent[1:]] - ages[1:]])


def fit(flat: FlatTree, kept: np.ndarray, prior: dd.ClaDSPrior, seed: int) -> pd.Series:
    clads = dd.ClaDSEstimator(
        prior=prior, min_ess=100, max_rhat=1.05, n_jobs=1, progress=False, random_state=seed
    )
    posterior = clads.fit(flat, sampling_fraction=FRACTION).posterior_
    tips = np.log(posterior["tip_rate"].sel(tip=flat.tip_labels)).mean(("chain", "draw")).values
    true_tips = np.log([flat.annotations[tip]["true_tip_rate"] for tip in flat.tips])
    return pd.Series(
        {
            "tip rates": np.mean(tips - true_tips),
            "branch rates": float(np.log(posterior["branch_rate"].sel(branch=kept)).mean()),
            "sigma": float(posterior["sigma"].mean()),
            "epsilon": float(posterior["epsilon"].mean()),
            "alpha": float(posterior["alpha"].mean()),
            "tip error": np.sqrt(np.mean((tips - true_tips) ** 2)),
        }
    )


def shifts_on_one_tree(seed: int) -> pd.DataFrame:
    simulated = dd.simulate_clads(
        **TRUTH, sampling_fraction=FRACTION, n_tips=N_TIPS, random_state=seed
    )
    flat = flatten(simulated.reconstructed)
    internal = np.flatnonzero(flat.n_children)[1:]
    size = round(COLLAPSED_SHARE * len(internal))
    rng, length = np.random.default_rng(seed), flat.length[internal]
    choices = {
        "random": rng.choice(internal, size, replace=False),
        # As when a branch is resolved by its first substitution.
        "shorter": internal[np.argsort(length / rng.exponential(size=len(length)))[:size]],
        "shortest": internal[np.argsort(length)[:size]],
    }
    # Branches that some collapse removes have no rate to compare.
    kept = np.setdiff1d(np.arange(1, len(flat.parent)), np.concatenate(list(choices.values())))
    shifts = {}
    for reading, (gap, prior) in READINGS.items():
        whole = fit(flat, kept, prior, seed)
        for choice, nodes in choices.items():
            shifts[choice, reading] = fit(collapse(flat, nodes, gap), kept, prior, seed) - whole
    return pd.DataFrame(shifts).T


def main(n_trees: int = 40) -> None:
    shifts = []
    for seed in range(n_trees):
        shifts.append(shifts_on_one_tree(seed))
        print(f"tree {seed + 1} of {n_trees}", file=sys.stderr, flush=True)
    groups = pd.concat(shifts).groupby(level=[0, 1])
    mean, margin = groups.mean(), groups.sem() * stats.t.ppf(0.975, n_trees - 1)
    print((mean.map("{:+.3f}".format) + margin.map(" ± {:.3f}".format)).to_string())
    worst = (mean.abs() + margin)[RATES].max(axis=1)
    for (choice, reading), bound in worst.items():
        verdict = "within" if bound <= TOLERANCE else "OUTSIDE"
        print(f"{choice}, {reading}: log rates shift by at most {bound:.3f}, {verdict} {TOLERANCE}")
    sys.exit(bool(worst.xs("averaged", level=1).max() > TOLERANCE))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
