/* Saved results that the tape computes again, in place of holding them. */
#include "support/gradient.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 256, WIDTH = 256, BYTES = ROWS * WIDTH * sizeof(float) };

typedef enum { LAYER_NORM, RMS_NORM, NORM_OF_NORM, GELU, FUSED_SILU, KINDS } kind;

typedef struct model {
    kind kind;
    bool copies;    /* a copy of the result cannot be recomputed */
    uint64_t *held; /* receives the bytes that the forward pass leaves in use */
} model;

static tl_status replace(tl_status status, tl_tensor **x, tl_tensor **by) {
    tl_tensor_destroy(*x);
    *x = *by;
    *by = NULL;
    return status;
}

/* The sum of the squares of a layer's result. The inputs are x, a weight and a bias. */
static tl_status forward(tl_context *context, const tl_tensor *const *in, const void *user,
                         tl_tensor **loss) {
    const model *m = user;
    const uint64_t before = live_counts(runtime).bytes;
    tl_tensor *y = NULL, *next = NULL;
    if (m->kind == GELU) {
        assert_ok(tl_unary(context, TL_UNARY_GELU, in[0], &y));
    } else if (m->kind == FUSED_SILU) {
        assert_ok(tl_linear_apply(context, in[0], in[0], in[2],
                                  OPTIONS(tl_linear_options, .activation = TL_ACTIVATION_SILU),
                                  &y));
    } else if (m->kind == RMS_NORM) {
        assert_ok(tl_rms_norm(context, in[0], in[1], 1, 1e-5, &y));
    } else {
        assert_ok(tl_layer_norm(context, in[0], in[1], in[2], 1, 1e-5, &y));
    }
    if (m->kind == NORM_OF_NORM) {
        assert_ok(replace(tl_rms_norm(context, y, in[2], 1, 1e-5, &next), &y, &next));
    }
    if (m->copies) {
        assert_ok(replace(tl_cast(context, y, TL_F32, &next), &y, &next));
    }
    assert_ok(replace(tl_binary(context, TL_BINARY_MULTIPLY, y, y, &next), &y, &next));
    assert_ok(replace(tl_reduce_all(context, TL_REDUCE_SUM, y, loss), &y, &next));
    *m->held = live_counts(runtime).bytes - before;
    return TL_OK;
}

static tl_tensor *owned(const int64_t *shape, size_t rank, uint64_t seed) {
    return RESULT(tl_cast, random_tensor(TL_F32, shape, rank, seed), TL_F32);
}

TEST(recompute, saves_memory_and_changes_no_bit) {
    const tl_tensor *in[] = {RESULT(tl_tensor_transpose, owned(SHAPE(WIDTH, ROWS), 1), 0, 1),
                             owned(SHAPE(WIDTH), 2), owned(SHAPE(WIDTH), 3)};
    const tl_tensor *seed = tensor_of(TL_F32, SCALAR, VALUES(1));
    for (kind k = 0; k < KINDS; k++) {
        tl_tensor *recomputed[COUNT_OF(in)], *expected[COUNT_OF(in)];
        uint64_t held, held_with_copy;
        gradients_of(forward, &(model){k, false, &held}, in, COUNT_OF(in), seed, recomputed);
        gradients_of(forward, &(model){k, true, &held_with_copy}, in, COUNT_OF(in), seed, expected);
        for (size_t i = 0; i < COUNT_OF(in); i++) {
            assert_same_bits(recomputed[i], expected[i]);
        }
        /* Of two norms in a row, only the first one's result is recomputed. A fused layer keeps
         * its activation's input. */
        cr_assert_eq(held / BYTES, k == NORM_OF_NORM || k == FUSED_SILU, "kind %d holds %llu bytes",
                     k, (unsigned long long)held);
        cr_assert_eq(held_with_copy / BYTES, k == FUSED_SILU ? 2 : 1);
    }
}

/* Grants `*left` more allocations. */
static void *allocate(void *left, size_t bytes, size_t alignment) {
    void *block = NULL;
    return (*(int *)left)-- > 0 && posix_memalign(&block, alignment, bytes) == 0 ? block : NULL;
}

static void deallocate(void *left, void *block, size_t bytes, size_t alignment) {
    (void)left, (void)bytes, (void)alignment;
    free(block);
}

TEST(recompute, a_pass_that_runs_out_of_memory_goes_on) {
    const tl_tensor *plain = owned(SHAPE(ROWS, WIDTH), 1);
    const tl_tensor *seed = tensor_of(TL_F32, SCALAR, VALUES(1));
    const model gelu = {GELU, false, &(uint64_t){0}};
    tl_tensor *expected;
    gradients_of(forward, &gelu, &plain, 1, seed, &expected);
    int left = INT_MAX, granted = 0;
    tl_runtime *own;
    tl_context *context;
    cr_assert_eq(tl_runtime_create(OPTIONS(tl_runtime_options, .allocate = allocate,
                                           .deallocate = deallocate, .user = &left),
                                   NULL, &own),
                 TL_OK);
    cr_assert_eq(tl_context_create(
                     own, OPTIONS(tl_context_options, .threads = 1, .flags = TL_CONTEXT_NO_CACHE),
                     NULL, &context),
                 TL_OK);
    for (tl_status status = TL_ERR_MEMORY; status != TL_OK; granted++) {
        tl_tape *tape;
        tl_tensor *x, *loss = NULL, *gradient = NULL;
        assert_ok(tl_tape_create(context, &tape));
        assert_ok(tl_tape_watch(context, tape, plain, &x));
        assert_ok(forward(context, (const tl_tensor *[]){x}, &gelu, &loss));
        left = granted;
        status = tl_tape_backward(context, tape, loss, NULL, NULL);
        left = INT_MAX;
        cr_assert(status == TL_OK || status == TL_ERR_MEMORY);
        assert_ok(status == TL_OK ? TL_OK : tl_tape_backward(context, tape, loss, NULL, NULL));
        assert_ok(tl_tape_gradients(context, tape, &plain, 1, &gradient));
        cr_assert(memcmp(tl_tensor_data(gradient), tl_tensor_data(expected), BYTES) == 0);
        tl_tensor_destroy(gradient);
        tl_tensor_destroy(loss);
        tl_tensor_destroy(x);
        tl_tape_destroy(tape);
    }
    cr_assert_gt(granted, 3);
    tl_context_destroy(context);
    destroy_unleaked(own);
}
