/* AVX2's larger tiles on a packed B, which give the same bits as microkernel.h's in fewer
 * instructions, and the tile that packs a panel for them. Only gemm.width.c includes this. */
#ifndef TL_KERNELS_GEMM_MICROKERNEL_AVX2_H
#define TL_KERNELS_GEMM_MICROKERNEL_AVX2_H

#include "kernels/gemm/microkernel.h"
#include "kernels/gemm/microkernel_avx2_asm.h"

/* The assembly runs at least one tap, and prefetches too little for a tile that has all the
 * rows. */
static bool suits_asm_tiles(const k_block *block) {
    return block->args->b_is_packed && block->args->a_column_stride == 1 &&
           (block->args->indirection == NULL || block->args->taps != 0) &&
           block->prefetch_step * UNROLL_K <= PREFETCH_BYTES;
}

TL_INLINE asm_block asm_block_of(const k_block *block) {
    const size_t start = block->start + block->args->indirection_offset;
    return (asm_block){.start = (int64_t)(start * sizeof(real)),
                       .unrolled_end =
                           (int64_t)((start + block->k - block->k % UNROLL_K) * sizeof(real)),
                       .end = (int64_t)((start + block->k) * sizeof(real)),
                       .tap_stride = (int64_t)(block->args->m * sizeof(void *)),
                       .b_tap_bytes = (int64_t)(block->k * NR * sizeof(real)),
                       .next_panel = block->panel_stride * (int64_t)sizeof(real),
                       .padding = block->args->padding,
                       .prefetch_step = block->iteration_prefetch_step};
}

/* The address of the rows' pointers for the block's first tap. Without an indirection table, they
 * are computed into `row_pointers`. */
TL_INLINE uintptr_t first_tap_rows(const k_block *block, size_t row, size_t rows,
                                   const void **row_pointers) {
    const tl_gemm_args *args = block->args;
    if (args->indirection != NULL) {
        return (uintptr_t)(args->indirection + block->tap * args->m + row);
    }
    const real *a = (const real *)args->a + (int64_t)row * args->a_row_stride;
    EACH(i, rows) {
        TL_OPAQUE(a);
        row_pointers[i] = a;
        a += i + 1 < rows ? args->a_row_stride : 0;
    }
    return (uintptr_t)row_pointers;
}

/* Stores a tile of three vectors: a whole panel, and one vector of the last panel. */
TL_INLINE void store_three(const k_block *block, size_t row, size_t rows, size_t column,
                           const vreal *sums) {
    vreal panel[TL_MR * NR_VECTORS], spilled[MAX_ROWS * NR_VECTORS];
    EACH(i, rows) {
        panel[2 * i] = sums[3 * i];
        panel[2 * i + 1] = sums[3 * i + 1];
        spilled[2 * i] = sums[3 * i + 2];
    }
    store_in_place(block, row, rows, column, NR_VECTORS, LANES, panel);
    store_edge(block, row, rows, column + NR, spilled);
}

/* As `tiles`. Either all tiles are `whole`, or the block is one tile wide. */
TL_INLINE void asm_tiles(k_block *block, size_t row, size_t count, size_t rows, size_t vectors,
                         bool whole) {
    const asm_block constants = asm_block_of(block);
    const size_t taps_bytes = block->taps * (size_t)constants.tap_stride;
    uintptr_t prefetch_at = block->prefetch_at;
    for (; count > 0; count--, row += rows) {
        const void *row_pointers[TL_MR];
        const uintptr_t first = first_tap_rows(block, row, rows, row_pointers);
        const real *panel = block->b;
        size_t column = block->column;
        do {
            vreal sums[TL_MR * NR_VECTORS];
            const real *b = panel;
            uintptr_t indirection = first;
            prefetch_results(block, row, rows, column, vectors);
            if (vectors == 3 && rows == 4) {
                ASM_SUMS(4, 3, &constants, indirection, first + taps_bytes, b, prefetch_at, sums);
            } else if (vectors == 3) {
                ASM_SUMS(3, 3, &constants, indirection, first + taps_bytes, b, prefetch_at, sums);
            } else if (rows == 6) {
                ASM_SUMS(6, 2, &constants, indirection, first + taps_bytes, b, prefetch_at, sums);
            } else if (rows == 5) {
                ASM_SUMS(5, 2, &constants, indirection, first + taps_bytes, b, prefetch_at, sums);
            } else {
                ASM_SUMS(4, 2, &constants, indirection, first + taps_bytes, b, prefetch_at, sums);
            }
            if (vectors == 3) {
                store_three(block, row, rows, column, sums);
            } else if (whole) {
                store_in_place(block, row, rows, column, vectors, LANES, sums);
            } else {
                store_spilled(block, row, rows, column, vectors, sums);
            }
            panel += block->panel_stride;
            column += NR;
        } while (whole && column < block->column_end);
    }
    block->prefetch_at = prefetch_at;
}

/* Runs the first TL_MR rows on a whole panel of a row-major B, and packs it into `copy`
 * meanwhile. */
TL_INLINE void packing_tile(const k_block *block, real *copy) {
    const size_t rows = TL_MR, vectors = NR_VECTORS;
    const tl_gemm_args *args = block->args;
    vreal sums[TL_MR * NR_VECTORS] = {{0}};
    const char *a[TL_MR];
    EACH(i, rows) {
        a[i] = (const char *)((const real *)args->a + (int64_t)i * args->a_row_stride +
                              block->start + block->k);
        TL_OPAQUE(a[i]);
    }
    const real *b = block->b;
    const int64_t b_row_stride = block->b_row_stride;
#pragma GCC unroll 2
    for (int64_t at = -(int64_t)(block->k * sizeof(real)); at != 0; at += sizeof(real)) {
        vreal right[NR_VECTORS] = {v_load(b), v_load(b + LANES)};
        v_store(copy, right[0]);
        v_store(copy + LANES, right[1]);
        EACH(i, rows) {
            vreal left = v_splat(*(const real *)(a[i] + at));
            EACH(v, vectors) {
                sums[i * vectors + v] = v_fma(left, right[v], sums[i * vectors + v]);
            }
        }
        copy += NR;
        b += b_row_stride;
    }
    store_in_place(block, 0, rows, block->column, vectors, LANES, sums);
}

#endif
