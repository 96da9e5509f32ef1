/* The loader when its workers or its consumer are killed. */
#include "support/loading.h"

#include <signal.h>
#include <stdatomic.h>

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
    cr_assert_eq(stop_loader(), 2);
}

SHM_TEST(loader, a_sample_that_keeps_killing_workers_is_an_error) {
    start_fatally(100, 4);
    assert_next(TL_OK, "");
    assert_next(TL_ERR_WORKER_FAILED,
                "sample 3 of epoch 0 failed: 3 workers died while loading it");
    assert_indices(0, SHAPE(4, 5));
    cr_assert_eq(stop_loader(), 3);
}

SHM_TEST(loader, losing_every_worker_is_an_error_and_a_new_one_carries_on) {
    start_fatally(2, 2);
    assert_next(TL_OK, "");
    assert_next(TL_ERR_PEER_DIED, "every worker of \"l\" is gone; 2 died while loading sample 3");
    add_worker();
    await_asleep(workers[2]);
    assert_indices(0, SHAPE(2, 3, 4, 5));
    cr_assert_eq(stop_loader(), 2);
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
    stop_loader();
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
    start_loader(load_stamped, 2, 1, LOADER(.workers = 0));
    assert_status(tl_worker_run(ctx, worker, load_stamped, NULL, -1), TL_ERR_PEER_DIED, "has died");
    tl_worker_destroy(worker);
    assert_indices(0, SHAPE(0, 1));
    stop_loader();
}

SHM_TEST(loader, workers_end_when_the_consumer_dies) {
    dataset = load_stamped;
    pid_t consumer = parked_child(consume_and_park, NULL);
    pid_t worker = fork_child(run_worker, &(tl_status){TL_ERR_PEER_DIED});
    await_asleep(worker);
    kill_child(consumer);
    cr_assert_eq(finish_child(worker), 0);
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

static void open_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_worker_open(ctx, "l", NULL, &(tl_worker *){NULL}));
    park();
}

SHM_TEST(loader, reports_a_worker_that_was_killed_before_it_ran) {
    create_loader(load_stamped, 4, 1, LOADER(.workers = 1));
    kill_when_parked(open_and_park, NULL);
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    assert_next(TL_ERR_PEER_DIED, "every worker");
    stop_loader();
}
