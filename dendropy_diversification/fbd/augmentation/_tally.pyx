"""Sufficient statistics of a history, and the likelihood of the rates given them.

Once a history is tallied, the likelihood costs the same whatever the number of species.
"""

cimport cython
from libc.math cimport expm1, log
from libc.string cimport memcpy, memset

from dendropy_diversification.fbd._common cimport allocate
from dendropy_diversification.fbd.augmentation._skyline cimport (
    MAX_CLASSES,
    Approach,
    Cell,
    Step,
    locate,
)


@cython.final
cdef class Tally:
    def __init__(self, Skyline sky, bint conditioned):
        cdef int n = sky.n_intervals, n_cells = sky.n_cells, n_classes = sky.n_classes
        self.memory = []
        self.sky, self.conditioned = sky, conditioned
        self.block_size = (7 + 2 * n_classes) * n + (4 + n_classes) * n_cells
        self.block = <double*> allocate(self.memory, 2 * self.block_size * sizeof(double))
        self.stored = self.block + self.block_size
        self.events = self.block
        self.exposure = self.events + 3 * n
        self.watched = self.exposure + n
        self.watched_ends = self.watched + n
        self.n_handovers = self.watched_ends + n
        self.ghost_exposure = self.n_handovers + n
        self.ghost_ends = self.ghost_exposure + n * n_classes
        self.shelter = self.ghost_ends + n * n_classes
        self.shelter_ends = self.shelter + n_cells
        self.stems = self.shelter_ends + n_cells
        self.stem_ends = self.stems + n_cells
        self.handovers = self.stem_ends + n_cells

    cdef void clear(self) noexcept nogil:
        memset(self.block, 0, self.block_size * sizeof(double))

    cdef void store(self) noexcept nogil:
        memcpy(self.stored, self.block, self.block_size * sizeof(double))

    cdef void store_watch(self) noexcept nogil:
        cdef double* stored = self.stored + (self.watched - self.block)
        memcpy(stored, self.watched, 2 * self.sky.n_intervals * sizeof(double))

    cdef void recall(self) noexcept nogil:
        memcpy(self.block, self.stored, self.block_size * sizeof(double))

    cdef void close(self) noexcept nogil:
        cdef Cell* cells = self.sky.cells
        cdef int c, k, n_classes = self.sky.n_classes
        cdef double width, through = 0, stems_through = 0
        for c in range(self.sky.n_cells - 1, -1, -1):
            width = cells[c + 1].start - cells[c].start
            self.shelter[c] += through * width
            self.stems[c] += stems_through * width
            self.exposure[cells[c].interval] += self.shelter[c]
            self.shelter[c] += self.stems[c]
            through += self.shelter_ends[c]
            stems_through += self.stem_ends[c]
        for k in range(n_classes):
            add_whole_intervals(self.sky, self.ghost_exposure + k, self.ghost_ends + k, n_classes)

    cdef void close_watch(self) noexcept nogil:
        add_whole_intervals(self.sky, self.watched, self.watched_ends, 1)

    cdef double log_likelihood(self, const double* log_rates) noexcept nogil:
        """The skyline must have been solved for these rates."""
        cdef int c, j, k, n = self.sky.n_intervals, n_classes = self.sky.n_classes
        cdef double* rates = self.sky.rates
        cdef Step* steps = self.sky.steps
        cdef double total = 0, count, sampled = self.sky.sampled_chance(self.origin)
        for j in range(3 * n):
            total += self.events[j] * log_rates[j]
        for j in range(n):
            total -= (rates[j] + rates[n + j]) * self.exposure[j]
            total -= rates[2 * n + j] * searched(self, j)
        for c in range(self.sky.n_cells):
            total += rates[self.sky.cells[c].interval] * steps[c].unsampled * self.shelter[c]
            for k in range(n_classes):
                count = self.handovers[c * n_classes + k]
                if count > 0:
                    total += count * log(steps[c].mean[k])
        if self.kappa > 0:
            total -= self.kappa * sampled
            sampled = -expm1(-self.kappa * sampled)
        if self.conditioned:
            # Rounding leaves nothing of a smaller chance, so such rates are rejected.
            total -= log(sampled if sampled > 1e-11 else -1)
        return total

    cdef void gradient(self, double* out) noexcept nogil:
        """With respect to the log rates last solved for, by running the solver backwards."""
        cdef int c, j, k, n = self.sky.n_intervals
        cdef double* rates = self.sky.rates
        cdef double carried[MAX_CLASSES]
        cdef Cell* top = locate(self.sky, self.origin).cell
        cdef double part = (self.origin - top.start) / (top[1].start - top.start)
        cdef double sampled = self.sky.sampled_chance(self.origin), pull = self.kappa
        if self.conditioned:
            pull += self.kappa / expm1(self.kappa * sampled) if self.kappa > 0 else 1 / sampled
        for j in range(n):
            out[j] = out[n + j] = -self.exposure[j]
            out[2 * n + j] = -searched(self, j)
        for k in range(self.sky.n_classes):
            carried[k] = pull * part * self.sky.share[k]
        for c in range(top.index, -1, -1):
            if self.sky.n_classes == 1:
                pull_back_exactly(self, c, carried, out)
            else:
                pull_back(self, c, carried, out)
            if c == top.index:
                for k in range(self.sky.n_classes):
                    carried[k] += pull * (1 - part) * self.sky.share[k]
        for j in range(3 * n):
            out[j] = self.events[j] + rates[j] * out[j]


cdef void add_whole_intervals(Skyline sky, double* time, double* ends, int stride) noexcept nogil:
    cdef double through = 0
    cdef int j
    for j in range(sky.n_intervals - 1, -1, -1):
        time[j * stride] = max(time[j * stride] + through * (sky.bounds[j + 1] - sky.bounds[j]), 0)
        through += ends[j * stride]


cdef inline double searched(Tally tally, int j) noexcept nogil:
    cdef double total = tally.watched[j]
    cdef int k
    for k in range(tally.sky.n_classes):
        total += tally.sky.multiplier[k] * tally.ghost_exposure[j * tally.sky.n_classes + k]
    return total


cdef inline void pull_back_exactly(Tally tally, int c, double* carried, double* out) noexcept nogil:
    """As `pull_back`, for one class. The derivatives here are by 1 − p."""
    cdef Cell* cell = tally.sky.cells + c
    cdef Approach at = tally.sky.steps[c].approach
    cdef int j = cell.interval, n = tally.sky.n_intervals
    cdef double width = cell[1].start - cell.start, unsampled = tally.sky.steps[c].unsampled
    cdef double birth = tally.sky.rates[j], fossil = tally.sky.rates[2 * n + j]
    cdef double by_mean = -tally.handovers[c] / unsampled - birth * tally.shelter[c]
    cdef double by_old = -carried[0], over = 1 / at.divisor
    cdef double by_product = (by_mean / (birth * width) - by_old * at.gap * at.left * over) * over
    cdef double by_gap = by_product * birth * at.span + by_old * at.left * over
    cdef double by_limit = (by_mean + by_old - by_gap) / at.speed, by_net
    cdef double by_speed = by_product * birth * at.gap * (width * at.left - at.span) / at.speed
    by_speed = (by_speed - by_old * at.gap * over * width * at.left) / at.speed
    by_net = by_speed * (birth - tally.sky.rates[n + j] - fossil)
    out[j] += unsampled * tally.shelter[c] + by_limit * at.limit * at.settled + by_net
    out[j] += 2 * by_speed * fossil + by_product * at.gap * at.span - by_mean * at.excess / birth
    out[n + j] -= by_limit * at.limit + by_net
    out[2 * n + j] += by_limit * at.settled + 2 * by_speed * birth - by_net
    carried[0] = -by_gap


cdef inline void pull_back(Tally tally, int c, double* carried, double* out) noexcept nogil:
    """Turn the derivatives by p at a cell's old end into those by its rates and its young end."""
    cdef Cell* cell = tally.sky.cells + c
    cdef Step* step = tally.sky.steps + c
    cdef int k, j = cell.interval, n = tally.sky.n_intervals
    cdef double width = cell[1].start - cell.start, birth = tally.sky.rates[j]
    cdef double by_mean[MAX_CLASSES]
    cdef double by_z, feedback = 0, by_decay = 0, by_deaths = 0, by_fossils = 0
    for k in range(MAX_CLASSES):
        by_mean[k] = (
            tally.handovers[c * MAX_CLASSES + k] / step.mean[k]
            + tally.sky.share[k] * birth * tally.shelter[c]
        )
        feedback += by_mean[k] * step.mean_slope[k] + carried[k] * step.old_slope[k]
    feedback *= -birth * width * step.damping
    for k in range(MAX_CLASSES):
        by_mean[k] += tally.sky.share[k] * feedback
        by_z = by_mean[k] * step.mean_slope[k] + carried[k] * step.old_slope[k]
        by_decay += by_z
        by_fossils += by_z * tally.sky.multiplier[k]
        by_deaths += by_mean[k] * step.second[k] + carried[k] * step.first[k]
        carried[k] = by_mean[k] * step.first[k] + carried[k] * step.decay[k]
    out[j] += step.unsampled * tally.shelter[c] + (1 - step.unsampled) * width * by_decay
    out[n + j] += width * (by_decay + by_deaths)
    out[2 * n + j] += width * by_fossils
