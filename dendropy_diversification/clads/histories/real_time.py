"""From the kernels' lineages, whose ages may be warped, to those of a tree with its fossils."""

from collections.abc import Sequence

import numpy as np

from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.process._clock import Clock
from dendropy_diversification.clads.timeline import Timeline

Lineages = dict[str, np.ndarray]  # as the kernels export them


def unwarped(lineages: Lineages, clock: Clock) -> Lineages:
    """With real ages, and log rates that hold where every predictor is 0."""
    ages = {name: clock.unwarped(lineages[name]) for name in ("start", "end")}
    return lineages | ages | {"log_rate": lineages["log_rate"] - clock.log_mean_pace}


def rates_at(
    lineages: Lineages, moment: str, timeline: Timeline, effects: Sequence[float]
) -> np.ndarray:
    """The speciation rate of each lineage in real time, at its "start" or its "end"."""
    if not effects:
        return lineages["rate"]
    return np.exp(lineages["log_rate"] + np.dot(effects, timeline.at(lineages[moment])))


def with_fossils(lineages: Lineages, hosts: np.ndarray, ages: np.ndarray) -> Lineages:
    """Cut each host at its fossils' ages, and hang a tip of no length from each cut.

    The result has the new tips in the order given, after the lineages, and is not parents first.
    """
    n_old, n_new = len(lineages["parent"]), len(hosts)
    if n_new == 0:
        return lineages
    order = np.lexsort((-ages, hosts))
    tips, rests = n_old + order, n_old + n_new + order
    ages = np.clip(ages, lineages["end"][hosts], lineages["start"][hosts])[order]
    result = {name: np.r_[each, each[hosts], each[hosts]] for name, each in lineages.items()}
    hosts = hosts[order]
    is_first = np.r_[True, np.diff(hosts) != 0]
    is_last = np.roll(is_first, -1)
    before = np.where(is_first, hosts, np.roll(rests, 1))
    last_piece = np.arange(n_old)
    last_piece[hosts[is_last]] = rests[is_last]
    result["parent"][1:n_old] = last_piece[lineages["parent"][1:]]
    result["parent"][tips] = result["parent"][rests] = before
    result["start"][tips] = result["start"][rests] = ages
    result["end"][tips] = result["end"][before] = ages
    result["fate"][tips], result["fate"][before] = Fate.FOSSIL, Fate.SPLIT
    return result
