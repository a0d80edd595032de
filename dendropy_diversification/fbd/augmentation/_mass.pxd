cdef class Mass:
    cdef int size, reach
    cdef double[:, ::1] band

    cdef void factor(self) noexcept nogil
    cdef void scale_normals(self, double* x) noexcept nogil
    cdef double solve(self, const double* momentum, double* velocity) noexcept nogil
