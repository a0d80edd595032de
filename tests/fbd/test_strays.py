"""Each fossil's chance of being a stray, given a draw."""

import numpy as np
import pytest
import scipy.stats

from dendropy_diversification.fbd.quadrature.lives.stray_limit import stray_factor
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.fbd.quadrature.strays import stray_chances
from tests.fbd.helpers import record, resolve


@pytest.mark.parametrize(("death", "lived"), [(4.0, 2 / 3), (4.0001, 1)])
def test_a_last_find_is_weighed_by_the_hat_that_its_taxon_lived(death, lived):
    bins = [(k, k + 1) for k in range(10)]
    model = resolve(record(a=bins[4:8], b=bins), intervals=[4])
    draw = {
        "origination_age": [8.0, 10],
        "extinction_age": [death, 0],
        "stray_share": 0.01,
        "bin_effort": np.ones(10),
        "hat": 1.0,
    }
    draws = {name: np.asarray(value)[None, None] for name, value in draw.items()}
    own = Problem(model).bins
    share = 0.01 * stray_factor(own, draw["bin_effort"])[0]
    strays = share * 4 * 2 / 14  # a life's four finds, times the bin's part of all finds
    true = (1 - share) * 4 * np.diff(scipy.stats.beta(3, 3).cdf([0.75 * lived, lived]))[0] / lived
    chance = stray_chances(model, own, draws)[0]
    assert chance == pytest.approx(strays / (strays + true), rel=1e-2)
