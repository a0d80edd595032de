/* Four doubles at a time on x86-64, two on Arm, and one where the compiler has no vector types. */
#ifndef DD_SIMD_H
#define DD_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "dispatch.h"

#define RESTRICT __restrict

#define LANES DD_LANES

#if LANES > 1

/* Vectors cross no real call: every function that takes one is inlined. */
#pragma GCC diagnostic ignored "-Wpsabi"
#define SINGLE_LANES (2 * LANES)
#define INLINE static inline __attribute__((always_inline))
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef float singles __attribute__((vector_size(8 * LANES), aligned(4), may_alias));
typedef long long vec_bits __attribute__((vector_size(8 * LANES)));
typedef unsigned long long words __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

#if LANES == 4
#define SPLAT(x) ((vec){(x), (x), (x), (x)})
#define TOTAL(a) (((a)[0] + (a)[1]) + ((a)[2] + (a)[3]))
#define WIDENED(floats) ((vec){(floats)[0], (floats)[1], (floats)[2], (floats)[3]})
#else
#define SPLAT(x) ((vec){(x), (x)})
#define TOTAL(a) ((a)[0] + (a)[1])
#define WIDENED(floats) ((vec){(floats)[0], (floats)[1]})
#endif
#define IF_LESS(a, b, yes, no) \
    ((vec)(((vec_bits)((a) < (b)) & (vec_bits)(yes)) | (~(vec_bits)((a) < (b)) & (vec_bits)(no))))
#define ABS(a) ((vec)((vec_bits)(a) & ~(vec_bits)SPLAT(-0.0)))
#define UNROLLED _Pragma("GCC unroll 8")
/* For a short loop that the compiler is to vectorise, and would otherwise unroll first. */
#define ROLLED _Pragma("GCC unroll 1")
/* For loops over registers, which would otherwise become a slow memset or memcpy. */
#define IN_FULL _Pragma("GCC unroll 16")
#define lowest_bit(word) __builtin_ctzll(word)

/* GCC takes a function that only prefetches to do nothing, and drops the calls to it. */
INLINE void prefetch(const void *address)
{
    __builtin_prefetch(address);
    __asm__ volatile("");
}

/* log(a) for a normal number above 0, to 1e-12. */
INLINE vec log_of(vec a)
{
    /* Adding the bits of 1, less those of sqrt(1/2), centres the mantissa on 1. */
    words exponent = ((words)a + 0x00095f619980c433ULL) >> 52;
    vec mantissa = (vec)((words)a - ((exponent - 1023) << 52));
    vec power = (vec)(exponent | 0x4330000000000000ULL) - (4503599627370496.0 + 1023);
    vec z = (mantissa - 1.0) / (mantissa + 1.0), z2 = z * z, z4 = z2 * z2;
    vec low = (2.0 + z2 * (2.0 / 3)) + z4 * (2.0 / 5 + z2 * (2.0 / 7));
    vec high = (2.0 / 9 + z2 * (2.0 / 11)) + z4 * (2.0 / 13);
    return power * 0.6931471805599453 + z * (low + z4 * z4 * high);
}

/* exp(-y) for |y| <= 700, to 2e-13. */
INLINE vec exp_minus(vec y)
{
    const double rounder = 6755399441055744.0; /* 1.5 * 2^52 leaves an integer in the low bits */
    vec rounded = rounder - y * 1.4426950408889634;
    vec r = -y - (rounded - rounder) * 0.6931471805599453;
    vec r2 = r * r, r4 = r2 * r2;
    vec low = (1.0 + r) + r2 * (1.0 / 2 + r * (1.0 / 6));
    vec middle = (1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040));
    vec high = (1.0 / 40320 + r * (1.0 / 362880)) + r2 * (1.0 / 3628800);
    return (low + r4 * (middle + r4 * high)) * (vec)(((vec_bits)rounded + 1023) << 52);
}

#else

#define SINGLE_LANES 1
#define INLINE static inline
typedef double vec;
typedef float singles;
typedef uint64_t words;

#define SPLAT(x) ((double)(x))
#define IF_LESS(a, b, yes, no) ((a) < (b) ? (yes) : (no))
#define ABS(a) fabs(a)
#define TOTAL(a) (a)
#define WIDENED(floats) ((double)(floats)[0])
#define UNROLLED
#define ROLLED
#define IN_FULL
#define prefetch(address) ((void)(address))
#define log_of(a) log(a)
#define exp_minus(y) exp(-(y))

INLINE int lowest_bit(uint64_t word)
{
    int place = 0;
    while (!(word >> place & 1)) place++;
    return place;
}

#endif

#define AT(pointer) (*(vec *)(pointer))
#define LESSER(a, b) IF_LESS(a, b, a, b)
#define GREATER(a, b) IF_LESS(a, b, b, a)

#endif
