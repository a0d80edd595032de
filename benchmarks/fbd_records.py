"""Does the range model converge by itself on real records, and at what cost?

    python -m benchmarks.fbd_records DATA_FOLDER NAME [--method augmentation] [--max-time SECONDS]

Run each record in a process of its own, so that the peak memory is its own. Its row in
results/fbd_records.tsv is replaced.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dendropy_diversification as dd
from benchmarks.studies import RESULTS

MOST_MB = 2000
FIGURES = ("n_cells", "filter_acceptance", "grid_error", "log_evidence", "log_evidence_error")
# A file, the intervals, and the CPU seconds within which the default should converge.
RECORDS = {
    "bears": ("pyrate/Ursidae.txt", "auto", np.inf),
    "canids": ("pbdb/canidae.csv", "auto", np.inf),
    "corals": ("truth/corals_triassic_jurassic.tsv", "auto", np.inf),
    "dinosaurs": ("pbdb/dinoviz_preamble.csv", "stages", 120),
    "mammals": ("pbdb/mammalia_genera_72579obs.csv", "stages", 360),
    "sepkoski": ("other/sepkoski_ranges.tsv", "stages", 600),
}


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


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
        "peak_mb": peak_mb(),
        "converged": fit.converged_,
        "n_intervals": fit.posterior_.sizes["interval"],
        "sweeps_per_chain": fit.info_["n_sweeps"],
        "least_ess": round(table["ess"].min(), 1),
        "largest_r_hat": round(table["r_hat"].max(), 3),
    } | {name: round(fit.info_[name], 3) for name in FIGURES if name in fit.info_}


def replace_row(path, row, key):
    rows = pd.read_csv(path, sep="\t").to_dict("records") if path.exists() else []
    rows = [old for old in rows if old[key] != row[key]] + [row]
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(rows).sort_values("n_taxa").to_csv(path, sep="\t", index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=RECORDS)
    parser.add_argument("--method", choices=("auto", "augmentation"), default="auto")
    parser.add_argument("--max-time", type=float)
    parser.add_argument("--save", type=Path, help="where to keep the fit")
    options = parser.parse_args()
    file, intervals, most_seconds = RECORDS[options.name]
    record = dd.read_fossils(options.data / "fossils" / file, drop_invalid=True)
    try:
        fit, row = measure(
            record, intervals=intervals, method=options.method, max_time=options.max_time
        )
    except dd.InputError as refusal:
        print(f"FAIL: refused after {time.process_time():.0f} s, in {peak_mb()} MB. {refusal}")
        return 1
    if options.save:
        fit.save(options.save)
    name = f"{options.name}, {fit.method_}"
    replace_row(RESULTS / "fbd_records.tsv", {"record": name, **row}, "record")
    print(*fit.notes_, fit.summary().tail(4).to_string(), row, sep="\n")
    passed = row["converged"] and row["peak_mb"] < MOST_MB and row["cpu_seconds"] <= most_seconds
    print("PASS" if passed else "FAIL", f"(converged, in {most_seconds:g} s and {MOST_MB} MB)")
    return not passed


if __name__ == "__main__":
    raise SystemExit(main())
