"""Exact draws of the clades that leave no sample, for samplers that know the chance of that."""

import numpy as np

from libc.math cimport exp

from dendropy_diversification.clads._lineages cimport (
    EXTINCT,
    MOST_HIDDEN,
    SPLIT,
    UNSAMPLED,
    Lineage,
    add_lineage,
)
from dendropy_diversification.inference._random cimport exponential, normal, uniform


cdef class ExactSampler(CompleteTreeSampler):
    """Draws complete trees given the parameters. A subclass supplies the branches' own paths."""

    def __init__(self, tree):
        super().__init__(tree)
        self.path_end = np.zeros(self.n_nodes, dtype=np.intc)
        self.most_hidden = max(<Py_ssize_t> MOST_HIDDEN, 200 * <Py_ssize_t> self.n_nodes)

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

    cdef double daughter_unsampled(self, int branch, double x, double age) noexcept nogil:
        """The chance that a daughter of a lineage with log rate x leaves no sample."""
        return 0

    cdef int add_doomed_daughter(self, Py_ssize_t parent) except -1 nogil:
        """Try lineages from the model until one passes for doomed."""
        cdef double x = self.tree.at[parent].x + self.process.drift
        cdef int branch = self.tree.at[parent].branch
        cdef Lineage* lineage = add_lineage(
            &self.tree, parent, branch, False, self.tree.at[parent].end
        )
        cdef double events = 1 + self.process.epsilon
        cdef double chance
        cdef int _
        for _ in range(MOST_HIDDEN):
            lineage.x = x + self.process.sigma * normal(self.rng)
            lineage.rate = exp(lineage.x)
            lineage.end = lineage.start - exponential(self.rng) / (events * lineage.rate)
            if lineage.end <= 0:
                lineage.end, lineage.fate = 0, UNSAMPLED
                chance = 1 - self.fraction[branch]
            elif events * uniform(self.rng) < self.process.epsilon:
                lineage.fate = EXTINCT
                return 1
            else:
                lineage.fate = SPLIT
                chance = self.daughter_unsampled(branch, lineage.x, lineage.end)
                chance *= chance
            if uniform(self.rng) < chance:
                return 1
        return 0

    cdef int add_doomed_clade(self, Py_ssize_t parent) except -1 nogil:
        cdef Py_ssize_t i = self.tree.size
        cdef bint whole = self.add_doomed_daughter(parent)
        while whole and i < self.tree.size:
            if self.tree.at[i].fate == SPLIT:
                whole = self.add_doomed_daughter(i) and self.add_doomed_daughter(i)
                whole = whole and self.tree.size - self.n_nodes <= self.most_hidden
            i += 1
        return whole

    cdef int add_doomed_clades(self) except -1 nogil:
        cdef Py_ssize_t n_on_paths = self.tree.size
        cdef Py_ssize_t i, n_discarded = 0
        for i in range(1, n_on_paths):
            if i != self.path_end[self.tree.at[i].branch]:
                if not self.add_doomed_clade(i) or n_discarded > self.most_hidden:
                    return 0
                if not self.keeps_hidden:
                    self.tally(self.discarded, n_on_paths, self.tree.size)
                    n_discarded += self.tree.size - n_on_paths
                    self.tree.size = n_on_paths
        return 1
