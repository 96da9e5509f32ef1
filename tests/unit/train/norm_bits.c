/* The gradients of softmax, the norms and attention have the same bits with AVX2, AVX-512 and NEON:
 * see tests/unit/ops/same_bits.c. */
#include "support/digest.h"

enum { INPUTS = 4 };

typedef struct recording {
    tl_tape *tape;
    const tl_tensor *plain[INPUTS], *in[INPUTS];
} recording;

static void begin(recording *r) {
    assert_ok(tl_tape_create(ctx, &r->tape));
    for (size_t i = 0; i < INPUTS; i++) {
        r->in[i] = RESULT(tl_tape_watch, r->tape, r->plain[i]);
    }
}

static void note_gradients(recording *r, const tl_tensor *y) {
    note_bits(y);
    const tl_tensor *seed =
        random_tensor(tl_tensor_dtype(y), tl_tensor_shape(y), tl_tensor_rank(y), 9);
    assert_ok(tl_tape_backward(ctx, r->tape, y, seed, NULL));
    tl_tensor *gradients[INPUTS] = {NULL};
    assert_ok(tl_tape_gradients(ctx, r->tape, r->plain, INPUTS, gradients));
    for (size_t i = 0; i < INPUTS; i++) {
        note_bits(keep(gradients[i]));
    }
    tl_tape_destroy(r->tape);
    drop_kept();
}

static void norms(void) {
    static const int64_t shapes[][3] = {{9, 2, 3}, {2, 22, 17}, {2, 38, 45}, {1, 4, 1100}};
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        const int64_t *n = shapes[i / 2];
        const tl_dtype dtype = i % 2 ? TL_F64 : TL_F32;
        recording r = {.plain = {random_tensor(dtype, n, 3, 1), random_tensor(dtype, n + 1, 1, 2),
                                 random_tensor(dtype, n + 2, 1, 3),
                                 random_tensor(dtype, n + 2, 1, 4)}};
        begin(&r);
        const tl_tensor *y = RESULT(tl_layer_norm, r.in[0], r.in[2], r.in[3], 1, 1e-5);
        y = RESULT(tl_group_norm, RESULT(tl_softmax, y, 2), r.in[1], NULL, 2, 1e-5);
        y = RESULT(tl_rms_norm, RESULT(tl_log_softmax, y, 1), r.in[2], 1, 1e-5);
        y = i % 3 == 0 ? y : RESULT(tl_channels_last, y);
        y = RESULT(tl_batch_norm_train, y, NULL, NULL, r.in[1], r.in[1], 0.1, 1e-5);
        note_gradients(&r, RESULT(tl_l2_normalize, y, 2, 1e-12));
    }
}

TEST(same_bits, in_the_gradients_of_norms) {
    assert_digest(norms, 0xEE9707DBA28866C6);
}

static void attention(void) {
    /* Queries, keys, features, the rows of the mask and the window. */
    static const int64_t cases[][5] = {{1, 70, 5, 1, 0}, {37, 9, 33, 37, 0}, {75, 131, 17, 1, 50}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const int64_t *n = cases[i / 2];
        const tl_dtype dtype = i % 2 ? TL_F64 : TL_F32;
        recording r = {.plain = {random_tensor(dtype, SHAPE(3, n[0], n[2]), 1),
                                 random_tensor(dtype, SHAPE(n[1], n[2]), 2),
                                 random_tensor(dtype, SHAPE(n[1], n[2] + 2), 3),
                                 random_tensor(dtype, SHAPE(n[3], n[1]), 4)}};
        const tl_attention_options *options =
            OPTIONS(tl_attention_options, .flags = n[4] != 0 ? TL_ATTENTION_CAUSAL : 0,
                    .sliding_window = n[4], .dropout = i % 3 == 1 ? 0.2 : 0);
        assert_ok(tl_context_seed(ctx, 1, 0));
        begin(&r);
        note_gradients(&r, RESULT(tl_attention, r.in[0], r.in[1], r.in[2], r.in[3], options));
    }
}

TEST(same_bits, in_the_gradient_of_attention) {
    assert_digest(attention, 0x7359EAC6B20CDD97);
}
