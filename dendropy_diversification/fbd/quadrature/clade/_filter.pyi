import numpy as np

from dendropy_diversification.fbd.quadrature._sums import Sums
from dendropy_diversification.fbd.quadrature.saddle import Solution

class Filter:
    variances: np.ndarray
    def __init__(
        self, sums: Sums, ends: np.ndarray, sizes: np.ndarray, is_inhabited: np.ndarray
    ) -> None: ...
    def run(
        self, saddle: Solution, founding: np.ndarray, generator: np.random.Generator
    ) -> float: ...
    def chosen(self) -> np.ndarray: ...
