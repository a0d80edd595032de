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

    def write_nexus(self, path: str | os.PathLike[str] | IO[str]) -> None:
        """Write the tree with its annotations. See `dendropy_diversification.write_nexus`."""
        from dendropy_diversification.trees.nexus import write_nexus

        write_nexus(self._tree, path)


dendropy.Tree.diversification = property(Diversification)
