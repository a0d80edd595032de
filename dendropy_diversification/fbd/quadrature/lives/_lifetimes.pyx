"""Deaths and births, cell by cell, such that the lives come out as Gauss's rule would weigh them.

A cell's node *leans* from its middle, by that share of its width. Where the lean moves a cell's
deaths later they must be fewer, and its births more. Each span keeps its whole toll and growth.
"""

import numpy as np

cimport cython
from libc.math cimport exp, expm1, tanh


cdef extern from "mix_loops.h":
    enum:
        MIXED

N_MIXED = MIXED  # classes of extinction, where traits make more than one

cdef double TINY = 1e-5  # a hazard below which the series serve


# A value, and the derivative of its logarithm in that of a rate.
ctypedef (double, double) Sloped


cdef inline Sloped leaned(double events, double lean) noexcept nogil:
    cdef double bend = tanh(events / 2) if lean else 0, factor = 1 + 2 * lean * bend
    return events * factor, 1 + lean * events * (1 - bend * bend) / factor


cdef inline Sloped happening(Sloped events) noexcept nogil:
    """The chance of at least one."""
    cdef double chance = -expm1(-events[0])
    return chance, events[1] * (events[0] * (1 - chance) / chance if chance else 1)


cdef inline Sloped outliving(double hazard, double lean, bint is_lone) noexcept nogil:
    """The chance that a life that begins in a cell lasts beyond it."""
    cdef Sloped own = leaned(hazard, -lean), dying = happening(own)
    if hazard < TINY:
        return 1 - hazard * (0.5 - lean), -hazard * (0.5 - lean)
    if is_lone:
        return dying[0] / hazard, dying[1] - 1
    return hazard * exp(-own[0]) / dying[0], 1 - own[0] * own[1] - dying[1]


def budding(const double[:, ::1] events, const double[::1] leans, const unsigned char[::1] is_lone):
    """From rows of λΔ and μΔ by station: rows of a lineage's births, and of the derivatives of
    their logarithm in those of λ and μ.

    They are λΔ to first order. Lives that run between nodes would let the clade grow too fast, and
    the rest makes its mean growth exact.
    """
    cdef double[:, ::1] out = np.empty((3, leans.shape[0]))
    cdef Sloped births, deaths, some, lasting
    cdef double falling
    cdef Py_ssize_t c
    for c in range(leans.shape[0]):
        births, deaths = leaned(events[0, c], leans[c]), leaned(events[1, c], -leans[c])
        some, lasting = happening(births), outliving(events[1, c], leans[c], is_lone[c])
        falling = 1 / (1 + exp(births[0] - deaths[0]))
        out[0, c] = 2 * some[0] / (1 + exp(deaths[0] - births[0])) / lasting[0]
        out[1, c] = some[1] + births[0] * births[1] * falling
        out[2, c] = -lasting[1] - deaths[0] * deaths[1] * falling
    return np.asarray(out)


@cython.final
cdef class Deaths:
    """The chance of each pair's stop of death, given that of birth. Over all stops it sums to 1.

    `hazards` are by stop (row) and class of trait. `ageing`, if given, multiplies them by stop of
    birth (row) and stop lived through. The last stop ends every life that reaches it.
    """

    cdef const Py_ssize_t[::1] birth, death
    cdef const double[::1] leans
    cdef const unsigned char[::1] is_lone
    cdef const double[:, ::1] hazards, ageing
    cdef double[:, :, ::1] plain  # by class and stop: `reached`, where age does not matter
    cdef bint is_aged
    cdef readonly object table

    def __init__(self, birth, death, leans, is_lone, hazards, ageing):
        cdef double[:, ::1] out = np.empty((len(birth), hazards.shape[1]))
        cdef Py_ssize_t a, c, k, b, last = len(hazards) - 1
        cdef double alive = 1, dying
        self.birth, self.death, self.hazards = birth, death, hazards
        self.leans, self.is_lone = leans, is_lone
        self.is_aged, self.ageing = ageing is not None, hazards if ageing is None else ageing
        self.plain, self.table = np.empty((out.shape[1], last + 1, 3)), np.asarray(out)
        with nogil:
            for a in range(out.shape[1]):
                for c in range(last + 1):
                    self.reached(self.hazards[c, a], c, &self.plain[a, c, 0])
                b = c = -1
                for k in range(out.shape[0]):
                    if self.birth[k] != b:
                        b = c = self.birth[k]
                        alive = 1
                    while True:
                        dying = 1 if c == last else self.chances(b, c, a)[0]
                        out[k, a], alive, c = alive * dying, alive * (1 - dying), c + 1
                        if c > self.death[k]:
                            break

    cdef inline void reached(self, double hazard, Py_ssize_t c, double* out) noexcept nogil:
        """As `chances`, for a life that began earlier."""
        cdef Sloped own = leaned(hazard, -self.leans[c])
        out[0], out[1] = happening(own)
        out[2] = -own[0] * own[1]

    cdef inline (double, double, double) chances(
        self, Py_ssize_t b, Py_ssize_t c, Py_ssize_t a
    ) noexcept nogil:
        """That of dying in stop c, having reached it; then the derivatives of its logarithm, and of
        that of living on, in the log hazard."""
        cdef double hazard = self.hazards[c, a], lasting, slope
        cdef double row[3]
        if c > b and not self.is_aged:
            return self.plain[a, c, 0], self.plain[a, c, 1], self.plain[a, c, 2]
        if self.is_aged:
            hazard *= self.ageing[b, c]
        if c > b:
            self.reached(hazard, c, row)
            return row[0], row[1], row[2]
        lasting, slope = outliving(hazard, self.leans[c], self.is_lone[c])
        if hazard < TINY:
            return -slope, 1, slope
        return 1 - lasting, -slope * lasting / (1 - lasting), slope

    def gradient(self, const double[:, ::1] expected, const double[:, ::1] of_ageing):
        """In the log hazards, from the lives expected by pair and class; and the sum over those
        derivatives, by stop of birth, times `of_ageing`."""
        cdef double[:, ::1] out = np.zeros_like(self.hazards)
        cdef Py_ssize_t a, b, c, k, last = out.shape[0] - 1
        cdef double _, later, here, of_dying, of_living, slope, aged = 0
        with nogil:
            for a in range(out.shape[1]):
                k = expected.shape[0] - 1
                while k >= 0:
                    b, later = self.birth[k], 0
                    for c in range(self.death[k], b - 1, -1):
                        here = 0
                        if k >= 0 and self.birth[k] == b and self.death[k] == c:
                            here, k = expected[k, a], k - 1
                        if c < last and self.hazards[c, a] > 0:
                            _, of_dying, of_living = self.chances(b, c, a)
                            slope = here * of_dying + later * of_living
                            out[c, a] += slope
                            if self.is_aged:
                                aged += slope * of_ageing[b, c]
                        later += here
        return np.asarray(out), aged
