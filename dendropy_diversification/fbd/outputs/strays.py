"""Fossils that probably have a wrong name or age."""

import pandas as pd
import xarray as xr

LIKELY = 0.5


def with_stray_chances(rows: pd.DataFrame, posterior: xr.Dataset) -> pd.DataFrame:
    """Rows under their numbers in the record. Those that are no fossil of the fit get NaN."""
    chances = posterior["stray_chance"].to_series().reindex(rows.index)
    # A download has over 100 columns, and pandas warns of adding one unless they are gathered.
    return rows.copy().assign(stray_chance=chances.where(rows["max_age"] > 0))
