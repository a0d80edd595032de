"""Placing the ends of lives more finely than the chains' cells can.

Cells that suit the parameters may be far wider than the doubt in a rich taxon's age. So the chances
of each pattern's ends are worked out on finer cells too, at a few draws. An end that is drawn at
some quantile of the coarse chances moves to that quantile of the fine ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dendropy_diversification.errors import name_some
from dendropy_diversification.fbd.quadrature.accuracy import Meshes, tolerance
from dendropy_diversification.fbd.quadrature.errors import NO_VALUE, UnsuitableError
from dendropy_diversification.fbd.quadrature.histories import Sharpening
from dendropy_diversification.fbd.quadrature.lives.cells import Cells
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.surface import evaluation
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.chains import Draws

# The draws at which the chances are worked out: this over the square of the tolerance, as far as
# so many slots go over all of them, and the fewest.
_POINTS, _POINT_SLOTS, _FEWEST_POINTS = 0.24, 1_000_000, 3
_N_DRAWS = 200  # that give the counts' spread
_MOST_PARTS = 64
_RARE_END = 0.01
_FLOOR = 1e-8  # the chance that is spread evenly, so that every cell has a quantile
_SLIGHT_CHANCE = 0.1  # of an end within the cells, below which its place matters little
_SLIGHT_SHARE, _SLIGHT_COUNT = 0.01, 0.5  # of a diversity, however well it is known


class _Level(NamedTuple):
    cells: Cells
    chances: np.ndarray  # by end of life, pattern and station; 0 where that has no width
    briefs: np.ndarray  # by pattern and station, for the chains' cells alone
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
    """Halves the cells of a plan until its ages and diversity settle, or that costs too much.

    `pause` may raise, to stop. Without one, time has run out and the cells are left whole.
    """

    def __init__(
        self, problem: Problem, plan: Plan, run: Run, pause: Callable[[], None] | None
    ) -> None:
        self._problem, self._meshes = problem, Meshes(problem, plan, run, pause or (lambda: None))
        # A term that is light on wide cells, and was thinned away, may be heavy on narrow ones.
        (mesh, whole, *_), self._limit = problem.survey(plan), tolerance(run)
        n_points = min(_POINTS / self._limit**2, _POINT_SLOTS / len(whole.pattern))
        self._mesh, self._n_points = mesh, max(round(n_points), _FEWEST_POINTS)
        self._points = plan.surveyed  # unlike its draws, they outlast a revision of the plan
        if (coarse := self._level(mesh)) is None:
            raise UnsuitableError(NO_VALUE)
        fine, parts, is_rough = coarse, np.ones(len(mesh.widths), int), mesh.widths > 0
        self._of_ages = np.zeros(coarse.chances.shape[:2])
        self._of_counts = 0 * coarse.alive
        while pause and is_rough.any() and _is_affordable(whole, more := parts * (1 + is_rough)):
            if (finer := self._level(whole.refined(more))) is None:
                break
            self._measure(fine, finer)
            fine, parts, is_rough = finer, more, self._rough_stations(coarse)
        self.parts = int(parts.max())
        self._matters = _matters(fine.alive)
        unseen = np.diff([fine.alive, coarse.alive], axis=1)[:, 0].clip(0) + _SLIGHT_COUNT
        same = np.full(len(coarse.cells.widths), -1)
        same[coarse.cells.widths == 0] = np.flatnonzero(fine.cells.widths == 0)
        briefs = np.minimum(coarse.briefs / (coarse.chances + _FLOOR), 1)
        self.sharpening = Sharpening(
            fine.cells, coarse.quantiles, fine.quantiles, briefs, same, unseen[0] / unseen[1]
        )

    def _rough_stations(self, coarse: _Level) -> np.ndarray:
        """Those in which an end may lie, or the diversity is taken, that has not settled."""
        chances = coarse.chances[self._of_ages > self._limit / 2]
        is_rough = chances.max(axis=0, initial=0) > _RARE_END
        is_rough[coarse.cells.cell_of(self._problem.model.ages[self._of_counts.max(0) > 1])] = True
        return is_rough & (coarse.cells.widths > 0)

    def _level(self, mesh: Mesh) -> _Level | None:
        """The mean over the points. Those that give no value on the first level are dropped."""
        surface = self._meshes.surface(mesh)
        likelihood, ages = surface.likelihood, self._problem.model.ages
        used: list[np.ndarray] = []
        cells, chances, alive = likelihood.mesh.cells, np.zeros(1, np.float32), np.zeros(1)
        briefs = np.zeros(1)
        for x in self._points:
            if len(used) < self._n_points and (point := surface(x)).found is not None:
                used.append(x)
                chances = chances + likelihood.ends(evaluation(point))
                if mesh is self._mesh:
                    briefs = briefs + likelihood.briefs(evaluation(point))
                counts = likelihood.alive(evaluation(point))
                alive = alive + [np.interp(-ages, -cells.edges, row) for row in counts]
                del point
        if not used or (mesh is not self._mesh and len(used) < len(self._points)):
            return None
        self._points = np.array(used)
        totals = chances * (cells.widths > 0), briefs, alive
        return _Level(cells, *(total / len(used) for total in totals))

    def _measure(self, coarse: _Level, fine: _Level) -> None:
        """The errors that are left in the fine one, taken to be of second order."""
        before, after = np.array(coarse.moments()), np.array(fine.moments())
        is_within = fine.chances.sum(axis=2) > _SLIGHT_CHANCE
        errors = is_within * np.abs(after - before).max(axis=0) / (after[1] + 1e-300)
        self._of_ages = errors / 3
        self._of_counts = np.abs(fine.alive - coarse.alive) / _matters(fine.alive) / 3

    def notes(self) -> list[str]:
        """On the taxa whose ages did not settle."""
        patterns = self._problem.patterns
        is_rough = self._of_ages.max(axis=0)[patterns.of_species[patterns.place]] > self._limit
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


def _is_affordable(mesh: Mesh, parts: np.ndarray) -> bool:
    return bool(parts.max() <= (_MOST_PARTS if mesh.can_refine(parts) else 2))


def _matters(counts: np.ndarray) -> np.ndarray:
    return np.maximum(_SLIGHT_SHARE * counts, _SLIGHT_COUNT)
