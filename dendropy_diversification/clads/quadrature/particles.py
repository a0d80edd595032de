"""ClaDS as a target for importance sampling: one pass over the tree a particle."""

import math
from functools import partial

import numpy as np

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories.draws import Observer
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.priors import Prior
from dendropy_diversification.clads.quadrature.funnel import Funnel
from dendropy_diversification.clads.quadrature.grids import ANY_ROOT, Accuracy
from dendropy_diversification.clads.quadrature.likelihood import GridTooLarge, Likelihood
from dendropy_diversification.inference.runtime.journal import Journal
from dendropy_diversification.inference.samplers.targets import Drawer, Target

# The proposal's heavy tail can stray to a sigma too small for any grid, far outside the prior.
_NEGLIGIBLE_LOG_PRIOR = -15
_HOPELESS_LOG_PRIOR = -100  # a surface need not follow the prior further down


class TreeTarget(Target[Parameters, Accuracy]):
    """The posterior on one resolution of the tree.

    Where rates vary, one pass over the tree averages over lambda0, so it is not among the scores.
    Given a `funnel`, points are in its coordinates.
    """

    def __init__(
        self,
        data: TreeData,
        resolution: int,
        prior: Prior,
        survival: bool,
        n_time_slices: int,
        seed: int,
        journal: Journal,
        funnel: Funnel | None = None,
    ) -> None:
        sampled = [list(prior.marginals).index(label) for label in prior.sampled]
        start = prior.typical_scores()
        super().__init__(list(prior.marginals.values()), sampled, start, journal, seed, resolution)
        self._prior, self._funnel = prior, funnel
        tree = data.resolved(seed, resolution)
        self.observer = Observer(data, tree, n_time_slices, prior.names)
        root = prior.marginals["lambda0"]
        low, high = root.from_score(np.array([-3.5, 3.5])).tolist()
        root_range = (low, high) if root.is_proper else ANY_ROOT
        self._likelihood = Likelihood(
            tree, survival, root.table, root_range, data.timeline, prior.root_centres
        )

    def _parameters(self, coordinates: list[float]) -> Parameters:
        return self._prior.parameters(coordinates)

    def _locate(self, points: np.ndarray) -> list[tuple[Parameters, float]]:
        if self._funnel is None:
            return super()._locate(points)
        scores, log_jacobians = self._funnel.scores(points)
        located = zip(super()._locate(scores), log_jacobians.tolist(), strict=True)
        return [(parameters, log_prior + more) for (parameters, log_prior), more in located]

    def features(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._funnel is None:
            return super().features(points)
        scores, log_jacobians = self._funnel.scores(points)
        log_prior = np.maximum(super().features(scores)[1], _HOPELESS_LOG_PRIOR)
        return points, log_prior + log_jacobians

    def _straighten(self, coordinates: np.ndarray) -> None:
        """Toward 0 these cease to matter, which their logarithms would hide."""
        for place, label in enumerate(self._prior.marginals):
            if label in ("epsilon", "mu", "jump_probability"):
                log_unit = 0 if label == "epsilon" else self._prior.typical[label] + 1
                coordinates[:, place] = np.log1p(np.exp(coordinates[:, place] - log_unit))

    def _evaluate(
        self, parameters: Parameters, log_prior: float, level: Accuracy, rng: np.random.Generator
    ) -> tuple[float, Drawer]:
        try:
            log_likelihood, sampler = self._likelihood.evaluate(parameters, level, rng)
        except GridTooLarge:
            if log_prior > _NEGLIGIBLE_LOG_PRIOR:
                raise
            return -math.inf, lambda _: None
        if sampler is None:
            return log_likelihood, lambda _: None
        return log_likelihood, partial(self.observer.draw, sampler, parameters)
