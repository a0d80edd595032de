"""The likelihood of a reconstructed tree, and complete trees drawn given the parameters."""

import math
import threading
from functools import cache, cached_property, partial

import numpy as np

from dendropy_diversification.clads.histories._exact import ExactSampler
from dendropy_diversification.clads.histories._paths import Paths
from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.quadrature.grids import (
    ANY_ROOT,
    Accuracy,
    GridPlanner,
    mix_fractions,
)
from dendropy_diversification.clads.quadrature.messages._birth_death import (
    BirthDeath,
    TimedBirthDeath,
)
from dendropy_diversification.clads.quadrature.messages._upward import Messages
from dendropy_diversification.clads.quadrature.paths._constant import ConstantPaths
from dendropy_diversification.clads.quadrature.paths._downward import DownwardPaths
from dendropy_diversification.clads.quadrature.timing import TimedTree, Timing
from dendropy_diversification.clads.timeline import Timeline
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.runtime.streams import stream
from dendropy_diversification.trees.binary import BinaryTree

FINEST = 5  # levels of resolution or widening
SMALLEST_SIGMA = 1e-4
_MOST_CELLS = 2**27  # grid points times nodes, or points in a table: a gigabyte
_MOST_REACH = 2000  # cells that a jump may span


class GridTooLarge(InputError):
    """The grid's spacing follows sigma, so a tiny one needs too many cells."""


class Likelihood:
    """The likelihood of one tree. Any thread may call it.

    Parameters
    ----------
    survival
        Whether to condition on both crown lineages being sampled.
    root_prior
        The table that log lambda0 is averaged over where the parameters leave it out.
    root_range
        Where that prior has its mass.
    timeline
        Needed by parameters that have effects, mu or a fossil rate.
    root_centres
        The predictors' values at which that prior holds; none for 0.
    """

    def __init__(
        self,
        tree: BinaryTree,
        survival: bool,
        root_prior: np.ndarray | None = None,
        root_range: tuple[float, float] = ANY_ROOT,
        timeline: Timeline | None = None,
        root_centres: tuple[float, ...] = (),
    ) -> None:
        self.tree = tree
        self._survival = survival
        self._root_prior = root_prior
        self._root_range, self._timeline, self._root_centres = root_range, timeline, root_centres
        self._mixture = cache(partial(mix_fractions, tree))
        self._local = threading.local()

    @cached_property
    def _plain(self) -> Timing:
        return Timing(self.tree, GridPlanner(self.tree, self._root_range))

    @cached_property
    def _timed(self) -> TimedTree:
        assert self._timeline is not None
        return TimedTree(self.tree, self._timeline, self._root_range, self._root_centres)

    def evaluate(
        self, parameters: Parameters, accuracy: Accuracy, rng: np.random.Generator
    ) -> tuple[float, ExactSampler | None]:
        """The log likelihood, and a complete-tree sampler valid until this thread's next call.

        There is no sampler where the likelihood is 0.
        """
        value, kernel = self.integrate(parameters, accuracy, rng)
        if kernel is None or value == -math.inf:
            return value, None
        local = self._local
        if local.sampler is None:
            paths: Paths
            if isinstance(kernel, Messages):
                paths = DownwardPaths(local.timing.tree, kernel)
            else:
                paths = ConstantPaths(kernel)
            local.sampler = ExactSampler(local.timing.tree, paths, local.timing.clock)
        local.sampler.draw_with(rng)
        return value, local.sampler

    def integrate(
        self, parameters: Parameters, accuracy: Accuracy, rng: np.random.Generator
    ) -> tuple[float, Messages | BirthDeath | None]:
        """The log likelihood alone, and the kernel that gave it."""
        timing = self._timed.under(parameters) if parameters.is_timed else self._plain
        if timing is None:
            return -math.inf, None
        root = timing.root_shift + (parameters.log_lambda0 or 0)
        kernel = self._kernel(parameters, accuracy, timing)
        if isinstance(kernel, BirthDeath):
            value = kernel.integrate(root, parameters.epsilon, self._survival)
        else:
            prior = self._root_prior
            if parameters.log_lambda0 is not None:
                parameters, prior = parameters._replace(log_lambda0=root), None
            grid = timing.planner.grid(parameters, accuracy)
            self._check_size(grid, parameters)
            if parameters.effects:
                kernel.date(timing.tree, timing.planner.windows)
            value = kernel.integrate(parameters.process, grid, prior, root, self._survival, rng)
        return (-math.inf if math.isnan(value) else value + timing.log_factor), kernel

    def _check_size(self, grid: dict[str, float], parameters: Parameters) -> None:
        n_rows: float = len(self.tree.age)
        if grid["shuns_lag"] or grid["implicit_beyond"] < math.inf or parameters.has_background:
            # An implicit step's band runs from the diagonal out to the drift, and is set often.
            n_rows = max(n_rows, 100 * abs(parameters.drift) / grid["spacing"])
        n_cells = max(grid["size"] * n_rows, 1000 / grid["spacing"])
        if n_cells > _MOST_CELLS or grid["reach"] > _MOST_REACH:
            least = min(parameters.sigma, parameters.jump_sigma or math.inf)
            is_plain = parameters == Parameters(*parameters[:4])
            remedy = "Use method='augmentation'" if is_plain else "Give a larger one"
            raise GridTooLarge(
                f"sigma={least:.2g} is too small for a grid of rates on this tree. "
                f"{remedy}, or sigma=0 with alpha=1 for constant rates."
            )

    def _kernel(
        self, parameters: Parameters, accuracy: Accuracy, timing: Timing
    ) -> Messages | BirthDeath:
        """This thread's kernel. Only the latest is kept, since each holds memory for the tree."""
        local, tree = self._local, timing.tree
        clock = timing.clock if parameters.has_background else None
        mixture = None if parameters.is_constant else self._mixture(accuracy.resolution)
        kind = (mixture and len(mixture.fractions), timing.clock is None, clock is None)
        if getattr(local, "kind", None) != kind:
            if mixture is not None:
                local.kernel = Messages(tree, mixture, timing.planner.windows, clock)
            else:
                local.kernel = BirthDeath(tree) if clock is None else TimedBirthDeath(tree, clock)
            local.kind, local.timing, local.sampler = kind, timing, None
        return local.kernel

    def refine(self, parameters: Parameters, tolerance: float) -> tuple[float, Accuracy]:
        """The log likelihood, and the accuracy from which further refining changes it little."""
        rng = stream(0)
        accuracy = Accuracy()
        value, kernel = self.integrate(parameters, accuracy, rng)
        if parameters.is_constant or kernel is None:
            return value, accuracy
        change = 0.0
        while accuracy.resolution < FINEST or change <= tolerance:
            coarse, value = value, self.integrate(parameters, accuracy.finer(), rng)[0]
            change, last_change = abs(value - coarse), change
            # Errors fall about fivefold a level, so a sudden agreement may be chance.
            if change <= tolerance and last_change <= 5 * tolerance:
                return value, accuracy
            accuracy = accuracy.finer()
        raise InputError(
            f"The likelihood cannot be computed to within {tolerance:g} at these parameters: the "
            f"two finest grids give {coarse:.6g} and {value:.6g}. They are far from any that fit "
            "this tree; check that lambda0 is in the tree's unit of time."
        )
