"""`simulate_fossils`: from its arguments to a record and its history."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dendropy_diversification.errors import (
    InputError,
    check_choice,
    check_count,
    check_number,
    suggests_keywords,
)
from dendropy_diversification.fbd.hypotheses import DIVERSITY
from dendropy_diversification.fbd.intervals import boundary_ages
from dendropy_diversification.fbd.piecewise import given_rates
from dendropy_diversification.fbd.simulation.effects import (
    Effects,
    check_pulses,
    check_share,
    check_traits,
    effect_table,
    effort_curve,
)
from dendropy_diversification.fbd.simulation.finds import Preservation, draw_multipliers
from dendropy_diversification.fbd.simulation.lives import Mortality, Process, attachments
from dendropy_diversification.fbd.window import sampling_chances
from dendropy_diversification.fossils.record import SAMPLING_SCHEMES, FossilRecord
from dendropy_diversification.fossils.timescale import ics_intervals
from dendropy_diversification.inference.distributions import (
    Distribution,
    check_distribution,
    is_distribution,
)
from dendropy_diversification.inference.runtime.streams import RandomState, resolve_seed, stream
from dendropy_diversification.io.curves import Covariates, Source, read_curves

_CURVE_CELLS = 200
_PATCHES = 10
_MOST_PATCHES = 10_000
_HISTORY = (
    *("parent", "birth_age", "extinction_age", "relative_fossil_rate", "n_fossils", "sampled"),
    "attachment_age",
)


class SimulatedFossils(NamedTuple):
    """A simulated record and the truth behind it.

    Attributes
    ----------
    record : FossilRecord
    history : pandas.DataFrame
        Every species, sampled or not, by name: ``parent``, ``birth_age``, ``extinction_age``
        (`end_age` if it is alive then), ``relative_fossil_rate``, ``n_fossils``, ``sampled`` and,
        if it is sampled, ``attachment_age``. Then each trait, and with strays ``n_strays``, which
        ``n_fossils`` includes. Ages are in Ma.

    Examples
    --------
    >>> simulated = dd.simulate_fossils(0.3, 0.1, 1, start_age=10, random_state=1)
    >>> float(simulated.history.loc["sp1", "birth_age"])
    10.0
    """

    record: FossilRecord
    history: pd.DataFrame


@suggests_keywords
def simulate_fossils(
    speciation: ArrayLike,
    extinction: ArrayLike,
    fossil: ArrayLike,
    *,
    start_age: float,
    end_age: float = 0.0,
    kappa: float | None = None,
    intervals: Iterable[float] | None = None,
    extant_sampling: float | str = "with_fossils",
    fossil_variation: Distribution | float = 0.0,
    bins: str | Iterable[float] | None = None,
    sampling: str = "occurrences",
    effort: Source | ArrayLike | None = None,
    patchiness: float = 0.0,
    patch_length: float | None = None,
    hat: float = 0.0,
    stray_share: float = 0.0,
    pulses: Mapping[float, float] | None = None,
    lifetime_shape: float = 1.0,
    covariates: Covariates | None = None,
    traits: Mapping[str, Distribution] | None = None,
    speciation_effects: Effects | None = None,
    extinction_effects: Effects | None = None,
    fossil_effects: Effects | None = None,
    min_taxa: int = 1,
    max_species: int = 1_000_000,
    max_tries: int = 1000,
    random_state: RandomState = None,
) -> SimulatedFossils:
    """Simulate budding speciation, extinction and fossilisation, and the record they leave.

    Parameters
    ----------
    speciation, extinction, fossil : float or sequence of float
        One rate, or one for each interval, oldest first.
    start_age, end_age : float
        When the process starts and stops. If it stops before 0, nothing is sampled alive.
    kappa : float, optional
        The mean of the Poisson number of species at `start_age`. Without it there is one, and
        `start_age` is the clade's origin.
    intervals : sequence of float, optional
        The ages at which the rates change.
    extant_sampling : float or "with_fossils"
        The chance that a living species is listed as alive; or exactly those with fossils are.
    fossil_variation : float or frozen SciPy distribution
        The standard deviation of species' log fossilisation rates, which keep their mean at
        `fossil`; or the distribution of the factor by which each species' rate is multiplied.
    bins : sequence of float, "stages", "epochs" or "periods", optional
        Date fossils only to the bins between these ages. By default ages are exact.
    sampling : {"occurrences", "ranges", "presence"}
        What the record keeps. Presences need `bins`.
    effort : sequence of float, Series or path, optional
        A factor on the fossil rate: one for each bin, oldest first, or a curve by age.
    patchiness : float
        The standard deviation of a gamma factor of mean 1 on the finds of each species in each
        bin, which makes their number negative binomial.
    patch_length : float, optional
        With exact ages, the length of the blocks that stand for bins in `patchiness`, counted
        from `end_age`. By default there are ten.
    hat : float
        The weight, from 0 to 1, of a Beta(3, 3) density of finds over a life; the rest is flat.
        A life goes on past `end_age`, and with `kappa` those alive at `start_age` have already
        lived an Exponential(`speciation`) time. A pulse's victims die two thirds through the hat.
    stray_share : float
        The share of a species' finds that fall at any age, alive or not, in proportion to the
        finds expected of the whole clade there.
    pulses : mapping, optional
        From an age to the chance that a species dies at it, on top of `extinction`.
    lifetime_shape : float
        Lives are Weibull with this shape and mean 1 / `extinction`. Below 1 the young are most at
        risk, and above 1 the old. Those alive at `start_age` are as old as under `hat`.
    covariates : mapping, Series, DataFrame or path, optional
        Curves through time, as in `FBDRangeEstimator.fit`, averaged over 200 steps.
    traits : mapping, optional
        From a name to the frozen SciPy distribution from which each species draws that trait.
    speciation_effects, extinction_effects, fossil_effects : mapping, optional
        The change in the log rate per unit of a covariate, of a trait (not on speciation), or of
        "diversity", which is log(1 + the number alive) (not on fossilisation). The rates given
        hold at each covariate's mean over time, at traits of 0, and with `kappa` species or one.
    min_taxa : int
        Start again until the record has a fossil and this many taxa, at most `max_tries` times.
    max_species : int
        A clade that outgrows this raises an error.
    max_tries : int
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    SimulatedFossils
        The pair ``(record, history)``. Ages are in Ma, and rates per species and million years.

    Examples
    --------
    >>> record, history = dd.simulate_fossils(0.3, 0.1, 1, start_age=10, min_taxa=5, random_state=1)
    >>> record.occurrences["taxon"].nunique() == int(history["sampled"].sum())
    True
    >>> _, history = dd.simulate_fossils(0, 0, 1, start_age=9, kappa=20, pulses={5: 1})
    >>> set(history["extinction_age"])
    {5.0}
    """
    check_choice("sampling", sampling, SAMPLING_SCHEMES)
    if sampling == "presence" and bins is None:
        raise InputError("sampling='presence' needs bins.")
    end = check_number("end_age", end_age)
    start = check_number("start_age", start_age, minimum=end, strict=True)
    if kappa is not None:
        check_number("kappa", kappa, strict=True)
    if is_distribution(fossil_variation):
        check_distribution("fossil_variation", fossil_variation)
    else:
        check_number("fossil_variation", fossil_variation)
    rho, rho_fossil = sampling_chances(extant_sampling)
    if end > 0 and rho > 0:
        raise InputError(
            f"extant_sampling={rho:g} speaks of the present, but the process stops at {end:g}. "
            "Leave out extant_sampling or end_age."
        )
    rho_fossil *= end == 0
    given = given_rates((speciation, extinction, fossil), intervals, end)
    edges = _bin_edges(bins, start, end, kappa)
    inner = None if edges is None else np.r_[edges[edges < start], start]
    curves = read_curves(covariates, "Ma")
    traits = check_traits(traits, (*_HISTORY, "n_strays"))
    effects = effect_table((speciation_effects, extinction_effects, fossil_effects), curves, traits)
    patches = _patch_edges(check_number("patchiness", patchiness), patch_length, inner, start, end)

    bounds = np.union1d(np.r_[np.minimum(given.starts, start), start], patches)
    if curves or effort is not None:
        steps = np.linspace(end, start, _CURVE_CELLS + 1)
        bounds = np.union1d(bounds, steps if inner is None else np.r_[steps, inner])
    rates = given.at(bounds[:-1])
    for name, curve in curves.items():
        curve.check_covers(start, end)
        excess = curve.averages(bounds) - curve.mean_and_sd(start, end)[0]
        rates *= np.exp(np.outer(effects.loc[name], excess))
    if effort is not None:
        rates[2] *= np.maximum(effort_curve(effort, inner, start, end).averages(bounds), 0)
    of_traits = effects.loc[list(traits)]
    shape = check_number("lifetime_shape", lifetime_shape, minimum=0.05)
    process = Process(
        speciation=rates[0],
        mortality=Mortality(bounds, rates[1], check_pulses(pulses, start, end), shape),
        traits=traits,
        trait_effects=of_traits["extinction"].to_numpy(),
        crowding=tuple(effects.loc[DIVERSITY, ["speciation", "extinction"]]),
        usual_diversity=kappa or 1,
        max_species=check_count("max_species", max_species),
    )
    shares = check_share("hat", hat), check_share("stray_share", stray_share)
    preservation = Preservation(bounds, rates[2], *shares, patchiness, patches)
    aged = kappa is not None and (hat > 0 or lifetime_shape != 1)
    rng = stream(resolve_seed(random_state))

    for _ in range(check_count("max_tries", max_tries)):
        clade = process.grow(1 if kappa is None else int(rng.poisson(kappa)), aged, rng)
        lives = clade.lives
        multiplier = draw_multipliers(fossil_variation, len(lives.birth), rng)
        multiplier = multiplier * np.exp(clade.traits @ of_traits["fossil"].to_numpy())
        n_fossils, finds = preservation.count(lives, multiplier, rng)
        seen_alive = rng.random(len(n_fossils)) < np.where(n_fossils > 0, rho_fossil, rho)
        seen_alive &= lives.death == end
        sampled = seen_alive | (n_fossils > 0)
        if n_fossils.any() and sampled.sum() >= check_count("min_taxa", min_taxa):
            break
    else:
        raise InputError(
            f"None of {max_tries:,} clades left a fossil and {min_taxa:,} taxa. "
            "Raise the speciation or fossil rate, or start_age."
        )

    names = np.array([f"sp{number}" for number in range(1, len(sampled) + 1)], dtype=object)
    finds = finds or preservation.scatter(lives, n_fossils, rng)
    rows = _rows(finds.owner, finds.age, seen_alive, edges, sampling)
    rows["taxon"] = names[rows["taxon"]]
    record = FossilRecord(
        rows if rho_fossil > 0 else rows.drop(columns="extant"),
        sampling,
        start_age=None if kappa is None else start,
        end_age=end,
    )
    parents = np.where(clade.parent >= 0, names[clade.parent], None)
    columns = parents, lives.birth, lives.death, multiplier, n_fossils, sampled
    history = dict(zip(_HISTORY, (*columns, attachments(clade, sampled)), strict=True))
    history |= dict(zip(traits, clade.traits.T, strict=True))
    if stray_share:
        history["n_strays"] = np.bincount(finds.owner[finds.stray], minlength=len(names))
    return SimulatedFossils(record, pd.DataFrame(history, pd.Index(names, name="taxon")))


def _patch_edges(
    patchiness: float, length: float | None, bins: np.ndarray | None, start: float, end: float
) -> np.ndarray:
    if length is not None and (bins is not None or not patchiness):
        raise InputError("patch_length is for patchiness with exact ages; bins are the patches.")
    if not patchiness:
        return np.empty(0)
    if bins is not None:
        return bins
    if length is None:
        return np.linspace(end, start, _PATCHES + 1)
    step = check_number("patch_length", length, minimum=(start - end) / _MOST_PATCHES)
    return np.minimum(np.arange(end, start, step), start)


def _bin_edges(
    bins: str | Iterable[float] | None, start: float, end: float, kappa: float | None
) -> np.ndarray | None:
    if bins is None:
        return None
    edges = boundary_ages(ics_intervals(bins)["max_age"] if isinstance(bins, str) else bins)
    # The oldest bin should not give the origin away.
    if kappa is not None or not np.any(edges >= start):
        edges = np.r_[start, edges[edges < start]]
    return np.r_[end, edges[edges > end][::-1]]


def _rows(
    owner: np.ndarray, ages: np.ndarray, alive: np.ndarray, edges: np.ndarray | None, sampling: str
) -> pd.DataFrame:
    order = np.lexsort((-ages, owner))
    owner, young = owner[order], ages[order]
    old = young
    if edges is not None:
        place = np.searchsorted(edges[1:-1], young, side="right")
        young, old = edges[place], edges[place + 1]
    rows = pd.DataFrame({"taxon": owner, "min_age": young, "max_age": old})
    if sampling == "presence":
        rows = rows.drop_duplicates()
    elif sampling == "ranges":
        last = ~rows["taxon"].duplicated(keep="last") & ~alive[owner]
        rows = rows[~rows["taxon"].duplicated() | last]
    unfound = np.setdiff1d(np.flatnonzero(alive), owner)
    living = pd.DataFrame({"taxon": unfound, "min_age": 0.0, "max_age": 0.0})
    rows = pd.concat([rows, living], ignore_index=True)
    return rows.assign(extant=alive[rows["taxon"]])
