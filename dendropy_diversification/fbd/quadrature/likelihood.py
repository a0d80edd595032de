"""The log likelihood on one mesh: a smooth stand-in, its gradient, and the filter's correction."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.clade._filter import Filter
from dendropy_diversification.fbd.quadrature.clade._sums import Sums
from dendropy_diversification.fbd.quadrature.clade._unsampled import (
    find_handovers,
    through_offspring,
    unsampled_chances,
)
from dendropy_diversification.fbd.quadrature.clade.saddle import (
    NO_INVERSE,
    Saddle,
    Solution,
    to_middles,
)
from dendropy_diversification.fbd.quadrature.lives._lifetimes import budding
from dendropy_diversification.fbd.quadrature.lives.cells import BIRTHS_A_CELL
from dendropy_diversification.fbd.quadrature.lives.factors import Lives, Slopes, Weighed
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.rates import Predictors, Rates
from dendropy_diversification.fbd.quadrature.values import KAPPA, Values

# Offsets of the saddle point. They change only how much is left for the filter to correct.
_OWN_SHARE = 0.5  # where the clade is surely alive
_AT_ENTRY = 0.45  # it counts half of those that enter, of which there is at least one
_BEFORE_ORIGIN = -0.3  # where it may not have begun: about one lineage then needs no parent
_AFTER_LAST = -0.05  # where it may have died out

_MOST_BIRTHS = 600  # on the sampled tree, along one lineage; beyond it, exponentials overflow
_LEAST_SAMPLED = 1e-5  # the chance of a sample, below which dividing by it magnifies rounding
_MOST_HANDOVER = 0.98  # within one cell; at 1 a chain of ancestors would never leave it
# A cell's log growth, beyond which the grid understates it and the likelihood levels off. A walk
# would stray there and stay, so the excess is charged. Finer cells show that as error, if it is.
_MOST_GROWTH = 3.0
_FEWNESS = 0.2  # fitted to the errors that cells in thirds showed in six real fits
_HALVES = np.array([[-0.5], [0.5]])
_GAUSS = 0.5 + np.sqrt(0.15) * np.array([[-1], [0], [1]]), np.array([5, 8, 5]) / 18


class Evaluation(NamedTuple):
    """Tables are by station of birth and of death."""

    value: float
    values: Values
    rates: np.ndarray
    weighed: Weighed
    spared: np.ndarray  # by pair, the chance of no further sampled offspring
    weights: np.ndarray  # by slot
    saddle: Solution
    kappa: float
    births: np.ndarray  # about λΔ
    unsampled: np.ndarray  # p
    hidden_lives: np.ndarray  # the chance of a life with no sample and no further sampled offspring
    handovers: np.ndarray  # the weight of an unsampled species budding the next, by their births
    founding: np.ndarray
    root_term: float  # the part of the value that only anticipates the filter at the root
    root_slopes: tuple[float, float]  # in the root's mean p, and in log κ or the anchor's log λ
    gradient: Values | None = None  # once it is worked out


def _heirs(births: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The weights of budding the next ancestor in the earlier and the later half of each station.

    The heir is the last sampled offspring. Others, `usual` to a station, may come before it.
    """
    return births / 2 * scipy.special.exprel(_HALVES * usual)


class Likelihood:
    """One thread's. See `lives.preservation.Preservation` for `shifts`.

    A `plain` stand-in steers less well, but its grid error is purely of second order.
    """

    def __init__(
        self,
        model: RangeModel,
        mesh: Mesh,
        predictors: Predictors,
        shifts: np.ndarray,
        plain: bool = False,
    ) -> None:
        self.model, self.mesh, self._sums = model, mesh, Sums(mesh)
        self.rates, self.lives = Rates(model, mesh.cells, predictors), Lives(model, mesh, shifts)
        self._is_windowed, self._is_plain = model.window.start is not None, plain
        readings, young = mesh.patterns.readings, np.r_[mesh.cells.edges, mesh.cells.edges[-1]]
        founded_by = model.top if self._is_windowed else readings.born_by.max()
        # The station at which the root's terms are taken.
        self._anchor = 0 if self._is_windowed else int(mesh.cells.cell_of(np.array(model.oldest)))
        # The chance of a sample is averaged over the stations up to it. A clade that grows fast
        # began far earlier, and that of the anchor alone would then give a false mode.
        self._root = slice(min(self._anchor, 1), self._anchor + 1)
        latest = np.maximum.reduceat(
            readings.alive_until, np.unique(readings.pattern, return_index=True)[1]
        )
        #: By station, whether the clade is surely alive at its young end.
        self.is_inhabited = (young <= founded_by) & (young > latest.min())
        offset = np.where(self.is_inhabited, _OWN_SHARE, _AFTER_LAST)
        offset[: np.argmax(young <= founded_by) + 1] = _BEFORE_ORIGIN
        if plain:
            offset[:] = _AFTER_LAST if self._is_windowed else _BEFORE_ORIGIN
        offset[0] = _AT_ENTRY if self._is_windowed else _BEFORE_ORIGIN
        self.saddle = Saddle(self._sums, offset, mesh.patterns.counts)
        self._rules = mesh.cells.rules
        is_walked = model.fields[0].kind == "smoothed" and not model.fields[0].tied.all()
        self._guarded = mesh.widths * (young < model.oldest) * is_walked
        self._places = mesh.birth * len(young) + mesh.death
        self.forget()

    def forget(self) -> None:
        """Start the next search for the saddle point from the ranges of the fossils."""
        readings, cells = self.mesh.patterns.readings, self.mesh.cells
        ends = np.array([readings.born_by, readings.alive_until])
        counts = self.mesh.patterns.counts[readings.pattern]
        first, last = (
            np.bincount(cells.cell_of(ages), counts, len(self.mesh.widths))
            for ages in (ends.max(axis=0), ends.min(axis=0))
        )
        ranging = (np.cumsum(first - last) + last)[:-1]
        self.saddle.start = np.array([np.log(1 + ranging), np.zeros(len(ranging))])
        self.saddle.inverse = NO_INVERSE

    def evaluate(self, values: Values) -> Evaluation | None:
        """The stand-in, or None where it cannot be worked out."""
        with np.errstate(all="ignore"):
            found = self._evaluate(values)
        return found if found is not None and np.isfinite(found.value) else None

    def _evaluate(self, values: Values) -> Evaluation | None:
        mesh, n = self.mesh, len(self.mesh.widths)
        rates = self.rates.by_station(values)
        if not max(rates.max() * mesh.widths.max(), np.abs(values.efforts).max()) < 1e6:
            return None
        weighed = self.lives.weigh(values, rates, self.rates.pulses(values))
        births = budding(rates * mesh.widths, *self._rules)[0]
        hidden_lives = np.bincount(self._places, weighed.unsampled, n * n).reshape(n, n)
        unsampled = unsampled_chances(hidden_lives, births)
        usual = births * (1 - unsampled)
        if not usual.sum() < _MOST_BIRTHS:
            return None
        clock = np.exp(to_middles(usual))
        spared = clock[mesh.birth] / clock[mesh.death]
        handovers, reaching = find_handovers(hidden_lives, clock, _heirs(births, usual))
        if not handovers.diagonal().max() < _MOST_HANDOVER:
            return None
        stems = scipy.linalg.lapack.dtrtri(reaching.T, lower=1, overwrite_c=1)[0].T
        lasted = weighed.lasted
        weights = self._sums.weigh(
            weighed.found.slots, lasted.lives * spared[:, None], lasted.classes.weights
        )
        self._sums.use(weights)

        kappa = np.exp(values.scalars[KAPPA]) if self._is_windowed else 0.0
        sources = births.copy()
        sources[0] = kappa
        saddle = self.saddle.solve(sources, stems, usual)
        if saddle is None:
            kept = self.saddle.start, self.saddle.inverse
            self.forget()
            if (saddle := self.saddle.solve(sources, stems, usual)) is None:
                self.saddle.start, self.saddle.inverse = kept
                return None

        value = saddle.value + weighed.level - np.sum(self._excess(rates) ** 2)
        root_term = saddle.barrier
        sampled, conditioned = 1 - unsampled[self._root].mean(), self.model.conditioned
        if conditioned and not sampled > _LEAST_SAMPLED:
            return None
        if self._is_windowed:
            entering, founding = kappa * sampled, np.zeros(n)
            value -= entering + conditioned * np.log(-np.expm1(-entering))
            slope = -1 - conditioned / np.expm1(entering)
            root_slopes = -slope * kappa, slope * entering + saddle.attachments[0]
        else:
            founding = mesh.widths / (self.model.top * births)
            anticipated = np.log(founding[self._anchor] / sampled**conditioned)
            founding /= (1 - unsampled) if conditioned else 1
            weight = 0.0 if self._is_plain else 1.0
            root_term += weight * anticipated
            value += weight * anticipated
            root_slopes = weight * conditioned / sampled, -weight
        tables = kappa, births, unsampled, hidden_lives, handovers, founding, root_term, root_slopes
        return Evaluation(value, values, rates, weighed, spared, weights, saddle, *tables)

    def _excess(self, rates: np.ndarray) -> np.ndarray:
        return np.maximum((rates[0] - rates[1]) * self._guarded - _MOST_GROWTH, 0)

    def _net_births(self, lives: np.ndarray) -> np.ndarray:
        """By station, from lives by pair."""
        mesh, n = self.mesh, len(self.mesh.widths)
        return np.bincount(mesh.birth, lives, n) - np.bincount(mesh.death, lives, n)

    def _slopes(self, last: Evaluation) -> tuple[Slopes, np.ndarray]:
        """In the lives' weights, and in the log births. All are expected numbers."""
        at, birth, death, lasted = (
            last.saddle,
            self.mesh.birth,
            self.mesh.death,
            last.weighed.lasted,
        )
        self._sums.use(last.weights)
        of_slots, sampled, of_mixes = self._sums.gradient(
            at.u,
            at.v,
            last.weighed.found.slots,
            lasted.lives * last.spared[:, None],
            lasted.classes.weights,
        )

        def time_alive(lives: np.ndarray) -> np.ndarray:
            return to_middles(self._net_births(lives))

        hidden, usual = last.weighed.unsampled * last.spared, last.births * (1 - last.unsampled)
        heirs, born = _heirs(last.births * at.worth, usual), at.u[birth] * hidden
        buds = heirs.sum(axis=0).cumsum() - heirs[1]
        ancestral = (buds[death] - buds[birth]) * born
        # Summed from the end, as these fall by many orders through a long record.
        lasting = np.r_[-self._net_births(born)[:0:-1].cumsum()[::-1], 0]
        halves = _HALVES * np.maximum(usual, 1e-4)
        heirs *= _HALVES * (-1 / np.expm1(-halves) - 1 / halves)  # now their slopes in `usual`
        alive = time_alive(sampled.sum(axis=1) + ancestral) - heirs[1] * lasting
        alive[1:] -= heirs[0, 1:] * lasting[:-1]
        of_unsampled = alive * last.births
        of_unsampled[self._root] += last.root_slopes[0] / max(self._anchor, 1)
        off_tree = through_offspring(last.hidden_lives, last.births, of_unsampled)[birth] * hidden
        alive += time_alive(off_tree)
        of_births = at.u * at.worth - alive * usual
        of_births[0] = 0
        if not self._is_windowed:
            of_births[self._anchor] += last.root_slopes[1]
        return Slopes(of_slots, sampled, of_mixes, ancestral + off_tree), of_births

    def add_gradient(self, last: Evaluation, out: Values) -> None:
        """Of the stand-in."""
        slopes, of_births = self._slopes(last)
        of_rates = of_births * budding(last.rates * self.mesh.widths, *self._rules)[1:]
        of_rates += self._excess(last.rates) * self._guarded * last.rates * [[-2], [2]]
        of_pulses = self.lives.add_gradient(
            last.values, last.rates, last.weighed, slopes, out, of_rates
        )
        self.rates.add_gradient(last.values, of_rates, of_pulses, out)
        out.scalars[KAPPA] += self._is_windowed * last.root_slopes[1]

    def expected(self, last: Evaluation) -> tuple[np.ndarray, np.ndarray]:
        """As `lives.factors.Lives.expected`."""
        return self.lives.expected(last.weighed, self._slopes(last)[0])

    def alive(self, last: Evaluation) -> np.ndarray:
        """By edge of the cells, the species expected: a row of the sampled, and one of all."""
        slopes = self._slopes(last)[0]
        sampled = slopes.lives.sum(axis=1)
        changes = [self._net_births(lives) for lives in (sampled, sampled + slopes.unsampled)]
        return np.cumsum(changes, axis=1)[:, :-1]

    def ends(self, last: Evaluation) -> np.ndarray:
        """The chance of each station, by end of life (birth, then death) and pattern."""
        self._sums.use(last.weights)
        chances = self._sums.moments(last.saddle.u, last.saddle.v)[1]
        return chances.reshape(2, len(last.births), -1).transpose(0, 2, 1)

    def _chances(self, last: Evaluation) -> np.ndarray:
        """Of each slot, within its pattern."""
        mesh, pair = self.mesh, self.mesh.support.pair
        lives = last.weights * (last.saddle.u[mesh.birth] * last.saddle.v[mesh.death])[pair]
        return lives / np.bincount(mesh.pattern, lives)[mesh.pattern]

    def briefs(self, last: Evaluation) -> np.ndarray:
        """By pattern and station, the chance of a life that both begins and ends there."""
        mesh, pair = self.mesh, self.mesh.support.pair
        own = np.flatnonzero((mesh.birth == mesh.death)[pair])
        out = np.zeros((len(mesh.patterns.counts), len(mesh.widths)))
        np.add.at(out, (mesh.pattern[own], mesh.birth[pair[own]]), self._chances(last)[own])
        return out

    def correction(self, last: Evaluation, particles: Filter, rng: np.random.Generator) -> float:
        """What to add to the stand-in. Its exponential is an unbiased estimate on this mesh,
        less the known parts of the grid's error."""
        weight = particles.run(last.saddle, last.weights, last.founding, rng)
        births = self.is_inhabited * last.rates[0] * self.mesh.widths
        weight -= _ramp(last.saddle) + _fewness(last.saddle, births)
        return weight - last.root_term - self.cut_off(last)

    def cut_off(self, last: Evaluation) -> float:
        """What is taken off to shut false peaks, at rates that the mesh was not made for."""
        # Where the clade may be absent `_fewness` is far too high, so it counts only the excess.
        beyond = np.maximum(last.rates[0] * self._guarded - BIRTHS_A_CELL, 0) * ~self.is_inhabited
        return _fewness(last.saddle, beyond) + self.mesh.false_gain(self._chances(last))


def _ramp(at: Solution) -> float:
    """What the filter gains by ordering a cell's events, were the lineages many.

    It is a grid error of second order that grows with the record. Leaving it out gives the
    corrected likelihood the stand-in's grid error, which finer meshes can measure.
    """
    brief = at.sources * at.stems.diagonal() * at.briefness
    born, dying, (t, weights) = at.attachments, at.deaths, _GAUSS
    # The 2 fades it out among so few lineages that their mean is no guide.
    alive = at.alive + 2
    rise = (born - dying) * (t - 0.5) + 2 * brief * t * (1 - t)
    mean = weights @ ((born + brief * (1 - 2 * t)) * np.log1p(rise / alive))
    # An event's time changes the parents of the attachments around it.
    variance = ((born - brief) * dying**2 + (dying - brief) * born**2) / 12
    variance += brief * (born**2 + dying**2 - born * dying) / 18
    return float(np.sum((mean + variance / 2 / alive**2)[1:-1]))


def _fewness(at: Solution, births: np.ndarray) -> float:
    """What the filter gains besides where the lineages are few, with `births` a lineage by station.

    It too is of second order. Left in, it makes a false mode of a few lineages in fast turnover.
    """
    return _FEWNESS * float(at.attachments @ (births / (at.alive + 0.5)) ** 2)
