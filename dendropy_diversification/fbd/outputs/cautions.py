"""Notes on what a fit found in a record, which its rates alone do not show."""

import numpy as np
import xarray as xr

from dendropy_diversification.errors import name_some
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.outputs.pulses import pulse_table
from dendropy_diversification.fbd.outputs.strays import LIKELY, with_stray_chances
from dendropy_diversification.fbd.parameters import LARGEST_VARIATION


def cautions(model: RangeModel, posterior: xr.Dataset) -> list[str]:
    notes = [_on_strays(model, posterior), _on_pulses(posterior)]
    variation = posterior.get("fossil_variation")
    if variation is not None and np.mean(variation.values > 0.98 * LARGEST_VARIATION) > 0.05:
        notes.append(
            f"fossil_variation is at its limit of {LARGEST_VARIATION:g}: taxa differ more than "
            "the model can follow. Do not rely on fossil_rate or on the level of diversity."
        )
    return list(filter(None, notes))


def _on_strays(model: RangeModel, posterior: xr.Dataset) -> str:
    if "stray_chance" not in posterior:
        return ""
    rows = with_stray_chances(model.rows, posterior).query(f"stray_chance >= {LIKELY}")
    if rows.empty:
        return ""
    rows = rows.sort_values("stray_chance", ascending=False, kind="stable")
    finds = rows[["taxon", "max_age", "min_age"]].drop_duplicates().itertuples(index=False)
    named = (
        f"{taxon} at {old:g}" + f" to {young:g}" * (young < old) for taxon, old, young in finds
    )
    return (
        f"Fossils that probably have a wrong name or age ({len(rows):,}): {name_some(named)}. The "
        "rates allow for that; strays() gives each fossil's chance."
    )


def _on_pulses(posterior: xr.Dataset) -> str:
    if not posterior.sizes.get("pulse"):
        return ""
    found = pulse_table(posterior).query(f"probability >= {LIKELY}")
    named = [f"{row.age:g} ({row.killed:.0%} killed)" for row in found.itertuples()]
    if not named:
        return ""
    return (
        f"A pulse of extinction is probable at age {name_some(named)}. It is part of the "
        "extinction rate of the interval that it ends; pulses() gives the evidence."
    )
