"""A particle filter for what the saddle point leaves out: that each lineage needs a parent.

Species are drawn independently, as the saddle point has them, through stretches of stations from
the oldest. A particle is weighted by the number of lineages alive at each attachment, over the
number assumed. A death is drawn as late as can be, so that resampling leaves it varied.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, log
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from numpy.random cimport bitgen_t

from dendropy_diversification._native._dispatch cimport wide_void
from dendropy_diversification._native._memory cimport grown
from dendropy_diversification._native._random cimport bit_generator_of, exponential, uniform
from dendropy_diversification._native._variates cimport (
    Generators,
    fill_uniforms,
    seed_generators,
)
from dendropy_diversification.fbd._common cimport allocate

cdef enum:
    BATCH = 256
    UNDRAWN = -1

cdef double RARE = 0.15  # below this chance, waiting times are quicker than a trial a particle


# A pattern's table: a row for each station of birth, and a column for each station of death.
cdef struct Box:
    Py_ssize_t start
    int first_birth
    int n_births
    int first_death
    int n_deaths


cdef struct Life:
    short attachment
    short birth
    short death
    short unused


cdef struct Events:
    int attachments
    int deaths
    int brief  # lineages that do both in the cell, and are counted only here


@cython.final
cdef class Filter:
    """`ends` are the stations at which stretches end, and `sizes` their numbers of particles."""

    cdef list memory
    cdef Box* boxes
    cdef const Py_ssize_t[::1] places
    cdef int n, n_patterns, n_stretches, n_drawn, most
    cdef const Py_ssize_t[::1] ends, sizes, first_species, first_stretch, last_stretch
    cdef Py_ssize_t[::1] rows
    cdef int[:, ::1] parents
    cdef int[::1] alive, stamps
    cdef double[::1] log_weights, death_odds, birth_odds
    cdef double[:, ::1] unattached, row_totals
    cdef const double[:, ::1] stems
    cdef const double[::1] lineages, pull, offset, founding
    cdef const unsigned char[::1] is_inhabited
    cdef Events* events
    cdef Events* spare_events
    cdef Life* lives
    cdef Life* spare_lives
    cdef Py_ssize_t capacity, n_lives
    cdef bitgen_t* rng
    cdef Generators generators
    cdef float uniforms[BATCH]
    cdef double wait
    #: By stretch in the last run, the relative variance of the weights.
    cdef readonly object variances

    def __init__(self, mesh, ends, sizes, is_inhabited):
        cdef Py_ssize_t[:, ::1] table
        cdef int i
        counts, pair, self.memory = mesh.patterns.counts, mesh.support.pair, []
        self.n, self.n_patterns = len(mesh.widths), len(counts)
        self.ends, self.sizes, self.n_stretches, self.most = ends, sizes, len(ends), max(sizes)
        self.is_inhabited = is_inhabited.view(np.uint8)
        self.first_species = np.r_[0, np.cumsum(counts)]
        stations = np.array([mesh.birth[pair], mesh.death[pair]])
        firsts, lasts = np.full((2, len(counts)), self.n), np.zeros((2, len(counts)), np.intp)
        for i in range(2):
            np.minimum.at(firsts[i], mesh.pattern, stations[i])
            np.maximum.at(lasts[i], mesh.pattern, stations[i])
        lengths = lasts + 1 - firsts
        starts = np.r_[0, np.cumsum(lengths.prod(axis=0))]
        stations -= firsts[:, mesh.pattern]
        self.places = starts[mesh.pattern] + stations[0] * lengths[1, mesh.pattern] + stations[1]
        table = np.c_[starts[: len(counts)], firsts[0], lengths[0], firsts[1], lengths[1]]
        self.boxes = <Box*> allocate(self.memory, self.n_patterns * sizeof(Box))
        for i in range(self.n_patterns):
            self.boxes[i] = Box(table[i, 0], table[i, 1], table[i, 2], table[i, 3], table[i, 4])
        reach = firsts[1], np.maximum(firsts[1], lasts[0])
        self.first_stretch, self.last_stretch = np.searchsorted(ends, reach, side="right")
        self.rows = np.empty(np.sum(counts), np.intp)
        self.parents = np.empty((len(ends), self.most), np.intc)
        self.alive, self.stamps = np.empty(2 * self.most, np.intc), np.empty(self.n, np.intc)
        self.log_weights, self.death_odds = np.empty(self.most), np.empty(starts[len(counts)])
        self.birth_odds = np.empty(self.n * self.n)
        self.unattached, self.row_totals = np.empty((2, self.n_patterns, self.n + 1))
        self.events = <Events*> allocate(self.memory, self.most * self.n * sizeof(Events))
        self.spare_events = <Events*> allocate(self.memory, self.most * self.n * sizeof(Events))
        self.spare_lives = <Life*> allocate(self.memory, self.most * sizeof(Life))

    def __dealloc__(self):
        free(self.lives)

    def run(self, saddle, const double[::1] weights, founding, generator):
        """The log of an unbiased estimate of the mean weight, for a `saddle.Solution`.

        `weights` are the slots'. `founding` is, by station, the factor of a lineage that attaches
        to none.
        """
        cdef const double[::1] v = saddle.v
        cdef double[:, ::1] by_birth = np.zeros((self.n, self.n + 1))
        cdef double[::1] variances = np.full(self.n_stretches, np.nan)
        cdef double total = 0
        cdef Py_ssize_t s
        cdef int i, k
        self.stems, self.lineages, self.pull = saddle.stems, saddle.lineages, saddle.pull
        self.offset, self.founding = saddle.offset, founding
        np.asarray(by_birth)[:, : self.n] = saddle.stems.T * saddle.sources
        self.rng = bit_generator_of(generator)
        self.variances, self.rows[:], self.alive[:] = np.asarray(variances), UNDRAWN, UNDRAWN
        with nogil:
            seed_generators(&self.generators, self.rng)
            self.n_drawn, self.n_lives, self.wait = BATCH, 0, exponential(self.rng)
            memset(self.events, 0, self.sizes[0] * self.n * sizeof(Events))
            self.death_odds[:] = 0
            for s in range(weights.shape[0]):
                self.death_odds[self.places[s]] += weights[s]
            for i in range(self.n_patterns):
                tabulate(self, i, &v[0], &by_birth[0, 0])
            for k in range(self.n_stretches):
                for i in range(self.n_patterns):
                    if k <= self.last_stretch[i]:
                        advance(self, i, k)
                for i in range(self.sizes[k]):
                    self.log_weights[i] = log_weight(self, i, k)
                total += resample(self, k, &variances[k])
                if not total > -INFINITY:
                    total = -INFINITY
                    break
        return total

    def chosen(self):
        """Rows of the stations of attachment, birth and death in one particle, drawn by weight."""
        cdef int[:, ::1] out = np.empty((3, self.rows.shape[0]), np.intc)
        cdef int[::1] line = np.zeros(self.n_stretches + 1, np.intc)
        cdef Py_ssize_t s
        cdef Life life
        cdef int i, k
        for k in range(self.n_stretches - 1, -1, -1):
            line[k] = self.parents[k, line[k + 1]]
        for i in range(self.n_patterns):
            for s in range(self.first_species[i], self.first_species[i + 1]):
                life = self.lives[self.rows[s] + line[self.last_stretch[i]]]
                out[0, s], out[1, s], out[2, s] = life.attachment, life.birth, life.death
        return np.asarray(out)


cdef inline int draw_from(const double* cumulative, int n, double u) noexcept nogil:
    """The place at which running totals pass the share u of the last."""
    cdef double target = u * cumulative[n - 1]
    cdef int place = 0, half
    while n > 1:
        half = n // 2
        place += half * (cumulative[place + half - 1] <= target)
        n -= half
    return place


cdef inline double quick_uniform(Filter self) noexcept nogil:
    if self.n_drawn == BATCH:
        fill_uniforms(&self.generators, self.uniforms, BATCH)
        self.n_drawn = 0
    self.n_drawn += 1
    return self.uniforms[self.n_drawn - 1]


cdef wide_void tabulate(
    Filter self, int i, const double* v, const double* by_birth
) noexcept nogil:
    """A pattern's odds of each death given the birth, and of attaching at each station or later."""
    cdef Box* box = self.boxes + i
    cdef double* later = &self.unattached[i, 0]
    cdef int b, d, width = <int> self.unattached.shape[1]
    cdef const double* row
    cdef Py_ssize_t start
    cdef double total
    for b in range(box.n_births):
        start, total = box.start + b * box.n_deaths, 0
        for d in range(box.n_deaths):
            total += self.death_odds[start + d] * v[box.first_death + d]
            self.death_odds[start + d] = total
        self.row_totals[i, b] = total
    memset(later, 0, width * sizeof(double))
    for b in range(box.n_births):
        total, row = self.row_totals[i, b], by_birth + (box.first_birth + b) * width
        for d in range(box.first_birth + b + 1):
            later[d] += total * row[d]
    for b in range(box.first_birth + box.n_births - 1, -1, -1):
        later[b] += later[b + 1]


cdef int advance(Filter self, int i, int k) except -1 nogil:
    """Draw what the species of pattern i do in stretch k."""
    cdef int start = <int> self.ends[k - 1] if k else 0, end = <int> self.ends[k]
    cdef int p, size = <int> self.sizes[k]
    cdef const double* later = &self.unattached[i, 0]
    cdef double staying = later[end] / later[start] if later[start] > 0 else 1
    cdef double hazard = -log(staying) if staying > 1 - RARE else 0, target
    cdef bint may_die = k >= self.first_stretch[i]
    cdef Py_ssize_t s
    cdef Life* row
    if may_die:
        memset(&self.stamps[0], 0, end * sizeof(int))
    for s in range(self.first_species[i], self.first_species[i + 1]):
        if self.rows[s] != UNDRAWN:
            row = self.lives + self.rows[s]
            memcpy(self.spare_lives, row, self.sizes[k - 1] * sizeof(Life))
            for p in range(size):
                row[p] = self.spare_lives[self.parents[k - 1, p]]
            if k == self.first_stretch[i]:
                for p in range(size):
                    if row[p].attachment != UNDRAWN:
                        finish_life(self, i, row + p, p)
        elif staying > 1 - RARE and self.wait >= hazard * size:
            self.wait -= hazard * size
            continue
        else:
            row = new_row(self, i, s, k)
        if staying > 1 - RARE:
            while self.wait < hazard * size:
                p = min(<int> (self.wait / hazard), size - 1)
                self.wait = (p + 1) * hazard + exponential(self.rng)
                if row[p].attachment == UNDRAWN:
                    target = later[end] + quick_uniform(self) * (later[start] - later[end])
                    attach(self, i, row + p, p, start, end, target, may_die)
            self.wait -= hazard * size
        else:
            for p in range(size):
                if row[p].attachment == UNDRAWN:
                    target = quick_uniform(self) * later[start]
                    if target >= later[end]:
                        attach(self, i, row + p, p, start, end, target, may_die)
    return 0


cdef Life* new_row(Filter self, int i, Py_ssize_t s, int k) except NULL nogil:
    cdef Py_ssize_t size = 0, j
    for j in range(k, self.last_stretch[i] + 1):
        size = max(size, self.sizes[j])
    self.lives = <Life*> grown(self.lives, &self.capacity, self.n_lives + size, sizeof(Life))
    self.rows[s], self.n_lives = self.n_lives, self.n_lives + size
    memset(self.lives + self.rows[s], UNDRAWN, size * sizeof(Life))
    return self.lives + self.rows[s]


cdef inline void attach(
    Filter self, int i, Life* life, int p, int start, int end, double target, bint may_die
) noexcept nogil:
    cdef const double* later = &self.unattached[i, 0]
    cdef int c, station = start
    for c in range(start + 1, end):
        station += later[c] > target
    life.attachment = station
    self.events[p * self.n + station].attachments += 1
    if may_die:
        finish_life(self, i, life, p)


cdef inline void finish_life(Filter self, int i, Life* life, int p) noexcept nogil:
    """Draw the birth given the attachment, and the death given the birth."""
    cdef Box* box = self.boxes + i
    cdef double* odds = &self.birth_odds[life.attachment * box.n_births]
    cdef Events* events
    cdef double total = 0
    cdef int b, d
    if not self.stamps[life.attachment]:
        self.stamps[life.attachment] = 1
        for b in range(box.n_births):
            total += self.stems[life.attachment, box.first_birth + b] * self.row_totals[i, b]
            odds[b] = total
    b = draw_from(odds, box.n_births, quick_uniform(self))
    d = draw_from(&self.death_odds[box.start + b * box.n_deaths], box.n_deaths, quick_uniform(self))
    life.birth, life.death = box.first_birth + b, box.first_death + d
    events, b = self.events + p * self.n + life.death, life.death == life.attachment
    events.brief += b
    events.attachments -= b
    events.deaths += 1 - b


cdef double log_weight(Filter self, int p, int k) noexcept nogil:
    """Put each cell's events in a random order, and count the parents at each attachment."""
    cdef int c, attaching, dying, tokens, alive = max(self.alive[p], 0), is_birth, is_brief
    cdef bint is_founded = self.alive[p] != UNDRAWN
    cdef double total = 0, product = 1, scale, pick
    cdef Events* events = self.events + p * self.n
    if k == 0:
        alive = events.attachments
        total = -self.pull[0] * (0.5 * alive - self.lineages[0] - self.offset[0])
    for c in range(self.ends[k - 1] if k else 1, min(self.ends[k], self.n - 1)):
        # A brief lineage has two tokens: the first to come up is its attachment.
        attaching, dying, tokens = events[c].attachments, events[c].deaths, 2 * events[c].brief
        scale = 1 / self.lineages[c]
        total -= self.pull[c] * (
            alive + 0.5 * (attaching - dying) - self.lineages[c] - self.offset[c]
        )
        if alive == 0 and attaching + tokens:
            if is_founded:
                return -INFINITY
            product *= self.founding[c] * scale
            is_brief = quick_uniform(self) * (attaching + tokens) >= attaching
            attaching, tokens = attaching - 1 + is_brief, tokens - 2 * is_brief
            dying, alive = dying + is_brief, 1
        while attaching + tokens:
            pick = quick_uniform(self) * (attaching + tokens + dying)
            is_brief, is_birth = pick < tokens, pick < attaching + tokens
            product *= is_birth * (alive * scale - 1) + 1
            alive += 2 * is_birth - 1
            attaching -= is_birth - is_brief
            tokens -= 2 * is_brief
            dying += is_brief - (1 - is_birth)
            if not 1e-100 < product < 1e100:
                if not product > 0:
                    return -INFINITY
                total, product = total + log(product), 1
        is_founded |= alive > 0
        alive -= dying
        if alive == 0 and self.is_inhabited[c]:
            return -INFINITY
    self.alive[p] = alive if is_founded or alive else UNDRAWN
    return total + log(product)


cdef double resample(Filter self, int k, double* variance) noexcept nogil:
    """Systematically, for the next stretch or else down to one. Returns the log mean weight."""
    cdef int p, parent = 0, size = <int> self.sizes[k], end = <int> self.ends[k]
    cdef int next_size = <int> self.sizes[k + 1] if k + 1 < self.n_stretches else 1
    cdef double* weights = &self.log_weights[0]
    cdef double peak = -INFINITY, total = 0, squares = 0, start = uniform(self.rng), weight
    cdef int* before = &self.alive[self.most]
    for p in range(size):
        peak = max(peak, weights[p])
    if peak == -INFINITY:
        return peak
    for p in range(size):
        weight = exp(weights[p] - peak)
        total, squares = total + weight, squares + weight * weight
        weights[p], before[p] = total, self.alive[p]
    variance[0] = size * squares / (total * total) - 1
    for p in range(next_size):
        while parent < size - 1 and weights[parent] <= total * (p + start) / next_size:
            parent += 1
        self.parents[k, p], self.alive[p] = parent, before[parent]
        memcpy(
            self.spare_events + p * self.n + end,
            self.events + parent * self.n + end,
            (self.n - end) * sizeof(Events),
        )
    self.events, self.spare_events = self.spare_events, self.events
    return peak + log(total / size)
