/* What the CPU can execute: its instruction set, and the optional features beside it. */
#ifndef TL_OS_ISA_H
#define TL_OS_ISA_H

#include "tenlane/runtime.h"

/* A set of the bits below. Every kernel family is compiled for each instruction set, but never for
 * a feature: only a GEMM config asks for one. */
typedef uint32_t tl_features;
enum {
    TL_FEATURE_AVX_VNNI = 1 << 0,
    TL_FEATURE_AVX512_VNNI = 1 << 1,
    TL_FEATURE_AVX512_BF16 = 1 << 2,
    TL_FEATURE_NEON_DOT = 1 << 3,
};

typedef struct tl_cpu {
    tl_isa isa;
    tl_features features;
} tl_cpu;

/* The widest instruction set that the CPU and the operating system support, and the features that
 * the CPU reports. tl_cpu_capped drops those that the instruction set cannot use. */
tl_cpu tl_os_detect_cpu(void);

#endif
