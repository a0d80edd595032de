import pytest

import dendropy_diversification as dd


@pytest.fixture
def read(tmp_path):
    """Read a table given as text, with ' / ' between its lines."""

    def read(text, **options):
        path = tmp_path / "fossils.csv"
        path.write_text(text.replace(" / ", "\n"), encoding="utf-8")
        return dd.read_fossils(path, **options)

    return read


def rows(record):
    """Each row as (taxon, max_age, min_age)."""
    return list(record.occurrences[["taxon", "max_age", "min_age"]].itertuples(False, None))


def living(record):
    return set(record.occurrences.query("extant")["taxon"])


def noted(record, words):
    return any(words in note for note in record.notes)
