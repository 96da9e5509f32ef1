/* One loader for a test, with workers in forked children. */
#include "support/loading.h"

#include <signal.h>
#include <string.h>

tl_loader *loader;
tl_sample_fn dataset;
const tl_stream *streamed;
field_list loader_fields = {stamped_fields, STAMPED_FIELDS, check_stamped_batch};
pid_t workers[8];
uint32_t worker_count;

void run_worker(void *expected) {
    tl_worker *worker;
    CHECK_OK(ctx, tl_worker_open(ctx, "l", NULL, &worker));
    CHECK_STATUS(ctx,
                 streamed != NULL ? tl_worker_run_stream(ctx, worker, streamed, -1)
                                  : tl_worker_run(ctx, worker, dataset, NULL, -1),
                 *(tl_status *)expected);
    tl_worker_destroy(worker);
}

void add_worker(void) {
    workers[worker_count++] = fork_child(run_worker, &(tl_status){TL_OK});
}

void create_loader(tl_sample_fn load, int64_t samples, uint32_t batch_size,
                   tl_loader_options options) {
    dataset = load;
    options.load = options.workers == 0 ? load : NULL;
    CHECK_OK(ctx, tl_loader_create(ctx, "l", loader_fields.fields, loader_fields.count, samples,
                                   batch_size, &options, &loader));
}

void start_loader(tl_sample_fn load, int64_t samples, uint32_t batch_size,
                  tl_loader_options options) {
    create_loader(load, samples, batch_size, options);
    while (worker_count < options.workers) {
        add_worker();
    }
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
}

int stop_loader(void) {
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

tl_status next_batch(uint64_t epoch, int64_t *values, size_t *count) {
    tl_slot *batch;
    tl_status status = tl_loader_next(ctx, loader, PATIENCE, &batch);
    if (status != TL_OK) {
        return status;
    }
    const void *source = tl_slot_indices(batch);
    if (epoch == HEADS) {
        source = tl_tensor_data(RESULT(tl_slot_get, batch, "head"));
    } else {
        loader_fields.check(ctx, batch, epoch);
    }
    memcpy(values + *count, source, tl_slot_sample_count(batch) * sizeof *values);
    *count += tl_slot_sample_count(batch);
    tl_slot_destroy(batch);
    drop_kept();
    return TL_OK;
}

size_t drain_epoch(uint64_t epoch, int64_t *values) {
    size_t count = 0;
    tl_status status;
    while ((status = next_batch(epoch, values, &count)) == TL_OK) {
    }
    CHECK_STATUS(ctx, status, TL_ERR_CLOSED);
    return count;
}

void assert_indices(uint64_t epoch, const int64_t *expected, size_t count) {
    int64_t indices[64];
    cr_assert_eq(drain_epoch(epoch, indices), count);
    cr_assert_arr_eq(indices, expected, count * sizeof *indices);
}

tl_status load_random(void *user, tl_context *context, uint64_t epoch, int64_t index,
                      tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)index, (void)error;
    tl_tensor *head;
    CHECK_OK(context, tl_slot_get(context, sample, "head", &head));
    CHECK_OK(context, tl_random_integer(context, 0, INT64_MAX, head));
    tl_tensor_destroy(head);
    return TL_OK;
}
