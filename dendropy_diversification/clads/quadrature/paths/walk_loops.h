/* The inner loops of `_hidden_splits.pyx`, which run over many branches at once. */
#ifndef DD_WALK_LOOPS_H
#define DD_WALK_LOOPS_H

#include "grid_loops.h"
#include "inheritance.h"

#define N_WALKS 64
#define SETTLED 0.1 /* after a smaller step, the error is at most about a thousandth */

/* How h is stored: at even steps in log time, in one table for each of a few fractions. */
typedef struct {
    int is_single; /* floats, or else doubles */
    int n_mixed;
    ptrdiff_t per_point, per_table;
} Layout;

INLINE double stored_value(const void *source, ptrdiff_t at, int is_single)
{
    return is_single ? ((const float *)source)[at] : ((const double *)source)[at];
}

/* For each walk, the search for its next split. A fall is a drop in the log of the time left. */
typedef struct {
    Layout layout;
    double per_step, last_position;
    int size;
    const void *source[N_WALKS]; /* its h at the first point of its first table */
    const double *mixture[N_WALKS];
    double room[N_WALKS];     /* the fall that would take it to the table's second point */
    double exposure[N_WALKS]; /* (1 + epsilon) * rate * time left */
    double leeway[N_WALKS];   /* it has no more splits if exposure < level + leeway */
    double fall[N_WALKS];     /* the best guess so far; 0 starts a new search */
    double level[N_WALKS];    /* the split is where exposure * (1 - exp(-fall)) - log h is this */
    double least_fall[N_WALKS], most_fall[N_WALKS];
    double surplus[N_WALKS]; /* splits, less the hazard that was run: its mean is 0 */
    int n_splitting, splitting[N_WALKS], n_ending, ending[N_WALKS];
} Searches;

INLINE void gather_nearest(
    double nearest[4][N_WALKS], double *share, const Searches *searches, int is_single)
{
    const Layout layout = searches->layout;
    int j, k, m, point[N_WALKS];
    for (j = 0; j < searches->size; j++) {
        double position = (searches->room[j] - searches->fall[j]) * searches->per_step;
        position = position > 0 ? position : 0;
        position = position < searches->last_position ? position : searches->last_position;
        point[j] = (int)position, share[j] = position - point[j];
    }
    if (layout.n_mixed == 1)
        for (j = 0; j < searches->size; j++)
            for (k = 0; k < 4; k++)
                nearest[k][j] = stored_value(
                    searches->source[j], point[j] * layout.per_point + k * layout.per_point,
                    is_single);
    else
        for (j = 0; j < searches->size; j++)
            for (k = 0; k < 4; k++)
                for (nearest[k][j] = m = 0; m < layout.n_mixed; m++)
                    nearest[k][j] += searches->mixture[j][m] * stored_value(
                        searches->source[j],
                        (point[j] + k) * layout.per_point + m * layout.per_table, is_single);
}

/* In every search take a step of Newton's, bent by the curvature. List those that are over. */
INLINE void advance_searches_body(Searches *RESTRICT searches, Generators *generators)
{
    const vec zero = SPLAT(0.0), one = SPLAT(1.0), tiny = SPLAT(1e-200);
    const int size = searches->size;
    double nearest[4][N_WALKS], share[N_WALKS], log_h[N_WALKS], slope[N_WALKS], bend[N_WALKS];
    double decay[N_WALKS], moved[N_WALKS], to_spare[N_WALKS], is_new[N_WALKS];
    float waits[N_WALKS]; /* in units of hazard */
    int j, n_splitting = 0, n_ending = 0;
    if (searches->layout.is_single)
        gather_nearest(nearest, share, searches, 1);
    else
        gather_nearest(nearest, share, searches, 0);
    fill_exponentials(generators, waits, size);
    for (j = 0; j < size; j += LANES) {
        const vec t = AT(share + j), here = AT(nearest[1] + j), after = AT(nearest[2] + j);
        const vec before = AT(nearest[0] + j), square = 0.5 * (before + after) - here;
        const vec cube = (AT(nearest[3] + j) - before) * (1.0 / 6) + 0.5 * (here - after);
        const vec linear = after - here - square - cube;
        const vec h = here + t * (linear + t * (square + t * cube));
        const vec scale = searches->per_step / GREATER(h, tiny);
        const vec rise = scale * (linear + t * (2.0 * square + 3.0 * t * cube));
        AT(log_h + j) = GREATER(h, tiny), AT(slope + j) = rise;
        AT(bend + j) = scale * searches->per_step * (2.0 * square + 6.0 * t * cube) - rise * rise;
    }
    for (j = 0; j < size; j += LANES) AT(log_h + j) = log_of(AT(log_h + j));
    for (j = 0; j < size; j += LANES) AT(decay + j) = exp_minus(AT(searches->fall + j));
    for (j = 0; j < size; j += LANES) {
        const vec fall = AT(searches->fall + j), exposure = AT(searches->exposure + j);
        const vec new_level = WIDENED(waits + j) - AT(log_h + j);
        const vec level = IF_LESS(zero, fall, AT(searches->level + j), new_level);
        const vec miss = exposure * (1.0 - AT(decay + j)) - AT(log_h + j) - level;
        const vec least = IF_LESS(zero, miss, AT(searches->least_fall + j), fall);
        const vec most = IF_LESS(zero, miss, fall, AT(searches->most_fall + j));
        const vec hazard = exposure * AT(decay + j) + AT(slope + j);
        const vec per_hazard = 1.0 / GREATER(hazard, tiny);
        const vec newton = LESSER(-miss * per_hazard, SPLAT(2.0));
        /* If the hazard changes at a steady relative pace, the step is -log(1 - lag) / pace. */
        const vec lag = newton * (exposure * AT(decay + j) + AT(bend + j)) * per_hazard;
        const vec mild = LESSER(GREATER(lag, -one), one);
        const vec guess = fall + newton * (1.0 + mild * (1.0 / 2 + mild * (1.0 / 3)));
        const vec middle = 0.5 * (least + most);
        const vec is_inside = IF_LESS(guess, most, IF_LESS(least, guess, one, zero), zero);
        const vec next = IF_LESS(zero, is_inside, guess, middle);
        AT(searches->level + j) = level, AT(searches->fall + j) = next;
        AT(searches->least_fall + j) = least, AT(searches->most_fall + j) = most;
        /* A bisection is far less exact than a step of its length. */
        AT(moved + j) = ABS(next - fall) * IF_LESS(zero, is_inside, one, SPLAT(10.0));
        AT(to_spare + j) = IF_LESS(zero, fall, zero, level + AT(searches->leeway + j) - exposure);
        AT(is_new + j) = IF_LESS(zero, fall, zero, one);
    }
    if (!searches->layout.is_single)
        for (j = 0; j < size; j += LANES) {
            const vec wait = WIDENED(waits + j), spare = AT(to_spare + j);
            const vec surplus = IF_LESS(zero, spare, LESSER(spare - wait, zero), one - wait);
            AT(searches->surplus + j) += AT(is_new + j) * surplus;
        }
    /* Which way each goes is a toss-up, which is quicker counted than branched on. */
    for (j = 0; j < size; j++) {
        const int ends = to_spare[j] > 0;
        searches->ending[n_ending] = searches->splitting[n_splitting] = j;
        n_ending += ends, n_splitting += !ends & (moved[j] < SETTLED);
    }
    searches->n_splitting = n_splitting, searches->n_ending = n_ending;
}
DISPATCHED(advance_searches, (Searches *searches, Generators *generators), (searches, generators))

/* The choice of a daughter's cell k, in proportion to K[k] * h[k]. */
typedef struct {
    const void *source; /* h[0] at the first of the four nearest points */
    const double *mixture;
    ShiftedTaps taps; /* shifted only for doubles, which are the tips' */
    double share; /* of the way from the second point to the third */
    int chosen;   /* -1 if no cell has any chance */
    double mean;  /* of k, only for the tips */
} Choice;

/* Any order of the cells will do, so their chances are summed lane by lane. */
INLINE void sum_chances(double *RESTRICT sums, Choice *choice, Layout layout, int n_cells)
{
    double cubic[4];
    TapReader taps = start_reading(choice->taps, !layout.is_single);
    vec sum = SPLAT(0.0), moment = sum, cells = WIDENED(FIRST_CELLS);
    int j, k, m;
    cubic_weights(choice->share, cubic);
    for (j = 0; j < n_cells; j += LANES) {
        vec chance = SPLAT(0.0);
        for (m = 0; m < layout.n_mixed; m++)
            for (k = 0; k < 4; k++) {
                const ptrdiff_t at = m * layout.per_table + k * layout.per_point + j;
                const vec h = layout.is_single ? WIDENED((const float *)choice->source + at)
                                               : AT((const double *)choice->source + at);
                chance += (layout.n_mixed > 1 ? choice->mixture[m] : 1) * cubic[k] * h;
            }
        chance *= next_taps(&taps);
        chance = GREATER(chance, SPLAT(0.0));
        AT(sums + j) = sum += chance;
        moment += chance * cells, cells += (double)LANES;
    }
    if (!layout.is_single) choice->mean = TOTAL(moment) / TOTAL(sum);
}

INLINE int choose_cell(const double *sums, int n_cells, double target)
{
    double before[LANES + 1];
    int j, lane = 0, n_passed = 0;
    before[0] = 0;
    for (j = 0; j < LANES; j++) before[j + 1] = before[j] + sums[n_cells - LANES + j];
    target *= before[LANES];
    for (j = 1; j < LANES; j++) lane += before[j] <= target;
    target -= before[lane];
    for (j = 0; j < n_cells - LANES; j += LANES) n_passed += sums[j + lane] <= target;
    return before[LANES] > 0 ? lane + n_passed * LANES : -1;
}

INLINE void choose_each(
    Choice *choices, int size, Layout layout, int n_cells, double *sums, const float *targets)
{
    int j;
    for (j = 0; j < size; j++) sum_chances(sums + j * n_cells, choices + j, layout, n_cells);
    for (j = 0; j < size; j++)
        choices[j].chosen = choose_cell(sums + j * n_cells, n_cells, targets[j]);
}

/* `scratch` holds `n_cells` for each choice. The usual shapes get loops that unroll. */
INLINE void make_choices_body(
    Choice *choices, int size, const Layout *layout, int n_cells, double *scratch,
    Generators *generators)
{
    const Layout floats = {1, 1, layout->per_point, 0}, doubles = {0, 1, layout->per_point, 0};
    float targets[N_WALKS];
    fill_uniforms_body(generators, targets, size);
    if (layout->n_mixed > 1 || n_cells != 16)
        choose_each(choices, size, *layout, n_cells, scratch, targets);
    else if (layout->is_single)
        choose_each(choices, size, floats, 16, scratch, targets);
    else
        choose_each(choices, size, doubles, 16, scratch, targets);
}
DISPATCHED(
    make_choices,
    (Choice *choices, int size, const Layout *layout, int n_cells, double *scratch,
     Generators *generators),
    (choices, size, layout, n_cells, scratch, generators))

/* exp(-value) in place, for an array of N_WALKS. */
INLINE void take_decays_body(double *values, int size)
{
    int j;
    for (j = size; j % LANES; j++) values[j] = 0;
    for (j = 0; j < size; j += LANES) AT(values + j) = exp_minus(AT(values + j));
}
DISPATCHED(take_decays, (double *values, int size), (values, size))

#endif
