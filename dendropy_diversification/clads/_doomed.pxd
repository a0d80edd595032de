from dendropy_diversification.clads._lineages cimport CompleteTreeSampler


cdef class ExactSampler(CompleteTreeSampler):
    cdef int[::1] path_end  # by branch, its last lineage

    cdef int draw_paths(self) except -1 nogil
    cdef double daughter_unsampled(self, int branch, double x, double age) noexcept nogil
    cdef int add_doomed_daughter(self, Py_ssize_t parent) except -1 nogil
    cdef int add_doomed_clades(self) except -1 nogil
