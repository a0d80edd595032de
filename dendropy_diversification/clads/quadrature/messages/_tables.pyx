"""What a lineage leaves behind, as tables in s = log(rate * age).

With u = exp(s), c = 1 + epsilon and K the average over a daughter's rate, the chance S = 1 - E of
leaving a sample and the chance T of leaving exactly one obey

    dS/du = -c S + (K S) (2 - K S)        dT/du = -c T + 2 (K E) (K T)        S = T = f at u = 0.

K looks both ways in s, so each is found by iterating: freeze the last term, then integrate exactly
against its cubic interpolant. Each round follows one more hidden split, so near epsilon = 1
Newton's method finishes the work. Each of a few sampling fractions has a set of tables.
"""

cimport cython
from libc.math cimport INFINITY, ceil, exp, fabs, floor, log
from libc.stdlib cimport free
from libc.string cimport memset

from dendropy_diversification._native._memory cimport claim
from dendropy_diversification.clads.process._constant_rate cimport growth
from dendropy_diversification.clads.process._inheritance cimport jump_taps, mean_step, own_taps
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    BLOCK,
    Stencil,
    apply_stencil,
    cubic_weights,
    factorise,
    phi_functions,
    solve_banded,
    whole_blocks,
)

cdef enum:
    # Newton's method takes over once the rounds have cost about as much as it does.
    FEW_ROUNDS = 300
    ROUNDS_PER_BAND = 12
    MOST_NEWTON_STEPS = 60


cdef extern from "table_loops.h" nogil:
    ctypedef struct Solver:
        int size, margin
        double tolerance, change
        Stencil kernel
        double* decay
        double* quadrature
        double* unknown
        double* smooth
        double* source
        double* gain

    void integrate_once(Solver* solver, const double* hiding)


cdef void weigh_intervals(Solver* solver, const Tables* tables, double events) noexcept nogil:
    cdef double ratio = exp(tables.step)
    cdef double[4] nodes = [-1 / ratio, 0, 1, 1 + ratio]  # in units of the interval's own length
    cdef double[4][4] cubic
    cdef double[5] phi
    cdef double a, b, c, scale
    cdef double length = exp(tables.grid.table_low) * (ratio - 1)
    cdef int i, j
    for j in range(4):
        a, b, c = nodes[(j + 1) % 4], nodes[(j + 2) % 4], nodes[(j + 3) % 4]
        scale = 1 / ((nodes[j] - a) * (nodes[j] - b) * (nodes[j] - c))
        # The Lagrange polynomial's coefficient of t^k, times k!.
        cubic[j][0], cubic[j][1] = -a * b * c * scale, (a * b + a * c + b * c) * scale
        cubic[j][2], cubic[j][3] = -2 * (a + b + c) * scale, 6 * scale
    for i in range(solver.size):
        phi_functions(events * length, phi)
        solver.decay[i] = phi[0]
        for j in range(4):
            solver.quadrature[j * solver.size + i] = length * (
                cubic[j][0] * phi[1] + cubic[j][1] * phi[2]
                + cubic[j][2] * phi[3] + cubic[j][3] * phi[4]
            )
        length *= ratio


cdef inline int half_band(const Solver* solver) noexcept nogil:
    """How far from its own point a row of Newton's matrix reaches."""
    cdef const Stencil* kernel = &solver.kernel
    return <int> max(-kernel.shifts[0], kernel.shifts[kernel.n_terms - 1]) + 2


cdef double take_newton_step(Solver* solver, const double* hiding, double* memory) noexcept nogil:
    """Correct `unknown`, and return the most that a value moved, relative to its size."""
    cdef int size = solver.size, band = half_band(solver)
    cdef int stride = 2 * band + BLOCK
    cdef double* matrix = memory + band
    cdef double* step = solver.gain
    cdef double* unknown = solver.unknown
    cdef double* entries
    cdef double weight, smooth, most = 0, faint = 1e-3 * solver.tolerance * unknown[0]
    cdef int row, j, k, point
    # Entries that fall outside the matrix are set too, but never reach the solution.
    memset(memory, 0, <Py_ssize_t> size * (stride + 1) * sizeof(double))
    matrix[0], step[0] = 1, 0
    for row in range(1, size):
        entries = matrix + <Py_ssize_t> row * stride
        entries[row - 1], entries[row] = -solver.decay[row - 1], 1
        step[row] = solver.decay[row - 1] * unknown[row - 1] - unknown[row]
        for j in range(4):
            point = min(max(row - 2 + j, 0), size - 1)
            weight, smooth = solver.quadrature[j * size + row - 1], solver.smooth[point]
            step[row] += weight * smooth * (hiding[point] if hiding else 2 - smooth)
            weight *= hiding[point] if hiding else 2 - 2 * smooth
            for k in range(solver.kernel.n_terms):
                entries[point + solver.kernel.shifts[k]] -= weight * solver.kernel.weights[k]
    factorise(matrix, size, stride, band, band)
    solve_banded(matrix, size, stride, band, band, step)
    for row in range(1, size):
        unknown[row] = max(unknown[row] + step[row], 0.0)
        most = max(most, fabs(step[row]) / (unknown[row] + faint))
    return most


cdef int solve_by_newton(Solver* solver, Tables* tables, const double* hiding) except -1 nogil:
    cdef Py_ssize_t row_length = 2 * half_band(solver) + BLOCK + 1
    cdef int i, _
    claim(&tables.newton_memory, &tables.newton_capacity, solver.size * row_length)
    if not hiding:  # from above, the steps reach the greatest solution and never pass it
        for i in range(1, solver.size):
            solver.unknown[i] = 1
    for _ in range(<int> MOST_NEWTON_STEPS):
        apply_stencil(solver.smooth, &solver.kernel, solver.size)
        if take_newton_step(solver, hiding, tables.newton_memory) <= solver.tolerance:
            break
    return 0


cdef int iterate(
    Solver* solver, Tables* tables, const double* hiding, double below, double above
) except -1 nogil:
    """Solve for T given `hiding`, or for S if that is NULL, from the guess in `unknown`."""
    cdef double band = half_band(solver)
    cdef int most_rounds = <int> (FEW_ROUNDS + ROUNDS_PER_BAND * band**2 / solver.kernel.n_terms)
    cdef bint settled = False
    cdef int i, n_rounds = 0
    for i in range(solver.margin):
        solver.unknown[-1 - i], solver.unknown[solver.size + i] = below, above
    solver.unknown[0] = below
    while True:
        if n_rounds == most_rounds and not settled:
            solve_by_newton(solver, tables, hiding)
        apply_stencil(solver.smooth, &solver.kernel, solver.size)
        if settled or n_rounds > most_rounds:
            return 0
        integrate_once(solver, hiding)
        # Slow convergence shows as many rounds, and then small changes add up.
        n_rounds += 1
        settled = solver.change <= 4 * solver.tolerance / n_rounds


cdef int solve_fraction(Solver* solver, Tables* tables, int table, double epsilon) except -1 nogil:
    cdef double f = tables.fractions[table]
    cdef int size = solver.size
    cdef double* values = tables.values + <Py_ssize_t> table * N_QUANTITIES * size
    cdef double u, g
    cdef int i
    if table == 0:  # later fractions start from the one before, which is closer
        for i in range(size):
            u = exp(tables.grid.table_low + i * tables.step)
            g = growth(u, epsilon)
            solver.unknown[i] = max(f * (1 + (1 - epsilon) * g) / (1 + f * g), 0.0)
    else:
        for i in range(size):
            solver.unknown[i] = values[(DAUGHTER_SAMPLED - N_QUANTITIES) * size + i]
    iterate(solver, tables, NULL, f, max(1 - epsilon, 0.0))
    for i in range(size):
        values[DAUGHTER_SAMPLED * size + i] = solver.smooth[i]
        values[HIDING * size + i] = 2 * max(1 - solver.smooth[i], 0.0) if epsilon or f < 1 else 0
        solver.unknown[i] = values[(TIP - N_QUANTITIES) * size + i] if table else 0
    iterate(solver, tables, values + HIDING * size, 1, 0)
    for i in range(size):
        values[TIP * size + i] = solver.unknown[i]
        values[DAUGHTER_TIP * size + i] = solver.smooth[i]
    return 0


cdef void transpose(Tables* tables, int table, int quantity) noexcept nogil:
    """Put points one cell apart side by side, padded at each end."""
    cdef const double* values = values_of(tables, <Quantity> quantity, table)
    cdef double* out = tables.transposed
    cdef int stride = tables.grid.subdivisions
    cdef int row, column, point
    out += (table * N_TRANSPOSED + quantity) * transposed_size(tables)
    for row in range(stride + 3):
        for column in range(tables.row_length):
            point = (column - tables.padding) * stride + row - 1
            out[row * tables.row_length + column] = values[min(max(point, 0), tables.n_points - 1)]


cdef int solve_tables(
    Tables* tables, const Grid* grid, const Process* process, double crown_age
) except -1 nogil:
    cdef int stride = grid.subdivisions
    cdef int n_taps = 2 * grid.reach + 1
    cdef int centre = <int> floor(mean_step(process) / grid.spacing + 0.5)
    cdef int overhang = grid.reach + <int> fabs(centre)
    cdef double high = grid.low + (grid.size + overhang + 1) * grid.spacing + log(crown_age)
    cdef Solver solver
    cdef Stencil jumps
    cdef double* taps
    cdef Py_ssize_t* shifts
    cdef Py_ssize_t n_values, n_transposed
    cdef int size, first, k, table

    tables.grid, tables.step = grid[0], grid.spacing / stride
    tables.per_step, tables.per_cell = 1 / tables.step, 1 / grid.spacing
    size = whole_blocks(ceil((max(high, grid.table_low + 1) - grid.table_low) / tables.step))
    tables.n_points = solver.size = size
    tables.padding = max(grid.size, whole_blocks(n_taps))
    tables.row_length = 2 * tables.padding + size // stride + 1
    solver.margin, solver.tolerance = overhang * stride, grid.table_tolerance
    n_values = <Py_ssize_t> tables.n_fractions * N_QUANTITIES * size
    n_transposed = tables.n_fractions * N_TRANSPOSED * transposed_size(tables)
    claim(
        &tables.memory, &tables.capacity,
        n_values + n_transposed + 9 * size + 2 * solver.margin + 3 + 3 * n_taps,
    )
    tables.values = tables.memory
    tables.transposed = tables.values + n_values
    solver.decay = tables.transposed + n_transposed
    solver.quadrature = solver.decay + size
    solver.smooth = solver.quadrature + 4 * size
    solver.gain = solver.smooth + size
    solver.source = solver.gain + size + 1
    solver.unknown = solver.source + size + 2 + solver.margin
    taps = solver.unknown + size + solver.margin
    shifts = <Py_ssize_t*> (taps + n_taps)

    first = own_taps(process, grid.spacing, grid.reach, taps)
    for k in range(n_taps):
        shifts[k] = (first + k) * stride
    solver.kernel = Stencil(solver.unknown, shifts, taps, n_taps)
    jumps = Stencil(solver.unknown, shifts, taps + 2 * n_taps, n_taps)
    if process.jump_chance > 0:
        jump_taps(process, first, grid.spacing, grid.reach, taps + 2 * n_taps)
    weigh_intervals(&solver, tables, 1 + process.epsilon)
    for table in range(tables.n_fractions):
        solve_fraction(&solver, tables, table, process.epsilon)
        if process.jump_chance > 0:
            apply_stencil(values_of(tables, JUMPING_TIP, table), &jumps, size)
        for k in range(<int> N_TRANSPOSED):
            transpose(tables, table, k)
    return 0


cdef inline double interpolate(
    const Tables* tables, Quantity quantity, int table, const double* weights, int n_mixed, double s
) noexcept nogil:
    cdef double position = min(
        max((s - tables.grid.table_low) * tables.per_step, 1.0), tables.n_points - 3.0
    )
    cdef int point = <int> position
    cdef const double* values = values_of(tables, quantity, table) + point - 1
    cdef double[4] cubic
    cdef double total = 0
    cdef int k
    cubic_weights(position - point, cubic)
    for k in range(n_mixed):
        total += weights[k] * (
            (cubic[0] * values[0] + cubic[1] * values[1])
            + (cubic[2] * values[2] + cubic[3] * values[3])
        )
        values += N_QUANTITIES * tables.n_points
    return max(total, 0.0)


cdef double table_value(
    const Tables* tables, Quantity quantity, int branch, double s
) noexcept nogil:
    return interpolate(
        tables, quantity, tables.first_table[branch], tables.table_weights + 4 * branch,
        tables.n_mixed, s,
    )


cdef Extent table_extent(
    const Tables* tables, Quantity quantity, double least_s, double most_s
) noexcept nogil:
    """Over all fractions, and the points that a value between those of s is interpolated from."""
    cdef double last_point = tables.n_points - 1
    cdef double first = (least_s - tables.grid.table_low) * tables.per_step - 1
    cdef double last = (most_s - tables.grid.table_low) * tables.per_step + 2
    cdef Extent extent = Extent(INFINITY, -INFINITY)
    cdef const double* values
    cdef int table, point
    first, last = min(max(first, 0.0), last_point - 3), min(max(last, 3.0), last_point)
    for table in range(tables.n_fractions):
        values = values_of(tables, quantity, table)
        for point in range(<int> first, <int> last + 1):
            extent = Extent(min(extent.least, values[point]), max(extent.most, values[point]))
    return extent


cdef void table_across(
    const Tables* tables, Quantity quantity, int branch, double s, double* out, int size
) noexcept nogil:
    """The values at s, s + spacing, and so on. Far in a tail they may be just below 0."""
    cdef Py_ssize_t per_table = N_TRANSPOSED * transposed_size(tables)
    cdef Py_ssize_t[16] shifts
    cdef double[16] weights
    cdef double[4] cubic
    cdef double share
    cdef const double* first_row = row_before(tables, quantity, branch, s, &share)
    cdef Stencil stencil = Stencil(first_row, &shifts[0], &weights[0], 4 * tables.n_mixed)
    cdef int k, j
    cubic_weights(share, cubic)
    for k in range(tables.n_mixed):
        for j in range(4):
            shifts[4 * k + j] = k * per_table + j * tables.row_length
            weights[4 * k + j] = tables.table_weights[4 * branch + k] * cubic[j]
    apply_stencil(out, &stencil, size)


@cython.final
cdef class ScaledTables(Unsampled):
    """The source of E, and of T for terminal branches, wherever they depend on rate * age alone.

    `mixture` gives the tabulated fractions, and each branch's first table and four weights.
    """

    def __init__(self, mixture):
        cdef const double[::1] fractions = mixture.fractions
        cdef const int[::1] first_table = mixture.first_table
        cdef const double[:, ::1] weights = mixture.weights
        self.mixture = mixture
        self.tables.n_fractions, self.tables.fractions = len(fractions), &fractions[0]
        self.tables.first_table, self.tables.table_weights = &first_table[0], &weights[0, 0]
        self.tables.n_mixed = mixture.n_mixed

    def __dealloc__(self):
        free(self.tables.memory)
        free(self.tables.newton_memory)

    cdef int solve(
        self, const Grid* grid, const Process* process, double crown_age
    ) except -1 nogil:
        return solve_tables(&self.tables, grid, process, crown_age)

    cdef double of_daughter(self, int branch, double rate, double age) noexcept nogil:
        return 0.5 * table_value(&self.tables, HIDING, branch, log(rate * age))

    cdef Extent bounds(self, double least_u, double most_u) noexcept nogil:
        cdef Extent hiding = table_extent(&self.tables, HIDING, log(least_u), log(most_u))
        return Extent(0.5 * hiding.least, 0.5 * hiding.most)

    cdef double daughter_sampled(self, int branch, double x, double log_age) noexcept nogil:
        return table_value(&self.tables, DAUGHTER_SAMPLED, branch, x + log_age)

    cdef void hiding_across(
        self, int branch, double low, double spacing, double log_age, double* out, int size
    ) noexcept nogil:
        """Only for the grid that was solved for, or a window of it."""
        table_across(&self.tables, HIDING, branch, low + log_age, out, size)

    cdef double daughter_tip(self, int branch, double x, double log_age) noexcept nogil:
        """K T / f: the message of a terminal branch."""
        return table_value(&self.tables, DAUGHTER_TIP, branch, x + log_age)

    cdef double value(self, Quantity quantity, int branch, double s) noexcept nogil:
        return table_value(&self.tables, quantity, branch, s)

    cdef void daughter_tip_across(
        self, int branch, double low, double log_age, double* out, int size
    ) noexcept nogil:
        table_across(&self.tables, DAUGHTER_TIP, branch, low + log_age, out, size)


@cython.final
cdef class ByTable(Unsampled):
    """The same E with a table's index in place of a branch, for work that branches share."""

    def __init__(self, ScaledTables source):
        self.source = source

    cdef double of_daughter(self, int table, double rate, double age) noexcept nogil:
        cdef double whole = 1
        return 0.5 * interpolate(&self.source.tables, HIDING, table, &whole, 1, log(rate * age))

    cdef void hiding_across(
        self, int table, double low, double spacing, double log_age, double* out, int size
    ) noexcept nogil:
        cdef double whole = 1
        cdef int cell
        for cell in range(size):
            out[cell] = interpolate(
                &self.source.tables, HIDING, table, &whole, 1, low + log_age + cell * spacing
            )
