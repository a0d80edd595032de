"""The posterior and the evidence of a record, with its species' lives summed out."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dendropy_diversification.fbd.hypotheses import Rival
from dendropy_diversification.fbd.model import RangeModel
from dendropy_diversification.fbd.outputs.posterior import as_posterior
from dendropy_diversification.fbd.quadrature.accuracy import tolerance
from dendropy_diversification.fbd.quadrature.appraising import Appraisal
from dendropy_diversification.fbd.quadrature.chain import QuadratureChain
from dendropy_diversification.fbd.quadrature.histories import Sharpening
from dendropy_diversification.fbd.quadrature.plan import Plan, Problem
from dendropy_diversification.fbd.quadrature.planning import Planner, Stopped
from dendropy_diversification.fbd.quadrature.sharpening import Sharpener
from dendropy_diversification.fbd.quadrature.strays import stray_chances
from dendropy_diversification.inference.diagnostics import Mixing
from dendropy_diversification.inference.estimator import Fitted
from dendropy_diversification.inference.runtime.checkpoints import State, nest, unnest
from dendropy_diversification.inference.runtime.run import Run
from dendropy_diversification.inference.samplers.chains import Draws, Ensemble, Sample

_MOST_FAILURES = 0.05  # the share of sweeps that may meet rates at which there is no value
_WARM_UP_SHARE = 0.05  # the chains start where the pilots ended
_N_CURVES = 60  # draws of the clade's own diversity, where its rates depend on that
_FIRST_ROUND = 40
# The plan is revised whenever the chains have run so many times as long as before.
_REVISION_GROWTH = 3.5

Packer = Callable[[Plan], State]


class _Refined(Exception):
    """The chains must start again under this plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


def sample(model: RangeModel, run: Run) -> Fitted | None:
    """None if a signal came before the first draws. May raise `errors.UnsuitableError`."""
    run.report(0, "finding the posterior")
    saved, own, is_kept = run.saved, None, True
    if model.hypotheses.diversity_dependence:
        curves = saved["diversity"] if saved else _own_diversity(model, run)
        own, is_kept = Rival(model.ages, curves), bool(saved) or not run.must_stop

    def pack(plan: Plan) -> State:
        diversity = {"diversity": own.log_diversity} if own else {}
        # What rests on a curve that was cut short must not be resumed.
        return nest("plan", plan.get_state()) | diversity if is_kept else {}

    def heed_signals() -> None:
        # Not the clock: chains that are resumed must place their ages as before.
        if run.interrupted:
            raise Stopped

    problem = Problem(model, own)
    planner = Planner(problem, run)
    plan = Plan.from_state(unnest("plan", saved)) if saved else planner.first_plan()
    saved = unnest("chains", saved)
    while True:
        plan = _completed(plan, planner, run, pack)
        try:
            heed_signals()
            is_whole = plan.n_stages == len(planner.stages)
            sharpener = Sharpener(problem, plan, run, heed_signals if is_whole else None)
        except Stopped:
            return None
        info: dict[str, Any] = {"method": "quadrature", "n_cells": len(plan.edges) - 1}
        info["history_parts"] = sharpener.parts
        try:
            found = _run(problem, plan, planner, sharpener.sharpening, run, saved, pack, info)
            break
        except _Refined as refined:
            plan, saved = refined.plan, {}
    if found is None:
        return None
    draws = {name: one for name, one in found.draws.items() if not name.startswith("inner.")}
    means = (
        {"stray_chance": stray_chances(model, problem.bins, draws)}
        if "stray_share" in draws
        else {}
    )
    posterior = as_posterior(model, draws, means, problem.reporter.labels())
    return Fitted(posterior, found.problems or sharpener.problems(draws), sharpener.notes(), info)


def _own_diversity(model: RangeModel, run: Run) -> np.ndarray:
    """Draws of log(1 + N) by age, from a short fit in which the rates do not depend on it."""
    problem = Problem(
        replace(model, hypotheses=replace(model.hypotheses, diversity_dependence=False))
    )
    planner = Planner(problem, run)
    plan = _completed(planner.first_plan(), planner, run, None)
    sharpening = Sharpener(problem, plan, run, None if run.must_stop else lambda: None).sharpening

    def work(index: int) -> list[np.ndarray]:
        chain = QuadratureChain(problem, plan, sharpening, run.seed, index)
        curves: list[np.ndarray] = []
        while len(curves) < (2 if run.must_stop else _N_CURVES / run.n_chains):
            chain.sweep(1)
            curves.append(chain.observe()["n_lineages"])
        return curves

    return np.log1p(np.vstack(run.map(work, range(run.n_chains))))


def _completed(plan: Plan, planner: Planner, run: Run, pack: Packer | None) -> Plan:
    """As far as the run has time for."""
    with suppress(Stopped):
        while plan.n_stages < len(planner.stages):
            if pack:
                run.save(lambda: pack(plan), now=True)  # noqa: B023
            plan = planner.advance(plan)
            run.report()
    return plan


def _run(
    problem: Problem,
    plan: Plan,
    planner: Planner,
    sharpening: Sharpening,
    run: Run,
    saved: State,
    pack: Packer,
    info: dict[str, Any],
) -> Sample | None:
    """The chains on one mesh, and their appraisal. Raises `_Refined` if the mesh will not do."""
    is_whole = plan.n_stages == len(planner.stages)
    chains = [QuadratureChain(problem, plan, sharpening, run.seed, k) for k in range(run.n_chains)]
    monitored = problem.reporter.monitored + ["origin"] * (problem.model.window.start is None)
    appraisal = Appraisal(problem, plan, run, monitored, planner.pause)

    def revise(n_sweeps: int, mixing: Mixing, draws: Callable[[Collection[str]], Draws]) -> None:
        nonlocal plan
        is_due = n_sweeps >= max(_REVISION_GROWTH * plan.revised_at, 2 * _FIRST_ROUND)
        if not is_due or mixing.ess > run.min_ess:
            return
        inner = unnest("inner", draws(["inner.x", "inner.correction"]))
        with suppress(Stopped):
            dated = replace(plan, revised_at=np.array(n_sweeps))
            plan = planner.revised(dated, inner, mixing.ess / run.min_ess)
            if plan.n_stages < len(planner.stages):
                raise _Refined(plan)
            for chain in chains:
                chain.adopt(plan)

    def pending(draws: Draws) -> list[str]:
        try:
            return appraisal.pending(draws)
        except Stopped:
            return ["the grid's error had not been measured"]

    def hurry() -> None:
        for chain in chains:
            chain.is_hurried = True

    def get_state() -> State:
        # Chains from a plan that was cut short must not be resumed under the whole one.
        own = ensemble.get_state() | appraisal.get_state() if is_whole else {}
        return pack(plan) | nest("chains", own)

    ensemble = Ensemble(
        chains,
        run,
        monitored,
        pending=pending,
        warm_up_share=_WARM_UP_SHARE,
        first_round=_FIRST_ROUND,
        revise=revise,
        hurry=hurry,
    )
    if saved:
        ensemble.set_state(saved)
        appraisal.set_state(saved)
    if (found := ensemble.converge(get_state)) is None:
        return None
    if not found.problems:
        run.save(get_state, now=True)
    accepted, failed = np.mean([chain.shares for chain in chains], axis=0)
    info |= {"n_sweeps": found.n_sweeps, "filter_acceptance": float(accepted)}
    if failed > _MOST_FAILURES:
        found.problems.append(f"{failed:.0%} of the sweeps met rates that gave no likelihood")
    try:
        found.problems.extend(
            [] if found.problems else _concluded(plan, planner, appraisal, run, found.draws, info)
        )
    except Stopped:
        found.problems.append(f"{run.stop_reason} before the grid's error was dealt with")
    return found


def _concluded(
    plan: Plan, planner: Planner, appraisal: Appraisal, run: Run, draws: Draws, info: dict[str, Any]
) -> list[str]:
    """The problems that are left. Raises `_Refined` if a finer mesh may mend them."""
    if appraisal.weighed is None:
        return ["the grid's error could not be measured"]
    harm = info["grid_error"] = appraisal.weighed.mended
    if harm <= tolerance(run):
        appraisal.finish(plan, draws, info)
        return []
    if (finer := planner.again(plan, np.concatenate(draws["inner.x"]), harm)) is not None:
        raise _Refined(finer)
    return [
        f"the grid's error may move a parameter by {harm:.2g} posterior standard deviations, "
        f"above {tolerance(run):.2g}"
    ]
