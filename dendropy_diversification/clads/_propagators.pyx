"""The branch equation solved once for all branches, as a table of matrices.

Where extinction nearly balances speciation, a fast lineage passes hundreds of hidden splits on one
branch, and stepping along each branch gets slow. But scaling all ages is the same as scaling all
rates. So on a grid of log(rate * age at the bottom), the matrix that carries D up a branch depends
only on its span, log(length / age at the bottom). One implicit integration gives every span.
"""

from libc.math cimport INFINITY, exp
from libc.string cimport memset

from dendropy_diversification.clads._grid_loops cimport (
    choose_avx2,
    cubic_weights,
    store_transposed,
    whole_blocks,
)
from dendropy_diversification.clads._implicit cimport (
    Implicit,
    implicit_memory,
    start_implicit,
    take_implicit_step,
)
from dendropy_diversification.clads._memory cimport aligned, claim

choose_avx2(True)

cdef enum:
    MOST_VALUES = 100000000  # 400 MB a thread


def allow_avx2(bint allowed):
    return choose_avx2(allowed)


cdef void plan_propagators(
    Propagators* propagators, const Tables* tables, Extent cells, Extent spans, double luck
) noexcept nogil:
    """Size the table for the branches' values of log(rate * age), and for their spans."""
    cdef double spacing = tables.grid.spacing
    propagators.low = cells.least - luck * spacing
    propagators.size = whole_blocks((cells.most - cells.least) / spacing + 2)
    propagators.step = tables.grid.propagator_step
    propagators.first = min(spans.least, -3 - propagators.low - propagators.size * spacing)
    propagators.first -= 2 * propagators.step
    propagators.n_matrices = <int> ((spans.most - propagators.first) / propagators.step) + 4


cdef double building_cost(
    const Propagators* propagators, const Tables* tables, double n_cells
) noexcept nogil:
    """Roughly, in steps along a branch whose window has `n_cells`."""
    cdef double n_values = <double> propagators.size * propagators.size
    n_values *= <double> propagators.n_matrices * tables.n_fractions
    if n_values > MOST_VALUES:
        return INFINITY
    return n_values / n_cells * 0.75


cdef int build_propagators(
    Propagators* propagators, const Tables* tables, const Stencil* kernel, double events
) except -1 nogil:
    cdef int size = propagators.size
    cdef Py_ssize_t area = size * size
    cdef Py_ssize_t n_doubles = area * propagators.n_matrices * tables.n_fractions // 2
    cdef float* out
    cdef double elapsed, length
    cdef Implicit system
    cdef int table, index, k
    system.tables, system.kernel, system.events = tables, kernel, events
    system.low, system.size, system.n_columns, system.branch = propagators.low, size, size, -1
    claim(&propagators.memory, &propagators.capacity, n_doubles + implicit_memory(&system) + 7)
    out = propagators.matrices = <float*> aligned(propagators.memory)
    start_implicit(&system, aligned(propagators.memory) + n_doubles)
    for table in range(tables.n_fractions):
        system.table, elapsed = table, 0
        memset(system.solution, 0, area * sizeof(double))
        for k in range(size):
            system.solution[k * size + k] = 1
        for index in range(propagators.n_matrices):
            length = exp(propagators.first + index * propagators.step) - elapsed
            take_implicit_step(&system, 1 + elapsed, length)
            store_transposed(out, system.solution, size)
            out += area
            elapsed += length
    return 0


cdef void blend_at(
    Blend* blend, const Propagators* propagators, const Tables* tables, int branch, double span
) noexcept nogil:
    cdef Py_ssize_t area = propagators.size * propagators.size
    cdef double[4] cubic
    cdef double share
    cdef int k, j
    blend.source = matrices_of(propagators, tables, branch)
    blend.source += matrix_before(propagators, span, &share)
    cubic_weights(share, cubic)
    blend.n_terms, blend.stride = 4 * tables.n_mixed, propagators.size
    for k in range(tables.n_mixed):
        for j in range(4):
            blend.shifts[4 * k + j] = (k * propagators.n_matrices + j) * area
            blend.weights[4 * k + j] = tables.table_weights[4 * branch + k] * cubic[j]
