"""Finding the posterior, and fitting the mesh, the moves and the filter to it.

Each stage turns a plan into a better one. Only the mesh and its tilt bear on the result, and
their error is measured again at the end. The rest decides how quickly the chains mix.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.ndimage

from dendropy_diversification.fbd.quadrature.accuracy import GridError, Meshes, tolerance
from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.guessing import first_guess
from dendropy_diversification.fbd.quadrature.lives.cells import make_cells
from dendropy_diversification.fbd.quadrature.lives.classes import Classes, fossil_scores
from dendropy_diversification.fbd.quadrature.particles import first_stretches, settle_filter
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.skylines import moves
from dendropy_diversification.fbd.quadrature.skylines.sketch import fit_sketch, logs, measure
from dendropy_diversification.fbd.quadrature.sweeps import Mover
from dendropy_diversification.fbd.quadrature.values import PATCHINESS, VARIATION
from dendropy_diversification.inference.diagnostics import mean_ess
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import Stream, stream
from dendropy_diversification.inference.samplers import hamiltonian
from dendropy_diversification.inference.samplers.quadratics import (
    find_peak,
    fit_quadratic,
    steps_around,
)
from dendropy_diversification.inference.samplers.scales import Hyper

MOST_CELLS = 600
_EVENTS_A_CELL = 1.0  # births and deaths of a lineage
_FEWEST_CELLS = 24
_STEADY_FINENESS = 3  # on that, if no rate is walked: such sweeps are cheap, and posteriors narrow
_LIGHTEST = 0.03  # see `Plan.lightest`
_SAFE_SHARE = 0.85  # of the tolerance, which the chains must later meet
_MOST_REFINEMENTS = _MOST_REPEATS = 2
_MOST_GROWTH = 1.3  # of the cells in one refinement. Work and memory grow as their cube
_N_SURVEYED, _N_NORMAL_DRAWS = 16, 1000
_PILOT_SWEEPS = 32, 160  # over all chains: the first time, and the most
_PILOT_SHARE, _MOST_LONGER = 0.1, 5  # of the ESS that is asked for; the most that they are run on
_TILT_POINTS = 0.6  # the fewest, times the square of the tolerance
_SLOPES_A_STEP = 3  # points to which the guides are fitted
_QUICK_CHECK = 8, 12  # the fewest points and the most, while the mesh is still being chosen

Points = list[np.ndarray]


class Stopped(Exception):
    """The run must stop, so the stage under way is dropped."""


class Planner:
    """Its stages depend on the seed and the number of chains, never on the threads."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self._problem, self._run = problem, run
        self._model, self._coordinates = problem.model, problem.coordinates
        self._can_stop = True
        self.stages: list[Callable[[Plan], Plan]] = [
            self._climb,
            self._climb_again,
            self._explore,
            self._settle_mesh,
            self._explore,
            self._explore_further,
            self._settle_tilt,
            self._settle_filter,
        ]

    def first_plan(self) -> Plan:
        """From the record's rough rates. It must be made even if time has run out."""
        guess, n, empty = first_guess(self._problem), self._run.n_chains, np.empty(0)
        x, hyper = guess.centre, self._coordinates.prior.loose()
        origin = logs(self._problem.layout, x)
        blank = np.r_[origin.ravel(), x[self._problem.layout.rest]]
        plan = Plan(
            n_stages=np.array(0),
            n_attempts=np.array(0),
            cell_fineness=np.ones(len(self._model.pieces) - 1),
            class_fineness=np.array(1.0),
            lightest=np.array(_LIGHTEST / 3),
            **dict.fromkeys(("edges", "before", "after", "scores", "surveyed", "stretches"), empty),
            quadratic=np.vstack(guess),
            draws=x[None],
            starts=np.tile(x, (n, 1)),
            scales=np.tile(hyper.scales, (n, 1)),
            jumps=np.tile(hyper.jumps, (n, 1)),
            tunings=np.tile([hamiltonian.FIRST_TUNING, moves.FIRST_TUNING], (n, 1, 1)),
            sketched=np.zeros((2 + len(blank), len(blank))),
            origin=origin,
            powers=np.ones((len(origin), 2)),
            tilts=np.zeros((2, len(x))),
            filter_error=np.zeros(2 + len(x)),
        )
        self._can_stop = False
        plan, self._can_stop = self._with_mesh(plan), True
        return plan

    def advance(self, plan: Plan) -> Plan:
        """One more stage. Raises `Stopped` if the run must stop."""
        return replace(self.stages[int(plan.n_stages)](plan), n_stages=plan.n_stages + 1)

    def pause(self) -> None:
        if self._can_stop and self._run.must_stop:
            raise Stopped

    def _rng(self, plan: Plan, part: int = 0) -> np.random.Generator:
        key = int(plan.n_attempts), int(plan.n_stages), part
        return stream(self._run.seed, Stream.PLANNING, *key)

    def _peak(self, plan: Plan, n_steps: int) -> np.ndarray:
        surface = self._problem.surface(plan, True, self.pause)
        start, guide = self._problem.start(surface, plan, 0), self._problem.guide(plan)
        return find_peak(surface, guide.normal(plan.hyper(0)), guide.shares, start, n_steps)

    def _climb(self, plan: Plan) -> Plan:
        peak = self._peak(plan, 40)
        return self._with_mesh(replace(plan, draws=peak[None], starts=plan.starts * 0 + peak))

    def _climb_again(self, plan: Plan) -> Plan:
        plan = self._around(plan, self._peak(plan, 60))
        plan = self._with_mesh(replace(plan, lightest=np.array(_LIGHTEST)))
        peak = plan.draws[0]
        return self._around(self._with_guides(plan, peak, plan.draws[:0]), peak)

    def _around(self, plan: Plan, peak: np.ndarray) -> Plan:
        normal, rng = self._problem.guide(plan).normal(plan.hyper(0)), self._rng(plan)
        draws = np.tile(peak, (max(self._run.n_chains, 5) + 1, 1))
        # Far out, a normal draw can be far less likely than the normal says.
        draws[1:, : normal.size] += (
            0.6 * normal.spread(rng.standard_normal((normal.size, len(draws) - 1))).T
        )
        return replace(plan, draws=draws, starts=draws[-self._run.n_chains :])

    def _with_guides(self, plan: Plan, centre: np.ndarray, draws: np.ndarray) -> Plan:
        """The quadratic and the sketch about the centre, fitted to the slopes at the draws."""
        problem, untilted = self._problem, replace(plan, tilts=0 * plan.tilts)

        def work(part: np.ndarray) -> list[np.ndarray]:
            surface = problem.surface(untilted, True, self.pause)
            return [measure(problem.layout, surface, x) for x in part]

        hyper = Hyper(np.median(plan.scales, axis=0).astype(int), plan.jumps.mean(axis=0) > 0.6)
        steps, n = steps_around(centre, problem.guide(plan).normal(hyper)), len(centre)
        points = np.vstack([steps, spaced(draws, round(_SLOPES_A_STEP * n))])
        parts = np.array_split(points, min(self._run.n_chains, len(points) // 30 + 1))
        rows = np.vstack(self._run.map(work, parts))
        if np.isnan(rows[0, 0]):
            return plan
        found = fit_quadratic(points, rows[:, 1 : 1 + n] + plan.tilts.sum(axis=0), n)
        powers, origin, sketched = fit_sketch(problem.layout, points, rows, n)
        return replace(
            plan,
            quadratic=np.vstack(found),
            sketched=np.vstack(sketched),
            origin=origin,
            powers=powers,
        )

    def _explore(self, plan: Plan) -> Plan:
        is_first = plan.n_stages == self.stages.index(self._explore)
        n_sweeps = np.clip(self._run.min_ess * 0.4 * (not is_first), *_PILOT_SWEEPS)
        return self._piloted(plan, n_sweeps)

    def _explore_further(self, plan: Plan) -> Plan:
        """If the pilots mixed slowly. A tilt that fits only a corner would waste the whole run."""
        rates = self._problem.surface(plan).likelihood.rates
        watched = np.array([self._problem.reporter.watched(x, rates) for x in plan.draws]).T
        sizes = [mean_ess(one.reshape(self._run.n_chains, -1)) for one in watched if np.ptp(one)]
        shortfall = _PILOT_SHARE * self._run.min_ess / min(sizes, default=np.inf)
        if not shortfall > 1.5:
            return plan
        return self._piloted(plan, len(plan.draws) * min(shortfall, _MOST_LONGER))

    def _piloted(self, plan: Plan, n_in_all: float) -> Plan:
        """Short chains on the stand-in alone, and the guides about their mean."""
        n_chains = self._run.n_chains
        n_sweeps = max(int(n_in_all / n_chains), 10)

        def work(index: int) -> tuple[Hyper, np.ndarray, Points, Points]:
            rng, surface = self._rng(plan, index), self._problem.surface(plan, pause=self.pause)
            mover, visited = Mover(self._problem, plan, surface, rng), []
            mover.tunings = plan.tunings[index] * [1, 0]
            point, hyper = self._problem.start(surface, plan, index), plan.hyper(index)
            tried = mover.remember_proposals()
            for _ in range(n_sweeps):
                moved, hyper = mover.sweep(point, hyper)
                moved = surface.with_gradient(moved)
                point = point if moved.gradient is None else moved
                hyper = mover.redrawn(point, hyper)
                visited.append(point.x)
            return hyper, mover.tunings * [1, 0.5], visited[len(visited) // 4 :], tried

        hypers, tunings, visited, tried = zip(*self._run.map(work, range(n_chains)), strict=True)
        scales, jumps = map(np.array, zip(*hypers, strict=True))
        draws, starts = np.vstack(visited), np.array([one[-1] for one in visited])
        plan = replace(
            plan, draws=draws, starts=starts, scales=scales, jumps=jumps, tunings=np.array(tunings)
        )
        return self._with_guides(
            plan, draws.mean(axis=0), np.vstack([draws, *itertools.chain(*tried)])
        )

    def _grid_error(self, plan: Plan, *points: int) -> GridError | None:
        """At the plan's draws."""
        others = plan.draws if plan.n_attempts else self._normal_draws(plan)
        meshes = Meshes(self._problem, plan, self._run, self.pause)
        return meshes.grid_error(plan.draws, others, *points)

    def _normal_draws(self, plan: Plan) -> np.ndarray:
        """For covariances, which a pilot's draws are too few to give."""
        rng, guide = self._rng(plan), self._problem.guide(plan)
        normals, n = (
            [guide.normal(plan.hyper(k)) for k in range(len(plan.scales))],
            guide.prior.size,
        )
        pairs = itertools.islice(
            zip(itertools.cycle(normals), itertools.cycle(plan.draws)), _N_NORMAL_DRAWS
        )
        return np.array([normal.place(rng.standard_normal(n), x[n:]) for normal, x in pairs])

    def _settle_mesh(self, plan: Plan) -> Plan:
        """Finer, until a tilt can take out its error or it is too large."""
        plan, slope = self._with_mesh(plan), plan.tilts[0]
        for attempt in range(_MOST_REFINEMENTS + 1):
            if (error := self._grid_error(plan, *_QUICK_CHECK)) is None:
                break
            slope = error.slope
            if (
                np.max(error.risks()) < _SAFE_SHARE * tolerance(self._run)
                or attempt == _MOST_REFINEMENTS
            ):
                break
            try:
                plan = self._with_mesh(self._finer(plan, error))
            except UnsuitableError:
                break
        return _retilted(plan, 0, slope)

    def _settle_tilt(self, plan: Plan) -> Plan:
        """The terms are weighed again, now that there are more draws to weigh them at."""
        plan = replace(plan, surveyed=spaced(plan.draws, _N_SURVEYED))
        fewest = math.ceil(_TILT_POINTS * (1 + plan.n_attempts) / tolerance(self._run) ** 2)
        error = self._grid_error(plan, max(fewest, _QUICK_CHECK[0]))
        return plan if error is None else _retilted(plan, 0, error.slope)

    def _finer(self, plan: Plan, error: GridError) -> Plan:
        """More terms, or narrower cells in and beside the pieces whose rates are harmed."""
        of_terms, of_cells = error.risks()
        n, limit = len(plan.cell_fineness), 0.8 * _SAFE_SHARE * tolerance(self._run)
        local = scipy.ndimage.maximum_filter1d(of_cells[: 3 * n].reshape(3, n).max(axis=0), 3)
        local = np.maximum(local, of_cells[3 * n :].max(initial=0))
        factors = np.where(local > limit, np.clip(np.sqrt(local / limit), 1.3, 2), 1)
        growth = np.average(
            factors - 1, weights=np.histogram(plan.edges, self._model.pieces)[0][::-1]
        )
        factors = 1 + (factors - 1) * min((_MOST_GROWTH - 1) / (growth + 1e-9), 1)
        more = 1 + (of_terms.max() > limit)
        return replace(
            plan,
            cell_fineness=plan.cell_fineness * factors,
            class_fineness=plan.class_fineness * more**0.2,
            lightest=plan.lightest / more**1.5,
        )

    def again(self, plan: Plan, draws: np.ndarray, error: GridError) -> Plan | None:
        """The plan for another run, after `draws` showed this `error`, if there is to be one."""
        if plan.n_attempts == _MOST_REPEATS:
            return None
        plan = replace(
            self._finer(plan, error),
            n_stages=np.array(self.stages.index(self._settle_tilt)),
            n_attempts=plan.n_attempts + 1,
            draws=spaced(draws, _N_NORMAL_DRAWS),
            starts=spaced(draws, len(plan.starts)),
        )
        try:
            plan = self._with_mesh(plan)
        except UnsuitableError:
            return None
        return self._with_guides(plan, draws.mean(axis=0), plan.draws)

    def _with_mesh(self, plan: Plan) -> Plan:
        """Cells and classes for the plan's draws."""
        model, problem = self._model, self._problem
        values = list(map(self._coordinates.values, plan.draws))
        rates = np.mean([np.exp(one[:2]) for one in values], axis=0)
        fewest = _FEWEST_CELLS / (model.oldest - model.window.end)
        fewest *= 1 if problem.layout.is_varied else _STEADY_FINENESS
        density = np.maximum(rates.sum(axis=0) / _EVENTS_A_CELL, fewest)
        # Cells before the oldest fossil widen quickly, and so are few.
        lengths = np.diff(np.minimum(model.pieces, model.oldest))[::-1]
        if density * plan.cell_fineness @ lengths > MOST_CELLS:
            raise UnsuitableError(
                f"the record spans more than {MOST_CELLS // 2} species' lifetimes"
            )
        cells = make_cells(model, problem.bins, density, plan.cell_fineness, rates[[0, 1], [0, -1]])

        classes, n_traits = Classes(np.zeros(1), problem.traits), problem.traits.shape[1]
        spread = max(
            classes.spread(one.scalars[VARIATION], one.trait_effects[n_traits:]) for one in values
        )
        patterns, patchiness = problem.patterns, min(one.scalars[PATCHINESS] for one in values)
        information = patterns.terms[:, : patterns.n_curved].copy()
        information.data /= 1 + patchiness**2 * information.data
        most = (information.sum(axis=1) + patterns.n_exact[patterns.readings.pattern]).max()
        usual = problem.bins.n_finds.sum() / patterns.counts.sum()
        scores = fossil_scores(
            float(spread), usual, max(most, 1), n_traits > 0, float(plan.class_fineness)
        )

        plan = replace(
            plan, **cells._asdict(), scores=scores, surveyed=spaced(plan.draws, _N_SURVEYED)
        )
        return replace(
            plan, stretches=first_stretches(problem, problem.survey(plan, self.pause).pulls)
        )

    def _settle_filter(self, plan: Plan) -> Plan:
        """Share out the particles, and learn the slopes of their correction and its error."""
        plan, slope = settle_filter(
            self._problem, plan, self._run, lambda part: self._rng(plan, part), self.pause
        )
        error = Meshes(self._problem, plan, self._run, self.pause).filter_error(plan.draws)
        plan = _retilted(plan, 0, plan.tilts[0] + np.nan_to_num(error.slope, posinf=0, neginf=0))
        return replace(_retilted(plan, 1, slope), filter_error=np.hstack(error))


def _retilted(plan: Plan, which: int, slope: np.ndarray) -> Plan:
    tilts, quadratic = plan.tilts.copy(), plan.quadratic.copy()
    tilts[which] = slope
    quadratic[1] += slope - plan.tilts[which]
    return replace(plan, tilts=tilts, quadratic=quadratic)
