/* The final steps of reductions, and cumulative sums. */
#include "kernels/reduce/reduce.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/sums.h"

/* A cumulative sum is the total of the earlier blocks plus the partial sum within this block. Only
 * the first is a long dependency chain, so blocks are pipelined and less rounding error builds
 * up. */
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

VECTOR_KERNEL(mean_about, vreal, 2, quotient_of(a, parameters) + b)

static void variance(size_t count, void *const *operands, const void *parameters,
                     int64_t position) {
    (void)position;
    const tl_quotient *quotient = parameters;
    real *y = operands[0];
    const real *all_squares = operands[1], *sums = operands[2];
    for (size_t i = 0; i < count; i += LANES) {
        vreal squares = v_load_up_to(all_squares + i, count - i);
        vreal sum = v_load_up_to(sums + i, count - i);
        /* Corrects for the distance between the centre and the true mean. */
        vreal deviations = v_max(v_zero(), squares - sum * (sum / (real)quotient->count));
        v_store_up_to(y + i, quotient_of(deviations, quotient), count - i);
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
        v_store_up_to(y + i, v_select(v_is_finite(largest), value, largest), count - i);
    }
}

TL_INLINE vint v_is_safe(vreal sum, const tl_safety_check *check) {
    return (v_abs(sum) >= (check->squares ? MIN_SAFE_SQUARES : 0)) & (v_abs(sum) <= MAX_SAFE_SUM);
}

MAP_KERNEL(find_unsafe) {
    const tl_safety_check check = *(const tl_safety_check *)parameters;
    const real *sums = operands[0];
    vint safe = ~(vint){0};
    for (size_t i = 0; i < count; i += LANES) {
        safe &= v_is_safe(count - i < LANES ? v_load_or(sums + i, count - i, 1) : v_load(sums + i),
                          &check);
    }
    if (v_any(~safe)) {
        atomic_store_explicit(check.found, true, memory_order_relaxed);
    }
}

/* Scaling cannot help a row of zeros, or one with NaN or infinity. A row of moderate magnitude does
 * not need it: its squares about a centre underflow only if they are all zero. */
MAP_KERNEL(choose_scales) {
    const tl_safety_check *check = parameters;
    const real moderate = BY_WIDTH(0x1p25, 0x1p300), *sums = operands[1];
    real *values = operands[0];
    for (size_t i = 0; i < count; i++) {
        real largest = values[i];
        bool extreme = (largest > 0 && largest < 1 / moderate) ||
                       (largest > moderate && largest < REAL_INFINITY);
        values[i] = 1;
        if (extreme && !v_is_safe(v_splat(sums[i]), check)[0]) {
            values[i] = scale_for(largest);
            atomic_store_explicit(check->found, true, memory_order_relaxed);
        }
    }
}

VECTOR_KERNEL(scale, vreal, 2, (a * b))
VECTOR_KERNEL(unscale, vreal, 2, a / b)
VECTOR_KERNEL(unscale_mean, vreal, 2, v_unscaled_mean(a, b))

static void running_sum(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row(rows, 0, row);
        real *y = tl_row(rows, 1, row);
        tl_total earlier = {0};
        for (size_t i = 0; i < rows->length;) {
            double block = 0;
            for (size_t end = tl_min_size(i + BLOCK, rows->length); i < end; i++) {
                block += x[i];
                y[i] = (real)(earlier.sum + block);
            }
            add_to(&earlier, block);
        }
    }
}

static void running_sum_across(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    for (size_t first = 0; first < rows->count; first += COLUMNS) {
        size_t count = tl_min_size(rows->count - first, COLUMNS);
        double earlier[COLUMNS] = {0}, compensation[COLUMNS] = {0}, block[COLUMNS] = {0};
        for (size_t i = 0; i < rows->length; i++) {
            const real *x = tl_row_element(rows, 0, first, i);
            real *y = tl_row_element(rows, 1, first, i);
            for (size_t row = 0; row < count; row++) {
                block[row] += x[row];
                y[row] = (real)(earlier[row] + block[row]);
            }
            for (size_t row = 0; (i + 1) % BLOCK == 0 && row < count; row++) {
                tl_total total = {earlier[row], TL_WIDTH == 64 ? compensation[row] : 0};
                add_to(&total, block[row]);
                earlier[row] = total.sum;
                compensation[row] = total.compensation;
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
    .mean_about = mean_about,
    .variance = variance,
    .log_sum = log_sum,
    .find_unsafe = find_unsafe,
    .choose_scales = choose_scales,
    .scale = scale,
    .unscale = unscale,
    .unscale_mean = unscale_mean,
    .running_sum = running_sum,
    .running_sum_across = running_sum_across,
    .running_integer_sum = running_integer_sum,
};
