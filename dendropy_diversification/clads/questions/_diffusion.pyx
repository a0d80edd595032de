"""Gaussian diffusion on a bifurcating tree in preorder, in time linear in its nodes.

``variance`` is that of the change along the branch above each node, and must be positive at tips.
"""

from libc.math cimport INFINITY, isnan, log, sqrt

import numpy as np


cdef double[::1] precisions_below(
    const int[::1] parent, const double[::1] variance, const double[::1] precision
):
    """Of each node's value, from its own factor and those of its clade."""
    cdef double[::1] below = np.array(precision)
    cdef Py_ssize_t node
    for node in range(parent.shape[0] - 1, 0, -1):
        below[parent[node]] += below[node] / (1 + variance[node] * below[node])
    return below


def sister_variances(
    const int[::1] parent, const double[::1] variance, const double[::1] precision
):
    """By node, that of the difference between what its two daughters' clades say of its value."""
    result = np.zeros(parent.shape[0])
    cdef double[::1] found = result, below = precisions_below(parent, variance, precision)
    cdef Py_ssize_t node
    for node in range(1, parent.shape[0]):
        found[parent[node]] += variance[node] + 1 / below[node]
    return result


def smooth(
    const int[::1] parent, const double[::1] variance, const double[::1] precision, evidence
):
    """Each node's mean under the factors exp(evidence·x − precision·x²/2). The root is free."""
    result = np.array(evidence, dtype=np.float64)
    cdef double[::1] mean = result, below = precisions_below(parent, variance, precision)
    cdef Py_ssize_t node
    cdef double passed
    for node in range(parent.shape[0] - 1, 0, -1):
        mean[parent[node]] += mean[node] / (1 + variance[node] * below[node])
    mean[0] /= below[0]
    for node in range(1, parent.shape[0]):
        passed = 1 / (1 + variance[node] * below[node])
        mean[node] = passed * (mean[parent[node]] + variance[node] * mean[node])
    return result


cdef class Contrasts:
    """Felsenstein's contrasts of the tips' values. Other nodes, and missing tips, have NaN."""

    cdef const int[::1] parent
    cdef const double[::1] values
    # By node: its value and that value's variance, given the tips below it.
    cdef double[::1] mean, doubt
    # By contrast: one sister, her lead over the other, its variance, and her share in their mean.
    cdef Py_ssize_t[::1] sister
    cdef double[::1] difference, spread, share
    cdef Py_ssize_t n_contrasts

    def __init__(self, const int[::1] parent, const double[::1] values):
        self.parent, self.values = parent, values
        self.mean, self.doubt, self.difference, self.spread, self.share = np.empty((5, len(parent)))
        self.sister = np.empty(len(parent), dtype=np.intp)

    cdef double prune(self, const double[::1] variance) noexcept nogil:
        """Fill in the contrasts, and return the estimated factor on `variance`."""
        cdef Py_ssize_t node, above, n = 0
        cdef double own, squares = 0
        for node in range(self.parent.shape[0]):
            self.mean[node] = self.values[node]
            self.doubt[node] = INFINITY if isnan(self.values[node]) else 0
        for node in range(self.parent.shape[0] - 1, 0, -1):
            above, own = self.parent[node], self.doubt[node] + variance[node]
            if own == INFINITY:
                continue
            if self.doubt[above] == INFINITY:
                self.mean[above], self.doubt[above] = self.mean[node], own
                continue
            self.sister[n] = node
            self.difference[n] = self.mean[node] - self.mean[above]
            self.spread[n] = own + self.doubt[above]
            self.share[n] = self.doubt[above] / self.spread[n]
            self.mean[above] += self.share[n] * self.difference[n]
            self.doubt[above] = own * self.share[n]
            squares += self.difference[n] ** 2 / self.spread[n]
            n += 1
        self.n_contrasts = n
        return squares / n

    def log_likelihoods(self, const double[:, ::1] variances):
        """For each row, at its best scale and up to a constant: that of the contrasts."""
        result = np.empty(variances.shape[0])
        cdef double[::1] found = result
        cdef Py_ssize_t row, k
        cdef double total, product
        for row in range(variances.shape[0]):
            total, product = log(self.prune(variances[row])), 1
            total *= self.n_contrasts
            for k in range(self.n_contrasts):
                product *= self.spread[k]
                if not 1e-100 < product < 1e100:
                    total, product = total + log(product), 1
            found[row] = -0.5 * (total + log(product))
        return result

    def stretched(self, const double[::1] variance, double freedom, int n_rounds):
        """`variance`, refitted branch by branch as if changes had Student's t distribution."""
        result = np.array(variance)
        cdef double[::1] fitted = result
        cdef Py_ssize_t node, above
        cdef double scale, taken, change, unsure
        for _ in range(n_rounds):
            scale = self.prune(fitted)
            # Going down, `mean` and `doubt` become those given all tips.
            for node in range(1, self.parent.shape[0]):
                if self.doubt[node] == INFINITY:
                    continue
                above, taken = self.parent[node], fitted[node] / (fitted[node] + self.doubt[node])
                change = taken * (self.mean[node] - self.mean[above])
                unsure = taken * self.doubt[node]
                self.mean[node] = self.mean[above] + change
                self.doubt[node] = unsure + (1 - taken) ** 2 * self.doubt[above]
                unsure += taken**2 * self.doubt[above]
                fitted[node] = freedom * variance[node] + change**2 / scale + unsure
                fitted[node] /= freedom + 1
        return result

    def variances_over(self, const double[::1] variance, const double[::1] by_node):
        """Each contrast's variance, divided by a value of the node at which its sisters part."""
        self.prune(variance)
        result = np.empty(self.n_contrasts)
        cdef double[::1] ratios = result
        cdef Py_ssize_t k
        for k in range(self.n_contrasts):
            ratios[k] = self.spread[k] / by_node[self.parent[self.sister[k]]]
        return result

    def split(self, const double[::1] variance, const double[::1] clade_weight):
        """Write Σ weight·value over the tips as Σ contrast·loading, and return both factors.

        The weights sum to 0, and `clade_weight` has their sum over each clade. The contrasts are
        standardised.
        """
        self.prune(variance)
        result = np.empty((2, self.n_contrasts))
        cdef double[:, ::1] factors = result
        cdef Py_ssize_t k, node
        for k in range(self.n_contrasts):
            node = self.sister[k]
            factors[0, k] = self.difference[k] / sqrt(self.spread[k])
            factors[1, k] = clade_weight[node] - self.share[k] * clade_weight[self.parent[node]]
            factors[1, k] *= sqrt(self.spread[k])
        return result
