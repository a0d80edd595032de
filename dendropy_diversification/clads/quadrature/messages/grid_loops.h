/* The inner loops of the quadrature, over a grid of log rates. Lengths are multiples of BLOCK. */
#ifndef DD_GRID_LOOPS_H
#define DD_GRID_LOOPS_H

#include "simd.h"

#define BLOCK 8
/* Smaller values become 0, which keeps every product of two clear of slow denormal numbers. */
#define NEGLIGIBLE 1e-120
#define FLUSHED(a) IF_LESS(a, SPLAT(NEGLIGIBLE), SPLAT(0.0), a)

/* Lagrange weights at t for values at -1, 0, 1 and 2. */
INLINE void cubic_weights(double t, double *weights)
{
    const double inner = t * (t - 1) * (1.0 / 6), outer = (t + 1) * (t - 2) * 0.5;
    weights[0] = inner * (2 - t), weights[1] = outer * (t - 1);
    weights[2] = -outer * t, weights[3] = inner * (t + 1);
}

/* To within 4%, which is enough to choose a step's length. A number's bits are nearly its log. */
INLINE double rough_cube_root(double a)
{
    uint64_t bits;
    memcpy(&bits, &a, sizeof bits);
    bits = bits / 3 + 0x2a9f7893782da1ceULL;
    memcpy(&a, &bits, sizeof a);
    return a;
}

/* Shifted copies of an array, weighted and added: a convolution, or an interpolation. */
typedef struct {
    const double *source;
    const ptrdiff_t *shifts;
    const double *weights;
    int n_terms;
} Stencil;

/* `n_vectors` of the result at once. Inlining makes it a constant, and the sums registers. */
INLINE void apply_to_block(double *out, const Stencil *stencil, const double *source, int n_vectors)
{
    vec sums[10];
    int k, m;
    IN_FULL for (m = 0; m < n_vectors; m++) sums[m] = SPLAT(0.0);
    for (k = 0; k < stencil->n_terms; k++) {
        const double *from = source + stencil->shifts[k], weight = stencil->weights[k];
        IN_FULL for (m = 0; m < n_vectors; m++) sums[m] += weight * AT(from + m * LANES);
    }
    IN_FULL for (m = 0; m < n_vectors; m++) AT(out + m * LANES) = sums[m];
}

INLINE void apply_from(double *out, const Stencil *stencil, const double *source, int size)
{
    for (; size > 10 * LANES; size -= 8 * LANES, source += 8 * LANES, out += 8 * LANES)
        apply_to_block(out, stencil, source, 8);
    switch (size / LANES) {
    case 2: apply_to_block(out, stencil, source, 2); break;
    case 4: apply_to_block(out, stencil, source, 4); break;
    case 6: apply_to_block(out, stencil, source, 6); break;
    case 8: apply_to_block(out, stencil, source, 8); break;
    case 10: apply_to_block(out, stencil, source, 10);
    }
}

INLINE void apply_stencil_body(double *out, const Stencil *stencil, int size)
{
    apply_from(out, stencil, stencil->source, size);
}
DISPATCHED(apply_stencil, (double *out, const Stencil *stencil, int size), (out, stencil, size))

/* LU factors of a banded matrix in place, without pivoting, with reciprocals on the diagonal.
 * Rows are `stride` apart, and hold zeros for BLOCK places past the band. */
INLINE void factorise_body(double *matrix, int size, int stride, int below, int above)
{
    int row, later, j;
    for (row = 0; row < size; row++) {
        double *pivot = matrix + (ptrdiff_t)row * (stride + 1), *other = pivot;
        const double inverse = *pivot = 1 / *pivot;
        const int n_later = size - 1 - row < below ? size - 1 - row : below;
        for (later = 0; later < n_later; later++) {
            const double factor = *(other += stride) *= inverse;
            for (j = 1; j <= above; j += 2 * LANES) {
                AT(other + j) -= factor * AT(pivot + j);
                AT(other + j + LANES) -= factor * AT(pivot + j + LANES);
            }
        }
    }
}
DISPATCHED(
    factorise, (double *matrix, int size, int stride, int below, int above),
    (matrix, size, stride, below, above))

/* node = rate * left * right, scaled to sum to 1. Gives the sum that it had. */
INLINE void join_body(
    double *node, const double *right, const double *rate, int size, double *total)
{
    vec sum = SPLAT(0.0);
    double scale;
    int j;
    for (j = 0; j < size; j += LANES) {
        vec product = FLUSHED(AT(node + j)) * FLUSHED(AT(right + j)) * AT(rate + j);
        AT(node + j) = product;
        sum += product;
    }
    *total = TOTAL(sum);
    scale = 1 / *total;
    for (j = 0; j < size; j += LANES) {
        vec scaled = AT(node + j) * scale;
        AT(node + j) = FLUSHED(scaled);
    }
}
DISPATCHED(
    join, (double *node, const double *right, const double *rate, int size, double *total),
    (node, right, rate, size, total))

/* One step of dD/dt = rate * (-(1 + epsilon) D + hiding * K D) along a branch. */
typedef struct {
    int size;
    const double *rate; /* times rate_scale */
    double rate_scale, length, events, horizon;
    const Stencil *kernel;
    const double *hiding[3]; /* 2 K E at the step's start, middle and end */
    /* An error counts less at rates too fast to last `horizon`, but never less than this. */
    const double *lingering;
    /* A step follows four hidden splits. Faster rates fall behind, by at most this many steps. */
    double memory;
    const double *start;
    double *end;
    double *source[3]; /* hiding * K D, as the step found it at those three times */
    double *padded;    /* scratch with zeros on both sides, as far as the kernel reaches */
    double *work;      /* scratch for 11 * size */
    double error;      /* of a second-order step, relative to the result */
} Step;

/* The fourth-order exponential Runge-Kutta scheme of Cox and Matthews.
 *
 * K D is close to D, so gamma * D, with gamma near `hiding`, moves from the explicit term to the
 * one that is integrated exactly. The rest is small and allows long steps. Gamma fades where
 * u = rate * length is large, since the explicit term is stable only while gamma * u <= 2.
 *
 * With z = (events - gamma) * u, the scheme needs phi_k = sum_j (-z)^j / (j + k)! at z / 2 (p0 to
 * p3, by series or in closed form) and at z (by doubling). */
INLINE void take_step_body(Step *step)
{
    const int size = step->size;
    const double *start = step->start, *rate = step->rate;
    const double u_scale = step->rate_scale * step->length, events = step->events;
    const double horizon = step->rate_scale * step->horizon;
    double *padded = step->padded, *end = step->end;
    double *first = step->source[0], *middle = step->source[1], *last = step->source[2];
    double *decayed = step->work, *half1 = decayed + size, *full1 = half1 + size;
    double *full2 = full1 + size, *full3 = full2 + size, *smooth = full3 + size;
    double *ahead = smooth + size, *offset = ahead + size;
    double *rest0 = offset + size, *rest1 = rest0 + size, *rest2 = rest1 + size;
    double *half_z = rest1, *half_decay = rest2, *reciprocal = end; /* until those are needed */
    vec error = SPLAT(0.0), mass = error;
    int j;

    /* Short loops let the processor overlap their divisions and series, which one long loop would
     * wait for in turn. */
    for (j = 0; j < size; j += LANES) {
        vec u = AT(rate + j) * u_scale;
        vec crowding = 0.25 * u * AT(step->hiding[1] + j);
        vec gamma = AT(step->hiding[1] + j) / (1.0 + crowding * crowding);
        AT(padded + j) = AT(start + j);
        AT(offset + j) = gamma;
        AT(half_z + j) = 0.5 * u * (events - gamma);
    }
    for (j = 0; j < size; j += LANES) {
        AT(half_decay + j) = exp_minus(LESSER(AT(half_z + j), SPLAT(150.0)));
        AT(reciprocal + j) = 1.0 / AT(half_z + j);
    }
    apply_from(smooth, step->kernel, padded, size);
    for (j = 0; j < size; j += LANES) {
        vec u = AT(rate + j) * u_scale, gamma = AT(offset + j);
        vec y = AT(half_z + j), inverse = AT(reciprocal + j), p0 = AT(half_decay + j);
        vec s3 = 1.0 / 6 - y * (1.0 / 24 - y * (1.0 / 120 - y * (1.0 / 720)));
        vec s2 = 0.5 - y * s3, s1 = 1.0 - y * s2;
        vec l1 = (1.0 - p0) * inverse, l2 = (1.0 - l1) * inverse, l3 = (0.5 - l2) * inverse;
        vec small = SPLAT(0.04), reach = ABS(y);
        vec p1 = IF_LESS(reach, small, s1, l1), p2 = IF_LESS(reach, small, s2, l2);
        vec p3 = IF_LESS(reach, small, s3, l3);
        vec source = AT(step->hiding[0] + j) * AT(smooth + j), half_decayed = p0 * AT(start + j);
        AT(first + j) = source;
        AT(rest0 + j) = source - gamma * AT(start + j);
        AT(decayed + j) = p0 * half_decayed;
        AT(half1 + j) = 0.5 * u * p1;
        AT(ahead + j) = 0.5 * u * p1 * (1.0 - p0);
        AT(full1 + j) = 0.5 * u * p1 * (p0 + 1.0);
        AT(full2 + j) = 0.25 * u * (p2 * (p0 + 1.0) + p1);
        AT(full3 + j) = 0.125 * u * (p3 * (p0 + 1.0) + p2 + 0.5 * p1);
        AT(padded + j) = half_decayed + 0.5 * u * p1 * AT(rest0 + j);
    }
    apply_from(smooth, step->kernel, padded, size);
    for (j = 0; j < size; j += LANES) {
        AT(middle + j) = AT(step->hiding[1] + j) * AT(smooth + j);
        AT(rest1 + j) = AT(middle + j) - AT(offset + j) * AT(padded + j);
        AT(padded + j) += AT(half1 + j) * (AT(rest1 + j) - AT(rest0 + j));
    }
    apply_from(smooth, step->kernel, padded, size);
    for (j = 0; j < size; j += LANES) {
        vec source = AT(step->hiding[1] + j) * AT(smooth + j);
        AT(middle + j) = 0.5 * (AT(middle + j) + source);
        AT(rest2 + j) = source - AT(offset + j) * AT(padded + j);
        AT(padded + j) = AT(decayed + j) + AT(full1 + j) * AT(rest2 + j)
            + AT(ahead + j) * (AT(rest2 + j) - AT(rest0 + j));
    }
    apply_from(smooth, step->kernel, padded, size);
    for (j = 0; j < size; j += LANES) {
        vec source = AT(step->hiding[2] + j) * AT(smooth + j);
        vec n0 = AT(rest0 + j), n1 = source - AT(offset + j) * AT(padded + j);
        vec both = AT(rest1 + j) + AT(rest2 + j), bend = n0 - both + n1;
        vec value = AT(decayed + j) + AT(full1 + j) * n0
            + AT(full2 + j) * (2.0 * both - 3.0 * n0 - n1) + 4.0 * AT(full3 + j) * bend;
        vec speed = AT(rate + j) * horizon;
        vec relevance = 1.0 / (1.0 + speed * speed) + AT(step->lingering + j);
        value = FLUSHED(value);
        vec behind = AT(rate + j) * (0.25 * u_scale * events);
        behind = LESSER(behind, SPLAT(step->memory));
        error += relevance * AT(full1 + j)
            * (ABS(bend) + (1.0 + behind) * ABS(AT(rest2 + j) - AT(rest1 + j)));
        mass += relevance * value;
        AT(end + j) = value;
        AT(last + j) = source;
    }
    step->error = TOTAL(error) / (TOTAL(mass) + 1e-300);
}
DISPATCHED(take_step, (Step *step), (step))

#endif
