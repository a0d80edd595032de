"""From ``covariates=``, ``traits=`` and ``effort=`` to the model's hypotheses and effort.

They are read before the window is known, and are then part of a fit's data.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy.stats

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.fbd import rivals
from dendropy_diversification.fbd.hypotheses import Hypotheses, Rival
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.inference.estimator import BayesianEstimator
from dendropy_diversification.inference.runtime.checkpoints import KEPT, State, as_array, from_array
from dendropy_diversification.io.curves import (
    Curve,
    Source,
    curves_from_arrays,
    curves_to_arrays,
    read_curves,
)
from dendropy_diversification.trees.io.tip_tables import TipTableGiven
from dendropy_diversification.trees.io.traits import match_traits

_One: TypeAlias = Source | BayesianEstimator
Covariates: TypeAlias = _One | Mapping[str, _One] | Sequence[_One | Mapping[str, _One]]

MAX_PREDICTORS = 30
_MOST_SKEW = 3.0
_NOTES = f"{KEPT}.predictors.notes"


@dataclass(frozen=True, eq=False)
class Predictors:
    """`traits` is by taxon of the record, with floats or categories."""

    curves: dict[str, Curve] = field(default_factory=dict)
    rivals: dict[str, Rival] = field(default_factory=dict)
    traits: pd.DataFrame | None = None
    effort: Curve | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        record: FossilRecord,
        covariates: Covariates | None = None,
        traits: "TipTableGiven | None" = None,
        effort: Source | None = None,
    ) -> Self:
        fits: dict[str, BayesianEstimator] = {}
        curves = read_curves(_without_fits(covariates, fits), record.unit)
        notes = [
            f"The fit of the rival clade {name!r} has not converged, so its effect is unreliable."
            for name, fit in fits.items()
            if not getattr(fit, "converged_", True)
        ]
        table = None
        if traits is not None:
            try:
                table, unmatched = record_traits(traits, record)
            except InputError as error:  # fit has no arguments for reading the table
                remedy = "give a DataFrame in which the column is categorical."
                raise InputError(re.sub(r"pass discrete=.*", remedy, str(error))) from None
            if unmatched:
                notes.append(
                    f"Names in the table of traits that match no taxon ({len(unmatched):,}): "
                    f"{name_some(unmatched, 10)}."
                )
        return cls(
            curves,
            {name: rivals.from_fit(name, fit, record) for name, fit in fits.items()},
            table,
            None if effort is None else read_curves({"effort": effort}, record.unit)["effort"],
            notes,
        )

    def to_arrays(self) -> State:
        """No arrays for what was not given, so that other fits' checkpoints do not change."""
        arrays = curves_to_arrays(self.curves) | rivals.to_arrays(self.rivals)
        arrays |= curves_to_arrays({"effort": self.effort} if self.effort else {}, "effort")
        if self.traits is not None:
            states = {name: _states(values) for name, values in self.traits.items()}
            codes = [
                values.cat.codes if states[name] is not None else values
                for name, values in self.traits.items()
            ]
            arrays |= {"traits.states": as_array(states), "traits.values": np.ravel(codes) * 1.0}
        return arrays | ({_NOTES: as_array(self.notes)} if self.notes else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], record: FossilRecord) -> Self:
        table = None
        if "traits.states" in arrays:
            states = from_array(arrays["traits.states"])
            columns = zip(
                states.items(), np.split(arrays["traits.values"], len(states)), strict=True
            )
            table = pd.DataFrame(
                {
                    name: values
                    if own is None
                    else pd.Categorical.from_codes(values.astype(int), own)
                    for (name, own), values in columns
                },
                _taxa(record),
            )
        effort = curves_from_arrays(arrays, "effort").get("effort")
        notes = from_array(arrays[_NOTES]) if _NOTES in arrays else []
        return cls(curves_from_arrays(arrays), rivals.from_arrays(arrays), table, effort, notes)

    @property
    def given(self) -> list[str]:
        """The arguments of ``fit`` that were given."""
        has = {
            "covariates": bool(self.curves or self.rivals),
            "traits": self.traits is not None,
            "effort": self.effort is not None,
        }
        return [name for name, is_given in has.items() if is_given]

    def hypotheses(
        self, settings: dict[str, Any], taxa: pd.Index, needed: tuple[float, float], end: float
    ) -> tuple[Hypotheses, list[str]]:
        """Curves must cover the ages `needed`, old and young, and are level from there to `end`."""
        for curve in self.curves.values():
            curve.check_covers(*needed)
            mean, sd = curve.mean_and_sd(*needed)
            if sd <= 1e-9 * abs(mean):
                raise InputError(
                    f"The covariate {curve.name!r} does not vary between {needed[0]:g} and "
                    f"{needed[1]:g}, so it can have no effect. Leave it out."
                )
        covering = {name: rivals.over(name, one, *needed, end) for name, one in self.rivals.items()}
        columns, notes = ({}, []) if self.traits is None else _coded(self.traits.loc[taxa])
        found = Hypotheses(
            self.curves,
            covering,
            bool(settings["diversity_dependence"]),
            list(columns),
            np.array([*columns.values()], float).reshape(len(columns), len(taxa)).T.copy(),
            bool(settings["age_dependence"]),
        )
        names = pd.Index(found.predictors)
        if names.has_duplicates:
            twice = name_some(map(repr, names[names.duplicated()]))
            raise InputError(f"Two predictors are called {twice}. Give each its own name.")
        if len(names) > MAX_PREDICTORS:
            raise InputError(
                f"There are {len(names):,} predictors ({name_some(names, 12)}); the limit is "
                f"{MAX_PREDICTORS}. Each state of a discrete trait but its commonest is one. Keep "
                "only the columns that you mean to test, and merge rare states."
            )
        return found, self.notes + notes

    def relative_effort(self, rows: pd.DataFrame, needed: tuple[float, float]) -> Curve | None:
        """The effort, scaled to a mean of 1."""
        if (effort := self.effort) is None:
            return None
        effort.check_covers(*needed)
        if effort.values.min() < 0:
            raise InputError(
                f"effort is a factor on the fossil rate, but falls to {effort.values.min():g}. "
                "Give amounts, not logs or z-scores; those go in covariates."
            )
        finds = rows[rows["max_age"] > 0]
        means = effort.averages(finds[["min_age", "max_age"]].to_numpy().ravel())[::2]
        if len(unsought := finds[means <= 1e-12 * effort.values.max()]):
            ages = name_some(f"{age:g}" for age in unsought["max_age"].unique())
            raise InputError(
                f"effort is 0 where fossils were found ({len(unsought):,}), at ages such as "
                f"{ages}. Check its ages and their unit."
            )
        return Curve(effort.name, effort.ages, effort.values / effort.mean_and_sd(*needed)[0])


def record_traits(
    source: "TipTableGiven",
    record: FossilRecord,
    columns: Sequence[str] | None = None,
    discrete: Sequence[str] = (),
    encoding: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The traits by taxon, as `read_traits` gives them by tip, and the table's other names."""
    taxa = _taxa(record)
    traits, others = match_traits(
        source, taxa, "the record's taxa", columns, discrete, None, encoding
    )
    return pd.DataFrame(traits, pd.Index(taxa, name="taxon")), others


def _taxa(record: FossilRecord) -> list[str]:
    return record.occurrences["taxon"].unique().tolist()


def _states(values: pd.Series) -> list[str] | None:
    return values.cat.categories.tolist() if values.dtype == "category" else None


def _without_fits(covariates: Any, fits: dict[str, BayesianEstimator]) -> Any:
    """Move the fits among `covariates` into `fits`, by name."""
    if isinstance(covariates, BayesianEstimator):
        covariates = {"rival": covariates}
    if isinstance(covariates, Mapping):
        own = {name: one for name, one in covariates.items() if isinstance(one, BayesianEstimator)}
        for name, fit in own.items():
            if not isinstance(name, str) or not name.strip() or name in fits:
                raise InputError("Give each rival clade its own name: covariates={'cats': fit}.")
            fits[name] = fit
        return {name: one for name, one in covariates.items() if name not in own}
    if isinstance(covariates, list | tuple):
        return [_without_fits(each, fits) for each in covariates]
    return covariates


def _coded(traits: pd.DataFrame) -> tuple[dict[str, np.ndarray], list[str]]:
    """A column of numbers for each predictor, by name, and notes."""
    notes = []
    varies = traits.nunique() > 1
    if not varies.any():
        raise InputError(
            f"No trait varies among the taxa in the window: {name_some(traits.columns)}. "
            f"{traits.notna().any(axis=1).sum():,} of the {len(traits):,} have a value."
        )
    if not varies.all():
        same = name_some(traits.columns[~varies])
        notes.append(f"Traits that do not vary among the taxa were left out: {same}.")
    traits = traits.loc[:, varies]
    if len(lacking := traits.index[traits.isna().all(axis=1)]):
        notes.append(
            f"Taxa without any trait ({len(lacking):,} of {len(traits):,}) stay in the fit, with "
            f"values unknown: {name_some(lacking, 10)}."
        )
    columns: dict[str, np.ndarray] = {}
    for name, values in traits.items():
        if values.dtype != "category":
            columns[str(name)] = values.to_numpy(float)
            if values.min() > 0 and scipy.stats.skew(values.dropna()) > _MOST_SKEW:
                notes.append(f"A few large values of {name} decide its effect. Try its log.")
            continue
        counts = values.value_counts(sort=False)
        for state in counts.index[counts > 0].drop(counts.idxmax()):
            columns[f"{name}: {state}"] = np.where(values.isna(), np.nan, values == state)
        notes.append(f"The effects of {name} are against its commonest state, {counts.idxmax()}.")
    return columns, notes
