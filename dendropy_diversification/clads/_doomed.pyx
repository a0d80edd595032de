"""Exact draws of the clades that leave no sample, for samplers that know the chance of that.

A daughter is tried from the model, and kept with the chance that the rest of its clade is doomed.
"""

import numpy as np

from libc.stdlib cimport free, realloc

from dendropy_diversification.clads._lineages cimport (
    EXTINCT,
    MOST_HIDDEN,
    SPLIT,
    UNSAMPLED,
    Curves,
    Lineage,
    add_lineage,
    count_alive,
    curves_in,
)

choose_avx2(True)


def allow_avx2(bint allowed):
    return choose_avx2(allowed)


cdef class ExactSampler(CompleteTreeSampler):
    """Draws complete trees given the parameters. A subclass supplies the branches' own paths."""

    def __init__(self, tree):
        super().__init__(tree)
        self.path_end = np.zeros(self.n_nodes, dtype=np.intc)
        self.most_hidden = max(<Py_ssize_t> MOST_HIDDEN, 200 * <Py_ssize_t> self.n_nodes)

    def __dealloc__(self):
        free(self.waiting)

    def draw(self, n_slices=None):
        """Draw a complete tree after `integrate`. Return False if it passed the cap on lineages.

        With `n_slices`, doomed clades are only counted into the curves, which saves their memory.
        """
        cdef bint whole
        self.keeps_hidden = n_slices is None
        self.discarded = np.zeros((2, (n_slices or 0) + 1))
        with nogil:
            whole = self.draw_paths() and self.add_doomed_clades()
        self.n_in_tree = self.tree.size
        return whole

    def curve_totals(self, int n_slices):
        totals = super().curve_totals(n_slices)
        return totals if self.keeps_hidden else totals + self.discarded

    cdef int draw_paths(self) except -1 nogil:
        """Fill the buffer with each branch's path, in preorder. Return 0 on passing the cap."""
        with gil:
            raise NotImplementedError

    cdef void daughters_unsampled(
        self, const int* branches, const double* s, double* out, int size
    ) noexcept nogil:
        """The chance that a daughter leaves no sample, for mothers with log(rate * age) = s."""

    cdef int make_room(self) except -1 nogil:
        """For all that one batch of tries can add to those waiting."""
        cdef Py_ssize_t needed = self.n_waiting + 2 * MOST_TRIES
        cdef void* grown
        if needed > self.waiting_capacity:
            grown = realloc(self.waiting, 2 * needed * sizeof(Daughter))
            if grown == NULL:
                with gil:
                    raise MemoryError()
            self.waiting, self.waiting_capacity = <Daughter*> grown, 2 * needed
        return 0

    cdef int try_daughters(self) except -1 nogil:
        """Try the last few of those waiting once each, and return how many were kept."""
        cdef int size = <int> min(self.n_waiting, <Py_ssize_t> MOST_TRIES)
        cdef double dying = self.process.epsilon / (1 + self.process.epsilon)
        cdef Curves curves = curves_in(self.discarded, self.age[0])
        cdef Daughter[MOST_TRIES] daughters
        cdef int[MOST_TRIES] branches
        cdef double[MOST_TRIES] unsampled
        cdef Daughter* last = self.waiting + self.n_waiting - size
        cdef Lineage* lineage
        cdef const double* luck
        cdef bint is_kept
        cdef int j, k, fate, n_kept = 0
        cdef Tries tries
        tries.size, tries.sigma = (size + 7) // 8 * 8, self.process.sigma
        tries.events = 1 + self.process.epsilon
        for j in range(size):
            daughters[j], branches[j] = last[j], last[j].branch
            tries.x[j], tries.start[j] = last[j].x + self.process.drift, last[j].start
        for j in range(size, tries.size):
            tries.x[j] = tries.start[j] = 0
        for j in range(3 * tries.size // 2):
            tries.bits[j] = self.rng.next_uint64(self.rng.state)
        try_lineages(&tries)
        self.daughters_unsampled(branches, tries.s, unsampled, size)

        luck = tries.uniforms + 2 * tries.size
        for j in range(size):
            if tries.end[j] == 0:
                fate = UNSAMPLED
                is_kept = luck[j] >= self.fraction[branches[j]]
            else:
                fate = EXTINCT if luck[j] < dying else SPLIT
                is_kept = luck[j] < dying + (1 - dying) * unsampled[j] * unsampled[j]
            if not is_kept:
                last[0] = daughters[j]
                last += 1
                continue
            # Whether it splits is a toss-up, which is quicker counted than branched on.
            for k in range(2):
                last[k].x, last[k].start = tries.x[j], tries.end[j]
                last[k].mother, last[k].branch = <int> self.tree.size, branches[j]
            last += 2 * (fate == SPLIT)
            n_kept += 1
            if self.keeps_hidden:
                lineage = add_lineage(
                    &self.tree, daughters[j].mother, branches[j], False, tries.start[j]
                )
                lineage.x, lineage.rate, lineage.end = tries.x[j], tries.rate[j], tries.end[j]
                lineage.fate = fate
            else:
                count_alive(&curves, tries.start[j], tries.end[j], tries.rate[j])
        self.n_waiting = last - self.waiting
        self.n_hidden += n_kept
        return n_kept

    cdef int add_doomed_clades(self) except -1 nogil:
        cdef Py_ssize_t n_on_paths = self.tree.size
        cdef Py_ssize_t i = 1, n_fruitless = 0
        cdef const Lineage* lineage
        self.n_waiting, self.n_hidden = 0, n_on_paths - self.n_nodes
        while self.n_hidden <= self.most_hidden and n_fruitless < MOST_HIDDEN:
            self.make_room()
            while i < n_on_paths and self.n_waiting < MOST_TRIES:
                lineage = self.tree.at + i
                self.waiting[self.n_waiting] = Daughter(
                    lineage.x, lineage.end, <int> i, lineage.branch
                )
                self.n_waiting += i != self.path_end[lineage.branch]
                i += 1
            if self.n_waiting == 0:
                return 1
            n_fruitless += min(self.n_waiting, <Py_ssize_t> MOST_TRIES)
            if self.try_daughters():
                n_fruitless = 0
        return 0
