"""Speciation and extinction rates from dated trees and fossil ranges.

Importing the package gives every ``dendropy.Tree`` a ``diversification`` accessor.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from dendropy_diversification import accessor as accessor
from dendropy_diversification.collector import importing as _importing
from dendropy_diversification.errors import ConvergenceWarning, InputError

__version__ = "0.2.0"

# Loaded on first use: scikit-learn, pandas and Matplotlib take seconds to import.
_MODULE_OF = {
    "ClaDSEstimator": "clads.estimator",
    "ClaDSPrior": "clads.priors",
    "FBDPrior": "fbd.priors",
    "FBDRangeEstimator": "fbd.estimator",
    "fbd_range_log_likelihood": "fbd.likelihood",
    "simulate_fossils": "fbd.simulation.forward",
    "FossilRecord": "fossils.record",
    "compare": "analysis.comparison",
    "load": "inference.runtime.saving",
    "ics_intervals": "fossils.timescale",
    "extend_tips": "trees.io.repairs",
    "iter_trees": "trees.io.reading",
    "mark_fossils": "trees.io.repairs",
    "prune_fossils": "trees.io.repairs",
    "read_clades": "trees.io.clades",
    "read_fossils": "fossils.io.reading",
    "read_intervals": "fossils.io.reading",
    "read_sampling_fractions": "trees.io.sampling_tables",
    "read_traits": "trees.io.traits",
    "read_tree": "trees.io.reading",
    "read_trees": "trees.io.reading",
    "simulate_clads": "clads.simulation.forward",
    "summary_html": "report",
    "write_nexus": "trees.io.nexus",
    "write_report": "report",
}
_SUBPACKAGES = ("datasets", "plot")

__all__ = ["ConvergenceWarning", "InputError"]
__all__ += _MODULE_OF


def _load(module: str) -> ModuleType:
    with _importing():
        return import_module(f"{__name__}.{module}")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return _load(name)
    if name in _MODULE_OF:
        return getattr(_load(_MODULE_OF[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])
