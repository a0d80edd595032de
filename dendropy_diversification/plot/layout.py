"""Where a tree's branches lie on the page."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dendropy_diversification.trees.flat import FlatTree

FAN_SWEEP = np.radians(348)  # the gap holds the scale of ages
_ARC_STEP = np.radians(2)


class Lines(NamedTuple):
    """The points of all branches, and how many each has. Node n has the branch n - 1."""

    points: np.ndarray
    sizes: np.ndarray

    def middle_of_last_piece(self, branch: int) -> np.ndarray:
        end = self.sizes[: branch + 1].sum()
        return self.points[end - 2 : end].mean(axis=0)

    def apart(self) -> list[np.ndarray]:
        ends = np.cumsum(self.sizes).tolist()
        return [self.points[first:last] for first, last in pairwise([0, *ends])]

    def joined(self, groups: np.ndarray) -> "Lines":
        """One line for each of the groups 0, 1, ..., broken by NaN after each branch."""
        points = np.insert(self.points, np.cumsum(self.sizes), np.nan, axis=0)
        group = np.repeat(groups, self.sizes + 1)
        return Lines(points[np.argsort(group, kind="stable")], np.bincount(group))


def rows_of(flat: FlatTree) -> np.ndarray:
    """Tips take the rows 0, 1, ...; any other node lies midway between its outermost children."""
    rows = (np.cumsum(flat.n_children == 0) - 1.0).tolist()
    first: dict[int, float] = {}
    last: dict[int, float] = {}
    for node, parent in reversed(list(enumerate(flat.parent.tolist()))):
        if node in last:
            rows[node] = (first[node] + last[node]) / 2
        first[parent] = rows[node]
        last.setdefault(parent, rows[node])
    return np.array(rows)


def elbows(parent: np.ndarray, x: np.ndarray, y: np.ndarray) -> Lines:
    """For each node but the root, three points: its parent, the corner and itself."""
    above = parent[1:]
    points = np.column_stack([x[above], y[above], x[above], y[1:], x[1:], y[1:]])
    return Lines(points.reshape(-1, 2), np.full(len(above), 3))


def fan_angles(rows: np.ndarray, n_tips: int) -> np.ndarray:
    """Anticlockwise, from just above the right-hand horizontal."""
    return (rows + 0.5) / n_tips * FAN_SWEEP + np.radians(2)


def arcs(parent: np.ndarray, radius: np.ndarray, angle: np.ndarray) -> Lines:
    """For each node but the root, an arc from its parent and then a ray out to itself."""
    above = parent[1:]
    turn = angle[1:] - angle[above]
    n_steps = 1 + (np.abs(turn) / _ARC_STEP).astype(int)
    ends = np.cumsum(n_steps + 2)
    branch = np.repeat(np.arange(len(above)), n_steps + 2)
    step = np.arange(ends[-1]) - (ends - n_steps - 2)[branch]
    angles = angle[above][branch] + turn[branch] * np.minimum(step / n_steps[branch], 1)
    radii = radius[above][branch]
    radii[ends - 1] = radius[1:]
    return Lines(np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]), n_steps + 2)
