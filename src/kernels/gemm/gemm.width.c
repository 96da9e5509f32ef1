/* The default GEMM kernel: the loops around the microkernel, and the choice of its tile shape.
 *
 * A tile is most often up to six rows of one panel of B, or of two. Three rows or fewer take more
 * panels, because eight independent accumulators are needed to hide the FMA latency. */
#include "kernels/gemm/gemm.h"

#include "kernels/gemm/microkernel.h"
#include "kernels/gemm/pack.h"

#define ASM_TILES (TL_TARGET_ISA == TL_ISA_AVX2)
#if ASM_TILES
#include "kernels/gemm/microkernel_avx2.h"
#endif

/* A smaller C is likely to be in the cache. */
enum { MIN_ROWS_TO_PREFETCH_C = 64 };

typedef void tiles_fn(k_block *block, size_t row, size_t count);

#define TILES(name, rows, vectors)                               \
    static void name(k_block *block, size_t row, size_t count) { \
        tiles(block, row, count, rows, vectors);                 \
    }

TILES(tiles_1x1, 1, 1)
TILES(tiles_2x1, 2, 1)
TILES(tiles_3x1, 3, 1)
TILES(tiles_4x1, 4, 1)
TILES(tiles_5x1, 5, 1)
TILES(tiles_6x1, 6, 1)
TILES(tiles_1x2, 1, 2)
TILES(tiles_2x2, 2, 2)
TILES(tiles_3x2, 3, 2)
TILES(tiles_4x2, 4, 2)
TILES(tiles_5x2, 5, 2)
TILES(tiles_6x2, 6, 2)
TILES(tiles_1x4, 1, 4)
TILES(tiles_2x4, 2, 4)
TILES(tiles_3x4, 3, 4)
TILES(tiles_1x8, 1, 8)
#if WIDE_TILES
TILES(tiles_7x1, 7, 1)
TILES(tiles_8x1, 8, 1)
TILES(tiles_7x2, 7, 2)
TILES(tiles_8x2, 8, 2)
TILES(tiles_1x3, 1, 3)
TILES(tiles_2x3, 2, 3)
TILES(tiles_3x3, 3, 3)
TILES(tiles_4x3, 4, 3)
TILES(tiles_5x3, 5, 3)
TILES(tiles_6x3, 6, 3)
TILES(tiles_7x3, 7, 3)
TILES(tiles_8x3, 8, 3)
TILES(tiles_4x4, 4, 4)
TILES(tiles_5x4, 5, 4)
TILES(tiles_6x4, 6, 4)
#endif

#if ASM_TILES
#define ASM(name, rows, vectors, whole)                          \
    static void name(k_block *block, size_t row, size_t count) { \
        asm_tiles(block, row, count, rows, vectors, whole);      \
    }

ASM(edge_4, 4, 2, false)
ASM(edge_5, 5, 2, false)
ASM(edge_6, 6, 2, false)
ASM(wide_3, 3, 3, false)
ASM(wide_4, 4, 3, false)
ASM(whole_4, 4, 2, true)
ASM(whole_5, 5, 2, true)
ASM(whole_6, 6, 2, true)

static tiles_fn *const asm_tiles_by_wholeness[2][MAX_ROWS] = {
    {tiles_1x2, tiles_2x2, tiles_3x2, edge_4, edge_5, edge_6},
    {tiles_1x2, tiles_2x2, tiles_3x2, whole_4, whole_5, whole_6}};
#endif

static tiles_fn *const by_vectors[MAX_VECTORS + 1][MAX_ROWS] = {
#if WIDE_TILES
    [1] = {tiles_1x1, tiles_2x1, tiles_3x1, tiles_4x1, tiles_5x1, tiles_6x1, tiles_7x1, tiles_8x1},
    [2] = {tiles_1x2, tiles_2x2, tiles_3x2, tiles_4x2, tiles_5x2, tiles_6x2, tiles_7x2, tiles_8x2},
    [3] = {tiles_1x3, tiles_2x3, tiles_3x3, tiles_4x3, tiles_5x3, tiles_6x3, tiles_7x3, tiles_8x3},
    [4] = {tiles_1x4, tiles_2x4, tiles_3x4, tiles_4x4, tiles_5x4, tiles_6x4},
#else
    [1] = {tiles_1x1, tiles_2x1, tiles_3x1, tiles_4x1, tiles_5x1, tiles_6x1},
    [2] = {tiles_1x2, tiles_2x2, tiles_3x2, tiles_4x2, tiles_5x2, tiles_6x2},
#if ASM_TILES
    [3] = {NULL, NULL, wide_3, wide_4},
#endif
    [4] = {tiles_1x4, tiles_2x4, tiles_3x4},
#endif
    [8] = {tiles_1x8}};

/* The rows are divided evenly among the tiles, so that the last is not too short to be fast. */
static void run_rows(k_block *block, size_t row, size_t m, size_t vectors) {
    /* Tiles of more than TL_MR rows pay only if they are narrow, or if one covers all the rows. */
    bool tall = vectors == 1 || (vectors < 4 && m <= MAX_ROWS);
    size_t tile_count = ASM_TILES && vectors == 3 ? tl_divide_up(m, 4)
                        : tall                    ? tl_divide_up(m, MAX_ROWS)
                                                  : tl_divide_up(m, TL_MR);
    size_t rows = tile_count <= 1 ? m : tl_divide_up(m, tile_count);
    size_t shorter = tile_count * rows - m;
    tiles_fn *const *by_rows = by_vectors[vectors];
#if ASM_TILES
    if (vectors == NR_VECTORS && block->uses_asm) {
        by_rows = asm_tiles_by_wholeness[block->column_end <= block->args->n];
    }
#endif
    by_rows[rows - 1](block, row, tile_count - shorter);
    if (shorter != 0) {
        by_rows[rows - 2](block, row + (tile_count - shorter) * rows, shorter);
    }
}

static void run_all_rows(k_block *block, size_t vectors) {
    run_rows(block, 0, block->args->m, vectors);
}

#if ASM_TILES
/* Runs one panel of a row-major B. The first tile packs it, and the others use the assembly
 * microkernel on the copy. Two of those prefetch a quarter of the rows of the next four panels,
 * which start at `next`. */
static __attribute__((noinline)) void run_packing_panel(const k_block *block, uintptr_t next) {
    packing_tile(block, block->args->scratch);
    k_block rest = *block;
    rest.b = block->args->scratch;
    rest.b_row_stride = (int64_t)NR;
    rest.uses_asm = true;
    rest.iteration_prefetch_step = block->b_row_stride * (int64_t)sizeof(real);
    rest.prefetch_at =
        next + block->column / NR % 4 * (block->k / 4) * (uintptr_t)rest.iteration_prefetch_step;
    size_t left = block->args->m - TL_MR, count = tl_divide_up(left, TL_MR);
    size_t prefetching = tl_min_size(left, 2 * tl_divide_up(left, count));
    for (size_t row = TL_MR; row < block->args->m;
         row += prefetching, prefetching = block->args->m - row) {
        run_rows(&rest, row, prefetching, NR_VECTORS);
        rest.iteration_prefetch_step = 0;
    }
}
#endif

/* The last, partial panel of a row-major B is copied, because the microkernel loads whole
 * vectors. */
static __attribute__((noinline)) void run_unpacked_edge(k_block *block, size_t vectors) {
    _Static_assert(TL_FAST_MASKED_ACCESS || TL_KC * NR * sizeof(real) <= TL_GEMM_SCRATCH_BYTES,
                   "the copy fits");
    vreal short_copy[TL_SHORT_K * NR_VECTORS];
    vreal *copy = block->k <= TL_SHORT_K ? short_copy : block->args->scratch;
    size_t columns = block->args->n - block->column;
    for (size_t term = 0; term < block->k; term++) {
        const real *row = block->b + (int64_t)term * block->b_row_stride;
        copy[2 * term] = v_load_up_to(row, columns);
        copy[2 * term + 1] = columns > LANES ? v_load_part(row + LANES, columns - LANES) : v_zero();
    }
    block->b = (const real *)copy;
    block->b_row_stride = (int64_t)NR;
    run_all_rows(block, vectors);
    block->b = NULL;
    block->b_row_stride = block->args->b_row_stride;
}

/* The width in vectors of the next tile, when `columns` are left. */
static size_t tile_vectors(const k_block *block, size_t columns) {
    const tl_gemm_args *args = block->args;
    size_t left = tl_divide_up(columns, LANES);
    size_t loadable = TL_FAST_MASKED_ACCESS ? left : columns / LANES;
    if (args->m == 1 && loadable >= MAX_VECTORS) {
        return MAX_VECTORS;
    }
    if ((WIDE_TILES && (left == 3 || left == 5)) || (ASM_TILES && block->uses_asm && left == 3)) {
        return left == 3 ? 3 : 2; /* a last tile of one vector would be slow */
    }
    if (WIDE_TILES && !args->b_is_packed && left > 4 && args->m > TL_MR && args->m <= MAX_ROWS) {
        return 3; /* so that `b` is read once */
    }
    /* One panel of a packed B stays in L1, and two do not. But a tall, strided A takes a cache line
     * for each term of a tile, and is better read half as often. */
    enum { MIN_STRIDED_ROWS = 96 };
    bool a_is_costly =
        args->indirection == NULL && args->a_column_stride != 1 && args->m >= MIN_STRIDED_ROWS;
    bool wide = args->m <= TL_GEMV_ROWS || (WIDE_TILES && (!args->b_is_packed || a_is_costly));
    return wide && loadable >= 4 ? 4 : tl_min_size(left, NR_VECTORS);
}

/* Runs one block of terms for the columns from `column` to `end`. `after` is the part of B to
 * prefetch during the last of them. */
static void run_columns(k_block *block, size_t column, size_t end, uintptr_t after) {
    const tl_gemm_args *args = block->args;
    const real *b = (const real *)args->b +
                    (int64_t)(block->tap * args->k + block->start) * block->b_row_stride;
    /* If one tile has all the rows, or this block of B fits in a cache, write C in row order. */
    size_t terms = block->taps * block->k;
    size_t cache = args->b_is_packed && terms <= TL_SHORT_K ? TL_L2_BUDGET : TL_L1_BUDGET;
    bool row_order = args->m <= TL_MR || terms * args->n * sizeof(real) <= cache;
    for (; column < end; column = block->column_end) {
        size_t vectors = tile_vectors(block, end - column), width = vectors * LANES;
        bool copies = !uses_masked_loads(vectors) && !args->b_is_packed && end - column < width;
        block->column = column;
        block->column_end = column + width;
        while (row_order && block->column_end + (TL_FAST_MASKED_ACCESS ? 1 : width) <= end &&
               tile_vectors(block, end - block->column_end) == vectors) {
            block->column_end += width;
        }
        block->b = b + offset_of(block, column);
        block->prefetch_at =
            column + width < end ? (uintptr_t)(b + offset_of(block, column + width)) : after;
        block->prefetch_at +=
            args->b_is_packed ? 0 : TL_CACHE_LINE - 1; /* skip a cache line that these columns
                                                          partly share, as it is loaded anyway */
#if ASM_TILES
        if (args->packs_b && args->m >= 2 * TL_MR && !row_order && end - column >= NR) {
            size_t next = tl_round_up(column + 1, 4 * NR);
            run_packing_panel(block,
                              (next < end ? (uintptr_t)(b + next) : after) + TL_CACHE_LINE - 1);
            continue;
        }
#endif
        (copies ? run_unpacked_edge : run_all_rows)(block, vectors);
    }
}

static size_t max_kc(const tl_gemm_args *args) {
    return args->kc != 0 ? args->kc : args->b_is_packed ? TL_PACKED_KC : TL_KC;
}

/* Runs every block of terms for a range of columns. A block is several whole taps, or part of
 * one. */
static void run_k_blocks(k_block *block, size_t column, size_t end) {
    const tl_gemm_args *args = block->args;
    size_t taps = args->indirection != NULL ? args->taps : 1;
    size_t limit = max_kc(args);
    size_t block_k = tl_balanced_block(args->k, limit);
    size_t block_taps = taps == 1 ? 1 : limit / tl_max_size(args->k, 1) + (args->k > limit);
    uintptr_t first =
        (uintptr_t)((const real *)args->b + (int64_t)(column / NR) * block->panel_stride);
    block->tap = 0;
    block->start = 0;
    block->accumulates = args->accumulates;
    do {
        block->taps = tl_min_size(block_taps, taps - block->tap);
        block->k = tl_min_size(block_k, args->k - block->start);
        bool ends_tap = block->start + block->k == args->k;
        size_t next_tap = ends_tap ? block->tap + block->taps : block->tap;
        size_t next_start = ends_tap ? 0 : block->start + block->k;
        block->is_last = next_tap == taps;
        block->prefetches_residual = block->is_last && args->epilogue.residual != NULL;
        int64_t next = block->is_last
                           ? (int64_t)tl_divide_up(end - column, NR) * block->panel_stride
                           : (int64_t)(next_tap * args->k + next_start) * block->b_row_stride;
        bool is_end_of_b = args->next_b != NULL && block->is_last && end == args->n;
        run_columns(block, column, end,
                    is_end_of_b ? (uintptr_t)args->next_b : first + (uintptr_t)next * sizeof(real));
        block->tap = next_tap;
        block->start = next_start;
        block->accumulates = true;
    } while (!block->is_last);
}

static void multiply(const tl_gemm_args *args) {
    if (args->m == 0) {
        return;
    }
    size_t terms = args->indirection != NULL ? args->taps * args->k : args->k;
    k_block block = {.args = args, .b_row_stride = args->b_row_stride, .panel_stride = (int64_t)NR};
    block.prefetch_step = args->b_row_stride * (int64_t)sizeof(real);
    block.prefetches_c = args->m >= MIN_ROWS_TO_PREFETCH_C && args->c_row_stride > (int64_t)NR &&
                         (args->b_is_packed || terms > TL_SHORT_K);
    block.prefetch_row = terms <= TL_SHORT_K ? TL_MR : 0;
    if (args->b_is_packed) {
        block.b_row_stride = (int64_t)NR;
        block.panel_stride = (int64_t)(terms * NR);
        block.prefetch_step = (int64_t)tl_divide_up(
            NR * sizeof(real), args->m <= MAX_ROWS ? 1 : tl_divide_up(args->m, TL_MR));
    }
#if ASM_TILES
    block.uses_asm = suits_asm_tiles(&block);
    block.iteration_prefetch_step = block.prefetch_step * UNROLL_K;
#endif
    /* While A stays in L2, finish each panel before the next, so that B is read sequentially. */
    bool panel_order =
        args->b_is_packed && terms > max_kc(args) && args->m * terms * sizeof(real) <= TL_L2_BUDGET;
    for (size_t column = 0, end = 0; column < args->n; column = end) {
        end = panel_order
                  ? tl_min_size(column + tile_vectors(&block, args->n - column) * LANES, args->n)
                  : args->n;
        run_k_blocks(&block, column, end);
    }
    tl_activate(&args->epilogue, args->m, args->n, args->c, args->c_row_stride, sizeof(real));
}

TL_DEFINE_BY_WIDTH(tl_default_gemm) = {
    .id = TL_WIDTH == 64 ? TL_GEMM_F64 : TL_GEMM_F32,
    .name = "GEMM",
    .isa = TL_TARGET_ISA,
    .weights = TL_WIDTH == 64 ? TL_WEIGHTS_F64 : TL_WEIGHTS_F32,
    .dtype = TL_WIDTH == 64 ? TL_F64 : TL_F32,
    .b_dtype = TL_WIDTH == 64 ? TL_F64 : TL_F32,
    .mr = TL_MR,
    .nr = NR,
    .kr = 1,
    .mc = TL_MC,
    .kc = TL_KC,
    /* The assembly tiles need a packed B, so packing pays sooner where there are those. */
    .matmul = {.blocks_per_thread = 1,
               .unpacked_rows = ASM_TILES    ? TL_UNPACKED_ROWS
                                : WIDE_TILES ? 96
                                             : 256,
               .unpacked_rows_strided = TL_UNPACKED_ROWS_STRIDED,
               .unpacked_rows_cached = ASM_TILES ? TL_UNPACKED_ROWS_CACHED : SIZE_MAX,
               /* Narrower panels lose the lines that they prefetch before they use them. */
               .suffers_from_aliasing = NR * sizeof(real) < 2 * TL_CACHE_LINE,
               .cached_a_bytes = WIDE_TILES ? 512 << 10 : 0,
               .packs_in_kernel = ASM_TILES},
    .packed_bytes = tl_panel_packed_bytes,
    .b_offset = tl_panel_b_offset,
    .pack_b = tl_panel_pack_b,
    .unpack_b = tl_panel_unpack_b,
    .multiply = multiply,
};
