/* Running products and determinants. */
#include "kernels/runner/products.h"

#include <math.h>
#include <string.h>

#define RUNNING_PRODUCT(name, type)                                 \
    void name(const tl_rows *rows, const void *parameters) {        \
        (void)parameters;                                           \
        for (size_t row = 0; row < rows->count; row++) {            \
            type product = 1;                                       \
            for (size_t i = 0; i < rows->length; i++) {             \
                product *= ((const type *)tl_row(rows, 0, row))[i]; \
                ((type *)tl_row(rows, 1, row))[i] = product;        \
            }                                                       \
        }                                                           \
    }

RUNNING_PRODUCT(tl_running_product, double)
RUNNING_PRODUCT(tl_running_integer_product, uint64_t)

/* Gaussian elimination with partial pivoting, which overwrites `a`. */
static double determinant(double *a, size_t n) {
    double product = 1;
    for (size_t k = 0; k < n; k++) {
        double *top = a + k * n, *pivot = top;
        for (double *row = top + n; row < a + n * n; row += n) {
            pivot = fabs(row[k]) > fabs(pivot[k]) || isnan(row[k]) ? row : pivot;
        }
        for (size_t j = k; pivot != top && j < n; j++) {
            const double moved = top[j];
            top[j] = pivot[j];
            pivot[j] = moved;
        }
        product *= pivot != top ? -top[k] : top[k];
        for (double *row = top + n; top[k] != 0 && row < a + n * n; row += n) {
            const double factor = row[k] / top[k];
            for (size_t j = k + 1; j < n; j++) {
                row[j] -= factor * top[j];
            }
        }
    }
    return product;
}

void tl_determinant_rows(const tl_rows *rows, const void *parameters) {
    for (size_t row = 0; row < rows->count; row++) {
        memcpy(rows->scratch, tl_row(rows, 0, row), rows->length * sizeof(double));
        *(double *)tl_row(rows, 1, row) = determinant(rows->scratch, *(const size_t *)parameters);
    }
}
