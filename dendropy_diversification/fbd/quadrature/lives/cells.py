"""How time is cut up.

Time runs from the oldest age. Its *stations* are the entry into the window, the cells, and
survival past the end. The first and last have no length, and nor has the cell of a pulse. Where
the shape of a whole life matters, the entry and survival each stand for several *stops* outside
the window. Every other station is one stop.

A life's weight is smooth between the edges of the bins and of the rates' pieces. So each *span*
between them has the nodes of Gauss's rule, and its cells are as wide as their weights.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.lives.bins import Bins
from dendropy_diversification.fbd.terms import appearances

#: A lineage's, at all but rare rates. A few lineages multiply too easily within a cell that holds
#: more, which gives a false mode.
BIRTHS_A_CELL = 2.5
_LONE = 0.6  # of the cells that a span asks for: below it, the span gets only one
_HIGHEST_ORDER = 4
_WIDENING = 1.12  # of the cells that are older than every fossil
_OUTSIDE = np.array([0, 0.15, 0.45, 1.0, 2.0, 4.0])  # cuts of the time outside, in mean lives
_CLOSEST = 0.9  # cells between a bin's edge and one that has more finds
_CROWDING = 0.7
# An edge may lie closer if it has more finds than this share of all, or than this number.
_SLIGHT_SHARE, _FEW_FINDS = 0.02, 60


@cache
def _rule(order: int) -> np.ndarray:
    """Rows of where each cell of a span begins, and of its node's lean from its middle."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    starts = np.cumsum(weights) - weights
    return np.array([starts / 2, (nodes + 1 - starts) / weights - 0.5])


def _cut(ends: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """The edges of the cells of the spans between these `ends`."""
    span, starts = np.repeat(np.arange(len(orders)), orders), np.hstack(list(map(_rule, orders)))[0]
    return np.r_[ends[span] + starts * np.diff(ends)[span], ends[-1]]


class Cells(NamedTuple):
    """`edges` descend, and `orders` count the cells of each span. `before` and `after` rise from 0,
    and cut the time outside into stops."""

    edges: np.ndarray
    orders: np.ndarray
    before: np.ndarray
    after: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        """By station."""
        return np.r_[0, -np.diff(self.edges), 0]

    @property
    def rules(self) -> tuple[np.ndarray, np.ndarray]:
        """By station: its node's lean, as a share of its width; and whether it is a whole span."""
        leans = np.hstack(list(map(_rule, self.orders)))[1]
        is_lone = np.r_[True, np.repeat(self.orders == 1, self.orders), True]
        return np.r_[0, leans, 0], is_lone.view(np.uint8)

    @property
    def stops(self) -> np.ndarray:
        """The edges of the stops."""
        start, end = self.edges[[0, -1]]
        return np.r_[start + self.before[:0:-1], self.edges, end - self.after[1:]]

    @property
    def stations(self) -> np.ndarray:
        """By stop."""
        n_stops = len(self.edges) + len(self.before) + len(self.after) - 3
        return np.clip(np.arange(n_stops) - len(self.before) + 2, 0, len(self.edges))

    @property
    def pulses(self) -> np.ndarray:
        """Their stations."""
        return np.flatnonzero(np.diff(self.edges) == 0) + 1

    def cell_of(self, ages: np.ndarray) -> np.ndarray:
        """The station of each age. One on an edge belongs to the older cell."""
        return np.maximum(np.searchsorted(-self.edges, -ages), 1)

    def refined(self, parts: int | np.ndarray) -> tuple[Self, np.ndarray]:
        """Every cell as a span of so many parts, which may go by station; and the stop that each
        new stop was part of."""
        counts = np.where(self.widths > 0, parts, 1)[self.stations]
        orders = counts[len(self.before) - 1 :][: len(self.edges) - 1]
        finer = self._replace(edges=_cut(self.edges, orders), orders=orders)
        return finer, np.repeat(np.arange(len(counts)), counts)

    def merged(self) -> tuple[Self, np.ndarray]:
        """Every span as one cell, and the stop that each present stop is part of."""
        edges = self.edges[np.r_[0, np.cumsum(self.orders)]]
        counts = np.pad(self.orders, (len(self.before) - 1, len(self.after) - 1), constant_values=1)
        coarse = self._replace(edges=edges, orders=np.ones_like(self.orders))
        return coarse, np.repeat(np.arange(len(counts)), counts)


def make_cells(
    model: RangeModel,
    bins: Bins,
    density: np.ndarray,
    fineness: np.ndarray,
    rates: np.ndarray,
    reach: float = np.inf,
) -> Cells:
    """At least `density` cells a unit of time, times `fineness`, in each piece from the oldest.

    `rates` are a speciation rate at the start, and an extinction rate at the end. The oldest
    piece has no cells that lie farther than `reach` before the fossils and the other pieces.
    """

    def piece_at(ages: np.ndarray) -> np.ndarray:
        return np.searchsorted(-model.pieces[-2:0:-1], -ages)

    top = min(model.top, max(model.pieces[-2], model.oldest) + reach)
    ends = np.unique(np.r_[model.pieces[:-1], top, model.oldest, model.pulse_ages])
    offered, place = np.unique(np.minimum([bins.young, bins.old], top), return_inverse=True)
    finds = np.bincount(place.ravel(), np.tile(bins.n_finds, 2))
    claims = np.maximum(finds / bins.n_finds.sum() / _SLIGHT_SHARE, np.sqrt(finds / _FEW_FINDS))
    for k in np.argsort(-finds, kind="stable"):
        distance = np.abs(ends - offered[k]).min() * (density * fineness)[piece_at(offered[k])]
        if finds[k] and distance * max(claims[k], 1) > _CLOSEST:
            ends = np.r_[ends, offered[k]]
    ends = np.sort(ends)[::-1]
    edges, orders, piece = [ends[:1]], [], piece_at(ends[1:])
    counts = (
        np.maximum(-np.diff(ends) * density[piece], _crowding(model, bins, ends)) * fineness[piece]
    )
    for old, young, count in zip(ends[:-1], ends[1:], counts, strict=True):
        if young >= model.oldest:
            pace = (_WIDENING - 1) * count / (old - young)
            stretch = np.log1p(pace * (np.array([old, young]) - model.oldest))
            count = int(np.ceil((stretch[0] - stretch[1]) / np.log(_WIDENING)))
            ages = model.oldest + np.expm1(np.linspace(stretch[0], stretch[1], count + 1)) / pace
            orders += [1] * count
        else:
            count = max(int(np.ceil(count - 0.25)), 1 + (count > _LONE))
            n_spans = -(-count // _HIGHEST_ORDER)
            own = np.diff(np.arange(n_spans + 1) * count // n_spans)
            ages = _cut(old + (young - old) * np.r_[0, np.cumsum(own)] / count, own)
            orders += own.tolist()
        orders += [1] * (young in model.pulse_ages)
        edges += [ages[1:-1], np.full(1 + (young in model.pulse_ages), young)]
    has_hat, is_windowed = model.prior.hat != 0, model.window.start is not None
    is_aged = is_windowed and (has_hat or model.hypotheses.age_dependence)
    before, after = (
        _OUTSIDE / rate if matters else np.zeros(2)
        for rate, matters in zip(rates, (is_aged, has_hat), strict=True)
    )
    return Cells(np.concatenate(edges), np.array(orders), before, after)


def _crowding(model: RangeModel, bins: Bins, ends: np.ndarray) -> np.ndarray:
    """The cells that the spans between `ends` need for the first and last appearances in them.

    A bin's error falls as the square of its cells, and its effect in posterior standard deviations
    grows as the root of those appearances.
    """
    taxa = appearances(bins.rows[bins.rows["max_age"] > 0]).to_numpy(float)
    dated, counts = np.unique(np.r_[taxa[:, :2], taxa[:, 2:4]], axis=0, return_counts=True)
    dated, counts = dated[dated[:, 0] > dated[:, 1]], counts[dated[:, 0] > dated[:, 1]]
    shares = -np.diff(np.clip(ends, dated[:, 1:], dated[:, :1])) / -np.diff(dated)
    return _CROWDING * (counts @ shares**4) ** 0.25
