"""The bodies of collecting that a record's finds came from. Each has one effort.

Under the published preservation they are only strips of time, and fossils keep their own ages.
Otherwise exact ages and rare bins are pooled, by rules that read the record and its window alone:
fits that differ in intervals or hypotheses then see the same data, and can be compared.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError
from dendropy_diversification.fbd.intervals import n_even_intervals, round_width
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.priors import rough_rates
from dendropy_diversification.fbd.quadrature.lives.faunas import (
    ONE_FAUNA,
    RICH_BIN,
    Faunas,
    find_faunas,
)
from dendropy_diversification.fbd.terms import EXACT, Terms, make_terms
from dendropy_diversification.inference.distributions import is_distribution

_BLOCKS_A_LIFE = 3
_BLOCKS = 8, 120  # the fewest and the most in a window
_FEW_BINS, _MOST_BINS = 40, 240
_FEWEST_FINDS = 5  # of a bin that keeps its own bounds in a record of many
_MOST_WIDENING = 2.0
_MOST_EMPTY_BINS = 12  # at either end of the window
_UNSEARCHED = 1e-6  # in place of no effort, which has no logarithm
_NEIGHBOURING_SHARE = 0.1  # of the finds: those that say how well the time beside them is searched


class Bins(NamedTuple):
    """Arrays by bin, then the record as it is read.

    If `is_counted`, the bins may overlap and each term is a count in one of them. Otherwise they
    tile the window from the oldest, and a term may span several.
    """

    young: np.ndarray
    old: np.ndarray
    n_finds: np.ndarray  # a find that spans several bins is shared among them
    is_counted: bool
    rows: pd.DataFrame  # the model's, with the bounds that pooling gave them
    terms: Terms
    extent: tuple[float, float]  # the model's, as far as pooling left it
    faunas: Faunas = ONE_FAUNA
    n_last: int = 0  # the first so many are the `_last_bins`
    n_ranging: np.ndarray = np.empty(0)  # taxa, if both efforts and strays are fitted

    @property
    def is_beyond(self) -> np.ndarray:
        """Whether each lies before the finds begin or after they stop."""
        return (self.old <= self.extent[0]) | (self.young >= self.extent[1])

    def overlaps(self, edges: np.ndarray) -> np.ndarray:
        """The time that each bin (row) shares with each span between descending `edges`."""
        return -np.diff(np.clip(edges, self.young[:, None], self.old[:, None]), axis=1)

    def shares_below(self) -> tuple[np.ndarray, np.ndarray]:
        """Every bound, ascending, and the share of each bin (column) that is younger than it."""
        edges = np.unique([self.young, self.old])
        return edges, np.clip((edges[:, None] - self.young) / (self.old - self.young), 0, 1)


def find_bins(model: RangeModel) -> Bins:
    bins = _bins(model)
    if not model.prior.bin_effort or model.prior.stray_share == 0:
        return bins
    by_taxon = bins.rows[bins.rows["max_age"] > 0].groupby("taxon")
    first, last = (
        np.clip(ages.to_numpy(), bins.young[:, None], bins.old[:, None]).sum(axis=1)
        for ages in (by_taxon["max_age"].max(), by_taxon["min_age"].min())
    )
    return bins._replace(n_ranging=np.maximum((first - last) / (bins.old - bins.young), 1))


def _bins(model: RangeModel) -> Bins:
    plain, window = model.has_plain_finds, np.array([model.window.end, model.top])
    rows = model.rows if plain else _pooled(model)
    terms = make_terms(rows, model.sampling)
    fossils = rows[rows["max_age"] > 0]
    by_bin = fossils.groupby(["min_age", "max_age"])
    found = by_bin.size()
    young, old = np.array(found.index.to_list()).T
    spans = terms.kind != EXACT
    edges = np.unique(np.r_[terms.young[spans], terms.old[spans], window])
    last, first = extent = max(young.min(), model.extent[0]), min(old.max(), model.extent[1])
    if first <= last:  # all finds have one exact age
        last, first = extent = young.min(), old.max()
    if plain:
        varies = model.effort is not None or model.hypotheses.curves
        edges = np.union1d(edges, np.r_[model.pieces, _blocks(model) if varies else []])
    else:
        width = np.median(np.repeat(old - young, found))
        searched = [_empty_edges(*pair, width) for pair in zip(extent, window, strict=True)]
        edges = np.unique(np.r_[edges, extent, *searched])
        is_gap = ~((young[:, None] <= edges[:-1]) & (edges[:-1] < old[:, None])).any(axis=0)
        inner = np.r_[model.pieces, _blocks(model) if _has_exact_ages(model) else []]
        within = is_gap[np.searchsorted(edges[1:-1], inner)] & (last < inner) & (inner < first)
        edges = np.union1d(edges, inner[within])
    tiles = Bins(edges[-2::-1], edges[:0:-1], edges[1:], False, rows, terms, extent)
    shares = _shares(tiles, young, old)
    if plain or model.sampling != "occurrences":
        return tiles._replace(n_finds=found.to_numpy() @ shares)
    if model.prior.bin_effort:
        finds = pd.factorize(fossils["taxon"])[0], by_bin.ngroup().to_numpy()
        tiles = tiles._replace(faunas=find_faunas(young, old, *finds))
    # A loose date that reaches into the time beyond the finds is no account of the search there.
    is_beyond = tiles._replace(young=young, old=old).is_beyond
    is_gap = ~shares[is_beyond].any(axis=0) & (tiles.is_beyond | ~shares.any(axis=0))
    return tiles._replace(
        young=np.r_[young, tiles.young[is_gap]],
        old=np.r_[old, tiles.old[is_gap]],
        n_finds=np.r_[found.to_numpy(float), np.zeros(is_gap.sum())],
        is_counted=True,
        n_last=_last_bins(model, young, found.to_numpy()),
    )


def _last_bins(model: RangeModel, young: np.ndarray, n_finds: np.ndarray) -> int:
    """How many bins have a patchiness of their own: those at the end, if nothing shows who outlived
    them. Counts that are more uneven there than elsewhere would be read as short lives."""
    is_last, is_open = young <= young.min(), model.last_dated > 0
    is_learned = is_distribution(model.prior.patchiness) and n_finds[is_last].sum() >= RICH_BIN
    return int(is_last.sum()) if is_open and is_learned else 0


def _shares(tiles: Bins, young: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Of each dating (row) in each tile. An exact age on an edge belongs to the older."""
    shares = np.minimum(old[:, None], tiles.old) - np.maximum(young[:, None], tiles.young)
    exact = np.flatnonzero(young == old)
    shares[exact, tile_at(tiles, old[exact])] = 1
    shares = np.maximum(shares, 0)
    return shares / shares.sum(axis=1, keepdims=True)


def tile_at(tiles: Bins, ages: np.ndarray) -> np.ndarray:
    return np.searchsorted(-tiles.young, -ages)


def _has_exact_ages(model: RangeModel) -> bool:
    return bool((model.rows["max_age"] == model.rows["min_age"])[model.rows["max_age"] > 0].any())


def _empty_edges(near: float, far: float, width: float) -> np.ndarray:
    """Bins for searched time beyond the finds: first of the record's usual `width`, then wider."""
    steps = width * np.cumsum(1.3 ** np.arange(_MOST_EMPTY_BINS - 1))
    return near + np.sign(far - near) * steps[steps < abs(far - near) - width / 2]


def _blocks(model: RangeModel) -> np.ndarray:
    """Rising edges at round ages, a few to the usual range of a taxon.

    They are as fine as the default intervals, whose rates would otherwise differ by chance alone.
    """
    end, duration = model.window.end, model.oldest - model.window.end
    width = 1 / (_BLOCKS_A_LIFE * rough_rates(model.taxa, duration)[0])
    fewest = max(_BLOCKS[0], n_even_intervals(len(model.taxa)))
    width = round_width(min(max(width, duration / _BLOCKS[1]), duration / fewest))
    inner = width * np.arange(math.ceil(end / width + 0.3), model.oldest / width - 0.3)
    return np.r_[end, inner, model.oldest]


def _pooled(model: RangeModel) -> pd.DataFrame:
    """The rows, with the bounds of exact ages and rare bins moved to edges that others have."""
    rows = model.rows.copy()
    if model.sampling == "presence":
        return rows
    is_fossil = rows["max_age"].to_numpy() > 0
    bounds = rows.loc[is_fossil, ["min_age", "max_age"]].to_numpy()
    dated, place, counts = np.unique(bounds, axis=0, return_inverse=True, return_counts=True)
    is_own = dated[:, 1] > dated[:, 0]
    if is_own.sum() > _FEW_BINS:
        richest = np.sort(counts[is_own])[::-1][: _MOST_BINS * 2 // 3 + 1]
        is_own &= counts >= max(_FEWEST_FINDS, richest[-1] + (len(richest) < is_own.sum()))
    blocks = _blocks(model)
    own = np.unique(np.r_[dated[is_own].ravel(), blocks[[0, -1]]])
    is_own |= _widen(dated, is_own)
    rare = dated[~is_own]
    is_exact = rare[:, 0] == rare[:, 1]
    # An exact age needs a block. A rare bin's bound is kept if it is far from any other.
    edges = _with_gaps_filled(own, blocks if is_exact.any() else np.unique(rare), blocks)
    for n_steps in (4, 2, 1):
        dated[~is_own] = _snapped(rare, edges, n_steps)
        if len(np.unique(dated, axis=0)) <= _MOST_BINS:
            break
    rows.loc[is_fossil, ["min_age", "max_age"]] = dated[place.ravel()]
    return rows


def _widen(dated: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """Give rare bins the bounds of the narrowest own bin that holds them, if that is not much
    wider. Returns which did."""
    lengths, rare, own = np.diff(dated)[:, 0], np.flatnonzero(~is_own), np.flatnonzero(is_own)
    is_widened = np.zeros(len(dated), bool)
    for k in own[np.argsort(lengths[own], kind="stable")]:
        is_held = (dated[k, 0] <= dated[rare, 0]) & (dated[rare, 1] <= dated[k, 1])
        held = rare[is_held & (lengths[k] <= _MOST_WIDENING * lengths[rare]) & ~is_widened[rare]]
        dated[held], is_widened[held] = dated[k], True
    return is_widened


def _with_gaps_filled(edges: np.ndarray, offered: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    least, filled = 0.49 * np.median(np.diff(blocks)), [edges[0]]
    for young, old in pairwise(edges):
        for age in offered[(young < offered) & (offered < old - least)]:
            filled += [age] * bool(age > filled[-1] + least)
        filled.append(old)
    return np.array(filled)


def _snapped(bounds: np.ndarray, edges: np.ndarray, n_steps: int) -> np.ndarray:
    """To the nearest edges; a wide bin to every second, or fourth, keeping about `n_steps`."""
    places = np.interp(bounds, edges, np.arange(len(edges)))
    stride = 2 ** np.floor(np.log2(np.maximum(np.diff(places) / n_steps, 1)))
    ends = np.minimum(np.round(places / stride) * stride, len(edges) - 1).astype(int)
    is_narrow = ends[:, 0] == ends[:, 1]
    middle = np.minimum(places[is_narrow].mean(axis=1).astype(int), len(edges) - 2)
    ends[is_narrow] = middle[:, None] + [0, 1]
    return edges[ends]


def usual_efforts(model: RangeModel, bins: Bins, with_offset: bool = True) -> np.ndarray:
    """The log of each bin's effort at a fossil rate of 1. Bins that overlap share that rate."""
    edges = np.unique([bins.young, bins.old])[::-1]
    overlaps, lengths = bins.overlaps(edges), bins.old - bins.young
    # Where efforts are not learned, the finds say how the collecting was shared.
    by_finds = bins.is_counted and not model.prior.bin_effort
    weights = np.maximum(bins.n_finds, 1) / lengths if by_finds else np.ones(len(lengths))
    efforts = weights * (overlaps @ (1 / (weights @ (overlaps > 0))))
    if model.effort is not None and with_offset:
        factors = overlaps @ model.effort.averages(edges) / lengths
        if (wrong := np.flatnonzero((factors == 0) & (bins.n_finds >= 1))).size:
            raise InputError(
                f"effort is 0 from {bins.old[wrong[0]]:g} to {bins.young[wrong[0]]:g}, where the "
                "record has fossils."
            )
        efforts *= np.maximum(factors, 1e-9 * factors.max())
    return np.log(efforts)


def neighbours(
    bins: Bins, is_searched: tuple[bool, bool]
) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """For each end of the record: the bins beyond it, the bins' shares of the finds nearest to it,
    and how many of those finds a unit of time holds: next to none, unless `is_searched`."""
    edges = np.unique(np.clip([bins.young, bins.old], *bins.extent))[::-1]
    finds = bins.overlaps(edges) * (bins.n_finds / (bins.old - bins.young))[:, None]
    totals, ends = finds.sum(axis=0), []
    for way, beyond, was_searched in (
        (1, bins.young >= bins.extent[1], is_searched[1]),
        (-1, bins.old <= bins.extent[0], is_searched[0]),
    ):
        through = np.cumsum(totals[::way])[::way]
        near = (through > 0) & (through - totals < _NEIGHBOURING_SHARE * totals.sum())
        counts = finds[:, near].sum(axis=1)
        density = counts.sum() / -np.diff(edges)[near].sum()
        if not was_searched:
            beyond, density = beyond & (bins.n_finds == 0), _UNSEARCHED * density
        ends.append((beyond, counts / counts.sum(), density))
    return ends
