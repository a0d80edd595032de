"""Fitting what the moves steer by to draws from the posterior. None of it bears on the result."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.skylines.bends import Bends, fit_bends
from dendropy_diversification.fbd.quadrature.skylines.moves import SkylineMoves
from dendropy_diversification.fbd.quadrature.skylines.sketch import fit_sketch, logs, measure
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.quadratics import fit_quadratic, steps_around

_SLOPES_A_STEP = 3  # draws to which the quadratics are fitted
_MOVES_A_DRAW, _MOVES_A_PIECE = 2.0, 150  # to which the bends are fitted: the lesser of the two
_MOVES_A_START = 3
_N_HYPER_SWEEPS = 6  # that bring the hyperparameters to suit a draw


def with_guides(
    problem: Problem,
    plan: Plan,
    centre: np.ndarray,
    draws: np.ndarray,
    run: Run,
    rng_of: Callable[[int], np.random.Generator],
    pause: Callable[[], None],
) -> Plan:
    """The quadratic and the sketch about the centre, fitted to the slopes at the draws."""
    untilted = replace(plan, tilts=0 * plan.tilts)

    def work(part: np.ndarray) -> list[np.ndarray]:
        surface = problem.surface(untilted, True, pause)
        return [measure(problem.layout, surface, x) for x in part]

    steps, n = steps_around(centre, problem.guide(plan).normal(plan.usual_hyper)), len(centre)
    points = np.vstack([steps, spaced(draws, round(_SLOPES_A_STEP * n))])
    rows = np.vstack(run.map(work, np.array_split(points, min(run.n_chains, n // 20 + 1))))
    if np.isnan(rows[0, 0]):
        return plan
    found = fit_quadratic(points, rows[:, 1 : 1 + n] + plan.tilts.sum(axis=0), n)
    powers, origin, sketched = fit_sketch(problem.layout, points, rows, n)
    plan = replace(
        plan,
        quadratic=np.vstack(found),
        sketched=np.vstack(sketched),
        origin=origin,
        powers=powers,
        bends=np.dstack(Bends.level(len(origin))),
    )
    if not problem.layout.is_varied or not len(draws):
        return plan
    return replace(plan, bends=np.dstack(_bends(problem, plan, draws, run, rng_of, pause)))


def _bends(
    problem: Problem,
    plan: Plan,
    draws: np.ndarray,
    run: Run,
    rng_of: Callable[[int], np.random.Generator],
    pause: Callable[[], None],
) -> Bends:
    """From the walks that the plan's sketch proposes at the draws."""
    layout, prior, sketch = problem.layout, problem.coordinates.prior, plan.sketch
    n_moves = min(_MOVES_A_DRAW * len(draws), _MOVES_A_PIECE * len(plan.origin)) / run.n_chains
    starts, tilt = spaced(draws, len(draws)), plan.tilts.sum(axis=0)

    def work(index: int) -> list[tuple[np.ndarray, np.ndarray, float]]:
        surface, rng = problem.surface(plan, True, pause), rng_of(index)
        moves = SkylineMoves(surface, layout, sketch, Bends.from_array(plan.bends), tilt, rng)
        moves.tuning, rows = plan.tunings[index, 1], []

        def missed(x: np.ndarray) -> tuple[np.ndarray, float]:
            own = logs(layout, x)
            return own, surface(x).value - tilt @ x - sketch.value(own, x[layout.rest])

        for x in starts[index :: run.n_chains]:
            hyper = plan.usual_hyper
            for _ in range(_N_HYPER_SWEEPS):
                hyper = prior.draw_hyperparameters(problem.coordinates.deviations(x), hyper, rng)
            before, level = missed(x)
            if np.isfinite(level):
                found = map(missed, itertools.islice(moves.proposals(x, hyper), _MOVES_A_START))
                rows += [(before, after, value - level) for after, value in found]
            if len(rows) >= n_moves:
                break
        return rows

    rows = [row for part in run.map(work, range(run.n_chains)) for row in part]
    if not rows:
        return Bends.from_array(plan.bends)
    return fit_bends(*map(np.array, zip(*rows, strict=True)))
