"""Fitting what the moves steer by to draws from the posterior. None of it bears on the result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.skylines.sketch import fit_sketch, measure
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.quadratics import fit_quadratic, steps_around

_SLOPES_A_STEP = 3  # draws to which the guides are fitted


def with_guides(
    problem: Problem,
    plan: Plan,
    centre: np.ndarray,
    draws: np.ndarray,
    run: Run,
    pause: Callable[[], None],
) -> Plan:
    """The quadratic and the sketch about the centre, fitted to the slopes at the draws."""
    untilted, n = replace(plan, tilts=0 * plan.tilts), len(centre)

    def work(part: np.ndarray) -> list[np.ndarray]:
        surface = problem.surface(untilted, True, pause)
        return [measure(problem.layout, surface, x) for x in part]

    steps = steps_around(centre, problem.guide(plan).normal(plan.usual_hyper))
    points = np.vstack([steps, spaced(draws, _SLOPES_A_STEP * n)])
    parts = np.array_split(points, min(run.n_chains, len(points) // 30 + 1))
    rows = np.vstack(run.map(work, parts))
    if np.isnan(rows[0, 0]):
        return plan
    found = fit_quadratic(points, rows[:, 1 : 1 + n] + plan.tilts.sum(axis=0), n)
    powers, origin, sketched = fit_sketch(problem.layout, points, rows, n)
    return replace(
        plan, quadratic=np.vstack(found), sketched=np.vstack(sketched), origin=origin, powers=powers
    )
