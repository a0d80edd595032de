/* Finds that are counted in bins. A feature is one bin's log(m / (1 + spread m)). */
#ifndef DD_COUNT_LOOPS_H
#define DD_COUNT_LOOPS_H

#include "pair_loops.h"

/* The log chance of no find in the bins that are met. Four bins share a logarithm; more could
 * overflow. Their product is kept less 1, so that it is as exact near 1 as elsewhere. */
INLINE void count_silences_body(const Pair *pair, int first, int after, float *RESTRICT logs)
{
    const Pair at = *pair;
    const float shape = 1 / at.spread;
    for (int block = first; block < after; block++) EACH {
        const singles factor = ROW(at.g, block) * at.spread;
        singles total = {0};
        for (const float *m = at.met; m < at.met + at.n_met; m += 4)
            if (at.spread > 0) {
                const singles x = factor * m[0], y = factor * m[2];
                const singles a = x + factor * m[1] * (1 + x), b = y + factor * m[3] * (1 + y);
                total -= shape * log1p_singles(at_most(a + b + a * b, 1e37f));
            } else
                total -= ROW(at.g, block) * ((m[0] + m[1]) + (m[2] + m[3]));
        ROW(logs, block) = total;
    }
}
DISPATCHED(count_silences, (const Pair *pair, int first, int after, float *logs),
           (pair, first, after, logs))

/* Tables are by block, `stride` rows apart. */
INLINE void count_features_body(const Pair *pair, int first, int after, ptrdiff_t stride,
                                float *RESTRICT features)
{
    const Pair at = *pair;
    for (int i = 0; i < at.n_features; i++) {
        const float over_mean = 1 / at.means[at.spans[3 * i + 1]];
        for (int block = first; block < after; block++) EACH
            ROW(features, block * stride + i) = -log_singles(ROW(at.over_g, block) * over_mean + at.spread);
    }
}
DISPATCHED(count_features, (const Pair *pair, int first, int after, ptrdiff_t stride, float *features),
           (pair, first, after, stride, features))

/* The reverse of both. `lives` are all those expected by class, seen or not. */
INLINE void credit_counts_body(const Pair *pair, int first, int after, ptrdiff_t stride,
                               const float *logs, const float *lives, const float *of_features,
                               Credits *out)
{
    const Pair at = *pair;
    float *RESTRICT of_means = out->means, *RESTRICT of_rows = out->log_g_rows;
    float *RESTRICT of_log_g = out->log_g, sums[BLOCK], row[BLOCK];
    const int n_met_rows = (at.n_met + BLOCK - 1) / BLOCK;
    EACH {
        singles bends = {0};
        for (int block = first; block < after; block++) bends -= ROW(lives, block) * ROW(logs, block);
        for (int j = 0; j < n_met_rows; j++) {
            const singles mean = ROW(at.met, j), factor = at.spread * mean;
            singles slope = {0};
            for (int c = first * BLOCK; c < after * BLOCK; c++) {
                const singles part = lives[c] / (at.over_g[c] + factor);
                slope -= part, ROW(of_rows, c) -= part * mean;
            }
            ROW(of_means, j) = slope * ROW(at.shares[j].is_met, 0), bends += slope * mean;
        }
        for (int j = n_met_rows; j < at.n_rows; j++) ROW(of_means, j) = (singles){0};
        ROW(sums, 0) = bends;
    }
    for (int i = 0; i < at.n_features; i++) {
        const int j = at.spans[3 * i + 1];
        const float odds = at.spread * at.means[j];
        EACH {
            singles parts = {0}, bends = {0};
            for (int block = first; block < after; block++) {
                const singles finds = ROW(of_features, block * stride + i);
                const singles part = finds / (1 + ROW(at.g, block) * odds);
                ROW(of_log_g, block) += part, parts += part, bends += part - finds;
            }
            ROW(row, 0) = parts, ROW(sums, 0) += bends;
        }
        of_means[j] += sum_of(row) / at.means[j];
    }
    out->spread += sum_of(sums);
}
DISPATCHED(credit_counts,
           (const Pair *pair, int first, int after, ptrdiff_t stride, const float *logs,
            const float *lives, const float *of_features, Credits *out),
           (pair, first, after, stride, logs, lives, of_features, out))

#endif
