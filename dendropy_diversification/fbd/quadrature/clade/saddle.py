"""The sampled lineages as independent, each attaching among an assumed number of others.

With k lineages assumed in each cell and a pull y on the time spent there, a lineage that attaches
at station a and dies at d weighs λΔk(a) · exp(H(d) − H(a)), where H sums y. The saddle point makes
k and y agree with the lineages that they give. The filter is exact for any k and y; these make it
precise, and make the sum smooth enough to steer by.
"""

from typing import NamedTuple

import numpy as np

from dendropy_diversification.fbd.quadrature.clade._newton import Newton
from dendropy_diversification.fbd.quadrature.clade._sums import Sums

_TOLERANCE = 0.02  # in standard deviations of a cell's count
_MOST_STEPS = 40
# Nothing attaches to the lineages that enter. So that their number too stays above its offset, the
# entry counts as a cell with this many attachments.
_ENTRY_BARRIER = 0.2
# Elsewhere, as k falls below the second figure, the first times log k holds it off 0.
_BARRIER, _FEW = 0.1, 0.15
NO_INVERSE = np.empty((0, 0))


class Solution(NamedTuple):
    """Arrays by station. The filter reads them by name."""

    value: float
    barrier: float  # the part of the value that only keeps k above 0
    offset: np.ndarray
    stems: np.ndarray  # of being born at the column's station, having attached at the row's
    residual: np.ndarray
    briefness: np.ndarray  # the lives expected within one station, over u
    lineages: np.ndarray  # k
    pull: np.ndarray  # y
    sources: np.ndarray  # the weight of attaching
    u: np.ndarray  # of being born
    v: np.ndarray  # of dying
    worth: np.ndarray  # the derivative of the value in `sources`
    attachments: np.ndarray
    deaths: np.ndarray
    alive: np.ndarray


def to_middles(by_station: np.ndarray) -> np.ndarray:
    """Running totals along the first axis, with half of each station's own."""
    return by_station.cumsum(axis=0) - by_station / 2


def _from_middles(by_station: np.ndarray) -> np.ndarray:
    """The transpose of `to_middles`."""
    return to_middles(by_station[::-1])[::-1]


class Saddle:
    """Finds the saddle point, starting from the last one.

    The number assumed is the mean number alive less `offset`. No lineage is its own parent, and
    allowing half a lineage for that takes in most of what the saddle point alone would miss.
    """

    def __init__(self, sums: Sums, offset: np.ndarray, counts: np.ndarray) -> None:
        self._sums, self._offset, self._roots = sums, offset, np.sqrt(counts).astype(np.float32)
        self._own, self._spare = np.maximum(offset[:-1], 0), np.maximum(-offset[:-1], 0)
        self._barriers = _BARRIER * (offset[:-1] > 0)
        self._barriers[0] = _ENTRY_BARRIER
        self._newton = Newton(sums, offset, self._barriers, _FEW)
        #: The logarithm of k, and the pull less the part that the sampled offspring explain.
        self.start = np.zeros((2, len(offset) - 1))
        #: An estimate of the transposed inverse of the residual's Jacobian, or an empty array.
        self.inverse = NO_INVERSE

    def solve(self, births: np.ndarray, stems: np.ndarray, usual: np.ndarray) -> Solution | None:
        """`births` is λΔ, and κ at the entry. `usual` is the pull that would be expected."""
        newton, inverse, is_fresh, n_steps = self._newton, self.inverse.copy(), False, _MOST_STEPS
        newton.begin(np.concatenate([self.start[0], self.start[1] + usual[:-1]]), births, stems)
        while n_steps:
            n_steps, is_close = newton.search(inverse, is_fresh, _TOLERANCE, n_steps)
            point, residual, value, barrier, table = newton.found()
            briefness = table[-1] * table[4]
            found = Solution(value, barrier, self._offset, stems, residual, briefness, *table[:-3])
            if is_close:
                self.start, self.inverse = point.reshape(2, -1), inverse
                self.start[1] -= usual[:-1]
                return found
            try:
                inverse, is_fresh = np.linalg.inv(self._jacobian(found).T), True
            except np.linalg.LinAlgError:
                break
        return None

    def _jacobian(self, at: Solution) -> np.ndarray:
        """From the covariances, over each species, of its stations of attachment and of death."""
        n, (joint, chances) = len(at.u), self._sums.moments(at.u, at.v)
        chances *= self._roots
        products = chances @ chances.T
        # The chance of each station of attachment, given that of birth.
        routes = np.divide(
            at.sources[:, None] * at.stems, at.u, out=np.zeros((n, n)), where=at.u > 0
        )
        aa = np.diag(at.attachments) - routes @ products[:n, :n] @ routes.T
        ad = routes @ (joint - products[:n, n:])
        dd = np.diag(at.deaths) - products[n:, n:]
        cross = _from_middles(ad.T - aa)[:-1, :-1]
        times = _from_middles(_from_middles(dd - ad - ad.T + aa).T)[:-1, :-1]
        k, alive = at.lineages[:-1], (at.alive[:-1] + self._spare)[:, None]
        own, of_pull = aa[:-1, :-1] - np.diag(at.attachments[:-1]), cross.T.copy()
        own -= np.diag(self._barriers * (1 - (k / (k + _FEW)) ** 2))
        own[0] = own[:, 0] = of_pull[0] = cross[:, 0] = 0
        own[0, 0] = -_ENTRY_BARRIER
        # Far from the root the Jacobian can be singular. This leans the step toward setting each
        # unknown to the value that the lineages give it, which does not stall.
        misses = np.abs(at.residual).reshape(2, -1)
        leaning = (
            np.eye(len(k))
            * min((misses[0] / (1 + np.abs(at.pull[:-1])) + misses[1]).max(), 2) ** 2
            / 4
        )
        return np.block(
            [
                [own / k[:, None], of_pull / k[:, None] - np.eye(len(k)) - leaning],
                [cross / alive - np.diag(k / (k + self._own)) - leaning, times / alive],
            ]
        )
