"""Engine 1: Markov chains over complete trees."""

import numpy as np

from dendropy_diversification.clads.augmentation._augmentation import AugmentationChain
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories._lineages import MOST_HIDDEN
from dendropy_diversification.clads.histories.draws import (
    DRAWS_PER_RESOLUTION,
    Observer,
    by_name,
    to_posterior,
)
from dendropy_diversification.clads.histories.estimates import estimate
from dendropy_diversification.clads.parameters import CORE
from dendropy_diversification.clads.priors import Prior
from dendropy_diversification.inference.diagnostics import Mixing, largest_log_rhat, worst_mixing
from dendropy_diversification.inference.estimator import Fitted
from dendropy_diversification.inference.runtime.checkpoints import State, nest
from dendropy_diversification.inference.runtime.journal import Journal
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import (
    generator_state,
    restore_generator,
    stream,
)
from dendropy_diversification.inference.samplers.chains import Draws, Ensemble, Sample, run_chains
from dendropy_diversification.inference.samplers.importance import arrange
from dendropy_diversification.trees.binary import BinaryTree

MAX_BRANCH_RHAT = 1.05
_FIRST_THINNING = 12
_RESOLUTION_TARGETS = Mixing(ess=100, rhat=1.05)  # enough to trust the few draws taken from each
# A hidden split shifts the next rate by log alpha. Past this many sigmas none can come or go.
_LARGEST_MOBILE_TREND = 3


def start_chain(
    tree: BinaryTree, prior: Prior, survival: bool, rng: np.random.Generator
) -> AugmentationChain:
    """A chain at a scattered start, so that R-hat can tell if it has not been forgotten."""
    scores = prior.typical_scores() + rng.uniform(-1, 1, 4) * [0.6, 0.6, 0.6, 0.2]
    marginals = prior.marginals.values()
    start = [float(m.from_score(score)) for m, score in zip(marginals, scores, strict=True)]
    return AugmentationChain(
        tree,
        [marginal.table for marginal in marginals],
        prior.trend_scales_with_sigma,
        start,
        prior.marginals["lambda0"].centre_and_spread,
        survival,
        rng,
    )


class _Chain:
    """A kernel as the chain runner wants it."""

    def __init__(
        self, kernel: AugmentationChain, rng: np.random.Generator, observer: Observer
    ) -> None:
        self.kernel = kernel
        self._rng = rng
        self.observer = observer

    def sweep(self, n_sweeps: int) -> None:
        self.kernel.sweep(n_sweeps)

    def observe(self) -> Draws:
        return by_name(self.observer.observe(self.kernel))

    def get_state(self) -> State:
        return self.kernel.get_state() | {"rng": generator_state(self._rng)}

    def set_state(self, state: State) -> None:
        self.kernel.set_state(state)
        restore_generator(self._rng, state["rng"])


def _unsettled_rates(draws: Draws) -> list[str]:
    rhat = largest_log_rhat(draws["branch_rate"])
    if rhat <= MAX_BRANCH_RHAT:
        return []
    return [f"the branch rates' largest R-hat is {rhat:.3f}, above {MAX_BRANCH_RHAT}"]


class Augmentation:
    """One fit by data augmentation."""

    def __init__(
        self, data: TreeData, prior: Prior, survival: bool, n_time_slices: int, run: Run
    ) -> None:
        self._data, self._prior, self._survival = data, prior, survival
        self._n_time_slices, self._run = n_time_slices, run

    def fit(self) -> Fitted | None:
        if self._data.has_polytomies:
            return self._fit_resolutions()
        chains = self._start_chains(0)
        sample = run_chains(chains, self._run, CORE, _FIRST_THINNING, _unsettled_rates)
        if sample is None:
            return None
        return self._finish(sample, max(chain.kernel.most_hidden for chain in chains))

    def _start_chains(self, resolution: int) -> list[_Chain]:
        tree = self._data.resolved(self._run.seed, resolution)
        observer = Observer(self._data, tree, self._n_time_slices)
        streams = (stream(self._run.seed, index, resolution) for index in range(self._run.n_chains))
        return [
            _Chain(start_chain(tree, self._prior, self._survival, rng), rng, observer)
            for rng in streams
        ]

    def _fit_resolutions(self) -> Fitted | None:
        """Pool a few draws from each of as many resolutions as the run's targets need."""
        run = self._run
        journal = Journal(run)
        done: list[State] = []
        problems = [run.stop_reason]
        while not run.must_stop or not (done or run.interrupted):
            done.append(self._fit_resolution(len(done), journal))
            blocks = [result["draws"] for result in done if result]
            if len(blocks) * DRAWS_PER_RESOLUTION < run.min_ess or len(done) % run.n_chains:
                run.report(0.5 * len(done) * DRAWS_PER_RESOLUTION / run.min_ess, "resolving")
                continue
            mixing = worst_mixing(arrange(blocks, run.n_chains, CORE).values(), lambda: False)
            run.report(mixing.ess / run.min_ess, str(mixing))
            if not mixing.short_of(run.targets) and f"done{len(done) - 1}" in journal.results:
                problems = []
                run.save(journal.get_state, now=True)
                break
        done = [result for result in done if result]
        if not done:
            return None
        n_sweeps, most_hidden = np.array([result["counts"] for result in done]).T
        draws = arrange([result["draws"] for result in done], run.n_chains)
        problems = problems and [run.stop_reason]
        fitted = self._finish(Sample(draws, problems, int(n_sweeps.sum())), most_hidden.max())
        fitted.info["n_resolutions"] = len(done)
        return fitted

    def _fit_resolution(self, resolution: int, journal: Journal) -> State:
        finished, running = f"done{resolution}", f"running{resolution}"
        if finished in journal.results:
            return journal.results[finished]
        chains = self._start_chains(resolution)
        ensemble = Ensemble(
            chains, self._run, CORE, _FIRST_THINNING, _unsettled_rates, _RESOLUTION_TARGETS
        )
        if running in journal.results:
            ensemble.set_state(journal.results.pop(running))
        sample = ensemble.converge(
            lambda: journal.get_state() | nest(running, ensemble.get_state())
        )
        if sample is None:
            return {}
        n_draws = max(DRAWS_PER_RESOLUTION, 4 * len(chains))
        draws = np.empty(n_draws, chains[0].observer.dtype)
        for name, values in sample.draws.items():
            pooled = values.reshape(-1, *values.shape[2:])
            draws[name] = pooled[np.arange(n_draws) * len(pooled) // n_draws]
        most_hidden = max(chain.kernel.most_hidden for chain in chains)
        result = {"draws": draws, "counts": np.array([sample.n_sweeps, most_hidden])}
        if not sample.problems:
            journal.results[finished] = result
        return result

    def _finish(self, sample: Sample, most_hidden: int) -> Fitted:
        problems = sample.problems
        if most_hidden >= MOST_HIDDEN / 10:
            problems.append(
                f"a chain held {most_hidden:,} hidden lineages, near the cap of {MOST_HIDDEN:,}"
            )
        trend = np.abs(np.log(sample.draws["alpha"]))
        if np.median(trend - _LARGEST_MOBILE_TREND * sample.draws["sigma"]) > 0:
            problems.append("sigma is too small beside log alpha for augmentation to mix")
        info = {"method": "augmentation", "n_sweeps": sample.n_sweeps, "most_hidden": most_hidden}
        posterior = to_posterior(sample.draws, self._data, estimate(sample.draws, self._data))
        return Fitted(posterior, problems, [], info)
