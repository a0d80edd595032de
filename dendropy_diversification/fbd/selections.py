"""Tables that hold only some of the taxa that were found, chosen by their ranges.

The model takes a taxon's absence from the table to mean that it left no fossil.
"""

from numbers import Real

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError
from dendropy_diversification.fbd.limits import Age
from dendropy_diversification.fbd.terms import appearances
from dendropy_diversification.fossils.record import COLUMNS, FossilRecord

_UNLIKELY, _DOUBTFUL = 1e-4, 1e-2
_FEWEST_EXPECTED = 15  # taxa of one find or one bin, for their absence to show


def focused(
    record: FossilRecord, start: Age, end: Age, may_cut: bool
) -> tuple[Age, Age, list[str]]:
    """The limits of the time for which the taxa were chosen, if they plainly were; and notes."""
    rows = record.occurrences
    is_living = rows["extant"].fillna(False).astype(bool) if "extant" in rows else False
    found = appearances(rows.filter(COLUMNS).assign(extant=is_living)).query("n_finds > 0")
    dead = found[~found["extant"]]
    first, last = dead["last_max_age"].max(), found["first_min_age"].min()
    n_before = ((found["first_min_age"] >= first) & (found["first_max_age"] > first)).sum()
    n_after = ((dead["last_max_age"] <= last) & (dead["last_min_age"] < last)).sum()
    brief_share = (dead["last_max_age"] >= dead["first_max_age"]).sum() / len(found)
    # The chances that none of so many taxa is confined to one bin or age.
    before, after = (1 - brief_share) ** np.array([n_before, n_after])
    if not (first > last and before < _DOUBTFUL and before * after < _UNLIKELY):
        return start, end, []
    signs, limits = f"No taxon is last found before {first:g}", {"start_age": float(first)}
    if after < _DOUBTFUL:
        signs, limits["end_age"] = f"{signs}, nor first found after {last:g}", float(last)
        if may_cut and record.sampling != "ranges" and record.start_age is None:
            note = (
                f"{signs}, so the taxa were taken to be those of that time, and it is the window."
            )
            return float(first), float(last), [f"{note} Otherwise give start_age and end_age."]
    old, young = (float(age) if isinstance(age, Real) else np.nan for age in (start, end))
    if young >= first or (old <= first and (after >= _DOUBTFUL or young >= last)):
        return start, end, []
    remedy = "give " + " and ".join(f"{name}={age:g}" for name, age in limits.items())
    if record.sampling == "ranges":
        remedy = "read only those within it"
    note = f"{signs}. If the table holds only the taxa of that time, the rates outside it mean"
    return start, end, [f"{note} nothing: {remedy}."]


def check_singletons(taxa: pd.DataFrame, sampling: str) -> None:
    """Refuse `terms.appearances` from which the taxa of one bin, or of one find, were removed."""
    dead = taxa.query("n_finds > 0 and not extant")
    is_brief = dead.eval("first_min_age < last_max_age or first_max_age == last_min_age")
    is_cut = (dead["first_max_age"] == taxa["first_max_age"].max()) & (
        dead["last_min_age"] == dead["last_min_age"].min()
    )
    n_in_two = dead[~is_cut].eval("last_max_age == first_min_age < first_max_age").sum()
    # However long lives are, at least half as many fall within one bin as within two.
    counts = [("is confined to one bin", is_brief.sum(), n_in_two / 2)]
    if sampling == "occurrences":
        _, one, two, three, *_ = np.bincount(dead["n_finds"], minlength=4)
        counts.append(("has only one find", one, 2 / 3 * two**2 / max(two, three, 1)))
    for kind, found, least in counts:
        if not found and least > _FEWEST_EXPECTED:
            raise InputError(
                f"No extinct taxon {kind}, where the others imply {least:,.0f} or more. If such "
                "singletons were removed, put them back: without them the rates come out too low. "
                "If none was, only the published model (method='augmentation') fits the table."
            )
