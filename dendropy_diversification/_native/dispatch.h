/* The choice of instructions at run time. On x86-64, each function that asks is compiled twice. */
#ifndef DD_DISPATCH_H
#define DD_DISPATCH_H

/* Doubles in a vector. Setting it by hand builds another processor's loops on this one. */
#ifndef DD_LANES
#if !defined(__GNUC__) || defined(_MSC_VER)
#define DD_LANES 1
#elif defined(__x86_64__)
#define DD_LANES 4
#else
#define DD_LANES 2 /* NEON's width. GCC would compare wider vectors lane by lane, in memory */
#endif
#endif

#if DD_LANES == 4 && defined(__x86_64__)

/* Set as each kernel is loaded. They are exported so that tests can reach the other loops. */
__attribute__((visibility("default"))) int dd_use_avx2, dd_use_avx512;

__attribute__((constructor)) static void choose_instructions(void)
{
    __builtin_cpu_init();
    dd_use_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    dd_use_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
}

/* Defines `name` from `name_body`. Its AVX2 copy fuses multiplications with additions. */
#define DISPATCHED(name, parameters, arguments)                                   \
    __attribute__((target("avx2,fma"))) static inline void name##_avx2 parameters \
    {                                                                             \
        name##_body arguments;                                                    \
    }                                                                             \
    static inline void name parameters                                            \
    {                                                                             \
        if (dd_use_avx2)                                                          \
            name##_avx2 arguments;                                                \
        else                                                                      \
            name##_body arguments;                                                \
    }

/* A third copy, for long loops that the compiler vectorises. It gives the same bits as AVX2's. */
#define DISPATCHED_WIDEST(name, parameters, arguments)                                           \
    __attribute__((target("avx512vl,avx512dq,fma"))) static inline void name##_avx512 parameters \
    {                                                                                            \
        name##_body arguments;                                                                   \
    }                                                                                            \
    INLINE void name##_narrow_body parameters { name##_body arguments; }                         \
    DISPATCHED(name##_narrow, parameters, arguments)                                             \
    static inline void name parameters                                                           \
    {                                                                                            \
        if (dd_use_avx2 && dd_use_avx512)                                                        \
            name##_avx512 arguments;                                                             \
        else                                                                                     \
            name##_narrow arguments;                                                             \
    }
#else
#define DISPATCHED(name, parameters, arguments) \
    static inline void name parameters { name##_body arguments; }
#define DISPATCHED_WIDEST DISPATCHED
#endif

/* The return type of a Cython function that gets an AVX2 copy where the loader can choose. That
 * copy fuses nothing, so both give the same bits. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define WIDE_VOID __attribute__((target_clones("avx2", "default"), flatten)) void
#else
#define WIDE_VOID void
#endif

#endif
