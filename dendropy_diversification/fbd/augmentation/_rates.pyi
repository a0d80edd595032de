import numpy as np

from dendropy_diversification.fbd.augmentation._tally import Tally
from dendropy_diversification.fbd.priors import Field, Smoothing

class RateSampler:
    state: dict[str, np.ndarray]
    def __init__(
        self,
        tally: Tally,
        fields: list[Field],
        smoothing: Smoothing,
        log_rates: np.ndarray,
        variation: float,
        generator: np.random.Generator,
    ) -> None: ...
    def use_information(self, information: np.ndarray) -> None: ...
    def curvature(self) -> np.ndarray: ...
