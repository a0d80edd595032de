"""One fit for each tree of a set, on joblib's workers, with a checkpoint for each."""

import math
import re
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.questions.fitted_trees import pack_trees
from dendropy_diversification.clads.tree_sets.pooling import Layout, contribution, pool
from dendropy_diversification.clads.tree_sets.selection import TreeSet
from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.inference.estimator import Data, Fitted
from dendropy_diversification.inference.runtime import workers
from dendropy_diversification.inference.runtime.checkpoints import (
    Checkpoint,
    CheckpointError,
    State,
)
from dendropy_diversification.inference.runtime.run import Aborted, Run
from dendropy_diversification.inference.runtime.streams import Stream, resolve_seed, stream

Sampler = Callable[[Data, Run], Fitted | None]

_POOLED_PER_ESS = 5  # draws kept over all trees, for each unit of min_ess
_FINER_SLICES = 4  # each tree's curves are drawn this much finer, then read at the common ages
_MOST_BYTES_KEPT = 2**30  # of finished trees' samplers, which let a higher min_ess extend them
_MOST_NOTES = 5


def own_time_slices(n_time_slices: int) -> int:
    return min(_FINER_SLICES * n_time_slices, max(n_time_slices, 1000))


def _read(checkpoint: Checkpoint, seed: int) -> State:
    """A tree's state. A damaged file costs only that tree's work."""
    with suppress(CheckpointError):
        return (checkpoint.read(seed) or (seed, {}))[1]
    return {}


def _fit_tree(
    sample: Sampler,
    data: Data,
    layout: Layout,
    new_run: Callable[..., Run],
    deadline: float,
    is_first: bool,
) -> tuple[State, bool] | None:
    """On a worker: the tree's share of the pool, and whether its run came to its end."""
    left = deadline - time.time()
    if left <= 0 and not is_first:
        return None
    run = new_run(max_time=max(left, 1e-9))
    if run.checkpoint is not None and run.checkpoint.path.parent.is_dir():
        run.saved = _read(run.checkpoint, run.seed)
    else:
        run.checkpoint = None  # this worker does not share the client's disk
    with run.active():
        fitted = sample(data, run)
        if fitted is None or run.interrupted:
            return None
        is_whole = run.stop_reason not in fitted.problems
        problems = [problem for problem in fitted.problems if problem != run.stop_reason]
        fitted = fitted._replace(problems=problems if is_whole else ["it was cut short"])
        return contribution(fitted, TreeData.from_arrays(data), layout), is_whole


class SetRun:
    """Fits the trees that the checkpoint does not hold yet, and pools them all."""

    def __init__(self, trees: TreeSet, sample: Sampler, n_time_slices: int, run: Run) -> None:
        self._trees, self._sample, self._run = trees, sample, run
        n_draws = _POOLED_PER_ESS * run.min_ess / (len(trees.usable) * run.n_chains)
        self._layout = Layout.of(trees.summary, n_time_slices, math.ceil(n_draws))
        self._shares: dict[int, State] = {}
        self._cut_short: dict[int, State] = {}
        self._crashed: list[int] = []
        self._deadline = time.time() + run.seconds_left
        self._folder: Path | None = None

    def fit(self) -> Fitted | None:
        run, trees = self._run, self._trees
        self._resume()
        waiting = [index for index in trees.usable if index not in self._shares]
        with suppress(Aborted):
            self._fit_all(waiting)
        if not (shares := self._shares or self._cut_short):
            if run.interrupted:
                return None
            raise trees.nothing_left()
        posterior, reports = pool(shares, trees.summary)
        problems = []
        n_wanted = len(set(trees.usable) - trees.failures.keys())
        if len(self._shares) < n_wanted:
            problems.append(f"{run.stop_reason} after {len(self._shares):,} of {n_wanted:,} trees")
        if self._crashed:  # sound trees, without which the pool may be biased
            problems.append(f"the fits at index {name_some(sorted(self._crashed))} broke down")
        if unsettled := [index for index in sorted(self._shares) if reports[index]["problems"]]:
            first = "; ".join(reports[unsettled[0]]["problems"])
            problems.append(f"the trees at index {name_some(unsettled)} fell short ({first})")
        notes = self._failure_notes() + _by_kind([each.pop("notes") for each in reports.values()])
        info = {
            "method": next(iter(reports.values()))["method"],
            "n_trees": len(reports),
            "summary_index": trees.summary_index,
            "trees": reports,
            "failed_trees": dict(sorted(trees.failures.items())),
        }
        kept, tips = None, trees.summary.flat.tip_labels
        if not trees.summary.circumstances.fossil_tips:  # they are kept for tests of traits
            kept = pack_trees(trees.__getitem__, list(reports), tips, run.seed)
        return Fitted(posterior, problems, [self._overview(len(reports)), *notes], info, kept)

    def _resume(self) -> None:
        run = self._run
        if run.checkpoint is None:
            return
        run.save(dict, now=True)
        self._folder = run.checkpoint.make_folder(run.seed)
        for index in self._trees.usable:
            if share := _read(self._finished(index), run.seed):
                self._shares[index] = share

    def _finished(self, index: int) -> Checkpoint:
        assert self._folder is not None
        targets = {"min_ess": self._run.min_ess, "max_rhat": self._run.max_rhat}
        return Checkpoint(self._folder / f"{index}.finished", targets)

    def _running(self, index: int) -> Checkpoint | None:
        return None if self._folder is None else Checkpoint(self._folder / f"{index}.running", {})

    def _tasks(self, waiting: list[int], n_threads: int) -> Iterator[tuple[int, workers.Task]]:
        run = self._run
        for index in waiting:
            is_first = not self._shares and index == waiting[0]
            if run.must_stop and not is_first:
                return
            new_run = partial(
                Run,
                seed=resolve_seed(stream(run.seed, Stream.TREE_OF_SET, index)),
                min_ess=run.min_ess,
                max_rhat=run.max_rhat,
                n_chains=run.n_chains,
                n_threads=n_threads,
                checkpoint=self._running(index),
            )
            arguments = (self._trees[index].to_arrays(), self._layout, new_run, self._deadline)
            yield index, partial(_fit_tree, self._sample, *arguments, is_first)

    def _fit_all(self, waiting: list[int]) -> None:
        run = self._run
        if not waiting or run.interrupted:
            return
        n_processes = min(run.n_threads, len(waiting))
        n_threads = 1 if workers.on_cluster() else run.n_threads // n_processes
        with closing(workers.outcomes(self._tasks(waiting, n_threads), n_processes)) as outcomes:
            while True:
                n_done, n_trees = len(self._shares), len(self._trees.usable)
                run.report(n_done / n_trees, f"{n_done:,} of {n_trees:,} trees")
                with run.abortable():
                    index, outcome = next(outcomes, (-1, None))
                if index < 0:
                    return
                if isinstance(outcome, InputError):
                    self._trees.failures[index] = str(outcome)
                elif isinstance(outcome, Exception):
                    self._trees.failures[index] = repr(outcome)
                    self._crashed.append(index)
                elif outcome is not None:
                    self._store(index, *outcome)

    def _store(self, index: int, share: State, is_whole: bool) -> None:
        (self._shares if is_whole else self._cut_short)[index] = share
        running = self._running(index)
        if is_whole and running and self._finished(index).write(self._run.seed, lambda: share):
            with suppress(OSError):
                if running.path.stat().st_size * len(self._trees.usable) > _MOST_BYTES_KEPT:
                    running.path.unlink()

    def _overview(self, n_trees: int) -> str:
        index = self._trees.summary_index
        summary = "the given summary tree" if index is None else f"the tree at index {index}"
        return f"{n_trees:,} trees were pooled with equal weight. Rates are shown on {summary}."

    def _failure_notes(self) -> list[str]:
        failures = sorted(self._trees.failures.items())
        notes = [f"The tree at index {i} was left out: {why}" for i, why in failures[:_MOST_NOTES]]
        if rest := [index for index, _ in failures[_MOST_NOTES:]]:
            notes.append(f"So were the trees at index {name_some(rest)}.")
        if notes:
            warnings.warn(" ".join(notes), UserWarning, stacklevel=6)
        return notes


def _by_kind(notes_of_trees: list[list[str]]) -> list[str]:
    """One example of each kind of note, whatever its figures."""
    kinds = defaultdict(list)
    for note in chain.from_iterable(notes_of_trees):
        kinds[tuple(re.findall(r"[^\W\d]{2,}", note)[:4])].append(note)
    return [
        f"For {len(notes):,} of the trees{', such as' * (len(set(notes)) > 1)}: {notes[0]}"
        for notes in kinds.values()
    ]
