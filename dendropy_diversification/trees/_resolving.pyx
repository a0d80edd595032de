"""Exact birth–death resolutions of polytomies, and the local rates that they are drawn under.

With net rate r and scale c = ρλ/r, a split is older than t with probability 1/F(t), where
F(t) = 1 + c (exp(rt) − 1). On that probability scale, splits are uniform. Going back in time
through a polytomy, each child joins at its own age and any pair of lineages may merge, so an
interval of probability Δ takes n lineages to n − m with weight (h(n) / h(n − m)) Δ^m / m!, where
h(n) counts the labelled histories of n lineages. Summing over the intervals gives the likelihood,
and sampling back through the sums gives a resolution.
"""

import numpy as np

from libc.math cimport exp, expm1, lgamma, log, log1p
from libc.stdlib cimport qsort

# Terms below this share of the largest are lost to rounding anyway.
cdef double NEGLIGIBLE = 1e-13


cdef inline double log_f(double age, double net, double scale) noexcept nogil:
    if net * age > 30:
        return net * age + log(scale) + log1p((1 / scale - 1) * exp(-net * age))
    return log1p(scale * expm1(net * age))


cdef inline double age_at(double level, double net, double scale) noexcept nogil:
    """Invert log_f."""
    if level > 300:
        return (level - log(scale)) / net
    return log1p(expm1(level) / scale) / net


cdef int ascending(const void* first, const void* second) noexcept nogil:
    cdef double a = (<const double*> first)[0], b = (<const double*> second)[0]
    return (a > b) - (a < b)


cdef class Polytomies:
    """A tree of any degree in preorder. Each node's children are listed youngest first.

    A node can join its sisters from the age in `entry`, which rises with its own age.
    """

    cdef const int[::1] parent, first_child, children
    cdef const double[::1] age, fraction, entry
    cdef double[::1] log_factorial, log_histories
    cdef Py_ssize_t widest, n_cells

    def __init__(self, parent, first_child, children, age, fraction, n_cells, entry):
        self.parent, self.first_child, self.children = parent, first_child, children
        self.age, self.fraction, self.n_cells, self.entry = age, fraction, n_cells, entry
        self.widest = np.diff(first_child).max()
        self.log_factorial = np.zeros(self.widest + 1)
        self.log_histories = np.zeros(self.widest + 1)
        cdef Py_ssize_t n
        for n in range(2, self.widest + 1):
            self.log_factorial[n] = lgamma(n + 1)
            self.log_histories[n] = self.log_histories[n - 1] + log(n * (n - 1) / 2.0)

    def log_likelihoods(self, const int[::1] nodes, const double[::1] rates, double turnover):
        """For each node and speciation rate, the log density of all that hangs from the node
        down to its children, up to a constant. A node at age 0 stands for undated splits.
        """
        result = np.empty((nodes.shape[0], rates.shape[0]))
        cdef double[:, ::1] out = result
        cdef Intervals intervals = Intervals(self)
        cdef Py_ssize_t row, column, place, degree
        cdef int node
        cdef double net, scale, total, age, level, log_rate
        for column in range(rates.shape[0]):
            net, log_rate = rates[column] * (1 - turnover), log(rates[column])
            for row in range(nodes.shape[0]):
                node = nodes[row]
                scale = self.fraction[node] / (1 - turnover)
                degree = self.first_child[node + 1] - self.first_child[node]
                if self.age[node] == 0:
                    level = log_f(self.age[self.parent[node]], net, scale)
                    out[row, column] = (degree - 1) * log(-expm1(-level))
                    continue
                level = log_f(self.age[node], net, scale)
                # The crown's two lineages are conditioned on survival.
                total = -2 * level if node == 0 else 2 * (net * self.age[node] - 2 * level)
                for place in range(self.first_child[node], self.first_child[node + 1]):
                    age = self.age[self.children[place]]
                    if age > 0:
                        total += log_rate - net * age + 2 * log_f(age, net, scale)
                if degree > 2:
                    intervals.fill(node, self.age[node], net, scale)
                    total += intervals.log_total(intervals.count - 1, 2)
                out[row, column] = total
        return result

    def resolve(
        self,
        const int[::1] nodes,
        const double[::1] rates,
        double turnover,
        const double[::1] uniforms,
        int[::1] left,
        int[::1] right,
        double[::1] age,
    ):
        """Resolve `nodes`, given in preorder, numbering the new splits after the old nodes.

        Takes up to four `uniforms` for each of their children.
        """
        cdef Intervals intervals = Intervals(self)
        cdef int[::1] active = np.empty(self.widest, dtype=np.int32)
        cdef int[::1] merges = np.empty(self.widest, dtype=np.int32)
        cdef double[::1] shares = np.empty(self.widest)
        cdef double[::1] age_above = np.asarray(self.age)[np.asarray(self.parent)]
        cdef const double* uniform = &uniforms[0]
        cdef Py_ssize_t row, step, i, n, pick, place, n_left
        cdef int node, split, fresh = <int> self.age.shape[0]
        cdef double net, scale, level
        for row in range(nodes.shape[0]):
            node = nodes[row]
            net, scale = rates[row] * (1 - turnover), self.fraction[node] / (1 - turnover)
            n = 2 if self.age[node] > 0 else 1
            intervals.fill(node, self.age[node] if n == 2 else age_above[node], net, scale)
            for step in range(intervals.count - 1, -1, -1):
                merges[step] = <int> intervals.draw_merges(step, n, uniform[step])
                n += merges[step] - intervals.joining[step]
            uniform += intervals.count

            place = self.first_child[node]
            n_left = self.first_child[node + 1] - place - 1
            n = 0
            for step in range(intervals.count):
                for i in range(intervals.joining[step]):
                    active[n + i] = self.children[place + i]
                n += intervals.joining[step]
                place += intervals.joining[step]
                for i in range(merges[step]):
                    shares[i] = uniform[i]
                uniform += merges[step]
                qsort(&shares[0], merges[step], sizeof(double), ascending)
                for i in range(merges[step]):
                    n_left -= 1
                    split = fresh if n_left else node
                    fresh += n_left > 0
                    level = intervals.level[step] - log1p(-shares[i] * intervals.share[step])
                    age[split] = min(
                        max(age_at(level, net, scale), intervals.start[step]),
                        intervals.start[step + 1],
                    )
                    pick = <Py_ssize_t> (uniform[0] * n)
                    n -= 1
                    left[split], active[pick] = active[pick], active[n]
                    pick = <Py_ssize_t> (uniform[1] * n)
                    right[split], active[pick] = active[pick], split
                    uniform += 2
                    if left[split] < age_above.shape[0]:
                        age_above[left[split]] = age[split]
                    if right[split] < age_above.shape[0]:
                        age_above[right[split]] = age[split]
            if n_left:
                left[node], right[node] = active[0], active[1]


cdef class Intervals:
    """The sums over one polytomy's resolutions, between each child's age and the next."""

    cdef Polytomies tree
    cdef Py_ssize_t count, width, peak
    cdef int[::1] joining, joined
    cdef double[::1] start, level, share, log_mass
    # For the selected step: a term's ratio to the one before, times its number of merges.
    cdef double[::1] rise
    # weight[step * width + n]: log of h(n) times the weight of starting `step` with n lineages.
    cdef double[::1] weight

    def __init__(self, Polytomies tree):
        self.tree = tree
        self.joining, self.joined = np.empty((2, tree.widest), dtype=np.int32)
        self.start, self.level, self.share, self.log_mass = np.empty((4, tree.widest + 1))
        self.rise = np.empty(tree.widest + 1)
        self.weight = np.empty(tree.n_cells)

    cdef void fill(self, int node, double oldest, double net, double scale) noexcept:
        cdef Py_ssize_t place, step, n, new
        cdef double age
        self.count = 0
        self.width = self.tree.first_child[node + 1] - self.tree.first_child[node] + 1
        for place in range(self.tree.first_child[node], self.tree.first_child[node + 1]):
            age = self.tree.entry[self.tree.children[place]]
            if self.count == 0 or age > self.start[self.count - 1]:
                self.start[self.count], self.joining[self.count] = age, 0
                self.count += 1
            self.joining[self.count - 1] += 1
            self.joined[self.count - 1] = <int> (place - self.tree.first_child[node] + 1)
        self.start[self.count] = oldest
        for step in range(self.count + 1):
            self.level[step] = log_f(self.start[step], net, scale)
        for step in range(self.count):
            self.share[step] = max(-expm1(self.level[step] - self.level[step + 1]), 1e-300)
            self.log_mass[step] = log(self.share[step]) - self.level[step]

        self.weight[self.joined[0]] = self.tree.log_histories[self.joined[0]]
        for step in range(1, self.count):
            new = self.joining[step]
            self.select(step - 1)
            for n in range(1, self.joined[step - 1] + 1):
                self.weight[step * self.width + n + new] = (
                    self.log_total(step - 1, n)
                    + self.tree.log_histories[n + new]
                    - self.tree.log_histories[n]
                )
        self.select(self.count - 1)

    cdef void select(self, Py_ssize_t step) noexcept:
        """Prepare for `log_total` on `step`, with `n_end` rising from call to call."""
        cdef Py_ssize_t n
        cdef double* weight = &self.weight[step * self.width]
        self.peak = 0
        for n in range(self.fewest(step, 1) + 1, self.joined[step] + 1):
            self.rise[n] = exp(weight[n] - weight[n - 1] + self.log_mass[step])

    cdef inline Py_ssize_t fewest(self, Py_ssize_t step, Py_ssize_t n_end) noexcept:
        """The fewest lineages with which `step` can start and end with `n_end`."""
        return max(n_end, self.joining[step] + (step > 0))

    cdef inline double term(self, Py_ssize_t step, Py_ssize_t n, Py_ssize_t n_end) noexcept:
        return (
            self.weight[step * self.width + n]
            + (n - n_end) * self.log_mass[step]
            - self.tree.log_factorial[n - n_end]
        )

    cdef double log_total(self, Py_ssize_t step, Py_ssize_t n_end) noexcept:
        """Sum the ways to end `step` with `n_end` lineages.

        The terms are log-concave, and their peak moves up with `n_end`, so few need a visit.
        """
        cdef Py_ssize_t low = self.fewest(step, n_end), high = self.joined[step], n
        cdef double term = 1, total = 1
        self.peak = max(self.peak, low)
        while self.peak < high and self.rise[self.peak + 1] > self.peak + 1 - n_end:
            self.peak += 1
        for n in range(self.peak + 1, high + 1):
            term *= self.rise[n] / (n - n_end)
            total += term
            if term < NEGLIGIBLE:
                break
        term = 1
        for n in range(self.peak, low, -1):
            term *= (n - n_end) / self.rise[n]
            total += term
            if term < NEGLIGIBLE:
                break
        return self.term(step, self.peak, n_end) + log(total)

    cdef Py_ssize_t draw_merges(self, Py_ssize_t step, Py_ssize_t n_end, double uniform) noexcept:
        self.select(step)
        cdef double total = self.log_total(step, n_end)
        cdef Py_ssize_t n
        for n in range(self.fewest(step, n_end), self.joined[step] + 1):
            uniform -= exp(self.term(step, n, n_end) - total)
            if uniform < 0:
                return n - n_end
        return self.peak - n_end


cdef inline void transition(const double[:, ::1] step, double* source, double* out) noexcept nogil:
    """Multiply by a symmetric matrix, row by row so that the inner loop vectorises."""
    cdef Py_ssize_t i, j, size = step.shape[0]
    cdef const double* row
    cdef double factor
    for j in range(size):
        out[j] = 0
    for i in range(size):
        row, factor = &step[i, 0], source[i]
        if factor > 1e-30:
            for j in range(size):
                out[j] += factor * row[j]


cdef inline double multiply(double* target, double* factor, Py_ssize_t size) noexcept nogil:
    """Multiply in place, rescale to sum 1, and return the sum before that."""
    cdef double total = 0, inverse
    cdef Py_ssize_t i
    for i in range(size):
        target[i] *= factor[i]
        total += target[i]
    inverse = 1 / total
    for i in range(size):
        target[i] *= inverse
    return total


def pass_up(const int[::1] parent, double[:, ::1] belief, const double[:, ::1] step):
    """Multiply each node's likelihoods by its descendants', for a state that moves by `step`
    along each branch. Returns the log of the factor by which the root's row was scaled down.
    """
    cdef double[::1] message = np.empty(step.shape[0])
    cdef double log_scale = 0
    cdef Py_ssize_t node
    for node in range(parent.shape[0] - 1, 0, -1):
        transition(step, &belief[node, 0], &message[0])
        log_scale += log(multiply(&belief[parent[node], 0], &message[0], step.shape[0]))
    return log_scale


def pass_down(const int[::1] parent, double[:, ::1] belief, const double[:, ::1] step):
    """Turn the result of `pass_up`, with the root's posterior in row 0, into posteriors."""
    cdef double[::1] message = np.empty(step.shape[0]), others = np.empty(step.shape[0])
    cdef Py_ssize_t node, i
    for node in range(1, parent.shape[0]):
        transition(step, &belief[node, 0], &message[0])
        for i in range(step.shape[0]):
            others[i] = belief[parent[node], i] / message[i]
        transition(step, &others[0], &message[0])
        multiply(&belief[node, 0], &message[0], step.shape[0])
