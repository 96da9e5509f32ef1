/* The Hann, Hamming and Blackman windows. */
#include "ops/signal/window.h"

#include "ops/signal/roots.h"
#include "tenlane/fft.h"
#include "tensor/map.h"

typedef struct cosine_sum {
    const double *weights;
    size_t period;
} cosine_sum;

static void sum_cosines(size_t count, void *const *operands, const void *parameters,
                        int64_t position) {
    const cosine_sum *window = parameters;
    const double *weights = window->weights;
    for (size_t i = 0; i < count; i++) {
        const size_t j = ((size_t)position + i) % window->period;
        const double cosine = tl_root_of_unity(j, window->period).re;
        ((double *)operands[0])[i] =
            weights[0] + weights[2] * (2 * cosine * cosine - 1) + weights[1] * cosine;
    }
}

void tl_fill_cosine_window(tl_context *ctx, const double weights[TL_COSINE_TERMS], int64_t period,
                           const tl_tensor *y) {
    tl_map(ctx, &(tl_map_job){sum_cosines, &(cosine_sum){weights, (size_t)tl_max_int(period, 1)},
                              .element_cycles = 60, .order = TL_ORDER_LOGICAL, .operand_count = 1,
                              .operands = {{y, TL_F64, TL_WRITE}}});
}

static tl_status window(tl_context *ctx, tl_dtype dtype, tl_window_function function,
                        int64_t length, bool periodic, tl_tensor **out) {
    /* As in PyTorch, a window of one element is the first row's constant. */
    static const double weights[][TL_COSINE_TERMS] = {{1},
                                                      [TL_WINDOW_HANN] = {0.5, -0.5},
                                                      [TL_WINDOW_HAMMING] = {0.54, -0.46},
                                                      [TL_WINDOW_BLACKMAN] = {0.42, -0.5, 0.08}};
    TL_REQUIRE(ctx, function >= TL_WINDOW_HANN && function <= TL_WINDOW_BLACKMAN, TL_ERR_ARGUMENT,
               "there is no window function %" PRIu32, function);
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_FLOATS));
    TL_TRY(tl_result_new(ctx, dtype, &length, 1, out));
    tl_fill_cosine_window(ctx, weights[length == 1 ? 0 : function], length - !periodic, *out);
    return TL_OK;
}

tl_status tl_tensor_window(tl_context *ctx, tl_dtype dtype, tl_window_function function,
                           int64_t length, bool periodic, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "window", out, window(ctx, dtype, function, length, periodic, out));
}
