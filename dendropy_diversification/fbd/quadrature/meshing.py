"""Choosing a plan's cells and classes for its draws, and making them finer where they err."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.ndimage

from dendropy_diversification.fbd.quadrature.accuracy import GridError
from dendropy_diversification.fbd.quadrature.errors import UnsuitableError
from dendropy_diversification.fbd.quadrature.lives.cells import BIRTHS_A_CELL, Cells, make_cells
from dendropy_diversification.fbd.quadrature.lives.classes import (
    Classes,
    fossil_scores,
    highest_score,
)
from dendropy_diversification.fbd.quadrature.particles import first_stretches
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.values import PATCHINESS, VARIATION

MOST_CELLS = 600
_EVENTS_A_CELL = 1.15  # births and deaths of a lineage
_RARE_RATES = 0.005
_FEWEST_CELLS = 24
# A lineage's births, at a rare low rate, that no clade goes unseen for. Far more would overflow.
_LONGEST_STEM = 40
# If no rate is walked, sweeps are cheap and posteriors narrow: a factor on that, and events a cell.
_STEADY_FINENESS, _STEADY_EVENTS = 3, 0.8
_MOST_GROWTH = 1.4  # of the cells in one refinement. Work and memory grow as their cube
_MOST_TERMS_GROWTH = 4  # the factor by which one refinement may cut the terms' error
_N_SURVEYED = 16
_RARE_SPREADS = 0.1  # the share of the draws that may ask for more classes than there are


def _cells(problem: Problem, plan: Plan) -> Cells:
    model = problem.model
    drawn = np.exp([problem.coordinates.values(x)[:2] for x in plan.draws])
    rates, fastest = drawn.mean(axis=0), np.quantile(drawn[:, 0], 1 - _RARE_RATES, axis=0)
    fewest = _FEWEST_CELLS / (model.oldest - model.window.end)
    fewest *= 1 if problem.layout.is_varied else _STEADY_FINENESS
    density = np.maximum(rates.sum(axis=0) / _EVENTS_A_CELL, fastest / BIRTHS_A_CELL).clip(fewest)
    # Cells before the oldest fossil widen quickly, and so are few.
    lengths = np.diff(np.minimum(model.pieces, model.oldest))[::-1]
    if (n_cells := density * plan.cell_fineness @ lengths) > MOST_CELLS:
        raise UnsuitableError(f"the record spans more than {MOST_CELLS // 2} species' lifetimes")
    if not problem.layout.is_varied:
        density = np.maximum(
            density, rates.sum(axis=0) / _STEADY_EVENTS * (n_cells < MOST_CELLS / 2)
        )
    outside, slowest = rates[[0, 1], [0, -1]], np.quantile(drawn[:, 0, 0], _RARE_RATES)
    # A given effort may hide a stem of any length.
    reach = _LONGEST_STEM / slowest if model.effort is None else np.inf
    return make_cells(model, problem.bins, density, plan.cell_fineness, outside, reach)


def _richness(problem: Problem, efforts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each taxon's finds, and those over what each row of `efforts` expects within its range."""
    rows, taxa, bins = problem.model.rows, problem.model.taxa.query("n_finds > 0"), problem.bins
    finds, first, last = taxa[["n_finds", "first_min_age", "last_max_age"]].to_numpy().T
    # A loose date must not lengthen a range.
    widths = (rows["max_age"] - rows["min_age"]).groupby(rows["taxon"]).median()[taxa.index]
    ends = (first + last + np.outer([1, -1], np.maximum(first - last, widths))) / 2
    edges, below = bins.shares_below()
    clocks = np.array([np.interp(ends, edges, clock) for clock in efforts @ below.T])
    return finds, finds / np.maximum(clocks[:, 0] - clocks[:, 1], 1e-9)


def _scores(problem: Problem, plan: Plan) -> np.ndarray:
    values = list(map(problem.coordinates.values, plan.draws))
    classes, n_traits = Classes(np.zeros(1), problem.traits), problem.traits.shape[1]
    spreads = [
        classes.spread(one.scalars[VARIATION], one.trait_effects[n_traits:]) for one in values
    ]
    patchiness = np.quantile([one.scalars[PATCHINESS] for one in values], _RARE_SPREADS)
    patterns, spread = problem.patterns, np.quantile(spreads, 1 - _RARE_SPREADS)
    information = patterns.terms[:, : patterns.n_curved].copy()
    information.data /= 1 + patchiness**2 * information.data
    most = (information.sum(axis=1) + patterns.n_exact[patterns.readings.pattern]).max()
    usual = problem.bins.n_finds.sum() / patterns.counts.sum()
    chosen = spaced(np.arange(len(values)), _N_SURVEYED)
    finds, excesses = _richness(problem, np.exp([values[k].efforts for k in chosen]))
    highests = [
        highest_score(spreads[k], own, finds.clip(0, most))
        for k, own in zip(chosen, excesses, strict=True)
    ]
    highest = np.quantile(highests, 1 - _RARE_SPREADS)
    return fossil_scores(
        float(spread), usual, max(most, 1), n_traits > 0, float(plan.class_fineness), float(highest)
    )


def with_mesh(problem: Problem, plan: Plan, pause: Callable[[], None]) -> Plan:
    """Raises `UnsuitableError` if it would be too large."""
    cells, scores = _cells(problem, plan), _scores(problem, plan)
    plan = replace(plan, **cells._asdict(), scores=scores, surveyed=spaced(plan.draws, _N_SURVEYED))
    return replace(plan, stretches=first_stretches(problem, problem.survey(plan, pause).pulls))


def finer(problem: Problem, plan: Plan, error: GridError, aim: float) -> Plan:
    """For `with_mesh`: more terms or narrower cells, to bring the error's spread down to `aim`.

    Raises `UnsuitableError` if they would be too many.
    """
    # The two share the aim, and at least the larger is cut.
    aim = min(aim / 1.3, error.spreads.max() / 1.7)
    of_terms, of_cells = np.maximum(error.spreads / max(aim, 1e-9), 1)
    # Some of a rate's error arises in the pieces beside it.
    parts = np.sqrt(scipy.ndimage.gaussian_filter1d(error.by_piece, 0.7) + 1e-9)
    parts /= np.average(parts, weights=np.histogram(plan.edges, problem.model.pieces)[0][::-1])
    growth = min(math.sqrt(of_cells), _MOST_GROWTH) - 1
    more = min(of_terms, _MOST_TERMS_GROWTH)
    # Spans hold whole cells, so a little more fineness may add none.
    wanted = len(plan.edges) + growth * np.count_nonzero(np.diff(plan.edges)) * 0.8
    while len(_cells(problem, plan).edges) < wanted:
        plan = replace(plan, cell_fineness=plan.cell_fineness * (1 + max(growth / 2, 0.05) * parts))
    return replace(
        plan, class_fineness=plan.class_fineness * more**0.05, lightest=plan.lightest / more**1.2
    )
