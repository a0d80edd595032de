"""Joint draws of every rate and hidden split, from the root down, after an upward pass.

Going down a branch with its rate unchanged, exp(-(1 + epsilon) rate * length) D(later) / D(now) is
the chance of passing no hidden split. At a split the next rate is drawn in proportion to the
inheritance kernel times D. On terminal branches the table T takes the place of D. With
propagators, the rate at the branch's end is drawn first, and that rate's column takes its place.
"""

from libc.math cimport INFINITY, exp, expm1, fabs, log

from dendropy_diversification.clads._branches cimport (
    STEP_EXTRAS,
    STEP_ROWS,
    STEP_SOURCES,
    STEP_START,
    bottom_of,
    needs_implicit_steps,
    top_of,
)
from dendropy_diversification.clads._grid_loops cimport Blend, phi_functions, whole_blocks
from dendropy_diversification.clads._inversion cimport Bracket, choose, narrow, next_guess
from dendropy_diversification.clads._lineages cimport SAMPLED, Lineage, add_lineage
from dendropy_diversification.clads._propagators cimport blend_at, transition
from dendropy_diversification.clads._tables cimport (
    HIDING,
    TIP,
    table_across,
    table_value,
    table_values,
)
from dendropy_diversification.clads._upward cimport UpwardPass
from dendropy_diversification.inference._random cimport accept, exponential, normal, uniform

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


cdef class Quadrature(UpwardPass):
    """The likelihood by `integrate`, and then any number of complete trees by `draw`."""

    cdef void daughters_unsampled(
        self, const int* branches, const double* s, double* out, int size
    ) noexcept nogil:
        cdef int j
        table_values(&self.tables, HIDING, branches, s, out, size)
        for j in range(size):
            out[j] *= 0.5

    cdef int draw_paths(self) except -1 nogil:
        cdef double target = uniform(self.rng) * self.root_weights[self.n_root - 1]
        cdef int branch, point = 0
        cdef Py_ssize_t i
        while self.root_weights[point] <= target and point < self.n_root - 1:
            point += 1
        self.plant(&self.tree, self.root_low + point * self.root_spacing)
        for branch in range(1, self.n_nodes):
            if self.left[branch] < 0:
                self.draw_terminal(branch)
            else:
                self.draw_internal(branch)
            self.path_end[branch] = <int> self.tree.size - 1
            if self.tree.size - self.n_nodes > self.most_hidden:
                return 0
        for i in range(1, self.tree.size if self.keeps_hidden else 0):
            branch = self.tree.at[i].branch
            if self.tree.at[i - 1].branch == branch and self.left[branch] >= 0:
                self.leave_grid(i)
        return 1

    cdef inline int choose_tap(self) noexcept nogil:
        return choose(self.taps, self.kernel.n_terms, self.grid.reach, self.rng)

    cdef inline Lineage* extend(
        self, Py_ssize_t parent, int branch, double x
    ) except NULL nogil:
        """Start the path's next lineage. It runs to the branch's end unless a split cuts it."""
        cdef Lineage* lineage = add_lineage(
            &self.tree, parent, branch, True, self.tree.at[parent].end
        )
        lineage.x, lineage.rate, lineage.end = x, exp(x), self.age[branch]
        return lineage

    cdef int draw_terminal(self, int branch) except -1 nogil:
        cdef Py_ssize_t parent = self.path_end[self.parent[branch]]
        cdef double events = 1 + self.process.epsilon
        cdef double low, log_age, u, reach, level
        cdef Lineage* lineage
        cdef int k, n_read = whole_blocks(self.kernel.n_terms)
        while True:
            low = self.tree.at[parent].x + self.grid.spacing * uniform(self.rng)
            low += self.grid.spacing * self.aim_taps(self.tree.at[parent].x, low)
            log_age = log(self.tree.at[parent].end)
            table_across(&self.tables, TIP, branch, low + log_age, self.rows, n_read)
            for k in range(self.kernel.n_terms):
                self.taps[k] *= max(self.rows[k], 0.0)
            lineage = self.extend(parent, branch, low + self.choose_tap() * self.grid.spacing)
            u = lineage.rate * lineage.start
            reach = log(table_value(&self.tables, TIP, branch, lineage.x + log_age)) + events * u
            level = reach - exponential(self.rng)
            if (
                not level > 0
                or table_value(&self.tables, HIDING, branch, lineage.x + log_age) == 0
                or self.tree.size - self.n_nodes > self.most_hidden
            ):
                lineage.fate = SAMPLED
                return 0
            u = self.invert_tip(branch, u, reach, level)
            lineage.end = min(u / lineage.rate, lineage.start)
            parent = self.tree.size - 1

    cdef double invert_tip(self, int branch, double u, double reach, double level) noexcept nogil:
        """Solve log(T / f) + (1 + epsilon) v = level, which rises from 0 to `reach` at v = u."""
        cdef Bracket bracket = Bracket(0, u, -level, reach - level, 0)
        cdef double v = u, miss
        cdef int _
        for _ in range(60):
            v = next_guess(&bracket)
            miss = log(max(table_value(&self.tables, TIP, branch, log(v)), 1e-300))
            miss += (1 + self.process.epsilon) * v - level
            if fabs(miss) < 1e-3 * min(reach, 1.0):
                break
            narrow(&bracket, v, miss)
        return v

    cdef inline int in_window(self, int branch, int cell) noexcept nogil:
        return min(max(cell, 0), self.windows[branch].size - 1)

    cdef int draw_internal(self, int branch) except -1 nogil:
        cdef Py_ssize_t parent = self.path_end[self.parent[branch]]
        cdef double low = self.grid.low + self.windows[branch].shift
        cdef const double* top = top_of(self, branch)
        cdef int k, cell = self.aim_taps(self.tree.at[parent].x, low)
        cdef double luck = uniform(self.rng)
        cdef Lineage* lineage
        for k in range(self.kernel.n_terms):
            self.taps[k] *= top[cell + k] if 0 <= cell + k < self.windows[branch].size else 0
        cell = self.in_window(branch, cell + self.choose_tap())
        lineage = self.extend(parent, branch, low + cell * self.grid.spacing)
        if self.uses_propagators and not needs_implicit_steps(self, branch):
            self.draw_bridge(branch, self.first_cell[branch] + cell)
        elif luck * top[cell] > bottom_of(self, branch)[cell] * exp(
            -(1 + self.process.epsilon) * lineage.rate * (lineage.start - lineage.end)
        ):
            self.draw_splits(branch, cell, luck)
        return 0

    cdef int draw_bridge(self, int branch, int cell) except -1 nogil:
        """Choose the rate at the branch's end, and then the splits that lead there."""
        cdef Lineage* lineage = self.tree.at + self.tree.size - 1
        cdef double left = lineage.start - self.age[branch]
        cdef double least = self.age[branch] * exp(self.propagators.first + self.propagators.step)
        cdef double low = self.propagators.low - self.log_age[branch]
        cdef double events = 1 + self.process.epsilon
        cdef const double* bottom = bottom_of(self, branch)
        cdef int size = self.windows[branch].size
        cdef int k, end_cell, first = self.first_cell[branch]
        cdef double value, luck, event_rate
        cdef Blend blend
        blend_at(&blend, &self.propagators, &self.tables, branch, self.span[branch])
        for k in range(size):
            self.rows[k] = bottom[k] * transition(&blend, cell, first + k)
        end_cell = first + choose(self.rows, size, cell - first, self.rng)
        value = transition(&blend, cell, end_cell)
        while self.tree.size - self.n_nodes <= self.most_hidden:
            luck = exponential(self.rng)
            event_rate = events * lineage.rate
            if cell == end_cell and (left <= least or log(value) + event_rate * left < luck):
                break
            if left > least and value > 0:
                left -= self.wait(
                    &blend, branch, cell, end_cell, left, event_rate, luck - log(value), luck
                )
                cell += <int> self.kernel.shifts[0]
                for k in range(self.kernel.n_terms):
                    self.taps[k] = 0
                    if 0 <= cell + k < self.propagators.size:
                        self.taps[k] = self.kernel.weights[k] * transition(
                            &blend, cell + k, end_cell
                        )
                cell += choose(self.taps, self.kernel.n_terms, end_cell - cell, self.rng)
                value = transition(&blend, cell, end_cell)
            else:  # past the table's precision
                cell, left = end_cell, min(left, least) / 2
            lineage.end = min(self.age[branch] + left, lineage.start)
            lineage = self.extend(self.tree.size - 1, branch, low + cell * self.grid.spacing)
        return 0

    cdef double wait(
        self, Blend* blend, int branch, int cell, int end_cell, double left, double event_rate,
        double level, double luck,
    ) noexcept nogil:
        """The time to the next split: where the log chance of none so far has fallen by `luck`.

        `blend` is left at that time.
        """
        cdef Bracket bracket = Bracket(0, left, -luck, INFINITY, 0)
        cdef double w = min(luck / event_rate, 0.5 * left)
        cdef double miss
        cdef int n_tries
        for n_tries in range(61):
            blend_at(
                blend, &self.propagators, &self.tables, branch,
                log(left - w) - self.log_age[branch],
            )
            miss = event_rate * w - level - log(transition(blend, cell, end_cell))
            if fabs(miss) < 1e-3 * min(luck, 1.0) or n_tries == 60:
                break
            narrow(&bracket, w, miss)
            if bracket.at_high < INFINITY:
                w = next_guess(&bracket)
            else:  # go on along the line from the start, at most halfway to the bracket's end
                w = min(w * luck / max(luck + miss, 0.1 * luck), 0.5 * (w + bracket.high))
                w = w if w > bracket.low and miss < INFINITY else 0.5 * (bracket.low + bracket.high)
        return w

    cdef int draw_splits(self, int branch, int cell, double luck) except -1 nogil:
        """Walk down the branch's steps. A split comes when the chance of none falls below luck."""
        cdef int size = self.windows[branch].size
        cdef int index = self.cross_branch(branch, True) - 1
        cdef double low = self.grid.low + self.windows[branch].shift
        cdef double scale = exp(self.windows[branch].shift)
        cdef double share = 1  # of the current step that is still below the walk
        cdef double value = top_of(self, branch)[cell]
        cdef double exposure, unsplit
        cdef const double* step
        cdef Lineage* lineage = self.tree.at + self.tree.size - 1
        cdef int k
        while index >= 0 and self.tree.size - self.n_nodes <= self.most_hidden:
            step = self.steps + <Py_ssize_t> index * (STEP_ROWS * size + STEP_EXTRAS)
            exposure = (1 + self.process.epsilon) * lineage.rate * step[STEP_ROWS * size + 1]
            unsplit = exp(-exposure * share) * step[STEP_START * size + cell]
            if luck * value <= unsplit:
                luck *= value / unsplit if value > 0 else 0
                index, share, value = index - 1, 1, step[STEP_START * size + cell]
                continue
            share = self.time_split(source_of(step, size, cell), exposure, share)
            lineage.end = min(
                step[STEP_ROWS * size] + share * step[STEP_ROWS * size + 1], lineage.start
            )
            cell += <int> self.kernel.shifts[0]
            for k in range(self.kernel.n_terms):
                self.taps[k] = self.within(step, size, scale, cell + k, share)
                self.taps[k] *= self.kernel.weights[k]
            cell = self.in_window(branch, cell + self.choose_tap())
            lineage = self.extend(self.tree.size - 1, branch, low + cell * self.grid.spacing)
            luck, value = uniform(self.rng), self.within(step, size, scale, cell, share)
        return 0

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
        u = self.rates[cell] * rate_scale * step[STEP_ROWS * size + 1] * share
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

    cdef void leave_grid(self, Py_ssize_t i) noexcept nogil:
        """Redraw a rate given its neighbours, so that a path's rates are not whole cells apart."""
        cdef Lineage* lineage = self.tree.at + i
        cdef int branch = lineage.branch
        cdef bint is_last = i == self.path_end[branch]
        cdef double exposure = (1 + self.process.epsilon) * (lineage.start - lineage.end)
        cdef double variance = self.process.sigma * self.process.sigma
        cdef double mean = (lineage - 1).x + lineage[1].x + variance
        cdef double spread = self.process.sigma * 0.7071067811865476
        cdef double x, rate, log_ratio
        cdef int _
        if is_last:
            # In preorder, the right child's path follows that of the left clade's last tip.
            mean += self.tree.at[self.path_end[self.right[branch] - 1] + 1].x - self.process.drift
            spread = self.process.sigma * 0.5773502691896258
        mean /= 3 if is_last else 2
        for _ in range(3):
            x = mean + spread * normal(self.rng)
            rate = exp(x)
            log_ratio = (lineage.rate - rate) * exposure
            if not is_last:
                log_ratio += log(
                    table_value(&self.tables, HIDING, branch, x + log(lineage.end))
                    / table_value(&self.tables, HIDING, branch, lineage.x + log(lineage.end))
                )
            if accept(self.rng, log_ratio):
                lineage.x, lineage.rate = x, rate
