/* Replaces every source of the library in builds.sh. Each function compiles to other code under
 * some flag that must not reach the library, or without one that the kernels need. */
#include <math.h>
#include <stddef.h>

#define PROBE __attribute__((used)) static

PROBE int is_nan(float x) {
    return isnan(x);
}

PROBE int is_infinite(float x) {
    return x == INFINITY;
}

PROBE float rounded(float x) {
    return (x + 12582912.0F) - 12582912.0F;
}

PROBE float third(float x) {
    return x / 3.0F;
}

PROBE float without_minus_zero(float x) {
    return x + 0.0F;
}

PROBE float unfused(float a, float b, float c) {
    return a * b + c;
}

PROBE float root(float x) {
    return sqrtf(x);
}

PROBE void store_some(int *to, const int *wanted, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (wanted[i]) {
            *to = (int)i;
        }
    }
}

PROBE void compare(const float *a, const float *b, unsigned char *less, float *picked,
                   size_t count) {
    for (size_t i = 0; i < count; i++) {
        less[i] = a[i] < b[i];
    }
    for (size_t i = 0; i < count; i++) {
        picked[i] = a[i] > 0 ? a[i] : a[i] * 0.5F;
    }
}
