import numpy as np

from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.lives.preservation import Settings

N_IN_BLOCK: int

class Finds:
    def __init__(
        self, mesh: Mesh, rows: np.ndarray, has_strays: bool, is_presence: bool
    ) -> None: ...
    def weigh(self, settings: Settings) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
    def weigh_blocks(self, settings: Settings) -> np.ndarray: ...
    def log_peaks(self, settings: Settings) -> np.ndarray: ...
    def gradient(
        self,
        settings: Settings,
        logs: np.ndarray,
        of_slots: np.ndarray,
        unseen: np.ndarray,
        by_row: bool,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float, float]: ...
