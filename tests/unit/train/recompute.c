/* Saved results that the tape computes again, in place of holding them. */
#include "support/gradient.h"

enum { ROWS = 256, WIDTH = 256, BYTES = ROWS * WIDTH * sizeof(float) };

typedef enum { LAYER_NORM, RMS_NORM, NORM_OF_NORM, KINDS } kind;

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
    assert_ok(m->kind == RMS_NORM ? tl_rms_norm(context, in[0], in[1], 1, 1e-5, &y)
                                  : tl_layer_norm(context, in[0], in[1], in[2], 1, 1e-5, &y));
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
        /* Of two norms in a row, only the first one's result is recomputed. */
        cr_assert_eq(held / BYTES, k == NORM_OF_NORM, "kind %d holds %llu bytes", k,
                     (unsigned long long)held);
        cr_assert_eq(held_with_copy / BYTES, 1);
    }
}
