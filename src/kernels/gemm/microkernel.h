/* The default GEMM microkernel: a tile of C stays in registers while one block of terms is
 * accumulated. Only gemm.width.c includes this. */
#ifndef TL_KERNELS_GEMM_MICROKERNEL_H
#define TL_KERNELS_GEMM_MICROKERNEL_H

#include "kernels/gemm/args.h"
#include "kernels/gemm/epilogue_simd.h"
#include "kernels/gemm/tile_size.h"

/* Whether there are enough registers for tiles of 6 x 4 and 8 x 3 vectors. */
#define WIDE_TILES (TL_TARGET_ISA == TL_ISA_AVX512 && TL_WIDTH == 32)
enum { TILE_VECTORS = WIDE_TILES ? 4 : 2, MAX_VECTORS = 8, MAX_ROWS = WIDE_TILES ? 8 : TL_MR };

/* One block of terms, over a range of columns. */
typedef struct k_block {
    const tl_gemm_args *args;
    size_t tap,
        taps; /* the first tap and the number of them, then the range of terms within each */
    size_t start, k;
    bool accumulates, is_last;
    bool uses_asm; /* whether microkernel_avx2.h has the tiles for it */
    size_t column, column_end;
    const real *b; /* at the first term and `column` */
    int64_t b_row_stride, panel_stride;
    /* The part of B that is prefetched during this block, so that the next does not wait for
     * memory. */
    uintptr_t prefetch_at;
    int64_t prefetch_step;           /* for each term */
    int64_t iteration_prefetch_step; /* for each iteration of the assembly loop */
    /* C and the residual are prefetched too: a tile's own or, if `k` is too short to hide the
     * latency, those of the tile `prefetch_row` rows below. */
    bool prefetches_c, prefetches_residual;
    size_t prefetch_row;
} k_block;

/* Whether a tile masks its loads of the last columns of B. AVX2's mask takes a vector register. */
TL_INLINE bool uses_masked_loads(size_t vectors) {
    return TL_FAST_MASKED_ACCESS || (TL_TARGET_ISA == TL_ISA_AVX2 && vectors == 1);
}

/* The offset in B of the column that is `columns` after the start of a panel. */
TL_INLINE int64_t offset_of(const k_block *block, size_t columns) {
    return (int64_t)(columns / NR) * block->panel_stride + (int64_t)(columns % NR);
}

/* Stores one vector of each row, with `lanes` columns in use. */
TL_INLINE void store_vectors(const k_block *block, size_t row, size_t rows, size_t column,
                             size_t lanes, const vreal *sums) {
    const tl_gemm_args *args = block->args;
    const int64_t c_row_stride = args->c_row_stride;
    const tl_epilogue epilogue = block->is_last ? args->epilogue : (tl_epilogue){0};
    const bool accumulates = block->accumulates;
    real *c = (real *)args->c + (int64_t)row * c_row_stride + column;
    for (size_t i = 0; i < rows; i++, c += c_row_stride) {
        vreal sum = sums[i * NR_VECTORS];
        sum = accumulates ? sum + v_load_up_to(c, lanes) : sum;
        v_store_up_to(c, v_epilogue(&epilogue, sum, row + i, column, lanes), lanes);
    }
}

static void store_edge(const k_block *block, size_t row, size_t rows, size_t column,
                       const vreal *sums) {
    size_t lanes = block->args->n - column;
    if (lanes >= LANES) {
        store_vectors(block, row, rows, column, LANES, sums++);
        column += LANES;
        lanes -= LANES;
    }
    if (lanes != 0 && lanes < LANES) {
        store_vectors(block, row, rows, column, lanes, sums);
    }
}

TL_INLINE void store_in_place(const k_block *block, size_t row, size_t rows, size_t column,
                              size_t vectors, size_t lanes, vreal *sums) {
    const tl_gemm_args *args = block->args;
    real *c = (real *)args->c + (int64_t)row * args->c_row_stride + column;
    if (block->accumulates) {
        v_add_tile(sums, rows, vectors, lanes, c, args->c_row_stride);
    }
    if (block->is_last) {
        v_epilogue_tile(&args->epilogue, sums, rows, vectors, lanes, row, column);
    }
    v_store_tile(sums, rows, vectors, lanes, c, args->c_row_stride);
}

TL_INLINE void store_spilled(const k_block *block, size_t row, size_t rows, size_t column,
                             size_t vectors, const vreal *sums) {
    vreal spilled[MAX_ROWS * NR_VECTORS];
    EACH_SUM(i, v) {
        spilled[i * NR_VECTORS + v] = sums[i * vectors + v];
    }
    store_edge(block, row, rows, column, spilled);
}

/* Whole vectors are stored unmasked even with AVX-512, as a masked store that misses the cache is
 * slow. */
TL_INLINE void store_tile(const k_block *block, size_t row, size_t rows, size_t column,
                          size_t vectors, vreal *sums) {
    size_t last = block->args->n - column - (vectors - 1) * LANES;
    if (last >= LANES || (!TL_FAST_MASKED_ACCESS && vectors > NR_VECTORS)) {
        store_in_place(block, row, rows, column, vectors, LANES, sums);
    } else if (TL_FAST_MASKED_ACCESS) {
        store_in_place(block, row, rows, column, vectors, last, sums);
    } else {
        store_spilled(block, row, rows, column, vectors, sums);
    }
}

/* A rank-1 update of the tile. `at` is the term's offset in each row of A, in bytes. */
TL_INLINE void add_term(vreal *sums, size_t rows, size_t vectors, size_t lanes,
                        const char *const *a, int64_t at, const real *b, int64_t panel_stride) {
    /* The operands of the tile's shorter side stay in registers, and the longer side's share
     * one. */
    vreal left[MAX_ROWS], right[MAX_VECTORS];
    const size_t longer = tl_max_size(rows, vectors), shorter = tl_min_size(rows, vectors);
    EACH(outer, longer) {
        EACH(inner, shorter) {
            size_t i = rows < vectors ? inner : outer, v = rows < vectors ? outer : inner;
            if (i == 0) {
                right[v] = v_load_in_row(b + (int64_t)(v / NR_VECTORS) * panel_stride +
                                             v % NR_VECTORS * LANES,
                                         v, vectors, lanes);
            }
            if (v == 0) {
                left[i] = v_splat(*(const real *)(a[i] + at));
            }
            sums[i * vectors + v] = v_fma(left[i], right[v], sums[i * vectors + v]);
        }
    }
}

/* Prefetches the tile's own B, a few terms ahead, into L1. */
TL_INLINE void prefetch_own_b(const k_block *block, const real *b, size_t vectors) {
    enum { TERMS = 8 };
    EACH(v, vectors) {
        int64_t offset = TERMS * block->b_row_stride + offset_of(block, v * LANES);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may be past the end */
        __builtin_prefetch((const void *)((uintptr_t)b + (uintptr_t)offset * sizeof(real)));
    }
}

TL_INLINE void sum_tile(const k_block *block, size_t row, size_t rows, size_t vectors, size_t lanes,
                        const real *b, uintptr_t *prefetch_at, vreal *sums) {
    const tl_gemm_args *args = block->args;
    const int64_t a_column_stride = args->a_column_stride * (int64_t)sizeof(real);
    /* If one tile has all the rows, it must prefetch as much of B as it reads, since prefetching
     * only a part is slower than none. Tiles that are wide because `m` is small already read
     * several streams, and prefetch nothing. */
    const bool prefetches = vectors == NR_VECTORS || (vectors > 1 && rows > 3);
    const bool prefetches_own_b =
        WIDE_TILES && !prefetches && vectors >= 4 && (rows > 1 || args->b_is_packed);
    const size_t lines = prefetches ? (vectors * sizeof(vreal) + 63) / 64 : 0;
    EACH_SUM(i, v) {
        sums[i * vectors + v] = v_zero();
    }
    for (size_t tap = block->tap; tap < block->tap + block->taps; tap++) {
        const char *a[MAX_ROWS];
        int64_t at = (int64_t)block->start * a_column_stride;
        if (args->indirection != NULL) {
            const void *const *indirection = args->indirection + tap * args->m + row;
            TL_OPAQUE(indirection);
            if (tl_all_padding(args, indirection, rows)) {
                b += (int64_t)block->k * block->b_row_stride;
                continue;
            }
            at += (int64_t)(args->indirection_offset * sizeof(real));
            EACH(i, rows) {
                a[i] = indirection[i];
            }
        } else {
            EACH(i, rows) {
                a[i] = (i == 0 ? (const char *)args->a : a[i - (i != 0)]) +
                       (int64_t)(i == 0 ? row : 1) * args->a_row_stride * (int64_t)sizeof(real);
                TL_OPAQUE(a[i]);
            }
        }
        size_t left = block->k;
        for (; left >= 2; left -= 2) {
            EACH(half, 2) {
                EACH(line, lines) {
                    if (half == 0 || vectors * sizeof(vreal) >= 64) {
                        tl_prefetch(*prefetch_at + line * 64);
                    }
                }
                *prefetch_at += lines > 0 ? (uintptr_t)block->prefetch_step : 0;
                if (prefetches_own_b) {
                    prefetch_own_b(block, b, vectors);
                }
                TL_OPAQUE(at);
                add_term(sums, rows, vectors, lanes, a, at, b, block->panel_stride);
                at += a_column_stride;
                b += block->b_row_stride;
            }
        }
        if (left != 0) {
            add_term(sums, rows, vectors, lanes, a, at, b, block->panel_stride);
            b += block->b_row_stride;
        }
    }
}

TL_INLINE void prefetch_results(const k_block *block, size_t row, size_t rows, size_t column,
                                size_t vectors) {
    if (block->prefetches_c) {
        tl_prefetch_tile(block->args->c, block->args->c_row_stride, row + block->prefetch_row, rows,
                         column, vectors);
    }
    if (block->prefetches_residual) {
        const tl_epilogue *epilogue = &block->args->epilogue;
        tl_prefetch_tile(epilogue->residual, epilogue->residual_row_stride,
                         row + block->prefetch_row, rows, column, vectors);
    }
}

/* `count` tiles down from `row`, and across the block's columns. */
TL_INLINE void tiles(k_block *block, size_t row, size_t count, size_t rows, size_t vectors) {
    uintptr_t prefetch_at = block->prefetch_at;
    for (; count > 0; count--, row += rows) {
        const real *b = block->b;
        for (size_t column = block->column; column < block->column_end; column += vectors * LANES) {
            vreal sums[TL_MR * TILE_VECTORS];
            size_t lanes = LANES;
            if (uses_masked_loads(vectors)) {
                lanes = tl_min_size(block->args->n - column - (vectors - 1) * LANES, LANES);
            }
            prefetch_results(block, row, rows, column, vectors);
            if (!block->args->b_is_packed) {
                prefetch_at = block->prefetch_at + (column - block->column) * sizeof(real);
            }
            sum_tile(block, row, rows, vectors, lanes, b, &prefetch_at, sums);
            store_tile(block, row, rows, column, vectors, sums);
            b += offset_of(block, vectors * LANES);
        }
    }
    block->prefetch_at = block->args->b_is_packed ? prefetch_at : block->prefetch_at;
}

#endif
