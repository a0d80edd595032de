"""Runs of the process that keep only a tree's shape and ages, for the predictive checks.

The living wait in bins by the power of two above their rate. A trial picks one in proportion to
that bound, and is an event with the chance rate / bound. So an event costs the same at any size,
and a run holds nothing of its future: a copy of it has a future of its own.
"""

import numpy as np

cimport cython
from libc.math cimport ldexp
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from dendropy_diversification._native._memory cimport grown
from dendropy_diversification._native._random cimport bit_generator_of, uniform
from dendropy_diversification._native._variates cimport Generators, seed_generators
from dendropy_diversification.clads.process._inheritance cimport BulkKernel, Process, bulk_kernel
from dendropy_diversification.clads.simulation._sampling cimport Sampling


cdef extern from "shape_loops.h" nogil:
    enum:
        N_TRIALS

    ctypedef struct Trials:
        float* wait
        float* luck
        float** growth
        double* pick

    void fill_trials(Trials* trials, BulkKernel kernel, Generators* generators)


cdef enum:
    N_BINS = 38  # the bounds of 2^25 lineages then add up exactly
    LIKELY_BINS = 8
    FASTEST_BIN = 28  # where sorting anew puts the fastest, which then outweighs the lowest bin

cdef struct Living:
    double rate
    int lineage  # the daughters of event e are 2 e + 1 and 2 e + 2
    int side  # of the crown

cdef struct Bin:
    Living* at
    Py_ssize_t size
    Py_ssize_t capacity

cdef struct Event:
    double time
    int lineage
    bint splits


cdef inline int power_above(double rate) noexcept nogil:
    cdef int64_t bits = 0
    memcpy(&bits, &rate, sizeof(double))
    return <int> (bits >> 52) - 1022


cdef inline int push(Bin* bin, Living living) except -1 nogil:
    if bin.size == bin.capacity:
        bin.at = <Living*> grown(bin.at, &bin.capacity, bin.size + 1, sizeof(Living))
    bin.at[bin.size] = living
    bin.size += 1
    return 0


@cython.final
cdef class Chances:
    """The variates that a population of runs shares."""

    cdef Process process
    cdef Trials trials
    cdef int n_used
    cdef Generators generators
    cdef object generator
    cdef bitgen_t* rng

    def __init__(self, Process process, generator):
        self.process, self.n_used = process, N_TRIALS
        self.generator, self.rng = generator, bit_generator_of(generator)
        seed_generators(&self.generators, self.rng)

    cdef inline int next_trial(self) noexcept nogil:
        if self.n_used == N_TRIALS:
            fill_trials(&self.trials, bulk_kernel(&self.process), &self.generators)
            self.n_used = 0
        self.n_used += 1
        return self.n_used - 1


@cython.final
cdef class ShapeRun:
    """One run at a time, from a rate of 1. It is cut short at `most_lineages`."""

    cdef Sampling sampling
    cdef Chances chances
    cdef Py_ssize_t most_lineages, n_lineages
    cdef Py_ssize_t[2] n_alive
    cdef double now

    cdef Bin[N_BINS] bins  # the lowest also holds all that are slower
    cdef Bin unsorted
    cdef int lowest_power, highest_bin
    cdef double unit  # the lowest bin's bound
    cdef int64_t total  # of all bounds, in that unit

    cdef Event* events
    cdef Py_ssize_t n_events, capacity
    cdef Py_ssize_t n_held_events, n_held_alive
    cdef double held_moment

    def __init__(self, Sampling sampling, Py_ssize_t most_lineages):
        self.sampling, self.most_lineages = sampling, min(most_lineages, 2**25)

    def __dealloc__(self):
        cdef int b
        for b in range(<int> N_BINS):
            free(self.bins[b].at)
        free(self.unsorted.at)
        free(self.events)

    def start(self, Chances chances):
        """Begin a run with its crown split."""
        cdef int b, side, trial = chances.next_trial()
        self.chances, self.now, self.n_events, self.n_lineages = chances, 0, 0, 3
        self.record(0, True)
        self.unsorted.size = 0
        for b in range(<int> N_BINS):
            self.bins[b].size = 0
        for side in range(2):
            self.n_alive[side] = 1
            push(&self.unsorted, Living(chances.trials.growth[side][trial], 1 + side, side))
        self.sort_anew()

    cdef inline int record(self, int lineage, bint splits) except -1 nogil:
        self.events = <Event*> grown(self.events, &self.capacity, self.n_events, sizeof(Event))
        self.events[self.n_events] = Event(self.now, lineage, splits)
        self.n_events += 1
        return 0

    cdef inline int add(self, Living living) except -1 nogil:
        cdef int b = max(power_above(living.rate) - self.lowest_power, 0)
        if b >= N_BINS:
            return push(&self.unsorted, living)
        self.total += <int64_t> 1 << b
        self.highest_bin = max(self.highest_bin, b)
        return push(&self.bins[b], living)

    cdef int unsort(self, int b) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.bins[b].size):
            push(&self.unsorted, self.bins[b].at[i])
        self.bins[b].size = 0
        return 0

    cdef int sort_anew(self) except -1 nogil:
        """Slide the bins to where the fastest rates now are, and put the unsorted in them."""
        cdef double fastest = 0
        cdef Py_ssize_t i
        cdef int b, k, shift, highest = N_BINS - 1
        while highest and not self.bins[highest].size:
            highest -= 1
        self.unsort(highest)
        for i in range(self.unsorted.size):
            fastest = max(fastest, self.unsorted.at[i].rate)
        shift = power_above(fastest) - FASTEST_BIN - self.lowest_power
        if shift < 0:
            self.unsort(0)
        for k in range(1, highest):
            b = k if shift > 0 else highest - k
            if b <= shift:
                self.unsort(b)
            else:
                self.bins[b - shift], self.bins[b] = self.bins[b], self.bins[b - shift]
        self.lowest_power += shift
        self.unit, self.total, self.highest_bin = ldexp(1, self.lowest_power), 0, FASTEST_BIN
        for b in range(<int> N_BINS):
            self.total += <int64_t> self.bins[b].size << b
        for i in range(self.unsorted.size):
            self.add(self.unsorted.at[i])
        self.unsorted.size = 0
        return 0

    cdef inline double next_event(self) except -1 nogil:
        """Return the wait for it, which in an explosion is below the precision of the time."""
        cdef double events = 1 + self.chances.process.epsilon
        cdef double luck, rate, wait = 0
        cdef const Trials* trials = &self.chances.trials
        cdef int64_t target, rest
        cdef Living* chosen
        cdef Living mother
        cdef int b, k, trial
        if self.unsorted.size or self.total < 2 * self.bins[0].size:
            self.sort_anew()
        while not self.bins[self.highest_bin].size:
            self.highest_bin -= 1
        while True:
            trial, b = self.chances.next_trial(), self.highest_bin
            target = min(<int64_t> (trials.pick[trial] * self.total), self.total - 1)
            # Which of the highest bins it is in is a toss-up, quicker counted than branched on.
            rest = target
            for k in range(self.highest_bin, max(self.highest_bin - LIKELY_BINS, 0), -1):
                rest -= <int64_t> self.bins[k].size << k
                b -= rest >= 0
                target = <int64_t> min(<uint64_t> target, <uint64_t> rest)
            while target >= <int64_t> self.bins[b].size << b:
                target -= <int64_t> self.bins[b].size << b
                b -= 1
            chosen, wait = self.bins[b].at + (target >> b), wait + trials.wait[trial]
            luck = trials.luck[trial] * self.unit * (<int64_t> 1 << b)
            if luck < chosen.rate:
                break
        wait /= events * self.unit * self.total
        self.now += wait
        self.bins[b].size -= 1
        self.total -= <int64_t> 1 << b
        mother = chosen[0]
        chosen[0] = self.bins[b].at[self.bins[b].size]
        if events * luck >= mother.rate:
            self.n_alive[mother.side] -= 1
            self.record(mother.lineage, False)
            return wait
        for k in range(2):
            rate = min(max(mother.rate * trials.growth[k][trial], 1e-140), 1e140)
            self.add(Living(rate, <int> (2 * self.n_events + 1 + k), mother.side))
        self.n_alive[mother.side] += 1
        self.n_lineages += 2
        self.record(mother.lineage, True)
        return wait

    cdef inline Py_ssize_t size(self) noexcept nogil:
        return self.n_alive[0] + self.n_alive[1]

    cdef inline bint goes_on(self) noexcept nogil:
        return min(self.n_alive[0], self.n_alive[1]) > 0 and self.n_lineages <= self.most_lineages

    def grow_to(self, Py_ssize_t n_alive):
        """Go on until so many live, and return a guess at the run's final weight.

        That is the time between events, over the time gone. The rate is averaged over events
        rather than over lineages, since that shows an explosion sooner.
        """
        cdef double total = 0, squares = 0, rate
        cdef Py_ssize_t i
        cdef int b
        with nogil:
            while self.goes_on() and self.size() < n_alive:
                self.next_event()
            if self.unsorted.size:
                self.sort_anew()
            for b in range(self.highest_bin + 1):
                for i in range(self.bins[b].size):
                    rate = self.bins[b].at[i].rate
                    total, squares = total + rate, squares + rate * rate
        return 1 / (1 + self.now * squares / total) if self.goes_on() else 0.0

    def become(self, ShapeRun other):
        """Take over the past of a run that has just grown."""
        cdef Bin* bin
        cdef int b
        for b in range(<int> N_BINS):
            bin = &self.bins[b]
            bin.size = other.bins[b].size
            if bin.size:
                bin.at = <Living*> grown(bin.at, &bin.capacity, bin.size, sizeof(Living))
                memcpy(bin.at, other.bins[b].at, bin.size * sizeof(Living))
        self.events = <Event*> grown(self.events, &self.capacity, other.n_events, sizeof(Event))
        memcpy(self.events, other.events, other.n_events * sizeof(Event))
        self.n_events, self.n_lineages = other.n_events, other.n_lineages
        self.now, self.n_alive = other.now, other.n_alive
        self.lowest_power, self.highest_bin = other.lowest_power, other.highest_bin
        self.unit, self.total = other.unit, other.total

    def pass_size(self, Py_ssize_t most_alive):
        """Go on until more than `most_alive` live, and hold one moment in proportion to its weight.

        That is its chance of giving the tips wanted. Return the run's weight over the moment held.
        """
        cdef double weight, before, wait, total = 0
        cdef Py_ssize_t n_alive
        with nogil:
            while self.goes_on() and self.size() <= most_alive:
                weight, before, n_alive = self.sampling.chance(self.n_alive), self.now, self.size()
                wait = self.next_event()
                total += weight * wait
                if total * uniform(self.chances.rng) < weight * wait:
                    self.held_moment = before + wait * uniform(self.chances.rng)
                    self.n_held_events, self.n_held_alive = self.n_events - 1, n_alive
        return total / self.held_moment if total > 0 else 0.0

    def held_tree(self):
        """The `left`, `right`, `parent` and `age` of a tree sampled afresh at the moment held."""
        cdef Py_ssize_t n_nodes = 2 * self.sampling.n_tips - 1
        cdef int[:, ::1] links = np.full((3, n_nodes), -1, np.intc)
        cdef double[::1] age = np.zeros(n_nodes)
        cdef int[::1] n_tips = np.empty(2 * self.n_held_events + 1, np.intc)
        cdef int[::1] node_below = np.zeros(len(n_tips), np.intc)
        cdef int e, node, left, right
        with nogil:
            self.sample(&n_tips[0])
            while not (n_tips[1] and n_tips[2]):
                self.sample(&n_tips[0])
            for e in range(<int> self.n_held_events):
                left = right = node = node_below[self.events[e].lineage]
                if n_tips[2 * e + 1] and n_tips[2 * e + 2]:
                    left, right = node + 1, node + 2 * n_tips[2 * e + 1]
                    links[0, node], links[1, node] = left, right
                    links[2, left] = links[2, right] = node
                    age[node] = self.held_moment - self.events[e].time
                node_below[2 * e + 1], node_below[2 * e + 2] = left, right
        return *np.asarray(links), np.asarray(age)

    cdef void sample(self, int* n_tips) noexcept nogil:
        """Choose the tips among those alive at the moment held, and count each lineage's."""
        cdef Py_ssize_t e, n_wanted = self.sampling.n_tips, n_left = self.n_held_alive
        cdef int is_alive
        for e in range(self.n_held_events):
            n_tips[self.events[e].lineage] = 0
            n_tips[2 * e + 1] = n_tips[2 * e + 2] = self.events[e].splits
        for e in range(2 * self.n_held_events + 1):
            is_alive = n_tips[e]
            n_tips[e] &= n_left * uniform(self.chances.rng) < n_wanted
            n_left, n_wanted = n_left - is_alive, n_wanted - n_tips[e]
        for e in range(self.n_held_events - 1, -1, -1):
            n_tips[self.events[e].lineage] = n_tips[2 * e + 1] + n_tips[2 * e + 2]
