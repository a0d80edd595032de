"""Seeds and independent random streams."""

from enum import IntEnum, unique
from numbers import Integral

import numpy as np

from dendropy_diversification.errors import InputError

RandomState = int | np.random.Generator | np.random.RandomState | None
_WORD = 2**64


@unique
class Stream(IntEnum):
    """What a stream is for: the first part of its key. A Markov chain's is its own index.

    Saved seeds and checkpoints rest on these numbers, so they never change.
    """

    RESOLUTION = 1000
    FIRST_GUESS = 1001
    PROPOSAL = 1002
    KNOWN_PARAMETERS = 1003
    TREE_OF_SET = 1004
    PLANNING = 1010
    EVIDENCE = 1011
    FILTER_CHECK = 1012
    CHECKS = 2**20
    RANGE_TREE = 2**21
    PRIOR = 2**21 + 1


def resolve_seed(random_state: RandomState) -> int:
    """Turn a ``random_state`` setting into one integer that reproduces the run."""
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(7), "little")
    if isinstance(random_state, Integral) and random_state >= 0:
        return int(random_state)
    raise InputError(
        f"random_state={random_state!r} must be None, a whole number from 0 or a NumPy generator."
    )


def stream(seed: int, *key: int) -> np.random.Generator:
    """The generator that `key` names under `seed`. Different keys are independent."""
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


def generator_state(rng: np.random.Generator) -> np.ndarray:
    """The position of a `stream`, as an array."""
    state = rng.bit_generator.state
    words = [*divmod(state["state"]["state"], _WORD), *divmod(state["state"]["inc"], _WORD)]
    return np.array([*words, state["has_uint32"], state["uinteger"]], dtype=np.uint64)


def restore_generator(rng: np.random.Generator, saved: np.ndarray) -> None:
    """Put a `stream` back, in place, where `generator_state` found it."""
    words = [int(word) for word in saved]
    rng.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": words[0] * _WORD + words[1], "inc": words[2] * _WORD + words[3]},
        "has_uint32": words[4],
        "uinteger": words[5],
    }
