/* Every limit of docs/limits.md, at the limit and one past it. */
#include "shm/segment/layout.h"
#include "support/scratch_shm.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define FIELDS stamped_fields, STAMPED_FIELDS

/* `call` gives `status` when `n` is `most`, and when it is one more a limit that `text` names. */
#define assert_limit_with(status, most, text, call)                              \
    for (int64_t n = (most); n <= (int64_t)(most) + 1; n++) {                    \
        bool past = n > (int64_t)(most);                                         \
        assert_status(call, past ? TL_ERR_LIMIT : (status), past ? (text) : ""); \
    }                                                                            \
    (void)0

#define assert_limit(most, text, call) assert_limit_with(TL_OK, most, text, call)

/* The same for a function that gives a handle of this kind. */
#define assert_limit_of(kind, most, text, function, ...)                                          \
    do {                                                                                          \
        tl_##kind *made = NULL;                                                                   \
        assert_limit(most, text, (tl_##kind##_destroy(made), function(ctx, __VA_ARGS__, &made))); \
    } while (0)

static const int64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};

/* `length` times the character, kept. */
static char *repeated(char character, int64_t length) {
    return memset(guarded_memory((size_t)length + 1), character, (size_t)length);
}

/* A tensor of any size in no memory. */
static tl_tensor *vast(const int64_t *shape, size_t rank) {
    return RESULT(tl_tensor_broadcast, zeros(TL_F32, SCALAR), shape, rank);
}

/* What is too large to make at its limit must get as far as asking for the memory. */
static void limit_the_memory(void) {
    fixture_close();
    assert_ok(
        tl_runtime_create(OPTIONS(tl_runtime_options, .memory_limit = 1 << 20), NULL, &runtime));
    assert_ok(tl_context_create(runtime, NULL, NULL, &ctx));
}

TEST(limits, axes) {
    const char *name = "8 (TL_MAX_RANK)";
    assert_limit(TL_MAX_RANK, name, tl_tensor_zeros(ctx, TL_F32, ones, n, slot()));
    assert_limit(TL_MAX_RANK, name, tl_tensor_reshape(ctx, vast(SCALAR), ones, n, slot()));
    assert_limit(TL_MAX_RANK, name, tl_tensor_broadcast(ctx, vast(SCALAR), ones, n, slot()));
    assert_limit(TL_MAX_RANK, name, tl_tensor_unsqueeze(ctx, vast(ones, n - 1), 0, slot()));
    assert_limit(TL_MAX_RANK, name,
                 tl_stack(ctx, (const tl_tensor *[]){vast(ones, n - 1)}, 1, 0, slot()));
    assert_limit(TL_MAX_RANK, name,
                 tl_embedding(ctx, vast(ones, 2), zeros(TL_I32, ones, n - 1), slot()));
}

TEST(limits, elements) {
    const int64_t most = INT64_C(1) << 56;
    char data[1];
    assert_limit(most, "2^56 elements", tl_tensor_broadcast(ctx, vast(SCALAR), &n, 1, slot()));
    assert_limit(most / 2, "2^56 elements", tl_tensor_zeros(ctx, TL_U8, SHAPE(n, 0, 2), slot()));
    assert_limit(most - 1, "2^56 elements",
                 tl_tensor_borrow(ctx, TL_U8, SHAPE(2), data,
                                  OPTIONS(tl_borrow_options, .strides = &n), slot()));
}

TEST(limits, threads_and_cpus) {
    assert_limit(TL_MAX_CPUS - 1, "TL_MAX_CPUS", tl_context_set_cpus(ctx, ARRAY(uint32_t, n)));
    assert_ok(tl_context_set_cpus(ctx, NULL, 0));
    assert_limit(TL_MAX_THREADS, "TL_MAX_THREADS", tl_context_set_threads(ctx, n));
    cr_assert_eq(tl_context_threads(ctx), TL_MAX_THREADS);
    assert_values(
        RESULT(tl_reduce_all, TL_REDUCE_SUM, RESULT(tl_tensor_full, TL_F32, SHAPE(1 << 22), 1)),
        SCALAR, VALUES(1 << 22));
}

TEST(limits, layers) {
    limit_the_memory();
    const char *name = "limit of 2147483647";
    tl_linear *linear;
    tl_conv *conv;
    tl_rnn *rnn;
    assert_limit_with(TL_ERR_MEMORY, INT32_MAX, name,
                      tl_linear_create(ctx, vast(SHAPE(1, n)), NULL, NULL, &linear));
    assert_limit_with(TL_ERR_MEMORY, INT32_MAX, name,
                      tl_conv_create(ctx, vast(SHAPE(n, 1, 1)), NULL, NULL, &conv));
    assert_limit_with(TL_ERR_MEMORY, 1 << 24, "16777216 taps",
                      tl_conv_create(ctx, vast(SHAPE(1, 1, n)), NULL, NULL, &conv));
    assert_limit_with(TL_ERR_MEMORY, INT32_MAX, name,
                      tl_rnn_create(ctx, TL_CELL_GRU,
                                    (const tl_tensor *[4]){vast(SHAPE(3, n)), vast(SHAPE(3, 1))}, 4,
                                    NULL, &rnn));
    assert_limit(INT32_MAX, name,
                 tl_max_pool(ctx, vast(ones, 2), ones, 1,
                             OPTIONS(tl_pooling_options, .stride = {n}), slot()));
}

FILE_TEST(limits, stacked_recurrent_layers) {
    const tl_tensor *weights[4 * (TL_MAX_RNN_LAYERS + 1)] = {0};
    tl_bundle *bundles[] = {new_bundle(), new_bundle()};
    for (int index = 0; index < 2 * (TL_MAX_RNN_LAYERS + 1); index++) {
        char name[32];
        int layer = index / 2;
        snprintf(name, sizeof name, "weight_%s_l%d", index % 2 ? "hh" : "ih", layer);
        const tl_tensor *weight = weights[4 * layer + index % 2] = vast(SHAPE(3, 1));
        for (int which = layer / TL_MAX_RNN_LAYERS; which < 2; which++) {
            assert_ok(tl_bundle_add(ctx, bundles[which], name, weight));
        }
    }
    const char *name = "layers are past the limit of 64";
    assert_limit_of(rnn, TL_MAX_RNN_LAYERS, name, tl_rnn_create, TL_CELL_GRU, weights, 4 * n, NULL);
    assert_limit_of(rnn, TL_MAX_RNN_LAYERS, name, tl_rnn_from_bundle, TL_CELL_GRU,
                    bundles[n - TL_MAX_RNN_LAYERS], "", NULL);
}

/* A file of `bytes`, which starts so and has a hole for the rest. */
static const char *file_of(int64_t bytes, const void *start, size_t start_bytes) {
    write_file("f", start, start_bytes);
    cr_assert_eq(truncate("f", bytes), 0);
    return "f";
}

FILE_TEST(limits, bytes_of_a_header) {
    const char *name = "TL_MAX_HEADER_BYTES is 100000000";
    char *spaces = repeated(' ', TL_MAX_HEADER_BYTES);
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "key", spaces));
    assert_status(tl_bundle_save(ctx, bundle, "f", NULL), TL_ERR_LIMIT, name);
    drop_bundles();

    limit_the_memory();
    char *index = repeated(' ', 512);
    index[0] = '{';
    assert_limit_with(TL_ERR_MEMORY, TL_MAX_HEADER_BYTES, name,
                      tl_bundle_load(ctx, file_of(n, index, 512), NULL, &bundle));
    assert_limit_with(TL_ERR_MEMORY, TL_MAX_HEADER_BYTES, name,
                      tl_bundle_load(ctx, file_of(8 + n, (int64_t[]){n, '{'}, 16), NULL, &bundle));
    const int64_t npy_2_0 = INT64_C(0x000259504d554e93);
    assert_limit_with(TL_ERR_MEMORY, TL_MAX_HEADER_BYTES, name,
                      tl_npy_load(ctx, file_of(12 + n, (int64_t[]){npy_2_0, n}, 12), NULL, slot()));
}

static const char *file_nested_to(int64_t depth) {
    char header[2 * TL_MAX_JSON_DEPTH + 100];
    snprintf(header, sizeof header, "{'x':{'dtype':'U8','shape':[],'data_offsets':[0,1],'y':%s%s}}",
             repeated('[', depth - 2), repeated(']', depth - 2));
    write_safetensors("f", header, BYTES("\7"));
    return "f";
}

FILE_TEST(limits, nesting_of_json) {
    assert_limit_of(bundle, TL_MAX_JSON_DEPTH, "TL_MAX_JSON_DEPTH, which is 128", tl_bundle_load,
                    file_nested_to(n), NULL);
}

SHM_TEST(limits, names_namespaces_and_directories) {
    assert_limit(TL_MAX_SHARED_NAME, "TL_MAX_SHARED_NAME",
                 tl_shared_create(ctx, repeated('x', n), TL_U8, SCALAR, NULL, slot()));
    assert_runtime_refused(
        OPTIONS(tl_runtime_options, .shared_namespace = repeated('x', TL_MAX_NAMESPACE + 1)),
        TL_ERR_LIMIT, "shared_namespace has 65 bytes, and the limit is 64");
    assert_runtime_refused(OPTIONS(tl_runtime_options, .shared_directory = repeated('/', 1024)),
                           TL_ERR_LIMIT, "shared_directory has 1024 bytes, and the limit is 1023");
    assert_runtime_refused(OPTIONS(tl_runtime_options, .shared_directory = repeated('x', 1023)),
                           TL_ERR_LIMIT, "made absolute, is past the limit of 1023 bytes");

    /* All three at once, with every byte escaped in the file's name. */
    char *directory = repeated('/', 1023), *name = repeated('/', TL_MAX_SHARED_NAME);
    const char *shared_namespace = repeated('/', TL_MAX_NAMESPACE);
    const char *own = tl_runtime_shared_directory(runtime);
    memcpy(directory + 1023 - strlen(own), own, strlen(own) + 1);
    tl_context *longest = context_in(directory, shared_namespace);
    stamp_tensor(keep(new_counters(longest, name, 1)), 7);
    cr_assert_eq(stamp_of_tensor(keep(open_tensor(longest, name))), 7);
    tl_listing *listing;
    CHECK_OK(longest, tl_shared_list(longest, 0, &listing));
    cr_assert_eq(tl_listing_count(listing), 1);
    cr_assert_str_eq(tl_listing_get(listing, 0)->shared_namespace, shared_namespace);
    cr_assert_str_eq(tl_listing_get(listing, 0)->name, name);
    tl_listing_destroy(listing);
    tl_context_destroy(longest);
}

#define LOADER(...) OPTIONS(tl_loader_options, __VA_ARGS__)

SHM_TEST(limits, capacities_of_shared_structures) {
    const char *name = "1024 (TL_MAX_PARTICIPANTS)";
    tl_bundle *empty = new_bundle();
    assert_limit_of(barrier, TL_MAX_PARTICIPANTS, name, tl_barrier_create, "x", n, NULL);
    assert_limit_of(group, TL_MAX_PARTICIPANTS, name, tl_group_create, "x", 0, n, NULL);
    assert_limit_of(board, TL_MAX_PARTICIPANTS, name, tl_board_create, "x", empty, n, 1, NULL);
    assert_limit_of(board, TL_MAX_PARTICIPANTS, name, tl_board_create, "x", empty, 1, n, NULL);
    assert_limit_of(loader, TL_MAX_PARTICIPANTS, name, tl_loader_create, "x", FIELDS, 1, 1,
                    LOADER(.workers = n));
    assert_limit_of(semaphore, TL_MAX_PERMITS, "TL_MAX_PERMITS", tl_semaphore_create, "x", n, n,
                    NULL);
    assert_limit_of(queue, TL_MAX_SLOTS, "TL_MAX_SLOTS", tl_queue_create, "x", FIELDS, n, NULL);
    assert_limit_of(loader, TL_MAX_SLOTS, "TL_MAX_SLOTS", tl_loader_create, "x", FIELDS, 1, 1,
                    LOADER(.workers = 1, .prefetch = n - 1, .held = 1));
    assert_limit_of(loader, (INT64_C(1) << 48) - 1, "below 2^48", tl_loader_create, "x", FIELDS, n,
                    1, LOADER(.workers = 1));
    assert_limit_of(loader, TL_MAX_SHARDS, "TL_MAX_SHARDS", tl_loader_create_stream, "x", FIELDS, n,
                    1, LOADER(.workers = 1));
    assert_limit_of(loader, (1 << 28) - 1, "below 2^48", tl_loader_create_stream, "x", NULL, 0,
                    1024, 1024, LOADER(.workers = 1, .world_size = n));
    assert_limit_of(queue, TL_MAX_RANK, "TL_MAX_RANK", tl_queue_create, "x",
                    &(tl_field){"x", TL_U8, n, {0}}, 1, 1, NULL);
    assert_limit_of(loader, TL_MAX_RANK - 1, "none for the batch", tl_loader_create, "x",
                    &(tl_field){"x", TL_U8, n, {0}}, 1, 1, 1, LOADER(.workers = 1));
}

/* A slot is a multiple of 64 bytes, and 32 of them start after eight pages. */
SHM_TEST(limits, bytes_of_a_segment) {
    tl_queue *queue;
    assert_limit_with(
        TL_ERR_NO_SPACE, ((INT64_C(1) << 60) - 11 * 4096) / 32 - 64, "2^60 bytes",
        tl_queue_create(ctx, "x", &(tl_field){"x", TL_U8, 1, {n}}, 1, 32, NULL, &queue));
}

SHM_TEST(limits, an_errors_text_is_cut_short) {
    tl_queue *queue;
    tl_slot *held;
    assert_ok(tl_queue_create(ctx, "q", FIELDS, 1, NULL, &queue));
    for (int64_t length = 400; length <= 401; length++) {
        assert_ok(tl_queue_reserve(ctx, queue, 0, &held));
        assert_ok(tl_slot_commit_error(ctx, held, repeated('x', length)));
        tl_slot_destroy(held);
        assert_status(tl_queue_pop(ctx, queue, 0, &held), TL_ERR_WORKER_FAILED, "x");
        cr_assert_str_eq(strchr(tl_context_error(ctx), 'x'), repeated('x', 400));
    }
    tl_queue_destroy(queue);
}

SHM_TEST(limits, participants_that_join) {
    struct rlimit descriptors;
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &descriptors), 0);
    descriptors.rlim_cur = 2 * TL_MAX_PARTICIPANTS;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &descriptors), 0);
    tl_queue *queues[TL_MAX_PARTICIPANTS + 1];
    assert_ok(tl_queue_create(ctx, "q", FIELDS, 1, NULL, &queues[0]));
    for (size_t index = 1; index <= TL_MAX_PARTICIPANTS; index++) {
        assert_ok(tl_queue_open(ctx, "q", NULL, &queues[index]));
        assert_ok(tl_queue_join(ctx, queues[index], TL_QUEUE_PRODUCER));
    }
    assert_status(send_stamp(ctx, queues[0], 0, 1), TL_ERR_LIMIT,
                  "1024 producers, which is the limit (TL_MAX_PARTICIPANTS)");
    for (size_t index = 1; index <= TL_MAX_PARTICIPANTS; index++) {
        tl_queue_destroy(queues[index]);
    }
    assert_ok(send_stamp(ctx, queues[0], 0, 1));
    tl_queue_destroy(queues[0]);
}

/* Through the plan alone, whose texts can all be one: a bundle would hold a gigabyte of them. */
static tl_status plan_metadata_of(int64_t bytes) {
    enum { TEXTS = 1024, LENGTH = (1 << 20) - 1 };
    const char *texts[TEXTS] = {repeated('x', bytes - (TEXTS - 1) * (LENGTH + 1) - 1)};
    for (size_t index = 1; index < TEXTS; index++) {
        texts[index] = index == 1 ? repeated('x', LENGTH) : texts[1];
    }
    tl_contents contents = {TL_SEGMENT_BUNDLE, .metadata = texts, .metadata_count = TEXTS / 2};
    return TL_CALL(ctx, "plan",
                   tl_segment_layout_new(ctx, &contents, &(tl_header){0}, &(tl_segment_layout){0}));
}

TEST(limits, bytes_of_a_segments_description) {
    limit_the_memory();
    assert_limit_with(TL_ERR_MEMORY, 1 << 30, "the limit is 1073741824", plan_metadata_of(n));
}
