"""Pieces of HTML. Each function takes plain text, and escapes it."""

import math
from collections.abc import Iterable, Mapping
from html import escape
from numbers import Integral, Real

import numpy as np
import pandas as pd

MOST_ROWS = 1000
_MOST_OPEN_ROWS = 25
_INTERVAL = "{} ({}\xa0to\xa0{})"  # breaks only before the bracket


def element(tag: str, text: object) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def paragraph(text: str) -> str:
    return element("p", text)


def bullets(items: Iterable[str]) -> str:
    listed = "".join(element("li", item) for item in items)
    return f"<ul>{listed}</ul>" if listed else ""


def section(title: str, *parts: str) -> str:
    """`parts` are HTML already. Without any, there is no section."""
    return "\n".join([element("h2", title), *parts]) if any(parts) else ""


def banner(good: bool, headline: str, detail: str) -> str:
    """Styled in place, since a notebook has none of the report's style sheet."""
    color = "#0072B2" if good else "#D55E00"
    look = f"border-left:5px solid {color};background:{color}1F;padding:.5em .8em;margin:.6em 0"
    return f'<div style="{look}">{element("strong", headline)} {escape(detail)}</div>'


def facts(values: Mapping[str, object]) -> str:
    pairs = (element("dt", name) + element("dd", cell(value)) for name, value in values.items())
    return f"<dl>{''.join(pairs)}</dl>"


def cell(value: object, digits: int = 3) -> str:
    """A number to `digits` significant figures, but with all of its whole part."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return "–"
        return f"{number:,.0f}" if 10**digits - 1 < abs(number) < 1e12 else f"{number:.{digits}g}"
    return str(value)


def table(frame: pd.DataFrame) -> str:
    """The first `MOST_ROWS` rows, with the index as their headings."""
    head = "".join(element("th", name) for name in (frame.index.name or "", *frame.columns))
    rows = (
        element("th", cell(label)) + "".join(element("td", cell(value)) for value in values)
        for label, *values in frame.head(MOST_ROWS).itertuples()
    )
    body = "".join(f"<tr>{row}</tr>\n" for row in rows)
    kind = "table long" if len(frame) > _MOST_OPEN_ROWS else "table"
    shown = f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"
    rest = f"These are the first {MOST_ROWS:,} of {len(frame):,} rows."
    return f'<div class="{kind}">{shown}</div>' + (
        paragraph(rest) if len(frame) > MOST_ROWS else ""
    )


def folded(title: str, *parts: str) -> str:
    return f"<details>{element('summary', title)}{''.join(parts)}</details>"


def with_interval(frame: pd.DataFrame, name: str, digits: int = 3) -> list[str]:
    """A column with its ``..._low`` and ``..._high`` columns, as "0.2 (0.1 to 0.3)"."""
    rows = frame[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    return [_INTERVAL.format(*(cell(value, digits) for value in row)) for row in rows]


def with_intervals(frame: pd.DataFrame, *names: str, digits: int = 3) -> pd.DataFrame:
    """The table, with each named column joined to its bounds by `with_interval`."""
    bounds = [f"{name}_{end}" for name in names for end in ("low", "high")]
    joined = {name: with_interval(frame, name, digits) for name in names}
    return frame.assign(**joined).drop(columns=bounds)
