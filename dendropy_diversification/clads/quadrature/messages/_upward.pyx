"""The likelihood of a reconstructed tree, with rates and hidden lineages integrated out."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, ceil, exp, log
from libc.stdlib cimport free
from libc.string cimport memcpy

from dendropy_diversification._native._density cimport log_density, table_high, table_low
from dendropy_diversification._native._memory cimport claim
from dendropy_diversification._native._random cimport bit_generator_of, uniform
from dendropy_diversification.clads.process._inheritance cimport (
    Process,
    mean_step,
    step_spread,
    tap_margin,
)
from dendropy_diversification.clads.process._unsampled cimport Extent
from dendropy_diversification.clads.quadrature.messages._branches cimport (
    Window,
    aim_at,
    bottom_of,
    fit_padding,
    top_of,
)
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    Stencil,
    apply_stencil,
    join,
)
from dendropy_diversification.clads.quadrature.messages._propagators cimport (
    Blend,
    apply_blend,
    blend_at,
    build_propagators,
    building_cost,
    carry_cherries,
    cross_cherry,
    plan_propagators,
)

cdef double IMPLICIT_COST = 700  # of crossing a branch, in explicit steps
cdef double FAINTEST_CHERRY = 1e-9  # their table is not scaled, so fainter ones would lose tails


@cython.final
cdef class Messages:
    """One pass from the tips. It leaves D at both ends of each branch, for paths to be drawn.

    Given a `clock` with a background, E comes from a table in rate and age, and terminal branches
    are crossed like the others. D then leaves out the background's hazard and the fossil rates,
    which are the same at every log rate.
    """

    def __init__(self, tree, mixture, windows, clock=None):
        self.source = ScaledTables(mixture)
        self.timed = None if clock is None else TimedTables(mixture, clock)
        self.by_table = ByTable(self.source)
        self.branches = Branches(tree, self.timed or self.source, clock is not None)
        self.tables, self.grid = &self.source.tables, &self.branches.grid
        self.left, self.right, self.parent = tree.left, tree.right, tree.parent
        self.n_nodes = len(tree.age)
        self.first_cell = np.zeros(self.n_nodes, dtype=np.intc)
        self.is_tabled = np.zeros(self.n_nodes, dtype=np.uint8)
        self.log_fractions = np.log(tree.fraction[(tree.left < 0) & (tree.age == 0)]).sum()
        self.date(tree, windows)

    def date(self, tree, windows):
        """Take new ages for the same tree."""
        self.branches.date(tree, windows)
        lengths = np.maximum(tree.age[tree.parent] - tree.age, 1e-16 * tree.age[0])
        self.span = np.log(lengths) - self.branches.log_age

    def __dealloc__(self):
        free(self.propagators.memory)
        free(self.root_weights)

    @property
    def n_cells(self):
        """In all windows."""
        return self.branches.n_cells

    @property
    def uses_stiff_steps(self):
        return self.branches.is_stiff and self.grid.implicit_beyond < INFINITY

    @property
    def n_steps(self):
        """Along all branches, rejected ones too."""
        return self.branches.n_steps

    def integrate(
        self, Process process, Grid grid, const double[::1] root_prior, double log_lambda0,
        bint survival, generator,
    ):
        """The log likelihood at `log_lambda0`, or averaged over a `root_prior` shifted by it."""
        cdef const double* prior = &root_prior[0] if root_prior is not None else NULL
        cdef bitgen_t* rng = bit_generator_of(generator)
        cdef double total = -INFINITY
        self.branches.process, self.branches.grid = process, grid
        self.uses_propagators = False
        with nogil:
            self.branches.lay_out(rng)
            if self.timed is None:
                self.source.solve(self.grid, &process, self.branches.age[0])
                total = self.climb(self.plan_switch(rng))
            elif self.timed.solve(self.grid, &self.branches.process):
                total = self.climb(INFINITY)
            if total > -INFINITY:
                total += self.close_root(prior, log_lambda0, survival, rng)
        return total

    cdef void message(self, int child, double* out) noexcept nogil:
        """K D at the top of a child's branch, on its parent's window."""
        cdef int parent = self.parent[child]
        cdef Window* window = self.branches.windows + parent
        cdef Window* below = self.branches.windows + child
        cdef Stencil stencil
        if self.left[child] < 0 and not self.branches.crosses_tips:
            self.source.daughter_tip_across(
                child, self.grid.low + window.shift, self.branches.log_age[parent], out, window.size
            )
        else:
            fit_padding(self.branches, below.size)
            memcpy(self.branches.padded, top_of(self.branches, child), below.size * sizeof(double))
            stencil = Stencil(
                self.branches.padded + aim_at(self.branches, window.shift, below.shift),
                self.branches.tap_shifts, self.branches.taps, self.branches.kernel.n_terms,
            )
            apply_stencil(out, &stencil, window.size)

    cdef double scaled_low(self, int node) noexcept nogil:
        """log(rate * age) at the bottom of a branch, in its window's first cell unshifted."""
        cdef double low = self.grid.low + self.branches.windows[node].first * self.grid.spacing
        return low + self.branches.log_age[node]

    cdef double plan_switch(self, bitgen_t* rng) noexcept nogil:
        """Plan what may replace explicit steps, and return how many would be worth it."""
        cdef Extent cells = Extent(INFINITY, -INFINITY)
        cdef Extent spans = cells
        cdef double low, high, cost, stiff_cost = self.grid.stiff_cost * self.n_nodes / 2
        cdef int place, node
        for place in range(self.branches.postorder.shape[0]):
            node = self.branches.postorder[place]
            if not needs_implicit_steps(self.branches, node):
                low = self.scaled_low(node)
                high = low + self.branches.windows[node].size * self.grid.spacing
                cells.least, cells.most = min(cells.least, low), max(cells.most, high)
                spans.least = min(spans.least, self.span[node])
                spans.most = max(spans.most, self.span[node])
        if cells.least == INFINITY:
            return INFINITY
        plan_propagators(&self.propagators, self.tables, cells, spans, uniform(rng))
        cost = building_cost(
            &self.propagators, self.tables, 2.0 * self.branches.n_cells / self.n_nodes
        )
        cost += <double> self.tables.n_mixed * self.n_nodes
        self.prefers_stiff_steps = stiff_cost < cost
        cost = min(cost, stiff_cost)
        if not self.grid.shuns_lag:
            return self.grid.patience * cost
        if cost < IMPLICIT_COST * self.n_nodes / 2:
            return 0
        self.grid.implicit_beyond = -INFINITY
        return INFINITY

    cdef int switch(self) except -1 nogil:
        if not self.prefers_stiff_steps:
            return self.switch_to_propagators()
        self.branches.is_stiff, self.grid.implicit_beyond = True, -INFINITY
        return 0

    cdef int switch_to_propagators(self) except -1 nogil:
        """Build them, and shift each branch's window onto their grid."""
        cdef double position
        cdef int place, node
        build_propagators(
            &self.propagators, self.by_table, &self.branches.kernel,
            1 + self.branches.process.epsilon,
        )
        if self.tables.n_fractions == 1:
            carry_cherries(&self.propagators, self.source)
        for place in range(self.branches.postorder.shape[0]):
            node = self.branches.postorder[place]
            if not needs_implicit_steps(self.branches, node):
                position = (self.scaled_low(node) - self.propagators.low) / self.grid.spacing
                self.first_cell[node] = <int> ceil(position)
                self.branches.windows[node].shift = self.grid.spacing * (
                    self.branches.windows[node].first + self.first_cell[node] - position
                )
        self.uses_propagators = True
        return 0

    cdef bint look_up_cherry(self, int node) noexcept nogil:
        """Fill D times age at the top of a propagated branch, if the cherries' table has it."""
        cdef bint is_cherry = max(self.left[self.left[node]], self.left[self.right[node]]) < 0
        self.is_tabled[node] = is_cherry and self.tables.n_fractions == 1 and (
            FAINTEST_CHERRY < cross_cherry(
                top_of(self.branches, node), &self.propagators, self.span[node],
                self.first_cell[node], self.branches.windows[node].size,
            )
        )
        return self.is_tabled[node]

    cdef void propagate(self, int node) noexcept nogil:
        cdef Blend blend
        blend_at(
            &blend, &self.propagators, self.tables, node, self.span[node],
            self.first_cell[node],
        )
        apply_blend(
            top_of(self.branches, node), &blend, bottom_of(self.branches, node),
            self.branches.windows[node].size,
        )

    cdef double start_branch(self, int node) noexcept nogil:
        """Fill D at the bottom of a branch, and return the log of what was scaled out of it."""
        cdef double* right = self.branches.rows + 3 * self.grid.size
        cdef double* bottom = bottom_of(self.branches, node)
        cdef Window* window = self.branches.windows + node
        cdef double scale
        cdef int cell
        if self.left[node] >= 0:
            self.message(self.left[node], bottom)
            self.message(self.right[node], right)
            join(bottom, right, self.branches.rates, window.size, &scale)
            return log(scale) + window.shift if 1e-300 < scale < INFINITY else -INFINITY
        if self.branches.age[node] > 0:
            self.timed.unsampled_across(
                node, self.grid.low + window.shift, self.branches.age[node], bottom, window.size
            )
        else:
            for cell in range(window.size):
                bottom[cell] = 1
        return 0

    cdef double climb(self, double allowed_steps) except? -1 nogil:
        """Fill the messages, and return the log of all that was scaled out of them."""
        cdef double total = self.log_fractions
        cdef int place, node
        for place in range(self.branches.postorder.shape[0]):
            node = self.branches.postorder[place]
            if is_propagated(self, node):
                fetch_ahead(self, node - 16)
                if self.look_up_cherry(node):
                    total -= self.branches.log_age[node]
                    continue
            total += self.start_branch(node)
            if total == -INFINITY:
                return total
            if is_propagated(self, node):
                self.propagate(node)
                continue
            if self.branches.is_stiff:
                self.branches.cross_and_keep(node)
                continue
            self.branches.cross_branch(node, False)
            # Going by the branches so far, with a margin while they are few.
            if not self.uses_propagators and (
                self.branches.n_steps > allowed_steps * (1.05 - <double> node / self.n_nodes)
            ):
                self.switch()
                return self.climb(allowed_steps)
        return total

    cdef double crown_message(self, int child, double x) noexcept nogil:
        cdef Window* window = self.branches.windows + child
        cdef double total = 0
        cdef int first, cell
        if self.left[child] < 0 and not self.branches.crosses_tips:
            return self.source.daughter_tip(child, x, self.branches.log_age[0])
        first = aim_at(self.branches, x, self.grid.low + window.shift)
        for cell in range(max(first, 0), min(first + self.branches.kernel.n_terms, window.size)):
            total += self.branches.taps[cell - first] * top_of(self.branches, child)[cell]
        return total

    cdef double close_root(
        self, const double* prior, double x, bint survival, bitgen_t* rng
    ) except? -1 nogil:
        """Join the crown lineages, at x or across the prior moved by x, given their survival."""
        cdef const Process* process = &self.branches.process
        cdef double overhang = 2 * step_spread(process)
        cdef double low = self.grid.low - mean_step(process) - overhang
        cdef double high = low + self.grid.size * self.grid.spacing + 2 * overhang
        cdef double total = 0
        cdef double weight, sampled, shift = x
        cdef int i, side, child
        cdef int margin = tap_margin(process, self.grid.spacing, self.grid.core_reach)
        self.n_root = max(96, 2 * (self.grid.size + 2 * margin))
        claim(&self.root_weights, &self.root_capacity, self.n_root)
        if prior == NULL:
            self.n_root, self.root_low, self.root_spacing = 1, x, 1
        else:
            low, high = max(low, table_low(prior) + shift), min(high, table_high(prior) + shift)
            if low >= high:
                return -INFINITY
            self.root_spacing = (high - low) / self.n_root
            self.root_low = low + self.root_spacing * uniform(rng)
        for i in range(self.n_root):
            x = self.root_low + i * self.root_spacing
            weight = 1 if prior == NULL else exp(log_density(prior, x - shift))
            for side in range(2):
                child = self.right[0] if side else self.left[0]
                weight *= self.crown_message(child, x)
                if survival:
                    sampled = self.branches.unsampled.daughter_sampled(
                        child, x, self.branches.log_age[0]
                    )
                    # Below this the table has no relative accuracy.
                    weight *= 1 / sampled if sampled > 1e-3 * self.grid.table_tolerance else 0
            total += weight
            self.root_weights[i] = total
        return log(total * self.root_spacing)
