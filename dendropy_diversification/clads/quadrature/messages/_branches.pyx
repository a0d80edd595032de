"""Each branch's window of log rates, and the steps that carry D up the branch.

D(x) is the density of everything below a point of the tree, given log rate x there. Each window is
shifted at random, which makes the trapezoid rule unbiased and lets drawn rates take any value.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, ceil, exp, floor, log, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from dendropy_diversification._native._memory cimport aligned, claim
from dendropy_diversification._native._random cimport uniform
from dendropy_diversification.clads.process._inheritance cimport own_taps, tap_margin
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    BLOCK,
    Step,
    apply_stencil,
    rough_cube_root,
    take_step,
)
from dendropy_diversification.clads.quadrature.messages._implicit cimport (
    Implicit,
    implicit_memory,
    start_implicit,
    take_implicit_step,
)
from dendropy_diversification.clads.quadrature.messages._rosenbrock cimport (
    N_TIMES,
    Rosenbrock,
    find_sources,
    next_length,
    rosenbrock_memory,
    stage_time,
    start_rosenbrock,
    step_density,
)

cdef enum:
    N_ROWS = 15  # of scratch: three of hiding, one message and a step's work
    MOST_STIFF_STEPS = 400
    MOST_KEPT = 12000000  # values: 100 MB a thread

cdef double LOOSEST = 0.5  # relative error at the fastest rates
# Most of a node's D can lie at rates this many times both the fast ones and 1 / length. A stiff
# step only damps that, and the loose control of such rates would let it pass, so it takes more.
cdef double FLEETING_EVENTS = 10, FLEETING_STEPS = 4
cdef double LASTING = 30  # splits. Where D at fast rates outlives so many, there is nothing to damp
# The stride is learnt along each pass, so that about one shortened first step in six is rejected.
cdef double FIRST_STRIDE = 1.5, SHORTER = 0.9, LONGER = 1.02


cdef inline void find_hiding(
    Branches branches, int node, double log_age, double* out
) noexcept nogil:
    """2 K E across a branch's window."""
    cdef Window* window = branches.windows + node
    branches.unsampled.hiding_across(
        node, branches.grid.low + window.shift, branches.grid.spacing, log_age, out, window.size
    )


@cython.final
cdef class Branches:
    """Holds the messages at both ends of each branch. It takes any K and source of E.

    Terminal branches are left out, unless it `crosses_tips`.
    """

    def __init__(self, tree, Unsampled unsampled, bint crosses_tips):
        self.left, self.parent = tree.left, tree.parent
        self.unsampled, self.crosses_tips = unsampled, crosses_tips
        self.postorder = np.flatnonzero((tree.left >= 0) | crosses_tips)[:0:-1].astype(np.intc)
        self.first_kept = np.zeros(len(tree.age), np.intp)
        self.n_kept_steps = np.zeros(len(self.first_kept), np.intc)
        self.windows = <Window*> calloc(len(tree.age), sizeof(Window))
        if self.windows == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.windows)
        free(self.message_memory)
        free(self.steps)
        free(self.kept_steps)
        free(self.scratch)
        free(self.implicit_scratch)

    def date(self, tree, windows):
        """Take the tree's ages, and the windows that suit them."""
        self.age, self.crown_rate = tree.age, windows.crown_rate
        self.slack_below, self.slack_above = windows.slack_below, windows.slack_above
        self.log_age = np.log(np.maximum(tree.age, 1e-300))
        self.typical_length = np.mean(tree.age[tree.parent[1:]] - tree.age[1:])

    cdef int lay_out(self, bitgen_t* rng) except -1 nogil:
        """Make ready for `process` on `grid`."""
        cdef int size = self.grid.size
        cdef int n_taps = 2 * self.grid.reach + 1
        cdef int margin = tap_margin(&self.process, self.grid.spacing, self.grid.reach)
        cdef double* weights
        cdef Py_ssize_t* shifts
        cdef int j, first
        # A parent's window may lie anywhere on the grid from its child's.
        margin += size + self.grid.reach + 1
        claim(
            &self.scratch, &self.scratch_capacity,
            (N_ROWS + 3) * size + 2 * margin + 5 * n_taps + 2 * BLOCK,
        )
        self.rates = self.scratch
        self.lingering = self.rates + size
        self.rows = self.lingering + size
        self.padded = self.rows + N_ROWS * size + n_taps + BLOCK + margin
        self.taps = self.padded + size + margin
        weights = self.taps + n_taps + BLOCK
        shifts = <Py_ssize_t*> (weights + n_taps)
        self.tap_shifts = <Py_ssize_t*> (weights + 2 * n_taps)

        memset(self.padded - margin, 0, (size + 2 * margin) * sizeof(double))
        for j in range(size):
            self.rates[j] = exp(self.grid.low + j * self.grid.spacing)
            self.lingering[j] = self.grid.lingering / (
                (1 + self.rates[j] * self.typical_length) ** self.grid.lingering_tail
            )
        self.kernel = Stencil(self.padded, shifts, weights, n_taps)
        first = own_taps(&self.process, self.grid.spacing, self.grid.reach, weights)
        for j in range(n_taps):
            shifts[j], self.tap_shifts[j] = first + j, j
        self.n_steps = self.n_padded = self.n_kept_values = self.n_draws = 0
        self.is_stiff, self.stride = self.crosses_tips, FIRST_STRIDE
        return self.open_windows(rng)

    cdef double usual_high(self, int node) noexcept nogil:
        return self.grid.usual_high - self.grid.narrowing * self.slack_above[node]

    cdef int open_windows(self, bitgen_t* rng) except -1 nogil:
        cdef double per_cell = 1 / self.grid.spacing
        cdef double low, high
        cdef Window* window
        cdef int place, node
        self.n_cells = 0
        for place in range(self.postorder.shape[0]):
            node = self.postorder[place]
            window = self.windows + node
            high = max(self.usual_high(node), self.crown_rate[node] + self.grid.headroom)
            high = min((high - self.grid.low) * per_cell, <double> self.grid.size)
            low = self.grid.usual_low + self.grid.narrowing * self.slack_below[node]
            if self.crosses_tips and self.left[node] < 0:
                low -= self.grid.tip_margin
            low = (low - self.grid.low) * per_cell
            window.size = min(BLOCK * <int> ceil((high - low) / BLOCK), self.grid.size)
            window.first = <int> ((low + high - window.size + 1) / 2)
            window.first = min(max(window.first, 0), self.grid.size - window.size)
            window.shift = self.grid.spacing * (window.first + uniform(rng))
            window.place, window.first_length = 2 * self.n_cells, 0
            self.n_cells += window.size
            self.n_kept_steps[node] = 0
        claim(&self.message_memory, &self.message_capacity, 2 * self.n_cells + 7)
        self.messages = aligned(self.message_memory)
        return 0

    cdef int cross_branch(self, int node, bint record) except -1 nogil:
        """Carry D from the branch's bottom to its top. With `record`, keep and count the steps."""
        if not needs_implicit_steps(self, node):
            return self.cross_explicitly(node, record)
        if self.is_stiff:
            return self.cross_stiffly(node, record)
        return self.cross_implicitly(node, record)

    cdef int cross_and_keep(self, int node) except -1 nogil:
        """`cross_branch` on the way up, where steps may be stiff."""
        cdef bint keeps = needs_implicit_steps(self, node) and self.n_kept_values < MOST_KEPT
        return self.keep_steps(node, self.cross_branch(node, keeps))

    cdef int keep_steps(self, int node, int n_steps) except -1 nogil:
        cdef Py_ssize_t n_values = n_steps * (STEP_ROWS * self.windows[node].size + STEP_EXTRAS)
        self.n_kept_steps[node], self.first_kept[node] = n_steps, self.n_kept_values
        if n_values:
            claim(&self.kept_steps, &self.kept_capacity, self.n_kept_values + n_values)
            memcpy(self.kept_steps + self.n_kept_values, self.steps, n_values * sizeof(double))
            self.n_kept_values += n_values
        return 0

    cdef const double* steps_of(self, int node, int* n_steps) except NULL nogil:
        """The branch's recorded steps, from its bottom up. They last until the next call."""
        if self.n_kept_steps[node]:
            n_steps[0] = self.n_kept_steps[node]
            return self.kept_steps + self.first_kept[node]
        claim(&self.steps, &self.steps_capacity, 1)
        n_steps[0] = self.cross_branch(node, True)
        if self.n_draws > 1 and self.n_kept_values < MOST_KEPT:  # more draws are likely to follow
            self.keep_steps(node, n_steps[0])
        return self.steps

    cdef double guess_length(self, int node, double rate_scale) noexcept nogil:
        """Of a branch's first step, from the mean rate under D at its bottom, which sums to 1."""
        cdef const double* bottom = bottom_of(self, node)
        cdef double[BLOCK] sums
        cdef double total = 0
        cdef int j, k, block
        if self.left[node] < 0:
            return INFINITY
        memset(sums, 0, sizeof(sums))
        for block in range(self.windows[node].size // BLOCK):
            j = block * BLOCK
            for k in range(<int> BLOCK):
                sums[k] += bottom[j + k] * self.rates[j + k]
        for k in range(<int> BLOCK):
            total += sums[k]
        return self.stride / (rate_scale * total)

    cdef int cross_explicitly(self, int node, bint record) except -1 nogil:
        cdef Window window = self.windows[node]
        cdef int size = window.size
        cdef Py_ssize_t record_size = STEP_ROWS * size + STEP_EXTRAS
        cdef double age = self.age[node]
        cdef double duration = self.age[self.parent[node]] - age
        cdef double elapsed = 0  # apart from age, since the first steps may be below its precision
        cdef double tolerance = self.grid.step_tolerance
        cdef double shortest = 0.01 / self.rates[window.first + size - 1]
        cdef double length = window.first_length
        cdef bint is_last, is_guess = length == 0
        cdef double* hiding_start = self.rows
        cdef double* hiding_middle = self.rows + size
        cdef double* hiding_end = self.rows + 2 * size
        cdef double* out = top_of(self, node)
        cdef double* kept
        cdef double log_end
        cdef int k, n_kept = 0
        cdef Step step
        if self.left[node] < 0:
            # A tip's D is level at all slow rates, which would dilute an error relative to its sum.
            tolerance /= size * self.grid.spacing
        step.size, step.rate, step.rate_scale = size, self.rates, exp(window.shift)
        step.events, step.kernel = 1 + self.process.epsilon, &self.kernel
        step.lingering, step.memory = self.lingering + window.first, self.grid.memory
        step.padded, step.work, step.start = self.padded, self.rows + 4 * size, out

        if is_guess:
            length = min(max(self.guess_length(node, step.rate_scale), shortest), duration)
        fit_padding(self, size)
        memcpy(out, bottom_of(self, node), size * sizeof(double))
        find_hiding(self, node, self.log_age[node], hiding_start)
        while elapsed < duration:
            claim(&self.steps, &self.steps_capacity, (n_kept + 1) * record_size)
            kept = self.steps + n_kept * record_size
            step.length, log_end = duration - elapsed, self.log_age[self.parent[node]]
            is_last = not step.length >= 1.1 * length
            if not is_last:
                step.length /= floor(step.length / length + 0.9)
                log_end = log(age + step.length)
            step.horizon = duration - elapsed - step.length + self.typical_length
            step.hiding[0], step.hiding[1], step.hiding[2] = hiding_start, hiding_middle, hiding_end
            for k in range(3):
                step.source[k] = kept + (STEP_SOURCES + k) * size
            step.end = kept + STEP_END * size
            find_hiding(self, node, log(age + 0.5 * step.length), hiding_middle)
            find_hiding(self, node, log_end, hiding_end)
            take_step(&step)
            self.n_steps += 1
            if is_guess and self.left[node] >= 0:
                self.stride *= SHORTER if step.error > tolerance else 1 if is_last else LONGER
                is_guess = False

            if not step.error > tolerance or length <= shortest:
                if elapsed == 0:
                    self.windows[node].first_length = length
                if record:
                    memcpy(kept + STEP_START * size, out, size * sizeof(double))
                    kept[STEP_ROWS * size], kept[STEP_ROWS * size + 1] = age, step.length
                    n_kept += 1
                memcpy(out, step.end, size * sizeof(double))
                if is_last:
                    break
                elapsed += step.length
                age = self.age[node] + elapsed
                shortest = max(shortest, min(0.3 * sqrt(tolerance), 1 / self.grid.memory) * elapsed)
                hiding_start, hiding_end = hiding_end, hiding_start
            length = step.length * min(max(0.8 * rough_cube_root(tolerance / step.error), 0.2), 3.0)
            length = max(length, shortest)
        return n_kept

    cdef void find_source(
        self, int node, double age, const double* now, double* out
    ) noexcept nogil:
        """hiding * K D, as a recorded step holds it."""
        cdef int j, size = self.windows[node].size
        fit_padding(self, size)
        memcpy(self.padded, now, size * sizeof(double))
        apply_stencil(out, &self.kernel, size)
        find_hiding(self, node, log(max(age, 1e-300)), self.rows)
        for j in range(size):
            out[j] *= self.rows[j]

    cdef int cross_implicitly(self, int node, bint record) except -1 nogil:
        cdef double duration = self.age[self.parent[node]] - self.age[node]
        return self.climb_implicitly(
            node, duration, self.usual_high(node), top_of(self, node), record
        )

    cdef const double* graded_steps(self, int node, double length, int* n_steps) except NULL nogil:
        """`steps_of` for the lowest `length` of a branch, in steps that follow its fastest rate."""
        cdef const Window* window = self.windows + node
        cdef double fastest = self.grid.low + window.shift + window.size * self.grid.spacing
        n_steps[0] = self.climb_implicitly(node, length, fastest, self.rows, True)
        return self.steps

    cdef int climb_implicitly(
        self, int node, double duration, double fastest, double* out, bint record
    ) except -1 nogil:
        """Steps grow in proportion to the time gone, faster while later ones will damp their error.

        The first resolves the log rate `fastest`. Each recorded step is two of them, for the source
        at its middle.
        """
        cdef int size = self.windows[node].size
        cdef Py_ssize_t record_size = STEP_ROWS * size + STEP_EXTRAS
        cdef double elapsed = 0
        cdef double reached = min(0.3 * exp(-fastest), 0.01 * duration)
        cdef double age, length, growth
        cdef double* kept = NULL
        cdef double* source
        cdef int j, half, n_kept = 0
        cdef Implicit system
        system.spacing, system.kernel = self.grid.spacing, &self.kernel
        system.events = 1 + self.process.epsilon
        system.low = self.grid.low + self.windows[node].shift
        system.size, system.n_columns, system.branch = size, 1, node
        claim(&self.implicit_scratch, &self.implicit_capacity, implicit_memory(&system))
        start_implicit(&system, self.implicit_scratch)
        memcpy(system.solution, bottom_of(self, node), size * sizeof(double))
        while elapsed < duration:
            age, length = self.age[node] + elapsed, reached - elapsed
            if record:
                claim(&self.steps, &self.steps_capacity, (n_kept + 1) * record_size)
                kept, n_kept = self.steps + n_kept * record_size, n_kept + 1
                kept[STEP_ROWS * size], kept[STEP_ROWS * size + 1] = age, length
                memcpy(kept + STEP_START * size, system.solution, size * sizeof(double))
                self.find_source(node, age, system.solution, kept + STEP_SOURCES * size)
            for half in range(1, 3):
                take_implicit_step(&system, self.unsampled, age, length / 2)
                age += length / 2
                for j in range(size):
                    system.solution[j] = system.solution[j] if system.solution[j] > 1e-120 else 0
                if record:
                    source = kept + (STEP_SOURCES + half) * size
                    self.find_source(node, age, system.solution, source)
            growth = 2 * self.grid.propagator_step * min(1 + 0.25 * log(duration / reached), 3.0)
            elapsed, reached = reached, min(reached * exp(growth), duration)
        memcpy(out, system.solution, size * sizeof(double))
        return n_kept

    cdef int cross_stiffly(self, int node, bint record) except -1 nogil:
        """Implicit steps of adaptive length. Without propagators, every branch may need them."""
        cdef int size = self.windows[node].size
        cdef Py_ssize_t record_size = STEP_ROWS * size + STEP_EXTRAS
        cdef double age = self.age[node], top = self.age[self.parent[node]]
        cdef double scale = exp(self.windows[node].shift), per_fast = exp(-self.grid.fast_beyond)
        cdef double longest = (top - age) * self.grid.stiff_share
        cdef double length, error, ratio, wanted = longest, fleeting = 0
        cdef double fleeting_rate = FLEETING_EVENTS * max(1 / (top - age), 1 / per_fast)
        cdef double* now = top_of(self, node)
        cdef double* kept
        cdef double* end = self.rows
        cdef int j, _, n_kept = 0
        cdef Rosenbrock solver
        solver.size, solver.kernel, solver.events = size, self.kernel, 1 + self.process.epsilon
        solver.margin = tap_margin(&self.process, self.grid.spacing, self.grid.reach)
        claim(&self.implicit_scratch, &self.implicit_capacity, rosenbrock_memory(&solver))
        start_rosenbrock(&solver, self.implicit_scratch)
        for j in range(size):
            solver.rate[j] = scale * self.rates[j]
            ratio = solver.rate[j] * per_fast
            solver.tolerance[j] = min(self.grid.stiff_tolerance * (1 + ratio * ratio), LOOSEST)
        memcpy(now, bottom_of(self, node), size * sizeof(double))
        for j in range(size if self.left[node] >= 0 else 0):  # where D sums to 1
            fleeting += now[j] if solver.rate[j] > fleeting_rate else 0
        if fleeting > 0.5 and self.grid.memory < LASTING:
            longest /= FLEETING_STEPS
        find_hiding(self, node, self.log_age[node], solver.hiding)
        for _ in range(<int> MOST_STIFF_STEPS):
            if not age < top:
                return n_kept
            # E leaves its value at the present as quickly as the rate, and a step must see that.
            wanted = min(wanted, longest, 3 * age + 1 / solver.rate[size - 1])
            length = (top - age) / max(floor((top - age) / wanted + 0.9), 1.0)
            for j in range(1, <int> N_TIMES):
                find_hiding(self, node, log(age + stage_time(j) * length), solver.hiding + j * size)
            error = step_density(&solver, now, length, end)
            self.n_steps += 1
            wanted = next_length(length, error)
            if error > 1:
                continue
            if record:
                claim(&self.steps, &self.steps_capacity, (n_kept + 1) * record_size)
                kept, n_kept = self.steps + n_kept * record_size, n_kept + 1
                kept[STEP_ROWS * size], kept[STEP_ROWS * size + 1] = age, length
                memcpy(kept + STEP_START * size, now, size * sizeof(double))
                find_sources(&solver, now, end, kept + STEP_SOURCES * size)
            memcpy(now, end, size * sizeof(double))
            memcpy(solver.hiding, solver.hiding + (N_TIMES - 1) * size, size * sizeof(double))
            age = top if length == top - age else age + length
        memset(now, 0, size * sizeof(double))  # D has died away, or the parameters are absurd
        return 0
