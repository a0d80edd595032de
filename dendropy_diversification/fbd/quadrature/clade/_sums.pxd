cdef class Sums:
    cdef const Py_ssize_t[::1] offsets, birth, death, counts
    cdef const Py_ssize_t[::1] pattern_offsets
    cdef const int[::1] pattern, ordered_slots, ordered_pairs
    cdef const float[::1] chances
    cdef double[::1] scales, ends, ordered_weights
    cdef Py_ssize_t n_stations
    cdef const double[::1] weights

    cdef double add_up(self, const double* u, const double* v, double* slopes) noexcept nogil
