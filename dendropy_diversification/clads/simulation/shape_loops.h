/* The variates of `_shapes.pyx`, a batch at a time. */
#ifndef DD_SHAPE_LOOPS_H
#define DD_SHAPE_LOOPS_H

#include "inheritance.h"

#define N_TRIALS MOST_VARIATES

typedef struct {
    float wait[N_TRIALS], luck[N_TRIALS], growth[2][N_TRIALS];
    double pick[N_TRIALS]; /* uniform, and fine enough to choose among millions of unlike rates */
} Trials;

INLINE void fill_trials_body(Trials *trials, BulkKernel kernel, Generators *generators)
{
    uint32_t high[N_TRIALS], low[N_TRIALS];
    int j;
    fill_bits(generators, high, N_TRIALS), fill_bits(generators, low, N_TRIALS);
    for (j = 0; j < N_TRIALS; j++)
        trials->pick[j] = (int32_t)(high[j] >> 1) * 0x1p-31 + (int32_t)(low[j] >> 10) * 0x1p-53;
    fill_exponentials(generators, trials->wait, N_TRIALS);
    fill_uniforms_body(generators, trials->luck, N_TRIALS);
    fill_growths(kernel, generators, trials->growth[0], N_TRIALS);
    fill_growths(kernel, generators, trials->growth[1], N_TRIALS);
}
DISPATCHED_WIDEST(
    fill_trials, (Trials *trials, BulkKernel kernel, Generators *generators),
    (trials, kernel, generators))

#endif
