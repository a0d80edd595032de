"""The settings and the model of a saved fit, and of a run to resume."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import xarray as xr

from dendropy_diversification.errors import InputError
from dendropy_diversification.fbd.dated_trees import (
    DatedTree,
    date_tree,
    describe_tips,
    find_events,
)
from dendropy_diversification.fbd.format_1.clumps import split_ages
from dendropy_diversification.fbd.intervals import Intervals, Span, choose_intervals
from dendropy_diversification.fbd.limits import is_auto
from dendropy_diversification.fbd.model import RangeModel, TreeModel, extent_of
from dendropy_diversification.fbd.parameters import RATES
from dendropy_diversification.fbd.priors import FBDPrior, Smoothing, without_remedies
from dendropy_diversification.fbd.resolving import tree_intervals
from dendropy_diversification.fbd.terms import appearances
from dendropy_diversification.fbd.window import Window
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.fossils.timescale import ics_intervals
from dendropy_diversification.inference.runtime.checkpoints import State
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.flat import FlatTree

_SMOOTHING = Smoothing(0.1, 1.5, 1e-4, float(np.log(0.25)), 0.7)
_HOLOCENE_BASE = 0.0117
_ZERO_LENGTH = 1e-7
_AGE_OF_EARTH = 4600
_BEGUN_EARLIER = (
    "This run keeps the published model, the window and the intervals that release 0.1 chose. For "
    "today's, which allow for the faults of real records, fit again without the checkpoint."
)


def upgraded_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Encoded settings, with today's names and the engine that there was."""
    settings = {"age_dependence": False, "diversity_dependence": False} | settings
    if settings.get("method", "auto") == "auto":
        settings["method"] = "augmentation"
    if isinstance(settings["prior"], dict):
        parts = FBDPrior().choices() | settings["prior"]["prior"]
        parts.pop("fossil_clumps", None)
        settings["prior"] = {"prior": parts}
    return settings


def saved_model(
    source: FossilRecord | FlatTree,
    settings: dict[str, Any],
    facts: dict[str, Any],
    posterior: xr.Dataset,
    notes: list[str],
) -> RangeModel | TreeModel:
    """The model under which `posterior` was drawn."""
    oldest, end = posterior["age"].to_numpy()[[0, -1]].tolist()
    model: RangeModel | TreeModel
    if isinstance(source, FlatTree):
        model, sampling = _tree_model(_dated(source, facts), settings), "occurrences"
    else:
        model = _range_model(source, settings, facts, oldest if "kappa" in posterior else None, end)
        sampling = model.sampling
    intervals = _intervals(posterior, settings["intervals"], sampling)
    splits = np.setdiff1d(posterior.get("subinterval_min_age", []), posterior["interval_min_age"])
    unit = "Ma" if intervals.from_chart else model.unit
    return replace(model, intervals=intervals, splits=splits, unit=unit, notes=notes)


def resumed_model(
    source: FossilRecord | FlatTree, settings: dict[str, Any], facts: dict[str, Any], state: State
) -> RangeModel | TreeModel:
    """The model of the run whose checkpoint holds `state`."""
    if isinstance(source, FlatTree):
        return _resumed_tree(source, settings, facts)
    model = _range_model(source, settings, facts, *_limits(source, facts))
    rows, end, is_presence = model.rows, model.window.end, model.sampling == "presence"
    span = Span(model.oldest, end, model.window.start is None, "Ma")
    setting = _division(settings["intervals"], span, rows, is_presence)
    intervals, notes = choose_intervals(setting, span, model.top, rows, is_presence)
    notes = [*source.notes, _BEGUN_EARLIER, *notes]
    model = replace(model, intervals=intervals, notes=notes)
    log_rates = next(values for name, values in state.items() if name.endswith("log_rates"))
    if log_rates.size == len(RATES) * len(intervals.names):
        return model
    return replace(
        model, splits=split_ages(rows, np.unique([end, *intervals.boundaries, model.oldest]))
    )


def _resumed_tree(tree: FlatTree, settings: dict[str, Any], facts: dict[str, Any]) -> TreeModel:
    dated = _dated(tree, facts)
    with suppress(InputError):  # where today's reading agrees, there is nothing to warn of
        today = date_tree(tree, facts["extant_sampling"], facts["end_age"])
        dated = today if today.window == dated.window else dated
    model, events = _tree_model(dated, settings), dated.events
    ages = np.r_[events.fossils, np.zeros(events.n_living)]
    rows = pd.DataFrame({"taxon": np.arange(len(ages)), "min_age": ages, "max_age": ages})
    span = Span(events.root, float(dated.ages.min()), True, None)
    setting = _division(settings["intervals"], span, rows, False)
    intervals, notes = tree_intervals(setting, dated, model.top, None)
    unit = "Ma" if intervals.from_chart else None
    return replace(model, intervals=intervals, unit=unit, notes=dated.notes + notes)


def _range_model(
    record: FossilRecord,
    settings: dict[str, Any],
    facts: dict[str, Any],
    start: float | None,
    end: float,
) -> RangeModel:
    chances = _chances(facts["extant_sampling"], "extant" in record.occurrences, end)
    window = Window(start, end, *chances)
    sampling = record.sampling if settings["sampling"] == "auto" else settings["sampling"]
    rows = _rows(record, window, sampling)
    taxa = appearances(rows)
    oldest = float(rows["max_age"].max()) if start is None else start
    shared = _shared(settings, window, oldest, *_rough_rates(taxa, oldest - end))
    if start is None:
        shared["oldest"] = min(oldest, shared["prior"].max_origin)
    rows = rows.assign(max_age=rows["max_age"].clip(upper=shared["oldest"]))
    return RangeModel(
        **shared,
        unit="Ma" if record.occurrences["max_age"].max() < _AGE_OF_EARTH else None,
        sampling=sampling,
        rows=rows,
        taxa=taxa,
        unknown=np.zeros(len(taxa), bool),
        extent=extent_of(rows),
    )


def _tree_model(dated: DatedTree, settings: dict[str, Any]) -> TreeModel:
    events = dated.events
    length = float(events.root + events.splits.sum() - events.last_finds.sum())
    rates = (len(events.splits) + 1) / length, (len(events.fossils) + 1) / length
    shared = _shared(settings, dated.window, events.root, *rates)
    shared["prior"] = replace(shared["prior"], fossil_variation=0.0)
    return TreeModel(**shared, unit=None, events=events, node_ages=dated.ages)


def _shared(
    settings: dict[str, Any], window: Window, oldest: float, rate: float, fossil_rate: float
) -> dict[str, Any]:
    """The fields of a model with one interval and no notes."""
    return {
        "window": window,
        "intervals": Intervals(["all"], np.empty(0)),
        "prior": _completed(FBDPrior.of(settings["prior"]), rate, fossil_rate, oldest),
        "conditioned": settings["condition"] == "sampling",
        "oldest": oldest,
        "pace": 2 * rate + fossil_rate,
        "splits": np.empty(0),
        "smoothing": _SMOOTHING,
        "notes": [],
    }


def _limits(record: FossilRecord, facts: dict[str, Any]) -> tuple[float | None, float]:
    rows, start, end = record.occurrences, facts["start_age"], facts["end_age"]
    young, old = rows.loc[rows["max_age"] > 0, ["min_age", "max_age"]].to_numpy().T
    if end == "auto" and "extant" in rows and rows["extant"].any():
        end = 0.0
    elif end == "auto":
        end = young[old == old.min()].min() if record.end_age is None else record.end_age
    if start == "auto":
        start = old[young == young.max()].max() if record.start_age is None else record.start_age
    return None if start is None else float(start), float(end)


def _division(setting: Any, span: Span, rows: pd.DataFrame, is_presence: bool) -> Any:
    """The setting of ``intervals`` that "auto" came to."""
    if not is_auto(setting):
        return setting
    most, fossils = rows["taxon"].nunique() // 25, rows[rows["max_age"] > 0]
    if is_presence:
        edges = np.unique(fossils[["min_age", "max_age"]])[::-1]
        edges = edges[(span.end < edges) & (edges < span.oldest)]
        step = len(edges) // min(max(most, 1), 1000) + 1
        return edges[step - 1 :: step]
    resolution = (fossils["max_age"] - fossils["min_age"]).median() if len(fossils) else 0
    for rank in ("stages", "epochs", "periods"):
        if span.oldest <= 1.01 * ics_intervals(rank)["max_age"].iloc[0]:
            count = len(choose_intervals(rank, span, np.inf, rows, False)[0].names)
            if 1 < count <= most and resolution <= 2 * (span.oldest - span.end) / count:
                return rank
    return None


def _dated(tree: FlatTree, facts: dict[str, Any]) -> DatedTree:
    end = 0.0 if facts["end_age"] == "auto" else float(facts["end_age"])
    rho = 1.0 if facts["extant_sampling"] == "auto" else float(facts["extant_sampling"])
    rho *= end == 0
    ages = node_ages(tree) + end
    events = find_events(tree, ages, rho > 0, _ZERO_LENGTH)
    warning = (
        "This run was begun by release 0.1, which took every short tip for a fossil and let an "
        "extinct clade outlive its last one. That matters for this tree: fit it again without the "
        "checkpoint."
    )
    return DatedTree(ages, events, Window(None, end, rho, rho), [describe_tips(events), warning])


def _chances(extant_sampling: float | str, has_status: bool, end: float) -> tuple[float, float]:
    if end > 0:
        return 0.0, 0.0
    if isinstance(extant_sampling, str):
        return 0.0, float(has_status or extant_sampling == "with_fossils")
    return float(extant_sampling), float(extant_sampling)


def _rows(record: FossilRecord, window: Window, sampling: str) -> pd.DataFrame:
    rows = record.occurrences.copy()
    rows["extant"] = rows["extant"].fillna(False).astype(bool) if "extant" in rows else False
    top = np.inf if window.start is None else window.start
    young, old = rows["min_age"], rows["max_age"]
    inside = ((young == old) & young.between(window.end, top)) | (old > window.end) & (young < top)
    inside &= old > 0
    only_living = rows["extant"] & ~rows["taxon"].isin(rows["taxon"][inside].unique())
    only_living &= ~rows["taxon"].duplicated()
    rows[["min_age", "max_age"]] = rows[["min_age", "max_age"]].clip(window.end, top)
    rows.loc[only_living, ["min_age", "max_age"]] = 0.0
    rows["extant"] &= window.rho_fossil > 0
    rows = rows[inside | (only_living & (window.rho > 0))]
    if sampling == "presence" != record.sampling:
        return rows.drop_duplicates(["taxon", "min_age", "max_age"])
    return rows


def _intervals(posterior: xr.Dataset, setting: object, sampling: str) -> Intervals:
    boundaries = posterior["interval_min_age"].to_numpy()[:-1]
    from_chart = isinstance(setting, str)
    if setting == "auto":
        from_chart = sampling != "presence" and len(boundaries) > 0
    borrowing_below = 1.01 * _HOLOCENE_BASE if from_chart and _HOLOCENE_BASE in boundaries else 0.0
    return Intervals(posterior["interval"].values.tolist(), boundaries, borrowing_below, from_chart)


def _rough_rates(taxa: pd.DataFrame, duration: float) -> tuple[float, float]:
    found = taxa[taxa["n_finds"] > 0]
    last = np.where(found["extant"], 0, found["last_max_age"] + found["last_min_age"])
    ranges = ((found["first_max_age"] + found["first_min_age"] - last) / 2).to_numpy()
    lifetime = np.mean([*ranges[ranges > 0], duration / (2 + np.log2(len(taxa)))])
    return float(1 / lifetime), float(max(found["n_finds"].mean() - 1, 0.25) / lifetime)


def _completed(prior: FBDPrior, rate: float, fossil_rate: float, oldest: float) -> FBDPrior:
    defaults = {
        "max_origin": 2 * oldest,
        "fossil_variation": scipy.stats.expon(scale=0.5) if prior.fossil is None else 0.0,
        "kappa": scipy.stats.lognorm(2, scale=10),
        "typical_rate": rate,
        "typical_fossil_rate": fossil_rate,
    }
    missing = {name: value for name, value in defaults.items() if getattr(prior, name) is None}
    return without_remedies(replace(prior, **missing))
