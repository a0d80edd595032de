from dendropy_diversification.clads._grid_loops cimport Blend, Stencil
from dendropy_diversification.clads._tables cimport Tables

cdef struct Propagators:
    double low  # the first cell's log(rate * age at the branch's bottom)
    int size  # cells
    double first  # the first matrix's log(length / age at the bottom)
    double step
    int n_matrices  # for each tabulated fraction
    float* matrices
    double* memory
    Py_ssize_t capacity

cdef struct Extent:
    double least
    double most

cdef void plan_propagators(
    Propagators* propagators, const Tables* tables, Extent cells, Extent spans, double luck
) noexcept nogil
cdef double building_cost(
    const Propagators* propagators, const Tables* tables, double n_cells
) noexcept nogil
cdef int build_propagators(
    Propagators* propagators, const Tables* tables, const Stencil* kernel, double events
) except -1 nogil
cdef void blend_at(
    Blend* blend, const Propagators* propagators, const Tables* tables, int branch, double span
) noexcept nogil


cdef inline double transition(const Blend* blend, int top_cell, int bottom_cell) noexcept nogil:
    """The weight of going down the branch from one rate to another."""
    cdef const float* entry = blend.source + bottom_cell * blend.stride + top_cell
    cdef double total = 0
    cdef int k
    for k in range(blend.n_terms):
        total += blend.weights[k] * entry[blend.shifts[k]]
    return max(total, 0.0)
