import numpy as np
from numpy.typing import NDArray

_Nodes = NDArray[np.int32]
_Floats = NDArray[np.float64]

class Polytomies:
    def __init__(
        self,
        parent: _Nodes,
        first_child: _Nodes,
        children: _Nodes,
        age: _Floats,
        fraction: _Floats,
        n_cells: int,
        entry: _Floats,
    ) -> None: ...
    def log_likelihoods(self, nodes: _Nodes, rates: _Floats, turnover: float) -> _Floats: ...
    def resolve(
        self,
        nodes: _Nodes,
        rates: _Floats,
        turnover: float,
        uniforms: _Floats,
        left: _Nodes,
        right: _Nodes,
        age: _Floats,
    ) -> None: ...

def pass_up(parent: _Nodes, belief: _Floats, step: _Floats) -> float: ...
def pass_down(parent: _Nodes, belief: _Floats, step: _Floats) -> None: ...
