"""The likelihood, and E, when every lineage has the same rate."""

from libc.math cimport INFINITY, ceil, exp, expm1, fabs, log, sqrt
from libc.stdlib cimport free

from dendropy_diversification._native._memory cimport claim, grown
from dendropy_diversification.clads.process._clock cimport piece_of
from dendropy_diversification.clads.process._constant_rate cimport (
    log_sampled_chance,
    log_unbranched_chance,
    most_unsampled_chance,
    unsampled_chance,
)

cdef double LEVEL_ENOUGH = 0.002  # a change in log pace over which the background counts as level


cdef class BirthDeath(Unsampled):
    def __init__(self, tree):
        self.left, self.parent = tree.left, tree.parent
        self.age, self.fraction = tree.age, tree.fraction

    def integrate(self, double log_rate, double epsilon, bint survival):
        """The log likelihood of the reconstructed tree."""
        cdef double total = 0
        cdef double f, u
        cdef int branch
        self.process = Process(0, 0, epsilon, 0, 0)
        self.x, self.rate = log_rate, exp(log_rate)
        with nogil:
            for branch in range(1, self.age.shape[0]):
                f, u = self.fraction[branch], self.rate * self.age[self.parent[branch]]
                total += log_unbranched_chance(u, self.rate * self.age[branch], epsilon, f)
                total += log(f) if self.left[branch] < 0 else log_rate
                if survival and self.parent[branch] == 0:
                    total -= log_sampled_chance(u, epsilon, f)
        return total

    cdef double of_daughter(self, int branch, double rate, double age) noexcept nogil:
        return unsampled_chance(rate * age, self.process.epsilon, self.fraction[branch])

    cdef double ceiling(self, int branch) noexcept nogil:
        """A bound on E at all ages."""
        return most_unsampled_chance(self.process.epsilon, self.fraction[branch])


cdef class TimedBirthDeath(BirthDeath):
    """The same under a clock with a background. Like `Messages`, it leaves that one's factors out.

    In warped time, with a = rate (1 - epsilon) - mu - psi, the chance of a sample is u / v, where
    u' = a u + psi v and v' = rate u. These have a closed form wherever mu and psi are level.
    """

    def __init__(self, tree, Clock clock):
        super().__init__(tree)
        self.clock = clock

    def __dealloc__(self):
        free(self.starts)
        free(self.rates)
        free(self.flows)

    def integrate(self, double log_rate, double epsilon, bint survival):
        cdef double total = 0
        cdef double top, bottom, at_top, at_bottom, log_top, log_bottom
        cdef int branch
        self.process = Process(0, 0, epsilon, 0, 0)
        self.x, self.rate = log_rate, exp(log_rate)
        with nogil:
            self.solve()
            for branch in range(1, self.age.shape[0]):
                top, bottom = self.age[self.parent[branch]], self.age[branch]
                at_top = self.sampled_chance(branch, top, &log_top)
                at_bottom = self.sampled_chance(branch, bottom, &log_bottom)
                total += self.rate * (1 - epsilon) * (top - bottom) - 2 * (log_top - log_bottom)
                if self.left[branch] >= 0:
                    total += log_rate
                else:
                    total += log(max(1 - at_bottom, 0.0) if bottom > 0 else at_bottom)
                if survival and self.parent[branch] == 0:
                    total -= log(at_top)
        return total if total < INFINITY else -INFINITY

    cdef int solve(self) except -1 nogil:
        cdef double width, start, end, per_warped
        cdef int piece, k, n_parts, part = 0
        for piece in range(self.clock.n_pieces):
            width = self.clock.age[piece + 1] - self.clock.age[piece]
            n_parts = max(<int> ceil(fabs(self.clock.slope[piece]) * width / LEVEL_ENOUGH), 1)
            claim(&self.starts, &self.starts_capacity, part + n_parts)
            claim(&self.rates, &self.rates_capacity, 2 * (part + n_parts))
            self.flows = <Flow*> grown(
                self.flows, &self.flows_capacity, part + n_parts + 1, sizeof(Flow)
            )
            self.flows[0], end = Flow(1, 0, 0, 1, 0), self.clock.warped_age[piece]
            for k in range(1, n_parts + 1):
                start = self.starts[part] = end
                end = self.clock.warp_in(piece, self.clock.age[piece] + width * k / n_parts)
                per_warped = width / n_parts / (end - start) if end > start else 0
                self.rates[2 * part] = self.clock.mu * per_warped
                self.rates[2 * part + 1] = self.clock.fossil_rate[piece] * per_warped
                self.flows[part + 1] = self.flow_in(part, end)
                part += 1
        self.n_parts = part
        return 0

    cdef Flow flow_in(self, int part, double age) noexcept nogil:
        cdef double psi = self.rates[2 * part + 1], time = age - self.starts[part]
        cdef double half = (self.rate * (1 - self.process.epsilon) - self.rates[2 * part] - psi) / 2
        cdef double root = sqrt(half * half + psi * self.rate)
        cdef double left = exp(-2 * root * time)
        cdef double gone = -expm1(-2 * root * time) / (2 * root) if root > 0 else time
        cdef double uu = left + gone * (root + half), vv = left + gone * (root - half)
        cdef double uv = gone * psi, vu = gone * self.rate
        cdef Flow old = self.flows[part]
        cdef double scale = vu * (old.uu + old.uv) + vv * (old.vu + old.vv)
        return Flow(
            (uu * old.uu + uv * old.vu) / scale, (uu * old.uv + uv * old.vv) / scale,
            (vu * old.uu + vv * old.vu) / scale, (vu * old.uv + vv * old.vv) / scale,
            old.log_scale + (half + root) * time + log(scale),
        )

    cdef double sampled_chance(self, int branch, double age, double* log_v) noexcept nogil:
        """1 - E, and log v, which is the integral of rate (1 - E) from the present."""
        cdef Flow flow = self.flow_in(piece_of(self.starts, self.n_parts, age), age)
        cdef double f = self.fraction[branch], v = flow.vu * f + flow.vv
        log_v[0] = flow.log_scale + log(v)
        return (flow.uu * f + flow.uv) / v

    cdef double of_daughter(self, int branch, double rate, double age) noexcept nogil:
        cdef double unused
        return 1 - self.sampled_chance(branch, age, &unused)

    cdef double ceiling(self, int branch) noexcept nogil:
        return 1
