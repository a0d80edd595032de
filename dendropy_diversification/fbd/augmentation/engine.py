"""The posterior by Markov chains that draw the hidden history along with the rates."""

from dendropy_diversification.fbd.augmentation.chains import RangeChain, TreeChain
from dendropy_diversification.fbd.augmentation.layout import lay_out
from dendropy_diversification.fbd.model import RangeModel, TreeModel
from dendropy_diversification.fbd.outputs.posterior import as_posterior
from dendropy_diversification.fbd.parameters import PRIOR_SETTINGS
from dendropy_diversification.inference.estimator import Fitted
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.chains import Chain, run_chains


def _first_thinning(model: RangeModel | TreeModel) -> int:
    """About the fewest sweeps in which the chain forgets its rates. Slower runs double it."""
    if isinstance(model, TreeModel):
        return 6
    return 12 if "fossil_variation" in model.parameters else 3


def sample(model: RangeModel | TreeModel, run: Run) -> Fitted | None:
    """None if a signal came before the first draws."""
    chains: list[Chain]
    if isinstance(model, RangeModel):
        layout = lay_out(model)
        is_current = run.checkpoint is None or not run.checkpoint.is_of_first_format
        chains = [
            RangeChain(model, run.seed, index, layout, is_current) for index in range(run.n_chains)
        ]
    else:
        chains = [TreeChain(model, run.seed, index) for index in range(run.n_chains)]
    monitored = [name for name in model.parameters if name in PRIOR_SETTINGS]
    found = run_chains(chains, run, monitored, _first_thinning(model))
    if found is None:
        return None
    posterior = as_posterior(model, found.draws)
    return Fitted(
        posterior, found.problems, [], {"method": "augmentation", "n_sweeps": found.n_sweeps}
    )
