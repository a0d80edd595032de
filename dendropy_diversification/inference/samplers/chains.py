"""Runs Markov chains until they have converged.

The chains advance in rounds whose lengths depend on the draws alone, never on the clock or the
threads. So one seed gives one result, however the run is interrupted and resumed.
"""

import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dendropy_diversification.inference.diagnostics import Mixing, worst_mixing
from dendropy_diversification.inference.runtime.checkpoints import State, nest, unnest
from dendropy_diversification.inference.runtime.run import Run

Draws = dict[str, np.ndarray]

_SLICE_SECONDS = 0.25  # all chains together, between looks at the signals and the checkpoint
_FIRST_ROUND_DRAWS = 128
_WARM_UP_SHARE = 0.25
_FEWEST_DRAWS = 4


class Chain(Protocol):
    """One Markov chain, with its own random stream."""

    def sweep(self, n_sweeps: int) -> None:
        """Advance without the GIL. How sweeps are split between calls must not matter."""

    def observe(self) -> Draws:
        """The current values, as new arrays whose shapes never change."""

    def get_state(self) -> State:
        """Everything that `set_state` needs to go on bit for bit, the random stream included."""

    def set_state(self, state: State) -> None: ...


class Sample(NamedTuple):
    """Draws of shape (chain, draw, ...), and why they cannot be trusted yet, if so."""

    draws: Draws
    problems: list[str]
    n_sweeps: int


class _Trace:
    """A chain and the draws kept from it, by sweep number."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.n_sweeps = 0
        self.kept: dict[int, Draws] = {}
        self._stride = 1  # sweeps a call, grown while calls stay short

    def advance(self, target: int, thin: int, seconds: float) -> None:
        now = time.monotonic()
        deadline = now + seconds
        while self.n_sweeps < target and now < deadline:
            stride = min(self._stride, thin - self.n_sweeps % thin)
            self.chain.sweep(stride)
            self.n_sweeps += stride
            if self.n_sweeps % thin == 0:
                self.kept[self.n_sweeps] = self.chain.observe()
            started, now = now, time.monotonic()
            if now - started > 0.02:
                self._stride = max(stride // 2, 1)
            elif stride == self._stride:
                self._stride *= 2

    def stacked(self, names: Collection[str], n_draws: int | None = None) -> Draws:
        draws = list(self.kept.values())[:n_draws]
        return {name: np.array([draw[name] for draw in draws]) for name in names}

    @property
    def names(self) -> Collection[str]:
        return next(iter(self.kept.values()), {}).keys()

    def get_state(self) -> State:
        return {
            "sweeps": np.array([self.n_sweeps, *self.kept]),
            **nest("chain", self.chain.get_state()),
            **nest("draws", self.stacked(self.names)),
        }

    def set_state(self, state: State) -> None:
        self.n_sweeps, *kept_at = state["sweeps"].tolist()
        self.chain.set_state(unnest("chain", state))
        draws = unnest("draws", state)
        self.kept = {
            sweep: {name: values[row] for name, values in draws.items()}
            for row, sweep in enumerate(kept_at)
        }


class Ensemble:
    """Chains on one posterior. See `run_chains`; `targets` replace those of the run.

    `revise` is called after each round that falls short, with the sweeps so far, the mixing and a
    way to get draws by name. It may change how the chains move. After a resumption, it may be
    called for the same round again. `hurry` may make the sweeps cheaper that a stopped run still
    needs for its first draws.
    """

    def __init__(
        self,
        chains: Sequence[Chain],
        run: Run,
        monitored: Collection[str],
        thin: int = 1,
        pending: Callable[[Draws], list[str]] | None = None,
        targets: Mixing | None = None,
        warm_up_share: float = _WARM_UP_SHARE,
        first_round: int = _FIRST_ROUND_DRAWS,
        revise: Callable[[int, Mixing, Callable[[Collection[str]], Draws]], None] | None = None,
        hurry: Callable[[], None] = lambda: None,
    ) -> None:
        self._warm_up_share, self._revise, self._hurry = warm_up_share, revise, hurry
        self._targets = targets or run.targets
        self._traces = [_Trace(chain) for chain in chains]
        self._run = run
        self._monitored = monitored
        self._pending = pending
        self._thin = thin
        self._target = first_round * thin
        # Thinning must leave enough draws for both targets to be reachable.
        self._capacity = max(5 * self._targets.ess / len(chains), 5 / (self._targets.rhat - 1), 200)

    def get_state(self) -> State:
        state = {"round": np.array([self._target, self._thin])}
        for index, trace in enumerate(self._traces):
            state |= nest(f"trace{index}", trace.get_state())
        return state

    def set_state(self, state: State) -> None:
        self._target, self._thin = state["round"].tolist()
        for index, trace in enumerate(self._traces):
            trace.set_state(unnest(f"trace{index}", state))

    def converge(self, get_state: Callable[[], State]) -> Sample | None:
        """Run to the targets, checkpointing whatever `get_state` returns."""
        run = self._run
        problems: list[str] = []
        run.save(get_state)
        while self._finish_round(get_state):
            mixing = worst_mixing(self._draws(self._monitored).values(), lambda: run.interrupted)
            if run.interrupted:
                break
            problems = mixing.short_of(self._targets)
            if not problems:
                draws = self._draws()
                problems = self._pending(draws) if self._pending else []
            if self._targets == run.targets:
                run.report(min(mixing.ess / run.min_ess, 0.95) if problems else 1, str(mixing))
            if not problems:
                return Sample(draws, [], self._target)
            if self._revise:
                self._revise(self._target, mixing, self._draws)
                if run.must_stop:
                    break
            self._plan_round(growth=min(max(1.1 * self._targets.ess / max(1, mixing.ess), 1.2), 2))
        run.save(get_state, now=True)
        return self._salvage(problems)

    def _finish_round(self, get_state: Callable[[], State]) -> bool:
        run = self._run
        seconds = _SLICE_SECONDS / math.ceil(len(self._traces) / run.n_threads)
        while any(trace.n_sweeps < self._target for trace in self._traces):
            if run.must_stop:
                return False
            run.map(lambda trace: trace.advance(self._target, self._thin, seconds), self._traces)
            run.save(get_state)
            run.report()
        self._keep_after(self._warm_up_share * self._target)
        return True

    def _plan_round(self, growth: float) -> None:
        target = self._target * growth
        while (1 - self._warm_up_share) * target > self._capacity * self._thin:
            self._thin *= 2
        self._target = self._thin * math.ceil(target / self._thin)
        self._keep_after(self._warm_up_share * self._target)

    def _keep_after(self, warm_up: float) -> None:
        for trace in self._traces:
            trace.kept = {
                sweep: draw
                for sweep, draw in trace.kept.items()
                if sweep > warm_up and sweep % self._thin == 0
            }

    def _draws(self, names: Collection[str] | None = None) -> Draws:
        n_draws = min(len(trace.kept) for trace in self._traces)
        return {
            name: np.array([trace.stacked([name], n_draws)[name] for trace in self._traces])
            for name in names or self._traces[0].names
        }

    def _salvage(self, problems: list[str]) -> Sample | None:
        """What a stopped run has drawn. Out of time before the first draws, it makes a few."""
        self._hurry()
        for trace in self._traces:
            missing = _FEWEST_DRAWS - len(trace.kept)
            if missing > 0 and self._run.interrupted:
                return None
            trace.advance(trace.n_sweeps + missing, 1, math.inf)
        n_sweeps = min(trace.n_sweeps for trace in self._traces)
        draws, run = self._draws(), self._run
        if not run.interrupted:  # those of the last round are out of date
            mixing = worst_mixing((draws[name] for name in self._monitored), lambda: False)
            problems = mixing.short_of(self._targets)
        return Sample(draws, [run.stop_reason, *problems], n_sweeps)


def run_chains(
    chains: Sequence[Chain],
    run: Run,
    monitored: Collection[str],
    thin: int = 1,
    pending: Callable[[Draws], list[str]] | None = None,
) -> Sample | None:
    """Run chains until they reach the run's ESS and R-hat. The first quarter is warm-up.

    Parameters
    ----------
    chains
        Freshly started chains. A resumed run overwrites their states.
    monitored
        The variables, scalar or vector, whose every element must reach the targets.
    thin
        Sweeps between draws at first. It doubles as needed to bound the draws kept.
    pending
        Further conditions on the draws, asked once the targets are met. It words each one that
        fails, and sampling goes on until none does.

    Returns
    -------
    Sample or None
        None only if a signal came before there were draws.
    """
    ensemble = Ensemble(chains, run, monitored, thin, pending)
    if run.saved:
        ensemble.set_state(run.saved)
    run.report(0, "warming up")
    sample = ensemble.converge(ensemble.get_state)
    if sample is not None and not sample.problems:
        run.save(ensemble.get_state, now=True)
    return sample
