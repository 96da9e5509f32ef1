/* The driver of quantised GEMM: packing weights, and multiplying by them on the context's threads.
 */
#ifndef TL_GEMM_QUANTIZED_H
#define TL_GEMM_QUANTIZED_H

#include "gemm/prepacked.h"
#include "tenlane/quantized.h"
#include "tensor/tensor.h"

/* Fails unless every element of `weight`, a float matrix, is one that the config can quantise. */
tl_status tl_check_quantizable(tl_context *ctx, const tl_gemm_config *config, const char *name,
                               const tl_tensor *weight);

/* `weight` is B transposed: `[n, k]` of a float dtype if `blocks` is 0, and otherwise contiguous
 * rows of that format. */
tl_status tl_pack_quantized(tl_context *ctx, const tl_gemm_config *config, tl_gemm_shape shape,
                            const tl_tensor *weight, tl_block_format blocks, void *packed);

/* Allocates what tl_qgemm_run needs for up to `m` rows of `k` terms. */
tl_status tl_qgemm_scratch(tl_context *ctx, const tl_gemm_config *config, size_t m, size_t k,
                           tl_thread_scratch *scratch);

/* Quantises up to `mc` rows of A into a thread's scratch, and returns them. They are contiguous,
 * and may come through an indirection table of one tap. */
const void *tl_qgemm_pack_rows(const tl_gemm_config *config, const tl_gemm_args *args,
                               tl_thread_scratch scratch, uint32_t thread);

/* A second packed B of the same shape, and its bias. */
typedef struct tl_up_projection {
    const void *b;
    const float *bias;
} tl_up_projection;

/* As tl_gemm_run_packed, for a quantised config. Unless `up` is NULL, C is then multiplied by that
 * projection of A, which is quantised once for both. */
void tl_qgemm_run(tl_context *ctx, const tl_gemm_config *config, const tl_gemm_args *args,
                  const tl_up_projection *up, tl_thread_scratch scratch);

/* These two serve a layer whose weights may be in any format. Convolution calls the float driver
 * itself, and so does not link this one. */
static inline tl_status tl_any_gemm_scratch(tl_context *ctx, const tl_gemm_config *config, size_t m,
                                            size_t k, tl_thread_scratch *scratch) {
    return tl_is_quantized(config->weights) ? tl_qgemm_scratch(ctx, config, m, k, scratch)
                                            : tl_gemm_packed_scratch(ctx, config, m, scratch);
}

static inline void tl_any_gemm_run(tl_context *ctx, const tl_gemm_config *config,
                                   const tl_gemm_args *args, tl_thread_scratch scratch) {
    if (tl_is_quantized(config->weights)) {
        tl_qgemm_run(ctx, config, args, NULL, scratch);
    } else {
        tl_gemm_run_packed(ctx, config, args, scratch);
    }
}

#endif
