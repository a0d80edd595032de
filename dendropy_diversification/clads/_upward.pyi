import numpy as np

from dendropy_diversification.clads._doomed import ExactSampler
from dendropy_diversification.clads.grids import Mixture
from dendropy_diversification.trees.binary import BinaryTree

def allow_avx2(allowed: bool) -> bool: ...

class UpwardPass(ExactSampler):
    n_steps: int
    uses_propagators: bool
    def __init__(self, tree: BinaryTree, mixture: Mixture) -> None: ...
    def integrate(
        self,
        process: dict[str, float],
        grid: dict[str, float],
        root_prior: np.ndarray | None,
        log_lambda0: float,
        survival: bool,
        generator: np.random.Generator,
    ) -> float: ...
