"""Another fit's diversity, with its uncertainty, as a curve through time."""

from collections.abc import Mapping

import numpy as np

from dendropy_diversification.errors import InputError
from dendropy_diversification.fbd.hypotheses import Rival
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.inference.estimator import BayesianEstimator
from dendropy_diversification.inference.runtime.checkpoints import State, as_array, from_array
from dendropy_diversification.io.curves import SHORTFALL
from dendropy_diversification.io.units import convert_ages

_MOST_DRAWS = 200
# A clade with no more than these shares of its peak has just begun, and has all but gone.
_BEGINNING, _GONE = 0.1, 0.02
_FOUNDERS = 3


def from_fit(name: str, fit: BayesianEstimator, record: FossilRecord) -> Rival:
    """In the record's unit. An end at which the clade begins or dies out gains a column of 0."""
    if not hasattr(fit, "window_") or "speciation_rate" not in fit.posterior_:
        raise InputError(f"The rival clade {name!r} must be a fitted FBDRangeEstimator.")
    own = getattr(fit, "record_", None)
    if own is not None and own.occurrences.equals(record.occurrences):
        raise InputError(
            f"The rival clade {name!r} is this record itself. For a clade's own diversity, give "
            "diversity_dependence=True."
        )
    posterior = fit.posterior_
    ages = posterior["age"].to_numpy()
    counts = posterior["n_lineages"].to_numpy().reshape(-1, len(ages)).astype(float)
    usual = np.median(counts, axis=0)
    kept = np.unique(np.linspace(0, len(counts) - 1, _MOST_DRAWS).astype(int))
    log_diversity, step = np.log1p(counts[kept]), ages[0] - ages[1]
    if "origin" in posterior or usual[0] <= max(_FOUNDERS, _BEGINNING * usual.max()):
        if "origin" in posterior:
            before = float(posterior["origin"].median()) - ages[0]
        else:  # the time that its first lineages would take to arise from one
            before = np.log1p(usual[0]) / float(posterior["speciation_rate"][..., 0].median())
        ages = np.r_[ages[0] + max(before, step), ages]
        log_diversity = np.pad(log_diversity, ((0, 0), (1, 0)))
    is_known_extinct = fit.window_.rho_fossil > 0
    if ages[-1] > 0 and (is_known_extinct or usual[-1] <= _GONE * usual.max()):
        ages = np.r_[ages, max(ages[-1] - step, 0)]
        log_diversity = np.pad(log_diversity, ((0, 0), (0, 1)))
    unit = getattr(fit, "unit_", None) or record.unit
    return Rival(convert_ages(ages, unit, record.unit), log_diversity)


def over(name: str, rival: Rival, old: float, young: float, end: float) -> Rival:
    """The rival at least from `old` to `end`. It must be known as far as `young`."""
    ages, values = rival
    slack = SHORTFALL * (old - young)
    lacks_old = ages[0] < old - slack and values[:, 0].any()
    if lacks_old or (ages[-1] > young + slack and values[:, -1].any()):
        remedy = f"start_age={old:g}" if lacks_old else f"end_age={young:g}"
        known = ages[values.any(axis=0)]
        raise InputError(
            f"The rival clade {name!r} runs from age {known[0]:g} to {known[-1]:g}, but the data "
            f"run from {old:g} to {young:g}, and it is too diverse at that end to be taken as "
            f"absent beyond it. If its fossils were looked for there, fit it with {remedy}. "
            "Otherwise narrow this fit's window."
        )
    if not values[:, (ages <= old) & (ages >= end)].any():
        raise InputError(
            f"The rival clade {name!r} runs from age {ages[0]:g} to {ages[-1]:g}, and never meets "
            f"the data, which run from {old:g} to {young:g}."
        )
    before, after = [old] * bool(old > ages[0]), [end] * bool(end < ages[-1])
    padded = np.pad(values, ((0, 0), (len(before), len(after))), mode="edge")
    return Rival(np.r_[before, ages, after], padded)


def to_arrays(rivals: Mapping[str, Rival]) -> State:
    arrays = {"rivals.names": as_array(list(rivals))} if rivals else {}
    for at, (ages, values) in enumerate(rivals.values()):
        arrays |= {f"rivals.{at}.ages": ages, f"rivals.{at}.values": values.ravel()}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Rival]:
    rivals = {}
    for at, name in enumerate(
        from_array(arrays["rivals.names"]) if "rivals.names" in arrays else ()
    ):
        ages = arrays[f"rivals.{at}.ages"]
        rivals[name] = Rival(ages, arrays[f"rivals.{at}.values"].reshape(-1, len(ages)))
    return rivals
