import numpy as np

from dendropy_diversification.fbd.quadrature.skylines.layout import SkylinePrior

class Walk:
    def __init__(self, prior: SkylinePrior, origin: np.ndarray, powers: np.ndarray) -> None: ...
    def run(
        self,
        state: np.ndarray,
        offsets: np.ndarray,
        places: np.ndarray,
        window: tuple[int, int],
        slope: np.ndarray,
        information: np.ndarray,
        n_moves: int,
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, float]: ...
