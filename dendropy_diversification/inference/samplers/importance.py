"""Adaptive importance sampling of a posterior in a few dimensions, with its evidence.

Each particle yields a whole number of draws whose expectation is in proportion to its weight, so
the draws are equally weighted and one evaluation serves both the weight and the draws.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import numpy as np
from scipy.special import logsumexp

from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.diagnostics import Mixing, pareto_shape, worst_mixing
from dendropy_diversification.inference.runtime.journal import Journal, Stopped
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import Stream, stream
from dendropy_diversification.inference.samplers.chains import Draws
from dendropy_diversification.inference.samplers.proposals import (
    MOST_FLAT_AXES,
    Frame,
    Proposal,
    even_shares,
)
from dendropy_diversification.inference.samplers.surrogate import NARROW, WIDE, Learner, find_peak
from dendropy_diversification.inference.samplers.targets import MOST_COPIES, Level, Target, Values

BATCH, _LAST_BATCH = 32, 8  # particles; the latter once few draws are lacking, if they are dear
# Draws a particle of average weight. Few are duplicated, unless the weights are nearly equal.
_YIELD, _DEAR_YIELD = 0.85, 1.0
_MOST_CORRECTION = 0.2  # of the log of the latter, so that the median particle gives one draw
# Draws before the first look at the ESS, over its target. Evenly spread ones need little to spare.
_SURPLUS, _DEAR_SURPLUS = 1.3, 1.02
_MOST_ATTEMPTS = 4
_N_REMEMBERED = 30  # of a failed attempt's heaviest particles, for the next proposal
_LARGEST_PARETO_SHAPE = 0.7
_HARMLESS_WEIGHT = 8  # times the mean: the shape of a tail that ends below this means nothing
_DRAWS_PER_TERM = 10  # with fewer, a regression adds more error than it takes out


def log_mean(log_values: np.ndarray | list[float]) -> float:
    return float(logsumexp(log_values) - math.log(len(log_values)))


def arrange(blocks: list[np.ndarray], n_chains: int, names: Iterable[str] | None = None) -> Draws:
    """Cut runs of draws into chains. Neighbours stay together, so that ESS sees their likeness."""
    n_draws = sum(map(len, blocks)) // n_chains
    arranged = {}
    for name in names or blocks[0].dtype.names or ():
        values = np.concatenate([block[name] for block in blocks])[: n_chains * n_draws]
        arranged[name] = values.reshape(n_chains, n_draws, *values.shape[1:])
    return arranged


@dataclass
class Harvest:
    """The particles of one attempt. Log weights are relative to their proposal's normaliser."""

    log_normaliser: float = 0.0
    log_yield: float = 0.0
    blocks: list[np.ndarray] = field(default_factory=list)  # the draws of each particle
    owners: list[int] = field(default_factory=list)  # by draw, its particle
    keys: list[str] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)
    log_densities: list[float] = field(default_factory=list)
    log_scales: list[float] = field(default_factory=list)  # what the proposal expected of each
    log_weights: list[float] = field(default_factory=list)
    n_draws: int = 0
    n_given_up: int = 0
    has_overflowed: bool = False  # whether a weight asked for more copies than are made

    @property
    def effective_size(self) -> float:
        """Kish's, counting the copies of one particle as one."""
        return self.n_draws**2 / max(sum(len(block) ** 2 for block in self.blocks), 1)

    @property
    def tail_shape(self) -> float:
        """The weights' Pareto k, or 0 where they are all moderate."""
        log_weights = np.array(self.log_weights)
        largest = log_weights.max() - log_mean(log_weights)
        return pareto_shape(log_weights) if largest > math.log(_HARMLESS_WEIGHT) else 0.0

    @property
    def evidence(self) -> tuple[float, float]:
        """The log of the target's integral, and its standard error."""
        mean = log_mean(self.log_weights)
        shares = np.exp(np.array(self.log_weights) - mean)
        return self.log_normaliser + mean, shares.std(ddof=1) / math.sqrt(len(shares))

    def calibrated_weights(self, proposal: Proposal, n_draws: int) -> np.ndarray | None:
        """Weights for the first draws that take most of the parameters' noise out of a mean.

        The posterior's moments are nearly those of the proposal's estimate, which are known, so
        the particles need only measure the difference. The weights are the nearest to equal that
        give those moments. None if the draws are too few.
        """
        points = np.array(self.points)
        terms = proposal.polynomials(points)
        if not 0 < _DRAWS_PER_TERM * terms.shape[1] <= n_draws:
            return None
        true = np.exp(np.array(self.log_weights) - max(self.log_weights))
        log_proposal = np.array(self.log_scales) - self.log_normaliser
        estimated = proposal.estimated_density(points) / np.exp(log_proposal)
        moments = (true / true.sum() - estimated / estimated.sum()) @ terms
        drawn = terms[self.owners[:n_draws]]
        mean = drawn.mean(axis=0)
        return 1 / n_draws + np.linalg.lstsq((drawn - mean).T, moments - mean, rcond=1e-6)[0]


class WeightedSample(NamedTuple):
    """Equally weighted draws, why they fall short, and figures as JSON values."""

    draws: Draws
    problems: list[str]
    figures: dict[str, object]


class Unreachable(InputError):
    """The likelihood is 0, to numerical precision, wherever the prior has its mass."""


class ImportanceSampler(Generic[Values, Level]):
    """Samples any `Target`. One that is computed on a grid overrides `_refine` and `_recover`.

    Parameters
    ----------
    level
        The accuracy at which the target is first evaluated.
    monitored
        The fields of a draw that must reach the run's targets.
    is_dear
        Whether evaluations take most of the time. A closer proposal, drawn from evenly, then
        needs fewer of them.
    """

    def __init__(
        self,
        target: Target[Values, Level],
        level: Level,
        monitored: Collection[str],
        journal: Journal,
        run: Run,
        is_dear: bool = False,
    ) -> None:
        is_dear &= 0 < len(target.start) <= MOST_FLAT_AXES
        self._is_dear = is_dear
        self._margins, self._yield = (NARROW, _DEAR_YIELD) if is_dear else (WIDE, _YIELD)
        self._target, self._level, self._monitored = target, level, monitored
        self._journal, self._run = journal, run
        self._rng = stream(run.seed, Stream.PROPOSAL)
        self._frame = Frame(target.start, 0.5 * np.eye(len(target.start)))
        self._harvest = Harvest()

    def sample(self, names: Collection[str] | None = None) -> WeightedSample | None:
        """Draws of the named fields, or of all. None if a signal came before the first."""
        run = self._run
        run.report(0, "finding the posterior")
        run.save(self._journal.get_state)
        try:
            problems = self._converge()
        except Stopped:
            problems = [run.stop_reason]
        run.save(self._journal.get_state, now=True)
        if self._has_enough_draws:
            draws = arrange(self._harvest.blocks, run.n_chains, names)
            return WeightedSample(draws, problems, self._figures())
        if run.interrupted:
            return None
        white = self._rng.standard_normal((4 * run.n_chains, len(self._frame.centre)))
        guesses = self._target.draw_regardless(self._frame.place(white), self._level)
        if len(guesses) < run.n_chains:
            raise Unreachable(Unreachable.__doc__)
        draws = arrange([np.array(guesses)], run.n_chains, names)
        return WeightedSample(draws, [*problems, "the draws are only first guesses"], {})

    @property
    def _has_enough_draws(self) -> bool:
        """Whether the sample is the harvest's, rather than first guesses."""
        return self._harvest.n_draws >= 4 * self._run.n_chains

    def _log_density(self, points: np.ndarray) -> np.ndarray:
        return self._target.log_density(points, self._level)

    def _find_peak(self) -> Frame:
        return find_peak(self._log_density, self._target.start)

    def _new_learner(self) -> Learner:
        return Learner(self._log_density, self._target.features, self._frame, self._margins)

    def _refine(self, proposal: Proposal) -> bool:
        """Raise the level if need be. True if the posterior then moved away from `proposal`."""
        return False

    def _recover(self, learner: Learner) -> Learner:
        """The learner for another attempt, after one that failed."""
        harvest = self._harvest
        heaviest = np.argsort(harvest.log_weights)[-_N_REMEMBERED:]
        learner.remember(
            np.array(harvest.points)[heaviest], np.array(harvest.log_densities)[heaviest]
        )
        return learner

    def _converge(self) -> list[str]:
        """Sample, and start again with a better level or proposal if either proves wanting."""
        self._frame = self._find_peak()
        learner = self._new_learner()
        attempt = 0
        while True:
            proposal = learner.learn(self._rng)
            if proposal is None:
                raise Unreachable(Unreachable.__doc__)
            self._frame = proposal.moments()
            proposal = proposal.more_cautious(2**attempt)
            if self._refine(proposal):
                learner = self._new_learner()
                continue
            attempt += 1
            self._start_attempt(proposal)
            problems = self._attempt(proposal, is_last=attempt == _MOST_ATTEMPTS)
            if not problems or attempt == _MOST_ATTEMPTS:
                return problems
            learner = self._recover(learner)

    def _start_attempt(self, proposal: Proposal) -> None:
        self._journal.forget(self._harvest.keys)
        self._harvest = Harvest(proposal.log_normaliser, math.log(self._yield))

    def _attempt(self, proposal: Proposal, is_last: bool) -> list[str]:
        """Draw to the run's targets. Return early, with the reasons, if they are out of reach."""
        run, harvest = self._run, self._harvest
        surplus = _DEAR_SURPLUS if self._is_dear else _SURPLUS
        wanted = max(surplus * run.min_ess, 16 * run.n_chains)
        while True:
            while harvest.n_draws < wanted and (is_last or not harvest.has_overflowed):
                is_last_few = self._is_dear and wanted - harvest.n_draws < BATCH
                self._gather_batch(proposal, _LAST_BATCH if is_last_few else BATCH)
                run.report(0.9 * harvest.n_draws / wanted, f"{harvest.n_draws} draws")
                if len(harvest.log_weights) > 20 * (harvest.n_draws + BATCH):
                    return ["the proposal misses the posterior"]
            problems = self._faults()
            if problems and not is_last:
                return problems
            mixing = Mixing(harvest.effective_size, 1)
            if mixing.ess >= run.min_ess:
                draws = arrange(harvest.blocks, run.n_chains, self._monitored)
                measured = worst_mixing(draws.values(), lambda: False)
                mixing = Mixing(min(measured.ess, mixing.ess), measured.rhat)
            # A tail that looks heavy often proves bounded once more of it has been seen.
            if problems and harvest.n_draws < 5 * run.min_ess:
                wanted = 1.5 * harvest.n_draws
                continue
            if problems or not mixing.short_of(run.targets):
                run.report(1, str(mixing))
                return problems
            growth = run.min_ess / mixing.ess
            # Kish's size, unlike the measured one, grows in step with the draws.
            if not (self._is_dear and harvest.effective_size < run.min_ess):
                growth = max(1.03 * growth, 1.05)
            wanted = harvest.n_draws * min(growth, 1.5)

    def _gather_batch(self, proposal: Proposal, n_particles: int) -> None:
        harvest = self._harvest
        if self._is_dear and harvest.log_weights:  # the surface's height is a few percent off
            usual = np.clip(np.median(harvest.log_weights), -_MOST_CORRECTION, _MOST_CORRECTION)
            harvest.log_yield = -float(usual)
        self._gather(self._target, proposal, n_particles)

    def _gather(
        self,
        target: Target[Values, Level],
        proposal: Proposal,
        n_particles: int,
        most_draws: float = math.inf,
    ) -> None:
        """Add particles to the harvest, until it holds `most_draws`."""
        harvest = self._harvest
        points, log_proposal = proposal.sample(self._rng, n_particles)
        log_scales = log_proposal + proposal.log_normaliser
        shares = even_shares(n_particles, 1, self._rng).ravel().tolist() if self._is_dear else []
        results = target.visit(points, harvest.log_yield - log_scales, self._level, shares)
        harvest.keys += results
        harvest.points += list(points)
        harvest.log_scales += list(log_scales)
        for result, log_scale in zip(results.values(), log_scales, strict=True):
            harvest.log_densities.append(float(result["log_density"]))
            harvest.log_weights.append(harvest.log_densities[-1] - log_scale)
            if harvest.log_weights[-1] + harvest.log_yield > math.log(MOST_COPIES):
                harvest.has_overflowed = True
            block = result.get("draws", np.empty(0))
            harvest.n_given_up += int(result.get("n_copies", 0)) - len(block)
            block = block[: int(min(len(block), most_draws - harvest.n_draws))]
            if len(block):
                harvest.blocks.append(block)
                harvest.owners += [len(harvest.log_weights) - 1] * len(block)
                harvest.n_draws += len(block)

    def _faults(self) -> list[str]:
        harvest = self._harvest
        is_heavy = harvest.has_overflowed or harvest.tail_shape > _LARGEST_PARETO_SHAPE
        return ["the importance weights have a heavy tail"] if is_heavy else []

    def _evidence(self) -> tuple[float, float] | None:
        return self._harvest.evidence

    def _figures(self) -> dict[str, object]:
        harvest = self._harvest
        figures: dict[str, object] = {
            "n_particles": len(harvest.log_weights),
            "effective_size": harvest.effective_size,
            "pareto_k": harvest.tail_shape,
        }
        if evidence := self._evidence():
            figures["log_evidence"], figures["log_evidence_error"] = evidence
        return figures
