"""The limits of the search for fossils: the user's, else the source's, else the finds' own."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dendropy_diversification.errors import check_number, name_some
from dendropy_diversification.fbd.extent import Edge, edges
from dendropy_diversification.fbd.priors import rough_rates
from dendropy_diversification.fbd.terms import appearances
from dendropy_diversification.fossils.record import COLUMNS, FossilRecord
from dendropy_diversification.io.units import convert_ages

Age = float | str | None

_LATE_PLEISTOCENE = 0.126  # Ma: its base on older charts, and within it on today's
_NEAR_PRESENT = 0.1  # of the record's length
_MARGIN = 2  # lifetimes of searched time without finds, beyond which more adds only cost
_FEWEST_TO_SHORTEN = 20  # finds


class Limits(NamedTuple):
    """`rows` are the record's, with the bounds that these limits change.

    `last_find` is where the finds stop, if searched time goes on well after it, and else `end`.
    Likewise `first_find` is where they begin, or infinity. Loose and stray dates move neither.
    `is_extinct` says that the clade is known to have died out by `end`.

    Time after the finds, and before them, counts as searched only if it is longer than its `slack`.
    """

    start: float | None
    end: float
    first_find: float
    last_find: float
    is_extinct: bool
    slack: tuple[float, float]
    rows: pd.DataFrame
    notes: list[str]


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def find_limits(record: FossilRecord, start_age: Age, end_age: Age, n_unlisted: int) -> Limits:
    """`n_unlisted` counts the living species that are not in the record."""
    rows = record.occurrences.filter(COLUMNS).copy()
    start = (
        start_age
        if start_age is None or is_auto(start_age)
        else check_number("start_age", start_age)
    )
    end = end_age if is_auto(end_age) else check_number("end_age", end_age)
    finds = _Finds(record, rows, *_given(record, start, end))
    if isinstance(start, str):
        start = finds.start()
    if isinstance(end, float):
        return finds.limits(start, end)
    status = rows.get("extant", pd.Series([pd.NA], dtype="boolean"))
    has_living, stated = bool(status.any() or n_unlisted), record.end_age
    if stated is None and not has_living and not status.hasnans:
        return finds.limits(start, finds.after_extinction(), is_extinct=True)
    if stated is None and not has_living:
        last = finds.trimmed(finds.last)
        return finds.limits(start, finds.to_present(last) if finds.is_recent(last) else last)
    if stated == 0 or not has_living:
        return finds.limits(start, stated or 0.0)
    if finds.is_recent(finds.last.age):
        return finds.limits(start, finds.to_present(finds.last.age))
    # Time after a download's limit was not searched, though some of its taxa live on.
    if stated and record.sampling != "ranges":
        return finds.limits(start, stated)
    # Nor was it, for all that is known, if the window goes on only to reach the living.
    return finds.limits(start, 0.0)._replace(slack=(np.inf, finds.first.slack))


def _given(record: FossilRecord, start: Age, end: Age) -> tuple[float, float]:
    """The limits that the user or the source gives, or else the widest."""
    start = record.start_age if isinstance(start, str) else start
    end = record.end_age if isinstance(end, str) else end
    return np.inf if start is None else start, end or 0.0


class _Finds:
    """The fossils between two ages. Its methods choose limits, and may change `rows` to suit."""

    def __init__(self, record: FossilRecord, rows: pd.DataFrame, start: float, end: float) -> None:
        self.record, self.rows = record, rows
        self.notes: list[str] = []
        fossils = rows[rows["max_age"] > 0]
        inside = is_inside(fossils, start, end)
        self.fossils = fossils[inside] if inside.any() else fossils
        young, old = self.fossils[["min_age", "max_age"]].to_numpy().T
        self.first, self.last = edges(young, old, are_ranges=record.sampling == "ranges")
        self.length = self.first.age - self.last.age

    def limits(self, start: float | None, end: float, is_extinct: bool = False) -> Limits:
        has_stopped = self.last.age - end > (0 if is_extinct else self.last.usual_gap)
        last_find = self.last.age if has_stopped and self.length > 0 else end
        is_late = start is None or start - self.first.age > self.first.usual_gap
        first_find = self.first.age if is_late and self.length > 0 else np.inf
        slack = self.last.slack * (not is_extinct), self.first.slack
        return Limits(start, end, first_find, last_find, is_extinct, slack, self.rows, self.notes)

    def start(self) -> float:
        stated = self.record.start_age
        if stated is None:
            return self.trimmed(self.first)
        if (
            stated - self.first.age > 2 * self.length > 0
            and len(self.fossils) >= _FEWEST_TO_SHORTEN
        ):
            start = self.trimmed(self.first) + self._margin()
            self.notes.append(
                f"The search began at {stated:g}, long before the clade's first find, so the "
                f"window opens at {start:g}."
            )
            return start
        return stated

    def after_extinction(self) -> float:
        last = self.trimmed(self.last)
        if self.is_recent(last):
            return self.to_present(last)
        self.notes.append(
            f"Every taxon is marked extinct, so the clade was taken to die out after its last "
            f"finds, at {last:g}. If the table stops there only because the study does, give "
            f"end_age={last:g}: otherwise that is read as a mass extinction."
        )
        return max(last - self._margin(), 0.0)

    def is_recent(self, age: float) -> bool:
        in_ma = convert_ages(age, self.record.unit, "Ma")
        return age == 0 or (in_ma < _LATE_PLEISTOCENE and age <= _NEAR_PRESENT * self.length)

    def to_present(self, last: float) -> float:
        """Many sources leave out the Holocene, so the youngest bins are widened over it.

        Left empty it would count as searched, and as evidence that every species died.
        """
        rows = self.rows
        youngest = (rows["min_age"] <= last) & (rows["min_age"] < rows["max_age"])
        if self.record.sampling != "presence":
            rows.loc[youngest, "min_age"] = 0.0
        self.last = self.last._replace(age=0.0)
        return 0.0

    def trimmed(self, edge: Edge) -> float:
        """The edge's age. The finds beyond it are named."""
        strays = self.fossils.iloc[edge.strays]
        if strays.empty:
            return edge.age
        named = [
            f"{taxon} at {old:g}" + f" to {young:g}" * (young < old)
            for taxon, young, old in strays[["taxon", "min_age", "max_age"]].to_numpy()
        ]
        self.notes.append(
            f"Finds that lie far from all others may be misdated, and do not set the window: "
            f"{name_some(named, 10)}. To keep them, give "
            f"{'start_age' if edge is self.first else 'end_age'}."
        )
        if self.record.sampling == "ranges":
            self._shorten_ranges(strays, edge.age)
        return edge.age

    def _shorten_ranges(self, strays: pd.DataFrame, age: float) -> None:
        """A range that runs on into the window needs an appearance at its edge."""
        rows = self.rows
        others = rows["taxon"].drop(strays.index)
        living = rows["taxon"][rows["extant"].fillna(False)] if "extant" in rows else []
        crossing = strays["taxon"].isin([*others, *living])
        rows.loc[strays.index[crossing], ["min_age", "max_age"]] = age

    def _margin(self) -> float:
        fossils = self.fossils[is_inside(self.fossils, self.first.age, self.last.age)]
        if fossils.empty or self.length <= 0:
            return self.first.age
        rate, _ = rough_rates(appearances(fossils.assign(extant=False)), self.length)
        return float(f"{max(min(_MARGIN / rate, self.length), 2 * self.last.usual_gap):.2g}")


def is_inside(rows: pd.DataFrame, start: float, end: float) -> pd.Series:
    """Mark the fossils that may lie between two ages."""
    young, old = rows["min_age"], rows["max_age"]
    is_exact = (young == old) & young.between(end, start)
    return (old > 0) & (is_exact | ((old > end) & (young < start)))
