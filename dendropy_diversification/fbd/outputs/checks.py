"""The posterior predictive check: does the model give taxa the finds that they have?"""

from collections.abc import Callable
from typing import SupportsFloat

import numpy as np
import pandas as pd

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.inference.estimator import PredictiveCheck


def predictive_checks(
    model: RangeModel, replicates: list[np.ndarray]
) -> dict[str, PredictiveCheck]:
    """Statistics of the finds per taxon or, where only ranges are known, of their lengths."""
    taxa = model.taxa[model.taxa["n_finds"] > 0]
    statistics: dict[str, Callable[[np.ndarray], SupportsFloat]]
    if model.sampling == "ranges":
        taxa = taxa[~taxa["extant"]]
        values = (taxa["first_min_age"] - taxa["last_max_age"]).clip(lower=0).to_numpy()
        statistics = {
            "share of taxa without a range": lambda lengths: np.mean(lengths == 0),
            "sd of range lengths": np.std,
        }
    else:
        values = taxa["n_finds"].to_numpy()
        statistics = {
            "share of taxa with one find": lambda finds: np.mean(finds == 1),
            "sd of log finds per taxon": lambda finds: np.std(np.log(finds)),
        }
    replicates = [one for one in replicates if len(one)]
    if not replicates or not len(values):
        return {}
    return {
        name: PredictiveCheck(float(find(values)), np.array([find(one) for one in replicates]))
        for name, find in statistics.items()
    }


def finds_table(model: RangeModel, replicates: list[np.ndarray]) -> pd.DataFrame:
    """The share of taxa with 1, 2, 3 to 4, 5 to 8, ... finds: observed, and over replicates."""
    finds = model.taxa["n_finds"][model.taxa["n_finds"] > 0].to_numpy()
    least = np.r_[1, 1 + 2 ** np.arange(int(np.log2(finds.max())) + 2)]

    def shares(counts: np.ndarray) -> np.ndarray:
        classes = np.searchsorted(least, counts, side="right") - 1
        return np.bincount(classes, minlength=len(least)) / max(len(counts), 1)

    replicated = [shares(one) for one in replicates]
    low, median, high = np.quantile(replicated, [0.025, 0.5, 0.975], axis=0)
    columns = {"observed": shares(finds), "median": median, "low": low, "high": high}
    return pd.DataFrame(columns, pd.Index(least, name="least_finds"))
