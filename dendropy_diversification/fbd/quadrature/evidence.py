"""The evidence, by a bridge from the chains' draws to normals given the hyperparameters."""

import math
from collections.abc import Callable

import numpy as np
import scipy.ndimage

from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, particle_filter
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import Stream, stream
from dendropy_diversification.inference.samplers.bridge import bridge
from dendropy_diversification.inference.samplers.chains import Draws
from dendropy_diversification.inference.samplers.quadratics import Normal, Quadratic
from dendropy_diversification.inference.samplers.scales import Hyper

_PROPOSALS = 60, 400  # the fewest and the most; between them, as many as the effective draws


def log_evidence(
    problem: Problem, plan: Plan, inner: Draws, run: Run, pause: Callable[[], None]
) -> tuple[float, float]:
    """On the chains' mesh, with its standard error.

    The first half of each chain shapes the proposal, and the second is bridged to it.
    """
    guide, half = problem.guide(plan), inner["x"].shape[1] // 2
    coordinates, tilt = problem.coordinates, plan.tilts[0]
    prior, shares, n = guide.prior, guide.shares, guide.prior.size
    points, *columns = (np.concatenate(inner[name][:, :half]) for name in ("x", *Hyper._fields))
    hypers, deviations = (
        list(map(Hyper, *columns)),
        np.array(list(map(coordinates.deviations, points))),
    )
    proposal = prior.fit_hyperparameters(deviations, hypers)
    # The slope that centres the normals on the draws.
    slope = np.mean(np.array(list(map(prior.stiffness, hypers))) * deviations, axis=0)
    slope = np.r_[slope, np.zeros(points.shape[1] - n)]
    guide = guide._replace(quadratic=Quadratic(points.mean(axis=0), slope, plan.guess.information))
    chances = (shares.places(points[:, n:])[..., None] == np.arange(len(shares.levels))).sum(axis=0)
    chances = chances + 2 * np.exp(coordinates.pulse_chances(plan.draws)) + 1e-6
    chances[:, 1:] = scipy.ndimage.gaussian_filter1d(chances[:, 1:], 1.0, axis=1)
    chances /= chances.sum(axis=1, keepdims=True)

    def log_ratio(x: np.ndarray, normal: Normal, exact: float) -> float:
        proposed = proposal.log_chance(normal.hyper) + normal.log_density(x)
        proposed += np.log(chances[np.arange(len(chances)), shares.places(x[n:])]).sum()
        return exact + prior.log_density(coordinates.deviations(x), normal.hyper) - proposed

    def work(index: int) -> tuple[list[float], list[float]]:
        surface, rng = problem.surface(plan, pause=pause), stream(run.seed, Stream.EVIDENCE, index)
        particles, proposals = particle_filter(surface.likelihood, plan.stretches), []
        for _ in range(math.ceil(np.clip(run.min_ess, *_PROPOSALS) / run.n_chains)):
            normal = guide.normal(proposal.draw(rng))
            f = shares.levels[np.argmax(np.log(chances) + rng.gumbel(size=chances.shape), axis=1)]
            x = normal.place(rng.standard_normal(n), f)
            proposals.append(log_ratio(x, normal, surface.exact(surface(x), particles, rng)))
        later = zip(
            *(inner[name][index, half:] for name in ("x", "untilted", *Hyper._fields)), strict=True
        )
        return [
            log_ratio(x, guide.normal(Hyper(*h)), untilted + tilt @ coordinates.straightened(x))
            for x, untilted, *h in later
        ], proposals

    drawn, proposed = zip(*run.map(work, range(run.n_chains)), strict=True)
    return bridge(np.array(drawn), np.concatenate(proposed))
