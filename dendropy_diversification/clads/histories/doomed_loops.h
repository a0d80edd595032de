/* Tries many hidden lineages at once, so that no try waits for the one before.
 * All is in single precision, and the unit of time is one step of the curves. */
#ifndef DD_DOOMED_LOOPS_H
#define DD_DOOMED_LOOPS_H

#include "inheritance.h"

#define MOST_TRIES MOST_VARIATES
#define N_BANDS 4
#define ROW 16 /* tries; there are as many rows */
#define N_STREAMS 3 /* of random bits: for the growths, the waits and the luck */

/* A daughter that is known to leave no sample, and has yet to be drawn. */
typedef struct {
    float rate; /* its mother's */
    float start;
} Daughter;

/* Daughters that a try leaves to be drawn. */
enum { ENDED = 0, REJECTED = 1, DIVIDED = 2 };

typedef struct {
    BulkKernel kernel;
    float events;
    float dying; /* a try with less luck than this dies */
    /* In each band of rate * end, more luck up to `sure` is a split that stands, and luck beyond
     * `hopeless` one that does not. Only the few tries in between need their exact chance. */
    float band_start[N_BANDS], sure[N_BANDS], hopeless[N_BANDS];

    int size;
    float growth[MOST_TRIES]; /* its rate over its mother's */
    float wait[MOST_TRIES];   /* until its first event, times rate * events */
    float luck[MOST_TRIES];
    float rate[MOST_TRIES];
    float end[MOST_TRIES]; /* the age of its first event, or 0 */
    int outcome[MOST_TRIES];
    int n_doubtful, doubtful[MOST_TRIES]; /* tries whose outcome is left to the caller */
    int n_counted, counted[MOST_TRIES];   /* tries that are alive at a step of the curves */
} Tries;

/* List the tries that are marked. Most are not. Try j has bit j / ROW of word j % ROW. */
INLINE int list_marked(int *list, const uint32_t *marks)
{
    int first, k, n_listed = 0;
    for (first = 0; first < ROW; first += 4) {
        uint64_t word = 0;
        for (k = 0; k < 4; k++) word |= (uint64_t)marks[first + k] << ROW * k;
        for (; word; word &= word - 1) {
            const unsigned place = lowest_bit(word);
            list[n_listed++] = place % ROW * ROW + first + place / ROW;
        }
    }
    return n_listed;
}

INLINE void try_daughters_body(
    Tries *RESTRICT tries, Daughter *RESTRICT daughters, Generators *RESTRICT generators)
{
    const int size = tries->size, n_rows = (size + ROW - 1) / ROW;
    uint32_t bits[N_STREAMS][MOST_VARIATES], are_doubtful[ROW] = {0}, are_counted[ROW] = {0};
    ptrdiff_t row;
    int k, band;
    /* The last row is filled with copies, for which there must be room, and which go unlisted. */
    for (k = size; k < n_rows * ROW; k++) daughters[k] = daughters[0];
    fill_streams(generators, N_STREAMS, bits[0], n_rows * ROW);
    growths_from(tries->kernel, bits[0], generators, tries->growth, n_rows * ROW);
    for (k = 0; k < n_rows * ROW; k++) tries->wait[k] = exponential_of(bits[1][k]);
    for (row = 0; row < n_rows; row++)
        ROLLED for (k = 0; k < ROW; k++) {
            const ptrdiff_t j = row * ROW + k;
            const float rate = clamped_single(daughters[j].rate * tries->growth[j], 1e-25f, 1e30f);
            const float event = daughters[j].start - tries->wait[j] / (tries->events * rate);
            const uint32_t is_counted = ((float)(int)daughters[j].start > event) | (event <= 0);
            tries->rate[j] = rate, tries->end[j] = event > 0 ? event : 0;
            are_counted[k] |= is_counted << (int)row;
        }
    for (row = 0; row < n_rows; row++)
        ROLLED for (k = 0; k < ROW; k++) {
            const ptrdiff_t j = row * ROW + k;
            const float end = tries->end[j], u = tries->rate[j] * end;
            const float luck = tries->luck[j] = uniform_of(bits[2][j]);
            float sure = tries->sure[0], hopeless = tries->hopeless[0];
            uint32_t is_doubtful;
            for (band = 1; band < N_BANDS; band++) {
                const float band_sure = tries->sure[band], band_hopeless = tries->hopeless[band];
                sure = u < tries->band_start[band] ? sure : band_sure;
                hopeless = u < tries->band_start[band] ? hopeless : band_hopeless;
            }
            tries->outcome[j] = (luck >= tries->dying) * DIVIDED - (luck >= sure);
            is_doubtful = (luck >= sure) & (luck < hopeless) & (end > 0);
            are_doubtful[k] |= is_doubtful << (int)row;
        }
    for (k = 0; k < ROW; k++) {
        const uint32_t tried = (1U << (size - k + ROW - 1) / ROW) - 1;
        are_doubtful[k] &= tried, are_counted[k] &= tried;
    }
    tries->n_doubtful = list_marked(tries->doubtful, are_doubtful);
    tries->n_counted = list_marked(tries->counted, are_counted);
}
DISPATCHED_WIDEST(
    try_daughters, (Tries *tries, Daughter *daughters, Generators *generators),
    (tries, daughters, generators))

/* Put in place of the tried daughters those that they leave, for which there must be room.
 * Gives how many those are, and how many of the tries stood. */
INLINE void replace_daughters_body(
    const Tries *RESTRICT tries, Daughter *RESTRICT daughters, int *n_left, int *n_kept)
{
    const int size = tries->size;
    Daughter left[MOST_TRIES], *top = daughters;
    int j, n_rejected = 0;
    for (j = 0; j < size; j++) {
        const Daughter old = daughters[j];
        const float rate = tries->rate[j], end = tries->end[j];
        const int is_rejected = tries->outcome[j] == REJECTED;
        left[j].rate = is_rejected ? old.rate : rate;
        left[j].start = is_rejected ? old.start : end;
        n_rejected += is_rejected;
    }
    /* Whether one splits is a toss-up, which is quicker counted than branched on. */
    UNROLLED for (j = 0; j < size; j++) {
        top[0] = top[1] = left[j];
        top += tries->outcome[j];
    }
    *n_left = (int)(top - daughters), *n_kept = size - n_rejected;
}
DISPATCHED_WIDEST(
    replace_daughters, (const Tries *tries, Daughter *daughters, int *n_left, int *n_kept),
    (tries, daughters, n_left, n_kept))

#endif
