"""Simulation-based calibration of the range model's quadrature.

    python -m benchmarks.fbd_quadrature_calibration [--replicates 300]

The replicates go round the studies of `fbd_calibration`, and each quantity is tested over all that
have it.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.fbd_calibration import STUDIES, replicate
from benchmarks.ranks import is_calibrated, rank_table
from dendropy_diversification.fbd.quadrature.chain import QuadratureChain
from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.fbd.quadrature.planning import Planner
from dendropy_diversification.fbd.quadrature.sharpening import Sharpener
from dendropy_diversification.inference.runtime.run import Run


def quadrature_chain(model, seed):
    problem, run = Problem(model), Run(seed, n_chains=2)
    planner = Planner(problem, run)
    with run.active():
        plan = planner.first_plan()
        while plan.n_stages < len(planner.stages):
            plan = planner.advance(plan)
    return QuadratureChain(
        problem, plan, Sharpener(problem, plan, run, planner.pause).sharpening, seed, 0
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300)
    studies, ranks = list(STUDIES.values()), []
    for index in range(parser.parse_args().replicates):
        study, rng = studies[index % len(studies)], np.random.default_rng([7, index])
        try:
            found = replicate(study, rng, n_draws=19, thin=4, start_chain=quadrature_chain)
        except UnsuitableError as error:
            print(f"replicate {index}: {error}", flush=True)
            continue
        # The youngest interval of one study is tested with that of the others.
        last = f"[{len(study.intervals)}]"
        ranks.append(
            {
                name.replace("[0]", " (oldest)"): x
                for name, x in found.items()
                if "[" not in name or "[0]" in name
            }
            | {name.replace(last, " (youngest)"): x for name, x in found.items() if last in name}
        )
        if index % 30 == 29:
            print(f"{index + 1} replicates, {time.process_time():.0f} CPU s", flush=True)
    table = rank_table(pd.DataFrame(ranks)).rename_axis("quantity")
    path = Path(__file__).parent / "results" / "fbd_quadrature_calibration.tsv"
    table.to_csv(path, sep="\t", float_format="%.3g")
    print(table.to_string())
    passed = is_calibrated(table) and len(ranks) == index + 1
    print("PASS" if passed else "FAIL", "(no record refused, and all ranks uniform)")
    return not passed


if __name__ == "__main__":
    raise SystemExit(main())
