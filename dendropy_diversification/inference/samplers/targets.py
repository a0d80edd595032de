"""A posterior in a few dimensions as tasks: its density at a point, and draws from there."""

import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Generic, TypeVar

import numpy as np

from dendropy_diversification.inference.runtime.checkpoints import State
from dendropy_diversification.inference.runtime.journal import Journal
from dendropy_diversification.inference.runtime.streams import Stream, restore_generator, stream
from dendropy_diversification.inference.samplers.marginals import Marginal

Values = TypeVar("Values")  # of the model's parameters
Level = TypeVar("Level")  # of accuracy, for a likelihood that is computed on a grid
# Gives one record, or None if it had to give up. It may take its first random choice from the
# uniform variate that it is given, if any.
Drawer = Callable[[float | None], np.ndarray | None]

MOST_COPIES = 30  # of one particle; a weight that asks for more means that the proposal has failed
_FARTHEST_SCORE = 25


class Target(Generic[Values, Level]):
    """The posterior of a model's free coordinates, in normal scores of their priors.

    A model supplies `_parameters` and `_evaluate`. The repr of their values names each task.

    Parameters
    ----------
    marginals
        The prior of every coordinate.
    sampled
        Which are scores. Each of the others is fixed or, where NaN, integrated by the likelihood.
    start
        The scores at which to start searching, for every coordinate.
    variant
        Tells apart several targets of one run.
    """

    def __init__(
        self,
        marginals: Sequence[Marginal],
        sampled: Sequence[int],
        start: np.ndarray,
        journal: Journal,
        seed: int,
        variant: int = 0,
    ) -> None:
        self._marginals, self._sampled = marginals, list(sampled)
        self._journal, self._seed, self._variant = journal, seed, variant
        self._n_visits = 0
        self._local = threading.local()
        self.start = start[self._sampled]

    def _parameters(self, coordinates: list[float]) -> Values:
        raise NotImplementedError

    def _evaluate(
        self, parameters: Values, log_prior: float, level: Level, rng: np.random.Generator
    ) -> tuple[float, Drawer]:
        """The log likelihood, and what draws the rest of the model given these parameters."""
        raise NotImplementedError

    def _straighten(self, coordinates: np.ndarray) -> None:
        """Transform the coordinates in place, to bring the log likelihood nearer a quadratic."""

    def _coordinates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every coordinate at each point, and the log of the prior's density in scores."""
        coordinates = np.tile([marginal.fixed for marginal in self._marginals], (len(points), 1))
        log_prior = -0.5 * np.sum(points**2 + math.log(2 * math.pi), axis=1)
        for scores, index in zip(points.T, self._sampled, strict=True):
            marginal = self._marginals[index]
            coordinates[:, index] = marginal.from_score(scores)
            log_prior += marginal.log_ratio(coordinates[:, index])
        return coordinates, log_prior

    def features(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates in which the log likelihood is nearly quadratic, and the log prior."""
        coordinates, log_prior = self._coordinates(points)
        self._straighten(coordinates)
        return coordinates[:, self._sampled], log_prior

    def _locate(self, points: np.ndarray) -> list[tuple[Values, float]]:
        coordinates, log_prior = self._coordinates(points)
        log_prior[np.any(np.abs(points) > _FARTHEST_SCORE, axis=1)] = -np.inf
        parameters = map(self._parameters, coordinates.tolist())
        return list(zip(parameters, log_prior.tolist(), strict=True))

    def log_density(self, points: np.ndarray, level: Level) -> np.ndarray:
        """The log of likelihood times prior. Its integral is the evidence."""
        results = self.visit(points, np.full(len(points), -np.inf), level).values()
        return np.array([result["log_density"] for result in results], dtype=float)

    def visit(
        self, points: np.ndarray, log_yields: np.ndarray, level: Level, shares: Sequence[float] = ()
    ) -> dict[str, State]:
        """Evaluate each point and draw there, on average exp(log density + log yield) times.

        `shares` are uniform variates for each point's first draw.
        """
        tasks = {}
        for (parameters, log_prior), log_yield, share in zip_longest(
            self._locate(points), log_yields.tolist(), shares
        ):
            self._n_visits += 1
            identity = (self._seed, self._variant, self._n_visits, level, parameters, log_yield)
            named = identity if share is None else (*identity, share)
            key = hashlib.sha256(repr(named).encode()).hexdigest()
            tasks[key] = partial(self._task, key, parameters, log_prior, log_yield, level, share)
        return dict(zip(tasks, self._journal.complete(tasks), strict=True))

    def _task(
        self,
        key: str,
        parameters: Values,
        log_prior: float,
        log_yield: float,
        level: Level,
        share: float | None,
    ) -> State:
        if log_prior == -math.inf:
            return {"log_density": np.array(log_prior)}
        rng = self._stream_of(key)
        log_likelihood, draw = self._evaluate(parameters, log_prior, level, rng)
        log_density = log_likelihood + log_prior
        result = {"log_density": np.array(log_density)}
        if log_yield > -math.inf:
            expected = math.exp(min(log_density + log_yield, math.log(MOST_COPIES)))
            n_copies = int(expected + rng.random())
            result["n_copies"] = np.array(n_copies)
            made = (draw(None if copy else share) for copy in range(n_copies))
            if draws := [each for each in made if each is not None]:
                result["draws"] = np.array(draws)
        return result

    def _stream_of(self, key: str) -> np.random.Generator:
        """This thread's generator, set by a task's hash: far quicker than seeding a new one."""
        if not hasattr(self._local, "rng"):
            self._local.rng = stream(0)
        position = np.frombuffer(bytes.fromhex(key), "<u8").tolist()
        position[3] |= 1  # the increment must be odd
        restore_generator(self._local.rng, np.array([*position, 0, 0], dtype=np.uint64))
        return self._local.rng

    def start_with(self, coordinates: dict[int, float]) -> np.ndarray:
        """The start, with the coordinates at these indices moved if they are sampled."""
        return np.array(
            [
                self._marginals[index].to_score(coordinates[index]) if index in coordinates else at
                for index, at in zip(self._sampled, self.start, strict=True)
            ]
        )

    def glance(self, point: np.ndarray, level: Level) -> float:
        """`log_density` at one point, without a task, so that no later draw depends on it."""
        ((parameters, log_prior),) = self._locate(point[None])
        if log_prior == -math.inf:
            return log_prior
        return log_prior + self._evaluate(parameters, log_prior, level, stream(self._seed))[0]

    def draw_regardless(self, points: np.ndarray, level: Level) -> list[np.ndarray]:
        """A draw at each point, unweighted: all that can be had when time has run out."""
        draws = []
        for index, (parameters, log_prior) in enumerate(self._locate(points)):
            rng = stream(self._seed, Stream.FIRST_GUESS, index)
            log_likelihood, draw = self._evaluate(parameters, log_prior, level, rng)
            if log_likelihood > -math.inf and (made := draw(None)) is not None:
                draws.append(made)
        return draws
