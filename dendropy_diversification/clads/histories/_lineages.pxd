from numpy.random cimport bitgen_t

from dendropy_diversification._native._memory cimport grown
from dendropy_diversification.clads.process._inheritance cimport Process

cpdef enum Fate:
    SPLIT = 0
    EXTINCT = 1
    UNSAMPLED = 2
    SAMPLED = 3
    FOSSIL = 4  # a tip of no length, added to exported lineages

cpdef enum:
    # The last resort against an exploding process: hidden lineages in one draw or proposal.
    MOST_HIDDEN = 5000000

# One edge of the complete tree. Times are ages, so start >= end.
cdef struct Lineage:
    double x  # log rate
    double rate
    double start
    double end
    int up  # how many places earlier in the buffer its parent is
    int branch  # the reconstructed branch that it belongs to or hangs from
    char fate
    bint observed  # whether it is part of that branch, rather than hidden

cdef struct Buffer:
    Lineage* at
    Py_ssize_t size
    Py_ssize_t capacity

# Totals at even steps in age. Each pointer is at the present, which is the last of its row.
cdef struct Curves:
    double* n_lineages
    double* rate
    double per_age


cdef inline int reserve(Buffer* buffer, Py_ssize_t extra) except -1 nogil:
    """Make room for `extra` more lineages. Pointers into the buffer may go stale."""
    buffer.at = <Lineage*> grown(buffer.at, &buffer.capacity, buffer.size + extra, sizeof(Lineage))
    return 0


cdef inline Lineage* add_lineage(
    Buffer* buffer, Py_ssize_t parent, int branch, bint observed, double start
) except NULL nogil:
    """Append a lineage whose rate, end and fate the caller goes on to set."""
    cdef Lineage* lineage
    reserve(buffer, 1)
    lineage = buffer.at + buffer.size
    lineage.up = <int> (buffer.size - parent)
    lineage.branch = branch
    lineage.observed = observed
    lineage.start = lineage.end = start
    lineage.fate = SPLIT
    buffer.size += 1
    return lineage


cdef inline Curves curves_in(double[:, ::1] totals, double crown_age) noexcept nogil:
    cdef Py_ssize_t n_slices = totals.shape[1] - 1
    # Rounding must not leave the crown just short of the oldest step.
    return Curves(&totals[0, n_slices], &totals[1, n_slices], n_slices / crown_age * (1 + 1e-15))


cdef inline void count_alive(Curves* curves, double start, double end, double rate) noexcept nogil:
    cdef int step
    for step in range(<int> (end * curves.per_age) + (end > 0), <int> (start * curves.per_age) + 1):
        curves.n_lineages[-step] += 1
        curves.rate[-step] += rate


cdef inline float storable_rate(double rate) noexcept nogil:
    return <float> min(max(rate, 1e-37), 1e37)


cdef object export_lineages(const Lineage* lineages, Py_ssize_t size)


cdef class CompleteTreeSampler:
    cdef const int[::1] left, right, parent
    cdef const double[::1] age, fraction
    cdef int n_nodes
    cdef Buffer tree
    cdef Py_ssize_t n_in_tree  # lineages after these belong to failed crowns
    cdef Process process
    cdef object generator
    cdef bitgen_t* rng

    cdef int child(self, int node, int side) noexcept nogil
    cdef int use_generator(self, generator) except -1
    cdef int plant(self, Buffer* buffer, double log_lambda0) except -1 nogil
