"""A move of the hat to a fresh draw from its prior.

Its coordinate has a level stretch at either end, where the hat is all but 0 or 1. If most of the
posterior lies elsewhere, turns take steps far too short to leave those.
"""

import numpy as np

from dendropy_diversification.fbd.quadrature.coordinates import Coordinates
from dendropy_diversification.fbd.quadrature.values import HAT
from dendropy_diversification.inference.samplers.quadratics import Likelihood, Normal, Point


def redraw_hat(
    likelihood: Likelihood,
    coordinates: Coordinates,
    normal: Normal,
    centre: np.ndarray,
    point: Point,
    rng: np.random.Generator,
) -> Point:
    """A reversible move. The other coordinates follow the hat as they would about the `centre`."""
    place, n = coordinates.scalar_places["hat"], normal.size

    def hat_at(score: float) -> float:
        x = centre.copy()
        x[place] = score
        return coordinates.values(x).scalars[HAT]

    def log_density(at: Point) -> float:
        """Over that of proposing it."""
        own = coordinates.deviations(at.x)
        return at.value - (normal.stiffness @ own**2 - own[place] ** 2) / 2

    covariances = normal.spread(normal.gather(np.eye(1, n, place)[0]))
    sd, score, x = np.sqrt(covariances[place]), rng.standard_normal(), point.x.copy()
    rise = max(hat_at(centre[place] + sd) - hat_at(centre[place] - sd), 1e-3) / 2
    x[:n] += covariances / sd * (hat_at(score) - hat_at(x[place])) / rise
    x[place] = score
    moved = likelihood(x)
    return moved if log_density(moved) - log_density(point) > -rng.exponential() else point
