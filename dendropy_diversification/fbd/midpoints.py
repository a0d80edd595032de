"""Ages that are given as exact, but are the midpoints of intervals.

Read as exact, they put taxa that lived in turn side by side, which lowers the rates.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from dendropy_diversification.fossils.editions import TODAY, editions, places_among, uses
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.fossils.timescale import ics_intervals
from dendropy_diversification.io.units import convert_ages

_LEAST_SHARE, _FEWEST_AGES = 0.6, 3  # of the finds, and the ages that they share
_CROWD, _COARSE = 5, 0.25  # taxa at one age, and a step between such ages in usual ranges


def with_midpoints_restored(record: FossilRecord) -> tuple[FossilRecord, list[str]]:
    """If most ages are those of the middles of the chart's units, each with its unit's bounds."""
    rows = record.occurrences
    is_exact = rows.eval("min_age == max_age > 0").to_numpy()
    least = _LEAST_SHARE * (rows["max_age"] > 0).sum()
    if is_exact.sum() < least:
        return record, []
    ages = convert_ages(rows["max_age"].to_numpy()[is_exact], record.unit, "Ma")
    edges, (units, pairs) = editions().reset_index(drop=True), _spans()
    edges.loc[len(edges)] = 0.0
    counts = uses((edges.iloc[units[0]] + edges.to_numpy()[units[1]]) / 2, ages).iloc[:, 0]
    # A rich site or two may lie at midpoints by chance, so the others must bear them out.
    n_others = np.sort(counts)[: 1 - _FEWEST_AGES].sum()
    if counts.sum() < least or n_others <= len(ages) - counts.sum():
        return record, _doubts(rows, rows[is_exact])
    bounds = np.array([ages, ages])
    for old, young in (edges[counts.name].to_numpy()[spans] for spans in (pairs, units)):
        found = places_among((old + young) / 2, ages)
        bounds = np.where(found < 0, bounds, [young[found], old[found]])
    rows = rows.copy()
    rows.loc[is_exact, ["min_age", "max_age"]] = convert_ages(bounds.T, "Ma", record.unit)
    note = f"Most ages are the midpoints of units of {counts.name}, and were given their bounds."
    if n_left := np.sum(np.equal(*bounds)):
        note += f" The other {n_left:,} stay exact: if they are midpoints too, give their bounds."
    return replace(record, occurrences=rows), [note]


def _spans() -> tuple[np.ndarray, np.ndarray]:
    """Rows of the first stage and the one after the last: of stages and epochs, and of pairs."""
    bases, first = editions()[TODAY].to_numpy(), np.arange(len(editions()))
    epochs = np.searchsorted(-bases, -ics_intervals("epochs")[["max_age", "min_age"]].to_numpy().T)
    return np.unique(np.c_[[first, first + 1], epochs], axis=1), np.array([first, first + 2])[
        :, :-1
    ]


def _doubts(rows: pd.DataFrame, finds: pd.DataFrame) -> list[str]:
    """Midpoints of other intervals cannot be told from the ages of a few rich samples, and taking
    those for intervals would raise the rates as much."""
    n_sharing = finds.groupby("max_age")["taxon"].transform("nunique")
    ages = np.unique(finds["max_age"][n_sharing >= _CROWD])
    by_taxon = rows.groupby("taxon")
    lengths = by_taxon["max_age"].max() - by_taxon["min_age"].min()
    if len(ages) < _FEWEST_AGES or (n_sharing >= _CROWD).mean() < _LEAST_SHARE or not lengths.any():
        return []
    return [
        f"Most finds share {len(ages):,} ages, which were taken as exact. If those are the "
        "midpoints of intervals, give their bounds instead, or the rates will be too low."
    ] * bool(np.median(np.diff(ages)) > _COARSE * lengths[lengths > 0].median())
