/* What other operations, and the gradients, need to know about a linear layer. */
#ifndef TL_OPS_LINEAR_LINEAR_H
#define TL_OPS_LINEAR_LINEAR_H

#include "kernels/train/derivative.h"
#include "ops/nn/layer.h"
#include "tenlane/linear.h"
#include "tensor/map.h"

/* The shape of the packed B that the layer's weights start with. */
tl_gemm_shape tl_linear_shape(const tl_linear *layer);

bool tl_linear_is_gated(const tl_linear *layer);

/* y = epilogue(x * b + bias), on plain f32 or f64 tensors. `b` is a matrix, and `bias` may be NULL.
 * The rows of `y` are contiguous, and evenly spaced. */
tl_status tl_linear_product(tl_context *ctx, const tl_tensor *x, const tl_tensor *b,
                            const tl_tensor *bias, tl_epilogue epilogue, const tl_tensor *y);

/* The attributes of a recorded call. It keeps these tensors, in this order:
 * - for a prepared layer, the packed tensor;
 * - the activation's input if its derivative needs that, or else a gated layer's activated gate;
 * - a gated layer's up projection. */
typedef struct tl_linear_record {
    tl_activation activation;
    double slope;
    /* The rest is for a prepared layer. */
    const tl_gemm_config *gemm;
    tl_gemm_shape shape;
    size_t matrices, offsets[2]; /* in bytes, within the packed tensor */
} tl_linear_record;

static inline bool tl_keeps_activation_input(const tl_linear_record *record) {
    return !tl_activation_saves_result(record->activation, record->slope);
}

/* y = activation(x), for an activation whose input is kept. */
static inline void tl_activate_kept(tl_context *ctx, tl_isa isa, const tl_linear_record *record,
                                    const tl_tensor *x, const tl_tensor *y) {
    const tl_activation_kernels *kernels = tl_activation_kernels_for(isa, x->dtype);
    tl_map(ctx, &(tl_map_job){.kernel = kernels->activate[record->activation],
                              .parameters = &record->slope,
                              .element_cycles = 2,
                              .operand_count = 2,
                              .operands = {{y, y->dtype, TL_WRITE}, {x, x->dtype, TL_READ}}});
}

#endif
