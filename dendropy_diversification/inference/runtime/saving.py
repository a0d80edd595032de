"""A fitted estimator as a netCDF file that ArviZ opens.

The group ``posterior`` holds the draws, ``constant_data`` the arrays that were fitted, and the
root's attributes the format version and, as JSON, the settings, the seed and the other results.
"""

import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import dendropy_diversification
from dendropy_diversification.errors import InputError, name_some, suggests_keywords
from dendropy_diversification.inference.runtime.checkpoints import replacing

FORMAT_VERSION = 2
_LIBRARY = "dendropy-diversification"
_ESTIMATORS = ("ClaDSEstimator", "FBDRangeEstimator")
_CHUNK_VALUES = 2**18  # HDF5's own choice is smaller, and compresses a tenth worse


class SavedFit(NamedTuple):
    """All that a fitted estimator is made from. `settings` and `results` hold JSON values."""

    estimator: str
    settings: dict[str, Any]
    data: dict[str, np.ndarray]
    posterior: xr.Dataset
    results: dict[str, Any]


def _encoding(shape: tuple[int, ...]) -> dict[str, object]:
    """Lossless compression. With checksums, a damaged file cannot load as other numbers."""
    chunk: list[int] = []
    for size in reversed(shape):
        n_pieces = math.ceil(size * math.prod(chunk) / _CHUNK_VALUES)
        chunk.insert(0, math.ceil(size / n_pieces))
    filters = {"shuffle": True, "zlib": True, "complevel": 1, "fletcher32": True}
    return filters | {"chunksizes": tuple(chunk)}


def write_fit(fit: SavedFit, path: str | os.PathLike[str]) -> None:
    attributes = {
        "inference_library": _LIBRARY,
        "inference_library_version": dendropy_diversification.__version__,
        "format_version": FORMAT_VERSION,
        "estimator": fit.estimator,
        "settings": json.dumps(fit.settings),
        "results": json.dumps(fit.results),
    }
    data = {
        name: ([f"{name}_dim_{axis}" for axis in range(values.ndim)], values)
        for name, values in fit.data.items()
    }
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "posterior": fit.posterior,
        "constant_data": xr.Dataset(data),
    }
    encoding = {
        f"/{group}": {
            name: _encoding(values.shape)
            for name, values in groups[group].data_vars.items()
            if values.ndim and values.size and values.dtype.kind not in "OU"  # text takes no filter
        }
        for group in ("posterior", "constant_data")
    }
    contents = xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf", encoding=encoding)
    # Through a Python file, a full disk is an ordinary OSError rather than a failure inside HDF5.
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(contents)


def read_fit(path: str | os.PathLike[str]) -> tuple[SavedFit, int]:
    """The file's contents as they stand, and its format."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort") as file:
            _check_origin(path, file.attrs)
            saved = file.load()
        posterior = saved["posterior"].to_dataset().drop_encoding()
        labels = {name: axis for name, axis in posterior.coords.items() if axis.dtype.kind == "U"}
        fit = SavedFit(
            saved.attrs["estimator"],
            json.loads(saved.attrs["settings"]),
            {str(name): array.values for name, array in saved["constant_data"].data_vars.items()},
            posterior.assign_coords({name: axis.astype(object) for name, axis in labels.items()}),
            json.loads(saved.attrs["results"]),
        )
        return fit, int(saved.attrs["format_version"])
    except (InputError, PermissionError):
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole netCDF file: it is truncated, damaged or of another kind. "
            "Give a file written by an estimator's save()."
        ) from error


def _check_origin(path: Path, attributes: dict[Any, Any]) -> None:
    if attributes.get("inference_library") != _LIBRARY or "format_version" not in attributes:
        raise InputError(f"{path} is a netCDF file, but not one written by an estimator's save().")
    if attributes["format_version"] > FORMAT_VERSION or attributes["estimator"] not in _ESTIMATORS:
        raise InputError(
            f"{path} was saved by a newer release ({attributes['inference_library_version']}) in "
            f"format {attributes['format_version']}. Upgrade {_LIBRARY} to open it."
        )


@suggests_keywords
def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by an estimator's ``save``, and return the fitted estimator.

    Examples
    --------
    >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
    >>> fit.save("fit.nc")
    >>> dd.load("fit.nc").tip_rates().equals(fit.tip_rates())
    True
    """
    fit, format_version = read_fit(path)
    estimator = getattr(dendropy_diversification, fit.estimator)
    if unknown := fit.settings.keys() - estimator().get_params().keys():
        raise InputError(
            f"{path} was saved by a newer release, with the setting {name_some(sorted(unknown))}. "
            f"Upgrade {_LIBRARY} to open it."
        )
    return estimator._from_saved(estimator._upgrade(fit) if format_version == 1 else fit)
