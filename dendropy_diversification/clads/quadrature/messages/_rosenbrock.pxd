from libc.math cimport sqrt

from dendropy_diversification.clads.quadrature.messages._grid_loops cimport Stencil


cdef extern from "narrow_band.h" nogil:
    enum:
        HALF_BAND
        BAND_ROW

    ctypedef struct NarrowBand:
        int size
        double diagonal, events
        double* taps
        const double* rate
        const double* hiding
        double* factors

    void factorise_narrow(const NarrowBand* band)
    void solve_narrow(const NarrowBand* band, double* unknown)


cdef enum:
    N_TIMES = 5  # distinct ones among a step's stages; the first is its start and the last its end

cdef struct Rosenbrock:
    # Set by the caller.
    int size  # cells, a multiple of BLOCK
    int margin  # cells at each end of a row, as far as the kernel reaches
    Stencil kernel
    double events  # 1 + epsilon
    # Only for S.
    double mu, fossil_rate
    double pace, slope  # c at the step's start, and the slope of its logarithm
    double faint  # a chance this small needs no relative accuracy
    # Placed by `start_rosenbrock`, and filled by the caller.
    double* rate
    double* tolerance  # of the relative error, by cell
    double* hiding  # only for D: a row of 2 K E for each `stage_time`
    # Scratch.
    double* smooth
    double* drive  # what changes with time in the equation, at the step's start
    double* stages
    double* padded
    double* matrix  # only the band is kept: entry (i, j) is at i * stride + j
    int stride, below, above
    bint is_narrow  # whether D's Jacobian is near enough to `narrow`, which then shares `matrix`
    NarrowBand narrow

cdef double stage_time(int index) noexcept nogil
cdef Py_ssize_t rosenbrock_memory(const Rosenbrock* solver) noexcept nogil
cdef void start_rosenbrock(Rosenbrock* solver, double* memory) noexcept nogil
cdef double step_sampled(
    Rosenbrock* solver, const double* start, double length, double* end, double* cubic
) noexcept nogil
cdef double step_density(
    Rosenbrock* solver, const double* start, double length, double* end
) noexcept nogil
cdef void find_sources(
    Rosenbrock* solver, const double* start, const double* end, double* sources
) noexcept nogil


cdef inline void level_margins(const Rosenbrock* solver, double* row) noexcept nogil:
    cdef double first = row[0], last = row[solver.size - 1]
    cdef int j
    for j in range(solver.margin):
        row[-1 - j], row[solver.size + j] = first, last


cdef inline double next_length(double length, double error) noexcept nogil:
    """After a step whose error was this many times its tolerance."""
    return length * min(max(0.85 / sqrt(sqrt(error + 1e-30)), 0.2), 4.0)
