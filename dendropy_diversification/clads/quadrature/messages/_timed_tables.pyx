"""The chance E of leaving no sample, as a table in log rate and age.

Constant extinction and fossils give time a scale of its own, so E no longer depends on rate * age
alone. It is solved from the present back to the crown, on a grid that reaches past every branch's
window and is level beyond. K is applied only when E is read, and so is exact at any log rate.
"""

cimport cython
from libc.math cimport NAN, ceil, exp, floor, log
from libc.stdlib cimport free

from dendropy_diversification._native._memory cimport claim
from dendropy_diversification.clads.process._clock cimport piece_of
from dendropy_diversification.clads.process._inheritance cimport aim_taps, own_taps, tap_margin
from dendropy_diversification.clads.process._unsampled cimport Extent
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    BLOCK,
    Stencil,
    apply_stencil,
    whole_blocks,
)
from dendropy_diversification.clads.quadrature.messages._rosenbrock cimport (
    level_margins,
    next_length,
    rosenbrock_memory,
    start_rosenbrock,
    step_sampled,
)

cdef enum:
    N_POWERS = 4
    N_POINTS = 8  # that E itself is interpolated from, between the table's log rates
    MOST_TRIALS = 20000
    MOST_VALUES = 50000000  # 400 MB a thread

# The error that a step sees is of a scheme one order lower, and so far above its own.
cdef double SLACK = 30
cdef double LOOSEST = 0.003  # keeps the fastest rates from settling on the wrong root


@cython.final
cdef class TimedTables(Unsampled):
    """The source of E under a `Clock`, whose warped ages it takes. For `mixture`, see `_tables`."""

    def __init__(self, mixture, Clock clock):
        self.clock, self.fractions, self.n_mixed = clock, mixture.fractions, mixture.n_mixed
        self.first_table, self.table_weights = mixture.first_table, mixture.weights

    def __dealloc__(self):
        free(self.memory)
        free(self.step_ages)
        free(self.rows)

    cdef int lay_out(self, const Grid* grid) except -1 nogil:
        cdef int j, first, n_taps = 2 * grid.reach + 1
        cdef int n_below = <int> ceil(grid.table_below / grid.spacing)
        cdef Py_ssize_t per_state
        cdef double* weights
        cdef Py_ssize_t* shifts
        cdef double ratio
        self.spacing, self.reach, self.aimed_at = grid.spacing, grid.reach, NAN
        self.low = grid.low - n_below * grid.spacing
        self.size = self.solver.size = whole_blocks(
            n_below + grid.size + 1 + grid.table_above / grid.spacing
        )
        self.margin = self.solver.margin = n_taps + 2 * BLOCK + tap_margin(
            self.process, grid.spacing, 0
        )
        self.row_length = self.size + 2 * self.margin
        per_state = self.fractions.shape[0] * self.row_length
        claim(
            &self.memory, &self.capacity,
            2 * per_state + self.row_length + 4 * n_taps + rosenbrock_memory(&self.solver),
        )
        self.sampled = self.memory + self.margin
        self.trial = self.sampled + per_state
        self.at_age = self.memory + 2 * per_state
        self.taps = self.at_age + self.row_length
        weights = self.taps + n_taps
        shifts = <Py_ssize_t*> (weights + n_taps)
        self.tap_shifts = <Py_ssize_t*> (weights + 2 * n_taps)
        first = own_taps(self.process, grid.spacing, grid.reach, weights)
        for j in range(n_taps):
            shifts[j], self.tap_shifts[j] = first + j, j
        self.solver.kernel = Stencil(NULL, shifts, weights, n_taps)
        self.solver.events, self.solver.mu = 1 + self.process.epsilon, self.clock.mu
        self.solver.faint = 1e-3 * grid.table_tolerance
        start_rosenbrock(&self.solver, weights + 3 * n_taps)
        for j in range(self.size):
            self.solver.rate[j] = exp(self.low + j * grid.spacing)
            ratio = self.solver.rate[j] * exp(-grid.fast_beyond)
            self.solver.tolerance[j] = min(
                SLACK * grid.table_tolerance * (1 + ratio * ratio), LOOSEST
            )
        return 0

    cdef int solve(self, const Grid* grid, const Process* process) except -1 nogil:
        """Return 0 if the steps ran out, which only parameters far from any tree's can cause."""
        cdef Py_ssize_t per_step, j
        cdef double age = 0, length, wanted, error
        cdef bint ends_piece
        cdef int _, piece = 0
        self.process, self.n_steps = process, 0
        self.lay_out(grid)
        per_step = N_POWERS * self.fractions.shape[0] * self.row_length
        for j in range(self.fractions.shape[0] * self.row_length):
            self.sampled[j - self.margin] = self.fractions[j // self.row_length]
        wanted = 0.2 / (self.solver.events * self.clock.pace[0] * self.solver.rate[self.size - 1])
        for _ in range(<int> MOST_TRIALS):
            if (self.n_steps + 1) * per_step > MOST_VALUES:
                break
            claim(&self.rows, &self.rows_capacity, (self.n_steps + 1) * per_step)
            claim(&self.step_ages, &self.ages_capacity, self.n_steps + 2)
            ends_piece = 1.1 * wanted >= self.clock.age[piece + 1] - age
            length = self.clock.age[piece + 1] - age if ends_piece else wanted
            error = self.try_step(piece, age, length)
            if error <= 1:
                self.step_ages[self.n_steps] = age
                age = self.clock.age[piece + 1] if ends_piece else age + length
                self.n_steps += 1
                self.step_ages[self.n_steps] = age
                self.sampled, self.trial = self.trial, self.sampled
                piece += ends_piece
                if piece == self.clock.n_pieces:
                    return 1
                if ends_piece and length < wanted:
                    continue
            wanted = next_length(length, error)
        return 0

    cdef double try_step(self, int piece, double age, double length) noexcept nogil:
        """Fill `trial` and the next step's rows, and return the error over its tolerance."""
        cdef int _, table, n_tables = <int> self.fractions.shape[0]
        cdef Py_ssize_t row = self.row_length
        cdef double* cubic = self.rows + self.margin + N_POWERS * row * n_tables * self.n_steps
        cdef double error = 0
        self.solver.slope = self.clock.slope[piece]
        self.solver.fossil_rate = self.clock.fossil_rate[piece]
        self.solver.pace = self.clock.pace[piece] * exp(
            self.solver.slope * (age - self.clock.age[piece])
        )
        for table in range(n_tables):
            error = max(error, step_sampled(
                &self.solver, self.sampled + table * row, length, self.trial + table * row, cubic
            ))
            for _ in range(<int> N_POWERS):
                level_margins(&self.solver, cubic)
                cubic += row
        return error

    cdef void aim(self, double x) noexcept nogil:
        """Fill `taps` with K from x, as weights that sum to 1."""
        cdef int k, n_taps = 2 * self.reach + 1
        cdef double total = 0
        if x == self.aimed_at:
            return
        self.aimed_at = x
        x = min(max(x, self.low - self.reach * self.spacing), self.low + self.size * self.spacing)
        self.first_tap = aim_taps(self.process, x, self.low, self.spacing, self.reach, self.taps)
        for k in range(n_taps):
            total += self.taps[k]
        total = 1 / total
        for k in range(n_taps):
            self.taps[k] *= total

    cdef void read(self, int branch, double warped, int first, int size) noexcept nogil:
        """Fill `at_age` with E in at least `size` cells from `first`."""
        cdef double age = self.clock.unwarp(warped)
        cdef int k, step = piece_of(self.step_ages, self.n_steps, age)
        cdef double start = self.step_ages[step]
        cdef double share = min((age - start) / (self.step_ages[step + 1] - start), 1.0)
        cdef Py_ssize_t table = step * self.fractions.shape[0] + self.first_table[branch]
        cdef Py_ssize_t[16] shifts
        cdef double[16] weights
        cdef Stencil stencil = Stencil(
            self.rows + N_POWERS * table * self.row_length + self.margin + first,
            &shifts[0], &weights[0], N_POWERS * self.n_mixed,
        )
        for k in range(stencil.n_terms):
            shifts[k] = k * self.row_length
            if k % N_POWERS:
                weights[k] = weights[k - 1] * share
            else:
                weights[k] = self.table_weights[branch, k // N_POWERS]
        apply_stencil(self.at_age, &stencil, whole_blocks(size - 1))

    cdef double of_daughter(self, int branch, double rate, double age) noexcept nogil:
        cdef int k, n_taps = 2 * self.reach + 1
        cdef double total = 0
        self.aim(log(rate))
        self.read(branch, age, self.first_tap, n_taps)
        for k in range(n_taps):
            total += self.taps[k] * self.at_age[k]
        return max(total, 0.0)

    cdef Extent bounds(self, double least_u, double most_u) noexcept nogil:
        """From below only, by E at both ends of each step, in all the cells that K can reach."""
        cdef int n_tables = <int> self.fractions.shape[0]
        cdef int step, table, cell, first, last, row = self.row_length
        cdef int reach = tap_margin(self.process, self.spacing, self.reach) - 2
        cdef double young, old = 0, least = 1, position
        cdef const double* at
        for step in range(self.n_steps):
            young, old = old, self.clock.warp(self.step_ages[step + 1])
            position = (log(least_u / old) - self.low) / self.spacing - reach
            first = <int> min(max(position, 0.0), <double> self.size)
            position = (log(most_u / young) - self.low) / self.spacing + reach
            last = <int> min(max(position, 0.0), self.size - 1.0)
            for table in range(n_tables):
                at = self.rows + self.margin + N_POWERS * row * (step * n_tables + table)
                for cell in range(first, last + 1):
                    position = at[row + cell] + at[2 * row + cell] + at[3 * row + cell]
                    least = min(least, at[cell] + min(position, 0.0))
        return Extent(max(least, 0.0), 1)

    cdef double daughter_sampled(self, int branch, double x, double log_age) noexcept nogil:
        """Only at the crown, where it keeps its relative accuracy."""
        cdef const double* row = self.sampled + self.first_table[branch] * self.row_length
        cdef double total = 0
        cdef int k, table
        self.aim(x)
        for table in range(self.n_mixed):
            for k in range(2 * self.reach + 1):
                total += self.table_weights[branch, table] * self.taps[k] * row[self.first_tap + k]
            row += self.row_length
        return total

    cdef void hiding_across(
        self, int branch, double low, double spacing, double log_age, double* out, int size
    ) noexcept nogil:
        """Only for a window of the grid that was solved for."""
        cdef Stencil kernel = Stencil(self.at_age, self.tap_shifts, self.taps, 2 * self.reach + 1)
        cdef int j
        self.aim(low)
        self.read(branch, exp(log_age), self.first_tap, size + 2 * self.reach)
        apply_stencil(out, &kernel, size)
        for j in range(size):
            out[j] *= 2

    cdef void unsampled_across(
        self, int branch, double low, double warped, double* out, int size
    ) noexcept nogil:
        """E itself across a window: what follows a fossil tip."""
        cdef double position = (low - self.low) / self.spacing
        cdef int j, k, first = <int> floor(position) - (N_POINTS // 2 - 1)
        cdef Py_ssize_t[N_POINTS] shifts
        cdef double[N_POINTS] weights
        cdef Stencil lagrange = Stencil(self.at_age, &shifts[0], &weights[0], N_POINTS)
        for k in range(<int> N_POINTS):
            shifts[k], weights[k] = k, 1
            for j in range(<int> N_POINTS):
                if j != k:
                    weights[k] *= (position - first - j) / (k - j)
        self.read(branch, warped, first, size + N_POINTS)
        apply_stencil(out, &lagrange, size)
        for j in range(size):
            out[j] = max(out[j], 0.0)
