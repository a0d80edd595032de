"""The folder that a command writes into."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import click

from dendropy_diversification.cli.messages import Exit, stop
from dendropy_diversification.errors import name_some
from dendropy_diversification.inference.runtime.locks import InUse, exclusive

Writers = Mapping[str, Callable[[Path], object]]
Outcome = TypeVar("Outcome")


class Folder:
    """A writable folder in which the files in `names` may be made or replaced."""

    def __init__(self, path: Path, names: Collection[str], overwrite: bool) -> None:
        self.path = path.expanduser()
        self._names = names
        self._overwrite = overwrite
        with self._writing():
            self._refuse_to_replace()
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim()
            with tempfile.TemporaryFile(dir=self.path, buffering=0) as probe:
                probe.write(bytes(4096))

    def _claim(self) -> None:
        """Keep other runs out until the command ends."""
        refusal = f"Another run is writing to {self.path}. Wait for it, or name another --out."
        try:
            click.get_current_context().with_resource(exclusive(self.path / ".lock", refusal))
        except InUse as error:
            stop(Exit.CANNOT_WRITE, f"Error: {error}")

    def resuming(self, fit: Callable[[Path], Outcome], name: str = "checkpoint") -> Outcome:
        """Call `fit` with a checkpoint. With --overwrite, that of another run is set aside."""
        from dendropy_diversification.inference.runtime.checkpoints import CheckpointError

        checkpoint = self.path / name
        if checkpoint.exists():
            click.echo(f"Found {checkpoint}.", err=True)
        try:
            return fit(checkpoint)
        except CheckpointError as error:
            if not self._overwrite:
                stop(
                    Exit.CANNOT_WRITE,
                    f"Error: The checkpoint {checkpoint} {error.cause}. Name another --out, or "
                    "add --overwrite to set it aside and start afresh.",
                )
            places = (self.path / f"{name}.old{number}" for number in count(1))
            with self._writing():
                aside = checkpoint.rename(next(place for place in places if not place.exists()))
            click.echo(f"It {error.cause}, and is now {aside.name}. Starting afresh.", err=True)
        return fit(checkpoint)

    def write(self, writers: Writers) -> None:
        """Write each file whole, in order. No file of an earlier run stays beside them."""
        from dendropy_diversification.inference.runtime.checkpoints import replacing

        unwritten = dict(writers)
        try:
            with self._writing():
                self._refuse_to_replace()  # the user may have put a file there meanwhile
                for position, (name, write) in enumerate(writers.items()):
                    with replacing(self.path / name) as scratch:
                        write(scratch)
                    del unwritten[name]
                    if position == 0:
                        for stale in set(self._names) - {name}:
                            (self.path / stale).unlink(missing_ok=True)
        except click.exceptions.Exit:
            _rescue({name: save for name, save in unwritten.items() if name.endswith(".nc")})
            raise
        click.echo(f"Wrote to {self.path}: {', '.join(writers)}")

    def _refuse_to_replace(self) -> None:
        existing = [self.path / name for name in self._names if (self.path / name).exists()]
        inputs = list(_files_in(click.get_current_context().params))
        for path in existing:
            if path.is_dir() or any(map(path.samefile, inputs)):
                what = "a folder" if path.is_dir() else "an input"
                stop(Exit.CANNOT_WRITE, f"Error: {path} is {what}. Name another --out.")
        if existing and not self._overwrite:
            stop(
                Exit.CANNOT_WRITE,
                f"Error: {self.path} already holds {name_some(path.name for path in existing)}. "
                "Name another --out, or add --overwrite to replace them; a run with the same data "
                "and settings then goes on from its checkpoint.",
            )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            stop(Exit.CANNOT_WRITE, f"Error: Cannot write to {self.path}: {error}.")


def _files_in(given: object) -> Iterator[Path]:
    """Options such as --covariate hold their files in lists and by name."""
    if isinstance(given, Path) and given.expanduser().is_file():
        yield given.expanduser()
    elif isinstance(given, dict | list):
        for each in given.values() if isinstance(given, dict) else given:
            yield from _files_in(each)


def _rescue(fits: Writers) -> None:
    """A disk that refuses the results may have refused the checkpoints too. Try another."""
    for name, save in fits.items():
        with suppress(OSError):
            path = Path(tempfile.mkdtemp(prefix="dendropy-diversification-")) / name
            save(path)
            click.echo(f"The fit was saved as {path} instead; dd.load opens it.", err=True)


def table_writers(tables: Mapping[str, Any]) -> Writers:
    from dendropy_diversification.io.tables import write_table

    return {name: partial(write_table, table) for name, table in tables.items()}
