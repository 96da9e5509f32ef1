/* The instruction sets that the kernels are compiled for, and the choice among them. */
#ifndef TL_KERNELS_ISA_H
#define TL_KERNELS_ISA_H

#include "os/isa.h"

enum { TL_ISA_END = TL_ISA_NEON + 1 };

/* Applies `X` to the code and the symbol suffix of each instruction set of this architecture, other
 * than the portable one. The build compiles the kernels for the same list. */
#if defined(__x86_64__)
#define TL_EACH_SIMD_ISA(X, ...) \
    X(TL_ISA_AVX2, avx2, __VA_ARGS__) X(TL_ISA_AVX512, avx512, __VA_ARGS__)
#else
#define TL_EACH_SIMD_ISA(X, ...) X(TL_ISA_NEON, neon, __VA_ARGS__)
#endif

/* What a runtime uses on `cpu`: the widest instruction set that has kernels and that both `cpu` and
 * `max_isa` include, and those of the CPU's features that belong to it. */
tl_cpu tl_cpu_capped(tl_cpu cpu, tl_isa max_isa);

#endif
