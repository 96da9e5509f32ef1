/* A fused layer's epilogue, as separate operations. */
#include "runner/fused/epilogue.h"

#include "ops/nn/layer.h"
#include "tenlane/elementwise.h"

tl_status tl_read_activation(tl_context *ctx, const tl_step *step,
                             tl_fused_activation *activation) {
    const int64_t kind = tl_attr_int(step, "activation", TL_ACTIVATION_NONE);
    *activation = (tl_fused_activation){(tl_activation)kind, tl_attr_float(step, "slope", 0)};
    return tl_check_activation(ctx, (uint64_t)kind);
}

bool tl_fits_within(const tl_tensor *x, const int64_t *shape, size_t rank) {
    bool fits = x->rank <= rank;
    for (size_t back = 1; fits && back <= x->rank; back++) {
        fits = x->shape[x->rank - back] == 1 || x->shape[x->rank - back] == shape[rank - back];
    }
    return fits;
}

tl_status tl_finish_layer(tl_context *ctx, tl_step *step, tl_tensor *sums,
                          const tl_tensor *residual, tl_fused_activation activation) {
    static const tl_unary_op operations[] = {[TL_ACTIVATION_RELU] = TL_UNARY_RELU,
                                             [TL_ACTIVATION_RELU6] = TL_UNARY_RELU6,
                                             [TL_ACTIVATION_GELU] = TL_UNARY_GELU,
                                             [TL_ACTIVATION_GELU_TANH] = TL_UNARY_GELU_TANH,
                                             [TL_ACTIVATION_SILU] = TL_UNARY_SILU,
                                             [TL_ACTIVATION_TANH] = TL_UNARY_TANH,
                                             [TL_ACTIVATION_SIGMOID] = TL_UNARY_SIGMOID,
                                             [TL_ACTIVATION_HARD_SIGMOID] = TL_UNARY_HARD_SIGMOID,
                                             [TL_ACTIVATION_HARD_SWISH] = TL_UNARY_HARD_SWISH};
    if (residual != NULL) {
        tl_tensor **total = tl_temp(step);
        TL_TRY(tl_binary(ctx, TL_BINARY_ADD, sums, residual, total));
        sums = *total;
    }
    if (activation.kind == TL_ACTIVATION_LEAKY_RELU) {
        TL_TRY(tl_leaky_relu(ctx, sums, activation.slope, &sums));
    } else if (activation.kind != TL_ACTIVATION_NONE) {
        TL_TRY(tl_unary(ctx, operations[activation.kind], sums, &sums));
    }
    return tl_out_view(ctx, step, 0, sums);
}
