"""SciPy priors as tables that kernels read without the GIL (see ``_density.pxd``)."""

import numpy as np
import scipy

from dendropy_diversification.errors import InputError
from dendropy_diversification.inference.distributions import Distribution, as_code

_N_CELLS = 8192
WIDEST = 60.0  # a table spans at most ±60, which on the log scale is 1e-26 to 1e26
_DEPTH = 400.0  # and ends where the log density is this far below its peak
_SPIKE = 1.0  # a rise in the last cell beyond which the density is taken to be infinite at its end
_MOST_QUARTILE_RANGES = 200  # or this far out in a heavy tail, so that cells still resolve the peak


def tabulate(distribution: Distribution, *, log: bool, high: float = WIDEST) -> np.ndarray:
    """Tabulate the log density of a value or, if `log`, of its logarithm, up to `high`."""

    def log_density(z: np.ndarray) -> np.ndarray:
        values = distribution.logpdf(np.exp(z)) + z if log else distribution.logpdf(z)
        return np.nan_to_num(values, nan=-1e30, neginf=-1e30, posinf=-1e30)

    with np.errstate(all="ignore"):
        support = np.log(distribution.support()) if log else distribution.support()
        # Stay just inside the support, at whose ends a density may be 0 or infinite.
        low, high = max(support[0], -WIDEST) + 1e-12, min(support[1], high) - 1e-12
        quartiles = distribution.ppf([0.25, 0.75])
        first, third = np.log(quartiles) if log else quartiles
        if 0 < (reach := _MOST_QUARTILE_RANGES * (third - first)) < np.inf:
            low, high = max(low, first - reach), min(high, third + reach)
        if low >= high:
            raise InputError(f"The prior {as_code(distribution)} lies outside the usable range.")
        for _ in range(8):
            knots = np.linspace(low, high, 513)
            values = log_density(knots)
            inside = np.flatnonzero(values >= values.max() - _DEPTH)
            low, high = knots[max(inside[0] - 1, 0)], knots[min(inside[-1] + 1, 512)]
            if inside[-1] - inside[0] > 256:
                break
        values = log_density(knots := np.linspace(low, high, _N_CELLS + 1))
    for end, inner in ((0, 1), (-1, -2)):
        if values[end] > values[inner] + _SPIKE:
            edges = np.exp(knots[[end, inner]]) if log else knots[[end, inner]]
            mass = abs(np.diff(distribution.cdf(edges))[0])
            values[end] = _end_of_cell(values[inner], values[end], mass * _N_CELLS / (high - low))
    return np.concatenate([[low, high, _N_CELLS], values])


def _end_of_cell(inner: float, end: float, mean: float) -> float:
    """A log density no higher than `end`, which gives a cell this mean density."""
    rises = np.linspace(0, min(end - inner, 100), 2001)
    return inner + float(np.interp(mean / np.exp(inner), scipy.special.exprel(rises), rises))


def cell_masses(table: np.ndarray) -> np.ndarray:
    """Each cell's share of the whole."""
    logs = table[3:] - table[3:].max()
    masses = np.exp(np.maximum(logs[1:], logs[:-1])) * scipy.special.exprel(-np.abs(np.diff(logs)))
    return masses / masses.sum()


def tabulate_flat(*, log: bool) -> np.ndarray:
    """The table of an improper flat prior on a value, or if `log` as seen from its logarithm."""
    ends = np.array([-WIDEST, WIDEST])
    return np.concatenate([ends, [1], ends if log else [0, 0]])


def look_up(table: np.ndarray, z: np.ndarray) -> np.ndarray:
    """What the kernels' ``log_density`` returns, for an array."""
    low, high, n_cells = table[:3]
    position = np.clip((z - low) / (high - low), 0, 1) * n_cells
    cell = np.minimum(position.astype(np.intp), int(n_cells) - 1)
    values = table[3 + cell] + (position - cell) * (table[4 + cell] - table[3 + cell])
    return np.where((low <= z) & (z < high), values, -np.inf)
