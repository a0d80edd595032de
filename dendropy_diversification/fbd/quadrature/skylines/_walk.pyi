import numpy as np

from dendropy_diversification.fbd.quadrature.skylines.bends import Bends
from dendropy_diversification.fbd.quadrature.skylines.layout import SkylinePrior

class Walk:
    def __init__(
        self, prior: SkylinePrior, origin: np.ndarray, powers: np.ndarray, bends: Bends
    ) -> None: ...
    def run(
        self,
        state: np.ndarray,
        places: np.ndarray,
        window: tuple[int, int],
        slope: np.ndarray,
        information: np.ndarray,
        trust: float,
        n_moves: int,
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, float]: ...
