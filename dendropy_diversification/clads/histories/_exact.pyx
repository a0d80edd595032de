"""Complete trees given the parameters: a path of lineages along each branch, and doomed clades."""

import numpy as np

from dendropy_diversification.clads.histories._doomed cimport (
    DoomedClades,
    Origin,
    add_doomed,
    is_capped,
)
from dendropy_diversification.clads.histories._lineages cimport (
    SPLIT,
    Buffer,
    CompleteTreeSampler,
    Lineage,
    reserve,
    storable_rate,
)
from dendropy_diversification.clads.histories._paths cimport Paths, Trail
from dendropy_diversification.clads.process._clock cimport Clock
from dendropy_diversification.clads.process._inheritance cimport chance_of_no_jump


cdef class ExactSampler(CompleteTreeSampler):
    """Draws `paths`, and grows a doomed clade from each of their hidden splits.

    Under a `clock`, its ages are warped, and its rates are those at the mean pace.
    """

    cdef readonly Clock clock
    cdef bint has_fossils
    cdef Paths paths
    cdef Trail trail
    cdef DoomedClades doomed
    cdef int[::1] path_end  # by branch, its last lineage, if lineages are kept

    def __init__(self, tree, Paths paths, Clock clock=None):
        super().__init__(tree)
        self.paths, self.doomed = paths, DoomedClades(tree, paths.unsampled, clock)
        self.clock = clock
        self.has_fossils = len(tree.ancestor_age) > 0 or tree.age[tree.left < 0].any()
        self.trail = Trail(tree, self.doomed)
        self.path_end = np.zeros(self.n_nodes, dtype=np.intc)

    def draw_with(self, generator):
        self.use_generator(generator)

    def leave_out_doomed_clades(self):
        """For when only the branches' rates are wanted. Curves and lineages will be incomplete."""
        self.doomed.is_idle = True

    def draw(self, n_slices=None, root_share=None):
        """Draw a complete tree. Return False if it passed the cap on lineages.

        With `n_slices`, only the rates and the curves are kept, which saves memory and time.
        Where the root's rate is to be drawn, `root_share` is its quantile; by default a random one.
        """
        self.process = self.paths.process[0]
        self.doomed.start(&self.process, &self.tree, n_slices, self.rng)
        self.trail.rates = np.empty((2, self.n_nodes), dtype=np.float32)
        self.trail.luck = np.zeros((2, self.n_nodes), dtype=np.float32)
        self.trail.lineages.size = 0
        self.trail.root_share = -1 if root_share is None else root_share
        self.trail.follows_lineages = self.has_fossils or self.process.jump_chance > 0
        if self.trail.follows_lineages:
            self.trail.log_rates = np.full((2, self.n_nodes), np.nan)
            self.trail.no_jump = np.ones(self.n_nodes)
            self.trail.ancestor_rates = np.full(len(self.trail.ancestor_age), np.nan, np.float32)
        with nogil:
            self.paths.draw(self.trail, self.rng)
            self.plant(&self.tree, self.trail.root_x)
            if self.doomed.keeps_hidden and not is_capped(self.doomed):
                self.order_paths()
                self.paths.polish(&self.tree, &self.path_end[0], self.rng)
                self.add_kept_daughters()
            self.doomed.grow_clades(0)
        self.trail.rates[0, 0] = self.trail.rates[1, 0] = storable_rate(self.tree.at[0].rate)
        self.n_in_tree = self.tree.size
        return not is_capped(self.doomed)

    def rates(self):
        return super().rates() if self.doomed.keeps_hidden else np.asarray(self.trail.rates)

    def ancestor_rates(self):
        """The rate of each sampled ancestor's lineage."""
        return np.asarray(self.trail.ancestor_rates) if self.has_fossils else np.empty(0)

    def jump_chances(self):
        """By branch, the chance of a jump at its start or along it, given the rates drawn."""
        cdef double[::1] chances = np.zeros(self.n_nodes)
        cdef double[:, ::1] x
        cdef int branch
        if self.process.jump_chance > 0:
            x = self.trail.log_rates
            x[1, 0] = self.trail.root_x
            for branch in range(1, self.n_nodes):
                chances[branch] = 1 - self.trail.no_jump[branch] * chance_of_no_jump(
                    &self.process, x[0, branch] - x[1, self.parent[branch]]
                )
        return np.asarray(chances)

    def luck(self):
        """The sum of the luck from the root to each of the two ends that `rates` gives."""
        cdef float[:, ::1] steps = self.trail.luck
        cdef float[:, ::1] sums = np.empty((2, self.n_nodes), dtype=np.float32)
        cdef int branch
        sums[0, 0] = sums[1, 0] = steps[0, 0]
        with nogil:
            for branch in range(1, self.n_nodes):
                sums[0, branch] = sums[1, self.parent[branch]] + steps[0, branch]
                sums[1, branch] = sums[0, branch] + steps[1, branch]
        return np.asarray(sums)

    def curve_totals(self, int n_slices):
        totals = super().curve_totals(n_slices)
        return totals if self.doomed.keeps_hidden else totals + self.doomed.discarded

    cdef int order_paths(self) except -1 nogil:
        """Move the paths into the tree, each in one piece and in preorder."""
        cdef const Buffer* unordered = &self.trail.lineages
        cdef int branch, place = 0
        cdef Py_ssize_t i
        reserve(&self.tree, unordered.size)
        self.tree.size += unordered.size
        self.path_end[:] = 0
        for i in range(unordered.size):
            self.path_end[unordered.at[i].branch] += 1
        for branch in range(self.n_nodes):
            self.path_end[branch], place = place, place + self.path_end[branch]
        for i in range(unordered.size):
            branch = unordered.at[i].branch
            self.path_end[branch] += 1
            self.tree.at[self.path_end[branch]] = unordered.at[i]
            self.tree.at[self.path_end[branch]].up = 1
        for branch in range(1, self.n_nodes):
            place = self.path_end[branch - 1] + 1
            self.tree.at[place].up = place - self.path_end[self.parent[branch]]
        return 0

    cdef int add_kept_daughters(self) except -1 nogil:
        cdef Lineage mother
        cdef int i, _, n_daughters
        for i in range(1, <int> self.tree.size):
            mother = self.tree.at[i]
            n_daughters = i != self.path_end[mother.branch]
            if not n_daughters and self.left[mother.branch] < 0 and mother.end > 0:
                # The lineage of a fossil tip lives on.
                mother.fate = self.doomed.draw_end(mother.branch, mother.rate, &mother.end)
                self.tree.at[i], n_daughters = mother, 2 * (mother.fate == SPLIT)
            for _ in range(n_daughters):
                add_doomed(self.doomed, Origin(i, mother.branch), mother.rate, mother.end)
        return 0
