"""What follows once the chains have mixed: the grid's error, its remedies, and the evidence."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from dendropy_diversification.fbd.quadrature.accuracy import (
    FilterError,
    GridError,
    Meshes,
    tolerance,
)
from dendropy_diversification.fbd.quadrature.evidence import log_evidence
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem, spaced
from dendropy_diversification.fbd.quadrature.redrawing import refine_histories
from dendropy_diversification.fbd.quadrature.reweighing import Weigher
from dendropy_diversification.inference.diagnostics import worst_mixing
from dendropy_diversification.inference.runtime.checkpoints import unnest
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.chains import Draws

_MOST_DRAWS = 1000  # from which the reach of the grid's error is worked out
_MOST_POINTS = 100  # at which its slope is
# Of the ESS. Few more draws are ever kept, so from here on only a finer mesh can help.
_MOST_SURPLUS = 2.5


class Appraisal:
    """Of the draws on one mesh. `pause` may raise, to stop."""

    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        run: Run,
        monitored: Collection[str],
        pause: Callable[[], None],
    ) -> None:
        self._problem, self._plan, self._run, self._pause = problem, plan, run, pause
        self._monitored, self._of_filter = monitored, FilterError.of(plan)
        self._weigher: Weigher | None = None
        self._picks: np.ndarray | None = None
        #: Of the draws last given to `pending`; None if it could not be measured.
        self.error: GridError | None = None
        #: The largest shift that is left, in posterior standard deviations.
        self.harm = math.inf

    def pending(self, draws: Draws) -> list[str]:
        """Measure the error. Returns how the draws would fall short once resampled for it."""
        problem, run, slope = self._problem, self._run, self._of_filter.slope
        run.report(0, "measuring the grid's error")
        points, self._picks = np.concatenate(draws["inner.x"]), None
        meshes, others = Meshes(problem, self._plan, run, self._pause), spaced(points, _MOST_DRAWS)
        is_known = np.isfinite(self._of_filter.level)
        error = meshes.grid_error(points, others, most=_MOST_POINTS) if is_known else None
        self.error = error
        if error is None:
            return []
        # The filter's slope is extrapolated from one finer mesh, and may be out by a quarter.
        tilts, doubt = draws["inner.tilt"] - slope, slope @ error.reach / 4
        self.harm = float(np.hypot(error.harm(tilts.mean(axis=(0, 1))), doubt).max())
        doubt = np.hypot(doubt, error.doubts)
        if self.harm <= tolerance(run) or doubt.max() > tolerance(run):
            return []
        self._weigher = self._weigher or Weigher(problem, self._plan, run, self._pause)
        found = self._weigher.resampling(draws["inner.x"], tilts, error, doubt, tolerance(run))
        if found is None:
            return []
        picked = (_picked(draws[name], found.picks) for name in self._monitored)
        short = worst_mixing(picked, lambda: False).short_of(run.targets)
        drawn = (draws[name] for name in self._monitored)
        if short and worst_mixing(drawn, lambda: False).ess > _MOST_SURPLUS * run.min_ess:
            return []
        self._picks, self.harm = found
        return short

    def finish(self, plan: Plan, draws: Draws, info: dict[str, Any]) -> list[str]:
        """Mend the `draws`, and put the evidence into `info`. Returns any problem that is left."""
        assert self.error is not None
        problem, run, of_filter = self._problem, self._run, self._of_filter
        run.report(0, "drawing histories and finding the evidence")
        inner = unnest("inner", draws)
        if self._picks is not None:
            draws |= {name: _picked(values, self._picks) for name, values in draws.items()}
        info["history_parts"], left = refine_histories(problem, plan, draws, run, self._pause)
        if left:
            return left
        evidence, noise = log_evidence(problem, plan, inner, run, self._pause)
        level, doubt = self.error.level(plan.tilts[0] - of_filter.slope)
        if math.isfinite(evidence):
            info["log_evidence"] = evidence + level + float(of_filter.level)
            info["log_evidence_error"] = math.hypot(noise, doubt, of_filter.doubt)
        return []


def _picked(values: np.ndarray, picks: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values))[:, None], picks]
