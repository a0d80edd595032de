"""The complete tree as a flat buffer of lineages, parents first, which both engines fill.

Lineage 0 has no length. It carries lambda0 into the crown split.
"""

import numpy as np

from libc.math cimport exp
from libc.stdlib cimport free

from dendropy_diversification._native._random cimport bit_generator_of


cdef object export_lineages(const Lineage* lineages, Py_ssize_t size):
    cdef int[:, ::1] whole = np.empty((4, size), dtype=np.intc)
    cdef double[:, ::1] real = np.empty((4, size))
    cdef Py_ssize_t i
    for i in range(size):
        whole[0, i] = <int> i - lineages[i].up
        whole[1, i] = lineages[i].branch
        whole[2, i] = lineages[i].fate
        whole[3, i] = lineages[i].observed
        real[0, i] = lineages[i].x
        real[1, i] = lineages[i].rate
        real[2, i] = lineages[i].start
        real[3, i] = lineages[i].end
    names = "parent", "branch", "fate", "observed", "log_rate", "rate", "start", "end"
    return dict(zip(names, [*np.asarray(whole), *np.asarray(real)]))


cdef class CompleteTreeSampler:
    """Holds a reconstructed tree and one complete tree that agrees with it."""

    def __init__(self, tree):
        self.left, self.right, self.parent = tree.left, tree.right, tree.parent
        self.age, self.fraction = tree.age, tree.fraction
        self.n_nodes = len(tree.age)

    def __dealloc__(self):
        free(self.tree.at)

    cdef int child(self, int node, int side) noexcept nogil:
        return self.right[node] if side else self.left[node]

    cdef int use_generator(self, generator) except -1:
        self.generator = generator
        self.rng = bit_generator_of(generator)
        return 0

    cdef int plant(self, Buffer* buffer, double log_lambda0) except -1 nogil:
        """Empty a buffer and start it with lineage 0."""
        cdef Lineage* stem
        buffer.size = 0
        stem = add_lineage(buffer, -1, 0, True, self.age[0])
        stem.x, stem.rate = log_lambda0, exp(log_lambda0)
        return 0

    @property
    def parameters(self):
        """Sigma, log alpha and epsilon."""
        return self.process.sigma, self.process.drift, self.process.epsilon

    @property
    def lambda0(self):
        return self.tree.at[0].rate

    def lineages(self):
        """The complete tree as arrays."""
        return export_lineages(self.tree.at, self.n_in_tree)

    def rates(self):
        """The rate at the start and at the end of each reconstructed branch, as two rows."""
        cdef float[:, ::1] rates = np.empty((2, self.n_nodes), dtype=np.float32)
        cdef const Lineage* lineage
        cdef float rate
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.n_in_tree):
                lineage = self.tree.at + i
                if lineage.observed:
                    rate = storable_rate(lineage.rate)
                    if i == 0 or lineage[-lineage.up].branch != lineage.branch:
                        rates[0, lineage.branch] = rate
                    rates[1, lineage.branch] = rate
        return np.asarray(rates)

    def curve_totals(self, int n_slices):
        cdef double[:, ::1] totals = np.zeros((2, n_slices + 1))
        cdef Curves curves = curves_in(totals, self.age[0])
        cdef const Lineage* lineage
        cdef Py_ssize_t i
        with nogil:
            for i in range(1, self.n_in_tree):
                lineage = self.tree.at + i
                count_alive(&curves, lineage.start, lineage.end, lineage.rate)
        return np.asarray(totals)

    def curves(self, int n_slices):
        """The number of lineages and their mean rate, at even steps from the crown to age 0."""
        totals = self.curve_totals(n_slices)
        totals[1] /= totals[0] if totals[0, n_slices] else np.where(totals[0], totals[0], np.nan)
        return totals
