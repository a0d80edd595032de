"""``tree.diversification``: the package's functions as methods of a tree.

Each method imports what it needs, so that importing the package stays quick.
"""

import os
from typing import IO, TYPE_CHECKING, Any

import dendropy

if TYPE_CHECKING:
    import pandas as pd


class Diversification:
    """Diversification analyses of one DendroPy or scikit-bio tree. None of them changes it."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree

    def dr(self) -> "pd.Series":
        """The DR statistic of Jetz et al. (2012), by tip name."""
        import pandas as pd

        from dendropy_diversification.trees.flat import flatten
        from dendropy_diversification.trees.statistics import dr

        flat = flatten(self._tree)
        return pd.Series(dr(flat), index=pd.Index(flat.tip_labels, name="tip"), name="dr")

    def fbd_log_likelihood(
        self,
        *,
        speciation: Any,
        extinction: Any,
        fossil: Any,
        intervals: Any = None,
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
            One rate, or one for each interval, oldest first.
        intervals : sequence of float, optional
            The ages of the boundaries.
        extant_sampling : float, default 1
            The share of living species that are in the tree.
        origin : float, optional
            The age at which one lineage starts; by default the top of the root's branch. If the
            root has none, two lineages start at the root.
        end_age : float, default 0
            The age of the youngest tip. Above 0, every tip is a fossil.
        condition : {"sampling", "none"}
            Whether each starting lineage is conditioned to leave a sample.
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

    def write_nexus(self, path: str | os.PathLike[str] | IO[str]) -> None:
        """Write the tree with its annotations. See `dendropy_diversification.write_nexus`."""
        from dendropy_diversification.trees.nexus import write_nexus

        write_nexus(self._tree, path)


dendropy.Tree.diversification = property(Diversification)
