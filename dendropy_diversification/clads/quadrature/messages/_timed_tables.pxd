cimport cython

from dendropy_diversification.clads.process._clock cimport Clock
from dendropy_diversification.clads.process._inheritance cimport Process
from dendropy_diversification.clads.process._unsampled cimport Unsampled
from dendropy_diversification.clads.quadrature.messages._grid cimport Grid
from dendropy_diversification.clads.quadrature.messages._rosenbrock cimport Rosenbrock


@cython.final
cdef class TimedTables(Unsampled):
    cdef Clock clock
    cdef const double[::1] fractions
    cdef const int[::1] first_table
    cdef const double[:, ::1] table_weights
    cdef int n_mixed
    cdef const Process* process
    cdef Rosenbrock solver

    cdef double low, spacing
    cdef int size, reach
    cdef int margin  # level cells at each end of a row
    cdef int row_length
    cdef readonly int n_steps
    cdef double* step_ages
    cdef double* rows  # by step, fraction and power of the step's share: E as a cubic in time
    cdef double* sampled  # by fraction, a row of 1 - E as far as it has been solved
    cdef double* trial  # the same, after a step that may not stand
    cdef double* at_age  # a row of scratch
    cdef double* taps
    cdef Py_ssize_t* tap_shifts
    cdef double aimed_at  # the log rate that `taps` were last found for
    cdef int first_tap
    cdef double* memory
    cdef Py_ssize_t capacity, ages_capacity, rows_capacity

    cdef int lay_out(self, const Grid* grid) except -1 nogil
    cdef int solve(self, const Grid* grid, const Process* process) except -1 nogil
    cdef double try_step(self, int piece, double age, double length) noexcept nogil
    cdef void aim(self, double x) noexcept nogil
    cdef void read(self, int branch, double warped, int first, int size) noexcept nogil
    cdef void unsampled_across(
        self, int branch, double low, double warped, double* out, int size
    ) noexcept nogil
