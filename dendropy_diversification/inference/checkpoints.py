"""The state of a run in progress, in one file that is replaced atomically."""

import hashlib
import json
import os
import time
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dendropy_diversification import __version__
from dendropy_diversification.errors import InputError

State = dict[str, np.ndarray]

CHECKPOINT_FORMAT = 1
_SHORTEST_PAUSE = 2.0  # seconds between writes
_PAUSE_PER_WRITE = 30  # times the last write's duration, which keeps writing under 5% of a run


class CheckpointError(InputError):
    """A file that this run cannot resume from."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"The checkpoint {self.args[0]} {self.cause}. It was left as it is. "
            "Name another file, or remove this one to start afresh."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def nest(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """Put a state under a prefix, to join it with others."""
    return {f"{prefix}.{name}": values for name, values in state.items()}


def unnest(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """The part of a state that `nest` put under a prefix."""
    start = f"{prefix}."
    return {name[len(start) :]: values for name, values in state.items() if name.startswith(start)}


def digest(data: Mapping[str, np.ndarray]) -> str:
    """A fingerprint of named arrays."""
    fingerprint = hashlib.sha256()
    for name in sorted(data):
        fingerprint.update(f"{name} {data[name].shape}".encode())
        fingerprint.update(data[name].tobytes())
    return fingerprint.hexdigest()


class Checkpoint:
    """A checkpoint file, bound to the data and settings in `identity`."""

    def __init__(self, path: str | os.PathLike[str], identity: Mapping[str, object]) -> None:
        self.path = Path(path)
        self._identity = json.loads(json.dumps(identity))
        self._next_write = 0.0
        self._has_warned = False
        if not os.access(self.path.parent, os.W_OK) or self.path.is_dir():
            raise InputError(f"checkpoint={str(path)!r} must name a file in a writable folder.")

    def read(self, seed: int | None) -> tuple[int, State] | None:
        """The seed and state on file, if any. A `seed` that is given must be the file's."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                state = dict(archive)
            header = json.loads(state.pop("header").tobytes())
            version, identity, saved_seed = header["format"], header["identity"], header["seed"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise CheckpointError(self.path, "is damaged or is not a checkpoint") from error
        if version > CHECKPOINT_FORMAT:
            raise CheckpointError(
                self.path, f"was written by a newer release ({header['version']})"
            )
        changed = [name for name, value in self._identity.items() if identity.get(name) != value]
        if seed is not None and seed != saved_seed:
            changed.append("random_state")
        if changed:
            raise CheckpointError(
                self.path, f"belongs to a run that differs in: {', '.join(changed)}"
            )
        return saved_seed, state

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_write

    def write(self, seed: int, state: State) -> None:
        """Replace the file. If the disk refuses, the last file stays and the run goes on."""
        started = time.monotonic()
        header = {
            "format": CHECKPOINT_FORMAT,
            "version": __version__,
            "identity": self._identity,
            "seed": seed,
        }
        arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **state}
        try:
            with replacing(self.path) as scratch, scratch.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                message = f"Could not write the checkpoint {self.path}: {error}. Sampling goes on."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        now = time.monotonic()
        self._next_write = now + max(_SHORTEST_PAUSE, _PAUSE_PER_WRITE * (now - started))
