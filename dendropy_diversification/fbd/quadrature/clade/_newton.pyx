"""The search for the saddle point, by Newton's method with Broyden's updates. See `saddle`."""

import numpy as np

cimport cython
from libc.math cimport exp, fabs, isfinite, log, log1p, sqrt
from libc.string cimport memcpy, memset

from dendropy_diversification._native._dispatch cimport wide_void
from dendropy_diversification.fbd.quadrature.clade._sums cimport Sums

# The rows of a table by station. The last three are the slopes that `Sums.add_up` gives.
cdef enum:
    LINEAGES, PULL, SOURCES, U, V, WORTH, ATTACHMENTS, DEATHS, ALIVE, OF_U, OF_V, OF_BOTH, N_ROWS

cdef enum:
    POINT, TRIAL, RESIDUAL, NEXT_RESIDUAL, WHOLE, FOLLOWING, STEP, ROW, N_VECTORS

cdef double LONGEST_STEP = 1.5


@cython.final
cdef class Newton:
    """`offset`, and the `barriers` that keep k above 0 where it falls below `few`, are by station.

    A point is log k and then y, for every station but the last.
    """

    cdef Sums sums
    cdef const double[::1] offset, barriers, births
    cdef const double[:, ::1] stems
    cdef double[:, :, ::1] tables
    cdef double[:, ::1] vectors
    cdef double few
    cdef double values[2]
    cdef double barrier_terms[2]
    cdef Py_ssize_t n
    cdef int current

    def __init__(self, Sums sums, offset, barriers, double few):
        self.sums, self.offset, self.barriers, self.few = sums, offset, barriers, few
        self.n = len(offset)
        self.tables = np.zeros((2, N_ROWS, self.n))
        self.vectors = np.zeros((N_VECTORS, 2 * self.n - 2))

    def begin(self, const double[::1] point, births, stems):
        self.births, self.stems = births, stems
        self.vectors[POINT, :] = point
        with nogil:
            evaluate(self, self.current, POINT, RESIDUAL)

    def found(self):
        """The point, its residual, its value, the barriers' part of that, and its table."""
        vectors, table = np.asarray(self.vectors), np.array(self.tables[self.current])
        value, barrier = self.values[self.current], self.barrier_terms[self.current]
        return vectors[POINT].copy(), vectors[RESIDUAL].copy(), value, barrier, table

    def search(self, double[:, ::1] inverse, bint is_fresh, double tolerance, int n_steps):
        """Step while the steps shrink. `inverse` is the Jacobian's, transposed, or empty.

        Returns the steps that are left, and whether the point is within the `tolerance`.
        """
        cdef Py_ssize_t i, m = self.vectors.shape[1]
        cdef double[:, ::1] at = self.vectors
        cdef double largest, unit, before, after, product
        cdef bint is_close = False
        with nogil:
            if inverse.shape[0]:
                multiply(&at[RESIDUAL, 0], &inverse[0, 0], m, &at[WHOLE, 0])
            while n_steps > 0:
                if not isfinite(largest := worst_error(self)):
                    n_steps = 0
                    break
                if (is_close := largest < tolerance) or not inverse.shape[0]:
                    break
                n_steps, largest, before, after, product = n_steps - 1, LONGEST_STEP, 0, 0, 0
                for i in range(m):
                    largest = max(largest, fabs(at[WHOLE, i]) / unit_of(self, i))
                for i in range(m):
                    at[STEP, i] = -at[WHOLE, i] * (LONGEST_STEP / largest)
                    at[TRIAL, i] = at[POINT, i] + at[STEP, i]
                evaluate(self, 1 - self.current, TRIAL, NEXT_RESIDUAL)
                multiply(&at[NEXT_RESIDUAL, 0], &inverse[0, 0], m, &at[FOLLOWING, 0])
                # The saddle is a maximum in one direction and a minimum in another, so the value is
                # no guide. A step is judged by the length of the one that would follow it.
                for i in range(m):
                    unit = unit_of(self, i)
                    before += (at[WHOLE, i] / unit) ** 2
                    after += (at[FOLLOWING, i] / unit) ** 2
                    product += at[STEP, i] * (at[FOLLOWING, i] - at[WHOLE, i])
                if after < 2.25 * before or is_fresh:
                    self.current = 1 - self.current
                    memcpy(&at[POINT, 0], &at[TRIAL, 0], m * sizeof(double))
                    memcpy(&at[RESIDUAL, 0], &at[NEXT_RESIDUAL, 0], m * sizeof(double))
                if not after < 0.81 * before:
                    is_close = worst_error(self) < tolerance
                    break
                unit, is_fresh = 0, False
                for i in range(m):
                    at[ROW, i] = (at[STEP, i] - at[FOLLOWING, i] + at[WHOLE, i]) / product
                    unit += at[STEP, i] * at[FOLLOWING, i]
                update(&inverse[0, 0], m, &at[STEP, 0], &at[ROW, 0])
                for i in range(m):
                    at[WHOLE, i] = at[FOLLOWING, i] + unit * at[ROW, i]
        return n_steps, is_close


cdef inline double unit_of(Newton self, Py_ssize_t i) noexcept nogil:
    return 1 if i < self.n - 1 else 1 + fabs(self.vectors[POINT, i])


cdef double worst_error(Newton self) noexcept nogil:
    """In standard deviations of a cell's count. It is not finite if the value is not."""
    cdef const double* residual = &self.vectors[RESIDUAL, 0]
    cdef double worst = 0, total = self.values[self.current], first, second
    cdef Py_ssize_t c
    for c in range(self.n - 1):
        first, second = residual[c] ** 2, residual[self.n - 1 + c] ** 2
        worst = max(worst, max(first, second) * (1 + self.tables[self.current, LINEAGES, c]))
        total += first + second
    return sqrt(worst) if isfinite(total) else total


cdef wide_void multiply(
    const double* x, const double* matrix, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j
    memset(out, 0, n * sizeof(double))
    for i in range(n):
        for j in range(n):
            out[j] += x[i] * matrix[i * n + j]


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double sums[8]
    cdef Py_ssize_t i, j
    memset(sums, 0, sizeof(sums))
    for i in range(n // 8):
        for j in range(8):
            sums[j] += x[8 * i + j] * y[8 * i + j]
    for i in range(n // 8 * 8, n):
        sums[0] += x[i] * y[i]
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))


cdef wide_void update(
    double* matrix, Py_ssize_t n, const double* step, const double* row
) noexcept nogil:
    """Broyden's."""
    cdef Py_ssize_t i, j
    cdef double weight
    for i in range(n):
        weight = dot(matrix + i * n, step, n)
        for j in range(n):
            matrix[i * n + j] += weight * row[j]


cdef wide_void evaluate(Newton self, int which, int of_point, int of_residual) noexcept nogil:
    cdef Py_ssize_t b, c, n = self.n
    cdef const double* point = &self.vectors[of_point, 0]
    cdef const double* stems = &self.stems[0, 0]
    cdef double* residual = &self.vectors[of_residual, 0]
    cdef double* at = &self.tables[which, 0, 0]
    cdef double total = 0, barrier = 0, value = 0, k, y, source, held
    memset(at + U * n, 0, n * sizeof(double))
    for c in range(n):
        k = at[LINEAGES * n + c] = exp(point[c]) if c < n - 1 else 1
        y = at[PULL * n + c] = point[n - 1 + c] if c < n - 1 else 0
        at[V * n + c] = exp(total + y / 2)
        source = at[SOURCES * n + c] = self.births[c] * (k if c else 1) / at[V * n + c]
        total, value = total + y, value - y * (k + self.offset[c])
        for b in range(c, n):
            at[U * n + b] += source * stems[c * n + b]
    value += self.sums.add_up(at + U * n, at + V * n, at + OF_U * n)
    total = 0
    for c in range(n):
        at[WORTH * n + c] = dot(stems + c * n + c, at + OF_U * n + c, n - c)
        at[ATTACHMENTS * n + c] = at[SOURCES * n + c] * at[WORTH * n + c]
        at[DEATHS * n + c] = at[V * n + c] * at[OF_V * n + c]
        at[ALIVE * n + c] = total + (at[ATTACHMENTS * n + c] - at[DEATHS * n + c]) / 2
        total += at[ATTACHMENTS * n + c] - at[DEATHS * n + c]
    for c in range(n - 1):
        k, held = at[LINEAGES * n + c], self.barriers[c]
        if c == 0:
            barrier += held * point[0]
        elif held:
            barrier -= held * log1p(self.few / k)
            held *= self.few / (k + self.few)
        residual[c] = (held + (c > 0) * at[ATTACHMENTS * n + c]) / k - at[PULL * n + c]
        residual[n - 1 + c] = log(
            (max(at[ALIVE * n + c], 0.0) + max(-self.offset[c], 0.0))
            / (k + max(self.offset[c], 0.0))
        )
    self.values[which], self.barrier_terms[which] = value + barrier, barrier
