"""Python's cycle collector, which is slow while many lasting objects are being made."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """It would take most of the time spent making linked nodes, or rows of text."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """What libraries make as they load will last, so it skips the two searches of the young."""
    n_modules = len(sys.modules)
    with collector_paused():
        yield
        # Thawing puts all in the oldest generation, but would undo a freeze of the caller's.
        if len(sys.modules) > n_modules and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
