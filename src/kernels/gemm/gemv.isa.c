/* The product of a few rows and a plain matrix. */
#include "kernels/gemm/gemv.h"

#include "kernels/gemm/epilogue_simd.h"

/* In vectors: the sums that keep the multipliers busy, and how much of `a` registers hold. */
enum { CHAINS = 8, HELD = 12 };

enum { GROUP_ROWS = 4 };

/* In elements: what the first-level cache keeps as `b` streams by, and the most of it for a row. */
enum { CACHED_SUMS = 3072, STRIP = 1024 };
_Static_assert(CACHED_SUMS * sizeof(real) <= TL_SPARE_BYTES, "the sums fit");

/* Stores or adds a block's sums, whose vectors are `step` apart. */
TL_INLINE void put_row(const tl_gemm_args *p, size_t row, size_t column, size_t columns,
                       const vreal *sums, size_t step, bool adds) {
    real *c = (real *)p->c + (int64_t)row * p->c_row_stride + column;
    size_t at = 0;
    for (; at + LANES <= columns; at += LANES) {
        vreal sum = sums[at / LANES * step];
        v_store(c + at, adds ? sum + v_load(c + at) : sum);
    }
    if (at < columns) {
        vreal sum = sums[at / LANES * step];
        v_store_part(c + at, adds ? sum + v_load_part(c + at, columns - at) : sum, columns - at);
    }
}

/* One vector of columns. Each term goes to the next of `ways` partial sums. */
TL_INLINE void narrow_block(const tl_gemm_args *p, size_t rows, size_t ways, size_t column,
                            size_t start, size_t end) {
    const size_t lanes = tl_min_size(p->n - column, LANES);
    vreal sums[TL_GEMV_NARROW_ROWS][CHAINS] = {{{0}}};
    const real *a = (const real *)p->a + start,
               *b = (const real *)p->b + (int64_t)start * p->b_row_stride + column;
    const int64_t a_row_stride = p->a_row_stride, b_row_stride = p->b_row_stride;
    size_t left = end - start;
    for (; left >= ways; left -= ways, a += ways) {
        EACH(way, ways) {
            TL_OPAQUE(b);
            vreal right = v_load_part(b, lanes);
            b += b_row_stride;
            EACH(i, rows) {
                sums[i][way] = v_fma(v_splat(a[(int64_t)i * a_row_stride + (int64_t)way]), right,
                                     sums[i][way]);
            }
        }
    }
    for (; left > 0; left--, a++, b += b_row_stride) {
        EACH(i, rows) {
            sums[i][0] =
                v_fma(v_splat(a[(int64_t)i * a_row_stride]), v_load_part(b, lanes), sums[i][0]);
        }
    }
    EACH(i, rows) {
        EACH(way, ways - 1) {
            sums[i][0] += sums[i][way + 1];
        }
        put_row(p, i, column, lanes, sums[i], 0, start != 0);
    }
}

TL_INLINE void narrow_rows(const tl_gemm_args *p, size_t rows, size_t block) {
    const size_t ways = tl_divide_up(CHAINS, rows);
    for (size_t start = 0; start < p->k; start += block) {
        for (size_t column = 0; column < p->n; column += LANES) {
            narrow_block(p, rows, ways, column, start, tl_min_size(start + block, p->k));
        }
    }
}

static void narrow(const tl_gemm_args *p, size_t block) {
    if (p->m == 1) {
        narrow_rows(p, 1, block);
    } else if (p->m == 2) {
        narrow_rows(p, 2, block);
    } else {
        narrow_rows(p, TL_GEMV_NARROW_ROWS, block);
    }
}

/* Some rows of `a`, and some columns of `b`. Their sums are a vector for each row in turn. */
typedef struct strip {
    const real *a, *b;
    int64_t a_row_stride, b_row_stride;
    size_t columns;
    vreal *sums;
} strip;

TL_INLINE void add_to_vector(vreal *sums, size_t rows, size_t terms, const vreal *left,
                             const real *const *b, size_t at, size_t lanes) {
    vreal right[CHAINS];
    EACH(i, rows) {
        vreal sum = sums[i];
        EACH(t, terms) {
            right[t] = i == 0 ? v_load_in_row(b[t] + at, 0, 1, lanes) : right[t];
            sum = v_fma(left[t * rows + i], right[t], sum);
        }
        sums[i] = sum;
    }
}

TL_INLINE void add_terms(const strip *s, size_t rows, size_t terms, size_t term) {
    vreal left[HELD], *sums = s->sums;
    const real *b[CHAINS];
    const size_t columns = s->columns;
    EACH(t, terms) {
        b[t] = s->b + (int64_t)(term + t) * s->b_row_stride;
        EACH(i, rows) {
            left[t * rows + i] = v_splat(s->a[(int64_t)i * s->a_row_stride + (int64_t)(term + t)]);
        }
    }
    size_t at = 0;
    for (; at + LANES <= columns; at += LANES, sums += rows) {
        TL_OPAQUE(at);
        add_to_vector(sums, rows, terms, left, b, at, LANES);
    }
    if (at < columns) {
        add_to_vector(sums, rows, terms, left, b, at, columns - at);
    }
}

/* As many terms at once as there are registers for. */
#define GROUP(name, rows)                                        \
    static void name(const strip *s, size_t term, size_t end) {  \
        const size_t terms = tl_min_size(CHAINS, HELD / (rows)); \
        for (; term + terms <= end; term += terms) {             \
            add_terms(s, rows, terms, term);                     \
        }                                                        \
        for (; term < end; term++) {                             \
            add_terms(s, rows, 1, term);                         \
        }                                                        \
    }

GROUP(group_of_1, 1)
GROUP(group_of_2, 2)
GROUP(group_of_3, 3)
GROUP(group_of_4, 4)

/* The rows are shared evenly among groups, which take turns at the same few rows of `b`. */
static void wide_block(const tl_gemm_args *p, size_t column, size_t columns, size_t start,
                       size_t end) {
    static void (*const by_rows[])(const strip *, size_t, size_t) = {group_of_1, group_of_2,
                                                                     group_of_3, group_of_4};
    const size_t vectors = tl_divide_up(columns, LANES), groups = tl_divide_up(p->m, GROUP_ROWS);
    const size_t least = p->m / groups, taller = p->m % groups;
    const size_t turn = groups == 1 ? end - start : HELD;
    vreal few_sums[TL_GEMV_STACK_SUMS / LANES];
    vreal *sums = p->m * vectors * LANES <= TL_GEMV_STACK_SUMS ? few_sums : p->spare;
    memset(sums, 0, p->m * vectors * sizeof(vreal));
    for (size_t term = start; term < end; term += turn) {
        strip s = {p->a, (const real *)p->b + column, p->a_row_stride, p->b_row_stride, columns,
                   sums};
        for (size_t group = 0; group < groups; group++) {
            size_t rows = least + (group < taller);
            by_rows[rows - 1](&s, term, tl_min_size(term + turn, end));
            s.a += group + 1 < groups ? (int64_t)rows * p->a_row_stride : 0;
            s.sums += rows * vectors;
        }
    }
    for (size_t group = 0, row = 0; group < groups; group++) {
        size_t rows = least + (group < taller);
        for (size_t i = 0; i < rows; i++) {
            put_row(p, row + i, column, columns, sums + row * vectors + i, rows, start != 0);
        }
        row += rows;
    }
}

static void wide(const tl_gemm_args *p, size_t block) {
    const size_t most = tl_min_size(CACHED_SUMS / p->m, STRIP) / LANES * LANES;
    const size_t width = tl_round_up(tl_even_block(p->n, most), LANES);
    for (size_t column = 0; column < p->n; column += width) {
        for (size_t start = 0; start < p->k; start += block) {
            wide_block(p, column, tl_min_size(width, p->n - column), start,
                       tl_min_size(start + block, p->k));
        }
    }
}

static void add(size_t count, const float *sums, float *totals) {
    for (size_t at = 0; at < count; at += LANES) {
        vreal total = v_load_up_to(sums + at, count - at) + v_load_up_to(totals + at, count - at);
        v_store_up_to(totals + at, total, count - at);
    }
}

TL_DEFINE_BY_ISA(tl_gemv_kernels) = {.narrow = narrow, .wide = wide, .add = add};
