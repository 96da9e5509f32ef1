/* Calls the Rust function through the header that cbindgen wrote, and checks that nothing leaks. */
#include "exporter.h"

#include <stdio.h>

int main(void) {
    const float values[] = {1, 3, 10, 12};
    tl_runtime *runtime;
    tl_context *ctx;
    tl_tensor *matrix;
    tl_tensor *vector;
    if (tl_runtime_create(NULL, NULL, &runtime) || tl_context_create(runtime, NULL, NULL, &ctx) ||
        tl_tensor_from_data(ctx, TL_F32, (int64_t[]){2, 2}, 2, values, sizeof values, &matrix) ||
        tl_tensor_select(ctx, matrix, 0, 0, &vector)) {
        return 1;
    }

    tl_tensor *centered = center_rows(ctx, matrix);
    const float *y = tl_tensor_data(centered);
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
    puts(center_rows(ctx, vector) == NULL ? "refused" : "accepted");

    tl_tensor_destroy(centered);
    tl_tensor_destroy(vector);
    tl_tensor_destroy(matrix);
    tl_context_destroy(ctx);
    tl_live_counts counts = {.size = sizeof counts};
    if (tl_runtime_live_counts(runtime, &counts) != TL_OK || counts.bytes != 0) {
        puts("leaked");
    }
    tl_runtime_destroy(runtime);
}
