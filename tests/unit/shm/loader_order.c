/* An order that the user supplies for each epoch. */
#include "support/loading.h"

#include <stdio.h>
#include <string.h>

/* What give_listed gives. The sizes may be NULL. */
static const tl_tensor *listed_indices, *listed_sizes;

static tl_status give_listed(void *user, tl_context *context, uint64_t epoch, tl_tensor **indices,
                             tl_tensor **batch_sizes, tl_error *error) {
    (void)user;
    CHECK_OK(context, tl_cast(context, listed_indices, tl_tensor_dtype(listed_indices), indices));
    if (listed_sizes != NULL) {
        CHECK_OK(context, tl_cast(context, listed_sizes, TL_U8, batch_sizes));
    }
    snprintf(error->message, sizeof error->message, "no weights");
    return epoch == 99 ? TL_ERR_IO : TL_OK;
}

/* The rest of the epoch, as in "1 2|3|". */
static const char *batches_left(void) {
    static char text[128];
    char *end = text;
    tl_slot *batch;
    for (*end = '\0'; tl_loader_next(ctx, loader, PATIENCE, &batch) == TL_OK; end[-1] = '|') {
        check_stamped_batch(ctx, batch, 0);
        for (size_t row = 0; row < tl_slot_sample_count(batch); row++) {
            end += snprintf(end, 8, "%d ", (int)tl_slot_indices(batch)[row]);
        }
        tl_slot_destroy(batch);
    }
    assert_next(TL_ERR_CLOSED, "no more batches");
    return text;
}

static const char *batches_with(tl_loader_options options) {
    options.order = give_listed;
    start_loader(load_stamped, 10, 3, options);
    const char *text = batches_left();
    stop_loader();
    return text;
}

#define assert_batches(expected, ...) cr_assert_str_eq(batches_with(LOADER(__VA_ARGS__)), expected)

SHM_TEST(loader_order, of_samples_may_repeat_and_is_batched_and_sharded_as_the_loaders_own) {
    listed_indices = tensor_of(TL_I32, SHAPE(7), VALUES(9, 9, 0, 4, 9, 2, 1));
    assert_batches("9 9 0|4 9 2|1|", .workers = 0);
    assert_batches("9 9 0|4 9 2|1|", .workers = 2);
    assert_batches("9 9 0|4 9 2|", .flags = TL_LOADER_DROP_LAST);
    assert_batches("9 4 2|", .rank = 1, .world_size = 2);
    assert_batches("9 4 2|9|", .rank = 1, .world_size = 2, .flags = TL_LOADER_PAD_SHARDS);
    listed_indices = zeros(TL_I64, SHAPE(0));
    assert_batches("", .workers = 1, .flags = TL_LOADER_SHUFFLE);
}

SHM_TEST(loader_order, of_batches_keeps_each_whole) {
    listed_indices = tensor_of(TL_I64, SHAPE(9), VALUES(8, 7, 6, 5, 4, 3, 2, 1, 0));
    listed_sizes = tensor_of(TL_U8, SHAPE(5), VALUES(1, 3, 2, 1, 2));
    assert_batches("8|7 6 5|4 3|2|1 0|", .workers = 2, .flags = TL_LOADER_DROP_LAST);
    assert_batches("8|4 3|1 0|", .world_size = 2);
    assert_batches("8|4 3|", .world_size = 2, .flags = TL_LOADER_DROP_LAST);
    assert_batches("7 6 5|2|", .rank = 1, .world_size = 2);
    assert_batches("7 6 5|2|8|", .rank = 1, .world_size = 2, .flags = TL_LOADER_PAD_SHARDS);
    char shuffled[32];
    snprintf(shuffled, sizeof shuffled, "|%s", batches_with(LOADER(.flags = TL_LOADER_SHUFFLE)));
    const char *const each[] = {"|8|", "|7 6 5|", "|4 3|", "|2|", "|1 0|"};
    for (size_t index = 0; index < COUNT_OF(each); index++) {
        cr_assert_not_null(strstr(shuffled, each[index]), "%s", shuffled);
    }
    cr_assert(strlen(shuffled) == 19 && strcmp(shuffled, "|8|7 6 5|4 3|2|1 0|") != 0);
}

enum { DRAWS = 20 };

/* With 3 samples, it repeats many. */
static tl_status draw_order(void *samples, tl_context *context, uint64_t epoch, tl_tensor **indices,
                            tl_tensor **batch_sizes, tl_error *error) {
    (void)epoch, (void)batch_sizes, (void)error;
    CHECK_OK(context, tl_tensor_zeros(context, TL_I64, SHAPE(DRAWS), indices));
    return tl_random_integer(context, 0, *(int64_t *)samples, *indices);
}

SHM_TEST(loader_order, a_repeated_sample_gets_new_random_numbers_whoever_loads_it) {
    int64_t draws[2][DRAWS], half[DRAWS], samples = 3;
    for (uint32_t run = 0; run < 2; run++) {
        start_loader(load_random, samples, 3 + run,
                     LOADER(.workers = 2 * run, .order = draw_order, .order_user = &samples));
        cr_assert_eq(drain_epoch(HEADS, draws[run]), DRAWS);
        stop_loader();
    }
    cr_assert_arr_eq(draws[0], draws[1], sizeof draws[0]);
    start_loader(load_random, samples, 4,
                 LOADER(.rank = 1, .world_size = 2, .order = draw_order, .order_user = &samples));
    cr_assert_eq(drain_epoch(HEADS, half), DRAWS / 2);
    stop_loader();
    for (int a = 0; a < DRAWS; a++) {
        CHECK(a % 2 == 0 || half[a / 2] == draws[0][a]);
        for (int b = 0; b < a; b++) {
            CHECK(draws[0][a] != draws[0][b]);
        }
    }
}

SHM_TEST(loader_order, is_drawn_anew_for_each_epoch_and_again_for_a_position) {
    int64_t first[DRAWS], second[DRAWS], rest[DRAWS], samples = 900;
    tl_loader_position saved = {.size = sizeof saved};
    tl_loader_options options = LOADER(.seed = 4, .order = draw_order, .order_user = &samples);
    create_loader(load_stamped, 900, 4, options);
    cr_assert_eq(tl_loader_batch_count(loader), -1);
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    cr_assert_eq(tl_loader_batch_count(loader), 5);
    drain_epoch(0, first);
    assert_ok(tl_loader_start_epoch(ctx, loader, 1));
    assert_ok(next_batch(1, second, &(size_t){0}));
    assert_ok(tl_loader_tell(ctx, loader, &saved));
    drain_epoch(1, second + 4);
    cr_assert(memcmp(first, second, sizeof first) != 0);
    stop_loader();

    create_loader(load_stamped, 900, 4, options);
    assert_ok(tl_loader_seek(ctx, loader, &saved));
    samples = 800;
    assert_status(tl_loader_seek(ctx, loader, &saved), TL_ERR_ARGUMENT, "another order");
    cr_assert_eq(drain_epoch(1, rest), DRAWS - 4);
    cr_assert_arr_eq(rest, second + 4, (DRAWS - 4) * sizeof *rest);
    stop_loader();
    create_loader(load_stamped, 900, 4, LOADER(.seed = 4));
    assert_status(tl_loader_seek(ctx, loader, &saved), TL_ERR_ARGUMENT, "another order");
    stop_loader();
}

SHM_TEST(loader_order, leaves_the_consumers_generator_alone) {
    tl_tensor *draws[] = {zeros(TL_F32, SHAPE(4)), zeros(TL_F32, SHAPE(4))};
    for (int run = 0; run < 2; run++) {
        assert_ok(tl_context_seed(ctx, 1, 2));
        start_loader(load_stamped, 5, 1,
                     LOADER(.order = run ? draw_order : NULL, .order_user = &(int64_t){5}));
        stop_loader();
        assert_ok(tl_random_uniform(ctx, 0, 1, draws[run]));
    }
    assert_same_bits(draws[0], draws[1]);
}

static void assert_bad(const tl_tensor *indices, const tl_tensor *sizes, tl_status status,
                       const char *text) {
    listed_indices = indices;
    listed_sizes = sizes;
    assert_status(tl_loader_start_epoch(ctx, loader, 1), status, text);
}

SHM_TEST(loader_order, a_bad_one_is_refused_and_the_old_epoch_goes_on) {
    const tl_tensor *four = tensor_of(TL_I64, SHAPE(4), VALUES(3, 2, 1, 0));
    listed_indices = four;
    start_loader(load_stamped, 4, 3, LOADER(.workers = 1, .order = give_listed));
    assert_status(tl_loader_start_epoch(ctx, loader, 99), TL_ERR_WORKER_FAILED,
                  "the order of epoch 99 failed: no weights");
    assert_bad(tensor_of(TL_I8, SHAPE(2), VALUES(0, 4)), NULL, TL_ERR_INDEX, "index 4 at place 1");
    assert_bad(tensor_of(TL_I8, SHAPE(1), VALUES(-1)), NULL, TL_ERR_INDEX, "index -1");
    assert_bad(zeros(TL_F32, SHAPE(1)), NULL, TL_ERR_DTYPE, "indices");
    assert_bad(zeros(TL_I64, SHAPE(1, 1)), NULL, TL_ERR_SHAPE, "indices");
    assert_bad(four, tensor_of(TL_U8, SHAPE(1), VALUES(4)), TL_ERR_ARGUMENT, "batch size of 3");
    assert_bad(four, tensor_of(TL_U8, SHAPE(2), VALUES(3, 0)), TL_ERR_ARGUMENT, "has 0 samples");
    assert_bad(four, tensor_of(TL_U8, SHAPE(2), VALUES(3, 2)), TL_ERR_SHAPE, "more than its 4");
    assert_bad(four, tensor_of(TL_U8, SHAPE(1), VALUES(3)), TL_ERR_SHAPE, "add up to 3");
    cr_assert_str_eq(batches_left(), "3 2 1|0|");
    stop_loader();
    tl_loader_options options = LOADER(.workers = 1, .order = give_listed);
    assert_status(tl_loader_create(ctx, "l", NULL, 0, 1, 1 << 24, &options, &loader), TL_ERR_LIMIT,
                  "below 2^26");
    assert_status(tl_loader_create_stream(ctx, "l", NULL, 0, 1, 1, &options, &loader),
                  TL_ERR_ARGUMENT, "a stream cannot be given an order");
}
