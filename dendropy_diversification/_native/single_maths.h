/* Elementary functions in single precision, free of branches so that loops over them vectorise. */
#ifndef DD_SINGLE_MATHS_H
#define DD_SINGLE_MATHS_H

#include "simd.h"

typedef union {
    float value;
    uint32_t bits;
} Single;

/* The log of 2^power (1 + z) / (1 - z), for |z| < 0.18. */
INLINE float log_of_parts(int32_t power, float z)
{
    const float z2 = z * z, series = 2 + z2 * (2.0f / 3 + z2 * (2.0f / 5 + z2 * (2.0f / 7)));
    return (float)power * 0.69314718f + z * series;
}

/* Adding the bits of 1, less those of sqrt(1/2), centres the mantissa on 1. */
INLINE int32_t nearest_power(float a)
{
    const Single whole = {a};
    return (int32_t)((whole.bits + 0x004afb0dU) >> 23) - 127;
}

/* log(a) for a normal number above 0. */
INLINE float log_single(float a)
{
    const int32_t power = nearest_power(a);
    Single mantissa = {a};
    mantissa.bits -= (uint32_t)power << 23;
    return log_of_parts(power, (mantissa.value - 1) / (mantissa.value + 1));
}

/* log(1 + x) for x of 0 or more, as exact near 0 as elsewhere. */
INLINE float log1p_single(float x)
{
    const int32_t power = nearest_power(1 + x);
    Single scale;
    float rest;
    scale.bits = (uint32_t)(127 - power) << 23;
    rest = x * scale.value + (scale.value - 1);
    return log_of_parts(power, rest / (rest + 2));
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
    const float rounder = 12582912.0f; /* 1.5 * 2^23 leaves an integer in the low bits */
    Single power = {rounder + y * 1.44269504f};
    const float r = y - (power.value - rounder) * 0.69314718f, r2 = r * r;
    const float high = (1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720);
    power.value = clamped_single(power.value, rounder - 120, rounder + 120);
    power.bits = (power.bits + 127) << 23;
    return (1 + (r + r2 * ((0.5f + r * (1.0f / 6)) + r2 * high))) * power.value;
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
