"""Does the range model converge by itself on large real records, and at what cost?

    python -m benchmarks.fbd_records DATA_FOLDER NAME

Run each record in a process of its own, so that the peak memory is its own. The row for it in
results/fbd_records.tsv is replaced, and its rates go to results/fbd_rates_NAME.tsv.
"""

import argparse
import resource
import time
from pathlib import Path

import pandas as pd

import dendropy_diversification as dd

RESULTS = Path(__file__).parent / "results"
RECORDS = {
    "dinosaurs": ("fossils/pbdb/dinoviz_preamble.csv", "auto"),
    "mammals": ("fossils/pbdb/mammalia_genera_72579obs.csv", "stages"),
    "canids": ("fossils/pbdb/canidae.csv", "auto"),
}
MOST_MB = 2000


def measure(record, **settings):
    """Fit, and return the estimator and the row that describes its cost."""
    started = time.process_time()
    fit = dd.FBDRangeEstimator(random_state=1, n_jobs=1, progress=False, **settings).fit(record)
    seconds = time.process_time() - started
    table = fit.summary(checks=False)
    table = table[~table.index.str.startswith(("net_diversification", "turnover"))]
    return fit, {
        "n_taxa": fit.posterior_.sizes["taxon"],
        "cpu_seconds": round(seconds, 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "converged": fit.converged_,
        "n_intervals": fit.posterior_.sizes["interval"],
        "sweeps_per_chain": fit.info_["n_sweeps"],
        "least_ess": round(table["ess"].min()),
        "largest_r_hat": round(table["r_hat"].max(), 3),
    }


def replace_row(path, row, key):
    rows = pd.read_csv(path, sep="\t").to_dict("records") if path.exists() else []
    rows = [old for old in rows if old[key] != row[key]] + [row]
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(rows).sort_values("n_taxa").to_csv(path, sep="\t", index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=RECORDS)
    parser.add_argument("--max-time", type=float)
    parser.add_argument("--save", type=Path, help="where to keep the fit")
    options = parser.parse_args()
    path, intervals = RECORDS[options.name]
    record = dd.read_fossils(options.data / path)
    fit, row = measure(record, intervals=intervals, max_time=options.max_time)
    if options.save:
        fit.save(options.save)
    replace_row(RESULTS / "fbd_records.tsv", {"record": options.name, **row}, "record")
    fit.rates().to_csv(RESULTS / f"fbd_rates_{options.name}.tsv", sep="\t", float_format="%.4g")
    print(*fit.notes_, fit.summary().tail(4).to_string(), row, sep="\n")
    passed = row["converged"] and row["peak_mb"] < MOST_MB
    print("PASS" if passed else "FAIL", f"(converged, under {MOST_MB} MB)")
    return not passed


if __name__ == "__main__":
    raise SystemExit(main())
