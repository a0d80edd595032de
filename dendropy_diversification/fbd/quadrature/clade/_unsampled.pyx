"""The chance p of leaving no sampled descendant, and the chains of unsampled ancestors."""

import numpy as np

from libc.math cimport exp, fabs


cdef inline double add_up(double* x, Py_ssize_t n) noexcept nogil:
    """Four sums at once hide the wait for each. Three places after the last are cleared."""
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t k
    x[n] = x[n + 1] = x[n + 2] = 0
    for k in range(0, n, 4):
        a, b, c, d = a + x[k], b + x[k + 1], c + x[k + 2], d + x[k + 3]
    return (a + b) + (c + d)


def unsampled_chances(const double[:, ::1] unseen_lives, const double[::1] births):
    """p by station of birth, given the chance of each unseen life and a lineage's births by cell.

    A life runs from the middle of one station to that of another, and its offspring must all go
    unsampled too. So each p rests on the younger ones and on itself.
    """
    cdef Py_ssize_t b, d, n = births.shape[0]
    cdef double[::1] p = np.ones(n), spared = np.ones(n), line = np.empty(n + 4)
    cdef double rest, half, guess, value, change
    cdef int _
    with nogil:
        for b in range(n - 2, -1, -1):
            for d in range(b + 1, n):
                line[d] = unseen_lives[b, d] * spared[d]
            rest, half, guess = add_up(&line[b + 1], n - b - 1), births[b] / 2, 0
            # The map is convex, so from 0 Newton's method rises to the root that is a probability.
            for _ in range(100):
                value = rest * exp(-half * (1 - guess))
                change = (unseen_lives[b, b] + value - guess) / (1 - half * value)
                guess += change
                if not fabs(change) > 1e-9:
                    break
            p[b] = min(guess, 1.0)
            spared[b] = exp(-half * (1 - p[b]))
            for d in range(b + 1, n):
                spared[d] *= spared[b] * spared[b]
    return np.asarray(p)


def through_offspring(const double[:, ::1] lives, const double[::1] births, const double[::1] of_p):
    """Derivatives in each p, with what it adds to the older ones that rest on it.

    `lives` are as `find_handovers` leaves them.
    """
    cdef Py_ssize_t b, d, n = births.shape[0]
    cdef double[::1] out = np.empty(n), dying = np.zeros(n)
    cdef double alive = 0, lasting
    with nogil:
        for b in range(n):
            lasting = 0
            for d in range(b + 1, n):
                lasting += lives[b, d]
            out[b] = (of_p[b] + births[b] * (alive - dying[b] / 2)) / (1 - births[b] * lasting / 2)
            alive += out[b] * lasting - dying[b]
            for d in range(b + 1, n):
                dying[d] += out[b] * lives[b, d]
    return np.asarray(out)


def find_handovers(double[:, ::1] lives, const double[::1] clock, const double[:, ::1] heirs):
    """The weight of an unsampled species budding the next, by the stations of their births; and
    the identity less that. `heirs` are the weights in the earlier and the later half of a station.

    First each of the unseen `lives` is multiplied by its chance of no other sampled offspring, the
    ratio of `clock` at its ends.
    """
    cdef Py_ssize_t b, d, n = clock.shape[0]
    cdef double[:, :, ::1] out = np.zeros((2, n, n))
    cdef double[::1] inverse = 1 / np.asarray(clock)
    cdef double later, weight
    with nogil:
        for b in range(n):
            later = 0
            for d in range(n - 1, b - 1, -1):
                lives[b, d] *= clock[b] * inverse[d]
                weight = heirs[1, d] * later + (d > b) * heirs[0, d] * (later + lives[b, d])
                out[0, b, d], out[1, b, d] = weight, (d == b) - weight
                later += lives[b, d]
    return np.asarray(out)
