"""What the two estimators share: the life of a fit, its summary and its file."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from inspect import isfunction
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import joblib
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import dendropy_diversification
from dendropy_diversification.errors import (
    ConvergenceWarning,
    InputError,
    check_count,
    check_keywords,
    check_number,
    suggests_keywords,
)
from dendropy_diversification.inference.parameters import Parameter
from dendropy_diversification.inference.priors import PriorChoices
from dendropy_diversification.inference.runtime.checkpoints import Checkpoint, digest
from dendropy_diversification.inference.runtime.run import Run, shows_progress
from dendropy_diversification.inference.runtime.saving import SavedFit, write_fit
from dendropy_diversification.inference.runtime.settings import decode, encode
from dendropy_diversification.inference.runtime.streams import (
    RandomState,
    Stream,
    resolve_seed,
    stream,
)
from dendropy_diversification.inference.summaries import Description, describe, summary_table

Data = dict[str, np.ndarray]

# These may change between a checkpoint and its resumption. The seed is compared separately.
_RESUMABLE = {"min_ess", "max_rhat", "max_time", "n_jobs", "progress", "checkpoint", "random_state"}
_MISFIT_LEVEL = 0.025

# xarray's first Dataset imports Dask, if it is installed. That takes a second or two, which would
# otherwise fall between Ctrl-C and its answer.
xr.Dataset(coords={"draw": np.arange(1)})


class Fitted(NamedTuple):
    """What a model's sampler hands back."""

    posterior: xr.Dataset
    problems: list[str]  # why the run has not converged, as clauses; empty if it has
    notes: list[str]  # what was assumed or repaired, as sentences
    info: dict[str, Any]  # other results, as JSON values
    resolved: Data | None = None  # what rules chose, saved with the data so that none runs again


class PredictiveCheck(NamedTuple):
    """A statistic of the data, and of data sets simulated from the posterior."""

    observed: float
    replicated: np.ndarray

    @property
    def p_value(self) -> float:
        """The share of replicates above the observed value, ties counting half."""
        return float(np.mean(np.sign(self.replicated - self.observed)) + 1) / 2


class BayesianEstimator(BaseEstimator):
    """Base of the estimators.

    A subclass's ``fit`` checks its input, turns it into named numeric arrays and calls `_fit`.
    Everything fitted derives from those arrays, the settings and what `_sample` returns, so
    saving, loading, pickling and checkpoints need nothing more from the subclass.

    Attributes
    ----------
    posterior_ : xarray.Dataset
        Equally weighted draws, with dimensions ``chain`` and ``draw``.
    converged_ : bool
    problems_ : list of str
        Why the run has not converged.
    notes_ : list of str
        What was assumed about the data or repaired in it.
    settings_ : dict
        The settings as they were during the fit.
    seed_ : int
        The ``random_state`` that repeats the fit.
    log_evidence_, log_evidence_error_ : float
        The log marginal likelihood and its standard error; NaN if the sampler gives none.
    version_ : str
        The release that made the fit.
    info_ : dict
        The sampler's own figures, such as the number of sweeps.
    """

    _prior_class: ClassVar[type[PriorChoices]]
    _other_data: ClassVar[str] = "another tree, or other sampling fractions"
    #: The model's table of parameters, by name. A fit has those that are in `posterior_`.
    parameters: ClassVar[Mapping[str, Parameter]] = {}

    prior: Any
    min_ess: float
    max_rhat: float
    max_time: float | None
    n_chains: int
    n_jobs: int | None
    random_state: RandomState
    progress: bool | str
    checkpoint: str | os.PathLike[str] | None
    _checks: dict[str, PredictiveCheck] | None

    def __init_subclass__(cls, **options: Any) -> None:
        for name, method in list(vars(cls).items()):
            if isfunction(method) and (name == "__init__" or not name.startswith("_")):
                setattr(cls, name, suggests_keywords(method))
        super().__init_subclass__(**options)

    @suggests_keywords
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings by name; if `deep`, also a prior's parts, such as ``prior__epsilon``.

        Examples
        --------
        >>> dd.ClaDSEstimator(prior=dd.ClaDSPrior(epsilon=0.5)).get_params()["prior__epsilon"]
        0.5
        """
        settings = super().get_params(deep=False)
        if deep and isinstance(self.prior, PriorChoices):
            settings |= {f"prior__{name}": value for name, value in self.prior.choices().items()}
        return settings

    def set_params(self, **settings: Any) -> Self:
        """Change settings, or parts of the prior as in ``prior__epsilon=0``.

        The prior that was given is not altered: a new one takes its place.

        Examples
        --------
        >>> dd.ClaDSEstimator().set_params(prior__epsilon=0.5).prior.epsilon
        0.5
        """
        parts = {f"prior__{name}": name for name in self._prior_class().choices()}
        check_keywords(type(self).__name__, settings, [*self.get_params(deep=False), *parts])
        changes = {name: settings.pop(key) for key, name in parts.items() if key in settings}
        if changes:
            prior = self._prior_class.of(settings.get("prior", self.prior))
            settings["prior"] = replace(prior, **changes)
        return super().set_params(**settings)

    def _sample(self, data: Data, run: Run) -> Fitted | None:
        """Draw from the posterior. None if a signal came before the first draws."""
        raise NotImplementedError

    def _unpack(self, data: Data) -> None:
        """Set the subclass's own fitted attributes, after a fit or a load. They must pickle."""
        raise NotImplementedError

    def _parameter_table(self) -> pd.DataFrame:
        """The rows of `summary`, from `_summarize`; a ``note`` column may flag some."""
        raise NotImplementedError

    def _draw_prior(self, n_draws: int, rng: np.random.Generator) -> pd.DataFrame:
        raise NotImplementedError

    def _simulate_checks(self, rng: np.random.Generator) -> dict[str, PredictiveCheck]:
        raise NotImplementedError

    def _advice(self, check: str, is_above: bool) -> str:
        """What it means for the rates that a statistic is above, or below, its replicates."""
        return ""

    def _has_same_data(self, other: Self) -> bool:
        """Whether both fits' likelihoods are of the same data."""
        raise NotImplementedError

    @classmethod
    def _upgrade_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Encoded settings of format 1, with the defaults that have since changed spelt out.

        It serves saved fits and checkpoints, and must leave its own result as it is.
        """
        return settings

    @classmethod
    def _upgrade(cls, saved: SavedFit) -> SavedFit:
        """A fit of format 1 in the current format, with the numbers that it had."""
        return saved._replace(settings=cls._upgrade_settings(saved.settings))

    @suggests_keywords
    def summary(self, checks: bool = True) -> pd.DataFrame:
        """Mean, median, mode, 95% HPD interval, bulk ESS and R-hat of each parameter.

        With `checks`, rows named ``check: ...`` follow. They describe a statistic over data
        simulated from the posterior, beside its ``observed`` value. ``note`` flags a misfit, and
        ``advice`` then says what it means for the rates and what to try. ``note`` also flags a
        prior that conflicts with the data. Rates are per lineage and per unit of the data's time.

        Examples
        --------
        >>> yule = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> list(yule.summary(checks=False).index)
        ['sigma', 'alpha', 'epsilon', 'lambda0', 'm']
        """
        check_is_fitted(self)
        table = self._parameter_table()
        notes = table.pop("note") if "note" in table else pd.Series("", index=table.index)
        rows, advice = {}, {}
        for name, check in self.predictive_checks().items() if checks else ():
            label = f"check: {name}"
            described = np.ravel(describe(check.replicated[None]))
            rows[label] = dict(zip(Description._fields, described, strict=True))
            rows[label] |= {"observed": check.observed, "p_value": check.p_value}
            fits = _MISFIT_LEVEL <= check.p_value <= 1 - _MISFIT_LEVEL
            notes[label] = "" if fits else "misfit"
            advice[label] = "" if fits else self._advice(name, is_above=check.p_value < 0.5)
        if rows:
            table = pd.concat([table, pd.DataFrame.from_dict(rows, orient="index")])
        table["note"] = notes
        if checks:
            table["advice"] = [advice.get(label, "") for label in table.index]
        return table.rename_axis("parameter")

    def predictive_checks(self) -> dict[str, PredictiveCheck]:
        """Statistics of the data beside those of data simulated from the posterior, by name.

        Examples
        --------
        >>> yule = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> 0 <= yule.predictive_checks()["gamma"].p_value <= 1
        True
        """
        check_is_fitted(self)
        if self._checks is None:
            self._checks = self._simulate_checks(stream(self.seed_, Stream.CHECKS))
        return self._checks

    @suggests_keywords
    def sample_prior(self, n: int = 4000, random_state: RandomState = None) -> pd.DataFrame:
        """Draws of the parameters from the fit's prior, named as the rows of `summary`.

        A flat prior gives NaN. Without `random_state`, the fit's own seed is used.

        Examples
        --------
        >>> yule = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> yule.sample_prior(100)["lambda0"].shape
        (100,)
        """
        check_is_fitted(self)
        seed = self.seed_ if random_state is None else resolve_seed(random_state)
        return self._draw_prior(check_count("n", n), stream(seed, Stream.PRIOR))

    @suggests_keywords
    def why_incomparable(self, other: "BayesianEstimator") -> str:
        """Why this fit's evidence cannot be set against that of `other`; empty if it can.

        Examples
        --------
        >>> tree, yule = dd.datasets.load_tree(), dd.ClaDSEstimator(model="yule").fit
        >>> yule(tree, 0.5).why_incomparable(dd.ClaDSEstimator(model="yule").fit(tree, 0.8))
        'was fitted to other data (another tree, or other sampling fractions)'
        """
        check_is_fitted(self)
        check_is_fitted(other)
        if np.isnan(self.log_evidence_):
            return "has no evidence, which needs one data set, quadrature and a proper prior"
        if not (isinstance(other, type(self)) and self._has_same_data(other)):
            return f"was fitted to other data ({self._other_data})"
        if self.settings_["condition"] != other.settings_["condition"]:
            return "has another condition, so its evidence is not comparable"
        return ""

    @suggests_keywords
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as a netCDF file that `load` and ArviZ open.

        Examples
        --------
        >>> yule = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> yule.save("fit.nc")
        """
        check_is_fitted(self)
        write_fit(self._saved, path)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """In a notebook, a fitted estimator shows its results rather than its settings."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**kwargs)
        html = dendropy_diversification.summary_html(self)  # a public name, loaded on first use
        return {"text/plain": repr(self), "text/html": html}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def _summarize(self, names: Collection[str]) -> pd.DataFrame:
        logged = [name for name, parameter in self.parameters.items() if parameter.log_scale]
        return summary_table(self.posterior_, names, logged)

    def _fit(self, data: Data, sample: Callable[[Self, Run], Fitted | None] | None = None) -> Self:
        """Draw with `_sample`, or with `sample` in its place, and keep the result."""
        # A saved fit goes to other people, whose refit must not write to a path of ours.
        settings = encode(self.get_params(deep=False) | {"random_state": None, "checkpoint": None})
        run = self._new_run()
        # The checkpoint is freed first, since a signal that the run has held may end the process.
        with ExitStack() as claim:
            if self.checkpoint is not None:
                settings = self._resume(run, data, settings, claim)
            settings["random_state"] = run.seed
            # The draws come from exactly the settings that are saved with them.
            recorded = type(self)(**self._decode(settings))
            with run.active(), claim:
                fitted = sample(recorded, run) if sample else recorded._sample(data, run)
                if fitted is not None:
                    self._keep(settings, data, fitted)
        if fitted is None:
            raise InterruptedError("The run was interrupted before its first draws.")
        if fitted.problems:
            warnings.warn(
                f"The run has not converged: {'; '.join(fitted.problems)}. "
                "Its draws are kept, but do not rely on them.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return self

    def _keep(self, settings: dict[str, Any], data: Data, fitted: Fitted) -> None:
        sizes = fitted.posterior.sizes
        posterior = fitted.posterior.assign_coords(
            chain=np.arange(sizes["chain"]), draw=np.arange(sizes["draw"])
        )
        results = encode(
            {
                "problems": fitted.problems,
                "notes": fitted.notes,
                "info": fitted.info,
                "version": dendropy_diversification.__version__,
            }
        )
        data = data | (fitted.resolved or {})
        self._adopt(SavedFit(type(self).__name__, settings, data, posterior, results))

    def _adopt(self, saved: SavedFit) -> None:
        self._saved = saved
        self._checks = None
        self.settings_: dict[str, Any] = self._decode(saved.settings)
        self.seed_: int = saved.settings["random_state"]
        self.posterior_: xr.Dataset = saved.posterior
        self.problems_: list[str] = saved.results["problems"]
        self.converged_: bool = not self.problems_
        self.notes_: list[str] = saved.results["notes"]
        self.version_: str = saved.results["version"]
        self.info_: dict[str, Any] = saved.results["info"]
        self.log_evidence_: float = self.info_.get("log_evidence", np.nan)
        self.log_evidence_error_: float = self.info_.get("log_evidence_error", np.nan)
        self._unpack(saved.data)

    @classmethod
    def _decode(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(value, cls._prior_class) for name, value in settings.items()}

    @classmethod
    def _from_saved(cls, saved: SavedFit) -> Self:
        estimator = cls(**cls._decode(saved.settings))
        estimator._adopt(saved)
        return estimator

    def _new_run(self) -> Run:
        if self.progress not in ("auto", True, False):
            raise InputError(f"progress={self.progress!r} is not one of 'auto', True, False.")
        if self.n_jobs is not None and (self.n_jobs == 0 or not isinstance(self.n_jobs, Integral)):
            raise InputError(f"n_jobs={self.n_jobs!r} must be a count of cores, or -1 for all.")
        if self.max_time is not None:
            check_number("max_time", self.max_time, strict=True)
        n_jobs = int(self.n_jobs or 1)
        return Run(
            seed=resolve_seed(self.random_state),
            min_ess=check_number("min_ess", self.min_ess, minimum=1),
            max_rhat=check_number("max_rhat", self.max_rhat, minimum=1, strict=True),
            # One chain cannot show that it has found the whole posterior.
            n_chains=check_count("n_chains", self.n_chains, minimum=2),
            n_threads=n_jobs if n_jobs > 0 else max(joblib.cpu_count() + 1 + n_jobs, 1),
            max_time=self.max_time,
            progress=shows_progress(self.progress),
        )

    def _resume(
        self, run: Run, data: Data, settings: dict[str, Any], claim: ExitStack
    ) -> dict[str, Any]:
        """Give the run its checkpoint and what that holds. Return the settings to go on with."""
        if not isinstance(self.checkpoint, str | os.PathLike):
            raise InputError(f"checkpoint={self.checkpoint!r} must be the path of a file.")
        identity = {name: value for name, value in settings.items() if name not in _RESUMABLE}
        identity = {"data": digest(data), **identity}
        checkpoint = run.checkpoint = Checkpoint(self.checkpoint, identity, self._upgrade_settings)
        claim.enter_context(checkpoint.claimed())
        if resumed := checkpoint.read(None if self.random_state is None else run.seed):
            run.seed, run.saved = resumed
        return self._upgrade_settings(settings) if checkpoint.is_of_first_format else settings
