/* What the prepared layers share. A layer is one frozen u8 tensor: a header, its settings, and its
 * packed weights, whose layout follows from the settings and the CPU. */
#ifndef TL_OPS_NN_LAYER_H
#define TL_OPS_NN_LAYER_H

#include "kernels/gemm/config.h"
#include "tenlane/quantized.h"
#include "tensor/result.h"

/* The first member of each layer's struct. The second is its settings, which have no pointers and
 * no padding. */
typedef struct tl_layer {
    tl_tensor *packed;
    char *weights;
    tl_isa isa;                 /* the weights are packed for this one */
    const tl_gemm_config *gemm; /* NULL for a layer that does no GEMM */
} tl_layer;

typedef struct tl_layer_layout {
    const tl_gemm_config *gemm;
    size_t weight_bytes;
} tl_layer_layout;

typedef struct tl_layer_kind {
    char name[16];
    size_t layer_size, settings_size;
    /* Validates settings, which may come from a damaged tensor, and chooses how to pack for them.
     */
    tl_status (*lay_out)(tl_context *ctx, const void *settings, tl_layer_layout *layout);
} tl_layer_kind;

static inline tl_cpu tl_cpu_of(const tl_context *ctx) {
    return (tl_cpu){ctx->isa, ctx->runtime->features};
}

/* A layer with zeroed weights for the caller to fill. If the call succeeds it is stored in `*out`,
 * a pointer to the layer's own type. Otherwise it is destroyed. */
tl_status tl_layer_new(tl_context *ctx, const tl_layer_kind *kind, const void *settings, void *out,
                       tl_layer **layer);

/* The same, from a tensor that tl_layer_packed gave. `opened` may be NULL. */
tl_status tl_layer_from_packed(tl_context *ctx, const tl_layer_kind *kind, const tl_tensor *packed,
                               void *out, tl_layer **opened);
tl_status tl_layer_packed(tl_context *ctx, const tl_layer *layer, tl_tensor **out);
void tl_layer_destroy(tl_layer *layer);

/* The limit on each size in a layer's settings, so that sums of a few cannot overflow. */
#define TL_MAX_LAYER_SIZE INT32_MAX

/* Replaces `*format` by the one that these options ask for, if they ask for any. */
tl_status tl_resolve_format(tl_context *ctx, tl_quantization quantization, bool bf16_dot,
                            tl_weight_format *format);

tl_status tl_check_activation(tl_context *ctx, uint64_t activation);

/* Gives a `*slope` of zero its default, unless a _SLOPED flag is set. Only a leaky ReLU may have
 * one. */
tl_status tl_resolve_slope(tl_context *ctx, tl_activation activation, bool flagged, double *slope);

/* Checks an optional floating parameter of `count` elements, and makes it row-major `dtype`. */
tl_status tl_prepare_vector(tl_context *ctx, const char *name, const tl_tensor **vector,
                            int64_t count, tl_dtype dtype);

#endif
