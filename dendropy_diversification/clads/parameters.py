"""One set of values for the model's four parameters."""

import math
from typing import NamedTuple, Self

from dendropy_diversification.errors import InputError, check_number

# Beyond this, rates change by many orders of magnitude at every split. Priors are cut off here.
LARGEST_SIGMA = 5.0
PARAMETERS = ("sigma", "alpha", "epsilon", "lambda0", "m")
CONDITIONS = ("survival", "none")


class Parameters(NamedTuple):
    """The parameters as the kernels take them. `log_lambda0` is None where it is integrated out."""

    sigma: float
    drift: float  # log alpha
    epsilon: float
    log_lambda0: float | None

    @classmethod
    def checked(cls, lambda0: float, sigma: float, alpha: float, epsilon: float) -> Self:
        """From a user's values."""
        if check_number("sigma", sigma) > LARGEST_SIGMA:
            raise InputError(f"sigma={sigma!r} is past the limit of {LARGEST_SIGMA:g}.")
        return cls(
            float(sigma),
            math.log(check_number("alpha", alpha, strict=True)),
            check_number("epsilon", epsilon),
            math.log(check_number("lambda0", lambda0, strict=True)),
        )

    @property
    def is_constant(self) -> bool:
        """Whether every lineage has the same rate."""
        return self.sigma == 0 and self.drift == 0

    @property
    def process(self) -> dict[str, float]:
        """The kernels' ``Process`` struct."""
        return {"sigma": self.sigma, "drift": self.drift, "epsilon": self.epsilon}
