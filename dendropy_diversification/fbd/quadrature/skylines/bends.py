"""What a quadratic misses far from its centre, as a broken line in each of the `sketch.logs`.

A large pulse, or a rate far below its usual value, is often much likelier than the quadratic says.
Walks would then seldom go there, and stay for long once they had.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dendropy_diversification.fbd.quadrature.skylines.layout import LEVEL

N_STRETCHES = 10  # of a line. For a rate each is a posterior sd long, and for a share a tenth
_FROM_CENTRE = np.abs(np.arange(N_STRETCHES) + 0.5 - N_STRETCHES / 2)
# The prior sds of the rises. Those of a cubic grow as the square of the distance.
_RATE_RISES, _SHARE_RISE = 0.1 + 0.1 * _FROM_CENTRE**2, 1.0
_USUAL_MISS, _WORST_MISS = 2.0, 50.0
_N_REWEIGHINGS = 3


class Bends(NamedTuple):
    """By piece and kind of log. Beyond its ends a line is level."""

    starts: np.ndarray
    steps: np.ndarray
    heights: np.ndarray  # by knot as well

    @classmethod
    def level(cls, n_pieces: int) -> "Bends":
        shape = n_pieces, LEVEL + 1
        return cls(np.zeros(shape), np.ones(shape), np.zeros((*shape, N_STRETCHES + 1)))

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Bends":
        return cls(*(np.ascontiguousarray(array[..., k]) for k in (0, 1, slice(2, None))))


def fit_bends(before: np.ndarray, after: np.ndarray, misses: np.ndarray) -> Bends:
    """From moves between two sets of `logs`, and the gains that the quadratic missed on them.

    Gains along real moves say what matters. Gradients would not: they are ruled by the stiff
    directions that no move takes.
    """
    starts, steps, _ = level = Bends.level(before.shape[1])
    steps[:] = np.maximum(before.std(axis=0), 1e-3)
    starts[:] = before.mean(axis=0) - N_STRETCHES / 2 * steps
    starts[:, LEVEL], steps[:, LEVEL] = 0, 1 / N_STRETCHES
    sds = np.full((*starts.shape, N_STRETCHES), _SHARE_RISE, np.float32)
    sds[:, :LEVEL] = _RATE_RISES

    def climbed(logs: np.ndarray) -> np.ndarray:
        places = ((logs - starts) / steps).astype(np.float32)[..., None]
        return np.clip(places - np.arange(N_STRETCHES, dtype=np.float32), 0, 1)

    table = ((climbed(after) - climbed(before)) * sds).reshape(len(misses), -1)
    is_used = table.any(axis=0)
    table, misses = table[:, is_used], np.clip(misses, -_WORST_MISS, _WORST_MISS)
    scores, left = np.zeros(len(is_used)), misses
    for _ in range(_N_REWEIGHINGS * is_used.any()):
        roots = (_USUAL_MISS + np.abs(left)) ** -0.5
        weighted = table * roots.astype(np.float32)[:, None]
        information = (weighted.T @ weighted).astype(float) + np.eye(table.shape[1])
        pull = (roots * misses).astype(np.float32) @ weighted
        scores[is_used] = scipy.linalg.solve(information, pull, assume_a="pos")
        left = misses - table @ scores[is_used].astype(np.float32)
    level.heights[..., 1:] = np.cumsum(scores.reshape(sds.shape) * sds, axis=-1)
    return level
