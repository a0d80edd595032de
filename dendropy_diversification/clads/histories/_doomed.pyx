"""Exact draws of the clades that leave no sample, given a source of the chance of that.

A daughter is tried from the model, and kept with the chance that the rest of its clade is doomed.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, log, log1p
from libc.stdlib cimport free

from dendropy_diversification.clads.histories._lineages cimport (
    EXTINCT,
    MOST_HIDDEN,
    SPLIT,
    UNSAMPLED,
    Lineage,
    add_lineage,
    curves_in,
)
from dendropy_diversification._native._memory cimport grown
from dendropy_diversification._native._random cimport exponential, uniform
from dendropy_diversification._native._variates cimport fill_uniforms, seed_generators
from dendropy_diversification.clads.process._inheritance cimport bulk_kernel
from dendropy_diversification.clads.process._unsampled cimport Extent

cdef double[5] BAND_EDGES = [0, 4, 20, 150, INFINITY]  # in rate * age
cdef double FOSSIL_BANDS = 16  # trees with fossils often have very fast hidden lineages
# Near epsilon = 1 the number of lineages has a long tail. Those only counted cost no memory.
cdef int COUNTED_CAP = 30


@cython.final
cdef class DoomedClades:
    """Grows the daughters that `add_doomed` is given, and counts hidden lineages against a cap."""

    def __init__(self, tree, Unsampled unsampled, Clock clock):
        self.clock, self.is_warped = clock, clock is not None and clock.is_warped
        self.unsampled, self.fraction, self.crown_age = unsampled, tree.fraction, tree.age[0]
        self.has_one_fraction = np.ptp(tree.fraction[1:]) == 0

    def __dealloc__(self):
        free(self.waiting)
        free(self.origins)

    cdef int start(self, const Process* process, Buffer* tree, n_slices, bitgen_t* rng) except -1:
        """Begin a draw. With `n_slices`, lineages are counted into the curves rather than kept."""
        cdef int stream
        self.process, self.tree, self.rng = process, tree, rng
        self.keeps_hidden = n_slices is None
        self.has_background = self.clock is not None and self.clock.has_background
        self.most_hidden = max(MOST_HIDDEN, 200 * self.fraction.shape[0])
        if not self.keeps_hidden:
            self.most_hidden *= COUNTED_CAP
        self.discarded = np.zeros((2, (n_slices or 1) + 1))
        self.curves_discarded = curves_in(self.discarded, self.crown_age)
        self.step_length = 1 / self.curves_discarded.per_age
        self.n_waiting = self.n_hidden = self.n_fruitless = 0
        for stream in range(<int> N_STREAMS):
            seed_generators(self.generators + stream, rng)
        self.set_bands()
        if self.is_warped:
            self.place_steps(n_slices or 1)
        return self.make_room()

    cdef int place_steps(self, int n_slices) except -1:
        cdef double[::1] ages = np.empty(n_slices + 2)
        cdef int step = 0, quarter
        for quarter in range(n_slices + 2):
            ages[quarter] = quarter * self.crown_age / n_slices
        self.step_ages = self.clock.warped(ages) * self.curves_discarded.per_age
        self.step_ages[n_slices], self.step_ages[n_slices + 1] = n_slices, INFINITY
        self.step_after = np.empty(4 * n_slices + 2, np.intc)
        for quarter in range(4 * n_slices + 2):
            while 4 * self.step_ages[step] < quarter:
                step += 1
            self.step_after[quarter] = step
        return 0

    cdef void set_bands(self) noexcept nogil:
        cdef Tries* tries = &self.tries
        cdef double dying = self.process.epsilon / (1 + self.process.epsilon)
        cdef double scale = FOSSIL_BANDS if self.has_background else 1
        cdef Extent unsampled
        cdef int band
        tries.kernel = bulk_kernel(self.process)
        tries.events, tries.dying = <float> (1 + self.process.epsilon), <float> dying
        for band in range(<int> N_BANDS):
            unsampled = self.unsampled.bounds(
                scale * BAND_EDGES[band], scale * BAND_EDGES[band + 1]
            )
            tries.band_start[band] = <float> (scale * BAND_EDGES[band])
            tries.sure[band] = <float> (dying + (1 - dying) * unsampled.least * unsampled.least)
            tries.hopeless[band] = <float> (dying + (1 - dying) * unsampled.most * unsampled.most)

    cdef int make_room(self) except -1 nogil:
        """For all that can join those waiting before the next batch."""
        cdef Py_ssize_t size = self.n_waiting + 2 * MOST_TRIES
        self.waiting = <Daughter*> grown(
            self.waiting, &self.waiting_capacity, size, sizeof(Daughter)
        )
        self.origins = <Origin*> grown(self.origins, &self.origins_capacity, size, sizeof(Origin))
        return 0

    cdef int keep_tries(self, Origin* origins) except -1 nogil:
        """Put the tries that stood in the buffer, in double precision, and make them mothers."""
        cdef Tries* tries = &self.tries
        cdef Lineage* lineage
        cdef Lineage mother
        cdef double end
        cdef int j
        for j in range(tries.size):
            if tries.outcome[j] == REJECTED:
                continue
            mother = self.tree.at[origins[j].mother]
            lineage = add_lineage(
                self.tree, origins[j].mother, origins[j].branch, False, mother.end
            )
            origins[j].mother = <int> self.tree.size - 1
            lineage.x = min(max(mother.x + log(tries.growth[j]), -600.0), 600.0)
            lineage.rate = exp(lineage.x)
            if tries.end[j] == 0:
                lineage.end, lineage.fate = 0, UNSAMPLED
                continue
            end = mother.end - tries.wait[j] / ((1 + self.process.epsilon) * lineage.rate)
            lineage.end = max(end, 1e-8 * mother.end)  # single precision found it above 0
            lineage.fate = SPLIT if tries.outcome[j] == DIVIDED else EXTINCT
            tries.end[j] = <float> (lineage.end * self.curves_discarded.per_age)
        return 0

    cdef void cut_short(self, const Daughter* daughters) noexcept nogil:
        """End the tries that the background reaches first. One that leaves a fossil is rejected."""
        cdef Tries* tries = &self.tries
        cdef bint[MOST_TRIES] is_cut
        cdef float[MOST_TRIES] lucks
        cdef float most = <float> (self.clock.most_hazard * self.step_length)
        cdef double hazard, dying, end
        cdef int i, j, n_doubtful = 0
        fill_uniforms(self.generators, lucks, tries.size)
        for j in range(tries.size):
            is_cut[j] = lucks[j] < most * (daughters[j].start - tries.end[j])
            if is_cut[j]:  # so far by a bound on the chance
                hazard = self.clock.hazard_at(daughters[j].start * self.step_length)
                hazard += log1p(-lucks[j])
                is_cut[j] = hazard > self.clock.hazard_at(tries.end[j] * self.step_length)
            if is_cut[j]:
                end = self.clock.reach_hazard(hazard, &dying) / self.step_length
                end = min(end, daughters[j].start)
                tries.end[j] = <float> max(end, 1e-30)
                tries.wait[j] = <float> ((daughters[j].start - end) * tries.events * tries.rate[j])
                tries.outcome[j] = ENDED if tries.luck[j] < dying else REJECTED
        for i in range(tries.n_doubtful):
            tries.doubtful[n_doubtful] = tries.doubtful[i]
            n_doubtful += not is_cut[tries.doubtful[i]]
        tries.n_doubtful = n_doubtful

    cdef int try_batch(self) except -1 nogil:
        """Try the last few of those waiting once each, and return how many were kept."""
        cdef Tries* tries = &self.tries
        cdef int size = <int> min(self.n_waiting, <Py_ssize_t> MOST_TRIES)
        cdef Daughter* daughters = self.waiting + self.n_waiting - size
        cdef Origin* top = self.origins + self.n_waiting - size
        cdef bint follows_origins = self.keeps_hidden or not self.has_one_fraction
        cdef double per_age = self.curves_discarded.per_age
        cdef Curves curves = self.curves_discarded
        cdef Origin[MOST_TRIES] origins
        cdef double unsampled
        cdef int i, j, n_left, n_kept, branch = 1
        tries.size, curves.per_age = size, 1
        try_daughters(tries, daughters, self.generators)
        if self.has_background:
            self.cut_short(daughters)
        if self.is_warped:  # the tries' own list is of those alive at even steps
            tries.n_counted = size
            for j in range(size):
                tries.counted[j] = j
        for j in range(size if follows_origins else 0):
            origins[j] = top[j]
        for i in range(tries.n_doubtful):
            j = tries.doubtful[i]
            branch = origins[j].branch if follows_origins else branch
            unsampled = self.unsampled.of_daughter(
                branch, tries.rate[j] * per_age, tries.end[j] * self.step_length
            )
            tries.outcome[j] += (
                tries.luck[j] < tries.dying + (1 - tries.dying) * unsampled * unsampled
            )
        for i in range(tries.n_counted):
            j = tries.counted[i]
            branch = origins[j].branch if follows_origins else branch
            if tries.end[j] == 0:
                tries.outcome[j] = REJECTED if tries.luck[j] < self.fraction[branch] else ENDED
            if tries.outcome[j] == REJECTED:
                continue
            if self.is_warped:
                count_warped(self, daughters[j].start, tries.end[j], tries.rate[j] * per_age)
            else:
                count_alive(&curves, daughters[j].start, tries.end[j], tries.rate[j] * per_age)
        if self.keeps_hidden:
            self.keep_tries(origins)
        replace_daughters(tries, daughters, &n_left, &n_kept)
        for j in range(size if follows_origins else 0):
            top[0] = top[1] = origins[j]
            top += tries.outcome[j]
        self.n_waiting += n_left - size
        return n_kept

    cdef int grow_clades(self, Py_ssize_t most_waiting) except -1 nogil:
        """Draw daughters until few enough wait, or else pass the cap."""
        cdef int n_kept
        while self.n_waiting > most_waiting and not is_capped(self):
            self.make_room()
            n_kept = self.try_batch()
            self.n_hidden += n_kept
            self.n_fruitless = 0 if n_kept else self.n_fruitless + self.tries.size
            if self.n_fruitless >= MOST_HIDDEN:
                give_up(self)
        if is_capped(self):
            self.n_waiting = 0
        return 0

    cdef int draw_end(self, int branch, double rate, double* age) noexcept nogil:
        """The fate of a lineage that leaves no sample after `age`, which becomes that of its end.

        This is for the lineage of a fossil tip, which keeps its rate. A split's daughters are left
        to the caller.
        """
        cdef double events = 1 + self.process.epsilon
        cdef double at_start = self.clock.hazard_at(age[0])
        cdef double end, hazard, dying, luck, unsampled
        cdef int _, fate
        for _ in range(<int> MOST_HIDDEN):
            end = max(age[0] - exponential(self.rng) / (events * rate), 0.0)
            hazard, luck, fate = at_start - exponential(self.rng), uniform(self.rng), -1
            if hazard > self.clock.hazard_at(end):
                end = min(self.clock.reach_hazard(hazard, &dying), age[0])
                fate = EXTINCT if luck < dying else -1
            elif end == 0:
                fate = UNSAMPLED if luck >= self.fraction[branch] else -1
            elif events * luck >= 1:
                fate = EXTINCT
            else:
                unsampled = self.unsampled.of_daughter(branch, rate, end)
                fate = SPLIT if events * luck < unsampled * unsampled else -1
            if fate >= 0:
                age[0] = end
                return fate
        give_up(self)
        return EXTINCT
