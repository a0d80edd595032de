cimport cython
from numpy.random cimport bitgen_t

from dendropy_diversification._native._variates cimport Generators
from dendropy_diversification.clads.histories._lineages cimport Buffer, Curves, count_alive
from dendropy_diversification.clads.process._clock cimport Clock
from dendropy_diversification.clads.process._inheritance cimport BulkKernel, Process
from dendropy_diversification.clads.process._unsampled cimport Unsampled


cdef extern from "doomed_loops.h" nogil:
    enum:
        MOST_TRIES
        N_BANDS
        N_STREAMS
        ENDED
        REJECTED
        DIVIDED

    ctypedef struct Daughter:
        float rate
        float start

    ctypedef struct Tries:
        BulkKernel kernel
        float events, dying
        float* band_start
        float* sure
        float* hopeless
        int size, n_doubtful, n_counted
        float* growth
        float* wait
        float* luck
        float* rate
        float* end
        int* outcome
        int* doubtful
        int* counted

    void try_daughters(Tries* tries, Daughter* daughters, Generators* generators)
    void replace_daughters(const Tries* tries, Daughter* daughters, int* n_left, int* n_kept)


cdef struct Origin:
    int mother  # its place in the buffer, if hidden lineages are kept
    int branch


@cython.final
cdef class DoomedClades:
    cdef Unsampled unsampled
    cdef Clock clock  # or None
    cdef bitgen_t* rng
    cdef const double[::1] fraction
    cdef double crown_age
    cdef const Process* process
    cdef Buffer* tree  # where kept lineages go, after their mothers

    cdef Py_ssize_t most_hidden, n_hidden, n_fruitless
    cdef bint keeps_hidden, has_one_fraction
    cdef bint is_idle  # whether daughters are dropped rather than grown
    cdef double[:, ::1] discarded  # what lineages that were not kept add to the curves
    cdef Curves curves_discarded
    cdef double step_length  # of the curves, which is the unit of time for tries
    # In warped time the curves' steps are uneven.
    cdef bint is_warped, has_background
    cdef double[::1] step_ages  # in the tries' unit, and then infinity
    cdef int[::1] step_after  # by quarter of that unit, the first step that is not before it
    cdef Generators[N_STREAMS] generators  # the first also serves for all else
    cdef Tries tries

    # A stack of daughters. Their origins are followed only where they matter.
    cdef Daughter* waiting
    cdef Origin* origins
    cdef Py_ssize_t n_waiting, waiting_capacity, origins_capacity

    cdef int start(self, const Process* process, Buffer* tree, n_slices, bitgen_t* rng) except -1
    cdef void set_bands(self) noexcept nogil
    cdef int place_steps(self, int n_slices) except -1
    cdef int make_room(self) except -1 nogil
    cdef int keep_tries(self, Origin* origins) except -1 nogil
    cdef void cut_short(self, const Daughter* daughters) noexcept nogil
    cdef int try_batch(self) except -1 nogil
    cdef int grow_clades(self, Py_ssize_t most_waiting) except -1 nogil
    cdef int draw_end(self, int branch, double rate, double* age) noexcept nogil


cdef inline bint is_capped(DoomedClades clades) noexcept nogil:
    return clades.n_hidden > clades.most_hidden


cdef inline void give_up(DoomedClades clades) noexcept nogil:
    clades.n_hidden = clades.most_hidden + 1


cdef inline void count_warped(
    DoomedClades clades, double start, double end, double rate
) noexcept nogil:
    """`count_alive` at uneven steps, for ages in the tries' unit."""
    cdef int step = clades.step_after[<int> (4 * end)]
    while clades.step_ages[step] <= start:
        if clades.step_ages[step] > end or end == 0:
            clades.curves_discarded.n_lineages[-step] += 1
            clades.curves_discarded.rate[-step] += rate
        step += 1


cdef inline void count_discarded(
    DoomedClades clades, double start, double end, double rate
) noexcept nogil:
    cdef double per_age = clades.curves_discarded.per_age
    if clades.is_warped:
        count_warped(clades, start * per_age, end * per_age, rate)
    else:
        count_alive(&clades.curves_discarded, start, end, rate)


cdef inline int add_doomed(
    DoomedClades clades, Origin origin, double mother_rate, double age
) except -1 nogil:
    """Add the doomed daughter of a hidden split. Her clade is grown now or later."""
    cdef double per_age = clades.curves_discarded.per_age
    if clades.is_idle:
        return 0
    # Rounding must not put a split before the step of the curves that it follows.
    clades.waiting[clades.n_waiting] = Daughter(
        <float> min(mother_rate * clades.step_length, 1e30), <float> (age * per_age * (1 - 1e-7))
    )
    clades.origins[clades.n_waiting] = origin
    clades.n_waiting += 1
    if clades.n_waiting == 2 * MOST_TRIES:
        clades.grow_clades(MOST_TRIES)
    return 0
