"""The ages at which a rate changed.

A change is judged by the rates on its two sides, so the rule holds under any prior. The record
seldom places it on one boundary, so those sides may be several boundaries apart.
"""

from collections.abc import Iterator
from typing import NamedTuple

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


class _Change(NamedTuple):
    old: int  # the interval before it
    young: int
    sign: int
    chance: float
    is_sharp: bool  # one boundary alone shows it


def shift_table(posterior: xr.Dataset, min_probability: float, min_ratio: float) -> pd.DataFrame:
    ages, least = posterior["interval_min_age"].to_numpy()[:-1], np.log(min_ratio)
    rates = {
        "speciation": posterior["speciation_rate"].to_numpy(),
        "extinction": background_extinction(posterior),
    }
    rows = []
    for name, draws in rates.items():
        logs = np.log(draws.reshape(-1, len(ages) + 1))
        changes = sorted(_changes(logs, min_probability, least))
        for old, young, sign, chance, _ in _joined(changes, logs, least):
            # In each draw, the change is placed at its steepest step.
            places = ages[old + np.argmax(sign * np.diff(logs[:, old : young + 1]), axis=1)]
            dates = np.quantile(places, [0.5, 0.025, 0.975], method="inverted_cdf")
            sides = np.exp(np.median(logs[:, [old, young]], axis=0))
            size = one_estimate(logs[:, young] - logs[:, old], "size")
            rows.append((name, *dates, *sides, *size.values(), chance))
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[1:], float))
    return table.sort_values(["rate", "age"], ascending=False, ignore_index=True)


def _joined(changes: list[_Change], logs: np.ndarray, least: float) -> list[_Change]:
    """Spread changes that go the same way, with no pause between them, are one."""
    joined = changes[:1]
    for one in changes[1:]:
        last = joined[-1]
        if (last.young, last.sign) == (one.old, one.sign) and not (last.is_sharp or one.is_sharp):
            chance = np.mean(one.sign * (logs[:, one.young] - logs[:, last.old]) > least)
            joined[-1] = last._replace(young=one.young, chance=chance)
        else:
            joined.append(one)
    return joined


def _changes(logs: np.ndarray, min_probability: float, least: float) -> Iterator[_Change]:
    """The sharpest first."""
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
            yield _Change(old, young, sign, chances[first], width == 1)
