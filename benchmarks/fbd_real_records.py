"""Do the default priors give what is known to be true of real records and outside simulations?

    python -m benchmarks.fbd_real_records SHARED [--scenarios ...] [--bears FILE] [--peers FOLDER]

SHARED holds the folders data and failing. FILE is bears_taxa.tsv of RevBayes's FBD tutorial. FOLDER
holds PyRate's trace for the case "carnivora", laid out as in `benchmarks.peer_traces`.
Fits are rough, but for the Carnivora, which are timed with the default stopping rule.
"""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dendropy_diversification as dd
from benchmarks import peer_traces, studies
from benchmarks.studies import RATES, mean_rate, verdict
from dendropy_diversification.inference.diagnostics import bulk_ess

CORALS = "truth/corals_triassic_jurassic.tsv"
CANIDS = "pbdb/canidae.csv"
MAMMALS = "pbdb/mammalia_genera_72579obs.csv"
# Each record is cut at the young end of these stages, in its own time scale.
LAST_STAGES = {
    CORALS: [(227.3, 209.51), (192.9, 184.2), (168.17, 165.29), (161.53, 154.78)],
    CANIDS: [(23.1, 18.5), (16.3, 12.5), (9.4, 4.7)],
    MAMMALS: [(50.3, 46.2), (33.9, 28.4), (20.43, 15.97)],
}
END_TRIASSIC = 201.36
CARNIVORA_SECONDS = 120
MIOCENE, PLIOCENE, PLEISTOCENE = (23.03, 5.333), (5.333, 2.58), (2.58, 0.0117)
# What BDNNsim was given: each rate, and the ages at which it changes.
OUTSIDE_SHIFTS = {
    "speciation": ([0.4, 0.1, 0.01], [20, 10]),
    "extinction": ([0.05, 0.3, 0.01], [15, 7]),
}


def read(options, name, **settings):
    return dd.read_fossils(options.shared / "data/fossils" / name, **settings)


def fitted(record, **facts):
    return studies.rough().fit(record, **facts)


def holds(claim, draws, truth):
    found = studies.interval(draws)
    return verdict(f"{claim}, {found['estimate']:.3g}, holds", truth, found["low"], found["high"])


def back_test(name, options, **facts):
    """Taxa that are found after a cut did survive it."""
    record = read(options, name)
    rows, whole, chances = record.occurrences, fitted(record, **facts), []
    for old, cut in LAST_STAGES[name]:
        older = replace(record, occurrences=rows[rows["min_age"] >= cut])
        fit = fitted(older, end_age=cut, **facts)
        survival = fit.taxa()["survival_probability"]
        later = survival[survival.index.isin(rows.loc[rows["max_age"] <= cut, "taxon"])]
        chances += later.tolist()
        yield verdict(f"cut at {cut:g}: survivors expected", survival.sum(), low=len(later))
        yield verdict(f"cut at {cut:g}: survivors given under 5%", (later < 0.05).sum())
        for rate in RATES:
            part, known = (np.log(mean_rate(each, rate, old, cut)) for each in (fit, whole))
            gap, claim = part.mean() - known.mean(), f"cut at {cut:g}: last stage's {rate}"
            yield verdict(f"{claim} over the whole record's", np.exp(gap))
            yield verdict(f"{claim}, gap in sds", gap / np.hypot(part.std(), known.std()), -2, 2)
    yield verdict("share of survivors given under 5%", np.mean(np.less(chances, 0.05)), high=0.05)


def living_canids(options):
    survival = fitted(read(options, CANIDS)).taxa()["survival_probability"]
    for name in ("Canis lupus", "Canis latrans", "Vulpes vulpes"):
        yield verdict(f"chance that {name} is alive", survival[name], low=0.5)


def living_bears(options):
    table = pd.read_csv(options.bears, sep="\t")
    living = table.query("min_age == 0 and max_age > 0")["taxon"].str.replace("_", " ")
    for sampling in ("ranges", "occurrences"):
        taxa = fitted(dd.read_fossils(options.bears, sampling=sampling)).taxa()
        survival = taxa["survival_probability"].rename(lambda name: name.replace("_", " "))
        yield verdict(f"as {sampling}: least chance of a living bear", survival[living].min(), 0.5)


def few_rich_taxa(options):
    """Eighteen species in 24 bins. Strays could stand in for most of the bins' efforts."""
    chances = fitted(read(options, "pyrate/Canis_pbdb_data.txt")).strays()["stray_chance"]
    yield verdict("share of finds that are probably strays", (chances > 0.5).mean(), high=0.05)


def pterosaurs(options):
    record = read(options, "pbdb/pterosauria_preamble.csv")
    rows = record.occurrences
    loose = rows.nsmallest(1, "max_age").assign(min_age=56.0, max_age=83.6, collection="loose")
    more = replace(record, occurrences=pd.concat([rows, loose], ignore_index=True))
    for claim, each in (("", record), (", with a find dated 83.6 to 56", more)):
        alive = fitted(each, end_age=56).taxa()["survival_probability"].sum()
        yield verdict(f"expected alive at 56{claim}", alive, high=0.5)


def ammonoids(options):
    """Seven of the finds may be Paleocene, and some of those are real."""
    fit = fitted(read(options, "pyrate/Ammonoidea.csv"), start_age=121.4)
    before, after = fit.diversity(ages=[67, 63])["n_lineages"]
    yield verdict("diversity at 63 Ma over that at 67", after / before, high=0.2)


def pulse_chance(fit, age):
    pulses = fit.pulses(0)
    return pulses.loc[(pulses["age"] - age).abs() < 0.2, "probability"].sum()


def coral_pulse(options):
    fit = fitted(read(options, CORALS))
    yield verdict("chance of an end-Triassic pulse", pulse_chance(fit, END_TRIASSIC), low=0.5)
    yield verdict("probable pulses", len(fit.pulses()))


def counted_extinction(record, old, young, fewest):
    """Per capita, among the taxa that enter a time with so many earlier finds."""
    rows = record.occurrences.assign(is_earlier=record.occurrences["min_age"] >= old)
    taxa = rows.groupby("taxon").agg({"is_earlier": "sum", "max_age": "min", "extant": "any"})
    last = taxa["max_age"].mask(taxa["extant"], 0)[taxa["is_earlier"] >= fewest]
    # Charts differ a little.
    return np.log((last < 1.01 * old).sum() / (last < 1.01 * young).sum()) / (old - young)


def marine_mammals(options):
    fit = fitted(record := read(options, "pyrate/marine_mammal_genera.tsv"))
    for fewest in (1, 10):
        rates = [counted_extinction(record, *epoch, fewest) for epoch in (PLIOCENE, PLEISTOCENE)]
        claim = f"counted Pliocene over Pleistocene extinction, from {fewest} earlier finds"
        yield verdict(claim, rates[0] / rates[1])
    before, peak, after = (
        mean_rate(fit, "extinction", *epoch) for epoch in (MIOCENE, PLIOCENE, PLEISTOCENE)
    )
    yield verdict(
        "chance of more extinction in the Pliocene than Miocene", np.mean(peak > before), 0.95
    )
    yield verdict("chance of more than in the Pleistocene", np.mean(peak > after), low=0.5)
    highest = fit.rates().query(f"min_age < {PLEISTOCENE[0] - 0.1}")["speciation_rate"].max()
    usual = np.median(mean_rate(fit, "speciation", MIOCENE[0], PLIOCENE[1]))
    yield verdict("highest Quaternary origination over the Neogene's mean", highest / usual, high=2)


def beside_counts(fit, birth, death, since=np.inf, until=0):
    """Each rate as counted from these lives, and the draws of the fit's mean over them."""
    old, young = (
        fit.rates()[[end]].to_numpy().clip(until, since) for end in ("max_age", "min_age")
    )
    lived = (np.clip(birth, young, old) - np.clip(death, young, old)).sum(axis=1)
    start, end = min(old.max(), birth.max()), young.min()
    for rate, ages in zip(RATES, (birth, death), strict=True):
        counted = np.sum((end < ages) & (ages < start)) / lived.sum()
        yield rate, counted, mean_rate(fit, rate, weights=lived)


def extended_ranges(record):
    """Births and deaths by Strauss and Sadler's (1989) rule: a mean gap beyond each range."""
    by_taxon = record.occurrences.groupby("taxon")
    first, last, n_gaps = by_taxon["max_age"].max(), by_taxon["min_age"].min(), by_taxon.size() - 1
    gaps = ((first - last) / n_gaps).fillna((first - last).sum() / n_gaps.sum())
    return (first + gaps).to_numpy(), np.where(
        by_taxon["extant"].any(), 0, (last - gaps).clip(1e-9)
    )


def foraminifera(options):
    name = "truth/foraminifera_ranges.tsv"
    lives = pd.read_csv(options.shared / "data/fossils" / name, sep="\t")
    fit = fitted(read(options, name, rank=None))
    for rate, counted, draws in beside_counts(fit, *lives[["Start_date", "End_date"]].to_numpy().T):
        yield verdict(f"{rate} over the counted rate", np.median(draws) / counted, 0.8, 1.2)


def outside_constant(shape, options):
    lives = options.shared / "data/fossils/truth/bdnnsim_const_true_ts_te.tsv"
    fit = fitted(read(options, f"truth/bdnnsim_const_{shape}.tsv"))
    for rate, counted, draws in beside_counts(fit, *pd.read_csv(lives, sep="\t").to_numpy().T):
        yield holds(rate, draws, counted)


def outside_shifts(options):
    """Its true lives are not known. Its rich finds give a count of the rates that were realised."""
    fit = fitted(record := read(options, "truth/bdnnsim_shift_gamma.tsv"))
    shifts, lives = fit.shifts(), extended_ranges(record)
    for rate, (values, ages) in OUTSIDE_SHIFTS.items():
        for value, old, young in zip(values, [np.inf, *ages], [*ages, 0], strict=True):
            _, counted, draws = list(beside_counts(fit, *lives, old, young))[RATES.index(rate)]
            yield holds(f"{rate} until {young}, as counted", draws, counted)
            yield holds(f"{rate} until {young}, as given", mean_rate(fit, rate, old, young), value)
        for age, change in zip(ages, np.diff(values), strict=True):
            alike = shifts[(shifts["rate"] == rate) & (shifts["size"] * change > 0)]
            misses = np.maximum(alike["age_low"] - age, age - alike["age_high"]).clip(lower=0)
            yield verdict(f"{rate} shift at {age}: Myr off", (alike["age"] - age).abs().min())
            yield verdict(f"{rate} shift at {age}: Myr outside its interval", misses.min(), high=1)
    yield verdict("shifts found", len(shifts), 4, 4)


def failing(options, name):
    return options.shared / "failing/fossils" / f"{name}.csv"


def overall(fit, rate):
    return mean_rate(fit, rate, weights=fit.posterior_["lineage_time"].mean(("chain", "draw")))


def one_misdated(options):
    rows = pd.read_csv(failing(options, "one_misdated"))
    fit, culprit = fitted(rows), rows.loc[rows["max_age"].idxmax(), "taxon"]
    yield from (holds(rate, overall(fit, rate), 0.3) for rate in RATES)
    yield verdict("the window's start", fit.window_.start, 18, 22)
    yield verdict("notes that name the find", sum(f"{culprit} " in note for note in fit.notes_), 1)


def one_zero_row(options):
    yield holds("extinction", overall(fitted(failing(options, "one_zero_row")), "extinction"), 0.1)


def wiped_out_clade(options):
    fit = fitted(failing(options, "wiped_out_clade"))
    yield verdict("expected survivors", fit.taxa()["survival_probability"].sum(), high=0.5)
    yield verdict("chance of a pulse at 66", pulse_chance(fit, 66), low=0.5)


def units(options):
    for name in ("ages_in_ka", "ages_0_to_50_ka"):
        rows = pd.read_csv(failing(options, name))
        in_ma = fitted(rows.assign(**(rows[["min_age", "max_age"]] / 1000)))
        in_ka = fitted(rows, time_unit="ka")
        for rate in RATES:
            ratio = 1000 * np.median(overall(in_ka, rate)) / np.median(overall(in_ma, rate))
            yield verdict(f"{name}: {rate} in ka over that in Ma, rescaled", ratio, 0.9, 1.1)


def dinosaurs(options):
    table = fitted(read(options, "pbdb/dinoviz_preamble.csv")).diversity()
    for name in ("n_lineages", "n_sampled"):
        yield verdict(f"{name}, median over time", table[name].median())
        yield verdict(f"{name}, highest", table[name].max())


def carnivora_facts(options):
    """As in PyRate's tutorial, a genus that is not marked as living is extinct."""
    data = options.shared / "data"
    return {
        "record": read(options, "pyrate/carnivora_occurrences.tsv", unmarked="extinct"),
        "covariates": {"temperature": data / "climate/cenozoic_z_scores.txt"},
        "traits": pd.read_csv(data / "traits/carnivora.txt", sep="\t", index_col=0)[["BodyMass"]],
    }


def effect_rows(fit):
    for row in fit.effects().itertuples():
        name = f"{row.predictor} on {row.rate}"
        bounds = f"{row.effect_per_sd_low:.2f} to {row.effect_per_sd_high:.2f}"
        yield verdict(f"{name}, per sd ({bounds})", row.effect_per_sd)
        yield verdict(f"{name}, Bayes factor", row.bayes_factor)


def carnivora(options):
    """PyRate's tutorial finds more extinction when colder, and little effect of body mass."""
    facts, started = carnivora_facts(options), time.process_time()
    limit = {"max_time": 4 * CARNIVORA_SECONDS}
    fit = dd.FBDRangeEstimator(n_jobs=1, progress=False, random_state=1, **limit).fit(**facts)
    seconds = time.process_time() - started
    yield from effect_rows(fit)
    effects = fit.effects().query("rate == 'extinction'").set_index("predictor")
    colder = 1 - effects.loc["temperature", "probability_positive"]
    yield verdict("chance of more extinction when colder", colder, low=0.5)
    yield verdict(
        "little effect of mass, per sd", effects.loc["BodyMass", "effect_per_sd"], -0.25, 0.25
    )
    yield verdict("CPU seconds", seconds, high=CARNIVORA_SECONDS)
    drawn = np.moveaxis(fit.posterior_["extinction_effect"].values, 2, 0)
    speed = min(fit.summary(checks=False)["ess"].min(), *map(bulk_ess, drawn)) / seconds
    yield verdict("effective draws a second", speed)
    peer = np.nan
    if options.peers:
        run = peer_traces.read_runs(options.peers).loc["carnivora", "PyRate"]
        peer = peer_traces.read_sample(run).speed
    yield verdict("PyRate's effective draws a second", peer)
    yield verdict("ours over PyRate's", speed / peer, low=100)


def carnivora_without_drift(options):
    """With one interval, any trend in a rate is put down to temperature."""
    return effect_rows(studies.rough(intervals=None).fit(**carnivora_facts(options)))


SCENARIOS = {
    "cut_corals": partial(back_test, CORALS),
    "cut_canids": partial(back_test, CANIDS),
    "outside_flat": partial(outside_constant, "flat"),
    "outside_hat": partial(outside_constant, "hat"),
    **{
        scenario.__name__: scenario
        for scenario in (
            *(outside_shifts, one_misdated, one_zero_row, wiped_out_clade, units, living_canids),
            *(living_bears, pterosaurs, coral_pulse, marine_mammals, foraminifera, carnivora),
            *(carnivora_without_drift, dinosaurs, few_rich_taxa, ammonoids),
        )
    },
    # The few earlier finds lie far from every cut, and their rates mix slowest.
    "cut_mammals": partial(back_test, MAMMALS, start_age=66),
}


def main():
    parser = studies.parser_for("fbd_real_records", __doc__, SCENARIOS)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--bears", type=Path)
    parser.add_argument("--peers", type=Path)
    options = parser.parse_args()
    if options.bears is None:
        options.scenarios = [name for name in options.scenarios if name != "living_bears"]
    scores, failed = studies.run(options, lambda name, _: list(SCENARIOS[name](options)))
    scores["claim"] = scores["scenario"] + ": " + scores["claim"]
    verdicts = scores[["claim", "value", "target", "verdict"]].to_dict("records")
    verdicts.append(verdict("scenarios run", scores["scenario"].nunique(), low=len(SCENARIOS)))
    return studies.conclude(options.name, verdicts, failed)


if __name__ == "__main__":
    raise SystemExit(main())
