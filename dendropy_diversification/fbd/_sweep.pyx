"""One sweep of the sampler, for a record of ranges or for a dated tree."""

import numpy as np

from libc.math cimport exp, expm1, log, sqrt

from dendropy_diversification.fbd._finds cimport Finds
from dendropy_diversification.fbd._history cimport NOBODY, Ghost, History, Species, ghost_birth
from dendropy_diversification.fbd._lives cimport redraw_death, stretch_life
from dendropy_diversification.fbd._rates cimport RateSampler, share_array
from dendropy_diversification.fbd._skyline cimport (
    FOSSIL,
    HIDDEN,
    LIFE,
    Moment,
    Skyline,
    clock,
    locate,
)
from dendropy_diversification.fbd._stems cimport join_or_leave_founders, regrow, swap_founder
from dendropy_diversification.fbd._tally cimport (
    Tally,
    add_ghost_end,
    add_handover,
    add_lineage_end,
    add_watched_end,
)
from dendropy_diversification.fbd._variation cimport Variation
from dendropy_diversification.inference._density cimport log_density
from dendropy_diversification.inference._random cimport accept, normal, uniform

# With fewer fossils than this in its bins, a species' ends move freely enough as they are.
cdef int MANY_FOSSILS = 4


cdef class Sweeper:
    cdef RateSampler rates
    cdef Skyline sky
    cdef Tally tally

    def __init__(self, RateSampler rates):
        self.rates, self.sky, self.tally = rates, rates.sky, rates.tally
        self.refresh()

    def refresh(self):
        """Call after the state has been overwritten."""
        self.rates.refresh()

    def lineage_time(self):
        """Time lived on the sampled tree in each interval at the last sweep, youngest first."""
        return np.array(<double[:self.sky.n_intervals]> self.tally.exposure)

    def sweep(self, int n_sweeps):
        cdef int _
        with nogil:
            for _ in range(n_sweeps):
                self.update_history()
                self.rates.update()
                self.rates.refresh()

    cdef int update_history(self) except -1 nogil:
        """Move the latent variables and tally them."""
        raise NotImplementedError


cdef class RangeSweeper(Sweeper):
    """`kappa_table` is the prior of log κ, or None if κ is fixed or there is no window."""

    cdef History history
    cdef Finds finds
    cdef Variation variation
    cdef double* kappa
    cdef const double[::1] kappa_table
    cdef bint learns_kappa

    def __init__(self, rates, Finds finds, Variation variation, double kappa, kappa_table):
        super().__init__(rates)
        self.history, self.finds, self.variation = finds.history, finds, variation
        self.kappa = share_array(self.rates.state, "kappa", np.array([kappa]))
        self.kappa_table, self.learns_kappa = kappa_table, kappa_table is not None

    cdef int update_history(self) except -1 nogil:
        cdef int i
        self.history.sort()
        if not self.history.windowed:
            swap_founder(self.history, self.finds)
        self.history.draw_parents()
        for i in range(self.history.n):
            if self.history.windowed:
                join_or_leave_founders(self.history, self.finds, i, self.kappa[0])
            self.finds.choose_reading(i)
            regrow(self.history, self.finds, i)
            redraw_death(self.history, self.finds, i)
            if self.finds.n_loose[i] >= MANY_FOSSILS:
                stretch_life(self.history, self.finds, i, self.rates.variation[0])
        self.history.compact()
        if self.learns_kappa:
            self.update_kappa()
        self.tally_history()
        if self.sky.n_classes > 1:
            self.variation.update()
        for i in range(self.history.n):
            self.finds.watch(i, self.tally)
        self.tally.close_watch()
        return 0

    cdef void tally_history(self) noexcept nogil:
        cdef double* births = self.tally.events
        cdef double* deaths = births + self.sky.n_intervals
        cdef Species* one
        cdef Ghost* ghost
        cdef Moment old, young
        cdef int i, k
        self.tally.clear()
        self.tally.kappa = self.kappa[0]
        self.tally.origin = self.history.species[self.history.founders[0]].attachment
        for i in range(self.history.n):
            one = self.history.species + i
            old, young = locate(self.sky, one.attachment), locate(self.sky, one.death)
            add_lineage_end(self.tally, old, 1)
            add_lineage_end(self.tally, young, -1)
            births[old.cell.interval] += one.parent != NOBODY
            deaths[young.cell.interval] += young.age > self.sky.end
            for k in range(one.n_ghosts):
                ghost = self.history.ghosts + one.first_ghost + k
                young = locate(self.sky, ghost.handover)
                old = locate(self.sky, ghost_birth(self.history, one, k))
                births[young.cell.interval] += 1
                add_handover(self.tally, young, ghost.kind)
                add_ghost_end(self.tally, old, ghost.kind, 1)
                add_ghost_end(self.tally, young, ghost.kind, -1)
            self.finds.count(i, self.tally)
        self.tally.close()

    cdef double kappa_density(self, double kappa) noexcept nogil:
        cdef double entering = kappa * self.sky.sampled_chance(self.sky.top)
        cdef double total = self.history.n_founders * log(kappa) - entering
        if self.tally.conditioned:
            total -= log(-expm1(-entering))
        return total + log_density(&self.kappa_table[0], log(kappa))

    cdef void update_kappa(self) noexcept nogil:
        cdef double kappa, density, current = self.kappa_density(self.kappa[0])
        cdef int _
        for _ in range(3):
            kappa = self.kappa[0] * exp(2.4 * normal(self.rates.rng) / sqrt(self.history.n_founders))
            density = self.kappa_density(kappa)
            if accept(self.rates.rng, density - current):
                self.kappa[0], current = kappa, density


cdef class TreeSweeper(Sweeper):
    """For a `dated_trees.Events`. Only the origin is latent."""

    cdef const double[::1] splits, fossils, last_finds
    cdef double* origin
    cdef double root
    cdef int n_living

    def __init__(self, rates, events, double origin):
        super().__init__(rates)
        self.splits, self.fossils = events.splits, events.fossils
        self.last_finds, self.n_living, self.root = events.last_finds, events.n_living, events.root
        self.origin = share_array(self.rates.state, "origin", np.array([origin]))

    cdef double origin_density(self, double age) noexcept nogil:
        cdef Moment origin = locate(self.sky, age)
        cdef double total = clock(origin, HIDDEN) - clock(origin, LIFE) - clock(origin, FOSSIL)
        return total - log(self.sky.sampled_chance(age)) if self.tally.conditioned else total

    cdef void update_origin(self) noexcept nogil:
        cdef double age, change
        cdef int _
        for _ in range(5):
            change = 4 * (uniform(self.rates.rng) - 0.5)
            age = self.root + (self.origin[0] - self.root) * exp(change)
            if self.root < age < self.sky.top and accept(
                self.rates.rng,
                change + self.origin_density(age) - self.origin_density(self.origin[0]),
            ):
                self.origin[0] = age

    cdef void add_end(self, Moment moment, double n_lineages) noexcept nogil:
        add_lineage_end(self.tally, moment, n_lineages)
        add_watched_end(self.tally, moment, n_lineages)

    cdef int update_history(self) except -1 nogil:
        cdef double* births = self.tally.events
        cdef double* fossils = births + 2 * self.sky.n_intervals
        cdef double* shelter = self.tally.shelter
        cdef Moment moment
        cdef Py_ssize_t i
        self.update_origin()
        self.tally.clear()
        self.tally.origin = self.origin[0]
        self.add_end(locate(self.sky, self.origin[0]), 1)
        self.add_end(locate(self.sky, self.sky.end), -self.n_living)
        for i in range(self.splits.shape[0]):
            moment = locate(self.sky, self.splits[i])
            self.add_end(moment, 1)
            births[moment.cell.interval] += 1
        for i in range(self.last_finds.shape[0]):
            moment = locate(self.sky, self.last_finds[i])
            self.add_end(moment, -1)
            add_handover(self.tally, moment, 0)
        for i in range(self.fossils.shape[0]):
            moment = locate(self.sky, self.fossils[i])
            fossils[moment.cell.interval] += 1
        self.tally.close()
        self.tally.close_watch()
        # A tree does not say which side of a split continues the species.
        for i in range(self.sky.n_cells):
            shelter[i] *= 2
        return 0
