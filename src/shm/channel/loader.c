/* A loader's consumer: creating the loader, and waiting for each batch in turn. */
#include "core/options.h"
#include "os/clock.h"
#include "shm/channel/position.h"
#include "shm/channel/schedule.h"
#include "shm/channel/slot.h"
#include "shm/channel/worker.h"
#include "shm/segment/buffer.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

/* LATE_JOIN_NS is how long to wait for workers that have not joined yet, once all the others are
 * gone. */
enum { LATE_JOIN_NS = 700000000 };

enum { DEFAULT_PREFETCH_PER_WORKER = 2, DEFAULT_HELD = 2, DEFAULT_ATTEMPTS = 3 };

/* The schedule's memory follows it. */
struct tl_loader {
    tl_worker worker; /* for loading batches itself */
    tl_loader_control *control;
    tl_loader_options options;
    atomic_bool busy;
    bool started;
    uint64_t process;
    int64_t workers_gone_at; /* when all workers were first seen gone, or zero */
    tl_schedule schedule;
};

static tl_status read_options(tl_context *ctx, const tl_loader_options *given,
                              tl_loader_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, reserved));
    TL_REQUIRE(ctx, options->reserved == 0, TL_ERR_ARGUMENT, "reserved must be zero");
    TL_REQUIRE(ctx, (options->load != NULL) == (options->workers == 0), TL_ERR_ARGUMENT,
               "set one of the options load and workers, and not both");
    if (options->workers == 0) {
        options->prefetch = 0;
    } else {
        TL_TRY(TL_CHECK_COUNT(ctx, "workers", options->workers, TL_MAX_PARTICIPANTS));
        options->prefetch = options->prefetch != 0 ? options->prefetch
                                                   : DEFAULT_PREFETCH_PER_WORKER * options->workers;
    }
    options->world_size = options->world_size != 0 ? options->world_size : 1;
    options->held = options->held != 0 ? options->held : DEFAULT_HELD;
    options->attempts = options->attempts != 0 ? options->attempts : DEFAULT_ATTEMPTS;
    return TL_CHECK_COUNT(ctx, "prefetch + held", (uint64_t)options->prefetch + options->held,
                          TL_MAX_SLOTS);
}

static tl_sampling sampling_of(const tl_loader_options *options, int64_t samples) {
    uint32_t flags = options->flags & ~(uint32_t)(TL_LOADER_NO_ZEROING | TL_LOADER_REPLACE);
    return (tl_sampling){(uint64_t)samples, options->seed,       flags,
                         options->rank,     options->world_size, options->workers};
}

typedef struct settings {
    tl_sampler sampler;
    bool no_zeroing;
} settings;

static tl_status write_settings(tl_context *ctx, tl_segment *segment, const void *user) {
    const settings *chosen = user;
    tl_loader_control *control = segment->control;
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    control->sampling = chosen->sampler.settings;
    control->no_zeroing = chosen->no_zeroing;
    atomic_store(&control->consumer, member->id);
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, const tl_field *fields,
                        size_t field_count, int64_t samples, uint32_t batch_size,
                        const tl_loader_options *given, tl_loader **out) {
    tl_loader_options options;
    tl_segment *segment;
    TL_TRY(read_options(ctx, given, &options));
    TL_REQUIRE(ctx, samples >= 0, TL_ERR_ARGUMENT, "samples is negative: %" PRId64, samples);
    settings chosen = {.no_zeroing = options.flags & TL_LOADER_NO_ZEROING};
    TL_TRY(tl_sampler_init(ctx, &chosen.sampler, sampling_of(&options, samples), batch_size));
    uint32_t slots = options.prefetch + options.held;
    tl_contents contents = {.kind = TL_SEGMENT_LOADER, .capacity = slots, .extent = batch_size};
    TL_TRY(tl_contents_of_fields(ctx, fields, field_count, &contents));
    tl_loader *loader = tl_object_allocate(ctx, sizeof *loader + tl_schedule_bytes(slots));
    TL_TRY(tl_allocated(loader));
    TL_TRY(tl_destroy_on_failure(ctx, tl_object_release, loader));
    tl_shared_options naming = {.size = sizeof naming};
    naming.flags = options.flags & TL_LOADER_REPLACE ? TL_SHARED_REPLACE : 0;
    TL_TRY(tl_segment_create(ctx, name, &contents, write_settings, &chosen, &naming, &segment));
    if (options.workers == 0) {
        tl_segment_drop_name(segment);
    }
    loader->worker = (tl_worker){tl_segment_retain(segment), chosen.sampler, NULL};
    loader->control = segment->control;
    loader->options = options;
    loader->process = tl_process_number(ctx->runtime);
    tl_schedule_init(&loader->schedule, segment, chosen.sampler.batch_count, loader + 1);
    *out = loader;
    return TL_OK;
}

tl_status tl_loader_create(tl_context *ctx, const char *name, const tl_field *fields,
                           size_t field_count, int64_t samples, uint32_t batch_size,
                           const tl_loader_options *options, tl_loader **out) {
    return TL_CALL_OUT(ctx, "loader_create", out,
                       create(ctx, name, fields, field_count, samples, batch_size, options, out));
}

static bool is_inherited(const tl_loader *loader) {
    return loader->process != tl_process_number(loader->worker.segment->mapping.runtime);
}

void tl_loader_destroy(tl_loader *loader) {
    if (loader == NULL) {
        return;
    }
    if (!is_inherited(loader)) {
        atomic_store(&loader->control->consumer, 0);
        tl_event_signal(&loader->control->wanted);
        tl_segment_drop_name(loader->worker.segment);
    }
    tl_segment_release(loader->worker.segment);
    tl_object_release(loader);
}

int64_t tl_loader_batch_count(const tl_loader *loader) {
    return loader != NULL ? (int64_t)loader->worker.sampler.batch_count : 0;
}

static tl_status enter(tl_context *ctx, tl_loader *loader) {
    TL_REQUIRE_POINTER(ctx, loader);
    TL_REQUIRE(ctx, !is_inherited(loader), TL_ERR_FORKED,
               "the loader belongs to the process that this one was forked from");
    TL_REQUIRE(ctx, !atomic_exchange(&loader->busy, true), TL_ERR_ARGUMENT,
               "another call is using the loader");
    return TL_OK;
}

static tl_status leave(tl_loader *loader, tl_status status) {
    atomic_store(&loader->busy, false);
    return status;
}

/* A batch from this rank's count up to `last` is the epoch's end. */
static tl_status start(tl_context *ctx, tl_loader *loader, uint64_t epoch, uint64_t batch,
                       uint64_t last) {
    uint64_t count = loader->schedule.batch_count;
    TL_REQUIRE(ctx, batch <= last, TL_ERR_INDEX,
               "batch %" PRIu64 " is past the end of epoch %" PRIu64 ", which has %" PRIu64, batch,
               epoch, count);
    loader->started = true;
    tl_schedule_start(&loader->schedule, epoch, tl_min_size(batch, count));
    tl_schedule_request(&loader->schedule, loader->options.prefetch);
    return TL_OK;
}

static tl_status start_epoch(tl_context *ctx, tl_loader *loader, uint64_t epoch, uint64_t batch) {
    TL_TRY(enter(ctx, loader));
    return leave(loader, start(ctx, loader, epoch, batch, loader->schedule.batch_count));
}

tl_status tl_loader_start_epoch(tl_context *ctx, tl_loader *loader, uint64_t epoch) {
    return TL_CALL(ctx, "loader_start_epoch", start_epoch(ctx, loader, epoch, 0));
}

tl_status tl_loader_start_epoch_at(tl_context *ctx, tl_loader *loader, uint64_t epoch,
                                   uint64_t batch) {
    return TL_CALL(ctx, "loader_start_epoch_at", start_epoch(ctx, loader, epoch, batch));
}

static tl_loader_position position_of(const tl_loader *loader) {
    const tl_sampler *sampler = &loader->worker.sampler;
    return (tl_loader_position){.epoch = loader->schedule.epoch,
                                .batch = loader->schedule.next,
                                .seed = sampler->settings.seed,
                                .samples = sampler->settings.samples,
                                .batch_size = sampler->batch_size,
                                .world_size = sampler->settings.world_size,
                                .flags = sampler->settings.flags};
}

static tl_status tell(tl_context *ctx, tl_loader *loader, tl_loader_position *position) {
    TL_TRY(enter(ctx, loader));
    return leave(loader, tl_write_position(ctx, position_of(loader), position));
}

tl_status tl_loader_tell(tl_context *ctx, tl_loader *loader, tl_loader_position *position) {
    return TL_CALL(ctx, "loader_tell", tell(ctx, loader, position));
}

static tl_status seek(tl_context *ctx, tl_loader *loader, const tl_loader_position *given) {
    tl_loader_position own = position_of(loader), position;
    TL_TRY(tl_read_position(ctx, given, &own, &position));
    return start(ctx, loader, position.epoch, position.batch,
                 tl_most_batches(&loader->worker.sampler));
}

tl_status tl_loader_seek(tl_context *ctx, tl_loader *loader, const tl_loader_position *position) {
    TL_TRY(TL_CALL(ctx, "loader_seek", enter(ctx, loader)));
    return leave(loader, TL_CALL(ctx, "loader_seek", seek(ctx, loader, position)));
}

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

/* Advances past the next batch, which is ready or has failed. */
static tl_status take(tl_context *ctx, tl_loader *loader, bool ready, tl_slot *batch) {
    uint64_t epoch = loader->schedule.epoch, number = loader->schedule.next;
    size_t slot = tl_schedule_take(&loader->schedule);
    tl_batch_record *record = &loader->control->records[slot];
    const tl_sampler *sampler = &loader->worker.sampler;
    TL_REQUIRE(ctx, ready, TL_ERR_WORKER_FAILED,
               "sample %" PRId64 " of epoch %" PRIu64 " failed: %s", atomic_load(&record->sample),
               epoch, tl_read_error_text(record->error_text).text);
    atomic_store(&record->state, tl_word_of(batch->guard.member_id, TL_SLOT_READING));
    batch->guard.word = &record->state;
    tl_guard_lease(batch->storage_ref->storage, &batch->guard, &record->generation);
    batch->buffer = slot;
    batch->sample_count = tl_batch_size(sampler, number);
    for (size_t row = 0; row < batch->sample_count; row++) {
        batch->indices[row] = tl_sample_index(sampler, epoch, number, row);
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
    tl_schedule_request(&loader->schedule, loader->options.prefetch);
    uint32_t state = tl_schedule_next_state(&loader->schedule);
    if (state == TL_SLOT_READY || state == TL_SLOT_FAILED) {
        tl_status status = take(ctx, loader, state == TL_SLOT_READY, job->batch);
        tl_schedule_request(&loader->schedule, loader->options.prefetch);
        return status;
    }
    return workers_gone ? fail_workers_gone(ctx, loader) : TL_AGAIN;
}

static tl_status await_batch(tl_context *ctx, tl_loader *loader, int64_t timeout_ns,
                             tl_slot **out) {
    tl_segment *segment = loader->worker.segment;
    fetch job = {loader, NULL};
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_BATCH,
                       tl_batch_size(&loader->worker.sampler, loader->schedule.next), &job.batch));
    TL_TRY(tl_wait(ctx, &segment->mapping, &loader->control->loaded, timeout_ns, "a batch from",
                   try_to_fetch, &job));
    *out = job.batch;
    return TL_OK;
}

/* `*must_load` says whether the caller has to load the batch itself. */
static tl_status prepare(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, bool *must_load) {
    tl_schedule *schedule = &loader->schedule;
    TL_REQUIRE(ctx, loader->started, TL_ERR_ARGUMENT, "no epoch has been started");
    TL_REQUIRE(ctx, schedule->next < schedule->batch_count, TL_ERR_CLOSED,
               "epoch %" PRIu64 " has no more batches", schedule->epoch);
    TL_TRY(tl_check_cancelled(ctx, timeout_ns, "a batch from", schedule->segment->mapping.name));
    uint32_t held = tl_schedule_count_held(schedule);
    TL_REQUIRE(ctx, held < loader->options.held, TL_ERR_LIMIT,
               "%" PRIu32
               " batches or their tensors are still alive: destroy one, or raise the option held",
               held);
    tl_schedule_request(schedule, 1);
    *must_load = loader->options.load != NULL && tl_schedule_next_state(schedule) == TL_SLOT_WANTED;
    return TL_OK;
}

static tl_status next_batch(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out) {
    const tl_loader_options *options = &loader->options;
    bool must_load = false;
    TL_TRY(TL_CALL(ctx, "loader_next", prepare(ctx, loader, timeout_ns, &must_load)));
    if (must_load) {
        TL_TRY(tl_load_batch(ctx, "loader_next", &loader->worker, options->load, options->user,
                             timeout_ns));
    }
    return TL_CALL(ctx, "loader_next", await_batch(ctx, loader, timeout_ns, out));
}

tl_status tl_loader_next(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out) {
    TL_TRY(TL_CALL_OUT(ctx, "loader_next", out, enter(ctx, loader)));
    return leave(loader, next_batch(ctx, loader, timeout_ns, out));
}
