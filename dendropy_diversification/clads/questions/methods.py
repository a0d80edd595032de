"""The methods of a fitted `ClaDSEstimator` that ask about traits, clades and shifts."""

from collections.abc import Iterable

import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.questions.clades import BranchDraws
from dendropy_diversification.clads.questions.fitted_trees import all_trees, as_plain, own_tree
from dendropy_diversification.clads.questions.splits import Splits
from dendropy_diversification.clads.questions.traits import trait_table
from dendropy_diversification.errors import InputError, check_number, suggests_keywords
from dendropy_diversification.inference.runtime.saving import SavedFit
from dendropy_diversification.trees.io.clades import (
    CladeGiven,
    CladesGiven,
    find_clade,
    find_clades,
)
from dendropy_diversification.trees.io.tip_tables import TipTableGiven
from dendropy_diversification.trees.io.traits import trait_columns


class Questions:
    """A part of `ClaDSEstimator`."""

    posterior_: xr.Dataset
    seed_: int
    _tree: TreeData
    _saved: SavedFit

    @property
    def rates_vary_(self) -> bool:
        """Whether the fitted model lets rates differ among lineages."""
        check_is_fitted(self)
        return bool(self.posterior_["sigma"].values.any())

    @suggests_keywords
    def trait_test(
        self, traits: TipTableGiven, *, discrete: str | Iterable[str] = (), by_state: bool = False
    ) -> pd.DataFrame:
        """Test whether traits go with speciation rate, allowing for the tree.

        Parameters
        ----------
        traits : DataFrame, Series, mapping or path
            Values by tip name, some of which may be missing. See `read_traits`.
        discrete : str or list of str
            Columns whose numbers are codes of states.
        by_state : bool
            Give a trait of many states a row for each, rather than for the most telling one.

        Returns
        -------
        pandas.DataFrame
            By trait: its ``kind`` and the ``n_tips`` that have it; ``effect``, the change in log
            speciation rate for each unit of the trait, or in ``state`` against all other states;
            that effect's 95% interval, ``effect_low`` to ``effect_high``; the two-sided
            ``p_value``; ``p_adjusted``, by Holm's method, for the number of rows; and a ``note``.

        Examples
        --------
        >>> clads = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> parity = {tip: int(tip[-1]) % 2 for tip in clads.tip_rates().index}
        >>> clads.trait_test(parity)["kind"].item()
        'binary'
        """
        check_is_fitted(self)
        values = trait_columns(traits, self._tree.flat.tip_labels, discrete=discrete)
        trees = all_trees(self._tree, self._saved.data, self.posterior_, self.seed_)
        return trait_table(trees, values, by_state)

    @suggests_keywords
    def clade_rates(
        self, clades: "CladesGiven | None" = None, *, rank: str | None = None
    ) -> pd.DataFrame:
        """Each group's mean speciation rate, and its ratio to that of the rest of the tree.

        Parameters
        ----------
        clades : path, DataFrame, Series, mapping or list, optional
            A taxonomy, lists of tips by name, or labels of nodes. See `read_clades`. By default,
            all labelled nodes.
        rank : str, optional
            The taxonomy's column; by default the family. "genus" needs no taxonomy.

        Returns
        -------
        pandas.DataFrame
            By clade: ``n_tips``; whether it is ``monophyletic``; its common ancestor's ``branch``
            and ``crown_age``; ``rate``, per lineage and unit of time, averaged along its branches;
            its ``ratio`` to the rest, and the ``probability_faster``. The same three with ``tip_``
            are for the present. Each is a posterior mean, with a 95% HPD interval from ``_low`` to
            ``_high``.

        Examples
        --------
        >>> clads = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> tips = list(clads.tip_rates().index)
        >>> clads.clade_rates({"ends": [tips[0], tips[-1]]})["monophyletic"].to_dict()
        {'ends': False}
        """
        return self._draws().clade_table(find_clades(self._tree.flat, clades, rank))

    @suggests_keywords
    def shifts(
        self,
        clades: "CladesGiven | None" = None,
        *,
        rank: str | None = None,
        min_probability: float = 0.9,
    ) -> pd.DataFrame:
        """The branches below which the rate differs from that of the tree around, largest first.

        The change need not have been abrupt. Few true shifts can be detected, so an empty table
        does not show that there were none.

        Parameters
        ----------
        clades, rank : optional
            Groups to name the shifts after, as for `clade_rates`.
        min_probability : float
            From 0.5 to below 1.

        Returns
        -------
        pandas.DataFrame
            By branch: the ``clade``, its ``n_tips``, and the branch's ``start_age`` and
            ``end_age``; the ``probability`` of a shift there or nearby, and the share of that
            which is ``on_this_branch``; the mean ``rate`` below it and ``rate_around`` it, up to
            the next shifts; and ``size``, the log of their ratio, with a 95% HPD interval.

        Examples
        --------
        >>> clads = dd.ClaDSEstimator(random_state=1).fit(dd.datasets.load_tree(), 0.8)
        >>> bool(clads.shifts()["probability"].ge(0.9).all())
        True
        """
        draws, data = self._draws(), self._tree
        if check_number("min_probability", min_probability, minimum=0.5) >= 1:
            raise InputError(f"min_probability={min_probability!r} must be below 1.")
        if not self.rates_vary_:
            raise InputError(
                "This fit has one rate for all lineages, so it cannot show shifts. Fit "
                "model='clads2' or 'clads0', with sigma above 0."
            )
        groups = None if clades is None and rank is None else find_clades(data.flat, clades, rank)
        splits = Splits(
            as_plain(own_tree(data, self.posterior_, self.seed_), data, self.posterior_)
        )
        return draws.shift_table(splits, data.resolved(self.seed_).node_of, min_probability, groups)

    def _clade_through_time(self, clade: CladeGiven) -> pd.DataFrame:
        return self._draws().curve_table(find_clade(self._tree.flat, clade))

    def _draws(self) -> BranchDraws:
        check_is_fitted(self)
        return BranchDraws(self.posterior_, self._tree.flat, self._tree.ages)
