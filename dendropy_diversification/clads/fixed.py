"""A tree under known parameters: its likelihood, and complete trees drawn for it."""

from collections.abc import Callable, Sequence

from dendropy_diversification.clads.data import TreeData
from dendropy_diversification.clads.histories._exact import ExactSampler
from dendropy_diversification.clads.histories.complete_trees import complete_tree_of
from dendropy_diversification.clads.parameters import CONDITIONS, Parameters
from dendropy_diversification.clads.quadrature.grids import Accuracy
from dendropy_diversification.clads.quadrature.likelihood import SMALLEST_SIGMA, Likelihood
from dendropy_diversification.errors import InputError, check_choice, check_number
from dendropy_diversification.inference.runtime.streams import Stream, stream
from dendropy_diversification.trees.binary import BinaryTree
from dendropy_diversification.trees.building import BuiltTree

_DRAW_TOLERANCE = 0.1
_MOST_TRIES = 20


def _on_grid(parameters: Parameters) -> Parameters:
    """The nearest parameters that a grid can take. Rates that barely vary count as constant."""
    if parameters.sigma >= SMALLEST_SIGMA:
        return parameters
    if parameters.jump_probability:
        raise InputError(f"With jumps, sigma must be at least {SMALLEST_SIGMA:g}.")
    if abs(parameters.drift) >= SMALLEST_SIGMA:
        raise InputError(
            f"sigma={parameters.sigma:g} is below {SMALLEST_SIGMA:g}, which needs alpha=1."
        )
    return parameters._replace(sigma=0.0, drift=0.0)


def log_likelihood(
    data: TreeData, parameters: Parameters, condition: str, tolerance: float
) -> float:
    """The log likelihood of a bifurcating tree, to within `tolerance`."""
    check_choice("condition", condition, CONDITIONS)
    check_number("tolerance", tolerance, strict=True)
    if data.has_polytomies:
        raise InputError(
            "The tree has polytomies or zero-length branches, so it has no single likelihood. "
            "Resolve them, or use ClaDSEstimator, which averages over their resolutions."
        )
    likelihood = Likelihood(data.resolved(0), condition == "survival", timeline=data.timeline)
    usable = _on_grid(parameters)
    value = likelihood.refine(usable, tolerance)[0]
    if usable != parameters:
        varying = likelihood.refine(parameters._replace(sigma=SMALLEST_SIGMA), tolerance)[0]
        if abs(varying - value) > tolerance:
            raise InputError(f"On this tree sigma must be 0, or at least {SMALLEST_SIGMA:g}.")
    return value


def conditioner(
    data: TreeData, draws: Sequence[Parameters], survival: bool, seed: int
) -> Callable[[int], tuple[float, ExactSampler | None, BinaryTree]]:
    """From an index of `draws` to the log likelihood, a sampler to draw from, and its tree.

    Polytomies are resolved anew each time. There is no sampler where the likelihood is 0.
    """
    draws = [_on_grid(parameters) for parameters in draws]
    first = Likelihood(data.resolved(seed), survival, timeline=data.timeline)
    # The grid's error grows with sigma and epsilon, so it is set at a demanding draw.
    by_demand = sorted(draws, key=lambda parameters: parameters.sigma * (0.1 + parameters.epsilon))
    demanding = by_demand[int(0.9 * len(draws))]
    tolerance = max(_DRAW_TOLERANCE, 2e-5 * len(data.flat.tips))
    accuracy: Accuracy = first.refine(demanding, tolerance)[1]

    def condition_on(index: int) -> tuple[float, ExactSampler | None, BinaryTree]:
        likelihood = first
        if data.has_polytomies:
            likelihood = Likelihood(data.resolved(seed, index), survival, timeline=data.timeline)
        value, sampler = likelihood.evaluate(
            draws[index], accuracy, stream(seed, Stream.KNOWN_PARAMETERS, index)
        )
        return value, sampler, likelihood.tree

    return condition_on


def drawn(sampler: ExactSampler | None) -> ExactSampler:
    """The sampler, holding a fresh complete tree."""
    if sampler is None or not any(sampler.draw() for _ in range(_MOST_TRIES)):
        raise InputError(
            "No complete tree could be drawn: these parameters are far from any that fit the "
            "tree. Check that lambda0 is in the tree's unit of time."
        )
    return sampler


def augment(data: TreeData, draws: Sequence[Parameters], seed: int, output: str) -> list[BuiltTree]:
    """One complete tree for each set of parameters."""
    conditioned = map(conditioner(data, draws, False, seed), range(len(draws)))
    return [
        complete_tree_of(drawn(sampler).lineages(), data, tree, parameters, output)
        for parameters, (_, sampler, tree) in zip(draws, conditioned, strict=True)
    ]
