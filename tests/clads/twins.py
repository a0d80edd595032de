"""Slow, plain versions of the model that share no code with the package."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import logsumexp
from scipy.stats import norm


class TwinLikelihood:
    """The backward equations in real time, on one dense grid, by a general-purpose solver.

    `fraction` is a number or a dict by tip name. Rates must be of the order of 1.
    """

    def __init__(self, tree, sigma, alpha, epsilon, fraction):
        self.x = np.arange(-7, 3.5 + 8 * sigma**2, min(0.8 * sigma, 0.3))
        self.rate = np.exp(self.x)
        self.sigma, self.alpha, self.epsilon, self.fraction = sigma, alpha, epsilon, fraction
        self.kernel = self.daughters(self.x)
        tree = tree.clone()
        tree.calc_node_ages()
        self.crown = [self.climb(child) for child in tree.seed_node.child_nodes()]

    def daughters(self, parent_x):
        step = self.x - np.reshape(parent_x, (-1, 1)) - math.log(self.alpha)
        weights = np.exp(-0.5 * (step / self.sigma) ** 2)
        return weights / weights.sum(axis=1, keepdims=True)

    def fraction_of(self, node):
        if not isinstance(self.fraction, dict):
            return self.fraction
        return 1 / np.mean([1 / self.fraction[tip.taxon.label] for tip in node.leaf_iter()])

    def slope(self, _, state):
        unsampled, density = state.reshape(2, -1)
        daughter, events = self.kernel @ unsampled, 1 + self.epsilon
        return np.r_[
            self.rate * (self.epsilon - events * unsampled + daughter**2),
            self.rate * (2 * daughter * (self.kernel @ density) - events * density),
        ]

    def advance(self, unsampled, density, duration):
        state = np.r_[unsampled, density]
        solution = solve_ivp(self.slope, (0, duration), state, "LSODA", rtol=1e-6, atol=1e-11)
        return solution.y[:, -1].reshape(2, -1)

    def climb(self, node):
        """The chance of no sample, and the density of the clade, at the top of a branch."""
        f = self.fraction_of(node)
        unsampled, density = np.full(len(self.x), 1.0 - f), np.full(len(self.x), f)
        if node.is_internal():
            unsampled = self.advance(unsampled, density, node.age)[0]
            left, right = (self.kernel @ self.climb(child)[1] for child in node.child_nodes())
            density = self.rate * left * right
        scale = density.max()
        unsampled, density = self.advance(unsampled, density / scale, node.edge.length)
        return unsampled, density * scale

    def __call__(self, lambda0, condition="survival"):
        """The log likelihood at each value of lambda0."""
        kernel = self.daughters(np.log(lambda0))
        total = 0
        for unsampled, density in self.crown:
            total += np.log(kernel @ density)
            if condition == "survival":
                total -= np.log(1 - kernel @ unsampled)
        return total.reshape(np.shape(lambda0))


def pure_birth_log_likelihood(tree, lambda0, sigma, alpha):
    """With nothing hidden there is one rate a branch. Sums in logs keep any tail exact."""
    step = sigma / 2
    x = np.arange(min(math.log(lambda0), 0) - 5, max(math.log(lambda0), 0) + 3, step)

    def daughter(node, parent_x):
        below = -np.exp(x) * node.edge.length
        if node.is_internal():
            below += x + sum(daughter(child, x) for child in node.child_nodes())
        inherited = norm.logpdf(x, parent_x[:, None] + math.log(alpha), sigma) + math.log(step)
        return logsumexp(below + inherited, axis=1)

    return sum(daughter(child, np.log([lambda0])) for child in tree.seed_node.child_nodes())[0]


def constant_rate_log_likelihood(tree, speciation, epsilon, f, condition="survival"):
    """The birth-death closed form with Bernoulli sampling, for epsilon other than 1."""
    crown, *others = sorted(tree.clone().internal_node_ages(ultrametricity_precision=1e-4))[::-1]
    net = speciation * (1 - epsilon)

    def sampled(age):
        return f * (1 - epsilon) / (f + (1 - f - epsilon) * np.exp(-net * age))

    def one_sample(age):
        return sampled(age) ** 2 * np.exp(-net * age) / f

    total = 2 * np.log(one_sample(crown))
    total += sum(np.log(speciation * one_sample(age)) for age in others)
    return total - 2 * np.log(sampled(crown)) * (condition == "survival")


class Lineage(NamedTuple):
    rate: float
    length: float
    status: str | None
    daughters: tuple["Lineage", ...] = ()

    @classmethod
    def of(cls, node):
        """From a node of a complete DendroPy tree."""
        values = node.annotations.values_as_dict()
        below = tuple(map(cls.of, node.child_nodes()))
        return cls(values["rate"], node.edge.length, values.get("status"), below)

    def walk(self):
        yield self
        for daughter in self.daughters:
            yield from daughter.walk()

    def count(self, status):
        return sum(lineage.status == status for lineage in self.walk())

    def first_seen_split(self):
        """The time to the first split that has samples on both sides, if there is one."""
        seen = [daughter for daughter in self.daughters if daughter.count("sampled")]
        if len(seen) == 1:
            return self.length + seen[0].first_seen_split()
        return self.length if seen else math.nan

    def statistics(self):
        lineages = list(self.walk())
        at_tips = [math.log(each.rate) for each in lineages if each.status == "sampled"]
        return [
            self.count("sampled"),
            self.count("extinct"),
            self.count("unsampled"),
            self.length,
            sum(each.length for each in lineages),
            math.log(self.rate),
            math.log(self.rate) ** 2,
            sum(at_tips) / len(at_tips),
            sum(x * x for x in at_tips) / len(at_tips),
            sum(math.log(each.rate) for each in lineages) / len(lineages),
        ]


class TooMany(Exception):
    pass


def grow(rng, age, *, lambda0, sigma, alpha, epsilon, sampling_fraction, most_sampled=math.inf):
    """One crown lineage and its descendants, or None once more than `most_sampled` are sampled.

    `rng` is a ``random.Random``.
    """
    n_sampled = 0

    def live(parent_rate, age):
        nonlocal n_sampled
        rate = parent_rate * alpha * math.exp(rng.gauss(0, sigma))
        wait = rng.expovariate(rate * (1 + epsilon))
        if wait < age:
            if rng.random() < epsilon / (1 + epsilon):
                return Lineage(rate, wait, "extinct")
            return Lineage(rate, wait, None, (live(rate, age - wait), live(rate, age - wait)))
        if rng.random() >= sampling_fraction:
            return Lineage(rate, age, "unsampled")
        if (n_sampled := n_sampled + 1) > most_sampled:
            raise TooMany
        return Lineage(rate, age, "sampled")

    try:
        return live(lambda0, age)
    except TooMany:
        return None


def extended_log_likelihood(tree, model, end_age=0.0, breaks=()):
    """The equations with all extensions, for a `benchmarks.clads_by_hand.Model`.

    It is conditioned on survival. `breaks` are the ages at which its functions jump or bend.
    """
    x = np.arange(-8, 5, min(0.8 * model.sigma, 0.3))
    parts = (1 - model.jump_probability, model.sigma), (model.jump_probability, model.jump_sigma)

    def daughters(parent_x):
        step = x - np.reshape(parent_x, (-1, 1)) - math.log(model.alpha)
        weights = sum(share * norm.pdf(step, scale=width) for share, width in parts if share)
        return weights / weights.sum(axis=1, keepdims=True)

    kernel = daughters(x)

    def slope(age, state):
        unsampled, density = state.reshape(2, -1)
        birth = np.exp(x + model.log_pace(age))
        death, doomed = model.epsilon * birth + model.mu, kernel @ unsampled
        events = birth + death + model.fossil_rate(age)
        return np.r_[
            death - events * unsampled + birth * doomed**2,
            2 * birth * doomed * (kernel @ density) - events * density,
        ]

    def advance(unsampled, density, young, old):
        state, scale = np.r_[unsampled, density / density.max()], density.max()
        for span in pairwise([young, *(age for age in sorted(breaks) if young < age < old), old]):
            if span[1] > span[0]:
                state = solve_ivp(slope, span, state, "LSODA", rtol=1e-6, atol=1e-11).y[:, -1]
        return state[: len(x)], state[len(x) :] * scale

    height = tree.max_distance_from_root()
    at_present = np.full(len(x), 1 - model.fraction), np.full(len(x), model.fraction)

    def climb(node):
        age = round(height - node.distance_from_root() + end_age, 9)
        going_on = [child for child in node.child_nodes() if child.edge.length]
        if len(going_on) == 2:
            (unsampled, left), (_, right) = map(climb, going_on)
            density = np.exp(x + model.log_pace(age)) * (kernel @ left) * (kernel @ right)
        elif going_on:
            unsampled, density = climb(going_on[0])
            density = density * model.fossil_rate(age)
        elif age:
            unsampled = advance(*at_present, 0, age)[0]
            density = model.fossil_rate(age) * unsampled
        else:
            unsampled, density = at_present
        return advance(unsampled, density, age, age + node.edge.length)

    (root,) = daughters(math.log(model.lambda0))
    crown = map(climb, tree.seed_node.child_nodes())
    return sum(math.log(root @ density / (1 - root @ unsampled)) for unsampled, density in crown)
