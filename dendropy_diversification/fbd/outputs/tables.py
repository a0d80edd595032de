"""A posterior as tables of rates and taxa, and the prior to set it against."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.hypotheses import LIFETIME_SHAPE_SD
from dendropy_diversification.fbd.model import Model, RangeModel
from dendropy_diversification.fbd.outputs.classical import classical_rates
from dendropy_diversification.fbd.outputs.estimates import estimates
from dendropy_diversification.fbd.parameters import (
    INTERVAL_VARIABLES,
    RATE_NAMES,
    RATES,
    with_derived,
)
from dendropy_diversification.inference.distributions import is_distribution
from dendropy_diversification.inference.summaries import scalars

REPEATS_PRIOR = "repeats the prior"
FROM_NEIGHBOURS = "repeats the prior: set by its neighbours"
_HANDFUL = 5
_OF_FINDS = ("fossil_variation", "patchiness", "hat", "stray_share")


def prior_draws(model: Model, size: int, rng: np.random.Generator) -> xr.Dataset:
    prior, names = model.prior, model.intervals.names
    draws: dict[str, tuple] = {}
    for name, variable, field in zip(RATES, RATE_NAMES, model.fields, strict=True):
        rates = priors.draw_rates(prior, model.smoothing, name, size, field.tied, rng)
        draws[variable] = (("draw", "interval"), rates @ model.averaging.T)
    if "origin" in model.parameters:
        draws["origin"] = ("draw", rng.uniform(0, model.top, size))
    if "kappa" in model.parameters:
        draws["kappa"] = ("draw", priors.draw_scalar(prior.kappa, size, rng))
    for name in (each for each in _OF_FINDS if each in model.parameters):
        draws[name] = ("draw", priors.draw_bounded(prior, name, size, rng))
    if "lifetime_shape" in model.parameters:
        draws["lifetime_shape"] = ("draw", rng.lognormal(0, LIFETIME_SHAPE_SD, size))
    return with_derived(xr.Dataset(draws, {"interval": names}))


def as_columns(draws: xr.Dataset, names: Iterable[str]) -> pd.DataFrame:
    """`prior_draws`, with a column for each row of the summary."""
    one_chain = draws.expand_dims("chain")
    return pd.DataFrame({label: values[0] for _, label, values in scalars(one_chain, names)})


def uninformed(model: Model, posterior: xr.Dataset, prior: xr.Dataset) -> dict[str, np.ndarray]:
    """For each rate and interval, a note if the data say next to nothing about it."""
    notes = {}
    # So few finds move a rate off its prior by their mere presence, without narrowing it.
    is_tiny = isinstance(model, RangeModel) and model.taxa["n_finds"].sum() <= _HANDFUL
    for name, variable in zip(RATES, RATE_NAMES, strict=True):
        given = getattr(model.prior, name)
        note = np.full(len(model.intervals.names), "", dtype=object)
        pooled = posterior[variable].to_numpy().reshape(-1, len(note))
        if given is None and is_tiny:
            note[_hardly_narrower(pooled, prior[variable].to_numpy())] = REPEATS_PRIOR
        if given is None and len(note) > 1:
            events = posterior[variable] * posterior["lineage_time"]
            note[events.median(("chain", "draw")).to_numpy() < 1] = FROM_NEIGHBOURS
        if given is None or is_distribution(given):
            note[_alike(pooled, prior[variable].to_numpy().ravel())] = REPEATS_PRIOR
        notes[variable] = note
    for name in (each for each in (*_OF_FINDS, "lifetime_shape") if each in posterior):
        if name in prior and np.ptp(prior[name].to_numpy()):
            alike = _alike(posterior[name].to_numpy().reshape(-1, 1), prior[name].to_numpy())
            notes[name] = np.where(alike, REPEATS_PRIOR, "")
    return notes


def _alike(posterior: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Whether each column's distribution function stays within 0.15 of the prior's."""
    levels = np.linspace(0.05, 0.95, 19)
    reached = np.searchsorted(np.sort(prior), np.quantile(posterior, levels, axis=0)) / len(prior)
    return np.abs(reached - levels[:, None]).max(axis=0) < 0.15


def _hardly_narrower(posterior: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Whether a rate under the default prior has learned no more than a single event teaches."""
    after, before = np.log(posterior), np.log(prior)
    near = np.abs(after.mean(axis=0) - before.mean()) < before.std()
    return near & (after.std(axis=0) > 0.6 * before.std())


def rate_table(model: Model, posterior: xr.Dataset, notes: dict[str, np.ndarray]) -> pd.DataFrame:
    columns = {name: posterior[f"interval_{name}"].to_numpy() for name in ("max_age", "min_age")}
    for name in INTERVAL_VARIABLES:
        columns |= estimates(posterior[name], name)
    table = pd.DataFrame(columns, pd.Index(model.intervals.names, name="interval"))
    if isinstance(model, RangeModel):
        bounds = np.r_[model.window.end, columns["max_age"][::-1]]
        unknown = model.taxa.index[model.unknown]
        classical = classical_rates(model.rows, bounds, model.sampling == "ranges", unknown)
        table = table.join(classical.set_axis(table.index))
    table["repeats_prior"] = [
        ", ".join(name for name in RATE_NAMES if notes[name][row]) for row in range(len(table))
    ]
    return table


def taxon_table(model: RangeModel, posterior: xr.Dataset, status: pd.Series) -> pd.DataFrame:
    alive = posterior["extinction_age"] <= posterior["extinction_age"].dtype.type(model.window.end)
    attachment, extinction, origination = (
        estimates(posterior[name], name) if name in posterior else {}  # as in the first format
        for name in ("attachment_age", "extinction_age", "origination_age")
    )
    return model.taxa.assign(
        extant=status,
        **attachment,
        **extinction,
        survival_probability=alive.mean(("chain", "draw")).to_numpy(),
        **origination,
    )
