/* Prints the error of each method of 3x3 convolution, for docs/accuracy.md. */
#include "tenlane.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 26, OUTPUT_SIDE = SIDE - 2, PIXELS = OUTPUT_SIDE * OUTPUT_SIDE };

static tl_context *ctx;

static void need(tl_status status) {
    if (status != TL_OK) {
        fprintf(stderr, "%s: %s\n", tl_status_name(status), tl_context_error(ctx));
        _Exit(1);
    }
}

static tl_tensor *normal(const int64_t shape[4]) {
    tl_tensor *x;
    need(tl_tensor_zeros(ctx, TL_F32, shape, 4, &x));
    need(tl_random_normal(ctx, 0, 1, x));
    return x;
}

static double exact(const float *x, const float *weight, int64_t channels, int64_t index) {
    const float *corner = x + index % PIXELS / OUTPUT_SIDE * SIDE + index % OUTPUT_SIDE;
    double sum = 0;
    for (int64_t term = 0; term < 9 * channels; term++) {
        sum += (double)weight[index / PIXELS * 9 * channels + term] *
               corner[term / 9 * SIDE * SIDE + term / 3 % 3 * SIDE + term % 3];
    }
    return sum;
}

static void print_error(const tl_tensor *x, const tl_tensor *weight, uint32_t flags) {
    tl_conv *layer;
    tl_tensor *y = NULL;
    need(tl_conv_create(ctx, weight, NULL,
                        &(tl_conv_options){sizeof(tl_conv_options), .flags = flags}, &layer));
    need(tl_conv_forward(ctx, layer, x, NULL, &y));
    double largest = 0, error_squares = 0, squares = 0;
    for (int64_t i = 0; i < tl_tensor_count(y); i++) {
        double right = exact(tl_tensor_data(x), tl_tensor_data(weight), tl_tensor_shape(x)[1], i);
        double error = ((const float *)tl_tensor_data(y))[i] - right;
        largest = fmax(largest, fabs(error));
        error_squares += error * error;
        squares += right * right;
    }
    printf(" %.1e, %.1e |", sqrt(error_squares / squares),
           largest / sqrt(squares / (double)tl_tensor_count(y)));
    tl_tensor_destroy(y);
    tl_conv_destroy(layer);
}

int main(void) {
    tl_runtime *runtime;
    need(tl_runtime_create(NULL, NULL, &runtime));
    need(tl_context_create(runtime, NULL, NULL, &ctx));
    need(tl_context_seed(ctx, 1, 0));
    printf("| channels | direct: typical, largest | Winograd: typical, largest |\n|---|---|---|\n");
    for (int64_t channels = 32; channels <= 512; channels *= 2) {
        tl_tensor *x = normal((int64_t[]){1, channels, SIDE, SIDE});
        tl_tensor *weight = normal((int64_t[]){channels, channels, 3, 3});
        printf("| %d |", (int)channels);
        print_error(x, weight, TL_CONV_NO_WINOGRAD);
        print_error(x, weight, 0);
        printf("\n");
        tl_tensor_destroy(weight);
        tl_tensor_destroy(x);
    }
    tl_context_destroy(ctx);
    tl_runtime_destroy(runtime);
    return 0;
}
