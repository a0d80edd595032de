"""Moves of the hat and of κ to fresh draws from their priors.

The likelihood levels off where the hat is all but 0 or 1, and where κ is so small that only the
lineages which the record needs would enter. Turns take steps far too short to leave those parts.
"""

from collections.abc import Callable

import numpy as np

from dendropy_diversification.fbd.quadrature.coordinates import Coordinates
from dendropy_diversification.fbd.quadrature.values import HAT, KAPPA
from dendropy_diversification.inference.samplers.quadratics import Likelihood, Normal, Point

#: For each, what the likelihood feels of it, from the scalars of `values.Values`.
FELT: dict[str, Callable[[np.ndarray], float]] = {
    "hat": lambda scalars: scalars[HAT],
    "kappa": lambda scalars: np.logaddexp(scalars[KAPPA], 1),
}


def redraw(
    name: str,
    likelihood: Likelihood,
    coordinates: Coordinates,
    normal: Normal,
    centre: np.ndarray,
    point: Point,
    rng: np.random.Generator,
) -> Point:
    """A reversible move. The other coordinates follow it as they would about the `centre`."""
    place, n = coordinates.scalar_places[name], normal.size

    def felt(score: float) -> float:
        x = centre.copy()
        x[place] = score
        return FELT[name](coordinates.values(x).scalars)

    def log_density(at: Point) -> float:
        """Over that of proposing it."""
        own = coordinates.deviations(at.x)
        return at.value - (normal.stiffness @ own**2 - own[place] ** 2) / 2

    covariances = normal.spread(normal.gather(np.eye(1, n, place)[0]))
    sd, score, x = np.sqrt(covariances[place]), rng.standard_normal(), point.x.copy()
    rise = max(felt(centre[place] + sd) - felt(centre[place] - sd), 1e-3) / 2
    x[:n] += covariances / sd * (felt(score) - felt(x[place])) / rise
    x[place] = score
    moved = likelihood(x)
    return moved if log_density(moved) - log_density(point) > -rng.exponential() else point
