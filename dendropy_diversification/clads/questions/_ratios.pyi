import numpy as np
from numpy.typing import NDArray

def tail_of_ratio(
    loadings: NDArray[np.float64], weights: NDArray[np.float64], ratio: float
) -> float: ...
