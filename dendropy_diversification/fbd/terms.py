"""Each taxon's rows as factors of the density, in one form for all sampling schemes.

With m the expected number of fossils in the part of a term's span that the species lived through:

- EXACT: ψ at an age, for each fossil there.
- COUNTED: m for each fossil in a bin.
- PRESENT: exp(m) − 1, for one fossil or more.
- UNWATCHED: exp(m), for any number.

Where the bins of a first and a last appearance overlap, the probability is a sum of two such
products, the two *readings* of the taxon's record.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

EXACT, COUNTED, PRESENT, UNWATCHED = range(4)

_Row = tuple[int, int, float, float, int]


class Terms(NamedTuple):
    """Those of taxon i and reading r run from ``offsets[2 * i + r]``, oldest first."""

    offsets: np.ndarray
    kind: np.ndarray
    young: np.ndarray
    old: np.ndarray
    n_fossils: np.ndarray


def appearances(rows: pd.DataFrame) -> pd.DataFrame:
    """By taxon, in order of mention: bounds on the first and last fossils, status and finds."""
    groups = rows.assign(found=rows["max_age"] > 0).groupby("taxon", sort=False)
    return groups.agg(
        first_max_age=("max_age", "max"),
        first_min_age=("min_age", "max"),
        last_max_age=("max_age", "min"),
        last_min_age=("min_age", "min"),
        extant=("extant", "any"),
        n_finds=("found", "sum"),
    )


def make_terms(rows: pd.DataFrame, sampling: str) -> Terms:
    """The terms of rows that `window.cut` has made, with taxa in order of mention."""
    taxon, names = pd.factorize(rows["taxon"])
    columns = ["slot", "kind", "young", "old", "n_fossils"]
    if sampling == "ranges":
        ranges = appearances(rows).itertuples(index=False)
        found = [term for i, one in enumerate(ranges) for term in _range_terms(2 * i, *one)]
        table = pd.DataFrame(found, columns=columns)
        table = table[(table["kind"] == EXACT) | (table["old"] > table["young"])]
    else:
        table = pd.DataFrame({"slot": 2 * taxon, "young": rows["min_age"], "old": rows["max_age"]})
        table = table[table["old"] > 0].value_counts(sort=False).reset_index(name="n_fossils")
        table["kind"] = np.where(table["old"] == table["young"], EXACT, COUNTED)
        if sampling == "presence":
            table["kind"], table["n_fossils"] = PRESENT, 1
    table = table.sort_values(
        ["slot", "old", "kind", "young"], ascending=[True, False, True, False]
    )
    offsets = np.searchsorted(table["slot"], np.arange(2 * len(names) + 1))
    types = {"kind": np.intp, "young": float, "old": float, "n_fossils": np.intp}
    return Terms(offsets, *(table[name].to_numpy(kind, copy=True) for name, kind in types.items()))


def _range_terms(
    slot: int,
    first_max: float,
    first_min: float,
    last_max: float,
    last_min: float,
    extant: bool,
    n_finds: int,
) -> list[_Row]:
    def some(young: float, old: float, reading: int = 0) -> _Row:
        return slot + reading, EXACT if young == old else PRESENT, young, old, 1

    def unwatched(young: float, old: float) -> _Row:
        return slot, UNWATCHED, young, old, 0

    if not n_finds:
        return []
    first, last = some(first_min, first_max), some(last_min, last_max)
    if extant:
        return [first, unwatched(0, first_min)]
    if first == last:
        return [first]
    if last_max == first_min == first_max:
        return [first, unwatched(last_min, first_min)]
    if last_min == last_max == first_min:
        return [last, unwatched(last_max, first_max)]
    if last_max <= first_min:
        return [first, last, unwatched(last_max, first_min)]
    # The oldest fossil lies in the overlap of the two bins, or else beyond it.
    terms = [some(first_min, last_max), unwatched(last_min, first_min)]
    if first_max > last_max:
        terms += [some(last_max, first_max, 1), some(last_min, last_max, 1)]
    return terms
