"""How many particles the filter needs in each stretch of time, and the slope of its correction."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, particle_filter, spaced
from dendropy_diversification.fbd.quadrature.surface import evaluation
from dendropy_diversification.inference.runtime.run import Run

_PULL_A_STRETCH = 0.6
# What a sweep costs, in lives drawn by the filter: in any case, and for each slot.
_SWEEP_COST = 2.5e5, 18
_WILDEST = 2.5  # the sd of the filter's log weight beyond which nearly every move would be refused
_PARTICLES = 8, 48, 4096  # fewest, first and most
_MOST_LIVES = 3e6  # over all particles
_N_TRIALS, _N_FITTED = 12, 160  # points: to share out the particles, and to fit their slope
_FLATTEST = 1e-3  # so that draws which all lie at a bound cannot give a vast slope
_SHRINKAGES = np.geomspace(1e-3, 1e3, 25)


def first_stretches(problem: Problem, pulls: np.ndarray) -> np.ndarray:
    """A stretch holds about as many attachments for each lineage as any other."""
    totals = np.cumsum(np.clip(pulls, 0, _PULL_A_STRETCH))
    ends = np.r_[np.flatnonzero(np.diff(totals // _PULL_A_STRETCH)) + 1, len(pulls)]
    size = np.clip(_MOST_LIVES / problem.patterns.counts.sum(), *_PARTICLES[:2])
    return np.array([ends, np.full_like(ends, size)])


def settle_filter(
    problem: Problem,
    plan: Plan,
    run: Run,
    rng_of: Callable[[int], np.random.Generator],
    pause: Callable[[], None],
) -> tuple[Plan, np.ndarray]:
    """The plan with its particles shared out, and the slope of their correction."""

    def trials(points: np.ndarray, n_repeats: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Corrections by point and repeat, and by stretch the weights' variance and the work."""
        ends, parts = plan.stretches[0], np.array_split(points, min(run.n_chains, 2))

        def work(index: int) -> list[tuple[float, np.ndarray, np.ndarray]]:
            surface, rng, rows = problem.surface(plan, pause=pause), rng_of(index), []
            particles = particle_filter(surface.likelihood, plan.stretches)
            for point in (one for one in map(surface, parts[index])):
                if point.found is None:
                    rows += [(-np.inf, np.full(len(ends), np.nan), np.ones(len(ends)))] * n_repeats
                    continue
                last = evaluation(point)
                events = 1 + last.saddle.attachments + last.saddle.deaths
                work = np.add.reduceat(events, np.r_[0, ends[:-1]]) / 2
                for _ in range(n_repeats):
                    found = surface.likelihood.correction(last, particles, rng)
                    rows.append((found, particles.variances, work))
            return rows

        rows = [row for part in run.map(work, range(len(parts))) for row in part]
        corrections, variances, costs = map(np.array, zip(*rows, strict=True))
        # A stretch that no particle survived has no variance of its own.
        variances = np.where(np.isnan(variances), 1, variances).mean(axis=0) + 1e-6
        return corrections.reshape(-1, n_repeats), variances, costs.mean(axis=0)

    sweep = _SWEEP_COST[0] + _SWEEP_COST[1] * len(problem.survey(plan).mesh.pattern)
    for _ in range(2):
        corrections, variances, costs = trials(spaced(plan.draws, _N_TRIALS), 2)
        # The weights' own variances say where the noise arises, and the repeats how much.
        variances *= _noise(corrections) / (variances @ (1 / plan.stretches[1]))
        # Noise of sd s costs sweeps in proportion to s, and takes work in proportion to 1 / s².
        effort = np.sqrt(variances * costs).sum()
        noise = min((2 * effort**2 / sweep) ** (1 / 3), 0.8)
        wanted = np.sqrt(variances / costs) * effort / noise**2
        wanted = np.clip(wanted * min(1, _MOST_LIVES / (wanted @ costs)), *_PARTICLES[::2])
        plan = replace(plan, stretches=np.array([plan.stretches[0], wanted.astype(int)]))
    draws = spaced(plan.draws, _N_FITTED)
    corrections = trials(draws, 1)[0][:, 0]
    known = np.isfinite(corrections)
    if known.sum() < len(known) / 2:
        raise UnsuitableError("too few of the filter's particles keep the clade alive")
    slope = fitted_slope(problem, plan, draws[known], corrections[known])
    if (
        np.std(corrections[known] - problem.coordinates.straightened(draws[known]) @ slope)
        > _WILDEST
    ):
        raise UnsuitableError("the filter's correction varies too much for the chains to mix")
    return plan, slope


def _noise(corrections: np.ndarray) -> float:
    """The variance between pairs of repeats, with a limit on each so that a failure counts."""
    with np.errstate(invalid="ignore"):
        return float(np.fmin(np.diff(corrections) ** 2 / 2, 9).mean()) + 1e-4


def fitted_slope(
    problem: Problem, plan: Plan, points: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Of noisy values in the straightened coordinates, with none in the pulses."""
    normal, coordinates = problem.guide(plan).normal(plan.hyper(0)), problem.coordinates
    units = np.maximum(coordinates.steepness(points).mean(axis=0), _FLATTEST)
    scores = np.array([normal.standardise(x) for x in coordinates.straightened(points) / units])
    slope = np.linalg.solve(normal.spread(np.eye(normal.size)).T, _ridge(scores, values))
    return np.r_[slope, np.zeros(points.shape[1] - len(slope))] / units


def _ridge(scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The slope of values in the scores, shrunk as far as the evidence asks."""
    left, sizes, right = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    values = values - values.mean()
    along = values @ left
    factors = 1 + sizes**2 / (len(values) * _SHRINKAGES[:, None])
    squares = values @ values - (along**2 * (1 - 1 / factors)).sum(axis=1) + 1e-12
    best = factors[np.argmin(len(values) * np.log(squares) + np.log(factors).sum(axis=1))]
    return (along * (1 - 1 / best) / np.maximum(sizes, 1e-9)) @ right
