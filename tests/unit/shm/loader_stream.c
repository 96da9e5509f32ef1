/* Streams of unknown length: their order, shards, failures, deaths and positions. */
#include "support/loading.h"
#include "support/ragged.h"

#include <signal.h>
#include <stdatomic.h>

static struct counts {
    atomic_int opens, reads, loads, deaths_left;
    _Atomic int64_t draws[8]; /* by shard */
} * seen;

/* What goes wrong, and at which index or shard. */
static enum { NOTHING, OPEN_FAILS, NEXT_FAILS, LOAD_FAILS, NEXT_KILLS, LOAD_KILLS } trouble;
static int64_t troubled;
static bool can_seek;

static tl_status meet(unsigned fails, unsigned kills, int64_t where) {
    if (where == troubled && trouble == kills && seen->deaths_left-- > 0) {
        raise(SIGKILL);
    }
    return where == troubled && trouble == fails ? TL_ERR_IO : TL_OK;
}

static tl_status on_open(tl_context *context, tl_shard *shard) {
    tl_tensor *draw;
    seen->opens++;
    shard->skipped = can_seek ? shard->unneeded : 0;
    CHECK_OK(context, tl_tensor_zeros(context, TL_I64, SCALAR, &draw));
    CHECK_OK(context, tl_random_integer(context, 0, INT64_MAX, draw));
    seen->draws[shard->index] = stamp_of_tensor(draw);
    tl_tensor_destroy(draw);
    return trouble == OPEN_FAILS && (int64_t)shard->index == troubled ? TL_ERR_IO : TL_OK;
}

static tl_status on_next(int64_t index) {
    seen->reads++;
    return meet(NEXT_FAILS, NEXT_KILLS, index);
}

static tl_status on_load(void *user, tl_context *context, uint64_t epoch, int64_t index,
                         tl_slot *sample, tl_error *error) {
    seen->loads++;
    tl_status status = meet(LOAD_FAILS, LOAD_KILLS, index);
    return status != TL_OK ? status : dataset(user, context, epoch, index, sample, error);
}

static listed_stream listed = {NULL, on_load, on_open, on_next};
static tl_stream callbacks;

/* With batches of 2, shard 0 ends on a short batch, 1 is empty, and 2 and 3 end on a full one. */
static const int64_t uneven[] = {5, 0, 2, 6};
#define UNEVEN 0, 4, 2, 6, 3, 7, 8, 12, 11, 15, 16, 19, 23

static void create_stream(const int64_t *lengths, uint32_t shards, tl_loader_options options) {
    seen = memory_shared_with_children(sizeof *seen);
    listed.lengths = lengths;
    callbacks = callbacks_of(&listed);
    streamed = &callbacks;
    dataset = dataset != NULL ? dataset : load_stamped;
    options.stream = options.workers == 0 ? streamed : NULL;
    assert_ok(tl_loader_create_stream(ctx, "l", loader_fields.fields, loader_fields.count, shards,
                                      2, &options, &loader));
    while (worker_count < options.workers) {
        add_worker();
        await_asleep(workers[worker_count - 1]);
    }
}

static void start_stream(const int64_t *lengths, uint32_t shards, tl_loader_options options) {
    create_stream(lengths, shards, options);
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
}

SHM_TEST(loader_stream, shards_give_a_batch_each_in_turn_for_any_number_of_workers) {
    for (uint32_t count = 0; count <= 5; count++) {
        start_stream(uneven, 4, LOADER(.workers = count));
        cr_assert_eq(tl_loader_batch_count(loader), -1);
        assert_indices(0, SHAPE(UNEVEN));
        assert_next(TL_ERR_CLOSED, "epoch 0 has no more batches");
        assert_ok(tl_loader_start_epoch(ctx, loader, 1));
        assert_indices(1, SHAPE(UNEVEN));
        stop_loader();
        cr_assert_eq(open_readers, 0);
    }
}

SHM_TEST(loader_stream, drops_each_shards_short_batch_and_may_be_empty) {
    for (uint32_t count = 0; count <= 2; count += 2) {
        start_stream((int64_t[]){3, 1, 4}, 3,
                     LOADER(.workers = count, .flags = TL_LOADER_DROP_LAST));
        assert_indices(0, SHAPE(0, 3, 2, 5, 8, 11));
        stop_loader();
        start_stream((int64_t[]){0, 0, 0}, 3, LOADER(.workers = count));
        assert_next(TL_ERR_CLOSED, "no more batches");
        stop_loader();
    }
}

SHM_TEST(loader_stream, each_shard_is_opened_once_and_each_item_read_once) {
    int64_t indices[1000];
    for (uint32_t count = 0; count <= 3; count++) {
        start_stream((int64_t[]){300, 99, 200, 1, 400}, 5,
                     LOADER(.workers = count, .prefetch = 12));
        cr_assert_eq(drain_epoch(0, indices), 1000);
        stop_loader();
        cr_assert(seen->opens == 5 && seen->reads == 1000 && seen->loads == 1000);
    }
}

SHM_TEST(loader_stream, ranks_take_shards_of_their_own_and_open_them_with_the_same_numbers) {
    start_stream(uneven, 2, LOADER(.world_size = 2));
    assert_indices(0, SHAPE(0, 4, 2, 6, 8, 12, 16));
    stop_loader();
    int64_t draw = seen->draws[0];
    start_stream(uneven, 2, LOADER(.workers = 2, .rank = 1, .world_size = 2));
    assert_indices(0, SHAPE(3, 7, 11, 15, 19, 23));
    cr_assert(seen->draws[1] == draw && seen->draws[3] == draw);
    assert_ok(tl_loader_start_epoch(ctx, loader, 1));
    assert_ok(next_batch(1, (int64_t[2]){0}, &(size_t){0}));
    cr_assert_neq(seen->draws[3], draw);
    stop_loader();
}

SHM_TEST(loader_stream, may_have_samples_of_varying_length) {
    loader_fields = (field_list){ragged_fields, RAGGED_FIELDS, check_ragged_batch};
    dataset = load_ragged;
    for (uint32_t count = 0; count <= 2; count += 2) {
        start_stream(uneven, 4, LOADER(.workers = count, .pad_values = ragged_pads));
        assert_indices(0, SHAPE(UNEVEN));
        stop_loader();
    }
}

SHM_TEST(loader_stream, resumes_after_any_batch_with_the_same_random_numbers_and_loads_no_more) {
    enum { ITEMS = 13, BATCHES = 7 };
    int64_t whole[ITEMS], rest[ITEMS];
    tl_loader_position saved[BATCHES + 2];
    size_t taken[BATCHES + 2], count = 0;
    dataset = load_random;
    start_stream(uneven, 4, LOADER(.workers = 2));
    for (size_t call = 0; call < BATCHES + 2; call++) {
        saved[call].size = sizeof saved[call];
        assert_ok(tl_loader_tell(ctx, loader, &saved[call]));
        taken[call] = count;
        assert_status(next_batch(HEADS, whole, &count), call < BATCHES ? TL_OK : TL_ERR_CLOSED, "");
    }
    stop_loader();
    for (uint32_t run = 0; run < 3; run++) {
        can_seek = run == 2;
        create_stream(uneven, 4, LOADER(.workers = run == 1 ? 3 : 0));
        for (size_t call = 0; call < BATCHES + 2; call++) {
            size_t left = ITEMS - taken[call];
            seen->opens = seen->reads = seen->loads = 0;
            assert_ok(tl_loader_seek(ctx, loader, &saved[call]));
            cr_assert_eq(drain_epoch(HEADS, rest), left);
            cr_assert_arr_eq(rest, whole + taken[call], left * sizeof *rest);
            cr_assert((size_t)seen->loads == left && (!can_seek || (size_t)seen->reads == left));
        }
        cr_assert(run == 1 || seen->opens == 0); /* from the end */
        stop_loader();
    }
    create_stream(uneven, 2, LOADER(.workers = 0));
    assert_status(tl_loader_seek(ctx, loader, saved), TL_ERR_ARGUMENT, "number of shards is 4");
    stop_loader();
    create_stream(uneven, 2, LOADER(.world_size = 2));
    assert_ok(tl_loader_tell(ctx, loader, saved));
    stop_loader();
    create_stream(uneven, 2, LOADER(.rank = 1, .world_size = 2));
    assert_status(tl_loader_seek(ctx, loader, saved), TL_ERR_ARGUMENT, "rank is 0");
    stop_loader();
}

static const int64_t even[] = {6, 6};

static void start_troubled(unsigned what, int64_t where, int deaths, uint32_t count) {
    trouble = what;
    troubled = where;
    create_stream(even, 2, LOADER(.workers = count));
    seen->deaths_left = deaths;
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    assert_next(TL_OK, "");
}

/* Item 3 of shard 0 is sample 6, in the epoch's third batch. */
SHM_TEST(loader_stream, a_failure_to_load_costs_a_batch_and_one_to_read_the_rest_of_the_shard) {
    for (uint32_t count = 0; count <= 2; count += 2) {
        start_troubled(LOAD_FAILS, 4, 0, count);
        assert_next(TL_OK, "");
        assert_next(TL_ERR_WORKER_FAILED, "sample 4 of epoch 0 failed");
        assert_indices(0, SHAPE(5, 7, 8, 10, 9, 11));
        stop_loader();
        start_troubled(NEXT_FAILS, 6, 0, count);
        assert_next(TL_OK, "");
        assert_next(TL_ERR_WORKER_FAILED, "shard 0 of epoch 0 failed at item 3, and is read no");
        assert_indices(0, SHAPE(5, 7, 9, 11));
        stop_loader();
        start_troubled(OPEN_FAILS, 1, 0, count);
        assert_next(TL_ERR_WORKER_FAILED, "shard 1 of epoch 0 failed at item 0");
        assert_indices(0, SHAPE(4, 6, 8, 10));
        stop_loader();
        cr_assert_eq(open_readers, 0);
    }
}

SHM_TEST(loader_stream, a_killed_workers_shard_goes_on_in_another_and_loses_nothing) {
    for (unsigned what = NEXT_KILLS; what <= LOAD_KILLS; what++) {
        for (int deaths = 1; deaths <= 2; deaths++) {
            start_troubled(what, 6, deaths, (uint32_t)deaths + 1); /* the third has no seat yet */
            assert_indices(0, SHAPE(1, 3, 4, 6, 5, 7, 8, 10, 9, 11));
            cr_assert_eq(stop_loader(), deaths);
        }
    }
}

SHM_TEST(loader_stream, an_item_that_keeps_killing_workers_counts_as_a_failure) {
    start_troubled(LOAD_KILLS, 6, 100, 4);
    assert_next(TL_OK, "");
    assert_next(TL_ERR_WORKER_FAILED, "sample 6 of epoch 0 failed: 3 workers died while loading");
    assert_indices(0, SHAPE(5, 7, 8, 10, 9, 11));
    cr_assert_eq(stop_loader(), 3);
    start_troubled(NEXT_KILLS, 6, 100, 4);
    assert_next(TL_OK, "");
    assert_next(TL_ERR_WORKER_FAILED,
                "item 3, and is read no further: 3 workers died while reading");
    assert_indices(0, SHAPE(5, 7, 9, 11));
    cr_assert_eq(stop_loader(), 3);
}

SHM_TEST(loader_stream, a_worker_that_returns_closes_its_shards_and_leaves_them_to_the_others) {
    tl_worker *worker;
    create_stream(even, 2, LOADER(.workers = 2, .prefetch = 2));
    kill_child(workers[--worker_count]);
    kill_child(workers[--worker_count]);
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    assert_next(TL_ERR_PEER_DIED, "every worker");
    assert_ok(tl_worker_open(ctx, "l", NULL, &worker));
    assert_status(tl_worker_run_stream(ctx, worker, streamed, 0), TL_ERR_TIMEOUT, "work from");
    cr_assert(seen->opens == 2 && open_readers == 0);
    add_worker();
    assert_indices(0, SHAPE(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11));
    tl_worker_destroy(worker);
    stop_loader();
}

static tl_status skip_too_many(tl_context *context, tl_shard *shard) {
    (void)context;
    shard->skipped = shard->unneeded + 1;
    return TL_OK;
}

SHM_TEST(loader_stream, misuse_is_refused) {
    tl_worker *worker;
    listed.on_open = skip_too_many;
    start_stream(even, 1, LOADER(.workers = 1));
    assert_next(TL_ERR_WORKER_FAILED, "it skipped items that are needed");
    assert_ok(tl_worker_open(ctx, "l", NULL, &worker));
    assert_status(tl_worker_run(ctx, worker, load_stamped, NULL, 0), TL_ERR_ARGUMENT, "a stream");
    assert_status(tl_worker_run_stream(ctx, worker, OPTIONS(tl_stream, .open = callbacks.open), 0),
                  TL_ERR_ARGUMENT, "needs the callbacks");
    tl_worker_destroy(worker);
    stop_loader();
    create_loader(load_stamped, 1, 1, LOADER(.workers = 1));
    assert_ok(tl_worker_open(ctx, "l", NULL, &worker));
    assert_status(tl_worker_run_stream(ctx, worker, streamed, 0), TL_ERR_ARGUMENT, "not a stream");
    tl_worker_destroy(worker);
    stop_loader();
#define assert_create(shards, text, ...)                                          \
    assert_status(tl_loader_create_stream(ctx, "l", stamped_fields, 1, shards, 1, \
                                          &LOADER(__VA_ARGS__), &loader),         \
                  TL_ERR_ARGUMENT, text)
    assert_create(0, "shards must be at least 1", .workers = 1);
    assert_create(1, "stream and workers", .workers = 1, .stream = streamed);
    assert_create(1, "load is not for a stream", .load = load_stamped);
    assert_create(1, "cannot be shuffled", .workers = 1, .flags = TL_LOADER_SHUFFLE);
    assert_create(1, "shards padded", .workers = 1, .flags = TL_LOADER_PAD_SHARDS);
}
