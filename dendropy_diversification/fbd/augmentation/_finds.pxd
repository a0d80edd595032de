from numpy.random cimport bitgen_t

from dendropy_diversification.fbd.augmentation._history cimport History, Species
from dendropy_diversification.fbd.augmentation._skyline cimport Skyline
from dendropy_diversification.fbd.augmentation._tally cimport Tally


cdef struct Term:
    double young
    double old
    double unwatched_below  # the old end of the part where fossils go uncounted
    int kind
    int count
    int young_interval
    int old_interval


cdef class Finds:
    cdef list memory
    cdef History history
    cdef Skyline sky
    cdef Species* species
    cdef bitgen_t* rng
    cdef Term* terms
    cdef int* offsets  # of species i and reading r at 2i + r
    cdef int* n_loose  # by species: fossils known only to a bin
    # By species, as last drawn by `count`: fossils, and their expected number at multiplier 1.
    cdef double* n_fossils
    cdef double* expected
    cdef double* slack  # by species: the length of time that all its bins share

    cdef double oldest(self, int i) noexcept nogil
    cdef double youngest(self, int i) noexcept nogil
    cdef double reach(self, int i) noexcept nogil
    cdef double limit(self, int i, bint of_birth) noexcept nogil
    cdef double log_weight(
        self, int i, double birth, double death, double multiplier
    ) noexcept nogil
    cdef void choose_reading(self, int i) noexcept nogil
    cdef void count(self, int i, Tally tally) noexcept nogil
    cdef void watch(self, int i, Tally tally) noexcept nogil
