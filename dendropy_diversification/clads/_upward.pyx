"""The likelihood of a reconstructed tree, with rates and hidden lineages integrated out.

D(x) is the density of everything below a point of the tree, given log rate x there. It climbs from
the tips on a uniform grid. Each branch's grid is shifted at random, which makes the trapezoid rule
unbiased and lets rates drawn on the grid take any value.
"""

import numpy as np

from libc.math cimport INFINITY, cbrt, ceil, exp, fabs, floor, log, sqrt
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from dendropy_diversification.clads._grid_loops cimport (
    Step,
    apply_stencil,
    choose_avx2,
    gaussian_taps,
    join,
    take_step,
)
from dendropy_diversification.clads._lineages cimport Process
from dendropy_diversification.clads._propagators cimport (
    Blend,
    blend_at,
    build_propagators,
    building_cost,
    plan_propagators,
    propagate,
)
from dendropy_diversification.clads._tables cimport (
    DAUGHTER_SAMPLED,
    DAUGHTER_TIP,
    HIDING,
    claim,
    solve_tables,
    table_across,
    table_value,
)
from dendropy_diversification.inference._density cimport log_density, table_high, table_low
from dendropy_diversification.inference._random cimport uniform

choose_avx2(True)

cdef enum:
    N_ROWS = 15  # of scratch: three of hiding, one message and a step's work


def allow_avx2(bint allowed):
    """Switch the AVX2 loops off, or on where the processor has them, and say whether they run."""
    return choose_avx2(allowed)


cdef class UpwardPass(ExactSampler):
    """`mixture` gives the tabulated fractions, and each branch's first table and four weights."""

    def __init__(self, tree, mixture):
        cdef const double[::1] fractions = mixture.fractions
        cdef const int[::1] first_table = mixture.first_table
        cdef const double[:, ::1] weights = mixture.weights
        super().__init__(tree)
        self.table_arrays = mixture
        self.tables.n_fractions, self.tables.fractions = len(fractions), &fractions[0]
        self.tables.first_table, self.tables.table_weights = &first_table[0], &weights[0, 0]
        self.tables.n_mixed = mixture.n_mixed
        internal = tree.left >= 0
        self.slot = (np.cumsum(internal) - 1).astype(np.intc)
        self.shift = np.zeros(self.n_nodes)
        self.typical_length = np.mean(tree.age[tree.parent[1:]] - tree.age[1:])
        self.first_cell = np.zeros(self.n_nodes, dtype=np.intc)
        inner = np.flatnonzero(internal)[1:]
        if len(inner):
            log_ages = np.log(tree.age[inner])
            spans = np.log(np.maximum(tree.age[tree.parent[inner]] / tree.age[inner] - 1, 1e-16))
            self.log_ages = [log_ages.min(), log_ages.max()]
            self.spans = [spans.min(), spans.max()]
        self.log_fractions = np.log(tree.fraction[~internal]).sum()

    def __dealloc__(self):
        free(self.tables.memory)
        free(self.propagators.memory)
        free(self.messages)
        free(self.steps)
        free(self.scratch)

    def integrate(
        self, Process process, Grid grid, const double[::1] root_prior, double log_lambda0,
        bint survival, generator,
    ):
        """The log likelihood, averaged over `root_prior`, or at `log_lambda0` if that is None."""
        cdef const double* prior = &root_prior[0] if root_prior is not None else NULL
        cdef double total
        self.use_generator(generator)
        self.process, self.grid = process, grid
        with nogil:
            self.lay_out()
            solve_tables(&self.tables, &self.grid, &self.process, self.age[0])
            plan_propagators(
                &self.propagators, &self.tables, self.log_ages, self.spans, uniform(self.rng)
            )
            total = self.climb()
            if total > -INFINITY:
                total += self.close_root(prior, log_lambda0, survival)
        return total

    cdef double* bottom(self, int node) noexcept nogil:
        return self.messages + <Py_ssize_t> self.slot[node] * 2 * self.grid.size

    cdef double* top(self, int node) noexcept nogil:
        return self.bottom(node) + self.grid.size

    cdef int aim_taps(self, double parent_x, double grid_low) noexcept nogil:
        """Fill `taps` with a daughter's weights on a grid, and return the first one's cell."""
        cdef double mean = parent_x + self.process.drift - grid_low
        cdef int first = <int> floor(mean / self.grid.spacing + 0.5) - self.grid.reach
        gaussian_taps(
            (first * self.grid.spacing - mean) / self.process.sigma,
            self.grid.spacing / self.process.sigma, self.kernel.n_terms, self.taps,
        )
        return first

    cdef int lay_out(self) except -1 nogil:
        cdef int size = self.grid.size
        cdef int n_taps = 2 * self.grid.reach + 1
        cdef int margin = self.grid.reach + <int> (fabs(self.process.drift) / self.grid.spacing) + 3
        cdef double* own_taps
        cdef Py_ssize_t* own_shifts
        cdef int j, first
        self.n_root = max(96, 2 * (size + 2 * margin))
        claim(&self.messages, &self.messages_capacity, <Py_ssize_t> self.n_nodes * size)
        claim(
            &self.scratch, &self.scratch_capacity,
            (N_ROWS + 3) * size + 2 * margin + 5 * n_taps + self.n_root,
        )
        self.rates = self.scratch
        self.lingering = self.rates + size
        self.rows = self.lingering + size
        self.padded = self.rows + N_ROWS * size + n_taps + margin
        self.taps = self.padded + size + margin
        own_taps = self.taps + n_taps
        own_shifts = <Py_ssize_t*> (own_taps + n_taps)
        self.tap_shifts = <Py_ssize_t*> (own_taps + 2 * n_taps)
        self.root_weights = own_taps + 3 * n_taps

        memset(self.padded - margin, 0, (size + 2 * margin) * sizeof(double))
        for j in range(size):
            self.rates[j] = exp(self.grid.low + j * self.grid.spacing)
            self.lingering[j] = self.grid.lingering / (
                (1 + self.rates[j] * self.typical_length) ** self.grid.lingering_tail
            )
        self.kernel = Stencil(self.padded, own_shifts, own_taps, n_taps)
        first = self.aim_taps(0, 0)
        for j in range(n_taps):
            own_taps[j], own_shifts[j], self.tap_shifts[j] = self.taps[j], first + j, j
        for j in range(self.n_nodes):
            if self.left[j] >= 0:
                self.shift[j] = self.grid.spacing * uniform(self.rng)
        self.n_steps, self.uses_propagators = 0, False
        return 0

    cdef int cross_branch(self, int node, bint record) except -1 nogil:
        """Carry D from the branch's bottom to its top. With `record`, keep and count the steps."""
        cdef int size = self.grid.size
        cdef Py_ssize_t record_size = STEP_ROWS * size + STEP_EXTRAS
        cdef double age = self.age[node]
        cdef double duration = self.age[self.parent[node]] - age
        cdef double elapsed = 0  # apart from age, since the first steps may be below its precision
        cdef double low = self.grid.low + self.shift[node]
        cdef double tolerance = self.grid.step_tolerance
        cdef double shortest = 0.01 / self.rates[size - 1]
        cdef double length = duration
        cdef double* hiding_start = self.rows
        cdef double* hiding_middle = self.rows + size
        cdef double* hiding_end = self.rows + 2 * size
        cdef double* out = self.top(node)
        cdef double* kept
        cdef double n_left
        cdef int k, n_kept = 0
        cdef Step step
        step.size, step.rate, step.rate_scale = size, self.rates, exp(self.shift[node])
        step.events, step.kernel = 1 + self.process.epsilon, &self.kernel
        step.lingering, step.memory = self.lingering, self.grid.memory
        step.padded, step.work, step.start = self.padded, self.rows + 4 * size, out

        memcpy(out, self.bottom(node), size * sizeof(double))
        table_across(&self.tables, HIDING, node, low + log(age), hiding_start, size)
        while elapsed < duration:
            claim(&self.steps, &self.steps_capacity, (n_kept + 1) * record_size)
            kept = self.steps + n_kept * record_size
            n_left = floor((duration - elapsed) / length + 0.9)
            step.length = (duration - elapsed) / max(n_left, 1.0)
            step.horizon = duration - elapsed - step.length + self.typical_length
            step.hiding[0], step.hiding[1], step.hiding[2] = hiding_start, hiding_middle, hiding_end
            for k in range(3):
                step.source[k] = kept + (STEP_SOURCES + k) * size
            step.end = kept + STEP_END * size
            table_across(
                &self.tables, HIDING, node, low + log(age + 0.5 * step.length), hiding_middle, size
            )
            table_across(&self.tables, HIDING, node, low + log(age + step.length), hiding_end, size)
            take_step(&step)
            self.n_steps += 1

            if not step.error > tolerance or length <= shortest:
                if record:
                    memcpy(kept + STEP_START * size, out, size * sizeof(double))
                    kept[STEP_ROWS * size], kept[STEP_ROWS * size + 1] = age, step.length
                    n_kept += 1
                memcpy(out, step.end, size * sizeof(double))
                if n_left <= 1:
                    break
                elapsed += step.length
                age = self.age[node] + elapsed
                shortest = max(shortest, min(0.3 * sqrt(tolerance), 1 / self.grid.memory) * elapsed)
                hiding_start, hiding_end = hiding_end, hiding_start
            length = step.length * min(max(0.8 * cbrt(tolerance / step.error), 0.2), 3.0)
            length = max(length, shortest)
        return n_kept

    cdef void message(self, int child, double* out) noexcept nogil:
        """K D at the top of a child's branch, on its parent's grid."""
        cdef int parent = self.parent[child]
        cdef Stencil stencil
        if self.left[child] < 0:
            table_across(
                &self.tables, DAUGHTER_TIP, child,
                self.grid.low + self.shift[parent] + log(self.age[parent]), out, self.grid.size,
            )
        else:
            memcpy(self.padded, self.top(child), self.grid.size * sizeof(double))
            stencil = Stencil(
                self.padded + self.aim_taps(self.shift[parent], self.shift[child]),
                self.tap_shifts, self.taps, self.kernel.n_terms,
            )
            apply_stencil(out, &stencil, self.grid.size)

    cdef double span(self, int node, double length) noexcept nogil:
        return log(length / self.age[node])

    cdef int switch_to_propagators(self) except -1 nogil:
        """Build them, and shift each branch's grid onto theirs."""
        cdef double position
        cdef int node
        build_propagators(&self.propagators, &self.tables, &self.kernel, 1 + self.process.epsilon)
        for node in range(1, self.n_nodes):
            if self.left[node] >= 0:
                position = self.grid.low + log(self.age[node]) - self.propagators.low
                position /= self.grid.spacing
                self.first_cell[node] = <int> ceil(position)
                self.shift[node] = (self.first_cell[node] - position) * self.grid.spacing
        self.uses_propagators = True
        return 0

    cdef double climb(self) except? -1 nogil:
        """Fill the messages, and return the log of all that was scaled out of them."""
        cdef double* right = self.rows + 3 * self.grid.size
        cdef double total = self.log_fractions
        cdef int n_inner = self.n_nodes // 2 - 1
        cdef double allowed_steps = self.grid.patience * (
            building_cost(&self.propagators, &self.tables) + 8.0 * self.tables.n_mixed * n_inner
        )
        cdef double scale
        cdef Blend blend
        cdef int node
        for node in range(self.n_nodes - 1, 0, -1):
            if self.left[node] >= 0:
                self.message(self.left[node], self.bottom(node))
                self.message(self.right[node], right)
                join(self.bottom(node), right, self.rates, self.grid.size, &scale)
                if not 1e-300 < scale < INFINITY:
                    return -INFINITY
                total += log(scale) + self.shift[node]
                if self.uses_propagators:
                    blend_at(
                        &blend, &self.propagators, &self.tables, node,
                        self.span(node, self.age[self.parent[node]] - self.age[node]),
                    )
                    propagate(
                        &self.propagators, &blend, self.first_cell[node], self.bottom(node),
                        self.top(node), self.grid.size,
                    )
                    continue
                self.cross_branch(node, False)
                # Going by the branches so far, with a margin while they are few.
                if self.n_steps > allowed_steps * (1.05 - (self.slot[node] - 1.0) / n_inner):
                    self.switch_to_propagators()
                    return self.climb()
        return total

    cdef double crown_message(self, int child, double x) noexcept nogil:
        cdef const double* top
        cdef double total = 0
        cdef int first, cell
        if self.left[child] < 0:
            return table_value(&self.tables, DAUGHTER_TIP, child, x + log(self.age[0]))
        top = self.top(child)
        first = self.aim_taps(x, self.grid.low + self.shift[child])
        for cell in range(max(first, 0), min(first + self.kernel.n_terms, self.grid.size)):
            total += self.taps[cell - first] * top[cell]
        return total

    cdef double close_root(self, const double* prior, double x, bint survival) noexcept nogil:
        """Join the crown lineages, at x or across the prior, and condition on their survival."""
        cdef double overhang = 2 * self.process.sigma
        cdef double low = self.grid.low - self.process.drift - overhang
        cdef double high = low + self.grid.size * self.grid.spacing + 2 * overhang
        cdef double log_age = log(self.age[0])
        cdef double total = 0
        cdef double weight, sampled
        cdef int i, side, child
        if prior == NULL:
            self.n_root, self.root_low, self.root_spacing = 1, x, 1
        else:
            low, high = max(low, table_low(prior)), min(high, table_high(prior))
            if low >= high:
                return -INFINITY
            self.root_spacing = (high - low) / self.n_root
            self.root_low = low + self.root_spacing * uniform(self.rng)
        for i in range(self.n_root):
            x = self.root_low + i * self.root_spacing
            weight = 1 if prior == NULL else exp(log_density(prior, x))
            for side in range(2):
                child = self.child(0, side)
                weight *= self.crown_message(child, x)
                if survival:
                    sampled = table_value(&self.tables, DAUGHTER_SAMPLED, child, x + log_age)
                    # Below this the table has no relative accuracy.
                    weight *= 1 / sampled if sampled > 1e-3 * self.grid.table_tolerance else 0
            total += weight
            self.root_weights[i] = total
        return log(total * self.root_spacing)
