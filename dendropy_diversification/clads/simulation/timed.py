"""Forward runs to a given age under covariates, constant extinction or fossils."""

from typing import Literal, NamedTuple

import numpy as np

from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.histories.real_time import Lineages, unwarped
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation._simulate import Simulator
from dendropy_diversification.clads.simulation.runs import cut_at, spans_crown
from dendropy_diversification.clads.timeline import Timeline


class TimedRun(NamedTuple):
    """Lineages in real time, with the sampled ones marked, and each fossil's host and age."""

    lineages: Lineages
    hosts: np.ndarray
    ages: np.ndarray


class TimedRuns:
    """Finding a fossil changes nothing, so fossils are scattered on a run once it is over."""

    def __init__(
        self, parameters: Parameters, fraction: float, timeline: Timeline, rng: np.random.Generator
    ) -> None:
        assert parameters.log_lambda0 is not None
        self._fraction, self._timeline, self._rng = fraction, timeline, rng
        self._fossil_rate = np.array(parameters.fossil_rate)
        self._clock = clock = timeline.clock_for(parameters._replace(fossil_rate=()))
        root = parameters.log_lambda0 + clock.log_mean_pace
        self._simulator = Simulator(root, parameters.process, rng, clock)
        self.n_lineages = 0  # simulated so far

    def run(self, most_lineages: int) -> TimedRun | Literal[False] | None:
        """One run. None if a crown lineage leaves no sample, and False past `most_lineages`."""
        rng, age = self._rng, self._timeline.crown_age
        run = self._simulator.run_to_age(age, most_lineages, not len(self._fossil_rate))
        self.n_lineages += len(run["fate"]) if run else most_lineages * (run is False)
        if not run:
            return None if run is None else False
        lineages = unwarped(cut_at(run, age), self._clock)
        living = np.flatnonzero(lineages["fate"] == Fate.UNSAMPLED)
        sampled = living[rng.random(len(living)) < self._fraction]
        lineages["fate"][sampled] = Fate.SAMPLED
        hosts, ages = self._scatter(lineages) if len(self._fossil_rate) else (sampled[:0], [])
        if not spans_crown(lineages, np.r_[sampled, hosts]):
            return None
        return TimedRun(lineages, hosts, np.asarray(ages, float))

    def _scatter(self, lineages: Lineages) -> tuple[np.ndarray, np.ndarray]:
        times = self._timeline.overlaps(lineages["start"], lineages["end"])
        counts = self._rng.poisson(self._fossil_rate[:, None] * times)
        intervals, hosts = np.divmod(np.repeat(np.arange(times.size), counts.ravel()), len(times.T))
        youngest = np.array([*self._timeline.circumstances.boundaries, 0])[intervals]
        since = self._rng.random(len(hosts)) * times[intervals, hosts]
        return hosts, np.maximum(lineages["end"][hosts], youngest) + since
