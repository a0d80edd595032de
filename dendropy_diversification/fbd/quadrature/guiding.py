"""Fitting what the moves steer by to draws from the posterior. None of it bears on the result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.ndimage

from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.skylines.layout import LEVEL
from dendropy_diversification.fbd.quadrature.skylines.sketch import fit_sketch, logs, measure
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.quadratics import fit_quadratic, steps_around

_SLOPES_A_STEP = 3  # draws to which the guides are fitted
_MOST_LAG = 8  # sweeps over which a rate's memory is summed
_FOCUS = 0.4, 8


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
    tilts = plan.tilts.sum(axis=0) * problem.coordinates.steepness(points)
    found = fit_quadratic(points, rows[:, 1 : 1 + n] + tilts, n)
    powers, origin, sketched = fit_sketch(problem.layout, points, rows, n)
    return replace(
        plan, quadratic=np.vstack(found), sketched=np.vstack(sketched), origin=origin, powers=powers
    )


def refocused(problem: Problem, plan: Plan, chains: np.ndarray) -> Plan:
    """With more walks where these points, by chain and sweep, moved slowly, and fewer elsewhere."""
    layout = problem.layout
    rates = np.array([[logs(layout, x)[:, :LEVEL] for x in chain] for chain in chains])
    variances, times = rates.var(axis=(0, 1)) + 1e-12, np.ones(rates.shape[2:])
    for lag in range(1, min(_MOST_LAG, rates.shape[1] // 3) + 1):
        times += 2 - np.mean((rates[:, lag:] - rates[:, :-lag]) ** 2, axis=(0, 1)) / variances
    times = np.where(variances > 1e-9, times, 0).max(axis=1).clip(1)
    times = np.maximum.reduceat(times, layout.prior.nodes[:-1])
    times = scipy.ndimage.gaussian_filter1d(times, 0.7)
    focus = plan.focus * times / np.median(times)
    return replace(plan, focus=np.clip(focus / np.median(focus), *_FOCUS))
