from dendropy_diversification.clads._doomed cimport ExactSampler
from dendropy_diversification.clads._grid_loops cimport Stencil
from dendropy_diversification.clads._propagators cimport Propagators
from dendropy_diversification.clads._tables cimport Grid, Tables

# A recorded step is these five rows across the grid, then its first age and its length.
cdef enum:
    STEP_START = 0
    STEP_SOURCES = 1
    STEP_END = 4
    STEP_ROWS = 5
    STEP_EXTRAS = 8


cdef class UpwardPass(ExactSampler):
    cdef Grid grid
    cdef Tables tables
    cdef object table_arrays
    cdef double typical_length
    cdef double log_fractions  # summed over the tips
    cdef int[::1] slot  # by node, its place among the internal nodes
    cdef double[::1] shift  # by node, how far its grid sits above grid.low
    cdef readonly long long n_steps

    cdef Propagators propagators
    cdef readonly bint uses_propagators
    cdef double[2] log_ages, spans  # the least and greatest over internal branches
    cdef int[::1] first_cell  # by node, where its grid starts in the propagators'

    cdef double* messages  # by slot, D at the bottom and at the top of the branch
    cdef double* steps
    cdef double* scratch
    cdef Py_ssize_t messages_capacity, steps_capacity, scratch_capacity
    cdef double* rates  # across the unshifted grid
    cdef double* lingering
    cdef double* padded
    cdef double* rows
    cdef double* taps
    cdef Py_ssize_t* tap_shifts
    cdef Stencil kernel  # from a branch's grid to itself

    cdef double root_low, root_spacing
    cdef int n_root
    cdef double* root_weights  # cumulative

    cdef double* bottom(self, int node) noexcept nogil
    cdef double* top(self, int node) noexcept nogil
    cdef int aim_taps(self, double parent_x, double grid_low) noexcept nogil
    cdef int lay_out(self) except -1 nogil
    cdef int cross_branch(self, int node, bint record) except -1 nogil
    cdef void message(self, int child, double* out) noexcept nogil
    cdef double span(self, int node, double length) noexcept nogil
    cdef int switch_to_propagators(self) except -1 nogil
    cdef double climb(self) except? -1 nogil
    cdef double crown_message(self, int child, double x) noexcept nogil
    cdef double close_root(self, const double* prior, double x, bint survival) noexcept nogil
