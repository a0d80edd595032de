"""The chance of each stop of death, given that of birth. Over all stops it sums to 1.

A life begins anywhere in its first stop, and the last stop ends every life that reaches it.
"""

import numpy as np

cimport cython
from libc.math cimport expm1


@cython.final
cdef class Deaths:
    """For a mesh's pairs. `hazards` are by stop (row) and class of trait.

    `ageing`, if given, multiplies them by stop of birth (row) and stop lived through.
    """

    cdef const Py_ssize_t[::1] birth, death
    cdef const double[:, ::1] hazards, ageing
    cdef double[:, ::1] dying
    cdef bint is_aged
    cdef readonly object table

    def __init__(self, birth, death, hazards, ageing):
        cdef double[:, ::1] out = np.empty((len(birth), hazards.shape[1]))
        cdef Py_ssize_t a, c, k, b, last = len(hazards) - 1
        cdef double alive = 1, dying
        self.birth, self.death, self.hazards = birth, death, hazards
        self.is_aged, self.ageing = ageing is not None, hazards if ageing is None else ageing
        self.dying, self.table = -np.expm1(-hazards), np.asarray(out)
        with nogil:
            for a in range(out.shape[1]):
                b = c = -1
                for k in range(out.shape[0]):
                    if self.birth[k] != b:
                        b = c = self.birth[k]
                        alive = 1
                    while True:
                        dying = 1 if c == last else self.chance(b, c, a)
                        out[k, a], alive, c = alive * dying, alive * (1 - dying), c + 1
                        if c > self.death[k]:
                            break

    cdef inline double hazard(self, Py_ssize_t b, Py_ssize_t c, Py_ssize_t a) noexcept nogil:
        return self.hazards[c, a] * self.ageing[b, c] if self.is_aged else self.hazards[c, a]

    cdef inline double whole(self, Py_ssize_t b, Py_ssize_t c, Py_ssize_t a) noexcept nogil:
        return -expm1(-self.hazard(b, c, a)) if self.is_aged else self.dying[c, a]

    cdef inline double chance(self, Py_ssize_t b, Py_ssize_t c, Py_ssize_t a) noexcept nogil:
        """Of dying in stop c, having reached it."""
        cdef double hazard
        if c > b:
            return self.whole(b, c, a)
        hazard = self.hazard(b, c, a)
        return 1 - self.whole(b, c, a) / hazard if hazard > 1e-5 else hazard / 2

    def gradient(self, const double[:, ::1] expected, const double[:, ::1] of_ageing):
        """In the log hazards, from the lives expected by pair and class; and the sum over those
        derivatives, by stop of birth, times `of_ageing`."""
        cdef double[:, ::1] out = np.zeros_like(self.hazards)
        cdef Py_ssize_t a, b, c, k, last = out.shape[0] - 1
        cdef double later, here, hazard, whole, slope, aged = 0
        with nogil:
            for a in range(out.shape[1]):
                k = expected.shape[0] - 1
                while k >= 0:
                    b, later = self.birth[k], 0
                    for c in range(self.death[k], b - 1, -1):
                        here = 0
                        if k >= 0 and self.birth[k] == b and self.death[k] == c:
                            here, k = expected[k, a], k - 1
                        hazard = self.hazard(b, c, a)
                        if c < last and hazard > 0:
                            whole = self.whole(b, c, a)
                            slope = hazard * (1 - whole) / whole
                            if c > b:
                                slope = here * slope - later * hazard
                            elif hazard > 1e-5:
                                slope = (slope - 1) * (later - here * whole / (hazard - whole))
                            else:
                                slope = here
                            out[c, a] += slope
                            if self.is_aged:
                                aged += slope * of_ageing[b, c]
                        later += here
        return np.asarray(out), aged
