/* The innermost loops of preservation. A row is one block of classes of multiplier. */
#ifndef DD_PRESERVATION_LOOPS_H
#define DD_PRESERVATION_LOOPS_H

#include "single_maths.h"

#define BLOCK 8
#define EACH for (int lane = 0; lane < BLOCK; lane += SINGLE_LANES)
#define ROW(rows, i) (*(singles *)((rows) + (ptrdiff_t)(i) * BLOCK + lane))
#define MOST_AT_ONCE 3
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

/* Some slots of one pair, and what they share. Tables of features are by block, `stride` apart. */
typedef struct {
    const Reading *readings;
    const Term *terms;
    const int *reading;          /* by slot */
    const unsigned char *blocks; /* by slot: the first, and the one after the last */
    const int *place;            /* of each feature among the pair's */
    ptrdiff_t first, after, n_blocks, stride;
    const float *classes, *base, *features;
    float *of_classes, *of_base, *of_features;
} Slots;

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

/* A bin's silence is minus the log chance of no find in it. `spread` is the patchiness squared;
 * without it, no silence is above `most`. `base` is minus their sum, and `unseen` the chance of no
 * find but in the last `n_last`. `g` has the classes' factors, and `log_g` their logs.
 *
 * Given `log_means`, `features` takes each bin's log(m / (1 + spread m)), as counts need. */
INLINE void find_silences_body(const float *means, const float *log_means, const float *shares, int n,
                               int n_last, const float *g, const float *log_g, float spread, float most,
                               float *RESTRICT silences, float *RESTRICT features, float *RESTRICT base,
                               float *RESTRICT unseen)
{
    const float shape = 1 / spread;
    EACH {
        const singles factor = ROW(g, 0) * (spread > 0 ? spread : 1), logs = ROW(log_g, 0);
        singles total = {0}, before = total;
        for (int j = 0; j < n; j++) {
            const singles mean = factor * means[j];
            singles silence;
            if (spread > 0)
                silence = shape * log1p_singles(mean);
            else
                silence = at_most(mean, most);
            ROW(silences, j) = silence;
            if (log_means) ROW(features, j) = logs + log_means[j] - spread * silence;
            before = total, total -= shares[4 * j + 3] * silence;
        }
        ROW(base, 0) = total, ROW(unseen, 0) = exp_singles(n_last ? before : total);
    }
}
DISPATCHED(find_silences,
           (const float *means, const float *log_means, const float *shares, int n, int n_last,
            const float *g, const float *log_g, float spread, float most, float *silences,
            float *features, float *base, float *unseen),
           (means, log_means, shares, n, n_last, g, log_g, spread, most, silences, features, base,
            unseen))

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

/* The log weights of `n` blocks of one reading. A constant n keeps them in registers. */
INLINE void add_terms(const Slots *at, Reading one, int block, int n, float *RESTRICT logs)
{
    const ptrdiff_t own = one.row * at->n_blocks + block, stride = at->stride;
    const float *features = at->features + block * stride * BLOCK;
    EACH {
        singles rows[MOST_AT_ONCE];
        UNROLLED for (int k = 0; k < n; k++)
            rows[k] = ROW(at->base, block + k) + ROW(at->classes, own + k) - one.shift;
        for (const Term *term = at->terms + one.first; term < at->terms + one.after; term++)
            UNROLLED for (int k = 0; k < n; k++)
                rows[k] += term->count * ROW(features, at->place[term->feature] + k * stride);
        UNROLLED for (int k = 0; k < n; k++) ROW(logs, k) = rows[k];
    }
}

/* The reverse, for the lives expected: `scale` times the `weights`. */
INLINE void credit_terms(const Slots *at, Reading one, int block, int n, const float *weights,
                         float scale)
{
    const ptrdiff_t own = one.row * at->n_blocks + block, stride = at->stride;
    float *of_features = at->of_features + block * stride * BLOCK;
    EACH {
        singles rows[MOST_AT_ONCE];
        UNROLLED for (int k = 0; k < n; k++) {
            rows[k] = scale * ROW(weights, k), ROW(at->of_base, block + k) += rows[k];
            if (at->of_classes) ROW(at->of_classes, own + k) += rows[k];
        }
        for (const Term *term = at->terms + one.first; term < at->terms + one.after; term++) {
            const Term own_term = *term;
            const ptrdiff_t place = at->place[own_term.feature];
            UNROLLED for (int k = 0; k < n; k++)
                ROW(of_features, place + k * stride) += own_term.count * rows[k];
        }
    }
}

/* Calls `f` on the blocks of slot s, a few at a time, and moves `rows` on past them. */
#define FOR_BLOCKS(f, ...)                                                   \
    {                                                                        \
        const Reading one = at.readings[at.reading[s]];                      \
        int block = at.blocks[2 * s], n = at.blocks[2 * s + 1] - block;      \
        for (; n > 2; n -= 3, block += 3, rows += 3 * BLOCK)                 \
            f(&at, one, block, 3, __VA_ARGS__);                              \
        if (n == 2) f(&at, one, block, 2, __VA_ARGS__);                      \
        if (n == 1) f(&at, one, block, 1, __VA_ARGS__);                      \
        rows += n * BLOCK;                                                   \
    }

/* The weights of the slots' blocks, or their logs, row after row; and if asked each row's sum. */
INLINE void weigh_slots_body(const Slots *slots, int as_logs, float *RESTRICT weights,
                             float *RESTRICT sums)
{
    const Slots at = *slots;
    float *rows = weights;
    for (ptrdiff_t s = at.first; s < at.after; s++) FOR_BLOCKS(add_terms, rows)
    if (as_logs) return;
    const ptrdiff_t n_rows = (rows - weights) / BLOCK;
    for (ptrdiff_t i = 0; i < n_rows; i++) EACH ROW(weights, i) = exp_singles(ROW(weights, i));
    if (sums)
        for (ptrdiff_t i = 0; i < n_rows; i++) sums[i] = sum_of(weights + i * BLOCK);
}
DISPATCHED(weigh_slots, (const Slots *slots, int as_logs, float *weights, float *sums),
           (slots, as_logs, weights, sums))

/* Add up the lives that are expected, `scales` times those weights, for all that they depend on. */
INLINE void credit_slots_body(const Slots *slots, const float *rows, const float *scales)
{
    const Slots at = *slots;
    for (ptrdiff_t s = at.first; s < at.after; s++) FOR_BLOCKS(credit_terms, rows, scales[s])
}
DISPATCHED(credit_slots, (const Slots *slots, const float *weights, const float *scales),
           (slots, weights, scales))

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
 * `sampled` and `unseen` are the lives expected, and `sums` takes a row for log g and one for
 * the spread. */
INLINE void credit_bins_body(const float *means, const float *shares, int n, int n_last,
                             const float *g, float spread, const float *silences,
                             const float *sampled, const float *unseen, const float *of_bins,
                             int is_counted, float *RESTRICT of_means, float *RESTRICT sums)
{
    const float counted = (float)is_counted;
    EACH {
        const singles both = ROW(sampled, 0) + ROW(unseen, 0);
        singles of_g = {0}, of_spread = {0};
        for (int j = 0; j < n; j++) {
            singles mean = ROW(silences, j);
            if (spread > 0) mean = ROW(g, 0) * means[j];
            const singles slope = mean / (1 + spread * mean);
            const singles silent = shares[4 * j + 3] * (j < n - n_last ? both : ROW(sampled, 0));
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
            const float *silences, const float *sampled, const float *unseen, const float *of_bins,
            int is_counted, float *of_means, float *sums),
           (means, shares, n, n_last, g, spread, silences, sampled, unseen, of_bins, is_counted,
            of_means, sums))

INLINE void take_logs_body(const float *x, int n, float *RESTRICT logs)
{
    for (int i = 0; i < n; i++) logs[i] = log_single(x[i]);
}
DISPATCHED(take_logs, (const float *x, int n, float *logs), (x, n, logs))

#endif
