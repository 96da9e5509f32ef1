/* The last steps of reductions, and running sums. */
#include "kernels/reduce.h"

#include "kernels/simd/math.h"

/* A running sum is that of the earlier blocks plus that within this block. Only the first is one
 * long chain, so blocks overlap in time and less error builds up. */
enum { BLOCK = 16, COLUMNS = 256 };

TL_INLINE vreal quotient_of(vreal sum, const tl_quotient *quotient) {
    vreal value = sum / (real)quotient->divisor;
    return quotient->root ? v_sqrt(value) : value;
}

static void divide(size_t count, void *const *operands, const void *parameters, int64_t position) {
    (void)position;
    real *y = operands[0];
    const real *sums = operands[1];
    for (size_t i = 0; i < count; i += LANES) {
        v_store_up_to(y + i, quotient_of(v_load_up_to(sums + i, count - i), parameters), count - i);
    }
}

static void variance(size_t count, void *const *operands, const void *parameters,
                     int64_t position) {
    (void)position;
    const tl_quotient *quotient = parameters;
    real *y = operands[0];
    const real *all_squares = operands[1], *sums = operands[2];
    for (size_t i = 0; i < count; i += LANES) {
        vreal squares = v_load_up_to(all_squares + i, count - i);
        vreal sum = v_load_up_to(sums + i, count - i);
        /* Takes off what the centre's distance from the mean added. */
        vreal spread = v_max(v_zero(), squares - sum * (sum / (real)quotient->count));
        spread = v_select(squares == REAL_INFINITY, squares, spread);
        v_store_up_to(y + i, quotient_of(spread, quotient), count - i);
    }
}

static void log_sum(size_t count, void *const *operands, const void *parameters, int64_t position) {
    (void)parameters;
    (void)position;
    real *y = operands[0];
    const real *sums = operands[1], *maxima = operands[2];
    for (size_t i = 0; i < count; i += LANES) {
        vreal largest = v_load_up_to(maxima + i, count - i);
        vreal value = v_log(v_load_up_to(sums + i, count - i)) + largest;
        vint finite = v_abs(largest) < REAL_INFINITY;
        v_store_up_to(y + i, v_select(finite, value, largest), count - i);
    }
}

static void running_sum(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row(rows, 0, row);
        real *y = tl_row(rows, 1, row);
        double earlier = 0;
        for (size_t i = 0; i < rows->length;) {
            double block = 0;
            for (size_t end = tl_min_size(i + BLOCK, rows->length); i < end; i++) {
                block += x[i];
                y[i] = (real)(earlier + block);
            }
            earlier += block;
        }
    }
}

static void running_sum_across(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    for (size_t first = 0; first < rows->count; first += COLUMNS) {
        size_t count = tl_min_size(rows->count - first, COLUMNS);
        double earlier[COLUMNS] = {0}, block[COLUMNS] = {0};
        for (size_t i = 0; i < rows->length; i++) {
            const real *x = tl_row_element(rows, 0, first, i);
            real *y = tl_row_element(rows, 1, first, i);
            for (size_t row = 0; row < count; row++) {
                block[row] += x[row];
                y[row] = (real)(earlier[row] + block[row]);
            }
            for (size_t row = 0; (i + 1) % BLOCK == 0 && row < count; row++) {
                earlier[row] += block[row];
                block[row] = 0;
            }
        }
    }
}

static void running_integer_sum(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const integer *x = tl_row(rows, 0, row);
        uint64_t *y = tl_row(rows, 1, row), sum = 0;
        for (size_t i = 0; i < length; i++) {
            sum += (uint64_t)x[i];
            y[i] = sum;
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_reduce_kernels) = {
    .divide = divide,
    .variance = variance,
    .log_sum = log_sum,
    .running_sum = running_sum,
    .running_sum_across = running_sum_across,
    .running_integer_sum = running_integer_sum,
};
