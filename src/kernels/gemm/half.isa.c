/* GEMM on f16 and bf16 weights, in the panels of the default kernel. With few rows the time goes
 * into reading B, so microkernels widen it in registers. With many, a block of a panel is widened
 * once into scratch, for the default kernel. */
#include "kernels/gemm/half.h"

#include "kernels/gemm/epilogue_simd.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/pack.h"
#include "kernels/gemm/tile_size.h"
#include "kernels/simd/widen.h"

enum { MAX_PANELS = 4, MAX_SUMS = TL_MR * NR_VECTORS };

/* Where shifts and masks do the widening, a row of a panel interleaves its two vectors, so that
 * each 32-bit lane has a column of the first in its low half and one of the second above that. */
TL_INLINE bool interleaves(tl_dtype dtype) {
    return dtype == TL_BF16 || TL_TARGET_ISA == TL_ISA_PORTABLE;
}

/* Where a panel's column `j` is in each of its rows. */
TL_INLINE size_t place_of(bool interleaved, size_t j) {
    return interleaved ? j % LANES * NR_VECTORS + j / LANES : j;
}

/* `count` elements of f16 or bf16 for each of a panel's columns, `step` apart. */
static void pack_terms(bool interleaved, size_t columns, size_t count, const uint16_t *from,
                       int64_t column_stride, int64_t step, uint16_t *to) {
    if (columns < NR) {
        memset(to, 0, count * NR * sizeof *to);
    }
    for (size_t j = 0; j < columns; j++) {
        const uint16_t *column = from + (int64_t)j * column_stride;
        size_t place = place_of(interleaved, j);
        for (size_t term = 0; term < count; term++) {
            to[term * NR + place] = column[(int64_t)term * step];
        }
    }
}

static void pack_b(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                   void *packed) {
    enum { TERMS = 2 * TL_CACHE_LINE / sizeof(uint16_t) }; /* at a time, to stay in L1 */
    const size_t k = shape.k * shape.taps;
    for (size_t column = 0; column < shape.n; column += NR) {
        for (size_t term = 0; term < k; term += TERMS) {
            int64_t offset = (int64_t)column * b.column_stride + (int64_t)term * b.row_stride;
            pack_terms(interleaves(config->b_dtype), tl_min_size(shape.n - column, NR),
                       tl_min_size(k - term, TERMS), (const uint16_t *)b.data + offset,
                       b.column_stride, b.row_stride, (uint16_t *)packed + column * k + term * NR);
        }
    }
}

/* Vector `v` of one row of a panel. */
TL_INLINE vreal widen(tl_dtype dtype, const uint16_t *row, size_t v) {
    if (dtype == TL_BF16) {
        vuint pairs = (vuint)v_load(row);
        return (vreal)(v == 0 ? pairs << 16 : pairs & 0xFFFF0000);
    }
    return interleaves(dtype) ? v_widen_high_f16((vuint)v_load(row) << (v == 0 ? 16 : 0))
                              : v_load_f16(row + v * LANES);
}

static void unpack_b(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                     size_t column, void *row) {
    const uint16_t *panel = (const uint16_t *)packed + column / NR * NR * shape.k;
    const tl_dtype dtype = config->b_dtype;
    const uint16_t *first = panel + place_of(interleaves(dtype), column % NR);
    for (size_t term = 0; term < shape.k; term += LANES) {
        const size_t left = shape.k - term;
        v_store_up_to((float *)row + term, v_gather_halves(dtype, first + term * NR, NR, left),
                      left);
    }
}

/* The terms in each block of a sum, as the default kernel cuts it. */
static size_t block_terms(const tl_gemm_args *args) {
    return tl_balanced_block(args->k, args->kc != 0 ? args->kc : TL_PACKED_KC);
}

/* A register tile's place in C, and the block of terms that it sums. */
typedef struct tile {
    const tl_gemm_args *args;
    size_t row, column, start, k;
    size_t spacing; /* in columns, from each of its panels to the next */
} tile;

static const uint16_t *b_at(const tl_gemm_args *args, size_t column, size_t start) {
    return (const uint16_t *)args->b + column * args->k + start * NR;
}

/* Prefetches as much of B as one term reads. A tile of one panel fetches the next panel into L2. A
 * wider one has a stream for each panel, which it fetches a short way ahead into L1, in turn. */
TL_INLINE void prefetch_b(const uint16_t *b, size_t panels, size_t panel_stride, size_t term,
                          size_t k) {
    enum { TERM_BYTES = NR * sizeof(uint16_t), BYTES_AHEAD = 1024 };
    if (panels == 1) {
        tl_prefetch((uintptr_t)b + k * TERM_BYTES);
        return;
    }
    const size_t lines = (panels * TERM_BYTES + TL_CACHE_LINE - 1) / TL_CACHE_LINE;
    EACH(line, lines) {
        const size_t panel = term % (panels / lines) * lines + line;
        tl_prefetch_into_l1((uintptr_t)(b + panel * panel_stride) + BYTES_AHEAD);
    }
}

/* The microkernel. */
TL_INLINE void run_tile(const tile *at, tl_dtype dtype, size_t rows, size_t panels) {
    const size_t vectors = panels * NR_VECTORS, k = at->args->k, panel_stride = k * at->spacing;
    const uint16_t *b = b_at(at->args, at->column, at->start);
    const float *a[TL_MR];
    vreal sums[MAX_SUMS], spilled[MAX_SUMS];
    EACH(i, rows) {
        a[i] = tl_row_of_a(at->args, at->row + i, sizeof(float));
    }
    EACH_SUM(i, v) {
        sums[i * vectors + v] = v_zero();
    }
#pragma GCC unroll 1
    for (size_t term = at->start, end = at->start + at->k; term < end; term++, b += NR) {
        prefetch_b(b, panels, panel_stride, term, k);
        /* The operands of the tile's shorter side stay in registers. */
        vreal left[TL_MR], right[MAX_PANELS * NR_VECTORS];
        EACH(outer, (rows < vectors ? vectors : rows)) {
            EACH(inner, (rows < vectors ? rows : vectors)) {
                size_t i = rows < vectors ? inner : outer, v = rows < vectors ? outer : inner;
                if (i == 0) {
                    right[v] = widen(dtype, b + v / NR_VECTORS * panel_stride, v % NR_VECTORS);
                }
                if (v == 0) {
                    left[i] = v_splat(a[i][term]);
                }
                sums[i * vectors + v] = v_fma(left[i], right[v], sums[i * vectors + v]);
            }
        }
    }
    EACH_SUM(i, v) {
        spilled[(v / NR_VECTORS * rows + i) * NR_VECTORS + v % NR_VECTORS] = sums[i * vectors + v];
    }
#pragma GCC unroll 1
    for (size_t panel = 0; panel < panels; panel++) {
        v_store_spilled_tile(at->args, at->args->accumulates || at->start != 0,
                             at->start + at->k == k, at->row, rows,
                             at->column + panel * at->spacing, NR_VECTORS,
                             spilled + panel * rows * NR_VECTORS);
    }
}

typedef void tile_fn(const tile *at, tl_dtype dtype);

#define TILE(name, rows, panels)                       \
    static void name(const tile *at, tl_dtype dtype) { \
        if (dtype == TL_BF16) {                        \
            run_tile(at, TL_BF16, rows, panels);       \
        } else {                                       \
            run_tile(at, TL_F16, rows, panels);        \
        }                                              \
    }

TILE(tile_1, 1, 1)
TILE(tile_2, 2, 1)
TILE(tile_3, 3, 1)
TILE(tile_4, 4, 1)
TILE(tile_5, 5, 1)
TILE(tile_6, 6, 1)
/* Up to three rows take several panels, for enough accumulators to hide the FMA latency. Those are
 * far apart, as a core reaches the memory's bandwidth only on several long sequential streams. */
TILE(wide_tile_1, 1, MAX_PANELS)
TILE(wide_tile_2, 2, 2)
TILE(wide_tile_3, 3, 2)

static void widen_in_registers(const tl_gemm_args *args, tl_dtype dtype) {
    static tile_fn *const by_rows[TL_MR] = {tile_1, tile_2, tile_3, tile_4, tile_5, tile_6};
    static tile_fn *const wide_by_rows[TL_GEMV_ROWS] = {wide_tile_1, wide_tile_2, wide_tile_3};
    const size_t block_k = block_terms(args), block_m = tl_balanced_block(args->m, TL_MR);
    const size_t streams = args->m == 1 ? MAX_PANELS : 2;
    const size_t wide_tiles = args->m <= TL_GEMV_ROWS ? tl_divide_up(args->n, NR) / streams : 0;
    tile at = {.args = args, .spacing = wide_tiles * NR};
    while (at.column < args->n) {
        const bool wide = at.column < at.spacing;
        at.start = 0;
        do {
            at.k = tl_min_size(block_k, args->k - at.start);
            for (at.row = 0; at.row < args->m; at.row += block_m) {
                size_t rows = tl_min_size(block_m, args->m - at.row);
                (wide ? wide_by_rows : by_rows)[rows - 1](&at, dtype);
            }
            at.start += at.k;
        } while (at.start < args->k);
        at.column = at.column + NR == at.spacing ? streams * at.spacing : at.column + NR;
    }
}

TL_INLINE void widen_terms(tl_dtype dtype, size_t count, const uint16_t *from, float *to) {
#pragma GCC unroll 4
    for (size_t term = 0; term < count; term++) {
        EACH(v, NR_VECTORS) {
            v_store(to + term * NR + v * LANES, widen(dtype, from + term * NR, v));
        }
    }
}

/* Runs the default kernel on `k` terms from `start`, of `n` columns from `column`. */
static void run_widened(const tl_gemm_args *args, tl_dtype dtype, size_t column, size_t n,
                        size_t start, size_t k, const void *next_b) {
    for (size_t j = 0; j < n; j += NR) {
        float *to = (float *)args->scratch + j * k;
        if (dtype == TL_BF16) {
            widen_terms(TL_BF16, k, b_at(args, column + j, start), to);
        } else {
            widen_terms(TL_F16, k, b_at(args, column + j, start), to);
        }
    }
    tl_gemm_args part = *args;
    part.n = n;
    part.k = k;
    if (args->indirection != NULL) {
        part.indirection_offset += start;
    } else {
        part.a = (const float *)args->a + start;
    }
    part.b = args->scratch;
    part.next_b = next_b;
    part.c = (float *)args->c + column;
    part.accumulates = args->accumulates || start != 0;
    part.epilogue = start + k == args->k ? tl_epilogue_at(args->epilogue, 0, column, sizeof(float))
                                         : (tl_epilogue){0};
    part.epilogue.activate = NULL;
    tl_default_gemm_for(TL_TARGET_ISA, TL_F32)->multiply(&part);
}

/* The loops are in the default kernel's order: while A stays in L2, each panel is finished before
 * the next, and otherwise each block of terms. Short panels share the scratch. */
static void widen_first(const tl_gemm_args *args, tl_dtype dtype) {
    const size_t block_k = block_terms(args), block_n = TL_PACKED_KC / block_k * NR;
    const size_t across = args->m * args->k * sizeof(float) <= TL_L2_BUDGET ? block_n : args->n;
    for (size_t first = 0; first < args->n; first += across) {
        const size_t end = tl_min_size(first + across, args->n);
        for (size_t start = 0; start < args->k; start += block_k) {
            const size_t k = tl_min_size(block_k, args->k - start);
            const uint16_t *after = start + k < args->k ? b_at(args, first, start + k)
                                                        : b_at(args, tl_round_up(end, NR), 0);
            for (size_t column = first; column < end; column += block_n) {
                const size_t n = tl_min_size(block_n, end - column);
                run_widened(args, dtype, column, n, start, k,
                            column + n < end ? b_at(args, column + n, start) : after);
            }
        }
    }
}

/* Whether the default kernel's quicker tiles repay a separate pass that widens B. With short sums
 * they soon do, as the tiles here are slow to store. */
static bool should_widen_first(const tl_gemm_args *args) {
    enum { MAX_ROWS_IN_REGISTERS = 4 * TL_MR };
    return args->k != 0 && args->m > (args->k <= TL_SHORT_K ? TL_MR : MAX_ROWS_IN_REGISTERS);
}

static void multiply(const tl_gemm_args *args, tl_dtype dtype) {
    if (args->m == 0) {
        return;
    }
    (should_widen_first(args) ? widen_first : widen_in_registers)(args, dtype);
    tl_activate(&args->epilogue, args->m, args->n, args->c, args->c_row_stride, sizeof(float));
}

static void multiply_f16(const tl_gemm_args *args) {
    multiply(args, TL_F16);
}

static void multiply_bf16(const tl_gemm_args *args) {
    multiply(args, TL_BF16);
}

#define CONFIG(kind, text, kernel)                                                                \
    {                                                                                             \
        .id = TL_GEMM_##kind, .name = (text), .isa = TL_TARGET_ISA, .weights = TL_WEIGHTS_##kind, \
        .dtype = TL_F32, .b_dtype = TL_##kind, .mr = TL_MR, .nr = NR, .kr = 1, .mc = TL_MC,       \
        .kc = TL_KC, .scratch_bytes = TL_PACKED_KC * NR * sizeof(float),                          \
        .packed_bytes = tl_panel_packed_bytes, .b_offset = tl_panel_b_offset, .pack_b = pack_b,   \
        .unpack_b = unpack_b, .multiply = (kernel)                                                \
    }

TL_DEFINE_BY_ISA(tl_half_gemms) = {CONFIG(F16, "GEMM on f16 weights", multiply_f16),
                                   CONFIG(BF16, "GEMM on bf16 weights", multiply_bf16)};
