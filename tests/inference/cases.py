"""Fits that take a fraction of a second, one for each kind of sampler."""

from functools import cache
from typing import Any, NamedTuple

import dendropy
import pandas as pd
import scipy.stats

import dendropy_diversification as dd

BINARY = "(((a:1,b:1):2,(c:2.5,d:2.5):0.5):2,((e:0.5,f:0.5):3,(g:1.5,'h é':1.5):2):1.5);"
POLYTOMY = "((a:1,b:1,c:1):2,(d:2.5,e:2.5):0.5);"
QUICK = {"min_ess": 40, "max_rhat": 1.2, "n_chains": 2, "n_jobs": 1, "random_state": 1}


def tree(newick=BINARY):
    return dendropy.Tree.get(data=newick, schema="newick", rooting="force-rooted")


def fossils():
    ages = {"a": (9, 7, 6), "b": (8, 4), "c": (5, 3, 1), "d": (6,), "é": (3, 2), "f": (2,)}
    rows = [(taxon, age - 0.5, age + 0.5) for taxon, found in ages.items() for age in found]
    return pd.DataFrame(rows, columns=["taxon", "min_age", "max_age"])


class Case(NamedTuple):
    kind: type
    settings: dict
    data: Any

    def estimator(self, **changes):
        return self.kind(**QUICK | self.settings | changes)

    def fit(self, **changes):
        return self.estimator(**changes).fit(self.data)


_PRIOR = dd.ClaDSPrior(sigma2=scipy.stats.lognorm(0.3, scale=0.05), epsilon=0.2)
_CLADS = {"prior": _PRIOR, "n_time_slices": 4}
CASES = {
    "quadrature": Case(dd.ClaDSEstimator, _CLADS | {"method": "quadrature"}, tree()),
    "quadrature, polytomy": Case(
        dd.ClaDSEstimator, _CLADS | {"method": "quadrature"}, tree(POLYTOMY)
    ),
    "augmentation": Case(dd.ClaDSEstimator, _CLADS | {"method": "augmentation"}, tree()),
    "augmentation, polytomy": Case(
        dd.ClaDSEstimator, _CLADS | {"method": "augmentation"}, tree(POLYTOMY)
    ),
    "ranges": Case(dd.FBDRangeEstimator, {"intervals": [5.0], "method": "augmentation"}, fossils()),
}
SET = Case(dd.ClaDSEstimator, _CLADS | {"method": "augmentation"}, [tree()] * 3)
ONE_OF_EACH = ("quadrature", "augmentation", "ranges")


@cache
def reference(name):
    """The uninterrupted fit."""
    return CASES[name].fit()


def assert_same_fit(ours, theirs):
    assert ours.posterior_.identical(theirs.posterior_)
    assert (ours.problems_, ours.notes_) == (theirs.problems_, theirs.notes_)
    assert repr(ours.info_) == repr(theirs.info_)
