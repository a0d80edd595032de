import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def expected_splits(
    rate: _Floats, age: _Floats, length: _Floats, fraction: _Floats, net: float
) -> tuple[_Floats, _Floats]: ...
