"""Speciation, extinction and fossilisation rates through time, from a fossil record."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from dendropy_diversification.errors import InputError, check_number
from dendropy_diversification.fbd import engines, priors
from dendropy_diversification.fbd.format_1 import models as format_1
from dendropy_diversification.fbd.intervals import IntervalSetting, named_spans
from dendropy_diversification.fbd.limits import Age
from dendropy_diversification.fbd.model import RangeModel, TreeModel
from dendropy_diversification.fbd.outputs import checks, tables
from dendropy_diversification.fbd.outputs.annotated_trees import Annotations, paint, range_tree
from dendropy_diversification.fbd.outputs.cautions import cautions
from dendropy_diversification.fbd.outputs.diversity import diversity_table
from dendropy_diversification.fbd.outputs.methods import Questions
from dendropy_diversification.fbd.outputs.posterior import with_unit
from dendropy_diversification.fbd.outputs.replicates import replicate
from dendropy_diversification.fbd.parameters import PARAMETERS
from dendropy_diversification.fbd.predictors import Covariates, Predictors
from dendropy_diversification.fbd.priors import FBDPrior
from dendropy_diversification.fbd.resolving import check_for_tree, range_model, tree_model
from dendropy_diversification.fbd.saving import pack_model, unpack_model
from dendropy_diversification.fbd.sources import RecordSource, is_tree, to_record
from dendropy_diversification.fbd.window import is_list_of_living, taxon_status
from dendropy_diversification.fossils.record import FossilRecord
from dendropy_diversification.inference.estimator import (
    BayesianEstimator,
    Data,
    Fitted,
    PredictiveCheck,
)
from dendropy_diversification.inference.parameters import Parameter
from dendropy_diversification.inference.runtime.checkpoints import KEPT, as_array, from_array
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.runtime.saving import SavedFit
from dendropy_diversification.inference.runtime.settings import encode
from dendropy_diversification.inference.runtime.streams import (
    RandomState,
    Stream,
    resolve_seed,
    stream,
)
from dendropy_diversification.io.curves import Source
from dendropy_diversification.io.units import check_unit
from dendropy_diversification.trees.building import BuiltTree, build_tree
from dendropy_diversification.trees.dating import node_ages
from dendropy_diversification.trees.flat import FlatTree
from dendropy_diversification.trees.io.reading import TreeOrPath, as_flat
from dendropy_diversification.trees.io.tip_tables import TipTableGiven

_PRIOR_DRAWS = 4000
_GIVEN_STATUS = f"{KEPT}.extant"


class FBDRangeEstimator(Questions, BayesianEstimator):
    """The skyline fossilized birth–death model, fitted to stratigraphic ranges or a dated tree.

    Parameters
    ----------
    intervals : "auto", "stages", "epochs", "periods", float, sequence of float, table or None
        Within which the rates are constant: units of the ICS chart, an even width, the ages of
        your own boundaries, or None for constant rates. "auto" divides time as finely as the
        dating supports, and says how in `notes_`. A DataFrame of ``name``, ``max_age`` and
        ``min_age``, or a mapping from names to pairs of ages, gives your own intervals names.
    sampling : {"auto", "occurrences", "ranges", "presence"}
        Use every fossil, only first and last appearances, or only presence in each bin. "auto"
        takes what the record holds.
    condition : {"sampling", "none"}
        Whether to condition on the clade leaving any sample.
    prior : "default" or FBDPrior
    method : {"auto", "quadrature", "augmentation"}
        "quadrature" sums the species' lives out, and gives the evidence; it takes no tree.
        "augmentation" is a Markov chain over the lives, and fits only the published model. "auto"
        is the chain for a tree or where the prior asks for the published model, and otherwise
        quadrature.
    age_dependence : bool
        Let a species' risk of extinction change with its age: lives are then Weibull.
    diversity_dependence : bool
        Let speciation and extinction depend on the clade's own diversity, unsampled species
        included.
    min_ess, max_rhat : float
        Run until every parameter reaches this effective sample size and this R-hat.
    max_time : float, optional
        Stop after this many seconds, keep the draws and warn.
    n_chains, n_jobs : int
        The result does not depend on `n_jobs`, the number of threads.
    random_state : int or numpy.random.Generator, optional
    progress : "auto" or bool
        "auto" shows a bar on terminals and in notebooks.
    checkpoint : path, optional
        A file to save the run to, and to resume from.

    Attributes
    ----------
    posterior_ : xarray.Dataset
        By ``interval``, oldest first: ``speciation_rate``, ``extinction_rate``, ``fossil_rate``
        (the mean over species), ``net_diversification``, ``turnover`` (extinction over
        speciation) and ``lineage_time``. By ``taxon``: ``attachment_age``, ``origination_age`` and
        ``extinction_age``. By ``age``: ``n_lineages``, unsampled species included. Where the model
        has them: ``fossil_variation``, ``patchiness``, ``hat``, ``stray_share``,
        ``last_patchiness``, ``fauna_share`` (of species in the second fauna), ``lifetime_shape``,
        and ``origin`` or ``kappa``; by ``bin``, ``bin_effort`` and ``bin_fauna_share`` (of its
        finds); by ``pulse``, ``killed``; by ``predictor``, ``speciation_effect``,
        ``extinction_effect`` and ``fossil_effect``; and by ``row`` of the record, ``stray_chance``.
    method_ : str
        What `method` came to.
    log_evidence_, log_evidence_error_ : float
        The log marginal likelihood and its standard error; NaN unless quadrature has converged.
    converged_ : bool
    notes_ : list of str
        What was assumed about the record, and left out of it.
    unit_ : {"Ma", "ka", "years"} or None
        The unit of every age. Rates are per species and per million years, thousand years or
        year. The tables and `posterior_` repeat it in ``attrs["unit"]``. None if it is not known.
    record_ : FossilRecord or None
        The record as given; None for a tree.
    sampling_ : str or None
        What `sampling` came to; None for a tree.
    open_status_ : list of str
        The taxa that could be living or extinct, in a fit that used the status of others.
    tree_ : FlatTree or None
        The tree as given, as arrays in preorder; None for a record.
    node_ages_ : ndarray or None
        The age of each node of `tree_`.
    intervals_ : Intervals
        Their ``names`` and the ``boundaries`` between them, oldest first. At boundaries younger
        than ``borrowing_below``, speciation and extinction with default priors do not change.
    window_ : Window
        The ``start``, ``end``, ``rho`` and ``rho_fossil`` that were used.
    prior_ : FBDPrior
        The prior with its defaults filled in.

    Examples
    --------
    >>> record = dd.datasets.load_fossils()
    >>> quick = {"min_ess": 30, "max_rhat": 1.2, "n_chains": 2, "random_state": 1}
    >>> fit = dd.FBDRangeEstimator(intervals="epochs", **quick).fit(record)
    >>> fit.unit_, fit.rates().index[0]
    ('Ma', 'Eocene')
    """

    _prior_class = FBDPrior
    _other_data = (
        "another record, window, sampling or status; or dates that one fit pools, as the default "
        "does, and the other takes as given, as the published model does"
    )
    parameters: ClassVar[Mapping[str, Parameter]] = PARAMETERS

    def __init__(
        self,
        *,
        intervals: IntervalSetting = "auto",
        sampling: str = "auto",
        condition: str = "sampling",
        prior: FBDPrior | str = "default",
        method: str = "auto",
        age_dependence: bool = False,
        diversity_dependence: bool = False,
        min_ess: float = 400,
        max_rhat: float = 1.01,
        max_time: float | None = None,
        n_chains: int = 4,
        n_jobs: int | None = -1,
        random_state: RandomState = None,
        progress: bool | str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.intervals = intervals
        self.sampling = sampling
        self.condition = condition
        self.prior = prior
        self.method = method
        self.age_dependence = age_dependence
        self.diversity_dependence = diversity_dependence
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
        record: "RecordSource | TreeOrPath",
        extant_sampling: float | str | None = "auto",
        start_age: Age = "auto",
        end_age: Age = "auto",
        *,
        covariates: Covariates | None = None,
        traits: "TipTableGiven | None" = None,
        effort: Source | None = None,
        n_living: int | None = None,
        time_unit: str | None = None,
        y: None = None,
    ) -> Self:
        """Draw from the posterior.

        Parameters
        ----------
        record : FossilRecord, DataFrame, dated tree, or the path of a fossil table or a tree
            A tree (DendroPy or scikit-bio) may have fossil tips and sampled ancestors.
        extant_sampling : "auto", "with_fossils" or float
            The chance that a living species is listed as alive. With "with_fossils" the status of
            taxa with fossils is known, and living taxa without fossils are left out. "auto" is
            that if the record gives a status and 0 if not; for a tree it is 1. None is "auto".
        start_age, end_age : "auto" or float
            The old and young limits of the search for fossils; by default those that the source
            states, or else those of its finds. Time between them that holds no find is evidence.
            ``start_age=None`` follows the clade from a single origin, with all older time
            searched. For a tree, `end_age` is the age of its youngest tip, by default 0. Above 0
            the clade is extinct, unless `extant_sampling` is below 1.
        covariates : mapping, Series, DataFrame or path, optional
            Curves that the three rates may follow, by name: each a Series indexed by age or a
            file, which must cover the window. A fitted `FBDRangeEstimator` is a rival clade, whose
            diversity acts on speciation and extinction.
        traits : DataFrame, Series, mapping or path, optional
            A row for each taxon, matched by name, and a column for each trait; values may be
            missing. Text and categories are discrete. Traits act on extinction and fossilisation.
        effort : Series or path, optional
            By age, the collecting per unit of time, in any unit: a known factor on the fossil rate.
        n_living : int, optional
            The number of species alive today, with fossils or without. The record must say which
            of its own taxa are among them.
        time_unit : {"Ma", "ka", "years"}, optional
            The unit of a table's ages or a tree's lengths, and so of all ages and rates. A
            FossilRecord has its own. A table's is by default found as in `read_fossils`.
        y : None
            For scikit-learn, which passes it.

        Examples
        --------
        >>> import pandas as pd
        >>> finds = pd.DataFrame({"taxon": list("AABC"), "min_age": [30, 10, 20, 5]})
        >>> finds["max_age"] = finds["min_age"] + 5
        >>> estimator = dd.FBDRangeEstimator(min_ess=30, max_rhat=1.2, random_state=1)
        >>> estimator.fit(finds, start_age=40, time_unit="ka").unit_
        'ka'
        """
        if y is not None:
            raise InputError("The range model has no target: leave y out.")
        if isinstance(self.intervals, pd.DataFrame):
            named_spans(self.intervals)  # once encoded, its headings could pass for names
        extant_sampling = "auto" if extant_sampling is None else extant_sampling
        unit = None if time_unit is None else check_unit("time_unit", time_unit)
        facts = {"extant_sampling": extant_sampling, "start_age": start_age, "end_age": end_age}
        tree = as_flat(record) if is_tree(record) else None
        if tree is not None:
            more = {
                "covariates": covariates,
                "traits": traits,
                "effort": effort,
                "n_living": n_living,
            }
            check_for_tree(self.get_params(), [name for name in more if more[name] is not None])
            data = tree.to_arrays()
            facts |= {} if unit is None else {"time_unit": unit}
        else:
            fossils = to_record(record, self.sampling, unit)
            data = fossils.to_arrays()
            data |= Predictors.read(fossils, covariates, traits, effort).to_arrays()
            facts |= {} if n_living is None else {"n_living": n_living}
            if "extant" in data and is_list_of_living(fossils, extant_sampling):
                # The draws, and so a checkpoint, depend only on which taxa are listed.
                listed = fossils.occurrences["extant"].to_numpy(np.uint8, na_value=False)
                data |= {_GIVEN_STATUS: data["extant"], "extant": listed}
        self._fit(data | {"facts": as_array(encode(facts))})
        if tree is not None and self.tree_ is not None:
            self.tree_: FlatTree | None = self.tree_.with_taxa_of(tree)
        return self

    def predict(
        self,
        tree: "TreeOrPath | None" = None,
        output: str = "dendropy",
        *,
        end_age: float | None = None,
        random_state: RandomState = None,
    ) -> BuiltTree:
        """Return the ranges as an annotated budding tree, or a dated tree with the fitted rates.

        The tree of ranges takes its branch lengths from one posterior draw. Parents are informed
        by ages alone, so it is one plausible history and **not an estimate of relationships**.
        Its tips carry each taxon's summaries over all draws.

        Every node carries its ``age``, and the median and 95% HPD interval of the three rates
        averaged along the branch above it, as far as that lies within the window. The tree
        carries `unit_` as ``time_unit``, and `version_` as ``fbd_version``.

        Parameters
        ----------
        tree : dendropy.Tree, skbio.TreeNode or path, optional
            A tree to paint, dated in `unit_`; it is not changed. After ``fit(tree)``, by default
            that tree.
        output : {"dendropy", "skbio"}
        end_age : float, optional
            The age of a dated tree's youngest tip; by default that of the fitted tree, the last
            find of a clade that is known to be extinct, or else the end of a record's window.
        random_state : int or numpy.random.Generator, optional
            Picks another tree of ranges. By default each call gives the same one.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
        >>> quick = {"method": "augmentation", "min_ess": 30, "max_rhat": 1.2, "random_state": 1}
        >>> fit = dd.FBDRangeEstimator(**quick).fit(record)
        >>> len(fit.predict().leaf_nodes()) == len(fit.taxa())
        True
        """
        check_is_fitted(self)
        annotations: Annotations = {}
        if tree is None and self.tree_ is None:
            if end_age is not None:
                raise InputError("end_age dates a tree that you give; ranges have their own ages.")
            seed = self.seed_ if random_state is None else resolve_seed(random_state)
            rng = stream(seed, Stream.RANGE_TREE)
            pick = {dim: rng.integers(self.posterior_.sizes[dim]) for dim in ("chain", "draw")}
            flat, ages, annotations = range_tree(self.posterior_.isel(pick), self.taxa(), rng)
        elif random_state is not None:
            raise InputError("random_state picks a tree of ranges; a dated tree is not drawn.")
        else:
            flat = as_flat(self.tree_ if tree is None else tree)
            ages = self._ages_to_paint(flat, end_age)
        annotations |= paint(self._model, self.posterior_, flat, ages)
        unit = {"time_unit": self.unit_} if self.unit_ else {}
        return build_tree(flat, annotations, output, {"fbd_version": self.version_} | unit)

    def summary(self, checks: bool = True) -> pd.DataFrame:
        return self._with_unit(super().summary(checks))

    summary.__doc__ = BayesianEstimator.summary.__doc__

    def rates(self) -> pd.DataFrame:
        """The rates by interval, oldest first, beside the per-capita and three-timer rates.

        Each is a posterior median per species and `unit_`, with its 95% HPD interval in
        ``..._low`` and ``..._high``. ``repeats_prior`` names the rates about which the data say
        next to nothing.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
        >>> quick = {"method": "augmentation", "min_ess": 30, "max_rhat": 1.2, "random_state": 1}
        >>> fit = dd.FBDRangeEstimator(**quick).fit(record)
        >>> list(fit.rates().columns[:4])
        ['max_age', 'min_age', 'speciation_rate', 'speciation_rate_low']
        """
        check_is_fitted(self)
        return self._with_unit(tables.rate_table(self._model, self.posterior_, self._uninformed()))

    def taxa(self) -> pd.DataFrame:
        """Each taxon's appearances, and the median and 95% HPD interval of its ages.

        Ages are in `unit_`. The attachment is where its lineage joins the sampled tree, which can
        be older than its own origination. Neither is older than the window's start. ``extant`` is
        the record's status: True, False, or NA for unknown. ``survival_probability`` is the chance
        that it outlives the window.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
        >>> quick = {"method": "augmentation", "min_ess": 30, "max_rhat": 1.2, "random_state": 1}
        >>> fit = dd.FBDRangeEstimator(**quick).fit(record)
        >>> float(fit.taxa().query("extant")["survival_probability"].min())
        1.0
        """
        model = self._range_model()
        assert self.record_ is not None
        table = tables.taxon_table(model, self.posterior_, taxon_status(self.record_))
        return self._with_unit(table)

    def diversity(self, ages: ArrayLike | None = None) -> pd.DataFrame:
        """The number of species alive, by age: median and 95% HPD interval.

        ``n_lineages`` counts all of them. ``n_sampled`` counts only the record's taxa, over their
        inferred lives, and rests far less on the model; a fit to a tree lacks it.

        Parameters
        ----------
        ages : float or sequence of float, optional
            In `unit_`, within the window. By default 101 even steps.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
        >>> quick = {"method": "augmentation", "min_ess": 30, "max_rhat": 1.2, "random_state": 1}
        >>> fit = dd.FBDRangeEstimator(**quick).fit(record)
        >>> fit.diversity().index[[0, -1]].tolist()
        [6.0, 0.0]
        """
        check_is_fitted(self)
        return self._with_unit(diversity_table(self.posterior_, ages))

    def finds_per_taxon(self) -> pd.DataFrame:
        """The share of taxa with 1, 2, 3 to 4, 5 to 8, ... finds, beside the model's prediction.

        ``median``, ``low`` and ``high`` (95%) are over records simulated from the posterior.

        Examples
        --------
        >>> record, _ = dd.simulate_fossils(0.4, 0.2, 1, start_age=6, kappa=4, random_state=1)
        >>> quick = {"method": "augmentation", "min_ess": 30, "max_rhat": 1.2, "random_state": 1}
        >>> fit = dd.FBDRangeEstimator(**quick).fit(record)
        >>> fit.finds_per_taxon().index[:4].tolist()
        [1, 2, 3, 5]
        """
        model = self._range_model()
        if model.sampling == "ranges":
            raise InputError("First and last appearances do not give the number of finds.")
        return checks.finds_table(model, self._replicated(stream(self.seed_, Stream.CHECKS)))

    def _draw_prior(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        draws = tables.prior_draws(self._model, n, rng)
        return self._with_unit(tables.as_columns(draws, self._model.parameters))

    def _ages_to_paint(self, flat: FlatTree, end_age: float | None) -> np.ndarray:
        if end_age is not None:
            return node_ages(flat) + check_number("end_age", end_age)
        if self.node_ages_ is None:
            model = self._range_model()
            is_extinct = model.window.end > 0 and not model.survival_factors.any()
            last = model.rows["min_age"].min() if is_extinct else model.window.end
            return node_ages(flat) + last
        return self.node_ages_ if flat is self.tree_ else node_ages(flat) + self.node_ages_.min()

    def _range_model(self) -> RangeModel:
        check_is_fitted(self)
        if not isinstance(self._model, RangeModel):
            raise InputError("This needs a fit to a fossil record; the estimator has a tree.")
        return self._model

    def _uninformed(self) -> dict[str, np.ndarray]:
        prior = tables.prior_draws(self._model, _PRIOR_DRAWS, stream(self.seed_, Stream.PRIOR))
        return tables.uninformed(self._model, self.posterior_, prior)

    def _resolve(self, data: Data, run: Run) -> tuple[RangeModel | TreeModel, list[str]]:
        """The model to fit, and its notes. Only a fit runs these rules; loading one does not."""
        source, facts = _source(data), from_array(data["facts"])
        settings = self.get_params(deep=False)
        if run.checkpoint is not None and run.checkpoint.is_of_first_format:
            model = format_1.resumed_model(source, settings, facts, run.saved or {})
            return model, model.notes
        if isinstance(source, FlatTree):
            model = tree_model(source, settings, **facts)
        else:
            model = range_model(
                source, settings, **facts, predictors=Predictors.from_arrays(data, source)
            )
        notes = priors.check_all_used(priors.FBDPrior.of(self.prior), model.window.start)
        return model, model.notes + notes

    def _sample(self, data: Data, run: Run) -> Fitted | None:
        model, notes = self._resolve(data, run)
        fitted = engines.sample(model, self.method, run)
        if fitted is None:
            return None
        if isinstance(model, RangeModel):
            notes = notes + cautions(model, fitted.posterior)
        return fitted._replace(notes=notes + fitted.notes, resolved=pack_model(model))

    def _has_same_data(self, other: Self) -> bool:
        ours, theirs = self._model, other._model
        if isinstance(ours, RangeModel) and isinstance(theirs, RangeModel):
            return ours.observations() == theirs.observations()
        return False

    @classmethod
    def _upgrade_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return format_1.upgraded_settings(settings)

    @classmethod
    def _upgrade(cls, saved: SavedFit) -> SavedFit:
        saved = super()._upgrade(saved)
        data, posterior, notes = saved.data, saved.posterior, saved.results["notes"]
        model = format_1.saved_model(
            _source(data), cls._decode(saved.settings), from_array(data["facts"]), posterior, notes
        )
        posterior = with_unit(posterior, model.unit)
        return saved._replace(data=data | pack_model(model), posterior=posterior)

    def _unpack(self, data: Data) -> None:
        source = _source(data)
        self.record_ = source if isinstance(source, FossilRecord) else None
        self.tree_ = source if isinstance(source, FlatTree) else None
        model = self._model = unpack_model(data, self.record_)
        self._replicates: list[np.ndarray] | None = None
        self.sampling_ = model.sampling if isinstance(model, RangeModel) else None
        self.open_status_: list[str] = (
            model.taxa.index[model.unknown].tolist() if isinstance(model, RangeModel) else []
        )
        self.node_ages_ = model.node_ages if isinstance(model, TreeModel) else None
        self.window_, self.intervals_ = model.window, model.intervals
        self.prior_, self.unit_ = model.prior, model.unit
        self.method_: str = self.info_.get("method", "augmentation")

    def _parameter_table(self) -> pd.DataFrame:
        table = self._summarize(self._model.parameters)
        table["note"] = ""
        for name, notes in self._uninformed().items():
            table.loc[table.index.str.startswith(name), "note"] = notes
        return table

    def _simulate_checks(self, rng: np.random.Generator) -> dict[str, PredictiveCheck]:
        if not isinstance(self._model, RangeModel):
            return {}
        return checks.predictive_checks(self._model, self._replicated(rng))

    def _replicated(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Simulated once for each fit, since a report needs them twice."""
        if self._replicates is None:
            self._replicates = list(replicate(self._range_model(), self.posterior_, rng))
        return self._replicates


def _source(data: Data) -> FossilRecord | FlatTree:
    if "parent" in data:
        return FlatTree.from_arrays(data)
    given = {"extant": data[_GIVEN_STATUS]} if _GIVEN_STATUS in data else {}
    return FossilRecord.from_arrays(data | given)
