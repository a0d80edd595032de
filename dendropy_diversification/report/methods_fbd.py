"""The methods paragraphs of the fossilized birth–death model."""

from collections.abc import Iterable, Iterator

from dendropy_diversification import __version__
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.fbd.hypotheses import EFFECT_SD, LIFETIME_SHAPE_SD
from dendropy_diversification.fbd.parameters import PRIOR_SETTINGS, RATE_NAMES, RATES
from dendropy_diversification.inference.distributions import is_distribution
from dendropy_diversification.report.fits import as_code
from dendropy_diversification.report.methods import PACKAGE, convergence, software

SCHEMES = {
    "occurrences": "all fossil occurrences",
    "ranges": "first and last appearances",
    "presence": "presence or absence in each time bin",
}


def rate_word(fit: FBDRangeEstimator, name: str) -> str:
    """What a sentence calls one of the parameters that change through time."""
    return fit.parameters[name].label.removesuffix(" rate").lower()


def fossil_data(fit: FBDRangeEstimator) -> str:
    return SCHEMES.get(fit.sampling_ or "", "a dated tree")


def fbd(fit: FBDRangeEstimator, unit: str | None) -> str:
    window, n_intervals = fit.window_, fit.posterior_.sizes["interval"]
    if fit.record_ is None:
        data = "a dated tree, under the fossilized birth–death process (Stadler 2010"
        data += "; Gavryushkina et al. 2014)"
    else:
        data = (
            f"{fossil_data(fit)} of {fit.posterior_.sizes['taxon']:,} taxa, under the fossilized "
            "birth–death range process (Stadler 2010; Stadler et al. 2018; Pett et al.)"
        )
    start = "the clade's origin" if window.start is None else f"{window.start:g}"
    pieces = f"within each of {n_intervals} intervals " if n_intervals > 1 else ""
    conditioned = "" if fit.settings_["condition"] == "sampling" else "not "
    sentences = [
        f"We estimated speciation, extinction and fossilisation rates from {data}, using "
        f"{software(fit)}.",
        f"Rates were constant {pieces}from {start} to {window.end:g} {_plural(unit)} ago.",
        *_exceptions(fit),
        "" if fit.record_ is None else "Fossil ages were integrated over their bounds.",
        _living(fit),
        f"The likelihood was {conditioned}conditioned on at least one sample.",
        _fbd_priors(fit),
        *_remedies(fit),
        *_hypotheses(fit),
        _sampler(fit),
        convergence(fit),
        f"Rates are per lineage and per {unit or 'unit of time'}, and are posterior medians with "
        "95% highest posterior density intervals.",
        _shifts(fit),
    ]
    return " ".join(filter(None, sentences))


def _sampler(fit: FBDRangeEstimator) -> str:
    chains = f"The posterior was sampled with {fit.posterior_.sizes['chain']} Markov chains"
    if fit.method_ == "augmentation":
        return f"{chains}."
    text = (
        f"{chains} (Hamiltonian Monte Carlo), with the species' lives summed out on a grid of "
        f"{fit.info_['n_cells']} time steps and their dependence on one another supplied by a "
        "particle filter."
    )
    if "grid_error" not in fit.info_:
        return text
    return (
        f"{text} Finer grids put the largest error of any parameter at "
        f"{fit.info_['grid_error']:.2f} of its posterior standard deviation."
    )


def _plural(unit: str | None) -> str:
    return {None: "time units", "year": "years"}.get(unit, str(unit))


def _exceptions(fit: FBDRangeEstimator) -> Iterator[str]:
    """The intervals' source, and where the rates do not simply follow them."""
    sizes = fit.posterior_.sizes
    if fit.intervals_.from_chart and sizes["interval"] > 1:
        yield f"The intervals were those of {fit.intervals_.edition}."
    if n_splits := sizes.get("subinterval", sizes["interval"]) - sizes["interval"]:
        yield (
            f"The fossilisation rate could also change at {n_splits} further ages, chosen where "
            "the density of finds changes sharply, and is reported as each interval's average."
        )
    for side, age, limit in zip(("before", "after"), fit.searched_, fit.window_[:2], strict=True):
        if age != limit:
            yield f"The time {side} {age:g} was taken as not searched for fossils."
    smoothed = [name for name in RATES[:2] if getattr(fit.prior_, name) is None]
    boundaries = fit.intervals_.boundaries
    if (joined := boundaries[boundaries < fit.intervals_.borrowing_below]).size and smoothed:
        yield (
            f"For {' and '.join(smoothed)}, the time after {joined.max():g} was joined to the "
            "interval before it."
        )


def _living(fit: FBDRangeEstimator) -> str:
    window = fit.window_
    if window.rho_fossil == 0:
        return "Any taxon could outlive that time."
    known = "" if fit.open_status_ else ", each known to be living or extinct"
    text = f"Only taxa with fossils were used{known}."
    if fit.n_unlisted_:
        text = f"All living species were counted, {fit.n_unlisted_:,} of them outside the record."
    elif window.rho > 0:
        text = f"Living species were sampled with probability {window.rho:g}."
    if fit.node_ages_ is not None and (youngest := fit.node_ages_.min()) > 0:
        return f"{text} The tree has none, and its youngest fossil is of age {youngest:g}."
    if fit.open_status_:
        count = len(fit.open_status_)
        return f"{text} The {count:,} taxa of unknown status could be living or extinct."
    return text


def _fbd_priors(fit: FBDRangeEstimator) -> str:
    prior = fit.prior_
    default = "a lognormal prior"
    if fit.posterior_.sizes["interval"] > 1:
        default = "a smoothing prior (a random walk of the log rate, with rare large jumps)"
    groups: dict[str, list[str]] = {}
    for name in RATE_NAMES:
        given = getattr(prior, PRIOR_SETTINGS[name].name)
        text = default if given is None else _given_prior(given)
        groups.setdefault(text, []).append(rate_word(fit, name))
    clauses = (
        f"{text} for {'each rate' if len(names) == len(RATES) else ' and '.join(names)}"
        for text, names in groups.items()
    )
    variation = "All species shared one fossilisation rate."
    if prior.fossil_variation != 0:
        variation = (
            "Fossilisation rates varied lognormally among species, with "
            f"{_given_prior(prior.fossil_variation)} for the standard deviation of "
            "their logarithms."
        )
    return f"We used {', and '.join(clauses)}. {variation}"


def _remedies(fit: FBDRangeEstimator) -> Iterator[str]:
    """What the model allows for that the published one does not."""
    prior = fit.prior_
    if prior.bin_effort:
        yield "Each dating bin had its own effort of collecting, under a shared prior."
    if "fauna_share" in fit.posterior_:
        yield "Each species belonged to one of two faunas, with their own efforts in each bin."
    if fit.effort_ is not None:
        yield "The fossilisation rate was multiplied by a given curve of effort."
    if prior.patchiness != 0:
        yield (
            "A species' count in a bin was negative binomial, with "
            f"{_given_prior(prior.patchiness)} for the coefficient of variation of its mean."
        )
    if "last_patchiness" in fit.posterior_:
        yield "That coefficient was estimated apart for the youngest bins."
    if prior.hat != 0:
        yield (
            "Finds over a life followed a mixture of a flat and a Beta(3, 3) density, with "
            f"{_given_prior(prior.hat)} for the weight of the latter."
        )
    if prior.stray_share != 0:
        yield (
            "A share of finds could have a wrong name or age, and fall outside the species' life, "
            f"with {_given_prior(prior.stray_share)} for that share."
        )
    if n_pulses := fit.posterior_.sizes.get("pulse"):
        ages = "one age" if n_pulses == 1 else f"each of {n_pulses} ages"
        yield (
            f"At {ages} a pulse of extinction could occur, with prior probability "
            f"{prior.pulse_chance:g}; extinction rates include the pulses."
        )
        if prior.hat != 0:
            yield "A pulse's victims were taken to die two thirds of the way through that Beta."


def _hypotheses(fit: FBDRangeEstimator) -> Iterator[str]:
    asked = fit.hypotheses_
    if asked.curves:
        yield f"The logarithms of the three rates depended linearly on {_listed(asked.curves)}."
    rivals = [f"{name} (over the draws of its own fit)" for name in asked.rivals]
    if clades := rivals + ["the clade itself"] * asked.diversity_dependence:
        yield (
            "Log speciation and extinction rates depended linearly on log(1 + N), where N is the "
            f"number of species, sampled or not, of {_listed(clades)}."
        )
    if asked.trait_names:
        yield (
            "A species' log extinction and fossilisation rates depended linearly on "
            f"{_listed(asked.trait_names)}."
        )
    if asked.predictors:
        yield (
            f"Each effect had a normal prior with mean 0 and standard deviation {EFFECT_SD:g} per "
            "standard deviation of its predictor, and was added to the rates' own variation."
        )
    if asked.age_dependence:
        yield (
            "Lives were Weibull, with a lognormal prior for the shape (median 1, log standard "
            f"deviation {LIFETIME_SHAPE_SD:g}); the extinction rate is one over the mean life."
        )
    if asked:
        yield "Bayes factors are Savage–Dickey density ratios."


def _shifts(fit: FBDRangeEstimator) -> str:
    if "shifts" not in fit.questions_ or fit.shifts().empty:
        return ""
    return (
        "A shift is a change in a rate between nearby intervals by a factor of 1.2 or more, with a "
        "posterior probability of at least 0.95."
    )


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _given_prior(given: object) -> str:
    kind = "the prior scipy.stats." if is_distribution(given) else "the fixed value "
    return kind + as_code(given)


def simulated_fossils() -> str:
    return (
        "We simulated a fossil record under the fossilized birth–death process with budding "
        f"speciation (Stadler 2010; Stadler et al. 2018), using {PACKAGE} {__version__}."
    )
