"""Engine 2: importance sampling of the parameters, with the tree integrated by quadrature.

To the general sampler it adds the control of the grid's error, and resolutions of polytomies.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories.draws import (
    DRAWS_PER_RESOLUTION,
    to_posterior,
)
from dendropy_diversification.clads.histories.estimates import LUCK, Estimates, estimate
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.priors import Prior
from dendropy_diversification.clads.quadrature.funnel import Funnel, funnel_at
from dendropy_diversification.clads.quadrature.grids import Accuracy
from dendropy_diversification.clads.quadrature.likelihood import FINEST
from dendropy_diversification.clads.quadrature.particles import TreeTarget
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.estimator import Fitted
from dendropy_diversification.inference.runtime.journal import Journal
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.chains import Draws
from dendropy_diversification.inference.samplers.importance import (
    BATCH,
    ImportanceSampler,
    Unreachable,
    log_mean,
)
from dendropy_diversification.inference.samplers.proposals import Frame, Proposal
from dendropy_diversification.inference.samplers.surrogate import Learner, find_peak
from dendropy_diversification.inference.samplers.targets import Target

_N_PILOT_CHECKS = 10
_MOST_CAPPED = 16  # draws that pass the cap on hidden lineages, before their share can end a fit
_DEAR_TIPS = 1000  # from here on, a finer proposal costs less than the passes that it saves
_TELLING_CHANGE = 0.4  # in the log likelihood; after a larger one the proposal is learnt anew
_RIDGE = (0.5, 0.7, 0.83, 0.93)  # posteriors often have a ridge toward high epsilon and sigma
_LOPSIDED_SIGMAS, _DECISIVE = (2.0, 4.0), 50.0  # the last is in log density
_LARGEST_TILT = 3  # posterior standard deviations; a resolution further off gets its own proposal
# A few polytomies hardly move a large tree's posterior. Once seen, one anchor gives the offset.
_N_TRIAL_TILTS, _HARMLESS_TILT = 4, 0.15


class GridError(NamedTuple):
    """How much the log likelihood changes on a finer and wider grid, across the posterior."""

    offset: float = 0.0
    spread: float = 0.0

    @classmethod
    def between(cls, coarse: np.ndarray, fine: np.ndarray, log_proposal: np.ndarray) -> "GridError":
        log_weights = np.maximum(coarse, fine) - log_proposal
        seen = np.isfinite(log_weights)
        if not seen.any():
            return cls()
        weights = np.exp(log_weights[seen] - logsumexp(log_weights[seen]))
        changes = np.clip(fine[seen] - coarse[seen], -50, 50)
        offset = weights @ changes
        return cls(float(offset), math.sqrt(weights @ (changes - offset) ** 2))


class ImportanceSampling(ImportanceSampler[Parameters, Accuracy]):
    """One fit by quadrature."""

    def __init__(
        self, data: TreeData, prior: Prior, survival: bool, n_time_slices: int, run: Run
    ) -> None:
        journal = Journal(run)
        self._data, self._prior = data, prior
        self._target_on = partial(
            TreeTarget,
            data,
            prior=prior,
            survival=survival,
            n_time_slices=n_time_slices,
            seed=run.seed,
            journal=journal,
        )
        target = self._target_on(0)
        self._variables = target.observer.variables
        for result in journal.results.values():
            if "draws" in result:
                result["draws"] = target.observer.with_luck(result["draws"])
        self._proposal: Proposal | None = None  # the harvest's, unless each resolution has its own
        self._funnel: Funnel | None = None
        # A resolution of polytomies moves the posterior, so its proposal needs wide margins.
        is_dear = len(data.flat.tips) >= _DEAR_TIPS and not data.has_polytomies
        super().__init__(target, Accuracy(), prior.names, journal, run, is_dear)
        # A spread of log weights this small biases a mean by less than its Monte Carlo error.
        # An offset cancels in the posterior, and the evidence is corrected for it.
        self._allowed = GridError(
            max(0.1, 2e-5 * len(data.flat.tips)), min(max(run.min_ess**-0.5, 0.01), 0.1)
        )

    def fit(self) -> Fitted | None:
        try:
            sample = self.sample(self._variables)
        except Unreachable as error:
            advice = "Check that the prior of lambda0 is in the tree's unit of time."
            raise InputError(f"{error} {advice}") from None
        if sample is None:
            return None
        draws, problems, figures = sample
        if (n_capped := self._harvest.n_given_up) > 0.01 * self._harvest.n_draws:
            problems.append(f"{n_capped} draws passed the cap on hidden lineages")
        info = {"method": "quadrature", **figures}
        return Fitted(to_posterior(draws, self._data, self._estimate(draws)), problems, [], info)

    def _estimate(self, draws: Draws) -> Estimates:
        harvest, n_draws, weights = self._harvest, draws["lambda0"].size, None
        if not self._has_enough_draws:
            return estimate(draws, self._data)
        if self._proposal is not None:
            weights = harvest.calibrated_weights(self._proposal, n_draws)
        luck = [row for block in harvest.blocks for row in block[LUCK]]
        return estimate(draws, self._data, luck, weights)

    def _glance(self, point: np.ndarray) -> float:
        return self._target.glance(point, self._level)

    def _find_peak(self) -> Frame:
        frame = self._find_higher_peak()
        self._funnel = funnel = funnel_at(frame, self._prior, self._glance)
        if funnel is None:
            return frame
        self._target_on = partial(self._target_on, funnel=funnel)
        self._target, self._frame = self._target_on(0), funnel.start
        return find_peak(self._log_density, self._frame.centre, np.diag(self._frame.root))

    def _find_higher_peak(self) -> Frame:
        """A ladder has a second peak, where each split leaves one fast and one slow daughter."""
        if not self._prior.marginals["sigma"].is_free:
            return super()._find_peak()
        far, farther = map(self._lopsided, _LOPSIDED_SIGMAS)
        if (height := self._glance(far)) <= self._glance(self._target.start):
            return super()._find_peak()
        if self._glance(farther) > height + _DECISIVE:
            raise InputError(
                "The tree is too lopsided for ClaDS, as a ladder is: it needs a sigma near "
                f"{_LOPSIDED_SIGMAS[1]:g} or above, at which sisters' rates differ a hundredfold. "
                "Check that its branch lengths are times and that it holds a whole clade. "
                "model='birth_death' fits one rate to it."
            )
        frame = super()._find_peak()
        return find_peak(self._log_density, far) if height > self._glance(frame.centre) else frame

    def _lopsided(self, sigma: float) -> np.ndarray:
        """The usual start, but for this sigma and a fall of one sigma at each split."""
        trend = -1 if self._prior.trend_scales_with_sigma else -sigma
        places = list(self._prior.marginals)
        moved = {places.index("sigma"): 2 * math.log(sigma), places.index("alpha"): trend}
        return self._target.start_with(moved)

    def _new_learner(self) -> Learner:
        learner, epsilon = super()._new_learner(), self._prior.marginals["epsilon"]
        if epsilon.is_free and not self._prior.is_constant and self._funnel is None:
            levels = np.array([epsilon.to_score(x) for x in np.log(_RIDGE)])
            learner.follow_ridge(np.unique(levels[np.abs(levels) < 5]))
        return learner

    @property
    def _grid_error(self) -> GridError:
        return GridError.between(*np.array(self._checks).reshape(-1, 3).T)

    def _is_too_coarse(self, error: GridError, margin: float = 1.0) -> bool:
        offset, spread = self._allowed
        return abs(error.offset) > margin * offset or error.spread > margin * spread

    def _refine(self, proposal: Proposal) -> bool:
        """Refine until a finer grid agrees at a few points."""
        if self._prior.is_constant:
            return False
        points, log_proposal = proposal.sample(self._rng, _N_PILOT_CHECKS, tail=False)
        # Far-fetched points are the dearest, and would count for nothing.
        log_weights = self._log_density(points) - log_proposal
        telling = log_weights >= log_weights.max() - 4
        points, log_proposal = points[telling], log_proposal[telling]

        @cache
        def density(accuracy: Accuracy) -> np.ndarray:
            return self._target.log_density(points, accuracy)

        def change(before: Accuracy, after: Accuracy) -> GridError:
            return GridError.between(density(before), density(after), log_proposal)

        first = now = self._level
        while now.resolution < FINEST and self._is_too_coarse(change(now, now.finer()), margin=0.7):
            wider = now._replace(widening=min(now.widening + 1, FINEST))
            is_narrow = self._is_too_coarse(change(now, wider), margin=0.5)
            now = self._level = wider if is_narrow else now._replace(resolution=now[0] + 1)
        return math.hypot(*change(first, now)) > _TELLING_CHANGE

    def _recover(self, learner: Learner) -> Learner:
        if self._is_too_coarse(self._grid_error) and self._level.resolution < FINEST:
            finer = self._level.finer()
            self._level = finer._replace(widening=min(finer.widening, FINEST))
            return self._new_learner()
        return learner if self._data.has_polytomies else super()._recover(learner)

    def _start_attempt(self, proposal: Proposal) -> None:
        super()._start_attempt(proposal)
        self._checks: list[tuple[float, float, float]] = []
        self._log_evidences: list[float] = []  # by resolution
        self._tilts: list[float] = []
        if self._data.has_polytomies:
            # A simplex across the posterior, and the first resolution's log density at its corners.
            size = len(proposal.frame.centre)
            corners = np.vstack([np.eye(size), np.full(size, -1 / math.sqrt(max(size, 1)))])
            points = self._frame.place(corners)
            self._anchors = points, self._log_density(points)
        else:
            self._proposal = proposal

    def _gather_batch(self, proposal: Proposal, n_particles: int) -> None:
        if self._data.has_polytomies:
            self._gather_resolution(proposal)
        else:
            super()._gather_batch(proposal, n_particles)
        # Such draws are the slowest, and those that are left would not be a fair sample.
        if self._harvest.n_given_up > max(_MOST_CAPPED, self._harvest.n_draws / 4):
            raise InputError(
                "The tree has too many hidden lineages to draw: its complete trees pass 150 "
                "million. Check the sampling fraction, and any prior that forces fast rates."
            )

    def _gather(
        self,
        target: Target[Parameters, Accuracy],
        proposal: Proposal,
        n_particles: int,
        most_draws: float = math.inf,
    ) -> None:
        """One particle in each batch is also evaluated on a finer grid."""
        harvest = self._harvest
        first = len(harvest.log_weights)
        super()._gather(target, proposal, n_particles, most_draws)
        if not self._prior.is_constant and len(self._checks) * BATCH <= first:
            index = first + int(np.argmax(np.array(harvest.log_weights[first:]) > -4))
            fine = target.log_density(harvest.points[index][None], self._level.finer())[0]
            self._checks.append((harvest.log_densities[index], fine, harvest.log_scales[index]))

    def _gather_resolution(self, proposal: Proposal) -> None:
        """Resolve the polytomies anew, shift the proposal to suit, and take a few draws."""
        harvest, (points, base) = self._harvest, self._anchors
        target = self._target_on(1 + len(self._log_evidences))
        is_level = len(self._tilts) >= _N_TRIAL_TILTS and max(self._tilts) < _HARMLESS_TILT
        used = slice(1 if is_level else None)
        change = target.log_density(points[used], self._level) - base[used]
        change = np.broadcast_to(np.nan_to_num(change, posinf=0, neginf=0), len(points))
        design = np.column_stack([np.ones(len(points)), proposal.frame.whiten(points)])
        offset, *slope = np.linalg.solve(design, change)
        proposal = proposal.tilted(offset, np.array(slope))
        self._tilts.append(math.hypot(*slope))
        if self._tilts[-1] > _LARGEST_TILT:
            log_density = partial(target.log_density, level=self._level)
            learner = Learner(log_density, target.features, proposal.moments())
            proposal = learner.learn(self._rng) or proposal
        first, wanted = len(harvest.log_weights), harvest.n_draws + DRAWS_PER_RESOLUTION
        while harvest.n_draws < wanted and len(harvest.log_weights) < first + 50 * BATCH:
            self._gather(target, proposal, wanted - harvest.n_draws + 1, wanted)
        self._log_evidences.append(proposal.log_normaliser + log_mean(harvest.log_weights[first:]))

    def _faults(self) -> list[str]:
        problems = super()._faults()
        if self._is_too_coarse(error := self._grid_error):
            problems.append(
                f"the grid's error in the log likelihood is {error.offset:.2g} ± {error.spread:.2g}"
            )
        return problems

    def _evidence(self) -> tuple[float, float] | None:
        """With polytomies, the mean log evidence over resolutions."""
        each = np.array(self._log_evidences)
        if not self._prior.is_proper or (self._data.has_polytomies and len(each) < 2):
            return None
        if self._data.has_polytomies:
            value, error = each.mean(), each.std(ddof=1) / math.sqrt(len(each))
        else:
            value, error = self._harvest.evidence
        offset, spread = self._grid_error
        return value + offset, math.hypot(error, offset / 3, spread / 3)

    def _figures(self) -> dict[str, object]:
        figures = super()._figures() | {
            "grid_resolution": self._level.resolution,
            "grid_widening": self._level.widening,
            "grid_offset": self._grid_error.offset,
            "grid_spread": self._grid_error.spread,
        }
        if self._data.has_polytomies:
            figures["n_resolutions"] = len(self._log_evidences)
        return figures
