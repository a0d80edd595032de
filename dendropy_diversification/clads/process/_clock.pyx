"""All that depends on the age itself: the pace c of speciation, and the background hazard.

Speciation, and extinction by turnover, run at c(t) times a lineage's own rate. In warped time, the
integral of c, they are plain ClaDS. Here c is scaled to a mean of 1, so the crown keeps its age.
The background is what befalls every lineage alike: death at rate mu, and leaving a fossil.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, expm1, log, log1p


cdef inline double grown_by(double slope, double time) noexcept nogil:
    """The integral of exp(slope * t) up to `time`."""
    return time if slope == 0 else expm1(slope * time) / slope


@cython.final
cdef class Clock:
    """Time in pieces, within which each predictor is straight and the fossil rate level."""

    def __init__(self, age, at_young, at_old, interval):
        self.age, self.at_young, self.at_old, self.interval = age, at_young, at_old, interval
        self.n_pieces, self.is_warped = len(interval), len(at_young) > 0
        self.warped_age, self.hazard = np.zeros((2, self.n_pieces + 1))
        self.pace, self.slope, self.fossil_rate = np.zeros((3, self.n_pieces))

    def set(self, effects, double mu, fossil_rates):
        """Take these parameters. Without `fossil_rates`, no fossils are left."""
        cdef const double[::1] effect = np.array(effects, float)
        cdef const double[::1] by_interval = np.array(fossil_rates, float)
        cdef double young, old, width, mean, least = INFINITY, most = -INFINITY
        cdef int k, piece, n = self.n_pieces
        for piece in range(n):
            young = old = 0
            for k in range(effect.shape[0]):
                young += effect[k] * self.at_young[k, piece]
                old += effect[k] * self.at_old[k, piece]
            width = self.age[piece + 1] - self.age[piece]
            self.pace[piece], self.slope[piece] = young, (old - young) / width
            least, most = min(least, young, old), max(most, young, old)
            self.fossil_rate[piece] = by_interval[self.interval[piece]] if fossil_rates else 0
            self.hazard[piece + 1] = self.hazard[piece] + (mu + self.fossil_rate[piece]) * width
        for piece in range(n):
            self.pace[piece] = exp(self.pace[piece] - most)
            self.warped_age[piece + 1] = self.warp_in(piece, self.age[piece + 1])
        mean = self.warped_age[n] / self.age[n] if self.is_warped else 1
        for piece in range(n):
            self.pace[piece] /= mean
            self.warped_age[piece] /= mean
        self.warped_age[n] = self.age[n]
        self.mu, self.has_background = mu, self.hazard[n] > 0
        self.log_mean_pace, self.log_pace_range = most + log(mean), most - least
        self.most_hazard = (mu + max(fossil_rates, default=0)) * exp(self.log_mean_pace - least)

    def warped(self, const double[::1] ages):
        """The ages in warped time."""
        cdef double[::1] out = np.array(ages)
        cdef double crown = self.age[self.n_pieces]
        cdef Py_ssize_t i
        for i in range(ages.shape[0] if self.is_warped else 0):
            if 0 < ages[i] < crown:
                out[i] = self.warp(ages[i])
        return np.asarray(out)

    def unwarped(self, const double[::1] warped):
        """The reverse of `warped`."""
        cdef double[::1] out = np.array(warped)
        cdef Py_ssize_t i
        for i in range(warped.shape[0]):
            if warped[i] < self.age[self.n_pieces]:
                out[i] = self.unwarp(warped[i])
        return np.asarray(out)

    cdef double warp_in(self, int piece, double age) noexcept nogil:
        cdef double since = grown_by(self.slope[piece], age - self.age[piece])
        return self.warped_age[piece] + self.pace[piece] * since

    cdef double warp(self, double age) noexcept nogil:
        return self.warp_in(piece_of(&self.age[0], self.n_pieces, age), age)

    cdef double unwarp_in(self, int piece, double warped) noexcept nogil:
        cdef double slope = self.slope[piece]
        cdef double since = (warped - self.warped_age[piece]) / self.pace[piece]
        if slope != 0:
            since = log1p(max(slope * since, -1.0)) / slope
        return min(self.age[piece] + since, self.age[piece + 1])

    cdef double unwarp(self, double warped) noexcept nogil:
        if not self.is_warped:
            return warped
        return self.unwarp_in(piece_of(&self.warped_age[0], self.n_pieces, warped), warped)

    cdef double hazard_at(self, double warped) noexcept nogil:
        """The background's, from a warped age to the present."""
        cdef int piece = piece_of(&self.warped_age[0], self.n_pieces, warped)
        cdef double since = self.unwarp_in(piece, warped) - self.age[piece]
        return self.hazard[piece] + (self.mu + self.fossil_rate[piece]) * since

    cdef double reach_hazard(self, double hazard, double* dying) noexcept nogil:
        """The warped age that has this `hazard_at`, and the chance that its event is a death."""
        cdef int piece = piece_of(&self.hazard[0], self.n_pieces, hazard)
        cdef double rate = max(self.mu + self.fossil_rate[piece], 1e-300)
        dying[0] = self.mu / rate
        return self.warp_in(piece, self.age[piece] + (hazard - self.hazard[piece]) / rate)
