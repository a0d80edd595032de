"""Sums over the lives of the sampled species, whatever their preservation and length of life.

A slot whose life runs from station b to station d weighs u[b] · weights[slot] · v[d].
"""

import numpy as np

cimport cython
from libc.math cimport log
from libc.string cimport memset


cdef extern from "mix_loops.h" nogil:
    enum:
        MIXED

    ctypedef struct Mixing:
        const int* pattern
        const float* finds
        const float* chances
        const double* mixes
        Py_ssize_t first, after

    void weigh_mixed(const Mixing* at, const double* lives, double* out)
    void credit_mixed(
        const Mixing* at, const double* lives, double ends, const double* scales, double* of_lives,
        double* of_mixes,
    )

SLIGHT = 1e-5  # lives expected in a slot, below which the gradient leaves it out


@cython.final
cdef class Sums:
    """One thread's work on a `mesh.Mesh`. The methods read the weights last given to `use`."""

    def __init__(self, mesh):
        self.offsets, self.birth, self.death = mesh.support.offsets, mesh.birth, mesh.death
        self.counts, self.pattern, self.chances = mesh.patterns.counts, mesh.pattern, mesh.chances
        self.scales, self.n_stations = np.zeros(len(self.counts)), len(mesh.widths)
        self.pattern_offsets, self.ordered_slots, self.ordered_pairs = mesh.by_pattern
        self.ends, self.ordered_weights = np.empty(len(mesh.birth)), np.empty(len(mesh.pattern))
        self.weights = self.ordered_weights

    def use(self, const double[::1] weights):
        """They are kept pattern by pattern too, as sums of a run are quicker than scattered."""
        cdef Py_ssize_t s
        if &weights[0] == &self.weights[0]:
            return
        self.weights = weights
        with nogil:
            for s in range(weights.shape[0]):
                self.ordered_weights[s] = weights[self.ordered_slots[s]]

    def weigh(self, const float[::1] finds, const double[:, ::1] lives, const double[:, ::1] mixes):
        """The slots' weights. `lives` are by pair and class, which each pattern `mixes`."""
        cdef double[::1] out = np.empty(finds.shape[0])
        cdef Mixing at = Mixing(&self.pattern[0], &finds[0], &self.chances[0], &mixes[0, 0], 0, 0)
        cdef Py_ssize_t k, s
        with nogil:
            for k in range(lives.shape[0]):
                at.first, at.after = self.offsets[k], self.offsets[k + 1]
                if lives.shape[1] == MIXED:
                    weigh_mixed(&at, &lives[k, 0], &out[0])
                else:
                    for s in range(at.first, at.after):
                        out[s] = finds[s] * self.chances[s] * lives[k, 0]
        return np.asarray(out)

    cdef double add_up(self, const double* u, const double* v, double* slopes) noexcept nogil:
        """The sum over species of their log totals. `slopes` takes rows of its derivatives in u and
        in v, and in both at once for the lives that end in the station of their birth."""
        cdef double value = add_totals(self, u, v), slope
        cdef Py_ssize_t k, b, d, n = self.n_stations
        memset(slopes, 0, 3 * n * sizeof(double))
        for k in range(self.birth.shape[0]):
            b, d, slope = self.birth[k], self.death[k], by_pair(self, k)
            slopes[b] += slope * v[d]
            slopes[n + d] += slope * u[b]
            slopes[2 * n + b] += slope * (b == d)
        return value

    def moments(self, const double[::1] u, const double[::1] v):
        """The lives expected by station of birth and of death, and by pattern one species' chance
        of each station of birth, then of death."""
        cdef double[:, ::1] joint = np.zeros((self.n_stations, self.n_stations))
        cdef float[:, ::1] chances = np.zeros((2 * self.n_stations, len(self.counts)), np.float32)
        cdef double ends, chance
        cdef Py_ssize_t k, s, b, d
        cdef int i
        with nogil:
            add_totals(self, &u[0], &v[0])
            for k in range(self.birth.shape[0]):
                b, d = self.birth[k], self.death[k]
                ends = u[b] * v[d]
                joint[b, d] += ends * by_pair(self, k)
                for s in range(self.offsets[k], self.offsets[k + 1]):
                    i = self.pattern[s]
                    chance = ends * self.weights[s] * self.scales[i] / self.counts[i]
                    if chance > 1e-12:  # products of these must not be subnormal, which is slow
                        chances[b, i] += chance
                        chances[self.n_stations + d, i] += chance
        return np.asarray(joint), np.asarray(chances)

    def gradient(
        self,
        const double[::1] u,
        const double[::1] v,
        const float[::1] finds,
        const double[:, ::1] lives,
        const double[:, ::1] mixes,
    ):
        """Of `add_up` in the arguments of `weigh`: `finds`, and the logs of the other two."""
        cdef float[::1] of_finds = np.empty(finds.shape[0], np.float32)
        cdef double[:, ::1] of_lives = np.zeros_like(lives), of_mixes = np.zeros_like(mixes)
        cdef Mixing at = Mixing(&self.pattern[0], &finds[0], &self.chances[0], &mixes[0, 0], 0, 0)
        cdef double expected, total, slight = SLIGHT
        cdef Py_ssize_t k, s
        with nogil:
            add_totals(self, &u[0], &v[0])
            for k in range(self.birth.shape[0]):
                at.first, at.after, total = self.offsets[k], self.offsets[k + 1], 0
                for s in range(at.first, at.after):
                    expected = self.ends[k] * self.weights[s] * self.scales[self.pattern[s]]
                    of_finds[s] = (expected > slight) * <float> expected / max(finds[s], 1e-30)
                    total += expected
                if lives.shape[1] == MIXED:
                    credit_mixed(
                        &at, &lives[k, 0], self.ends[k], &self.scales[0], &of_lives[k, 0],
                        &of_mixes[0, 0],
                    )
                else:
                    of_lives[k, 0] = total
        return np.asarray(of_finds), np.asarray(of_lives), np.asarray(of_mixes)


cdef double add_totals(Sums self, const double* u, const double* v) noexcept nogil:
    """Sets each pattern's scale to its count over its total. Returns the sum of the log totals."""
    cdef double total, value = 0
    cdef Py_ssize_t k
    for k in range(self.birth.shape[0]):
        self.ends[k] = u[self.birth[k]] * v[self.death[k]]
    for k in range(self.counts.shape[0]):
        total = gathered(
            &self.ordered_weights[0], &self.ordered_pairs[0], &self.ends[0],
            self.pattern_offsets[k], self.pattern_offsets[k + 1],
        )
        value += self.counts[k] * log(total)
        self.scales[k] = self.counts[k] / total
    return value


cdef inline double by_pair(Sums self, Py_ssize_t k) noexcept nogil:
    return gathered(
        &self.weights[0], &self.pattern[0], &self.scales[0], self.offsets[k], self.offsets[k + 1]
    )


cdef inline double gathered(
    const double* weights, const int* places, const double* factors, Py_ssize_t s, Py_ssize_t after
) noexcept nogil:
    """The sum of a run of weights, each times the factor at its place."""
    cdef double even = 0, odd = 0  # two sums hide the wait for each
    while s + 1 < after:
        even += weights[s] * factors[places[s]]
        odd += weights[s + 1] * factors[places[s + 1]]
        s += 2
    if s < after:
        even += weights[s] * factors[places[s]]
    return even + odd
