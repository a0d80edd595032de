"""Updates of the four parameters given the complete tree, from its sufficient statistics."""

from libc.math cimport cbrt, exp, log, sqrt
from libc.string cimport memset

from dendropy_diversification.clads.histories._lineages cimport EXTINCT, SPLIT, Lineage
from dendropy_diversification._native._density cimport log_density
from dendropy_diversification._native._random cimport accept, exponential, uniform

cdef struct Conditional:
    const Priors* priors
    Point point
    double log_lambda0
    double n_steps  # of the log rate, from parent to daughter
    double step_sum
    double step_squares
    double n_splits
    double n_deaths
    double rate_time  # the sum of rate * length

cdef double SLICE_SHARE = 0.1  # of the updates that otherwise reflect

ctypedef double (*LogDensity)(Conditional*, double) noexcept nogil


cdef Process process_at(const Point* point, const Priors* priors) noexcept nogil:
    cdef double sigma = exp(0.5 * point.log_variance)
    cdef double drift = point.trend * sigma if priors.trend_scales_with_sigma else point.trend
    return Process(sigma, drift, exp(point.log_epsilon), 0, 0)


cdef double inheritance_log_prior(const Point* point, const Priors* priors) noexcept nogil:
    cdef double total = 0
    if priors.log_variance != NULL:
        total += log_density(priors.log_variance, point.log_variance)
    if priors.trend != NULL:
        total += log_density(priors.trend, point.trend)
    return total


cdef double slice_sample(
    LogDensity density, Conditional* given, double now, double width, bitgen_t* rng
) noexcept nogil:
    """Neal's (2003) slice sampler, stepping out by a width that must not depend on `now`."""
    cdef double level = density(given, now) - exponential(rng)
    cdef double low = now - width * uniform(rng)
    cdef double high = low + width
    cdef double candidate
    cdef int steps_down = <int> (32 * uniform(rng))
    cdef int steps_up = 31 - steps_down
    cdef int _
    while steps_down > 0 and density(given, low) > level:
        low -= width
        steps_down -= 1
    while steps_up > 0 and density(given, high) > level:
        high += width
        steps_up -= 1
    for _ in range(200):
        candidate = low + (high - low) * uniform(rng)
        if density(given, candidate) > level:
            return candidate
        if candidate < now:
            low = candidate
        else:
            high = candidate
    return now


cdef double inheritance_density(const Conditional* given, const Point* point) noexcept nogil:
    cdef double variance = exp(point.log_variance)
    cdef double drift = point.trend
    if given.priors.trend_scales_with_sigma:
        drift *= sqrt(variance)
    return inheritance_log_prior(point, given.priors) - 0.5 * (
        given.n_steps * point.log_variance
        + (given.step_squares - drift * (2 * given.step_sum - given.n_steps * drift)) / variance
    )


cdef double variance_density(Conditional* given, double log_variance) noexcept nogil:
    cdef Point point = Point(log_variance, given.point.trend, 0)
    return inheritance_density(given, &point)


cdef double trend_density(Conditional* given, double trend) noexcept nogil:
    cdef Point point = Point(given.point.log_variance, trend, 0)
    return inheritance_density(given, &point)


cdef inline double rate_shift(const Conditional* given, double log_epsilon) noexcept nogil:
    """With lambda0 free, the rates follow epsilon so that (1 + epsilon) * rate stays the same."""
    if given.priors.log_lambda0 == NULL:
        return 0
    return log((1 + exp(given.point.log_epsilon)) / (1 + exp(log_epsilon)))


cdef double scale_density(Conditional* given, double shift) noexcept nogil:
    """Of a common shift of every log rate."""
    return (
        log_density(given.priors.log_lambda0, given.log_lambda0 + shift)
        + (given.n_splits + given.n_deaths) * shift
        - (1 + exp(given.point.log_epsilon)) * given.rate_time * exp(shift)
    )


cdef double epsilon_density(Conditional* given, double log_epsilon) noexcept nogil:
    cdef double total = log_density(given.priors.log_epsilon, log_epsilon)
    cdef double shift = rate_shift(given, log_epsilon)
    total += given.n_deaths * log_epsilon
    if given.priors.log_lambda0 == NULL:
        return total - exp(log_epsilon) * given.rate_time
    return (
        total
        + (given.n_splits + given.n_deaths) * shift
        + log_density(given.priors.log_lambda0, given.log_lambda0 + shift)
    )


cdef double next_log_epsilon(Conditional* given, bitgen_t* rng) noexcept nogil:
    """Mostly reflect epsilon across its conditional's peak, on the cube-root scale.

    Epsilon and the number of deaths hold each other back; overrelaxing doubles their pace.
    """
    cdef double now = given.point.log_epsilon
    cdef double peak, reflected
    if uniform(rng) < SLICE_SHARE:
        return slice_sample(epsilon_density, given, now, 3 / sqrt(1 + given.n_deaths), rng)
    peak = given.rate_time if given.priors.log_lambda0 == NULL else given.n_splits + 1
    reflected = 2 * cbrt((given.n_deaths + 2.0 / 3) / peak) - exp(now / 3)
    if reflected <= 0:
        return now
    reflected = 3 * log(reflected)
    if accept(
        rng,
        epsilon_density(given, reflected) - epsilon_density(given, now) + (now - reflected) / 3,
    ):
        return reflected
    return now


cdef double next_shift(Conditional* given, double now, bitgen_t* rng) noexcept nogil:
    """The same for the common scale of the rates, which the number of splits holds back."""
    cdef double n_events = max(given.n_splits + given.n_deaths - 1.0 / 3, 1.0)
    cdef double reflected
    if uniform(rng) < SLICE_SHARE:
        return slice_sample(scale_density, given, now, 3 / sqrt(n_events), rng)
    reflected = 2 * log(n_events / ((1 + exp(given.point.log_epsilon)) * given.rate_time)) - now
    if accept(rng, scale_density(given, reflected) - scale_density(given, now)):
        return reflected
    return now


cdef void update_parameters(
    Point* point, Buffer* tree, const Priors* priors, bitgen_t* rng
) noexcept nogil:
    cdef Conditional given
    cdef const Lineage* lineage
    cdef double shift = 0
    cdef double step, width, log_epsilon, scale
    cdef Py_ssize_t i
    memset(&given, 0, sizeof(given))
    given.priors, given.point = priors, point[0]
    given.log_lambda0, given.n_steps = tree.at[0].x, tree.size - 1
    for i in range(1, tree.size):
        lineage = tree.at + i
        step = lineage.x - lineage[-lineage.up].x
        given.step_sum += step
        given.step_squares += step * step
        given.n_splits += lineage.fate == SPLIT
        given.n_deaths += lineage.fate == EXTINCT
        given.rate_time += lineage.rate * (lineage.start - lineage.end)

    width = 4 / sqrt(given.n_steps)
    if priors.log_variance != NULL:
        given.point.log_variance = slice_sample(
            variance_density, &given, given.point.log_variance, width, rng
        )
    if priors.trend != NULL:
        if not priors.trend_scales_with_sigma:
            width *= exp(0.5 * given.point.log_variance)
        given.point.trend = slice_sample(trend_density, &given, given.point.trend, width, rng)
    if priors.log_epsilon != NULL:
        log_epsilon = next_log_epsilon(&given, rng)
        shift = rate_shift(&given, log_epsilon)
        given.point.log_epsilon = log_epsilon
    if priors.log_lambda0 != NULL:
        shift = next_shift(&given, shift, rng)
        scale = exp(shift)
        for i in range(tree.size):
            tree.at[i].x += shift
            tree.at[i].rate *= scale
    point[0] = given.point
