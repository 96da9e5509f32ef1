/* The matrix product on a left side that is read where it lies, with a fused epilogue.
 *
 * A tile of the result stays in registers while one block of its sums is done. A tile is up to six
 * rows of one panel. A product of three rows or fewer takes several panels at once, because eight
 * independent sums are needed to keep the multipliers busy. */
#include "kernels/product.h"

#include "kernels/simd/finish.h"

enum { PANEL_VECTORS = 2, MOST_VECTORS = 8 };
#define PANEL (PANEL_VECTORS * LANES)

/* In bytes: what can stay in the first-level cache, and in the second, as other data streams by. */
enum { FIRST_LEVEL = 20 << 10, SECOND_LEVEL = 128 << 10 };

/* One block of the sums, over a range of columns. */
typedef struct block {
    const tl_product *p;
    size_t tap, taps; /* the runs, and the elements of each */
    size_t start, k;
    bool adds, finishes;
    size_t column, column_end;
    const real *b; /* at the first term and `column` */
    int64_t b_row, b_panel;
    /* Fetched during the sums, so that the next block does not wait for memory. */
    uintptr_t ahead;
    int64_t ahead_step;
    bool fetches_c; /* short sums of many rows would wait on writing them */
} block;

/* One vector of each row, which has `lanes` columns that are in use. */
TL_INLINE void store_vectors(const block *s, size_t row, size_t rows, size_t column, size_t lanes,
                             const vreal *sums) {
    const tl_product *p = s->p;
    const int64_t c_row = p->c_row;
    const tl_epilogue epilogue = s->finishes ? p->epilogue : (tl_epilogue){0};
    const bool adds = s->adds;
    real *c = (real *)p->c + (int64_t)row * c_row + column;
    for (size_t i = 0; i < rows; i++, c += c_row) {
        vreal sum = sums[i * PANEL_VECTORS];
        sum = adds ? sum + v_load_up_to(c, lanes) : sum;
        v_store_up_to(c, v_finish(&epilogue, sum, row + i, column, lanes), lanes);
    }
}

static void store_ragged(const block *s, size_t row, size_t rows, size_t column,
                         const vreal *sums) {
    size_t lanes = s->p->n - column;
    if (lanes >= LANES) {
        store_vectors(s, row, rows, column, LANES, sums++);
        column += LANES;
        lanes -= LANES;
    }
    if (lanes != 0 && lanes < LANES) {
        store_vectors(s, row, rows, column, lanes, sums);
    }
}

TL_INLINE void store_whole(const block *s, size_t row, size_t rows, size_t column, size_t vectors,
                           vreal *sums) {
    real *c = (real *)s->p->c + (int64_t)row * s->p->c_row + column;
    if (s->adds) {
        v_add_tile(sums, rows, vectors, c, s->p->c_row);
    }
    if (s->finishes) {
        v_finish_tile(&s->p->epilogue, sums, rows, vectors, row, column);
    }
    v_store_tile(sums, rows, vectors, c, s->p->c_row);
}

/* `at` is in bytes. */
TL_INLINE void add_term(vreal *sums, size_t rows, size_t vectors, const char *const *a, int64_t at,
                        const real *b, int64_t b_panel) {
    /* The shorter side is held in registers, and the longer one passes through a single one. */
    vreal held[TL_TILE_ROWS];
    if (rows < vectors) {
        EACH(i, rows) {
            held[i] = v_splat(*(const real *)(a[i] + at));
        }
        EACH(v, vectors) {
            vreal term =
                v_load(b + (int64_t)(v / PANEL_VECTORS) * b_panel + v % PANEL_VECTORS * LANES);
            EACH(i, rows) {
                sums[i * vectors + v] = v_fma(held[i], term, sums[i * vectors + v]);
            }
        }
        return;
    }
    EACH(v, vectors) {
        held[v] = v_load(b + v * LANES);
    }
    EACH_SUM(i, v) {
        sums[i * vectors + v] =
            v_fma(v_splat(*(const real *)(a[i] + at)), held[v], sums[i * vectors + v]);
    }
}

TL_INLINE void sum_tile(const block *s, size_t row, size_t rows, size_t vectors, const real *b,
                        uintptr_t *ahead, vreal *sums) {
    const tl_product *p = s->p;
    const int64_t a_step = p->a_step * (int64_t)sizeof(real);
    EACH_SUM(i, v) {
        sums[i * vectors + v] = v_zero();
    }
    for (size_t tap = s->tap; tap < s->tap + s->taps; tap++) {
        const char *a[TL_TILE_ROWS];
        int64_t at = (int64_t)s->start * a_step;
        if (p->runs != NULL) {
            at += (int64_t)(p->run_offset * sizeof(real));
            EACH(i, rows) {
                a[i] = p->runs[tap * p->m + row + i];
            }
        } else {
            EACH(i, rows) {
                a[i] = (const char *)((const real *)p->a + (int64_t)(row + i) * p->a_row);
            }
        }
        size_t left = s->k;
        for (; left >= 2; left -= 2) {
            if (vectors <= PANEL_VECTORS) {
                tl_fetch(*ahead);
                *ahead += (uintptr_t)s->ahead_step;
            }
            EACH(half, 2) {
                TL_OPAQUE(at);
                add_term(sums, rows, vectors, a, at, b, s->b_panel);
                at += a_step;
                b += s->b_row;
            }
        }
        if (left != 0) {
            add_term(sums, rows, vectors, a, at, b, s->b_panel);
            b += s->b_row;
        }
    }
}

/* `count` tiles down from `row`, and across the block's columns. */
TL_INLINE void tiles(block *s, size_t row, size_t count, size_t rows, size_t vectors) {
    uintptr_t ahead = s->ahead;
    for (; count > 0; count--, row += rows) {
        const real *b = s->b;
        for (size_t column = s->column; column < s->column_end; column += vectors * LANES) {
            vreal sums[TL_TILE_ROWS * PANEL_VECTORS];
            if (s->fetches_c) {
                EACH(i, rows) {
                    int64_t below = (int64_t)(row + rows + i) * s->p->c_row + (int64_t)column;
                    tl_fetch((uintptr_t)s->p->c + (uintptr_t)below * sizeof(real));
                }
            }
            sum_tile(s, row, rows, vectors, b, &ahead, sums);
            if (vectors > PANEL_VECTORS || column + vectors * LANES <= s->p->n) {
                store_whole(s, row, rows, column, vectors, sums);
            } else {
                vreal spilled[TL_TILE_ROWS * PANEL_VECTORS];
                EACH_SUM(i, v) {
                    spilled[i * PANEL_VECTORS + v] = sums[i * vectors + v];
                }
                store_ragged(s, row, rows, column, spilled);
            }
            b += (int64_t)(vectors / PANEL_VECTORS) * s->b_panel;
            ahead = s->p->packed ? ahead : s->ahead;
        }
    }
    s->ahead = ahead;
}

typedef void tiles_fn(block *s, size_t row, size_t count);

#define TILES(name, rows, vectors)                         \
    static void name(block *s, size_t row, size_t count) { \
        tiles(s, row, count, rows, vectors);               \
    }

TILES(tiles_1, 1, 2)
TILES(tiles_2, 2, 2)
TILES(tiles_3, 3, 2)
TILES(tiles_4, 4, 2)
TILES(tiles_5, 5, 2)
TILES(tiles_6, 6, 2)
TILES(narrow_tiles_5, 5, 1)
TILES(narrow_tiles_6, 6, 1)
TILES(wide_tiles_1, 1, 8)
TILES(wide_tiles_2, 2, 4)
TILES(wide_tiles_3, 3, 4)

/* The rows are shared evenly among the tiles, so that none has too few to be fast. */
static void all_rows(block *s, size_t tile_count) {
    static tiles_fn *const by_rows[][TL_TILE_ROWS + 1] = {
        {NULL, tiles_1, tiles_2, tiles_3, tiles_4, tiles_5, tiles_6},
        {NULL, tiles_1, tiles_2, tiles_3, tiles_4, narrow_tiles_5, narrow_tiles_6}};
    bool narrow = s->p->n - s->column <= LANES;
    size_t shorter = tile_count * TL_TILE_ROWS - s->p->m;
    size_t rows = TL_TILE_ROWS;
    for (; shorter >= tile_count; shorter -= tile_count) {
        rows--;
    }
    by_rows[narrow][rows](s, 0, tile_count - shorter);
    if (shorter != 0) {
        by_rows[narrow][rows - 1](s, (tile_count - shorter) * rows, shorter);
    }
}

/* The last panel of a plain matrix is copied, because a tile loads whole vectors. */
static __attribute__((noinline)) void ragged_plain_panel(block *s, size_t tile_count) {
    vreal copy[TL_SUM_BLOCK * PANEL_VECTORS];
    size_t columns = s->p->n - s->column;
    for (size_t term = 0; term < s->k; term++) {
        const real *row = s->b + (int64_t)term * s->b_row;
        copy[2 * term] = v_load_up_to(row, columns);
        copy[2 * term + 1] = columns > LANES ? v_load_part(row + LANES, columns - LANES) : v_zero();
    }
    s->b = (const real *)copy;
    s->b_row = (int64_t)PANEL;
    all_rows(s, tile_count);
    s->b = NULL;
    s->b_row = s->p->b_row;
}

/* Does the block of the sums that `s` names, for the columns from `column` to `end`. */
static void do_columns(block *s, size_t column, size_t end, uintptr_t after) {
    static tiles_fn *const wide[] = {NULL, wide_tiles_1, wide_tiles_2, wide_tiles_3};
    const tl_product *p = s->p;
    const real *b = (const real *)p->b + (int64_t)(s->tap * p->k + s->start) * s->b_row;
    size_t tile_count = tl_divide_up(p->m, TL_TILE_ROWS);
    size_t whole_end = p->packed ? end : end - (end - column) % PANEL;
    /* Where the whole block fits the cache, go along the rows of the result. */
    bool fits = s->taps * s->k * p->n * sizeof(real) <= FIRST_LEVEL;
    while (column < end) {
        size_t width = p->m > 3 ? 0 : (p->m == 1 ? MOST_VECTORS : MOST_VECTORS / 2) * LANES;
        s->column = column;
        s->b = b + (int64_t)(column / PANEL) * s->b_panel;
        if (width != 0 && end - column >= width) {
            s->column_end = end - (end - column) % width;
            wide[p->m](s, 0, 1);
        } else if (column < whole_end) {
            /* A last panel that is half empty is left to the narrow tiles. */
            size_t last = (whole_end - 1) / PANEL * PANEL;
            s->column_end = !fits || column == last     ? tl_min_size(column + PANEL, end)
                            : whole_end - last <= LANES ? last
                                                        : whole_end;
            s->ahead = s->column_end < end ? (uintptr_t)(s->b + s->b_panel) : after;
            all_rows(s, tile_count);
        } else {
            s->column_end = end;
            s->ahead = after;
            ragged_plain_panel(s, tile_count);
        }
        column = s->column_end;
    }
}

/* Does every block of the sums for some columns. A block is whole runs, or a part of one. */
static void do_sums(block *s, size_t column, size_t end) {
    const tl_product *p = s->p;
    size_t taps = p->runs != NULL ? p->taps : 1;
    size_t block_k = tl_sum_block(p->k);
    size_t block_taps = taps == 1 ? 1 : TL_SUM_BLOCK / tl_max_size(p->k, 1) + (p->k > TL_SUM_BLOCK);
    uintptr_t first = (uintptr_t)((const real *)p->b + (int64_t)(column / PANEL) * s->b_panel);
    s->tap = s->start = 0;
    s->adds = p->accumulates;
    do {
        s->taps = tl_min_size(block_taps, taps - s->tap);
        s->k = tl_min_size(block_k, p->k - s->start);
        bool ends_run = s->start + s->k == p->k;
        size_t next_tap = ends_run ? s->tap + s->taps : s->tap;
        size_t next_start = ends_run ? 0 : s->start + s->k;
        s->finishes = next_tap == taps;
        int64_t next = s->finishes ? (int64_t)tl_divide_up(end - column, PANEL) * s->b_panel
                                   : (int64_t)(next_tap * p->k + next_start) * s->b_row;
        do_columns(s, column, end, first + (uintptr_t)next * sizeof(real));
        s->tap = next_tap;
        s->start = next_start;
        s->adds = true;
    } while (!s->finishes);
}

static void multiply(const tl_product *p) {
    if (p->m == 0) {
        return;
    }
    size_t terms = p->runs != NULL ? p->taps * p->k : p->k;
    block s = {.p = p, .b_row = p->b_row, .b_panel = (int64_t)PANEL};
    s.ahead_step = 2 * p->b_row * (int64_t)sizeof(real);
    if (p->packed) {
        s.fetches_c = terms <= 64 && p->m >= 64;
        s.b_row = (int64_t)PANEL;
        s.b_panel = (int64_t)(terms * PANEL);
        s.ahead_step =
            (int64_t)tl_divide_up(2 * PANEL * sizeof(real), tl_divide_up(p->m, TL_TILE_ROWS));
    }
    /* While the left side stays in the cache, packed weights are best read straight through. */
    size_t width = p->n;
    if (p->packed && terms > TL_SUM_BLOCK && p->m * terms * sizeof(real) <= SECOND_LEVEL) {
        width = p->m > 3 ? PANEL : MOST_VECTORS * LANES;
    }
    for (size_t column = 0; column < p->n; column += width) {
        do_sums(&s, column, tl_min_size(column + width, p->n));
    }
    if (p->epilogue.activate != NULL) {
        p->epilogue.activate(p->m, p->n, p->c, p->c_row, p->epilogue.slope);
    }
}

TL_DEFINE_BY_WIDTH(tl_product_kernels) = {.panel = PANEL, .multiply = multiply};
