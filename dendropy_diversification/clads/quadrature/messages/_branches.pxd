cimport cython
from numpy.random cimport bitgen_t

from dendropy_diversification.clads.process._inheritance cimport Process, aim_taps
from dendropy_diversification.clads.process._unsampled cimport Unsampled
from dendropy_diversification.clads.quadrature.messages._grid cimport Grid
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport Stencil

# A recorded step is these five rows across the window, then its first age and its length.
cdef enum:
    STEP_START = 0
    STEP_SOURCES = 1
    STEP_END = 4
    STEP_ROWS = 5
    STEP_EXTRAS = 8

# The part of the grid on which a branch keeps D.
cdef struct Window:
    int first
    int size  # a multiple of BLOCK
    double shift  # how far its first cell sits above grid.low
    double first_length  # that was asked of the first explicit step to stand; 0 before then
    Py_ssize_t place  # of its two messages, at the bottom and at the top


@cython.final
cdef class Branches:
    cdef Process process
    cdef Grid grid
    cdef Unsampled unsampled
    cdef const int[::1] left, parent
    cdef const double[::1] age
    cdef const double[::1] slack_below, slack_above, crown_rate, log_age
    cdef const int[::1] postorder  # the branches that have windows, each after those below it
    cdef bint crosses_tips
    cdef bint is_stiff  # whether implicit steps are of adaptive length
    cdef double typical_length
    cdef double stride  # mean rate * length of a first explicit step that is likely to stand
    cdef long long n_steps
    cdef long long n_cells  # in all windows

    cdef Window* windows  # by node
    cdef double* messages
    cdef double* message_memory
    cdef double* steps
    # Stiff steps are too dear to take twice, so the upward pass keeps them, up to a limit.
    # So do the draws with any steps, from the second draw of a pass on.
    cdef int n_draws
    cdef double* kept_steps
    cdef Py_ssize_t n_kept_values, kept_capacity
    cdef Py_ssize_t[::1] first_kept  # by branch, where its steps start
    cdef int[::1] n_kept_steps  # 0 if they were not kept
    cdef double* scratch
    cdef double* implicit_scratch
    cdef Py_ssize_t message_capacity, steps_capacity, scratch_capacity, implicit_capacity
    cdef double* rates  # across the unshifted grid
    cdef double* lingering
    cdef double* padded  # with zeros all round its first `n_padded` values
    cdef int n_padded
    cdef double* rows
    cdef double* taps
    cdef Py_ssize_t* tap_shifts
    cdef Stencil kernel  # from a branch's window to itself

    cdef int lay_out(self, bitgen_t* rng) except -1 nogil
    cdef double usual_high(self, int node) noexcept nogil
    cdef int open_windows(self, bitgen_t* rng) except -1 nogil
    cdef int cross_branch(self, int node, bint record) except -1 nogil
    cdef int cross_and_keep(self, int node) except -1 nogil
    cdef int keep_steps(self, int node, int n_steps) except -1 nogil
    cdef const double* steps_of(self, int node, int* n_steps) except NULL nogil
    cdef double guess_length(self, int node, double rate_scale) noexcept nogil
    cdef int cross_explicitly(self, int node, bint record) except -1 nogil
    cdef void find_source(self, int node, double age, const double* now, double* out) noexcept nogil
    cdef int cross_implicitly(self, int node, bint record) except -1 nogil
    cdef const double* graded_steps(self, int node, double length, int* n_steps) except NULL nogil
    cdef int climb_implicitly(
        self, int node, double duration, double fastest, double* out, bint record
    ) except -1 nogil
    cdef int cross_stiffly(self, int node, bint record) except -1 nogil


cdef inline double* bottom_of(Branches branches, int node) noexcept nogil:
    return branches.messages + branches.windows[node].place


cdef inline double* top_of(Branches branches, int node) noexcept nogil:
    return bottom_of(branches, node) + branches.windows[node].size


cdef inline int aim_at(Branches branches, double x, double low) noexcept nogil:
    """Fill `taps` with K from x to the grid from `low`, and return the first one's cell."""
    return aim_taps(
        &branches.process, x, low, branches.grid.spacing, branches.grid.reach, branches.taps
    )


cdef inline bint needs_implicit_steps(Branches branches, int node) noexcept nogil:
    return branches.crown_rate[node] > branches.grid.implicit_beyond


cdef inline void fit_padding(Branches branches, int size) noexcept nogil:
    """Make `padded` ready to take `size` values."""
    cdef int j
    for j in range(size, branches.n_padded):
        branches.padded[j] = 0
    branches.n_padded = size
