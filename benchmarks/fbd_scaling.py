"""Time and memory of the range model against the number of taxa.

    python -m benchmarks.fbd_scaling [--method augmentation] [--max-time SECONDS]

Simulated records of about 100, 1,000 and 10,000 species are fitted with constant rates and
otherwise defaults, each in a fresh process. The window stays the same, so larger records have more
species alive at once, which is the costly way to grow. Rows go to results/fbd_scaling_METHOD.tsv.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pandas as pd

import dendropy_diversification as dd
from benchmarks.fbd_records import measure, replace_row
from benchmarks.studies import RESULTS

SIZES = (100, 1000, 10_000)


def simulated(size, **settings):
    record, _ = dd.simulate_fossils(
        0.2, 0.2, 0.8, start_age=40, kappa=size / 7.2, bins=range(0, 40, 2), random_state=3
    )
    return {"record": f"simulated {size}"} | measure(record, intervals=None, **settings)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-time", type=float)
    parser.add_argument("--method", choices=("quadrature", "augmentation"), default="quadrature")
    settings = vars(parser.parse_args())
    path = RESULTS / f"fbd_scaling_{settings['method']}.tsv"
    for size in SIZES:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            replace_row(path, pool.submit(simulated, size, **settings).result(), "record")
    table = pd.read_csv(path, sep="\t", index_col="record")
    cost = table["cpu_seconds"] / table["n_taxa"] / table["least_ess"]
    growth = cost["simulated 10000"] / cost["simulated 1000"]
    print(table.assign(microseconds_per_taxon_and_draw=(1e6 * cost).round(1)).to_string())
    passed = growth < 2 and table["converged"].all()
    print("PASS" if passed else "FAIL", f"(cost grows {growth:.2f}-fold from 1,000 to 10,000)")
    return not passed


if __name__ == "__main__":
    raise SystemExit(main())
