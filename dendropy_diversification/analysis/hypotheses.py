"""The ClaDS models that a comparison fits to one tree, by names such as "clads2+trend"."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.clads.priors import FIXED_BY_MODEL
from dendropy_diversification.errors import InputError, check_choice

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


def name_of(fit: ClaDSEstimator) -> str:
    """The name that `hypotheses` gives a fit's model."""
    has_curves = len(fit.predictors_) > fit.settings_["trend"]
    has = (fit.settings_["jumps"], fit.settings_["trend"], has_curves)
    parts = (part for part, is_there in zip(_PARTS, has, strict=True) if is_there)
    return "+".join([fit.settings_["model"], *parts])
