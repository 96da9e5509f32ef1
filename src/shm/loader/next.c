/* Waiting for a loader's next batch, and taking it or its failure. */
#include "os/clock.h"
#include "shm/loader/loader.h"
#include "shm/loader/region.h"
#include "shm/loader/varying.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

/* LATE_JOIN_NS is how long to wait for workers that have not joined yet, once all the others are
 * gone. */
enum { LATE_JOIN_NS = 700000000 };

static bool are_workers_gone(tl_loader *loader) {
    tl_member_counts members =
        tl_count_members(&loader->worker.segment->mapping, &loader->control->workers, 1);
    if (members.alive > 0 || members.dead == 0) {
        loader->workers_gone_at = 0;
        return false;
    }
    int64_t now = tl_os_now_ns();
    loader->workers_gone_at = loader->workers_gone_at != 0 ? loader->workers_gone_at : now;
    return members.joined >= loader->options.workers ||
           now - loader->workers_gone_at >= LATE_JOIN_NS;
}

static tl_status fail_workers_gone(tl_context *ctx, const tl_loader *loader) {
    const char *name = loader->worker.segment->mapping.name;
    for (size_t slot = 0; slot < loader->schedule.slot_count; slot++) {
        const tl_assignment *lost = &loader->schedule.assignments[slot];
        TL_REQUIRE(ctx, !lost->is_pending || lost->deaths == 0, TL_ERR_PEER_DIED,
                   "every worker of %s is gone; %" PRIu32 " died while loading sample %" PRId64,
                   tl_quote(name).text, lost->deaths, lost->fatal_sample);
    }
    return tl_fail(ctx, TL_ERR_PEER_DIED, "every worker of %s is gone", tl_quote(name).text);
}

static tl_status check_not_over(tl_context *ctx, const tl_schedule *schedule) {
    TL_REQUIRE(ctx, !tl_schedule_is_over(schedule), TL_ERR_CLOSED,
               "epoch %" PRIu64 " has no more batches", schedule->epoch);
    return TL_OK;
}

/* What one look at the next batch found. The rest is set only if it is ready or has failed. */
typedef struct outcome {
    uint32_t state;
    int os_error; /* with which its varying fields could not be stored */
    size_t slot;
    uint64_t number;
    tl_batch_rows rows;
} outcome;

static outcome look(const tl_schedule *schedule) {
    outcome next = {.state = tl_schedule_next_state(schedule)};
    if (next.state == TL_SLOT_READY || next.state == TL_SLOT_FAILED) {
        next.slot = tl_schedule_next_slot(schedule);
        next.number = schedule->assignments[next.slot].batch;
        next.rows = tl_rows_of_batch(&schedule->order, schedule->epoch, next.number);
        const tl_batch_record *record = &schedule->control->records[next.slot];
        next.os_error = next.state == TL_SLOT_FAILED ? atomic_load(&record->os_error) : 0;
        if (schedule->shards != 0) {
            next.rows.count = tl_min_size(next.rows.count, atomic_load(&record->rows));
        }
    }
    return next;
}

static bool ends_shard(const tl_schedule *schedule, const outcome *next) {
    return schedule->shards != 0 && next->rows.count < schedule->order.sampler.batch_size;
}

/* Deals with a batch that the user is not to see, and returns whether it was one. */
static bool pass_over(tl_loader *loader, const outcome *next) {
    tl_schedule *schedule = &loader->schedule;
    if (next->state == TL_SLOT_READY && ends_shard(schedule, next) &&
        (next->rows.count == 0 || (loader->options.flags & TL_LOADER_DROP_LAST))) {
        tl_schedule_end_shard(schedule, next->number, next->number);
        return true;
    }
    /* The batches that were loaded ahead, or regions that were kept, may have taken its room. */
    if (next->os_error != 0 && tl_status_of_errno(next->os_error) == TL_ERR_NO_SPACE &&
        !loader->is_alone) {
        loader->is_short_of_space = true;
        loader->ahead /= 2;
        loader->is_alone = loader->ahead == 0;
        tl_schedule_keep_regions(schedule, 0);
        tl_schedule_retry(schedule);
        return true;
    }
    return false;
}

static outcome catch_up(tl_loader *loader) {
    outcome next;
    do {
        tl_schedule_request(&loader->schedule, tl_max_size(loader->ahead, 1));
        next = look(&loader->schedule);
    } while (pass_over(loader, &next));
    return next;
}

static tl_status take_failure(tl_context *ctx, tl_loader *loader, const outcome *next) {
    tl_schedule *schedule = &loader->schedule;
    if (next->os_error != 0) {
        tl_schedule_retry(schedule);
        return tl_fail_os(ctx, next->os_error,
                          "cannot store batch %" PRIu64 " of epoch %" PRIu64 " in %s", next->number,
                          schedule->epoch, tl_quote(ctx->runtime->shared_directory).text);
    }
    const tl_batch_record *record = &loader->control->records[next->slot];
    int64_t sample = atomic_load(&record->sample);
    tl_error_text cause = tl_read_error_text(record->error_text);
    tl_schedule_take(schedule);
    if (schedule->shards == 0 || !atomic_load(&record->is_reading)) {
        return tl_fail(ctx, TL_ERR_WORKER_FAILED,
                       "sample %" PRId64 " of epoch %" PRIu64 " failed: %s", sample,
                       schedule->epoch, cause.text);
    }
    const tl_sampler *sampler = &schedule->order.sampler;
    tl_schedule_end_shard(schedule, next->number, next->number + 1);
    return tl_fail(ctx, TL_ERR_WORKER_FAILED,
                   "shard %" PRIu64 " of epoch %" PRIu64 " failed at item %" PRIu64
                   ", and is read no further: %s",
                   tl_shard_of_batch(sampler, next->number), schedule->epoch,
                   (uint64_t)sample / tl_shard_count(sampler), cause.text);
}

/* A size that two batches in a row have needed is likely to be needed again. */
static void note_region(tl_loader *loader, const tl_batch_record *record, const tl_slot *batch) {
    uint64_t region = tl_region_bytes(atomic_load(&record->varying_bytes));
    uint64_t usual = tl_min_size(region, loader->last_region);
    tl_schedule_keep_regions(&loader->schedule, loader->is_short_of_space ? 0 : usual);
    if (region == usual && !loader->is_short_of_space && !loader->lacks_huge_pages) {
        loader->lacks_huge_pages = !tl_take_huge_pages(batch);
    }
    loader->last_region = region;
    loader->is_alone = false;
}

static tl_status take(tl_context *ctx, tl_loader *loader, const outcome *next, tl_slot *batch) {
    tl_schedule *schedule = &loader->schedule;
    tl_batch_record *record = &loader->control->records[next->slot];
    batch->buffer = next->slot;
    batch->sample_count = next->rows.count;
    if (schedule->extras.pad_values != NULL) {
        TL_TRY(tl_map_varying(ctx, batch));
        note_region(loader, record, batch);
    }
    for (size_t row = 0; row < batch->sample_count; row++) {
        batch->indices[row] = (int64_t)tl_row_at(&next->rows, row).index;
    }
    atomic_store(&record->state, tl_word_of(batch->guard.member_id, TL_SLOT_READING));
    batch->guard.word = &record->state;
    tl_guard_lease(batch->storage_ref->storage, &batch->guard, &record->generation);
    tl_schedule_take(schedule);
    if (ends_shard(schedule, next)) {
        tl_schedule_end_shard(schedule, next->number, next->number + 1);
    }
    return TL_OK;
}

typedef struct fetch {
    tl_loader *loader;
    tl_slot *batch;
} fetch;

static tl_status try_to_fetch(tl_context *ctx, void *argument, bool check_liveness) {
    const fetch *job = argument;
    tl_loader *loader = job->loader;
    /* Liveness is checked before the slots, so a batch finished just before the last death is
     * seen. */
    bool workers_gone = check_liveness && are_workers_gone(loader);
    if (check_liveness) {
        tl_schedule_recover(&loader->schedule, loader->options.attempts);
    }
    outcome next = catch_up(loader);
    if (next.state == TL_SLOT_READY || next.state == TL_SLOT_FAILED) {
        tl_status status = next.state == TL_SLOT_READY ? take(ctx, loader, &next, job->batch)
                                                       : take_failure(ctx, loader, &next);
        tl_schedule_request(&loader->schedule, next.os_error == 0 ? loader->ahead : 0);
        return status;
    }
    TL_TRY(check_not_over(ctx, &loader->schedule));
    return workers_gone ? fail_workers_gone(ctx, loader) : TL_AGAIN;
}

static tl_status await_batch(tl_context *ctx, tl_loader *loader, int64_t timeout_ns,
                             tl_slot **out) {
    const tl_schedule *schedule = &loader->schedule;
    tl_segment *segment = schedule->segment;
    fetch job = {loader, NULL};
    size_t rows = tl_rows_of_batch(&schedule->order, schedule->epoch, schedule->next).count;
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_BATCH, rows, &job.batch));
    TL_TRY(tl_wait(ctx, &segment->mapping, &loader->control->loaded, timeout_ns, "a batch from",
                   try_to_fetch, &job));
    *out = job.batch;
    return TL_OK;
}

/* `*must_load` says whether the caller has to load the batch itself. */
static tl_status prepare(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, bool *must_load) {
    tl_schedule *schedule = &loader->schedule;
    TL_REQUIRE(ctx, loader->started, TL_ERR_ARGUMENT, "no epoch has been started");
    TL_TRY(check_not_over(ctx, schedule));
    TL_TRY(tl_check_cancelled(ctx, timeout_ns, "a batch from", schedule->segment->mapping.name));
    uint32_t held = tl_schedule_count_held(schedule);
    TL_REQUIRE(ctx, held < loader->options.held, TL_ERR_LIMIT,
               "%" PRIu32
               " batches or their tensors are still alive: destroy one, or raise the option held",
               held);
    *must_load = catch_up(loader).state == TL_SLOT_WANTED && loader->options.workers == 0;
    return TL_OK;
}

static tl_status next_batch(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out) {
    /* A shard may have had no more, or a batch no room. */
    bool may_pass_over = loader->schedule.shards != 0 || loader->schedule.extras.pad_values != NULL;
    bool must_load = false;
    do {
        TL_TRY(TL_CALL(ctx, "loader_next", prepare(ctx, loader, timeout_ns, &must_load)));
        if (must_load) {
            TL_TRY(tl_load_batch(ctx, "loader_next", &loader->worker, &loader->source, timeout_ns));
        }
    } while (must_load && may_pass_over);
    return TL_CALL(ctx, "loader_next", await_batch(ctx, loader, timeout_ns, out));
}

tl_status tl_loader_next(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out) {
    TL_TRY(TL_CALL_OUT(ctx, "loader_next", out, tl_loader_enter(ctx, loader)));
    return tl_loader_leave(loader, next_batch(ctx, loader, timeout_ns, out));
}
