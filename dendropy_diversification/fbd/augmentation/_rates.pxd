from libc.math cimport exp
from numpy.random cimport bitgen_t

from dendropy_diversification.fbd.augmentation._mass cimport Mass
from dendropy_diversification.fbd.augmentation._skyline cimport Skyline
from dendropy_diversification.fbd.augmentation._tally cimport Tally


cdef enum:
    FIXED = 0
    INDEPENDENT = 1
    SMOOTHED = 2


# The kinds of step from an interval to the next older one.
cdef enum:
    ORDINARY = 0
    JUMP = 1
    TIED = 2


# The prior of one of the three rates, over all intervals.
cdef struct Field:
    int kind
    double centre  # of the logarithm
    double spread
    const double* table


cdef class RateSampler:
    cdef list memory
    cdef readonly dict state
    cdef Skyline sky
    cdef Tally tally
    cdef bitgen_t* rng
    cdef int n
    cdef Field fields[3]
    cdef double jump_chance, jump_sd, tied_sd, scale_centre, scale_spread
    cdef double* log_rates
    cdef double* variation
    cdef double* scales  # of each field's ordinary steps
    cdef double* step_kinds
    cdef double* tuning  # step sizes: the leapfrog's, then each field's scale's
    cdef double* n_updates
    cdef double* trial
    cdef double* momentum
    cdef double* velocity
    cdef double* force
    cdef Mass mass
    cdef const double[:, ::1] information
    cdef double current  # the log likelihood at log_rates

    cdef void refresh(self) noexcept nogil
    cdef void update(self) noexcept nogil
    cdef void slide(self) noexcept nogil
    cdef double try_rates(self, double variation) noexcept nogil
    cdef double log_prior(self, int field, const double* log_rates) noexcept nogil
    cdef void tune(self, double* step, double log_ratio, double aim) noexcept nogil


cdef inline double* share_array(dict state, str name, values) except NULL:
    """Enter a float array in a chain's saved state, and point at it."""
    cdef double[::1] view = values
    state[name] = values
    return &view[0]


cdef inline double chance_of(double log_ratio) noexcept nogil:
    """The acceptance probability; 0 for NaN."""
    return 1 if log_ratio >= 0 else exp(log_ratio) if log_ratio < 0 else 0
