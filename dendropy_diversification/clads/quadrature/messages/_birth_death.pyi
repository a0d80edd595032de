from dendropy_diversification.clads.process._clock import Clock
from dendropy_diversification.clads.process._unsampled import Unsampled
from dendropy_diversification.trees.binary import BinaryTree

class BirthDeath(Unsampled):
    def __init__(self, tree: BinaryTree) -> None: ...
    def integrate(self, log_rate: float, epsilon: float, survival: bool) -> float: ...

class TimedBirthDeath(BirthDeath):
    def __init__(self, tree: BinaryTree, clock: Clock) -> None: ...
