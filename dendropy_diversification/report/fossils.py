"""The report of a fossilized birth–death fit."""

from functools import partial

import pandas as pd

from dendropy_diversification import plot
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.fbd.parameters import RATE_NAMES
from dendropy_diversification.plot.fossils import ranges_size
from dendropy_diversification.plot.style import age_unit
from dendropy_diversification.plot.trees import tree_size
from dendropy_diversification.report import fits, fossil_questions, markup, methods, methods_fbd
from dendropy_diversification.report.figures import figure, panel
from dendropy_diversification.trees.flat import FlatTree

_SHOWN = (*RATE_NAMES, "net_diversification")


def data_facts(fit: FBDRangeEstimator) -> dict[str, object]:
    window = fit.window_
    if fit.tree_ is not None:
        found: dict[str, object] = {"Tips": len(fit.tree_.tips)}
    else:
        taxa = fit.taxa()
        found = {
            "Taxa used": len(taxa),
            "Known to be alive": taxa["extant"].sum(),
            "Status unknown": taxa["extant"].isna().sum(),
            "Data used": methods_fbd.fossil_data(fit),
        }
    start = "the clade's origin" if window.start is None else f"{window.start:g}"
    return found | {
        "Time covered": f"{start} to {window.end:g}",
        "Intervals": fit.posterior_.sizes["interval"],
        "Method": fit.method_,
    }


def rate_table(fit: FBDRangeEstimator) -> str:
    rates = fit.rates()
    words = {name: methods_fbd.rate_word(fit, name) for name in _SHOWN}
    spans = rates[["max_age", "min_age"]].to_numpy()
    columns = {"age": [f"{old:g} to {young:g}" for old, young in spans]}
    columns |= {title: markup.with_interval(rates, name) for name, title in words.items()}
    if rates["repeats_prior"].str.len().any():
        columns["set by the prior"] = rates["repeats_prior"].replace(words, regex=True).tolist()
    return markup.paragraph("Posterior medians, with 95% HPD intervals.") + markup.table(
        pd.DataFrame(columns, rates.index)
    )


def fit_sections(fit: FBDRangeEstimator, unit: str | None) -> list[str]:
    summary = fit.summary()
    units = f"Ages are taken to be in {age_unit(unit)}, and rates are per lineage and per {unit}."
    return [
        fits.verdict(fit),
        fits.misfits(summary),
        markup.section(
            "What was read and assumed",
            markup.facts(data_facts(fit)),
            markup.bullets([*([units] if unit else []), *fit.notes_]),
        ),
        markup.section(
            "Rates",
            figure(
                partial(plot.skylines, fit, _SHOWN, time_unit=unit),
                (8, 8.6),
                "Rates by interval. Any hatched ones come from the prior or from neighbouring "
                "intervals, not from their own fossils.",
            ),
            rate_table(fit),
        ),
        fossil_questions.pulses(fit),
        fossil_questions.shifts(fit, unit),
        fossil_questions.effects(fit),
        markup.section(
            "Diversity",
            panel(
                partial(plot.diversity_through_time, fit, time_unit=unit),
                (8, 3.8),
                "Number of lineages, those never sampled included. The further it lies above what "
                "was sampled, the more it rests on the model of fossilisation.",
            ),
            markup.folded("Table of diversity", markup.table(fits.titled(fit.diversity()))),
        ),
        _ranges(fit, unit) if fit.tree_ is None else _tree(fit, fit.tree_, unit),
        fossil_questions.strays(fit),
        markup.section(
            "Parameters",
            fits.posteriors(fit, unit),
            fits.evidence(fit),
            markup.folded("Every parameter, with ESS and R-hat", fits.parameter_table(summary)),
        ),
        fits.checks(fit, summary, _finds(fit)),
        methods.section(methods_fbd.fbd(fit, unit)),
        fits.settings(fit),
    ]


def _tree(fit: FBDRangeEstimator, tree: FlatTree, unit: str | None) -> str:
    size = tree_size(len(tree.tips), "rectangular")
    caption = "The tree, with the speciation rate averaged along each branch."
    return markup.section("Tree", panel(partial(plot.tree, fit, time_unit=unit), size, caption))


def _ranges(fit: FBDRangeEstimator, unit: str | None) -> str:
    taxa = fit.taxa()
    shown = taxa.head(markup.MOST_ROWS)
    ages = {
        name.replace("_", " "): pd.Series(markup.with_interval(shown, name, 4), shown.index)
        for name in ("attachment_age", "origination_age", "extinction_age")
        if name in taxa
    }
    status = taxa["extant"].map({True: "living", False: "extinct"}).fillna("unknown")
    table = pd.DataFrame(
        {"status": status, **ages, "chance of survival": taxa["survival_probability"]}, taxa.index
    )
    return markup.section(
        "Ranges",
        panel(
            partial(plot.ranges, fit, time_unit=unit),
            ranges_size(len(taxa)),
            "Observed ranges and their inferred extensions. Fossils are drawn at the midpoints of "
            "their age bounds. A lineage can attach to the sampled tree before its taxon arose.",
        ),
        markup.folded("Table of taxa", markup.table(table)),
    )


def _finds(fit: FBDRangeEstimator) -> str:
    if fit.sampling_ not in ("occurrences", "presence"):
        return ""
    caption = "Finds per taxon, in the record and in records simulated from the posterior."
    return panel(partial(plot.finds_per_taxon, fit), (5.5, 3.4), caption)
