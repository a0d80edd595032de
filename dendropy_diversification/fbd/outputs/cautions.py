"""Notes on what a fit found in a record, which its rates alone do not show."""

import numpy as np
import xarray as xr

from dendropy_diversification.errors import name_some
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.outputs.pulses import pulse_table
from dendropy_diversification.fbd.outputs.strays import LIKELY, with_stray_chances
from dendropy_diversification.fbd.parameters import LARGEST_VARIATION

_BURST, _FEWEST_BIRTHS = 10, 10  # times the rate of all other intervals; and within its own


def cautions(model: RangeModel, posterior: xr.Dataset) -> list[str]:
    notes = [_on_strays(model, posterior), _on_pulses(posterior), _on_bursts(model, posterior)]
    notes.append(_on_faunas(posterior))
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


def _on_faunas(posterior: xr.Dataset) -> str:
    if "fauna_share" not in posterior:
        return ""
    means = posterior[["bin_effort", "bin_fauna_share", "fauna_share"]].mean(("chain", "draw"))
    excess = means["bin_effort"] * (means["bin_fauna_share"] - means["fauna_share"])
    first, second = (
        f"{one['bin_max_age']:g} to {one['bin_min_age']:g}"
        for one in excess.sortby(excess)[[0, -1]]
    )
    return (
        "Bins of the same age share few taxa, as where regions have their own time scales. So each "
        f"species was taken to belong to one of two faunas, which are found above all from {first} "
        f"and from {second}. The rates are those of both."
    )


def _on_bursts(model: RangeModel, posterior: xr.Dataset) -> str:
    if model.prior.speciation is not None or posterior.sizes["interval"] < 2:
        return ""
    rates, times = (
        posterior[name].median(("chain", "draw")).to_numpy()
        for name in ("speciation_rate", "lineage_time")
    )
    births = rates * times
    ratios = rates * (times.sum() - times) / (births.sum() - births + 1)
    bursts = np.flatnonzero((ratios > _BURST) & (births > _FEWEST_BIRTHS))
    named = [f"{model.intervals.names[k]} ({ratios[k]:.0f} times)" for k in bursts]
    if not named:
        return ""
    return (
        f"Speciation is far faster than in the rest of the record in {name_some(named)}. Older "
        "taxa that enter the record together look the same, as when a region or a kind of deposit "
        "is first sampled, or the recent past. Do not rely on that rate, or on the origination "
        "ages within it, unless you can rule that out."
    )
