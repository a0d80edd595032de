# The daughter kernel K: a daughter's log rate is her mother's plus Normal(drift, sigma^2),
# or with the chance `jump_chance` plus Normal(drift, jump_sigma^2).
# Quadrature, doomed clades and simulation know K only through this file and `inheritance.h`.

from libc.math cimport exp, fabs, floor, sqrt
from libc.string cimport memset
from numpy.random cimport bitgen_t

from dendropy_diversification._native._random cimport normal, uniform


cdef extern from "inheritance.h" nogil:
    ctypedef struct BulkKernel:
        float sigma, drift, jump_chance, jump_sigma

    ctypedef struct ShiftedTaps:
        const double* centred
        double tilt

    void fill_bell(double* taps, int size, double height, double z, double width, bint adds)
    void find_tilts(double* tilts, const float* shifts, double curvature, int size)


cdef struct Process:
    double sigma
    double drift  # log alpha
    double epsilon
    double jump_chance
    double jump_sigma


cdef inline double mean_step(const Process* process) noexcept nogil:
    return process.drift


cdef inline double step_spread(const Process* process) noexcept nogil:
    return process.sigma


cdef inline double draw_daughter(const Process* process, double x, bitgen_t* rng) noexcept nogil:
    cdef bint jumps = process.jump_chance > 0 and uniform(rng) < process.jump_chance
    return x + process.drift + (process.jump_sigma if jumps else process.sigma) * normal(rng)


cdef inline BulkKernel bulk_kernel(const Process* process) noexcept nogil:
    return BulkKernel(
        <float> process.sigma, <float> process.drift,
        <float> process.jump_chance, <float> process.jump_sigma,
    )


cdef inline double chance_of_no_jump(const Process* process, double step) noexcept nogil:
    """Given that a daughter's log rate is her mother's plus `step`."""
    cdef double small = process.sigma, large = process.jump_sigma, z = step - process.drift
    cdef double excess = 0.5 * z * z * (1 / (small * small) - 1 / (large * large))
    cdef double staying = (1 - process.jump_chance) * large
    return staying / (staying + process.jump_chance * small * exp(min(max(excess, -600.0), 600.0)))


cdef inline double draw_precision(
    const Process* process, double step, bitgen_t* rng
) noexcept nogil:
    """That of the normal which made this step."""
    cdef bint jumped = uniform(rng) >= chance_of_no_jump(process, step)
    return (process.jump_sigma if jumped else process.sigma) ** -2


cdef inline double draw_between(
    const Process* process, double now, double mother, const double* daughters, int n_daughters,
    bitgen_t* rng,
) noexcept nogil:
    """A log rate x in proportion to exp(x), K from its mother, and K to one or two daughters.

    Which of those steps are jumps is first drawn given its value `now`.
    """
    cdef double total = mother + daughters[0] + process.sigma * process.sigma
    cdef double each, precision
    cdef int k
    if process.jump_chance > 0:
        precision = draw_precision(process, now - mother, rng)
        total = 1 + precision * (mother + process.drift)
        for k in range(n_daughters):
            each = draw_precision(process, daughters[k] - now, rng)
            precision, total = precision + each, total + each * (daughters[k] - process.drift)
        return total / precision + normal(rng) / sqrt(precision)
    if n_daughters == 1:
        return total / 2 + process.sigma * 0.7071067811865476 * normal(rng)
    total += daughters[1] - process.drift
    return total / 3 + process.sigma * 0.5773502691896258 * normal(rng)


cdef inline void normal_taps(
    double weight, double sigma, double first, double spacing, int n_taps, double* taps, bint adds
) noexcept nogil:
    """Trapezoid weights of a normal density, the first of them `first` from its mean."""
    cdef double width = spacing / sigma
    fill_bell(taps, n_taps, weight * 0.3989422804014327 * width, first / sigma, width, adds)


cdef inline void add_part(
    double weight, double sigma, double first, double spacing, int reach, double* taps
) noexcept nogil:
    """Add one part of a mixture, over only the taps at which it can count."""
    cdef int skipped = max(reach - 2 - <int> (9 * sigma / spacing), 0)
    first += skipped * spacing
    normal_taps(weight, sigma, first, spacing, 2 * (reach - skipped) + 1, taps + skipped, True)


cdef inline int aim_taps(
    const Process* process, double x, double low, double spacing, int reach, double* taps
) noexcept nogil:
    """K from x as 2 reach + 1 trapezoid weights on the grid from `low`. Returns the first cell."""
    cdef double mean = x + process.drift - low
    cdef int first = <int> floor(mean / spacing + 0.5) - reach
    cdef double offset = first * spacing - mean
    if process.jump_chance == 0:
        normal_taps(1, process.sigma, offset, spacing, 2 * reach + 1, taps, False)
        return first
    memset(taps, 0, (2 * reach + 1) * sizeof(double))
    add_part(1 - process.jump_chance, process.sigma, offset, spacing, reach, taps)
    add_part(process.jump_chance, process.jump_sigma, offset, spacing, reach, taps)
    return first


cdef inline void jump_taps(
    const Process* process, int first, double spacing, int reach, double* taps
) noexcept nogil:
    """The jumps' part of `own_taps`."""
    cdef double offset = first * spacing - process.drift
    memset(taps, 0, (2 * reach + 1) * sizeof(double))
    add_part(process.jump_chance, process.jump_sigma, offset, spacing, reach, taps)


cdef inline int own_taps(
    const Process* process, double spacing, int reach, double* taps
) noexcept nogil:
    """The same from a grid to itself. Applied at every hidden split, they must sum to exactly 1."""
    cdef int k, first = aim_taps(process, 0, 0, spacing, reach, taps)
    cdef double total = 0
    for k in range(2 * reach + 1):
        total += taps[k]
    for k in range(2 * reach + 1):
        taps[k] /= total
    return first


cdef inline int tap_margin(const Process* process, double spacing, int reach) noexcept nogil:
    """Cells beyond which no tap lies, with some to spare."""
    return reach + <int> (fabs(process.drift) / spacing) + 3


cdef inline void centred_taps(
    const Process* process, double spacing, int reach, double* taps
) noexcept nogil:
    """What `ShiftedTaps` tilts: K without its jumps, about the mean step, up to a factor."""
    cdef double z
    cdef int k
    for k in range(2 * reach + 1):
        z = (k - reach) * spacing / process.sigma
        taps[k] = exp(-0.5 * z * z)


cdef inline void tilt_taps(
    const Process* process, double spacing, const float* shifts, double* tilts, int size
) noexcept nogil:
    find_tilts(tilts, shifts, spacing * spacing / (process.sigma * process.sigma), size)
