/* Refuses a compiler that may depart from IEEE 754. The kernels rely on NaN, infinities, signed
 * zeros and the rounding of each operation as it is written. The Makefile and build.rs overrule
 * such flags, so this is for other build systems. */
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
/* Nor has it one for -fno-honor-nans or -fno-honor-infinities alone. */
#if __has_warning("-Wnan-infinity-disabled")
#pragma clang diagnostic push
#pragma clang diagnostic error "-Wnan-infinity-disabled"
enum { TL_HAS_IEEE_754 = sizeof(__builtin_isnan(0.0) + __builtin_isinf(0.0)) }; /* IEEE 754 */
#pragma clang diagnostic pop
#endif

/* gcc contracts by default in its own dialects, and admits to contraction only in ISO C. */
#elif __GCC_IEC_559 == 0 || !defined(__STRICT_ANSI__)
#error "Tenlane needs IEEE 754 arithmetic: use -std=c11 -fno-fast-math -ffp-contract=off"
#endif

#endif
