/* A compile-time error for flags that depart from IEEE 754. The kernels rely on NaN, infinities,
 * signed zeros and the rounding of each operation as it is written. The Makefile and build.rs
 * override such flags, so this is for other build systems. */
#ifndef TL_KERNELS_IEEE754_H
#define TL_KERNELS_IEEE754_H

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || __FLT_EVAL_METHOD__ == 2
#error "Tenlane needs IEEE 754 arithmetic: end the flags with -fno-fast-math, and do not use x87"

#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
/* clang has no macro for reassociation, reciprocals or unsigned zeros, but refuses this pragma
 * under any of them. Older releases have it on x86 alone. */
#if defined(__x86_64__) || __clang_major__ >= 16
#pragma float_control(except, on, push) /* Tenlane needs IEEE 754 arithmetic: -fno-fast-math */
#pragma float_control(pop)
#endif
/* clang has no macro for -fno-honor-nans or -fno-honor-infinities alone, but has a warning. */
#if __has_warning("-Wnan-infinity-disabled")
#pragma clang diagnostic push
#pragma clang diagnostic error "-Wnan-infinity-disabled"
enum { TL_HAS_IEEE_754 = sizeof(__builtin_isnan(0.0) + __builtin_isinf(0.0)) }; /* IEEE 754 */
#pragma clang diagnostic pop
#endif

/* gcc contracts to FMA by default in GNU C, and __GCC_IEC_559 reports contraction only in ISO C. */
#elif __GCC_IEC_559 == 0 || !defined(__STRICT_ANSI__)
#error "Tenlane needs IEEE 754 arithmetic: use -std=c11 -fno-fast-math -ffp-contract=off"
#endif

#endif
