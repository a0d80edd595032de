from dendropy_diversification.fbd.augmentation._skyline cimport Moment, Skyline


cdef class Tally:
    cdef list memory
    cdef Skyline sky
    cdef double* block
    cdef double* stored  # a copy of the block before it was closed
    cdef Py_ssize_t block_size
    # By interval.
    cdef double* events  # births, deaths, fossils
    cdef double* exposure  # time lived by the lineages of the sampled tree
    cdef double* watched  # time searched for fossils, each species' times its multiplier
    cdef double* ghost_exposure  # by class too
    cdef double* n_handovers
    # By cell.
    cdef double* shelter  # lineage time along which unsampled clades may bud
    cdef double* stems  # the part of it whose ghosts are summed out, which counts twice
    cdef double* handovers  # by class too: species that leave the tree with no more samples
    # Spans enter as their two ends; `close` sums the whole cells and intervals between.
    cdef double* shelter_ends
    cdef double* stem_ends
    cdef double* watched_ends
    cdef double* ghost_ends
    # The start of the process.
    cdef double origin, kappa  # kappa is 0 unless lineages enter a window
    cdef bint conditioned

    cdef void clear(self) noexcept nogil
    cdef void store(self) noexcept nogil
    cdef void store_watch(self) noexcept nogil
    cdef void recall(self) noexcept nogil
    cdef void close(self) noexcept nogil
    cdef void close_watch(self) noexcept nogil
    cdef double log_likelihood(self, const double* log_rates) noexcept nogil
    cdef void gradient(self, double* out) noexcept nogil


cdef inline void add_lineage_end(Tally tally, Moment moment, double sign) noexcept nogil:
    """`sign` is 1 at the old end of a span and −1 at the young."""
    tally.shelter[moment.cell.index] += sign * (moment.age - moment.cell.start)
    tally.shelter_ends[moment.cell.index] += sign


cdef inline void add_stem_end(Tally tally, Moment moment, double sign) noexcept nogil:
    tally.stems[moment.cell.index] += sign * (moment.age - moment.cell.start)
    tally.stem_ends[moment.cell.index] += sign


cdef inline void add_watched_end(Tally tally, Moment moment, double weight) noexcept nogil:
    cdef int j = moment.cell.interval
    tally.watched[j] += weight * (moment.age - tally.sky.bounds[j])
    tally.watched_ends[j] += weight


cdef inline void add_ghost_end(Tally tally, Moment moment, int kind, double sign) noexcept nogil:
    cdef int j = moment.cell.interval
    tally.ghost_exposure[j * tally.sky.n_classes + kind] += sign * (
        moment.age - tally.sky.bounds[j]
    )
    tally.ghost_ends[j * tally.sky.n_classes + kind] += sign


cdef inline void add_handover(Tally tally, Moment moment, int kind) noexcept nogil:
    tally.handovers[moment.cell.index * tally.sky.n_classes + kind] += 1
    tally.n_handovers[moment.cell.interval] += 1
