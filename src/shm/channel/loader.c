/* A loader's consumer. Only it assigns batches to slots, and it keeps the assignments in private
 * memory, so a worker's death cannot disturb the order. */
#include "core/options.h"
#include "os/clock.h"
#include "shm/channel/slot.h"
#include "shm/channel/worker.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

#include <stdio.h>

/* LATE_JOIN_NS is how long to wait for workers that have not joined yet, once all the others are
 * gone. */
enum { NO_BATCH = -1, LATE_JOIN_NS = 700000000 };

enum { DEFAULT_PREFETCH_PER_WORKER = 2, DEFAULT_HELD = 2, DEFAULT_ATTEMPTS = 3 };

typedef struct request {
    int64_t batch; /* or NO_BATCH, even while a worker finishes a cancelled one */
    int64_t fatal_sample;
    uint32_t deaths; /* while loading that sample */
} request;

struct tl_loader {
    tl_worker worker; /* for loading batches itself */
    tl_loader_control *control;
    tl_loader_options options;
    atomic_bool busy;
    bool started;
    uint64_t process, epoch;
    uint64_t next, requested; /* batches returned so far, and requested so far */
    int64_t workers_gone_at;  /* when all workers were first seen gone, or zero */
    size_t slot_count;
    request requests[];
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
    uint32_t flags = options->flags & ~(uint32_t)TL_LOADER_NO_ZEROING;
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
    TL_TRY(tl_segment_create(ctx, name, &contents, write_settings, &chosen, NULL, &segment));
    if (options.workers == 0) {
        tl_segment_drop_name(segment);
    }

    tl_loader *loader = tl_object_allocate(ctx, sizeof *loader + slots * sizeof(request));
    TL_TRY(tl_allocated(loader));
    loader->worker = (tl_worker){tl_segment_retain(segment), chosen.sampler, NULL};
    loader->control = segment->control;
    loader->options = options;
    loader->process = tl_process_number(ctx->runtime);
    loader->slot_count = slots;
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

static uint32_t state_of(const tl_loader *loader, size_t slot) {
    return tl_word_tag(atomic_load(&loader->control->records[slot].state));
}

static void post_request(tl_loader *loader, size_t slot) {
    tl_batch_record *record = &loader->control->records[slot];
    atomic_store(&record->epoch, loader->epoch);
    atomic_store(&record->sample, -1);
    atomic_store(&record->cancelled, 0);
    atomic_store(&record->state,
                 tl_word_of((uint64_t)loader->requests[slot].batch, TL_SLOT_WANTED));
    tl_event_signal(&loader->control->wanted);
}

/* Assigns the next batches to idle slots, until `ahead` are outstanding. */
static void request_batches(tl_loader *loader, uint64_t ahead) {
    uint64_t count = loader->worker.sampler.batch_count;
    uint64_t end = loader->next + ahead < count ? loader->next + ahead : count;
    for (size_t slot = 0; slot < loader->slot_count && loader->requested < end; slot++) {
        uint32_t state = state_of(loader, slot);
        if (loader->requests[slot].batch == NO_BATCH && state != TL_SLOT_WRITING &&
            state != TL_SLOT_READING) {
            loader->requests[slot] = (request){.batch = (int64_t)loader->requested};
            loader->requested++;
            post_request(loader, slot);
        }
    }
}

static tl_status enter(tl_context *ctx, tl_loader *loader) {
    TL_REQUIRE_POINTER(ctx, loader);
    TL_REQUIRE(ctx, !is_inherited(loader), TL_ERR_FORKED,
               "the loader belongs to the process that this one was forked from");
    TL_REQUIRE(ctx, !atomic_exchange(&loader->busy, true), TL_ERR_ARGUMENT,
               "another call is using the loader");
    return TL_OK;
}

static tl_status start_epoch(tl_context *ctx, tl_loader *loader, uint64_t epoch) {
    TL_TRY(enter(ctx, loader));
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        tl_batch_record *record = &loader->control->records[slot];
        uint64_t seen = atomic_load(&record->state);
        if (tl_word_tag(seen) == TL_SLOT_WANTED) {
            atomic_compare_exchange_strong(&record->state, &seen, TL_SLOT_FREE);
        }
        atomic_store(&record->cancelled, 1);
        loader->requests[slot].batch = NO_BATCH;
    }
    loader->started = true;
    loader->epoch = epoch;
    loader->next = 0;
    loader->requested = 0;
    request_batches(loader, loader->options.prefetch);
    atomic_store(&loader->busy, false);
    return TL_OK;
}

tl_status tl_loader_start_epoch(tl_context *ctx, tl_loader *loader, uint64_t epoch) {
    return TL_CALL(ctx, "loader_start_epoch", start_epoch(ctx, loader, epoch));
}

/* Requests a dead worker's batch again, or fails it if one sample has killed too many workers. */
static void recover(tl_loader *loader, size_t slot) {
    tl_batch_record *record = &loader->control->records[slot];
    request *lost = &loader->requests[slot];
    int64_t sample = atomic_load(&record->sample);
    if (sample >= 0) {
        lost->deaths = sample == lost->fatal_sample ? lost->deaths + 1 : 1;
        lost->fatal_sample = sample;
    }
    if (lost->deaths < loader->options.attempts) {
        post_request(loader, slot);
    } else {
        snprintf(record->error_text, TL_ERROR_TEXT_BYTES,
                 "%" PRIu32 " worker%s died while loading it", lost->deaths,
                 lost->deaths == 1 ? "" : "s");
        atomic_store(&record->state, TL_SLOT_FAILED);
    }
}

static void recover_from_dead_workers(tl_loader *loader) {
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        tl_word *state = &loader->control->records[slot].state;
        uint64_t seen = atomic_load(state);
        if (tl_word_tag(seen) == TL_SLOT_WRITING &&
            tl_replace_if_dead(&loader->worker.segment->mapping, state, seen, TL_SLOT_FREE) &&
            loader->requests[slot].batch != NO_BATCH) {
            recover(loader, slot);
        }
    }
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
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        const request *lost = &loader->requests[slot];
        TL_REQUIRE(ctx, lost->batch == NO_BATCH || lost->deaths == 0, TL_ERR_PEER_DIED,
                   "every worker of %s is gone; %" PRIu32 " died while loading sample %" PRId64,
                   tl_quote(name).text, lost->deaths, lost->fatal_sample);
    }
    return tl_fail(ctx, TL_ERR_PEER_DIED, "every worker of %s is gone", tl_quote(name).text);
}

/* Advances past the batch in `slot`, which is ready or has failed. */
static tl_status take(tl_context *ctx, tl_loader *loader, size_t slot, bool ready, tl_slot *batch) {
    tl_batch_record *record = &loader->control->records[slot];
    const tl_sampler *sampler = &loader->worker.sampler;
    uint64_t number = loader->next++;
    loader->requests[slot].batch = NO_BATCH;
    TL_REQUIRE(ctx, ready, TL_ERR_WORKER_FAILED,
               "sample %" PRId64 " of epoch %" PRIu64 " failed: %s", atomic_load(&record->sample),
               loader->epoch, tl_read_error_text(record->error_text).text);
    atomic_store(&record->state, tl_word_of(batch->guard.member_id, TL_SLOT_READING));
    batch->guard.word = &record->state;
    batch->buffer = slot;
    batch->sample_count = tl_batch_size(sampler, number);
    for (size_t row = 0; row < batch->sample_count; row++) {
        batch->indices[row] = tl_sample_index(sampler, loader->epoch, number, row);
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
        recover_from_dead_workers(loader);
    }
    request_batches(loader, loader->options.prefetch);
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        uint32_t state = state_of(loader, slot);
        if (loader->requests[slot].batch == (int64_t)loader->next &&
            (state == TL_SLOT_READY || state == TL_SLOT_FAILED)) {
            tl_status status = take(ctx, loader, slot, state == TL_SLOT_READY, job->batch);
            request_batches(loader, loader->options.prefetch);
            return status;
        }
    }
    return workers_gone ? fail_workers_gone(ctx, loader) : TL_AGAIN;
}

static tl_status await_batch(tl_context *ctx, tl_loader *loader, int64_t timeout_ns,
                             tl_slot **out) {
    tl_segment *segment = loader->worker.segment;
    fetch job = {loader, NULL};
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_BATCH,
                       tl_batch_size(&loader->worker.sampler, loader->next), &job.batch));
    TL_TRY(tl_wait(ctx, &segment->mapping, &loader->control->loaded, timeout_ns, "a batch from",
                   try_to_fetch, &job));
    *out = job.batch;
    return TL_OK;
}

/* `*must_load` says whether the caller has to load the batch itself. */
static tl_status prepare(tl_context *ctx, tl_loader *loader, bool *must_load) {
    TL_REQUIRE(ctx, loader->started, TL_ERR_ARGUMENT, "no epoch has been started");
    TL_REQUIRE(ctx, loader->next < loader->worker.sampler.batch_count, TL_ERR_CLOSED,
               "epoch %" PRIu64 " has no more batches", loader->epoch);
    uint32_t held = 0;
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        held += state_of(loader, slot) == TL_SLOT_READING;
    }
    TL_REQUIRE(ctx, held < loader->options.held, TL_ERR_LIMIT,
               "%" PRIu32
               " batches or their tensors are still alive: destroy one, or raise the option held",
               held);
    request_batches(loader, 1);
    for (size_t slot = 0; loader->options.load != NULL && slot < loader->slot_count; slot++) {
        *must_load |= state_of(loader, slot) == TL_SLOT_WANTED;
    }
    return TL_OK;
}

static tl_status next_batch(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out) {
    const tl_loader_options *options = &loader->options;
    bool must_load = false;
    TL_TRY(TL_CALL(ctx, "loader_next", prepare(ctx, loader, &must_load)));
    if (must_load) {
        TL_TRY(tl_load_batch(ctx, "loader_next", &loader->worker, options->load, options->user, 0));
    }
    return TL_CALL(ctx, "loader_next", await_batch(ctx, loader, timeout_ns, out));
}

tl_status tl_loader_next(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out) {
    TL_TRY(TL_CALL_OUT(ctx, "loader_next", out, enter(ctx, loader)));
    tl_status status = next_batch(ctx, loader, timeout_ns, out);
    atomic_store(&loader->busy, false);
    return status;
}
