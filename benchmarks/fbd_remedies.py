"""Do the default priors recover known rates from records with the faults of real ones?

    python -m benchmarks.fbd_remedies [--replicates 40] [--scenarios ...] [--peers FOLDER]

Each record has about 200 taxa in ten bins, which are the fit's intervals. The sparse scenarios
sample a small share of the species, and show how far total diversity can be trusted. The
records of "regions" come from no model of ours. Nor do those of "waning", which are as "all", but
with a pulse whose victims have lived out their whole hat.

``--export FOLDER`` writes the records for other programs, and fits nothing. ``--peers FOLDER``
reads their results from ``estimates.tsv``, with a row for each bin and rate and the columns
program, scenario, replicate, n_finds (the record's rows), rate, min_age, estimate, low and high.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

import dendropy_diversification as dd
from benchmarks import studies
from benchmarks.studies import RATES, verdict
from dendropy_diversification.fbd.simulation.forward import SimulatedFossils

EDGES = np.arange(20, -1, -2)
CLADE = {"speciation": 0.3, "extinction": 0.25, "fossil": 1, "fossil_variation": 0.5, "kappa": 25}
FAULTS = {
    "hat": {"hat": 1},
    "strays": {"stray_share": 0.02},
    "patchy": {"patchiness": 1.2},
    "pulse": {"pulses": {10: 0.5}, "kappa": 35},
}
SPARSE = {"speciation": 0.4, "extinction": 0.4, "fossil": 0.1, "kappa": 150}
ALL = {name: value for fault in FAULTS.values() for name, value in fault.items()}
SCENARIOS = {
    "clean": {},
    **FAULTS,
    "all": ALL,
    "waning": ALL,
    "effort": {"effort": [1, 0.3, 2, 1, 0.2, 1.5, 3, 0.5, 1, 0.4]},
    "regions": {"fossil": 2, "kappa": 40, "extant_sampling": 0},
    "sparse": SPARSE | {"fossil_variation": 1.2},
    # The same variance, but with many more species that can hardly be found.
    "sparse_gamma": SPARSE | {"fossil_variation": scipy.stats.gamma(0.31, scale=1 / 0.31)},
}
ABROAD = np.array([2, 6, 10, 14, 18])  # the bins of a second region
PUBLISHED = dd.FBDPrior(patchiness=0, hat=0, stray_share=0, pulse_chance=0, bin_effort=False)
CENSUS_AGES = [15, 11, 5]
INNER = (4, 14)  # the young ends of the bins in which every classical estimator is defined
OURS = "ours"


def simulate(scenario, replicate):
    settings = CLADE | SCENARIOS[scenario] | {"start_age": EDGES[0], "bins": EDGES[1:-1]}
    rng = studies.generator(scenario, replicate)
    if scenario == "waning":
        ((age, killed),), brief = settings.pop("pulses").items(), 1e-3
        tolls = np.array([0, -np.log1p(-killed) / brief, 0])
        settings |= {"intervals": [age + brief, age], "extinction": CLADE["extinction"] + tolls}
    if scenario != "regions":
        return studies.simulate_between(50, 600, rng, **settings)
    return in_two_regions(*studies.simulate_between(50, 900, rng, **settings | {"bins": None}), rng)


def in_two_regions(record, history, rng):
    """Half of the species live abroad for life, where the first and last bins were not searched."""
    taxa, ages = record.occurrences["taxon"], record.occurrences["min_age"]
    is_abroad = taxa.isin(history.index[rng.random(len(history)) < 0.5])
    abroad, home = pd.cut(ages[is_abroad], ABROAD), pd.cut(ages[~is_abroad], EDGES[::-1])
    bins = pd.concat([one.dropna().astype(pd.IntervalDtype(float)) for one in (abroad, home)])
    rows = pd.DataFrame({"min_age": bins.array.left, "max_age": bins.array.right}, bins.index)
    rows = rows.assign(taxon=taxa).reset_index(drop=True)
    history = history.assign(sampled=history.index.isin(rows["taxon"]))
    return SimulatedFossils(replace(record, occurrences=rows), history)


def true_rates(scenario, rate):
    """By bin, oldest first. A pulse counts in the bin that it ends."""
    settings = CLADE | SCENARIOS[scenario]
    rates = np.full(len(EDGES) - 1, settings[rate])
    for age, killed in settings.get("pulses", {}).items() if rate == "extinction" else ():
        rates += (EDGES[1:] == age) * np.log1p(-killed) / np.diff(EDGES)
    return rates


def rate_scores(fit, scenario, program):
    table = fit.rates()
    for rate in RATES:
        truths, label = true_rates(scenario, rate), {"program": program, "rate": rate}
        for (_, row), truth in zip(table.iterrows(), truths, strict=True):
            found = studies.reported(row, f"{rate}_rate")
            yield label | found | {"kind": "by bin", "min_age": row["min_age"], "truth": truth}
        found = studies.interval(studies.mean_rate(fit, rate))
        yield label | found | {"kind": "mean", "truth": truths.mean()}


def measure(scenario, replicate):
    record, history = simulate(scenario, replicate)
    fit = studies.rough(intervals=EDGES[1:-1]).fit(record)
    scores = list(rate_scores(fit, scenario, OURS))
    if scenario == "clean":
        published = studies.rough(intervals=EDGES[1:-1], prior=PUBLISHED).fit(record)
        scores += rate_scores(published, scenario, "published model")
    for age, row in fit.diversity(CENSUS_AGES).iterrows():
        alive = history.query(f"birth_age > {age} > extinction_age")
        for name, truth in {"n_lineages": len(alive), "n_sampled": alive["sampled"].sum()}.items():
            scores.append({"kind": name, "truth": truth} | studies.reported(row, name))
    found, true = set(fit.pulses()["age"]), set(SCENARIOS[scenario].get("pulses", ()))
    scores.append({"kind": "false pulse", "estimate": float(bool(found - true))})
    scores += [{"kind": "true pulse", "estimate": float(age in found)} for age in true]
    return [score | {"n_finds": len(record.occurrences)} for score in scores]


def rate_verdicts(table):
    for (scenario, kind, program, rate), row in table.iterrows():
        if program != OURS or scenario.startswith("sparse"):
            continue
        name, least = f"{scenario}, {rate}, {kind}", 0.85
        if scenario == "clean":
            least = 0.95 - 2 * np.sqrt(0.95 * 0.05 / row["records"])
            ratio = row["width"] / table.loc[(scenario, kind, "published model", rate), "width"]
            yield verdict(f"{name}: width over the published model's", ratio, high=1.5)
        yield verdict(f"{name}: coverage", row["coverage"], low=least)


def pulse_verdicts(scores):
    pulses = scores[scores["kind"].str.endswith("pulse")].groupby(["scenario", "kind"], sort=False)
    for (scenario, kind), share in pulses["estimate"].mean().items():
        most = np.nextafter(0.05, 0) if scenario == "clean" else np.inf
        yield verdict(f"{scenario}: records that show a {kind}", share, high=most)


def diversity_table(scores):
    counts = scores[scores["kind"].str.startswith("n_") & (scores["truth"] > 0)]
    groups = counts.assign(ratio=counts["estimate"] / counts["truth"]).groupby(
        ["scenario", "kind"], sort=False
    )
    ratios = groups["ratio"].quantile([0.05, 0.5, 0.95]).unstack(sort=False)
    ratios = ratios.rename(columns="estimate_over_truth_{:.0%}".format)
    return groups.agg(truth=("truth", "mean"), coverage=("covered", "mean")).join(ratios)


def beside_peers(scores, folder):
    """Each peer and our fit, over the inner bins in which that peer gave an estimate."""
    keys = ["scenario", "replicate", "rate", "min_age"]
    ours = scores.query(f"kind == 'by bin' and program == '{OURS}'")
    ours = ours[ours["min_age"].between(*INNER)].set_index(keys)
    theirs = pd.read_csv(folder / "estimates.tsv", sep="\t", dtype={"min_age": float})
    theirs = theirs.dropna(subset="estimate").join(
        ours[["truth", "n_finds"]].rename(columns={"n_finds": "our_finds"}), keys, how="inner"
    )
    if (theirs["n_finds"] != theirs["our_finds"]).any():
        raise SystemExit(f"The peers in {folder} ran on other records. Export them again.")
    matched = theirs[["program", *keys]].join(ours.drop(columns="program"), keys)
    by = ["scenario", "program"]
    columns = ["bias", "rmse", "coverage"]
    table = studies.accuracy(studies.with_errors(theirs), by)[["records", *columns]]
    return table.join(studies.accuracy(matched, by)[columns].add_prefix("our_"))


def peer_verdicts(table):
    for scenario, rows in table.groupby("scenario", sort=False):
        ratio = (rows["our_rmse"] / rows["rmse"]).max()
        yield verdict(f"{scenario}: our error over the best peer's", ratio, high=1)
        for (_, program), row in rows.dropna(subset="coverage").iterrows():
            ours, theirs = abs(row[["our_coverage", "coverage"]] - 0.95)
            yield verdict(f"{scenario}: coverage's gap to 95%, beside {program}", ours, high=theirs)


def main():
    parser = studies.parser_for("fbd_remedies", __doc__, SCENARIOS, replicates=40)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--export", type=Path)
    options = parser.parse_args()
    if options.export:
        options.export.mkdir(parents=True, exist_ok=True)
        for scenario in options.scenarios:
            for replicate in range(options.replicates):
                rows = simulate(scenario, replicate).record.occurrences
                rows.to_csv(options.export / f"{scenario}_{replicate}.csv", index=False)
        return 0

    scores, failed = studies.run(options, measure)
    scores = studies.with_errors(scores)
    rates = studies.accuracy(scores, ["scenario", "kind", "program", "rate"])
    studies.write(rates, options.name)
    studies.write(diversity := diversity_table(scores), f"{options.name}_diversity")
    verdicts = [*rate_verdicts(rates), *pulse_verdicts(scores)]
    for (scenario, kind), coverage in diversity["coverage"].items():
        # Nothing in a record tells how many species could never be found.
        least = -np.inf if (scenario, kind) == ("sparse_gamma", "n_lineages") else 0.85
        verdicts.append(verdict(f"{scenario}, {kind}: coverage", coverage, low=least))
    if options.peers:
        studies.write(table := beside_peers(scores, options.peers), f"{options.name}_peers")
        verdicts += peer_verdicts(table)
    return studies.conclude(options.name, verdicts, failed)


if __name__ == "__main__":
    raise SystemExit(main())
