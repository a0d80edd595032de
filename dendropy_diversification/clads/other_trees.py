"""A tree that is put to a finished fit: its sampling fractions, its score and its rates.

Each set of parameters costs a pass over the tree, so on a large one only some draws get a pass.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.fixed import conditioner
from dendropy_diversification.clads.histories.draws import (
    Observer,
    names_in,
    parameter_draws,
    to_posterior,
)
from dendropy_diversification.clads.histories.estimates import LUCK, estimate, stored_estimates
from dendropy_diversification.clads.parameters import PARAMETERS
from dendropy_diversification.clads.tree_sets.selection import clade_keys
from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.runtime.streams import stream
from dendropy_diversification.inference.samplers.importance import arrange
from dendropy_diversification.inference.samplers.surrogate import quadratic_terms
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.fractions import SamplingFractions

_CHEAP = 2**18  # nodes times passes; up to this, every draw gets its own pass
_SCORE_ERROR = 0.02  # less than the draws' own Monte Carlo error
_BATCH = 12
_COPIES = 5  # complete trees from one pass, which costs as much as two of them
_MOST_CANDIDATES = 2000


def fitted_fractions(fitted: TreeData, tree: FlatTree) -> SamplingFractions:
    """One fraction holds for any tree. Fractions by tip hold for the same tips, or a clade."""
    fractions = fitted.fractions
    if np.ptp(fractions.tips) == 0 and fractions.backbone == 1:
        return SamplingFractions(np.full(len(tree.tips), fractions.tips[0]))
    if clade_keys(tree)[0] not in clade_keys(fitted.flat):
        raise InputError(
            "The fit's sampling fractions differ among its tips, and this tree has other tips, "
            "so they do not apply to it. Give its own as sampling_fraction."
        )
    place_of = {label: place for place, label in enumerate(fitted.flat.tip_labels)}
    places = [place_of[label] for label in tree.tip_labels]
    clades = None if fractions.clades is None else fractions.clades[places]
    return replace(fractions, tips=fractions.tips[places], clades=clades)


def _points(posterior: xr.Dataset) -> np.ndarray:
    """By draw, the parameters that vary, each with mean 0 and variance 1."""
    columns = []
    for name, parameter in PARAMETERS.items():
        if parameter.prior and name in posterior:
            values = posterior[name].values.reshape(posterior["lambda0"].size, -1)
            columns.append(np.log(values) if parameter.log_scale else values)
    points = np.hstack(columns)
    points = points[:, np.ptp(points, axis=0) > 0]
    return (points - points.mean(axis=0)) / points.std(axis=0)


def representatives(points: np.ndarray, n_chosen: int) -> np.ndarray:
    """Indices of points that are spread like all of them, far more closely than a random choice.

    Each in turn is the one that most lowers the energy distance between the two sets.
    """
    if n_chosen >= len(points):
        return np.arange(len(points))
    n_candidates = min(max(_MOST_CANDIDATES, n_chosen), len(points))
    candidates = np.linspace(0, len(points) - 1, n_candidates).astype(int)
    points = points[candidates]
    from_all = cdist(points, points[:: 1 + n_candidates // (2 * _MOST_CANDIDATES)]).mean(axis=1)
    from_chosen, chosen = np.zeros(n_candidates), np.empty(n_chosen, int)
    for turn in range(n_chosen):
        best = chosen[turn] = np.argmin((turn + 1) * from_all - from_chosen)
        from_chosen += np.linalg.norm(points - points[best], axis=1)
        from_chosen[best] = -np.inf
    return candidates[np.sort(chosen)]


def log_mean_exp(
    function: Callable[[int], float], points: np.ndarray, n_first: int, rng: np.random.Generator
) -> float:
    """The log of the mean of exp(`function`) over the indices of `points`, from few calls.

    A polynomial through the known values stands in for the rest, once it has foretold a fresh
    batch of the weightiest closely enough. Where it never does, every value is computed.
    """
    terms = np.hstack([quadratic_terms(points), points**3])
    values = np.full(len(points), np.nan)
    first = representatives(points, max(n_first, terms.shape[1] + _BATCH))
    values[first] = list(map(function, first.tolist()))
    while len(rest := np.flatnonzero(np.isnan(values))):
        known = np.isfinite(values)
        heed = 1 / (1 + values[known].max(initial=-np.inf) - values[known])  # low ones hardly count
        guesses = terms @ np.linalg.lstsq(heed[:, None] * terms[known], heed * values[known])[0]
        rest = rest[np.argsort(rng.gumbel(size=len(rest)) + guesses[rest])]
        size = max(_BATCH, int(known.sum()) // 4)
        batch, rest = rest[-size:], rest[:-size]
        values[batch] = list(map(function, batch.tolist()))
        misses, known = values - guesses, ~np.isnan(values)
        if len(rest) and np.isfinite(misses[known]).all():
            # Their share of the sum is taken to be as large as the worst miss so far allows.
            most = np.logaddexp.reduce(guesses[rest]) + np.abs(misses[known]).max()
            share = math.exp(min(most - np.logaddexp.reduce(values[known]), 0))
            if share * float(np.linalg.norm(misses[batch])) / size < _SCORE_ERROR:
                values[rest] = guesses[rest] + misses[batch].mean()
    return float(np.logaddexp.reduce(values) - math.log(len(values)))


def log_mean_likelihood(data: TreeData, posterior: xr.Dataset, survival: bool, seed: int) -> float:
    """The log of the tree's likelihood, averaged over the draws of the parameters."""
    draws = parameter_draws(posterior)
    condition_on = conditioner(data, draws, survival, seed)
    # A draw's likelihood also depends on its resolution of polytomies, which nothing foretells.
    n_first = len(draws) if data.has_polytomies else _CHEAP // len(data.ages)
    return log_mean_exp(lambda at: condition_on(at)[0], _points(posterior), n_first, stream(seed))


def rates_of(data: TreeData, posterior: xr.Dataset, min_ess: float, seed: int) -> xr.Dataset:
    """At least `min_ess` draws of the tree's rates, if the fit has as many, and their estimates.

    The parameters keep all of the fit's draws, along a dimension of their own.
    """
    draws = parameter_draws(posterior)
    n_wanted = min(min_ess, len(draws))
    n_passes = max(_CHEAP // len(data.ages), math.ceil(n_wanted / _COPIES))
    if all(draw.is_constant for draw in draws):  # then copies would be alike, and passes are cheap
        n_passes = len(draws)
    chosen = representatives(_points(posterior), n_passes).tolist()
    n_copies = math.ceil(n_wanted / len(chosen))
    observed = []
    names, condition_on = names_in(posterior), conditioner(data, draws, False, seed)
    for index in chosen:
        _, sampler, tree = condition_on(index)
        if sampler is not None:
            sampler.leave_out_doomed_clades()
            observer = Observer(data, tree, 1, names)
            made = (observer.draw(sampler, draws[index]) for _ in range(n_copies))
            observed += [draw[None] for draw in made if draw is not None]
    if len(observed) < 0.9 * n_copies * len(chosen):
        raise InputError(
            "The fitted parameters are far from any that fit this tree. "
            "Check that both trees have the same unit of time."
        )
    arranged, estimates = arrange(observed, 1, observer.variables), None
    if (fitted := stored_estimates(posterior)) is not None:
        luck = [draw[LUCK][0] for draw in observed]
        estimates = estimate(
            arranged, data, luck, root=None if "crown_rate" in names else fitted.root
        )
    own = posterior[[name for name in names if name != "crown_rate"]].drop_vars(["chain", "draw"])
    rates = to_posterior(arranged, data, estimates).drop_dims("age")
    return rates.assign(own.rename(chain="of", draw="fit"))
