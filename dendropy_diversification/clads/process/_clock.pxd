cimport cython


@cython.final
cdef class Clock:
    cdef int n_pieces
    cdef const double[::1] age  # the pieces' ends, from the present to the crown
    cdef const double[:, ::1] at_young, at_old  # by predictor and piece
    cdef const int[::1] interval  # by piece, whose fossil rate it has

    cdef double[::1] warped_age, hazard  # at those ends
    cdef double[::1] pace, slope  # by piece: c at its young end, and the slope of log c in age
    cdef double[::1] fossil_rate  # by piece
    cdef double mu
    cdef double most_hazard  # per unit of warped time
    cdef readonly bint is_warped, has_background
    cdef readonly double log_mean_pace, log_pace_range

    cdef double warp_in(self, int piece, double age) noexcept nogil
    cdef double warp(self, double age) noexcept nogil
    cdef double unwarp_in(self, int piece, double warped) noexcept nogil
    cdef double unwarp(self, double warped) noexcept nogil
    cdef double hazard_at(self, double warped) noexcept nogil
    cdef double reach_hazard(self, double hazard, double* dying) noexcept nogil


cdef inline int piece_of(const double* ends, int n_pieces, double value) noexcept nogil:
    """The last piece that starts at or below `value`, or else the first."""
    cdef int half, first = 0
    while n_pieces > 1:
        half = n_pieces // 2
        first += half * (ends[first + half] <= value)
        n_pieces -= half
    return first
