"""Joint draws of every rate and hidden split, from the root down, after an upward pass.

Going down a branch with its rate unchanged, exp(-(1 + epsilon) rate * length) D(later) / D(now) is
the chance of passing no hidden split. At a split the next rate is drawn in proportion to the
inheritance kernel times D. With propagators, only the rates at a branch's two ends are drawn here.
Its splits, and those of terminal branches, are left to `_hidden_splits.pyx`.
"""

import numpy as np

cimport cython
from libc.math cimport exp, expm1, log
from numpy.random cimport bitgen_t

from dendropy_diversification._native._random cimport accept, uniform
from dendropy_diversification.clads.histories._doomed cimport is_capped
from dendropy_diversification.clads.histories._lineages cimport Buffer, Lineage
from dendropy_diversification.clads.histories._paths cimport Paths, Trail, add_to_path, start_path
from dendropy_diversification.clads.process._inheritance cimport draw_between, mean_step
from dendropy_diversification.clads.quadrature.messages._branches cimport (
    STEP_EXTRAS,
    STEP_ROWS,
    STEP_SOURCES,
    STEP_START,
    Branches,
    Window,
    aim_at,
    bottom_of,
    top_of,
)
from dendropy_diversification.clads.quadrature.messages._grid cimport Grid
from dendropy_diversification.clads.quadrature.messages._grid_loops cimport (
    BLOCK,
    Stencil,
    phi_functions,
    prefetch,
)
from dendropy_diversification.clads.quadrature.messages._propagators cimport (
    Blend,
    below_cherries,
    blend_at,
    transition,
)
from dendropy_diversification.clads.quadrature.messages._upward cimport (
    Messages,
    fetch_ahead,
    is_propagated,
)
from dendropy_diversification.clads.quadrature.paths._hidden_splits cimport Walks

# The mean of a branch's last rate is taken over the cells that hold all but this much of its law.
cdef double UNSEEN_SHARE = 0.01
cdef int LONG_RUN = 2000  # of hidden splits on one branch, which cost more than crossing it anew

# The source term across one recorded step, as a quadratic in the share of the step.
cdef struct Quadratic:
    double constant
    double linear
    double square


cdef inline Quadratic source_of(const double* step, int size, int cell) noexcept nogil:
    cdef double first = step[STEP_SOURCES * size + cell]
    cdef double middle = step[(STEP_SOURCES + 1) * size + cell]
    cdef double last = step[(STEP_SOURCES + 2) * size + cell]
    return Quadratic(first, 4 * middle - 3 * first - last, 2 * (first - 2 * middle + last))


cdef inline bint collapses(const double* step, int size, int cell) noexcept nogil:
    """Whether the source falls so early in the step that a quadratic far overstates it."""
    cdef double first = step[STEP_SOURCES * size + cell]
    cdef double middle = step[(STEP_SOURCES + 1) * size + cell]
    cdef double last = step[(STEP_SOURCES + 2) * size + cell]
    return first > 2 * middle and first - middle > 6 * (middle - last)


@cython.final
cdef class DownwardPaths(Paths):
    """Any number of draws under the parameters that `messages` last integrated."""

    cdef Messages messages
    cdef Walks walks
    cdef const int[::1] tips
    cdef bitgen_t* rng
    # Parts of the messages.
    cdef Branches branches
    cdef const Grid* grid
    cdef const Stencil* kernel

    def __init__(self, tree, Messages messages):
        self.messages, self.walks = messages, Walks(tree, messages)
        self.tips = np.flatnonzero(tree.left < 0).astype(np.intc)
        self.branches, self.grid = messages.branches, messages.grid
        self.process, self.kernel = &self.branches.process, &self.branches.kernel
        self.unsampled = self.branches.unsampled

    cdef int draw(self, Trail trail, bitgen_t* rng) except -1 nogil:
        cdef int place, later, block
        self.rng = rng
        self.branches.n_draws += 1
        trail.root_x = self.walks.end_x[0] = self.draw_root(trail.root_share, &trail.luck[0, 0])
        for place in range(self.branches.postorder.shape[0] - 1, -1, -1):
            later = self.branches.postorder[max(place - 4, 0)]
            for block in range(2 * self.branches.windows[later].size // BLOCK):
                prefetch(bottom_of(self.branches, later) + block * BLOCK)
            fetch_ahead(self.messages, later + 16)
            self.draw_branch(trail, self.branches.postorder[place])
        if self.branches.crosses_tips:
            return 0
        if self.messages.uses_propagators:
            self.walks.walk(trail, self.branches.postorder, False)
        return self.walks.walk(trail, self.tips, True)

    cdef void polish(self, Buffer* tree, const int* path_end, bitgen_t* rng) noexcept nogil:
        cdef double[2] daughters
        cdef Py_ssize_t i
        cdef int branch
        for i in range(1, tree.size):
            branch = tree.at[i].branch
            if tree.at[i - 1].branch == branch and self.messages.left[branch] >= 0:
                daughters[0] = tree.at[i + 1].x
                # In preorder, the right child's path follows that of the left clade's last tip.
                daughters[1] = tree.at[path_end[self.messages.right[branch] - 1] + 1].x
                self.leave_grid(tree.at + i, daughters, 2 if i == path_end[branch] else 1, rng)
            elif self.branches.crosses_tips and i != path_end[branch]:
                self.leave_grid(tree.at + i, &tree.at[i + 1].x, 1, rng)

    cdef double draw_root(self, double share, float* luck) noexcept nogil:
        cdef const double* weights = self.messages.root_weights
        cdef int point, chosen = 0, last = self.messages.n_root - 1
        cdef double target = (uniform(self.rng) if share < 0 else share) * weights[last]
        cdef double mean = 0
        for point in range(last):
            chosen += weights[point] <= target
            mean += weights[last] - weights[point]
        if weights[last] > 0:
            luck[0] = <float> ((chosen - mean / weights[last]) * self.messages.root_spacing)
        return self.messages.root_low + chosen * self.messages.root_spacing

    cdef inline int choose_tap(self, float* luck) noexcept nogil:
        """An index in proportion to `taps`, which are overwritten; the middle if they are all 0."""
        cdef double* taps = self.branches.taps
        cdef double target, total = 0, sum_of_totals = 0
        cdef int k, chosen = 0, n_taps = self.kernel.n_terms
        for k in range(n_taps):
            total += taps[k]
            taps[k] = total
            sum_of_totals += total
        if not total > 0:
            return self.grid.reach
        target = total * uniform(self.rng)
        for k in range(n_taps - 1):
            chosen += taps[k] <= target
        luck[0] += <float> ((chosen - n_taps + sum_of_totals / total) * self.grid.spacing)
        return chosen

    cdef inline int in_window(self, int branch, int cell) noexcept nogil:
        return min(max(cell, 0), self.branches.windows[branch].size - 1)

    cdef int draw_branch(self, Trail trail, int branch) except -1 nogil:
        cdef const Window* window = self.branches.windows + branch
        cdef double low = self.grid.low + window.shift
        cdef const double* top = top_of(self.branches, branch)
        cdef double* taps = self.branches.taps
        cdef double mother = self.walks.end_x[self.messages.parent[branch]]
        cdef int k, cell = aim_at(self.branches, mother, low)
        for k in range(self.kernel.n_terms):
            taps[k] *= top[cell + k] if 0 <= cell + k < window.size else 0
        cell = self.in_window(branch, cell + self.choose_tap(&trail.luck[0, branch]))
        if is_propagated(self.messages, branch):
            self.walks.top_cell[branch] = self.messages.first_cell[branch] + cell
            cell = self.draw_bottom_cell(branch, cell, &trail.luck[1, branch])
            self.walks.bottom_cell[branch] = self.messages.first_cell[branch] + cell
        else:
            cell = self.draw_splits(trail, branch, cell)
        self.walks.end_x[branch] = low + cell * self.grid.spacing
        return 0

    cdef int draw_bottom_cell(self, int branch, int top_cell, float* luck) noexcept nogil:
        """D at the top is the sum of the chances, so the search can start among the likeliest."""
        cdef const double* bottom = bottom_of(self.branches, branch)
        cdef double total = top_of(self.branches, branch)[top_cell]
        cdef double target = uniform(self.rng) * total
        cdef double enough = (1 - UNSEEN_SHARE) * total
        cdef double chance, seen = 0, near = 0, moment = 0
        cdef int first = self.messages.first_cell[branch]
        cdef int low = 0, high = self.branches.windows[branch].size
        cdef int turn, cell, chosen = top_cell
        cdef Blend blend
        if self.messages.is_tabled[branch]:  # then the sum takes in rates beyond the window
            bottom = below_cherries(&self.messages.propagators) + first
            low, high = -first, self.messages.propagators.size - first
        blend_at(
            &blend, &self.messages.propagators, self.messages.tables, branch,
            self.messages.span[branch], first,
        )
        for turn in range(2 * (high - low)):
            cell = top_cell + (-(turn + 1) // 2 if turn % 2 else turn // 2)
            if low <= cell < high:
                chance = bottom[cell] * transition(&blend, top_cell, cell)
                chosen = cell if (chance > 0) & (seen <= target) else chosen
                if seen < enough:
                    near, moment = near + chance, moment + chance * cell
                seen += chance
                if seen > max(target, enough):
                    break
        if target < near:
            luck[0] = <float> ((chosen - moment / near) * self.grid.spacing)
        return chosen

    cdef int draw_splits(self, Trail trail, int branch, int cell) except -1 nogil:
        """Walk down the branch's steps, and return the cell at its end.

        A split comes when the chance of none falls below a random level. The steps up the branch
        skip what D does at fast rates, which hardly counts at their ends. Within them it can lure a
        walk to the fastest cells and hold it there, so such a walk goes on along finer steps.
        """
        cdef int size = self.branches.windows[branch].size
        cdef double low = self.grid.low + self.branches.windows[branch].shift
        cdef double scale = exp(self.branches.windows[branch].shift)
        cdef double x = low + cell * self.grid.spacing
        cdef double rate = scale * self.branches.rates[cell]
        cdef double events = 1 + self.process.epsilon
        cdef double start = self.branches.age[self.branches.parent[branch]]
        cdef double share = 1  # of the current step that is still below the walk
        cdef double level = uniform(self.rng)
        cdef double value = top_of(self.branches, branch)[cell]
        cdef double end, exposure, left
        cdef double unsplit = exp(-events * rate * (start - self.branches.age[branch]))
        cdef double* taps = self.branches.taps
        cdef const double* steps = NULL
        cdef const double* step
        cdef int k, index = -1, n_splits = 0
        cdef bint is_graded = False
        start_path(trail, branch, rate)
        unsplit *= bottom_of(self.branches, branch)[cell]
        if level * value > unsplit:
            steps = self.branches.steps_of(branch, &index)
            index -= 1
        if value > unsplit:  # the luck of having any split, each of which moves the rate
            trail.luck[1, branch] = <float> (
                (unsplit / value - (index < 0)) * mean_step(self.process)
            )
        while index >= 0 and not is_capped(trail.doomed):
            step = steps + <Py_ssize_t> index * (STEP_ROWS * size + STEP_EXTRAS)
            exposure = events * rate * step[STEP_ROWS * size + 1]
            unsplit = exp(-exposure * share) * step[STEP_START * size + cell]
            if level * value <= unsplit:
                level *= value / unsplit if value > 0 else 0
                index, share, value = index - 1, 1, step[STEP_START * size + cell]
                continue
            left = step[STEP_ROWS * size] - self.branches.age[branch]
            left += share * step[STEP_ROWS * size + 1]
            if not is_graded and left > 0 and (n_splits > LONG_RUN or collapses(step, size, cell)):
                steps, is_graded = self.branches.graded_steps(branch, left, &index), True
                index, share = index - 1, 1
                step = steps + <Py_ssize_t> index * (STEP_ROWS * size + STEP_EXTRAS)
                value = self.within(step, size, scale, cell, share)
                continue
            share = self.time_split(source_of(step, size, cell), exposure, share)
            end = min(step[STEP_ROWS * size] + share * step[STEP_ROWS * size + 1], start)
            add_to_path(trail, branch, x, rate, start, end, False)
            n_splits += 1
            cell += <int> self.kernel.shifts[0]
            for k in range(self.kernel.n_terms):
                taps[k] = self.within(step, size, scale, cell + k, share)
                taps[k] *= self.kernel.weights[k]
            cell = self.in_window(branch, cell + self.choose_tap(&trail.luck[1, branch]))
            x, rate, start = low + cell * self.grid.spacing, scale * self.branches.rates[cell], end
            level, value = uniform(self.rng), self.within(step, size, scale, cell, share)
        add_to_path(trail, branch, x, rate, start, self.branches.age[branch], True)
        return cell

    cdef double within(
        self, const double* step, int size, double rate_scale, int cell, double share
    ) noexcept nogil:
        """D part of the way through a step."""
        cdef Quadratic source
        cdef double[5] phi
        cdef double u, gain
        if not 0 <= cell < size:
            return 0
        source = source_of(step, size, cell)
        u = self.branches.rates[cell] * rate_scale * step[STEP_ROWS * size + 1] * share
        phi_functions((1 + self.process.epsilon) * u, phi)
        gain = phi[1] * source.constant
        gain += share * (phi[2] * source.linear + 2 * share * phi[3] * source.square)
        return phi[0] * step[STEP_START * size + cell] + u * max(gain, 0.0)

    cdef double time_split(self, Quadratic source, double exposure, double share) noexcept nogil:
        """Draw t below `share` in proportion to exp(-exposure (share - t)) source(t)."""
        cdef double any_event = -expm1(-exposure * share)
        cdef double ceiling = max(
            source.constant, source.constant + share * (source.linear + share * source.square)
        )
        cdef double t = -0.5 * source.linear / source.square
        cdef int _
        if 0 < t < share:
            ceiling = max(ceiling, source.constant + 0.5 * t * source.linear)
        for _ in range(1000):
            t = max(share + log(1 - any_event * uniform(self.rng)) / exposure, 0.0)
            if ceiling * uniform(self.rng) <= (
                source.constant + t * (source.linear + t * source.square)
            ):
                break
        return t

    cdef void leave_grid(
        self, Lineage* lineage, const double* daughters, int n_daughters, bitgen_t* rng
    ) noexcept nogil:
        """Redraw a rate given its neighbours, so that a path's rates are not whole cells apart."""
        cdef double exposure = (1 + self.process.epsilon) * (lineage.start - lineage.end)
        cdef double x, rate, log_ratio
        cdef int _
        for _ in range(3):
            x = draw_between(
                self.process, lineage.x, (lineage - lineage.up).x, daughters, n_daughters, rng
            )
            rate = exp(x)
            log_ratio = (lineage.rate - rate) * exposure
            if n_daughters == 1:  # the other is doomed
                log_ratio += log(
                    self.unsampled.of_daughter(lineage.branch, rate, lineage.end)
                    / self.unsampled.of_daughter(lineage.branch, lineage.rate, lineage.end)
                )
            if accept(rng, log_ratio):
                lineage.x, lineage.rate = x, rate
