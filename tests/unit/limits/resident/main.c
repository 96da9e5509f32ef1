/* resident STEPS LARGEST KEPT: each step makes a tensor of up to LARGEST bytes and keeps one of
 * KEPT bytes. Checks that the process grows by at most 1.5 times the runtime's peak. It is a
 * program of its own because a sanitizer's memory would count too. */
#include "support/sharing.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static double resident_bytes(void) {
    char line[128], *second;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file != NULL && fgets(line, sizeof line, file) != NULL && fclose(file) == 0);
    CHECK(strtol(line, &second, 10) > 0);
    return (double)(strtol(second, NULL, 10) * sysconf(_SC_PAGESIZE));
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    int64_t steps = strtol(arguments[1], NULL, 10), largest = strtol(arguments[2], NULL, 10);
    int64_t kept_bytes = strtol(arguments[3], NULL, 10);
    tl_runtime *runtime;
    tl_context *ctx;
    CHECK(tl_runtime_create(NULL, NULL, &runtime) == TL_OK);
    CHECK(tl_context_create(runtime, NULL, NULL, &ctx) == TL_OK);
    double before = resident_bytes();
    uint64_t state = 1;
    for (int64_t step = 0; step < steps; step++) {
        tl_tensor *x, *kept;
        state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's MMIX */
        int64_t bytes = (int64_t)(state >> 32) % largest;
        CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_U8, &bytes, 1, &x));
        CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_U8, &kept_bytes, 1, &kept));
        tl_tensor_destroy(x);
    }
    tl_live_counts counts = {.size = sizeof counts};
    CHECK(tl_runtime_live_counts(runtime, &counts) == TL_OK);
    double grown = resident_bytes() - before, peak = (double)counts.peak_bytes;
    printf("%.0f MB are resident, for a peak of %.0f MB\n", grown / 1e6, peak / 1e6);
    return grown > 1.5 * peak;
}
