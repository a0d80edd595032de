"""The births and deaths of a simulated clade."""

import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dendropy_diversification.errors import InputError
from dendropy_diversification.fbd.hat import UNLIVED
from dendropy_diversification.fbd.piecewise import Clock
from dendropy_diversification.inference.distributions import Distribution

_SLOWEST = 1e-9  # a rate of 0 would put the unseen end of a life at infinity


class Lives(NamedTuple):
    """The ages of birth and death within the window, and the time lived beyond each of its ends.

    For the victim of a pulse, `after` is the time that it would have lived on.
    """

    birth: np.ndarray
    death: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def of(self, species: np.ndarray) -> "Lives":
        return Lives(*(ages[species] for ages in self))

    def cut_short(self, doom: np.ndarray) -> "Lives":
        """With `after` set for those that died at their `doom`, the age of a pulse."""
        unlived = UNLIVED * (self.before + self.birth - self.death)
        return self._replace(after=np.where(self.death == doom, unlived, self.after))


class Clade(NamedTuple):
    """Species in order of generation; `generations` holds where each begins."""

    parent: np.ndarray
    lives: Lives
    traits: np.ndarray
    generations: list[int]


@dataclass(frozen=True)
class Mortality:
    """How species die. `bounds` and `rates` run youngest first.

    A species is born with an allowance, which it spends at the extinction rate. The allowance is
    Weibull with mean 1 / frailty, so a life is Weibull wherever that rate is constant.
    """

    bounds: np.ndarray
    rates: np.ndarray
    pulses: Mapping[float, float]
    shape: float

    def fates(
        self, birth: np.ndarray, before: np.ndarray, frailty: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """What is left of each allowance, and the age of the pulse that would kill each, or -1."""
        size, shape = len(birth), self.shape
        pace, spent = frailty * math.gamma(1 + 1 / shape), before * self.rates[-1]
        whole = ((spent * pace) ** shape + rng.standard_exponential(size)) ** (1 / shape) / pace
        doom = np.full(size, -1.0)
        for age, killed in sorted(self.pulses.items()):
            doom[(birth > age) & (rng.random(size) < killed)] = age
        return np.maximum(whole - spent, 0), doom

    def lives(
        self, birth: np.ndarray, before: np.ndarray, frailty: np.ndarray, rng: np.random.Generator
    ) -> Lives:
        allowance, doom = self.fates(birth, before, frailty, rng)
        clock = Clock(self.bounds, self.rates)
        reading = clock(birth) - allowance
        after = np.maximum(-reading, 0) / max(self.rates[0], _SLOWEST)
        return Lives(birth, np.maximum(clock.age_at(reading), doom), before, after).cut_short(doom)


def ages_on_entry(speciation: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """How long species have lived, in a clade that has been growing at constant rates."""
    return rng.standard_exponential(size) / max(speciation, _SLOWEST)


@dataclass(frozen=True)
class Process:
    """Budding speciation, at rates between the bounds of `mortality`, and extinction."""

    speciation: np.ndarray
    mortality: Mortality
    traits: Mapping[str, Distribution]
    trait_effects: np.ndarray
    crowding: tuple[float, float]  # the effects of log(1 + N) on the two rates
    usual_diversity: float
    max_species: int

    def grow(self, n_founders: int, aged: bool, rng: np.random.Generator) -> Clade:
        """Follow founders that are new or, if `aged`, have lived an Exponential(λ) time."""
        self._check_size(n_founders)
        before = np.zeros(n_founders)
        if aged:
            before = ages_on_entry(self.speciation[-1], n_founders, rng)
        grow = self._by_events if any(self.crowding) else self._by_generations
        return grow(before, rng)

    def _check_size(self, n_species: int) -> None:
        if n_species > self.max_species:
            raise InputError(
                f"The clade grew past max_species={self.max_species:,}. Lower the rates, or raise "
                "the limit."
            )

    def _traits(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """New species' traits, and the factors that these put on their extinction rates."""
        traits = np.empty((size, len(self.traits)))
        for column, distribution in zip(traits.T, self.traits.values(), strict=True):
            column[:] = distribution.rvs(size, random_state=rng)
        return traits, np.exp(traits @ self.trait_effects)

    def _by_generations(self, before: np.ndarray, rng: np.random.Generator) -> Clade:
        births = Clock(self.mortality.bounds, self.speciation)
        parent, birth = np.full(len(before), -1), np.full(len(before), self.mortality.bounds[-1])
        found, generations = [], [0]
        while True:
            traits, frailty = self._traits(len(birth), rng)
            lives = self.mortality.lives(birth, before, frailty, rng)
            found.append((parent, traits, *lives))
            generations.append(generations[-1] + len(birth))
            young, old = births(lives.death), births(birth)
            n_children = rng.poisson(np.clip(old - young, 0, 1e12))
            self._check_size(generations[-1] + n_children.sum())
            if not n_children.any():
                parent, traits, *ages = map(np.concatenate, zip(*found, strict=True))
                return Clade(parent, Lives(*ages), traits, generations)
            mother = np.repeat(np.arange(len(birth)), n_children)
            birth = births.age_at(young[mother] + (old - young)[mother] * rng.random(len(mother)))
            parent, before = generations[-2] + mother, np.zeros(len(mother))

    def _by_events(self, before: np.ndarray, rng: np.random.Generator) -> Clade:
        """One birth or death at a time, since each changes the rates of all the others."""
        mortality, bounds = self.mortality, self.mortality.bounds
        births, deaths = Clock(bounds, self.speciation), Clock(bounds, mortality.rates)
        end, age = bounds[[0, -1]]
        spent = 0.0
        born: list[tuple[int, float, np.ndarray, float]] = []  # parent, age, traits, doom
        living: list[tuple[float, int]] = []  # a heap, by what will be spent when each dies
        died: dict[int, float] = {}

        def add(parent: int, lived: np.ndarray) -> None:
            drawn, frailty = self._traits(len(lived), rng)
            fates = mortality.fates(np.full(len(lived), age), lived, frailty, rng)
            for traits, allowance, doom in zip(drawn, *fates, strict=True):
                heapq.heappush(living, (spent + allowance, len(born)))
                born.append((parent, age, traits, doom))
            self._check_size(len(born))

        add(-1, before)
        stops, dying = [end, *sorted(mortality.pulses)], 1.0
        while living and stops:
            crowd = (1 + len(living)) / (1 + self.usual_diversity)
            budding, dying = (crowd**effect for effect in self.crowding)
            wait = rng.standard_exponential() / (len(living) * budding)
            birth = float(births.age_at(births(age) - wait))
            death = float(deaths.age_at(deaths(age) - max(living[0][0] - spent, 0) / dying))
            event = min(max(birth, death, stops[-1]), age)
            spent, age = spent + dying * float(deaths(age) - deaths(event)), event
            if age == stops[-1]:
                stops.pop()
                died |= {who: age for _, who in living if born[who][3] == age}
                living[:] = sorted(each for each in living if each[1] not in died)
            elif birth > death:
                add(living[rng.integers(len(living))][1], np.zeros(1))
            else:
                died[heapq.heappop(living)[1]] = age

        lives = Lives(*np.zeros((4, len(born))))
        lives.birth[:] = [each[1] for each in born]
        lives.death[:] = [died.get(who, end) for who in range(len(born))]
        lives.before[: len(before)] = before
        for limit, who in living:
            lives.after[who] = (limit - spent) / max(dying * mortality.rates[0], _SLOWEST)
        lives = lives.cut_short(np.array([each[3] for each in born]))
        traits = np.reshape([each[2] for each in born], (len(born), len(self.traits)))
        return _in_generations(np.array([each[0] for each in born], int), lives, traits)


def _in_generations(parent: np.ndarray, lives: Lives, traits: np.ndarray) -> Clade:
    """Reorder species that are in order of birth."""
    depth = np.zeros(len(parent), int)
    for child in np.flatnonzero(parent >= 0):
        depth[child] = depth[parent[child]] + 1
    order = np.argsort(depth, kind="stable")
    place = np.r_[np.argsort(order), -1]
    generations = [0, *np.cumsum(np.bincount(depth)).tolist()]
    return Clade(place[parent[order]], lives.of(order), traits[order], generations)


def attachments(clade: Clade, sampled: np.ndarray) -> np.ndarray:
    """An unsampled species joins the lineage of the last sampled clade that it buds."""
    birth = clade.lives.birth
    heir = np.where(sampled, np.arange(len(sampled)), -1)
    for first, after in reversed(list(pairwise(clade.generations[1:]))):
        children = first + np.argsort(birth[first:after])
        children = children[(heir[children] >= 0) & ~sampled[clade.parent[children]]]
        parents, youngest = np.unique(clade.parent[children], return_index=True)
        heir[parents] = heir[children[youngest]]
    attachment = np.full(len(sampled), np.nan)
    np.fmax.at(attachment, heir[heir >= 0], birth[heir >= 0])
    return attachment
