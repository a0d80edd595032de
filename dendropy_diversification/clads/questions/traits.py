"""A table of trait tests: every trait and state, over every tree."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from dendropy_diversification.clads.questions.association import Association, TraitScorer
from dendropy_diversification.clads.questions.splits import FittedTree
from dendropy_diversification.trees.io.traits import TraitColumns

FEWEST_TIPS = 8
MOST_STATES = 250
_FEWEST_IN_STATE = 3  # of many states; a rarer one could never be significant
_MISS = 0.05  # an interval's chance
_DOMINANT = 0.5
_MANY_GAPS = 0.1  # enough to suspect names that are spelt otherwise than in the tree


class _Trait(NamedTuple):
    """`values` has numbers, or codes of states; `tested` has the codes to set against the rest."""

    kind: str
    values: np.ndarray
    states: Sequence[object] = ()
    tested: Sequence[int] = ()
    why_not: str = ""

    def score(self, scorer: TraitScorer) -> list[Association]:
        if self.why_not:
            return []
        if self.kind == "continuous":
            # The units go in afterwards, so that none is too large or small for the sums.
            unit = np.fmax.reduce(self.values) - np.fmin.reduce(self.values)
            values = self.values / unit
            z, effect, error, dominance = scorer.score(values, scorer.best_process(values))
            return [Association(z, effect / unit, error / unit, dominance)]
        # The commonest state shows best how quickly the states change. All that tie are asked,
        # or their names would decide.
        counts = np.bincount(self.values[~np.isnan(self.values)].astype(int))
        commonest = np.flatnonzero(counts == counts.max()).tolist()
        process = scorer.best_process(*map(self._is_in, commonest))
        return [scorer.score(self._is_in(code), process) for code in self.tested]

    def _is_in(self, code: int) -> np.ndarray:
        return np.where(np.isnan(self.values), np.nan, self.values == code)


def _prepare(column: np.ndarray | pd.Categorical) -> _Trait:
    if isinstance(column, pd.Categorical):
        codes, states = column.codes, list(column.categories)
        counts = np.bincount(codes[codes >= 0], minlength=len(states))
        present = np.flatnonzero(counts)
        values = np.where(codes < 0, np.nan, codes)
        if len(present) <= 2:
            trait = _Trait("binary", values, states, present[1:].tolist())
        else:
            tested = np.flatnonzero(counts >= _FEWEST_IN_STATE).tolist()
            trait = _Trait("many states", values, states, tested)
            if not tested or len(present) > MOST_STATES:
                return trait._replace(why_not=f"too many states: {len(present):,}")
    else:
        trait = _Trait("continuous", column)
    known = trait.values[~np.isnan(trait.values)]
    if len(known) < FEWEST_TIPS:
        return trait._replace(why_not=f"known for fewer than {FEWEST_TIPS} tips")
    return trait if np.ptp(known) else trait._replace(why_not="the same in all tips")


def _pooled(by_tree: np.ndarray) -> np.ndarray:
    """Rubin's rules, for the effects and for the deviates. Each row is an `Association`."""
    if (n_trees := len(by_tree)) == 1:
        return by_tree[0]
    mean, between = by_tree.mean(axis=0), (1 + 1 / n_trees) * by_tree.var(axis=0, ddof=1)
    mean[:, 0] /= np.sqrt(1 + between[:, 0])
    mean[:, 2] = np.sqrt((by_tree[:, :, 2] ** 2).mean(axis=0) + between[:, 1])
    return mean


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjust so that the chance of any false positive is held, however the tests are related."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def trait_table(trees: Iterable[FittedTree], traits: TraitColumns, by_state: bool) -> pd.DataFrame:
    prepared = {name: _prepare(column) for name, column in traits.items()}
    scorers = map(TraitScorer, trees)
    scores = [[trait.score(scorer) for trait in prepared.values()] for scorer in scorers]
    rows: list[tuple[object, ...]] = []
    for (name, trait), *by_tree in zip(prepared.items(), *scores, strict=True):
        known = (name, trait.kind, np.count_nonzero(~np.isnan(trait.values)))
        if trait.why_not:
            rows.append((*known, "", *[np.nan] * 4, f"not tested: {trait.why_not}"))
            continue
        pooled = _pooled(np.array(by_tree))
        n_missing = len(trait.values) - known[2]
        gaps = [f"missing for {n_missing:,} tips"] * int(n_missing > _MANY_GAPS * len(trait.values))
        # Choosing the most telling state is paid for in its p-value and in its interval.
        n_tries = 1 if by_state else len(pooled)
        reach = -special.ndtri(_MISS / 2 / n_tries)
        for at in range(len(pooled)) if by_state else [np.argmax(np.abs(pooled[:, 0]))]:
            z, effect, error, dominance = pooled[at]
            state = str(trait.states[trait.tested[at]]) if trait.states else ""
            p_value = min(2 * n_tries * special.ndtr(-abs(z)), 1)
            note = "; ".join(["rests on a single change"] * int(dominance > _DOMINANT) + gaps)
            interval = effect - reach * error, effect + reach * error
            rows.append((*known, state, effect, *interval, p_value, note))
    names = ("trait", "kind", "n_tips", "state", "effect", "effect_low", "effect_high", "p_value")
    *values, notes = (
        np.array(column, object if isinstance(column[0], str) else None)
        for column in zip(*rows, strict=True)
    )
    columns = dict(zip(names, values, strict=True))
    index = pd.Index(columns.pop("trait"), name="trait")
    adjusted = holm(columns["p_value"])
    return pd.DataFrame(columns | {"p_adjusted": adjusted, "note": notes}, index, copy=False)
