"""From a kernel's complete tree to one draw, and from draws to ``posterior_``."""

import math
from collections.abc import Collection

import numpy as np
import xarray as xr
from numpy.lib.recfunctions import require_fields

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories._exact import ExactSampler
from dendropy_diversification.clads.histories._lineages import CompleteTreeSampler
from dendropy_diversification.clads.histories.estimates import LUCK, Estimates
from dendropy_diversification.clads.parameters import CORE, PARAMETERS, Parameters, mean_change
from dendropy_diversification.inference.samplers.chains import Draws
from dendropy_diversification.trees.binary import BinaryTree

DRAWS_PER_RESOLUTION = 16  # of a tree with polytomies
_DIMENSION_OF = {
    "branch_rate": "branch",
    "tip_rate": "tip",
    "n_lineages": "age",
    "mean_rate": "age",
}
_OWN_DIMENSION = {"fossil_rate": "interval", "effect": "predictor"}
JUMPED = (
    "branch_jump_probability"  # a field of a draw, whose mean is a coordinate of ``posterior_``
)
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
    sampler's also has its luck. `names` are the model's parameters.

    Attributes
    ----------
    variables : tuple of str
        The fields that `to_posterior` takes.
    """

    def __init__(
        self, data: TreeData, tree: BinaryTree, n_time_slices: int, names: Collection[str] = CORE
    ) -> None:
        branches, tips = tree.node_of[data.branches], tree.node_of[data.flat.tips]
        self._n_time_slices, self._n_branches = n_time_slices, len(branches)
        self._extras = [name for name in names if name not in CORE]
        circumstances = data.circumstances
        shapes = {"effect": (len(circumstances.predictors),)}
        if circumstances.intervals:
            shapes["fossil_rate"] = (len(circumstances.intervals),)
        self.dtype = np.dtype(
            [
                *((name, float) for name in CORE),
                ("branch_rate", np.float32, len(branches)),
                ("tip_rate", np.float32, len(tips)),
                ("n_lineages", np.int32, n_time_slices + 1),
                ("mean_rate", float, n_time_slices + 1),
                *((name, float, shapes.get(name, ())) for name in self._extras),
                *[(JUMPED, np.float32, len(branches))] * ("jump_probability" in names),
            ]
        )
        self.variables = tuple(self.dtype.names or ())
        self._luck_at = np.r_[0, branches, len(tree.age) + tips]
        self._exact_dtype = np.dtype([*self.dtype.descr, (LUCK, np.float16, len(self._luck_at))])
        self._rate_at = self._luck_at[1:].copy()
        if len(tree.ancestor_node):
            self._read_ancestors(data, tree)
        if JUMPED in self.variables:
            # A branch that fossils or one-child nodes cut up has its jumps on the first piece.
            self._jump_at = np.zeros_like(branches)
            distinct, first = np.unique(branches, return_index=True)
            self._jump_at[first] = distinct
        if circumstances.predictors:
            ages = np.r_[tree.age[np.maximum(tree.parent, 0)], tree.age, tree.ancestor_age]
            slices = np.linspace(data.crown_age, 0, n_time_slices + 1)
            self._predictors = data.timeline.at(np.r_[ages[self._rate_at], slices])

    def _read_ancestors(self, data: TreeData, tree: BinaryTree) -> None:
        """A sampled ancestor, and the piece of branch after it, have their lineage's rate then."""
        flat, nodes = data.flat, tree.ancestor_node
        is_tip = flat.n_children[nodes] == 0
        place, place_below = np.full((2, len(flat.parent)), -1)
        places = 2 * len(tree.age) + np.arange(len(nodes))
        place_below[np.where(is_tip, flat.parent[nodes], nodes)] = places
        goes_on = tree.node_of == tree.node_of[flat.parent]
        place[goes_on] = place_below[flat.parent[goes_on]]
        place[nodes[is_tip]] = places[is_tip]
        at_tips = np.where(np.isin(flat.tips, nodes), place[flat.tips], -1)
        found = np.r_[place[data.branches], at_tips]
        self._rate_at = np.where(found < 0, self._rate_at, found)
        self._luck_at[1 + self._n_branches :][at_tips >= 0] -= len(tree.age)

    def draw(
        self, sampler: ExactSampler, parameters: Parameters, root_share: float | None = None
    ) -> np.ndarray | None:
        """A fresh draw under `parameters`, or None if it passed the cap on lineages."""
        if not sampler.draw(self._n_time_slices, root_share):
            return None
        luck = sampler.luck().take(self._luck_at)
        fields = self._extended(sampler, parameters) if self._extras else self._fields(sampler)
        return np.array((*fields, luck), self._exact_dtype)

    def observe(self, sampler: CompleteTreeSampler) -> np.ndarray:
        return np.array(self._fields(sampler), self.dtype)

    def with_luck(self, draws: np.ndarray) -> np.ndarray:
        """Checkpoints of format 1 did not record it. A luck of 0 corrects nothing."""
        if draws.dtype == self._exact_dtype:
            return draws
        return require_fields(draws, self._exact_dtype)

    def _fields(self, sampler: CompleteTreeSampler) -> tuple[float | np.ndarray, ...]:
        sigma, drift, epsilon = sampler.parameters
        values = (sigma, math.exp(drift), epsilon, sampler.lambda0, math.exp(drift + sigma**2 / 2))
        rates = rounded(sampler.rates().take(self._rate_at), sigma)
        return *values, *self._apart(rates), *sampler.curves(self._n_time_slices)

    def _apart(self, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rates[: self._n_branches], rates[self._n_branches :]

    def _extended(self, sampler: ExactSampler, parameters: Parameters) -> tuple[object, ...]:
        """The fields of a model that has more than the core's parameters."""
        sigma, drift, epsilon, _, mu, fossil_rate, effects, *jumps = parameters
        rates = np.concatenate([*sampler.rates(), sampler.ancestor_rates()]).take(self._rate_at)
        n_lineages, mean_rate = sampler.curves(self._n_time_slices)
        lambda0 = crown_rate = sampler.lambda0
        if effects and sampler.clock is not None:
            pace = np.exp(np.dot(effects, self._predictors) - sampler.clock.log_mean_pace)
            crown_rate *= pace[len(rates)]
            lambda0 *= math.exp(-sampler.clock.log_mean_pace)
            rates, mean_rate = rates * pace[: len(rates)], mean_rate * pace[len(rates) :]
        extras = {
            "mu": mu,
            "fossil_rate": np.squeeze(fossil_rate),
            "effect": effects,
            "jump_probability": parameters.jump_probability,
            "jump_sigma": parameters.jump_sigma,
            "crown_rate": crown_rate,
        }
        return (
            *(sigma, math.exp(drift), epsilon, lambda0, mean_change(sigma, drift, *jumps)),
            *self._apart(rounded(rates, sigma)),
            *(n_lineages, mean_rate),
            *(extras[name] for name in self._extras),
            *([sampler.jump_chances().take(self._jump_at)] if JUMPED in self.variables else []),
        )


def by_name(draw: np.ndarray) -> Draws:
    return {name: draw[name] for name in draw.dtype.names or ()}


def to_posterior(draws: Draws, data: TreeData, estimates: Estimates | None) -> xr.Dataset:
    dimensions = _DIMENSION_OF | _OWN_DIMENSION
    variables = {
        name: (("chain", "draw", dimensions.get(name))[: draws[name].ndim], draws[name])
        for name in (*PARAMETERS, *_DIMENSION_OF)
        if name in draws
    }
    coordinates: dict[str, object] = {
        "branch": data.branches,
        "tip": np.array(data.flat.tip_labels, dtype=object),
        "age": np.linspace(data.crown_age, 0, draws["mean_rate"].shape[2]),
    }
    circumstances = data.circumstances
    labels = {"predictor": circumstances.predictors, "interval": circumstances.intervals}
    coordinates |= {name: np.array(each, dtype=object) for name, each in labels.items() if each}
    if JUMPED in draws:
        coordinates[JUMPED] = ("branch", draws[JUMPED].mean(axis=(0, 1), dtype=float))
    posterior = xr.Dataset(variables, coordinates)
    return posterior if estimates is None else estimates.added_to(posterior)


def names_in(posterior: xr.Dataset) -> list[str]:
    """The parameters that a fit has."""
    return [name for name in PARAMETERS if name in posterior]


def parameter_draws(posterior: xr.Dataset) -> list[Parameters]:
    """The parameters of every draw."""
    n_draws = posterior["lambda0"].size

    def column(name: str) -> np.ndarray:
        return posterior[name].values.ravel() if name in posterior else np.zeros(n_draws)

    def rows(name: str) -> list[tuple[float, ...]]:
        if name not in posterior:
            return [()] * n_draws
        return list(map(tuple, posterior[name].values.reshape(n_draws, -1).tolist()))

    sigma, alpha, epsilon, lambda0 = map(column, CORE[:4])
    first = np.column_stack([sigma, np.log(alpha), epsilon, np.log(lambda0), column("mu")])
    last = np.column_stack([column("jump_probability"), column("jump_sigma")])
    parts = zip(first.tolist(), rows("fossil_rate"), rows("effect"), last.tolist(), strict=True)
    return [Parameters._make([*one, rates, effects, *two]) for one, rates, effects, two in parts]
