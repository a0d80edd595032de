"""The geological time scale: boundary ages in Ma, and look-up by name.

The ages are those of the International Chronostratigraphic Chart (International Commission on
Stratigraphy, stratigraphy.org; CC BY 4.0), version 2024/12. Only each unit's base is recorded, so
that units meet.
"""

import re
from functools import cache

import pandas as pd

from dendropy_diversification.errors import check_choice, suggests_keywords
from dendropy_diversification.io.tables import name_key

ICS_VERSION = "2024/12"

# Youngest first. The Pridoli has no stages and stands in for one.
_STAGES = """
    Meghalayan 0.0042, Northgrippian 0.0082, Greenlandian 0.0117, Upper Pleistocene 0.129,
    Chibanian 0.774, Calabrian 1.8, Gelasian 2.58, Piacenzian 3.6, Zanclean 5.333,
    Messinian 7.246, Tortonian 11.63, Serravallian 13.82, Langhian 15.98, Burdigalian 20.45,
    Aquitanian 23.04, Chattian 27.3, Rupelian 33.9, Priabonian 37.71, Bartonian 41.03,
    Lutetian 48.07, Ypresian 56, Thanetian 59.24, Selandian 61.66, Danian 66,
    Maastrichtian 72.2, Campanian 83.6, Santonian 85.7, Coniacian 89.8, Turonian 93.9,
    Cenomanian 100.5, Albian 113.2, Aptian 121.4, Barremian 125.77, Hauterivian 132.6,
    Valanginian 137.05, Berriasian 143.1, Tithonian 149.2, Kimmeridgian 154.8, Oxfordian 161.5,
    Callovian 165.3, Bathonian 168.2, Bajocian 170.9, Aalenian 174.7, Toarcian 184.2,
    Pliensbachian 192.9, Sinemurian 199.5, Hettangian 201.4, Rhaetian 205.7, Norian 227.3,
    Carnian 237, Ladinian 241.464, Anisian 246.7, Olenekian 249.9, Induan 251.902,
    Changhsingian 254.14, Wuchiapingian 259.51, Capitanian 264.28, Wordian 266.9, Roadian 274.4,
    Kungurian 283.3, Artinskian 290.1, Sakmarian 293.52, Asselian 298.9, Gzhelian 303.7,
    Kasimovian 307, Moscovian 315.2, Bashkirian 323.4, Serpukhovian 330.3, Visean 346.7,
    Tournaisian 358.86, Famennian 372.15, Frasnian 382.31, Givetian 387.95, Eifelian 393.47,
    Emsian 410.62, Pragian 413.02, Lochkovian 419.62, Pridoli 422.7, Ludfordian 425,
    Gorstian 426.7, Homerian 430.6, Sheinwoodian 432.9, Telychian 438.6, Aeronian 440.5,
    Rhuddanian 443.1, Hirnantian 445.2, Katian 452.8, Sandbian 458.2, Darriwilian 469.4,
    Dapingian 471.3, Floian 477.1, Tremadocian 486.85, Cambrian Stage 10 491,
    Jiangshanian 494.2, Paibian 497, Guzhangian 500.5, Drumian 504.5, Wuliuan 506.5,
    Cambrian Stage 4 514.5, Cambrian Stage 3 521, Cambrian Stage 2 529, Fortunian 538.8
"""
_EPOCHS = """
    Holocene 0.0117, Pleistocene 2.58, Pliocene 5.333, Miocene 23.04, Oligocene 33.9, Eocene 56,
    Paleocene 66, Upper Cretaceous 100.5, Lower Cretaceous 143.1, Upper Jurassic 161.5,
    Middle Jurassic 174.7, Lower Jurassic 201.4, Upper Triassic 237, Middle Triassic 246.7,
    Lower Triassic 251.902, Lopingian 259.51, Guadalupian 274.4, Cisuralian 298.9,
    Upper Pennsylvanian 307, Middle Pennsylvanian 315.2, Lower Pennsylvanian 323.4,
    Upper Mississippian 330.3, Middle Mississippian 346.7, Lower Mississippian 358.86,
    Upper Devonian 382.31, Middle Devonian 393.47, Lower Devonian 419.62, Pridoli 422.7,
    Ludlow 426.7, Wenlock 432.9, Llandovery 443.1, Upper Ordovician 458.2,
    Middle Ordovician 471.3, Lower Ordovician 486.85, Furongian 497, Miaolingian 506.5,
    Cambrian Series 2 521, Terreneuvian 538.8
"""
_PERIODS = """
    Quaternary 2.58, Neogene 23.04, Paleogene 66, Cretaceous 143.1, Jurassic 201.4,
    Triassic 251.902, Permian 298.9, Carboniferous 358.86, Devonian 419.62, Silurian 443.1,
    Ordovician 486.85, Cambrian 538.8, Ediacaran 635, Cryogenian 720, Tonian 1000, Stenian 1200,
    Ectasian 1400, Calymmian 1600, Statherian 1800, Orosirian 2050, Rhyacian 2300, Siderian 2500
"""
_ERAS = """
    Cenozoic 66, Mesozoic 251.902, Paleozoic 538.8, Neoproterozoic 1000, Mesoproterozoic 1600,
    Paleoproterozoic 2500, Neoarchean 2800, Mesoarchean 3200, Paleoarchean 3600, Eoarchean 4031
"""
_BASES = {"stages": _STAGES, "epochs": _EPOCHS, "periods": _PERIODS, "eras": _ERAS}
RANKS = ("stages", "epochs", "periods")

# Other names in common use, each with the oldest and the youngest unit that it spans.
_SPANS = {
    "Mississippian": ("Tournaisian", "Serpukhovian"),
    "Pennsylvanian": ("Bashkirian", "Gzhelian"),
    "Lower Carboniferous": ("Tournaisian", "Serpukhovian"),
    "Upper Carboniferous": ("Bashkirian", "Gzhelian"),
    "Phanerozoic": ("Paleozoic", "Cenozoic"),
    "Proterozoic": ("Paleoproterozoic", "Neoproterozoic"),
    "Archean": ("Eoarchean", "Neoarchean"),
    "Precambrian": ("Eoarchean", "Neoproterozoic"),
    "Tertiary": ("Paleogene", "Neogene"),
    "Lower Permian": ("Cisuralian", "Cisuralian"),
    "Middle Permian": ("Guadalupian", "Guadalupian"),
    "Upper Permian": ("Lopingian", "Lopingian"),
    "Lower Paleocene": ("Danian", "Danian"),
    "Middle Paleocene": ("Selandian", "Selandian"),
    "Upper Paleocene": ("Thanetian", "Thanetian"),
    "Lower Eocene": ("Ypresian", "Ypresian"),
    "Middle Eocene": ("Lutetian", "Bartonian"),
    "Upper Eocene": ("Priabonian", "Priabonian"),
    "Lower Oligocene": ("Rupelian", "Rupelian"),
    "Upper Oligocene": ("Chattian", "Chattian"),
    "Lower Miocene": ("Aquitanian", "Burdigalian"),
    "Middle Miocene": ("Langhian", "Serravallian"),
    "Upper Miocene": ("Tortonian", "Messinian"),
    "Lower Pliocene": ("Zanclean", "Zanclean"),
    "Upper Pliocene": ("Piacenzian", "Piacenzian"),
    "Lower Pleistocene": ("Gelasian", "Calabrian"),
    "Middle Pleistocene": ("Chibanian", "Chibanian"),
    "Series 2": ("Cambrian Series 2", "Cambrian Series 2"),
    **{f"Stage {n}": (f"Cambrian Stage {n}",) * 2 for n in (2, 3, 4, 10)},
}
_PRESENT = ("Recent", "Present", "Extant", "Living", "Modern")


def parse_bases(text: str) -> dict[str, float]:
    """Return the age after each name in a list such as those above."""
    entries = (entry.strip().rsplit(" ", 1) for entry in text.split(","))
    return {name: float(base) for name, base in entries}


def _units(rank: str) -> list[tuple[str, float, float]]:
    bases = parse_bases(_BASES[rank])
    return list(zip(bases, bases.values(), [0.0, *bases.values()], strict=False))[::-1]


@suggests_keywords
def ics_intervals(rank: str) -> pd.DataFrame:
    """Return the units of one rank of the International Chronostratigraphic Chart.

    Parameters
    ----------
    rank : {"stages", "epochs", "periods"}
        Stages and epochs cover the Phanerozoic; periods go back to 2,500 Ma.

    Returns
    -------
    pandas.DataFrame
        ``name``, ``max_age`` and ``min_age`` in Ma, oldest first and without gaps.

    Examples
    --------
    >>> dd.ics_intervals("periods").tail(2)
              name  max_age  min_age
    20     Neogene    23.04     2.58
    21  Quaternary     2.58     0.00
    """
    check_choice("rank", rank, RANKS)
    return pd.DataFrame(_units(rank), columns=["name", "max_age", "min_age"])


def _key(name: str) -> str:
    key = name_key(name).replace("palaeo", "paleo").replace("archaean", "archean").replace("é", "e")
    return re.sub("^late", "upper", re.sub("^early", "lower", key))


@cache
def _bounds_by_key() -> dict[str, tuple[float, float]]:
    bounds = {_key(name): (base, top) for rank in _BASES for name, base, top in _units(rank)}
    for name, (oldest, youngest) in _SPANS.items():
        bounds[_key(name)] = (bounds[_key(oldest)][0], bounds[_key(youngest)][1])
    return bounds | {_key(name): (0.0, 0.0) for name in _PRESENT}


def is_present(name: str) -> bool:
    """Say whether a name, such as "Recent", stands for the present."""
    return name[:1].isalpha() and interval_bounds(name) == (0, 0)


def interval_bounds(name: str) -> tuple[float, float] | None:
    """Return the ``(max_age, min_age)`` of a named unit, or None if the chart lacks it.

    Case, spaces and punctuation do not matter, and Early and Late stand for Lower and Upper.
    "Recent" is the present, ``(0, 0)``. Abbreviations are not expanded.
    """
    return _bounds_by_key().get(_key(name))
