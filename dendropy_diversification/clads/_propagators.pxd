from dendropy_diversification.clads._grid_loops cimport Stencil
from dendropy_diversification.clads._tables cimport Tables

cdef struct Propagators:
    double low  # the first cell's log(rate * age at the branch's bottom)
    int size  # cells
    double first  # the first matrix's log(length / age at the bottom)
    double step
    int n_matrices  # for each tabulated fraction
    double* matrices
    double* scratch  # at least 32 * size
    double* memory
    Py_ssize_t capacity

# The matrices around one branch length, and their weights.
cdef struct Blend:
    const double* source
    Py_ssize_t[16] shifts
    double[16] weights
    int n_terms

cdef void plan_propagators(
    Propagators* propagators, const Tables* tables, const double* log_ages, const double* spans,
    double luck,
) noexcept nogil
cdef double building_cost(const Propagators* propagators, const Tables* tables) noexcept nogil
cdef int build_propagators(
    Propagators* propagators, const Tables* tables, const Stencil* kernel, double events
) except -1 nogil
cdef void blend_at(
    Blend* blend, const Propagators* propagators, const Tables* tables, int branch, double span
) noexcept nogil
cdef void propagate(
    const Propagators* propagators, const Blend* blend, int first_cell, const double* bottom,
    double* top, int size,
) noexcept nogil


cdef inline double transition(
    const Propagators* propagators, const Blend* blend, int top_cell, int bottom_cell
) noexcept nogil:
    """The weight of going down the branch from one rate to another."""
    cdef const double* entry = blend.source + bottom_cell * propagators.size + top_cell
    cdef double total = 0
    cdef int k
    for k in range(blend.n_terms):
        total += blend.weights[k] * entry[blend.shifts[k]]
    return max(total, 0.0)
