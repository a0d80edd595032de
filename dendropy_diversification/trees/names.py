"""Matching a table's names to a tree's tips."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence


def species_key(name: str) -> str:
    """Spell a name so that underscores, spaces and the encoding of accents do not matter."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").strip("' ").split())


def _any_case(name: str) -> str:
    return species_key(name).casefold()


def rows_of_tips(tips: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each tip, the positions in `names` that name it.

    Names are compared as loosely as still keeps the tip apart from every other tip.
    """
    found: list[list[int] | None] = [None] * len(tips)
    for key in (_any_case, species_key, str):
        if None not in found:
            break
        rows = defaultdict(list)
        for row, name in enumerate(names):
            rows[key(name)].append(row)
        tip_keys = [key(tip) for tip in tips]
        n_tips = Counter(tip_keys)
        for tip, tip_key in enumerate(tip_keys):
            if found[tip] is None and n_tips[tip_key] == 1:
                found[tip] = rows.get(tip_key, [])
    return [rows or [] for rows in found]
