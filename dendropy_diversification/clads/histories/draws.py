"""From a kernel's complete tree to one draw, and from draws to ``posterior_``."""

import math

import numpy as np
import xarray as xr
from numpy.lib.recfunctions import require_fields

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories._exact import ExactSampler
from dendropy_diversification.clads.histories._lineages import CompleteTreeSampler
from dendropy_diversification.clads.histories.estimates import LUCK, Estimates
from dendropy_diversification.clads.parameters import PARAMETERS, PRIOR_SETTINGS, Parameters
from dendropy_diversification.inference.samplers.chains import Draws
from dendropy_diversification.trees.binary import BinaryTree

DRAWS_PER_RESOLUTION = 16  # of a tree with polytomies
_DIMENSION_OF = {
    "branch_rate": "branch",
    "tip_rate": "tip",
    "n_lineages": "age",
    "mean_rate": "age",
}
VARIABLES = (*PARAMETERS, *_DIMENSION_OF)  # of ``posterior_``
_FEWEST_BITS, _SINGLE_BITS = 8, 23  # after the first


def rounded(rates: np.ndarray, sigma: float) -> np.ndarray:
    """To within 0.2% and within sigma / 200. The digits beyond are noise, and fill files."""
    n_bits = math.ceil(-math.log2(sigma / 100)) if sigma else _SINGLE_BITS
    unit = 2 ** (_SINGLE_BITS - min(max(n_bits, _FEWEST_BITS), _SINGLE_BITS))
    bits = rates.astype(np.float32, copy=False).view(np.int32)
    return ((bits + unit // 2) & -unit).view(np.float32)


class Observer:
    """Reads draws off samplers of `tree`, in the terms of the user's own tree.

    A draw is one NumPy record with a field for each variable of ``posterior_``. An exact
    sampler's also has its luck.
    """

    def __init__(self, data: TreeData, tree: BinaryTree, n_time_slices: int) -> None:
        self._branches = tree.node_of[data.branches]
        self._tips = tree.node_of[data.flat.tips]
        self._n_time_slices = n_time_slices
        self.dtype = np.dtype(
            [
                *((name, float) for name in PARAMETERS),
                ("branch_rate", np.float32, len(self._branches)),
                ("tip_rate", np.float32, len(self._tips)),
                ("n_lineages", np.int32, n_time_slices + 1),
                ("mean_rate", float, n_time_slices + 1),
            ]
        )
        self._luck_at = np.r_[0, self._branches, len(tree.age) + self._tips]
        self._exact_dtype = np.dtype([*self.dtype.descr, (LUCK, np.float16, len(self._luck_at))])

    def draw(self, sampler: ExactSampler) -> np.ndarray | None:
        """A fresh draw, or None if it passed the cap on lineages."""
        if not sampler.draw(self._n_time_slices):
            return None
        luck = sampler.luck().take(self._luck_at)
        return np.array((*self._fields(sampler), luck), self._exact_dtype)

    def observe(self, sampler: CompleteTreeSampler) -> np.ndarray:
        return np.array(self._fields(sampler), self.dtype)

    def with_luck(self, draws: np.ndarray) -> np.ndarray:
        """Checkpoints of format 1 did not record it. A luck of 0 corrects nothing."""
        if draws.dtype == self._exact_dtype:
            return draws
        return require_fields(draws, self._exact_dtype)

    def _fields(self, sampler: CompleteTreeSampler) -> tuple[float | np.ndarray, ...]:
        sigma, drift, epsilon = sampler.parameters
        at_start, at_end = sampler.rates()
        values = (sigma, math.exp(drift), epsilon, sampler.lambda0, math.exp(drift + sigma**2 / 2))
        rates = at_start.take(self._branches), at_end.take(self._tips)
        return (
            *values,
            *(rounded(each, sigma) for each in rates),
            *sampler.curves(self._n_time_slices),
        )


def by_name(draw: np.ndarray) -> Draws:
    return {name: draw[name] for name in draw.dtype.names or ()}


def to_posterior(draws: Draws, data: TreeData, estimates: Estimates | None) -> xr.Dataset:
    variables = {
        name: (("chain", "draw", _DIMENSION_OF.get(name))[: values.ndim], values)
        for name, values in draws.items()
    }
    coordinates = {
        "branch": data.branches,
        "tip": np.array(data.flat.tip_labels, dtype=object),
        "age": np.linspace(data.crown_age, 0, draws["mean_rate"].shape[2]),
    }
    posterior = xr.Dataset(variables, coordinates)
    return posterior if estimates is None else estimates.added_to(posterior)


def parameter_draws(posterior: xr.Dataset) -> list[Parameters]:
    """The four parameters of every draw."""
    sigma, alpha, epsilon, lambda0 = (posterior[name].values.ravel() for name in PRIOR_SETTINGS)
    rows = np.column_stack([sigma, np.log(alpha), epsilon, np.log(lambda0)])
    return [Parameters(*row) for row in rows.tolist()]
