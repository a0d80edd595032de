"""Simulation-based calibration of the range model.

    python -m benchmarks.fbd_calibration [--replicates 300]

Parameters come from a fixed prior and records from the model, with the conditioning that is
fitted. A record is kept if it has a fossil and at most `MOST_TAXA` taxa, which depends on the data
alone. The last study fits the wrong extant_sampling on purpose, and must fail.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd
from benchmarks.ranks import fractional_rank, is_calibrated, rank_table
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.augmentation.chains import RangeChain
from dendropy_diversification.fbd.parameters import RATE_NAMES, RATES
from dendropy_diversification.fbd.resolving import range_model

MOST_TAXA = 40
TOP = 5.0
BINS = (1, 2, 3, 4, TOP)
_RATE = scipy.stats.gamma(5, scale=0.15)
_SHARED = {"max_origin": TOP, "kappa": scipy.stats.gamma(3)}
PLAIN = dd.FBDPrior(_RATE, _RATE, _RATE, fossil_variation=0, **_SHARED)
VARIED = dd.FBDPrior(_RATE, _RATE, _RATE, fossil_variation=scipy.stats.uniform(0, 2), **_SHARED)
# The default's form, with centres that do not look at the data.
SMOOTHED = dd.FBDPrior(
    fossil_variation=scipy.stats.expon(scale=0.5),
    typical_rate=0.5,
    typical_fossil_rate=1,
    spread=0.5,
    **_SHARED,
)


class Study(NamedTuple):
    sampling: str
    intervals: tuple
    bins: tuple | None
    window: bool
    extant_sampling: float | str
    condition: str
    prior: dd.FBDPrior
    end_age: float = 0
    fitted_extant_sampling: float | None = None


STUDIES = {
    "occurrences, exact, origin": Study("occurrences", (2,), None, False, 0.6, "none", PLAIN),
    "ranges, exact, window": Study("ranges", (2,), None, True, "with_fossils", "sampling", PLAIN),
    "presence, origin": Study("presence", (2,), BINS, False, 0, "sampling", PLAIN),
    "ranges, binned, variation": Study("ranges", (2.5,), BINS, True, 1, "none", VARIED),
    "presence, variation": Study("presence", (), BINS, True, "with_fossils", "sampling", VARIED),
    "occurrences, binned, defaults": Study(
        "occurrences", (1.5, 2, 3.5), BINS, True, 0, "sampling", SMOOTHED, end_age=0.5
    ),
}
PLANTED = STUDIES["occurrences, exact, origin"]._replace(
    extant_sampling=0.2, fitted_extant_sampling=1
)


def simulate(study, rng):
    """The true parameters, the record and its history."""
    untied = np.zeros(len(study.intervals), bool)
    while True:
        rates = [
            priors.draw_rates(study.prior, priors.SMOOTHING, name, 1, untied, rng)[0]
            for name in RATES
        ]
        truth = dict(zip(RATE_NAMES, rates, strict=True))
        if study.prior.fossil_variation != 0:
            truth["fossil_variation"] = priors.draw_bounded(
                study.prior, "fossil_variation", 1, rng
            )[0]
        if study.window:
            truth["kappa"] = study.prior.kappa.rvs(random_state=rng)
        else:
            truth["origin"] = rng.uniform(0, TOP)
        try:
            record, history = dd.simulate_fossils(
                *rates,
                start_age=truth.get("origin", TOP),
                end_age=study.end_age,
                kappa=truth.get("kappa"),
                intervals=study.intervals,
                extant_sampling=study.extant_sampling,
                fossil_variation=truth.get("fossil_variation", 0),
                bins=study.bins,
                sampling=study.sampling,
                max_species=50_000,
                # The conditioned studies sample no species without fossils, so trying until
                # there is a fossil is their conditioning.
                max_tries=100_000 if study.condition == "sampling" else 1,
                random_state=rng,
            )
        except dd.InputError:
            continue
        if history["sampled"].sum() <= MOST_TAXA:
            return truth, record, history


def augmentation_chain(model, seed):
    return RangeChain(model, seed, 0)


def replicate(study, rng, n_draws=79, thin=20, start_chain=augmentation_chain):
    """The rank of each true value among its posterior draws."""
    truth, record, history = simulate(study, rng)
    estimator = dd.FBDRangeEstimator(
        intervals=study.intervals, condition=study.condition, prior=study.prior
    )
    model = range_model(
        record,
        estimator.get_params(),
        study.fitted_extant_sampling or study.extant_sampling,
        TOP if study.window else None,
        study.end_age,
    )
    chain = start_chain(model, int(rng.integers(2**32)))
    chain.sweep(10 * thin)
    draws = []
    for _ in range(n_draws):
        chain.sweep(thin)
        draws.append(chain.observe())

    def rank(value, name, index=()):
        return fractional_rank(value, [np.asarray(draw[name])[index] for draw in draws], rng)

    ranks = {}
    for name, value in truth.items():
        if name in RATE_NAMES:
            ranks |= {f"{name}[{j}]": rank(one, name, j) for j, one in enumerate(value)}
        else:
            ranks[name] = rank(value, name)
    taxon = rng.integers(len(model.taxa))
    own = history.rename(columns={"birth_age": "origination_age"}).loc[model.taxa.index[taxon]]
    for name in ("attachment_age", "origination_age", "extinction_age"):
        ranks[name] = rank(own[name], name, taxon)
    age = model.ages[50]
    alive = (history["extinction_age"] <= age) & (age <= history["birth_age"])
    return ranks | {"n_lineages": rank(alive.sum(), "n_lineages", 50)}


def calibrate(study, n_replicates, seed, **lengths):
    rng = np.random.default_rng(seed)
    return rank_table([replicate(study, rng, **lengths) for _ in range(n_replicates)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300)
    replicates = parser.parse_args().replicates
    tables = {}
    for seed, (name, study) in enumerate({**STUDIES, "planted error": PLANTED}.items()):
        tables[name] = table = calibrate(study, replicates, seed)
        print(
            f"{name}: {len(table)} quantities, coverage {table['coverage'].mean():.3f}, least p "
            f"{table['p_value'].min():.2g} ({time.process_time():.0f} CPU s so far)",
            flush=True,
        )
    results = pd.concat(tables, names=["study", "quantity"])
    path = Path(__file__).parent / "results" / "fbd_calibration.tsv"
    results.to_csv(path, sep="\t", float_format="%.3g")
    calibrated = is_calibrated(results.drop("planted error"))
    caught = not is_calibrated(tables["planted error"])
    print("PASS" if calibrated and caught else "FAIL", f"({calibrated=}, planted error {caught=})")
    return not (calibrated and caught)


if __name__ == "__main__":
    raise SystemExit(main())
