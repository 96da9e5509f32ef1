/* Dot products, integer GEMM, and the scaling step of tl_gemm. */
#include "kernels/gemm/matmul.h"

#include "kernels/simd/vector.h"

/* The dot products of `a` and LANES rows, over the elements from `start` to `end`. */
TL_INLINE vreal dot_block(const real *a, const real *const *rows, size_t start, size_t end) {
    vreal sums[LANES] = {{0}};
    size_t at = start;
    for (; at + LANES <= end; at += LANES) {
        vreal term = v_load(a + at);
        TL_UNROLL
        for (size_t j = 0; j < LANES; j++) {
            sums[j] = v_fma(term, v_load(rows[j] + at), sums[j]);
        }
    }
    if (at < end) {
        vreal term = v_load_part(a + at, end - at);
        TL_UNROLL
        for (size_t j = 0; j < LANES; j++) {
            sums[j] = v_fma(term, v_load_part(rows[j] + at, end - at), sums[j]);
        }
    }
    return v_sum_each(sums);
}

static void dots(size_t n, size_t k, const void *a, const void *b, int64_t b_row_stride, void *c) {
    const size_t block = TL_KC * LANES;
    for (size_t first = 0; first < n; first += LANES) {
        const real *rows[LANES];
        TL_UNROLL
        for (size_t j = 0; j < LANES; j++) {
            rows[j] = (const real *)b + (int64_t)tl_min_size(first + j, n - 1) * b_row_stride;
        }
        vreal totals = v_zero();
        for (size_t start = 0; start < k; start += block) {
            totals += dot_block(a, rows, start, tl_min_size(start + block, k));
        }
        v_store_up_to((real *)c + first, totals, n - first);
    }
}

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

TL_DEFINE_BY_WIDTH(tl_matmul_kernels) = {
    .dots = dots, .multiply_integers = multiply_integers, .axpby = axpby};
