/* GEMM on AVX-512 BF16's `vdpbf16ps`, which adds two products of bf16 to each f32 lane. A row of a
 * panel of B has a pair of terms for each column. A block of A is rounded into scratch, and serves
 * all the panels. */
#include "kernels/gemm/bf16_dot.h"

#include "kernels/gemm/epilogue_simd.h"
#include "kernels/gemm/tile_size.h"

#if TL_TARGET_ISA == TL_ISA_AVX512 && TL_BF16_DOT_ASSEMBLES

/* 24 accumulators hide a latency of six cycles at two instructions a cycle twice over, and a panel
 * of KC terms stays in L1. */
enum { MR = 12, MC = TL_MC, KC = TL_PACKED_KC, NC = 512, MAX_PANELS = 4 };

/* Rounded A is in tiles of rows, and a tile in chunks. A chunk has one vector of each row, so the
 * microkernel reads it through one pointer, and the chunks in the order of their addresses. */
enum { CHUNK_PAIRS = LANES, CHUNK_TERMS = 2 * CHUNK_PAIRS };

/* The instructions are assembly, since the file is compiled without the feature. A test build for a
 * CPU that lacks it defines the TL_EMULATED_ macros. */
TL_INLINE vreal v_dot_bf16(vreal sums, vuint a, vuint b) {
#if defined(TL_EMULATED_BF16_DOT)
    TL_EMULATED_BF16_DOT(sums, a, b);
#else
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
    return sums;
}

/* The lanes of `low` and then of `high`, rounded to the nearest bf16. */
TL_INLINE vuint v_round_to_bf16(vreal low, vreal high) {
    vuint pairs;
#if defined(TL_EMULATED_BF16_ROUND)
    TL_EMULATED_BF16_ROUND(pairs, low, high);
#else
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
#endif
    return pairs;
}

static size_t b_offset(const tl_gemm_config *config, tl_gemm_shape shape, size_t column) {
    (void)config;
    return tl_size_product(column * sizeof(uint32_t),
                           tl_size_product(tl_divide_up(shape.k, 2), shape.taps));
}

static size_t packed_bytes(const tl_gemm_config *config, tl_gemm_shape shape) {
    return b_offset(config, shape, tl_round_up(shape.n, NR));
}

/* The index of a bf16 element in a packed B. */
static size_t index_of(size_t k, size_t column, size_t term) {
    return column / NR * NR * tl_round_up(k, 2) + term / 2 * 2 * NR + column % NR * 2 + term % 2;
}

static void pack_b(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                   void *packed) {
    (void)config;
    const size_t padded_k = tl_round_up(shape.k, 2), padded_n = tl_round_up(shape.n, NR);
    for (size_t first = 0; first < padded_n; first += NR) {
        for (size_t term = 0; term < padded_k; term++) {
            uint16_t *to = (uint16_t *)packed + index_of(shape.k, first, term);
            for (size_t column = first; column < first + NR; column++, to += 2) {
                int64_t at = (int64_t)term * b.row_stride + (int64_t)column * b.column_stride;
                *to = term < shape.k && column < shape.n ? ((const uint16_t *)b.data)[at] : 0;
            }
        }
    }
}

static void unpack_b(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                     size_t column, void *row) {
    (void)config;
    for (size_t term = 0; term < shape.k; term++) {
        uint32_t bits = (uint32_t)((const uint16_t *)packed)[index_of(shape.k, column, term)] << 16;
        memcpy((float *)row + term, &bits, sizeof bits);
    }
}

/* A register tile's place in C, its block of terms, and their operands. */
typedef struct tile {
    const tl_gemm_args *args;
    size_t row, column, start, k;
    const uint32_t *a, *b;
    size_t panel_stride; /* in pairs */
    /* The tiles of a panel share the prefetching of the next one. */
    uintptr_t prefetch_at;
    size_t prefetch_step;
} tile;

/* Rounds the block's terms of `rows` rows of A into one tile of chunks, padded with zeros. */
static void round_rows(const tile *at, size_t row, size_t rows, uint32_t *to) {
    for (size_t i = 0; i < rows; i++) {
        const float *from =
            (const float *)tl_row_of_a(at->args, row + i, sizeof(float)) + at->start;
        uint32_t *chunk = to + i * CHUNK_PAIRS;
        size_t left = at->k;
        for (; left >= CHUNK_TERMS; left -= CHUNK_TERMS) {
            v_store(chunk, (vreal)v_round_to_bf16(v_load(from), v_load(from + LANES)));
            from += CHUNK_TERMS;
            chunk += rows * CHUNK_PAIRS;
        }
        if (left != 0) {
            vreal high = left > LANES ? v_load_part(from + LANES, left - LANES) : v_zero();
            v_store(chunk, (vreal)v_round_to_bf16(v_load_up_to(from, left), high));
        }
    }
}

TL_INLINE void sum_tile(const tile *at, size_t rows, size_t vectors, vreal *sums) {
    const uint32_t *a = at->a, *b = at->b;
    const size_t panel_stride = at->panel_stride, prefetch_step = at->prefetch_step;
    uintptr_t prefetch_at = at->prefetch_at;
    EACH_SUM(i, v) {
        sums[i * vectors + v] = v_zero();
    }
    for (size_t left = tl_divide_up(at->k, 2); left != 0;) {
        const size_t count = tl_min_size(left, CHUNK_PAIRS);
        uintptr_t next_chunk = (uintptr_t)(a + rows * CHUNK_PAIRS);
#pragma GCC unroll 1
        for (const uint32_t *end = a + count; a != end; a++, b += NR) {
            vuint right[MAX_PANELS * NR_VECTORS];
            if (vectors == NR_VECTORS) {
                /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may be past the end */
                __builtin_prefetch((const void *)next_chunk);
                next_chunk += rows * sizeof *a;
                tl_prefetch(prefetch_at);
                prefetch_at += prefetch_step;
            }
            EACH(v, vectors) {
                right[v] =
                    (vuint)v_load(b + v / NR_VECTORS * panel_stride + v % NR_VECTORS * LANES);
            }
            EACH(i, rows) {
                uint32_t pair;
                memcpy(&pair, a + i * CHUNK_PAIRS, sizeof pair);
                EACH(v, vectors) {
                    sums[i * vectors + v] =
                        v_dot_bf16(sums[i * vectors + v], (vuint){0} + pair, right[v]);
                }
            }
        }
        a += rows * CHUNK_PAIRS - count;
        left -= count;
    }
}

/* The microkernel. It adds the sums to C, with the epilogue after the last block of terms. */
TL_INLINE void run_tile(const tile *at, size_t rows, size_t panels) {
    const tl_gemm_args *args = at->args;
    const size_t vectors = panels * NR_VECTORS;
    const bool accumulates = args->accumulates || at->start != 0;
    const bool is_last = at->start + at->k == args->k;
    vreal sums[MR * NR_VECTORS];
    if (panels == 1) {
        tl_prefetch_tile(args->c, args->c_row_stride, at->row, rows, at->column, vectors);
        if (is_last && args->epilogue.residual != NULL) {
            tl_prefetch_tile(args->epilogue.residual, args->epilogue.residual_row_stride, at->row,
                             rows, at->column, vectors);
        }
    }
    sum_tile(at, rows, vectors, sums);
    if (args->n - at->column < vectors * LANES) {
        vreal spilled[MR * NR_VECTORS];
        EACH(i, rows * vectors) {
            spilled[i] = sums[i];
        }
        v_store_spilled_tile(args, accumulates, is_last, at->row, rows, at->column, vectors,
                             spilled);
        return;
    }
    float *c = (float *)args->c + (int64_t)at->row * args->c_row_stride + at->column;
    if (accumulates) {
        v_add_tile(sums, rows, vectors, LANES, c, args->c_row_stride);
    }
    if (is_last) {
        v_epilogue_tile(&args->epilogue, sums, rows, vectors, LANES, at->row, at->column);
    }
    v_store_tile(sums, rows, vectors, LANES, c, args->c_row_stride);
}

typedef void tile_fn(const tile *at);

#define TILE(name, rows, panels)       \
    static void name(const tile *at) { \
        run_tile(at, rows, panels);    \
    }

TILE(tile_1, 1, 1)
TILE(tile_2, 2, 1)
TILE(tile_3, 3, 1)
TILE(tile_4, 4, 1)
TILE(tile_5, 5, 1)
TILE(tile_6, 6, 1)
TILE(tile_7, 7, 1)
TILE(tile_8, 8, 1)
TILE(tile_9, 9, 1)
TILE(tile_10, 10, 1)
TILE(tile_11, 11, 1)
TILE(tile_12, 12, 1)
/* Up to three rows take several panels, for more accumulators and more streams from memory. */
TILE(wide_tile_1, 1, MAX_PANELS)
TILE(wide_tile_2, 2, 2)
TILE(wide_tile_3, 3, 2)

/* One block of terms, for the rows from `first` to `end`. */
static void run_block(tile *at, size_t first, size_t end, uint32_t *rounded) {
    static tile_fn *const by_rows[MR] = {tile_1, tile_2, tile_3, tile_4,  tile_5,  tile_6,
                                         tile_7, tile_8, tile_9, tile_10, tile_11, tile_12};
    static tile_fn *const wide_by_rows[TL_GEMV_ROWS] = {wide_tile_1, wide_tile_2, wide_tile_3};
    const tl_gemm_args *args = at->args;
    const size_t m = end - first, tile_count = tl_divide_up(m, MR),
                 height = tl_balanced_block(m, MR);
    const size_t pairs = tl_divide_up(at->k, 2), row_pairs = tl_round_up(pairs, CHUNK_PAIRS);
    const size_t wide_columns = (m == 1 ? MAX_PANELS : 2) * NR;
    for (size_t row = first; row < end; row += height) {
        round_rows(at, row, tl_min_size(height, end - row), rounded + (row - first) * row_pairs);
    }
    const uint32_t *b = (const uint32_t *)args->b + at->start / 2 * NR;
    at->prefetch_step = tl_divide_up(NR * sizeof *b, tile_count);
    for (at->column = 0; at->column < args->n;) {
        const bool wide =
            m <= TL_GEMV_ROWS && tl_round_up(args->n - at->column, NR) >= wide_columns;
        at->b = b + at->column / NR * at->panel_stride;
        at->prefetch_at = at->column + NR < args->n ? (uintptr_t)(at->b + at->panel_stride)
                                                    : (uintptr_t)(b + pairs * NR);
        for (at->row = first; at->row < end; at->row += height) {
            at->a = rounded + (at->row - first) * row_pairs;
            (wide ? wide_by_rows : by_rows)[tl_min_size(height, end - at->row) - 1](at);
            at->prefetch_at += pairs * at->prefetch_step;
        }
        at->column += wide ? wide_columns : NR;
    }
}

static void multiply(const tl_gemm_args *args) {
    _Alignas(vuint) uint32_t few_rows[TL_GEMV_ROWS * KC / 2];
    uint32_t *rounded = args->m <= TL_GEMV_ROWS ? few_rows : args->scratch;
    const size_t block_k = tl_round_up(tl_balanced_block(args->k, KC), CHUNK_TERMS);
    tile at = {.args = args, .panel_stride = tl_divide_up(args->k, 2) * NR};
    for (size_t first = 0; first < args->m; first += MC) {
        at.start = 0;
        do {
            at.k = tl_min_size(block_k, args->k - at.start);
            run_block(&at, first, tl_min_size(first + MC, args->m), rounded);
            at.start += at.k;
        } while (at.start < args->k);
    }
    tl_activate(&args->epilogue, args->m, args->n, args->c, args->c_row_stride, sizeof(float));
}

TL_DEFINE_BY_ISA(tl_bf16_dot_gemm) = {
    .id = TL_GEMM_BF16_DOT,
    .name = "GEMM by AVX-512 BF16",
    .isa = TL_TARGET_ISA,
    .features = TL_FEATURE_AVX512_BF16,
    .weights = TL_WEIGHTS_BF16_DOT,
    .dtype = TL_F32,
    .b_dtype = TL_BF16,
    .mr = MR,
    .nr = NR,
    .kr = 2,
    .mc = MC,
    .nc = NC,
    .kc = KC,
    .scratch_bytes = MC * KC * sizeof(uint16_t),
    .packed_bytes = packed_bytes,
    .b_offset = b_offset,
    .pack_b = pack_b,
    .unpack_b = unpack_b,
    .multiply = multiply,
};

#else

TL_DEFINE_BY_ISA(tl_bf16_dot_gemm) = {0};

#endif
