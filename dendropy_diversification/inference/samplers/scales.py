"""A prior of independent normal coordinates, some of whose scales are learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

# A scale takes these many prior standard deviations. They are so close that the sum over them is
# the integral, and each draw of the scale is then exact.
_SCORES = np.linspace(-5, 5, 201)
LOG_CHANCES = scipy.special.log_softmax(-(_SCORES**2) / 2)


def scale_grid(centre: float, spread: float) -> np.ndarray:
    """The values of a lognormal scale, whose log chances are `LOG_CHANCES`."""
    return np.exp(centre + spread * _SCORES)


class Group(NamedTuple):
    """Coordinates that share a lognormal scale, but for rare jumps that have their own."""

    places: np.ndarray
    centre: float
    spread: float
    jump_chance: float = 0.0
    jump_sd: float = 1.0


class Hyper(NamedTuple):
    scales: np.ndarray  # by group, as a place on the grid
    jumps: np.ndarray  # by coordinate


class Scales:
    """A prior on `size` coordinates of mean 0. Those in no group are standard normal."""

    def __init__(self, size: int, groups: Sequence[Group]) -> None:
        self.size, self.groups = size, [group for group in groups if len(group.places)]
        self._grids = [scale_grid(group.centre, group.spread) for group in self.groups]
        self._jump_chances, self._jump_sds = np.zeros(size), np.ones(size)
        for group in self.groups:
            self._jump_chances[group.places], self._jump_sds[group.places] = group[3:]

    def loose(self) -> Hyper:
        """No jumps, and scales well above their medians."""
        place = np.searchsorted(_SCORES, 1.0)
        return Hyper(np.full(len(self.groups), place), np.zeros(self.size, bool))

    def stiffness(self, hyper: Hyper) -> np.ndarray:
        """One over each coordinate's variance."""
        sds = np.ones(self.size)
        for group, grid, place in zip(self.groups, self._grids, hyper.scales, strict=True):
            sds[group.places] = grid[place]
        return np.where(hyper.jumps, self._jump_sds, sds) ** -2

    def log_chance(self, hyper: Hyper) -> float:
        chances = np.where(hyper.jumps, self._jump_chances, 1 - self._jump_chances)
        return float(LOG_CHANCES[hyper.scales].sum() + np.log(chances).sum())

    def log_density(self, x: np.ndarray, hyper: Hyper) -> float:
        """Of the coordinates and the hyperparameters together."""
        stiffness = self.stiffness(hyper)
        normal = np.log(stiffness / (2 * np.pi)).sum() - stiffness @ x**2
        return self.log_chance(hyper) + float(normal) / 2

    def nudged(self, hyper: Hyper, group: int, rng: np.random.Generator) -> Hyper | None:
        """A symmetric proposal for one group's scale; None if it leaves the grid."""
        scales = hyper.scales.copy()
        scales[group] += round(rng.normal() * (8, 22)[rng.integers(2)])
        return hyper._replace(scales=scales) if 0 <= scales[group] < len(_SCORES) else None

    def draw_hyperparameters(self, x: np.ndarray, hyper: Hyper, rng: np.random.Generator) -> Hyper:
        """Given the coordinates. Scales and jumps go in a random order, so it is reversible."""
        if is_jumps_first := rng.random() < 0.5:
            hyper = self.draw_jumps(x, hyper, rng)
        chances = self._scale_chances(x, hyper.jumps)
        hyper = hyper._replace(scales=np.argmax(chances + rng.gumbel(size=chances.shape), axis=1))
        return hyper if is_jumps_first else self.draw_jumps(x, hyper, rng)

    def draw_jumps(self, x: np.ndarray, hyper: Hyper, rng: np.random.Generator) -> Hyper:
        return hyper._replace(jumps=rng.random(self.size) < self._chances_of_jumps(x, hyper))

    def _mixture(self, x: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's log density without a jump and with one, times √(2π)."""
        usual, sds = self.stiffness(Hyper(scales, np.zeros(self.size, bool))), self._jump_sds
        plain = np.log1p(-self._jump_chances) + (np.log(usual) - usual * x**2) / 2
        with np.errstate(divide="ignore"):
            return plain, np.log(self._jump_chances / sds) - (x / sds) ** 2 / 2

    def log_density_of_scales(self, x: np.ndarray, scales: np.ndarray) -> float:
        """Of the coordinates and the scales, summed over the jumps, but for a constant."""
        return float(np.logaddexp(*self._mixture(x, scales)).sum() + LOG_CHANCES[scales].sum())

    def _chances_of_jumps(self, x: np.ndarray, hyper: Hyper) -> np.ndarray:
        plain, jump = self._mixture(x, hyper.scales)
        return scipy.special.expit(jump - plain)

    def _scale_chances(self, x: np.ndarray, jumps: np.ndarray) -> np.ndarray:
        """By group, the log chance of each scale but for a constant."""
        chances = np.empty((len(self.groups), len(_SCORES)))
        for row, group, grid in zip(chances, self.groups, self._grids, strict=True):
            own = x[group.places][~jumps[group.places]]
            row[:] = LOG_CHANCES - len(own) * group.spread * _SCORES - own @ own / 2 / grid**2
        return chances

    def fit_hyperparameters(self, draws: np.ndarray, hypers: Sequence[Hyper]) -> "HyperProposal":
        """Independent distributions like those of these draws' hyperparameters."""
        pairs = list(zip(draws, hypers, strict=True))
        scales = [scipy.special.softmax(self._scale_chances(x, h.jumps), axis=1) for x, h in pairs]
        jumps = np.mean([self._chances_of_jumps(x, h) for x, h in pairs], axis=0)
        jumps = np.clip(jumps, 1e-3, 1 - 1e-3) * (self._jump_chances > 0)
        return HyperProposal(np.mean(scales, axis=0), jumps)


class HyperProposal(NamedTuple):
    """The chances of each group's scales, and of a jump at each coordinate."""

    scales: np.ndarray
    jumps: np.ndarray

    def draw(self, rng: np.random.Generator) -> Hyper:
        places = np.array([rng.choice(len(row), p=row) for row in self.scales], int)
        return Hyper(places, rng.random(len(self.jumps)) < self.jumps)

    def log_chance(self, hyper: Hyper) -> float:
        scales = self.scales[np.arange(len(self.scales)), hyper.scales]
        chances = np.r_[scales, np.where(hyper.jumps, self.jumps, 1 - self.jumps)]
        return float(np.log(chances + 1e-300).sum())
