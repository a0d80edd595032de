"""The cycle collector around the package's lazy imports."""

import gc
import sys

import pytest

from dendropy_diversification.collector import importing


@pytest.fixture
def import_anew(monkeypatch):
    """Import a module under `importing`, and return a list that was made meanwhile."""

    def load():
        with importing():
            monkeypatch.setitem(sys.modules, "newly_imported", sys)
            return []

    gc.unfreeze()
    yield load
    gc.unfreeze()


def test_what_an_import_makes_is_old_at_once_but_can_still_be_collected(import_anew):
    made = import_anew()
    assert any(each is made for each in gc.get_objects(generation=2))
    assert gc.isenabled()


def test_an_import_does_not_undo_the_callers_freeze(import_anew):
    frozen = []
    gc.freeze()
    import_anew()
    assert not any(each is frozen for each in gc.get_objects())
