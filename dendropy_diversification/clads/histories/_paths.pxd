cimport cython
from numpy.random cimport bitgen_t

from dendropy_diversification.clads.histories._doomed cimport (
    DoomedClades,
    Origin,
    add_doomed,
    count_discarded,
)
from dendropy_diversification.clads.histories._lineages cimport (
    SAMPLED,
    Buffer,
    Lineage,
    add_lineage,
    storable_rate,
)
from dendropy_diversification.clads.process._inheritance cimport Process
from dendropy_diversification.clads.process._unsampled cimport Unsampled


@cython.final
cdef class Trail:
    cdef DoomedClades doomed
    cdef const int[::1] left
    cdef double root_x
    cdef double root_share  # its quantile, or negative for a random one
    cdef float[:, ::1] rates  # by branch, at its start and at its end
    cdef float[:, ::1] luck  # by branch, in inheriting that first rate and along the way
    cdef Buffer lineages  # in the order drawn, if they are kept

    # Where there are jumps or fossils, and lineages are not kept.
    cdef bint follows_lineages
    cdef double[:, ::1] log_rates  # by branch, at its start and so far
    cdef double[::1] no_jump  # by branch, the chance of none, given its rates
    cdef const int[::1] first_ancestor  # by branch, among the sampled ancestors
    cdef const double[::1] ancestor_age
    cdef float[::1] ancestor_rates

    cdef int follow(
        self, int branch, double x, double rate, double start, double end, bint is_last
    ) except -1 nogil


cdef class Paths:
    cdef const Process* process
    cdef Unsampled unsampled

    cdef int draw(self, Trail trail, bitgen_t* rng) except -1 nogil
    cdef void polish(self, Buffer* tree, const int* path_end, bitgen_t* rng) noexcept nogil


cdef inline void start_path(Trail trail, int branch, double rate) noexcept nogil:
    trail.rates[0, branch] = storable_rate(rate)


cdef inline int add_to_path(
    Trail trail, int branch, double x, double rate, double start, double end, bint is_last
) except -1 nogil:
    """Add the next lineage along a branch. All but the last end in a hidden split."""
    cdef Lineage* lineage
    trail.doomed.n_hidden += not is_last
    if trail.doomed.keeps_hidden:
        lineage = add_lineage(&trail.lineages, 0, branch, True, start)
        lineage.x, lineage.rate, lineage.end = x, rate, end
        if is_last and trail.left[branch] < 0:
            lineage.fate = SAMPLED
        return 0
    count_discarded(trail.doomed, start, end, rate)
    if trail.follows_lineages:
        trail.follow(branch, x, rate, start, end, is_last)
    if is_last:
        trail.rates[1, branch] = storable_rate(rate)
        return 0
    return add_doomed(trail.doomed, Origin(0, branch), rate, end)
