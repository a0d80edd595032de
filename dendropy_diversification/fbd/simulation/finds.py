"""The fossils that simulated lives leave."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from dendropy_diversification.fbd.hat import under_hat
from dendropy_diversification.fbd.piecewise import Clock
from dendropy_diversification.fbd.simulation.lives import Lives
from dendropy_diversification.fossils.record import check_length
from dendropy_diversification.inference.distributions import Distribution, is_distribution


class Finds(NamedTuple):
    """For each fossil its species' number, its age, and whether it is a stray."""

    owner: np.ndarray
    age: np.ndarray
    stray: np.ndarray


def draw_multipliers(
    variation: Distribution | float, size: int, rng: np.random.Generator
) -> np.ndarray:
    if is_distribution(variation):
        return variation.rvs(size, random_state=rng)  # type: ignore[union-attr]
    return rng.lognormal(-(variation**2) / 2, variation, size)


def exposures(lives: Lives, young: ArrayLike, old: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The time that each life spends between two ages: plain, and weighted by the hat."""
    low, high = (np.clip(age, lives.death, lives.birth) for age in (young, old))
    hatted = (_hat_share(lives, high) - _hat_share(lives, low)) * _length(lives)
    return high - low, np.maximum(hatted, 0)


def hat_density(lives: Lives, age: np.ndarray) -> np.ndarray:
    """The hat's rate of finds at an age within each life, over the mean rate of that life."""
    x = (age - lives.death + lives.after) / _length(lives)
    return 30 * (x * (1 - x)) ** 2


def _length(lives: Lives) -> np.ndarray:
    return np.maximum(lives.birth - lives.death + lives.before + lives.after, 1e-300)


def _hat_share(lives: Lives, age: np.ndarray) -> np.ndarray:
    """The Beta(3, 3) distribution function, over a whole life from its young end."""
    return under_hat((age - lives.death + lives.after) / _length(lives))


@dataclass(frozen=True)
class Preservation:
    """The fossil rate in cells, youngest first, and how finds depart from a Poisson process.

    A species has one gamma factor for all the cells between two `patch_edges`.
    """

    bounds: np.ndarray
    rates: np.ndarray
    hat: float
    stray_share: float
    patchiness: float
    patch_edges: np.ndarray

    def count(
        self, lives: Lives, multiplier: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Finds | None]:
        """Each species' number of fossils, and the fossils if counting has dated them."""
        if self.hat or self.stray_share or self.patchiness:
            finds = self._by_cells(lives, multiplier, rng)
            return np.bincount(finds.owner, minlength=len(multiplier)), finds
        clock = Clock(self.bounds, self.rates)
        expected = multiplier * (clock(lives.birth) - clock(lives.death))
        check_length(expected.sum())
        return rng.poisson(expected), None

    def scatter(self, lives: Lives, counts: np.ndarray, rng: np.random.Generator) -> Finds:
        """Date the fossils of a Poisson process."""
        clock = Clock(self.bounds, self.rates)
        owner = np.repeat(np.arange(len(counts)), counts)
        ages = clock.age_at(rng.uniform(clock(lives.death[owner]), clock(lives.birth[owner])))
        return Finds(owner, ages, np.zeros(len(owner), bool))

    def _expected(self, lives: Lives, multiplier: np.ndarray, cell: int) -> np.ndarray:
        """Rows of the finds expected in a cell from the flat part and from the hat."""
        weights = self.rates[cell] * np.array([[1 - self.hat], [self.hat]])
        return weights * multiplier * exposures(lives, *self.bounds[cell : cell + 2])

    def _by_cells(self, lives: Lives, multiplier: np.ndarray, rng: np.random.Generator) -> Finds:
        by_species, by_cell = np.zeros(len(multiplier)), np.zeros(len(self.rates))
        for cell in range(len(by_cell)):
            expected = self._expected(lives, multiplier, cell).sum(axis=0)
            by_species += expected
            by_cell[cell] = expected.sum()
        check_length(by_cell.sum())

        found, patch = [], np.ones(len(multiplier))
        opens_patch = np.isin(self.bounds, self.patch_edges)
        for cell, share in enumerate(by_cell / max(by_cell.sum(), 1e-300)):
            if self.patchiness and opens_patch[cell]:
                patch = rng.gamma(self.patchiness**-2, self.patchiness**2, len(patch))
            true = (1 - self.stray_share) * self._expected(lives, multiplier, cell)
            counts = rng.poisson(patch * np.vstack([true, self.stray_share * share * by_species]))
            kind, owner = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(patch))
            own = lives.of(owner)
            young, old = self.bounds[cell : cell + 2]
            low, high = (np.clip(age, own.death, own.birth) for age in (young, old))
            level = rng.random(len(owner))
            shares = (1 - level) * _hat_share(own, low) + level * _hat_share(own, high)
            hatted = own.death - own.after + _length(own) * betaincinv(3, 3, shares.clip(0, 1))
            ages = low + level * (high - low), hatted.clip(low, high), young + level * (old - young)
            found.append((owner, np.choose(kind, ages), kind == 2))
        return Finds(*map(np.concatenate, zip(*found, strict=True)))
