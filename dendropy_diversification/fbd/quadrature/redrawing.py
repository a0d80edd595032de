"""Histories on finer cells, where the chains' own would misstate the diversity.

A tilt takes the grid's error out of the parameters, but not out of the lives that are drawn with
them. On a well-sampled record those come out too short, and too few are alive at any age.
"""

import math
from collections.abc import Callable

import numpy as np

from dendropy_diversification.fbd.quadrature.accuracy import Meshes, tolerance
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.surface import evaluation
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import Stream, stream
from dendropy_diversification.inference.samplers.chains import Draws

_SLIGHT = 0.01  # the share of a count that never matters, however well the count is known
_N_POINTS, _N_DRAWS = 4, 200  # at which the error is measured, and the counts' spread
_MOST_PARTS, _MOST_SLOTS = 5, 1.2e7
_MORE_PARTICLES, _MOST_TRIES = 2, 5


def refine_histories(
    problem: Problem, plan: Plan, draws: Draws, run: Run, pause: Callable[[], None]
) -> tuple[int, list[str]]:
    """Changes the `draws` if it must. Returns the parts to a cell, and any problem that is left."""
    meshes = Meshes(problem, plan, run, pause)
    excess = _excess(problem, plan, meshes, draws, tolerance(run))
    affordable = math.isqrt(int(_MOST_SLOTS) // len(problem.survey(plan).mesh.pattern))
    parts = max(min(math.ceil(math.sqrt(excess)), affordable, _MOST_PARTS), 1)
    if parts > 1:
        _redraw(problem, meshes, parts, draws, run)
    left = excess / parts**2
    return parts, [f"the grid's error in the diversity is {left:.2g} times its limit"] * (left > 1)


def _excess(problem: Problem, plan: Plan, meshes: Meshes, draws: Draws, limit: float) -> float:
    """The largest error of the sampled or the total diversity, over that which matters."""
    ages, points = problem.model.ages, spaced(np.concatenate(draws["inner.x"]), _N_POINTS)
    edges = np.unique(plan.edges[plan.edges <= ages[0]])
    counts = np.full((2, len(points), 2, len(edges)), np.nan)
    for rows, surface in zip(counts, (meshes.finer(1), meshes.finer(2)), strict=True):
        places = np.searchsorted(-surface.likelihood.mesh.cells.edges, -edges)
        for row, point in zip(rows, map(surface, points), strict=True):
            if point.found is not None:
                row[:] = surface.likelihood.alive(evaluation(point))[:, places]
    base, halves = np.nan_to_num(counts[:, np.isfinite(counts).all(axis=(0, 2, 3))].mean(axis=1))
    birth, death, total = (
        spaced(np.concatenate(draws[name]), _N_DRAWS)
        for name in ("origination_age", "extinction_age", "n_lineages")
    )
    sds = np.array(
        [
            [np.sum((death <= age) & (age <= birth), axis=1).std() for age in edges],
            np.interp(edges, ages[::-1], total.std(axis=0)[::-1]),
        ]
    )
    # Nor does a fraction of one species.
    matters = np.maximum(np.maximum(limit * sds, _SLIGHT * base), 0.5)
    return float(np.max(4 / 3 * np.abs(halves - base) / matters))


def _redraw(problem: Problem, meshes: Meshes, parts: int, draws: Draws, run: Run) -> None:
    """Each from one run of the filter, which is close to exact where the lineages are so many."""
    mesh = meshes.refined(parts)

    def work(chain: int) -> None:
        surface, particles = meshes.filtered(mesh, parts, _MORE_PARTICLES)
        rng = stream(run.seed, Stream.HISTORIES, chain)
        for k, point in enumerate(map(surface, draws["inner.x"][chain])):
            if any(surface.exact(point, particles, rng) > -np.inf for _ in range(_MOST_TRIES)):
                new = problem.histories.draw(evaluation(point), mesh.cells, particles.chosen(), rng)
                for name, values in new.items():
                    draws[name][chain, k] = values

    run.map(work, range(run.n_chains))
