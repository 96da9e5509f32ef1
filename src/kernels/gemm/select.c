/* The GEMM configs that layers can use, in order of preference. */
#include "kernels/gemm/select.h"

#include "kernels/gemm/bf16_dot.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/half.h"
#include "kernels/gemm/small_n.h"

const tl_gemm_config *tl_gemm_select(tl_cpu cpu, tl_weight_format weights, tl_gemm_shape shape) {
    if (weights == TL_WEIGHTS_BF16_DOT) {
        return tl_has_bf16_dot(cpu.features) ? tl_bf16_dot_gemm_for(cpu.isa)
                                             : &tl_half_gemms_for(cpu.isa)->bf16;
    }
    /* Small-n adds in another order, and half-precision weights must give the bits of f32 ones. So
     * its shapes, which have few weights, are stored in f32. */
    bool is_half = weights == TL_WEIGHTS_F16 || weights == TL_WEIGHTS_BF16;
    if (is_half && tl_gemm_suits(tl_small_n_gemm_for(cpu.isa), shape)) {
        return tl_small_n_gemm_for(cpu.isa);
    }
    /* The last one of each format needs no feature and takes every shape. */
    const tl_gemm_config *const configs[] = {
        tl_small_n_gemm_for(cpu.isa),         tl_default_gemm_for(cpu.isa, TL_F32),
        tl_default_gemm_for(cpu.isa, TL_F64), &tl_half_gemms_for(cpu.isa)->f16,
        &tl_half_gemms_for(cpu.isa)->bf16,
    };
    return tl_gemm_first_match(configs, sizeof configs / sizeof configs[0], cpu, weights, shape);
}
