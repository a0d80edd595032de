"""The weight of every life: the chance of its length, times that of its fossils.

Nothing else in the engine knows how species die or are found. All species have the traits of the
sampled ones, in proportions that are learned: a pattern's share is tilted by each trait.
"""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.lives._preservation import N_IN_BLOCK
from dendropy_diversification.fbd.quadrature.lives.classes import standardised
from dendropy_diversification.fbd.quadrature.lives.lifetimes import Lasted, Lifetimes
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.lives.preservation import Found, Preservation
from dendropy_diversification.fbd.quadrature.values import Values


class Weighed(NamedTuple):
    found: Found
    lasted: Lasted
    level: float  # what the slots' weights leave out of the log likelihood
    unsampled: np.ndarray  # by pair: the chance of that death, and of no sample
    shares: np.ndarray  # of all species, by pattern
    joint: np.ndarray  # and by class of fossilisation (row) and of extinction
    unseen: np.ndarray  # by pair and class of extinction: its share times its chance of no fossil


class Slopes(NamedTuple):
    """Of the log likelihood. All but the first are in logarithms."""

    slots: np.ndarray
    lives: np.ndarray
    mixes: np.ndarray
    unsampled: np.ndarray


class Lives:
    """One thread's. See `preservation.Preservation` for `shifts`."""

    def __init__(self, model: RangeModel, mesh: Mesh, shifts: np.ndarray) -> None:
        patterns = mesh.patterns
        traits = standardised(patterns.traits, patterns.counts)[0]
        self.preservation = Preservation(model, mesh, traits, shifts)
        self._lifetimes = Lifetimes(model, mesh, traits)
        self._traits, self._counts = np.nan_to_num(traits), patterns.counts
        self._unlisted = 1 - model.window.rho * (mesh.death == len(mesh.widths) - 1)

    def weigh(self, values: Values, rates: np.ndarray, pulses: np.ndarray) -> Weighed:
        """The arguments are as for `lifetimes.Lifetimes.tabulate`."""
        found = self.preservation.tabulate(values)
        lasted = self._lifetimes.tabulate(values, rates, pulses)
        shares, level = np.ones(1), found.level
        if len(values.trait_tilts):
            shares = self._counts * np.exp(self._traits @ values.trait_tilts)
            # Given the traits: so the evidence is comparable to that of a fit without them.
            level += self._counts @ np.log(
                shares / self._counts * self._counts.sum() / shares.sum()
            )
            shares /= shares.sum()
        joint = (found.classes.weights.T * shares) @ lasted.classes.weights
        unseen = found.unseen @ joint
        unsampled = np.einsum("ka,ka->k", unseen, lasted.lives) * self._unlisted
        return Weighed(found, lasted, level, unsampled, shares, joint, unseen)

    def _unseen_lives(self, at: Weighed, slopes: Slopes) -> tuple[np.ndarray, np.ndarray]:
        """Those expected by pair and class of fossilisation, and by extinction class without the
        chance of being unseen."""
        scales = slopes.unsampled * self._unlisted / (at.unsampled + 1e-300)
        lives = scales[:, None] * at.lasted.lives
        return (at.found.unseen * (lives @ at.joint.T)).astype(np.float32), lives

    def expected(self, at: Weighed, slopes: Slopes) -> tuple[np.ndarray, np.ndarray]:
        """By block of classes (column): the lives in each slot, and the unsampled in each pair."""
        unseen = np.abs(self._unseen_lives(at, slopes)[0])
        sampled = self.preservation.by_block(at.found)
        sampled *= slopes.slots[:, None]
        return sampled, unseen.reshape(len(unseen), -1, N_IN_BLOCK).sum(axis=2)

    def add_gradient(
        self,
        values: Values,
        rates: np.ndarray,
        at: Weighed,
        slopes: Slopes,
        out: Values,
        of_rates: np.ndarray,
    ) -> np.ndarray:
        """Returns the derivative in the log pulses."""
        unseen, lives = self._unseen_lives(at, slopes)
        of_fossil = of_extinction = np.zeros(1)
        if len(values.trait_tilts):
            fossil, extinction = at.found.classes.weights, at.lasted.classes.weights
            of_joint = at.found.unseen.T @ lives
            of_fossil = at.shares[:, None] * fossil * (extinction @ of_joint.T)
            of_extinction = at.shares[:, None] * extinction * (fossil @ of_joint)
            species = self._counts + of_fossil.sum(axis=1)
            out.trait_tilts[:] += (species - at.shares * species.sum()) @ self._traits
        self.preservation.add_gradient(values, at.found, slopes.slots, unseen, of_fossil, out)
        expected = slopes.lives + lives * at.unseen
        return self._lifetimes.add_gradient(
            values, rates, at.lasted, expected, slopes.mixes + of_extinction, out, of_rates
        )
