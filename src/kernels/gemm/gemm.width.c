/* The matrix product on a left side that is read where it lies, with a fused epilogue: the choice
 * of tiles, and their order.
 *
 * A tile is most often up to six rows of one panel, or of two. A product of three rows or fewer
 * takes more, because eight independent sums are needed to keep the multipliers busy. */
#include "kernels/gemm/microkernel.h"

#define ASM_TILES (TL_TARGET_ISA == TL_ISA_AVX2)
#if ASM_TILES
#include "kernels/gemm/microkernel_avx2.h"
#endif

/* Each block costs a tile a pause and a pass over its results, so packed weights have the longest
 * whose panel is in the first-level cache. */
enum { PACKED_BLOCK = ASM_TILES ? 384 : TL_KC };

typedef void tiles_fn(block *s, size_t row, size_t count);

#define TILES(name, rows, vectors)                         \
    static void name(block *s, size_t row, size_t count) { \
        tiles(s, row, count, rows, vectors);               \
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
#define ASM(name, rows, vectors, whole)                    \
    static void name(block *s, size_t row, size_t count) { \
        asm_tiles(s, row, count, rows, vectors, whole);    \
    }

ASM(ragged_4, 4, 2, false)
ASM(ragged_5, 5, 2, false)
ASM(ragged_6, 6, 2, false)
ASM(wide_3, 3, 3, false)
ASM(wide_4, 4, 3, false)
ASM(whole_4, 4, 2, true)
ASM(whole_5, 5, 2, true)
ASM(whole_6, 6, 2, true)

static tiles_fn *const asm_tiles_by_wholeness[2][MOST_ROWS] = {
    {tiles_1x2, tiles_2x2, tiles_3x2, ragged_4, ragged_5, ragged_6},
    {tiles_1x2, tiles_2x2, tiles_3x2, whole_4, whole_5, whole_6}};
#endif

static tiles_fn *const by_vectors[MOST_VECTORS + 1][MOST_ROWS] = {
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

/* The rows are shared evenly among the tiles, so that none has too few to be fast. */
static void some_rows(block *s, size_t row, size_t m, size_t vectors) {
    /* Taller tiles pay only if they are narrow, or if one then does all the rows. */
    bool tall = vectors == 1 || (vectors < 4 && m <= MOST_ROWS);
    size_t tile_count = ASM_TILES && vectors == 3 ? tl_divide_up(m, 4)
                        : tall                    ? tl_divide_up(m, MOST_ROWS)
                                                  : tl_divide_up(m, TL_MR);
    size_t rows = tile_count <= 1 ? m : tl_divide_up(m, tile_count);
    size_t shorter = tile_count * rows - m;
    tiles_fn *const *by_rows = by_vectors[vectors];
#if ASM_TILES
    if (vectors == NR_VECTORS && s->uses_asm) {
        by_rows = asm_tiles_by_wholeness[s->column_end <= s->p->n];
    }
#endif
    by_rows[rows - 1](s, row, tile_count - shorter);
    if (shorter != 0) {
        by_rows[rows - 2](s, row + (tile_count - shorter) * rows, shorter);
    }
}

static void all_rows(block *s, size_t vectors) {
    some_rows(s, 0, s->p->m, vectors);
}

#if ASM_TILES
/* The first tile packs a plain panel, and the others are lean. Two of those fetch a quarter of the
 * rows of the next four panels, which start at `next`. */
static __attribute__((noinline)) void packing_panel(const block *s, uintptr_t next) {
    packing_tile(s, s->p->spare);
    block rest = *s;
    rest.b = s->p->spare;
    rest.b_row_stride = (int64_t)NR;
    rest.uses_asm = true;
    rest.turn_step = s->b_row_stride * (int64_t)sizeof(real);
    rest.ahead = next + s->column / NR % 4 * (s->k / 4) * (uintptr_t)rest.turn_step;
    size_t left = s->p->m - TL_MR, count = tl_divide_up(left, TL_MR);
    size_t fetching = tl_min_size(left, 2 * tl_divide_up(left, count));
    for (size_t row = TL_MR; row < s->p->m; row += fetching, fetching = s->p->m - row) {
        some_rows(&rest, row, fetching, NR_VECTORS);
        rest.turn_step = 0;
    }
}
#endif

/* The last panel of a plain matrix is copied, because a tile loads whole vectors. */
static __attribute__((noinline)) void ragged_plain_panel(block *s, size_t vectors) {
    _Static_assert(TL_FAST_MASKED_ACCESS || TL_KC * NR * sizeof(real) <= TL_SPARE_BYTES,
                   "the copy fits");
    vreal short_copy[TL_SHORT_K * NR_VECTORS];
    vreal *copy = s->k <= TL_SHORT_K ? short_copy : s->p->spare;
    size_t columns = s->p->n - s->column;
    for (size_t term = 0; term < s->k; term++) {
        const real *row = s->b + (int64_t)term * s->b_row_stride;
        copy[2 * term] = v_load_up_to(row, columns);
        copy[2 * term + 1] = columns > LANES ? v_load_part(row + LANES, columns - LANES) : v_zero();
    }
    s->b = (const real *)copy;
    s->b_row_stride = (int64_t)NR;
    all_rows(s, vectors);
    s->b = NULL;
    s->b_row_stride = s->p->b_row_stride;
}

/* The vectors of the next tile, when so many columns are left. */
static size_t tile_vectors(const block *s, size_t columns) {
    const tl_gemm_args *p = s->p;
    size_t left = tl_divide_up(columns, LANES);
    size_t loadable = TL_FAST_MASKED_ACCESS ? left : columns / LANES;
    if (p->m == 1 && loadable >= MOST_VECTORS) {
        return MOST_VECTORS;
    }
    if ((WIDE_TILES && (left == 3 || left == 5)) || (ASM_TILES && s->uses_asm && left == 3)) {
        return left == 3 ? 3 : 2; /* a lone vector would be slow */
    }
    if (WIDE_TILES && !p->packed && left > 4 && p->m > TL_MR && p->m <= MOST_ROWS) {
        return 3; /* so that `b` is read once */
    }
    /* One panel of packed weights stays in the first-level cache, and two do not. */
    bool wide = p->m <= 3 || (WIDE_TILES && !p->packed);
    return wide && loadable >= 4 ? 4 : tl_min_size(left, NR_VECTORS);
}

/* Does the block of the sums that `s` names, for the columns from `column` to `end`. */
static void do_columns(block *s, size_t column, size_t end, uintptr_t after) {
    const tl_gemm_args *p = s->p;
    const real *b = (const real *)p->b + (int64_t)(s->tap * p->k + s->start) * s->b_row_stride;
    /* Where one tile has all the rows, or the whole block fits a cache, go along those of `c`. */
    size_t terms = s->taps * s->k;
    size_t cache = p->packed && terms <= TL_SHORT_K ? TL_L2_BUDGET : TL_L1_BUDGET;
    bool along = p->m <= TL_MR || terms * p->n * sizeof(real) <= cache;
    for (; column < end; column = s->column_end) {
        size_t vectors = tile_vectors(s, end - column), width = vectors * LANES;
        bool copies = !loads_parts(vectors) && !p->packed && end - column < width;
        s->column = column;
        s->column_end = column + width;
        while (along && s->column_end + (TL_FAST_MASKED_ACCESS ? 1 : width) <= end &&
               tile_vectors(s, end - s->column_end) == vectors) {
            s->column_end += width;
        }
        s->b = b + offset_of(s, column);
        s->ahead = column + width < end ? (uintptr_t)(b + offset_of(s, column + width)) : after;
        s->ahead += p->packed ? 0 : 63; /* a line that is partly in these columns comes anyway */
#if ASM_TILES
        if (p->packs && p->m >= 2 * TL_MR && !along && end - column >= NR) {
            size_t next = tl_round_up(column + 1, 4 * NR);
            packing_panel(s, (next < end ? (uintptr_t)(b + next) : after) + 63);
            continue;
        }
#endif
        (copies ? ragged_plain_panel : all_rows)(s, vectors);
    }
}

static size_t most_terms(const tl_gemm_args *p) {
    return p->block != 0 ? p->block : p->packed ? PACKED_BLOCK : TL_KC;
}

/* Does every block of the sums for some columns. A block is whole runs, or a part of one. */
static void do_sums(block *s, size_t column, size_t end) {
    const tl_gemm_args *p = s->p;
    size_t taps = p->indirection != NULL ? p->taps : 1;
    size_t most = most_terms(p);
    size_t block_k = tl_even_block(p->k, most);
    size_t block_taps = taps == 1 ? 1 : most / tl_max_size(p->k, 1) + (p->k > most);
    uintptr_t first = (uintptr_t)((const real *)p->b + (int64_t)(column / NR) * s->b_panel);
    s->tap = s->start = 0;
    s->adds = p->accumulates;
    do {
        s->taps = tl_min_size(block_taps, taps - s->tap);
        s->k = tl_min_size(block_k, p->k - s->start);
        bool ends_run = s->start + s->k == p->k;
        size_t next_tap = ends_run ? s->tap + s->taps : s->tap;
        size_t next_start = ends_run ? 0 : s->start + s->k;
        s->finishes = next_tap == taps;
        s->prefetches_residual = s->finishes && p->epilogue.residual != NULL;
        int64_t next = s->finishes ? (int64_t)tl_divide_up(end - column, NR) * s->b_panel
                                   : (int64_t)(next_tap * p->k + next_start) * s->b_row_stride;
        do_columns(s, column, end, first + (uintptr_t)next * sizeof(real));
        s->tap = next_tap;
        s->start = next_start;
        s->adds = true;
    } while (!s->finishes);
}

static void multiply(const tl_gemm_args *p) {
    if (p->m == 0) {
        return;
    }
    size_t terms = p->indirection != NULL ? p->taps * p->k : p->k;
    block s = {.p = p, .b_row_stride = p->b_row_stride, .b_panel = (int64_t)NR};
    s.ahead_step = p->b_row_stride * (int64_t)sizeof(real);
    s.prefetches_c =
        p->m >= 64 && p->c_row_stride > (int64_t)NR && (p->packed || terms > TL_SHORT_K);
    s.prefetch_row = terms <= TL_SHORT_K ? TL_MR : 0;
    if (p->packed) {
        s.b_row_stride = (int64_t)NR;
        s.b_panel = (int64_t)(terms * NR);
        s.ahead_step = (int64_t)tl_divide_up(NR * sizeof(real),
                                             p->m <= MOST_ROWS ? 1 : tl_divide_up(p->m, TL_MR));
    }
#if ASM_TILES
    s.uses_asm = suits_asm_tiles(&s);
    s.turn_step = s.ahead_step * TURN_TERMS;
#endif
    /* While the left side stays in the cache, packed weights are best read straight through. */
    bool straight =
        p->packed && terms > most_terms(p) && p->m * terms * sizeof(real) <= TL_L2_BUDGET;
    for (size_t column = 0, end = 0; column < p->n; column = end) {
        end = straight ? tl_min_size(column + tile_vectors(&s, p->n - column) * LANES, p->n) : p->n;
        do_sums(&s, column, end);
    }
    tl_activate(&p->epilogue, p->m, p->n, p->c, p->c_row_stride, sizeof(real));
}

TL_DEFINE_BY_WIDTH(tl_product_kernels) = {.nr = NR,
                                          .packing_rows = ASM_TILES ? 6 * TL_MR : SIZE_MAX,
                                          .can_pack = ASM_TILES,
                                          .multiply = multiply};
