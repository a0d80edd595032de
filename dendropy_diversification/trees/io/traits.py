"""Traits of a tree's tips."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, suggests_keywords
from dendropy_diversification.trees.io.reading import TreeOrPath, as_flat
from dendropy_diversification.trees.io.tip_tables import (
    TIPS,
    NotNumbers,
    TipTableGiven,
    read_tip_table,
)

TraitColumns = dict[str, np.ndarray | pd.Categorical]  # by tip


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@suggests_keywords
def read_traits(
    source: TipTableGiven,
    tree: TreeOrPath,
    *,
    columns: str | Iterable[str] | None = None,
    discrete: str | Iterable[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Match a table of traits to a tree's tips.

    Parameters
    ----------
    source : path, DataFrame, Series or mapping
        A row for each species and a column for each trait. The names may be in the index or in
        any column. Other species are ignored, and tips that it lacks have missing values.
    tree : dendropy.Tree, skbio.TreeNode or path
    columns : str or list of str, optional
        The traits to keep; by default all.
    discrete : str or list of str
        Columns whose numbers are codes of states. Text, categorical columns and those with just
        two values are discrete anyway.
    sheet, encoding : str, optional
        The worksheet of a workbook, and the encoding of text that is not UTF-8.

    Returns
    -------
    pandas.DataFrame
        By tip. Continuous traits are floats and discrete ones categorical.

    Examples
    --------
    >>> traits = dd.read_traits({"SP1": 2.5, "sp2": 4, "sp3": 3, "sp0": 9}, dd.datasets.load_tree())
    >>> traits["value"].dropna().sort_index().to_dict()
    {'sp1': 2.5, 'sp2': 4.0, 'sp3': 3.0}
    """
    tips = as_flat(tree).tip_labels
    traits = trait_columns(source, tips, columns, discrete, sheet, encoding)
    return pd.DataFrame(traits, pd.Index(tips, name="tip"))


def _ready_columns(source: TipTableGiven, tips: Sequence[str]) -> TraitColumns | None:
    """Measurements of exactly the tips need no reading, which takes as long as a small test."""
    if not isinstance(source, pd.Series | pd.DataFrame) or len(source) != len(tips):
        return None
    if source.index.dtype.kind != "O":
        return None
    row_of = {name: row for row, name in enumerate(source.index.tolist())}
    if row_of.keys() != set(tips) or len(row_of) != len(tips):
        return None
    rows = [row_of[tip] for tip in tips]
    ready: TraitColumns = {}
    for name, column in [(source.name, source)] if source.ndim == 1 else source.items():
        name = "value" if name is None and source.ndim == 1 else str(name)
        if column.dtype != np.float64 or not name or name in ready or name.startswith("Unnamed: "):
            return None
        ready[name] = values = column.to_numpy()[rows]
        if np.isinf(values).any() or _has_two_values(values):
            return None
    return ready


def _has_two_values(values: np.ndarray) -> bool:
    return len(np.unique(values[~np.isnan(values)])) == 2


def trait_columns(
    source: TipTableGiven,
    tips: Sequence[str],
    columns: str | Iterable[str] | None = None,
    discrete: str | Iterable[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> TraitColumns:
    """The columns of `read_traits`."""
    discrete = _listed(discrete)
    is_plain = not discrete and columns is None and sheet is None and encoding is None
    if is_plain and (ready := _ready_columns(source, tips)):
        return ready
    return match_traits(source, tips, TIPS, columns, discrete, sheet, encoding)[0]


def match_traits(
    source: TipTableGiven,
    tips: Sequence[str],
    whose: str,
    columns: str | Iterable[str] | None = None,
    discrete: str | Iterable[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> tuple[TraitColumns, list[str]]:
    """As `trait_columns` for any names, which messages call `whose`; and the table's others."""
    table = read_tip_table(source, tips, sheet, encoding, whose)
    coded = {table.heading("discrete", name) for name in _listed(discrete)}
    frame = source.to_frame(*table.columns) if isinstance(source, pd.Series) else source
    orders = {}
    if isinstance(frame, pd.DataFrame):
        kinds = zip(map(str, frame.columns), frame.dtypes, strict=True)
        orders = {name: kind.categories for name, kind in kinds if kind == "category"}
    wanted = table.columns if columns is None else _listed(columns)
    traits: TraitColumns = {}
    for name in (table.heading("columns", name) for name in wanted):
        if name not in coded and name not in orders and table.is_numeric(name):
            try:
                traits[name] = values = table.numbers(name)
            except NotNumbers as error:
                raise InputError(f"{error} If these are states, pass discrete={name!r}.") from None
            if not _has_two_values(values):
                continue
        traits[name] = states = table.states(name)
        # The order of categories says which of two states is the baseline.
        order = [str(state) for state in orders.get(name, ()) if str(state) in states.categories]
        if len(order) == len(states.categories):
            traits[name] = states.reorder_categories(order)
    return traits, table.unmatched
