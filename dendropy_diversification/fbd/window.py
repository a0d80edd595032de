"""The stretch of time that a record covers, and what is known at its young end."""

from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_count, name_some
from dendropy_diversification.fbd.limits import Age, Limits, find_limits, is_auto, is_inside
from dendropy_diversification.fossils.record import FossilRecord


class Window(NamedTuple):
    """`start` is None for a clade followed from its origin.

    `rho` is the chance that a living species without fossils is listed, and `rho_fossil` that a
    living species with fossils is known to be alive. Before the present they are above 0 only for a
    clade that is known to have died out by `end`.
    """

    start: float | None
    end: float
    rho: float
    rho_fossil: float


def sampling_chances(extant_sampling: float | str) -> tuple[float, float]:
    """ρ and ρ_fossil for any setting but "auto"."""
    if isinstance(extant_sampling, str) and extant_sampling == "with_fossils":
        return 0.0, 1.0
    if isinstance(extant_sampling, Real) and 0 <= float(extant_sampling) <= 1:
        return float(extant_sampling), float(extant_sampling)
    raise InputError(
        f"extant_sampling={extant_sampling!r} must be a probability, 'with_fossils' or 'auto'."
    )


def choose_window(
    record: FossilRecord,
    extant_sampling: float | str,
    start_age: Age,
    end_age: Age,
    argument: str = "extant_sampling",
    n_unlisted: int = 0,
) -> tuple[Window, Limits]:
    """Resolve the arguments of ``fit``. The limits' notes say what was assumed.

    `argument` is the one from which `extant_sampling` comes. `n_unlisted` is from `with_census`.
    """
    has_status = "extant" in record.occurrences
    chances = None if is_auto(extant_sampling) else sampling_chances(extant_sampling)
    limits = find_limits(record, start_age, end_age, n_unlisted)
    start, end, notes = limits.start, limits.end, limits.notes
    if start is not None and start <= end:
        raise InputError(
            f"The window from {start:g} to {end:g} has no length. Give the ages between which "
            "fossils were looked for, as start_age (the older) and end_age."
        )
    if is_auto(start_age) or is_auto(end_age):
        since = "the clade's origin" if start is None else f"{start:g}"
        notes.append(
            f"The record was taken to cover the time from {since} to {end:g}. "
            "Set start_age and end_age if the search had other limits."
        )

    if chances is None:
        rho, rho_fossil = 0.0, float(has_status)
        if end == 0 and not has_status:
            notes.append("The record does not say which taxa are alive, so any of them may be.")
    else:
        rho, rho_fossil = chances
        if end > 0 and rho_fossil > 0 and not limits.is_extinct:
            raise InputError(
                f"{argument} speaks of the present, but the window ends at {end:g}. Give "
                "end_age=0 if all later time was searched for fossils too. Otherwise leave "
                f"{argument} out: any taxon may then outlive the window."
            )
        if rho_fossil > 0 and not has_status:
            notes.append("The record gives no status, so no taxon counts as seen alive.")
    if end > 0 and rho_fossil > 0 and not limits.is_extinct:
        rho_fossil = 0.0
        notes.append(
            f"The window ends at {end:g}, so the taxa's status was not used: any taxon may "
            "outlive it. Set end_age=0 if all later time was searched too."
        )
    return Window(start, end, rho, rho_fossil), limits


def with_census(
    record: FossilRecord, n_living: int, extant_sampling: float | str
) -> tuple[FossilRecord, int]:
    """The record with every status settled, and how many of the `n_living` it does not list."""
    n_living = check_count("n_living", n_living, minimum=0)
    if not is_auto(extant_sampling):
        raise InputError("n_living already says how many species live: leave extant_sampling out.")
    status = taxon_status(record)
    n_listed = int(status.sum())
    if n_living < n_listed:
        raise InputError(
            f"n_living={n_living:,}, but the record marks {n_listed:,} taxa as living."
        )
    is_list = n_listed > 0 and is_list_of_living(record, 1.0)
    if status.hasnans and n_living > n_listed and not is_list:
        unknown = status.index[status.isna()]
        raise InputError(
            "n_living needs to know which of the record's taxa are among the living, but the "
            f"status of {len(unknown):,} is unknown: {name_some(unknown)}. "
            "Read the table with extant=, the list of the living, or with unmarked='extinct'."
        )
    rows = record.occurrences
    settled = replace(
        record, occurrences=rows.assign(extant=rows["taxon"].map(status.fillna(False)))
    )
    return settled, n_living - n_listed


def taxon_status(record: FossilRecord) -> pd.Series:
    """By taxon, as the record gives it: True for living, False for extinct and NA for unknown."""
    firsts = record.occurrences.drop_duplicates("taxon").set_index("taxon")
    return pd.Series(firsts.get("extant", pd.NA), firsts.index, "boolean")


def is_list_of_living(record: FossilRecord, extant_sampling: float | str) -> bool:
    """Whether `extant_sampling` says how complete a record's list of living taxa is.

    It does if the record marks no taxon extinct. The others are then known not to be listed.
    """
    status = record.occurrences.get("extant")
    return not is_auto(extant_sampling) and (status is None or bool(status.all()))


def unknown_status(
    record: FossilRecord, extant_sampling: float | str, window: Window, taxa: pd.Index
) -> tuple[np.ndarray, list[str]]:
    """Mark the `taxa` that the model leaves free to be alive, while it uses others' status."""
    if window.rho_fossil == 0 or "extant" not in record.occurrences:
        return np.zeros(len(taxa), bool), []
    unknown = taxon_status(record)[taxa].isna().to_numpy()
    if not unknown.any():
        return unknown, []
    if is_list_of_living(record, extant_sampling):
        return np.zeros(len(taxa), bool), [
            f"Taxa without a status ({unknown.sum():,}) count as not seen alive, since "
            "extant_sampling says how complete the record's list of living taxa is."
        ]
    return unknown, [
        f"Taxa of unknown status ({unknown.sum():,}) may be alive or extinct. If they are all "
        "extinct, mark them so."
    ]


def survival_factors(window: Window, taxa: pd.DataFrame, unknown: np.ndarray) -> np.ndarray:
    """The chance of each taxon's status, were it alive at the window's end.

    An unknown status is the sum over being seen alive and not, which is 1.
    """
    seen = np.where(taxa["n_finds"] > 0, window.rho_fossil, window.rho)
    return np.where(taxa["extant"], seen, np.where(unknown, 1.0, 1 - window.rho_fossil))


def cut(rows: pd.DataFrame, sampling: str, window: Window) -> tuple[pd.DataFrame, list[str]]:
    """The rows that the model sees, clipped to the window, under their numbers in the record.

    Here ``extant`` is always a column, and is True only for a taxon that counts as seen alive.
    """
    rows = rows.copy()
    rows["extant"] = rows["extant"].fillna(False).astype(bool) if "extant" in rows else False
    top = float("inf") if window.start is None else window.start
    young, old = rows["min_age"], rows["max_age"]
    inside = is_inside(rows, top, window.end)
    if sampling == "ranges":
        _refuse_cut_ranges(rows, inside, window)

    notes = []
    if n_outside := int((~inside & (old > 0)).sum()):
        notes.append(f"Fossils outside the window were left out: {n_outside:,}.")
    if n_clipped := int((inside & ((young < window.end) | (old > top))).sum()):
        notes.append(f"Fossils whose age bounds were clipped to the window: {n_clipped:,}.")
    if not inside.any():
        raise InputError(
            f"No fossil lies between start_age={top:g} and end_age={window.end:g}. "
            f"The record runs from {old.max():g} to {young.min():g}."
        )
    if window.end == 0 and window.rho_fossil == 0 and rows["extant"].any():
        notes.append("With extant_sampling=0 the taxa's status was not used.")

    only_living = rows["extant"] & ~rows["taxon"].isin(rows["taxon"][inside].unique())
    only_living &= ~rows["taxon"].duplicated()
    if window.rho == 0 and only_living.any():
        notes.append(
            f"Living taxa without fossils were left out ({only_living.sum():,}). To use them, give "
            "extant_sampling, the share of living species that the record lists."
        )
    rows[["min_age", "max_age"]] = rows[["min_age", "max_age"]].clip(window.end, top)
    rows.loc[only_living, ["min_age", "max_age"]] = 0.0
    rows["extant"] &= window.rho_fossil > 0
    return rows[inside | (only_living & (window.rho > 0))], notes


def _refuse_cut_ranges(rows: pd.DataFrame, inside: pd.Series, window: Window) -> None:
    """A cut range has lost its first or last fossil within the window, which the model needs."""
    younger = ~inside & (rows["max_age"] <= window.end)
    sides = pd.DataFrame(
        {
            "inside": inside,
            "older": ~inside & ~younger,
            "younger": younger | rows["extant"],
        }
    ).groupby(rows["taxon"].to_numpy(), sort=False)
    found = sides.any()
    crossing = found["older"] & (found["inside"] | found["younger"])
    if window.rho_fossil == 0:
        crossing |= found["younger"] & found["inside"]
    if crossing.any():
        raise InputError(
            f"The ranges of {name_some(found.index[crossing])} run out of the window, or reach a "
            "present that counts as unsampled, so their first or last fossils within it are "
            "unknown. Fit the whole record, with interval boundaries at the ages of interest."
        )
