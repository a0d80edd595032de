"""A banded mass matrix for Hamiltonian Monte Carlo."""

import numpy as np

cimport cython
from libc.math cimport sqrt


@cython.final
cdef class Mass:
    """``band[i, k]`` is the entry of row i that lies k places before the diagonal."""

    def __init__(self, int size, int reach):
        self.size, self.reach, self.band = size, reach, np.zeros((size, reach + 1))

    cdef void factor(self) noexcept nogil:
        """In place, as L D L', with D on the diagonal."""
        cdef int i, k, m, reach
        cdef double* row
        cdef double total
        for i in range(self.size):
            row, reach = &self.band[i, 0], min(self.reach, i)
            for k in range(reach, 0, -1):
                total = row[k]
                for m in range(1, reach - k + 1):
                    total -= row[k + m] * self.band[i - k, m]
                row[k] = total
            for k in range(1, reach + 1):
                total, row[k] = row[k], row[k] / self.band[i - k, 0]
                row[0] -= total * row[k]

    cdef void scale_normals(self, double* x) noexcept nogil:
        """Turn standard normal values into a momentum."""
        cdef int i, k
        for i in range(self.size):
            x[i] *= sqrt(self.band[i, 0])
        for i in range(self.size - 1, 0, -1):
            for k in range(1, min(self.reach, i) + 1):
                x[i] += self.band[i, k] * x[i - k]

    cdef double solve(self, const double* momentum, double* velocity) noexcept nogil:
        """Returns the kinetic energy. The two may be one array."""
        cdef int i, k
        cdef double total, energy = 0
        for i in range(self.size):
            total = momentum[i]
            for k in range(1, min(self.reach, i) + 1):
                total -= self.band[i, k] * velocity[i - k]
            velocity[i] = total
        for i in range(self.size):
            total, velocity[i] = velocity[i], velocity[i] / self.band[i, 0]
            energy += 0.5 * total * velocity[i]
        for i in range(self.size - 1, 0, -1):
            for k in range(1, min(self.reach, i) + 1):
                velocity[i - k] -= self.band[i, k] * velocity[i]
        return energy
