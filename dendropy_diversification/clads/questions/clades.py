"""Mean rates of sets of branches, draw by draw."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from dendropy_diversification.clads.questions.shifts import find_shifts
from dendropy_diversification.clads.questions.splits import Splits
from dendropy_diversification.inference.summaries import describe
from dendropy_diversification.trees.clades import Clades
from dendropy_diversification.trees.flat import FlatTree

_BLOCK_VALUES = 2**19


def _described(name: str, draws: np.ndarray, bounds: str = "") -> dict[str, np.ndarray]:
    found = describe(draws[None])
    low, high = f"{name}{bounds}_low", f"{name}{bounds}_high"
    return {name: found.mean, low: found.hpd_low, high: found.hpd_high}


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where there is nothing below."""
    return above / np.where(below > 0, below, np.nan)


def _membership(sets: Sequence[np.ndarray], weights: np.ndarray) -> sparse.csr_array:
    """A row for each set, with the weights of its members."""
    members = np.concatenate([np.zeros(0, int), *sets])
    ends = np.cumsum([0, *map(len, sets)])
    return sparse.csr_array((weights[members], members, ends), (len(sets), len(weights)))


class BranchDraws:
    """A fit's joint draws of rates, on its tree.

    A rate is known at each branch's start and at the present. It is taken as linear between the
    two on a terminal branch, and as constant on any other.
    """

    def __init__(self, posterior: xr.Dataset, flat: FlatTree, ages: np.ndarray) -> None:
        self._posterior, self._flat, self._ages = posterior, flat, ages
        self._clades = Clades(flat)
        self._branches = posterior["branch"].values
        self._length = np.zeros(len(ages))
        self._length[self._branches] = (ages[flat.parent] - ages)[self._branches]

    def _blocks(self) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Rates at the start of each node's branch, and at each tip, by node and draw."""
        root, start, tip = (
            self._posterior[name].values.reshape(self._posterior["lambda0"].size, -1)
            for name in ("lambda0", "branch_rate", "tip_rate")
        )
        step = max(_BLOCK_VALUES // len(self._ages), 1)
        for block in (slice(first, first + step) for first in range(0, len(root), step)):
            rates = np.empty((len(self._ages), len(root[block])))
            rates[: self._branches[0]] = root[block].T
            rates[self._branches[0] :] = start[block].T
            # Where a tree of a set lacks a clade, the nearest clade around it stands in.
            for node in np.flatnonzero(np.isnan(start[block]).any(axis=0)) + self._branches[0]:
                np.copyto(rates[node], rates[self._flat.parent[node]], where=np.isnan(rates[node]))
            yield rates, tip[block].T

    def _sums(self, at_start: sparse.csr_array, at_end: sparse.csr_array) -> np.ndarray:
        """By draw and row."""
        at_start = at_start + at_end * (self._flat.n_children > 0)
        at_tips = at_end[:, self._flat.tips]
        return np.hstack([at_start @ start + at_tips @ tip for start, tip in self._blocks()]).T

    def _integrals(self, sets: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each set of branches: the rate's integral in each draw, and their length."""
        halves = _membership(sets, self._length / 2)
        return self._sums(halves, halves), 2 * halves.sum(axis=1)

    def _branches_of(self, tips: np.ndarray) -> np.ndarray:
        """Those below the crown of each of a group's clades; a lone tip has its own branch."""
        within = self._clades.within(tips)
        is_below_split = within[self._flat.parent] & (self._length > 0)
        return np.flatnonzero(within & (is_below_split | (self._flat.n_children == 0)))

    def _support(self, nodes: np.ndarray) -> dict[str, np.ndarray]:
        if "clade_support" not in self._posterior.coords:
            return {}
        support = np.r_[np.ones(self._branches[0]), self._posterior["clade_support"].values]
        return {"clade_support": support[nodes]}

    def clade_table(self, groups: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """`groups` has each one's positions among the tips."""
        sets = list(groups.values())
        n_tips = np.array([len(tips) for tips in sets])
        nodes = np.array([self._clades.above(tips) for tips in sets])
        is_clade = self._clades.n_tips[nodes] == n_tips
        columns = {"n_tips": n_tips, "monophyletic": is_clade, "branch": nodes}
        columns["crown_age"] = self._ages[nodes]
        # The whole tree goes last, and the rest is what a group leaves of it.
        sets.append(np.arange(len(self._flat.tips)))
        ends = _membership([self._flat.tips[tips] for tips in sets], np.ones(len(self._ages)))
        totals = {
            "": self._integrals([self._branches_of(tips) for tips in sets]),
            "tip_": (self._sums(0 * ends, ends), ends.sum(axis=1)),
        }
        for prefix, (sums, sizes) in totals.items():
            rate = _ratio(sums[:, :-1], sizes[:-1])
            ratio = rate / _ratio(sums[:, -1:] - sums[:, :-1], sizes[-1] - sizes[:-1])
            columns |= _described(f"{prefix}rate", rate) | _described(f"{prefix}ratio", ratio)
            # Rounding must not decide between rates that the model holds equal.
            is_faster = (1 + np.sign(np.round(ratio - 1, 9))) / 2
            columns[f"{prefix}probability_faster"] = is_faster.mean(axis=0)
        columns |= {key: np.where(is_clade, at, np.nan) for key, at in self._support(nodes).items()}
        return pd.DataFrame(columns, pd.Index(list(groups), name="clade"))

    def curve_table(self, tips: np.ndarray) -> pd.DataFrame:
        """The mean rate of a group's lineages in the tree, from the oldest of them."""
        nodes = self._branches_of(tips)
        old, young = self._ages[self._flat.parent[nodes]], self._ages[nodes]
        young = np.where(self._flat.n_children[nodes] == 0, 0, young)
        ages = np.linspace(old.max(), 0, self._posterior.sizes["age"])
        is_alive = (old >= ages[:, None]) & ((young < ages[:, None]) | (young == 0))
        is_alive[-1] = self._flat.n_children[nodes] == 0
        row, at = np.nonzero(is_alive)
        n_alive = is_alive.sum(axis=1)
        gone = np.nan_to_num(_ratio(old[at] - ages[row], (old - young)[at]), nan=1.0)
        at_start, at_end = (
            sparse.csr_array((share, (row, nodes[at])), (len(ages), len(self._ages)))
            for share in (1 - gone, gone)
        )
        means = _ratio(self._sums(at_start, at_end), n_alive)
        columns = {"n_reconstructed": n_alive} | _described("mean_rate", means, "_hpd")
        return pd.DataFrame(columns, pd.Index(ages, name="age"))

    def shift_table(
        self,
        splits: Splits,
        node_of: np.ndarray,
        min_probability: float,
        groups: Mapping[str, np.ndarray] | None,
    ) -> pd.DataFrame:
        """`node_of` takes this tree's nodes to those of `splits`."""
        places, first = np.unique(node_of[self._branches], return_index=True)
        branch_of = dict(zip(places.tolist(), self._branches[first], strict=True))
        found = find_shifts(splits, places[places > 0], min_probability)
        nodes = np.array([branch_of[each.shift.node] for each in found], int)
        regimes = [regime for each in found for regime in (each.inside, each.around)]
        rates = _ratio(*self._integrals([np.flatnonzero(np.isin(node_of, at)) for at in regimes]))
        inside, around = rates[:, ::2], rates[:, 1::2]
        size = np.log(inside / around)
        # The draws know what the scan does not: other trees, other resolutions, other turnovers.
        agreement = np.mean((size > 0) == [each.is_faster for each in found], axis=0)
        columns = {
            "clade": [self._clades.name(node, groups) for node in nodes.tolist()],
            "n_tips": self._clades.n_tips[nodes],
            "start_age": self._ages[self._flat.parent[nodes]],
            "end_age": self._ages[nodes],
            "probability": agreement * [each.shift.probability for each in found],
            "on_this_branch": np.array([each.shift.here for each in found]),
            **_described("size", size),
            "rate": inside.mean(axis=0),
            "rate_around": around.mean(axis=0),
        }
        table = pd.DataFrame(columns | self._support(nodes), pd.Index(nodes, name="branch"))
        table = table[table["probability"] >= min_probability]
        return table.sort_values("size", key=np.abs, ascending=False)
