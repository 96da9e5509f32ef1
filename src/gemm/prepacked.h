/* GEMM on weights that a layer packs once: their size, packing them, and multiplying by them on the
 * context's threads. */
#ifndef TL_GEMM_PREPACKED_H
#define TL_GEMM_PREPACKED_H

#include "gemm/partition.h"
#include "tensor/tensor.h"

/* A multiple of TL_ALIGNMENT, or SIZE_MAX if it overflows. */
static inline size_t tl_packed_bytes(const tl_gemm_config *config, tl_gemm_shape shape) {
    return tl_size_aligned(config->packed_bytes(config, shape));
}

/* `weight` is B transposed, `[n, k]`, of any float dtype and strides. One that is not in the
 * config's `b_dtype` is converted a panel at a time. */
tl_status tl_pack_weights(tl_context *ctx, const tl_gemm_config *config, const tl_tensor *weight,
                          void *packed);

/* The blocks that suit `m` rows against a packed B. Up to three rows have tiles of several panels,
 * to keep eight accumulators (1 row x 4 panels x 2 vectors), and stream through B once. */
static inline tl_block_limits tl_packed_limits(const tl_gemm_config *config, size_t m) {
    enum { COLUMNS = 256, GEMV_COLUMNS = 4096, BLOCKS_PER_THREAD = 8 };
    size_t tile_panels = m == 1 ? 4 : m <= TL_GEMV_ROWS ? 2 : 1;
    return (tl_block_limits){.rows = config->mc,
                             .columns = m <= TL_GEMV_ROWS ? GEMV_COLUMNS
                                                          : tl_max_size(config->nc, COLUMNS),
                             .row_unit = config->mr,
                             .column_unit = tile_panels * config->nr,
                             .per_thread = BLOCKS_PER_THREAD};
}

/* Allocates what the config needs to multiply up to `m` rows, which for f32 and f64 is nothing. */
tl_status tl_gemm_packed_scratch(tl_context *ctx, const tl_gemm_config *config, size_t m,
                                 tl_thread_scratch *scratch);

/* The `scratch` argument of a kernel that runs on `thread`. */
static inline void *tl_gemm_scratch_of(tl_thread_scratch scratch, uint32_t thread) {
    return scratch.base != NULL ? tl_scratch_of(scratch, thread) : NULL;
}

/* The rows of A are contiguous, there is no indirection, and the config has no `pack_a`. */
void tl_gemm_run_packed(tl_context *ctx, const tl_gemm_config *config, const tl_gemm_args *args,
                        tl_thread_scratch scratch);

#endif
