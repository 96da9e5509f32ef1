/* The panel layout's sizes and offsets, and the calls of its packing kernel. */
#include "kernels/gemm/pack.h"

#include <string.h>

size_t tl_panel_packed_bytes(const tl_gemm_config *config, tl_gemm_shape shape) {
    size_t row_bytes = tl_round_up(shape.n, config->nr) * tl_element_size(config->b_dtype);
    return tl_size_product(row_bytes, tl_size_product(shape.k, shape.taps));
}

size_t tl_panel_b_offset(const tl_gemm_config *config, tl_gemm_shape shape, size_t column) {
    return column * shape.k * shape.taps * tl_element_size(config->b_dtype);
}

void tl_panel_pack_b(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                     void *packed) {
    tl_pack_kernels_for(config->isa, config->dtype)
        ->pack(config->nr, shape.n, shape.k * shape.taps, b.data, b.column_stride, b.row_stride,
               packed);
}

static inline void gather(size_t size, size_t count, const char *from, size_t step, char *to) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        memcpy(to + i * size, from + i * step, size);
    }
}

void tl_panel_unpack_b(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                       size_t column, void *row) {
    const size_t size = tl_element_size(config->dtype), place = column % config->nr;
    const char *panel = (const char *)packed + tl_panel_b_offset(config, shape, column - place);
    if (size == sizeof(float)) {
        gather(sizeof(float), shape.k, panel + place * size, config->nr * size, row);
    } else {
        gather(sizeof(double), shape.k, panel + place * size, config->nr * size, row);
    }
}

void tl_panel_pack_a(const tl_gemm_config *config, size_t m, size_t k, tl_gemm_matrix a,
                     void *packed) {
    tl_pack_kernels_for(config->isa, config->dtype)
        ->pack(config->mr, m, k, a.data, a.row_stride, a.column_stride, packed);
}
