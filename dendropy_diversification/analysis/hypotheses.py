"""The models that a comparison fits, by names such as "clads2+trend" or "traits+age"."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.clads.priors import FIXED_BY_MODEL
from dendropy_diversification.errors import InputError, check_choice
from dendropy_diversification.fbd.estimator import FBDRangeEstimator
from dendropy_diversification.inference.estimator import BayesianEstimator

RANGE_PARTS = ("covariates", "rivals", "traits", "diversity", "age")
_WITHOUT_FILES = ("diversity", "age")
_PARTS = ("jumps", "trend", "covariates")
_USUAL = ("clads2", "clads0", "birth_death", "yule")
_WITH_FOSSILS = ("clads2", "clads1", "birth_death")
# A slowdown can pass for the effect of any trending curve, so a curve must also beat a trend.
_FOR_COVARIATES = ("clads2", "clads2+trend", "clads2+covariates", "clads2+trend+covariates")


class Hypothesis(NamedTuple):
    """What sets one model apart: in the estimator's settings, and in the arguments of its fit."""

    settings: dict[str, Any]
    facts: dict[str, Any]


def hypotheses(models: Sequence[str] | None, facts: Mapping[str, Any]) -> dict[str, Hypothesis]:
    """By name. `facts` are for ``fit``; only the models that name them get the covariates."""
    has_covariates = facts.get("covariates") is not None
    if models is None:
        usual = _WITH_FOSSILS if facts.get("fossil_tips") else _USUAL
        models = _FOR_COVARIATES if has_covariates else usual
    found = {}
    for given in [models] if isinstance(models, str) else models:
        model, *parts = (part.strip() for part in str(given).split("+"))
        check_choice("models", model, FIXED_BY_MODEL)
        for part in parts:
            check_choice("models", part, _PARTS)
        settings = {"model": model} | {part: True for part in _PARTS[:2] if part in parts}
        own = dict(facts) if "covariates" in parts else {**facts, "covariates": None}
        if "covariates" in parts and not has_covariates:
            raise InputError(f"The model {given!r} needs covariates.")
        found["+".join([model, *(p for p in _PARTS if p in parts)])] = Hypothesis(settings, own)
    if has_covariates and not any(name.endswith("covariates") for name in found):
        raise InputError("No model uses the covariates. Name one such as 'clads2+covariates'.")
    return found


def range_hypotheses(models: Sequence[str], asked: Collection[str]) -> dict[str, list[str]]:
    """The parts of each range model, by name. `asked` are the parts that the user has supplied."""
    if not models:
        usual = list(asked or _WITHOUT_FILES)
        models = ["none", *usual, "+".join(usual)]
    found = {}
    for given in models:
        parts = [part.strip() for part in given.split("+")]
        for part in parts:
            check_choice("models", part, ("none", *RANGE_PARTS))
            if part not in ("none", *_WITHOUT_FILES, *asked):
                raise InputError(f"The model {given!r} needs {part}, but none were given.")
        found[range_name(parts)] = [part for part in RANGE_PARTS if part in parts]
    for part in asked:
        if not any(part in parts for parts in found.values()):
            raise InputError(f"No model uses the {part}. Name one such as models={part!r}.")
    # The fullest first, so that a faulty curve or table is refused before any long fit.
    return dict(sorted(found.items(), key=lambda model: -len(model[1])))


def range_name(parts: Collection[str]) -> str:
    return "+".join(part for part in RANGE_PARTS if part in parts) or "none"


def name_of(fit: BayesianEstimator) -> str:
    """The name that `hypotheses` or `range_hypotheses` gives a fit's model."""
    if isinstance(fit, FBDRangeEstimator):
        own = fit.hypotheses_
        used = own.curves, own.rivals, own.trait_names, own.diversity_dependence, own.age_dependence
        return range_name(list(compress(RANGE_PARTS, used)))
    if not isinstance(fit, ClaDSEstimator):
        return type(fit).__name__
    has_curves = len(fit.predictors_) > fit.settings_["trend"]
    has = (fit.settings_["jumps"], fit.settings_["trend"], has_curves)
    parts = (part for part, is_there in zip(_PARTS, has, strict=True) if is_there)
    return "+".join([fit.settings_["model"], *parts])
