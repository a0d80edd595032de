cimport cython


@cython.final
cdef class Sampling:
    cdef readonly Py_ssize_t n_tips
    cdef double fraction, log_sampled, log_unsampled
    cdef double* log_ways  # to choose the tips, by the number alive beyond them
    cdef Py_ssize_t n_known, capacity

    cdef double chance(self, const Py_ssize_t* n_alive) except -1 nogil
