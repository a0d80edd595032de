import numpy as np

from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh

SLIGHT: float

class Sums:
    weights: np.ndarray
    def __init__(self, mesh: Mesh) -> None: ...
    def weigh(self, finds: np.ndarray, lives: np.ndarray, mixes: np.ndarray) -> np.ndarray: ...
    def moments(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def gradient(
        self, u: np.ndarray, v: np.ndarray, finds: np.ndarray, lives: np.ndarray, mixes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
