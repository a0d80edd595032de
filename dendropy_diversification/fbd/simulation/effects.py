"""What a simulation's rates depend on: curves, effort, traits and diversity."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dendropy_diversification.errors import InputError, check_choice, check_number, name_some
from dendropy_diversification.fbd.hypotheses import DIVERSITY
from dendropy_diversification.fbd.parameters import RATES
from dendropy_diversification.inference.distributions import Distribution
from dendropy_diversification.io.curves import Curve, Source, read_curves

Effects = Mapping[str, float]


def effect_table(
    given: tuple[Effects | None, ...], curves: Collection[str], traits: Collection[str]
) -> pd.DataFrame:
    """The checked effects, with a row for each predictor and a column for each rate."""
    names = [*curves, DIVERSITY, *traits]
    if len(set(names)) < len(names):
        raise InputError(f"Covariates, traits and {DIVERSITY!r} need different names.")
    table = pd.DataFrame(0.0, names, list(RATES))
    for rate, effects in zip(RATES, given, strict=True):
        if effects is not None and not isinstance(effects, Mapping):
            raise InputError(f"{rate}_effects must map the names of predictors to numbers.")
        for name, effect in (effects or {}).items():
            check_choice(f"A name in {rate}_effects", name, names)
            called = f"{rate}_effects[{name!r}]"
            table.loc[name, rate] = check_number(called, effect, minimum=-np.inf, strict=True)
    if table.loc[list(traits), "speciation"].any() or table.loc[DIVERSITY, "fossil"]:
        raise InputError(
            "Traits act on extinction and fossilisation, and diversity on speciation and "
            "extinction."
        )
    named = {name for effects in given for name in effects or ()}
    if unused := [name for name in curves if name not in named]:
        raise InputError(
            f"No rate has an effect of {name_some(map(repr, unused))}. Give one, as in "
            f"extinction_effects={{{unused[0]!r}: 0.1}}."
        )
    return table


def check_traits(
    traits: Mapping[str, Distribution] | None, taken: Collection[str]
) -> Mapping[str, Distribution]:
    if traits is None:
        return {}
    if not isinstance(traits, Mapping) or not all(hasattr(t, "rvs") for t in traits.values()):
        raise InputError(
            "traits must map names to frozen SciPy distributions, as in "
            "traits={'mass': scipy.stats.norm(0, 1)}."
        )
    if clashes := [name for name in traits if name in taken]:
        raise InputError(f"The history has a column {clashes[0]!r}: give the trait another name.")
    return traits


def check_pulses(
    pulses: Mapping[float, float] | None, start: float, end: float
) -> dict[float, float]:
    if pulses is not None and not isinstance(pulses, Mapping):
        raise InputError("pulses must map ages to the shares killed, as in pulses={66: 0.75}.")
    checked = {}
    for age, killed in (pulses or {}).items():
        if not end < check_number("A pulse's age", age) < start:
            raise InputError(f"The pulse at {age:g} must lie between {start:g} and {end:g}.")
        checked[float(age)] = check_share(f"pulses[{age:g}]", killed)
    return checked


def check_share(name: str, value: float) -> float:
    if check_number(name, value) > 1:
        raise InputError(f"{name}={value!r} is a share, and must lie between 0 and 1.")
    return float(value)


def effort_curve(
    effort: Source | ArrayLike, edges: np.ndarray | None, start: float, end: float
) -> Curve:
    """Effort as a curve; `edges` are those of the bins within the window, youngest first."""
    if isinstance(effort, list | tuple | np.ndarray):
        if edges is None or len(effort) != len(edges) - 1:
            found = "no bins" if edges is None else f"{len(edges) - 1} bins in the window"
            raise InputError(
                f"effort has {len(effort)} values, but there are {found}. Give one for each bin, "
                "oldest first, or a Series indexed by age."
            )
        values = [check_number("effort", value) for value in effort]
        return Curve("effort", np.repeat(edges, 2)[1:-1], np.repeat(values[::-1], 2))
    curve = read_curves({"effort": effort}, "Ma")["effort"]
    curve.check_covers(start, end)
    check_number("effort", float(curve.values.min()))
    return curve
