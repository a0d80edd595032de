/* The vector loops of the daughter kernel K. The rest of it is in `_inheritance.pxd`. */
#ifndef DD_INHERITANCE_H
#define DD_INHERITANCE_H

#include "variates.h"

static const double FIRST_CELLS[4] = {0, 1, 2, 3};

/* K in single precision, for drawing many daughters at once. */
typedef struct {
    float sigma, drift, jump_chance, jump_sigma;
} BulkKernel;

/* Each daughter's rate over her mother's. `size` is a multiple of VARIATE_BLOCK. */
INLINE void growths_from(
    BulkKernel kernel, const uint32_t *bits, Generators *generators, float *out, int size)
{
    int j;
    normals_from(bits, out, size);
    if (kernel.jump_chance > 0) {
        const float stretch = kernel.jump_sigma / kernel.sigma;
        float luck[MOST_VARIATES];
        fill_uniforms_body(generators, luck, size);
        for (j = 0; j < size; j++) out[j] *= luck[j] < kernel.jump_chance ? stretch : 1;
    }
    for (j = 0; j < size; j++) out[j] = exp_single(kernel.drift + kernel.sigma * out[j]);
}

INLINE void fill_growths(BulkKernel kernel, Generators *generators, float *out, int size)
{
    uint32_t bits[MOST_VARIATES];
    fill_bits(generators, bits, size);
    growths_from(kernel, bits, generators, out, size);
}

/* Sets or adds height * exp(-z^2 / 2), as z grows by `width` a tap. Each ratio of taps follows from
 * the one before. */
INLINE void fill_bell_body(double *taps, int size, double height, double z, double width, int adds)
{
    const double stride = LANES * width;
    const vec first = z + width * WIDENED(FIRST_CELLS), slowing = exp_minus(SPLAT(stride * stride));
    vec tap = height * exp_minus(0.5 * first * first);
    vec ratio = exp_minus(stride * (first + 0.5 * stride));
    double last[LANES];
    int j, k;
    for (j = 0; j + LANES <= size; j += LANES, tap *= ratio, ratio *= slowing)
        if (adds)
            AT(taps + j) += tap;
        else
            AT(taps + j) = tap;
    AT(last) = tap;
    for (k = 0; k < LANES - 1; k++)
        if (j + k < size) taps[j + k] = adds ? taps[j + k] + last[k] : last[k];
}
DISPATCHED(
    fill_bell, (double *taps, int size, double height, double z, double width, int adds),
    (taps, size, height, z, width, adds))

/* K, up to a factor, on a grid of one daughter's own. Shifting a normal density only tilts it, so
 * tap k is centred[k] * tilt^k. */
typedef struct {
    const double *centred;
    double tilt;
} ShiftedTaps;

typedef struct {
    vec tilts;
    double stride;
    const double *centred;
} TapReader;

INLINE TapReader start_reading(ShiftedTaps taps, int is_shifted)
{
    double powers[LANES], power = 1;
    int j;
    for (j = 0; j < LANES; j++) powers[j] = power, power *= is_shifted ? taps.tilt : 1;
    return (TapReader){WIDENED(powers), power, taps.centred};
}

INLINE vec next_taps(TapReader *reader)
{
    const vec taps = AT(reader->centred) * reader->tilts;
    reader->centred += LANES, reader->tilts *= reader->stride;
    return taps;
}

/* Each `tilt` from its grid's shift, which is between 0 and 1 cells and leaves K centred at 1/2.
 * `curvature` is (spacing / sigma)^2. Both arrays have room for a multiple of LANES. */
INLINE void find_tilts_body(double *tilts, const float *shifts, double curvature, int size)
{
    int j;
    for (j = 0; j < size; j += LANES)
        AT(tilts + j) = exp_minus((WIDENED(shifts + j) - 0.5) * curvature);
}
DISPATCHED(
    find_tilts, (double *tilts, const float *shifts, double curvature, int size),
    (tilts, shifts, curvature, size))

#endif
