"""What is done to a forward run before it is a tree."""

import numpy as np

from dendropy_diversification.clads.histories._lineages import Fate
from dendropy_diversification.clads.histories.real_time import Lineages


def cut_at(run: Lineages, present: float) -> Lineages:
    """A run as it stood at a time after the crown, with times turned into ages."""
    born = run["start"] < present  # births are in order of time, so parents keep their indices
    lineages = {name: values[born] for name, values in run.items()}
    lineages["fate"][lineages["end"] >= present] = Fate.UNSAMPLED
    lineages["start"] = present - lineages["start"]
    lineages["end"] = np.maximum(present - lineages["end"], 0)
    return lineages


def spans_crown(lineages: Lineages, sampled: np.ndarray) -> bool:
    """Whether these lineages come from both sides of the crown split."""
    return 0 < lineages["branch"][sampled].sum() < len(sampled)
