/* The GEMV kernels. */
#include "kernels/gemm/gemv.h"

#include "kernels/gemm/epilogue_simd.h"

/* In vectors: the accumulators that hide the FMA latency, and the registers for broadcasts of A. */
enum { CHAINS = 8, HELD = 12 };

enum { GROUP_ROWS = 4 };

/* In elements: the accumulators that stay in L1 as B streams by, and the most for one row. */
enum { CACHED_SUMS = 3072, STRIP = 1024 };
_Static_assert(CACHED_SUMS * sizeof(real) <= TL_GEMM_SCRATCH_BYTES, "the sums fit");

/* Stores or accumulates one row of a block's sums, whose vectors are `step` apart. */
TL_INLINE void put_row(const tl_gemm_args *args, size_t row, size_t column, size_t columns,
                       const vreal *sums, size_t step, bool accumulates) {
    real *c = (real *)args->c + (int64_t)row * args->c_row_stride + column;
    size_t at = 0;
    for (; at + LANES <= columns; at += LANES) {
        vreal sum = sums[at / LANES * step];
        v_store(c + at, accumulates ? sum + v_load(c + at) : sum);
    }
    if (at < columns) {
        vreal sum = sums[at / LANES * step];
        v_store_part(c + at, accumulates ? sum + v_load_part(c + at, columns - at) : sum,
                     columns - at);
    }
}

/* One vector of columns. The terms go round-robin to `chains` accumulators. */
TL_INLINE void narrow_block(const tl_gemm_args *args, size_t rows, size_t chains, size_t column,
                            size_t start, size_t end) {
    const size_t lanes = tl_min_size(args->n - column, LANES);
    vreal sums[TL_GEMV_ROWS][CHAINS] = {{{0}}};
    const real *a = (const real *)args->a + start,
               *b = (const real *)args->b + (int64_t)start * args->b_row_stride + column;
    const int64_t a_row_stride = args->a_row_stride, b_row_stride = args->b_row_stride;
    size_t left = end - start;
    for (; left >= chains; left -= chains, a += chains) {
        EACH(chain, chains) {
            TL_OPAQUE(b);
            vreal right = v_load_part(b, lanes);
            b += b_row_stride;
            EACH(i, rows) {
                sums[i][chain] = v_fma(v_splat(a[(int64_t)i * a_row_stride + (int64_t)chain]),
                                       right, sums[i][chain]);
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
        EACH(chain, chains - 1) {
            sums[i][0] += sums[i][chain + 1];
        }
        put_row(args, i, column, lanes, sums[i], 0, start != 0);
    }
}

TL_INLINE void narrow_rows(const tl_gemm_args *args, size_t rows, size_t kc) {
    const size_t chains = tl_divide_up(CHAINS, rows);
    for (size_t start = 0; start < args->k; start += kc) {
        for (size_t column = 0; column < args->n; column += LANES) {
            narrow_block(args, rows, chains, column, start, tl_min_size(start + kc, args->k));
        }
    }
}

static void narrow(const tl_gemm_args *args, size_t kc) {
    if (args->m == 1) {
        narrow_rows(args, 1, kc);
    } else if (args->m == 2) {
        narrow_rows(args, 2, kc);
    } else {
        narrow_rows(args, TL_GEMV_ROWS, kc);
    }
}

/* Some rows of A, and some columns of B. In `sums`, the rows' vectors are interleaved. */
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

TL_INLINE void add_terms(const strip *part, size_t rows, size_t terms, size_t term) {
    vreal left[HELD], *sums = part->sums;
    const real *b[CHAINS];
    const size_t columns = part->columns;
    EACH(t, terms) {
        b[t] = part->b + (int64_t)(term + t) * part->b_row_stride;
        EACH(i, rows) {
            left[t * rows + i] =
                v_splat(part->a[(int64_t)i * part->a_row_stride + (int64_t)(term + t)]);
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
#define GROUP(name, rows)                                          \
    static void name(const strip *part, size_t term, size_t end) { \
        const size_t terms = tl_min_size(CHAINS, HELD / (rows));   \
        for (; term + terms <= end; term += terms) {               \
            add_terms(part, rows, terms, term);                    \
        }                                                          \
        for (; term < end; term++) {                               \
            add_terms(part, rows, 1, term);                        \
        }                                                          \
    }

GROUP(group_of_1, 1)
GROUP(group_of_2, 2)
GROUP(group_of_3, 3)
GROUP(group_of_4, 4)

/* The rows are divided evenly into groups, which take turns at a few rows of B while those are in
 * L1. */
static void wide_block(const tl_gemm_args *args, size_t column, size_t columns, size_t start,
                       size_t end) {
    static void (*const by_rows[])(const strip *, size_t, size_t) = {group_of_1, group_of_2,
                                                                     group_of_3, group_of_4};
    const size_t vectors = tl_divide_up(columns, LANES), groups = tl_divide_up(args->m, GROUP_ROWS);
    const size_t least = args->m / groups, taller = args->m % groups;
    const size_t turn = groups == 1 ? end - start : HELD;
    vreal few_sums[TL_GEMV_STACK_SUMS / LANES];
    vreal *sums = args->m * vectors * LANES <= TL_GEMV_STACK_SUMS ? few_sums : args->scratch;
    memset(sums, 0, args->m * vectors * sizeof(vreal));
    for (size_t term = start; term < end; term += turn) {
        strip part = {args->a,
                      (const real *)args->b + column,
                      args->a_row_stride,
                      args->b_row_stride,
                      columns,
                      sums};
        for (size_t group = 0; group < groups; group++) {
            size_t rows = least + (group < taller);
            by_rows[rows - 1](&part, term, tl_min_size(term + turn, end));
            part.a += group + 1 < groups ? (int64_t)rows * args->a_row_stride : 0;
            part.sums += rows * vectors;
        }
    }
    for (size_t group = 0, row = 0; group < groups; group++) {
        size_t rows = least + (group < taller);
        for (size_t i = 0; i < rows; i++) {
            put_row(args, row + i, column, columns, sums + row * vectors + i, rows, start != 0);
        }
        row += rows;
    }
}

static void wide(const tl_gemm_args *args, size_t kc) {
    const size_t most = tl_min_size(CACHED_SUMS / args->m, STRIP) / LANES * LANES;
    const size_t width = tl_round_up(tl_balanced_block(args->n, most), LANES);
    for (size_t column = 0; column < args->n; column += width) {
        for (size_t start = 0; start < args->k; start += kc) {
            wide_block(args, column, tl_min_size(width, args->n - column), start,
                       tl_min_size(start + kc, args->k));
        }
    }
}

static void add(size_t count, const float *sums, float *totals) {
    for (size_t at = 0; at < count; at += LANES) {
        vreal total = v_load_up_to(sums + at, count - at) + v_load_up_to(totals + at, count - at);
        v_store_up_to(totals + at, total, count - at);
    }
}

/* The default kernel does 4, 7 and 8 rows in tiles of at most four, which FMA latency limits. */
TL_DEFINE_BY_ISA(tl_gemv_kernels) = {
    .ragged_row_counts = TL_TARGET_ISA == TL_ISA_AVX2 ? 1 << 4 | 1 << 7 | 1 << 8 : 0,
    .narrow = narrow,
    .wide = wide,
    .add = add};
