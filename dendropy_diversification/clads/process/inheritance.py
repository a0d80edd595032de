"""The density of the daughter kernel K. The kernels' side of it is in `_inheritance.pxd`."""

import math

import numpy as np

from dendropy_diversification.clads.parameters import Parameters


def log_density(mothers: np.ndarray, daughters: np.ndarray, parameters: Parameters) -> float:
    """The joint log density of the daughters' rates. Both arrays hold log rates."""
    sigma, surprise = parameters.sigma, daughters - mothers - parameters.drift
    if sigma == 0:  # then the rates are certain, and have no density
        return 0.0 if np.allclose(surprise, 0, atol=1e-6) else -math.inf
    chance = parameters.jump_probability
    parts = [
        math.log(share / (width * math.sqrt(math.tau))) - 0.5 * (surprise / width) ** 2
        for share, width in ((1 - chance, sigma), (chance, parameters.jump_sigma))
        if share
    ]
    return float(np.sum(np.logaddexp.reduce(parts) - daughters))
