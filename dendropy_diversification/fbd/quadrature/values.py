"""The parameters as the likelihood takes them. A gradient has the same form."""

from typing import NamedTuple

import numpy as np

# What `Values.scalars` holds, and their places. The last two are logarithms.
SCALARS = "fossil_variation", "patchiness", "hat", "stray_share", "kappa", "lifetime_shape"
VARIATION, PATCHINESS, HAT, STRAYS, KAPPA, SHAPE = range(6)


class Values(NamedTuple):
    """Rates are logarithms, by piece from the oldest, with their curves' means but no pulses.

    Effects are per standard deviation.
    """

    speciation: np.ndarray
    extinction: np.ndarray
    efforts: np.ndarray  # logarithms, by bin
    leans: np.ndarray  # these two are as in `lives.faunas.Faunas`
    fauna_odds: np.ndarray
    last_patchiness: np.ndarray  # the log of its ratio to that in other bins, if it has its own
    scalars: np.ndarray
    curve_effects: np.ndarray  # those on speciation, then those on extinction
    rival_scores: np.ndarray  # standard normal: how the rivals' curves depart from their means
    trait_effects: np.ndarray  # those on extinction, then those on fossilisation
    trait_tilts: np.ndarray  # how much commoner each trait is among all species than the sampled
    pulses: np.ndarray  # the log of the factor by which each multiplies its interval's toll
