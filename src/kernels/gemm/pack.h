/* Packing into panels, as BLIS does. A panel of B is `nr` columns, stored row by row, so that a
 * microkernel reads it sequentially. A panel of A is `mr` rows, stored column by column. The last
 * panel is padded with zeros. The tl_panel_ functions are members of a tl_gemm_config. */
#ifndef TL_KERNELS_GEMM_PACK_H
#define TL_KERNELS_GEMM_PACK_H

#include "kernels/gemm/config.h"

typedef struct tl_pack_kernels {
    /* A line is a column of B or a row of A. Packs `count` lines of `k` elements, `step` apart,
     * into panels of `width` lines. */
    void (*pack)(size_t width, size_t count, size_t k, const void *from, int64_t line_stride,
                 int64_t step, void *to);
} tl_pack_kernels;

TL_FAMILY_BY_WIDTH(tl_pack_kernels)

size_t tl_panel_packed_bytes(const tl_gemm_config *config, tl_gemm_shape shape);
size_t tl_panel_b_offset(const tl_gemm_config *config, tl_gemm_shape shape, size_t column);
void tl_panel_pack_b(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                     void *packed);
void tl_panel_unpack_b(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                       size_t column, void *row);
void tl_panel_pack_a(const tl_gemm_config *config, size_t m, size_t k, tl_gemm_matrix a,
                     void *packed);

#endif
