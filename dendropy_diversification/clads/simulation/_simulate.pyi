from typing import Literal

import numpy as np

from dendropy_diversification.clads.process._clock import Clock
from dendropy_diversification.clads.simulation._sampling import Sampling

class Simulator:
    n_simulated: int
    def __init__(
        self,
        log_lambda0: float | None,
        process: dict[str, float],
        generator: np.random.Generator,
        clock: Clock | None = None,
    ) -> None: ...
    def run_to_age(
        self, age: float, most_lineages: int, needs_living: bool = True
    ) -> dict[str, np.ndarray] | Literal[False] | None: ...
    def run_past_size(
        self, sampling: Sampling, most_alive: int, most_lineages: int, weight_so_far: float
    ) -> tuple[float, float]: ...
    def held_lineages(self) -> dict[str, np.ndarray]: ...
