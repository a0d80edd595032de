"""Diversity through time, with one draw of the species that left no sample.

Given that it leaves none, a species dies at the rate μ / p and buds at λp. They are drawn as counts
by class in short steps, so that millions cost no more than a few.
"""

import numpy as np

cimport cython
from libc.math cimport expm1
from libc.stdint cimport int64_t
from libc.string cimport memset
from numpy.random cimport bitgen_t

from dendropy_diversification.fbd.augmentation._history cimport Ghost, History, Species
from dendropy_diversification.fbd.augmentation._skyline cimport (
    DEATH,
    HIDDEN,
    MAX_CLASSES,
    Cell,
    Skyline,
    locate,
)
from dendropy_diversification._native._counts cimport binomial, poisson
from dendropy_diversification._native._random cimport bit_generator_of, exponential

# A lineage's births in a step. The counts' mean is then right to 1% for each e-fold change, and
# their sd to 2%.
cdef double BIRTHS_A_STEP = 0.1
cdef double MOST_STEPS = 1e5


@cython.final
cdef class Census:
    """Counts of the species alive at the `ages`, which descend to the window's end."""

    cdef Skyline sky
    cdef object generator
    cdef bitgen_t* rng
    cdef const double[::1] ages
    cdef int64_t hidden[MAX_CLASSES]
    cdef int64_t joining[MAX_CLASSES]  # those that outlive the step in which they hand over

    def __init__(self, Skyline sky, ages, generator):
        self.sky, self.ages = sky, np.ascontiguousarray(ages)
        self.generator, self.rng = generator, bit_generator_of(generator)

    def of_history(self, History history, double kappa):
        """`kappa` is 0 without a window."""
        cdef Species* one
        cdef Ghost* ghost
        cdef int i, k, n = 0
        cdef double[:, ::1] ghosts = np.empty((2, history.table["n_ghosts"].sum()))
        for i in range(history.n):
            one = history.species + i
            for k in range(one.n_ghosts):
                ghost = history.ghosts + one.first_ghost + k
                ghosts[0, n], ghosts[1, n], n = ghost.handover, ghost.kind, n + 1
        table = history.table
        return self.count(table["attachment"], table["death"], 1, np.asarray(ghosts), kappa)

    def of_tree(self, old, young, last_finds):
        """For branches from `old` to `young`, and species that live on after a fossil tip."""
        return self.count(old, young, 2, np.array([last_finds, 0 * last_finds]), 0)

    cdef count(self, old, young, int sides, handovers, double kappa):
        """The lineages bud on so many `sides`. `handovers` has rows of the ages and classes at
        which species leave them."""
        old, young, ages = np.sort(old), np.sort(young), np.asarray(self.ages)
        sampled = np.searchsorted(young, ages, "right") - np.searchsorted(old, ages * (1 - 1e-12))
        handovers = np.ascontiguousarray(handovers[:, np.argsort(handovers[0], kind="stable")])
        return sampled + self.unsampled(old, young, sides, handovers, kappa)

    cdef unsampled(
        self,
        const double[::1] old,
        const double[::1] young,
        int sides,
        const double[:, ::1] handovers,
        double kappa,
    ):
        cdef Skyline sky = self.sky
        cdef double[::1] out = np.zeros(self.ages.shape[0])
        cdef Py_ssize_t i, k, born = old.shape[0] - 1, ended = born, left = handovers.shape[1] - 1
        cdef double now = sky.top if kappa else old[born], after, lived
        cdef double shortest = (now - sky.end) / MOST_STEPS
        cdef Cell* cell = locate(sky, now).cell
        with nogil:
            for k in range(sky.n_classes):
                lived = kappa * sky.share[k] * sky.steps[sky.n_cells].young[k]
                self.hidden[k] = poisson(self.rng, lived)
            for i in range(out.shape[0]):
                while now > max(self.ages[i], sky.end):
                    cell -= cell.start >= now
                    after = now - max(BIRTHS_A_STEP / cell.rate[HIDDEN], shortest)
                    after = max(after, cell.start, self.ages[i])
                    lived = (ended - born) * (now - after)
                    lived += time_since(old, &born, after) - time_since(young, &ended, after)
                    lived *= sides
                    memset(self.joining, 0, sizeof(self.joining))
                    while left >= 0 and handovers[0, left] > after:
                        k = <Py_ssize_t> handovers[1, left]
                        lived += self.live_on(cell, k, handovers[0, left] - after)
                        left -= 1
                    self.step(cell, now - after, lived)
                    now = after
                # When every living species is sampled, none of these reaches the present.
                for k in range(sky.n_classes * (now > sky.end or sky.rho < 1)):
                    out[i] += self.hidden[k]
        return np.asarray(out)

    cdef inline double hazard(self, Cell* cell, Py_ssize_t kind) noexcept nogil:
        return cell.rate[DEATH] / max(self.sky.steps[cell.index].mean[kind], 1e-300)

    cdef double live_on(self, Cell* cell, Py_ssize_t kind, double span) noexcept nogil:
        """The time that a species lives of the `span` that is left of the step."""
        cdef double wait = exponential(self.rng) / self.hazard(cell, kind)
        self.joining[kind] += wait >= span
        return min(wait, span)

    cdef void step(self, Cell* cell, double width, double lived) noexcept nogil:
        """`lived` is the time of all possible parents but the hidden at the step's start."""
        cdef const double* unsampled = self.sky.steps[cell.index].mean
        cdef double births[MAX_CLASSES]
        cdef double deaths, dying, lasting, share, echo = 0
        cdef int64_t dead
        cdef int k
        for k in range(self.sky.n_classes):
            deaths = max(self.hazard(cell, k) * width, 1e-8)
            dying = -expm1(-deaths)
            lasting, dead = dying / deaths, binomial(self.rng, dying, self.hidden[k])
            lived += width * (self.hidden[k] - dead * (1 / dying - 1 / deaths))
            self.hidden[k] += self.joining[k] - dead
            # Births are spread evenly over the step, and the newborn bud in their turn.
            share = cell.speciation * self.sky.share[k] * unsampled[k]
            births[k], echo = share * lasting, echo + share * width * (1 - lasting) / deaths
        for k in range(self.sky.n_classes):
            self.hidden[k] += poisson(self.rng, births[k] * lived / max(1 - echo, 0.1))


cdef inline double time_since(const double[::1] ages, Py_ssize_t* last, double now) noexcept nogil:
    """Summed over the ascending ages up to `last` that are older than now, which it then passes."""
    cdef double total = 0
    while last[0] >= 0 and ages[last[0]] > now:
        total += ages[last[0]] - now
        last[0] -= 1
    return total
