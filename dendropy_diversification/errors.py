"""The package's error and warning, and helpers that word them."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """The data or a setting cannot be used. The message gives the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """A run stopped before its draws could be trusted."""


def name_some(items: Iterable[object], most: int = 8) -> str:
    """List the first few items and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a misspelt option rather than fall back on another."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")


def check_number(name: str, value: object, *, minimum: float = 0, strict: bool = False) -> float:
    """Return a finite number that is at least `minimum`, or above it if `strict`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if minimum <= number < float("inf") and not (strict and number == minimum):
            return number
    rule = "above" if strict else "of at least"
    raise InputError(f"{name}={value!r} must be a finite number {rule} {minimum:g}.")


def check_count(name: str, value: object, *, minimum: int = 1) -> int:
    """Return a whole number that is at least `minimum`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum:
        return int(value)
    raise InputError(f"{name}={value!r} must be a whole number of at least {minimum}.")
