from collections.abc import Sequence

import numpy as np

class Clock:
    is_warped: bool
    has_background: bool
    log_mean_pace: float
    log_pace_range: float
    def __init__(
        self, age: np.ndarray, at_young: np.ndarray, at_old: np.ndarray, interval: np.ndarray
    ) -> None: ...
    def set(self, effects: Sequence[float], mu: float, fossil_rates: tuple[float, ...]) -> None: ...
    def warped(self, ages: np.ndarray) -> np.ndarray: ...
    def unwarped(self, warped: np.ndarray) -> np.ndarray: ...
