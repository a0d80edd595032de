"""What the rates may depend on: curves through time, rival clades, diversity, traits and age."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dendropy_diversification.io.curves import Curve

EFFECT_SD = 0.5  # of the normal prior on a log rate's change per sd of a predictor
LIFETIME_SHAPE_SD = 0.5  # of the normal prior on the log of the Weibull shape
DIVERSITY = "diversity"


class Rival(NamedTuple):
    """Another clade's log(1 + number of lineages), as draws by `ages`, which descend."""

    ages: np.ndarray
    log_diversity: np.ndarray


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """The terms that a fit adds to the skyline.

    `traits` has a row for each of the model's taxa, a column for each of `trait_names`, and NaN
    where a value is missing. A discrete trait has a column of 0 and 1 for each state but its
    commonest.
    """

    curves: dict[str, Curve] = field(default_factory=dict)
    rivals: dict[str, Rival] = field(default_factory=dict)
    diversity_dependence: bool = False
    trait_names: list[str] = field(default_factory=list)
    traits: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    age_dependence: bool = False

    @property
    def predictors(self) -> list[str]:
        own = [DIVERSITY] if self.diversity_dependence else []
        return [*self.curves, *self.rivals, *own, *self.trait_names]

    def __bool__(self) -> bool:
        return self.age_dependence or bool(self.predictors)
