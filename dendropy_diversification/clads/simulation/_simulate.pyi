from typing import Literal

import numpy as np

from dendropy_diversification.clads.process._clock import Clock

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
        self, n_tips: int, f: float, most_alive: int, most_lineages: int, weight_so_far: float
    ) -> tuple[float, float]: ...
    def pass_size(
        self, n_tips: int, f: float, most_alive: int, most_lineages: int, weight_so_far: float
    ) -> tuple[float, float]: ...
    def grow_to(self, n_alive: int, most_lineages: int) -> float: ...
    def become(self, other: Simulator) -> None: ...
    def held_lineages(self) -> dict[str, np.ndarray]: ...
