from enum import IntEnum

import numpy as np

from dendropy_diversification.trees.binary import BinaryTree

MOST_HIDDEN: int

class Fate(IntEnum):
    SPLIT = 0
    EXTINCT = 1
    UNSAMPLED = 2
    SAMPLED = 3
    FOSSIL = 4

class CompleteTreeSampler:
    def __init__(self, tree: BinaryTree) -> None: ...
    @property
    def parameters(self) -> tuple[float, float, float]: ...
    @property
    def lambda0(self) -> float: ...
    def lineages(self) -> dict[str, np.ndarray]: ...
    def rates(self) -> np.ndarray: ...
    def curves(self, n_slices: int) -> np.ndarray: ...
