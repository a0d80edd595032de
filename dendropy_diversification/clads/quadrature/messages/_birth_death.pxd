from dendropy_diversification.clads.process._clock cimport Clock
from dendropy_diversification.clads.process._inheritance cimport Process
from dendropy_diversification.clads.process._unsampled cimport Unsampled


cdef class BirthDeath(Unsampled):
    cdef const int[::1] left, parent
    cdef const double[::1] age, fraction
    cdef Process process
    cdef double x, rate

    cdef double ceiling(self, int branch) noexcept nogil


# What carries the pair (u, v), whose ratio is 1 - E, through time: a matrix times exp(log_scale).
cdef struct Flow:
    double uu, uv, vu, vv
    double log_scale


cdef class TimedBirthDeath(BirthDeath):
    cdef Clock clock
    cdef int n_parts
    cdef double* starts  # warped ages
    cdef double* rates  # by part, mu and the fossil rate, per unit of warped time
    cdef Flow* flows  # from the present to each part's start
    cdef Py_ssize_t starts_capacity, rates_capacity, flows_capacity

    cdef int solve(self) except -1 nogil
    cdef Flow flow_in(self, int part, double age) noexcept nogil
    cdef double sampled_chance(self, int branch, double age, double* log_v) noexcept nogil
