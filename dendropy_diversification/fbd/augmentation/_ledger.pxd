from dendropy_diversification.fbd.augmentation._history cimport History
from dendropy_diversification.fbd.augmentation._skyline cimport Skyline


# A move of an attachment that has been priced, and can then be made.
cdef struct Shift:
    int rank
    int new_rank
    double new_age
    double new_gamma


# A lone lineage that buds one other and then dies, with no other event between.
cdef struct Relay:
    int giver  # -1 if there is no relay
    int taker
    double least  # the steps back in time that both ends can take together and pass no other
    double most


cdef class Ledger:
    cdef list memory
    cdef History history
    cdef Skyline sky
    cdef int n
    cdef double* births  # the attachment ages, oldest first
    cdef double* gammas  # beside them; 0 for founders
    cdef double* deaths  # oldest first, and out of date after `move_death`
    cdef int* born  # the species of each birth and death, as of `rebuild`
    cdef int* dead
    cdef int* places
    cdef int* buckets
    cdef int* cell_offsets
    cdef Shift shift
    cdef int first_crossed, n_crossed
    cdef double death_change

    cdef void rebuild(self) noexcept nogil
    cdef int n_founders(self) noexcept nogil
    cdef Relay relay(self, int rank) noexcept nogil
    cdef void move_relay(self, int rank, double step) noexcept nogil
    cdef double price_attachment(self, double age, double new_age) noexcept nogil
    cdef void move_attachment(self) noexcept nogil
    cdef double price_death(self, double age, double new_age) noexcept nogil
    cdef void move_death(self) noexcept nogil
    cdef double price_lineage(self, double attachment, double death, double step) noexcept nogil
    cdef void move_lineage(self, double attachment, double death, double step) noexcept nogil
