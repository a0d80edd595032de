import numpy as np

from dendropy_diversification.fbd.quadrature.clade._sums import Sums

class Newton:
    n_passes: int
    def __init__(
        self, sums: Sums, offset: np.ndarray, barriers: np.ndarray, few: float
    ) -> None: ...
    def begin(self, point: np.ndarray, births: np.ndarray, stems: np.ndarray) -> None: ...
    def found(self) -> tuple[np.ndarray, np.ndarray, float, float, np.ndarray]: ...
    def search(
        self, inverse: np.ndarray, is_fresh: bool, tolerance: float, n_steps: int
    ) -> tuple[int, bool]: ...
