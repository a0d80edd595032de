"""Read the traces that other programs leave, and reduce any set of draws to speed and means.

A folder of traces holds ``runs.tsv``, with one row a run and these columns:

- ``case``: the data and model, as named in `benchmarks.peers`;
- ``program``: ``PANDA.jl``, ``Tapestree.jl``, ``RevBayes`` or ``PyRate``;
- ``trace``: the name of a tab-separated file in the folder;
- ``cpu_seconds``: for all chains, burn-in included, without compilation or post-processing;
- ``burn_in``: the share of each chain to discard.

A trace has one row a draw and one column a parameter, under our name for it: ``sigma``, or
``speciation_rate[0]`` for the oldest interval. A column ``chain`` tells several chains apart.

For a run too long to finish, the trace has a column ``cpu_seconds`` instead: the cost of each of
one chain's first iterations.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dendropy_diversification.inference.diagnostics import bulk_ess


class Sample(NamedTuple):
    """What one run bought, and at what price. `table` has a mean, sd and ESS by parameter."""

    table: pd.DataFrame
    cpu_seconds: float

    @property
    def least_ess(self) -> float:
        return float(self.table["ess"].min(skipna=False))

    @property
    def speed(self) -> float:
        return self.least_ess / self.cpu_seconds


def summarise(draws: dict[str, np.ndarray], cpu_seconds: float, most_ess: float = np.inf) -> Sample:
    """Each parameter's draws have the shape (chain, draw)."""
    rows = {name: (x.mean(), x.std(), min(bulk_ess(x), most_ess)) for name, x in draws.items()}
    return Sample(pd.DataFrame(rows, index=["mean", "sd", "ess"]).T, cpu_seconds)


def read_runs(folder: Path) -> pd.DataFrame:
    """The rows of ``runs.tsv`` by case and program, with the traces' full paths."""
    runs = pd.read_csv(folder / "runs.tsv", sep="\t")
    runs["trace"] = [folder / name for name in runs["trace"]]
    return runs.set_index(["case", "program"])


def read_sample(run: pd.Series) -> Sample:
    trace = pd.read_csv(run["trace"], sep="\t")
    labels = trace.pop("chain") if "chain" in trace else np.zeros(len(trace))
    chains = np.stack([rows.to_numpy(float) for _, rows in trace.groupby(labels)])
    kept = chains[:, int(run["burn_in"] * chains.shape[1]) :]
    return summarise(dict(zip(trace, np.moveaxis(kept, 2, 0), strict=True)), run["cpu_seconds"])


def read_iteration_cost(run: pd.Series) -> float:
    """The mean CPU seconds of an iteration after the burn-in."""
    seconds = pd.read_csv(run["trace"], sep="\t")["cpu_seconds"].to_numpy()
    return float(seconds[int(run["burn_in"] * len(seconds)) :].mean())


def compare_means(ours: list[Sample], theirs: Sample) -> pd.DataFrame:
    """Posterior means, and their difference in posterior sds and in Monte Carlo errors (``z``)."""
    mean = sum(run.table["mean"] for run in ours) / len(ours)
    variance = sum(run.table["sd"] ** 2 / run.table["ess"] for run in ours) / len(ours) ** 2
    peer = theirs.table.loc[mean.index]
    difference = peer["mean"] - mean
    return pd.DataFrame(
        {
            "ours": mean,
            "peer": peer["mean"],
            "sds": difference / ours[0].table["sd"],
            "z": difference / np.sqrt(variance + peer["sd"] ** 2 / peer["ess"]),
        }
    )
