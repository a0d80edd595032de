/* What a pair's lives expect in its bins. A row is one block of classes of multiplier, or as many
 * bins. A bin's silence is minus the log chance of no find in it. */
#ifndef DD_PAIR_LOOPS_H
#define DD_PAIR_LOOPS_H

#include "single_maths.h"

#define BLOCK 8
#define EACH for (int lane = 0; lane < BLOCK; lane += SINGLE_LANES)
#define ROW(rows, i) (*(singles *)((rows) + (ptrdiff_t)(i) * BLOCK + lane))
#define FLOOR 1e-30f
#define ROWS_AHEAD 12

/* The shares of a row of bins, as in `mesh.Locals`. */
typedef struct {
    float flat[BLOCK], rise[BLOCK], of_strays[BLOCK], is_met[BLOCK];
} Shares;

typedef struct {
    const float *efforts; /* by bin of the record */
    float hat, strays, spread; /* the last is the patchiness squared */
    const float *g, *over_g; /* by class */
    /* Its bins fill whole rows. The first `n_met` hold all that its lives meet. */
    const int *bins;
    const Shares *shares;
    int n_rows, n_met;
    float outside_share, n_outside; /* so many bins alike stand for all the others */
    /* For each feature: its number, then its first bin and the one after its last. */
    const int *spans;
    int n_features;
    /* By bin: its effort; the true finds expected; all finds; and those if it is met. */
    float *own_efforts, *own, *means, *met;
    float total;
} Pair;

INLINE float sum_of(const float *x)
{
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}

INLINE void find_means_body(Pair *pair)
{
    const Pair at = *pair;
    float totals[BLOCK];
    for (int j = 0; j < at.n_rows; j++) {
        float row[BLOCK];
        /* The shares outgrow the near caches, and pairs follow each other in memory. */
        prefetch(at.shares[j + ROWS_AHEAD].flat), prefetch(at.shares[j + ROWS_AHEAD].of_strays);
        for (int i = 0; i < BLOCK; i++) row[i] = at.efforts[at.bins[j * BLOCK + i]];
        EACH ROW(at.own_efforts, j) = ROW(row, 0);
    }
    EACH {
        singles total = {0};
        for (int j = 0; j < at.n_rows; j++) {
            const singles share = ROW(at.shares[j].flat, 0) + at.hat * ROW(at.shares[j].rise, 0);
            total += ROW(at.own, j) = ROW(at.own_efforts, j) * share;
        }
        ROW(totals, 0) = total;
    }
    const float total = sum_of(totals), strays = at.strays * total;
    for (int j = 0; j < at.n_rows; j++) EACH {
        const singles mean = (1 - at.strays) * ROW(at.own, j) + strays * ROW(at.shares[j].of_strays, 0);
        ROW(at.means, j) = mean + FLOOR, ROW(at.met, j) = mean * ROW(at.shares[j].is_met, 0);
    }
    pair->total = total;
}
DISPATCHED(find_means, (Pair *pair), (pair))

/* The strays expected in each of the bins outside. */
INLINE float outside_of(const Pair *at) { return at->strays * at->total * at->outside_share; }

/* The silence of so many finds expected. */
INLINE singles silence_of(singles mean, float spread)
{
    if (spread > 0) return log1p_singles(spread * mean) * (1 / spread);
    return mean;
}

/* From the log chance of no find in the bins that are met: that chance, unless `unseen` is NULL,
 * and the log chance of no find at all. */
INLINE void close_silences_body(const Pair *at, int first, int after, const float *logs,
                                float *RESTRICT unseen, float *base)
{
    const float outside = outside_of(at);
    for (int block = first; block < after; block++) EACH {
        if (unseen) ROW(unseen, block) = exp_singles(ROW(logs, block));
        ROW(base, block) = ROW(logs, block);
        if (at->n_outside > 0)
            ROW(base, block) -= at->n_outside * silence_of(ROW(at->g, block) * outside, at->spread);
    }
}
DISPATCHED(close_silences,
           (const Pair *at, int first, int after, const float *logs, float *unseen, float *base),
           (at, first, after, logs, unseen, base))

/* The derivatives are in the log spread, in the hat and in the share of strays. */
typedef struct {
    double spread, hat, strays;
    double *efforts;           /* in their logs, by bin of the record */
    float *log_g, *log_g_rows; /* by class: a term, and a row of further terms */
    float *means;              /* by bin of the pair */
    float outside;             /* in the strays expected in all */
} Credits;

/* For the silence outside, in which the `sampled` lives of one block have no find. */
INLINE void credit_outside_body(const Pair *at, int block, const float *sampled, Credits *out)
{
    const float outside = outside_of(at);
    float slopes[BLOCK], bends[BLOCK];
    EACH {
        const singles g = ROW(at->g, block), mean = g * outside;
        const singles lives = at->n_outside * ROW(sampled, block), slope = 1 / (1 + at->spread * mean);
        ROW(slopes, 0) = lives * g * slope;
        ROW(bends, 0) = lives * (silence_of(mean, at->spread) - mean * slope);
    }
    EACH ROW(out->log_g, block) -= ROW(slopes, 0) * outside;
    out->outside -= sum_of(slopes) * at->outside_share, out->spread += sum_of(bends);
}
DISPATCHED(credit_outside, (const Pair *at, int block, const float *sampled, Credits *out),
           (at, block, sampled, out))

/* The reverse of `find_means`. */
INLINE void credit_means_body(const Pair *pair, Credits *out)
{
    const Pair at = *pair;
    float *of_means = out->means, sums[3][BLOCK];
    EACH {
        singles of_strays = {0}, of_own = {0};
        for (int j = 0; j < at.n_rows; j++) {
            of_strays += ROW(of_means, j) * ROW(at.shares[j].of_strays, 0);
            of_own += ROW(of_means, j) * ROW(at.own, j);
        }
        ROW(sums[0], 0) = of_strays, ROW(sums[1], 0) = of_own;
    }
    const float of_strays = sum_of(sums[0]) + out->outside;
    EACH {
        singles of_hat = {0};
        for (int j = 0; j < at.n_rows; j++) {
            const singles slope = (1 - at.strays) * ROW(of_means, j) + at.strays * of_strays;
            of_hat += slope * ROW(at.own_efforts, j) * ROW(at.shares[j].rise, 0);
            ROW(of_means, j) = slope * ROW(at.own, j);
        }
        ROW(sums[2], 0) = of_hat;
    }
    for (int j = 0; j < at.n_met; j++) out->efforts[at.bins[j]] += of_means[j];
    out->hat += sum_of(sums[2]), out->strays += of_strays * at.total - sum_of(sums[1]);
}
DISPATCHED(credit_means, (const Pair *pair, Credits *out), (pair, out))

#endif
