"""``tree.diversification``: the package's functions as methods of a tree.

Each method imports what it needs, so that importing the package stays quick.
"""

import os
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

import dendropy

from dendropy_diversification.errors import check_keywords, suggests_keywords

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import pandas as pd
    from numpy.typing import ArrayLike

    from dendropy_diversification.clads.estimator import ClaDSEstimator
    from dendropy_diversification.clads.parameters import Parameters
    from dendropy_diversification.clads.timeline import Circumstances
    from dendropy_diversification.inference.runtime.streams import RandomState
    from dendropy_diversification.io.curves import Covariates
    from dendropy_diversification.trees.building import BuiltTree
    from dendropy_diversification.trees.io.sampling_tables import FractionsGiven


class Diversification:
    """Diversification analyses of one DendroPy or scikit-bio tree. None of them changes it.

    Rates are per lineage and unit of the tree's own time.

    Examples
    --------
    >>> import dendropy
    >>> tree = dendropy.Tree.get(data="((A:1,B:1):2,C:3);", schema="newick")
    >>> float(tree.diversification.dr()["A"])
    0.5
    """

    def __init__(self, tree: "BuiltTree") -> None:
        self._tree = tree

    def clads(self, sampling_fraction: "FractionsGiven" = 1.0, **settings: Any) -> "ClaDSEstimator":
        """Fit ClaDS, and return the fitted `ClaDSEstimator`, which takes the `settings`.

        Parameters
        ----------
        sampling_fraction : float, mapping, pandas.Series, DataFrame or path
            The share of living species that are in the tree.
        **settings
            As for `ClaDSEstimator`, and ``fossil_tips``, ``end_age`` and ``covariates`` as for its
            ``fit``.

        Returns
        -------
        ClaDSEstimator

        Examples
        --------
        >>> tree = dd.datasets.load_tree()
        >>> fit = tree.diversification.clads(0.8, model="yule", n_jobs=1, random_state=1)
        >>> len(fit.tip_rates())
        150
        """
        from dendropy_diversification.clads.estimator import ClaDSEstimator

        names = ("fossil_tips", "end_age", "covariates")
        facts = {name: settings.pop(name) for name in names if name in settings}
        return ClaDSEstimator(**settings).fit(self._tree, sampling_fraction, **facts)

    @suggests_keywords
    def log_likelihood(
        self,
        *,
        lambda0: float,
        sigma: float,
        alpha: float,
        epsilon: float = 0.0,
        mu: float = 0.0,
        fossil_rate: "float | Sequence[float]" = 0.0,
        fossil_intervals: "Sequence[float] | None" = None,
        end_age: float = 0.0,
        covariates: "Covariates | None" = None,
        effects: "Mapping[str, float] | None" = None,
        jump_probability: float = 0.0,
        jump_sigma: float = 0.0,
        sampling_fraction: "FractionsGiven" = 1.0,
        condition: str = "survival",
        tolerance: float = 0.01,
    ) -> float:
        """The ClaDS log likelihood of this reconstructed tree, oriented and unlabelled.

        The grid is refined until a finer and wider one changes the value by less than
        `tolerance`, and the finer value is returned. The tree must bifurcate, and even its shortest
        branches are taken as given.

        Parameters
        ----------
        lambda0 : float
            The speciation rate just before the crown split, per unit of the tree's time, with
            every covariate at 0.
        sigma, alpha : float
            A daughter's log rate is normal around log(`alpha` times its parent's), with
            standard deviation `sigma`.
        epsilon : float
            Extinction rate divided by speciation rate.
        mu : float
            A further extinction rate, the same for all lineages, as in ClaDS1.
        fossil_rate : float or sequence of float
            Above 0, it allows fossil tips and sampled ancestors. One rate, or one for each
            interval, oldest first.
        fossil_intervals : sequence of float, optional
            The ages of the boundaries between those intervals.
        end_age : float
            The age of the youngest tip, if it is a fossil.
        covariates, effects : mapping, optional
            Curves through time, as for `ClaDSEstimator.fit`, and by name the change in log
            speciation rate for each unit of them. The effect "time" needs no curve: it is for each
            unit of time since the crown.
        jump_probability, jump_sigma : float
            With this chance, a daughter's log rate has this standard deviation in place of `sigma`.
        sampling_fraction : float, mapping, pandas.Series, DataFrame or path
            The share of living species that are in the tree.
        condition : {"survival", "none"}
            Whether to condition on both crown lineages being sampled.
        tolerance : float
            In natural log units.

        Returns
        -------
        float

        Examples
        --------
        >>> import dendropy
        >>> tree = dendropy.Tree.get(data="((A:1,B:1):2,C:3);", schema="newick")
        >>> value = tree.diversification.log_likelihood(lambda0=0.5, sigma=0, alpha=1)
        >>> round(value, 2)  # pure birth: log(0.5) - 0.5 * 7
        -4.19
        """
        from dendropy_diversification.clads import fixed
        from dendropy_diversification.clads.data import TreeData
        from dendropy_diversification.clads.known import check_pace, known_model

        parameters, circumstances = known_model(
            *(lambda0, sigma, alpha, epsilon),
            mu=mu,
            fossil_rate=fossil_rate,
            fossil_intervals=fossil_intervals,
            end_age=end_age,
            covariates=covariates,
            effects=effects,
            jump_probability=jump_probability,
            jump_sigma=jump_sigma,
        )
        data = TreeData.checked(self._tree, sampling_fraction, circumstances, keep_floors=True)
        check_pace(parameters, data.timeline)
        return fixed.log_likelihood(data, parameters, condition, tolerance)

    def augment(
        self,
        *,
        lambda0: float,
        sigma: float,
        alpha: float,
        epsilon: float = 0.0,
        sampling_fraction: "FractionsGiven" = 1.0,
        random_state: "RandomState" = None,
        **more: Any,
    ) -> "BuiltTree":
        """Draw the rates and the extinct and unsampled lineages, given the ClaDS parameters.

        Parameters
        ----------
        lambda0, sigma, alpha, epsilon, sampling_fraction
            As for `log_likelihood`.
        random_state : int or numpy.random.Generator, optional
        **more
            The other parameters of `log_likelihood`, from `mu` to `jump_sigma`.

        Returns
        -------
        dendropy.Tree or skbio.TreeNode
            A new tree of this one's kind, annotated as by `ClaDSEstimator.sample_trees`.

        Examples
        --------
        >>> import dendropy
        >>> tree = dendropy.Tree.get(data="((A:1,B:1):2,C:3);", schema="newick")
        >>> known = {"lambda0": 0.5, "sigma": 0.1, "alpha": 1, "epsilon": 0.5}
        >>> complete = tree.diversification.augment(**known, random_state=1)
        >>> sum(tip.annotations.get_value("status") == "sampled" for tip in complete.leaf_nodes())
        3
        """
        from dendropy_diversification.clads import fixed
        from dendropy_diversification.clads.data import TreeData
        from dendropy_diversification.clads.known import check_pace
        from dendropy_diversification.inference.runtime.streams import resolve_seed

        parameters, circumstances = _known(self.augment, lambda0, sigma, alpha, epsilon, **more)
        data = TreeData.checked(self._tree, sampling_fraction, circumstances)
        check_pace(parameters, data.timeline)
        output = "dendropy" if isinstance(self._tree, dendropy.Tree) else "skbio"
        return fixed.augment(data, [parameters], resolve_seed(random_state), output)[0]

    def complete_log_likelihood(
        self, *, lambda0: float, sigma: float, alpha: float, epsilon: float = 0.0, **more: Any
    ) -> float:
        """The log density of this complete tree and its ``rate`` annotations under ClaDS.

        This is equation 1 of Maliet and Morlon (2020), with the branch lengths that it omits.
        Rates have lognormal densities, the crown split has no factor, and sampling plays no part.
        A tip is extinct if its ``status`` says so or, without one, if it ends before the present.
        A fossil is a tip of no length whose status is "fossil".

        Parameters
        ----------
        lambda0, sigma, alpha, epsilon, **more
            As for `log_likelihood`.

        Returns
        -------
        float

        Examples
        --------
        >>> import dendropy
        >>> tree = dendropy.Tree.get(data="(A[&rate=0.5]:3,B[&rate=0.5]:3);", schema="newick")
        >>> tree.diversification.complete_log_likelihood(lambda0=0.5, sigma=0, alpha=1)
        -3.0
        """
        from dendropy_diversification.clads.histories.complete_trees import complete_log_likelihood
        from dendropy_diversification.trees.flat import flatten

        model = _known(self.complete_log_likelihood, lambda0, sigma, alpha, epsilon, **more)
        return complete_log_likelihood(flatten(self._tree), *model)

    def dr(self) -> "pd.Series":
        """The DR statistic of Jetz et al. (2012), by tip name.

        Returns
        -------
        pandas.Series
            Per unit of the tree's time.

        Examples
        --------
        >>> import dendropy
        >>> tree = dendropy.Tree.get(data="((A:1,B:1):2,C:3);", schema="newick")
        >>> tree.diversification.dr().round(2).to_dict()
        {'A': 0.5, 'B': 0.5, 'C': 0.33}
        """
        import pandas as pd

        from dendropy_diversification.trees.flat import flatten
        from dendropy_diversification.trees.statistics import dr

        flat = flatten(self._tree)
        return pd.Series(dr(flat), index=pd.Index(flat.tip_labels, name="tip"), name="dr")

    @suggests_keywords
    def fbd_log_likelihood(
        self,
        *,
        speciation: "ArrayLike",
        extinction: "ArrayLike",
        fossil: "ArrayLike",
        intervals: "Sequence[float] | None" = None,
        extant_sampling: float | str = "auto",
        origin: float | None = None,
        end_age: float | str = "auto",
        condition: str = "sampling",
    ) -> float:
        """The log density of a dated tree under the skyline fossilized birth–death model.

        The density is that of the oriented, unlabelled tree. A sampled ancestor is a fossil tip
        on a branch of no length, or a labelled node with one child.

        Parameters
        ----------
        speciation, extinction, fossil : float or sequence of float
            Per unit of the tree's time: one rate, or one for each interval, oldest first.
        intervals : sequence of float, optional
            The ages of the boundaries.
        extant_sampling : float, default 1
            The share of living species that are in the tree.
        origin : float, optional
            The age at which one lineage starts; by default the top of the root's branch. If the
            root has none, two lineages start at the root.
        end_age : float, default 0
            The age of the youngest tip. Above 0, every tip is a fossil, and the clade left no
            later sample: by default it is extinct. With ``extant_sampling=0`` the process stops
            at that tip instead.
        condition : {"sampling", "none"}
            Whether each starting lineage is conditioned to leave a sample.

        Returns
        -------
        float

        Examples
        --------
        >>> import dendropy
        >>> tree = dendropy.Tree.get(data="((A:2,fossil:1):1,B:3);", schema="newick")
        >>> tree.diversification.fbd_log_likelihood(speciation=0.3, extinction=0.1, fossil=0.2) < 0
        True
        """
        from dendropy_diversification.fbd.likelihood import tree_log_likelihood

        return tree_log_likelihood(
            self._tree,
            speciation=speciation,
            extinction=extinction,
            fossil=fossil,
            intervals=intervals,
            extant_sampling=extant_sampling,
            origin=origin,
            end_age=end_age,
            condition=condition,
        )

    @suggests_keywords
    def write_nexus(self, path: str | os.PathLike[str] | IO[str]) -> None:
        """Write the tree with its annotations. See `dendropy_diversification.write_nexus`.

        Parameters
        ----------
        path : path or text stream

        Examples
        --------
        >>> dd.datasets.load_tree().diversification.write_nexus("copy.nex")
        >>> len(dd.read_tree("copy.nex").leaf_nodes())
        150
        """
        from dendropy_diversification.trees.io.nexus import write_nexus

        write_nexus(self._tree, path)


def _known(
    method: Callable[..., object], /, *core: float, **more: Any
) -> "tuple[Parameters, Circumstances]":
    """The model of a method that takes the further parameters of `log_likelihood`."""
    from inspect import signature

    from dendropy_diversification.clads.known import known_model

    names = {**signature(method).parameters, **signature(known_model).parameters}
    check_keywords(method.__qualname__, more, [name for name in names if name != "more"])
    return known_model(*core, **more)


dendropy.Tree.diversification = property(Diversification)
