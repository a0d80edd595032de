/* The innermost loops of preservation. A row is one block of classes of multiplier. */
#ifndef DD_PRESERVATION_LOOPS_H
#define DD_PRESERVATION_LOOPS_H

#include "single_maths.h"

#define BLOCK 8
#define EACH for (int lane = 0; lane < BLOCK; lane += SINGLE_LANES)
#define ROW(rows, i) (*(singles *)((rows) + (ptrdiff_t)(i) * BLOCK + lane))
#define FLOOR 1e-30f

typedef struct {
    int first, after; /* its terms */
    int row;          /* of the classes' log weights */
    float shift;      /* keeps its weight within single precision */
} Reading;

typedef struct {
    int feature;
    float count;
} Term;

/* What the slots of one pair and block share. */
typedef struct {
    const Reading *readings;
    const Term *terms;
    const int *place; /* of each feature among the pair's */
    ptrdiff_t n_blocks;
    const float *classes, *base, *features;
    float *of_classes, *of_base, *of_features;
} Shared;

INLINE float sum_of(const float *x)
{
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}

/* 1 - exp(-x) for x above 0: a series as far as 1/16, and the exponential beyond. */
INLINE float chance_of_some(float x)
{
    const float a = clamped_single(x, FLOOR, 0.0625f), b = clamped_single(x, 0.0625f, 60);
    return a * (1 - a * (0.5f - a * (1.0f / 6 - a * (1.0f / 24)))) + (exp_single(-0.0625f) - exp_single(-b));
}

INLINE void exponentiate_body(float *x, ptrdiff_t n)
{
    for (ptrdiff_t i = 0; i < n; i++) {
        /* A mask, since far below the limit the exponential may be no number at all. */
        Single result = {exp_single(x[i])};
        result.bits &= -(uint32_t)(x[i] > -80);
        x[i] = result.value;
    }
}
DISPATCHED(exponentiate, (float *x, ptrdiff_t n), (x, n))

/* Each bin's silence: minus the log chance of no find in it. `spread` is the patchiness squared.
 * Without it, none is above `most`. `base` is minus their sum, and `unseen` that without the last
 * `n_last`. */
INLINE void find_silences_body(const float *means, const float *shares, int n, int n_last,
                               const float *g, float spread, float most, float *RESTRICT silences,
                               float *RESTRICT base, float *RESTRICT unseen)
{
    for (int j = 0; j < n; j++) EACH ROW(silences, j) = ROW(g, 0) * means[j];
    if (spread > 0) {
        const float shape = 1 / spread;
        for (int i = 0; i < n * BLOCK; i++) silences[i] = shape * log1p_single(spread * silences[i]);
    } else
        for (int i = 0; i < n * BLOCK; i++) silences[i] = clamped_single(silences[i], 0, most);
    EACH {
        singles total = {0};
        for (int j = 0; j < n - n_last; j++) total -= shares[4 * j + 3] * ROW(silences, j);
        ROW(unseen, 0) = total;
        if (n_last) total -= shares[4 * n - 1] * ROW(silences, n - 1);
        ROW(base, 0) = total;
    }
}
DISPATCHED(find_silences,
           (const float *means, const float *shares, int n, int n_last, const float *g, float spread,
            float most, float *silences, float *base, float *unseen),
           (means, shares, n, n_last, g, spread, most, silences, base, unseen))

/* A count's feature is log(m / (1 + spread m)). `spans` has rows of (feature, first, after). */
INLINE void count_features_body(const int *spans, int n, const float *log_means, const float *log_g,
                                float spread, const float *silences, float *RESTRICT features)
{
    for (int i = 0; i < n; i++) {
        const int j = spans[3 * i + 1];
        EACH ROW(features, i) = ROW(log_g, 0) + log_means[j] - spread * ROW(silences, j);
    }
}
DISPATCHED(count_features,
           (const int *spans, int n, const float *log_means, const float *log_g, float spread,
            const float *silences, float *features),
           (spans, n, log_means, log_g, spread, silences, features))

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

/* The weights of n readings, or their logarithms, and each row's sum. */
INLINE void weigh_readings_body(const Shared *shared, const int *chosen, int n, int as_logs,
                                float *RESTRICT weights, float *RESTRICT sums)
{
    const Shared at = *shared;
    for (int i = 0; i < n; i++) {
        const Reading one = at.readings[chosen[i]];
        EACH {
            singles total = ROW(at.base, 0) + ROW(at.classes, one.row * at.n_blocks) - one.shift;
            for (const Term *term = at.terms + one.first; term < at.terms + one.after; term++)
                total += term->count * ROW(at.features, at.place[term->feature]);
            ROW(weights, i) = total;
        }
    }
    if (as_logs) return;
    exponentiate_body(weights, n * BLOCK);
    if (sums)
        for (int i = 0; i < n; i++) sums[i] = sum_of(weights + i * BLOCK);
}
DISPATCHED(weigh_readings,
           (const Shared *shared, const int *chosen, int n, int as_logs, float *weights, float *sums),
           (shared, chosen, n, as_logs, weights, sums))

/* Add up the lives that are expected, `scales` times `weights`, for all that they depend on. */
INLINE void credit_readings_body(const Shared *shared, const int *chosen, int n, const float *scales,
                                 const float *weights)
{
    const Shared at = *shared;
    EACH {
        singles total = {0};
        for (int i = 0; i < n; i++) {
            const Reading one = at.readings[chosen[i]];
            const singles lives = scales[i] * ROW(weights, i);
            total += lives;
            if (at.of_classes) ROW(at.of_classes, one.row * at.n_blocks) += lives;
            for (const Term *term = at.terms + one.first; term < at.terms + one.after; term++)
                ROW(at.of_features, at.place[term->feature]) += term->count * lives;
        }
        ROW(at.of_base, 0) = total;
    }
}
DISPATCHED(credit_readings,
           (const Shared *shared, const int *chosen, int n, const float *scales, const float *weights),
           (shared, chosen, n, scales, weights))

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

/* From the derivatives in the bins' silences or counts' features, to those in their log means.
 * `lives` has rows for the sampled and the unseen, and `sums` gains one for log g and one for
 * the spread. */
INLINE void credit_bins_body(const float *means, const float *shares, int n, int n_last,
                             const float *g, float spread, const float *silences, const float *lives,
                             const float *of_bins, int is_counted, float *RESTRICT of_means,
                             float *RESTRICT sums)
{
    const float counted = (float)is_counted;
    EACH {
        const singles both = ROW(lives, 0) + ROW(lives, 1);
        singles of_g = {0}, of_spread = {0};
        for (int j = 0; j < n; j++) {
            singles mean = ROW(silences, j);
            if (spread > 0) mean = ROW(g, 0) * means[j];
            const singles slope = mean / (1 + spread * mean);
            const singles silent = shares[4 * j + 3] * (j < n - n_last ? both : ROW(lives, 0));
            const singles direct = counted * ROW(of_bins, j);
            const singles of_silence = ROW(of_bins, j) - direct - silent;
            const singles of_mean = direct + (of_silence - spread * direct) * slope;
            ROW(of_means, j) += of_mean, of_g += of_mean;
            of_spread += of_silence * (slope - ROW(silences, j)) - spread * direct * slope;
        }
        ROW(sums, 0) = of_g, ROW(sums, 1) = of_spread;
    }
}
DISPATCHED(credit_bins,
           (const float *means, const float *shares, int n, int n_last, const float *g, float spread,
            const float *silences, const float *lives, const float *of_bins, int is_counted,
            float *of_means, float *sums),
           (means, shares, n, n_last, g, spread, silences, lives, of_bins, is_counted, of_means, sums))

INLINE void take_logs_body(const float *x, int n, float *RESTRICT logs)
{
    for (int i = 0; i < n; i++) logs[i] = log_single(x[i]);
}
DISPATCHED(take_logs, (const float *x, int n, float *logs), (x, n, logs))

#endif
