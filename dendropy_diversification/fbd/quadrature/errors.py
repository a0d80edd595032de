"""Why the quadrature declines a fit."""

from dendropy_diversification.errors import InputError

NO_VALUE = "its likelihood cannot be evaluated at the rates tried"


class UnsuitableError(InputError):
    """A record or prior that the quadrature cannot take."""

    def __str__(self) -> str:
        return (
            f"Quadrature cannot fit this: {self.args[0]}. Check the unit of the ages and any "
            "priors, or fit a part of the time. The published model, which has no hypotheses and "
            "allows for no faults of the record, can be fitted with method='augmentation'."
        )
