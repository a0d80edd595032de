"""Trees, quick fits and Monte Carlo comparisons for the ClaDS tests."""

import ctypes
import sys
from contextlib import contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES

import dendropy
import numpy as np
import pytest

import dendropy_diversification as dd
from dendropy_diversification.clads.quadrature.grids import GridPlanner

# Standard errors. Among the thousand or so comparisons made, chance passes it under once in 1,000.
Z = 5

THREE_TIPS = "(A:4,(B:1.5,C:1.5):2.5);"
THREE_TIP_MODEL = dict(lambda0=0.4, sigma=0.5, alpha=0.8, epsilon=0.4, sampling_fraction=0.6)  # noqa: C408
THREE_TIP_LOG_LIKELIHOOD = -4.5267  # unconditioned; forward simulation gives -4.5265
SIX_TIPS = "(((A:0.3,B:0.3):1.1,C:1.4):1.6,((D:0.9,E:0.9):0.2,F:1.1):1.9);"
# A quick radiation, A to H, beside four species on long branches.
TWELVE_TIPS = (
    "(((((A:0.21,B:0.21):0.32,(C:0.37,D:0.37):0.16):0.38,((E:0.13,F:0.13):0.49,"
    "(G:0.44,H:0.44):0.18):0.29):2.2,I:3.11):1.92,((J:2.3,K:2.3):1.6,L:3.9):1.13);"
)
QUICK = {"min_ess": 40, "max_rhat": 1.5}


def newick(text):
    return dendropy.Tree.get(data=text, schema="newick", preserve_underscores=True)


def fit(tree, sampling_fraction=1.0, **settings):
    tree = newick(tree) if isinstance(tree, str) else tree
    estimator = dd.ClaDSEstimator(**{"random_state": 1, "n_jobs": 1} | settings)
    return estimator.fit(tree, sampling_fraction)


WAYS = ("steps", "implicit steps", "stiff steps", "propagators")


def force_crossing(monkeypatch, way):
    """Make quadrature cross every branch in one of the `WAYS`."""
    plan = GridPlanner.grid
    forced = {
        "shuns_lag": False,
        "patience": 0 if way in ("propagators", "stiff steps") else np.inf,
        "stiff_cost": 1e-9 if way == "stiff steps" else np.inf,
        "implicit_beyond": -np.inf if way == "implicit steps" else np.inf,
    }
    monkeypatch.setattr(GridPlanner, "grid", lambda *given: plan(*given) | forced)


def avx2_switches(switch="dd_use_avx2"):
    """The switch in each loaded kernel that has two copies of its loops."""
    switches = []
    for name, module in sys.modules.copy().items():
        if name.startswith(dd.__name__) and str(module.__file__).endswith(EXTENSION_SUFFIXES[-1]):
            with suppress(ValueError):
                switches.append(ctypes.c_int.in_dll(ctypes.CDLL(module.__file__), switch))
    return switches


@contextmanager
def portable_loops(without="dd_use_avx2"):
    """Run the kernels as a processor without AVX2 would, or one without AVX-512."""
    switches = avx2_switches(without)
    if not any(switch.value for switch in switches):
        pytest.skip("this processor or build lacks the wider loops")
    try:
        for switch in switches:
            switch.value = 0
        yield
    finally:
        for switch in switches:
            switch.value = 1


def independent_mean(rows):
    """The mean of independent rows, and its standard error."""
    rows = np.asarray(rows, dtype=float)
    return rows.mean(axis=0), rows.std(axis=0, ddof=1) / np.sqrt(len(rows))


def batch_mean(rows, n_batches=60):
    """The same for rows that resemble their neighbours."""
    batches = np.array_split(np.asarray(rows, dtype=float), n_batches)
    return independent_mean([batch.mean(axis=0) for batch in batches])


def posterior_mean(values):
    """The same for an array of (chain, draw, ...)."""
    values = np.asarray(values)
    return batch_mean(values.reshape(-1, *values.shape[2:]))


def assert_agree(first, second, what=""):
    """Each is a mean and its standard error."""
    z = (first[0] - second[0]) / (np.hypot(first[1], second[1]) + 1e-9)
    assert np.abs(z).max() < Z, f"{what}: {first[0]} against {second[0]}, z = {np.round(z, 1)}"
