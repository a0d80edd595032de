cimport cython
from numpy.random cimport bitgen_t

from dendropy_diversification._native._variates cimport Generators
from dendropy_diversification.clads.histories._paths cimport Trail
from dendropy_diversification.clads.process._inheritance cimport Process, ShiftedTaps
from dendropy_diversification.clads.quadrature.messages._branches cimport Branches
from dendropy_diversification.clads.quadrature.messages._grid cimport Grid
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport Stencil
from dendropy_diversification.clads.quadrature.messages._propagators cimport Propagators
from dendropy_diversification.clads.quadrature.messages._tables cimport Tables
from dendropy_diversification.clads.quadrature.messages._upward cimport Messages


cdef extern from "walk_loops.h" nogil:
    enum:
        N_WALKS

    ctypedef struct Layout:
        bint is_single
        int n_mixed
        Py_ssize_t per_point, per_table

    ctypedef struct Searches:
        Layout layout
        double per_step, last_position
        int size, n_splitting, n_ending
        const void** source
        const double** mixture
        double* room
        double* exposure
        double* leeway
        double* fall
        double* least_fall
        double* most_fall
        double* surplus
        int* splitting
        int* ending

    ctypedef struct Choice:
        const void* source
        const double* mixture
        ShiftedTaps taps
        double share, mean
        int chosen

    void advance_searches(Searches* searches, Generators* generators)
    void make_choices(
        Choice* choices, int size, const Layout* layout, int n_cells, double* scratch,
        Generators* generators,
    )
    void take_decays(double* values, int size)


# A lineage on its way down a branch.
cdef struct Walk:
    int branch  # 0 once there are none left to walk
    int cell  # in the propagators' grid; both cells are 0 on a terminal branch
    int end_cell
    double x
    double rate
    double start
    double bottom  # the age at which the branch ends
    double left  # the time until then, apart from `start` since it may be below its precision
    double log_time  # where h is read: log(left), less log(bottom) or plus x
    double luck  # since it was last handed to the trail
    double leeway  # for its searches, when it is in the end cell


@cython.final
cdef class Walks:
    cdef Messages messages
    cdef const double[::1] fraction
    # Parts of the messages.
    cdef Branches branches
    cdef const Process* process
    cdef const Grid* grid
    cdef const Stencil* kernel
    cdef const Tables* tables
    cdef const Propagators* propagators

    # What is drawn before the walks start.
    cdef double[::1] end_x  # by node, the log rate just before it
    cdef int[::1] top_cell, bottom_cell  # by branch, in the propagators' grid

    cdef Generators* generators
    cdef bitgen_t* rng
    cdef bint is_terminal  # the kind of branch being walked
    cdef double earliest  # the least `log_time` at which h can be read
    cdef double tip_leeway
    cdef Walk* walks
    cdef Searches searches
    cdef int n_cells_read  # for one daughter
    cdef double* weights  # the inheritance kernel, with that many zeros on each side
    cdef double* walk_scratch
    cdef Py_ssize_t walk_capacity

    cdef int walk(self, Trail trail, const int[::1] branches, bint terminal) except -1 nogil
    cdef int prepare_walks(self) except -1 nogil
    cdef void set_out(self, int lane, int branch) noexcept nogil
    cdef int split(self, Trail trail, const int* lanes, int size) except -1 nogil
    cdef void inherit_toward_tip(self, const int* lanes, int size) noexcept nogil
    cdef bint try_jump(self, Walk* walk) noexcept nogil
    cdef void inherit_toward_node(self, const int* lanes, int size) noexcept nogil
    cdef void start_searches(self, Trail trail, const int* lanes, int size) noexcept nogil
