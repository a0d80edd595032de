"""The branch equation solved once for all branches, as a table of matrices.

Where extinction nearly balances speciation, a fast lineage passes hundreds of hidden splits on one
branch, and stepping along each branch gets slow. But scaling all ages is the same as scaling all
rates. So on a grid of log(rate * age at the bottom), the matrix that carries D up a branch depends
only on its span, log(length / age at the bottom). One implicit integration gives every span.
"""

from libc.math cimport INFINITY, exp, log
from libc.string cimport memcpy, memset

from dendropy_diversification.clads._grid_loops cimport (
    apply_stencil,
    choose_avx2,
    cubic_weights,
    whole_blocks,
)
from dendropy_diversification.clads._tables cimport HIDING, claim, one_table_value

choose_avx2(True)

cdef enum:
    N_STAGES = 5
    MOST_VALUES = 50000000  # 400 MB a thread

# Hairer and Wanner's L-stable, diagonally implicit Runge-Kutta scheme of order 4. The diagonal is
# 1/4 and the last stage is the result.
cdef double DIAGONAL = 0.25
cdef double[5] STAGE_TIMES = [0.25, 0.75, 0.55, 0.5, 1]
cdef double[5][4] BUTCHER = [
    [0, 0, 0, 0],
    [0.5, 0, 0, 0],
    [17.0 / 50, -1.0 / 25, 0, 0],
    [371.0 / 1360, -137.0 / 2720, 15.0 / 544, 0],
    [25.0 / 24, -49.0 / 48, 125.0 / 16, -85.0 / 12],
]
# Each stage's right-hand side as a mix of the step's start and the stages before it.
cdef double[5][5] MIX


cdef void mix_stages() noexcept:
    cdef int stage, earlier, k
    for stage in range(<int> N_STAGES):
        MIX[stage][0] = 1
        for earlier in range(stage):
            MIX[stage][earlier + 1] += BUTCHER[stage][earlier] / DIAGONAL
            for k in range(earlier + 1):
                MIX[stage][k] -= BUTCHER[stage][earlier] / DIAGONAL * MIX[earlier][k]


mix_stages()

cdef struct Banded:
    int size
    int below  # diagonals on each side of the main one
    int above
    double* matrix  # square, though only the band is used
    Py_ssize_t* row_shifts  # 0, size, 2 size and so on
    double* weights


def allow_avx2(bint allowed):
    return choose_avx2(allowed)


cdef void plan_propagators(
    Propagators* propagators, const Tables* tables, const double* log_ages, const double* spans,
    double luck,
) noexcept nogil:
    """Size the table for the least and greatest of the internal branches' log ages and spans."""
    cdef double spacing = tables.grid.spacing
    propagators.low = tables.grid.low + log_ages[0] - luck * spacing
    propagators.size = whole_blocks(tables.grid.size + (log_ages[1] - log_ages[0]) / spacing + 2)
    propagators.step = tables.grid.propagator_step
    propagators.first = min(spans[0], -3 - propagators.low - propagators.size * spacing)
    propagators.first -= 2 * propagators.step
    propagators.n_matrices = <int> ((spans[1] - propagators.first) / propagators.step) + 4


cdef double building_cost(const Propagators* propagators, const Tables* tables) noexcept nogil:
    """Roughly, in steps along a branch."""
    cdef double n_values = <double> propagators.size * propagators.size
    n_values *= <double> propagators.n_matrices * tables.n_fractions
    if n_values > MOST_VALUES:
        return INFINITY
    return n_values / tables.grid.size * 0.75


cdef void factorise(Banded* system) noexcept nogil:
    """LU in place. The matrix is diagonally dominant, or near the identity, so needs no pivots."""
    cdef int size = system.size
    cdef double* pivot
    cdef double* other
    cdef int row, later, column
    for row in range(size):
        pivot = system.matrix + row * size
        pivot[row] = 1 / pivot[row]
        for later in range(row + 1, min(row + system.below + 1, size)):
            other = system.matrix + later * size
            other[row] *= pivot[row]
            for column in range(row + 1, min(row + system.above + 1, size)):
                other[column] -= other[row] * pivot[column]


cdef void solve(const Banded* system, double* unknown) noexcept nogil:
    """Solve for every column of `unknown` at once, in place."""
    cdef int size = system.size
    cdef Stencil rows = Stencil(NULL, system.row_shifts, system.weights, 0)
    cdef const double* factors
    cdef int row, first, k
    for row in range(1, size):
        first = max(row - system.below, 0)
        factors = system.matrix + row * size
        for k in range(first, row):
            system.weights[k - first] = -factors[k]
        system.weights[row - first] = 1
        rows.source, rows.n_terms = unknown + first * size, row - first + 1
        apply_stencil(unknown + row * size, &rows, size)
    for row in range(size - 1, -1, -1):
        factors = system.matrix + row * size
        rows.source, rows.n_terms = unknown + row * size, min(system.above + 1, size - row)
        system.weights[0] = factors[row]
        for k in range(1, rows.n_terms):
            system.weights[k] = -factors[row + k] * factors[row]
        apply_stencil(unknown + row * size, &rows, size)


cdef void set_stage(
    Banded* system, const Propagators* propagators, const Tables* tables, int table,
    const Stencil* kernel, double events, double age, double length,
) noexcept nogil:
    """I - length * rate * (hiding * K - events), at `age` on a branch that starts at age 1."""
    cdef double u = length * exp(propagators.low)
    cdef double ratio = exp(tables.grid.spacing)
    cdef double s = propagators.low + log(age)
    cdef double hiding
    cdef double* entries
    cdef int row, column, k
    for row in range(system.size):
        entries = system.matrix + row * system.size
        for column in range(max(row - system.below, 0), min(row + system.above + 1, system.size)):
            entries[column] = 0
        entries[row] = 1 + u * events
        hiding = u * one_table_value(tables, HIDING, table, s + row * tables.grid.spacing)
        for k in range(kernel.n_terms):
            column = row + <int> kernel.shifts[k]
            if 0 <= column < system.size:
                entries[column] -= hiding * kernel.weights[k]
        u *= ratio


cdef void store(double* out, double* matrix, int size) noexcept nogil:
    """Transpose, so that the tops of one bottom cell lie together, and keep clear of denormals."""
    cdef int row, column
    for row in range(size * size):
        matrix[row] = 0 if -1e-60 < matrix[row] < 1e-60 else matrix[row]
    for column in range(size):
        for row in range(size):
            out[column * size + row] = matrix[row * size + column]


cdef int build_propagators(
    Propagators* propagators, const Tables* tables, const Stencil* kernel, double events
) except -1 nogil:
    cdef int size = propagators.size
    cdef Py_ssize_t area = size * size
    cdef Py_ssize_t n_values = area * propagators.n_matrices * tables.n_fractions
    cdef Py_ssize_t[5] stage_shifts
    cdef double* stages  # the step's start, then its stages
    cdef double* out
    cdef double elapsed, length
    cdef Banded system
    cdef Stencil mix
    cdef int table, index, stage, k
    claim(&propagators.memory, &propagators.capacity, n_values + (N_STAGES + 2) * area + 2 * size)
    out = propagators.matrices = propagators.memory
    stages = propagators.scratch = propagators.matrices + n_values
    system.size, system.matrix = size, stages + (N_STAGES + 1) * area
    system.below = max(<int> -kernel.shifts[0], 0)
    system.above = max(<int> kernel.shifts[kernel.n_terms - 1], 0)
    system.weights = system.matrix + area
    system.row_shifts = <Py_ssize_t*> (system.weights + size)
    for k in range(size):
        system.row_shifts[k] = k * size
    for stage in range(<int> N_STAGES):
        stage_shifts[stage] = stage * area

    for table in range(tables.n_fractions):
        memset(stages, 0, area * sizeof(double))
        for k in range(size):
            stages[k * size + k] = 1
        elapsed = 0
        for index in range(propagators.n_matrices):
            length = exp(propagators.first + index * propagators.step) - elapsed
            for stage in range(<int> N_STAGES):
                set_stage(
                    &system, propagators, tables, table, kernel, events,
                    1 + elapsed + STAGE_TIMES[stage] * length, DIAGONAL * length,
                )
                factorise(&system)
                mix = Stencil(stages, &stage_shifts[0], &MIX[stage][0], stage + 1)
                apply_stencil(stages + (stage + 1) * area, &mix, <int> area)
                solve(&system, stages + (stage + 1) * area)
            memcpy(stages, stages + N_STAGES * area, area * sizeof(double))
            store(out, stages, size)
            out += area
            elapsed += length
    return 0


cdef void blend_at(
    Blend* blend, const Propagators* propagators, const Tables* tables, int branch, double span
) noexcept nogil:
    cdef Py_ssize_t area = propagators.size * propagators.size
    cdef double position = max((span - propagators.first) / propagators.step, 1.0)
    cdef int index = min(<int> position, propagators.n_matrices - 3)
    cdef double[4] cubic
    cdef int k, j
    cubic_weights(position - index, cubic)
    blend.source = propagators.matrices + area * (
        tables.first_table[branch] * propagators.n_matrices + index - 1
    )
    blend.n_terms = 4 * tables.n_mixed
    for k in range(tables.n_mixed):
        for j in range(4):
            blend.shifts[4 * k + j] = (k * propagators.n_matrices + j) * area
            blend.weights[4 * k + j] = tables.table_weights[4 * branch + k] * cubic[j]


cdef void propagate(
    const Propagators* propagators, const Blend* blend, int first_cell, const double* bottom,
    double* top, int size,
) noexcept nogil:
    """Carry D up a branch whose grid of `size` cells starts at the table's `first_cell`."""
    cdef double* weights = propagators.scratch
    cdef Py_ssize_t* shifts = <Py_ssize_t*> (weights + 16 * size)
    cdef Stencil columns = Stencil(blend.source + first_cell, shifts, weights, 0)
    cdef int cell, k
    for k in range(blend.n_terms):
        for cell in range(size):
            if bottom[cell] > 0:
                shifts[columns.n_terms] = blend.shifts[k] + (first_cell + cell) * propagators.size
                weights[columns.n_terms] = blend.weights[k] * bottom[cell]
                columns.n_terms += 1
    apply_stencil(top, &columns, size)
    for cell in range(size):
        top[cell] = top[cell] if top[cell] > 1e-120 else 0
