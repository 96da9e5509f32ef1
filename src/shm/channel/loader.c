/* A loader's consumer. It alone decides which batch goes in which slot, and keeps that in private
 * memory, so no worker's death can disturb the order. */
#include "core/options.h"
#include "os/clock.h"
#include "shm/channel/slot.h"
#include "shm/channel/worker.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

#include <stdio.h>

/* When all that joined are gone, how long to wait for the workers that never did. */
enum { NO_BATCH = -1, STRAGGLER_NS = 700000000 };

typedef struct order {
    int64_t batch; /* or NO_BATCH, also while a worker finishes one that is no longer wanted */
    int64_t fatal_sample;
    uint32_t deaths; /* in that sample */
} order;

struct tl_loader {
    tl_worker own; /* what it needs to load a batch itself */
    tl_loader_control *control;
    tl_loader_options options;
    atomic_bool busy;
    bool started;
    uint64_t process, epoch;
    uint64_t next, ordered; /* batches given to the caller, and asked of the workers */
    int64_t deserted_at;    /* when no worker was first found, or zero */
    size_t slot_count;
    order orders[];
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
        options->prefetch = options->prefetch != 0 ? options->prefetch : 2 * options->workers;
    }
    options->world_size = options->world_size != 0 ? options->world_size : 1;
    options->held = options->held != 0 ? options->held : 2;
    options->attempts = options->attempts != 0 ? options->attempts : 3;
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
    atomic_store(&control->consumer, member->token);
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

    tl_loader *loader = tl_object_allocate(ctx, sizeof *loader + slots * sizeof(order));
    TL_TRY(tl_allocated(loader));
    loader->own = (tl_worker){tl_segment_retain(segment), chosen.sampler, NULL};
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
    return loader->process != tl_process_number(loader->own.segment->mapping.runtime);
}

void tl_loader_destroy(tl_loader *loader) {
    if (loader == NULL) {
        return;
    }
    if (!is_inherited(loader)) {
        atomic_store(&loader->control->consumer, 0);
        tl_event_signal(&loader->control->wanted);
        tl_segment_drop_name(loader->own.segment);
    }
    tl_segment_release(loader->own.segment);
    tl_object_release(loader);
}

int64_t tl_loader_batch_count(const tl_loader *loader) {
    return loader != NULL ? (int64_t)loader->own.sampler.batch_count : 0;
}

static uint32_t state_of(const tl_loader *loader, size_t slot) {
    return tl_tag_in(atomic_load(&loader->control->records[slot].state));
}

static void ask_for(tl_loader *loader, size_t slot) {
    tl_batch_record *record = &loader->control->records[slot];
    atomic_store(&record->epoch, loader->epoch);
    atomic_store(&record->sample, -1);
    atomic_store(&record->cancelled, 0);
    atomic_store(&record->state, tl_word_of((uint64_t)loader->orders[slot].batch, TL_SLOT_WANTED));
    tl_event_signal(&loader->control->wanted);
}

/* Gives idle slots to the next batches, until `ahead` are on order. */
static void order_batches(tl_loader *loader, uint64_t ahead) {
    uint64_t count = loader->own.sampler.batch_count;
    uint64_t end = loader->next + ahead < count ? loader->next + ahead : count;
    for (size_t slot = 0; slot < loader->slot_count && loader->ordered < end; slot++) {
        uint32_t state = state_of(loader, slot);
        if (loader->orders[slot].batch == NO_BATCH && state != TL_SLOT_WRITING &&
            state != TL_SLOT_READING) {
            loader->orders[slot] = (order){.batch = (int64_t)loader->ordered++};
            ask_for(loader, slot);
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
        if (tl_tag_in(seen) == TL_SLOT_WANTED) {
            atomic_compare_exchange_strong(&record->state, &seen, TL_SLOT_FREE);
        }
        atomic_store(&record->cancelled, 1);
        loader->orders[slot].batch = NO_BATCH;
    }
    loader->started = true;
    loader->epoch = epoch;
    loader->next = loader->ordered = 0;
    order_batches(loader, loader->options.prefetch);
    atomic_store(&loader->busy, false);
    return TL_OK;
}

tl_status tl_loader_start_epoch(tl_context *ctx, tl_loader *loader, uint64_t epoch) {
    return TL_CALL(ctx, "loader_start_epoch", start_epoch(ctx, loader, epoch));
}

/* Asks again for the batch of a worker that has died, unless its sample has killed too many. */
static void recover(tl_loader *loader, size_t slot) {
    tl_batch_record *record = &loader->control->records[slot];
    order *lost = &loader->orders[slot];
    int64_t sample = atomic_load(&record->sample);
    if (sample >= 0) {
        lost->deaths = sample == lost->fatal_sample ? lost->deaths + 1 : 1;
        lost->fatal_sample = sample;
    }
    if (lost->deaths < loader->options.attempts) {
        ask_for(loader, slot);
    } else {
        snprintf(record->note, TL_NOTE_BYTES, "%" PRIu32 " worker%s died while loading it",
                 lost->deaths, lost->deaths == 1 ? "" : "s");
        atomic_store(&record->state, TL_SLOT_FAILED);
    }
}

static void recover_from_the_dead(tl_loader *loader) {
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        tl_word *state = &loader->control->records[slot].state;
        uint64_t seen = atomic_load(state);
        if (tl_tag_in(seen) == TL_SLOT_WRITING &&
            tl_take_from_dead(&loader->own.segment->mapping, state, seen, TL_SLOT_FREE) &&
            loader->orders[slot].batch != NO_BATCH) {
            recover(loader, slot);
        }
    }
}

static bool is_deserted(tl_loader *loader) {
    tl_census census = tl_take_census(&loader->own.segment->mapping, &loader->control->workers, 1);
    if (census.alive > 0 || census.dead == 0) {
        loader->deserted_at = 0;
        return false;
    }
    int64_t now = tl_os_now_ns();
    loader->deserted_at = loader->deserted_at != 0 ? loader->deserted_at : now;
    return census.joined >= loader->options.workers || now - loader->deserted_at >= STRAGGLER_NS;
}

static tl_status fail_deserted(tl_context *ctx, const tl_loader *loader) {
    const char *name = loader->own.segment->mapping.name;
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        const order *lost = &loader->orders[slot];
        TL_REQUIRE(ctx, lost->batch == NO_BATCH || lost->deaths == 0, TL_ERR_PEER_DIED,
                   "every worker of %s is gone; %" PRIu32 " died while loading sample %" PRId64,
                   tl_quote(name).text, lost->deaths, lost->fatal_sample);
    }
    return tl_fail(ctx, TL_ERR_PEER_DIED, "every worker of %s is gone", tl_quote(name).text);
}

/* Moves on past the batch in `slot`, which is ready or has failed. */
static tl_status take(tl_context *ctx, tl_loader *loader, size_t slot, bool ready, tl_slot *batch) {
    tl_batch_record *record = &loader->control->records[slot];
    const tl_sampler *sampler = &loader->own.sampler;
    uint64_t number = loader->next++;
    loader->orders[slot].batch = NO_BATCH;
    TL_REQUIRE(ctx, ready, TL_ERR_WORKER_FAILED,
               "sample %" PRId64 " of epoch %" PRIu64 " failed: %s", atomic_load(&record->sample),
               loader->epoch, tl_read_note(record->note).text);
    atomic_store(&record->state, tl_word_of(batch->guard.token, TL_SLOT_READING));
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
    /* The census comes first, so that a batch finished just before the last death is seen. */
    bool deserted = check_liveness && is_deserted(loader);
    if (check_liveness) {
        recover_from_the_dead(loader);
    }
    order_batches(loader, loader->options.prefetch);
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        uint32_t state = state_of(loader, slot);
        if (loader->orders[slot].batch == (int64_t)loader->next &&
            (state == TL_SLOT_READY || state == TL_SLOT_FAILED)) {
            tl_status status = take(ctx, loader, slot, state == TL_SLOT_READY, job->batch);
            order_batches(loader, loader->options.prefetch);
            return status;
        }
    }
    return deserted ? fail_deserted(ctx, loader) : TL_AGAIN;
}

static tl_status await_batch(tl_context *ctx, tl_loader *loader, int64_t timeout_ns,
                             tl_slot **out) {
    tl_segment *segment = loader->own.segment;
    fetch job = {loader, NULL};
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_BATCH,
                       tl_batch_size(&loader->own.sampler, loader->next), &job.batch));
    TL_TRY(tl_wait(ctx, &segment->mapping, &loader->control->loaded, timeout_ns, "a batch from",
                   try_to_fetch, &job));
    *out = job.batch;
    return TL_OK;
}

/* `*must_load` says whether the caller has to load the batch itself. */
static tl_status prepare(tl_context *ctx, tl_loader *loader, bool *must_load) {
    TL_REQUIRE(ctx, loader->started, TL_ERR_ARGUMENT, "no epoch has been started");
    TL_REQUIRE(ctx, loader->next < loader->own.sampler.batch_count, TL_ERR_CLOSED,
               "epoch %" PRIu64 " has no more batches", loader->epoch);
    uint32_t held = 0;
    for (size_t slot = 0; slot < loader->slot_count; slot++) {
        held += state_of(loader, slot) == TL_SLOT_READING;
    }
    TL_REQUIRE(ctx, held < loader->options.held, TL_ERR_LIMIT,
               "%" PRIu32
               " batches or their tensors are still alive: destroy one, or raise the option held",
               held);
    order_batches(loader, 1);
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
        TL_TRY(tl_load_batch(ctx, "loader_next", &loader->own, options->load, options->user, 0));
    }
    return TL_CALL(ctx, "loader_next", await_batch(ctx, loader, timeout_ns, out));
}

tl_status tl_loader_next(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out) {
    TL_TRY(TL_CALL_OUT(ctx, "loader_next", out, enter(ctx, loader)));
    tl_status status = next_batch(ctx, loader, timeout_ns, out);
    atomic_store(&loader->busy, false);
    return status;
}
