"""What follows once the chains have mixed: the grid's error, its remedies, and the evidence."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from dendropy_diversification.fbd.quadrature.accuracy import FilterError
from dendropy_diversification.fbd.quadrature.evidence import log_evidence
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem
from dendropy_diversification.fbd.quadrature.reweighing import Weighed, Weigher
from dendropy_diversification.inference.diagnostics import worst_mixing
from dendropy_diversification.inference.runtime.checkpoints import State, unnest
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.chains import Draws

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
        self._problem, self._run, self._pause, self._monitored = problem, run, pause, monitored
        is_known = np.isfinite(FilterError.of(plan).level)
        self._weigher = Weigher(problem, plan, run, pause) if is_known else None
        #: Of the draws last given to `pending`; None if the error could not be measured.
        self.weighed: Weighed | None = None

    def get_state(self) -> State:
        return {"n_weighed": np.array(self._weigher.n_points)} if self._weigher else {}

    def set_state(self, state: State) -> None:
        if self._weigher:
            self._weigher.n_points = int(state["n_weighed"])

    def pending(self, draws: Draws) -> list[str]:
        """Measure the error. Returns how the draws would fall short once resampled for it."""
        run = self._run
        run.report(0, "measuring the grid's error")
        found = (
            self._weigher.weigh(draws["inner.x"], draws["inner.tilt"]) if self._weigher else None
        )
        self.weighed = found
        if found is None or found.picks is None:
            return []
        picked = (_picked(draws[name], found.picks) for name in self._monitored)
        short = worst_mixing(picked, lambda: False).short_of(run.targets)
        drawn = (draws[name] for name in self._monitored)
        if short and worst_mixing(drawn, lambda: False).ess > _MOST_SURPLUS * run.min_ess:
            self.weighed = found._replace(picks=None, mended=found.harm)
            return []
        return short

    def finish(self, plan: Plan, draws: Draws, info: dict[str, Any]) -> None:
        """Mend the `draws`, and put the evidence into `info`."""
        problem, run, found = self._problem, self._run, self.weighed
        assert found is not None
        run.report(0, "finding the evidence")
        inner = unnest("inner", draws)
        if found.picks is not None:
            draws |= {name: _picked(values, found.picks) for name, values in draws.items()}
        evidence, noise = log_evidence(problem, plan, inner, run, self._pause)
        if math.isfinite(evidence):
            info["log_evidence"] = evidence + found.level
            info["log_evidence_error"] = math.hypot(noise, found.level_error)


def _picked(values: np.ndarray, picks: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values))[:, None], picks]
