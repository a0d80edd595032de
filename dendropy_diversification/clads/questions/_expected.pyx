"""Visible splits under the constant-rate process, branch by branch."""

from libc.math cimport expm1, log1p

import numpy as np

cdef double MOST_GROWTH = 200  # in log lineages; p has long since reached its limit


cdef inline (double, double) since_present(double births, double net, double f) noexcept nogil:
    """The integral of λ·p from the present, and its slope in log λ. `births` is λ times age."""
    cdef double grown = expm1(net * births)
    cdef double gained = f * grown / net
    return log1p(gained), births * f * (1 + grown) / (1 + gained)


def expected_splits(
    const double[::1] rate, const double[::1] age, const double[::1] length,
    const double[::1] fraction, double net,
):
    """Their number, and the slope of its log in the log rate. `net` is 1 − ε, and above 0."""
    result = np.empty((2, len(rate)))
    cdef double[:, ::1] found = result
    cdef double births, at_end, end_slope, at_start, start_slope
    cdef Py_ssize_t node
    for node in range(rate.shape[0]):
        births = min(rate[node] * age[node], MOST_GROWTH / net)
        at_end, end_slope = since_present(births, net, fraction[node])
        births += min(rate[node] * length[node], MOST_GROWTH / net)
        at_start, start_slope = since_present(births, net, fraction[node])
        found[0, node] = max(at_start - at_end, 1e-12)
        found[1, node] = min(max((start_slope - end_slope) / found[0, node], 0.1), 10.0)
    return result[0], result[1]
