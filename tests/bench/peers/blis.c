/* BLIS's own bli_sgemm, on its own threads. It has no way to prepare weights, so a linear layer
 * gets them in whichever layout is faster: as they are stored, or `transposed` beforehand. */
#include <blis/blis.h>

#include "../server.h"

static array a, b, bias, c;
static dim_t m, n, k;
static inc_t b_row_stride, b_column_stride;

void prepare(const request *asked) {
#ifdef __x86_64__
    /* BLIS chooses kernels by CPU model, and falls back on its slowest for an unknown model. */
    if (__builtin_cpu_supports("avx512vl")) {
        setenv("BLIS_ARCH_TYPE", "skx", 0);
    }
#endif
    bli_thread_set_num_threads(asked->threads);
    bool is_linear = same(asked->kind, "linear");
    a = read_tensor(asked, "inputs", "x");
    b = is_linear ? read_tensor(asked, "weights", "weight") : read_tensor(asked, "inputs", "y");
    m = a.shape[0], k = a.shape[1], n = b.count / k;
    c = new_result(m * n);
    b_row_stride = n, b_column_stride = 1;
    if (!is_linear) {
        return;
    }
    bias = read_tensor(asked, "weights", "bias");
    if (same(asked->variant, "transposed")) {
        const float *stored = b.data;
        b = new_result(b.count);
        for (size_t at = 0; at < b.count; at++) {
            ((float *)b.data)[at] = stored[at % n * k + at / n];
        }
    } else {
        b_row_stride = 1, b_column_stride = k;
    }
}

void run(void) {
    float alpha = 1, beta = bias.data ? 1 : 0;
    for (dim_t row = 0; bias.data && row < m; row++) {
        memcpy((float *)c.data + row * n, bias.data, bias.bytes);
    }
    bli_sgemm(BLIS_NO_TRANSPOSE, BLIS_NO_TRANSPOSE, m, n, k, &alpha, a.data, k, 1, b.data,
              b_row_stride, b_column_stride, &beta, c.data, n, 1);
}

array finish(void) {
    return c;
}
