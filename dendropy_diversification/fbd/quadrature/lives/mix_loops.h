/* One pair's slots, where each pattern mixes classes of extinction. */
#ifndef DD_MIX_LOOPS_H
#define DD_MIX_LOOPS_H

#include "simd.h"

#define MIXED 12
#define EACH_MIXED IN_FULL for (int a = 0; a < MIXED; a += LANES)

typedef struct {
    const int *pattern; /* by slot, as are the next two */
    const float *finds, *chances;
    const double *mixes; /* by pattern and class */
    ptrdiff_t first, after;
} Mixing;

/* The slots' weights, from the pair's `lives` by class. */
INLINE void weigh_mixed_body(const Mixing *mixing, const double *lives, double *RESTRICT out)
{
    const Mixing at = *mixing;
    for (ptrdiff_t s = at.first; s < at.after; s++) {
        vec sums = SPLAT(0.0);
        EACH_MIXED sums += AT(lives + a) * AT(at.mixes + MIXED * at.pattern[s] + a);
        out[s] = at.finds[s] * at.chances[s] * TOTAL(sums);
    }
}
DISPATCHED(weigh_mixed, (const Mixing *mixing, const double *lives, double *out),
           (mixing, lives, out))

/* Those expected by class: `ends` times each weight, times its pattern's scale. */
INLINE void credit_mixed_body(const Mixing *mixing, const double *lives, double ends,
                              const double *scales, double *of_lives, double *of_mixes)
{
    const Mixing at = *mixing;
    vec own[MIXED / LANES], sums[MIXED / LANES];
    EACH_MIXED own[a / LANES] = ends * AT(lives + a), sums[a / LANES] = SPLAT(0.0);
    for (ptrdiff_t s = at.first; s < at.after; s++) {
        const ptrdiff_t row = MIXED * at.pattern[s];
        const double scale = at.finds[s] * at.chances[s] * scales[at.pattern[s]];
        EACH_MIXED {
            const vec part = scale * own[a / LANES] * AT(at.mixes + row + a);
            sums[a / LANES] += part, AT(of_mixes + row + a) += part;
        }
    }
    EACH_MIXED AT(of_lives + a) = sums[a / LANES];
}
DISPATCHED(credit_mixed,
           (const Mixing *mixing, const double *lives, double ends, const double *scales,
            double *of_lives, double *of_mixes),
           (mixing, lives, ends, scales, of_lives, of_mixes))

#endif
