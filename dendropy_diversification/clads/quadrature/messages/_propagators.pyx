"""The branch equation solved once for all branches, as a table of matrices.

Where extinction nearly balances speciation, a fast lineage passes hundreds of hidden splits on one
branch, and stepping along each branch gets slow. But scaling all ages is the same as scaling all
rates. So on a grid of log(rate * age at the bottom), the matrix that carries D up a branch depends
only on its span, log(length / age at the bottom). One implicit integration gives every span.
"""

from libc.math cimport INFINITY, exp
from libc.string cimport memmove, memset

from dendropy_diversification._native._memory cimport aligned, claim
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    apply_stencil,
    cubic_weights,
    whole_blocks,
)
from dendropy_diversification.clads.quadrature.messages._implicit cimport (
    Implicit,
    implicit_memory,
    start_implicit,
    take_implicit_step,
)

cdef enum:
    MOST_VALUES = 100000000  # 400 MB a thread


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


cdef void take_in_cells(Implicit* system, double* memory, int size) noexcept nogil:
    """Extend the solution down to `size` cells, of which the new ones have yet to change."""
    cdef int row, old_size = system.size
    cdef int n_new = size - old_size
    for row in range(old_size - 1, -1, -1):
        memmove(
            memory + (row + n_new) * size + n_new, memory + row * old_size,
            old_size * sizeof(double),
        )
        memset(memory + (row + n_new) * size, 0, n_new * sizeof(double))
    memset(memory, 0, n_new * size * sizeof(double))
    for row in range(n_new):
        memory[row * (size + 1)] = 1
    system.low -= n_new * system.spacing
    system.size = system.n_columns = size
    start_implicit(system, memory)


cdef void store(float* out, int size, const Implicit* system) noexcept nogil:
    cdef int cell, n_idle = size - system.size
    if n_idle:
        memset(out, 0, size * size * sizeof(float))
    for cell in range(n_idle):
        out[cell * (size + 1)] = 1
    store_transposed(out + n_idle * (size + 1), size, system.solution, system.size)


cdef int build_propagators(
    Propagators* propagators, ByTable unsampled, const Stencil* kernel, double events
) except -1 nogil:
    """Cells too slow to have had an event yet stay out of the system, which saves a third."""
    cdef const Tables* tables = &unsampled.source.tables
    cdef int size = propagators.size
    cdef Py_ssize_t area = size * size
    cdef Py_ssize_t n_doubles = area * propagators.n_matrices * tables.n_fractions // 2
    cdef Py_ssize_t n_cherries = size * (propagators.n_matrices + 1)
    cdef double high = propagators.low + size * tables.grid.spacing
    # In log(rate * length), with room for the daughters of the slowest cell that counts.
    cdef double negligible = tables.grid.idle_below + min(kernel.shifts[0], 0) * tables.grid.spacing
    cdef double* memory
    cdef float* out
    cdef double span, elapsed, length
    cdef Implicit system
    cdef int table, index, n_active
    system.spacing, system.kernel, system.events = tables.grid.spacing, kernel, events
    system.size = system.n_columns = size
    claim(
        &propagators.memory, &propagators.capacity,
        n_doubles + n_cherries + implicit_memory(&system) + 7,
    )
    out = propagators.matrices = <float*> aligned(propagators.memory)
    propagators.cherries = aligned(propagators.memory) + n_doubles
    memory = propagators.cherries + n_cherries
    for table in range(tables.n_fractions):
        system.branch, system.low, system.size, elapsed = table, high, 0, 0
        for index in range(propagators.n_matrices):
            span = propagators.first + index * propagators.step
            n_active = whole_blocks(
                min(max(high + span - negligible, 0.0) / tables.grid.spacing, size - 1.0)
            )
            if n_active > system.size:
                take_in_cells(&system, memory, n_active)
            length = exp(span) - elapsed
            take_implicit_step(&system, unsampled, 1 + elapsed, length)
            store(out, size, &system)
            out += area
            elapsed += length
    return 0


cdef void carry_cherries(Propagators* propagators, ScaledTables source) noexcept nogil:
    """On this grid, every split into two tips has the same D. Carry it up by every matrix.

    A third of a tree's branches end in such a cherry. The tree must have one sampling fraction.
    """
    cdef int cell, index, size = propagators.size
    cdef double* below = below_cherries(propagators)
    cdef double s
    cdef Blend blend
    for cell in range(size):
        s = propagators.low + cell * source.tables.grid.spacing
        below[cell] = exp(s) * source.daughter_tip(0, s, 0) ** 2
    memset(&blend, 0, sizeof(Blend))
    blend.n_terms, blend.stride, blend.weights[0] = 4, size, 1
    for index in range(propagators.n_matrices):
        blend.source = propagators.matrices + <Py_ssize_t> index * size * size
        apply_blend(propagators.cherries + index * size, &blend, below, size)


cdef double cross_cherry(
    double* out, const Propagators* propagators, double span, int first_cell, int size
) noexcept nogil:
    """Fill D at the top of a cherry's branch, and return its sum."""
    cdef Py_ssize_t[4] shifts
    cdef double[4] cubic
    cdef double share, total = 0
    cdef Py_ssize_t first = matrix_before(propagators, span, &share) // propagators.size
    cdef Stencil rows = Stencil(propagators.cherries + first + first_cell, &shifts[0], &cubic[0], 4)
    cdef int k
    cubic_weights(share, cubic)
    for k in range(4):
        shifts[k] = k * propagators.size
    apply_stencil(out, &rows, size)
    for k in range(size):
        out[k] = max(out[k], 0.0)
        total += out[k]
    return total


cdef void blend_at(
    Blend* blend, const Propagators* propagators, const Tables* tables, int branch, double span,
    int first_cell,
) noexcept nogil:
    """A branch's own matrix, with its cells counted from the first of its window."""
    cdef Py_ssize_t area = propagators.size * propagators.size
    cdef double[4] cubic
    cdef double share
    cdef int k, j
    blend.source = matrices_of(propagators, tables, branch) + first_cell * (propagators.size + 1)
    blend.source += matrix_before(propagators, span, &share)
    cubic_weights(share, cubic)
    blend.n_terms, blend.stride = 4 * tables.n_mixed, propagators.size
    for k in range(tables.n_mixed):
        for j in range(4):
            blend.shifts[4 * k + j] = (k * propagators.n_matrices + j) * area
            blend.weights[4 * k + j] = tables.table_weights[4 * branch + k] * cubic[j]
