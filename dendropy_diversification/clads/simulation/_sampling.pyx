"""The chance that the living lineages of a run give a tree of some size."""

cimport cython
from libc.math cimport exp, lgamma, log, log1p
from libc.stdlib cimport free

from dendropy_diversification._native._memory cimport claim


@cython.final
cdef class Sampling:
    """Of `n_tips` tips, where each living lineage is sampled with the chance `fraction`."""

    def __init__(self, Py_ssize_t n_tips, double fraction):
        self.n_tips, self.fraction = n_tips, fraction
        self.log_sampled, self.log_unsampled = n_tips * log(fraction), log1p(-fraction)

    def __dealloc__(self):
        free(self.log_ways)

    cdef double chance(self, const Py_ssize_t* n_alive) except -1 nogil:
        """That there are just so many and they span the crown, given those alive on each side."""
        cdef Py_ssize_t n_left_out = n_alive[0] + n_alive[1] - self.n_tips
        cdef double log_ways, spanning = 1
        cdef int side
        if n_left_out < 0 or self.fraction == 1:
            return n_left_out == 0
        claim(&self.log_ways, &self.capacity, n_left_out + 1)
        while self.n_known <= n_left_out:
            self.log_ways[self.n_known] = log_choose(self.n_tips + self.n_known, self.n_tips)
            self.n_known += 1
        log_ways = self.log_ways[n_left_out]
        for side in range(2):
            if n_alive[side] >= self.n_tips:
                spanning -= exp(self.log_ways[n_alive[side] - self.n_tips] - log_ways)
        return spanning * exp(log_ways + self.log_sampled + n_left_out * self.log_unsampled)


cdef inline double log_choose(double n, double k) noexcept nogil:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
