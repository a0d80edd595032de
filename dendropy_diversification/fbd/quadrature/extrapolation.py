"""From what halving the cells changes, to the whole of a mesh's error.

Each halved cell is a Gauss rule, so the error mostly falls faster than the square of the width.
Where rich taxa have exact ages it is erratic. Cells in quarters show which.
"""

from typing import NamedTuple

import numpy as np

N_POINTS, _FEWEST_POINTS = 16, 12
_NO_CHANGE = 1e-6
# On nine records, what halves did not foretell moved the worst parameter by about half its own sd.
_MOST_CORRELATION = 0.5


class Extrapolation(NamedTuple):
    """The error is `factor` times what halves add to the log likelihood, plus `gap`."""

    factor: float
    doubt: float  # the share by which the factor may be out
    unforeseen: float = 0.0  # a shift in any parameter, in its sds, that halves would not show
    gap: float = 0.0
    gap_doubt: float = 0.0


#: Where quarters cannot be had. On those records the factor was 0.65 to 1.45, and mostly near this.
USUAL = Extrapolation(1.15, 0.25)


def unchecked(halves: np.ndarray) -> Extrapolation:
    """From what halves add at some draws."""
    return USUAL._replace(gap_doubt=USUAL.doubt * USUAL.factor * abs(np.median(halves)))


def measured(halves: np.ndarray, quarters: np.ndarray) -> Extrapolation:
    """From what each adds at the same few draws."""
    is_known = np.isfinite(quarters)
    if is_known.sum() < _FEWEST_POINTS or halves[is_known].std() < _NO_CHANGE:
        return unchecked(halves)
    halves, quarters = halves[is_known], quarters[is_known]
    factor, gap = np.polyfit(halves, quarters, 1)
    scatter = np.std(quarters - factor * halves, ddof=2)
    # Its standard error, and what an error of second order would leave beyond quarters.
    doubt = np.hypot(scatter / halves.std() / len(halves) ** 0.5, (factor - 1) / 3) / abs(factor)
    last_step = abs(np.mean(quarters - halves))
    return Extrapolation(factor, doubt, _MOST_CORRELATION * scatter, gap, last_step / 2)
