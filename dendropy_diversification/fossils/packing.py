"""Tables of numbers and text as the flat numeric arrays in which a fit saves its data."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dendropy_diversification.errors import InputError, name_some


def pack_json(value: object) -> np.ndarray:
    """Return the bytes of a value's JSON."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8).copy()


def unpack_json(array: np.ndarray) -> Any:
    """Undo `pack_json`."""
    return json.loads(np.asarray(array, np.uint8).tobytes())


def storable(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with numbered rows, and each column as NumPy's numbers, bools or text."""
    names = pd.Index([str(name) for name in frame.columns], dtype=object)
    if names.has_duplicates:
        raise InputError(f"More than one column is named {name_some(names[names.duplicated()])}.")
    frame = frame.set_axis(list(names), axis=1).reset_index(drop=True)
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            if dtype != np.dtype(object) or not _is_text(frame[name].to_numpy()):
                frame[name] = frame[name].astype(object).map(str, na_action="ignore").astype(object)
        elif not isinstance(dtype, np.dtype):
            frame[name] = frame[name].to_numpy(float, na_value=np.nan)
    return frame


def _is_text(values: np.ndarray) -> bool:
    return pd.api.types.infer_dtype(values) == "string"


def pack(name: str, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return a `storable` table as two arrays whose names start with `name`; none if empty."""
    if frame.empty:
        return {}
    codes = np.empty(frame.shape[::-1], np.int32)
    columns = []
    for at, (heading, values) in enumerate(frame.items()):
        codes[at], distinct = pd.factorize(values)
        columns.append((heading, str(values.dtype), distinct.tolist()))
    return {name: codes.ravel(), f"{name}_text": pack_json(columns)}


def unpack(name: str, arrays: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Undo `pack`."""
    columns = unpack_json(arrays[f"{name}_text"])
    codes = np.asarray(arrays[name]).reshape(len(columns), -1)
    series = {
        # A missing value has the code -1.
        heading: pd.Series(np.array([*distinct, np.nan], object)[at], dtype=object).astype(dtype)
        for (heading, dtype, distinct), at in zip(columns, codes, strict=True)
    }
    return pd.DataFrame(series, copy=False)
