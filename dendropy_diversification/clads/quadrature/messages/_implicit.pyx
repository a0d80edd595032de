"""Implicit steps of the branch equation, which keep up with any number of hidden splits."""

from libc.math cimport exp, log
from libc.string cimport memcpy, memset

from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    BLOCK,
    apply_stencil,
    factorise,
    solve_banded,
)

cdef enum:
    N_STAGES = 5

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


cdef inline int row_length(const Stencil* kernel) noexcept nogil:
    """Enough for the band, which holds the diagonal even where the kernel's drift passes it."""
    return <int> (max(-kernel.shifts[0], 0) + max(kernel.shifts[kernel.n_terms - 1], 0)) + 1 + BLOCK


cdef Py_ssize_t implicit_memory(const Implicit* system) noexcept nogil:
    cdef Py_ssize_t per_cell = (N_STAGES + 1) * system.n_columns + row_length(system.kernel) + 3
    return system.size * per_cell


cdef void start_implicit(Implicit* system, double* memory) noexcept nogil:
    """Lay out the memory. The caller then fills `solution`."""
    cdef int row, size = system.size
    system.solution = memory
    system.hiding = memory + <Py_ssize_t> (N_STAGES + 1) * size * system.n_columns
    system.weights = system.hiding + size
    system.row_shifts = <Py_ssize_t*> (system.weights + size)
    system.below = max(<int> -system.kernel.shifts[0], 0)
    system.above = max(<int> system.kernel.shifts[system.kernel.n_terms - 1], 0)
    system.matrix = system.weights + 2 * size + system.below
    system.stride = row_length(system.kernel) - 1
    for row in range(size):
        system.row_shifts[row] = row * system.n_columns


cdef void set_stage(
    Implicit* system, Unsampled unsampled, double age, double length
) noexcept nogil:
    """The matrix I - length * rate * (hiding * K - events), at `age`."""
    cdef double u = length * exp(system.low)
    cdef double ratio = exp(system.spacing)
    cdef const double* taps = system.kernel.weights
    cdef double hiding
    cdef double* entries
    cdef int row, k, first, size = system.size
    unsampled.hiding_across(
        system.branch, system.low, system.spacing, log(age), system.hiding, size
    )
    # Entries that fall outside the matrix are set too, but never reach the solution.
    memset(system.matrix - system.below, 0, size * (system.stride + 1) * sizeof(double))
    for row in range(size):
        entries = system.matrix + row * system.stride
        first, hiding = row + <int> system.kernel.shifts[0], u * max(system.hiding[row], 0.0)
        for k in range(system.kernel.n_terms):
            entries[first + k] = -hiding * taps[k]
        entries[row] += 1 + u * system.events
        u *= ratio


cdef void solve_many(const Implicit* system, double* unknown) noexcept nogil:
    """Solve for every column of `unknown` at once, in place."""
    cdef int size = system.size
    cdef int width = system.n_columns
    cdef Stencil rows = Stencil(NULL, system.row_shifts, system.weights, 0)
    cdef const double* factors
    cdef int row, first, k
    for row in range(1, size):
        first = max(row - system.below, 0)
        factors = system.matrix + row * system.stride
        for k in range(first, row):
            system.weights[k - first] = -factors[k]
        system.weights[row - first] = 1
        rows.source, rows.n_terms = unknown + first * width, row - first + 1
        apply_stencil(unknown + row * width, &rows, width)
    for row in range(size - 1, -1, -1):
        factors = system.matrix + row * system.stride
        rows.source, rows.n_terms = unknown + row * width, min(system.above + 1, size - row)
        system.weights[0] = factors[row]
        for k in range(1, rows.n_terms):
            system.weights[k] = -factors[row + k] * factors[row]
        apply_stencil(unknown + row * width, &rows, width)


cdef void take_implicit_step(
    Implicit* system, Unsampled unsampled, double age, double length
) noexcept nogil:
    """Carry `solution` from `age` to `age + length`."""
    cdef Py_ssize_t area = <Py_ssize_t> system.size * system.n_columns
    cdef double* result = system.solution
    cdef Py_ssize_t[5] stage_shifts
    cdef Stencil mix
    cdef int stage
    for stage in range(<int> N_STAGES):
        set_stage(system, unsampled, age + STAGE_TIMES[stage] * length, DIAGONAL * length)
        factorise(system.matrix, system.size, system.stride, system.below, system.above)
        stage_shifts[stage] = stage * area
        mix = Stencil(system.solution, &stage_shifts[0], &MIX[stage][0], stage + 1)
        result += area
        apply_stencil(result, &mix, <int> area)
        if system.n_columns == 1:
            solve_banded(
                system.matrix, system.size, system.stride, system.below, system.above, result
            )
        else:
            solve_many(system, result)
    memcpy(system.solution, result, area * sizeof(double))
