"""Where a record's finds begin and end, whatever a few loose or stray dates say.

Ages are signed so that larger is further out, at either end. Each find has an `inner` bound, which
the record surely reaches if the date is right, and an `outer` one.
"""

import math
from typing import NamedTuple

import numpy as np

_NEAREST = 10  # finds, whose spacing says how long a gap beside them may be
_LEAST_GAP = 0.02  # of the record's length
_LEAST_GAP_OF_RANGES = 0.25  # first and last appearances are sparse at the ends by nature
_FEWEST_TO_TELL_LOOSE = 5
_SLIVER = 0.05  # of a bin: it may overlap the next by so much through rounding alone


class Edge(NamedTuple):
    """`strays` are the positions of the finds beyond `age`.

    Time without finds that is shorter than `usual_gap` is no sign that they have stopped. If it is
    within `slack`, it may be only a rounded limit, or the same boundary on another chart.
    """

    age: float
    strays: np.ndarray
    usual_gap: float
    slack: float


def edges(young: np.ndarray, old: np.ndarray, are_ranges: bool = False) -> tuple[Edge, Edge]:
    """The old and the young edge of finds with these bounds."""
    least_gap = _LEAST_GAP_OF_RANGES if are_ranges else _LEAST_GAP
    first, last = _edge(young, old, least_gap), _edge(-old, -young, least_gap)
    kept = np.delete([young, old], first.strays, axis=1)
    return first._replace(age=_unclipped(kept[0], kept[1], first.age)), last._replace(
        age=abs(last.age)
    )


def _edge(inner: np.ndarray, outer: np.ndarray, least_gap: float) -> Edge:
    order = np.argsort(-inner, kind="stable")
    inner, outer = inner[order], outer[order]
    few = max(math.isqrt(len(inner)) // 4, 1)
    # A stray at the far end must not pass for length.
    length = float(inner[min(few, len(inner) - 1)] - inner[-min(few + 1, len(inner))])
    floor, n_strays = least_gap * max(length, 0), 0
    for first in range(1, min(few + 1, len(inner) - _NEAREST + 1)):
        # Several finds that agree are less likely to be wrong, and need a longer gap.
        size = first - n_strays
        if inner[first - 1] - inner[first] > size * floor:
            age = _limit(inner[first:], outer[first:], few, floor)
            if inner[first - 1] - age > size * _usual_gap(inner[first:], outer[first:], age, floor):
                n_strays = first
    inner, outer = inner[n_strays:], outer[n_strays:]
    age = _limit(inner, outer, few, floor)
    slack = max(_usual_width(inner, outer) / 2, _LEAST_GAP * length)
    return Edge(age, order[:n_strays], _usual_gap(inner, outer, age, floor), slack)


def _limit(inner: np.ndarray, outer: np.ndarray, few: int, floor: float) -> float:
    """The middle outer bound of the finds that could be the outermost."""
    bounds = np.sort(outer[(outer - inner[0] > _SLIVER * (outer - inner)) | (inner == inner[0])])
    age = float(bounds[(len(bounds) - 1) // 2])
    width = max(_usual_width(inner, outer), floor)
    is_loose = age - inner[0] > 2 * width > 0 and np.sum(bounds >= age) <= few
    return float(inner[0] + width) if is_loose and len(inner) >= _FEWEST_TO_TELL_LOOSE else age


def _unclipped(young: np.ndarray, old: np.ndarray, age: float) -> float:
    """The start, moved back to the oldest bound that two finds reach, loose ones apart.

    Clipping those would pack the first finds against the start, as if a crowd had entered there.
    The end is not moved so: time after nearly all finds would pass for an extinction.
    """
    order = np.argsort(-young, kind="stable")
    width = max(_usual_width(young[order], old[order]), np.median(old - young))
    bounds = np.sort(old[(old > age) & (old - young <= 4 * width)])
    return float(bounds[-2]) if len(bounds) > 1 else age


def _usual_width(inner: np.ndarray, outer: np.ndarray) -> float:
    return float(np.median((outer - inner)[: 2 * _NEAREST]))


def _usual_gap(inner: np.ndarray, outer: np.ndarray, age: float, floor: float) -> float:
    """The time in which `_NEAREST` finds are expected. Chance gives a longer gap once in 1,000."""
    reach = inner[:_NEAREST][-1]
    expected = _NEAREST * (age - reach) / np.sum(inner >= reach)
    return float(max(expected, _usual_width(inner, outer) / 2, floor))
