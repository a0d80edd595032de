"""What the studies of the range model share: rough fits, resumable replicates and verdicts."""

import argparse
import json
import tempfile
import time
import traceback
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

import dendropy_diversification as dd

RESULTS = Path(__file__).parent / "results"
ROUGH = {"min_ess": 60, "max_rhat": 1.1, "n_chains": 2}
RATES = ("speciation", "extinction")


def rough(**settings):
    """An estimator that stops as soon as its intervals can be read."""
    return dd.FBDRangeEstimator(
        **ROUGH | {"n_jobs": 1, "progress": False, "random_state": 1} | settings
    )


def generator(scenario, replicate):
    return np.random.default_rng([zlib.crc32(scenario.encode()), replicate])


def simulate_between(fewest, most, rng, **settings):
    """A record with so many taxa. Its size must lie well within, or the rates would be biased."""
    while True:
        simulated = dd.simulate_fossils(min_taxa=fewest, random_state=rng, **settings)
        if simulated.history["sampled"].sum() <= most:
            return simulated


def parser_for(name, description, scenarios, replicates=None):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scenarios", nargs="*", choices=scenarios, default=list(scenarios))
    parser.add_argument(
        "--rows",
        type=Path,
        default=Path(tempfile.gettempdir()) / f"{name}.jsonl",
        help="Where finished fits are kept, so that a run resumes. Delete it to start afresh.",
    )
    if replicates is not None:
        parser.add_argument("--replicates", type=int, default=replicates)
    parser.set_defaults(name=name, replicates=replicates or 1)
    return parser


def run(options, measure):
    """Add what is missing to the file of rows, and return all that it holds, and the failures.

    ``measure(scenario, replicate)`` returns a list of scores, each a dict.
    """
    options.rows.touch()
    rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
    done, failed = {(row["scenario"], row["replicate"]) for row in rows}, []
    for replicate in range(options.replicates):
        for scenario in (each for each in options.scenarios if (each, replicate) not in done):
            row, started = {"scenario": scenario, "replicate": replicate}, time.process_time()
            try:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", dd.ConvergenceWarning)
                    row["scores"] = measure(scenario, replicate)
            except Exception:  # one fit must not cost the others; it is tried again on resuming
                traceback.print_exc()
                failed.append(f"{scenario} {replicate}")
                continue
            row["converged"] = not any(each.category is dd.ConvergenceWarning for each in caught)
            row["cpu_seconds"] = time.process_time() - started
            with options.rows.open("a") as file:
                print(json.dumps(row, default=np.generic.item), file=file)
            print(f"{scenario} {replicate}: {row['cpu_seconds']:.1f} CPU s", flush=True)
            rows.append(row)
    if not rows:
        raise SystemExit("No fit has finished.")
    failed += [f"{row['scenario']} {row['replicate']}" for row in rows if not row["converged"]]
    scores = pd.json_normalize(rows, "scores", ["scenario", "replicate", "cpu_seconds"])
    return scores.infer_objects(), failed


def verdict(claim, value, low=-np.inf, high=np.inf):
    """A row for `conclude`. Without limits it only reports the value."""
    limits = [f"{sign} {x:.3g}" for sign, x in ((">=", low), ("<=", high)) if np.isfinite(x)]
    outcome = "PASS" if low <= value <= high else "FAIL"
    return {
        "claim": claim,
        "value": float(value),
        "target": " and ".join(limits),
        "verdict": outcome if limits else "",
    }


def write(table, name):
    table.to_csv(RESULTS / f"{name}.tsv", sep="\t", float_format="%.3g")
    print(table.to_string(float_format="{:.3g}".format), end="\n\n")


def conclude(name, verdicts, failed):
    """Write and print the verdicts, and return the exit code."""
    if failed:
        print("Failed or not converged:", ", ".join(failed))
    verdicts = [*verdicts, verdict("fits that failed or did not converge", len(failed), high=0)]
    table = pd.DataFrame(verdicts).set_index("claim")
    write(table, f"{name}_verdicts")
    return int((table["verdict"] == "FAIL").any())


def with_errors(scores):
    """Judge scores that have an ``estimate``, its ``low`` and ``high``, and the ``truth``."""
    covered = scores["truth"].between(scores["low"], scores["high"])
    return scores.assign(
        error=scores["estimate"] - scores["truth"],
        covered=covered.astype(float).where(scores["low"].notna()),
        width=scores["high"] - scores["low"],
    )


def accuracy(scores, by):
    return scores.groupby(by, sort=False).agg(
        records=("replicate", "nunique"),
        truth=("truth", "mean"),
        bias=("error", "mean"),
        rmse=("error", lambda errors: np.sqrt(np.mean(errors**2))),
        coverage=("covered", "mean"),
        width=("width", "mean"),
    )


def interval(draws):
    """The ``estimate``, ``low`` and ``high`` of a quantity, from its draws."""
    values = np.quantile(draws, [0.5, 0.025, 0.975])
    return dict(zip(("estimate", "low", "high"), values, strict=True))


def reported(row, name):
    """The same, from a row of one of a fit's tables."""
    return {"estimate": row[name], "low": row[f"{name}_low"], "high": row[f"{name}_high"]}


def mean_rate(fit, rate, old=np.inf, young=0, weights=None):
    """Draws of a rate's mean between two ages: over time, or with weights by interval."""
    draws = fit.posterior_[f"{rate}_rate"]
    if weights is None:
        ends = (draws[f"interval_{end}_age"].values.clip(young, old) for end in ("min", "max"))
        weights = np.abs(np.subtract(*ends))
    return np.average(draws.values, axis=-1, weights=weights)
