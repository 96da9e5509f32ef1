/* A loader, with one process stopped at each of its steps in turn. */
#include "support/scratch_shm.h"
#include "support/steps.h"

static tl_loader *loader;

static const char *new_loader(void) {
    tl_loader_options options = {.size = sizeof options, .workers = 1};
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 1, 1, &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 1));
    return segment_path(ctx, "l");
}

static void load_all_there_is(void (*when_ready)(void)) {
    tl_worker *worker;
    CHECK_OK(ctx, tl_worker_open(ctx, "l", NULL, &worker));
    if (when_ready != NULL) {
        when_ready();
    }
    CHECK_STATUS(ctx, tl_worker_run(ctx, worker, load_stamped, NULL, 0), TL_ERR_TIMEOUT);
    tl_worker_destroy(worker);
}

static void work(void *unused) {
    (void)unused;
    load_all_there_is(begin_steps);
    park();
}

static void check_batch_comes_once(pid_t victim) {
    kill_child(victim);
    tl_slot *batch;
    tl_status status = tl_loader_next(ctx, loader, -1, &batch);
    if (status == TL_ERR_PEER_DIED) {
        load_all_there_is(NULL);
        status = tl_loader_next(ctx, loader, 0, &batch);
    }
    assert_ok(status);
    check_stamped_batch(ctx, batch, 1);
    tl_slot_destroy(batch);
    assert_status(tl_loader_next(ctx, loader, 0, &batch), TL_ERR_CLOSED, "");
    tl_loader_destroy(loader);
}

SHM_TEST(steps, loader) {
    assert_survives(6, new_loader, work, check_batch_comes_once);
}
