"""Short chains on the stand-in alone, whose draws the mesh and the guides are first fitted to."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem
from dendropy_diversification.fbd.quadrature.sweeps import Mover
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.scales import Hyper

_FEWEST_SWEEPS = 10
# Pilots are hopeless if more than this share of sweeps meet rates that give no likelihood, though
# their turns have shrunk to steps of under so many radians.
_MOST_FAILING, _LEAST_STEP = 0.5, 0.12
# Slots over the square of that step: four times the work of 5,000 mammal genera, which take hours.
_MOST_WORK = 1e7


def _step(tunings: np.ndarray) -> float:
    return float(np.median(tunings[:, 0, 0]))


def check_work(problem: Problem, plan: Plan) -> None:
    """Raises `UnsuitableError` if the first pilots show that the fit would be impractical."""
    step = max(_step(plan.tunings), _LEAST_STEP)  # a small record has time to mend a short one
    if len(problem.survey(plan).mesh.pattern) / step**2 > _MOST_WORK:
        raise UnsuitableError("its pilot runs move too slowly for so large a record")


def piloted(
    problem: Problem,
    plan: Plan,
    n_in_all: float,
    rngs: Sequence[np.random.Generator],
    run: Run,
    pause: Callable[[], None],
) -> tuple[Plan, np.ndarray]:
    """The plan after so many sweeps over all chains, and its new draws by chain.

    Raises `UnsuitableError` where going on would take days and not converge.
    """
    n_sweeps = max(int(n_in_all / len(rngs)), _FEWEST_SWEEPS)
    has_failed = np.zeros((len(rngs), n_sweeps), bool)

    def work(index: int) -> tuple[Hyper, np.ndarray, list[np.ndarray], list[np.ndarray]]:
        surface = problem.surface(plan, pause=pause)
        mover, visited = Mover(problem, plan, surface, rngs[index]), []
        mover.tunings = plan.tunings[index] * [1, 0]
        point, hyper = problem.start(surface, plan, index), plan.hyper(index)
        tried = mover.remember_proposals()
        for k in range(n_sweeps):
            n_failures = surface.n_failures
            moved, hyper = mover.sweep(point, hyper)
            has_failed[index, k] = surface.n_failures > n_failures
            moved = surface.with_gradient(moved)
            point = point if moved.gradient is None else moved
            hyper = mover.redrawn(point, hyper)
            visited.append(point.x)
        return hyper, mover.tunings * [1, 0.5], visited[len(visited) // 4 :], tried

    hypers, tunings, visited, tried = zip(*run.map(work, range(len(rngs))), strict=True)
    if has_failed.mean() > _MOST_FAILING and _step(np.array(tunings)) < _LEAST_STEP:
        raise UnsuitableError(
            "its pilot runs can hardly move, as when a record is dated less finely than its "
            "table says"
        )
    scales, jumps = map(np.array, zip(*hypers, strict=True))
    chains = np.array(visited)
    plan = replace(
        plan,
        draws=np.concatenate(chains),
        near_misses=np.reshape([*itertools.chain(*tried)], (-1, chains.shape[2])),
        starts=chains[:, -1],
        scales=scales,
        jumps=jumps,
        tunings=np.array(tunings),
    )
    return plan, chains
