"""One sweep of the sampler, for a record of ranges or for a dated tree."""

import numpy as np

from libc.math cimport exp, expm1, log, sqrt

from dendropy_diversification.fbd.augmentation._finds cimport Finds
from dendropy_diversification.fbd.augmentation._history cimport Ghost, History, Species, ghost_birth
from dendropy_diversification.fbd.augmentation._ledger cimport Ledger
from dendropy_diversification.fbd.augmentation._lives cimport (
    redraw_death,
    relocate,
    stretch_life,
    swap_deaths,
)
from dendropy_diversification.fbd.augmentation._rates cimport RateSampler, share_array
from dendropy_diversification.fbd.augmentation._skyline cimport (
    DEATH,
    FOSSIL,
    HIDDEN,
    LIFE,
    Cell,
    Moment,
    Skyline,
    clock,
    locate,
)
from dendropy_diversification.fbd.augmentation._stems cimport (
    refill,
    regrow,
    shift_relay,
    swap_attachments,
)
from dendropy_diversification.fbd.augmentation._tally cimport (
    Tally,
    add_ghost_end,
    add_handover,
    add_lineage_end,
    add_stem_end,
    add_watched_end,
)
from dendropy_diversification.fbd.augmentation._variation cimport Variation
from dendropy_diversification._native._density cimport log_density
from dendropy_diversification._native._random cimport accept, normal, uniform

# With fewer fossils than this in its bins, a species' ends move freely enough as they are.
cdef int MANY_FOSSILS = 4
cdef int FOCUSED_ROUNDS = 4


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
                self.advance()

    cdef int advance(self) except -1 nogil:
        raise NotImplementedError


cdef class RangeSweeper(Sweeper):
    """`kappa_table` is the prior of log κ, or None if κ is fixed or there is no window."""

    cdef History history
    cdef Finds finds
    cdef Variation variation
    cdef Ledger ledger
    cdef double* kappa
    cdef double* crowd  # by cell, the running average of the sampled tree's lineages
    cdef const double[::1] kappa_table
    cdef bint learns_kappa
    cdef int n_focus
    cdef const double[:, ::1] appearances
    cdef const int[:, ::1] by_appearance

    def __init__(self, rates, Finds finds, Variation variation, kappa_table, layout):
        super().__init__(rates)
        appearances, self.n_focus = layout.appearances, layout.n_focus
        self.appearances = np.ascontiguousarray(np.sort(appearances))
        self.by_appearance = np.ascontiguousarray(np.argsort(appearances, kind="stable"), np.intc)
        self.history, self.finds, self.variation = finds.history, finds, variation
        self.ledger, self.kappa = Ledger(self.history), self.history.kappa
        self.crowd = share_array(self.rates.state, "crowd", np.zeros(self.sky.n_cells))
        self.kappa_table, self.learns_kappa = kappa_table, kappa_table is not None

    cdef int advance(self) except -1 nogil:
        cdef int _, n = self.history.n, n_focus = self.n_focus
        self.sky.wind_stem_clock(self.crowd, self.kappa[0])
        self.swap_ends()
        self.move_species(n)
        self.history.compact()
        self.tally.clear()
        self.tally_species(n_focus, n)
        self.tally.store()
        self.tally_focus()
        self.average_crowd()
        if self.sky.n_classes > 1:
            self.variation.update()
        self.watch(n_focus, n)
        self.tally.store_watch()
        self.finish_round()
        for _ in range(FOCUSED_ROUNDS if n_focus else 0):
            self.sky.wind_stem_clock(self.crowd, self.kappa[0])
            self.move_species(n_focus)
            self.tally.recall()
            self.tally_focus()
            if self.sky.n_classes > 1:
                self.variation.redraw_multipliers(n_focus)
            self.finish_round()
        return self.renew_ghosts(n_focus, n)

    cdef int finish_round(self) except -1 nogil:
        self.watch(0, self.n_focus)
        self.tally.close_watch()
        self.rates.update()
        self.rates.refresh()
        return self.renew_ghosts(0, self.n_focus)

    cdef int renew_ghosts(self, int first, int after) except -1 nogil:
        """Those that the tally summed out must follow the rates before anything reads them."""
        cdef int i
        for i in range(first, after):
            refill(self.history, self.finds, i)
        return 0

    cdef int move_species(self, int n) except -1 nogil:
        """Of the first n species, all births and then all deaths, as the ledger needs."""
        cdef int i
        self.ledger.rebuild()
        if n == self.history.n:  # a focused round must leave the stored tally true
            self.shift_relays()
        for i in range(n):
            self.finds.choose_reading(i)
            regrow(self.history, self.finds, self.ledger, i)
            self.stretch(i, True)
            if self.finds.slack[i] > 0 and self.is_time_to_relocate(i):
                relocate(self.history, self.finds, self.ledger, i)
        for i in range(n):
            redraw_death(self.history, self.finds, self.ledger, i)
            self.stretch(i, False)
        if self.learns_kappa:
            self.update_kappa()
        return 0

    cdef int shift_relays(self) except -1 nogil:
        cdef int rank
        for rank in range(self.history.n):
            if self.ledger.gammas[rank] == 1:
                shift_relay(self.history, self.finds, self.ledger, rank)
        return 0

    cdef bint is_time_to_relocate(self, int i) noexcept nogil:
        """The more lifetimes a species' bins span, the longer it would take to creep across."""
        cdef Cell* cell = locate(self.sky, self.appearances[0, i]).cell
        cdef double lifetimes = self.finds.slack[i] * cell.rate[DEATH]
        return uniform(self.rates.rng) * (12 + lifetimes) < lifetimes

    cdef void stretch(self, int i, bint at_birth) noexcept nogil:
        cdef int n_loose = self.finds.n_loose[i]
        if n_loose >= MANY_FOSSILS and uniform(self.rates.rng) * (n_loose + 16) < n_loose:
            stretch_life(
                self.history, self.finds, self.ledger, i, at_birth, self.rates.variation[0]
            )

    cdef void watch(self, int first, int after) noexcept nogil:
        cdef int i
        for i in range(first, after):
            self.finds.watch(i, self.tally)

    cdef int swap_ends(self) except -1 nogil:
        """Between species that appear, or disappear, at about the same time."""
        cdef int side, rank, other, i, j, n = self.history.n
        cdef double chance, u
        for side in range(2):
            for rank in range(n - 1):
                chance = locate(self.sky, self.appearances[side, rank]).cell.scarcity / 2
                u = uniform(self.rates.rng) / chance
                other = rank + 1 + <int> (12 * u * u * u) if u < 1 else n
                if other < n:
                    i, j = self.by_appearance[side, rank], self.by_appearance[side, other]
                    if side == 0:
                        swap_attachments(self.history, self.finds, i, j)
                    else:
                        swap_deaths(self.history, self.finds, i, j)
        return 0

    cdef void tally_focus(self) noexcept nogil:
        """Complete the tally, but for the watched time."""
        cdef double* births = self.tally.events
        cdef Moment origin = locate(self.sky, self.ledger.births[0])
        self.tally_species(0, self.n_focus)
        self.tally.kappa, self.tally.origin = self.kappa[0], origin.age
        births[origin.cell.interval] -= self.ledger.n_founders() if self.history.windowed else 1
        self.tally.close()

    cdef void tally_species(self, int first, int after) noexcept nogil:
        cdef double* births = self.tally.events
        cdef double* deaths = births + self.sky.n_intervals
        cdef Species* one
        cdef Moment old, young
        cdef int i
        for i in range(first, after):
            one = self.history.species + i
            old, young = locate(self.sky, one.attachment), locate(self.sky, one.death)
            add_lineage_end(self.tally, old, 1)
            add_lineage_end(self.tally, young, -1)
            births[old.cell.interval] += 1
            deaths[young.cell.interval] += young.age > self.sky.end
            if self.sky.n_classes == 1:
                self.tally_stem(one, self.finds.reach(i), old)
            else:
                self.tally_ghosts(one)
            self.finds.count(i, self.tally)

    cdef void tally_ghosts(self, Species* one) noexcept nogil:
        cdef double* births = self.tally.events
        cdef Ghost* ghost
        cdef Moment old, young
        cdef int k
        for k in range(one.n_ghosts):
            ghost = self.history.ghosts + one.first_ghost + k
            young = locate(self.sky, ghost.handover)
            old = locate(self.sky, ghost_birth(self.history, one, k))
            births[young.cell.interval] += 1
            add_handover(self.tally, young, ghost.kind)
            add_ghost_end(self.tally, old, ghost.kind, 1)
            add_ghost_end(self.tally, young, ghost.kind, -1)

    cdef void tally_stem(self, Species* one, double reach, Moment old) noexcept nogil:
        """Ghosts of a single class are summed out beyond `reach`, lest they hold the rates back."""
        cdef double* births = self.tally.events
        cdef Moment birth
        if one.n_ghosts:
            birth = locate(self.sky, one.birth)
            add_ghost_end(self.tally, old, 0, 1)
            add_ghost_end(self.tally, birth, 0, -1)
            if reach == birth.age:
                births[birth.cell.interval] += 1
                add_handover(self.tally, birth, 0)
        add_stem_end(self.tally, old, 1)
        add_stem_end(self.tally, locate(self.sky, reach), -1)

    cdef void average_crowd(self) noexcept nogil:
        cdef double gain = 8 / (8 + self.rates.n_updates[0]), width, lived
        cdef int c
        for c in range(self.sky.n_cells):
            width = self.sky.cells[c + 1].start - self.sky.cells[c].start
            lived = self.tally.shelter[c] - self.tally.stems[c]
            self.crowd[c] += gain * (lived / width - self.crowd[c])

    cdef double kappa_density(self, double kappa) noexcept nogil:
        cdef double entering = kappa * self.sky.sampled_chance(self.sky.top)
        cdef double total = self.ledger.n_founders() * log(kappa) - entering
        if self.tally.conditioned:
            total -= log(-expm1(-entering))
        return total + log_density(&self.kappa_table[0], log(kappa))

    cdef void update_kappa(self) noexcept nogil:
        cdef double kappa, density, current = self.kappa_density(self.kappa[0])
        cdef double step = 2.4 / sqrt(self.ledger.n_founders())
        cdef int _
        for _ in range(3):
            kappa = self.kappa[0] * exp(step * normal(self.rates.rng))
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
        # A tree does not say which side of a split continues the species.
        add_stem_end(self.tally, moment, n_lineages)

    cdef int advance(self) except -1 nogil:
        cdef double* births = self.tally.events
        cdef double* fossils = births + 2 * self.sky.n_intervals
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
        self.rates.update()
        self.rates.slide()
        self.rates.refresh()
        return 0
