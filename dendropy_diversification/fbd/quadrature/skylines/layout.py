"""Between a point and its skylines' *state*: by piece, three log rates and a pulse's level."""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.quadrature.coordinates import PULSE_STEP, Coordinates
from dendropy_diversification.fbd.quadrature.rates import piece_lengths, pulse_pieces
from dendropy_diversification.inference.samplers.scales import LOG_CHANCES, scale_grid

FOSSIL, LEVEL = 2, 3


class SkylinePrior(NamedTuple):
    """As the kernel reads it. A rate that is no random walk has a spread of 0, and is not moved."""

    nodes: np.ndarray  # the first piece of each, and then the number of pieces
    smoothed: np.ndarray
    has_step: np.ndarray  # by rate, whether it may change on entering each piece
    lengths: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray
    scales: np.ndarray
    scale_chances: np.ndarray
    jump_chance: float
    jump_sd: float
    has_pulse: np.ndarray
    pulse_odds: float  # times the step between levels
    shares: np.ndarray


class Layout:
    """`rest` are the coordinates that belong to no skyline. Of those, `followers` leave the rates
    as they are."""

    def __init__(self, model: RangeModel, coordinates: Coordinates) -> None:
        self.coordinates, self.pulsed = coordinates, pulse_pieces(model)
        fields, smoothing, lengths = model.fields, model.smoothing, piece_lengths(model)
        is_walk = np.array([field.kind == "smoothed" for field in fields])
        is_free = np.array([np.r_[False, ~field.tied[::-1]] for field in fields])
        chance = float(model.prior.pulse_chance or 0) * bool(len(self.pulsed))
        self.prior = SkylinePrior(
            np.r_[0, np.flatnonzero(is_free[0]), len(lengths)],
            np.flatnonzero(is_walk),
            (is_free & is_walk[:, None]).view(np.uint8),
            lengths.copy(),
            np.array([field.centre for field in fields]),
            is_walk * np.array([field.spread for field in fields], float),
            scale_grid(smoothing.scale_centre, smoothing.scale_spread),
            LOG_CHANCES,
            smoothing.jump_chance,
            smoothing.jump_sd,
            np.isin(np.arange(len(lengths)), self.pulsed).view(np.uint8),
            chance / (1 - chance) * PULSE_STEP,
            coordinates.shares.levels,
        )
        #: By rate, its group among the prior's, or -1.
        self.groups = np.where(
            has_steps := self.prior.has_step.any(axis=1), np.cumsum(has_steps) - 1, -1
        )
        #: Whether there is anything for the walk to do.
        self.is_varied = bool(has_steps.any() or chance)
        walks = [one.matrix * walks for one, walks in zip(coordinates.rates, is_walk, strict=True)]
        self._walks = np.vstack(
            [np.pad(m, [(0, 0), (0, coordinates.size - m.shape[1])]) for m in walks]
        )
        self._inverse = np.linalg.pinv(self._walks)
        first = coordinates.rates[FOSSIL if is_walk[FOSSIL] else 1].matrix.shape[1]
        self.rest = slice(first, coordinates.size)
        self.followers = np.setdiff1d(np.r_[self.rest], coordinates.effect_places)

    def state(self, x: np.ndarray) -> np.ndarray:
        coordinates, state = self.coordinates, np.zeros((len(self.prior.lengths), 4))
        state[:, :FOSSIL] = np.transpose(coordinates.values(x)[:FOSSIL]) - coordinates.offsets(x)
        state[:, FOSSIL] = self._walks[FOSSIL * len(state) :] @ x[: coordinates.size]
        state[:, FOSSIL] += self.prior.centres[FOSSIL]
        state[self.pulsed, LEVEL] = coordinates.shares.places(x[coordinates.size :])
        return state

    def moved(self, x: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """The point x, whose state is `old`, with the `new` one."""
        n, shares = self.coordinates.size, self.coordinates.shares
        f = shares.levels[new[self.pulsed, LEVEL].astype(int)]
        change = self._inverse @ (new - old)[:, :LEVEL].T.ravel()
        return np.r_[x[:n] + change + shares.mean(f) - shares.mean(x[n:]), f]

    def by_piece(self, slope: np.ndarray) -> np.ndarray:
        """A slope in a point, as one in the walks' log rates and the pulses' shares."""
        n, out = self.coordinates.size, np.zeros((len(self.prior.lengths), 4))
        out[:, :LEVEL] = (slope[:n] @ self._inverse).reshape(LEVEL, -1).T
        out[self.pulsed, LEVEL] = slope[n:]
        return out
