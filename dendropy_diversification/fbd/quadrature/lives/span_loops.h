/* Finds that are known to lie in spans of bins. Each function works on one block of classes. */
#ifndef DD_SPAN_LOOPS_H
#define DD_SPAN_LOOPS_H

#include "pair_loops.h"

/* 1 - exp(-x) for x above 0: a series as far as 1/16, and the exponential beyond. */
INLINE float chance_of_some(float x)
{
    const float a = clamped_single(x, FLOOR, 0.0625f), b = clamped_single(x, 0.0625f, 60);
    return a * (1 - a * (0.5f - a * (1.0f / 6 - a * (1.0f / 24)))) + (exp_single(-0.0625f) - exp_single(-b));
}

/* The bins' silences, of which none is above `most`, and minus their sum over those that are met. */
INLINE void span_silences_body(const Pair *pair, int block, float most, float *RESTRICT silences,
                               float *RESTRICT logs)
{
    const Pair at = *pair;
    EACH {
        singles total = {0};
        for (int j = 0; j < at.n_met; j++) {
            ROW(silences, j) = at_most(silence_of(ROW(at.g, block) * at.means[j], at.spread), most);
            total -= at.shares[j / BLOCK].is_met[j % BLOCK] * ROW(silences, j);
        }
        ROW(logs, block) = total;
    }
}
DISPATCHED(span_silences, (const Pair *pair, int block, float most, float *silences, float *logs),
           (pair, block, most, silences, logs))

/* With S the silence of a span, its feature is S, or for the first `n_curved` log(S) or
 * log(exp(S) - 1). `slopes` takes their derivatives, and `work` the running totals. */
INLINE void span_features_body(const int *spans, int n, int n_curved, int is_presence,
                               const float *silences, int n_bins, float *RESTRICT work,
                               float *RESTRICT features, float *RESTRICT slopes)
{
    EACH {
        ROW(work, 0) = (singles){0};
        for (int j = 0; j < n_bins; j++) ROW(work, j + 1) = ROW(work, j) + ROW(silences, j);
        for (int i = 0; i < n; i++) {
            const int first = spans[3 * i + 1], after = spans[3 * i + 2];
            if (after == first + 1)
                ROW(features, i) = ROW(silences, first);
            else
                ROW(features, i) = ROW(work, after) - ROW(work, first);
        }
    }
    /* Running totals rise, so no silence is negative. */
    if (is_presence)
        for (int i = 0; i < n_curved * BLOCK; i++) {
            const float some = chance_of_some(features[i]);
            features[i] += log_single(some), slopes[i] = 1 / some;
        }
    else
        for (int i = 0; i < n_curved * BLOCK; i++) {
            const float some = features[i] + FLOOR;
            features[i] = log_single(some), slopes[i] = 1 / some;
        }
}
DISPATCHED(span_features,
           (const int *spans, int n, int n_curved, int is_presence, const float *silences,
            int n_bins, float *work, float *features, float *slopes),
           (spans, n, n_curved, is_presence, silences, n_bins, work, features, slopes))

/* From the derivatives in the spans' features to those in the bins' silences. */
INLINE void credit_spans_body(const int *spans, int n, int n_curved, const float *slopes,
                              const float *of_features, int n_bins, float *RESTRICT work,
                              float *RESTRICT of_silences)
{
    EACH {
        singles total = {0};
        for (int j = 0; j <= n_bins; j++) ROW(work, j) = total;
        for (int i = 0; i < n; i++) {
            const int first = spans[3 * i + 1], after = spans[3 * i + 2];
            singles slope = ROW(of_features, i);
            if (i < n_curved) slope *= ROW(slopes, i);
            if (after == first + 1)
                ROW(of_silences, first) += slope;
            else if (after > first)
                ROW(work, first) += slope, ROW(work, after) -= slope;
        }
        for (int j = 0; j < n_bins; j++) total += ROW(work, j), ROW(of_silences, j) += total;
    }
}
DISPATCHED(credit_spans,
           (const int *spans, int n, int n_curved, const float *slopes, const float *of_features,
            int n_bins, float *work, float *of_silences),
           (spans, n, n_curved, slopes, of_features, n_bins, work, of_silences))

/* The reverse of `span_silences`. `lives` are all those expected by class, seen or not. */
INLINE void credit_silences_body(const Pair *pair, int block, const float *silences,
                                 const float *lives, const float *of_silences, Credits *out)
{
    const Pair at = *pair;
    float row[BLOCK], of_g[BLOCK] = {0}, bends[BLOCK] = {0};
    for (int j = 0; j < at.n_met; j++) {
        const float is_met = at.shares[j / BLOCK].is_met[j % BLOCK];
        EACH {
            const singles of_silence = ROW(of_silences, j) - is_met * ROW(lives, block);
            singles slope = ROW(silences, j);
            if (at.spread > 0) slope = 1 / (ROW(at.over_g, block) / at.means[j] + at.spread);
            ROW(of_g, 0) += ROW(row, 0) = of_silence * slope;
            ROW(bends, 0) += of_silence * (slope - ROW(silences, j));
        }
        out->means[j] += sum_of(row) / at.means[j];
    }
    EACH ROW(out->log_g, block) += ROW(of_g, 0);
    out->spread += sum_of(bends);
}
DISPATCHED(credit_silences,
           (const Pair *pair, int block, const float *silences, const float *lives,
            const float *of_silences, Credits *out),
           (pair, block, silences, lives, of_silences, out))

#endif
