/* Dot products, integer GEMM, GEMV on narrow dtypes, and the scaling step of tl_gemm. */
#include "kernels/gemm/matmul.h"

#include "kernels/simd/chains.h"
#if TL_WIDTH == 32
#include "kernels/simd/widen.h"
#endif

#define REAL_DTYPE (TL_WIDTH == 64 ? TL_F64 : TL_F32)

/* A dot product has as many chains as AVX2 has lanes: with more, AVX2 would have registers for too
 * few columns at once to keep the memory busy. Narrower vectors take several for each column, and
 * one of AVX-512 has the chains of two columns. */
#define DOT_CHAINS (32 / sizeof(real))
enum { DOT_TERMS = TL_KC * DOT_CHAINS, DOT_VECTORS = TL_VECTOR_BYTES == 16 ? 2 : 1 };
enum { PAIRS_COLUMNS = LANES > DOT_CHAINS };

TL_INLINE bool is_float(tl_dtype dtype) {
    return dtype == REAL_DTYPE || dtype == TL_F16 || dtype == TL_BF16;
}

/* These two work on floats, or on the bits of integers, as `dtype` says. */
TL_INLINE vreal plus(tl_dtype dtype, vreal a, vreal b) {
    return is_float(dtype) ? a + b : (vreal)((vuint)a + (vuint)b);
}

TL_INLINE vreal multiply_add(tl_dtype dtype, vreal a, vreal b, vreal c) {
    return is_float(dtype) ? v_fma(a, b, c) : (vreal)((vuint)a * (vuint)b + (vuint)c);
}

/* Up to `count` elements from index `at`, widened. */
TL_INLINE vreal load_terms(tl_dtype dtype, const char *from, size_t at, size_t count) {
    from += at * tl_element_size(dtype);
#if TL_WIDTH == 32
    if (dtype != REAL_DTYPE) {
        return v_load_narrow_up_to(dtype, from, count);
    }
#endif
    return v_load_up_to(from, count);
}

/* Half `half` of `a`, and then the same half of `b`. */
TL_INLINE vreal halves_of(vreal a, vreal b, size_t half) {
    const vint lane = v_lane_numbers();
    return v_pick(a, b, lane + (lane & (integer)(LANES / 2)) + (integer)(half * LANES / 2));
}

/* Adds a vector of terms to vector `v` of the chains of each column. */
TL_INLINE void add_to_chains(tl_dtype dtype, vreal left, const vreal *rights, size_t v,
                             vreal chains[][DOT_VECTORS]) {
    if (!PAIRS_COLUMNS) {
        EACH(j, LANES) {
            chains[j][v] = multiply_add(dtype, left, rights[j], chains[j][v]);
        }
        return;
    }
    EACH(j, LANES / 2) {
        EACH(half, 2) {
            vreal pair = halves_of(rights[j], rights[j + LANES / 2], half);
            chains[j][v] = multiply_add(dtype, halves_of(left, left, half), pair, chains[j][v]);
        }
    }
}

/* The last `count` terms of each column. A narrow partial load takes much code, so that loop is not
 * unrolled. */
TL_INLINE void load_last_terms(tl_dtype dtype, const char *const *columns, size_t at, size_t count,
                               vreal *rights) {
    if (dtype == REAL_DTYPE) {
        EACH(j, LANES) {
            rights[j] = v_load_part((const real *)columns[j] + at, count);
        }
        return;
    }
#pragma GCC unroll 1
    for (size_t j = 0; j < LANES; j++) {
        rights[j] = load_terms(dtype, columns[j], at, count);
    }
}

/* One vector whose lanes add up to the dot product of column `j`. */
TL_INLINE vreal lanes_of(tl_dtype dtype, vreal chains[][DOT_VECTORS], size_t j) {
    if (PAIRS_COLUMNS) {
        return halves_of(chains[j % (LANES / 2)][0], v_zero(), j / (LANES / 2));
    }
    return DOT_VECTORS == 1 ? chains[j][0] : plus(dtype, chains[j][0], chains[j][DOT_VECTORS - 1]);
}

/* The dot products of `a` and LANES columns of B, over the terms from `at` to `end`. */
TL_INLINE vreal dot_block(tl_dtype dtype, const real *a, const char *const *columns, size_t at,
                          size_t end) {
    vreal chains[LANES][DOT_VECTORS] = {{{0}}}, sums[LANES];
    for (; at + DOT_VECTORS * LANES <= end; at += DOT_VECTORS * LANES) {
        EACH(v, DOT_VECTORS) {
            vreal rights[LANES];
            EACH(j, LANES) {
                rights[j] = load_terms(dtype, columns[j], at + v * LANES, LANES);
            }
            add_to_chains(dtype, v_load(a + at + v * LANES), rights, v, chains);
        }
    }
    EACH(v, DOT_VECTORS) {
        if (at < end) {
            const size_t count = tl_min_size(end - at, LANES);
            vreal rights[LANES];
            load_last_terms(dtype, columns, at, count, rights);
            add_to_chains(dtype, v_load_part(a + at, count), rights, v, chains);
        }
        at += LANES;
    }
    EACH(j, LANES) {
        sums[j] = lanes_of(dtype, chains, j);
    }
    if (is_float(dtype)) {
        return v_sum_each(sums);
    }
    v_transpose(sums);
    EACH(j, LANES - 1) {
        sums[0] = plus(dtype, sums[0], sums[j + 1]);
    }
    return sums[0];
}

/* Columns past the `n` of B repeat its last one. */
TL_INLINE void point_at_columns(tl_dtype dtype, const char *b, int64_t stride, size_t first,
                                size_t n, const char **columns) {
    EACH(j, LANES) {
        int64_t column = (int64_t)tl_min_size(first + j, n - 1);
        columns[j] = b + column * stride * (int64_t)tl_element_size(dtype);
    }
}

static void dots(size_t n, size_t k, const void *a, const void *b, int64_t b_row_stride, void *c) {
    for (size_t first = 0; first < n; first += LANES) {
        const char *columns[LANES];
        point_at_columns(REAL_DTYPE, b, b_row_stride, first, n, columns);
        vreal totals = v_zero();
        for (size_t start = 0; start < k; start += DOT_TERMS) {
            totals += dot_block(REAL_DTYPE, a, columns, start, tl_min_size(start + DOT_TERMS, k));
        }
        v_store_up_to((real *)c + first, totals, n - first);
    }
}

#if TL_TARGET_ISA == TL_ISA_AVX512
/* The first `count` <= DOT_CHAINS elements, and then zeros, in both halves. */
TL_INLINE vreal load_twice(const real *from, size_t count) {
    if (count == DOT_CHAINS) {
        return (vreal)_mm512_broadcast_f64x4(_mm256_loadu_pd((const double *)from));
    }
    const vreal part = v_load_part(from, count);
    return halves_of(part, part, 0);
}

TL_INLINE void add_to_both_rows(const real *const rows[2], const char *const *columns, size_t at,
                                size_t count, vreal chains[DOT_CHAINS]) {
    const vreal left = v_select(v_first(DOT_CHAINS), load_twice(rows[0] + at, count),
                                load_twice(rows[1] + at, count));
    EACH(j, DOT_CHAINS) {
        chains[j] = v_fma(left, load_twice((const real *)columns[j] + at, count), chains[j]);
    }
}

/* A vector has one column's chains for two rows, so B is read once, and with no shuffles. */
static void dots_of_two_rows(size_t n, size_t k, const void *a, int64_t a_row_stride, const void *b,
                             int64_t b_row_stride, void *c, int64_t c_row_stride) {
    const real *const rows[] = {a, (const real *)a + a_row_stride};
    for (size_t first = 0; first < n; first += DOT_CHAINS) {
        const char *columns[LANES];
        point_at_columns(REAL_DTYPE, b, b_row_stride, first, n, columns);
        vreal totals = v_zero();
        for (size_t at = 0; at < k;) {
            const size_t end = tl_min_size(at + DOT_TERMS, k);
            vreal chains[DOT_CHAINS] = {{0}};
            for (; at + DOT_CHAINS <= end; at += DOT_CHAINS) {
                add_to_both_rows(rows, columns, at, DOT_CHAINS, chains);
            }
            if (at < end) {
                add_to_both_rows(rows, columns, at, (end - at) % DOT_CHAINS, chains);
                at = end;
            }
            TL_UNROLL
            for (size_t half = DOT_CHAINS / 2; half > 0; half /= 2) {
                EACH(j, half) {
                    chains[j] = v_fold_both(chains[j], chains[j + half], half);
                }
            }
            totals += chains[0];
        }
        const size_t count = tl_min_size(n - first, DOT_CHAINS);
        v_store_part((real *)c + first, totals, count);
        v_store_part((real *)c + c_row_stride + first, halves_of(totals, totals, 1), count);
    }
}
#endif

TL_INLINE void integer_row(const tl_gemm_args *args, size_t row, size_t column, size_t vectors,
                           size_t lanes) {
    const uinteger *a = (const uinteger *)args->a + (int64_t)row * args->a_row_stride;
    const uinteger *b = (const uinteger *)args->b + column;
    uinteger *c = (uinteger *)args->c + (int64_t)row * args->c_row_stride + column;
    vuint sums[4] = {{0}};
    for (int64_t term = 0; term < (int64_t)args->k; term++) {
        TL_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            sums[v] += a[term * args->a_column_stride] *
                       (vuint)v_load_up_to(b + term * args->b_row_stride + v * LANES, lanes);
        }
    }
    TL_UNROLL
    for (size_t v = 0; v < vectors; v++) {
        v_store_up_to(c + v * LANES, (vreal)sums[v], lanes);
    }
}

static void multiply_integers(const tl_gemm_args *args) {
    for (size_t column = 0; column < args->n;) {
        bool wide = args->n - column >= 4 * LANES;
        for (size_t row = 0; row < args->m; row++) {
            if (wide) {
                integer_row(args, row, column, 4, LANES);
            } else {
                integer_row(args, row, column, 1, args->n - column);
            }
        }
        column += wide ? 4 * LANES : LANES;
    }
}

static void axpby(size_t count, void *const *operands, const void *parameters, int64_t position) {
    (void)position;
    const double *factors = parameters;
    real *y = operands[0];
    const real *c = operands[1];
    for (size_t i = 0; i < count; i += LANES) {
        vreal scaled = v_load_up_to(c + i, count - i) * (real)factors[1];
        v_store_up_to(y + i,
                      v_fma(v_load_up_to(y + i, count - i), v_splat((real)factors[0]), scaled),
                      count - i);
    }
}

#if TL_WIDTH == 32

TL_INLINE void narrow_dots(tl_dtype dtype, const tl_gemm_args *args, int64_t b_column_stride) {
    for (size_t first = 0; first < args->n; first += LANES) {
        const char *columns[LANES];
        point_at_columns(dtype, args->b, b_column_stride, first, args->n, columns);
        for (int64_t row = 0; row < (int64_t)args->m; row++) {
            const real *a = (const real *)args->a + row * args->a_row_stride;
            vreal totals = plus(dtype, v_zero(), dot_block(dtype, a, columns, 0, args->k));
            v_store_up_to((real *)args->c + row * args->c_row_stride + first, totals,
                          args->n - first);
        }
    }
}

/* The rows of B that are added to the sums at once. They stay in L1 for each row of A. */
enum { GEMV_TERMS = 8 };

/* Adds `terms` rows of B, each times its element of `a`, to the whole vectors of `c`. */
TL_INLINE void add_rows(tl_dtype dtype, size_t terms, size_t n, const real *a, const char *b,
                        int64_t row_bytes, real *c) {
    vreal left[GEMV_TERMS];
    EACH(t, terms) {
        uinteger bits;
        memcpy(&bits, a + t, sizeof bits);
        left[t] = (vreal)((vuint){0} + bits);
    }
    for (size_t at = 0; at < n; at += LANES, b += LANES * tl_element_size(dtype)) {
        vreal sum = v_load(c + at);
        EACH(t, terms) {
            vreal right = v_load_narrow(dtype, b + (int64_t)t * row_bytes);
            sum = multiply_add(dtype, left[t], right, sum);
        }
        v_store(c + at, sum);
    }
}

TL_INLINE void narrow_gemv(tl_dtype dtype, const tl_gemm_args *args) {
    const size_t size = tl_element_size(dtype), edge = args->n % LANES, n = args->n - edge;
    const int64_t row_bytes = args->b_row_stride * (int64_t)size;
    real *const c = args->c;
    real edge_sums[TL_GEMV_ROWS][LANES] = {{0}};
    for (int64_t row = 0; row < (int64_t)args->m; row++) {
        memset(c + row * args->c_row_stride, 0, n * sizeof *c);
    }
    for (size_t term = 0, terms; term < args->k; term += terms) {
        const char *b = (const char *)args->b + (int64_t)term * row_bytes;
        terms = args->k - term >= GEMV_TERMS ? GEMV_TERMS : 1;
        for (int64_t row = 0; row < (int64_t)args->m; row++) {
            const real *a = (const real *)args->a + row * args->a_row_stride + term;
            if (terms == GEMV_TERMS) {
                add_rows(dtype, GEMV_TERMS, n, a, b, row_bytes, c + row * args->c_row_stride);
            } else {
                add_rows(dtype, 1, n, a, b, row_bytes, c + row * args->c_row_stride);
            }
            for (size_t t = 0; edge != 0 && t < terms; t++) {
                uint16_t padded[LANES] = {0};
                memcpy(padded, b + (int64_t)t * row_bytes + n * size, edge * size);
                add_rows(dtype, 1, LANES, a + t, (const char *)padded, 0, edge_sums[row]);
            }
        }
    }
    for (int64_t row = 0; row < (int64_t)args->m; row++) {
        memcpy(c + row * args->c_row_stride + n, edge_sums[row], edge * sizeof *c);
    }
}

TL_INLINE void add_sums(tl_dtype dtype, size_t count, const real *sums, real *totals) {
    for (size_t at = 0; at < count; at += LANES) {
        size_t left = count - at;
        vreal total = plus(dtype, v_load_up_to(sums + at, left), v_load_up_to(totals + at, left));
        v_store_up_to(totals + at, total, left);
    }
}

static void add_floats(size_t count, const void *sums, void *totals) {
    add_sums(TL_F16, count, sums, totals);
}

static void add_integers(size_t count, const void *sums, void *totals) {
    add_sums(TL_I16, count, sums, totals);
}

#define NARROW_KERNELS(name, dtype)                                              \
    static void name##_dots(const tl_gemm_args *args, int64_t b_column_stride) { \
        narrow_dots(dtype, args, b_column_stride);                               \
    }                                                                            \
    static void name##_gemv(const tl_gemm_args *args, int64_t b_column_stride) { \
        (void)b_column_stride;                                                   \
        narrow_gemv(dtype, args);                                                \
    }

NARROW_KERNELS(f16, TL_F16)
NARROW_KERNELS(bf16, TL_BF16)
NARROW_KERNELS(i8, TL_I8)
NARROW_KERNELS(u8, TL_U8)
NARROW_KERNELS(i16, TL_I16)

#endif

TL_DEFINE_BY_WIDTH(tl_matmul_kernels) = {
    .dots = dots,
#if TL_TARGET_ISA == TL_ISA_AVX512
    .dots_of_two_rows = dots_of_two_rows,
#endif
    .dot_terms = DOT_TERMS,
    .multiply_integers = multiply_integers,
    .axpby = axpby,
#if TL_WIDTH == 32
    .narrow = {[TL_F16] = {f16_dots, f16_gemv, add_floats},
               [TL_BF16] = {bf16_dots, bf16_gemv, add_floats},
               [TL_I8] = {i8_dots, i8_gemv, add_integers},
               [TL_U8] = {u8_dots, u8_gemv, add_integers},
               [TL_I16] = {i16_dots, i16_gemv, add_integers}},
#endif
};
