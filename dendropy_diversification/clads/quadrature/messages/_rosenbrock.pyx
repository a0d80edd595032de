"""Stiff steps of the equations for S = 1 - E in real time, and for D in warped time:

    dS/dt = c(t) rate [(K S)(2 - K S) - (1 + epsilon) S] + psi - (mu + psi) S,
    dD/dt = rate [2 (K E)(K D) - (1 + epsilon) D].

The scheme is Hairer and Wanner's RODAS: L-stable, of order 4, with one banded factorisation a step
and an estimate of its error. S is level beyond the ends of its grid, and D is 0.
"""

from libc.math cimport INFINITY, exp, fabs
from libc.string cimport memcpy, memset

from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    BLOCK,
    apply_stencil,
    factorise,
    solve_banded,
)

cdef enum:
    N_STAGES = 6

cdef double GAMMA = 0.25
cdef double[6] TIMES = [0, 0.386, 0.21, 0.63, 1, 1]
cdef double[6] OF_TIME = [0.25, -0.1043, 0.1035, -0.0362, 0, 0]
# Weights of the earlier stages: in the state at which a stage is found, and in its right side.
cdef double[6][5] IN_STATE = [
    [0, 0, 0, 0, 0],
    [1.544, 0, 0, 0, 0],
    [0.9466785280815826, 0.2557011698983284, 0, 0, 0],
    [3.314825187068521, 2.896124015972201, 0.9986419139977817, 0, 0],
    [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 0],
    [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1],
]
cdef double[6][5] IN_SIDE = [
    [0, 0, 0, 0, 0],
    [-5.6688, 0, 0, 0, 0],
    [-2.430093356833875, -0.2063599157091915, 0, 0, 0],
    [-0.1073529058151375, -9.594562251023355, -20.47028614809616, 0, 0],
    [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616, 0],
    [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054],
]
# The slope at the start, from values at the stages' times.
cdef double[5] SLOPE = [
    -9.939879924336, -12.99875248447, 19.82985369061, 3.393323065454, -0.2845443472582,
]
cdef double[5] MIDDLE = [  # and the value halfway
    0.04207935333028, 0.9260260178848, -0.3021202727351, 0.3459883436464, -0.01197344212641,
]
cdef double STRAY = 5e-4  # of K, which a narrow Jacobian may move to its outermost diagonals
cdef double FLOOR = 0.01  # of the greatest D: smaller values need no relative accuracy
# At the share t of a step, S is off the chord by t (1 - t) (first + t second).
cdef double[2][5] BENDS = [
    [10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823,
     1.025137723295662],
    [-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386,
     -6.594389125716872],
]


cdef double stage_time(int index) noexcept nogil:
    return TIMES[index]


cdef Py_ssize_t rosenbrock_memory(const Rosenbrock* solver) noexcept nogil:
    cdef Py_ssize_t per_cell = N_STAGES + N_TIMES + 8 + 2 * solver.margin + BLOCK
    return (solver.size + HALF_BAND) * per_cell


cdef void start_rosenbrock(Rosenbrock* solver, double* memory) noexcept nogil:
    cdef int k, shift, size = solver.size
    cdef double stray = 0
    solver.below = max(<int> -solver.kernel.shifts[0], 0)
    solver.above = max(<int> solver.kernel.shifts[solver.kernel.n_terms - 1], 0)
    solver.stride = solver.below + solver.above + BLOCK
    solver.rate, solver.tolerance = memory, memory + size
    solver.smooth, solver.drive = memory + 2 * size, memory + 3 * size
    solver.hiding = memory + 4 * size
    solver.stages = solver.hiding + N_TIMES * size
    solver.padded = solver.stages + N_STAGES * size + solver.margin
    solver.matrix = solver.padded + size + solver.margin + solver.below
    solver.kernel.source = solver.padded
    memset(solver.padded - solver.margin, 0, (size + 2 * solver.margin) * sizeof(double))
    memset(solver.narrow.taps, 0, BAND_ROW * sizeof(double))
    for k in range(solver.kernel.n_terms):
        shift = min(max(<int> solver.kernel.shifts[k], -HALF_BAND), <int> HALF_BAND)
        solver.narrow.taps[HALF_BAND + shift] += solver.kernel.weights[k]
        stray += solver.kernel.weights[k] * fabs(solver.kernel.shifts[k] - shift)
    solver.is_narrow = stray < STRAY
    solver.narrow.size, solver.narrow.events = size, solver.events
    solver.narrow.rate, solver.narrow.hiding = solver.rate, solver.hiding
    solver.narrow.factors = solver.matrix + HALF_BAND * BAND_ROW


cdef void set_matrix(Rosenbrock* solver, double pace, double diagonal, bint folds) noexcept nogil:
    """`diagonal` less the Jacobian. If it `folds`, taps beyond an end act on the cell there."""
    cdef int row, k, first, size = solver.size, n_taps = solver.kernel.n_terms
    cdef const double* taps = solver.kernel.weights
    cdef double rate, hiding
    cdef double* entries
    # Entries that fall outside the matrix may be set too, but never reach the solution.
    memset(solver.matrix - solver.below, 0, size * (solver.stride + 1) * sizeof(double))
    for row in range(size):
        entries, rate = solver.matrix + row * solver.stride, pace * solver.rate[row]
        first, hiding = row + <int> solver.kernel.shifts[0], rate * solver.hiding[row]
        if not folds or 0 <= first <= size - n_taps:
            for k in range(n_taps):
                entries[first + k] = -hiding * taps[k]
        else:
            for k in range(n_taps):
                entries[min(max(first + k, 0), size - 1)] -= hiding * taps[k]
        entries[row] += diagonal + rate * solver.events
    factorise(solver.matrix, size, solver.stride, solver.below, solver.above)


cdef inline void mix_rows(
    const Rosenbrock* solver, const double* rows, const double* weights, int n_rows, double* out
) noexcept nogil:
    cdef Py_ssize_t[N_STAGES] shifts
    cdef Stencil mix = Stencil(rows, &shifts[0], weights, n_rows)
    cdef int k
    for k in range(n_rows):
        shifts[k] = k * solver.size
    apply_stencil(out, &mix, solver.size)


cdef inline double* begin_stage(Rosenbrock* solver, const double* start, int stage) noexcept nogil:
    """Put the stage's state in `padded`, and return its right side as far as earlier ones go."""
    cdef double* side = solver.stages + stage * solver.size
    cdef double* state = solver.padded
    cdef int j
    mix_rows(solver, solver.stages, &IN_STATE[stage][0], stage, state)
    mix_rows(solver, solver.stages, &IN_SIDE[stage][0], stage, side)
    for j in range(solver.size):
        state[j] += start[j]
    return side


cdef double step_sampled(
    Rosenbrock* solver, const double* start, double length, double* end, double* cubic
) noexcept nogil:
    """Return the error over its tolerance. `cubic` gets four padded rows: E by power of time."""
    cdef int j, stage, size = solver.size, row = solver.size + 2 * solver.margin
    cdef double psi = solver.fossil_rate, background = solver.mu + psi, events = solver.events
    cdef double* state = solver.padded
    cdef double* smooth = solver.smooth
    cdef double* side = NULL
    cdef double* drive
    cdef double pace, of_time, value, scale, error = 0, per_length = 1 / length
    for stage in range(<int> N_STAGES):
        side = begin_stage(solver, start, stage)
        level_margins(solver, state)
        apply_stencil(smooth, &solver.kernel, size)
        pace = solver.pace * exp(solver.slope * TIMES[stage] * length)
        if stage == 0:
            for j in range(size):
                solver.hiding[j] = 2 * (1 - smooth[j])
            set_matrix(solver, pace, per_length / GAMMA + background, True)
        drive = solver.drive if stage == 0 else smooth
        for j in range(size):
            drive[j] = pace * solver.rate[j] * (smooth[j] * (2 - smooth[j]) - events * state[j])
        of_time = OF_TIME[stage] * length * solver.slope
        for j in range(size):
            side[j] *= per_length
            side[j] += drive[j] + of_time * solver.drive[j] + psi - background * state[j]
        solve_banded(solver.matrix, size, solver.stride, solver.below, solver.above, side)

    mix_rows(solver, solver.stages, &BENDS[0][0], 5, cubic + row)
    mix_rows(solver, solver.stages, &BENDS[1][0], 5, cubic + 3 * row)
    for j in range(size):
        value = state[j] + side[j]
        if not -0.01 < value < 1.01:
            return INFINITY
        end[j] = min(max(value, 1e-200), 1.0)
        scale = min(max(start[j], end[j]) + solver.faint, 1.05 - end[j])
        error = max(error, fabs(side[j]) / (scale * solver.tolerance[j]))
        cubic[j], cubic[2 * row + j] = 1 - start[j], cubic[row + j] - cubic[3 * row + j]
        cubic[row + j] = start[j] - end[j] - cubic[row + j]
    level_margins(solver, end)
    return error


cdef double step_density(
    Rosenbrock* solver, const double* start, double length, double* end
) noexcept nogil:
    """Return the error over its tolerance, as a mean over the cells in which D is not faint."""
    cdef int j, stage, size = solver.size
    cdef double* state = solver.padded
    cdef double* smooth = solver.smooth
    cdef double* drive = solver.drive
    cdef double* side = NULL
    cdef const double* rate = solver.rate
    cdef const double* hiding
    cdef double events = solver.events, per_length = 1 / length
    cdef double of_time, weight, floor = 0, error = 0, mass = 0
    if solver.is_narrow:
        solver.narrow.diagonal = per_length / GAMMA
        factorise_narrow(&solver.narrow)
    else:
        set_matrix(solver, 1, per_length / GAMMA, False)
    mix_rows(solver, solver.hiding, &SLOPE[0], N_TIMES, drive)
    for stage in range(<int> N_STAGES):
        side = begin_stage(solver, start, stage)
        apply_stencil(smooth, &solver.kernel, size)
        if stage == 0:
            for j in range(size):
                drive[j] *= smooth[j]
        hiding, of_time = solver.hiding + min(stage, N_TIMES - 1) * size, OF_TIME[stage]
        for j in range(size):
            side[j] = side[j] * per_length + rate[j] * (
                hiding[j] * smooth[j] - events * state[j] + of_time * drive[j]
            )
        if solver.is_narrow:
            solve_narrow(&solver.narrow, side)
        else:
            solve_banded(solver.matrix, size, solver.stride, solver.below, solver.above, side)
    for j in range(size):
        end[j] = state[j] + side[j] if state[j] + side[j] > 1e-120 else 0
        floor = max(floor, FLOOR * end[j])
    for j in range(size):
        weight = 1 / (end[j] + floor)
        error += weight * fabs(side[j]) / solver.tolerance[j]
        mass += weight * end[j]
    return error / mass if mass > 0 and error < INFINITY else INFINITY


cdef void find_sources(
    Rosenbrock* solver, const double* start, const double* end, double* sources
) noexcept nogil:
    """Three rows of 2 (K E)(K D): at the start, middle and end of the step just taken."""
    cdef int j, moment, size = solver.size
    cdef double* state = solver.padded
    cdef const double* hiding
    cdef double[5] weights
    for moment in range(3):
        if moment == 1:
            for j in range(5):
                weights[j] = 0.25 * (BENDS[0][j] + 0.5 * BENDS[1][j])
            mix_rows(solver, solver.stages, &weights[0], 5, state)
            for j in range(size):
                state[j] = max(state[j] + 0.5 * (start[j] + end[j]), 0.0)
            mix_rows(solver, solver.hiding, &MIDDLE[0], N_TIMES, solver.drive)
            hiding = solver.drive
        else:
            memcpy(state, end if moment else start, size * sizeof(double))
            hiding = solver.hiding + (N_TIMES - 1) * size * (moment > 0)
        apply_stencil(sources, &solver.kernel, size)
        for j in range(size):
            sources[j] *= hiding[j]
        sources += size
