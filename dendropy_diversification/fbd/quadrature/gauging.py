"""What finer meshes add to the log likelihood at the chains' draws."""

from collections.abc import Collection, Iterable

import numpy as np

from dendropy_diversification.fbd.quadrature.accuracy import Meshes, tolerance
from dendropy_diversification.fbd.quadrature.extrapolation import (
    N_POINTS,
    Extrapolation,
    measured,
    unchecked,
)
from dendropy_diversification.fbd.quadrature.lives.mesh import Mesh
from dendropy_diversification.fbd.quadrature.surface import evaluation
from dendropy_diversification.fbd.quadrature.surveying import Survey
from dendropy_diversification.inference.runtime.run import Run

_MOST_UNKNOWN = 0.02  # the share of draws that may have no value on the finer meshes
_MOST_UNFORESEEN = 0.65  # of the tolerance; beyond it, quarters serve in place of halves


class Gauge:
    """It remembers its values, since it is asked again as the chains run on."""

    def __init__(self, meshes: Meshes, survey: Survey, centre: np.ndarray, run: Run) -> None:
        self._meshes, self._centre, self._run = meshes, centre, run
        self._base, self._whole = survey.mesh, survey.whole.with_classes_doubled()
        self._known: dict[tuple[int, bytes], np.ndarray] = {}

    def choose(self, points: np.ndarray) -> tuple[int, Extrapolation] | None:
        """The parts to cut each cell into, and what lies beyond them, from the first few of the
        points that differ. None as for `errors`."""
        few, chosen = list({x.tobytes(): x for x in points}.values())[:N_POINTS], None
        for parts in (2, 4):
            if (found := self.errors(few, parts)) is None:
                break
            chosen = chosen or (parts, unchecked(found[0]))
            if not self._whole.can_refine(2 * parts):
                break
            bases = np.array([self._known[parts, x.tobytes()][0] for x in few])
            with np.errstate(invalid="ignore"):
                finest = self._values(self._whole.refined(2 * parts), few)[0] - bases
            if (beyond := measured(found[0], finest)) is None:
                break
            chosen = parts, beyond
            if beyond.unforeseen <= _MOST_UNFORESEEN * tolerance(self._run):
                break
        return chosen

    def errors(self, points: Collection[np.ndarray], parts: int) -> np.ndarray | None:
        """Rows of what cells in so many parts add, with more terms and classes; and of the chains'
        `Likelihood.cut_off`, which is all in doubt. None if too many have no value."""
        keys = [(parts, x.tobytes()) for x in points]
        if new := {key: x for key, x in zip(keys, points, strict=True) if key not in self._known}:
            meshes = self._whole.refined(parts), self._base
            fine, base = self._run.map(lambda mesh: self._values(mesh, new.values()), meshes)
            with np.errstate(invalid="ignore"):
                rows = np.c_[base[0], fine[0] - base[0], base[1]]
            self._known.update(zip(new, rows, strict=True))
        errors = np.array([self._known[key][1:] for key in keys])
        if np.mean(is_unknown := ~np.isfinite(errors).all(axis=1)) > _MOST_UNKNOWN:
            return None
        errors[is_unknown] = np.median(errors[~is_unknown], axis=0)
        return errors.T

    def _values(self, mesh: Mesh, points: Iterable[np.ndarray]) -> np.ndarray:
        """Rows of the plain stand-in, and on the chains' own mesh of the cut-off."""
        surface = self._meshes.surface(mesh)
        surface(self._centre)
        # Each search starts alike, so that a value does not depend on those asked for before.
        saddle, found = surface.likelihood.saddle, []
        start = saddle.start, saddle.inverse
        for x in points:
            saddle.start, saddle.inverse = start
            point = surface(x)
            is_cut = mesh is self._base and point.found is not None
            found.append((point.value, is_cut and surface.likelihood.cut_off(evaluation(point))))
        return np.transpose(found)
