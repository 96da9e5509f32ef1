/* The lesser kernels of matrix products: packing, dot products and integers. */
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/tile_size.h"

/* Each packs `terms` <= LANES elements of `lines` <= `width` lines into one panel. */
TL_INLINE void pack_across(size_t width, size_t lines, size_t terms, const real *from, int64_t step,
                           real *to) {
    for (size_t term = 0; term < terms; term++, from += step, to += width) {
        for (size_t j = 0; j < width; j += LANES) {
            v_store_up_to(to + j, j < lines ? v_load_up_to(from + j, lines - j) : v_zero(),
                          width - j);
        }
    }
}

TL_INLINE void pack_along(size_t width, size_t lines, size_t terms, const real *from,
                          int64_t line_stride, real *to) {
    for (size_t j = 0; j < width; j += LANES) {
        vreal square[LANES];
        TL_UNROLL
        for (size_t i = 0; i < LANES; i++) {
            square[i] = j + i < lines ? v_load_up_to(from + (int64_t)(j + i) * line_stride, terms)
                                      : v_zero();
        }
        v_transpose(square);
        TL_UNROLL
        for (size_t term = 0; term < LANES; term++) {
            if (term < terms) {
                v_store_up_to(to + term * width + j, square[term], width - j);
            }
        }
    }
}

static void pack_part(size_t width, size_t lines, size_t terms, const real *from,
                      int64_t line_stride, int64_t step, real *to) {
    if (line_stride == 1) {
        pack_across(width, lines, terms, from, step, to);
    } else if (step == 1) {
        pack_along(width, lines, terms, from, line_stride, to);
    } else {
        for (size_t term = 0; term < terms; term++, from += step, to += width) {
            for (size_t j = 0; j < width; j++) {
                to[j] = j < lines ? from[(int64_t)j * line_stride] : 0;
            }
        }
    }
}

/* The source is read in the order in which it lies. */
TL_INLINE void pack_as(size_t width, size_t count, size_t k, const real *from, int64_t line_stride,
                       int64_t step, real *to) {
    size_t panels = tl_divide_up(count, width);
    size_t groups = tl_divide_up(k, LANES);
    bool across = line_stride == 1;
    for (size_t outer = 0; outer < (across ? groups : panels); outer++) {
        for (size_t inner = 0; inner < (across ? panels : groups); inner++) {
            size_t line = (across ? inner : outer) * width;
            size_t term = (across ? outer : inner) * LANES;
            const real *source = from + (int64_t)line * line_stride + (int64_t)term * step;
            real *target = to + line * k + term * width;
            bool whole = line + width <= count && term + LANES <= k;
            if (whole && across) {
                pack_across(width, width, LANES, source, step, target);
            } else if (whole && step == 1) {
                pack_along(width, width, LANES, source, line_stride, target);
            } else {
                pack_part(width, tl_min_size(count - line, width), tl_min_size(k - term, LANES),
                          source, line_stride, step, target);
            }
        }
    }
}

static void pack(size_t width, size_t count, size_t k, const void *from, int64_t line_stride,
                 int64_t step, void *to) {
    if (width == NR) {
        pack_as(NR, count, k, from, line_stride, step, to);
    } else if (TL_TARGET_ISA == TL_ISA_AVX2 && width == TL_MR) { /* for BLIS */
        pack_as(TL_MR, count, k, from, line_stride, step, to);
    } else {
        pack_as(width, count, k, from, line_stride, step, to);
    }
}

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

static void combine(size_t count, void *const *operands, const void *parameters, int64_t position) {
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

TL_DEFINE_BY_WIDTH(tl_matrix_kernels) = {
    .pack = pack, .dots = dots, .multiply_integers = multiply_integers, .combine = combine};
