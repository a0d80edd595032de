"""Which engine draws a model's posterior."""

from dendropy_diversification.errors import InputError, check_choice
from dendropy_diversification.fbd.augmentation import engine as augmentation
from dendropy_diversification.fbd.model import RangeModel, TreeModel
from dendropy_diversification.inference.estimator import Fitted
from dendropy_diversification.inference.runtime.run import Run

METHODS = ("auto", "quadrature", "augmentation")


def sample(model: RangeModel | TreeModel, method: str, run: Run) -> Fitted | None:
    """None if a signal came before the first draws."""
    check_choice("method", method, METHODS)
    # The chain is the quicker on the published model, and can fit no other.
    if method == "augmentation" or (method == "auto" and model.is_published):
        return augmentation.sample(model, run)
    if isinstance(model, TreeModel):
        raise InputError("A tree has no lives to sum out: leave method out.")
    # Imported here, so that a fit by the chain does not load its kernels.
    from dendropy_diversification.fbd.quadrature import engine as quadrature

    return quadrature.sample(model, run)
