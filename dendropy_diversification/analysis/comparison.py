"""Bayes factors between models of the same data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from sklearn.utils.validation import check_is_fitted

from dendropy_diversification.analysis.hypotheses import hypotheses, name_of
from dendropy_diversification.clads.estimator import ClaDSEstimator
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.estimator import BayesianEstimator
from dendropy_diversification.inference.runtime.streams import resolve_seed
from dendropy_diversification.trees.io.reading import as_flat

_FACTS = ("fossil_tips", "end_age", "covariates")


def compare(
    *subjects: Any,
    sampling_fraction: Any = None,
    models: Sequence[str] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Rank models of the same data by their evidence.

    Parameters
    ----------
    *subjects
        A tree, to which each of `models` is fitted; or fitted estimators of either kind, singly,
        in a list or in a mapping by name.
    sampling_fraction, models, **settings
        For a tree: its sampling fraction (by default 1), the models, and further `ClaDSEstimator`
        settings, or ``fossil_tips``, ``end_age`` and ``covariates`` as for its ``fit``. A model
        may have parts added, as in "clads2+jumps" or "clads1+trend+covariates". By default they are
        "clads2", "clads0", "birth_death" and "yule"; with fossil tips, the three that have
        extinction; and with covariates, "clads2" with and without them and a trend.

    Returns
    -------
    pandas.DataFrame
        Best first: ``log_evidence`` and its standard ``error``, the natural ``log_bayes_factor``
        against the best, the ``probability`` if the models were equally likely, and ``converged``.

    Examples
    --------
    >>> tree = dd.datasets.load_tree()
    >>> table = dd.compare(tree, sampling_fraction=0.8, models=["yule", "clads0"], random_state=1)
    >>> table.index[0]
    'clads0'
    """
    given = subjects[0] if len(subjects) == 1 else subjects
    if isinstance(given, BayesianEstimator):
        given = [given]
    if isinstance(given, Mapping | list | tuple):
        facts = {"sampling_fraction": sampling_fraction, "models": models}
        if unused := [*settings, *(name for name, value in facts.items() if value is not None)]:
            raise InputError(f"Fitted estimators take no settings, such as {unused[0]}.")
        fits = _named(given)
    else:
        tree = as_flat(given)
        # One seed for all, so that any polytomies are resolved alike.
        settings["random_state"] = resolve_seed(settings.get("random_state"))
        fits = {}
        facts = {name: settings.pop(name) for name in _FACTS if name in settings}
        planned = hypotheses(models, facts)
        _check_settings(settings, len(planned))
        for name, (own, own_facts) in planned.items():
            fits[name] = ClaDSEstimator(**settings, **own).fit(tree, sampling_fraction, **own_facts)
            _check_comparable(fits)  # at once, not after every fit has run
    _check_comparable(fits)
    evidence = np.array([fit.log_evidence_ for fit in fits.values()])
    columns = {
        "log_evidence": evidence,
        "error": [fit.log_evidence_error_ for fit in fits.values()],
        "log_bayes_factor": evidence - evidence.max(),
        "probability": scipy.special.softmax(evidence),
        "converged": [fit.converged_ for fit in fits.values()],
    }
    table = pd.DataFrame(columns, index=pd.Index(fits, name="model"))
    table.attrs["estimator"] = type(next(iter(fits.values()))).__name__
    return table.sort_values("log_evidence", ascending=False)


def _check_settings(settings: Mapping[str, Any], n_models: int) -> None:
    if "model" in settings:
        raise InputError("compare takes models=[...], not model.")
    for part in {"jumps", "trend"} & settings.keys():
        raise InputError(f"compare takes {part} in a model's name: models=['clads2+{part}', ...].")
    if n_models > 1 and settings.get("checkpoint") is not None:
        raise InputError("A checkpoint holds one fit. Fit each model with its own, then compare.")


def _named(fits: Mapping[str, Any] | Sequence[Any]) -> dict[str, BayesianEstimator]:
    for fit in fits.values() if isinstance(fits, Mapping) else fits:
        if not isinstance(fit, BayesianEstimator):
            raise InputError(f"compare takes one tree or fitted estimators, not {fit!r}.")
        check_is_fitted(fit)
    if isinstance(fits, Mapping):
        return dict(fits)
    names = [name_of(fit) for fit in fits]
    if len(set(names)) < len(names):
        names = [f"{name} ({place})" for place, name in enumerate(names, 1)]
    return dict(zip(names, fits, strict=True))


def _check_comparable(fits: Mapping[str, BayesianEstimator]) -> None:
    if not fits:
        raise InputError("There are no models to compare.")
    first = next(iter(fits.values()))
    for name, fit in fits.items():
        if reason := fit.why_incomparable(first):
            raise InputError(f"{name} {reason}.")
