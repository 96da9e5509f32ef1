/* Quantisation with one scale and zero point for a whole tensor, as operators read and apply it. */
#ifndef TL_RUNNER_QUANTIZED_AFFINE_H
#define TL_RUNNER_QUANTIZED_AFFINE_H

#include "ops/int8/layer.h"
#include "ops/int8/pointwise.h"
#include "runner/step.h"

/* The bounds of a clip that a pass has fused, as attributes. */
#define TL_CLIP_ATTRIBUTES "low:f high:f"

/* Each tensor has one element, or is NULL for a scale of 1 or a zero point of 0. `dtype` is that of
 * the values, which must be bytes. If it is 0, it is the zero point's, or else u8. */
tl_status tl_read_affine(tl_context *ctx, const tl_tensor *scale, const tl_tensor *zero_point,
                         tl_dtype dtype, tl_affine *affine);

/* Operands for converting one tensor, with no clip. */
static inline tl_int8_operands tl_conversion(const tl_tensor *x, tl_affine from, tl_affine to) {
    return (tl_int8_operands){{x}, {from}, -__builtin_inff(), __builtin_inff(), to};
}

static inline tl_affine tl_unquantized(tl_dtype dtype) {
    return (tl_affine){dtype, 0, 1};
}

/* DynamicQuantizeLinear, inside a call. */
tl_status tl_quantize_to_fit(tl_context *ctx, const tl_tensor *x, tl_affine *affine,
                             tl_tensor **result);

/* The same, with a result that lasts until the current frame closes. */
tl_status tl_quantize_temporary(tl_context *ctx, const tl_tensor *x, tl_affine *affine,
                                const tl_tensor **bytes);

#endif
