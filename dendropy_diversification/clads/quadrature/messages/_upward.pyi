import numpy as np

from dendropy_diversification.clads.process._clock import Clock
from dendropy_diversification.clads.quadrature.grids import Mixture
from dendropy_diversification.clads.quadrature.windows import Windows
from dendropy_diversification.trees.binary import BinaryTree

class Messages:
    uses_propagators: bool
    def __init__(
        self, tree: BinaryTree, mixture: Mixture, windows: Windows, clock: Clock | None = None
    ) -> None: ...
    def date(self, tree: BinaryTree, windows: Windows) -> None: ...
    @property
    def n_cells(self) -> int: ...
    @property
    def uses_stiff_steps(self) -> bool: ...
    @property
    def n_steps(self) -> int: ...
    def integrate(
        self,
        process: dict[str, float],
        grid: dict[str, float],
        root_prior: np.ndarray | None,
        log_lambda0: float,
        survival: bool,
        generator: np.random.Generator,
    ) -> float: ...
