# Drawing by inverting a distribution function, continuous or discrete.

from numpy.random cimport bitgen_t

from dendropy_diversification.inference._random cimport uniform

# A root of a rising function, closed in on by the Illinois method.
cdef struct Bracket:
    double low
    double high
    double at_low
    double at_high
    int last_side


cdef inline double next_guess(const Bracket* bracket) noexcept nogil:
    return bracket.low + (bracket.high - bracket.low) * bracket.at_low / (
        bracket.at_low - bracket.at_high
    )


cdef inline void narrow(Bracket* bracket, double guess, double miss) noexcept nogil:
    if miss > 0:
        bracket.at_low *= 0.5 if bracket.last_side > 0 else 1
        bracket.high, bracket.at_high, bracket.last_side = guess, miss, 1
    else:
        bracket.at_high *= 0.5 if bracket.last_side < 0 else 1
        bracket.low, bracket.at_low, bracket.last_side = guess, miss, -1


cdef inline int choose(double* weights, int size, int fallback, bitgen_t* rng) noexcept nogil:
    """An index in proportion to `weights`, which are overwritten; `fallback` if they are all 0."""
    cdef double total = 0
    cdef int k, chosen = 0
    for k in range(size):
        total += weights[k]
        weights[k] = total
    if not total > 0:
        return fallback
    total *= uniform(rng)
    for k in range(size - 1):
        chosen += weights[k] <= total
    return chosen
