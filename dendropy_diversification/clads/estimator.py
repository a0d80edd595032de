"""`ClaDSEstimator`."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from dendropy_diversification.clads import fixed, outputs
from dendropy_diversification.clads.augmentation.engine import Augmentation
from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.effects import effect_table, trend_notes
from dendropy_diversification.clads.histories.draws import names_in, parameter_draws
from dendropy_diversification.clads.other_trees import (
    fitted_fractions,
    log_mean_likelihood,
    rates_of,
)
from dendropy_diversification.clads.parameters import CONDITIONS, CORE, LARGEST_SIGMA, PARAMETERS
from dendropy_diversification.clads.priors import ClaDSPrior, Prior, prepare_prior
from dendropy_diversification.clads.quadrature.engine import ImportanceSampling
from dendropy_diversification.clads.questions.methods import Questions
from dendropy_diversification.clads.simulation.checks import advice_on, check_tree_shape
from dendropy_diversification.clads.timeline import Circumstances
from dendropy_diversification.clads.tree_sets import pooling
from dendropy_diversification.clads.tree_sets.runs import SetRun, own_time_slices
from dendropy_diversification.clads.tree_sets.selection import TreeOrSet, TreeSet, tree_or_set
from dendropy_diversification.clads.upgrades import upgrade_settings
from dendropy_diversification.errors import InputError, check_choice, check_count, name_some
from dendropy_diversification.inference.estimator import (
    BayesianEstimator,
    Data,
    Fitted,
    PredictiveCheck,
)
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.streams import RandomState, resolve_seed, stream
from dendropy_diversification.inference.samplers.proposals import MOST_AXES
from dendropy_diversification.io.curves import Covariates
from dendropy_diversification.trees.building import OUTPUTS, BuiltTree, annotate, build_tree
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.io.clades import CladeGiven
from dendropy_diversification.trees.io.reading import TreeOrPath, as_flat
from dendropy_diversification.trees.io.sampling_tables import FractionsGiven

METHODS = ("auto", "augmentation", "quadrature")
_SMALLEST_AUTO_SIGMA = 0.005  # below this, grids get so fine that augmentation is quicker
_MOST_TIME_SLICES = 10_000


class ClaDSEstimator(Questions, BayesianEstimator):
    """A speciation rate for every branch of a dated tree, under ClaDS.

    A lineage of rate λ splits at rate λ and dies at rate ελ. Each daughter's log rate is normal,
    with mean log λ + log α and standard deviation σ (Maliet et al. 2019; Maliet and Morlon 2020).
    Rates are per lineage and per unit of the tree's time.

    Parameters
    ----------
    method : {"auto", "quadrature", "augmentation"}
        Quadrature integrates the hidden lineages out and gives the evidence. Augmentation is the
        paper's Markov chain, and lacks ClaDS1, fossils, covariates, the trend and jumps. "auto" is
        quadrature, unless the prior holds σ just above 0.
    model : {"clads2", "clads1", "clads0", "birth_death", "yule"}
        In "clads1" every lineage dies at one rate μ. "clads0" has no extinction. The last two have
        one rate for all lineages.
    jumps : bool
        Whether a daughter's log rate may, rarely, take a much wider step.
    trend : bool
        Whether the log of every rate of speciation rises or falls steadily with time. Its slope is
        the ``effect`` of the predictor "time".
    fossil_intervals : list of float, optional
        With ``fossil_tips=True``, the ages at which the fossil rate may change.
    prior : {"default", "maliet2020", "ronquist2021"} or ClaDSPrior
    condition : {"survival", "none"}
        Whether the likelihood is conditioned on both crown lineages being sampled.
    n_time_slices : int
        The curves through time are given at the ends of this many equal intervals.
    min_ess, max_rhat : float
        Sampling goes on until every parameter reaches both.
    max_time : float, optional
        Seconds after which to stop, keep the draws and warn.
    n_chains : int
        Quadrature's draws are independent, and are only cut into this many chains.
    n_jobs : int
        Threads, or processes for a set of trees; -1 is one a core. It never changes the result.
    random_state : int or numpy.random.Generator, optional
    progress : bool or "auto"
    checkpoint : path, optional
        A file to save the run to as it goes, and to resume it from.

    Attributes
    ----------
    posterior_ : xarray.Dataset
        Draws of ``sigma``, ``alpha``, ``epsilon``, ``lambda0``, ``m``, ``branch_rate`` (at the
        branch's start), ``tip_rate`` (at the present), ``n_lineages`` and ``mean_rate``. Where
        the model has them, also ``mu``, ``fossil_rate`` (by ``interval``, if there are several),
        ``effect`` (by ``predictor``), ``jump_probability`` and ``jump_sigma``. With predictors,
        ``lambda0`` holds where they are all 0. The other rates, and ``crown_rate``, include them.
    converged_ : bool
    problems_, notes_ : list of str
        Why the run has not converged, and what was assumed about the input.
    tree_ : FlatTree
        The fitted tree, or a set's summary tree, as arrays in preorder.
    node_ages_ : numpy.ndarray
        The age of each of its nodes, in its unit of time.
    sampling_fraction_ : pandas.Series
        By tip.
    fossil_tips_ : bool
        Whether tips short of the present were read as fossils.
    predictors_ : dict of str to pandas.Series
        Each covariate by age, as it was fitted, and with a trend the "time" since the crown.
    backbone_fraction_ : float
        A further factor on the branches that join clades, from a BAMM file or a taxonomy.
    method_ : str
        The engine that ran.
    log_evidence_, log_evidence_error_ : float
        The log marginal likelihood of the oriented, unlabelled tree, and its standard error.
        NaN after augmentation, under flat priors and for a set of trees.
    trees_ : pandas.DataFrame or None
        For a set of trees: each one's posterior means, evidence and convergence, by index.
    failed_trees_ : dict of int to str
        Why each tree that was left out of a set could not be fitted.

    Examples
    --------
    >>> import dendropy_diversification as dd
    >>> tree = dd.datasets.load_tree()
    >>> clads = dd.ClaDSEstimator(random_state=1).fit(tree, sampling_fraction=0.8)
    >>> clads.converged_
    True
    """

    _prior_class = ClaDSPrior
    parameters = PARAMETERS

    def __init__(
        self,
        *,
        method: str = "auto",
        model: str = "clads2",
        jumps: bool = False,
        trend: bool = False,
        fossil_intervals: Iterable[float] | None = None,
        prior: str | ClaDSPrior = "default",
        condition: str = "survival",
        n_time_slices: int = 50,
        min_ess: float = 400,
        max_rhat: float = 1.01,
        max_time: float | None = None,
        n_chains: int = 4,
        n_jobs: int | None = -1,
        random_state: RandomState = None,
        progress: bool | str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.method = method
        self.model = model
        self.jumps = jumps
        self.trend = trend
        self.fossil_intervals = fossil_intervals
        self.prior = prior
        self.condition = condition
        self.n_time_slices = n_time_slices
        self.min_ess = min_ess
        self.max_rhat = max_rhat
        self.max_time = max_time
        self.n_chains = n_chains
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress
        self.checkpoint = checkpoint

    def fit(
        self,
        tree: TreeOrSet,
        sampling_fraction: "FractionsGiven | None" = 1.0,
        *,
        fossil_tips: bool = False,
        end_age: float = 0.0,
        covariates: Covariates | None = None,
        burn_in: float | None = None,
        thin: int = 1,
        summary_tree: "int | TreeOrPath | None" = None,
    ) -> Self:
        """Draw from the posterior.

        Parameters
        ----------
        tree : dendropy.Tree, skbio.TreeNode or path; or a TreeList or list of them
            A dated tree. It is not changed. The trees of a set are fitted one by one,
            on joblib's backend, and pooled with equal weight by tip name and by clade.
        sampling_fraction : float, mapping, pandas.Series or path
            The share of living species that are in the tree: one number, or one by tip name.
            None, which scikit-learn passes as its ``y``, is 1.
        fossil_tips : bool
            Read tips short of the present as fossils, and those on branches of no length, like
            labelled nodes with one child, as sampled ancestors. Otherwise such a tree is refused.
        end_age : float
            The age of the youngest tip, if it is a fossil.
        covariates : mapping, DataFrame or path, optional
            Curves through time on which speciation, and with it extinction by turnover, may
            depend: for each name a Series indexed by age, or a file. They must span the tree.
        burn_in : int or float, optional
            The number or share of a set's trees to drop from its start. A file of several trees
            needs it, if only as 0.
        thin : int
            Fit one in this many of the rest.
        summary_tree : int, tree or path, optional
            The tree that carries a set's pooled rates, or its index from 0, the burn-in counted.
            By default, the set's maximum clade credibility tree.

        Examples
        --------
        >>> tree = dd.datasets.load_tree()
        >>> dd.ClaDSEstimator(model="birth_death", random_state=1).fit(tree, 0.8).converged_
        True
        """
        self._check_settings()
        sampling_fraction = 1.0 if sampling_fraction is None else sampling_fraction
        circumstances = Circumstances.checked(
            fossil_tips, end_age, self.fossil_intervals, covariates, self.trend
        )
        given = tree_or_set(tree, burn_in)
        sample = None
        if isinstance(given, FlatTree):
            if burn_in is not None or thin != 1 or summary_tree is not None:
                raise InputError(
                    "burn_in, thin and summary_tree are for a set of trees: a list, or a file "
                    "with a burn_in."
                )
            data, of_set = TreeData.checked(given, sampling_fraction, circumstances), {}
        else:
            trees = TreeSet(
                given, sampling_fraction, burn_in or 0, thin, summary_tree, circumstances
            )
            data, of_set = trees.summary, {"set.fingerprint": trees.fingerprint}
            sample = partial(type(self)._sample_set, trees=trees)
        _check_model(data, _prior_for(data, self.get_params(deep=False)), self.method)
        if self.model != "yule":
            data.check_informative()
        self._fit(data.to_arrays() | of_set, sample)
        self._tree.share_taxa_of(data)
        return self

    def predict(
        self,
        tree: "TreeOrPath | None" = None,
        sampling_fraction: "FractionsGiven | None" = None,
        output: str = "dendropy",
    ) -> BuiltTree:
        """Return a new tree annotated with its rates.

        Every node has ``rate`` (at its branch's start: the posterior geometric mean),
        ``rate_mean``, ``rate_median``, ``rate_mode`` (on the log scale, as in the paper),
        ``rate_95%_HPD``, ``extinction_rate`` (``rate`` times the median ε, or the median μ) and
        ``branch``, and with jumps ``jump_probability``; tips also have ``tip_rate``,
        ``tip_rate_mode`` and ``tip_rate_95%_HPD``. The root has the rate just before the crown.
        In a fit saved by release 0.1, ``rate`` and ``tip_rate`` are the modes.
        After a set of trees this is the summary tree, and nodes also have ``clade_support``: the
        share of trees with that clade, which are those that its rate comes from.

        Parameters
        ----------
        tree : dendropy.Tree, skbio.TreeNode or path, optional
            Another tree, whose rates are drawn under the fitted parameters. It is read with the
            fit's ``fossil_tips``, ``end_age`` and ``covariates``.
        sampling_fraction
            That tree's, as in `fit`. By default the fit's. Fractions that differ among the fitted
            tips apply only to a tree of the same tips, or of one of their clades.
        output : {"dendropy", "skbio", "flat"}
            "flat" gives arrays, which `write_nexus` and the plots take, and which are quicker.

        Examples
        --------
        >>> clads = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> tip = clads.predict().leaf_nodes()[0]
        >>> tip.annotations.get_value("tip_rate") > 0
        True
        """
        check_choice("output", output, (*OUTPUTS, "flat"))
        flat = self._annotated(tree, sampling_fraction)
        return flat if output == "flat" else build_tree(flat, output=output)

    def score(self, tree: TreeOrSet, sampling_fraction: "FractionsGiven | None" = None) -> float:
        """The log of a tree's likelihood, averaged over the draws of the parameters.

        Parameters
        ----------
        tree : dendropy.Tree, skbio.TreeNode or path; or a TreeList or list of them
            In the fitted tree's unit of time. Several trees get the mean of their scores.
        sampling_fraction
            As in `predict`.

        Examples
        --------
        >>> tree = dd.datasets.load_tree()
        >>> yule = dd.ClaDSEstimator(model="yule", random_state=1).fit(tree, 0.8)
        >>> yule.score(tree) == yule.score(tree, 0.8)
        True
        """
        check_is_fitted(self)
        given = tree_or_set(tree, None)
        trees = [given] if isinstance(given, FlatTree) else map(given.__getitem__, given.after())
        survival = self.settings_["condition"] == "survival"
        others = (self._other(each, sampling_fraction) for each in trees)
        scores = [
            log_mean_likelihood(data, self.posterior_, survival, self.seed_) for data in others
        ]
        return float(np.mean(scores))

    def tip_rates(self) -> pd.DataFrame:
        """By tip: ``tip_rate``, mean, median, mode, 95% HPD and the DR statistic.

        ``tip_rate`` is the posterior geometric mean of the rate at the present, as in `predict`.
        The mode is on the log scale. A fossil has the rate at its own ``age``, and no DR.

        For a set of trees, DR is their mean, and ``between_tree_sd`` is the standard deviation of
        their posterior means.

        Examples
        --------
        >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> fastest = fit.tip_rates().nlargest(3, "tip_rate")
        >>> bool((fastest["hpd_low"] < fastest["tip_rate"]).all())
        True
        """
        check_is_fitted(self)
        table = outputs.tip_table(self.posterior_, self._tree)
        return table.assign(**self._across_trees(dr="dr", between_tree_sd="tip_between_tree_sd"))

    def branch_rates(self) -> pd.DataFrame:
        """By branch: ``rate``, mean, median, mode and 95% HPD.

        ``rate`` is the posterior geometric mean of the rate at the branch's start, as in `predict`.
        The mode is on the log scale. A branch is known by its ``parent`` (the branch above it, or
        the crown), ``start_age``, ``end_age``, ``n_tips`` and, if it is terminal, its ``tip``.
        With jumps, ``jump_probability`` is that of at least one, at the branch's start or along it.

        For a set of trees, also ``clade_support`` and ``between_tree_sd``.

        Examples
        --------
        >>> fit = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> len(fit.branch_rates()) == 2 * len(fit.tip_rates()) - 2
        True
        """
        check_is_fitted(self)
        table = outputs.branch_table(self.posterior_, self._tree)
        columns = {"clade_support": "clade_support", "between_tree_sd": "branch_between_tree_sd"}
        return table.assign(**self._across_trees(**columns))

    def through_time(self, clade: "CladeGiven | None" = None) -> pd.DataFrame:
        """By age: all lineages and their mean rate, with 95% HPD, and the lineages in the tree.

        Ages are in the tree's unit of time, and rates are per lineage and per that unit.

        Parameters
        ----------
        clade : list of str, str or int, optional
            Tip names, a node's label, a genus or a branch's number. A clade's table starts at its
            crown, and its mean rate is of the lineages in the tree alone: it has no ``n_lineages``.

        Examples
        --------
        >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> int(fit.through_time()["n_reconstructed"].iloc[0])
        2
        """
        check_is_fitted(self)
        if clade is not None:
            return self._clade_through_time(clade)
        return outputs.curve_table(self.posterior_, self._tree)

    def effects(self) -> pd.DataFrame:
        """By predictor: its effect on the log of the speciation rate.

        ``effect`` is the posterior mean for each unit of the predictor, and ``effect_per_sd`` for
        each standard deviation of it over the tree's span; each has a 95% HPD interval from
        ``_low`` to ``_high``. ``bayes_factor`` is for this effect against none, given the others.
        It takes the posterior to be normal, and so is rough when large: `compare` is exact.

        Examples
        --------
        >>> tree = dd.datasets.load_tree()
        >>> fit = dd.ClaDSEstimator(model="yule", trend=True, random_state=1).fit(tree, 0.8)
        >>> list(fit.effects().index)
        ['time']
        """
        check_is_fitted(self)
        if "effect" not in self.posterior_:
            raise InputError("This fit has no effects. Fit with covariates=, or with trend=True.")
        return effect_table(self.posterior_, self._tree, _prior_for(self._tree, self.settings_))

    def sample_trees(
        self, n: int = 1, random_state: RandomState = None, output: str = "dendropy"
    ) -> list[BuiltTree]:
        """Draw complete trees from the posterior.

        Each node has its lineage's ``rate``, and ``hidden``, which is 1 if it has no sampled
        descendant. Each tip's ``status`` is "sampled", "unsampled", "extinct" or "fossil". A fossil
        is a tip of no length on its lineage. Without `random_state` the fit's own seed is used.

        Examples
        --------
        >>> fit = dd.ClaDSEstimator(model="yule", random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> complete = fit.sample_trees(1)[0]
        >>> sorted({tip.annotations.get_value("status") for tip in complete.leaf_nodes()})
        ['sampled', 'unsampled']
        """
        check_is_fitted(self)
        check_choice("output", output, OUTPUTS)
        if self.trees_ is not None:
            raise InputError(
                "A fit to a set of trees keeps only the summary tree, so it cannot draw complete "
                "trees. Fit one tree of the set alone, and sample from that fit."
            )
        seed = self.seed_ if random_state is None else resolve_seed(random_state)
        draws = parameter_draws(self.posterior_)
        chosen = stream(seed).choice(len(draws), check_count("n", n), replace=n > len(draws))
        return fixed.augment(self._tree, [draws[index] for index in chosen], seed, output)

    @classmethod
    def _upgrade_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return upgrade_settings(settings)

    def _draw_prior(self, n_draws: int, rng: np.random.Generator) -> pd.DataFrame:
        at_crown = self._tree.timeline.at(np.array([self._tree.crown_age]))[:, 0]
        return _prior_for(self._tree, self.settings_).sample(n_draws, rng, at_crown)

    def _other(self, tree: TreeOrPath, sampling_fraction: "FractionsGiven | None") -> TreeData:
        flat = as_flat(tree)
        if sampling_fraction is None:
            sampling_fraction = fitted_fractions(self._tree, flat)
        return TreeData.checked(flat, sampling_fraction, self._tree.circumstances)

    def _has_same_data(self, other: Self) -> bool:
        return self._tree.is_same_as(other._tree)

    def _advice(self, check: str, is_above: bool) -> str:
        return advice_on(check, is_above)

    @property
    def has_polytomies_(self) -> bool:
        """Whether the fit averaged over resolutions of the tree."""
        check_is_fitted(self)
        return self._tree.has_polytomies

    def _check_settings(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("condition", self.condition, CONDITIONS)
        if not isinstance(self.jumps, bool | np.bool_):
            raise InputError(f"jumps={self.jumps!r} must be True or False.")
        if check_count("n_time_slices", self.n_time_slices) > _MOST_TIME_SLICES:
            raise InputError(f"n_time_slices is past the limit of {_MOST_TIME_SLICES:,}.")

    def _sample(self, data: Data, run: Run) -> Fitted | None:
        tree = TreeData.from_arrays(data)
        prior = _prior_for(tree, self.get_params(deep=False))
        method = self.method
        if method == "auto":
            is_tiny = 0 < prior.sigma_at(-3.0) < _SMALLEST_AUTO_SIGMA
            method = "augmentation" if is_tiny and prior.names == CORE else "quadrature"
        engine = Augmentation if method == "augmentation" else ImportanceSampling
        fitted = engine(tree, prior, self.condition == "survival", self.n_time_slices, run).fit()
        if fitted is not None:
            fitted.notes.extend([*tree.notes, *prior.conflicts(fitted.posterior).values()])
            fitted.notes.extend(trend_notes(fitted.posterior, tree))
            if np.mean(fitted.posterior["sigma"].values > 0.8 * LARGEST_SIGMA) > 0.005:
                fitted.notes.append(
                    f"The tree says little about sigma, whose prior ends at {LARGEST_SIGMA:g}."
                )
        return fitted

    def _sample_set(self, run: Run, trees: TreeSet) -> Fitted | None:
        single = clone(self).set_params(n_time_slices=own_time_slices(self.n_time_slices))
        return SetRun(trees, single._sample, self.n_time_slices, run).fit()

    def _unpack(self, data: Data) -> None:
        self._tree = TreeData.from_arrays(data)
        self.method_: str = self.info_["method"]
        self.tree_, self.node_ages_ = self._tree.flat, self._tree.ages
        tips, fractions = pd.Index(self.tree_.tip_labels, name="tip"), self._tree.fractions
        self.sampling_fraction_ = pd.Series(fractions.tips, tips, name="sampling_fraction")
        self.backbone_fraction_ = fractions.backbone
        self.fossil_tips_ = self._tree.circumstances.fossil_tips
        self.predictors_ = {
            curve.name: pd.Series(curve.values, pd.Index(curve.ages, name="age"), name=curve.name)
            for curve in self._tree.timeline.curves
        }
        self.trees_ = pooling.tree_table(self.info_["trees"]) if "trees" in self.info_ else None
        failures = self.info_.get("failed_trees", {})
        self.failed_trees_: dict[int, str] = {int(index): why for index, why in failures.items()}

    def _across_trees(self, **coordinates: str) -> dict[str, np.ndarray]:
        """Coordinates of a pooled posterior, renamed; nothing for one tree."""
        if self.trees_ is None:
            return {}
        return {name: self.posterior_[source].values for name, source in coordinates.items()}

    def _parameter_table(self) -> pd.DataFrame:
        table = self._summarize(names_in(self.posterior_))
        conflicts = _prior_for(self._tree, self.settings_).conflicts(self.posterior_)
        table["note"] = ["prior conflict" if name in conflicts else "" for name in table.index]
        if self.trees_ is not None:
            return pooling.with_spread(table, self.info_["trees"], self.posterior_["sigma"].size)
        return table.assign(ess=table["ess"].clip(upper=self.info_.get("effective_size")))

    def _simulate_checks(self, rng: np.random.Generator) -> dict[str, PredictiveCheck]:
        draws, rates = parameter_draws(self.posterior_), self.posterior_["branch_rate"].values
        return check_tree_shape(self._tree, draws, self.seed_, rng, rates)

    def _annotated(
        self, tree: "TreeOrPath | None", sampling_fraction: "FractionsGiven | None"
    ) -> FlatTree:
        check_is_fitted(self)
        data, posterior = self._tree, self.posterior_
        if tree is not None:
            data = self._other(tree, sampling_fraction)
            posterior = rates_of(data, posterior, self.settings_["min_ess"], self.seed_)
        elif not (
            sampling_fraction is None or data.is_same_as(self._other(data.flat, sampling_fraction))
        ):
            raise InputError(
                "This sampling_fraction is not the one that the tree was fitted under. Fit again "
                "with it; here it is for another tree."
            )
        provenance = {
            "clads_version": self.version_,
            "clads_method": self.method_,
            "clads_model": self.settings_["model"],
            "clads_condition": self.settings_["condition"],
            "clads_seed": str(self.seed_),
            "clads_converged": str(self.converged_).lower(),
        }
        if extras := [name for name in names_in(self.posterior_) if name not in CORE]:
            provenance["clads_extensions"] = " ".join(extras)
        annotations = outputs.node_annotations(posterior, data)
        if self.trees_ is not None:
            provenance["clads_n_trees"] = str(len(self.trees_))
        if "clade_support" in posterior.coords:
            support = posterior["clade_support"].values
            annotations["clade_support"] = np.r_[np.ones(data.branches[0]), support]
        return annotate(data.flat, annotations, provenance)


def _prior_for(data: TreeData, settings: dict[str, Any]) -> Prior:
    prior, model, condition = (settings[name] for name in ("prior", "model", "condition"))
    return prepare_prior(prior, model, condition, data, settings["jumps"])


def _check_model(data: TreeData, prior: Prior, method: str) -> None:
    """Refuse at once what no run could fit."""
    if method == "augmentation" and prior.names != CORE:
        raise InputError(
            "method='augmentation' lacks ClaDS1, fossil tips, covariates, the trend and jumps. "
            "Use method='quadrature'."
        )
    if len(prior.sampled) > MOST_AXES:
        raise InputError(
            f"This model has {len(prior.sampled)} parameters to sample, past the limit of "
            f"{MOST_AXES}: {name_some(prior.sampled, 12)}. Use fewer covariates or fossil "
            "intervals, or fix some parameters in the prior."
        )
    if too_old := [age for age in data.circumstances.boundaries if age >= data.crown_age]:
        raise InputError(
            f"fossil_intervals has the age {too_old[0]:g}, but the tree starts at "
            f"{data.crown_age:g}. Give ages within it, in its unit of time."
        )
    deaths = [prior.marginals[name] for name in ("epsilon", "mu") if name in prior.marginals]
    is_immortal = all(marginal.fixed == -np.inf for marginal in deaths)
    if is_immortal and data.end_ages.any() and data.fractions.tips.min() == 1:
        raise InputError(
            "This model has no extinction, so it cannot explain lineages that end in a fossil. "
            "Use model='clads2', 'clads1' or 'birth_death'."
        )
