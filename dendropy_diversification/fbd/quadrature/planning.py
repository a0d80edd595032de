"""Finding the posterior, and fitting the mesh, the moves and the filter to it.

Each stage turns a plan into a better one. Only the mesh and its tilt bear on the result, and
their error is measured again at the end. The rest decides how quickly the chains mix.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dendropy_diversification.fbd.quadrature.accuracy import (
    FilterError,
    GridError,
    Meshes,
    tolerance,
)
from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.guessing import first_guess
from dendropy_diversification.fbd.quadrature.guiding import refocused, with_guides
from dendropy_diversification.fbd.quadrature.meshing import finer, with_mesh
from dendropy_diversification.fbd.quadrature.particles import fitted_slope, settle_filter
from dendropy_diversification.fbd.quadrature.pilots import check_work, piloted
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.skylines import moves
from dendropy_diversification.fbd.quadrature.skylines.sketch import logs
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import Stream, stream
from dendropy_diversification.inference.samplers import hamiltonian
from dendropy_diversification.inference.samplers.chains import Draws
from dendropy_diversification.inference.samplers.quadratics import find_peak

_LIGHTEST = 0.1  # see `Plan.lightest`
# The sd of the error that a tilt leaves, above which a mesh is refined: after the first pilots, and
# later. Resampling mends what is less. Once the chains have begun, it grows with their progress.
_ROUGH_SPREAD, _SAFE_SPREAD = 2.0, 0.85
_AIM = 0.55  # the sd at which a refinement aims
_ROUGH_TOLERANCE = 0.25  # beyond it, those three grow in proportion
_MOST_REFINEMENTS = _MOST_REPEATS = 2
_N_DRAWS = 1000
_PILOT_SWEEPS = 32, 120  # over all chains: the first time, and the most
_MISSES_KEPT = 4  # for each piece, once the chains' own draws can guide them
_WIDE_WINDOW = 0.5
_FEW_POINTS, _N_POINTS = 10, 24  # at which the error is measured: after the first pilots, and later


class Stopped(Exception):
    """The run must stop, so the stage under way is dropped."""


class Planner:
    """Its stages depend on the seed and the number of chains, never on the threads."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self._problem, self._run = problem, run
        self._model, self._coordinates = problem.model, problem.coordinates
        self._can_stop, self._leniency = True, max(tolerance(run) / _ROUGH_TOLERANCE, 1)
        self.stages: list[Callable[[Plan], Plan]] = [
            self._climb,
            self._climb_again,
            self._explore,
            self._settle_roughly,
            self._explore,
            self._explore_further,
            self._settle,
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
            revised_at=np.array(0),
            cell_fineness=np.ones(len(self._model.pieces) - 1),
            class_fineness=np.array(1.0),
            lightest=np.array(_LIGHTEST / 2),
            **dict.fromkeys(
                ("edges", "orders", "before", "after", "scores", "surveyed", "stretches"), empty
            ),
            quadratic=np.vstack(guess),
            draws=x[None],
            near_misses=x[None][:0],
            starts=np.tile(x, (n, 1)),
            scales=np.tile(hyper.scales, (n, 1)),
            jumps=np.tile(hyper.jumps, (n, 1)),
            tunings=np.tile([hamiltonian.FIRST_TUNING, moves.FIRST_TUNING], (n, 1, 1)),
            sketched=np.zeros((2 + len(blank), len(blank))),
            origin=origin,
            powers=np.ones((len(origin), 2)),
            focus=np.ones(len(self._problem.layout.prior.nodes) - 1),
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
        return self._around(
            with_guides(self._problem, plan, peak, plan.draws[:0], self._run, self.pause), peak
        )

    def _around(self, plan: Plan, peak: np.ndarray) -> Plan:
        normal, rng = self._problem.guide(plan).normal(plan.hyper(0)), self._rng(plan)
        draws = np.tile(peak, (max(self._run.n_chains, 5) + 1, 1))
        # Far out, a normal draw can be far less likely than the normal says.
        draws[1:, : normal.size] += (
            0.6 * normal.spread(rng.standard_normal((normal.size, len(draws) - 1))).T
        )
        return replace(plan, draws=draws, starts=draws[-self._run.n_chains :])

    def _with_guides(self, plan: Plan) -> Plan:
        centre, draws = plan.draws.mean(axis=0), np.vstack([plan.draws, plan.near_misses])
        return with_guides(self._problem, plan, centre, draws, self._run, self.pause)

    def _explore(self, plan: Plan) -> Plan:
        is_first = plan.n_stages == self.stages.index(self._explore)
        n_in_all = np.clip(self._run.min_ess * 0.3 * (not is_first), *_PILOT_SWEEPS)
        rngs = [self._rng(plan, index) for index in range(self._run.n_chains)]
        plan, visited = piloted(self._problem, plan, n_in_all, rngs, self._run, self.pause)
        if not is_first:
            return refocused(self._problem, plan, visited)
        check_work(self._problem, plan)
        return plan

    def _explore_further(self, plan: Plan) -> Plan:
        """If the walks' windows stayed narrow, as they do under poor guides. Those are the cheaper
        to improve before the mesh is refined."""
        if not self._problem.layout.is_varied or np.median(plan.tunings[:, 1, 0]) > _WIDE_WINDOW:
            return plan
        return self._explore(self._with_guides(plan))

    def _settle_roughly(self, plan: Plan) -> Plan:
        return self._with_guides(self._settled(plan, _ROUGH_SPREAD, _FEW_POINTS)[0])

    def _settle(self, plan: Plan) -> Plan:
        plan, slope = self._settled(plan, _SAFE_SPREAD, _N_POINTS)
        return self._with_guides(_retilted(self._problem, plan, 0, slope))

    def _settled(self, plan: Plan, spread: float, n_points: int) -> tuple[Plan, np.ndarray]:
        """A mesh whose error has at most that spread, if one can be had; and its tilt."""
        plan, slope = self._with_mesh(plan), plan.tilts[0]
        for attempt in range(_MOST_REFINEMENTS + 1):
            if (error := self._meshes(plan).grid_error(plan.draws, n_points)) is None:
                break
            slope = error.slope
            if error.spread < spread * self._leniency or attempt == _MOST_REFINEMENTS:
                break
            try:
                plan = self._refined(plan, error, _AIM * self._leniency)
            except UnsuitableError:
                break
        return plan, slope

    def _meshes(self, plan: Plan) -> Meshes:
        return Meshes(self._problem, plan, self._run, self.pause)

    def _refined(self, plan: Plan, error: GridError, aim: float) -> Plan:
        return self._with_mesh(finer(self._problem, plan, error, aim))

    def revised(self, plan: Plan, inner: Draws, progress: float) -> Plan:
        """With the tilts and guides fitted to the chains' draws so far. If those show that the
        mesh will not do, the result is a plan for another run. `progress` is a share of the ESS."""
        points, corrections = np.concatenate(inner["x"]), np.concatenate(inner["correction"])
        plan = replace(
            refocused(self._problem, plan, inner["x"]),
            draws=spaced(points, _N_DRAWS),
            near_misses=spaced(plan.near_misses, len(plan.origin) * _MISSES_KEPT),
        )
        if (error := self._meshes(plan).grid_error(plan.draws, _N_POINTS)) is not None:
            is_coarse = error.spread > (_SAFE_SPREAD + progress) * self._leniency
            if is_coarse and (refined := self._restarted(plan, self._with_mesh)):
                return refined
            plan = _retilted(
                self._problem, plan, 0, error.slope + FilterError.of(plan).usable_slope
            )
        plan = _retilted(
            self._problem, plan, 1, fitted_slope(self._problem, plan, points, corrections)
        )
        return self._with_guides(plan)

    def again(self, plan: Plan, draws: np.ndarray, harm: float) -> Plan | None:
        """The plan for another run, after the `draws` showed this harm, if there is to be one."""
        plan = replace(plan, draws=spaced(draws, _N_DRAWS))
        if (error := self._meshes(plan).grid_error(plan.draws, _N_POINTS)) is None:
            return None
        aim = error.spread * tolerance(self._run) / harm * 0.7
        return self._restarted(plan, lambda one: self._refined(one, error, aim))

    def _restarted(self, plan: Plan, remesh: Callable[[Plan], Plan]) -> Plan | None:
        if plan.n_attempts == _MOST_REPEATS:
            return None
        plan = replace(
            plan,
            n_stages=np.array(self.stages.index(self._settle)),
            n_attempts=plan.n_attempts + 1,
            revised_at=np.array(0),
            starts=plan.draws[: len(plan.starts)],
        )
        try:
            return remesh(plan)
        except UnsuitableError:
            return None

    def _with_mesh(self, plan: Plan) -> Plan:
        return with_mesh(self._problem, plan, self.pause)

    def _settle_filter(self, plan: Plan) -> Plan:
        """Share out the particles, and learn the slopes of their correction and its error."""
        plan, slope = settle_filter(
            self._problem, plan, self._run, lambda part: self._rng(plan, part), self.pause
        )
        error = self._meshes(plan).filter_error(plan.draws)
        plan = _retilted(self._problem, plan, 0, plan.tilts[0] + error.usable_slope)
        return replace(_retilted(self._problem, plan, 1, slope), filter_error=np.hstack(error))


def _retilted(problem: Problem, plan: Plan, which: int, slope: np.ndarray) -> Plan:
    tilts, quadratic = plan.tilts.copy(), plan.quadratic.copy()
    tilts[which] = slope
    quadratic[1] += (slope - plan.tilts[which]) * problem.coordinates.steepness(quadratic[0])
    return replace(plan, tilts=tilts, quadratic=quadratic)
