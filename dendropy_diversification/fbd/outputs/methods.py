"""The methods of a fitted `FBDRangeEstimator` that ask about pulses, strays, shifts and effects."""

import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from dendropy_diversification.errors import InputError, check_number, suggests_keywords
from dendropy_diversification.fbd.hypotheses import Hypotheses
from dendropy_diversification.fbd.model import RangeModel, TreeModel
from dendropy_diversification.fbd.outputs.effects import effect_table
from dendropy_diversification.fbd.outputs.pulses import pulse_table
from dendropy_diversification.fbd.outputs.shifts import shift_table
from dendropy_diversification.fbd.outputs.strays import LIKELY, with_stray_chances
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.io.curves import Curve

_LACKS = {
    "pulses": "allows no pulse of extinction. Pulses need a record with several intervals, the "
    "default method, and the default prior or one with pulse_chance above 0",
    "strays": "allows no stray finds. They need a record of occurrences or presences, the default "
    "method, and the default prior or one with stray_share above 0",
    "shifts": "has constant rates, so it cannot show shifts. Fit several intervals",
    "effects": "tests no hypothesis. Give covariates= or traits= to fit, or diversity_dependence "
    "or age_dependence to the estimator",
}


class Questions:
    """A part of `FBDRangeEstimator`."""

    posterior_: xr.Dataset
    record_: FossilRecord | None
    unit_: str | None
    _model: RangeModel | TreeModel

    @property
    def hypotheses_(self) -> Hypotheses:
        """The curves, rivals and traits as they were used, and which dependences were fitted."""
        check_is_fitted(self)
        return self._model.hypotheses if isinstance(self._model, RangeModel) else Hypotheses()

    @property
    def effort_(self) -> Curve | None:
        """The curve that was given as ``effort``."""
        check_is_fitted(self)
        return self._model.effort if isinstance(self._model, RangeModel) else None

    @property
    def n_unlisted_(self) -> int:
        """How many of ``n_living`` are in no row of the record."""
        check_is_fitted(self)
        return self._model.n_unlisted if isinstance(self._model, RangeModel) else 0

    @property
    def searched_(self) -> tuple[float | None, float]:
        """The start and end of the part of the window that counts as searched for fossils."""
        check_is_fitted(self)
        model = self._model
        return model.searched if isinstance(model, RangeModel) else model.window[:2]

    @property
    def questions_(self) -> list[str]:
        """Which of "pulses", "strays", "shifts" and "effects" the fitted model can answer."""
        check_is_fitted(self)
        draws = self.posterior_
        answers = {
            "pulses": draws.sizes.get("pulse"),
            "strays": "stray_chance" in draws,
            "shifts": draws.sizes["interval"] > 1,
            "effects": draws.sizes.get("predictor") or "lifetime_shape" in draws,
        }
        return [name for name, can in answers.items() if can]

    @suggests_keywords
    def pulses(self, min_probability: float = LIKELY) -> pd.DataFrame:
        """The ages at which many species probably died at once, oldest first.

        Parameters
        ----------
        min_probability : float
            With 0, every age at which the model allows a pulse.

        Returns
        -------
        pandas.DataFrame
            The ``age``, in `unit_`; the ``interval`` whose extinction rate includes the pulse; the
            share of species ``killed`` if there was one, with its 95% HPD interval; and the
            ``probability`` that there was. Deaths late in the last dating bin before that age look
            the same.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(
        ...     0.1, 0.1, 2, start_age=6, kappa=60, bins=[4, 2], pulses={4: 0.7}, random_state=1
        ... )
        >>> quick = {"min_ess": 30, "max_rhat": 1.2, "n_chains": 2, "random_state": 1}
        >>> dd.FBDRangeEstimator(intervals=[4, 2], **quick).fit(record).pulses()["age"].tolist()
        [4.0]
        """
        table = pulse_table(self._draws_for("pulses"))
        kept = table["probability"] >= _check_chance(min_probability, 0)
        return self._with_unit(table[kept].reset_index(drop=True))

    def strays(self) -> pd.DataFrame:
        """The record's rows, with each fossil's chance of having a wrong name or age.

        ``stray_chance`` is NaN for rows outside the window, and for those that only mark a living
        taxon. A wrong find within its taxon's range cannot be told from a right one, and does no
        harm.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
        >>> fit = dd.FBDRangeEstimator(min_ess=30, max_rhat=1.2, random_state=1).fit(record)
        >>> len(fit.strays().query("stray_chance > 0.5"))
        0
        """
        draws = self._draws_for("strays")
        assert self.record_ is not None
        return self._with_unit(with_stray_chances(self.record_.occurrences, draws))

    @suggests_keywords
    def shifts(self, min_probability: float = 0.95, *, min_ratio: float = 1.2) -> pd.DataFrame:
        """The ages at which speciation, or extinction apart from its pulses, rose or fell.

        Parameters
        ----------
        min_probability : float
            From 0.5 to 1.
        min_ratio : float
            The least factor, up or down, that counts as a change.

        Returns
        -------
        pandas.DataFrame
            The ``rate``; the ``age`` of the steepest step, which is an interval boundary, with its
            95% interval; the rates ``before`` and ``after``; ``size``, the log of after over
            before, with its 95% HPD interval; and the ``probability`` of a change of at least
            `min_ratio` there. A change may be gradual, or spread over neighbouring boundaries.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(
        ...     [0.6, 0.05], 0.1, 2, intervals=[3], start_age=6, kappa=20, random_state=1
        ... )
        >>> quick = {"min_ess": 30, "max_rhat": 1.2, "n_chains": 2, "random_state": 1}
        >>> fit = dd.FBDRangeEstimator(intervals=[3], method="augmentation", **quick).fit(record)
        >>> fit.shifts().query("rate == 'speciation'")["age"].tolist()
        [3.0]
        """
        draws = self._draws_for("shifts")
        check_number("min_ratio", min_ratio, minimum=1)
        return self._with_unit(shift_table(draws, _check_chance(min_probability, 0.5), min_ratio))

    def effects(self) -> pd.DataFrame:
        """How each covariate, trait, diversity or age changes each rate that it can act on.

        Returns
        -------
        pandas.DataFrame
            For each ``predictor`` and ``rate``: ``effect``, the change in the log rate per unit of
            the predictor, and ``effect_per_sd``, each with its 95% HPD interval;
            ``probability_positive``; and the ``bayes_factor`` for the effect against none, given
            the others. Above about 100 that only says that the evidence is strong.

            The unit of a diversity is one of log(1 + N). That of "species age" is one of log age,
            so its effect is the Weibull shape less 1. Traits do not act on speciation: without a
            tree, a species' parent is unknown.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
        >>> quick = {"min_ess": 30, "max_rhat": 1.2, "n_chains": 2, "random_state": 1}
        >>> fit = dd.FBDRangeEstimator(diversity_dependence=True, **quick).fit(record)
        >>> fit.effects()["rate"].tolist()
        ['speciation', 'extinction']
        """
        return self._with_unit(effect_table(self._draws_for("effects")))

    def _draws_for(self, question: str) -> xr.Dataset:
        if question not in self.questions_:
            raise InputError(f"This fit {_LACKS[question]}.")
        return self.posterior_

    def _with_unit(self, table: pd.DataFrame) -> pd.DataFrame:
        table.attrs["unit"] = self.unit_
        return table


def _check_chance(min_probability: float, least: float) -> float:
    if check_number("min_probability", min_probability, minimum=least) > 1:
        raise InputError(f"min_probability={min_probability!r} must be at most 1.")
    return min_probability
