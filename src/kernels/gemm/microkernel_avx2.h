/* AVX2's larger tiles on packed panels, which give the bits of tile.h's in fewer instructions, and
 * the tile that packs a panel for them. Only gemm.width.c includes this. */
#ifndef TL_KERNELS_GEMM_MICROKERNEL_AVX2_H
#define TL_KERNELS_GEMM_MICROKERNEL_AVX2_H

#include "kernels/gemm/microkernel.h"
#include "kernels/gemm/microkernel_avx2_asm.h"

/* The assembly does at least one tap, and fetches too little for a tile that has all the rows. */
static bool suits_asm_tiles(const block *s) {
    return s->p->packed && s->p->a_column_stride == 1 &&
           (s->p->indirection == NULL || s->p->taps != 0) &&
           s->ahead_step * TURN_TERMS <= TURN_FETCH;
}

TL_INLINE asm_block asm_block_of(const block *s) {
    const size_t start = s->start + s->p->indirection_offset;
    return (asm_block){.start = (int64_t)(start * sizeof(real)),
                       .turns_end = (int64_t)((start + s->k - s->k % TURN_TERMS) * sizeof(real)),
                       .end = (int64_t)((start + s->k) * sizeof(real)),
                       .next_runs = (int64_t)(s->p->m * sizeof(void *)),
                       .run_of_b = (int64_t)(s->k * NR * sizeof(real)),
                       .next_panel = s->b_panel * (int64_t)sizeof(real),
                       .padding = s->p->padding,
                       .ahead_step = s->turn_step};
}

/* The rows' pointers for the block's first tap. Those of a plain matrix are put in `own`. */
TL_INLINE uintptr_t first_runs(const block *s, size_t row, size_t rows, const void **own) {
    const tl_gemm_args *p = s->p;
    if (p->indirection != NULL) {
        return (uintptr_t)(p->indirection + s->tap * p->m + row);
    }
    const real *a = (const real *)p->a + (int64_t)row * p->a_row_stride;
    EACH(i, rows) {
        TL_OPAQUE(a);
        own[i] = a;
        a += i + 1 < rows ? p->a_row_stride : 0;
    }
    return (uintptr_t)own;
}

/* A whole panel, and one vector of the last. */
TL_INLINE void store_three(const block *s, size_t row, size_t rows, size_t column,
                           const vreal *sums) {
    vreal panel[TL_MR * NR_VECTORS], spilled[MOST_ROWS * NR_VECTORS];
    EACH(i, rows) {
        panel[2 * i] = sums[3 * i];
        panel[2 * i + 1] = sums[3 * i + 1];
        spilled[2 * i] = sums[3 * i + 2];
    }
    store_in_place(s, row, rows, column, NR_VECTORS, LANES, panel);
    store_ragged(s, row, rows, column + NR, spilled);
}

/* As `tiles`. The tiles are all `whole`, or there is one across that need not be. */
TL_INLINE void asm_tiles(block *s, size_t row, size_t count, size_t rows, size_t vectors,
                         bool whole) {
    const asm_block constants = asm_block_of(s);
    const size_t all_runs = s->taps * (size_t)constants.next_runs;
    uintptr_t ahead = s->ahead;
    for (; count > 0; count--, row += rows) {
        const void *own[TL_MR];
        const uintptr_t first = first_runs(s, row, rows, own);
        const real *panel = s->b;
        size_t column = s->column;
        do {
            vreal sums[TL_MR * NR_VECTORS];
            const real *b = panel;
            uintptr_t indirection = first;
            prefetch_results(s, row, rows, column, vectors);
            if (vectors == 3 && rows == 4) {
                ASM_SUMS(4, 3, &constants, indirection, first + all_runs, b, ahead, sums);
            } else if (vectors == 3) {
                ASM_SUMS(3, 3, &constants, indirection, first + all_runs, b, ahead, sums);
            } else if (rows == 6) {
                ASM_SUMS(6, 2, &constants, indirection, first + all_runs, b, ahead, sums);
            } else if (rows == 5) {
                ASM_SUMS(5, 2, &constants, indirection, first + all_runs, b, ahead, sums);
            } else {
                ASM_SUMS(4, 2, &constants, indirection, first + all_runs, b, ahead, sums);
            }
            if (vectors == 3) {
                store_three(s, row, rows, column, sums);
            } else if (whole) {
                store_in_place(s, row, rows, column, vectors, LANES, sums);
            } else {
                store_spilled(s, row, rows, column, vectors, sums);
            }
            panel += s->b_panel;
            column += NR;
        } while (whole && column < s->column_end);
    }
    s->ahead = ahead;
}

/* The first rows on a whole panel of a plain `b`, which is packed into `copy` on the way. */
TL_INLINE void packing_tile(const block *s, real *copy) {
    const size_t rows = TL_MR, vectors = NR_VECTORS;
    const tl_gemm_args *p = s->p;
    vreal sums[TL_MR * NR_VECTORS] = {{0}};
    const char *a[TL_MR];
    EACH(i, rows) {
        a[i] = (const char *)((const real *)p->a + (int64_t)i * p->a_row_stride + s->start + s->k);
        TL_OPAQUE(a[i]);
    }
    const real *b = s->b;
    const int64_t b_row_stride = s->b_row_stride;
#pragma GCC unroll 2
    for (int64_t at = -(int64_t)(s->k * sizeof(real)); at != 0; at += sizeof(real)) {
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
    store_in_place(s, 0, rows, s->column, vectors, LANES, sums);
}

#endif
