"""The rules that turn a record or a tree, and the settings, into a model."""

from typing import Any

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, check_choice, name_some
from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.dated_trees import DatedTree, date_tree
from dendropy_diversification.fbd.intervals import (
    Intervals,
    IntervalSetting,
    Span,
    choose_intervals,
    is_dated,
    with_time_after,
)
from dendropy_diversification.fbd.limits import Age, Limits, is_auto
from dendropy_diversification.fbd.lists import scheme_for_lists, without_looser_finds
from dendropy_diversification.fbd.midpoints import with_midpoints_restored
from dendropy_diversification.fbd.model import (
    RangeModel,
    TreeModel,
    extent_of,
    last_dated,
    least_gap,
    top_of,
)
from dendropy_diversification.fbd.predictors import Predictors
from dendropy_diversification.fbd.selections import check_singletons, focused
from dendropy_diversification.fbd.shared_ages import with_bounds_restored
from dendropy_diversification.fbd.terms import appearances
from dendropy_diversification.fbd.window import (
    Window,
    choose_window,
    cut,
    unknown_status,
    with_census,
)
from dendropy_diversification.fossils.editions import own_bases
from dendropy_diversification.fossils.record import SAMPLING_SCHEMES, FossilRecord
from dendropy_diversification.io.units import convert_ages
from dendropy_diversification.trees.flat import FlatTree

CONDITIONS = ("sampling", "none")
MAX_TAXA = 200_000

_ENDS = "end_age", "start_age"
_DEPENDENCES = ("age_dependence", "diversity_dependence")
_TIPS_PER_TAXON = 4  # for automatic intervals: a tree shows less of each life than a record does
_AGE_OF_EARTH = 4600.0  # Ma
_PUBLISHED_ONLY = (
    "method='augmentation' fits the published model, which does not allow for uneven effort, "
    "patchy or stray finds, hat-shaped preservation or pulses of extinction. Real records have "
    "these: leave method out for them."
)


def range_model(
    record: FossilRecord,
    settings: dict[str, Any],
    extant_sampling: float | str = "auto",
    start_age: Age = "auto",
    end_age: Age = "auto",
    n_living: int | None = None,
    predictors: Predictors | None = None,
) -> RangeModel:
    """`settings` are the estimator's."""
    predictors, n_unlisted = predictors or Predictors(), 0
    asked = priors.FBDPrior.of(settings["prior"])
    arguments = predictors.given + ["n_living"] * (n_living is not None)
    given, method_notes = _for_method(asked, settings, arguments)
    notes = [*record.notes, *method_notes]
    sampling, is_reread = settings["sampling"], priors.has_bin_effort(given)
    if is_reread:
        record, sampling, reading_notes = _reread(record, settings)
        notes += reading_notes
    is_free = all(map(is_auto, (start_age, end_age, extant_sampling))) and n_living is None
    start_age, end_age, focus_notes = focused(record, start_age, end_age, is_free and is_reread)
    notes += focus_notes
    if n_living is not None:
        record, n_unlisted = with_census(record, n_living, extant_sampling)
        extant_sampling = 1.0
        notes.append(f"Of the {n_living:,} living species, {n_unlisted:,} are not in the record.")
    argument = "extant_sampling" if n_living is None else "n_living"
    window, limits = choose_window(
        record, extant_sampling, start_age, end_age, argument, n_unlisted
    )
    rows, sampling, cut_notes = sampled_rows(record, limits.rows, sampling, window)
    if sampling == "ranges" != record.sampling and is_reread:
        rows, loose_notes = without_looser_finds(rows)
        cut_notes += loose_notes
    taxa = appearances(rows)
    if len(taxa) > MAX_TAXA:
        raise InputError(f"The record has {len(taxa):,} taxa; the limit is {MAX_TAXA:,}.")
    if is_reread:
        check_singletons(taxa, sampling)
    unknown, status_notes = unknown_status(record, extant_sampling, window, taxa.index)
    notes += limits.notes + status_notes + cut_notes
    unit = unit_if_known(record)
    oldest = float(rows["max_age"].max()) if window.start is None else window.start
    if oldest <= window.end:
        raise InputError(f"Every fossil is of age {oldest:g}. Set end_age to a younger age.")
    rate, fossil_rate = priors.rough_rates(taxa, oldest - window.end)
    if is_auto(start_age) and record.start_age is None:
        given, opening_notes = priors.for_first_finds(given, taxa, oldest, window.end)
        notes += opening_notes
    prior = priors.complete(given, rate, fossil_rate, oldest, sampling)
    top = top_of(window, prior)
    if window.start is None:
        _check_max_origin(top, float(rows["min_age"].max()))
        oldest = min(oldest, top)
        rows = rows.assign(max_age=rows["max_age"].clip(upper=top))
    last_find = limits.last_find if limits.last_find < oldest else window.end
    span = Span(oldest, window.end, window.start is None, unit, last_find, _bases(record, unit))
    intervals, interval_notes = choose_intervals(
        settings["intervals"], span, top, rows, sampling == "presence", len(taxa)
    )
    notes += interval_notes
    if unit is None:
        notes.append(
            f"In {record.unit} the record would be older than the Earth, so its unit of time "
            "counts as unknown. Name it with time_unit."
        )
    extent = extent_of(rows, limits.first_find, last_find)
    is_searched = True, True
    if prior.bin_effort:
        is_searched, search_notes = _searched(extent, window, limits)
        notes += search_notes
    last_age = last_dated(rows, extent, is_searched, window, prior)
    intervals, borrowing_notes = _with_borrowing(intervals, last_age)
    pulse_ages = np.empty(0)
    if prior.pulse_chance:
        pulse_ages, pulse_notes = _pulse_ages(intervals.boundaries, span, rows)
        notes += pulse_notes
    notes += borrowing_notes * (prior.speciation is None or prior.extinction is None)
    if asked.pulse_chance and not len(pulse_ages) and not priors.is_complete(asked):
        raise InputError(
            "The prior's pulse_chance would have no effect: a pulse needs a boundary between "
            "intervals that is not deep within a dating bin. Give such intervals, or leave it out."
        )
    pulse_ages = pulse_ages[pulse_ages >= last_age]
    # The user chose no time after an extinct clade's last find, so no curve need cover it.
    needed = oldest, last_find if limits.is_extinct else window.end
    hypotheses, hypothesis_notes = predictors.hypotheses(settings, taxa.index, needed, window.end)
    return RangeModel(
        window,
        intervals,
        prior,
        is_conditioned(settings["condition"]),
        oldest,
        2 * rate + fossil_rate,
        np.empty(0),
        priors.SMOOTHING,
        unit,
        notes + hypothesis_notes,
        sampling,
        rows,
        taxa,
        unknown,
        extent,
        pulse_ages,
        predictors.relative_effort(rows, needed),
        n_unlisted,
        hypotheses,
        is_searched,
    )


def _for_method(
    prior: priors.FBDPrior, settings: dict[str, Any], arguments: list[str]
) -> tuple[priors.FBDPrior, list[str]]:
    """The prior as the chosen method takes it, with these `arguments` of ``fit``; and notes."""
    beyond = _beyond_published(settings, arguments)
    if settings["method"] != "augmentation":
        return prior, []
    if beyond:
        raise InputError(
            "method='augmentation' fits only the published model, which has no "
            f"{name_some(beyond)}. Leave method out."
        )
    return priors.without_remedies(prior), [_PUBLISHED_ONLY] * (prior.fossil is None)


def _reread(record: FossilRecord, settings: dict[str, Any]) -> tuple[FossilRecord, str, list[str]]:
    """The record and the `sampling` that the table's shortcuts stand for, and notes."""
    record, bounds_notes = with_bounds_restored(record)
    record, midpoint_notes = with_midpoints_restored(record)
    record, sampling, scheme_notes = scheme_for_lists(
        record, settings["sampling"], settings["intervals"]
    )
    return record, sampling, bounds_notes + midpoint_notes + scheme_notes


def _bases(record: FossilRecord, unit: str | None) -> pd.Series:
    bounds = record.occurrences[["min_age", "max_age"]].to_numpy()
    return own_bases(convert_ages(bounds[bounds > 0], unit or "Ma", "Ma"))


def is_conditioned(condition: str) -> bool:
    check_choice("condition", condition, CONDITIONS)
    return condition == "sampling"


def sampled_rows(
    record: FossilRecord, rows: pd.DataFrame, sampling: str, window: Window
) -> tuple[pd.DataFrame, str, list[str]]:
    """Those of `rows` within the window, the scheme that `sampling` comes to, and notes."""
    check_choice("sampling", sampling, ("auto", *SAMPLING_SCHEMES))
    scheme = record.sampling if sampling == "auto" else sampling
    if record.sampling not in (scheme, "occurrences") and scheme != "ranges":
        raise InputError(
            f"The record holds {record.sampling} data, which lack what sampling={scheme!r} needs. "
            "Use sampling='auto'."
        )
    rows, notes = cut(rows, record.sampling, window)
    if scheme == "presence" != record.sampling:
        rows = rows.drop_duplicates(["taxon", "min_age", "max_age"])
        FossilRecord(rows, "presence")  # refuses bins that overlap or have no length
    return rows, scheme, notes


def _searched(
    extent: tuple[float, float], window: Window, limits: Limits
) -> tuple[tuple[bool, bool], list[str]]:
    """Whether any time after the finds, and any before them, counts as searched; and notes."""
    ends = window.end, window.start or np.inf
    is_searched, notes = [], []
    for name, age, end, slack in zip(_ENDS, extent, ends, limits.slack, strict=True):
        gap = abs(end - age)
        is_searched.append(not 0 < gap <= slack)
        if not least_gap(extent) < gap < np.inf:
            continue
        empty = f"Next to no fossils are dated between {age:g} and {end:g}"
        if slack == np.inf:
            notes.append(
                f"{empty} though the clade lives on, so that time was taken as not searched. If it "
                "was searched in vain, give end_age=0."
            )
        elif gap <= slack:
            notes.append(f"{empty}. So short a time was taken as not searched.")
        elif name == "start_age" or not limits.is_extinct:
            notes.append(
                f"{empty}, which is evidence that the clade was absent. If that time was not "
                f"searched, give {name}={age:g}."
            )
    return (is_searched[0], is_searched[1]), notes


def _beyond_published(settings: dict[str, Any], arguments: list[str]) -> list[str]:
    """What the user asks for that the chain cannot fit, with these `arguments` of ``fit``."""
    for name in _DEPENDENCES:
        if not isinstance(settings[name], bool | np.bool_):
            raise InputError(f"{name}={settings[name]!r} must be True or False.")
    remedies = priors.remedies_on(priors.FBDPrior.of(settings["prior"]))
    return remedies + [name for name in _DEPENDENCES if settings[name]] + arguments


def check_for_tree(settings: dict[str, Any], arguments: list[str]) -> None:
    """Refuse the settings, and the `arguments` of ``fit``, that only a table can inform."""
    if beyond := _beyond_published(settings, arguments):
        raise InputError(
            f"A tree is fitted by the published model, which has no {name_some(beyond)}. That "
            "needs a table of fossils, which tells the species apart."
        )


def _with_borrowing(intervals: Intervals, last_age: float) -> tuple[Intervals, list[str]]:
    """Those after `last_age` too share the default rates before them. The notes say which do."""
    if (intervals.boundaries < last_age).any() and last_age > intervals.borrowing_below:
        return intervals._replace(borrowing_below=last_age), [
            f"No fossil is surely younger than {last_age:g}, so default speciation and "
            "extinction rates do not change after that age."
        ]
    own = np.count_nonzero(intervals.boundaries >= intervals.borrowing_below)
    return intervals, [
        f"The time after the {intervals.names[own]} is too short for default speciation and "
        "extinction rates of its own, and shares those of that interval."
    ] * bool(intervals.borrowing_below)


def _pulse_ages(
    boundaries: np.ndarray, span: Span, rows: pd.DataFrame
) -> tuple[np.ndarray, list[str]]:
    """The boundaries that are dated. Where the finds stop takes the place of the next one."""
    is_older = boundaries > span.last_find
    is_blurred = is_older & ~is_dated(boundaries, span, rows)
    ages = boundaries[is_older & ~is_blurred]
    if span.last_find > span.end:
        ages = np.r_[ages, span.last_find, boundaries[~is_older][1:]]
    listed = ", ".join(f"{age:g}" for age in boundaries[is_blurred])
    return ages, [
        f"No pulse of extinction was looked for at {listed}: nearly all finds there are dated "
        "across the boundary."
    ] * bool(listed)


def unit_if_known(record: FossilRecord) -> str | None:
    """A record's unit, unless its ages show that to be wrong."""
    oldest = convert_ages(float(record.occurrences["max_age"].max()), record.unit, "Ma")
    return record.unit if oldest < _AGE_OF_EARTH else None


def tree_model(
    tree: FlatTree,
    settings: dict[str, Any],
    extant_sampling: float | str = "auto",
    start_age: Age = "auto",
    end_age: Age = "auto",
    time_unit: str | None = None,
) -> TreeModel:
    """`end_age` is the age of the youngest tip."""
    if start_age is not None and not is_auto(start_age):
        raise InputError("A tree is followed from its origin: leave start_age out.")
    dated = date_tree(tree, extant_sampling, end_age)
    if settings["sampling"] not in ("auto", "occurrences"):
        raise InputError("A tree's fossils count as occurrences: leave sampling out.")
    events, window, youngest = dated.events, dated.window, float(dated.ages.min())
    if not len(events.splits) or events.root <= youngest:
        raise InputError("The tree needs at least one split, and branch lengths in units of time.")
    length = events.root + events.splits.sum() - events.last_finds.sum()
    rate, fossil_rate = (len(events.splits) + 1) / length, (len(events.fossils) + 1) / length
    given = priors.FBDPrior.of(settings["prior"])
    if given.fossil_variation is not None and given.fossil_variation != 0:
        raise InputError("A tree does not tell species apart: leave fossil_variation out.")
    given = priors.without_remedies(priors.without_variation(given))
    prior = priors.complete(given, rate, fossil_rate, events.root)
    top = top_of(window, prior)
    _check_max_origin(top, events.root)
    intervals, notes = tree_intervals(settings["intervals"], dated, top, time_unit)
    return TreeModel(
        window,
        intervals,
        prior,
        is_conditioned(settings["condition"]),
        events.root,
        2 * rate + fossil_rate,
        np.empty(0),
        priors.SMOOTHING,
        time_unit or ("Ma" if intervals.from_chart else None),
        dated.notes + notes,
        events,
        dated.ages,
    )


def tree_intervals(
    setting: IntervalSetting, dated: DatedTree, top: float, unit: str | None
) -> tuple[Intervals, list[str]]:
    """The chart divides the time that the tree spans. All later time is one more interval."""
    ages = np.r_[dated.events.fossils, np.zeros(dated.events.n_living)]
    rows = pd.DataFrame({"min_age": ages, "max_age": ages})
    end = float(dated.ages.min()) if isinstance(setting, str) else dated.window.end
    span = Span(dated.events.root, end, True, unit)
    intervals, notes = choose_intervals(
        setting, span, top, rows, False, len(ages) // _TIPS_PER_TAXON
    )
    if (intervals.from_chart or len(intervals.boundaries)) and end > dated.window.end:
        intervals = with_time_after(intervals, end)
    return intervals, notes


def _check_max_origin(top: float, least: float) -> None:
    if top <= least:
        raise InputError(f"max_origin={top:g} must be older than the data, which reach {least:g}.")
