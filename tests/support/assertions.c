/* Assertions on statuses and tensors. They call Criterion only to fail, since each of its
 * assertions is a message to the runner. */
#include "core/context.h"
#include "os/isa.h"
#include "support/stack.h"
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
enum { MOST_TABLES = 5 };
static size_t table_count;
static tl_runtime *runtimes[MOST_TABLES];
static tl_context *contexts[MOST_TABLES][COUNT_OF(thread_counts)];

tl_isa next_isa(tl_isa isa) {
    tl_isa best = tl_os_detect_cpu().isa;
    if (isa == best) {
        return TL_ISA_BEST;
    }
    return best == TL_ISA_NEON ? best : isa + 1;
}

static const tl_runtime *open_table(tl_isa isa, uint32_t flags) {
    size_t table = table_count++;
    tl_runtime_options choice = {.size = sizeof choice,
                                 .max_isa = isa,
                                 .flags = flags,
                                 .allocate = allocate_guarded,
                                 .deallocate = deallocate_guarded};
    cr_assert_lt(table, MOST_TABLES);
    assert_ok(tl_runtime_create(&choice, NULL, &runtimes[table]));
    cr_assert_eq(tl_runtime_isa(runtimes[table]), isa);
    for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
        tl_context_options options = {.size = sizeof options, .threads = thread_counts[i]};
        /* One thread runs with no cache, because the cache rounds sizes up and would hide an
         * overrun. With more, one thread's scratch is followed by the next one's. */
        options.flags = options.threads == 1 ? TL_CONTEXT_NO_CACHE : 0;
        assert_ok(tl_context_create(runtimes[table], &options, NULL, &contexts[table][i]));
        contexts[table][i]->grain = (tl_grain){.cycles = 1e-3};
    }
    return runtimes[table];
}

static void open_everywhere(void) {
    for (tl_isa isa = TL_ISA_PORTABLE; isa != TL_ISA_BEST; isa = next_isa(isa)) {
        if (tl_runtime_uses_blis(open_table(isa, 0))) {
            open_table(isa, TL_RUNTIME_NO_BLIS);
        }
    }
}

void close_everywhere(void) {
    for (size_t table = 0; table < table_count; table++) {
        for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
            tl_context_destroy(contexts[table][i]);
        }
        destroy_unleaked(runtimes[table]);
    }
    table_count = 0;
}

/* A destination with the strides of `model`, unless that has gaps or runs backwards. */
static tl_tensor *guarded_like(const tl_tensor *model, guard_side side) {
    const int64_t *shape = tl_tensor_shape(model), *strides = tl_tensor_strides(model);
    int64_t last = 0;
    bool forwards = true;
    for (size_t axis = 0; axis < tl_tensor_rank(model); axis++) {
        last += (shape[axis] - 1) * strides[axis];
        forwards = forwards && strides[axis] >= 0;
    }
    bool dense = forwards && last == tl_tensor_count(model) - 1;
    tl_dtype dtype = tl_tensor_dtype(model);
    size_t bytes = (size_t)tl_tensor_count(model) * tl_dtype_size(dtype);
    tl_borrow_options options = {.size = sizeof options, .strides = dense ? strides : NULL};
    return RESULT(tl_tensor_borrow, dtype, shape, tl_tensor_rank(model),
                  memset(memory_guarded_on(side, bytes), 0xFF, bytes), &options);
}

void check_everywhere(compute_fn *compute, const void *user, const tl_tensor *expected, double rtol,
                      double atol, const char *file, int line) {
    if (table_count == 0) {
        open_everywhere();
    }
    for (size_t table = 0; table < table_count; table++) {
        const tl_tensor *first = NULL;
        for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
            tl_context *context = contexts[table][i];
            snprintf(setting, sizeof setting, "(%s; %u threads) ",
                     tl_runtime_kernels(runtimes[table]), thread_counts[i]);
            assert_ok(tl_context_seed(context, 42, 0));
            tl_tensor *given = i == 1   ? guarded_like(first, GUARD_AFTER)
                               : i == 2 ? guarded_like(first, GUARD_BEFORE)
                                        : NULL;
            tl_tensor *result = given;
            paint_stack();
            tl_status status = compute(context, user, &result);
            size_t stack = stack_used();
            if (status != TL_OK) {
                FAIL("%s", tl_context_error(context));
            }
            if (stack > MOST_STACK) {
                FAIL("the call took %zu bytes of stack", stack);
            }
            keep(result != given ? result : NULL);
            if (first == NULL) {
                check_close(result, expected, rtol, atol, file, line);
                first = result;
            } else {
                check_same_bits(result, first, file, line);
            }
        }
    }
    setting[0] = '\0';
}
