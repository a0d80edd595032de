"""Preservation that peaks in the middle of a life."""

import numpy as np

#: A pulse kills species that were not waning. Its victims would have lived on for this share of
#: their age, which is about what the corals and the ammonoids favour.
UNLIVED = 0.5


def under_hat(x: np.ndarray, is_victim: np.ndarray | bool = False) -> np.ndarray:
    """The finds by this share of a life, over those of a whole flat one. The hat is Beta(3, 3)."""
    stretch = 1 + UNLIVED * is_victim
    x = x / stretch
    return stretch * x**3 * (10 - x * (15 - 6 * x))
