"""Do the range model's two engines agree on real records, and which is the quicker?

    python -m benchmarks.fbd_agreement DATA_FOLDER NAME...

Both fit the published model to convergence. The parameters are compared on the log scale, and
beside them the diversity and the ages of 40 taxa. The pterosaurs are set against a reference
posterior instead. Each record's row in results/fbd_agreement.tsv is replaced.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd
from benchmarks.fbd_records import replace_row
from benchmarks.fbd_remedies import PUBLISHED
from benchmarks.studies import RESULTS
from dendropy_diversification.fbd.parameters import PRIOR_SETTINGS
from dendropy_diversification.inference.diagnostics import mean_ess

LEVEL = 0.01  # for the largest of a record's differences
HISTORIES = ("attachment_age", "origination_age", "extinction_age", "n_lineages")
# A file, the estimator's settings and the arguments of `fit`.
RECORDS = {
    "procolophonids": ("pbdb/procolophonids_small.csv", {}, {}),
    "bears": ("pyrate/Ursidae.txt", {"intervals": "epochs"}, {"start_age": None}),
    "marine_mammals": ("pyrate/marine_mammal_genera.tsv", {"intervals": "epochs"}, {}),
    "corals": ("truth/corals_triassic_jurassic.tsv", {"intervals": "periods"}, {}),
    "canids": ("pbdb/canidae.csv", {"intervals": None}, {"start_age": 40, "end_age": 2.58}),
}
# At the usual length, the chain's error in the bears' diversity is more than its ESS says.
LONGER = {"bears": 2500}
# For both engines. At the usual length, chance alone would often part two means by 0.1 sd.
PRECISE = {"canids": 3000, "pterosaurs": 2000}
THIN = Path(__file__).parents[1] / "tests/fbd/data/fbd_thin_posterior.tsv"


def timed(path, facts, **settings):
    record, started = dd.read_fossils(path), time.process_time()
    fit = dd.FBDRangeEstimator(random_state=1, n_jobs=1, progress=False, **settings)
    return fit.fit(record, **facts), round(time.process_time() - started, 1)


def moments(posterior, names, transform):
    """Rows of the mean, the sd and the mean's standard error."""
    rows = []
    for name in names:
        draws = transform(posterior[name].to_numpy().astype(float))
        columns = np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0)
        for one in columns[:: 1 + len(columns) // 40]:
            rows.append((one.mean(), one.std(), one.std() / np.sqrt(mean_ess(one))))
    return np.array(rows).T


def differences(label, ours, theirs):
    # A quantity that all but never moves, such as the death of a living taxon, has no error.
    varied = np.minimum(ours[1], theirs[1]) > 0.01
    (mean, sd, error), (other, other_sd, other_error) = ours[:, varied], theirs[:, varied]
    scores = (mean - other) / np.hypot(error, other_error)
    return {
        f"n_{label}": len(scores),
        f"{label}_largest_sd": round(np.max(np.abs(mean - other) / other_sd), 3),
        f"{label}_largest_z": round(np.abs(scores).max(), 2),
        f"{label}_rms_z": round(np.sqrt(np.mean(scores**2)), 2),
        f"{label}_sd_ratio": round(np.median(sd / other_sd), 3),
        f"{label}_agree": bool(
            np.abs(scores).max() < scipy.stats.norm.isf(LEVEL / 2 / len(scores))
        ),
    }


def described(fit, seconds):
    return {
        "n_taxa": fit.posterior_.sizes["taxon"],
        "n_intervals": fit.posterior_.sizes["interval"],
        "converged": fit.converged_,
        "quadrature_seconds": seconds,
        "quadrature_ess": fit.min_ess,
        "grid_error": round(fit.info_.get("grid_error", np.nan), 3),
        "log_evidence_error": round(fit.log_evidence_error_, 2),
    }


def against_chain(data, name):
    file, settings, facts = RECORDS[name]
    settings = settings | {"prior": PUBLISHED}
    ess = PRECISE.get(name, 400)
    fit, seconds = timed(
        data / "fossils" / file, facts, method="quadrature", min_ess=ess, **settings
    )
    ess = LONGER.get(name, ess)
    chain, its_seconds = timed(
        data / "fossils" / file, facts, method="augmentation", min_ess=ess, **settings
    )
    row = described(fit, seconds) | {"augmentation_seconds": its_seconds, "augmentation_ess": ess}
    parameters = [name for name in PRIOR_SETTINGS if name in fit.posterior_]
    for label, names, scale in (("parameters", parameters, np.log), ("ages", HISTORIES, np.log1p)):
        row |= differences(label, *(moments(one.posterior_, names, scale) for one in (fit, chain)))
    return row | {"converged": fit.converged_ and chain.converged_}


def against_reference(data):
    rate, fossil, variation = (
        scipy.stats.lognorm(sd, scale=median) for median, sd in ((0.3, 1), (0.3, 1.5), (1, 0.4))
    )
    fit, seconds = timed(
        data / "fossils/truth/pterosaurs_227_66.csv",
        {"extant_sampling": 0, "start_age": 227, "end_age": 66},
        method="quadrature",
        min_ess=PRECISE["pterosaurs"],
        intervals=None,
        condition="none",
        prior=dd.FBDPrior(rate, rate, fossil, fossil_variation=variation),
    )
    table = pd.read_csv(THIN, sep="\t")
    reference = np.array([table["log_mean"], table["log_sd"], 0.05 * table["log_sd"]])
    ours = moments(fit.posterior_, table["parameter"], np.log)
    return described(fit, seconds) | differences("parameters", ours, reference)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+", choices=[*RECORDS, "pterosaurs"])
    options, passed = parser.parse_args(), True
    for name in options.names:
        row = (
            against_chain(options.data, name)
            if name in RECORDS
            else against_reference(options.data)
        )
        replace_row(RESULTS / "fbd_agreement.tsv", {"record": name, **row}, "record")
        agrees = row["converged"] and row["parameters_agree"] and row.get("ages_agree", True)
        print("PASS" if agrees else "FAIL", name, pd.Series(row).to_json(), flush=True)
        passed &= agrees
    return not passed


if __name__ == "__main__":
    raise SystemExit(main())
