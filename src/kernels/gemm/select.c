/* The GEMM configs that layers can use, in order of preference. */
#include "kernels/gemm/select.h"

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/small_n.h"

const tl_gemm_config *tl_gemm_select(tl_cpu cpu, tl_weight_format weights, tl_gemm_shape shape) {
    /* The last one of each format needs no feature and takes every shape. */
    const tl_gemm_config *const configs[] = {
        tl_small_n_gemm_for(cpu.isa),
        tl_default_gemm_for(cpu.isa, TL_F32),
        tl_default_gemm_for(cpu.isa, TL_F64),
    };
    return tl_gemm_first_match(configs, sizeof configs / sizeof configs[0], cpu, weights, shape);
}
