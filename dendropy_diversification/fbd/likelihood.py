"""Log likelihoods of the fossilized birth–death model, for records and for dated trees."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dendropy_diversification.errors import InputError, check_number, name_some, suggests_keywords
from dendropy_diversification.fbd._likelihood import Curves, Lineages, count_parents
from dendropy_diversification.fbd.dated_trees import date_tree
from dendropy_diversification.fbd.limits import Age
from dendropy_diversification.fbd.piecewise import given_rates
from dendropy_diversification.fbd.resolving import is_conditioned, sampled_rows
from dendropy_diversification.fbd.sources import RecordSource, to_record
from dendropy_diversification.fbd.terms import appearances, make_terms
from dendropy_diversification.fbd.window import choose_window, survival_factors, unknown_status
from dendropy_diversification.trees.io.reading import TreeOrPath, as_flat


@suggests_keywords
def fbd_range_log_likelihood(
    record: RecordSource,
    attachment_age: ArrayLike,
    extinction_age: ArrayLike,
    *,
    speciation: ArrayLike,
    extinction: ArrayLike,
    fossil: ArrayLike,
    intervals: Iterable[float] | None = None,
    sampling: str = "auto",
    extant_sampling: float | str = "auto",
    start_age: Age = None,
    end_age: Age = "auto",
    kappa: float | None = None,
    condition: str = "sampling",
) -> float | np.ndarray:
    """The joint log density of a record and of its taxa's attachment and extinction ages.

    Ages of fossils are integrated out within their bounds, and all species share one
    fossilisation rate. A history that cannot give the record gets minus infinity. A taxon of
    unknown status may be alive or extinct. Ages are in the record's unit, and rates per that unit.

    Parameters
    ----------
    record : FossilRecord, DataFrame or path
    attachment_age, extinction_age : array or Series
        One age for each taxon that `FBDRangeEstimator` would keep: by name in a Series, or else
        in the order of first mention. A 2-D array holds one history a row. An extinction age
        equal to the end of the window means that the species is alive then.
    speciation, extinction, fossil : float or sequence of float
        One rate, or one for each interval, oldest first.
    intervals : sequence of float, optional
        The ages of the boundaries.
    sampling, extant_sampling, end_age, condition
        As for `FBDRangeEstimator`.
    start_age : float, "auto" or None, default None
        With None the oldest attachment is the origin. Otherwise the taxa attached at this age
        are among a Poisson number of lineages that enter the window.
    kappa : float, optional
        The mean of that number.

    Returns
    -------
    float, or an array with one value a history

    Examples
    --------
    >>> import pandas as pd
    >>> finds = pd.DataFrame({"taxon": ["Aus", "Bus"], "min_age": [4, 1], "max_age": [5, 2]})
    >>> rates = {"speciation": 0.5, "extinction": 0.3, "fossil": 0.4}
    >>> round(dd.fbd_range_log_likelihood(finds, [6, 4], [3, 0.5], end_age=0, **rates), 2)
    -10.39
    """
    record = to_record(record, sampling)
    window, limits = choose_window(record, extant_sampling, start_age, end_age)
    rows, scheme, _ = sampled_rows(record, limits.rows, sampling, window)
    taxa = appearances(rows)
    attachment = _by_taxon("attachment_age", attachment_age, taxa.index)
    death = _by_taxon("extinction_age", extinction_age, taxa.index)
    if attachment.shape != death.shape:
        raise InputError("attachment_age and extinction_age must have the same shape.")
    if (window.start is None) != (kappa is None):
        raise InputError("Give start_age and kappa together, or neither.")
    given = given_rates((speciation, extinction, fossil), intervals, window.end)
    curves = Curves(*given, window.rho)

    possible = ((window.end <= death) & (death < attachment)).all(axis=1)
    death = np.maximum(death, window.end)
    attachment = np.maximum(attachment, death)
    if window.start is None:
        founder = np.arange(len(taxa)) == attachment.argmax(axis=1)[:, None]
        entry = 1.0
        total = np.zeros(len(attachment))
        sampled = curves.evaluate(attachment.max(axis=1))[1]
    else:
        possible &= (attachment <= window.start).all(axis=1)
        founder = attachment == window.start
        entry = check_number("kappa", kappa, strict=True)
        total = np.full(len(attachment), -entry * curves.evaluate(np.array([window.start]))[1, 0])
        sampled = -np.expm1(total)

    unknown, _ = unknown_status(record, extant_sampling, window, taxa.index)
    extant = taxa["extant"].to_numpy()
    at_end = survival_factors(window, taxa, unknown)
    young_factor = np.where(death == window.end, at_end, ~extant * given.at(death)[1])
    budding = given.at(attachment)[0] * count_parents(attachment, death)
    weights = Lineages(curves, make_terms(rows, scheme)).log_weights(attachment, death)
    with np.errstate(divide="ignore", invalid="ignore"):
        total += np.sum(weights + np.log(young_factor * np.where(founder, entry, budding)), axis=1)
        possible &= total > -np.inf
        if is_conditioned(condition):
            total -= np.log(sampled)
    total = np.where(possible, total, -np.inf)
    return total if np.ndim(attachment_age) == 2 else float(total[0])


def _by_taxon(name: str, ages: ArrayLike, taxa: pd.Index) -> np.ndarray:
    if isinstance(ages, pd.Series):
        if len(missing := taxa.difference(ages.index)):
            raise InputError(f"{name} lacks {name_some(missing)}.")
        ages = ages.loc[taxa]
    values = np.array(ages, dtype=float, ndmin=2, order="C")
    if values.shape[1:] != (len(taxa),) or not np.isfinite(values).all():
        raise InputError(f"{name} needs a finite age for each of {len(taxa):,} taxa.")
    return values


def tree_log_likelihood(
    tree: TreeOrPath,
    *,
    speciation: ArrayLike,
    extinction: ArrayLike,
    fossil: ArrayLike,
    intervals: Iterable[float] | None = None,
    extant_sampling: float | str = "auto",
    origin: float | None = None,
    end_age: Age = "auto",
    condition: str = "sampling",
) -> float:
    """See ``tree.diversification.fbd_log_likelihood``."""
    _, events, window, _ = date_tree(as_flat(tree), extant_sampling, end_age)
    given = given_rates((speciation, extinction, fossil), intervals, window.end)
    curves = Curves(*given, window.rho)
    splits, n_founders = np.sort(events.splits), 1
    if origin is not None:
        origin = check_number("origin", origin, minimum=events.root)
    else:
        origin = events.root + events.stem
        if events.stem == 0 and len(splits) and splits[-1] == events.root:
            splits, n_founders = splits[:-1], 2
    _, sampled, log_q_origin = curves.evaluate(np.array([origin]))[:, 0]
    unsampled, _, log_q_last = curves.evaluate(events.last_finds)
    with np.errstate(divide="ignore"):
        total = (
            n_founders * log_q_origin
            + np.sum(np.log(given.at(splits)[0]) + curves.evaluate(splits)[2])
            + np.sum(np.log(given.at(events.fossils)[2]))
            + np.sum(np.log(unsampled) - log_q_last)
            + (events.n_living * np.log(window.rho) if events.n_living else 0)
        )
    if is_conditioned(condition) and total > -np.inf:
        total -= n_founders * np.log(sampled)
    return float(total)
