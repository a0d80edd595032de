"""From one row for each range to a row for its first and one for its last appearance."""

import numpy as np
import pandas as pd

from dendropy_diversification.errors import name_some
from dendropy_diversification.fossils.io.columns import APPEARANCES, HIGHER_RANKS
from dendropy_diversification.fossils.io.ledger import Ledger


def is_backwards(ranges: pd.DataFrame) -> pd.Series:
    """Mark the ranges whose first appearance cannot be as old as their last."""
    wholly_younger = (ranges["first_max"] <= ranges["last_min"]) & (
        ranges["first_min"] < ranges["last_max"]
    )
    swapped = (ranges["first_min"] > ranges["first_max"]) | (
        ranges["last_min"] > ranges["last_max"]
    )
    return wholly_younger | swapped


def with_homonyms_apart(ranges: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """Count a repeated range once, and tell homonyms apart by their higher taxon or number."""
    notes = ledger.notes
    repeated = ranges.duplicated(["taxon", *APPEARANCES, *ranges.columns.intersection(["extant"])])
    if repeated.any():
        notes.append(f"Counted {repeated.sum():,} ranges once that were listed again.")
    ranges = ledger.without(ranges, repeated, "the range is listed again", merged=True)
    ranges = ranges.assign(homonym="")
    for rank in (rank for rank in (*HIGHER_RANKS, "kingdom", "identifier") if rank in ranges):
        shared = ranges.duplicated(["taxon", "homonym"], keep=False)
        differs = ranges.groupby(["taxon", "homonym"])[rank].transform("nunique") > 1
        ranges.loc[shared & differs, "homonym"] = ranges[rank]
    homonyms = ranges["taxon"][ranges["homonym"] != ""].unique()
    if len(homonyms):
        notes.append(
            f"Kept {len(homonyms):,} names apart that stand in more than one higher taxon, which "
            f"is added to the name: {name_some(homonyms, 4)}."
        )
    return ranges


def appearances(ranges: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return rows with ``min_age`` and ``max_age``; the present is a row of age 0."""
    alive = ranges["reaches_present"]
    if "extant" in ranges:
        # Having died out in the Holocene is no contradiction.
        alive = alive & ~((ranges["extant"] == 0) & (ranges["last_max"] > 0))
    elif alive.any():
        # Where the present counts as an appearance, a range that stops short of it has ended.
        by_name = alive.groupby([ranges["taxon"], ranges["homonym"]])
        ranges = ranges.assign(extant=by_name.transform("any").astype(float))
        notes.append(f"Took the {alive.sum():,} ranges that reach the present as living taxa.")
    first = ranges.assign(
        max_age=ranges["first_max"], min_age=ranges[["first_min", "last_min"]].max(axis=1)
    )
    last = ranges.assign(
        max_age=ranges[["last_max", "first_max"]].min(axis=1), min_age=ranges["last_min"]
    )
    last.loc[alive, ["min_age", "max_age"]] = 0.0
    single = ranges["first_max"] == ranges["last_min"]
    return pd.concat([first, last[~single]]).sort_values("position", kind="stable")


def with_recent_deaths(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """An extinct taxon whose range ends at 0 was last found after the table's next age."""
    ages = rows[["min_age", "max_age"]].to_numpy()
    if "extant" not in rows or not ages.any():
        return rows
    is_found = rows["taxon"].isin(rows["taxon"][rows["max_age"] > 0])
    is_recent = is_found & (rows["max_age"] == 0) & (rows["extant"] == 0).fillna(False)
    if is_recent.any():
        notes.append(
            f"{is_recent.sum():,} extinct taxa have ranges that end at 0, and were taken to be "
            f"last found after {ages[ages > 0].min():g}."
        )
    return rows.assign(max_age=np.where(is_recent, ages[ages > 0].min(), rows["max_age"]))


def is_inner(rows: pd.DataFrame) -> pd.Series:
    """Mark all but the first and last appearance of the ranges that were merged into one taxon."""
    by_age = rows.reset_index(drop=True).sort_values(["max_age", "min_age"], kind="stable")["taxon"]
    return (by_age.duplicated() & by_age.duplicated(keep="last")).sort_index()
