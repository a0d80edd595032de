"""A prior of independent normal coordinates, some of whose scales are learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

# A scale takes these many prior standard deviations. They are so close that the sum over them is
# the integral, and each draw of the scale is then exact.
_SCORES = np.linspace(-5, 5, 201)
_LOG_CHANCES = scipy.special.log_softmax(-(_SCORES**2) / 2)
_FLIPPING_TIME = 4.0  # in which a jump that the data leave free flips about as many times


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
        self._grids = [np.exp(group.centre + group.spread * _SCORES) for group in self.groups]
        #: The most coordinates that may jump in one group.
        self.n_jumps = max((len(one.places) for one in self.groups if one.jump_chance), default=0)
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

    def _usual_stiffness(self, hyper: Hyper) -> np.ndarray:
        return self.stiffness(Hyper(hyper.scales, np.zeros(self.size, bool)))

    def log_chance(self, hyper: Hyper) -> float:
        chances = np.where(hyper.jumps, self._jump_chances, 1 - self._jump_chances)
        return float(_LOG_CHANCES[hyper.scales].sum() + np.log(chances).sum())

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

    def window(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """The coordinates that may jump, from one random stretch of each group that has them."""
        first = rng.integers(1 - length // 2, max(self.n_jumps - length // 2, 1))
        stretch = slice(max(first, 0), first + length)
        return np.concatenate([one.places[stretch] for one in self.groups if one.jump_chance])

    def flip_jumps(
        self,
        hyper: Hyper,
        some: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        rng: np.random.Generator,
    ) -> Hyper:
        """Let some jumps come and go for a while, with their normal coordinates integrated out."""
        jumps, is_on, clock = hyper.jumps.copy(), hyper.jumps[some], 0.0
        usual, loose = (
            self._usual_stiffness(hyper)[some],
            self._jump_sds[some] ** -2,
        )
        odds = np.sqrt(loose / usual) * self._jump_chances[some] / (1 - self._jump_chances[some])
        changes, odds = np.where(is_on, -1, 1) * (loose - usual), np.where(is_on, 1 / odds, odds)
        while True:
            factors = np.maximum(1 + changes * covariances.diagonal(), 1e-12)
            ratios = (
                odds
                / np.sqrt(factors)
                * np.exp(np.minimum(-changes * means**2 / (2 * factors), 50))
            )
            rates = np.cumsum(np.minimum(ratios, 1))
            if (clock := clock + rng.exponential() / (rates[-1] + 1e-300)) > _FLIPPING_TIME:
                return hyper._replace(jumps=jumps)
            k = np.searchsorted(rates, rng.random() * rates[-1])
            pull = covariances[k] * (changes[k] / factors[k])
            means, covariances = (
                means - means[k] * pull,
                covariances - pull[:, None] * covariances[k],
            )
            jumps[some[k]], changes[k], odds[k] = not jumps[some[k]], -changes[k], 1 / odds[k]

    def draw_hyperparameters(self, x: np.ndarray, hyper: Hyper, rng: np.random.Generator) -> Hyper:
        """Given the coordinates. Scales and jumps go in a random order, so it is reversible."""
        if is_jumps_first := rng.random() < 0.5:
            hyper = self._draw_jumps(x, hyper, rng)
        chances = self._scale_chances(x, hyper.jumps)
        hyper = hyper._replace(scales=np.argmax(chances + rng.gumbel(size=chances.shape), axis=1))
        return hyper if is_jumps_first else self._draw_jumps(x, hyper, rng)

    def _draw_jumps(self, x: np.ndarray, hyper: Hyper, rng: np.random.Generator) -> Hyper:
        return hyper._replace(jumps=rng.random(self.size) < self._chances_of_jumps(x, hyper))

    def _chances_of_jumps(self, x: np.ndarray, hyper: Hyper) -> np.ndarray:
        usual, sds = self._usual_stiffness(hyper), self._jump_sds
        jump = self._jump_chances / sds * np.exp(-((x / sds) ** 2) / 2)
        return jump / (
            jump + (1 - self._jump_chances) * np.sqrt(usual) * np.exp(-usual * x**2 / 2) + 1e-300
        )

    def _scale_chances(self, x: np.ndarray, jumps: np.ndarray) -> np.ndarray:
        """By group, the log chance of each scale but for a constant."""
        chances = np.empty((len(self.groups), len(_SCORES)))
        for row, group, grid in zip(chances, self.groups, self._grids, strict=True):
            own = x[group.places][~jumps[group.places]]
            row[:] = _LOG_CHANCES - len(own) * group.spread * _SCORES - own @ own / 2 / grid**2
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
