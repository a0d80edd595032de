"""Placing the ends of lives more finely than the chains' cells can.

Cells that suit the parameters may be far wider than the doubt in a rich taxon's age. So the chances
of each pattern's ends are worked out on finer cells too, at a few draws. An end that is drawn at
some quantile of the coarse chances moves to that quantile of the fine ones.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dendropy_diversification.errors import name_some
from dendropy_diversification.fbd.quadrature.accuracy import Meshes, tolerance
from dendropy_diversification.fbd.quadrature.errors import NO_VALUE, UnsuitableError
from dendropy_diversification.fbd.quadrature.histories import Sharpening
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.surface import evaluation
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.chains import Draws

_N_POINTS, _N_DRAWS = 3, 200  # at which the chances are worked out, and the counts' spread
_MOST_PARTS, _MOST_SLOTS, _MOST_CELLS = 16, 3e6, 700
_FLOOR = 1e-8  # the chance that is spread evenly, so that every cell has a quantile
_SLIGHT_CHANCE = 0.1  # of an end within the cells, below which its place matters little
_SLIGHT_SHARE, _SLIGHT_COUNT = 0.01, 0.5  # of a diversity, however well it is known


class _Level(NamedTuple):
    cells: Cells
    chances: np.ndarray  # by end of life, pattern and station; 0 where that has no width
    alive: np.ndarray  # rows of the sampled species and of all, by age

    @property
    def quantiles(self) -> np.ndarray:
        """As in `Sharpening`."""
        widths = self.cells.widths
        totals = np.cumsum(self.chances + _FLOOR * widths / widths.sum(), axis=2)
        totals /= totals[..., -1:]
        totals += np.arange(totals[..., 0].size).reshape(2, -1, 1)
        return totals

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """By end and pattern, the mean and the sd of its age within the cells."""
        widths, totals = self.cells.widths, self.chances.sum(axis=2) + _FLOOR
        middles = np.r_[self.cells.edges, 0] + widths / 2
        means = self.chances @ middles / totals
        squares = self.chances @ (middles**2 + widths**2 / 12) / totals
        return means, np.sqrt(np.maximum(squares - means**2, 0))


class Sharpener:
    """Parts the cells of a plan until its ages and diversity settle, or that would cost too much.

    `pause` may raise, to stop. Without one, time has run out and the cells are left whole.
    """

    def __init__(
        self, problem: Problem, plan: Plan, run: Run, pause: Callable[[], None] | None
    ) -> None:
        self._problem, self._meshes = problem, Meshes(problem, plan, run, pause or (lambda: None))
        self._points, self._limit = plan.surveyed, tolerance(run)
        most = math.sqrt(_MOST_SLOTS / len(problem.survey(plan).mesh.pattern))
        most = max(int(min(most, _MOST_CELLS / len(plan.edges), _MOST_PARTS)), 2) if pause else 1
        if (coarse := self._level(1)) is None:
            raise UnsuitableError(NO_VALUE)
        fine, self.parts = coarse, 1
        self._of_ages, self._of_counts = np.zeros(len(problem.patterns.counts)), 0 * coarse.alive
        while (parts := min(2 * self.parts, most)) > 1.4 * self.parts:
            if (finer := self._level(parts)) is None:
                break
            self._measure(fine, finer, parts / self.parts)
            fine, self.parts = finer, parts
            if self._of_ages.max() < self._limit and self._of_counts.max() < 1:
                break
        self._matters = _matters(fine.alive)
        unseen = np.diff([fine.alive, coarse.alive], axis=1)[:, 0].clip(0) + _SLIGHT_COUNT
        same = np.full(len(coarse.cells.widths), -1)
        same[coarse.cells.widths == 0] = np.flatnonzero(fine.cells.widths == 0)
        self.sharpening = Sharpening(
            fine.cells, coarse.quantiles, fine.quantiles, same, unseen[0] / unseen[1]
        )

    def _level(self, parts: int) -> _Level | None:
        """The mean over the points. Those that give no value on the first level are dropped."""
        surface = self._meshes.finer(parts)
        likelihood, ages = surface.likelihood, self._problem.model.ages
        used: list[np.ndarray] = []
        cells, chances, alive = likelihood.mesh.cells, np.zeros(1, np.float32), np.zeros(1)
        for x in self._points:
            if len(used) < _N_POINTS and (point := surface(x)).found is not None:
                used.append(x)
                chances = chances + likelihood.ends(evaluation(point))
                counts = likelihood.alive(evaluation(point))
                alive = alive + [np.interp(-ages, -cells.edges, row) for row in counts]
                del point
        if not used or (parts > 1 and len(used) < len(self._points)):
            return None
        self._points = np.array(used)
        return _Level(cells, chances * (cells.widths > 0) / len(used), alive / len(used))

    def _measure(self, coarse: _Level, fine: _Level, ratio: float) -> None:
        """The errors that are left in the fine one, taken to be of second order."""
        (before, _), (means, sds) = coarse.moments(), fine.moments()
        is_within = fine.chances.sum(axis=2) > _SLIGHT_CHANCE
        errors = is_within * np.abs(means - before) / (sds + 1e-300)
        self._of_ages = errors.max(axis=0) / (ratio**2 - 1)
        self._of_counts = np.abs(fine.alive - coarse.alive) / _matters(fine.alive) / (ratio**2 - 1)

    def notes(self) -> list[str]:
        """On the taxa whose ages did not settle."""
        patterns = self._problem.patterns
        is_rough = self._of_ages[patterns.of_species[patterns.place]] > self._limit
        if not (names := self._problem.model.taxa.index[is_rough]).size:
            return []
        return [
            f"The grid of time is too coarse for how closely the fossils date some taxa "
            f"({len(names)}), so their ages may be off by up to "
            f"{self._of_ages.max():.1g} posterior standard deviations: {name_some(names)}."
        ]

    def problems(self, draws: Draws) -> list[str]:
        """If the error left in the sampled or the total diversity matters beside its spread."""
        birth, death, total = (
            spaced(np.concatenate(draws[name]), _N_DRAWS)
            for name in ("origination_age", "extinction_age", "n_lineages")
        )
        sampled = [np.sum((death <= age) & (age <= birth), 1) for age in self._problem.model.ages]
        allowed = self._limit * np.array([np.std(sampled, axis=1), total.std(axis=0)])
        left = np.max(self._of_counts / np.maximum(allowed / self._matters, 1))
        return [f"the grid's error in the diversity is {left:.2g} times its limit"] * int(left > 1)


def _matters(counts: np.ndarray) -> np.ndarray:
    return np.maximum(_SLIGHT_SHARE * counts, _SLIGHT_COUNT)
