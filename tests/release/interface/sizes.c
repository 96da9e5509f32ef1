/* Programs built against an earlier release pass structs of that release's size. Each struct here
 * ends at a page that cannot be touched, so the library may neither refuse it nor go past it. */
#include "support/scratch_shm.h"

#define FIRST_RELEASED(type, bytes) ((type *)struct_of(bytes))

static void *struct_of(size_t bytes) {
    size_t *size = guarded_memory(bytes);
    *size = bytes;
    return size;
}

TEST(sizes, runtimes_and_contexts_take_structs_as_first_released) {
    tl_runtime *other;
    tl_context *context;
    cr_assert_eq(tl_runtime_create(FIRST_RELEASED(tl_runtime_options, 64), NULL, &other), TL_OK);
    cr_assert_eq(tl_context_create(other, FIRST_RELEASED(tl_context_options, 56), NULL, &context),
                 TL_OK);
    cr_assert_eq(tl_runtime_live_counts(other, FIRST_RELEASED(tl_live_counts, 56)), TL_OK);
    tl_context_destroy(context);
    destroy_unleaked(other);
}

TEST(sizes, operations_take_structs_as_first_released) {
    tl_tensor *x = zeros(TL_F32, SHAPE(1, 1, 2, 2));
    assert_ok(tl_profile_start(ctx));
    assert_ok(tl_allclose(ctx, x, x, 0, 0, false, FIRST_RELEASED(tl_closeness, 56)));
    cr_assert(tl_profile_get(ctx, 0, FIRST_RELEASED(tl_profile_entry, 40)));
    RESULT(tl_tensor_borrow, TL_U8, SCALAR, guarded_memory(1),
           FIRST_RELEASED(tl_borrow_options, 40));
    RESULT(tl_attention, x, x, x, NULL, FIRST_RELEASED(tl_attention_options, 24));
    RESULT(tl_max_pool, x, SHAPE(2, 2), FIRST_RELEASED(tl_pooling_options, 64));
    RESULT(tl_resize, TL_RESIZE_NEAREST, x, 1, 1, FIRST_RELEASED(tl_resize_options, 32));
    RESULT(tl_random_categorical, x, 1, FIRST_RELEASED(tl_categorical_options, 24));
    assert_ok(tl_sgd_step(ctx, x, x, NULL, 1, FIRST_RELEASED(tl_sgd_options, 40)));
    assert_ok(tl_adam_step(ctx, x, x, RESULT(tl_contiguous, x), RESULT(tl_contiguous, x),
                           zeros(TL_I64, SCALAR), 1, FIRST_RELEASED(tl_adam_options, 48)));
}

TEST(sizes, layers_take_structs_as_first_released) {
    const tl_tensor *matrix = zeros(TL_F32, SHAPE(3, 1)), *weights[4] = {matrix, matrix};
    tl_linear *linear;
    tl_conv *conv;
    tl_rnn *rnn;
    assert_ok(tl_linear_create(ctx, matrix, NULL, FIRST_RELEASED(tl_linear_options, 24), &linear));
    assert_ok(tl_conv_create(ctx, zeros(TL_F32, SHAPE(1, 1, 1)), NULL,
                             FIRST_RELEASED(tl_conv_options, 152), &conv));
    assert_ok(
        tl_rnn_create(ctx, TL_CELL_GRU, weights, 4, FIRST_RELEASED(tl_rnn_options, 16), &rnn));
    tl_linear_destroy(linear);
    tl_conv_destroy(conv);
    tl_rnn_destroy(rnn);
}

SHM_TEST(sizes, files_and_shared_memory_take_structs_as_first_released) {
    assert_ok(tl_npy_save(ctx, zeros(TL_U8, SCALAR), "x", FIRST_RELEASED(tl_save_options, 16)));
    RESULT(tl_npy_load, "x", FIRST_RELEASED(tl_load_options, 16));
    tl_queue *queue;
    assert_ok(tl_queue_create(ctx, "queue", stamped_fields, STAMPED_FIELDS, 1,
                              FIRST_RELEASED(tl_shared_options, 32), &queue));
    assert_ok(tl_queue_count(ctx, queue, FIRST_RELEASED(tl_queue_counts, 72)));
    tl_queue_destroy(queue);
    tl_loader *loader;
    tl_loader_options *options = FIRST_RELEASED(tl_loader_options, 64);
    options->workers = 1;
    assert_ok(
        tl_loader_create(ctx, "loader", stamped_fields, STAMPED_FIELDS, 1, 1, options, &loader));
    tl_loader_destroy(loader);
}
