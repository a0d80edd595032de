"""Plot the time and memory in benchmarks/results against size, into docs/images/scaling.png."""

import matplotlib.pyplot as plt
import pandas as pd

from benchmarks.clads_large_trees import RESULTS
from benchmarks.draw_figures import save

SERIES = (
    ("clads_scaling.tsv", "n_tips", "ClaDS, tips", "#0072B2"),
    ("fbd_scaling_augmentation.tsv", "n_taxa", "Range model's chain, taxa", "#D55E00"),
)
PANELS = {"cpu_seconds": "CPU time (s)", "peak_mb": "Peak memory (MB)"}

if __name__ == "__main__":
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for ax, (column, label) in zip(axes, PANELS.items(), strict=True):
        for file, size, name, colour in SERIES:
            table = pd.read_csv(RESULTS / file, sep="\t")
            done, stopped = table[table["converged"]], table[~table["converged"]]
            ax.loglog(done[size], done[column], "o-", color=colour, label=name)
            if len(stopped):
                ax.plot(
                    stopped[size],
                    stopped[column],
                    "o",
                    color=colour,
                    mfc="w",
                    label="Stopped early",
                )
        ax.set(xlabel="Size", ylabel=label)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].legend(frameon=False)
    save(figure, "scaling")
