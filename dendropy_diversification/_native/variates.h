/* Random variates in bulk, in single precision. A count, at most MOST_VARIATES, is rounded up to
 * a multiple of VARIATE_BLOCK, for which the array must have room. */
#ifndef DD_VARIATES_H
#define DD_VARIATES_H

#include "single_maths.h"

#define MOST_VARIATES 256
#define N_GENERATORS 4
#define MOST_STREAMS 3
#define VARIATE_BLOCK (2 * N_GENERATORS)

/* Several of Doty-Humphrey's SFC64 generators, side by side. */
typedef struct {
    uint64_t a[N_GENERATORS], b[N_GENERATORS], c[N_GENERATORS], counter[N_GENERATORS];
} Generators;

INLINE int whole_variates(int size)
{
    return (size + VARIATE_BLOCK - 1) & -VARIATE_BLOCK;
}

/* A row of MOST_VARIATES for each of a few `Generators`. Each step of one waits for its last, so
 * up to MOST_STREAMS take hardly longer than one. */
INLINE void fill_streams(Generators *generators, int n_streams, uint32_t *bits, int size)
{
    words a[MOST_STREAMS], b[MOST_STREAMS], c[MOST_STREAMS], counter[MOST_STREAMS];
    ptrdiff_t j;
    int k, m;
    for (k = 0; k < N_GENERATORS; k += LANES) {
        IN_FULL for (m = 0; m < n_streams; m++) {
            a[m] = *(words *)(generators[m].a + k), b[m] = *(words *)(generators[m].b + k);
            c[m] = *(words *)(generators[m].c + k);
            counter[m] = *(words *)(generators[m].counter + k);
        }
        for (j = 0; j < size; j += VARIATE_BLOCK)
            IN_FULL for (m = 0; m < n_streams; m++) {
                const words word = a[m] + b[m] + counter[m];
                memcpy(bits + m * MOST_VARIATES + j + 2 * k, &word, sizeof word);
                a[m] = b[m] ^ (b[m] >> 11), b[m] = c[m] + (c[m] << 3);
                c[m] = (c[m] << 24 | c[m] >> 40) + word;
                counter[m] += 1;
            }
        IN_FULL for (m = 0; m < n_streams; m++) {
            *(words *)(generators[m].a + k) = a[m], *(words *)(generators[m].b + k) = b[m];
            *(words *)(generators[m].c + k) = c[m];
            *(words *)(generators[m].counter + k) = counter[m];
        }
    }
}

INLINE void fill_bits(Generators *generators, uint32_t *bits, int size)
{
    fill_streams(generators, 1, bits, size);
}

/* Strictly between 0 and 1, and in steps of 2^-31 near 0. */
INLINE float uniform_of(uint32_t bits)
{
    return (float)(int32_t)(bits >> 1) * 0x1.fffffep-32f + 0x1p-32f;
}

INLINE void fill_uniforms_body(Generators *generators, float *out, int size)
{
    uint32_t bits[MOST_VARIATES];
    int j;
    fill_bits(generators, bits, size);
    for (j = 0; j < whole_variates(size); j++) out[j] = uniform_of(bits[j]);
}
DISPATCHED(fill_uniforms, (Generators *generators, float *out, int size), (generators, out, size))

INLINE float exponential_of(uint32_t bits)
{
    return -log_single(uniform_of(bits));
}

INLINE void fill_exponentials(Generators *generators, float *out, int size)
{
    uint32_t bits[MOST_VARIATES];
    int j;
    fill_bits(generators, bits, size);
    for (j = 0; j < whole_variates(size); j++) out[j] = exponential_of(bits[j]);
}

/* Box and Muller's standard normals, from the sine of half their angle. */
INLINE void normals_from(const uint32_t *RESTRICT bits, float *RESTRICT out, int size)
{
    const int half = whole_variates(size) / 2;
    float radius[MOST_VARIATES / 2];
    int j;
    for (j = 0; j < half; j++) radius[j] = sqrtf(-2 * log_single(uniform_of(bits[j])));
    for (j = 0; j < half; j++) {
        const float rise = sin_single((float)(int32_t)bits[half + j] * (3.14159265f * 0x1p-32f));
        out[j] = radius[j] * (1 - 2 * rise * rise);
        out[half + j] = radius[j] * 2 * rise * sqrtf(fabsf(1 - rise * rise));
    }
}

#endif
