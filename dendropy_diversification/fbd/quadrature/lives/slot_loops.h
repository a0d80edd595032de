/* The weights of a pair's slots, from its features. */
#ifndef DD_SLOT_LOOPS_H
#define DD_SLOT_LOOPS_H

#include "pair_loops.h"

#define MOST_AT_ONCE 3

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

#endif
