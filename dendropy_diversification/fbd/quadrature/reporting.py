"""From coordinates to the parameters of ``posterior_``."""

import numpy as np

from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.parameters import RATE_NAMES, RATES
from dendropy_diversification.fbd.quadrature.coordinates import Coordinates
from dendropy_diversification.fbd.quadrature.lives.bins import Bins
from dendropy_diversification.fbd.quadrature.rates import Rates, piece_edges, piece_lengths
from dendropy_diversification.fbd.quadrature.values import KAPPA, PATCHINESS, SCALARS
from dendropy_diversification.inference.samplers.chains import Draws

EFFECTS = tuple(f"{name}_effect" for name in RATES)


class Reporter:
    """`sds` are the predictors' standard deviations."""

    def __init__(
        self, model: RangeModel, bins: Bins, coordinates: Coordinates, sds: np.ndarray
    ) -> None:
        self._model, self._bins, self._coordinates, self._sds = model, bins, coordinates, sds
        lengths, edges = piece_lengths(model), piece_edges(model)
        self._collecting = (bins.overlaps(edges) / (bins.old - bins.young)[:, None] / lengths).T
        self._scalars = [(name, k) for k, name in enumerate(SCALARS) if name in model.parameters]
        #: The variables that must converge.
        self.monitored = [
            *RATE_NAMES,
            *(name for name, _ in self._scalars),
            *EFFECTS * bool(len(sds)),
        ]

    def draws(self, x: np.ndarray, rates: Rates) -> Draws:
        values = self._coordinates.values(x)
        efforts, scalars = np.exp(values.efforts), values.scalars.copy()
        scalars[KAPPA:] = np.exp(scalars[KAPPA:])
        draws = dict(
            zip(RATE_NAMES, [*rates.by_piece(values), self._collecting @ efforts], strict=True)
        )
        draws |= {name: scalars[k] for name, k in self._scalars} | {"bin_effort": efforts}
        if len(values.leans):
            shares, factors = self._bins.faunas.mixture(values)
            draws |= {"fauna_share": shares[1], "bin_fauna_share": shares[1] * factors[1]}
        if len(values.last_patchiness):
            draws["last_patchiness"] = scalars[PATCHINESS] * np.exp(values.last_patchiness[0])
        if len(values.pulses):
            draws["killed"] = -np.expm1(-rates.pulses(values))
        if len(self._sds):
            effects, on_fossils = np.zeros((3, len(self._sds))), self._coordinates.fossil_effects(x)
            n_curves = len(values.curve_effects) // 2
            effects[:2, :n_curves] = values.curve_effects.reshape(2, -1)
            effects[2, : len(on_fossils)] = on_fossils
            effects[1:, n_curves:] = values.trait_effects.reshape(2, -1)
            draws |= dict(zip(EFFECTS, effects / self._sds, strict=True))
        return draws

    def watched(self, x: np.ndarray, rates: Rates) -> np.ndarray:
        """The monitored variables, end to end, on scales on which they are about normal."""
        draws = self.draws(x, rates)
        logs = (
            np.log(draws[name]) if name in (*RATE_NAMES, "kappa") else draws[name]
            for name in self.monitored
        )
        return np.hstack(list(logs))

    def labels(self) -> dict[str, tuple[str, np.ndarray]]:
        """The coordinates of the variables that only this engine has."""
        model = self._model
        return {
            "bin_min_age": ("bin", self._bins.young),
            "bin_max_age": ("bin", self._bins.old),
            "pulse": ("pulse", model.pulse_ages),
            "predictor": ("predictor", np.array(model.hypotheses.predictors, object)),
            "predictor_sd": ("predictor", self._sds),
            "row": ("row", model.rows.index.to_numpy()),
        }
