"""The features of the range model, for `benchmarks.features`.

Default fits take minutes, and are timed by `benchmarks.fbd_records`. Here they are only asked
questions, the large one after a rough fit. The fits that are timed are of the published model.
"""

from functools import cached_property
from pathlib import Path

import pandas as pd
import skbio
from scipy.stats import expon

import dendropy_diversification as dd
from benchmarks.feature_ways import OF_ANY_FIT, SETTINGS, Case, drawn, imports, on_trees, row
from benchmarks.studies import ROUGH

# A table of fossils, and the settings of the fit that is asked questions.
INPUTS = {
    "small": ("canidae.csv", {}),
    "large": ("dinoviz_preamble.csv", ROUGH | {"intervals": "stages"}),
}
KNOWN = {"speciation": 0.3, "extinction": 0.25, "fossil": 0.5}
PUBLISHED = {"intervals": None, "prior": dd.FBDPrior(fossil=expon())} | SETTINGS
FOR_A_MINUTE = {"max_time": 60} | SETTINGS


class RecordCase(Case):
    def __init__(self, size: str, data: Path, folder: Path) -> None:
        super().__init__(folder)
        file, self._settings = INPUTS[size]
        self.path = data / "fossils/pbdb" / file
        self.record = dd.read_fossils(self.path)

    def _fitted(self) -> dd.FBDRangeEstimator:
        return dd.FBDRangeEstimator(**self._settings, **SETTINGS).fit(self.record)

    @cached_property
    def tree(self) -> object:
        """Its tree of ranges, which stands for a dated tree with fossil tips."""
        return dd.mark_fossils(self.rated)

    @cached_property
    def node(self) -> skbio.TreeNode:
        return dd.mark_fossils(self.rated_node)

    @cached_property
    def end(self) -> dict[str, float]:
        """What a fit must be told of a tree that stops before the present."""
        age = self.fit.window_.end
        return {"end_age": age, "extant_sampling": 0} if age else {}

    @cached_property
    def lives(self) -> list[pd.Series]:
        draw = self.fit.posterior_.isel(chain=0, draw=0)
        return [draw[f"{end}_age"].to_series() for end in ("attachment", "extinction")]

    @cached_property
    def kappa(self) -> float:
        """Lineages that leave about as many taxa in 20 Myr."""
        return len(self.lives[0]) / 7


FEATURES = {
    "imports": row(imports("dd.FBDRangeEstimator")),
    "read fossils": row(lambda path: dd.read_fossils(path)),
    "fit the published model": row(
        lambda path: dd.FBDRangeEstimator(**PUBLISHED).fit(path),
        command="fbd {path} --intervals none --prior-fossil expon() --seed 1 --jobs 1 --out {out}",
    ),
    "fit a dated tree": row(
        lambda tree, end: dd.FBDRangeEstimator(**FOR_A_MINUTE).fit(tree, **end),
        node=lambda node, end: dd.FBDRangeEstimator(**FOR_A_MINUTE).fit(node, **end),
    ),
    "likelihood": row(
        lambda record, lives: dd.fbd_range_log_likelihood(record, *lives, **KNOWN),
    )
    | on_trees("fbd_log_likelihood", **KNOWN),
    "rates, taxa and diversity": row(lambda fit: (fit.rates(), fit.taxa(), fit.diversity())),
    "pulses, shifts and strays": row(lambda fit: (fit.pulses(), fit.shifts(), fit.strays())),
    "paint a tree": row(
        lambda fit, tree: fit.predict(tree),
        node=lambda fit, node: fit.predict(node, output="skbio"),
    ),
    "simulate a record": row(
        lambda kappa: dd.simulate_fossils(**KNOWN, start_age=20, kappa=kappa, random_state=1),
        command="simulate fbd --start-age 20 --kappa {kappa} --seed 1 --out {out} "
        + " ".join(f"--{name} {rate}" for name, rate in KNOWN.items()),
    ),
    "plot the rates": row(lambda fit, out: drawn(dd.plot.skylines, out, fit)),
    "plot the ranges": row(lambda fit, out: drawn(dd.plot.ranges, out, fit)),
    **OF_ANY_FIT,
}
