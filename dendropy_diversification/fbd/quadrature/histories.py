"""From the stations of the filter's chosen particle to ages, and to the unsampled species."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.clade._hidden import Hidden, close_gaps
from dendropy_diversification.fbd.quadrature.likelihood import Evaluation
from dendropy_diversification.fbd.quadrature.lives.bins import Bins, tile_at
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.lives.patterns import Patterns
from dendropy_diversification.inference.samplers.chains import Draws


class Sharpening(NamedTuple):
    """From the chains' stations to those of finer `cells`. See `sharpening`.

    Quantiles are by end of life, pattern and station, at its young edge. Each row is 1 higher than
    the last, so that one search serves them all.
    """

    cells: Cells
    coarse: np.ndarray
    fine: np.ndarray
    briefs: np.ndarray  # shaped as the coarse: given an end there, the chance that both are
    same: np.ndarray  # by coarse station, the fine one if it has no width, or else -1
    unseen: np.ndarray  # by age, the factor on the number of unsampled species

    def moved(
        self, patterns: np.ndarray, stations: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows of births and deaths, as fine stations and shares of them from their old edges."""
        ends, n_fine = np.arange(2)[:, None], self.fine.shape[2]
        shares = rng.random(stations.shape)
        shares = np.where(stations[0] == stations[1], np.sort(shares, axis=0), shares)
        # Lives within one cell begin early and end late. This makes the shares even again.
        shares += self.briefs[ends, patterns, stations] * shares * (1 - shares) * [[1], [-1]]
        low, high = (self.coarse[ends, patterns, at] for at in (stations - 1, stations))
        wanted, fine = low + shares * (high - low), self.fine.ravel()
        first = (ends * self.fine.shape[1] + patterns) * n_fine
        found = np.clip(np.searchsorted(fine, wanted), first + 1, first + n_fine - 2)
        within = (wanted - fine[found - 1]) / np.maximum(fine[found] - fine[found - 1], 1e-300)
        same = self.same[stations]
        return np.where(same < 0, found - first, same), np.clip(within, 0, 1)


class Histories:
    """It does not change, so threads share it. Species are listed pattern by pattern."""

    def __init__(self, model: RangeModel, bins: Bins, patterns: Patterns) -> None:
        self._model, self._bins, self._place = model, bins, patterns.place
        self._patterns = patterns.of_species
        own, end = model.rows, model.window.end
        species = patterns.place[pd.factorize(own["taxon"])[0]]
        columns = {"young": bins.rows["min_age"], "old": bins.rows["max_age"]}
        table = pd.DataFrame(columns | {"first": own["min_age"], "last": own["max_age"]})
        unlisted = np.setdiff1d(np.arange(patterns.counts.sum()), patterns.place)
        table = pd.concat([table.assign(species=species), pd.DataFrame({"species": unlisted})])
        groups = table.fillna(end).groupby(["species", "young", "old"])
        table = groups.agg(first=("first", "max"), last=("last", "min"), n=("last", "size"))
        exact = (own["min_age"] == own["max_age"]) & (own["max_age"] > 0)
        self._exact_ages = np.unique(own["max_age"][exact])
        # A row for each species and bin, from its oldest find.
        table = table.reset_index().sort_values(["species", "first"], ascending=[True, False])
        self._species, self._young, self._old, self._first, self._last, self._n = (
            table[name].to_numpy() for name in table
        )
        self._starts = np.flatnonzero(np.diff(self._species, prepend=-1))
        self._is_exact = np.isin([self._first, self._last], self._exact_ages)
        self._is_pooled = not model.has_plain_finds and not own.equals(bins.rows)

    def draw(
        self,
        last: Evaluation,
        cells: Cells,
        sharpening: Sharpening,
        stations: np.ndarray,
        rng: np.random.Generator,
    ) -> Draws:
        """`stations` has rows of attachment, birth and death."""
        model, edges = self._model, sharpening.cells.edges
        (born, died), shares = sharpening.moved(self._patterns, stations[1:], rng)
        tops, bottoms = np.r_[edges[0], edges], np.r_[edges, edges[-1]]
        is_true = np.ones(len(self._species), bool)
        if model.prior.stray_share != 0:
            is_true = (self._young < tops[born][self._species]) | (self._old == 0)
            is_true &= (self._old > bottoms[died][self._species]) | (self._old == 0)
        born_by, alive_until = self._limits(self._young, self._old, is_true)
        tops, bottoms = tops[[born, died]], bottoms[[born, died]]
        bottoms[0] = np.clip(born_by, bottoms[0], tops[0])
        tops[1] = np.clip(alive_until, bottoms[1], tops[1])
        ends = tops - shares * (tops - bottoms)
        birth, death = ends.max(axis=0), ends.min(axis=0)

        ages = np.ascontiguousarray(model.ages)
        hidden = Hidden(last, cells.edges, ages, rng)
        attachment = hidden.attach(stations, birth)
        if self._is_pooled:
            is_own = attachment == birth
            is_fixed = cells.widths[stations[1:]] == 0
            birth, death = self._on_own_ages(birth, death, is_fixed, is_true, last, rng)
            attachment = np.where(is_own, birth, np.maximum(attachment, birth))
        close_gaps(attachment, death, np.argsort(-attachment, kind="stable"), model.window.end)
        births, deaths, attachments = np.sort([birth, death, attachment])
        alive = np.searchsorted(deaths, ages, side="right") - np.searchsorted(births, ages)
        own = {"attachment_age": attachment, "origination_age": birth, "extinction_age": death}
        draws = {name: one[self._place].astype(model.age_type) for name, one in own.items()}
        if model.window.start is None:
            draws["origin"] = attachments[-1]
        before = _time_before(attachments, model.bounds) - _time_before(deaths, model.bounds)
        alive = alive + np.floor(hidden.count() * sharpening.unseen + rng.random())
        return draws | {"n_lineages": alive, "lineage_time": np.diff(before)[::-1]}

    def _limits(self, young: np.ndarray, old: np.ndarray, is_true: np.ndarray) -> np.ndarray:
        """By species, the youngest birth and the oldest death that its true finds allow."""
        born_by = np.maximum.reduceat(np.where(is_true, young, -np.inf), self._starts)
        return np.array(
            [born_by, np.minimum.reduceat(np.where(is_true, old, np.inf), self._starts)]
        )

    def _on_own_ages(
        self,
        birth: np.ndarray,
        death: np.ndarray,
        is_fixed: np.ndarray,
        is_true: np.ndarray,
        last: Evaluation,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move lives that were drawn for pooled ages onto the fossils' own.

        The gap to an exact age is that to a find placed at random in the life's part of its block.
        """
        model, index = self._model, np.arange(len(is_true))
        limits = self._limits(self._first, self._last, is_true)
        rows = np.abs(self._limits(-index, -index, is_true))
        rows = np.where(np.isfinite(rows), rows, self._starts).astype(int)
        top, bottom = np.minimum(birth, self._old[rows]), np.maximum(death, self._young[rows])
        lived, n = np.maximum(top - bottom, 0), self._n[rows]
        if model.sampling == "ranges":
            rates = np.exp(last.values.efforts) / (self._bins.old - self._bins.young)
            n = np.maximum(n, lived * rates.take(tile_at(self._bins, bottom), mode="clip"))
        gaps = np.abs([birth - top[0], bottom[1] - death]) + lived * rng.beta(1, n)
        ways, ages = np.array([[1], [-1]]), np.array([birth, death])
        beyond, room = ways * (ages - limits), ways * ([[model.top], [model.window.end]] - limits)
        is_exact = np.take_along_axis(self._is_exact, rows, axis=1) & ~is_fixed
        gaps = np.where(is_exact, gaps, np.abs(beyond))
        with np.errstate(invalid="ignore"):
            gaps = np.where(gaps < room, gaps, room * rng.random(gaps.shape))
            is_moved = np.isfinite(limits) & (is_exact | (beyond < 0))
            ages = np.where(is_moved, limits + ways * gaps, ages)
        return ages.max(axis=0), ages.min(axis=0)


def _time_before(ordered: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """For each of the intervals' bounds, the sum of the ages cut off at it."""
    n_younger = np.searchsorted(ordered, bounds)
    return np.r_[0, np.cumsum(ordered)][n_younger] + (len(ordered) - n_younger) * bounds
