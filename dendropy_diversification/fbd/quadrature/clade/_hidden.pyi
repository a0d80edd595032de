import numpy as np

from dendropy_diversification.fbd.quadrature.likelihood import Evaluation

class Hidden:
    def __init__(
        self,
        evaluation: Evaluation,
        edges: np.ndarray,
        ages: np.ndarray,
        generator: np.random.Generator,
    ) -> None: ...
    def attach(self, stations: np.ndarray, birth: np.ndarray) -> np.ndarray: ...
    def count(self) -> np.ndarray: ...

def close_gaps(
    attachment: np.ndarray, death: np.ndarray, order: np.ndarray, end: float
) -> None: ...
