/* Elementary functions in single precision, free of branches so that loops over them vectorise. */
#ifndef DD_SINGLE_MATHS_H
#define DD_SINGLE_MATHS_H

#include "simd.h"

typedef union {
    float value;
    uint32_t bits;
} Single;

/* The same for a vector, where a loop must keep its numbers in registers. */
#if LANES > 1
typedef uint32_t single_bits __attribute__((vector_size(8 * LANES)));
#define MASK(condition) ((single_bits)(condition))
#else
typedef uint32_t single_bits;
#define MASK(condition) (0U - (uint32_t)(condition))
#endif

typedef union {
    singles value;
    single_bits bits;
} Singles;

#define LOG_2 0.69314718f
#define ROUNDER 12582912.0f /* 1.5 * 2^23 leaves an integer in the low bits */
/* Adding the bits of 1, less those of sqrt(1/2), centres the mantissa on 1. */
#define NEAREST_EXPONENT(bits) (((bits) + 0x004afb0dU) >> 23)
/* log((1 + z) / (1 - z)) for |z| < 0.18, and exp(r) for |r| < 0.35. z2 and r2 are their squares. */
#define LOG_SERIES(z, z2) ((z) * (2 + (z2) * (2.0f / 3 + (z2) * (2.0f / 5 + (z2) * (2.0f / 7)))))
#define EXP_TAIL(r, r2) ((1.0f / 24 + (r) * (1.0f / 120)) + (r2) * (1.0f / 720))
#define EXP_SERIES(r, r2) (1 + ((r) + (r2) * ((0.5f + (r) * (1.0f / 6)) + (r2) * EXP_TAIL(r, r2))))

/* log(a) for a normal number above 0. */
INLINE float log_single(float a)
{
    Single mantissa = {a};
    const int32_t power = (int32_t)NEAREST_EXPONENT(mantissa.bits) - 127;
    float z, z2;
    mantissa.bits -= (uint32_t)power << 23;
    z = (mantissa.value - 1) / (mantissa.value + 1), z2 = z * z;
    return (float)power * LOG_2 + LOG_SERIES(z, z2);
}

INLINE singles log_singles(singles a)
{
    Singles mantissa = {a}, power;
    singles z, z2;
    power.bits = NEAREST_EXPONENT(mantissa.bits);
    mantissa.bits -= (power.bits - 127) << 23;
    power.bits |= 0x4b400000U; /* those of ROUNDER */
    z = (mantissa.value - 1) / (mantissa.value + 1), z2 = z * z;
    return (power.value - (ROUNDER + 127)) * LOG_2 + LOG_SERIES(z, z2);
}

/* log(1 + x) for x of 0 or more, as exact near 0 as elsewhere. */
INLINE singles log1p_singles(singles x)
{
    Singles power = {1 + x}, scale;
    singles rest, z, z2;
    power.bits = NEAREST_EXPONENT(power.bits);
    scale.bits = (254 - power.bits) << 23;
    power.bits |= 0x4b400000U; /* those of ROUNDER */
    rest = x * scale.value + (scale.value - 1), z = rest / (rest + 2), z2 = z * z;
    return (power.value - (ROUNDER + 127)) * LOG_2 + LOG_SERIES(z, z2);
}

INLINE singles at_most(singles a, float limit)
{
    Singles result = {a};
    const Singles most = {(singles){0} + limit};
    result.bits = (result.bits & MASK(a < limit)) | (most.bits & ~MASK(a < limit));
    return result.value;
}

/* Numbers of 0 or more are in the order of their bits, which compilers clamp more neatly. */
INLINE float clamped_single(float a, float low, float high)
{
    Single result = {a};
    const Single least = {low}, most = {high};
    result.bits = result.bits > least.bits ? result.bits : least.bits;
    result.bits = result.bits < most.bits ? result.bits : most.bits;
    return result.value;
}

/* exp(y), which saturates at 2^-120 and 2^120. */
INLINE float exp_single(float y)
{
    Single power = {ROUNDER + y * 1.44269504f};
    const float r = y - (power.value - ROUNDER) * LOG_2, r2 = r * r;
    power.value = clamped_single(power.value, ROUNDER - 120, ROUNDER + 120);
    power.bits = (power.bits + 127) << 23;
    return EXP_SERIES(r, r2) * power.value;
}

/* exp(y), but 0 below -80, and exp(80) above 80. */
INLINE singles exp_singles(singles y)
{
    const singles x = at_most(y, 80);
    Singles power = {ROUNDER + x * 1.44269504f}, result;
    const singles r = x - (power.value - ROUNDER) * LOG_2, r2 = r * r;
    power.bits = (power.bits + 127) << 23;
    result.value = EXP_SERIES(r, r2) * power.value;
    /* A mask, since far below the limit that may be no number at all. */
    result.bits &= MASK(y > -80.0f);
    return result.value;
}

/* sin(angle) for |angle| <= pi / 2. */
INLINE float sin_single(float angle)
{
    const float a2 = angle * angle, a4 = a2 * a2;
    const float low = (1 - a2 * (1.0f / 6)) + a4 * (1.0f / 120 - a2 * (1.0f / 5040));
    const float high = (1.0f / 362880 - a2 * (1.0f / 39916800)) + a4 * (1.0f / 6227020800.0f);
    return angle * (low + a4 * a4 * high);
}

#endif
