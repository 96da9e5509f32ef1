/* The bias, residual and clamp of an epilogue, on one vector of accumulators or on a tile of
 * them. */
#ifndef TL_KERNELS_GEMM_EPILOGUE_SIMD_H
#define TL_KERNELS_GEMM_EPILOGUE_SIMD_H

#include "kernels/gemm/args.h"
#include "kernels/prefetch.h"
#include "kernels/simd/unroll.h"

/* Unrolled over a register tile of `rows` rows by `vectors` vectors. */
#define EACH_SUM(i, v) EACH(i, rows) EACH(v, vectors)

/* Clamps to between 0 and `ceiling`, and propagates NaN. */
TL_INLINE vreal v_rectify(vreal x, real ceiling) {
    return v_min(v_splat(ceiling), v_max(v_zero(), x));
}

/* For the first `count` lanes, at most LANES, of the vector at `row` and `column`. */
TL_INLINE vreal v_epilogue(const tl_epilogue *epilogue, vreal sums, size_t row, size_t column,
                           size_t count) {
    if (epilogue->bias != NULL) {
        sums += v_load_up_to((const real *)epilogue->bias + column, count);
    }
    if (epilogue->residual != NULL) {
        const real *residual = epilogue->residual;
        sums +=
            v_load_up_to(residual + (int64_t)row * epilogue->residual_row_stride + column, count);
    }
    return epilogue->clamps ? v_rectify(sums, epilogue->ceiling) : sums;
}

/* Whether vector `v` of a tile's row is known at compile time to need no mask. The row's last
 * vector has `lanes` lanes in use. */
TL_INLINE bool is_surely_whole(size_t v, size_t vectors, size_t lanes) {
    return v + 1 < vectors || (__builtin_constant_p(lanes) && lanes == LANES);
}

TL_INLINE vreal v_load_in_row(const real *row, size_t v, size_t vectors, size_t lanes) {
    return is_surely_whole(v, vectors, lanes) ? v_load(row) : v_load_part(row, lanes);
}

TL_INLINE void v_add_tile(vreal *sums, size_t rows, size_t vectors, size_t lanes, const real *from,
                          int64_t stride) {
    EACH(i, rows) {
        TL_OPAQUE(from);
        EACH(v, vectors) {
            sums[i * vectors + v] += v_load_in_row(from + v * LANES, v, vectors, lanes);
        }
        from += i + 1 < rows ? stride : 0;
    }
}

TL_INLINE void v_store_tile(const vreal *sums, size_t rows, size_t vectors, size_t lanes, real *to,
                            int64_t stride) {
    EACH(i, rows) {
        TL_OPAQUE(to);
        EACH(v, vectors) {
            if (is_surely_whole(v, vectors, lanes)) {
                v_store(to + v * LANES, sums[i * vectors + v]);
            } else {
                v_store_part(to + v * LANES, sums[i * vectors + v], lanes);
            }
        }
        to += i + 1 < rows ? stride : 0;
    }
}

/* As v_epilogue, but each branch is taken once for the whole tile. */
TL_INLINE void v_epilogue_tile(const tl_epilogue *epilogue, vreal *sums, size_t rows,
                               size_t vectors, size_t lanes, size_t row, size_t column) {
    if (epilogue->bias != NULL) {
        EACH(v, vectors) {
            const real *from = (const real *)epilogue->bias + column + v * LANES;
            vreal bias = v_load_in_row(from, v, vectors, lanes);
            EACH(i, rows) {
                sums[i * vectors + v] += bias;
            }
        }
    }
    if (epilogue->residual != NULL) {
        int64_t stride = epilogue->residual_row_stride;
        v_add_tile(sums, rows, vectors, lanes,
                   (const real *)epilogue->residual + (int64_t)row * stride + column, stride);
    }
    if (epilogue->clamps) {
        EACH_SUM(i, v) {
            sums[i * vectors + v] = v_rectify(sums[i * vectors + v], epilogue->ceiling);
        }
    }
}

/* Adds a tile of sums in memory to C, with the epilogue if its block of terms `is_last`. Tiles of
 * all shapes share it, which keeps their code small. */
static __attribute__((noinline, unused)) void
v_store_spilled_tile(const tl_gemm_args *args, bool accumulates, bool is_last, size_t first_row,
                     size_t rows, size_t first_column, size_t vectors, const vreal *sums) {
    const tl_epilogue epilogue = is_last ? args->epilogue : (tl_epilogue){0};
    const size_t end = tl_min_size(first_column + vectors * LANES, args->n);
    for (size_t row = first_row; row < first_row + rows; row++, sums += vectors) {
        real *c = (real *)args->c + (int64_t)row * args->c_row_stride;
        const vreal *next = sums;
        for (size_t column = first_column; column < end; column += LANES, next++) {
            size_t lanes = tl_min_size(end - column, LANES);
            vreal sum = accumulates ? *next + v_load_up_to(c + column, lanes) : *next;
            v_store_up_to(c + column, v_epilogue(&epilogue, sum, row, column, lanes), lanes);
        }
    }
}

TL_INLINE void tl_prefetch_tile(const void *matrix, int64_t stride, size_t row, size_t rows,
                                size_t column, size_t vectors) {
    uintptr_t at = (uintptr_t)matrix + (row * (size_t)stride + column) * sizeof(real);
    EACH(i, rows) {
        TL_OPAQUE(at);
        EACH(line, (vectors * sizeof(vreal) + 63) / 64) {
            tl_prefetch(at + line * 64);
        }
        at += (size_t)stride * sizeof(real);
    }
}

#endif
