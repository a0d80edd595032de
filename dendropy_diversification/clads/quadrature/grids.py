"""Chooses the quadrature's grid for a tree and a set of parameters.

The choice is a guess that errs on the safe side. Nothing rests on it: `likelihood.py` and
`engine.py` measure the error against a finer and wider grid, and refine until it is small. So the
constants here are tuned, not derived: they set the cost of a fit, and how often it must refine.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.quadrature.windows import Windows
from dendropy_diversification.trees.binary import BinaryTree

ANY_ROOT = (-math.inf, math.inf)
_UNTIMED = dict.fromkeys(("table_below", "table_above", "tip_margin"), 0.0)
_BLOCK = 8  # cells that the kernels' loops take at once


class _Limit(NamedTuple):
    """A step or tolerance. Errors add up over a tree, so it shrinks as a power of its size."""

    scale: float
    power: float
    most: float  # on small trees
    per_level: float  # of resolution
    least: float = 0.0

    def at(self, n_nodes: int, resolution: int) -> float:
        size = min(max(self.scale * n_nodes**-self.power, self.least), self.most)
        return size * self.per_level**resolution


# Cubic interpolation and the implicit scheme are of order 4, hence the fourth roots.
_TABLE_STEP = _Limit(scale=0.9, power=0.25, most=0.14, per_level=0.6)  # in log(rate * age)
_PROPAGATOR_STEP = _Limit(scale=1.8, power=0.25, most=0.2, per_level=0.75, least=0.14)
# Every tip reads the same table, so its errors add in full. Those of steps mostly cancel.
_TABLE_TOLERANCE = _Limit(scale=0.003, power=1, most=1e-5, per_level=0.1)
_STEP_TOLERANCE = _Limit(scale=1.5, power=0.5, most=0.015, per_level=0.3)
_STIFF_TOLERANCE = _Limit(scale=6.0, power=1, most=0.02, per_level=0.2)
# A single step across a branch seldom stands. Two levels that took the same steps would agree.
_STIFF_SHARE, _STIFF_SHARE_PER_LEVEL = 0.5, 0.65
_STIFF_COST = 80  # of a branch, in explicit steps
_FRACTION_STEP = 1.5  # table steps: the tables are smoother in log f than in log(rate * age)

# The trapezoid rule's error falls faster than any power of the spacing, so a level takes little.
_SPACING_PER_LEVEL = 0.9
_WIDEST_IN_SIGMAS = 1.15  # sums K to within 1e-6
_WIDEST_IN_LOG_RATE = 0.8  # resolves exp(-rate * length), whatever sigma
_SMOOTH_MINIMUM = (2, 4)  # the power that joins those two, and its rise where all splits hide
_REACH, _REACH_PER_LEVEL = 5.5, 0.5  # of K, in sigmas: under 1e-7 of it is cut
_REACH_PER_WIDENING = 2  # under a known root, which can force daughters into K's tail
_STRETCH_PER_WIDENING = 1.4
_NARROWING_PER_WIDENING = 0.7  # undoes as much as the margins are stretched


class _Margin(NamedTuple):
    """How far in log rate the grid goes past a guess."""

    base: float
    sigmas: float

    def at(self, sigma: float) -> float:
        return self.base + self.sigmas * sigma


_BELOW_SLOWEST = _Margin(0.7, 3)
_ABOVE_FASTEST = _Margin(0.5, 2)
_LONGEST_TAIL = _Margin(2, 10)  # further above, where the tail hardly decays
_TAIL_FOLDS = 10  # e-folds of that tail which the grid holds
_CRITICAL, _CRITICAL_FOLDS = (0.002, 0.04), 3.0  # of 1 - epsilon, over which the longest tail grows
_FEW_SPLITS = 20  # over the number of branches: a small tree's guesses are this much vaguer
_LEAST_HEADROOM = 3  # in log rate, above what a branch's nearness to the crown allows
_EDGE_SIGMAS = 2  # between a grid's or table's end and the furthest mother that it serves
_ROOT_FOLDS, _FARTHEST_ROOT = 5.5, 20  # the same tail for the root, and its limit in log rate
_ROOT_SIGMAS = 6  # around a known root, for its daughters
# With a tiny sigma all rates stay near a known root, and so can the grid.
_STRAY_SIGMAS = 7  # standard deviations of the sum of the steps from the root
_SPARE_SPLITS, _SPLITS_PER_EVENT = 20, 4  # hidden ones: a constant, and per root rate * crown age
_SMALL_STRAY = 0.5  # in log rate
_TABLE_FALL = 0.5  # the most that log T may fall in a table step, under a known root
_LEAST_LOG_TIP = 230  # T is not kept below exp(-230)

# Jumps are rare, so less of their tails is needed than of the small steps'.
_JUMP_REACH = -1.7  # added to the reach, in their standard deviations
_JUMP_BELOW, _JUMP_ABOVE = 0.8, 1.2  # added to the window, in the same
_BELOW_PARENT, _TIP_JUMP = _Margin(0.3, 2), 2.0  # a terminal branch is free to be slow
_IDLE = 0.02  # in rate * crown age: the table of E is level below it
_LEAST_FOSSILS = 0.1  # in the crown's age; with fewer, it is the age that limits the hidden splits
_TABLE_ABOVE = 5  # e-folds of the rates' upper tail, by which the table of E outreaches the grid
_TABLE_SPLITS = 8  # of a doomed clade, beyond those that its slowest window's rate leads to

# Explicit steps lag behind long runs of hidden splits, and their own control cannot see it.
_FAR_ROOT = 6.5  # in log rate above the fastest part of the tree: a cascade starts at the crown
_NEAR_FASTEST = 1  # in log rate: branches this far above it are in a cascade; roots below force one
_LAGGING_EPSILON = 0.6  # above it, three quarters of a fast lineage's events are hidden splits
_LEAST_PATIENCE = 0.017  # the share of the propagators' price spent on steps where all splits hide
_PATIENT_RUN, _RARE_RUN = 8, 0.028  # a run of hidden splits that lags, and a chance too low to heed
_SPLITS_PER_STEP = 4  # that a fourth-order step follows
_DIFFUSION = 5  # about pi^2 / 2: a random walk's loss from an interval, per (sigma / width)^2
# Steps are stricter where the rates' upper tail is long, since more errors there count.
_SHORT_TAIL, _STRICTNESS_POWER, _STRICTEST = 3, 1.5, 0.05
_LINGERING_SHARE, _SLOWEST_LINGERING = 0.6, 0.15  # of the tail's decay, for errors at fast rates
# With epsilon = 0, a fast rate is still not infinitely dear; with epsilon = 1, not quite free.
_LEAST_SURVIVAL, _LEAST_DEARNESS = 0.005, 1e-4


class Accuracy(NamedTuple):
    """Each level of `resolution` cuts the error about fivefold; `widening` adds to the window."""

    resolution: int = 0
    widening: int = 0

    @property
    def stretch(self) -> float:
        """Of the window's margins."""
        return _STRETCH_PER_WIDENING**self.widening

    def finer(self) -> "Accuracy":
        return Accuracy(self.resolution + 1, self.widening + 1)


class Mixture(NamedTuple):
    """The sampling fractions that get tables, and how each branch's own is made from them."""

    fractions: np.ndarray
    first_table: np.ndarray
    weights: np.ndarray
    n_mixed: int


def mix_fractions(tree: BinaryTree, resolution: int) -> Mixture:
    """Tabulate each distinct fraction or, if that is more tables, even steps in log f."""
    distinct, table_of = np.unique(tree.fraction, return_inverse=True)
    weights = np.zeros((len(tree.fraction), 4))
    low, high = np.log(distinct[[0, -1]])
    step = _FRACTION_STEP * _TABLE_STEP.at(len(weights), resolution)
    n_tables = max(math.ceil((high - low) / step), 3) + 1  # a cubic needs four
    if len(distinct) <= n_tables:
        weights[:, 0] = 1
        return Mixture(distinct, table_of.astype(np.intc), weights, 1)
    position = (np.log(tree.fraction) - low) / (high - low) * (n_tables - 1)
    first = np.clip(position.astype(np.intc) - 1, 0, n_tables - 4)
    for k in range(4):
        others = [other for other in range(4) if other != k]
        weights[:, k] = math.prod((position - first - other) / (k - other) for other in others)
    return Mixture(np.exp(np.linspace(low, high, n_tables)), first, weights, 4)


class GridPlanner:
    """Grids for one tree. `root_range` is where the prior of log lambda0, if any, has its mass."""

    def __init__(self, tree: BinaryTree, root_range: tuple[float, float] = ANY_ROOT) -> None:
        self._n_nodes = len(tree.age)
        self._crown_age = float(tree.age[0])
        self.windows = Windows.of(tree, root_range)
        self._slowest, self._fastest = self.windows[:2]
        self._highest_root = root_range[1]

    def grid(self, parameters: Parameters, accuracy: Accuracy) -> dict[str, float]:
        """The kernels' ``Grid`` struct."""
        sigma, resolution, n_nodes = parameters.sigma, accuracy.resolution, self._n_nodes
        jump_sigma = parameters.jump_sigma if parameters.jump_probability else 0
        has_background = parameters.has_background
        lift = self._hidden_lift(parameters) if has_background else 0.0
        if parameters.mu:  # the turnover of the fastest lineages stands for it
            turnover = parameters.mu / (math.exp(self._fastest) + parameters.mu)
            parameters = parameters._replace(epsilon=parameters.epsilon + turnover)
        kept = _fast_survival(parameters)
        # The trapezoid rule must resolve both the inheritance kernel and exp(-rate * length).
        # Where hidden splits smooth their product, the finer of the two nearly suffices.
        power = _SMOOTH_MINIMUM[0] + _SMOOTH_MINIMUM[1] * kept
        narrowest = min(sigma, jump_sigma or sigma)
        fineness = (_WIDEST_IN_SIGMAS * narrowest) ** -power + _WIDEST_IN_LOG_RATE**-power
        spacing = _SPACING_PER_LEVEL**resolution * fineness ** (-1 / power)
        decay, stretch = _tail_decay(parameters, kept), accuracy.stretch
        usual_low, usual_high, high = self._window(parameters, decay, stretch)
        usual_low -= stretch * _JUMP_BELOW * jump_sigma
        above = lift + stretch * _JUMP_ABOVE * jump_sigma
        usual_high, high = usual_high + above, high + above
        tip_margin = 0.0
        if has_background:
            tip_margin = _BELOW_PARENT.at(sigma) + _TIP_JUMP * jump_sigma
            tip_margin = stretch * min(tip_margin, high - usual_low)
        low = usual_low - tip_margin
        size = _BLOCK * math.ceil((high - low) / (_BLOCK * spacing))
        table_step, table_tolerance, propagator_step, step_tolerance = _limits(n_nodes, resolution)
        # An error at fast rates also drifts, and diffuses, off the grid's ends.
        loss = 1 - kept + (parameters.drift / sigma) ** 2 / 2
        loss += _DIFFUSION * (sigma / (high - low)) ** 2
        strictness = min(max((decay / _SHORT_TAIL) ** _STRICTNESS_POWER, _STRICTEST), 1)
        reach = _REACH + _REACH_PER_LEVEL * resolution
        narrowing = _NARROWING_PER_WIDENING**accuracy.widening
        idle_below = math.log(table_tolerance)
        if parameters.log_lambda0 is not None:
            # A known root can hold every rate far from the tree's own. Then the rarest splits
            # count, daughters come from the kernel's tail, and T is read where it falls steeply.
            narrowing, idle_below = 0, -math.inf
            reach += _REACH_PER_WIDENING * accuracy.widening
            fall = _TABLE_FALL * _TABLE_STEP.per_level**resolution
            table_step = min(table_step, fall / self._steepness(parameters))
        critical_lift = -math.log(max(abs(1 - parameters.epsilon), _CRITICAL[0]))
        fast_beyond = self._fastest + _NEAR_FASTEST + (lift if has_background else critical_lift)
        fast_beyond += _EDGE_SIGMAS * max(sigma - _NEAR_FASTEST, 0)  # one wide step can get there
        has_cascade = self._has_far_root(parameters, high - lift)
        # The control of stiff steps neglects D's far tails, where such roots may hold the rates.
        needs_tails = has_cascade or parameters.log_lambda0 is not None
        core_reach = math.ceil(reach * sigma / spacing)
        jump_reach = (reach + _JUMP_REACH + _REACH_PER_LEVEL * accuracy.widening) * jump_sigma
        grid = _UNTIMED | {
            "low": (low + high - size * spacing) / 2,
            "spacing": spacing,
            "size": size,
            "reach": max(core_reach, math.ceil(jump_reach / spacing)),
            "core_reach": core_reach,
            "subdivisions": math.ceil(spacing / table_step),
            "table_low": math.log(table_tolerance) - _EDGE_SIGMAS * sigma,
            "table_tolerance": table_tolerance,
            "step_tolerance": strictness * step_tolerance,
            "fast_beyond": fast_beyond,
            "stiff_tolerance": _STIFF_TOLERANCE.at(n_nodes, resolution),
            "stiff_share": _STIFF_SHARE * _STIFF_SHARE_PER_LEVEL**resolution,
            "stiff_cost": math.inf if needs_tails else _STIFF_COST,
            "propagator_step": propagator_step,
            "idle_below": idle_below,
            "narrowing": narrowing,
            "usual_low": usual_low,
            "usual_high": usual_high,
            "headroom": max(usual_high - self._fastest, _LEAST_HEADROOM * stretch),
            "implicit_beyond": self._fastest + lift + _NEAR_FASTEST if has_cascade else math.inf,
            "patience": _LEAST_PATIENCE / max(kept**_PATIENT_RUN, _RARE_RUN),
            # Two levels can share a lag, so every level that checks another is free of it.
            "shuns_lag": resolution > 0 and self._may_lag(parameters),
            "lingering": kept**_SPLITS_PER_STEP,
            "lingering_tail": min(max(_LINGERING_SHARE * decay, _SLOWEST_LINGERING), 1),
            "memory": 1 / loss,
        }
        if has_background:
            grid |= {
                "table_below": stretch * self._table_below(parameters, low),
                "table_above": stretch * min(_TABLE_ABOVE / decay, _LONGEST_TAIL.at(sigma)),
                "tip_margin": tip_margin,
            }
            if self._may_lag(parameters):  # and there are no propagators to turn to
                grid["implicit_beyond"] = -math.inf
        return grid

    def _hidden_lift(self, parameters: Parameters) -> float:
        """How far in log rate a background puts lineages above the rate of the splits seen.

        That rate is the true one times the chance of a sample, here at its limit in old age.
        """
        seen, psi = math.exp(self._fastest), min(parameters.fossil_rate, default=0)
        least = min(1 / self._crown_age, seen, max(psi, _LEAST_FOSSILS / self._crown_age))
        gain = max((1 - parameters.epsilon) * seen + psi, least)
        return max(math.log((seen + parameters.mu + psi) / gain), 0)

    def _table_below(self, parameters: Parameters, low: float) -> float:
        """How far below the grid a doomed clade may still split, and can get."""
        events = math.exp(min(low, 100)) * self._crown_age
        splits = _TABLE_SPLITS + 2 * events
        spread = _EDGE_SIGMAS * max(parameters.sigma * math.sqrt(splits), parameters.jump_sigma)
        needed = math.log(max(events / _IDLE, 1)) + _EDGE_SIGMAS * parameters.sigma
        return min(needed, spread + abs(parameters.drift) * splits)

    def _steepness(self, parameters: Parameters) -> float:
        """Roughly the most that log T falls with log rate, where a known root may put a tip."""
        assert parameters.log_lambda0 is not None
        u = abs(1 - parameters.epsilon) * math.exp(parameters.log_lambda0) * self._crown_age
        return 1 + min(u, math.log1p(u) / parameters.sigma**2, _LEAST_LOG_TIP)

    def _may_lag(self, parameters: Parameters) -> bool:
        """Whether long runs of hidden splits are easy, or are forced by a known root."""
        root = parameters.log_lambda0
        is_forced = root is not None and root > self._fastest - _NEAR_FASTEST
        return parameters.epsilon > (0 if is_forced else _LAGGING_EPSILON)

    def _has_far_root(self, parameters: Parameters, high: float) -> bool:
        """Whether the root may be so fast that the crown lineages begin with a long cascade.

        Explicit steps would fall behind it and overstate the likelihood, unseen by their own
        control, which takes such rates to be irrelevant.
        """
        highest = parameters.log_lambda0
        if highest is None:
            highest = min(self._highest_root, high - _EDGE_SIGMAS * parameters.sigma)
        return parameters.epsilon > 0 and highest > self._fastest + _FAR_ROOT

    def _window(
        self, parameters: Parameters, decay: float, stretch: float
    ) -> tuple[float, float, float]:
        """The least log rate, the greatest away from the crown, and the greatest of all."""
        sigma, drift, root = parameters.sigma, parameters.drift, parameters.log_lambda0
        few_splits = _FEW_SPLITS / (self._n_nodes - 1)
        tail = min(_TAIL_FOLDS / decay, _LONGEST_TAIL.at(sigma) + _critical_tail(parameters))
        low = self._slowest - stretch * (_BELOW_SLOWEST.at(sigma) + few_splits)
        high = self._fastest + stretch * (_ABOVE_FASTEST.at(sigma) + tail + few_splits / 2)
        if root is None:
            # A very fast root can slow down through hidden splits before the tree shows it.
            reach = stretch * min(_ROOT_FOLDS / (decay / 2 + drift / sigma**2), _FARTHEST_ROOT)
            allowed = self._highest_root + _EDGE_SIGMAS * stretch * sigma
            return low, high, max(high, min(self._fastest + reach, allowed))
        widest = max(sigma, parameters.jump_sigma / 2 if parameters.jump_probability else 0)
        margin = stretch * (_ROOT_SIGMAS * widest + abs(drift))
        low, high = min(low, root - margin), max(high, root + margin)
        # No rate can stray further from a known root than this many splits allow.
        hidden = _SPLITS_PER_EVENT * math.exp(root) * self._crown_age
        splits = stretch * (self._n_nodes / 2 + _SPARE_SPLITS + hidden)
        stray = _STRAY_SIGMAS * widest * math.sqrt(splits) + abs(drift) * splits
        if stray < _SMALL_STRAY:
            low, high = root - stray, root + stray
        return low, high, high


@lru_cache
def _limits(n_nodes: int, resolution: int) -> tuple[float, ...]:
    limits = _TABLE_STEP, _TABLE_TOLERANCE, _PROPAGATOR_STEP, _STEP_TOLERANCE
    return tuple(limit.at(n_nodes, resolution) for limit in limits)


def _fast_survival(parameters: Parameters) -> float:
    """The chance that a very fast lineage's next event is a hidden split: 2 E / (1 + epsilon)."""
    return 2 * min(parameters.epsilon, 1) / (1 + parameters.epsilon)


def _critical_tail(parameters: Parameters) -> float:
    """Rates go up to the inverse of 1 - epsilon. A background has its own lift for that."""
    distance = min(max(abs(1 - parameters.epsilon), _CRITICAL[0]), _CRITICAL[1])
    return 0 if parameters.has_background else _CRITICAL_FOLDS * math.log(_CRITICAL[1] / distance)


def _tail_decay(parameters: Parameters, fast_survival: float) -> float:
    """The posterior of a log rate x falls as exp(-decay * x): slowly where splits hide easily."""
    dearness = max(-math.log(fast_survival + _LEAST_SURVIVAL), _LEAST_DEARNESS)
    variance = parameters.sigma**2
    return 2 * math.sqrt(parameters.drift**2 + 2 * variance * dearness) / variance
