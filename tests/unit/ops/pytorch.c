/* Replays a few of the oracle's cases of each operation against PyTorch's recorded results. The
 * calls are in tests/reference/data/, and `make oracle ONLY=sum:7` runs the case of that name. */
#include "support/stack.h"
#include "support/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OUTPUTS = 8 };

/* Runs a family's case of this number, and returns whether there is one. With no context, it only
 * sets `name`. */
typedef bool case_runner(tl_context *context, int number);

/* The family in progress. */
static case_runner *run_case;
static tl_bundle *recorded;

/* The case in progress. */
static const char *name;
static bool scrambles;
static tl_tensor *outputs[MOST_OUTPUTS];
static const tl_tensor *kept_outputs[MOST_OUTPUTS]; /* those that the call did not make */

/* The case's tensor of this kind and number, or NULL. */
static tl_tensor *find(const char *kind, int number) {
    char key[64];
    snprintf(key, sizeof key, "%s/%s%d", name, kind, number);
    return tl_bundle_contains(recorded, key) ? RESULT(tl_bundle_get, recorded, key) : NULL;
}

/* What the recorded calls are written with. */

static tl_tensor *plain(int number) {
    const tl_tensor *x = find("input", number);
    tl_tensor *guarded = zeros_like(x);
    assert_ok(tl_copy(ctx, x, guarded));
    return guarded;
}

static tl_tensor *input(int number) {
    return scrambles ? scrambled(find("input", number), (uint64_t)number + 1) : plain(number);
}

static tl_tensor *updated(int number, tl_tensor *x) {
    kept_outputs[number] = x;
    return outputs[number] = x;
}

/* Plain inputs get a guarded destination, which a call that makes a new handle ignores. */
static tl_tensor **output(int number) {
    if (!scrambles && outputs[number] == NULL) {
        updated(number, zeros_like(find("output", number)));
    }
    return &outputs[number];
}

static void require_ok(const tl_context *context, tl_status status) {
    size_t stack = stack_used();
    if (stack > MOST_STACK) {
        cr_assert_fail("%s took %zu bytes of stack", name, stack);
    }
    if (status != TL_OK) {
        cr_assert_fail("%s: %s", name, tl_context_error(context));
    }
}

/* An output with no slack must have PyTorch's bits, but for those of a NaN. */
static void check_output(const tl_context *context, int number) {
    const tl_tensor *got = outputs[number], *expected = find("output", number);
    const tl_tensor *slack = find("slack", number);
    tl_dtype dtype = tl_tensor_dtype(expected);
    size_t rank = tl_tensor_rank(expected);
    if (tl_tensor_dtype(got) != dtype || tl_tensor_rank(got) != rank ||
        memcmp(tl_tensor_shape(got), tl_tensor_shape(expected), rank * sizeof(int64_t)) != 0) {
        cr_assert_fail("%s: output %d has the wrong dtype or shape", name, number);
    }
    for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
        double a = element(got, i), b = element(expected, i);
        if (memcmp(element_address(got, i), element_address(expected, i), tl_dtype_size(dtype)) !=
                0 &&
            !(isnan(a) && isnan(b)) && !(slack != NULL && fabs(a - b) <= element(slack, i))) {
            cr_assert_fail("%s (%s): element %ld of output %d is %.17g, and PyTorch's is %.17g",
                           name, tl_runtime_kernels(tl_context_runtime(context)), (long)i, number,
                           a, b);
        }
    }
}

/* Checks every output, and gives a copy of the first for the thread counts to agree on. */
static tl_status replay(tl_context *context, const void *number, tl_tensor **result) {
    run_case(context, *(const int *)number);
    tl_status status = tl_contiguous(context, outputs[0], result);
    for (int i = 0; i < MOST_OUTPUTS && find("output", i) != NULL; i++) {
        check_output(context, i);
        tl_tensor_destroy(outputs[i] != kept_outputs[i] ? outputs[i] : NULL);
        updated(i, NULL);
    }
    return status;
}

static void replay_family(case_runner *runner, const char *path) {
    run_case = runner;
    assert_ok(tl_bundle_load(ctx, path, NULL, &recorded));
    int number = 0;
    for (; run_case(NULL, number); number++) {
        assert_everywhere(replay, &number, find("output", 0), 0, INFINITY);
        drop_kept();
    }
    cr_assert_eq(number, strtol(tl_bundle_metadata(recorded, "cases"), NULL, 10));
    tl_bundle_destroy(recorded);
}

/* The stack is measured from here, below the large frame that the recorded arguments take. */
#define OK(call) (paint_stack(), require_ok(context, call))

/* A family's file expands to its case_runner and two tests. */
#define BEGIN_FAMILY(family)                                    \
    static bool run_##family(tl_context *context, int number) { \
        switch (number) {
#define CASE(number, case_name, ...) \
    case number:                     \
        name = case_name;            \
        if (context != NULL) {       \
            __VA_ARGS__              \
        }                            \
        return true;
// clang-format off
#define END_FAMILY(family)                                                           \
        default:                                                                     \
            return false;                                                            \
        }                                                                            \
    }                                                                                \
    TEST(pytorch, family##_match_on_every_kernel_table) {                            \
        replay_family(run_##family, "tests/reference/data/" #family ".safetensors"); \
    }                                                                                \
    TEST(pytorch, family##_match_under_other_strides) {                              \
        scrambles = true;                                                            \
        replay_family(run_##family, "tests/reference/data/" #family ".safetensors"); \
    }
// clang-format on

#include "reference/data/families.inc"
