"""From what halving the cells changes, to the whole of a mesh's error.

Each halved cell is a Gauss rule, so the error mostly falls faster than the square of the width.
Where rich taxa have exact ages it is erratic. Cells in quarters show which.
"""

from typing import NamedTuple

import numpy as np

N_POINTS, _FEWEST_POINTS = 16, 12
#: The share by which an error that was found on halves alone may be out.
DOUBT = 0.25
_NO_CHANGE = 1e-6
# On nine records, what halves did not foretell moved the worst parameter by about half its own sd.
_MOST_CORRELATION = 0.5


class Extrapolation(NamedTuple):
    """The error is `factor` times what halves add to the log likelihood, plus `gap`."""

    factor: float
    doubt: float  # by which the factor may be out
    unforeseen: float = 0.0  # a shift in any parameter, in its sds, that halves would not show
    gap: float = 0.0
    gap_doubt: float = 0.0


#: For where quarters cannot be had. On those nine the factor was 0.65 to 1.45, mostly near this.
USUAL = Extrapolation(1.15, 1.15 * DOUBT)


def unchecked(halves: np.ndarray) -> Extrapolation:
    """From what halves add at some draws."""
    return USUAL._replace(gap_doubt=USUAL.doubt * abs(np.median(halves)))


def measured(halves: np.ndarray, quarters: np.ndarray) -> Extrapolation | None:
    """From what each adds at the same few draws. None if too few have a value."""
    if (is_known := np.isfinite(quarters)).sum() < _FEWEST_POINTS:
        return None
    halves, quarters, n = halves[is_known], quarters[is_known], is_known.sum()
    spread = max(halves.std(), _NO_CHANGE)
    factor = np.polyfit(halves, quarters, 1)[0] if spread > _NO_CHANGE else 1.0
    left = quarters - factor * halves
    noise = (scatter := left.std(ddof=2)) / n**0.5
    # Each doubt is a standard error, and about what would be left beyond quarters.
    doubt = np.hypot(noise / spread, (factor - 1) / 3)
    gap_doubt = np.hypot(noise, np.mean(quarters - halves) / 2)
    return Extrapolation(factor, doubt, _MOST_CORRELATION * scatter, left.mean(), gap_doubt)
