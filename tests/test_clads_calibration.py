"""A small, seeded run of benchmarks/clads_calibration.py."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.clads_calibration import ENGINES, FURTHER, QUANTITIES, Study, replicate
from benchmarks.ranks import is_calibrated, rank_table

N_REPLICATES = 24


def ranks_of(study, n_replicates=N_REPLICATES):
    rows = [replicate(study, index, min_ess=30, max_rhat=1.2) for index in range(n_replicates)]
    return pd.DataFrame(rows)


@pytest.mark.parametrize("method", ENGINES)
def test_true_values_rank_uniformly(method):
    rows = ranks_of(ENGINES[method])
    table = rank_table(rows[QUANTITIES])
    assert not any(rows["problems"])
    assert np.all(table["replicates"] == N_REPLICATES)
    assert is_calibrated(table), table


def test_a_particle_that_strays_to_a_tiny_sigma_does_not_end_the_fit():
    assert replicate(FURTHER["quadrature, near critical"], 101)["problems"] == ""


def test_a_wrong_sampling_fraction_is_caught():
    rows = ranks_of(Study("quadrature", fraction=0.2), 15)
    assert not is_calibrated(rank_table(rows[QUANTITIES]))
