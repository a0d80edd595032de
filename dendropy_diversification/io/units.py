"""The units in which ages are given."""

import re
from typing import TypeVar, cast

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError
from dendropy_diversification.io.tables import name_key

YEARS = {"Ma": 1_000_000, "ka": 1_000, "years": 1}
"""The length of each unit in years."""

_BARE = {
    "Ma": "ma mya myr myrs my millionyears millionsofyears",
    "ka": "ka kya kyr kyrs ky thousandyears thousandsofyears",
    "years": "years year yrs yr ybp bp",
}
SPELLINGS = {
    before + word + after: unit
    for unit, words in _BARE.items()
    for word in words.split()
    for before in ("", "cal", "calibrated", "calendar")
    for after in ("", "bp", "calbp", "ago", "beforepresent")
}
"""The unit that each spelling stands for, as `name_key` gives it."""

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_UNIT_WORDS = {**SPELLINGS, "million": "Ma", "millions": "Ma", "thousand": "ka", "thousands": "ka"}
_MULTIPLES = {r"10\^6|10⁶|1e6": "million", r"10\^3|10³|1e3|1,?000": "thousand"}
_OTHER_SCALES = frozenset({"ga", "gyr", "gya", "ad", "bc", "bce", "ce"})

Ages = TypeVar("Ages", float, np.ndarray, pd.Series, pd.DataFrame)


def check_unit(name: str, value: object) -> str:
    """Return "Ma", "ka" or "years" for any usual spelling of them."""
    if isinstance(value, str) and name_key(value) in SPELLINGS:
        return SPELLINGS[name_key(value)]
    raise InputError(f"{name}={value!r} is not one of {', '.join(map(repr, YEARS))}.")


def named_unit(text: str) -> str | None:
    """Return the unit among the words of `text`, or the other scale that they name."""
    if unit := SPELLINGS.get(name_key(text)):
        return unit
    for multiple, word in _MULTIPLES.items():
        text = re.sub(rf"(?<![\d.,])(?:{multiple})s?(?=\W*(?:of )?(?:cal\W*)?y)", f" {word} ", text)
    words = {word.casefold() for word in _WORDS.findall(text)} - {"my"}
    # In "ka BP" and "million years" the larger unit is meant.
    units = sorted(
        {_UNIT_WORDS[word] for word in words & _UNIT_WORDS.keys()}, key=YEARS.__getitem__
    )
    return min(words & _OTHER_SCALES, default=units[-1] if units else None)


def convert_ages(ages: Ages, unit: str, to: str) -> Ages:
    """Return ages that are given in `unit` in the unit `to`; each is "Ma", "ka" or "years".

    Examples
    --------
    >>> convert_ages(0.0117, "Ma", "ka")
    11.7
    """
    if unit == to:
        return ages
    # Rounding to a millionth of a year makes a converted boundary equal to the same one typed.
    converted = np.round(ages * YEARS[unit] / YEARS[to], 6 + round(np.log10(YEARS[to])))
    return cast(Ages, float(converted) if np.ndim(converted) == 0 else converted)
