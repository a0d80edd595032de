/* The variates of `_shapes.pyx`, a batch at a time. */
#ifndef DD_SHAPE_LOOPS_H
#define DD_SHAPE_LOOPS_H

#include "inheritance.h"

#define N_TRIALS MOST_VARIATES

typedef struct {
    float wait[N_TRIALS], luck[N_TRIALS], growth[2][N_TRIALS];
} Trials;

INLINE void fill_trials_body(Trials *trials, BulkKernel kernel, Generators *generators)
{
    fill_exponentials(generators, trials->wait, N_TRIALS);
    fill_uniforms_body(generators, trials->luck, N_TRIALS);
    fill_growths(kernel, generators, trials->growth[0], N_TRIALS);
    fill_growths(kernel, generators, trials->growth[1], N_TRIALS);
}
DISPATCHED(
    fill_trials, (Trials *trials, BulkKernel kernel, Generators *generators),
    (trials, kernel, generators))

#endif
