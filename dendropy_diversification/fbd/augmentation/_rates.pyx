"""Updates of the rates given a tallied history.

All log rates move together by Hamiltonian Monte Carlo. The mass matrix is the prior's precision
plus the counts of events, or plus a whole matrix of information if the chain has learnt one.
"""

import numpy as np

cimport cython
from libc.math cimport ceil, expm1, fabs, isfinite, log, sqrt
from libc.string cimport memcpy, memset

from dendropy_diversification.fbd._common cimport allocate
from dendropy_diversification._native._density cimport log_density, table_high, table_low
from dendropy_diversification._native._random cimport (
    accept,
    bit_generator_of,
    normal,
    uniform,
)

# Past a quarter period, so that the rates overshoot the history that holds them back.
cdef double TRAJECTORY = 2.4
cdef int MOST_LEAPS = 40
cdef double NUDGE = 1e-3  # in a log rate, to measure the curvature
cdef double LEAST_INFORMATION = 0.3


@cython.final
cdef class RateSampler:
    """`fields` are three `priors.Field`; `smoothing` is a `priors.Smoothing`."""

    def __init__(self, Tally tally, fields, smoothing, log_rates, double variation, generator):
        cdef int f, n = tally.sky.n_intervals
        cdef const double[::1] table
        self.memory = [generator, fields]
        self.sky, self.tally, self.n = tally.sky, tally, n
        self.rng = bit_generator_of(generator)
        for f, field in enumerate(fields):
            self.fields[f].kind = ("fixed", "independent", "smoothed").index(field.kind)
            self.fields[f].centre, self.fields[f].spread = field.centre, field.spread
            if field.table is not None:
                table = field.table
                self.fields[f].table = &table[0]
        self.jump_chance, self.jump_sd, self.tied_sd = smoothing[:3]
        self.scale_centre, self.scale_spread = smoothing[3:]
        self.state = {}
        self.log_rates = share_array(self.state, "log_rates", np.array(log_rates, float).ravel())
        self.variation = share_array(self.state, "variation", np.array([variation]))
        self.scales = share_array(self.state, "scales", np.full(3, exp(self.scale_centre)))
        kinds = np.concatenate([np.where(np.r_[field.tied, 0], TIED, 0.0) for field in fields])
        self.step_kinds = share_array(self.state, "step_kinds", kinds)
        self.tuning = share_array(self.state, "tuning", np.full(4, 0.2))
        self.n_updates = share_array(self.state, "n_updates", np.zeros(1))
        self.use_information(np.empty((0, 0)))
        self.trial = <double*> allocate(self.memory, 4 * 3 * n * sizeof(double))
        self.momentum = self.trial + 3 * n
        self.velocity = self.momentum + 3 * n
        self.force = self.velocity + 3 * n

    def use_information(self, const double[:, ::1] information):
        """It must be positive semidefinite and 0 for the rates that are fixed, or else empty."""
        self.information = information
        self.mass = Mass(3 * self.n, max(information.shape[0] - 1, 1))

    def curvature(self):
        """Of the log likelihood in the log rates, for the history last tallied."""
        cdef double[:, ::1] slopes = np.zeros((3 * self.n + 1, 3 * self.n))
        cdef int at
        with nogil:
            for at in range(3 * self.n + 1):
                memcpy(self.trial, self.log_rates, 3 * self.n * sizeof(double))
                if at:
                    self.trial[at - 1] += NUDGE
                self.sky.solve(self.trial, self.variation[0])
                self.tally.gradient(&slopes[at, 0])
            self.refresh()
        return np.subtract(slopes[1:], slopes[0]) / NUDGE

    cdef void refresh(self) noexcept nogil:
        """Bring the skyline to the current rates."""
        self.sky.solve(self.log_rates, self.variation[0])
        self.sky.wind_clocks()

    cdef void update(self) noexcept nogil:
        """The skyline must be at the current rates. It is left at whatever was tried last."""
        cdef int f
        self.n_updates[0] += 1
        self.current = self.tally.log_likelihood(self.log_rates)
        leap(self)
        for f in range(3):
            if self.fields[f].kind == SMOOTHED and self.n > 1:
                draw_scale_and_jumps(self, f)
                stretch(self, f)

    cdef void slide(self) noexcept nogil:
        """Scale λ and keep λψ and λ − μ − ψ, which a sparse tree hardly feels. Call it after
        `update`."""
        cdef double change = normal(self.rng) * exp(-4 * uniform(self.rng)), log_ratio = 0
        cdef const double* x = self.log_rates
        cdef double* y = self.trial
        cdef int j, n = self.n
        if FIXED in (self.fields[0].kind, self.fields[1].kind, self.fields[2].kind):
            return
        for j in range(n):
            y[j], y[2 * n + j] = x[j] + change, x[2 * n + j] - change
            y[n + j] = log(
                exp(x[n + j]) + exp(x[j]) * expm1(change) - exp(x[2 * n + j]) * expm1(-change)
            )
            log_ratio += x[n + j] - y[n + j]
        if isfinite(log_ratio):
            consider(self, log_ratio + log_priors(self, y) - log_priors(self, x))

    cdef double try_rates(self, double variation) noexcept nogil:
        """The log likelihood at the rates in `trial`."""
        self.sky.solve(self.trial, variation)
        return self.tally.log_likelihood(self.trial)

    cdef double log_prior(self, int field, const double* log_rates) noexcept nogil:
        cdef const double* x = log_rates + field * self.n
        cdef Field* prior = self.fields + field
        cdef double total = 0
        cdef int j
        if prior.kind == INDEPENDENT:
            for j in range(self.n):
                total += log_density(prior.table, x[j])
        elif prior.kind == SMOOTHED:
            total = -0.5 * ((mean(x, self.n) - prior.centre) / prior.spread) ** 2
            for j in range(self.n - 1):
                total -= 0.5 * stiffness(self, field, j) * (x[j + 1] - x[j]) ** 2
        return total

    cdef void tune(self, double* step, double log_ratio, double aim) noexcept nogil:
        """Nudge a step size toward an acceptance rate, less and less as the run goes on."""
        cdef double gain = (1 + self.n_updates[0] / 10) ** -0.75
        step[0] = min(max(step[0] * exp(gain * (chance_of(log_ratio) - aim)), 1e-5), 3.0)


cdef inline double mean(const double* x, int n) noexcept nogil:
    cdef double total = 0
    cdef int j
    for j in range(n):
        total += x[j]
    return total / n


cdef inline double stiffness(RateSampler s, int field, int j) noexcept nogil:
    """The prior precision of the step from interval j to j + 1."""
    cdef double kind = s.step_kinds[field * s.n + j]
    if kind == ORDINARY:
        return 1 / s.scales[field] ** 2
    return 1 / (s.jump_sd if kind == JUMP else s.tied_sd) ** 2


cdef inline double counted(RateSampler s, int field, int j) noexcept nogil:
    """The information that a rate's own events would give."""
    cdef double n_events = s.tally.events[field * s.n + j]
    return LEAST_INFORMATION + n_events + (s.tally.n_handovers[j] if field == 1 else 0)


cdef void factor_mass(RateSampler s) noexcept nogil:
    cdef int f, j, k, at
    cdef double before, after, own
    cdef double* row
    cdef bint smoothed
    for f in range(3):
        smoothed, before = s.fields[f].kind == SMOOTHED, 0
        own = 1 / (s.fields[f].spread ** 2 * (s.n if smoothed else 1))
        for j in range(s.n):
            at = f * s.n + j
            row = &s.mass.band[at, 0]
            if not s.information.shape[0]:
                row[0], row[1] = counted(s, f, j), 0
            else:
                for k in range(at + 1):
                    row[k] = s.information[at, at - k]
                row[0] += LEAST_INFORMATION
            after = stiffness(s, f, j) if smoothed and j < s.n - 1 else 0
            row[0] = 1 if s.fields[f].kind == FIXED else row[0] + own + before + after
            row[1] -= before
            before = after
    s.mass.factor()


cdef void push(RateSampler s, double duration) noexcept nogil:
    """Add the impulse of the posterior at `trial`, for which the skyline is solved."""
    cdef int f, j
    cdef double level, pull, low, high
    cdef double* x
    cdef double* force
    cdef Field* prior
    s.tally.gradient(s.force)
    for f in range(3):
        prior, x, force = s.fields + f, s.trial + f * s.n, s.force + f * s.n
        if prior.kind == FIXED:
            continue
        level = (prior.centre - mean(x, s.n)) / (prior.spread ** 2 * s.n)
        for j in range(s.n):
            if prior.kind == INDEPENDENT:
                low = max(x[j] - 0.01, table_low(prior.table))
                high = min(x[j] + 0.01, table_high(prior.table) - 1e-10)
                force[j] += (log_density(prior.table, high) - log_density(prior.table, low)) / (
                    high - low
                )
            else:
                force[j] += level
                if j < s.n - 1:
                    pull = stiffness(s, f, j) * (x[j + 1] - x[j])
                    force[j] += pull
                    force[j + 1] -= pull
            s.momentum[f * s.n + j] += duration * force[j]


cdef bint drift(RateSampler s, double duration) noexcept nogil:
    """Move `trial`, bouncing off the bounds of the priors. False if it has diverged."""
    cdef int _, at, wall
    cdef double time, speed
    for _ in range(MOST_LEAPS * s.n):
        s.mass.solve(s.momentum, s.velocity)
        time, wall = next_bounce(s, duration)
        for at in range(3 * s.n):
            s.trial[at] += time * s.velocity[at]
            if not fabs(s.trial[at]) < 60:
                return False
        if wall < 0:
            return True
        duration, speed = duration - time, s.velocity[wall]
        memset(s.velocity, 0, 3 * s.n * sizeof(double))
        s.velocity[wall] = 1
        s.momentum[wall] -= speed / s.mass.solve(s.velocity, s.velocity)
    return False


cdef (double, int) next_bounce(RateSampler s, double latest) noexcept nogil:
    """When, and which rate meets its bound; or else `latest` and -1."""
    cdef int f, at, wall = -1
    cdef double time
    cdef const double* table
    for f in range(3):
        table = s.fields[f].table
        for at in range(f * s.n, (f + (s.fields[f].kind == INDEPENDENT)) * s.n):
            time = (table_high(table) if s.velocity[at] > 0 else table_low(table)) - s.trial[at]
            if s.velocity[at] and time / s.velocity[at] < latest:
                latest, wall = time / s.velocity[at], at
    return latest, wall


cdef double log_priors(RateSampler s, const double* log_rates) noexcept nogil:
    return s.log_prior(0, log_rates) + s.log_prior(1, log_rates) + s.log_prior(2, log_rates)


cdef void leap(RateSampler s) noexcept nogil:
    cdef double step = min(s.tuning[0], 1.2) * (0.7 + 0.6 * uniform(s.rng))
    cdef int at, n_leaps = <int> min(ceil(TRAJECTORY / s.tuning[0] - 0.5), MOST_LEAPS)
    cdef double log_ratio, likelihood
    factor_mass(s)
    for at in range(3 * s.n):
        s.momentum[at] = 0 if s.fields[at // s.n].kind == FIXED else normal(s.rng)
    s.mass.scale_normals(s.momentum)
    log_ratio = s.mass.solve(s.momentum, s.velocity) - s.current - log_priors(s, s.log_rates)
    memcpy(s.trial, s.log_rates, 3 * s.n * sizeof(double))
    push(s, step / 2)
    for at in range(n_leaps):
        if not drift(s, step):
            s.tune(s.tuning, -1e9, 0.8)
            return
        s.sky.solve(s.trial, s.variation[0])
        push(s, step if at < n_leaps - 1 else step / 2)
    likelihood = s.tally.log_likelihood(s.trial)
    log_ratio += likelihood + log_priors(s, s.trial) - s.mass.solve(s.momentum, s.velocity)
    s.tune(s.tuning, log_ratio, 0.8)
    if isfinite(likelihood) and accept(s.rng, log_ratio):
        memcpy(s.log_rates, s.trial, 3 * s.n * sizeof(double))
        s.current = likelihood


cdef inline double log_scale_prior(RateSampler s, double scale) noexcept nogil:
    return -0.5 * ((log(scale) - s.scale_centre) / s.scale_spread) ** 2


cdef inline double step_density(double step, double sd) noexcept nogil:
    return exp(-0.5 * (step / sd) ** 2) / sd


cdef double scale_density(RateSampler s, int field, double scale) noexcept nogil:
    """Of the log scale, with the jumps summed out."""
    cdef const double* x = s.log_rates + field * s.n
    cdef double total = log_scale_prior(s, scale)
    cdef int j
    for j in range(s.n - 1):
        if s.step_kinds[field * s.n + j] == TIED:
            continue
        total += log(
            (1 - s.jump_chance) * step_density(x[j + 1] - x[j], scale)
            + s.jump_chance * step_density(x[j + 1] - x[j], s.jump_sd)
        )
    return total


cdef void draw_scale_and_jumps(RateSampler s, int field) noexcept nogil:
    cdef const double* x = s.log_rates + field * s.n
    cdef double scale, density, jump, current = scale_density(s, field, s.scales[field])
    cdef int j, _
    for _ in range(3):
        scale = s.scales[field] * exp(2 * normal(s.rng) / sqrt(s.n + 1))
        density = scale_density(s, field, scale)
        if accept(s.rng, density - current):
            s.scales[field], current = scale, density
    for j in range(s.n - 1):
        if s.step_kinds[field * s.n + j] == TIED:
            continue
        jump = s.jump_chance * step_density(x[j + 1] - x[j], s.jump_sd)
        density = (1 - s.jump_chance) * step_density(x[j + 1] - x[j], s.scales[field])
        s.step_kinds[field * s.n + j] = (
            JUMP if uniform(s.rng) * (jump + density) <= jump else ORDINARY
        )


cdef void stretch(RateSampler s, int field) noexcept nogil:
    """Change a field's scale together with its ordinary steps, which a small scale would pin."""
    cdef const double* x = s.log_rates + field * s.n
    cdef double* y = s.trial + field * s.n
    cdef double factor = exp(s.tuning[1 + field] * normal(s.rng)), scale = s.scales[field]
    cdef double shift = 0, weight = 0, log_ratio
    cdef bint is_accepted
    cdef int j
    memcpy(s.trial, s.log_rates, 3 * s.n * sizeof(double))
    for j in range(s.n - 1):
        y[j + 1] = y[j] + (x[j + 1] - x[j]) * (
            factor if s.step_kinds[field * s.n + j] == ORDINARY else 1
        )
    for j in range(s.n):
        shift += counted(s, field, j) * (x[j] - y[j])
        weight += counted(s, field, j)
    for j in range(s.n):
        y[j] += shift / weight
    log_ratio = -s.log_prior(field, s.log_rates) - log_scale_prior(s, scale)
    # The Jacobian cancels the steps' normalising constants, which `log_prior` leaves out.
    s.scales[field] = scale * factor
    log_ratio += s.log_prior(field, s.trial) + log_scale_prior(s, scale * factor)
    log_ratio, is_accepted = consider(s, log_ratio)
    s.tune(s.tuning + 1 + field, log_ratio, 0.4)
    if not is_accepted:
        s.scales[field] = scale


cdef (double, bint) consider(RateSampler s, double log_ratio) noexcept nogil:
    """Add the likelihood's part for `trial`, and go there or not. Returns both."""
    cdef double likelihood = s.try_rates(s.variation[0])
    cdef bint is_accepted
    log_ratio += likelihood - s.current
    is_accepted = accept(s.rng, log_ratio)
    if is_accepted:
        memcpy(s.log_rates, s.trial, 3 * s.n * sizeof(double))
        s.current = likelihood
    return log_ratio, is_accepted
