/* Banded systems with four diagonals on each side, which hold nearly all of K without jumps.
 * With the width known, each row's neighbours stay in registers. */
#ifndef DD_NARROW_BAND_H
#define DD_NARROW_BAND_H

#include "simd.h"

#define HALF_BAND 4
#define BAND_ROW (2 * HALF_BAND + 1)

/* The matrix diagonal + rate * (events - hiding * taps), where `taps` are BAND_ROW weights. */
typedef struct {
    int size;
    double diagonal, events, taps[BAND_ROW];
    const double *rate, *hiding;
    /* By row: L's entries and 1, over the pivot; then U's, over the pivot. There must be room for
     * HALF_BAND rows before the first. */
    double *factors;
} NarrowBand;

INLINE void factorise_narrow_body(const NarrowBand *band)
{
    double *RESTRICT out = band->factors;
    int row, j, k;
    memset(out - HALF_BAND * BAND_ROW, 0, HALF_BAND * BAND_ROW * sizeof(double));
    for (row = 0; row < band->size; row++, out += BAND_ROW) {
        const double hidden = band->rate[row] * band->hiding[row];
        double entries[BAND_ROW], inverse;
        IN_FULL for (k = 0; k < BAND_ROW; k++) entries[k] = -hidden * band->taps[k];
        entries[HALF_BAND] += band->diagonal + band->rate[row] * band->events;
        IN_FULL for (k = 0; k < HALF_BAND; k++) {
            const double *upper = out + (k - HALF_BAND) * BAND_ROW + HALF_BAND;
            IN_FULL for (j = 1; j <= HALF_BAND; j++) entries[k + j] -= entries[k] * upper[j];
        }
        inverse = 1 / entries[HALF_BAND], entries[HALF_BAND] = 1;
        IN_FULL for (k = 0; k < BAND_ROW; k++) out[k] = entries[k] * inverse;
    }
}
DISPATCHED(factorise_narrow, (const NarrowBand *band), (band))

/* In place. Unknowns beyond either end are 0. */
INLINE void solve_narrow_body(const NarrowBand *band, double *RESTRICT unknown)
{
    const double *RESTRICT at = band->factors;
    double a = 0, b = 0, c = 0, d = 0, next;
    int row;
    UNROLLED for (row = 0; row < band->size; row++, at += BAND_ROW) {
        next = unknown[row] * at[4] - at[0] * a - at[1] * b - at[2] * c - at[3] * d;
        a = b, b = c, c = d, d = unknown[row] = next;
    }
    a = b = c = d = 0;
    UNROLLED for (row = band->size - 1; row >= 0; row--) {
        at -= BAND_ROW;
        next = unknown[row] - at[8] * a - at[7] * b - at[6] * c - at[5] * d;
        a = b, b = c, c = d, d = unknown[row] = next;
    }
}
DISPATCHED(solve_narrow, (const NarrowBand *band, double *unknown), (band, unknown))

#endif
