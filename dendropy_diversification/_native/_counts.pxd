# Draws of counts, as in `_random`. Rounding may put a mean or a chance just out of range.

from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t


cdef extern from "numpy/random/distributions.h" nogil:
    ctypedef struct binomial_t:
        int has_binomial

    int64_t random_poisson(bitgen_t* rng, double mean)
    int64_t random_binomial(bitgen_t* rng, double chance, int64_t n, binomial_t* work)


cdef inline int64_t poisson(bitgen_t* rng, double mean) noexcept nogil:
    """The mean is capped, so that sums of counts do not overflow."""
    return random_poisson(rng, min(mean, 1e15)) if mean > 0 else 0


cdef inline int64_t binomial(bitgen_t* rng, double chance, int64_t n) noexcept nogil:
    cdef binomial_t work
    work.has_binomial = False
    return n if chance >= 1 else random_binomial(rng, max(chance, 0.0), n, &work)
