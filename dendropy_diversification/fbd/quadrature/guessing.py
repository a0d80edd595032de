"""A first point, and how closely the record places it, from counts alone."""

import numpy as np

from dendropy_diversification.fbd.priors import central_value
from dendropy_diversification.fbd.quadrature.plan import Problem
from dendropy_diversification.fbd.quadrature.values import HAT, KAPPA, PATCHINESS, STRAYS, VARIATION
from dendropy_diversification.inference.samplers.quadratics import Quadratic

_N_STEPS = 8
# A usual value, and the information in one taxon.
_SCALARS = {VARIATION: (0.8, 1), PATCHINESS: (0.6, 0.5), HAT: (0.4, 0.2), STRAYS: (0.01, 50)}
_UNSEEN = 1.5  # lineages alive for each that is within its range


def first_guess(problem: Problem) -> Quadratic:
    """The best fit, under loose priors, to rough values that are weighted by their counts."""
    model, bins, coordinates = problem.model, problem.bins, problem.coordinates
    x, n = np.zeros(coordinates.size + len(model.pulse_ages)), coordinates.size
    wanted, weights = coordinates.flat(x), np.full(len(coordinates.flat(x)), len(model.taxa) / 4)
    values, counts, taxa = coordinates.split(wanted), coordinates.split(weights), model.taxa
    first = (taxa["first_min_age"] + taxa["first_max_age"]).to_numpy() / 2
    last = (
        np.where(taxa["extant"], model.window.end, taxa["last_min_age"] + taxa["last_max_age"]) / 2
    )
    for rate, count, ages in zip(values[:2], counts[:2], (first, last), strict=True):
        rate[:], count[:] = (
            np.log(central_value(model.prior.typical_rate)),
            0.5 + np.histogram(ages, model.pieces)[0][::-1] / 2,
        )
    ranging = np.searchsorted(np.sort(last), bins.old) - np.searchsorted(np.sort(first), bins.young)
    finds = bins.n_finds if model.sampling == "occurrences" else bins.n_finds + ranging / 2
    values.efforts[:] = np.log((finds + 0.5) / (_UNSEEN * ranging + 1))
    counts.efforts[:] = (bins.n_finds > 0) * np.minimum(finds, ranging + 1) / 2 + 0.1
    values.leans[:], counts.leans[:] = bins.faunas.leans, 2
    values.fauna_odds[:] = bins.faunas.odds
    counts.last_patchiness[:] = ranging[0] / 4
    for place, (usual, per_taxon) in _SCALARS.items():
        values.scalars[place], counts.scalars[place] = usual, per_taxon * len(taxa)
    entering = 1 + np.sum(taxa["first_max_age"] >= model.oldest) / 2
    values.scalars[KAPPA], counts.scalars[KAPPA] = np.log(entering), entering
    counts.rival_scores[:] = 0
    stiffness, information = coordinates.prior.stiffness(coordinates.prior.loose()), np.eye(len(x))
    for _ in range(_N_STEPS):
        jacobian = coordinates.jacobian(x)
        weighted = jacobian.T * weights[: len(jacobian)]
        information[:n, :n] = weighted @ jacobian
        pull = weighted @ (wanted - coordinates.flat(x))[: len(jacobian)] - stiffness * x[:n]
        step = np.linalg.solve(information[:n, :n] + np.diag(stiffness), pull)
        x[:n] += np.clip(step, -1, 1)
    return Quadratic(x, np.r_[stiffness * x[:n], np.zeros(len(x) - n)], information)
