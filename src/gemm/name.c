/* A float config has its name. A quantised one's follows from its format and its feature. */
#include "gemm/name.h"

enum { PLAIN, AVX_VNNI, AVX512_VNNI, NEON_DOT, INSTRUCTION_COUNT };

#define NAMES(format, text)                                                     \
    [(format)-TL_WEIGHTS_INT8] = {[PLAIN] = text " GEMM",                       \
                                  [AVX_VNNI] = text " GEMM by AVX-VNNI",        \
                                  [AVX512_VNNI] = text " GEMM by AVX-512 VNNI", \
                                  [NEON_DOT] = text " GEMM by NEON sdot"}

const char *tl_gemm_name(const tl_gemm_config *config) {
    static const char *const names[][INSTRUCTION_COUNT] = {
        NAMES(TL_WEIGHTS_INT8, "int8"),
        NAMES(TL_WEIGHTS_INT8_ROTATED, "rotated int8"),
        NAMES(TL_WEIGHTS_Q4, "q4"),
        NAMES(TL_WEIGHTS_Q4_AFFINE, "affine q4"),
        NAMES(TL_WEIGHTS_Q8, "q8"),
        NAMES(TL_WEIGHTS_Q8_AFFINE, "affine q8"),
        NAMES(TL_WEIGHTS_Q8_HALVES, "two-scale q8"),
    };
    _Static_assert(sizeof names / sizeof names[0] == TL_WEIGHTS_END - TL_WEIGHTS_INT8,
                   "each quantised format has names");
    if (!tl_is_quantized(config->weights)) {
        return config->name;
    }
    const size_t instruction = config->features & TL_FEATURE_AVX512_VNNI ? AVX512_VNNI
                               : config->features & TL_FEATURE_AVX_VNNI  ? AVX_VNNI
                               : config->features & TL_FEATURE_NEON_DOT  ? NEON_DOT
                                                                         : PLAIN;
    return names[config->weights - TL_WEIGHTS_INT8][instruction];
}
