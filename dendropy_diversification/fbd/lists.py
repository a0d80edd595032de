"""Tables of occurrences that do not hold every find.

Some list each taxon once in a bin, or only its first and last finds. Read as counts, they say that
the record is poor, and so that lives are long.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from dendropy_diversification.fbd.limits import is_auto
from dendropy_diversification.fossils.record import FossilRecord

_BIN = ["min_age", "max_age"]
_FEWEST_EXPECTED, _MOST_FOUND = 15, 0.1  # repeats: a number, and a share of those expected
_MOST_BINS = 500  # among more, the finds have dates of their own


def scheme_for_lists(
    record: FossilRecord, sampling: str, intervals: object
) -> tuple[FossilRecord, str, list[str]]:
    """The record as what it is, and the `sampling` to use, which then ignores the counts."""
    if not is_auto(sampling) or record.sampling != "occurrences":
        return record, sampling, []
    rows = record.occurrences.query("max_age > 0")
    n_with = np.bincount(rows["taxon"].value_counts(), minlength=3)
    # In any mixture of Poisson counts, so many taxa with two finds imply some with three.
    if len(n_with) == 3 and 2 / 3 * n_with[2] ** 2 > _FEWEST_EXPECTED * max(n_with[1], n_with[2]):
        note = (
            "No taxon has more than two finds, so they were taken for its first and last, and "
            "fitted with sampling='ranges'."
        )
        return replace(record, sampling="ranges"), "ranges", [note]
    finds = rows.query("min_age < max_age")
    sizes = finds.groupby(_BIN).size()
    bins, found = np.array(sizes.index.to_list()), finds.duplicated(["taxon", *_BIN]).sum()
    if not 0 < len(bins) <= _MOST_BINS or found > _MOST_FOUND * len(finds):
        return record, sampling, []
    expected = _expected_repeats(finds, bins, sizes.to_numpy())
    if expected < _FEWEST_EXPECTED or found > _MOST_FOUND * expected:
        return record, sampling, []
    # Presences need bins that do not overlap, and that no boundary of the intervals cuts.
    is_tiled = len(finds) == len(rows) and (bins[1:, 0] >= bins[:-1, 1]).all()
    scheme = "presence" if is_tiled and (intervals is None or is_auto(intervals)) else "ranges"
    note = (
        f"The table repeats a taxon within a bin {found:,} times, where counts of fossils would do "
        f"so about {expected:,.0f} times. So it was fitted with sampling={scheme!r}."
    )
    return record, scheme, [note]


def without_looser_finds(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """For ranges: those whose bounds hold another find of their taxon would only blur its ends."""
    finds = rows.query("max_age > 0")[["taxon", *_BIN]]
    bins = finds.drop_duplicates().sort_values(_BIN, ascending=[False, True])
    nearest = bins.groupby("taxon")["max_age"].cummin().groupby(bins["taxon"]).shift()
    is_loose = (nearest <= bins["max_age"]).groupby([bins[name] for name in bins]).any()
    loose = finds.index[is_loose[pd.MultiIndex.from_frame(finds)].to_numpy()]
    return rows.drop(loose), [
        f"Finds whose bounds hold those of another of their taxon were left out: {len(loose):,}."
    ] * bool(len(loose))


def _expected_repeats(finds: pd.DataFrame, bins: np.ndarray, sizes: np.ndarray) -> float:
    """Were a taxon's finds, but for the outer two, to fall in its range's bins by their `sizes`."""
    by_taxon = finds.assign(bin=finds.groupby(_BIN).ngroup()).groupby("taxon")
    taxa = by_taxon.agg(young=("min_age", "min"), old=("max_age", "max"), n=("bin", "size"))
    taxa = taxa.join(by_taxon["bin"].agg(["min", "max"])).query("n > 2")
    young, old, n, last, first = taxa.to_numpy().T[..., None]
    shares = sizes * ((young <= bins[:, 0]) & (bins[:, 1] <= old))
    is_new = (np.arange(len(bins)) != last) & (np.arange(len(bins)) != first)
    filled = is_new * (1 - (1 - shares / shares.sum(axis=1, keepdims=True)) ** (n - 2))
    return float(np.sum(n - 2) - filled.sum())
