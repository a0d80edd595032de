/* Tries many hidden lineages at once, so that no try waits for the one before.
 * All is in single precision, and the unit of time is one step of the curves. */
#ifndef DD_DOOMED_LOOPS_H
#define DD_DOOMED_LOOPS_H

#include "inheritance.h"

#define MOST_TRIES MOST_VARIATES
#define N_BANDS 4
#define MARKS_A_WORD 32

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

/* List where `marks`, which are 0 or 1, are set. Most are not. */
INLINE int list_marked(int *list, const uint32_t *marks, int size)
{
    int first, j, n_listed = 0;
    for (first = 0; first < size; first += 2 * MARKS_A_WORD) {
        uint32_t low = 0, high = 0;
        uint64_t word;
        for (j = 0; j < MARKS_A_WORD; j++) {
            low |= marks[first + j] << j;
            high |= marks[first + MARKS_A_WORD + j] << j;
        }
        for (word = (uint64_t)high << MARKS_A_WORD | low; word; word &= word - 1)
            list[n_listed++] = first + lowest_bit(word);
    }
    return n_listed;
}

INLINE void try_daughters_body(
    Tries *RESTRICT tries, const Daughter *RESTRICT daughters, Generators *generators)
{
    const int size = tries->size, n_variates = whole_variates(size);
    uint32_t is_doubtful[MOST_TRIES], is_counted[MOST_TRIES];
    int j, k;
    fill_growths(tries->kernel, generators, tries->growth, n_variates);
    fill_exponentials(generators, tries->wait, n_variates);
    fill_uniforms_body(generators, tries->luck, n_variates);
    for (j = 0; j < size; j++) {
        const float rate = clamped_single(daughters[j].rate * tries->growth[j], 1e-25f, 1e30f);
        const float event = daughters[j].start - tries->wait[j] / (tries->events * rate);
        tries->rate[j] = rate, tries->end[j] = event > 0 ? event : 0;
        is_counted[j] = (float)(int)daughters[j].start > event || event <= 0;
    }
    for (j = 0; j < size; j++) {
        const float u = tries->rate[j] * tries->end[j], luck = tries->luck[j];
        float sure = tries->sure[0], hopeless = tries->hopeless[0];
        for (k = 1; k < N_BANDS; k++) {
            const float band_sure = tries->sure[k], band_hopeless = tries->hopeless[k];
            sure = u < tries->band_start[k] ? sure : band_sure;
            hopeless = u < tries->band_start[k] ? hopeless : band_hopeless;
        }
        tries->outcome[j] = (luck >= tries->dying) * DIVIDED - (luck >= sure);
        is_doubtful[j] = (luck >= sure) & (luck < hopeless) & (tries->end[j] > 0);
    }
    for (j = size; j < MOST_TRIES; j++) is_doubtful[j] = is_counted[j] = 0;
    tries->n_doubtful = list_marked(tries->doubtful, is_doubtful, size);
    tries->n_counted = list_marked(tries->counted, is_counted, size);
}
DISPATCHED_WIDEST(
    try_daughters, (Tries *tries, const Daughter *daughters, Generators *generators),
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
