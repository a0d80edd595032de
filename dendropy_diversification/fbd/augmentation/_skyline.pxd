# Time runs from the window's young end backwards: cell 0 and interval 0 are the youngest.

from libc.math cimport INFINITY, exp, floor, log
from numpy.random cimport bitgen_t

from dendropy_diversification._native._dispatch cimport wide_void
from dendropy_diversification._native._random cimport exponential, uniform


cdef enum:
    MAX_CLASSES = 12

# Rates whose integrals over time the moves use. p is the chance of leaving no sample.
cdef enum:
    FOSSIL = 0  # ψ
    LIFE = 1  # λ + μ − λp
    HIDDEN = 2  # λp, at which a lineage buds clades that are never sampled
    DEATH = 3  # μ
    STEM = 4  # at which attachments are proposed
    N_CLOCKS = 5


cdef struct Cell:
    double start
    double rate[N_CLOCKS]
    double total[N_CLOCKS]
    double speciation
    double scarcity  # near 1 where the sampled tree has few lineages, and γ is erratic
    int index
    int interval


cdef struct Moment:
    double age
    Cell* cell


# How 1 − p nears its limit within a cell, where there is one class.
cdef struct Approach:
    double limit
    double settled  # p at that limit, with its own digits
    double speed
    double gap  # above the limit, at the young end
    double excess  # above it, on average
    double left  # exp(−speed × width)
    double span  # the integral of that over the cell
    double divisor  # 1 + λ × gap × span


# Each class of species in one cell: its p and what the gradient needs.
cdef struct Step:
    Approach approach
    double young[MAX_CLASSES]
    double mean[MAX_CLASSES]
    double decay[MAX_CLASSES]
    double first[MAX_CLASSES]
    double second[MAX_CLASSES]
    double mean_slope[MAX_CLASSES]
    double old_slope[MAX_CLASSES]
    double young_unsampled
    double unsampled
    double damping


cdef class Skyline:
    cdef list memory
    cdef readonly int n_cells, n_intervals, n_classes
    cdef readonly double end, top, rho
    cdef Cell* cells
    cdef Step* steps
    cdef double* bounds  # of the intervals
    cdef double* rates  # speciation, extinction, fossil; n_intervals of each
    cdef double* fossil_total  # ∫ψ up to each bound
    cdef double score[MAX_CLASSES]
    cdef double share[MAX_CLASSES]
    cdef double multiplier[MAX_CLASSES]
    cdef int* guide
    cdef int n_guides
    cdef double guide_scale

    cdef void solve(self, const double* log_rates, double variation) noexcept nogil
    cdef void wind_clocks(self) noexcept nogil
    cdef void wind_stem_clock(self, const double* crowd, double kappa) noexcept nogil
    cdef double sampled_chance(self, double age) noexcept nogil
    cdef int draw_class(self, Cell* cell, bitgen_t* rng) noexcept nogil


cdef inline Moment locate(Skyline sky, double age) noexcept nogil:
    cdef Moment moment
    cdef Cell* last = sky.cells + sky.n_cells - 1
    moment.age = age
    moment.cell = sky.cells + sky.guide[<int> ((age - sky.end) * sky.guide_scale)]
    while moment.cell < last and moment.cell[1].start <= age:
        moment.cell += 1
    return moment


cdef inline double clock(Moment moment, int which) noexcept nogil:
    return moment.cell.total[which] + moment.cell.rate[which] * (moment.age - moment.cell.start)


cdef inline double life_clock(Moment moment, double multiplier) noexcept nogil:
    """−log q̃ of a species that fossilises at `multiplier` times ψ."""
    return clock(moment, LIFE) + multiplier * clock(moment, FOSSIL)


cdef inline double own_clock(Moment moment, double multiplier) noexcept nogil:
    """The life clock less what a longer life gains, on average, as a possible parent."""
    return clock(moment, DEATH) + multiplier * clock(moment, FOSSIL)


cdef inline double own_rate(Cell* cell, double multiplier) noexcept nogil:
    return cell.rate[DEATH] + multiplier * cell.rate[FOSSIL]


cdef inline Moment when(
    Skyline sky, Cell* cell, int which, double multiplier, double reading
) noexcept nogil:
    """Invert a clock plus `multiplier` times the fossil clock, searching from a nearby cell."""
    cdef Moment moment
    cdef Cell* last = sky.cells + sky.n_cells - 1
    while cell < last and cell[1].total[which] + multiplier * cell[1].total[FOSSIL] <= reading:
        cell += 1
    while cell > sky.cells and cell.total[which] + multiplier * cell.total[FOSSIL] > reading:
        cell -= 1
    moment.cell = cell
    moment.age = cell.start + (reading - cell.total[which] - multiplier * cell.total[FOSSIL]) / (
        cell.rate[which] + multiplier * cell.rate[FOSSIL]
    )
    return moment


cdef inline double exponential_below(bitgen_t* rng, double limit) noexcept nogil:
    """A truncated exponential: having no memory, it may be wrapped around."""
    cdef double wait = exponential(rng)
    return wait if wait < limit else wait - limit * floor(wait / limit)


cdef inline double opposite_wait(
    bitgen_t* rng, double wait, double limit, double boost
) noexcept nogil:
    """Propose an exponential wait, usually at the quantile opposite to the current `wait`.

    Waits past `limit` are all INFINITY, and their odds are multiplied by `boost`. A NaN `wait` gets
    a fresh draw. Mirroring has the acceptance ratio of a fresh draw, but makes the history
    overshoot, so that the rates travel faster.
    """
    cdef double beyond = exp(-limit) if limit < 60 else 0, tail
    cdef double past = boost * beyond, total = 1 - beyond + past
    if wait != wait or uniform(rng) < 0.1:
        tail = total * uniform(rng)
    elif wait == INFINITY:
        tail = total - past * uniform(rng)
    else:
        tail = 1 - exp(-wait)
    return INFINITY if tail < past else -log(tail - past + beyond)
