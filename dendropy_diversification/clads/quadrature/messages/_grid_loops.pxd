from libc.math cimport exp


cdef extern from "grid_loops.h" nogil:
    enum:
        BLOCK

    ctypedef struct Stencil:
        const double* source
        const Py_ssize_t* shifts
        const double* weights
        int n_terms

    ctypedef struct Step:
        int size
        const double* rate
        double rate_scale, length, events, horizon, memory
        const Stencil* kernel
        const double* hiding[3]
        const double* lingering
        const double* start
        double* end
        double* source[3]
        double* padded
        double* work
        double error

    void prefetch(const void* address)
    void cubic_weights(double t, double* weights)
    void apply_stencil(double* out, const Stencil* stencil, int size)
    void factorise(double* matrix, int size, int stride, int below, int above)
    void join(double* node, const double* right, const double* rate, int size, double* total)
    double rough_cube_root(double a)
    void take_step(Step* step)


cdef inline int whole_blocks(double size) noexcept nogil:
    return BLOCK * (<int> (size / BLOCK) + 1)


cdef inline void solve_banded(
    const double* matrix, int size, int stride, int below, int above, double* unknown
) noexcept nogil:
    """In place, with the factors that `factorise` left."""
    cdef const double* factors
    cdef double total
    cdef int row, k
    for row in range(1, size):
        factors, total = matrix + row * stride, unknown[row]
        for k in range(max(row - below, 0), row):
            total -= factors[k] * unknown[k]
        unknown[row] = total
    for row in range(size - 1, -1, -1):
        factors, total = matrix + row * stride, unknown[row]
        for k in range(min(row + above, size - 1), row, -1):
            total -= factors[k] * unknown[k]
        unknown[row] = total * factors[row]


cdef inline void phi_functions(double z, double* phi) noexcept nogil:
    """phi[k] = sum over j of (-z)^j / (j + k)!, for k up to 4 and z >= 0."""
    if z < 0.1:
        phi[4] = 1.0 / 24 - z * (
            1.0 / 120 - z * (1.0 / 720 - z * (1.0 / 5040 - z * (1.0 / 40320 - z / 362880)))
        )
        phi[3] = 1.0 / 6 - z * phi[4]
        phi[2] = 0.5 - z * phi[3]
        phi[1] = 1 - z * phi[2]
        phi[0] = 1 - z * phi[1]
    else:
        phi[0] = exp(-z) if z < 300 else 0
        z = 1 / z
        phi[1] = (1 - phi[0]) * z
        phi[2] = (1 - phi[1]) * z
        phi[3] = (0.5 - phi[2]) * z
        phi[4] = (1.0 / 6 - phi[3]) * z
