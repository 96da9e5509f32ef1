/* Packing weights into the quantised layouts of layout.h, and reading them back. */
#ifndef TL_KERNELS_QGEMM_PACK_H
#define TL_KERNELS_QGEMM_PACK_H

#include "kernels/qgemm/layout.h"
#include "tenlane/quantized.h"

/* The weight format that holds a block format without loss. */
tl_weight_format tl_weights_for_blocks(tl_block_format format);

/* The magnitude below which an f32 weight can be quantised to a format: its scale must be finite.
 */
float tl_quantized_limit(tl_weight_format format);

/* Members of a config. `pack_b` quantises a B with contiguous columns. Only the int8 formats, Q8
 * and Q4 have it, as the other formats come from blocks alone. */
size_t tl_quantized_packed_bytes(const tl_gemm_config *config, tl_gemm_shape shape);
size_t tl_quantized_b_offset(const tl_gemm_config *config, tl_gemm_shape shape, size_t column);
size_t tl_quantized_a_row_bytes(const tl_gemm_config *config, size_t k);
void tl_quantized_pack_b(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                         void *packed);
void tl_quantized_unpack_b(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                           size_t column, void *to);

/* As `pack_b`, from a row of blocks for each column, `row_stride` bytes apart. The config is the
 * one for tl_weights_for_blocks. */
void tl_quantized_pack_blocks(const tl_gemm_config *config, tl_gemm_shape shape,
                              tl_block_format format, const char *rows, int64_t row_stride,
                              void *packed);

#endif
