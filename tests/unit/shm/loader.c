/* The loader, with workers in forked children. */
#include "support/scratch_shm.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tl_loader *loader;
static tl_sample_fn dataset;
static pid_t workers[8];
static uint32_t worker_count;

static void work(void *expected) {
    tl_worker *worker;
    CHECK_OK(ctx, tl_worker_open(ctx, "l", NULL, &worker));
    CHECK_STATUS(ctx, tl_worker_run(ctx, worker, dataset, NULL, -1), *(tl_status *)expected);
    tl_worker_destroy(worker);
}

static void add_worker(void) {
    workers[worker_count++] = fork_child(work, &(tl_status){TL_OK});
}

#define LOADER(...) (*OPTIONS(tl_loader_options, __VA_ARGS__))

static void create_loader(tl_sample_fn load, int64_t samples, uint32_t batch_size,
                          tl_loader_options options) {
    dataset = load;
    options.load = options.workers == 0 ? load : NULL;
    CHECK_OK(ctx, tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, samples, batch_size,
                                   &options, &loader));
}

static void start(tl_sample_fn load, int64_t samples, uint32_t batch_size,
                  tl_loader_options options) {
    create_loader(load, samples, batch_size, options);
    while (worker_count < options.workers) {
        add_worker();
    }
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
}

/* Returns how many workers were killed. The rest must end with the loader. */
static int stop(void) {
    /* A worker that has not opened the loader yet would find its name gone. */
    for (uint32_t index = 0; index < worker_count; index++) {
        await_asleep(workers[index]);
    }
    tl_loader_destroy(loader);
    assert_status(tl_shared_unlink(ctx, "l"), TL_ERR_NOT_FOUND, "");
    int killed = 0;
    while (worker_count > 0) {
        int status = finish_child(workers[--worker_count]);
        cr_assert(status == 0 || status == CHILD_SIGNALLED + SIGKILL, "status %d", status);
        killed += status != 0;
    }
    return killed;
}

/* Passed as the epoch, to collect the values of the field "head" instead of the indices. */
#define HEADS UINT64_MAX

/* Checks the next batch, and appends its indices. */
static tl_status next(uint64_t epoch, int64_t *values, size_t *count) {
    tl_slot *batch;
    tl_status status = tl_loader_next(ctx, loader, PATIENCE, &batch);
    if (status != TL_OK) {
        return status;
    }
    const void *source = tl_slot_indices(batch);
    if (epoch == HEADS) {
        source = tl_tensor_data(RESULT(tl_slot_get, batch, "head"));
    } else {
        check_stamped_batch(ctx, batch, epoch);
    }
    memcpy(values + *count, source, tl_slot_sample_count(batch) * sizeof *values);
    *count += tl_slot_sample_count(batch);
    tl_slot_destroy(batch);
    drop_kept();
    return TL_OK;
}

static size_t drain(uint64_t epoch, int64_t *values) {
    size_t count = 0;
    tl_status status;
    while ((status = next(epoch, values, &count)) == TL_OK) {
    }
    CHECK_STATUS(ctx, status, TL_ERR_CLOSED);
    return count;
}

static void assert_indices(uint64_t epoch, const int64_t *expected, size_t count) {
    int64_t indices[64];
    cr_assert_eq(drain(epoch, indices), count);
    cr_assert_arr_eq(indices, expected, count * sizeof *indices);
}

SHM_TEST(loader, gives_batches_in_order_and_keeps_or_drops_the_last) {
    for (uint32_t count = 0; count <= 3; count += 3) {
        start(load_stamped, 7, 3, LOADER(.workers = count));
        cr_assert_eq(tl_loader_batch_count(loader), 3);
        assert_indices(0, SHAPE(0, 1, 2, 3, 4, 5, 6));
        stop();
        start(load_stamped, 7, 3, LOADER(.workers = count, .flags = TL_LOADER_DROP_LAST));
        assert_indices(0, SHAPE(0, 1, 2, 3, 4, 5));
        stop();
        start(load_stamped, 0, 3, LOADER(.workers = count, .flags = TL_LOADER_SHUFFLE));
        cr_assert_eq(drain(0, (int64_t[1]){0}), 0);
        stop();
    }
}

SHM_TEST(loader, shards_by_rank_and_pads_as_a_distributed_sampler_does) {
    start(load_stamped, 7, 2, LOADER(.rank = 2, .world_size = 3));
    assert_indices(0, SHAPE(2, 5));
    stop();
    start(load_stamped, 7, 2, LOADER(.rank = 2, .world_size = 3, .flags = TL_LOADER_PAD_SHARDS));
    assert_indices(0, SHAPE(2, 5, 1));
    stop();
    start(load_stamped, 2, 2, LOADER(.rank = 5, .world_size = 6, .flags = TL_LOADER_PAD_SHARDS));
    assert_indices(0, SHAPE(1));
    stop();
}

SHM_TEST(loader, shuffled_shards_together_hold_each_sample_once) {
    const int64_t sizes[] = {1, 2, 255, 256, 257, 1025};
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        int64_t indices[1025], tally[1025] = {0};
        size_t total = 0;
        for (uint32_t rank = 0; rank < 3; rank++) {
            start(load_stamped, sizes[index], 50,
                  LOADER(.flags = TL_LOADER_SHUFFLE, .rank = rank, .world_size = 3));
            total += drain(0, indices + total);
            stop();
        }
        cr_assert_eq(total, (size_t)sizes[index]);
        for (size_t at = 0; at < total; at++) {
            CHECK(indices[at] < sizes[index] && tally[indices[at]]++ == 0);
        }
    }
}

SHM_TEST(loader, every_order_of_four_samples_is_equally_likely) {
    enum { ORDERS = 24, EACH = 200 };
    start(load_stamped, 4, 4, LOADER(.flags = TL_LOADER_SHUFFLE, .seed = 5));
    int tally[64] = {0};
    for (uint64_t epoch = 0; epoch < ORDERS * EACH; epoch++) {
        int64_t order[4];
        CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, epoch));
        drain(epoch, order);
        tally[16 * order[0] + 4 * order[1] + order[2]]++;
    }
    double chi_squared = -ORDERS * EACH;
    for (size_t index = 0; index < COUNT_OF(tally); index++) {
        chi_squared += (double)tally[index] * tally[index] / EACH;
    }
    cr_assert_lt(chi_squared, 49.7); /* the 0.999 quantile, at 23 degrees of freedom */
    stop();
}

static tl_status load_random(void *user, tl_context *context, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)index, (void)error;
    tl_tensor *head;
    CHECK_OK(context, tl_slot_get(context, sample, "head", &head));
    CHECK_OK(context, tl_random_integer(context, 0, INT64_MAX, head));
    tl_tensor_destroy(head);
    return TL_OK;
}

SHM_TEST(loader, random_numbers_depend_on_seed_epoch_and_index_alone) {
    enum { SAMPLES = 30 };
    int64_t draws[4][2 * SAMPLES];
    for (uint32_t run = 0; run < 4; run++) {
        start(load_random, SAMPLES, 4 + run,
              LOADER(.workers = run, .seed = run / 3, .flags = TL_LOADER_SHUFFLE));
        drain(HEADS, draws[run]);
        assert_ok(tl_loader_start_epoch(ctx, loader, 1));
        drain(HEADS, draws[run] + SAMPLES);
        stop();
    }
    cr_assert_arr_eq(draws[0], draws[1], sizeof draws[0]);
    cr_assert_arr_eq(draws[0], draws[2], sizeof draws[0]);
    for (int a = 0; a < 2 * SAMPLES; a++) {
        for (int b = 0; b < 2 * SAMPLES; b++) {
            CHECK((a == b || draws[0][a] != draws[0][b]) && draws[0][a] != draws[3][b]);
        }
    }
}

SHM_TEST(loader, leaves_the_consumers_generator_alone) {
    tl_tensor *draws[] = {NULL, NULL};
    for (int run = 0; run < 2; run++) {
        assert_ok(tl_context_seed(ctx, 1, 2));
        start(load_random, run, 1, LOADER(.seed = 9));
        drain(HEADS, (int64_t[1]){0});
        stop();
        assert_ok(tl_tensor_zeros(ctx, TL_F32, SHAPE(4), &draws[run]));
        assert_ok(tl_random_uniform(ctx, 0, 1, draws[run]));
    }
    assert_same_bits(keep(draws[0]), keep(draws[1]));
}

static tl_status load_from_counter(void *user, tl_context *context, uint64_t epoch, int64_t index,
                                   tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)index, (void)error;
    tl_tensor *counter = open_tensor(context, "counter");
    int64_t previous;
    CHECK_OK(context, tl_atomic_fetch_add_int(context, counter, 0, 1, &previous));
    stamp_slot(context, sample, previous + 1);
    tl_tensor_destroy(counter);
    return TL_OK;
}

SHM_TEST(loader, three_samples_take_7_to_18_from_a_shared_counter_in_four_epochs) {
    for (uint32_t count = 0; count <= 2; count += 2) {
        tl_tensor *counter = new_counters(ctx, "counter", 1);
        stamp_tensor(counter, 6);
        start(load_from_counter, 3, 1, LOADER(.workers = count));
        int64_t values[3];
        uint32_t seen = 0;
        for (uint64_t epoch = 0; epoch < 4; epoch++) {
            assert_ok(epoch > 0 ? tl_loader_start_epoch(ctx, loader, epoch) : TL_OK);
            cr_assert_eq(drain(HEADS, values), 3);
            seen |= 1U << values[0] | 1U << values[1] | 1U << values[2];
        }
        stop();
        cr_assert(seen == (1U << 19) - (1U << 7) && stamp_of_tensor(counter) == 18);
        tl_tensor_destroy(counter);
    }
}

SHM_TEST(loader, prefetch_and_held_batches_are_bounded) {
    tl_tensor *counter = keep(new_counters(ctx, "counter", 1));
    start(load_from_counter, 100, 1, LOADER(.workers = 2, .prefetch = 3, .held = 1));
    tl_slot *batch, *second;
    assert_ok(tl_loader_next(ctx, loader, PATIENCE, &batch));
    tl_tensor *head = RESULT(tl_slot_get, batch, "head");
    int64_t stamp = stamp_of_tensor(head);
    tl_slot_destroy(batch);
    assert_status(tl_loader_next(ctx, loader, -1, &second), TL_ERR_LIMIT, "raise the option held");
    for (int64_t loaded = 0; loaded < 4;) {
        assert_ok(tl_atomic_wait_int(ctx, counter, 0, loaded, PATIENCE, &loaded));
    }
    stop();
    cr_assert(stamp_of_tensor(counter) == 4 && stamp_of_tensor(head) == stamp);
}

SHM_TEST(loader, an_epoch_can_be_abandoned) {
    start(load_stamped, 9, 2, LOADER(.workers = 2));
    for (uint64_t epoch = 0; epoch < 200; epoch++) {
        assert_ok(epoch % 2 == 0 ? next(epoch, (int64_t[2]){0}, &(size_t){0}) : TL_OK);
        assert_ok(tl_loader_start_epoch(ctx, loader, epoch + 1));
    }
    assert_indices(200, SHAPE(0, 1, 2, 3, 4, 5, 6, 7, 8));
    stop();
}

static tl_status load_badly(void *user, tl_context *context, uint64_t epoch, int64_t index,
                            tl_slot *sample, tl_error *error) {
    tl_tensor *kept;
    switch (index) {
    case 1:
        snprintf(error->message, sizeof error->message, "cannot decode cat.jpg");
        return TL_ERR_FORMAT;
    case 2:
        return tl_slot_get(context, sample, "label", &kept);
    case 5:
        return tl_slot_get(context, sample, "head", slot());
    default:
        return load_stamped(user, context, epoch, index, sample, error);
    }
}

#define assert_next(status, text) \
    assert_status(next(0, (int64_t[8]){0}, &(size_t){0}), status, text)

SHM_TEST(loader, an_error_names_its_sample_and_costs_only_its_batch) {
    for (uint32_t count = 0; count <= 2; count++) {
        start(load_badly, 8, 2, LOADER(.workers = count));
        assert_next(TL_ERR_WORKER_FAILED, "sample 1 of epoch 0 failed: cannot decode cat.jpg");
        assert_next(TL_ERR_WORKER_FAILED,
                    "sample 2 of epoch 0 failed: slot_get: \"l\" has no field");
        assert_next(TL_ERR_WORKER_FAILED,
                    "sample 5 of epoch 0 failed: a tensor from its slot was kept");
        assert_indices(0, SHAPE(6, 7));
        stop();
    }
}

static void *allocate_unless_refusing(void *refusing, size_t size, size_t alignment) {
    void *memory = NULL;
    return *(bool *)refusing || posix_memalign(&memory, alignment, size) != 0 ? NULL : memory;
}

static void deallocate(void *refusing, void *memory, size_t size, size_t alignment) {
    (void)refusing, (void)size, (void)alignment;
    free(memory);
}

static tl_status load_nothing(void *user, tl_context *context, uint64_t epoch, int64_t index,
                              tl_slot *sample, tl_error *error) {
    (void)user, (void)context, (void)epoch, (void)index, (void)sample, (void)error;
    return TL_OK;
}

SHM_TEST(loader, a_worker_that_has_joined_needs_no_more_memory) {
    bool refusing = false;
    tl_runtime *limited;
    tl_context *context;
    tl_worker *worker;
    create_loader(load_nothing, 4, 1, LOADER(.workers = 1));
    assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .allocate = allocate_unless_refusing,
                                        .deallocate = deallocate, .user = &refusing,
                                        .shared_directory = SEGMENTS, .shared_namespace = "test"),
                                NULL, &limited));
    assert_ok(tl_context_create(limited, OPTIONS(tl_context_options, .flags = TL_CONTEXT_NO_CACHE),
                                NULL, &context));
    CHECK_OK(context, tl_worker_open(context, "l", NULL, &worker));
    refusing = true;
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    for (int64_t index = 0; index < 4; index++) {
        tl_slot *batch;
        CHECK_STATUS(context, tl_worker_run(context, worker, load_nothing, NULL, 0),
                     TL_ERR_TIMEOUT);
        assert_ok(tl_loader_next(ctx, loader, 0, &batch));
        cr_assert_eq(tl_slot_indices(batch)[0], index);
        tl_slot_destroy(batch);
    }
    tl_worker_destroy(worker);
    tl_context_destroy(context);
    destroy_unleaked(limited);
    stop();
}

/* The message is 399 bytes and then a character of three. */
static tl_status fail_at_length(void *user, tl_context *context, uint64_t epoch, int64_t index,
                                tl_slot *sample, tl_error *error) {
    (void)user, (void)context, (void)epoch, (void)index, (void)sample;
    snprintf(error->message, sizeof error->message, "%399s€", "last");
    return TL_ERR_FORMAT;
}

SHM_TEST(loader, a_long_error_is_cut_between_characters) {
    start(fail_at_length, 2, 2, LOADER(.workers = 1));
    assert_next(TL_ERR_WORKER_FAILED, "last");
    cr_assert_str_eq(strstr(tl_context_error(ctx), "last"), "last");
    stop();
}

static atomic_int *deaths_left;

static tl_status load_fatally(void *user, tl_context *context, uint64_t epoch, int64_t index,
                              tl_slot *sample, tl_error *error) {
    if (index == 3 && atomic_fetch_sub(deaths_left, 1) > 0) {
        raise(SIGKILL);
    }
    return load_stamped(user, context, epoch, index, sample, error);
}

static void start_fatally(int deaths, uint32_t count) {
    deaths_left = memory_shared_with_children(sizeof *deaths_left);
    *deaths_left = deaths;
    create_loader(load_fatally, 6, 2, LOADER(.workers = count));
    while (worker_count < count) {
        add_worker();
        await_asleep(workers[worker_count - 1]);
    }
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
}

SHM_TEST(loader, a_killed_workers_batch_is_handed_out_again) {
    start_fatally(2, 3);
    assert_indices(0, SHAPE(0, 1, 2, 3, 4, 5));
    cr_assert_eq(stop(), 2);
}

SHM_TEST(loader, a_sample_that_keeps_killing_workers_is_an_error) {
    start_fatally(100, 4);
    assert_next(TL_OK, "");
    assert_next(TL_ERR_WORKER_FAILED,
                "sample 3 of epoch 0 failed: 3 workers died while loading it");
    assert_indices(0, SHAPE(4, 5));
    cr_assert_eq(stop(), 3);
}

SHM_TEST(loader, losing_every_worker_is_an_error_and_a_new_one_carries_on) {
    start_fatally(2, 2);
    assert_next(TL_OK, "");
    assert_next(TL_ERR_PEER_DIED, "every worker of \"l\" is gone; 2 died while loading sample 3");
    add_worker();
    await_asleep(workers[2]);
    assert_indices(0, SHAPE(2, 3, 4, 5));
    cr_assert_eq(stop(), 2);
}

SHM_TEST(loader, a_worker_that_never_joins_does_not_hide_the_loss_of_the_others) {
    tl_worker *worker;
    create_loader(load_stamped, 4, 1, LOADER(.workers = 2));
    assert_ok(tl_worker_open(ctx, "l", NULL, &worker));
    assert_status(tl_worker_run(ctx, worker, load_stamped, NULL, MILLISECONDS), TL_ERR_TIMEOUT,
                  "work from");
    tl_worker_destroy(worker);
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    assert_next(TL_ERR_PEER_DIED, "every worker");
    stop();
}

static void consume_and_park(void *unused) {
    (void)unused;
    create_loader(load_stamped, 100, 1, LOADER(.workers = 1));
    CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, 0));
    park();
}

SHM_TEST(loader, a_dead_consumers_name_can_be_unlinked_and_taken_again) {
    pid_t consumer = parked_child(consume_and_park, NULL);
    tl_worker *worker;
    assert_ok(tl_worker_open(ctx, "l", NULL, &worker));
    kill_child(consumer);
    assert_ok(tl_shared_unlink(ctx, "l"));
    start(load_stamped, 2, 1, LOADER(.workers = 0));
    assert_status(tl_worker_run(ctx, worker, load_stamped, NULL, -1), TL_ERR_PEER_DIED, "has died");
    tl_worker_destroy(worker);
    assert_indices(0, SHAPE(0, 1));
    stop();
}

SHM_TEST(loader, workers_end_when_the_consumer_dies) {
    dataset = load_stamped;
    pid_t consumer = parked_child(consume_and_park, NULL);
    pid_t worker = fork_child(work, &(tl_status){TL_ERR_PEER_DIED});
    await_asleep(worker);
    kill_child(consumer);
    cr_assert_eq(finish_child(worker), 0);
}

/* Sample `index` writes only its first `index % 7` elements. */
static tl_status load_ragged(void *user, tl_context *context, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)error;
    tl_tensor *body;
    CHECK_OK(context, tl_slot_get(context, sample, "body", &body));
    for (int64_t at = 0; at < index % 7; at++) {
        ((int64_t *)tl_tensor_data_mut(body))[at] = index;
    }
    tl_tensor_destroy(body);
    return TL_OK;
}

/* Gives the number of elements that no sample wrote and that are not zero. */
static int count_old_elements(uint32_t count, uint32_t flags) {
    int old = 0;
    tl_slot *batch;
    start(load_ragged, 60, 4, LOADER(.workers = count, .flags = flags));
    while (tl_loader_next(ctx, loader, PATIENCE, &batch) == TL_OK) {
        const tl_tensor *body = RESULT(tl_slot_get, batch, "body");
        for (int64_t at = 0; at < tl_tensor_count(body); at++) {
            int64_t index = tl_slot_indices(batch)[at / 6];
            cr_assert(at % 6 >= index % 7 || element(body, at) == (double)index);
            old += at % 6 >= index % 7 && element(body, at) != 0;
        }
        drop_kept();
        tl_slot_destroy(batch);
    }
    stop();
    return old;
}

SHM_TEST(loader, what_a_sample_leaves_unwritten_is_zero_unless_the_user_opts_out) {
    for (uint32_t count = 0; count < 3; count++) {
        cr_assert_eq(count_old_elements(count, 0), 0);
        cr_assert_gt(count_old_elements(count, TL_LOADER_NO_ZEROING), 0);
    }
}

static void load_alone_and_park(void *unused) {
    (void)unused;
    create_loader(load_stamped, 2, 1, LOADER(.workers = 0));
    park();
}

SHM_TEST(loader, with_no_workers_leaves_nothing_when_it_is_killed) {
    kill_when_parked(load_alone_and_park, NULL);
    cr_assert_eq(count_files(SEGMENTS), 0);
}

static void tear_down_inherited(void *unused) {
    (void)unused;
    CHECK_STATUS(ctx, tl_loader_start_epoch(ctx, loader, 1), TL_ERR_FORKED);
    tl_loader_destroy(loader);
}

SHM_TEST(loader, misuse_is_refused) {
    tl_worker *worker;
    create_loader(load_stamped, 2, 1, LOADER(.held = 1));
    assert_next(TL_ERR_ARGUMENT, "no epoch has been started");
    assert_status(tl_worker_open(ctx, "l", NULL, &worker), TL_ERR_NOT_FOUND, "\"l\"");
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    cr_assert_eq(run_child(tear_down_inherited, NULL), 0);
    assert_indices(0, SHAPE(0, 1));
    stop();
#define assert_create(field, samples, batch_size, status, text, ...)                              \
    assert_status(                                                                                \
        tl_loader_create(ctx, "l", field, 1, samples, batch_size, &LOADER(__VA_ARGS__), &loader), \
        status, text)
    assert_create(stamped_fields, 1, 1, TL_ERR_ARGUMENT, "load and workers", .workers = 0);
    assert_create(stamped_fields, -1, 1, TL_ERR_ARGUMENT, "negative", .workers = 1);
    assert_create(stamped_fields, 1, 0, TL_ERR_ARGUMENT, "batch_size", .workers = 1);
    assert_create(stamped_fields, 1, 1, TL_ERR_ARGUMENT, "rank 1", .workers = 1, .rank = 1);
    assert_create(stamped_fields, 1, 1, TL_ERR_LIMIT, "prefetch", .workers = 1,
                  .prefetch = UINT32_MAX);
    assert_create((&(tl_field){"x", TL_U8, 8, {0}}), 1, 1, TL_ERR_LIMIT, "none for the batch",
                  .workers = 1);
}
