"""The hidden splits along terminal branches, and along those whose two end rates are drawn.

Let h be the chance of ending the branch as it must: the table T, or a propagator's entry. A lineage
passes no hidden split with chance exp(-(1 + epsilon) rate * wait) h(later) / h(now), which Newton's
method inverts. Its daughter's rate is drawn in proportion to the inheritance kernel times h.

Branches are walked side by side in lanes, so that no step waits for the one before.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from dendropy_diversification._native._memory cimport claim
from dendropy_diversification._native._random cimport uniform
from dendropy_diversification._native._variates cimport fill_uniforms, whole_variates
from dendropy_diversification.clads.histories._doomed cimport give_up, is_capped
from dendropy_diversification.clads.histories._paths cimport add_to_path, start_path
from dendropy_diversification.clads.process._inheritance cimport centred_taps, mean_step, tilt_taps
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport prefetch, whole_blocks
from dendropy_diversification.clads.quadrature.messages._propagators cimport (
    matrices_of,
    matrix_before,
)
from dendropy_diversification.clads.quadrature.messages._tables cimport (
    DAUGHTER_TIP,
    JUMPING_TIP,
    N_QUANTITIES,
    N_TRANSPOSED,
    TIP,
    row_before,
    transposed_size,
    values_of,
)
from dendropy_diversification.clads.quadrature.messages._upward cimport fetch_ahead, is_propagated


@cython.final
cdef class Walks:
    def __init__(self, tree, Messages messages):
        self.messages, self.branches, self.fraction = messages, messages.branches, tree.fraction
        self.process, self.kernel = &self.branches.process, &self.branches.kernel
        self.grid, self.tables = messages.grid, messages.tables
        self.propagators = &messages.propagators
        self.end_x = np.zeros(messages.n_nodes)
        self.top_cell, self.bottom_cell = np.zeros((2, messages.n_nodes), dtype=np.intc)

    def __dealloc__(self):
        free(self.walk_scratch)

    cdef int walk(self, Trail trail, const int[::1] branches, bint terminal) except -1 nogil:
        """Draw the paths of terminal branches, or of internal ones that propagators crossed."""
        cdef Searches* searches = &self.searches
        cdef Walk[N_WALKS] walks
        cdef int[N_WALKS] fresh
        cdef Walk* walk
        cdef int j, lane, n_fresh, n_started = 0, n_under_way = 0
        self.is_terminal, self.walks = terminal, walks
        self.generators, self.rng = trail.doomed.generators, trail.doomed.rng
        self.prepare_walks()
        searches.size = searches.n_ending = N_WALKS
        for lane in range(searches.size):
            searches.ending[lane], walks[lane].branch = lane, 0
        while not is_capped(trail.doomed):
            n_fresh = 0
            for j in range(searches.n_ending):
                lane = searches.ending[j]
                walk = walks + lane
                if walk.branch:
                    add_to_path(
                        trail, walk.branch, walk.x, walk.rate, walk.start, walk.bottom, True
                    )
                    walk.luck += searches.surplus[lane] * mean_step(self.process)
                    trail.luck[1, walk.branch] += <float> walk.luck
                    walk.branch, n_under_way = 0, n_under_way - 1
                while n_started < branches.shape[0] and not walk.branch:
                    if terminal or is_propagated(self.messages, branches[n_started]):
                        self.set_out(lane, branches[n_started])
                        fresh[n_fresh], n_fresh, n_under_way = lane, n_fresh + 1, n_under_way + 1
                    n_started += 1
                if not walk.branch:  # an idle lane ends in every round
                    searches.fall[lane], searches.leeway[lane] = 0, INFINITY
            if n_under_way == 0:
                break
            self.split(trail, searches.splitting, searches.n_splitting)
            for j in range(searches.n_splitting):
                fresh[n_fresh + j] = searches.splitting[j]
            if terminal:
                self.inherit_toward_tip(fresh, n_fresh + searches.n_splitting)
            else:
                self.inherit_toward_node(searches.splitting, searches.n_splitting)
            self.start_searches(trail, fresh, n_fresh + searches.n_splitting)
            for j in range(n_fresh):
                walk = walks + fresh[j]
                start_path(trail, walk.branch, walk.rate)
                trail.luck[0, walk.branch] += <float> walk.luck
                walk.luck = 0
            while not walks[searches.size - 1].branch:
                searches.size -= 1
            searches.size = whole_variates(searches.size)
            advance_searches(searches, self.generators)
        return 0

    cdef int prepare_walks(self) except -1 nogil:
        cdef Searches* searches = &self.searches
        cdef Py_ssize_t area = self.propagators.size * self.propagators.size
        cdef int reach = self.grid.core_reach if self.is_terminal else self.grid.reach
        cdef int k, n_read = whole_blocks(2 * reach + 1)
        cdef const void* any_source
        claim(&self.walk_scratch, &self.walk_capacity, (N_WALKS + 3) * n_read)
        self.n_cells_read, self.weights = n_read, self.walk_scratch + (N_WALKS + 1) * n_read
        memset(self.weights - n_read, 0, 3 * n_read * sizeof(double))
        memset(searches, 0, sizeof(Searches))
        if self.is_terminal:
            centred_taps(self.process, self.grid.spacing, reach, self.weights)
            any_source, self.earliest = self.tables.values, self.grid.table_low + self.tables.step
            # T is tabulated as 1 at its first point, and so overstates the chance of a split.
            self.tip_leeway = (1 + self.process.epsilon) * exp(self.grid.table_low)
            searches.layout = Layout(
                False, self.tables.n_mixed, 1, N_QUANTITIES * <Py_ssize_t> self.tables.n_points
            )
            searches.per_step, searches.last_position = (
                self.tables.per_step, self.tables.n_points - 4
            )
        else:
            memcpy(self.weights, self.kernel.weights, self.kernel.n_terms * sizeof(double))
            any_source = self.propagators.matrices
            self.earliest = self.propagators.first + self.propagators.step
            searches.layout = Layout(
                True, self.tables.n_mixed, area, area * self.propagators.n_matrices
            )
            searches.per_step = 1 / self.propagators.step
            searches.last_position = self.propagators.n_matrices - 3.0001
        for k in range(<int> N_WALKS):
            searches.source[k], searches.mixture[k] = any_source, self.tables.table_weights
        return 0

    cdef void set_out(self, int lane, int branch) noexcept nogil:
        """Start at the top of a branch. A terminal one has yet to inherit its rate."""
        cdef Walk* walk = self.walks + lane
        cdef int parent = self.branches.parent[branch]
        cdef int later = branch + (48 if self.is_terminal else -48)
        later = min(max(later, 0), self.messages.n_nodes - 1)
        fetch_ahead(self.messages, later)
        prefetch(&self.branches.age[later])
        prefetch(&self.end_x[later])
        prefetch(&self.top_cell[later])
        prefetch(&self.bottom_cell[later])
        walk.branch = branch
        walk.start, walk.bottom = self.branches.age[parent], self.branches.age[branch]
        walk.left, walk.leeway, walk.luck = walk.start - walk.bottom, 0, 0
        self.searches.surplus[lane] = 0
        self.searches.mixture[lane] = self.tables.table_weights + 4 * branch
        if self.is_terminal:
            walk.cell = walk.end_cell = 0
            walk.x = self.end_x[parent]
            walk.log_time = walk.x + self.branches.log_age[parent]
            walk.leeway = self.tip_leeway
            self.searches.source[lane] = values_of(
                self.tables, TIP, self.tables.first_table[branch]
            )
        else:
            walk.cell, walk.end_cell = self.top_cell[branch], self.bottom_cell[branch]
            walk.x = self.propagators.low - self.branches.log_age[branch]
            walk.x += walk.cell * self.grid.spacing
            walk.log_time = self.messages.span[branch]
            self.searches.source[lane] = (
                matrices_of(self.propagators, self.tables, branch)
                + walk.end_cell * self.propagators.size + walk.cell
            )
        if self.process.epsilon == 0 and self.fraction[branch] == 1:
            walk.leeway = INFINITY

    cdef int split(self, Trail trail, const int* lanes, int size) except -1 nogil:
        """End each lineage where its search settled."""
        cdef double[N_WALKS] decays
        cdef double end
        cdef Walk* walk
        cdef int j
        for j in range(size):
            decays[j] = self.searches.fall[lanes[j]]
        take_decays(decays, size)
        for j in range(size):
            walk = self.walks + lanes[j]
            walk.left *= decays[j]
            end = min(walk.bottom + walk.left, walk.start)
            add_to_path(trail, walk.branch, walk.x, walk.rate, walk.start, end, False)
            walk.start = end
            walk.log_time -= self.searches.fall[lanes[j]]
        return 0

    cdef void inherit_toward_tip(self, const int* lanes, int size) noexcept nogil:
        """Each daughter has a grid of her own, shifted at random."""
        cdef double spacing = self.grid.spacing
        cdef double first_step = mean_step(self.process) - (self.grid.core_reach + 0.5) * spacing
        cdef Layout layout = Layout(
            False, self.tables.n_mixed, self.tables.row_length,
            N_TRANSPOSED * transposed_size(self.tables),
        )
        cdef float[N_WALKS] shifts
        cdef double[N_WALKS] tilts
        cdef Choice[N_WALKS] choices
        cdef double step
        cdef Walk* walk
        cdef int j
        fill_uniforms(self.generators, shifts, size)
        tilt_taps(self.process, spacing, shifts, tilts, size)
        for j in range(size):
            walk = self.walks + lanes[j]
            choices[j].source = row_before(
                self.tables, TIP, walk.branch, walk.log_time + first_step + shifts[j] * spacing,
                &choices[j].share,
            )
            choices[j].mixture = self.searches.mixture[lanes[j]]
            choices[j].taps = ShiftedTaps(self.weights, tilts[j])
        make_choices(choices, size, &layout, self.n_cells_read, self.walk_scratch, self.generators)
        for j in range(size):
            walk = self.walks + lanes[j]
            if self.process.jump_chance > 0 and self.try_jump(walk):
                continue
            step = self.grid.core_reach
            if choices[j].chosen >= 0:
                step = choices[j].chosen
                walk.luck += (step - choices[j].mean) * spacing
            step = first_step + (step + shifts[j]) * spacing
            walk.x, walk.log_time = walk.x + step, walk.log_time + step

    cdef bint try_jump(self, Walk* walk) noexcept nogil:
        """Let a daughter on a terminal branch jump, with the chance that she does."""
        cdef double spacing = self.grid.spacing, width = self.process.jump_sigma
        cdef double z, chance, total = 0, chosen = 0
        cdef int _
        chance = self.messages.source.value(JUMPING_TIP, walk.branch, walk.log_time)
        z = self.messages.source.value(DAUGHTER_TIP, walk.branch, walk.log_time)
        if not uniform(self.rng) * z < chance:
            return False
        z = (uniform(self.rng) - self.grid.reach - 0.5) * spacing
        for _ in range(self.kernel.n_terms):
            chance = exp(-0.5 * z * z / (width * width)) * self.messages.source.value(
                TIP, walk.branch, walk.log_time + mean_step(self.process) + z
            )
            total += chance
            chosen = z if uniform(self.rng) * total < chance else chosen
            z += spacing
        chosen += mean_step(self.process)
        walk.x, walk.log_time = walk.x + chosen, walk.log_time + chosen
        return True

    cdef void inherit_toward_node(self, const int* lanes, int size) noexcept nogil:
        cdef int n_cells = self.propagators.size
        cdef int n_read = min(self.n_cells_read, n_cells)
        cdef int[N_WALKS] first_read
        cdef Choice[N_WALKS] choices
        cdef Walk* walk
        cdef int j, first, cell
        for j in range(size):
            walk = self.walks + lanes[j]
            first = walk.cell + <int> self.kernel.shifts[0]
            first_read[j] = min(max(first, 0), n_cells - n_read)
            choices[j].source = (
                <const float*> self.searches.source[lanes[j]] + first_read[j] - walk.cell
                + matrix_before(self.propagators, walk.log_time, &choices[j].share)
            )
            choices[j].taps.centred = self.weights + min(
                max(first_read[j] - first, -self.n_cells_read), self.n_cells_read
            )
            choices[j].mixture = self.searches.mixture[lanes[j]]
        make_choices(
            choices, size, &self.searches.layout, n_read, self.walk_scratch, self.generators
        )
        for j in range(size):
            walk = self.walks + lanes[j]
            cell = first_read[j] + choices[j].chosen
            if choices[j].chosen < 0 or walk.log_time <= self.earliest:
                cell = walk.end_cell  # past the table's precision
            self.searches.source[lanes[j]] = (
                <const float*> self.searches.source[lanes[j]] + cell - walk.cell
            )
            walk.x, walk.cell = walk.x + (cell - walk.cell) * self.grid.spacing, cell

    cdef void start_searches(self, Trail trail, const int* lanes, int size) noexcept nogil:
        cdef Searches* searches = &self.searches
        cdef double events = 1 + self.process.epsilon
        cdef double[N_WALKS] rates
        cdef double[2] leeways
        cdef double room
        cdef Walk* walk
        cdef int j, lane
        for j in range(size):
            rates[j] = -self.walks[lanes[j]].x
        take_decays(rates, size)
        leeways[0] = -INFINITY
        for j in range(size):
            lane = lanes[j]
            walk = self.walks + lane
            if not -600 < walk.x < 600:  # where T is too small to hold it back, a walk can explode
                give_up(trail.doomed)
            walk.rate, room = rates[j], walk.log_time - self.earliest
            leeways[1] = walk.leeway if room > 0 else INFINITY
            searches.leeway[lane] = leeways[<int> (walk.cell == walk.end_cell)]
            searches.room[lane], searches.most_fall[lane] = room, max(room, 1e-3)
            searches.fall[lane] = searches.least_fall[lane] = 0
            searches.exposure[lane] = events * walk.rate * walk.left
