"""The ages at which a rate changed.

A change is judged by the rates on its two sides, so the rule holds under any prior. The record
seldom places it on one boundary, so those sides may be several boundaries apart.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from dendropy_diversification.fbd.outputs.estimates import one_estimate
from dendropy_diversification.fbd.outputs.pulses import background_extinction

_WIDEST = 8  # boundaries over which one change may be spread
_TAKES_PART = 0.75  # the chance that a neighbouring step goes the same way
_COLUMNS = (
    *("rate", "age", "age_low", "age_high", "before", "after"),
    *("size", "size_low", "size_high", "probability"),
)


def shift_table(posterior: xr.Dataset, min_probability: float, min_ratio: float) -> pd.DataFrame:
    ages = posterior["interval_min_age"].to_numpy()[:-1]
    rates = {
        "speciation": posterior["speciation_rate"].to_numpy(),
        "extinction": background_extinction(posterior),
    }
    rows = []
    for name, draws in rates.items():
        logs = np.log(draws.reshape(-1, len(ages) + 1))
        for old, young, sign, chance in _changes(logs, min_probability, np.log(min_ratio)):
            # In each draw, the change is placed at its steepest step.
            places = ages[old + np.argmax(sign * np.diff(logs[:, old : young + 1]), axis=1)]
            dates = np.quantile(places, [0.5, 0.025, 0.975], method="inverted_cdf")
            sides = np.exp(np.median(logs[:, [old, young]], axis=0))
            size = one_estimate(logs[:, young] - logs[:, old], "size")
            rows.append((name, *dates, *sides, *size.values(), chance))
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[1:], float))
    return table.sort_values(["rate", "age"], ascending=False, ignore_index=True)


def _changes(
    logs: np.ndarray, min_probability: float, least: float
) -> Iterator[tuple[int, int, int, float]]:
    """The intervals before and after each change, its sign and its chance; the sharpest first."""
    steps = np.diff(logs)
    free = np.ones(steps.shape[1], bool)
    for width in range(1, min(_WIDEST, len(free)) + 1):
        change = logs[:, width:] - logs[:, :-width]
        rises, falls = np.mean(change > least, axis=0), np.mean(change < -least, axis=0)
        chances = np.maximum(rises, falls)
        for first in np.argsort(-chances, kind="stable"):
            if chances[first] < min_probability:
                break
            if not free[first : first + width].all():
                continue
            sign = 1 if rises[first] > falls[first] else -1
            joins = free & (np.mean(sign * steps > 0, axis=0) >= _TAKES_PART)
            joins &= np.mean(sign * steps > least, axis=0) < min_probability
            old, young = first, first + width
            old -= int(old > 0 and joins[old - 1])
            young += int(young < len(free) and joins[young])
            free[old:young] = False
            yield old, young, sign, chances[first]
