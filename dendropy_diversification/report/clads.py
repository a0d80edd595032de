"""The report of a ClaDS fit, and of a comparison of models."""

from functools import partial

import pandas as pd

from dendropy_diversification import plot
from dendropy_diversification.analysis.hypotheses import name_of
from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.plot.distributions import draw_tip_rates, prior_draws
from dendropy_diversification.plot.trees import tree_size
from dendropy_diversification.report import fits, markup, methods
from dendropy_diversification.report.figures import panel
from dendropy_diversification.report.questions import Answers

_MOST_RECTANGULAR_TIPS = 120
_PANEL = (6.5, 3.6)
_STRONG = 100  # a Bayes factor beyond which the draws give only its order
_MOST_JUMPS = 10


def data_facts(fit: ClaDSEstimator) -> dict[str, object]:
    pooled: dict[str, object] = {} if fit.trees_ is None else {"Trees pooled": len(fit.trees_)}
    return pooled | {
        "Tips": len(fit.tree_.tips),
        "Summary tree's crown age" if pooled else "Crown age": markup.cell(
            float(fit.posterior_["age"].max()), 4
        ),
        "Sampling fraction": methods.sampling_fraction(fit),
        "Model": methods.model_words(name_of(fit)),
        "Method": fit.method_,
    }


def failures(fit: ClaDSEstimator) -> str:
    detail = f"{len(fit.failed_trees_):,} of the set could not be fitted, and are not in the pool."
    return markup.banner(False, "Trees left out.", detail) if fit.failed_trees_ else ""


def fit_sections(fit: ClaDSEstimator, unit: str | None, answers: Answers) -> list[str]:
    summary, priors = fit.summary(), prior_draws(fit)
    return [
        fits.verdict(fit),
        failures(fit),
        fits.misfits(summary),
        markup.section(
            "What was read and assumed",
            markup.facts(data_facts(fit)),
            markup.bullets(
                [f"Rates are per lineage and per {unit or 'unit of branch length'}.", *fit.notes_]
            ),
        ),
        markup.section(
            "Parameters",
            markup.paragraph(
                " ".join(
                    f"{name} is {each.meaning}."
                    for name, each in fit.parameters.items()
                    if name in fit.posterior_
                )
                + " lambda0 holds where every predictor is 0." * bool(fit.predictors_)
            ),
            fits.parameter_table(summary),
            fits.evidence(fit),
            fits.posteriors(fit, unit, priors),
        ),
        markup.section("Rates on the tree", _tree(fit, unit, answers)),
        _effects(fit, unit),
        _jumps(fit, unit),
        *answers.sections(),
        markup.section("Through time", *_curves(fit, unit)),
        markup.section("Tip rates", *_tips(fit, unit)),
        _trees_of_set(fit),
        fits.checks(fit, summary),
        methods.section(methods.clads(fit, priors) + answers.methods()),
        fits.settings(fit),
    ]


def _tree(fit: ClaDSEstimator, unit: str | None, answers: Answers) -> str:
    n_tips = len(fit.tree_.tips)
    is_mean = "branch_geometric_mean" in fit.posterior_.coords
    summary = "geometric mean" if is_mean else "mode on the log scale"
    caption = f"Speciation rate at the start of each branch, as the posterior {summary}."
    if fit.trees_ is not None:
        caption += " This is the summary tree; each rate comes from the trees that have that clade."
    options, explained = answers.on_the_tree()
    n_rings = len(list(options.get("traits", ()))) if options.keys() - {"shifts"} else None
    layout = "fan" if n_tips > _MOST_RECTANGULAR_TIPS or n_rings is not None else "rectangular"
    return panel(
        partial(plot.tree, fit, layout=layout, time_unit=unit, **options),
        tree_size(n_tips, layout, n_rings),
        caption + explained,
    )


def _effects(fit: ClaDSEstimator, unit: str | None) -> str:
    if not fit.predictors_:
        return ""
    table = fit.effects()
    shown = table[["probability_positive"]].assign(
        bayes_factor=[f"over {_STRONG}" if x > _STRONG else x for x in table["bayes_factor"]]
    )
    for place, name in enumerate(("effect", "effect_per_sd")):
        shown.insert(place, name, markup.with_interval(table, name))
    return markup.section(
        "Effects",
        markup.paragraph(
            "The change in log speciation rate for each unit of a predictor, and for each standard "
            "deviation of it, with 95% HPD intervals. The Bayes factor is against no effect, given "
            "the others. A curve that rises or falls with time can stand in for any such cause."
        ),
        markup.table(fits.titled(shown)),
        panel(
            partial(plot.effects_through_time, fit, time_unit=unit),
            _PANEL,
            "The factor by which each predictor changes speciation, with its 95% HPD band.",
        ),
    )


def _jumps(fit: ClaDSEstimator, unit: str | None) -> str:
    if not fit.settings_["jumps"]:
        return ""
    n_tips, branches = len(fit.tree_.tips), fit.branch_rates()
    layout = "fan" if n_tips > _MOST_RECTANGULAR_TIPS else "rectangular"
    likeliest = branches.nlargest(_MOST_JUMPS, "jump_probability").assign(
        rate_over_parent=lambda rows: rows["rate"] / rows["parent"].map(branches["rate"])
    )
    columns = ["jump_probability", "rate_over_parent", "n_tips", "start_age", "end_age"]
    return markup.section(
        "Jumps",
        markup.paragraph(
            "Each branch's probability of at least one jump, at its start or at a hidden split "
            "along it. The evidence for one jump is often shared among neighbouring branches, and "
            "few true jumps can be detected."
        ),
        panel(
            partial(plot.tree, fit, layout=layout, color_by="jump_probability", time_unit=unit),
            tree_size(n_tips, layout),
            "The probability of a jump on each branch.",
        ),
        markup.table(fits.titled(likeliest[columns])),
    )


def _curves(fit: ClaDSEstimator, unit: str | None) -> list[str]:
    return [
        panel(
            partial(plot.rate_through_time, fit, time_unit=unit),
            _PANEL,
            "Mean speciation rate of all lineages, extinct and unsampled ones included.",
        ),
        panel(
            partial(plot.diversity_through_time, fit, time_unit=unit),
            _PANEL,
            "Number of lineages. The estimate includes extinct and unsampled ones, and so depends "
            "on the turnover"
            + ("." if fit.fossil_tips_ else ", which a tree of living species determines poorly."),
        ),
        markup.folded("Table of both curves", markup.table(fits.titled(fit.through_time()))),
    ]


def _tips(fit: ClaDSEstimator, unit: str | None) -> list[str]:
    tips = fit.tip_rates()
    fastest = fits.titled(tips.sort_values("tip_rate", ascending=False))
    table = markup.folded("Table of tips, fastest first", markup.table(fastest))
    if not methods.has_dr(fit):
        return [table]
    figure = panel(
        partial(draw_tip_rates, tips, unit=unit),
        (4.8, 4.4),
        "Present-day speciation rates against the DR statistic. DR makes no allowance for "
        "missing species or for extinction.",
    )
    return [figure, table]


def _trees_of_set(fit: ClaDSEstimator) -> str:
    if fit.trees_ is None:
        return ""
    reasons = pd.Series(fit.failed_trees_, name="why it was left out").rename_axis("tree")
    return markup.section(
        "Trees of the set",
        markup.paragraph(
            "Posterior means of each tree, counted from 0. The ESS and R-hat of the pooled "
            "parameters are those of the worst tree."
        ),
        markup.table(fits.titled(fit.trees_)),
        markup.table(reasons.to_frame()) if len(reasons) else "",
    )


def comparison_sections(table: pd.DataFrame) -> list[str]:
    failed = [str(name) for name in table.index[~table["converged"].astype(bool)]]
    verdict = markup.banner(True, "Converged.", "Every fit met its targets.")
    if failed:
        detail = f"Do not rely on the evidence of: {', '.join(failed)}."
        verdict = markup.banner(False, "Not converged.", detail)
    return [
        verdict,
        markup.section(
            "Evidence",
            markup.table(fits.titled(table)),
            markup.bullets(
                f"{name}: {words}."
                for name, words in methods.compared_words(table).items()
                if words
            ),
            panel(
                partial(plot.model_comparison, table),
                (6, 1.2 + 0.35 * len(table)),
                "Log Bayes factors, with two standard errors. A value of −2.3 means that the data "
                "are ten times less probable than under the best model.",
            ),
            markup.paragraph(
                "The probabilities assume that the models were equally likely beforehand. Evidence "
                "depends on the priors, and the best of these models can still fit badly."
            ),
        ),
        methods.section(methods.comparison(table)),
    ]
