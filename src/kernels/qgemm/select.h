/* Choosing the config for quantised weights. It is apart from tl_gemm_select, so that a program
 * with only convolutions links no quantised kernel. */
#ifndef TL_KERNELS_QGEMM_SELECT_H
#define TL_KERNELS_QGEMM_SELECT_H

#include "kernels/gemm/select.h"
#include "kernels/qgemm/layout.h"
#include "kernels/qgemm/qgemm.h"

/* For any weight format. Never NULL. */
static inline const tl_gemm_config *tl_qgemm_select(tl_cpu cpu, tl_weight_format weights,
                                                    tl_gemm_shape shape) {
    if (!tl_is_quantized(weights)) {
        return tl_gemm_select(cpu, weights, shape);
    }
    const tl_qgemms *qgemms = tl_qgemms_for(cpu.isa);
    const tl_gemm_config *const configs[] = {&qgemms->with_dot[weights - TL_WEIGHTS_INT8],
                                             &qgemms->without_dot[weights - TL_WEIGHTS_INT8]};
    return tl_gemm_first_match(configs, 2, cpu, weights, shape);
}

/* For 16-bit inputs. NULL unless the format has 8-bit values. */
static inline const tl_gemm_config *tl_qgemm_select_int16(tl_isa isa, tl_weight_format weights) {
    return tl_is_quantized(weights) && tl_quant_layout_of(weights, isa, false).bits == 8
               ? &tl_qgemms_for(isa)->int16_inputs[weights - TL_WEIGHTS_INT8]
               : NULL;
}

#endif
