"""A user's known parameters, with the circumstances that they imply."""

from collections.abc import Iterable, Mapping

import numpy as np

from dendropy_diversification.clads.parameters import Parameters
from dendropy_diversification.clads.timeline import TIME, WIDEST_PACE, Circumstances, Timeline
from dendropy_diversification.errors import InputError, name_some
from dendropy_diversification.io.curves import Covariates, read_curves


def known_model(
    lambda0: float,
    sigma: float,
    alpha: float,
    epsilon: float,
    *,
    mu: float = 0.0,
    fossil_rate: float | Iterable[float] = 0.0,
    fossil_intervals: Iterable[float] | None = None,
    end_age: float = 0.0,
    covariates: Covariates | None = None,
    effects: Mapping[str, float] | None = None,
    jump_probability: float = 0.0,
    jump_sigma: float = 0.0,
) -> tuple[Parameters, Circumstances]:
    """Check the arguments of ``log_likelihood``, which describes them."""
    rates = np.ravel(np.array(fossil_rate, dtype=object)).tolist()
    has_fossils = any(rate != 0 for rate in rates)
    if effects is not None and not hasattr(effects, "keys"):
        raise InputError(f"effects={effects!r} must map each covariate's name to a number.")
    curves, by_name = read_curves(covariates), dict(effects if effects is not None else {})
    trend = TIME in by_name and TIME not in curves
    circumstances = Circumstances.checked(has_fossils, end_age, fossil_intervals, curves, trend)
    if set(by_name) != set(circumstances.predictors):
        raise InputError(
            f"effects needs one number for each covariate ({name_some(curves) or 'none is given'}) "
            f"and may have one for {TIME!r}, but it has {name_some(by_name) or 'none'}."
        )
    n_intervals = len(circumstances.boundaries) + 1
    if len(rates) not in (1, n_intervals):
        raise InputError(
            f"fossil_rate has {len(rates)} values, but fossil_intervals makes {n_intervals} "
            "intervals. Give one rate, or one for each, oldest first."
        )
    parameters = Parameters.checked(
        *(lambda0, sigma, alpha, epsilon),
        mu=mu,
        fossil_rate=rates * (n_intervals // len(rates)) * has_fossils,
        effects=[by_name[name] for name in circumstances.predictors],
        jump_probability=jump_probability,
        jump_sigma=jump_sigma,
    )
    return parameters, circumstances


def check_pace(parameters: Parameters, timeline: Timeline) -> None:
    """Refuse effects that no clade could have, as when a covariate is in another unit."""
    if not (span := timeline.clock_for(parameters).log_pace_range) < WIDEST_PACE:
        raise InputError(
            f"These effects change the speciation rate by a factor of exp({span:.3g}) over the "
            f"tree's span, past the limit of exp({WIDEST_PACE:g}). They are per unit of each "
            "covariate: check its unit."
        )
