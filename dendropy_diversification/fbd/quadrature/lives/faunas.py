"""Whether a record's bins collect from two faunas, as where regions have their own time scales.

Bins of one age then share fewer taxa than chance would have it. That is judged here from the
presences within each taxon's range, which say nothing about the rates.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from dendropy_diversification.fbd.quadrature.values import Values

RICH_BIN = 25  # finds; a poorer bin has no parameter but its effort
_STEEPEST = 20  # lean
_MOST_TAXA = 10_000
_N_STEPS = 60
_FIRST_TRUST = 0.8  # in the first parting of the taxa


class Faunas(NamedTuple):
    """Rough figures for the second fauna. With one fauna, all are empty."""

    bins: np.ndarray  # those that may favour one
    leans: np.ndarray  # by such bin, the log of its effort in the second over that in the first
    odds: np.ndarray  # the log odds that a species belongs to the second

    def mixture(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """The faunas' shares of the species, and each one's (row's) factors on the bins' efforts,
        whose mean over species is 1."""
        if not len(self.bins):
            return np.ones(1), np.ones((1, 1))
        shares = scipy.special.expit(values.fauna_odds * [-1, 1])
        factors = np.ones((2, len(values.efforts)))
        factors[1, self.bins] = np.exp(values.leans.clip(-_STEEPEST, _STEEPEST))
        return shares, factors / (shares @ factors)

    def add_gradient(
        self, values: Values, of_efforts: np.ndarray, species: list[float], out: Values
    ) -> None:
        """From the slopes in each fauna's (row's) log efforts, and the species expected in it."""
        shares, factors = self.mixture(values)
        of_finds, totals = shares[1] * factors[1], of_efforts.sum(axis=0)
        out.leans[:] += (of_efforts[1] - of_finds * totals)[self.bins]
        out.fauna_odds[:] += species[1] - shares[1] * sum(species) + totals @ (shares[1] - of_finds)


ONE_FAUNA = Faunas(np.empty(0, int), np.empty(0), np.empty(0))


def find_faunas(young: np.ndarray, old: np.ndarray, taxon: np.ndarray, at: np.ndarray) -> Faunas:
    """From the bins' bounds, and the number of each find's taxon and of its bin."""
    rich = np.flatnonzero(np.bincount(at) >= RICH_BIN)
    is_present = np.zeros((taxon.max() + 1, len(old)), bool)
    is_present[taxon, at] = True
    is_present, young, old = is_present[:, rich], young[rich], old[rich]
    is_present = is_present[is_present.sum(axis=1) > 1]
    if not len(is_present):
        return ONE_FAUNA
    is_present = is_present[:: len(is_present) // _MOST_TAXA + 1]
    last = np.where(is_present, young, np.inf).min(axis=1, keepdims=True)
    first = np.where(is_present, old, 0).max(axis=1, keepdims=True)
    spanned = (np.minimum(first, old) - np.maximum(last, young)).clip(0) / (old - young)

    present = is_present.astype(float)
    one, efforts, _ = _mixture(present, spanned, np.ones((len(present), 1)))
    sides = np.eye(2)[_sides(present, spanned * efforts)]
    two, efforts, shares = _mixture(present, spanned, 0.5 + _FIRST_TRUST * (sides - 0.5))
    if two - one <= len(rich):  # Akaike's criterion
        return ONE_FAUNA
    return Faunas(rich, np.log(efforts[1] / efforts[0]), np.diff(np.log(shares)))


def _sides(present: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each taxon's side, by the parting of the bins that best agrees with the taxa they share.

    Parting all at once keeps each fauna on one side through the whole record.
    """
    n_bins = present.sum(axis=1, keepdims=True)
    excess = (present - weights * n_bins / weights.sum(axis=1, keepdims=True)) / np.sqrt(n_bins)
    links = excess.T @ excess
    np.fill_diagonal(links, 0)
    scales = 1 / np.sqrt(1 + np.abs(links).sum(axis=1))
    parting = np.sign(np.linalg.eigh(scales[:, None] * links * scales)[1][:, -1])
    # The sign of an eigenvector is arbitrary.
    return (excess @ parting * parting[present.sum(axis=0).argmax()] < 0).astype(int)


def _mixture(
    present: np.ndarray, spanned: np.ndarray, chances: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The log likelihood, efforts by fauna and bin, and faunas' shares, by EM from these `chances`
    of each taxon's fauna. A presence falls in a bin by its effort times the share `spanned`."""
    n_bins, n_faunas = present.sum(axis=1, keepdims=True), chances.shape[1]
    efforts = np.ones((n_faunas, present.shape[1]))
    for step in range(_N_STEPS):
        exposure = (chances * n_bins / (spanned @ efforts.T)).T @ spanned
        # One more presence, at the faunas' mean, keeps every effort positive.
        efforts = (n_faunas * chances.T @ present + 1) / (n_faunas * exposure + 1 / efforts.mean(0))
        shares = chances.mean(axis=0)
        logs = present @ np.log(efforts).T - n_bins * np.log(spanned @ efforts.T) + np.log(shares)
        if step > 3:  # the efforts settle first
            chances = scipy.special.softmax(logs, axis=1)
    return float(scipy.special.logsumexp(logs, axis=1).sum()), efforts, shares
