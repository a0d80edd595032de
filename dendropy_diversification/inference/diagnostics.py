"""R-hat and effective sample size. Draws have the shape (chain, draw, ...)."""

import numpy as np
from arviz_stats.base import array_stats

_BLOCK = 2048  # variables at a time, to bound the memory that temporaries take


def varies(draws: np.ndarray) -> bool:
    """False for a parameter that the model or the prior fixes."""
    return bool(np.any(draws != draws.flat[0]))


def bulk_ess(draws: np.ndarray) -> float:
    """Rank-normalised effective sample size of one variable."""
    return float(array_stats.ess(draws.astype(float), method="bulk"))


def rank_rhat(draws: np.ndarray) -> float:
    """Rank-normalised split R-hat of one variable."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(array_stats.rhat(draws.astype(float), method="rank"))


def largest_log_rhat(draws: np.ndarray) -> float:
    """The largest split R-hat among the logarithms of many positive variables."""
    half = draws.shape[1] // 2
    largest = 1.0
    for first in range(0, draws.shape[2], _BLOCK):
        logs = np.log(draws[:, : 2 * half, first : first + _BLOCK].astype(float))
        halves = logs.reshape(-1, half, logs.shape[2])
        within = halves.var(axis=1, ddof=1).mean(axis=0)
        between = halves.mean(axis=1).var(axis=0, ddof=1)
        ratio = between / np.maximum(within, 1e-20)
        largest = max(largest, float(np.sqrt((half - 1) / half + ratio.max())))
    return largest
