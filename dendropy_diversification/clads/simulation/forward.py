"""Trees simulated under ClaDS, with their true rates."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.histories.complete_trees import (
    build_complete_tree,
    in_preorder,
    with_observed,
)
from dendropy_diversification.clads.histories.real_time import Lineages, rates_at, with_fossils
from dendropy_diversification.clads.known import check_pace, known_model
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.simulation._sampling import Sampling
from dendropy_diversification.clads.simulation._simulate import Simulator
from dendropy_diversification.clads.simulation.runs import cut_at, spans_crown
from dendropy_diversification.clads.simulation.timed import TimedRuns
from dendropy_diversification.clads.timeline import Timeline
from dendropy_diversification.errors import (
    InputError,
    check_choice,
    check_count,
    check_number,
    suggests_keywords,
)
from dendropy_diversification.inference.runtime.streams import RandomState, resolve_seed, stream
from dendropy_diversification.io.curves import Covariates
from dendropy_diversification.trees._walks import nearest_marked
from dendropy_diversification.trees.building import OUTPUTS, BuiltTree, build_tree
from dendropy_diversification.trees.dating import FOSSIL
from dendropy_diversification.trees.flat import FlatTree

MOST_LINEAGES = 4_000_000  # in one run
_MOST_RUNS, _MOST_TIMED_RUNS = 1_000_000, 100_000
_MOST_LINEAGES_IN_ALL = 200_000_000
_EFFECTIVE_RUNS = 100  # that one tree of a given size is chosen from
_FEWEST_EFFECTIVE_RUNS = 5


class SimulatedTree(NamedTuple):
    """One simulation.

    Attributes
    ----------
    complete
        Every lineage. Each node has its ``rate`` and ``hidden``, which is 1 if it has no sampled
        descendant; each tip has a ``status`` of "sampled", "unsampled", "extinct" or "fossil".
        A fossil is a tip of no length on its lineage.
    reconstructed
        The sampled tips. Each node has ``true_rate``, the rate at its branch's start, and each
        tip ``true_tip_rate``, its rate at the present or, for a fossil, at its age. With a fossil
        rate, tips also have ``fossil``, and nodes their ``age``, the least of which is ``end_age``.
    """

    complete: BuiltTree
    reconstructed: BuiltTree


@suggests_keywords
def simulate_clads(
    *,
    lambda0: float,
    sigma: float,
    alpha: float,
    epsilon: float = 0.0,
    mu: float = 0.0,
    fossil_rate: float | Iterable[float] = 0.0,
    fossil_intervals: Iterable[float] | None = None,
    covariates: Covariates | None = None,
    effects: Mapping[str, float] | None = None,
    jump_probability: float = 0.0,
    jump_sigma: float = 0.0,
    sampling_fraction: float = 1.0,
    age: float | None = None,
    n_tips: int | None = None,
    random_state: RandomState = None,
    output: str = "dendropy",
) -> SimulatedTree:
    """Simulate a clade from its crown, given that both crown lineages are sampled.

    Parameters
    ----------
    lambda0, sigma, alpha, epsilon
        The model's parameters. `lambda0` is the rate just before the crown split, per lineage and
        per unit of time; `age` and the branch lengths are in that unit.
    mu, fossil_rate, fossil_intervals, covariates, effects, jump_probability, jump_sigma
        As for ``tree.diversification.log_likelihood``. All but the jumps need `age`.
    sampling_fraction
        Each living species' chance of being sampled.
    age, n_tips
        Give one: the crown age, or the number of sampled tips. For the latter, the crown age has
        a flat prior: many runs go well past that size, and one moment is chosen from all their
        time at it (Hartmann et al. 2010).
    output : {"dendropy", "skbio"}

    Raises
    ------
    InputError
        If the rates explode, or the clade dies out, in so many runs that no fair tree results.

    Examples
    --------
    >>> trees = dd.simulate_clads(lambda0=0.2, sigma=0.2, alpha=0.9, n_tips=30, random_state=1)
    >>> len(trees.reconstructed.leaf_nodes())
    30
    """
    parameters, circumstances = known_model(
        *(lambda0, sigma, alpha, epsilon),
        mu=mu,
        fossil_rate=fossil_rate,
        fossil_intervals=fossil_intervals,
        covariates=covariates,
        effects=effects,
        jump_probability=jump_probability,
        jump_sigma=jump_sigma,
    )
    check_choice("output", output, OUTPUTS)
    if check_number("sampling_fraction", sampling_fraction, strict=True) > 1:
        raise InputError(f"sampling_fraction={sampling_fraction!r} must be in (0, 1].")
    if (age is None) == (n_tips is None):
        raise InputError("Give either age or n_tips.")
    rng = stream(resolve_seed(random_state))
    timeline = None
    if age is not None:
        timeline = Timeline(circumstances, check_number("age", age, strict=True))
        if parameters.is_timed:
            lineages = simulate_timed(parameters, sampling_fraction, timeline, rng)
        else:
            lineages = simulate_to_age(parameters, sampling_fraction, age, rng)
    elif parameters.is_timed:
        raise InputError("mu, fossil_rate and effects tie the model to time: give age, not n_tips.")
    else:
        size = check_count("n_tips", n_tips, minimum=2)
        lineages = simulate_to_size(parameters, sampling_fraction, size, rng)
    if lineages is None:
        raise InputError(
            f"The clade grew past {MOST_LINEAGES:,} lineages. Its rates may be exploding: "
            "lower alpha, sigma, lambda0 or the size asked for."
        )
    lineages = with_observed(in_preorder(lineages))
    labels, at_end = np.full(len(lineages["fate"]), None), lineages["rate"]
    for fate, word in ((Fate.SAMPLED, "sp"), (Fate.FOSSIL, "fossil")):
        sampled = np.flatnonzero(lineages["fate"] == fate)
        labels[sampled] = [f"{word}{number}" for number in range(1, len(sampled) + 1)]
    if timeline is not None:
        at_end = rates_at(lineages, "end", timeline, parameters.effects)
        lineages["rate"] = rates_at(lineages, "start", timeline, parameters.effects)
    flat, first, last = reconstruct(lineages, labels)
    is_tip = flat.n_children == 0
    rates = {
        "true_rate": lineages["rate"][first],
        "true_tip_rate": np.where(is_tip, at_end[last], np.nan),
    }
    if circumstances.fossil_tips:
        rates["age"] = lineages["end"][last]
        rates[FOSSIL] = np.where(is_tip, (lineages["end"][last] > 0).astype(int), None)
    return SimulatedTree(
        build_complete_tree(lineages, labels.tolist(), output), build_tree(flat, rates, output)
    )


def simulate_to_age(
    parameters: Parameters,
    fraction: float,
    age: float,
    rng: np.random.Generator,
    most_lineages: int = MOST_LINEAGES,
) -> Lineages | None:
    """The lineages of one clade; None if a run passes `most_lineages`."""
    simulator = Simulator(parameters.log_lambda0, parameters.process, rng)
    for _ in range(_MOST_RUNS):
        run = simulator.run_to_age(age, most_lineages)
        if run is False:
            return None
        if run is not None:
            lineages = cut_at(run, age)
            living = np.flatnonzero(lineages["fate"] == Fate.UNSAMPLED)
            sampled = living[rng.random(len(living)) < fraction]
            if spans_crown(lineages, sampled):
                return _sample(lineages, sampled)
    raise _hopeless()


def simulate_timed(
    parameters: Parameters, fraction: float, timeline: Timeline, rng: np.random.Generator
) -> Lineages | None:
    """The same under a timeline, in real time and with its fossils."""
    check_pace(parameters, timeline)
    runs = TimedRuns(parameters, fraction, timeline, rng)
    for _ in range(_MOST_TIMED_RUNS):
        if (run := runs.run(MOST_LINEAGES)) is not None:
            return with_fossils(*run) if run else None
    raise _hopeless()


def simulate_to_size(
    parameters: Parameters,
    fraction: float,
    n_tips: int,
    rng: np.random.Generator,
    effective_runs: float = _EFFECTIVE_RUNS,
    budget: int = _MOST_LINEAGES_IN_ALL,
) -> Lineages | None:
    """The lineages of one clade with `n_tips` sampled; None if that is too many."""
    if 2 * n_tips / fraction > MOST_LINEAGES:
        return None
    simulator = Simulator(parameters.log_lambda0, parameters.process, rng)
    most_alive = most_alive_for(n_tips, fraction, parameters.epsilon)
    sampling, weights, moment = Sampling(n_tips, fraction), RunWeights(), math.inf
    for _ in range(_MOST_RUNS):
        weight, held = simulator.run_past_size(
            sampling, most_alive, min(MOST_LINEAGES, budget), weights.total
        )
        weights.add(weight)
        moment = held if held < math.inf else moment
        if weights.n_effective >= effective_runs or simulator.n_simulated > budget:
            break
    if moment == math.inf:
        raise _hopeless()
    if weights.n_effective < min(effective_runs, _FEWEST_EFFECTIVE_RUNS):
        raise InputError(
            f"Too few runs stay at {n_tips:,} tips to choose a fair tree from: their rates "
            "explode, die away or end in extinction. Ask for fewer tips or for an age, or bring "
            "sigma and epsilon nearer 0 and alpha nearer 1."
        )
    return sampled_at(simulator.held_lineages(), moment, n_tips, rng)


class RunWeights:
    """The total weight of some runs, and how many equally weighted runs they are worth."""

    def __init__(self) -> None:
        self.total = 0.0
        self._concentration = 0.0  # the sum of the squared shares; squared weights can overflow

    def add(self, weight: float) -> None:
        if weight > 0:
            self.total += weight
            share = weight / self.total
            self._concentration = self._concentration * (1 - share) ** 2 + share**2

    @property
    def n_effective(self) -> float:
        return 1 / self._concentration if self.total else 0.0


def fewest_alive_for(n_tips: int, fraction: float) -> int:
    """The size below which a run has no real chance of giving as many as `n_tips` tips."""
    return max(int((n_tips - 6 * math.sqrt((1 - fraction) * n_tips)) / fraction), n_tips)


def most_alive_for(n_tips: int, fraction: float, epsilon: float) -> int:
    """The size past which a run has no real chance of ever giving as few as `n_tips` tips."""
    size = (n_tips + math.sqrt(1 - fraction) * (6 * math.sqrt(n_tips) + 15)) / fraction
    # The number alive is a simple random walk, which comes back k steps with chance epsilon^k.
    if epsilon > 0:
        size += min(-10 / math.log(epsilon), 50 * size) if epsilon < 1 else 50 * size
    return int(size)


def sampled_at(run: Lineages, moment: float, n_tips: int, rng: np.random.Generator) -> Lineages:
    """A run as it stood at a moment, with `n_tips` lineages sampled across both crown sides."""
    lineages = cut_at(run, moment)
    living = np.flatnonzero(lineages["fate"] == Fate.UNSAMPLED)
    while not spans_crown(lineages, sampled := rng.choice(living, n_tips, replace=False)):
        pass
    return _sample(lineages, sampled)


def _hopeless() -> InputError:
    return InputError(
        "No run gave such a tree with both crown lineages sampled. "
        "Lower epsilon or the size asked for, or raise sampling_fraction."
    )


def _sample(lineages: Lineages, tips: np.ndarray) -> Lineages:
    lineages["fate"][tips] = Fate.SAMPLED
    return with_observed(lineages)


def reconstruct(
    lineages: Lineages, labels: np.ndarray | None = None
) -> tuple[FlatTree, np.ndarray, np.ndarray]:
    """From lineages in preorder: the tree of the sampled tips, and its branches' end lineages."""
    parent, observed = lineages["parent"].astype(np.int32), lineages["observed"] > 0
    n_daughters = np.bincount(parent[1:][observed[1:]], minlength=len(parent))
    is_node = observed & (n_daughters != 1)
    last = np.flatnonzero(is_node)
    above = (np.cumsum(is_node) - 1)[nearest_marked(parent, is_node)[parent[last[1:]]]]
    # Preorder lists the branches in the same order by their first lineages as by their last.
    first = np.flatnonzero(lineages["observed"] & np.isin(lineages["parent"], [-1, *last]))
    length = np.r_[np.nan, (lineages["start"][first] - lineages["end"][last])[1:]]
    names = last.astype(str) if labels is None else labels[last]
    return FlatTree(np.r_[-1, above].astype(np.int32), length, names.tolist()), first, last
