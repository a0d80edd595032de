/* Tries many hidden lineages at once, so that no try waits for the one before. */
#ifndef DD_DOOMED_LOOPS_H
#define DD_DOOMED_LOOPS_H

#include <stdint.h>

#include "simd.h"

#define MOST_TRIES 256

typedef struct {
    int size; /* a multiple of 8 */
    double sigma, events;
    uint64_t bits[3 * MOST_TRIES / 2]; /* random: 32 for each of three uniforms a try */
    double uniforms[3 * MOST_TRIES];   /* the last `size` are left for the caller */
    double x[MOST_TRIES];              /* the mean log rate, and then the one drawn */
    double start[MOST_TRIES];
    double rate[MOST_TRIES];
    double end[MOST_TRIES]; /* the age of the first event, or 0 */
    double s[MOST_TRIES];   /* log(rate * end) */
} Tries;

/* sin(angle) for |angle| <= pi / 2, to 1e-11. */
INLINE vec sine(vec angle)
{
    vec a2 = angle * angle, a4 = a2 * a2;
    vec low = (1.0 - a2 * (1.0 / 6)) + a4 * (1.0 / 120 - a2 * (1.0 / 5040));
    vec high = (1.0 / 362880 - a2 * (1.0 / 39916800))
        + a4 * (1.0 / 6227020800.0 - a2 * (1.0 / 1307674368000.0));
    return angle * (low + a4 * a4 * high);
}

INLINE void try_lineages_body(Tries *tries)
{
    const int size = tries->size, half = size / 2, n_words = 3 * half;
    const double sigma = tries->sigma, mean_wait = 1 / tries->events;
    double *uniforms = tries->uniforms, *x = tries->x;
    int j;
    for (j = 0; j < n_words; j++) {
        uniforms[j] = 0.5 + ((int32_t)tries->bits[j] + 0.5) / 4294967296.0;
        uniforms[n_words + j] = 0.5 + ((int32_t)(tries->bits[j] >> 32) + 0.5) / 4294967296.0;
    }
    /* Box and Muller's normals, from the sine of half their angle. */
    for (j = 0; j < half; j += LANES) {
        vec radius = sigma * root_of(-2.0 * log_of(AT(uniforms + j)));
        vec rise = sine(3.141592653589793 * (AT(uniforms + half + j) - 0.5));
        AT(x + j) += radius * (1.0 - 2.0 * rise * rise);
        AT(x + half + j) += radius * 2.0 * rise * root_of(ABS(1.0 - rise * rise));
    }
    for (j = 0; j < size; j += LANES) {
        vec capped = IF_LESS(AT(x + j), SPLAT(600.0), AT(x + j), SPLAT(600.0));
        AT(tries->rate + j) = exp_minus(-IF_LESS(capped, SPLAT(-600.0), SPLAT(-600.0), capped));
    }
    for (j = 0; j < size; j += LANES) {
        vec wait = -mean_wait * log_of(AT(uniforms + size + j)) / AT(tries->rate + j);
        vec end = AT(tries->start + j) - wait;
        AT(tries->end + j) = IF_LESS(end, SPLAT(0.0), SPLAT(0.0), end);
    }
    for (j = 0; j < size; j += LANES)
        AT(tries->s + j) = AT(x + j) + log_of(AT(tries->end + j) + 1e-300);
}
DISPATCHED(try_lineages, (Tries *tries), (tries))

#endif
