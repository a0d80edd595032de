"""Sampling fractions, matched to a tree's tips by name."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.trees.flat import FlatTree


@dataclass(frozen=True, eq=False)
class SamplingFractions:
    """The sampling fractions of one tree.

    Attributes
    ----------
    tips : ndarray of float64
        One fraction for each tip, in the order of ``FlatTree.tips``.
    backbone : float
        BAMM's backbone fraction: a further factor on the branches that join different clades.
    notes : list of str
        What was assumed, for the record of a fit.
    clades : ndarray of int, optional
        A code for each tip's clade. Without it, every tip is a clade of its own.
    """

    tips: NDArray[np.float64]
    backbone: float = 1.0
    notes: list[str] = field(default_factory=list)
    clades: NDArray[np.intp] | None = None


def tip_fractions(sampling_fraction: Any, flat: FlatTree) -> SamplingFractions:
    """Give each tip its sampling fraction."""
    if isinstance(sampling_fraction, Real):
        values = [sampling_fraction] * len(flat.tips)
    else:
        by_name = {str(k).replace("_", " "): v for k, v in sampling_fraction.items()}
        values = [by_name.get(label.replace("_", " "), np.nan) for label in flat.tip_labels]
    tips = np.array(values, dtype=np.float64)
    if bad := [flat.tip_labels[tip] for tip in np.flatnonzero(~((tips > 0) & (tips <= 1)))]:
        raise InputError(f"Tips need a sampling fraction in (0, 1]: {name_some(bad)}.")
    return SamplingFractions(tips)
