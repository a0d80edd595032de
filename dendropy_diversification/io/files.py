"""Reading a user's file, plain or compressed, within a size limit."""

import codecs
import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import webencodings
from xopen import xopen

from dendropy_diversification.errors import InputError

FilePath = str | os.PathLike[str]

MAX_BYTES = 2**30
"""The largest file that is read, measured after decompression."""

ENCODING_REMEDY = (
    "Save it as UTF-8 (in Excel, 'CSV UTF-8'), or name its encoding, such as encoding='cp1252' "
    "for Windows in Western Europe and the Americas."
)
_CHUNK_BYTES = 2**22


def check_size(path: FilePath, n_bytes: int) -> None:
    """Refuse a file whose contents are larger than `MAX_BYTES`."""
    if n_bytes > MAX_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {MAX_BYTES / 2**20:,.0f} MiB, counted after "
            "decompression. Keep fewer trees, rows or columns in it."
        )


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with xopen(path, "rb", threads=0) as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if {"meta.xml", "occurrence.txt"} <= set(names):  # a Darwin Core Archive
            names = ["occurrence.txt"]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it and name one of them.")
        with archive.open(names[0]) as member:
            yield member


def read_bytes(path: FilePath) -> bytes:
    """Return the contents of a plain, gzip, bzip2, xz, Zstandard or one-file zip file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not a {type(path).__name__}.")
    try:
        file = Path(path).expanduser()
        if not file.is_file():
            cause = "is not a regular file" if file.exists() else "does not exist"
            raise InputError(f"{path} {cause}. Check the path; the working folder is {Path.cwd()}.")
        check_size(path, file.stat().st_size)
        # Measuring first means that refusing a file takes no memory.
        with _open(file) as stream:
            n_bytes = 0
            while chunk := stream.read(_CHUNK_BYTES):
                n_bytes += len(chunk)
                check_size(path, n_bytes)
        with _open(file) as stream:
            return stream.read()
    except InputError:
        raise
    except Exception as error:  # Each decompressor has its own exception for damaged data.
        raise InputError(
            f"{path} cannot be read: {error}. Check that it is complete and that you may read it."
        ) from error


def read_text(path: FilePath, *, encoding: str | None = None, errors: str = "strict") -> str:
    """Return the text of a plain or compressed file, with every line ending in a line feed.

    Parameters
    ----------
    path
        The file. It may hold up to `MAX_BYTES` after decompression.
    encoding
        Used where the file has no byte-order mark; UTF-8 by default. An encoding is never
        guessed, since a wrong guess would change names without a sign.
    errors
        As for `bytes.decode`.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large, binary or in another encoding.
    """
    try:
        codec = codecs.lookup(encoding or "utf-8")
    except (LookupError, TypeError):
        raise InputError(f"encoding={encoding!r} is unknown. Try 'utf-8' or 'cp1252'.") from None
    data = read_bytes(path)
    try:
        text, _ = webencodings.decode(data, webencodings.Encoding(codec.name, codec), errors)
    except UnicodeDecodeError as error:
        if b"\0" in data:
            raise _not_text(path) from None
        line = len(data[: error.start + 1].splitlines())
        raise InputError(
            f"{path} is not {codec.name} text: see line {line}. {ENCODING_REMEDY}"
        ) from None
    if "\0" in text:
        raise _not_text(path)
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def _not_text(path: FilePath) -> InputError:
    return InputError(
        f"{path} is a binary file, or text in an unmarked UTF-16 or UTF-32 encoding. "
        "Export it as UTF-8 text from the program that made it."
    )
