"""What joins a drawer of paths to the complete tree. A path is the lineages along one branch."""

import numpy as np

cimport cython
from libc.math cimport isnan
from libc.stdlib cimport free

from dendropy_diversification.clads.histories._lineages cimport SPLIT
from dendropy_diversification.clads.process._inheritance cimport chance_of_no_jump


@cython.final
cdef class Trail:
    """Takes the lineages of one draw's paths, and hands their hidden splits to `doomed`.

    The luck of a choice is the log rate that was drawn, less its mean given all earlier choices.
    A hidden split more than expected is luck too, worth a mean step. Paths add up what they can
    cheaply know: the sum averages 0 whichever choices they leave out.
    """

    def __init__(self, tree, DoomedClades doomed):
        self.left, self.doomed = tree.left, doomed
        self.first_ancestor = np.searchsorted(
            tree.ancestor_branch, np.arange(len(tree.age) + 1)
        ).astype(np.intc)
        self.ancestor_age = tree.ancestor_age

    def __dealloc__(self):
        free(self.lineages.at)

    cdef int follow(
        self, int branch, double x, double rate, double start, double end, bint is_last
    ) except -1 nogil:
        """Note a lineage's step and its sampled ancestors, and go on with it after a fossil tip."""
        cdef double last_seen = end
        cdef int k, _
        if isnan(self.log_rates[0, branch]):
            self.log_rates[0, branch] = x
        elif self.doomed.process.jump_chance > 0:
            self.no_jump[branch] *= chance_of_no_jump(
                self.doomed.process, x - self.log_rates[1, branch]
            )
        self.log_rates[1, branch] = x
        for k in range(self.first_ancestor[branch], self.first_ancestor[branch + 1]):
            if self.ancestor_age[k] <= start:  # a later lineage may yet take its place
                self.ancestor_rates[k] = storable_rate(rate)
        if is_last and self.left[branch] < 0 and end > 0:
            for _ in range(2 * (self.doomed.draw_end(branch, rate, &end) == SPLIT)):
                add_doomed(self.doomed, Origin(0, branch), rate, end)
            count_discarded(self.doomed, last_seen, end, rate)
        return 0


cdef class Paths:
    """A way to draw them. It says under which `process` and source of E it does so."""

    cdef int draw(self, Trail trail, bitgen_t* rng) except -1 nogil:
        """Set the root's log rate, then start and add to each path, until done or capped."""
        with gil:
            raise NotImplementedError

    cdef void polish(self, Buffer* tree, const int* path_end, bitgen_t* rng) noexcept nogil:
        """A last chance to change the kept paths' rates, before doomed clades inherit them."""
