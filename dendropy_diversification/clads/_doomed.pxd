from libc.stdint cimport uint64_t

from dendropy_diversification.clads._lineages cimport CompleteTreeSampler


cdef extern from "doomed_loops.h" nogil:
    enum:
        MOST_TRIES

    ctypedef struct Tries:
        int size
        double sigma, events
        uint64_t* bits
        double* uniforms
        double* x
        double* start
        double* rate
        double* end
        double* s

    bint choose_avx2(bint allowed)
    void try_lineages(Tries* tries)


# A daughter that is known to leave no sample, and has yet to be drawn.
cdef struct Daughter:
    double x  # its mother's log rate
    double start
    int mother  # its place in the buffer, if hidden lineages are kept
    int branch


cdef class ExactSampler(CompleteTreeSampler):
    cdef int[::1] path_end  # by branch, its last lineage
    cdef Py_ssize_t most_hidden, n_hidden
    cdef bint keeps_hidden
    cdef double[:, ::1] discarded  # what doomed clades that were not kept add to the curves
    cdef Daughter* waiting
    cdef Py_ssize_t n_waiting, waiting_capacity

    cdef int draw_paths(self) except -1 nogil
    cdef void daughters_unsampled(
        self, const int* branches, const double* s, double* out, int size
    ) noexcept nogil
    cdef int make_room(self) except -1 nogil
    cdef int try_daughters(self) except -1 nogil
    cdef int add_doomed_clades(self) except -1 nogil
