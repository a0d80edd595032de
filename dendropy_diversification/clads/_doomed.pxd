from dendropy_diversification.clads._lineages cimport CompleteTreeSampler


cdef class ExactSampler(CompleteTreeSampler):
    cdef int[::1] path_end  # by branch, its last lineage
    cdef Py_ssize_t most_hidden
    cdef bint keeps_hidden
    cdef double[:, ::1] discarded  # what doomed clades that were not kept add to the curves

    cdef int draw_paths(self) except -1 nogil
    cdef double daughter_unsampled(self, int branch, double x, double age) noexcept nogil
    cdef int add_doomed_daughter(self, Py_ssize_t parent) except -1 nogil
    cdef int add_doomed_clade(self, Py_ssize_t parent) except -1 nogil
    cdef int add_doomed_clades(self) except -1 nogil
