"""A methods paragraph that describes one analysis, and the works that it cites."""

import numpy as np
import pandas as pd

from dendropy_diversification import __version__
from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.plot.distributions import Fit, prior_draws
from dendropy_diversification.report import markup
from dendropy_diversification.report.fits import as_code, count_draws, is_pooled

MODELS = {
    "clads2": "ClaDS2, with shifting rates and constant turnover",
    "clads1": "ClaDS1, with shifting rates and a constant extinction rate",
    "clads0": "ClaDS0, with shifting rates and no extinction",
    "birth_death": "the constant-rate birth–death model",
    "yule": "the constant-rate pure-birth model",
}
_PARTS = {"jumps": "rare large shifts", "trend": "a trend in time", "covariates": "covariates"}
_RANGE_PARTS = {
    "covariates": "covariates",
    "rivals": "the diversity of rival clades",
    "traits": "traits",
    "diversity": "the clade's own diversity",
    "age": "species' age",
}
# By the words with which a paragraph cites them.
REFERENCES = {
    "Gavryushkina et al. 2014": "Gavryushkina A, Welch D, Stadler T, Drummond AJ (2014). Bayesian "
    "inference of sampled ancestor trees for epidemiology and fossil calibration. PLoS "
    "Computational Biology 10: e1003919.",
    "Jetz et al. 2012": "Jetz W, Thomas G, Joy J, Hartmann K, Mooers A (2012). The global "
    "diversity of birds in space and time. Nature 491: 444.",
    "Maliet et al. 2019": "Maliet O, Hartig F, Morlon H (2019). A model with many small shifts for "
    "estimating species-specific diversification rates. Nature Ecology & Evolution 3: 1086–1092.",
    "Maliet and Morlon 2020": "Maliet O, Morlon H (2020). Fast and accurate estimation of "
    "species-specific diversification rates using data augmentation. "
    "Manuscript of 2 November 2020.",
    "Pett et al.": "Pett W, Warnock RCM, Gavryushkina A. Macroevolutionary analysis of "
    "stratigraphic range data. Undated manuscript.",
    "Stadler 2010": "Stadler T (2010). Sampling-through-time in birth–death trees. Journal of "
    "Theoretical Biology 267: 396–404.",
    "Stadler et al. 2018": "Stadler T, Gavryushkina A, Warnock RCM, Drummond AJ, Heath TA (2018). "
    "The fossilized birth-death model for the analysis of stratigraphic range data under different "
    "speciation modes. Journal of Theoretical Biology 447: 41–55.",
}
PACKAGE = "dendropy-diversification"


def section(text: str) -> str:
    cited = (reference for words, reference in REFERENCES.items() if words in text)
    return markup.section("Methods", markup.paragraph(text), markup.bullets(cited))


def model_words(name: object) -> str:
    """For a name such as "clads2+trend"; empty for one that a user gave."""
    model, *parts = str(name).split("+")
    if model not in MODELS or not set(parts) <= _PARTS.keys():
        return ""
    return MODELS[model] + (f", plus {' and '.join(map(_PARTS.__getitem__, parts))}" * bool(parts))


def compared_words(table: pd.DataFrame) -> dict[str, str]:
    """`model_words` for each row of a ranking, of either kind of model."""
    words = _range_words if _is_of_ranges(table) else model_words
    return {str(name): words(name) for name in table.index}


def _is_of_ranges(table: pd.DataFrame) -> bool:
    return table.attrs.get("estimator") == "FBDRangeEstimator"


def _range_words(name: object) -> str:
    if name == "none":
        return "the range model without predictors"
    parts = str(name).split("+")
    if not set(parts) <= _RANGE_PARTS.keys():
        return ""
    return f"the range model with effects of {' and '.join(map(_RANGE_PARTS.__getitem__, parts))}"


def sampling_fraction(fit: ClaDSEstimator) -> str:
    low, high = fit.sampling_fraction_.min(), fit.sampling_fraction_.max()
    text = f"{low:.4g}" if low == high else f"{low:.3g} to {high:.3g}, varying among tips"
    backbone = fit.backbone_fraction_
    return text + (f" (backbone {backbone:.3g})" if backbone != 1 else "")


def clads(fit: ClaDSEstimator, priors: pd.DataFrame | None = None) -> str:
    model = fit.settings_["model"]
    citation = " (Maliet et al. 2019)" if model.startswith("clads") else ""
    engine = "Markov chain Monte Carlo with data augmentation (Maliet and Morlon 2020)"
    if fit.method_ == "quadrature":
        engine = (
            "importance sampling of the parameters, with the lineages' rates and the extinct and "
            "unsampled lineages integrated out of the likelihood and then drawn given the "
            "parameters"
        )
    conditioned = "" if fit.settings_["condition"] == "survival" else "not "
    trees = "a dated tree" if fit.trees_ is None else f"each of {len(fit.trees_):,} dated trees"
    is_mean = "branch_geometric_mean" in fit.posterior_.coords
    estimates = "geometric means" if is_mean else "modes on the log scale"
    sentences = [
        f"We estimated speciation rates on {trees} of {len(fit.tree_.tips):,} tips under "
        f"{MODELS[model]}{citation}, using {software(fit)}.",
        f"The sampling fraction was {sampling_fraction(fit)}, and the likelihood was {conditioned}"
        "conditioned on both crown lineages being sampled.",
        *_extensions(fit),
        "Polytomies were resolved at random, and the results pooled over the resolutions."
        if fit.has_polytomies_
        else "",
        _clads_priors(fit, prior_draws(fit) if priors is None else priors),
        f"The posterior was obtained by {engine}.",
        convergence(fit),
        _pooling(fit),
        f"Branch and tip rates are posterior {estimates}, with 95% highest posterior density "
        "intervals.",
        "Tip rates were compared with the DR statistic (Jetz et al. 2012)." * has_dr(fit),
    ]
    return " ".join(filter(None, sentences))


def has_dr(fit: ClaDSEstimator) -> bool:
    return bool(np.count_nonzero(fit.node_ages_[fit.tree_.tips] == 0) > 1)


def _extensions(fit: ClaDSEstimator) -> list[str]:
    sentences, settings = [], fit.settings_
    if fit.fossil_tips_:
        n_intervals = fit.posterior_.sizes.get("interval")
        sentences.append(
            "Fossil tips and sampled ancestors were modelled as finds along the lineages (Stadler "
            "2010), at a rate that was constant"
            + (f" within each of {n_intervals} intervals." if n_intervals else ".")
        )
    if fit.predictors_:
        sentences.append(
            "The log of every lineage's speciation rate also had a linear term in each of: "
            f"{', '.join(fit.predictors_)}."
        )
    if settings["jumps"]:
        sentences.append(
            "The change in log rate at a split was a mixture of two normal distributions, the "
            "rarer of which stood for large shifts."
        )
    return sentences


def _pooling(fit: ClaDSEstimator) -> str:
    if fit.trees_ is None:
        return ""
    n_failed = len(fit.failed_trees_)
    return (
        "The trees' posteriors were pooled with equal weight, matching tips by name and branches "
        "by clade." + (f" Another {n_failed:,} could not be fitted." if n_failed else "")
    )


def _clads_priors(fit: ClaDSEstimator, draws: pd.DataFrame) -> str:
    """From draws, so that the words are true of any prior."""
    clauses = []
    for name in draws:
        stem, bracket, element = name.partition("[")
        if not fit.parameters[stem].prior:
            continue
        symbol = fit.parameters[stem].symbol + bracket + element
        low, high = np.quantile(draws[name], [0.025, 0.975])
        if np.isnan(low):
            clauses.append(f"{symbol}, flat")
        elif low == high:
            clauses.append(f"{symbol}, fixed at {low:g}")
        else:
            clauses.append(f"{symbol}, about {markup.cell(low, 2)} to {markup.cell(high, 2)}")
    prior = fit.settings_["prior"]
    named = f"the package's '{prior}' set" if isinstance(prior, str) else as_code(prior)
    where = " on the summary tree" if is_pooled(fit) else ""
    return f"The priors were {named} (central 95% intervals{where}: {'; '.join(clauses)})."


def software(fit: Fit) -> str:
    return f"{PACKAGE} {fit.version_} with the seed {fit.seed_}"


def convergence(fit: Fit) -> str:
    kept = f"We kept {count_draws(fit):,} draws"
    whose = "each tree's" if is_pooled(fit) else "the model's"
    if not fit.converged_:
        return f"{kept}, but the run did NOT converge: {'; '.join(fit.problems_)}."
    return (
        f"{kept}, after sampling until {whose} parameters had an effective sample size of at "
        f"least {fit.settings_['min_ess']:g} and an R-hat of at most {fit.settings_['max_rhat']:g}."
    )


def comparison(table: pd.DataFrame) -> str:
    models = "; ".join(words or name for name, words in compared_words(table).items())
    how = (
        "importance sampling of the parameters, with the rates of ClaDS (Maliet et al. 2019) "
        "integrated out numerically"
    )
    if _is_of_ranges(table):
        how = (
            "bridge sampling of the parameters of the fossilized birth–death range process "
            "(Stadler et al. 2018), with the species' lives integrated out numerically"
        )
    return (
        f"We compared models of diversification ({models}) by their marginal likelihoods, using "
        f"{PACKAGE} {__version__}. Each was estimated by {how}. The standard "
        f"errors of the log marginal likelihoods were at most {table['error'].max():.2g}."
    )


def simulated_tree() -> str:
    return (
        f"We simulated a clade from its crown under ClaDS (Maliet et al. 2019), using {PACKAGE} "
        f"{__version__}, given that both crown lineages were sampled."
    )
