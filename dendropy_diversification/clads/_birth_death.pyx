"""The likelihood and complete trees when every lineage has the same rate."""

from libc.math cimport exp, log

from dendropy_diversification.clads._constant_rate cimport (
    log_sampled_chance,
    log_unbranched_chance,
    most_unsampled_chance,
    unsampled_chance,
)
from dendropy_diversification.clads._doomed cimport ExactSampler
from dendropy_diversification.clads._lineages cimport (
    MOST_HIDDEN,
    SAMPLED,
    SPLIT,
    Lineage,
    Process,
    add_lineage,
)
from dendropy_diversification.inference._random cimport exponential, uniform


cdef class BirthDeath(ExactSampler):
    cdef double x, rate

    def integrate(self, double log_rate, double epsilon, bint survival, generator):
        """The log likelihood of the reconstructed tree."""
        cdef double total = 0
        cdef double f, u
        cdef int branch
        self.use_generator(generator)
        self.process = Process(0, 0, epsilon)
        self.x, self.rate = log_rate, exp(log_rate)
        with nogil:
            for branch in range(1, self.n_nodes):
                f, u = self.fraction[branch], self.rate * self.age[self.parent[branch]]
                total += log_unbranched_chance(u, self.rate * self.age[branch], epsilon, f)
                total += log(f) if self.left[branch] < 0 else log_rate
                if survival and self.parent[branch] == 0:
                    total -= log_sampled_chance(u, epsilon, f)
        return total

    cdef void daughters_unsampled(
        self, const int* branches, const double* s, double* out, int size
    ) noexcept nogil:
        cdef int j
        for j in range(size):
            out[j] = unsampled_chance(exp(s[j]), self.process.epsilon, self.fraction[branches[j]])

    cdef int draw_paths(self) except -1 nogil:
        """Hidden splits are a Poisson process of rate 2 lambda E along each branch."""
        cdef Lineage* lineage
        cdef double age, ceiling
        cdef int branch, parent
        self.plant(&self.tree, self.x)
        if self.rate * self.age[0] > MOST_HIDDEN:
            return 0
        for branch in range(1, self.n_nodes):
            ceiling = most_unsampled_chance(self.process.epsilon, self.fraction[branch])
            parent, age = self.path_end[self.parent[branch]], self.age[self.parent[branch]]
            while True:
                lineage = add_lineage(&self.tree, parent, branch, True, age)
                lineage.x, lineage.rate, parent = self.x, self.rate, <int> self.tree.size - 1
                while age > self.age[branch]:
                    age -= exponential(self.rng) / (2 * self.rate * ceiling)
                    if age > 0 and ceiling * uniform(self.rng) < unsampled_chance(
                        self.rate * age, self.process.epsilon, self.fraction[branch]
                    ):
                        break
                lineage.end = max(age, self.age[branch])
                if self.tree.size - self.n_nodes > MOST_HIDDEN:
                    return 0
                if age <= self.age[branch]:
                    break
            lineage.fate = SAMPLED if self.left[branch] < 0 else SPLIT
            self.path_end[branch] = parent
        return 1
