"""Which edition of the time scale a table was dated on.

A stage's age can move by nearly its length: the Barremian of 2020 lies mostly within the
Hauterivian of 2024. The ages are the International Commission on Stratigraphy's, and those of
Gradstein, Ogg, Schmitz and Ogg (2020), as the R packages geoscale, palaeoverse, deeptime and divDyn
tabulate them.
"""

from functools import cache

import numpy as np
import pandas as pd

from dendropy_diversification.fossils.timescale import ICS_VERSION, ics_intervals, parse_bases

TODAY = f"the ICS chart {ICS_VERSION}"

_GTS_2020 = """
    Coniacian 89.39, Barremian 126.5, Valanginian 137.7, Rhaetian 209.51, Changhsingian 254.24,
    Wordian 269.21, Artinskian 290.51, Tournaisian 359.3, Famennian 371.1, Frasnian 378.9,
    Givetian 385.3, Eifelian 394.3, Emsian 410.51, Pragian 412.4, Lochkovian 419
"""
# The bases in which each differs from the one after it, beyond rounding.
_EARLIER = {
    "2023": """
        Chattian 27.82, Bartonian 41.2, Lutetian 47.8, Maastrichtian 72.1, Santonian 86.3,
        Albian 113, Valanginian 139.8, Berriasian 145, Rhaetian 208.5, Norian 227, Ladinian 242,
        Anisian 247.2, Olenekian 251.2, Roadian 273.01, Kungurian 283.5, Bashkirian 323.2,
        Serpukhovian 330.9, Frasnian 382.7, Givetian 387.7, Eifelian 393.3, Emsian 407.6,
        Pragian 410.8, Lochkovian 419.2, Pridoli 423, Ludfordian 425.6, Gorstian 427.4,
        Homerian 430.5, Sheinwoodian 433.4, Telychian 438.5, Aeronian 440.8, Rhuddanian 443.8,
        Katian 453, Sandbian 458.4, Darriwilian 467.3, Dapingian 470, Floian 477.7,
        Tremadocian 485.4, Cambrian Stage 10 489.5, Jiangshanian 494, Wuliuan 509,
        Cambrian Stage 4 514
    """,
    "2022": "Barremian 129.4",
    "2020": """
        Aptian 125, Tithonian 152.1, Kimmeridgian 157.3, Oxfordian 163.5, Callovian 166.1,
        Bathonian 168.3, Bajocian 170.3, Aalenian 174.1, Toarcian 182.7, Pliensbachian 190.8,
        Sinemurian 199.3, Hettangian 201.3, Wuchiapingian 259.1, Capitanian 265.1, Wordian 268.8,
        Roadian 272.95, Fortunian 541
    """,
    "2015": """
        Chattian 28.1, Priabonian 37.8, Hauterivian 132.9, Induan 252.17, Wuchiapingian 259.8,
        Roadian 272.3, Sakmarian 295
    """,
    "2012": """
        Priabonian 38, Bartonian 41.3, Norian 228, Carnian 235, Changhsingian 254.2,
        Wuchiapingian 259.9, Kungurian 279.3, Sakmarian 295.5, Rhuddanian 443.4
    """,
    "2008": """
        Chattian 28.4, Priabonian 37.2, Bartonian 40.4, Lutetian 48.6, Ypresian 55.8,
        Thanetian 58.7, Selandian 61.1, Danian 65.5, Maastrichtian 70.6, Campanian 83.5,
        Santonian 85.8, Coniacian 88.6, Turonian 93.6, Cenomanian 99.6, Albian 112, Barremian 130,
        Hauterivian 133.9, Valanginian 140.2, Berriasian 145.5, Tithonian 150.8,
        Kimmeridgian 155.6, Oxfordian 161.2, Callovian 164.7, Bathonian 167.7, Bajocian 171.6,
        Aalenian 175.6, Toarcian 183, Pliensbachian 189.6, Sinemurian 196.5, Hettangian 199.6,
        Rhaetian 203.6, Norian 216.5, Carnian 228.7, Ladinian 237, Anisian 245.9, Olenekian 249.5,
        Induan 251, Changhsingian 253.8, Wuchiapingian 260.4, Capitanian 265.8, Wordian 268,
        Roadian 270.6, Kungurian 275.6, Artinskian 284.4, Sakmarian 294.6, Asselian 299,
        Gzhelian 303.4, Kasimovian 307.2, Moscovian 311.7, Bashkirian 318.1, Serpukhovian 328.3,
        Visean 345.3, Tournaisian 359.2, Famennian 374.5, Frasnian 385.3, Givetian 391.8,
        Eifelian 397.5, Emsian 407, Pragian 411.2, Lochkovian 416, Pridoli 418.7, Ludfordian 421.3,
        Gorstian 422.9, Homerian 426.2, Sheinwoodian 428.2, Telychian 436, Aeronian 439,
        Rhuddanian 443.7, Hirnantian 445.6, Katian 455.8, Sandbian 460.9, Darriwilian 468.1,
        Dapingian 471.8, Floian 478.6, Tremadocian 488.3, Cambrian Stage 10 492, Jiangshanian 496,
        Paibian 499, Guzhangian 503, Drumian 506.5, Wuliuan 510, Cambrian Stage 4 515,
        Cambrian Stage 2 528, Fortunian 542
    """,
}
_ROUNDING, _YOUNG_ROUNDING = 0.06, 0.025  # in Myr, but at most this share of an age
# Of a table's ages, those that lie on the edition's boundaries; and those boundaries. Round ages
# often meet two by chance.
_LEAST_SHARE, _FEWEST_BOUNDARIES = 1 / 3, 3


@cache
def editions() -> pd.DataFrame:
    """The base of each stage (row, oldest first) in each edition, today's first."""
    bases = ics_intervals("stages").set_index("name")["max_age"].to_dict()
    columns = {TODAY: bases}
    columns["the Geologic Time Scale 2020"] = bases | parse_bases(_GTS_2020)
    for year, changes in _EARLIER.items():
        bases = columns[f"the ICS chart of {year}"] = bases | parse_bases(changes)
    return pd.DataFrame(columns)


def redated(rank: str, bases: pd.Series) -> pd.DataFrame:
    """As `timescale.ics_intervals`, where the stages have these bases."""
    units, moved = ics_intervals(rank), dict(zip(editions()[TODAY], bases, strict=True))
    return units.assign(**units[["max_age", "min_age"]].map(lambda age: moved.get(age, age)))


def places_among(known: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """For each age in Ma, the place of the `known` one that it is but for rounding, or -1."""
    order = np.argsort(known, kind="stable")
    rising = known[order]
    nearest = order[np.searchsorted((rising[1:] + rising[:-1]) / 2, ages)]
    is_same = np.abs(known[nearest] - ages) <= np.minimum(_ROUNDING, _YOUNG_ROUNDING * ages)
    return np.where(is_same, nearest, -1)


def uses(known: pd.DataFrame, ages: np.ndarray) -> pd.DataFrame:
    """How many `ages` match each of these by edition, with the likeliest edition first."""
    counts = known.apply(
        lambda own: np.bincount(places_among(own.to_numpy(), ages) + 1, minlength=len(own) + 1)[1:]
    )
    # By logarithms, so that one rich stage does not decide.
    return counts[np.log1p(counts).sum().sort_values(ascending=False, kind="stable").index]


def own_bases(ages: np.ndarray) -> pd.Series:
    """The stages' bases for a table with these bounds in Ma, named for their edition."""
    known = editions()
    counts = uses(known, ages)
    bases, is_used = known[counts.columns[0]], counts.iloc[:, 0] > 0
    if counts[bases.name].sum() < _LEAST_SHARE * len(ages) or is_used.sum() < _FEWEST_BOUNDARIES:
        return known[TODAY]
    # Databases take up a new edition piecemeal.
    for other in counts.columns[1:]:
        is_between = known[other].between(bases.shift(-1), bases.shift(), inclusive="neither")
        for stage in bases.index[~is_used & (counts[other] > 0) & is_between]:
            if (trial := bases.mask(bases.index == stage, known[other])).is_monotonic_decreasing:
                bases, is_used[stage] = trial, True
    return bases
