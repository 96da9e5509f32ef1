/* Matrix transpose, one LANES x LANES tile at a time. */
#include "kernels/movement/transpose.h"

#include "kernels/simd/vector.h"

TL_INLINE void transpose_tile(size_t rows, size_t columns, const real *from, int64_t from_stride,
                              real *to, int64_t to_stride) {
    vreal tile[LANES];
    TL_UNROLL
    for (size_t i = 0; i < LANES; i++) {
        tile[i] = i < rows ? v_load_up_to(from + (int64_t)i * from_stride, columns) : v_zero();
    }
    v_transpose(tile);
    TL_UNROLL
    for (size_t j = 0; j < LANES; j++) {
        if (j < columns) {
            v_store_up_to(to + (int64_t)j * to_stride, tile[j], rows);
        }
    }
}

static void transpose(size_t rows, size_t columns, const void *from, int64_t from_stride, void *to,
                      int64_t to_stride) {
    for (size_t j = 0; j < columns; j += LANES) {
        for (size_t i = 0; i < rows; i += LANES) {
            const real *source = (const real *)from + (int64_t)i * from_stride + j;
            real *target = (real *)to + (int64_t)j * to_stride + i;
            if (i + LANES <= rows && j + LANES <= columns) {
                transpose_tile(LANES, LANES, source, from_stride, target, to_stride);
            } else {
                transpose_tile(rows - i, columns - j, source, from_stride, target, to_stride);
            }
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_transpose_kernels) = {.transpose = transpose};
