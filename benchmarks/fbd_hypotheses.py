"""Are the effects of curves, rivals, diversity, traits and age found, and only where they exist?

    python -m benchmarks.fbd_hypotheses [--replicates 100] [--scenarios ...]

Records are as in `fbd_remedies`. A fit claims an effect if its 95% interval leaves out 0, and a
shift if ``shifts()`` lists one. A scenario's kind is the first word of its name.
"""

import copy
from functools import cache

import numpy as np
import pandas as pd
import scipy.stats

from benchmarks import studies
from benchmarks.fbd_remedies import CLADE, EDGES
from benchmarks.studies import RATES, verdict
from dendropy_diversification.fbd.parameters import RATES as ALL_RATES

AGES = np.arange(EDGES[0] + 1.0)
BOUNDARIES = EDGES[1:-1]
SHIFT_AGE, SHIFT_RATES = 10, (0.4, 0.16)
MISSING_TRAITS = 0.2
RECORDS_PER_RIVAL = 10
CLOSE, LONGER = 0.5 / 3.92, {"min_ess": 300}  # half a posterior sd, as a share of an interval


def simulate(rng, **settings):
    settings = CLADE | {"start_age": EDGES[0], "bins": BOUNDARIES} | settings
    return studies.simulate_between(50, 600, rng, **settings)


def z_scores(values):
    return {"climate": pd.Series(scipy.stats.zscore(values), AGES)}


def cycles(rng):
    return z_scores(np.sin(2 * np.pi * (AGES / rng.uniform(7, 12) + rng.random())))


def effect_scores(rng, truth, asked=None, facts=None):
    """Simulate with the settings `truth`, fit with `asked` and `facts`, and score every effect."""
    record, history = simulate(rng, **truth)
    facts = {"covariates": truth.get("covariates")} | (facts or {})
    if "traits" in truth:
        traits = history.loc[history["sampled"], list(truth["traits"])]
        if "diet" in traits:
            traits["diet"] = traits["diet"].map({0: "plants", 1: "meat"})
        facts["traits"] = traits.mask(rng.random(traits.shape) < MISSING_TRAITS)
    fit = studies.rough(intervals=BOUNDARIES, **asked or {}).fit(record, **facts)
    true = {rate: dict(truth.get(f"{rate}_effects", {})) for rate in ALL_RATES}
    true["extinction"]["species age"] = truth.get("lifetime_shape", 1) - 1
    for _, row in fit.effects().iterrows():
        name = row["predictor"].partition(":")[0]
        sign = -1 if row["predictor"] == "diet: plants" else 1
        yield studies.reported(row, "effect") | {
            "effect": f"{name} on {row['rate']}",
            "truth": sign * true[row["rate"]].get(name, 0),
            "claimed": float(row["effect_low"] * row["effect_high"] > 0),
            "supported": float(row["bayes_factor"] > 3),
        }


def is_close(score):
    """Whether an absent effect's interval ends within a rough fit's noise of 0, on either side."""
    ends = np.array([score["low"], score["high"]])
    return score["truth"] == 0 and np.abs(ends).min() < CLOSE * np.ptp(ends)


def settled_scores(rng, truth):
    """The shortest 95% of a rough fit's few draws hold only about 93% of its posterior. So a close
    call is settled by a longer fit."""
    scores = list(effect_scores(copy.deepcopy(rng), truth))
    return effect_scores(rng, truth, LONGER) if any(map(is_close, scores)) else scores


def covariate(rng, _):
    effects = {"speciation_effects": {"climate": 0.25}, "extinction_effects": {"climate": -0.35}}
    return effect_scores(rng, {"covariates": cycles(rng), "kappa": 35, **effects})


def covariate_drift(rng, _):
    """All three rates wander for reasons of their own, beside a curve with a trend."""
    walks = rng.normal(0, 0.25, (3, len(EDGES) - 1)).cumsum(axis=1)
    factors = np.exp(walks - walks.mean(axis=1, keepdims=True))
    truth = {rate: CLADE[rate] * factor for rate, factor in zip(ALL_RATES, factors, strict=True)}
    trend = z_scores(AGES + rng.normal(0, 1.5, len(AGES)))
    return effect_scores(rng, truth | {"intervals": BOUNDARIES}, facts={"covariates": trend})


def covariate_fossil(rng, _):
    return settled_scores(rng, {"covariates": cycles(rng), "fossil_effects": {"climate": 0.6}})


@cache
def rival_clade(number):
    """The true curve of a clade that booms, busts and recovers, and the fit to its record."""
    rates = {"speciation": [0.4, 0.1, 0.35], "extinction": [0.1, 0.4, 0.1], "intervals": [14, 8]}
    record, history = simulate(studies.generator("rival clade", number), kappa=8, **rates)
    ages = np.linspace(0, EDGES[0], 201)[:, None]
    birth, death = history["birth_age"].to_numpy(), history["extinction_age"].to_numpy()
    curve = pd.Series(np.log1p(((death <= ages) & (ages <= birth)).sum(axis=1)), ages.ravel())
    return curve, studies.rough(intervals=BOUNDARIES).fit(record)


def rival(rng, replicate):
    curve, fit = rival_clade(replicate // RECORDS_PER_RIVAL)
    truth = {"covariates": {"rival": curve}, "speciation_effects": {"rival": -0.6}}
    return effect_scores(rng, truth, facts={"covariates": {"rival": fit}})


def diversity(rng, _):
    """A clade that rises to its limit, and again after a pulse. A steady N would say little."""
    truth = {"speciation": 1.1, "kappa": 5, "speciation_effects": {"diversity": -0.7}}
    truth["pulses"] = {10: 0.85}
    return effect_scores(rng, truth, {"diversity_dependence": True})


def diversity_null(rng, _):
    """A clade that grows at constant rates."""
    truth = {"speciation": 0.32, "extinction": 0.2, "kappa": 10}
    return effect_scores(rng, truth, {"diversity_dependence": True})


TRAITS = {
    "traits": {"mass": scipy.stats.norm(), "diet": scipy.stats.bernoulli(0.3)},
    "extinction_effects": {"mass": 0.35, "diet": 0.5},
}


def trait(rng, _):
    return settled_scores(rng, TRAITS)


def trait_fossil(rng, _):
    truth = {"traits": {"mass": scipy.stats.norm()}, "fossil_effects": {"mass": -0.5}}
    return effect_scores(rng, truth)


def age(rng, replicate):
    truth = {"lifetime_shape": (0.6, 1.8)[replicate % 2]}
    return effect_scores(rng, truth, {"age_dependence": True})


def age_hat(rng, _):
    return effect_scores(rng, {"hat": 1}, {"age_dependence": True})


def shift(rng, _):
    record, _ = simulate(rng, speciation=SHIFT_RATES, intervals=[SHIFT_AGE], kappa=15)
    shifts = studies.rough(intervals=BOUNDARIES).fit(record).shifts()
    size = np.log(SHIFT_RATES[1] / SHIFT_RATES[0])
    falls = shifts.query("rate == 'speciation' and size < 0")
    yield {"effect": "a fall in speciation", "truth": size, "claimed": float(len(falls) > 0)}
    yield {"effect": "any other shift", "truth": 0, "claimed": float(len(shifts) > len(falls[:1]))}
    for _, row in falls.nsmallest(1, "size").iterrows():
        yield studies.reported(row, "size") | {"effect": "its size, if found", "truth": size}
        yield studies.reported(row, "age") | {"effect": "its age, if found", "truth": SHIFT_AGE}


def shift_null(rng, _):
    shifts = studies.rough(intervals=BOUNDARIES).fit(simulate(rng).record).shifts()
    for rate in RATES:
        yield {
            "effect": f"a shift in {rate}",
            "truth": 0,
            "claimed": float(rate in {*shifts["rate"]}),
        }


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(covariate, covariate_drift, covariate_fossil, rival, diversity, diversity_null),
        *(trait, trait_fossil, age, age_hat, shift, shift_null),
    )
}


def measure(scenario, replicate):
    blank = dict.fromkeys(("estimate", "low", "high", "claimed", "supported"), np.nan)
    scores = SCENARIOS[scenario](studies.generator(scenario, replicate), replicate)
    return [blank | score for score in scores]


def verdicts(scores):
    for name, rows in scores.groupby("scenario", sort=False):
        real, absent = rows[rows["truth"] != 0], rows[rows["truth"] == 0]
        if len(real):
            yield verdict(f"{name}: coverage of its effects", real["covered"].mean(), low=0.88)
            yield verdict(f"{name}: power", real["claimed"].mean())
        if len(absent):
            yield verdict(f"{name}: absent effects claimed", absent["claimed"].mean(), high=0.07)
    records = scores.drop_duplicates(["scenario", "replicate"])["scenario"].str.split("_").str[0]
    for kind in dict.fromkeys(name.partition("_")[0] for name in SCENARIOS):
        yield verdict(f"{kind}: records", (records == kind).sum(), low=100)


def main():
    options = studies.parser_for("fbd_hypotheses", __doc__, SCENARIOS, replicates=100).parse_args()
    scores, failed = studies.run(options, measure)
    scores, by = studies.with_errors(scores), ["scenario", "effect"]
    shares = scores.groupby(by)[["claimed", "supported"]].mean()
    shares = shares.rename(columns={"supported": "bayes_factor_above_3"})
    studies.write(studies.accuracy(scores, by).join(shares), options.name)
    return studies.conclude(options.name, verdicts(scores), failed)


if __name__ == "__main__":
    raise SystemExit(main())
