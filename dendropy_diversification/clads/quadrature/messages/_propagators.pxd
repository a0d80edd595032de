from dendropy_diversification.clads.process._unsampled cimport Extent
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport Stencil
from dendropy_diversification.clads.quadrature.messages._tables cimport (
    ByTable,
    ScaledTables,
    Tables,
)


cdef extern from "blend_loops.h" nogil:
    ctypedef struct Blend:
        const float* source
        Py_ssize_t shifts[16]
        double weights[16]
        int n_terms
        int stride

    void apply_blend(double* out, const Blend* blend, const double* amounts, int size)
    void store_transposed(float* out, int stride, double* matrix, int size)


cdef struct Propagators:
    double low  # the first cell's log(rate * age at the branch's bottom)
    int size  # cells
    double first  # the first matrix's log(length / age at the bottom)
    double step
    int n_matrices  # for each tabulated fraction
    float* matrices
    double* cherries  # by matrix and cell: see `carry_cherries`
    double* memory
    Py_ssize_t capacity

cdef void plan_propagators(
    Propagators* propagators, const Tables* tables, Extent cells, Extent spans, double luck
) noexcept nogil
cdef double building_cost(
    const Propagators* propagators, const Tables* tables, double n_cells
) noexcept nogil
cdef int build_propagators(
    Propagators* propagators, ByTable unsampled, const Stencil* kernel, double events
) except -1 nogil
cdef void blend_at(
    Blend* blend, const Propagators* propagators, const Tables* tables, int branch, double span,
    int first_cell,
) noexcept nogil
cdef void carry_cherries(Propagators* propagators, ScaledTables source) noexcept nogil
cdef double cross_cherry(
    double* out, const Propagators* propagators, double span, int first_cell, int size
) noexcept nogil


cdef inline double* below_cherries(const Propagators* propagators) noexcept nogil:
    """D at the bottom of a cherry's branch, across the whole grid."""
    return propagators.cherries + propagators.size * propagators.n_matrices


cdef inline const float* matrices_of(
    const Propagators* propagators, const Tables* tables, int branch
) noexcept nogil:
    """Those of the first fraction that the branch's own are mixed from."""
    cdef Py_ssize_t area = propagators.size * propagators.size
    return propagators.matrices + area * tables.first_table[branch] * propagators.n_matrices


cdef inline Py_ssize_t matrix_before(
    const Propagators* propagators, double span, double* share
) noexcept nogil:
    """Where the four nearest matrices start, and how far `span` is from the second to the third."""
    cdef double position = max((span - propagators.first) / propagators.step, 1.0)
    cdef int index = min(<int> position, propagators.n_matrices - 3)
    share[0] = position - index
    return <Py_ssize_t> (index - 1) * propagators.size * propagators.size


cdef inline double transition(const Blend* blend, int top_cell, int bottom_cell) noexcept nogil:
    """The weight of going down the branch from one rate to another."""
    cdef const float* entry = blend.source + bottom_cell * blend.stride + top_cell
    cdef double total = 0
    cdef int k
    for k in range(blend.n_terms):
        total += blend.weights[k] * entry[blend.shifts[k]]
    return max(total, 0.0)
