"""Annotations as plain values: from tree objects, and to and from ``[&name=value]`` comments."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_PIECE = re.compile(r'"[^"]*"|[{},=]|[^{},="]+|"')
_MAX_NESTING = 8
# Where `write_nexus` puts a tree's name or a clade's label that other readers would misread.
TREE_NAME, NODE_LABEL = "_tree_name", "_node_label"
# What Nexus readers take for structure even between quotes is percent-encoded. So is the first
# letter of "translate", on which ape looks for a table, and any "%" that would read as a code.
_IN_VALUE = r"""[\[\]{}(),;:="'&\\\x00-\x1f\x7f]|%(?=[0-7][0-9A-F])|(?i:t(?=ranslate))"""
_UNSAFE_IN_VALUE = re.compile(_IN_VALUE)
_UNSAFE_IN_NAME = re.compile(_IN_VALUE + "| ")
_CODE = re.compile(r"%([0-7][0-9A-F])")
# treeio makes text of every number on a node that has a text value, unless a comma with nothing
# after it follows that value. Other readers take this for one more annotation, comma and all.
_AFTER_TEXT = '",_text"=1'
_TREE_NODE_FIELDS = {"name", "length", "parent", "children", "id"}
_OUR_FIELDS = {"annotations", "tree_annotations", "tree_name"}


def plain(value: object) -> Any:
    """Return `value` with NumPy's types and tuples turned into Python's numbers and lists."""
    if type(value) in (float, str, int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def _is_numeric(value: Any) -> bool:
    """Whether it is a plain number or interval. Most are, and they need no conversion."""
    if type(value) is list:
        return len(value) == 2 and type(value[0]) is type(value[1]) is float
    return type(value) is float or type(value) is int


def dendropy_annotations(*owners: object) -> dict[str, Any]:
    """Merge the annotations of DendroPy objects; later owners win."""
    found = {}
    for owner in owners:
        # The public property would attach an empty set to the caller's tree.
        for annotation in getattr(owner, "_annotations", ()):
            value = annotation.value
            found[str(annotation.name)] = value if _is_numeric(value) else _typed(plain(value))
    if found:
        found.pop(_AFTER_TEXT.partition("=")[0], None)
    return found


class Text(str):
    """Text that was quoted in its file, and so stays text even if it looks like a number."""

    __slots__ = ()


def _typed(value: object) -> object:
    """DendroPy reads every number in a comment as text."""
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return _number_or_text(value) if type(value) is str else value


def as_text(value: object) -> object:
    """Mark text that looks like a number, so that it stays text on a DendroPy tree."""
    if isinstance(value, list):
        return [item if type(item) is float else as_text(item) for item in value]
    return Text(value) if type(value) is str and _NUMBER.fullmatch(value) else value


def skbio_annotations(node: object) -> dict[str, Any]:
    """A TreeNode's `annotations`, and the attributes that its user has added."""
    found = {
        name: plain(value)
        for name, value in vars(node).items()
        if name not in _TREE_NODE_FIELDS
        and name not in _OUR_FIELDS
        and not name.startswith("_")
        and value is not None
    }
    return found | {name: plain(value) for name, value in getattr(node, "annotations", {}).items()}


def _number_or_text(text: str) -> float | str:
    if len(text) > 400 or not _NUMBER.fullmatch(text):
        return text
    digits = text.lstrip("+-")
    if not digits.isdigit():
        return float(text)
    # Leading zeros mark a code, such as a specimen's number.
    return text if digits != "0" and digits[0] == "0" else int(text)


def _decode(text: str) -> str:
    return _CODE.sub(lambda code: chr(int(code[1], 16)), text) if "%" in text else text


def _scalar(text: str) -> float | str:
    if len(text) > 1 and text[0] == text[-1] == '"':
        return _decode(text[1:-1])
    if text in ("true", "false"):
        return text == "true"
    return _number_or_text(text)


def parse_comments(comments: Iterable[str]) -> dict[str, Any]:
    """Read ``&name=value,name={a,b}`` and ``&&NHX:name=value`` comments; skip all others."""
    found: dict[str, Any] = {}
    for comment in comments:
        comment = comment.lstrip()
        if comment.startswith("&&NHX"):
            pairs = (pair.partition("=") for pair in comment.split(":")[1:])
            found.update((name, _scalar(value)) for name, _, value in pairs)
        elif comment.startswith("&") and "=" in comment:
            found.update(_parse_pairs(comment[1:].replace(f",{_AFTER_TEXT}", "")))
    return found


def _parse_pairs(comment: str) -> dict[str, Any]:
    # DendroPy's own reading of comments splits quoted text at commas and loses the next name.
    found: dict[str, Any] = {}
    name, text = None, ""
    open_lists: list[list[Any]] = [[]]
    for piece in [*_PIECE.findall(comment), ","]:
        if piece == "=" and name is None:
            name, text = _decode(text.strip().strip('"')), ""
        elif piece == "{" and name is not None and len(open_lists) < _MAX_NESTING:
            open_lists[-1].append([])
            open_lists.append(open_lists[-1][-1])
        elif piece == "," or (piece == "}" and len(open_lists) > 1):
            if text.strip():
                open_lists[-1].append(_scalar(text.strip()))
            text = ""
            if piece == "}":
                open_lists.pop()
            elif len(open_lists) == 1:
                values = open_lists[0]
                if values and name is None:
                    found[str(values[0])] = True
                elif values and name:
                    found[name] = values[0]
                name, open_lists = None, [[]]
        else:
            text += piece
    return found


def _encode(text: str, unsafe: re.Pattern[str]) -> str:
    return unsafe.sub(lambda character: f"%{ord(character[0]):02X}", text)


@lru_cache(maxsize=1024)
def _encode_name(name: str) -> str:
    return _encode(name, _UNSAFE_IN_NAME)


def _format_value(value: object) -> str | None:
    if isinstance(value, float):
        # One "nan" makes treeio read whole columns as text.
        return repr(float(value)) if math.isfinite(value) else None
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, list):
        items = [text for item in value if (text := _format_value(item)) is not None]
        return "{" + ",".join(items) + "}" if items and len(items) == len(value) else None
    return None if value is None else f'"{_encode(str(value), _UNSAFE_IN_VALUE)}"'


def is_text(value: object) -> bool:
    """Whether a value is written as one word or phrase, rather than as numbers or a list."""
    if type(value) is float or (type(value) is list and len(value) != 1):
        return False
    if isinstance(value := plain(value), list):
        return len(value) == 1 and is_text(value[0])
    return isinstance(value, bool) or not isinstance(value, int | float | None)


def format_comment(values: Mapping[str, Any], *, beside_numbers: bool = False) -> str:
    """Write annotations as one comment, leaving out values that are absent or not finite."""
    pairs = []
    for name, value in values.items():
        if not _is_numeric(value):
            text = _format_value(plain(value))
            if text and beside_numbers and is_text(value):
                text += f",{_AFTER_TEXT}"
        elif "n" in (text := repr(value)):  # nan or inf
            continue
        elif type(value) is list:
            text = "{" + text[1:-1].replace(" ", "") + "}"
        if name and text:
            pairs.append(f"{_encode_name(name)}={text}")
    return f"[&{','.join(pairs)}]" if pairs else ""
