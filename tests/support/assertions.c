/* Assertions on statuses and tensors. They call Criterion only to fail, since each of its
 * assertions is a message to the runner. */
#include "core/context.h"
#include "support/support.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define FAIL(format, ...) cr_assert_fail("%s:%d: %s" format, file, line, setting, __VA_ARGS__)

/* Names the kernels and threads while check_everywhere runs. */
static char setting[128];

void check_status(tl_status got, tl_status status, const char *text, const char *call,
                  const char *file, int line) {
    if (got != status || (*text != '\0' && strstr(tl_context_error(ctx), text) == NULL)) {
        FAIL("%s gave %s (\"%s\"), expected %s (\"%s\")", call, tl_status_name(got),
             tl_context_error(ctx), tl_status_name(status), text);
    }
}

static void check_shape(const tl_tensor *x, const int64_t *shape, size_t rank, const char *file,
                        int line) {
    tl_text got = tl_shape_text(tl_tensor_shape(x), tl_tensor_rank(x));
    tl_text expected = tl_shape_text(shape, rank);
    if (x == NULL || strcmp(got.text, expected.text) != 0) {
        FAIL("the shape is %s, expected %s", x != NULL ? got.text : "missing", expected.text);
    }
}

static void check_element(const tl_tensor *x, int64_t index, double expected, double rtol,
                          double atol, const char *file, int line) {
    double got = element(x, index);
    bool close = isfinite(expected) ? fabs(got - expected) <= atol + rtol * fabs(expected)
                                    : got == expected || (isnan(got) && isnan(expected));
    if (!close) {
        FAIL("element %" PRId64 " of %s %s is %.17g, expected %.17g", index,
             tl_dtype_name(tl_tensor_dtype(x)),
             tl_shape_text(tl_tensor_shape(x), tl_tensor_rank(x)).text, got, expected);
    }
}

void check_values(const tl_tensor *x, const int64_t *shape, size_t rank, const double *values,
                  size_t count, const char *file, int line) {
    check_shape(x, shape, rank, file, line);
    if ((size_t)tl_tensor_count(x) != count) {
        FAIL("%zu values do not fill the shape", count);
    }
    for (size_t i = 0; i < count; i++) {
        check_element(x, (int64_t)i, values[i], 0, 0, file, line);
    }
}

void check_close(const tl_tensor *x, const tl_tensor *expected, double rtol, double atol,
                 const char *file, int line) {
    check_shape(x, tl_tensor_shape(expected), tl_tensor_rank(expected), file, line);
    for (int64_t i = 0, count = tl_tensor_count(x); i < count; i++) {
        check_element(x, i, element(expected, i), rtol, atol, file, line);
    }
}

void check_same_bits(const tl_tensor *a, const tl_tensor *b, const char *file, int line) {
    tl_dtype dtype = tl_tensor_dtype(a);
    check_shape(a, tl_tensor_shape(b), tl_tensor_rank(b), file, line);
    if (dtype != tl_tensor_dtype(b)) {
        FAIL("dtypes differ: %s and %s", tl_dtype_name(dtype), tl_dtype_name(tl_tensor_dtype(b)));
    }
    for (int64_t i = 0, count = tl_tensor_count(a); i < count; i++) {
        if (memcmp(element_address(a, i), element_address(b, i), tl_dtype_size(dtype)) != 0) {
            FAIL("element %" PRId64 " of %s differs: %a and %a", i,
                 tl_shape_text(tl_tensor_shape(a), tl_tensor_rank(a)).text, element(a, i),
                 element(b, i));
        }
    }
}

static const uint32_t thread_counts[] = {1, 2, 3, 7};
static const tl_runtime_options tables[] = {
    {.size = sizeof tables[0], .max_isa = TL_ISA_PORTABLE},
    {.size = sizeof tables[0], .max_isa = TL_ISA_AVX2, .flags = TL_RUNTIME_NO_BLIS},
    {.size = sizeof tables[0]},
};
static tl_runtime *runtimes[COUNT_OF(tables)];
static tl_context *contexts[COUNT_OF(tables)][COUNT_OF(thread_counts)];

static void open_everywhere(void) {
    for (size_t table = 0; table < COUNT_OF(tables); table++) {
        assert_ok(tl_runtime_create(&tables[table], NULL, &runtimes[table]));
        for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
            tl_context_options options = {.size = sizeof options, .threads = thread_counts[i]};
            assert_ok(tl_context_create(runtimes[table], &options, NULL, &contexts[table][i]));
            contexts[table][i]->task_cycles = 1e-3;
        }
    }
}

void close_everywhere(void) {
    for (size_t table = 0; table < COUNT_OF(tables) && runtimes[table] != NULL; table++) {
        for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
            tl_context_destroy(contexts[table][i]);
        }
        destroy_unleaked(runtimes[table]);
        runtimes[table] = NULL;
    }
}

void check_everywhere(compute_fn *compute, const void *user, const tl_tensor *expected, double rtol,
                      double atol, const char *file, int line) {
    if (runtimes[0] == NULL) {
        open_everywhere();
    }
    for (size_t table = 0; table < COUNT_OF(tables); table++) {
        const tl_tensor *first = NULL;
        for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
            tl_context *context = contexts[table][i];
            snprintf(setting, sizeof setting, "(%s; %u threads) ",
                     tl_runtime_kernels(runtimes[table]), thread_counts[i]);
            assert_ok(tl_context_seed(context, 42, 0));
            tl_tensor **result = slot();
            if (compute(context, user, result) != TL_OK) {
                FAIL("%s", tl_context_error(context));
            }
            if (first == NULL) {
                check_close(*result, expected, rtol, atol, file, line);
                first = *result;
            } else {
                check_same_bits(*result, first, file, line);
            }
        }
    }
    setting[0] = '\0';
}
