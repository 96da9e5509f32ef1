/* The linear (fully connected) layer: on plain tensors, or with weights that are packed for GEMM
 * once at creation. */
#ifndef TENLANE_LINEAR_H
#define TENLANE_LINEAR_H

#include "activation.h"
#include "quantized.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.nn.Linear` with packed weights. It is immutable, so any number of threads may use it at
 * once.
 */
typedef struct tl_linear tl_linear;

/** Linear flag: a `negative_slope` of zero means zero, not the default. */
#define TL_LINEAR_SLOPED 1
/**
 * Linear flag: round an f32, f16 or bf16 weight to bf16, and multiply with the CPU's bf16 dot
 * product, which rounds the input to bf16 too and sums in f32. Where `tl_runtime_has_bf16_dot` is
 * false, the layer holds the same weights and computes in f32.
 */
#define TL_LINEAR_BF16_DOT 2
/**
 * Linear flag, for quantised weights of more than 4 bits: round the input to 16 bits instead of 8.
 * That suits inputs with outliers, such as those of a language model's output layer. It forgoes the
 * CPU's int8 dot product, if there is one, which costs little with few rows.
 */
#define TL_LINEAR_INT16_INPUTS 4

/** Options for `tl_linear_create` and `tl_linear_apply`. Zero is each field's default. */
typedef struct tl_linear_options {
    /** `sizeof(tl_linear_options)`. */
    size_t size;
    /** The fused activation, applied after the bias and residual. */
    tl_activation activation;
    /** A combination of the `TL_LINEAR_` flags. */
    uint32_t flags;
    /** For `TL_ACTIVATION_LEAKY_RELU` only. The default is 0.01; see `TL_LINEAR_SLOPED`. */
    double negative_slope;
    /**
     * Quantises an f32, f16 or bf16 `weight`, which may have any number of inputs. Fails with
     * `TL_ERR_ARGUMENT` if a weight is not finite, or is too large for the format's f16 scale.
     */
    tl_quantization quantization;
    /**
     * Unless 0, `weight` is already quantised: it is u8, `[outputs, bytes of a row]`, in this
     * format. The layer holds those values without loss, and quantises its input as with
     * `TL_QUANTIZATION_Q8_0`. `quantization` must then be 0.
     */
    tl_block_format blocks;
} tl_linear_options;

/**
 * `F.linear` and then an activation: `activation(x * weight^T + bias)`, from `[..., inputs]` to
 * `[..., outputs]`. `weight` is `[outputs, inputs]`, `bias` is `[outputs]` or NULL, and all have
 * one floating dtype. It suits weights that change, as in training; a `tl_linear` is quicker for
 * those that do not. Of the options it takes only the activation and its slope.
 */
tl_status tl_linear_apply(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                          const tl_tensor *bias, const tl_linear_options *options,
                          tl_tensor **result);

/**
 * Packs a copy of `weight`, `[outputs, inputs]`, and of `bias`, `[outputs]` or NULL. With f64
 * weights the layer works on f64. With f32, f16 or bf16 weights it computes in f32, and
 * accepts input of any of those three dtypes. f16 and bf16 weights stay in 16 bits, and give the
 * same results as their values in f32.
 */
tl_status tl_linear_create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                           const tl_linear_options *options, tl_linear **out);

/**
 * A gated layer, the first step of a SwiGLU or GeGLU feed-forward block. `tl_linear_forward` then
 * gives `activation(x * gate^T + gate_bias) * (x * up^T + up_bias)`, with no whole intermediate.
 * On f32 or f64 that has the bits of two plain layers and a product. `gate` and `up` have one shape
 * and dtype, and all else is as in `tl_linear_create`. The layer takes no residual, and is not an
 * embedding table.
 */
tl_status tl_linear_create_gated(tl_context *ctx, const tl_tensor *gate, const tl_tensor *gate_bias,
                                 const tl_tensor *up, const tl_tensor *up_bias,
                                 const tl_linear_options *options, tl_linear **out);

/**
 * `activation(x * weight^T + bias + residual)`, from `[..., inputs]` to `[..., outputs]`.
 * `residual` is NULL or broadcasts to the result. A row gives the same bits in any batch.
 */
tl_status tl_linear_forward(tl_context *ctx, const tl_linear *layer, const tl_tensor *x,
                            const tl_tensor *residual, tl_tensor **result);

/**
 * `F.embedding` with the layer's weight as the table, so that a model with tied weights holds them
 * once. `indices` of shape `[...]` give `[..., inputs]` in `dtype`, which is any floating one, and
 * are checked as in `tl_embedding`. The bias and the activation are not applied.
 */
tl_status tl_linear_embedding(tl_context *ctx, const tl_linear *layer, const tl_tensor *indices,
                              tl_dtype dtype, tl_tensor **result);

/**
 * The whole layer, options included, as a read-only u8 vector that shares the layer's memory. Put
 * it in a bundle, and other processes can open the layer with no copy and no packing. Only this
 * release can use it, so files and persistent segments refuse it with `TL_ERR_UNSUPPORTED`.
 */
tl_status tl_linear_packed(tl_context *ctx, const tl_linear *layer, tl_tensor **out);

/**
 * Opens a layer from the result of `tl_linear_packed`. A tensor from a bundle is used in place, and
 * any other is copied. Fails with `TL_ERR_VERSION` if it was packed by another release or for
 * another instruction set or dot product instruction, and with `TL_ERR_FORMAT` if it is not such a
 * layer.
 */
tl_status tl_linear_from_packed(tl_context *ctx, const tl_tensor *packed, tl_linear **out);

/** Destroys the layer. No call may be using it. */
void tl_linear_destroy(tl_linear *layer);

#ifdef __cplusplus
}
#endif

#endif
