/* Capping a CPU's instruction set and features. The codes of tl_isa have no order. */
#include "kernels/isa.h"

static const struct {
    tl_isa extends;
    tl_features features;
} ISAS[TL_ISA_END] = {
    [TL_ISA_PORTABLE] = {TL_ISA_PORTABLE, 0},
    [TL_ISA_AVX2] = {TL_ISA_PORTABLE, TL_FEATURE_AVX_VNNI},
    [TL_ISA_AVX512] = {TL_ISA_AVX2,
                       TL_FEATURE_AVX_VNNI | TL_FEATURE_AVX512_VNNI | TL_FEATURE_AVX512_BF16},
    [TL_ISA_NEON] = {TL_ISA_PORTABLE, TL_FEATURE_NEON_DOT},
};

static bool includes(tl_isa isa, tl_isa other) {
    while (isa != other && isa != TL_ISA_PORTABLE) {
        isa = ISAS[isa].extends;
    }
    return isa == other;
}

#define OR_IS(code, suffix, isa) || (isa) == (code)

static bool has_kernels(tl_isa isa) {
    return isa == TL_ISA_PORTABLE TL_EACH_SIMD_ISA(OR_IS, isa);
}

tl_cpu tl_cpu_capped(tl_cpu cpu, tl_isa max_isa) {
    tl_isa isa = cpu.isa;
    while (!has_kernels(isa) || (max_isa != TL_ISA_BEST && !includes(max_isa, isa))) {
        isa = ISAS[isa].extends;
    }
    return (tl_cpu){isa, cpu.features & ISAS[isa].features};
}
