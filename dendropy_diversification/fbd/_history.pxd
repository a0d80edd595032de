from numpy.random cimport bitgen_t

from dendropy_diversification.fbd._skyline cimport Skyline


cdef enum:
    NOBODY = -1


# A sampled species, and the stem of unsampled ancestors that joins it to the sampled tree.
cdef struct Species:
    double attachment
    double birth  # equal to the attachment if it has no ghosts
    double death  # equal to the window's end if it outlives it
    double log_multiplier  # of its fossilisation rate
    double multiplier
    int first_ghost
    int n_ghosts
    int reading  # which of the two readings of its record holds; see `terms.py`
    int extant
    int parent
    int first_child
    int next_sibling
    int founder_slot


# An unsampled ancestor. It buds the next younger species of the stem at `handover`.
cdef struct Ghost:
    double handover
    Py_ssize_t kind


cdef class History:
    cdef list memory
    cdef Skyline sky
    cdef bitgen_t* rng
    cdef readonly object table  # the species, as a structured array
    cdef Species* species
    cdef int n
    cdef bint windowed, conditioned
    cdef double unseen_alive  # 1 − ρ_fossil
    cdef object pool, spare_pool
    cdef Ghost* ghosts
    cdef Ghost* spare
    cdef int n_ghosts, capacity
    cdef int* order  # oldest attachment first
    cdef int* founders
    cdef int n_founders
    cdef int* scratch
    cdef int* buckets
    cdef int* cell_offsets

    cdef int grow(self) except -1 nogil
    cdef void compact(self) noexcept nogil
    cdef void sort(self) noexcept nogil
    cdef void draw_parents(self) noexcept nogil
    cdef void adopt(self, int child, int parent) noexcept nogil
    cdef void orphan(self, int child) noexcept nogil


cdef inline double oldest_child(History history, Species* one) noexcept nogil:
    cdef double age = history.sky.end
    cdef int child = one.first_child
    while child != NOBODY:
        age = max(age, history.species[child].attachment)
        child = history.species[child].next_sibling
    return age


cdef inline double youngest_child(History history, Species* one) noexcept nogil:
    cdef double age = history.sky.top
    cdef int child = one.first_child
    while child != NOBODY:
        age = min(age, history.species[child].attachment)
        child = history.species[child].next_sibling
    return age


cdef inline double ghost_birth(History history, Species* one, int which) noexcept nogil:
    """The old end of a species' ghost, counted from the youngest."""
    if which + 1 < one.n_ghosts:
        return history.ghosts[one.first_ghost + which + 1].handover
    return one.attachment
