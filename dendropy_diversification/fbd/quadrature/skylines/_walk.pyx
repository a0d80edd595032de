"""Many small Metropolis moves of the three skylines, the pulses and the walks' scales.

Their likelihood is a quadratic in the `sketch.features` of a window of pieces. The prior is the
model's, with each step's jump summed out. A *node* is a run of pieces that share λ and μ.
"""

import numpy as np

cimport cython
from libc.math cimport exp, fabs, log, log1p
from numpy.random cimport bitgen_t

from dendropy_diversification._native._random cimport accept, bit_generator_of, normal, uniform

# The rows of a state, by piece. The log rates come first, and then the pulse's level.
cdef enum:
    SPECIATION, EXTINCTION, FOSSIL, LEVEL, N_ROWS

cdef enum:
    N_FEATURES = 4
    CURRENT = 0
    TRIAL = 1


@cython.final
cdef class Walk:
    """One thread's. `prior` is a `layout.SkylinePrior`, and the rest are a sketch's."""

    cdef const Py_ssize_t[::1] nodes, smoothed
    cdef const unsigned char[:, ::1] has_step
    cdef const unsigned char[::1] has_pulse
    cdef const double[::1] lengths, centres, spreads, scales, scale_chances, shares
    cdef const double[:, ::1] origin, powers, information, offsets
    cdef double jump_chance, jump_sd, pulse_odds
    cdef double[::1] shifts, slope, changes
    cdef Py_ssize_t[::1] changed
    # Each of the next four holds the current state and the trial.
    cdef double[:, :, ::1] state, features, log_priors
    cdef Py_ssize_t places[2][3]
    cdef Py_ssize_t first, after, low, high  # the window's nodes, and the trial's pieces
    cdef bitgen_t* rng

    def __init__(self, prior, origin, powers):
        n = len(prior.lengths)
        self.nodes, self.smoothed, self.has_step = prior.nodes, prior.smoothed, prior.has_step
        self.lengths, self.centres, self.spreads = prior.lengths, prior.centres, prior.spreads
        self.scales, self.scale_chances = prior.scales, prior.scale_chances
        self.jump_chance, self.jump_sd = prior.jump_chance, prior.jump_sd
        self.has_pulse, self.pulse_odds = prior.has_pulse, prior.pulse_odds
        self.shares, self.shifts = prior.shares, -np.log1p(-prior.shares)
        self.origin, self.powers = origin, powers
        self.state, self.features, self.log_priors = np.zeros((3, 2, n, N_ROWS))
        self.changes, self.changed = np.zeros(N_FEATURES * n), np.zeros(N_FEATURES * n, np.intp)

    def run(
        self, state, offsets, places, window, slope, information, Py_ssize_t n_moves, generator
    ):
        """Returns the new state and places of the scales, and the gain in log density.

        `offsets` are added to the log rates, outside their prior. A rate with no steps has the
        place -1.
        `slope`, at the state given, and `information` are for the pieces of the `window` of nodes.
        """
        cdef Py_ssize_t _, p, rate, n = self.lengths.shape[0]
        cdef double gain = 0
        np.asarray(self.state)[:] = state
        (self.first, self.after), self.offsets = window, offsets.copy()
        self.slope, self.information = slope.copy(), information
        self.rng = bit_generator_of(generator)
        for rate in range(3):
            self.places[CURRENT][rate] = self.places[TRIAL][rate] = places[rate]
        with nogil:
            for p in range(n):
                set_features(self, p)
                for rate in range(N_ROWS):
                    self.log_priors[TRIAL, p, rate] = log_prior(self, p, rate)
            self.low, self.high = 0, n
            copy(self, TRIAL, CURRENT)
            for _ in range(n_moves):
                self.low, self.high = n, 0
                gain += judge(self, propose(self))
        return np.array(self.state[CURRENT]), np.array(self.places[CURRENT]), gain


cdef inline Py_ssize_t pick(Walk self, Py_ssize_t n) noexcept nogil:
    return <Py_ssize_t> (uniform(self.rng) * n)


cdef inline (Py_ssize_t, Py_ssize_t) run_around(Walk self, Py_ssize_t node) noexcept nogil:
    """Nodes of the window, few or many, that begin, end or lie near this one."""
    cdef double u = uniform(self.rng)
    cdef Py_ssize_t length = 1 + <Py_ssize_t> (1.5 * u * u * u * u * (self.after - self.first))
    cdef Py_ssize_t first = node - pick(self, length)
    return max(first, self.first), min(first + length, self.after)


cdef inline void touch(Walk self, Py_ssize_t first, Py_ssize_t after) noexcept nogil:
    self.low, self.high = min(self.low, self.nodes[first]), max(self.high, self.nodes[after])


cdef double propose(Walk self) noexcept nogil:
    """Change the trial. Returns the log of the move's Jacobian and its ratio of chances."""
    cdef Py_ssize_t first, after, rate, node = self.first + pick(self, self.after - self.first)
    cdef double kind = uniform(self.rng), size, ratio = 0
    if kind < 0.25 and self.pulse_odds > 0:
        ratio = change_pulse(self, node)
        return ratio + compensate(self, node, EXTINCTION if kind < 0.2 else SPECIATION)
    # Which move follows may depend on the pulses that are on, as none of them changes that.
    if kind < 0.45 and resize_pulses(self, node):
        return compensate(self, node, EXTINCTION) if kind < 0.37 else 0
    if not self.smoothed.shape[0]:
        return 0
    rate = self.smoothed[pick(self, self.smoothed.shape[0])]
    if kind > 0.97:
        return rescale(self, rate)
    if kind > 0.9:
        move_step(self, node, rate)
        return 0
    first, after = run_around(self, node)
    size = normal(self.rng) * (0.08 + 1.2 * uniform(self.rng) ** 3)
    shift(self, first, after, rate, size)
    if kind > 0.6 and rate != FOSSIL:
        node = min(max(node + pick(self, 3) - 1, self.first), self.after - 1)
        return compensate(self, node, pick(self, 2))
    return 0


cdef inline void shift(
    Walk self, Py_ssize_t first, Py_ssize_t after, Py_ssize_t rate, double size
) noexcept nogil:
    """By a box or an arch."""
    cdef bint is_arched = uniform(self.rng) < 0.5
    cdef Py_ssize_t node, p
    cdef double x
    touch(self, first, after)
    for node in range(first, after):
        x = (node - first + 1.0) / (after - first + 1)
        for p in range(self.nodes[node], self.nodes[node + 1]):
            self.state[TRIAL, p, rate] += size * (4 * x * (1 - x) if is_arched else 1)


cdef inline void move_step(Walk self, Py_ssize_t node, Py_ssize_t rate) noexcept nogil:
    """Swap the steps either side of a node."""
    cdef Py_ssize_t p, first = self.nodes[node], after = self.nodes[node + 1]
    cdef double change
    if first > 0 and after < self.lengths.shape[0]:
        change = self.state[TRIAL, first - 1, rate] - self.state[TRIAL, first, rate]
        change += self.state[TRIAL, after, rate] - self.state[TRIAL, after - 1, rate]
        touch(self, node, node + 1)
        for p in range(first, after):
            self.state[TRIAL, p, rate] += change


cdef inline double rescale(Walk self, Py_ssize_t rate) noexcept nogil:
    """Change a walk's scale, and half the time the window's steps with it."""
    cdef Py_ssize_t p, n_steps = 0, old = self.places[CURRENT][rate]
    cdef Py_ssize_t new = old + (1 + pick(self, 16)) * (2 * pick(self, 2) - 1)
    cdef Py_ssize_t first = self.nodes[self.first], after = self.nodes[self.after]
    cdef double mean = 0, factor
    if old < 0 or not 0 <= new < self.scales.shape[0]:
        return 0
    self.places[TRIAL][rate], self.low, self.high = new, 0, self.lengths.shape[0]
    if uniform(self.rng) < 0.5:
        return 0
    factor = self.scales[new] / self.scales[old]
    for p in range(first, after):
        mean += self.state[TRIAL, p, rate] / (after - first)
        n_steps += (p > first) * self.has_step[rate, p]
    for p in range(first, after):
        self.state[TRIAL, p, rate] = mean + factor * (self.state[TRIAL, p, rate] - mean)
    return n_steps * log(factor)


cdef inline double change_pulse(Walk self, Py_ssize_t node) noexcept nogil:
    """Turn one on or off, or swap it with the next."""
    cdef Py_ssize_t p = self.nodes[node] + pick(self, self.nodes[node + 1] - self.nodes[node])
    cdef Py_ssize_t n = self.shares.shape[0] - 1
    cdef double kind = uniform(self.rng), old = self.state[TRIAL, p, LEVEL]
    if not self.has_pulse[p]:
        return 0
    touch(self, node, node + 1)
    if kind < 0.75:
        self.state[TRIAL, p, LEVEL] = 0 if old else 1 + pick(self, n)
        return -log(n) if old else log(n)
    if p + 1 < self.nodes[self.after] and self.has_pulse[p + 1]:
        self.high = max(self.high, p + 2)
        self.state[TRIAL, p, LEVEL] = self.state[TRIAL, p + 1, LEVEL]
        self.state[TRIAL, p + 1, LEVEL] = old
    return 0


cdef inline bint resize_pulses(Walk self, Py_ssize_t node) noexcept nogil:
    """Those of the node that are on. Returns whether there are any."""
    cdef Py_ssize_t p
    cdef double new
    for p in range(self.nodes[node], self.nodes[node + 1]):
        if self.state[TRIAL, p, LEVEL]:
            touch(self, node, node + 1)
            new = self.state[TRIAL, p, LEVEL] + (1 + pick(self, 6)) * (2 * pick(self, 2) - 1)
            if 1 <= new < self.shares.shape[0]:
                self.state[TRIAL, p, LEVEL] = new
    return self.low < self.high


cdef inline double events(Walk self, int which, Py_ssize_t p, Py_ssize_t rate) noexcept nogil:
    """A lineage's births or deaths in a piece."""
    cdef double pulse = self.shifts[<Py_ssize_t> self.state[which, p, LEVEL]]
    cdef double own = self.state[which, p, rate] + self.offsets[p, rate]
    return self.lengths[p] * exp(own + (rate == EXTINCTION) * pulse)


cdef double compensate(Walk self, Py_ssize_t node, Py_ssize_t rate) noexcept nogil:
    """Scale a run of one rate so that the clade grows as much as it did, which the data fix best.

    Returns the log Jacobian.
    """
    cdef Py_ssize_t p, other, first, after
    cdef double old = 0, trial = 0, wanted = 0, before, now, factor
    if self.low >= self.high or self.spreads[rate] == 0 or uniform(self.rng) < 0.1:
        return 0
    first, after = run_around(self, node)
    touch(self, first, after)
    first, after = self.nodes[first], self.nodes[after]
    for p in range(self.low, self.high):
        for other in range(2):
            if other == rate and first <= p < after:
                before = events(self, CURRENT, p, rate)
                old += before
                trial += events(self, TRIAL, p, rate) if differs(self, p, rate) else before
            elif differs(self, p, other):
                before, now = events(self, CURRENT, p, other), events(self, TRIAL, p, other)
                wanted += before - now if other == rate else now - before
    factor = log((old + wanted) / trial)  # NaN, and so refused, if the run has too few events
    for p in range(first, after):
        self.state[TRIAL, p, rate] += factor
    return -log1p(wanted / old)


cdef inline bint differs(Walk self, Py_ssize_t p, Py_ssize_t rate) noexcept nogil:
    if rate == EXTINCTION and self.state[TRIAL, p, LEVEL] != self.state[CURRENT, p, LEVEL]:
        return True
    return self.state[TRIAL, p, rate] != self.state[CURRENT, p, rate]


cdef inline void set_features(Walk self, Py_ssize_t p) noexcept nogil:
    """The trial's."""
    cdef const double* at = &self.state[TRIAL, p, 0]
    cdef double* out = &self.features[TRIAL, p, 0]
    cdef Py_ssize_t level = <Py_ssize_t> at[LEVEL]
    cdef const double* powers = &self.powers[p, 0]
    cdef double toll = at[EXTINCTION] + self.offsets[p, 1] + self.shifts[level]
    toll = exp(powers[1] * (toll - self.origin[p, 1]))
    out[0] = exp(powers[0] * (at[SPECIATION] + self.offsets[p, 0] - self.origin[p, 0])) / powers[0]
    out[1], out[2], out[3] = toll / powers[1], at[FOSSIL], toll * self.shares[level]


cdef inline double log_prior(Walk self, Py_ssize_t p, Py_ssize_t row) noexcept nogil:
    """In the trial, of a piece's pulse or of the step into it."""
    cdef double hazard, step, scale, jump
    cdef Py_ssize_t level = <Py_ssize_t> self.state[TRIAL, p, LEVEL]
    if row == LEVEL:
        if not level:
            return 0
        hazard = events(self, TRIAL, p, EXTINCTION) * self.shares[level]
        return log(self.pulse_odds * hazard) - hazard
    if not self.has_step[row, p]:
        return 0
    step = self.state[TRIAL, p, row] - self.state[TRIAL, p - 1, row]
    scale, jump = self.scales[self.places[TRIAL][row]], self.jump_chance / self.jump_sd
    jump *= exp(-0.5 * (step / self.jump_sd) ** 2)
    return log(jump + (1 - self.jump_chance) / scale * exp(-0.5 * (step / scale) ** 2))


cdef double prior_gain(Walk self) noexcept nogil:
    cdef Py_ssize_t p, rate, n = self.lengths.shape[0]
    cdef double gain = 0, moved, level, step, last
    cdef bint is_rescaled
    for p in range(self.low, self.high):
        if differs(self, p, EXTINCTION):
            self.log_priors[TRIAL, p, LEVEL] = log_prior(self, p, LEVEL)
            gain += self.log_priors[TRIAL, p, LEVEL] - self.log_priors[CURRENT, p, LEVEL]
    for rate in range(3):
        is_rescaled, moved, last = self.places[TRIAL][rate] != self.places[CURRENT][rate], 0, 0
        for p in range(self.low, min(self.high + 1, n)):
            step = self.state[TRIAL, p, rate] - self.state[CURRENT, p, rate]
            if is_rescaled or fabs(step - last) > 1e-12:
                self.log_priors[TRIAL, p, rate] = log_prior(self, p, rate)
                gain += self.log_priors[TRIAL, p, rate] - self.log_priors[CURRENT, p, rate]
            moved, last = moved + step / n, step
        if is_rescaled:
            gain += self.scale_chances[self.places[TRIAL][rate]]
            gain -= self.scale_chances[self.places[CURRENT][rate]]
        if moved:
            level = -self.centres[rate]
            for p in range(n):
                level += self.state[CURRENT, p, rate] / n
            gain -= moved * (level + moved / 2) / self.spreads[rate] ** 2
    return gain


cdef double judge(Walk self, double log_ratio) noexcept nogil:
    """Keep the trial or undo it. Returns the gain in log density."""
    cdef Py_ssize_t p, i, j, n = 0, first = self.nodes[self.first]
    cdef double gain = 0, pull, change
    cdef const double* row
    if self.low >= self.high:
        return 0
    if log_ratio == log_ratio:
        gain = prior_gain(self)
        for p in range(max(self.low, first), min(self.high, self.nodes[self.after])):
            set_features(self, p)
            for j in range(N_FEATURES):
                self.changes[n] = self.features[TRIAL, p, j] - self.features[CURRENT, p, j]
                self.changed[n] = N_FEATURES * (p - first) + j
                n += self.changes[n] != 0
        for i in range(n):
            row = &self.information[self.changed[i], 0]
            pull = row[self.changed[i]] * self.changes[i] / 2
            for j in range(i):
                pull += row[self.changed[j]] * self.changes[j]
            gain += self.changes[i] * (self.slope[self.changed[i]] - pull)
        if accept(self.rng, log_ratio + gain):
            for i in range(n):
                row, change = &self.information[self.changed[i], 0], self.changes[i]
                for j in range(self.slope.shape[0]):
                    self.slope[j] -= change * row[j]
            copy(self, TRIAL, CURRENT)
            return gain
    copy(self, CURRENT, TRIAL)
    return 0


cdef inline void copy(Walk self, int source, int target) noexcept nogil:
    """The pieces of the trial, and the one after them."""
    cdef Py_ssize_t p, j
    for p in range(self.low, min(self.high + 1, self.lengths.shape[0])):
        for j in range(N_ROWS):
            self.state[target, p, j] = self.state[source, p, j]
            self.features[target, p, j] = self.features[source, p, j]
            self.log_priors[target, p, j] = self.log_priors[source, p, j]
    for j in range(3):
        self.places[target][j] = self.places[source][j]
