import numpy as np

N_MIXED: int

def budding(events: np.ndarray, leans: np.ndarray, is_lone: np.ndarray) -> np.ndarray: ...

class Deaths:
    table: np.ndarray
    def __init__(
        self,
        birth: np.ndarray,
        death: np.ndarray,
        leans: np.ndarray,
        is_lone: np.ndarray,
        hazards: np.ndarray,
        ageing: np.ndarray | None,
    ) -> None: ...
    def gradient(self, expected: np.ndarray, of_ageing: np.ndarray) -> tuple[np.ndarray, float]: ...
