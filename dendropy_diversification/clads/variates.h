/* Random variates in bulk, in single precision. A count, at most MOST_VARIATES, is rounded up to
 * a multiple of VARIATE_BLOCK, for which the array must have room. */
#ifndef DD_VARIATES_H
#define DD_VARIATES_H

#include "single_maths.h"

#define MOST_VARIATES 256
#define N_GENERATORS 4
#define VARIATE_BLOCK (2 * N_GENERATORS)

/* Several of Doty-Humphrey's SFC64 generators, side by side. */
typedef struct {
    uint64_t a[N_GENERATORS], b[N_GENERATORS], c[N_GENERATORS], counter[N_GENERATORS];
} Generators;

INLINE int whole_variates(int size)
{
    return (size + VARIATE_BLOCK - 1) & -VARIATE_BLOCK;
}

/* Strictly between 0 and 1, and in steps of 2^-31 near 0. */
INLINE void fill_uniforms_body(Generators *generators, float *out, int size)
{
    uint32_t bits[MOST_VARIATES];
    int j, k;
    size = whole_variates(size);
    for (k = 0; k < N_GENERATORS; k += LANES) {
        words *state_a = (words *)(generators->a + k), *state_b = (words *)(generators->b + k);
        words *state_c = (words *)(generators->c + k), *count = (words *)(generators->counter + k);
        words a = *state_a, b = *state_b, c = *state_c, counter = *count;
        for (j = 0; j < size; j += VARIATE_BLOCK) {
            const words word = a + b + counter;
            memcpy(bits + j + 2 * k, &word, sizeof word);
            a = b ^ (b >> 11), b = c + (c << 3), c = (c << 24 | c >> 40) + word;
            counter += 1;
        }
        *state_a = a, *state_b = b, *state_c = c, *count = counter;
    }
    for (j = 0; j < size; j++)
        out[j] = (float)(int32_t)(bits[j] >> 1) * 0x1.fffffep-32f + 0x1p-32f;
}
DISPATCHED(
    fill_uniforms, (Generators *generators, float *out, int size), (generators, out, size))

INLINE void fill_exponentials_body(Generators *generators, float *out, int size)
{
    int j;
    fill_uniforms_body(generators, out, size);
    for (j = 0; j < whole_variates(size); j++) out[j] = -log_single(out[j]);
}

/* Box and Muller's standard normals, from the sine of half their angle. */
INLINE void fill_normals_body(Generators *generators, float *out, int size)
{
    const int half = whole_variates(size) / 2;
    float *other = out + half;
    int j;
    fill_uniforms_body(generators, out, size);
    for (j = 0; j < half; j++) {
        const float radius = sqrtf(-2 * log_single(out[j]));
        const float rise = sin_single(3.14159265f * (other[j] - 0.5f));
        out[j] = radius * (1 - 2 * rise * rise);
        other[j] = radius * 2 * rise * sqrtf(fabsf(1 - rise * rise));
    }
}

#endif
