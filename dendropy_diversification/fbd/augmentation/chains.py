"""Markov chains for the runner: their starts, their draws and their states."""

import math

import numpy as np

from dendropy_diversification.fbd import priors
from dendropy_diversification.fbd.augmentation._census import Census
from dendropy_diversification.fbd.augmentation._finds import Finds
from dendropy_diversification.fbd.augmentation._history import History
from dendropy_diversification.fbd.augmentation._rates import RateSampler
from dendropy_diversification.fbd.augmentation._skyline import Skyline
from dendropy_diversification.fbd.augmentation._sweep import RangeSweeper, Sweeper, TreeSweeper
from dendropy_diversification.fbd.augmentation._tally import Tally
from dendropy_diversification.fbd.augmentation._variation import Variation
from dendropy_diversification.fbd.augmentation.grid import cell_ends
from dendropy_diversification.fbd.augmentation.layout import Layout, lay_out
from dendropy_diversification.fbd.model import Model, RangeModel, TreeModel
from dendropy_diversification.fbd.parameters import RATES
from dendropy_diversification.fbd.terms import UNWATCHED
from dendropy_diversification.inference.densities import tabulate
from dendropy_diversification.inference.distributions import is_distribution
from dendropy_diversification.inference.runtime.checkpoints import State, nest, unnest
from dendropy_diversification.inference.runtime.streams import (
    generator_state,
    restore_generator,
    stream,
)
from dendropy_diversification.inference.samplers.chains import Draws

# A tree's fossil tips sit at fixed ages, where nothing averages the grid's error away.
_TREE_REFINEMENT = 4
_MOST_COUPLED = 300  # rates; the work on their matrix of information grows as the cube


class _Chain:
    """What the two kinds of chain share. Counting diversity has a random stream of its own."""

    _sweeper: Sweeper

    def __init__(self, model: Model, seed: int, index: int, refinement: int) -> None:
        self._model = model
        self._rng, self._census_rng = stream(seed, index, 0), stream(seed, index, 1)
        variation = priors.central_value(model.prior.fossil_variation)
        if is_distribution(model.prior.fossil_variation):
            variation = priors.start_variation(model.prior, self._rng)
        nodes = cell_ends(model, refinement)
        self._sky = Skyline(nodes, model.pieces, model.window.rho, variation > 0)
        self._rates = RateSampler(
            Tally(self._sky, model.conditioned),
            model.fields,
            model.smoothing,
            _start_rates(model, self._rng),
            variation,
            self._rng,
        )
        self._census = Census(self._sky, model.ages, self._census_rng)

    def sweep(self, n_sweeps: int) -> None:
        self._sweeper.sweep(n_sweeps)

    def observe_parameters(self) -> Draws:
        model, rates = self._model, np.exp(self._rates.state["log_rates"]).reshape(3, -1)
        time = model.membership @ self._sweeper.lineage_time()
        return model.rate_draws(rates) | {"lineage_time": time}

    def get_state(self) -> State:
        return {
            "rng": generator_state(self._rng),
            "census_rng": generator_state(self._census_rng),
            **{name: values.copy() for name, values in self._rates.state.items()},
        }

    def set_state(self, state: State) -> None:
        restore_generator(self._rng, state["rng"])
        restore_generator(self._census_rng, state["census_rng"])
        for name, values in self._rates.state.items():
            values[:] = state[name]
        self._sweeper.refresh()


class RangeChain(_Chain):
    """The chain numbered `index` under `seed`. Chains may share a `layout`.

    A run that was begun in the first format goes on without `origination`, as its draws lack it.
    """

    def __init__(
        self,
        model: RangeModel,
        seed: int,
        index: int,
        layout: Layout | None = None,
        origination: bool = True,
    ) -> None:
        super().__init__(model, seed, index, refinement=1)
        layout = layout or lay_out(model)
        self._windowed = model.window.start is not None
        self._place = layout.place
        self._ages = {"attachment_age": "attachment", "extinction_age": "death"}
        self._ages |= {"origination_age": "birth"} if origination else {}
        self._age_type = model.age_type
        kappa = model.prior.kappa if self._windowed else 0.0
        lives = _start_lives(model, layout, self._rng)
        self._history = History(
            self._sky,
            model,
            layout,
            lives,
            priors.central_value(kappa),
            self._rates.state,
            self._rng,
        )
        finds = Finds(self._history, layout.terms)
        self._sweeper = RangeSweeper(
            self._rates,
            finds,
            Variation(self._rates, finds, priors.variation_table(model.prior)),
            tabulate(kappa, log=True) if is_distribution(kappa) else None,
            layout,
        )

    def observe_parameters(self) -> Draws:
        draws, state = super().observe_parameters(), self._rates.state
        if self._windowed:
            draws["kappa"] = state["kappa"][0]
        else:
            draws["origin"] = self._history.table["attachment"].max()
        if self._sky.n_classes > 1:
            draws["fossil_variation"] = state["variation"][0]
        return draws

    def observe(self) -> Draws:
        kappa, table = self._rates.state["kappa"][0], self._history.table
        ages = {name: table[column][self._place] for name, column in self._ages.items()}
        return self.observe_parameters() | {
            **{name: values.astype(self._age_type) for name, values in ages.items()},
            "n_lineages": self._census.of_history(self._history, kappa),
        }

    def get_state(self) -> State:
        return super().get_state() | nest("history", self._history.get_state())

    def set_state(self, state: State) -> None:
        self._history.set_state(unnest("history", state))
        super().set_state(state)


class TreeChain(_Chain):
    """It learns the rates' information. A tree fixes λ - μ far better than counts of its events
    say, and λ + μ far worse."""

    def __init__(self, model: TreeModel, seed: int, index: int) -> None:
        super().__init__(model, seed, index, _TREE_REFINEMENT)
        events = self._events = model.events
        self._sweeper = TreeSweeper(self._rates, events, self._rng.uniform(events.root, model.top))
        is_free = np.repeat(
            [field.kind != "fixed" for field in model.fields], len(model.pieces) - 1
        )
        self._is_free, self._information = is_free, np.empty((0, 0))

    def sweep(self, n_sweeps: int) -> None:
        """The curvature is measured at each square number of sweeps."""
        while n_sweeps:
            n_done = int(self._rates.state["n_updates"][0])
            root = math.isqrt(n_done) + 1
            super().sweep(n := min(n_sweeps, root**2 - n_done))
            n_sweeps -= n
            if n_done + n == root**2 and len(self._is_free) <= _MOST_COUPLED:
                self._learn(weight=4 / (root + 3))

    def _learn(self, weight: float) -> None:
        curvature = self._rates.curvature()
        information = -(curvature + curvature.T) / 2
        if self._information.size:
            information = weight * information + (1 - weight) * self._information
        if np.isfinite(information).all():
            values, vectors = np.linalg.eigh(information * np.outer(*[self._is_free] * 2))
            vectors *= self._is_free[:, None]
            self._use(vectors * np.maximum(values, 0) @ vectors.T)

    def _use(self, information: np.ndarray) -> None:
        self._information = information
        self._rates.use_information(information)

    def get_state(self) -> State:
        return super().get_state() | {"information": self._information}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._use(state.get("information", self._information))  # format 1 has none

    def observe(self) -> Draws:
        origin, events = self._rates.state["origin"][0], self._events
        ends = np.r_[events.last_finds, np.zeros(events.n_living)]
        counts = self._census.of_tree(np.append(events.splits, origin), ends, events.last_finds)
        return self.observe_parameters() | {"origin": origin, "n_lineages": counts}


def _start_rates(model: Model, rng: np.random.Generator) -> np.ndarray:
    """Scattered about the rough rates, within the bulk of each prior."""
    starts = []
    for name, field in zip(RATES, model.fields, strict=True):
        given, start = getattr(model.prior, name), field.centre
        if field.kind == "smoothed":
            start += min(field.spread, 0.5) * rng.normal()
        elif field.kind == "independent":
            rough = model.pace / 3 * np.exp(0.5 * rng.normal())
            start = np.log(np.clip(rough, *given.ppf([0.001, 0.999])))
        starts.append(np.full(len(model.pieces) - 1, start))
    return np.array(starts)


def _start_lives(
    model: RangeModel, layout: Layout, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Attachment and extinction ages that hold the fossils and leave nobody without a parent."""
    terms, end, top = layout.terms, model.window.end, model.top
    n_taxa = len(model.taxa)
    slot = np.repeat(np.arange(2 * n_taxa), np.diff(terms.offsets))
    needed = (slot % 2 == 0) & (terms.kind != UNWATCHED)
    ages = rng.uniform(terms.young[needed], terms.old[needed])
    first, last = np.full(n_taxa, end), np.full(n_taxa, top)
    np.maximum.at(first, slot[needed] // 2, ages)
    np.minimum.at(last, slot[needed] // 2, ages)

    def beyond(room: np.ndarray) -> np.ndarray:
        return np.minimum(rng.exponential(1 / model.pace, n_taxa), room * rng.random(n_taxa))

    attachment = first + beyond(top - first)
    death = np.where(layout.extant, end, last - beyond(last - end))
    oldest, *others = np.argsort(-attachment, kind="stable").tolist()
    if model.window.start is not None:
        attachment[oldest] = top
    last_alive = oldest
    for taxon in others:
        if attachment[taxon] <= death[last_alive]:
            attachment[taxon] = rng.uniform(death[last_alive], attachment[last_alive])
        if death[taxon] < death[last_alive]:
            last_alive = taxon
    return attachment, death
