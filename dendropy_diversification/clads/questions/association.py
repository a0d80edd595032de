"""Whether a trait goes with speciation on one tree, and by how much.

The score is the trait, reconstructed along the branches, times their surplus of splits. It is
linear in the tips' values, with weights that sum to 0. So whatever the tree's rates did, a trait
without effect gives it mean 0, and a variance that follows from how the trait itself changes.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from dendropy_diversification.clads.questions._diffusion import Contrasts, smooth
from dendropy_diversification.clads.questions._ratios import tail_of_ratio
from dendropy_diversification.clads.questions.splits import FittedTree, Splits
from dendropy_diversification.trees._walks import max_over_clade, sum_over_clade

# Times are in units of the crown age, and variances in units of Brownian motion's over that time.
_SHORTEST = 1e-6
_EXACT = 1e12  # the precision of a tip's value
# The fitted changes in rate include the trait's own, which the smoothing should leave in the score.
_SMOOTHED_SHARE = 0.7
_EVEN_SHARE = 0.5  # of the mean information, added to each contrast's so that all of them count
_LEAD_OVER_BROWNIAN = 1.5  # in log-likelihood, which another process needs to be preferred
_MOST_EXCESS_KURTOSIS = 2.0  # standard errors
_JUMP_FREEDOM, _JUMP_ROUNDS = 4.0, 10
_SIGNS = np.array(list(product((-1.0, 1.0), repeat=10)))
_BLUR = 0.3  # of the largest term
_TINY = 1e-100


class Process(NamedTuple):
    """How a trait evolves: Brownian motion, with any of four departures from it."""

    pull: float = 0.0  # toward an optimum; a chain among states forgets its past in the same way
    noise: float = 0.0  # at the tips, and not inherited
    at_splits: float = 0.0  # the variance of a step at each split, over that of a mean branch
    tempo: float = 0.0  # the rise in its log variance for each sd by which a lineage is fast


_PROCESSES = (
    Process(),
    *(Process(pull=pull) for pull in np.geomspace(0.5, 64, 15)),
    *(Process(noise=noise) for noise in np.geomspace(0.002, 2, 7)),
    *(Process(pull, noise / pull) for pull in (1.5, 4, 10) for noise in (0.02, 0.08, 0.3)),
    *(Process(at_splits=steps) for steps in (0.2, 1, 5, 50)),
    *(Process(tempo=tempo) for tempo in (0.3, 0.6, 0.9, 1.3)),
)
_PULL, _NOISE, _AT_SPLITS, _TEMPO = np.array(_PROCESSES).T[:, :, None]
# Of the variance, looking back: the distinct ones, and each process's.
_DECAYS, _DECAY_OF = np.unique(-2 * np.maximum(_PULL.ravel(), _TINY), return_inverse=True)
_DECAYS, _HAS_TEMPO = _DECAYS[:, None], np.flatnonzero(_TEMPO)


class Association(NamedTuple):
    """`z` is the normal deviate with the score's p-value; `error` is the effect's standard error.

    `dominance` is the share of the score's variance that its largest single contrast holds.
    """

    z: float
    effect: float
    error: float
    dominance: float


class TraitScorer:
    """Scores traits, given by tip with NaN where they are missing, against one tree's splits."""

    def __init__(self, tree: FittedTree) -> None:
        sigma, alpha = _SMOOTHED_SHARE * tree.sigma, tree.alpha**_SMOOTHED_SHARE
        self._splits = splits = Splits(tree._replace(sigma=sigma, alpha=alpha))
        self._rate_variances = splits.sister_variances()
        self._parent, self._tips = tree.parent, tree.tips
        self._age = tree.age / tree.age[0]
        length = np.maximum(splits.length / tree.age[0], _SHORTEST)
        self._mean_length = length.mean()
        # A branch also counts as fast if it leads to a fast clade, which smoothing leaves unsaid.
        speed = splits.log_rate + max_over_clade(tree.parent, splits.log_rate)
        speed = (speed - speed.mean()) / max(speed.std(), _SHORTEST)
        # A pull only shrinks the deep branches of a tree whose tips are all of one age.
        pulled = np.exp(_DECAYS * self._age) * np.expm1(_DECAYS * length) / _DECAYS
        self._variances = pulled[_DECAY_OF]
        self._variances[_HAS_TEMPO] *= np.exp(_TEMPO[_HAS_TEMPO] * speed)
        self._variances += _AT_SPLITS * self._mean_length + _NOISE * self._on_nodes(1.0, 0.0)

    def _on_nodes(self, values: np.ndarray | float, elsewhere: float) -> np.ndarray:
        spread = np.full(len(self._parent), elsewhere)
        spread[self._tips] = values
        return spread

    def best_process(self, *traits: np.ndarray) -> int:
        """The one that fits them best on average."""
        contrasts = (Contrasts(self._parent, self._on_nodes(values, np.nan)) for values in traits)
        fits = np.add.reduce([each.log_likelihoods(self._variances) for each in contrasts])
        fits /= len(traits)
        fits[0] += _LEAD_OVER_BROWNIAN
        return int(np.argmax(fits))

    def score(self, values: np.ndarray, process: int) -> Association:
        """The effect is the change in log speciation rate for each unit of the trait."""
        is_known = ~np.isnan(values)
        centred = values - values[is_known].mean()
        information, weights = self._reconstruct(np.where(is_known, centred, 0), is_known, process)
        score, spread, tail, dominance = self._null(centred, weights, process)
        z = float(-np.sign(score) * special.ndtri(min(max(tail, 1e-300), 0.5)))
        # The information is also the score's variance if the rates do as ClaDS says, which guards
        # the interval when the null's is small by luck.
        error = max(abs(score / z) if abs(z) > 1 else spread, np.sqrt(information)) / information
        return Association(z, score / information, error, dominance)

    def _reconstruct(
        self, centred: np.ndarray, is_known: np.ndarray, process: int
    ) -> tuple[float, np.ndarray]:
        """The score that an effect of 1 would leave after smoothing, and each tip's weight."""
        pull, noise, at_splits, _ = _PROCESSES[process]
        inherited = self._variances[process].copy()
        inherited[self._tips] -= noise
        precision = self._on_nodes(is_known / (noise + 1 / _EXACT), 0.0)
        precision[0] = 2 * pull * np.exp(2 * pull)
        unshrunk = np.exp(pull * self._age)
        evidence = precision * self._on_nodes(centred, 0.0)
        at_nodes = unshrunk * smooth(self._parent, inherited, precision, evidence)
        # A step at a split holds for the whole branch, and gradual change for half of it.
        lag = (1 - at_splits * self._mean_length / inherited) / 2 if at_splits else 0.5
        change = at_nodes - at_nodes[self._splits.above]
        information = self._splits.information(at_nodes - lag * change, 2 * lag * change)
        surplus = self._splits.surplus_at_nodes(lag)
        weights = precision * smooth(self._parent, inherited, precision, unshrunk * surplus)
        weights = weights[self._tips]
        return information, np.where(is_known, weights - weights[is_known].mean(), 0)

    def _null(
        self, centred: np.ndarray, weights: np.ndarray, process: int
    ) -> tuple[float, float, float, float]:
        """The score, its standard deviation and tail probability, and its largest term's share."""
        contrasts = Contrasts(self._parent, self._on_nodes(centred, np.nan))
        clade_weight = sum_over_clade(self._parent, self._on_nodes(weights, 0.0))
        changes, loadings = contrasts.split(self._variances[process], clade_weight)
        # Sums, not dot products, for which BLAS would spend longer waking its threads.
        score, n = (changes * loadings).sum(), len(changes)
        is_normal = _has_light_tails(changes)
        if is_normal and _PROCESSES[process].tempo:  # a tempo can also disguise one jump
            is_normal = _has_light_tails(contrasts.split(self._variances[0], clade_weight)[0])
        low, high = np.fmin.reduce(centred), np.fmax.reduce(centred)
        has_two_values = not ((low < centred) & (centred < high)).any()
        if is_normal and not has_two_values:
            variance = ((changes**2).sum() * (loadings**2).sum() - score**2) / (n - 1)
            # As in a likelihood ratio, the score is set against the information: a large contrast
            # between clades that visibly split alike speaks against an effect.
            telling = contrasts.variances_over(self._variances[process], self._rate_variances)
            telling += _EVEN_SHARE * telling.sum() / n
            tail = tail_of_ratio(loadings, telling, score**2 / (telling * changes**2).sum()) / 2
            return score, np.sqrt(max(variance, _TINY)), tail, 0.0
        # Each contrast now stands for its own variance, so one change is one observation, however
        # large. Unless its branch is stretched, a jump would count again at every ancestor.
        stretched = contrasts.stretched(self._variances[process], _JUMP_FREEDOM, _JUMP_ROUNDS)
        terms = np.abs(contrasts.split(stretched, clade_weight).prod(axis=0))
        variance = max((terms**2).sum(), _TINY)
        dominance = terms.max() ** 2 / variance
        if has_two_values:
            return score, np.sqrt(variance), _tail_of_flips(terms, score), dominance
        # A skewed trait's large changes share a direction, which stretching hides and plain
        # contrasts overstate.
        plain = ((changes * loadings) ** 2).sum()
        spread = np.sqrt(max(variance, np.sqrt(variance * plain)))
        return score, spread, special.ndtr(-abs(score) / spread), dominance


def _has_light_tails(changes: np.ndarray) -> bool:
    n, squares = len(changes), changes**2
    kurtosis = n * (squares**2).sum() / squares.sum() ** 2
    return kurtosis - 3 < _MOST_EXCESS_KURTOSIS * np.sqrt(24 / n)


def _tail_of_flips(terms: np.ndarray, score: float) -> float:
    """The chance of so high a sum if each term's sign were a toss of a coin.

    The largest terms are enumerated and the rest are taken as normal. The blur keeps what is left
    of a change at its ancestors, all of one sign, from passing for many lucky tosses.
    """
    ordered = np.sort(terms)[::-1]
    largest, rest = ordered[: _SIGNS.shape[1]], ordered[_SIGNS.shape[1] :]
    spread = np.sqrt((rest**2).sum() + (_BLUR * largest[0]) ** 2 + _TINY)
    sums = _SIGNS[:, : len(largest)] @ largest
    return float(special.ndtr((sums - abs(score)) / spread).mean())
