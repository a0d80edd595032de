"""A tree under covariates, constant extinction or fossils, made ready for the plain kernels.

Covariates warp its ages. The background hazard and the factors at splits and fossils are the same
whatever the lineages' rates, so they multiply the likelihood from outside.
"""

import math
import threading
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.process._clock import Clock
from dendropy_diversification.clads.quadrature.grids import GridPlanner
from dendropy_diversification.clads.timeline import WIDEST_PACE, Timeline
from dendropy_diversification.trees.binary import BinaryTree

# Windows take longer to plan than a pass does, so near parameters share them.
_EFFECT_STEP = 0.2  # in log rate per standard deviation of a predictor
_SHIFT_STEP = 0.5
_PLANNERS_KEPT = 24


class Timing(NamedTuple):
    """One set of parameters' view of the tree, valid until its thread asks for the next.

    Attributes
    ----------
    tree
        With warped ages.
    log_factor
        The part of the log likelihood that the kernels leave out.
    root_shift
        The kernels' log rate at the root, less the value that is given or has a prior.
    """

    tree: BinaryTree
    planner: GridPlanner
    clock: Clock | None = None
    log_factor: float = 0.0
    root_shift: float = 0.0


class TimedTree:
    """`root_centres` are the predictors' values at which the prior of the root's rate holds."""

    def __init__(
        self,
        tree: BinaryTree,
        timeline: Timeline,
        root_range: tuple[float, float],
        root_centres: tuple[float, ...],
    ) -> None:
        self._tree, self._timeline = tree, timeline
        self._root_range, self._root_centres = root_range, root_centres
        splits = tree.age[1:][tree.left[1:] >= 0]
        self._n_splits, self._at_splits = len(splits), timeline.at(splits).sum(axis=1)
        self._time = timeline.overlaps(tree.age[tree.parent[1:]], tree.age[1:]).sum(axis=1)
        fossils = np.r_[tree.age[(tree.left < 0) & (tree.age > 0)], tree.ancestor_age]
        self._n_fossils = np.bincount(timeline.interval_of(fossils), minlength=len(self._time))
        self._steps = _EFFECT_STEP / np.maximum(timeline.moments[1], 1e-100)
        self._planner = lru_cache(_PLANNERS_KEPT)(self._plan)
        self._local = threading.local()

    def _plan(self, effects: tuple[float, ...], shift: float) -> GridPlanner:
        clock, (low, high) = self._timeline.new_clock(), self._root_range
        clock.set(effects, 0, ())
        return GridPlanner(
            replace(self._tree, age=clock.warped(self._tree.age)), (low + shift, high + shift)
        )

    def under(self, parameters: Parameters) -> Timing | None:
        """None where the likelihood is 0, or the covariates change rates beyond all reason."""
        local, tree, effects = self._local, self._tree, parameters.effects
        if not hasattr(local, "clock"):
            local.clock = self._timeline.new_clock()
            local.tree = replace(tree, age=tree.age.copy(), ancestor_age=tree.ancestor_age.copy())
        clock, fossil_rate = local.clock, np.array(parameters.fossil_rate or 0.0)
        clock.set(effects, parameters.mu, parameters.fossil_rate)
        hazard = (parameters.mu + fossil_rate) * self._time
        log_factor = float(np.sum(xlogy(self._n_fossils, fossil_rate) - hazard))
        if not (clock.log_pace_range < WIDEST_PACE and log_factor > -math.inf):
            return None
        shift = prior_shift = clock.log_mean_pace
        near: tuple[float, ...] = ()
        if effects:
            # The kernels hold these very arrays.
            local.tree.age[:] = clock.warped(tree.age)
            local.tree.ancestor_age[:] = clock.warped(tree.ancestor_age)
            log_factor += float(self._at_splits @ effects) - self._n_splits * shift
            near = tuple((np.round(effects / self._steps) * self._steps).tolist())
            if self._root_centres:
                prior_shift -= float(np.dot(effects, self._root_centres))
        planner = self._planner(near, _SHIFT_STEP * round(prior_shift / _SHIFT_STEP))
        shift = prior_shift if parameters.log_lambda0 is None else shift
        return Timing(local.tree, planner, clock, log_factor, shift)
