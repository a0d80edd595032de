"""Checkpoints for samplers that are a fixed sequence of seeded tasks rather than chains."""

import time
from collections.abc import Callable, Iterable, Mapping

from dendropy_diversification.inference.checkpoints import State, nest
from dendropy_diversification.inference.run import Run

_SLICE_SECONDS = 0.5  # between looks at the checkpoint; at its end, threads wait for each other


class Stopped(Exception):
    """The run must stop. Whatever was finished is in the journal."""


class Journal:
    """Remembers each task's result by key. A resumed run replays them and carries on.

    A key must name everything that its task's result depends on, and contain no dot.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.results: dict[str, State] = {}
        for name, values in run.saved.items():
            key, _, field = name.partition(".")
            self.results.setdefault(key, {})[field] = values

    def get_state(self) -> State:
        state: State = {}
        for key, result in self.results.items():
            state |= nest(key, result)
        return state

    def complete(self, tasks: Mapping[str, Callable[[], State]]) -> list[State]:
        """The results of the tasks, in order. Those not yet known run on the run's threads."""
        run = self._run
        waiting = [key for key in reversed(list(tasks)) if key not in self.results]

        def work(deadline: float) -> None:
            while time.monotonic() < deadline and not run.must_stop:
                try:
                    key = waiting.pop()
                except IndexError:
                    return
                self.results[key] = tasks[key]()

        while waiting:
            if run.must_stop:
                raise Stopped
            run.map(work, [time.monotonic() + _SLICE_SECONDS] * run.n_threads)
            run.save(self.get_state)
            run.report()
        return [self.results[key] for key in tasks]

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.results.pop(key, None)
