/* The packed form that all layers share, through the linear layer. It reopens, passes between
 * running processes, and is never stored. */
#include "support/scratch_shm.h"

#include <string.h>

#define assert_not_stored(call) assert_status(call, TL_ERR_UNSUPPORTED, "is a packed layer")
#define PERSISTENT SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT)

/* Offsets in the header. */
enum { GEMM = 44, FEATURES = 48 };

static tl_tensor *packed_doubler(tl_context *context) {
    tl_linear *layer;
    tl_tensor **packed = slot();
    assert_ok(
        tl_linear_create(context, tensor_of(TL_F32, SHAPE(1, 1), VALUES(2)), NULL, NULL, &layer));
    assert_ok(tl_linear_packed(context, layer, packed));
    tl_linear_destroy(layer);
    return *packed;
}

static void assert_doubles(tl_linear *layer) {
    assert_values(RESULT(tl_linear_forward, layer, tensor_of(TL_F32, SHAPE(1), VALUES(21)), NULL),
                  SHAPE(1), VALUES(42));
    tl_linear_destroy(layer);
}

TEST(packed, reopens_frozen_weights_in_place_and_copies_others) {
    tl_tensor *packed = packed_doubler(ctx);
    tl_linear *layer;
    cr_assert(tl_tensor_is_read_only(packed));
    assert_ok(tl_linear_from_packed(ctx, packed, &layer));
    cr_assert_eq(tl_tensor_data(RESULT(tl_linear_packed, layer)), tl_tensor_data(packed));
    assert_doubles(layer);

    tl_tensor *writable = scrambled(packed, 1);
    assert_ok(tl_linear_from_packed(ctx, RESULT(tl_tensor_read_only, writable), &layer));
    assert_ok(tl_fill(ctx, 0, writable));
    assert_doubles(layer);
}

TEST(packed, refuses_another_release_instruction_set_kernel_or_kind) {
    enum { RELEASE = 8, INSTRUCTION_SET = 40, INPUTS = 64, DTYPE = 80 };
    static const struct {
        int64_t offset;
        tl_status status;
        const char *text;
    } changes[] = {{0, TL_ERR_FORMAT, "not a packed layer"},
                   {RELEASE, TL_ERR_VERSION, "packed by release 64."},
                   {INSTRUCTION_SET, TL_ERR_VERSION, "instruction set"},
                   {GEMM, TL_ERR_FORMAT, "header is damaged"},
                   {INPUTS, TL_ERR_FORMAT, "its settings need"},
                   {DTYPE, TL_ERR_FORMAT, "damaged"}};
    tl_tensor *packed = packed_doubler(ctx);
    tl_linear *layer;
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        tl_tensor *changed = RESULT(tl_contiguous, packed);
        set_element(changed, changes[i].offset, 64);
        assert_status(tl_linear_from_packed(ctx, changed, &layer), changes[i].status,
                      changes[i].text);
        cr_assert_null(layer);
    }
    tl_conv *conv;
    assert_status(tl_conv_from_packed(ctx, packed, &conv), TL_ERR_FORMAT,
                  "a packed linear layer, expected convolution");
    assert_status(tl_linear_from_packed(ctx, zeros(TL_F32, SHAPE(300)), &layer), TL_ERR_FORMAT,
                  "f32 [300]");
}

TEST(packed, a_layer_from_a_cpu_with_other_features_opens_only_if_its_kernel_is_the_same) {
    tl_tensor *foreign = RESULT(tl_contiguous, packed_doubler(ctx));
    tl_linear *layer;
    set_element(foreign, FEATURES, 64);
    assert_ok(tl_linear_from_packed(ctx, foreign, &layer));
    assert_doubles(layer);
    set_element(foreign, GEMM, 64);
    assert_status(tl_linear_from_packed(ctx, foreign, &layer), TL_ERR_VERSION,
                  "another GEMM kernel");
}

TEST(packed, a_layer_keeps_its_own_kernels_in_another_runtime) {
    tl_runtime *portable;
    tl_context *other;
    tl_linear *layer;
    assert_ok(tl_runtime_create(
        &(tl_runtime_options){.size = sizeof(tl_runtime_options), .max_isa = TL_ISA_PORTABLE}, NULL,
        &portable));
    assert_ok(tl_context_create(portable, NULL, NULL, &other));
    assert_ok(tl_linear_from_packed(other, packed_doubler(other), &layer));
    tl_context_destroy(other);
    tl_runtime_destroy(portable);
    assert_doubles(layer);
}

static void *allocate_dirty(void *user, size_t bytes, size_t alignment) {
    void *block = allocate_guarded(NULL, bytes, alignment);
    return memset(block, *(const int *)user, bytes);
}

/* Each kind of layer and method, with sizes that leave panels and vectors partly empty. */
static tl_tensor *packed_layers(tl_context *context) {
    static const int64_t convolutions[][3] = {
        {1, 17, 9}, {1, 5, 3}, {1, 5, 37}, {7, 1, 7}, {3, 4, 12}};
    enum { CONVOLUTIONS = 2 * COUNT_OF(convolutions) };
    tl_tensor *parts[CONVOLUTIONS + 3];
    for (size_t i = 0; i < CONVOLUTIONS; i++) {
        const int64_t *sizes = convolutions[i / 2];
        tl_conv_options options = {.size = sizeof options, .groups = sizes[0]};
        if (i % 2 == 1) {
            options.flags = TL_CONV_TRANSPOSED;
            options.stride[1] = 2;
        }
        tl_conv *layer;
        assert_ok(tl_conv_create(context, random_tensor(TL_F32, SHAPE(sizes[2], sizes[1], 3, 3), i),
                                 NULL, &options, &layer));
        parts[i] = RESULT(tl_conv_packed, layer);
        tl_conv_destroy(layer);
    }
    for (size_t i = 0; i < 2; i++) {
        tl_linear *layer;
        assert_ok(tl_linear_create(context, random_tensor(i ? TL_F64 : TL_F32, SHAPE(3, 71), i),
                                   NULL, NULL, &layer));
        parts[CONVOLUTIONS + i] = RESULT(tl_linear_packed, layer);
        tl_linear_destroy(layer);
    }
    tl_rnn *layer;
    const tl_tensor *weight = random_tensor(TL_F32, SHAPE(9, 3), 1);
    assert_ok(tl_rnn_create(context, TL_CELL_GRU, (const tl_tensor *[]){weight, weight, NULL, NULL},
                            4, NULL, &layer));
    parts[CONVOLUTIONS + 2] = RESULT(tl_rnn_packed, layer);
    tl_rnn_destroy(layer);
    return RESULT(tl_concatenate, (const tl_tensor *const *)parts, COUNT_OF(parts), 0);
}

TEST(packed, a_layer_holds_nothing_of_what_its_memory_held_before) {
    int dirt = 0;
    tl_runtime *dirty;
    tl_context *other;
    assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .allocate = allocate_dirty,
                                        .deallocate = deallocate_guarded, .user = &dirt),
                                NULL, &dirty));
    assert_ok(tl_context_create(dirty, OPTIONS(tl_context_options, .flags = TL_CONTEXT_NO_CACHE),
                                NULL, &other));
    tl_tensor *clean = packed_layers(other);
    dirt = 0xA5;
    assert_same_bits(packed_layers(other), clean);
    drop_kept();
    tl_context_destroy(other);
    destroy_unleaked(dirty);
}

static tl_bundle *bundle_with(const tl_tensor *x) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "first", zeros(TL_F32, SCALAR)));
    assert_ok(tl_bundle_add(ctx, bundle, "fc", x));
    return bundle;
}

FILE_TEST(packed, a_layer_is_not_saved) {
    tl_tensor *packed = packed_doubler(ctx);
    assert_not_stored(tl_bundle_save(ctx, bundle_with(packed), "file", NULL));
    assert_not_stored(tl_npy_save(ctx, scrambled(packed, 1), "file", NULL));
    cr_assert_eq(count_files("."), 0);
    assert_ok(tl_npy_save(ctx, RESULT(tl_tensor_slice, packed, 0, 1, 100, 1), "other bytes", NULL));
}

SHM_TEST(packed, a_layer_is_shared_but_never_persistent) {
    tl_tensor *packed = packed_doubler(ctx);
    tl_bundle *bundle = bundle_with(packed), *shared;
    tl_board *board;
    assert_not_stored(tl_shared_create_from(ctx, "name", packed, PERSISTENT, slot()));
    assert_not_stored(tl_bundle_share(ctx, "name", bundle, PERSISTENT, &shared));
    assert_not_stored(tl_board_create(ctx, "name", bundle, 1, 1, PERSISTENT, &board));
    cr_assert_eq(count_files(SEGMENTS), 0);

    tl_bundle *blank = bundle_with(zeros(TL_U8, tl_tensor_shape(packed), 1));
    assert_ok(tl_board_create(ctx, "kept", blank, 1, 1, PERSISTENT, &board));
    assert_not_stored(tl_board_publish(ctx, board, bundle, NULL));
    cr_assert_eq(tl_board_version(board), 1);
    tl_board_destroy(board);
    assert_ok(tl_shared_unlink(ctx, "kept"));

    assert_same_bits(RESULT(tl_shared_create_from, "tensor", packed, NULL), packed);
    assert_ok(tl_bundle_share(ctx, "bundle", bundle, NULL, &shared));
    assert_ok(tl_board_create(ctx, "board", bundle, 1, 1, NULL, &board));
    assert_ok(tl_board_publish(ctx, board, bundle, NULL));
    tl_board_destroy(board);
    tl_bundle_destroy(shared);
}
