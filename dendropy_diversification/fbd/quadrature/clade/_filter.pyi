import numpy as np

from dendropy_diversification.fbd.quadrature.clade.saddle import Solution
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh

class Filter:
    variances: np.ndarray
    def __init__(
        self, mesh: Mesh, ends: np.ndarray, sizes: np.ndarray, is_inhabited: np.ndarray
    ) -> None: ...
    def run(
        self,
        saddle: Solution,
        weights: np.ndarray,
        founding: np.ndarray,
        generator: np.random.Generator,
    ) -> float: ...
    def chosen(self) -> np.ndarray: ...
