"""The tail of (Σ a·u)² / Σ b·u² for independent standard normal u. With equal b it is a t test.

Passing a value r means that the quadratic form a a' − r diag(b) is positive. It has one positive
eigenvalue, so Craig's formula for the normal tail turns the chance into an integral over an angle.
Its integrand is positive, which keeps the smallest chances exact to several digits.
"""

from libc.math cimport M_PI, exp, log, sin

cdef enum:
    N_ANGLES = 32
    MOST_STEPS = 200


cdef double positive_eigenvalue(
    const double[::1] loadings, const double[::1] weights, double ratio
) noexcept nogil:
    """The x at which Σ a² / (x + r·b) is 1. Newton's steps on its inverse rise toward it."""
    cdef double total, slope, inverse, step, x = 0
    cdef Py_ssize_t i, _
    for _ in range(<int> MOST_STEPS):
        total = slope = 0
        for i in range(loadings.shape[0]):
            inverse = 1 / (x + ratio * weights[i])
            total += loadings[i] ** 2 * inverse
            slope += (loadings[i] * inverse) ** 2
        step = total * (total - 1) / slope
        if not step > 1e-10 * x:
            break
        x += step
    return x


def tail_of_ratio(const double[::1] loadings, const double[::1] weights, double ratio):
    """The chance of passing `ratio`. The `weights` b are above 0."""
    cdef double[N_ANGLES] scales, products, logs, sums
    cdef double eigenvalue, load, cost, total = 0
    cdef Py_ssize_t i, k
    if not ratio > 1e-100:
        return 1.0
    eigenvalue = positive_eigenvalue(loadings, weights, ratio)
    if eigenvalue == 0:
        return 0.0
    for k in range(<int> N_ANGLES):
        scales[k] = 1 / (eigenvalue * sin((k + 0.5) * M_PI / (2 * N_ANGLES)) ** 2)
        products[k], logs[k], sums[k] = 1, 0, 0
    for i in range(loadings.shape[0]):
        cost = ratio * weights[i]
        load = loadings[i] ** 2 / (eigenvalue + cost)
        for k in range(<int> N_ANGLES):
            products[k] *= 1 + cost * scales[k]
            sums[k] += load / (1 + cost * scales[k])
        if products[0] > 1e100:  # the largest
            for k in range(<int> N_ANGLES):
                logs[k], products[k] = logs[k] + log(products[k]), 1
    for k in range(<int> N_ANGLES):
        total += exp(-0.5 * (logs[k] + log(products[k] * sums[k])))
    return total / N_ANGLES
