"""ClaDS with all of its extensions, one event at a time. It shares no code with the package."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field


class TooLarge(Exception):
    pass


@dataclass
class Model:
    """`log_pace` and `fossil_rate` are functions of age, which never pass their `most_...`."""

    age: float
    lambda0: float
    sigma: float
    alpha: float
    epsilon: float = 0.0
    mu: float = 0.0
    jump_probability: float = 0.0
    jump_sigma: float = 0.0
    fraction: float = 1.0
    log_pace: Callable[[float], float] = lambda age: 0.0
    most_log_pace: float = 0.0
    fossil_rate: Callable[[float], float] = lambda age: 0.0
    most_fossil_rate: float = 0.0


@dataclass
class Life:
    own_rate: float
    jumped: bool
    start: float
    end: float = 0.0
    fate: str = "split"
    fossils: list[float] = field(default_factory=list)
    daughters: list["Life"] = field(default_factory=list)
    is_seen: bool = False  # whether it, or any descendant, is sampled


def _live(model, life, rng):
    """Events are tried at a rate that bounds the true one, and thinned."""
    most = life.own_rate * math.exp(model.most_log_pace) * (1 + model.epsilon)
    most = float(most + model.mu + model.most_fossil_rate)
    age = life.start
    while (age := age - rng.expovariate(most)) > 0:
        birth, luck = life.own_rate * math.exp(model.log_pace(age)), most * rng.random()
        death = model.epsilon * birth + model.mu
        if luck < birth + death:
            life.end, life.fate = age, "split" if luck < birth else "extinct"
            return
        if luck < birth + death + model.fossil_rate(age):
            life.fossils.append(age)
    life.fate = "sampled" if rng.random() < model.fraction else "unsampled"


def _daughter(model, rate, age, rng):
    jumps = rng.random() < model.jump_probability
    step = rng.gauss(0, model.jump_sigma if jumps else model.sigma)
    return Life(rate * model.alpha * math.exp(step), jumps, age)


def grow_side(model, rng, most_lives):
    """One crown lineage and its descendants, mothers first, given that they leave a sample."""
    while True:
        lives = [_daughter(model, model.lambda0, model.age, rng)]
        for life in lives:
            _live(model, life, rng)
            if life.fate == "split":
                life.daughters = [_daughter(model, life.own_rate, life.end, rng) for _ in range(2)]
                lives += life.daughters
            if len(lives) > most_lives:
                raise TooLarge
        for life in reversed(lives):
            below = any(daughter.is_seen for daughter in life.daughters)
            life.is_seen = below or life.fate == "sampled" or bool(life.fossils)
        if lives[0].is_seen:
            return lives


class Clade:
    """A whole history, and the tree that its samples make. `rng` is a ``random.Random``.

    Attributes
    ----------
    newick : str
        A sampled ancestor is a tip of no length.
    tips : dict
        By name, the tip's age and its true rate.
    first_rate, first_jumped
        Of the first crown branch: its rate at the start, and whether it has a jump anywhere.
    """

    def __init__(self, model, rng, most_lives=3000):
        self.model, self.tips = model, {}
        sides = [grow_side(model, rng, most_lives) for _ in range(2)]
        self.lives = sides[0] + sides[1]
        self.newick = "({},{});".format(*(self._text(side[0]) for side in sides))
        self.first_rate = self.rate(sides[0][0], model.age)
        self.first_jumped = any(life.jumped for life in self._path(sides[0][0]))

    def rate(self, life, age):
        return life.own_rate * math.exp(self.model.log_pace(age))

    def alive(self, age):
        """The rates of all lineages at an age."""
        living = (life for life in self.lives if life.start >= age >= life.end)
        return [self.rate(life, age) for life in living]

    @staticmethod
    def _path(life):
        """The lives along one branch of the sampled tree."""
        path = [life]
        while len(seen := [each for each in path[-1].daughters if each.is_seen]) == 1:
            path += seen
        return path

    def _tip(self, life, age):
        name = f"t{len(self.tips)}"
        self.tips[name] = age, self.rate(life, age)
        return name + "[&fossil=true]" * (age > 0)

    def _text(self, first):
        path = self._path(first)
        fossils = [(life, age) for life in path for age in life.fossils]
        if any(daughter.is_seen for daughter in path[-1].daughters):
            text, age = "({},{})".format(*map(self._text, path[-1].daughters)), path[-1].end
        else:
            life, age = (path[-1], 0.0) if path[-1].fate == "sampled" else fossils.pop()
            text = self._tip(life, age)
        for life, older in reversed(fossils):
            text, age = f"({text}:{older - age!r},{self._tip(life, older)}:0)", older
        return f"{text}:{first.start - age!r}"
