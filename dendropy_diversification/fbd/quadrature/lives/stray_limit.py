"""Keeping strays from standing in for the bins' efforts.

Strays fall in bins by the record's own shares of finds, which so come free. A small, patchy record
would then be fitted best with one vast effort, whose strays fill all the other bins.
"""

import math

import numpy as np

from dendropy_diversification.fbd.quadrature.lives.bins import Bins

_MOST_EXCESS = 3.0  # of the strays' part in the record's finds, over `stray_share`


def stray_factor(bins: Bins, efforts: np.ndarray) -> tuple[float, np.ndarray | float]:
    """The factor on the share of strays, and its slopes in the log efforts.

    It is near 1 while the efforts would share out the finds about as the record does.
    """
    if not len(bins.n_ranging):
        return 1.0, 0.0
    expected = efforts * bins.n_ranging + 1e-300
    shares = expected / expected.sum()
    parts = (bins.n_finds / bins.n_finds.sum()) ** 2 / shares
    room = _MOST_EXCESS / parts.sum()
    factor = math.tanh(room)
    return factor, (1 - factor**2) * room * (parts / parts.sum() - shares)
