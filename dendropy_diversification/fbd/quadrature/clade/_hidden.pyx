"""One draw of the species that left no sample, given the lives of those that did."""

import numpy as np

cimport cython
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from dendropy_diversification._native._counts cimport binomial, poisson
from dendropy_diversification._native._random cimport bit_generator_of, uniform

cdef double MOST_LIVES = 1e15


@cython.final
cdef class Hidden:
    """For a `likelihood.Evaluation` on cells with these `edges`. `ages` descend."""

    cdef const double[::1] edges, ages, births, unsampled
    cdef const double[:, ::1] lives, stems
    cdef const double[:, :] handovers
    cdef double[::1] exposure, changes
    cdef double kappa
    cdef int n
    cdef object generator
    cdef bitgen_t* rng

    def __init__(self, evaluation, edges, ages, generator):
        self.edges, self.ages, self.n = edges, ages, len(edges) + 1
        self.births, self.unsampled = evaluation.births, evaluation.unsampled
        self.lives, self.handovers = evaluation.hidden_lives, evaluation.handovers
        self.stems, self.kappa = evaluation.saddle.stems, evaluation.kappa
        self.exposure, self.changes = np.zeros(self.n), np.zeros(len(ages) + 1)
        self.generator, self.rng = generator, bit_generator_of(generator)

    def attach(self, const int[:, ::1] stations, const double[::1] birth):
        """The ages of attachment, by way of each species' chain of unsampled ancestors."""
        cdef double[::1] out = np.empty(birth.shape[0])
        cdef Py_ssize_t s
        with nogil:
            for s in range(out.shape[0]):
                self.exposure[stations[1, s]] += 1
                self.exposure[stations[2, s]] -= 1
                out[s] = self.descend(stations[0, s], stations[1, s], birth[s])
        return np.asarray(out)

    def count(self):
        """After `attach`, the unsampled species alive at each age, those ancestors included."""
        cdef int64_t[::1] dying = np.zeros(self.n, np.int64)
        cdef double alive = 0, rate
        cdef int64_t born, newborn
        cdef int c, age = 0
        with nogil:
            for c in range(self.n - 1):
                if c == 0:
                    born = poisson(self.rng, self.kappa * self.unsampled[0])
                else:
                    # Those that die in the cell of their birth count for no time.
                    rate = self.births[c] * max(self.unsampled[c] - self.lives[c, c], 0.0)
                    born = poisson(self.rng, rate * (alive + (self.exposure[c] - dying[c]) / 2))
                    newborn = born
                    while newborn and born < MOST_LIVES:
                        newborn = poisson(self.rng, rate * newborn / 2)
                        born += newborn
                alive += self.exposure[c] + born - dying[c]
                self.share_deaths(c, born, &dying[0])
                age = self.pass_ages(c, age, born, dying[c])
        return np.cumsum(self.changes[: len(self.ages)])

    cdef void share_deaths(self, int born_in, int64_t left, int64_t* dying) noexcept nogil:
        cdef double rest = self.unsampled[born_in] - self.lives[born_in, born_in]
        cdef int64_t some
        cdef int d, last = self.n - 1
        while last > born_in + 1 and self.lives[born_in, last] == 0:
            last -= 1
        for d in range(born_in + 1, last):
            if not left:
                return
            some = binomial(self.rng, self.lives[born_in, d] / rest if rest > 0 else 1, left)
            dying[d], left, rest = dying[d] + some, left - some, rest - self.lives[born_in, d]
        dying[last] += left

    cdef int pass_ages(self, int c, int age, int64_t born, int64_t dying) noexcept nogil:
        """Scatter a station's events evenly among the ages in it. Returns the next age's place."""
        cdef double reached = self.edges[max(c - 1, 0)], share
        cdef int64_t births, deaths
        while age < self.ages.shape[0] and self.ages[age] > self.edges[c]:
            share = (reached - self.ages[age]) / (reached - self.edges[c])
            births, deaths = binomial(self.rng, share, born), binomial(self.rng, share, dying)
            self.changes[age] += births - deaths
            born, dying, reached, age = born - births, dying - deaths, self.ages[age], age + 1
        self.changes[age] += born - dying
        return age

    cdef double descend(self, int station, int target, double birth) noexcept nogil:
        """Draw the ancestors from the attachment to a species' birth. Returns the attachment."""
        cdef double attachment = birth, age = birth, handover
        cdef int following = self.next_birth(station, target), death
        if following >= 0:
            attachment = age = self.age_in(station, self.edges[0], birth)
        while following >= 0:
            death = self.death_after(station, following)
            self.exposure[station] += 1
            self.exposure[death] -= 1
            station, following = following, self.next_birth(following, target)
            handover = self.age_in(station, age, birth) if following >= 0 else birth
            self.changes[self.n_older(age)] += 1
            if death < self.n - 1:
                self.changes[self.n_older(self.age_in(death, handover, self.edges[death]))] -= 1
            age = handover
        return attachment

    cdef int next_birth(self, int station, int target) noexcept nogil:
        """The station at which a species born at `station` hands over; −1 if it is the sampled."""
        cdef double left = uniform(self.rng) * self.stems[station, target] - (station == target)
        cdef int c
        if left < 0:
            return -1
        for c in range(station, target):
            left -= self.handovers[station, c] * self.stems[c, target]
            if left < 0:
                return c
        return target

    cdef int death_after(self, int born_in, int handover) noexcept nogil:
        cdef int d, chosen = handover, first = handover + (born_in == handover)
        cdef double left = 0
        for d in range(first, self.n):
            left += self.lives[born_in, d] / (1 + (d == handover))
        left *= uniform(self.rng)
        for d in range(first, self.n):
            if self.lives[born_in, d] > 0:
                chosen = d
            left -= self.lives[born_in, d] / (1 + (d == handover))
            if left < 0:
                break
        return chosen

    cdef double age_in(self, int station, double oldest, double youngest) noexcept nogil:
        cdef double young = max(self.edges[station], youngest)
        cdef double old = max(min(self.edges[max(station - 1, 0)], oldest), young)
        return young + uniform(self.rng) * (old - young)

    cdef Py_ssize_t n_older(self, double age) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.ages.shape[0], middle
        while low < high:
            middle = (low + high) // 2
            if self.ages[middle] > age:
                low = middle + 1
            else:
                high = middle
        return low


def close_gaps(
    const double[::1] attachment, double[::1] death, const Py_ssize_t[::1] order, double end
):
    """Let a lineage live on to the next attachment where that would have no parent.

    The filter orders a cell's events, and their ages within it are drawn afresh. So a gap can
    open, but only within one cell. `order` lists the species from the oldest attachment.
    """
    cdef Py_ssize_t k, s, holder = order[0]
    for k in range(1, order.shape[0]):
        s = order[k]
        if death[holder] >= attachment[s]:
            death[holder] = attachment[s] - 1e-4 * (attachment[s] - end)
        if death[s] < death[holder]:
            holder = s
