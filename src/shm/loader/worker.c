/* A loader's worker: it claims the consumer's oldest request, and fills its slot. */
#include "shm/loader/worker.h"

#include "shm/loader/collate.h"
#include "shm/loader/seats.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

static tl_status join(tl_context *ctx, tl_segment *segment) {
    tl_loader_control *control = segment->control;
    return tl_join_table(ctx, &segment->mapping, &control->workers, 0, "workers", true);
}

static tl_status new_sample(tl_context *ctx, tl_segment *segment, tl_slot **sample) {
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_SAMPLE, 1, sample));
    (*sample)->sample_count = 1;
    return tl_count_varying(&segment->layout.contents) > 0 ? tl_collation_attach(ctx, *sample)
                                                           : TL_OK;
}

static tl_status open_worker(tl_context *ctx, const char *name, const tl_shared_options *options,
                             tl_worker **out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_LOADER, options, &segment));
    const tl_loader_control *control = segment->control;
    const tl_contents *contents = &segment->layout.contents;
    tl_sampler sampler;
    TL_REQUIRE(ctx,
               tl_sampler_init(ctx, &sampler, control->sampling, contents->extent) == TL_OK &&
                   tl_extras_bytes(&sampler.settings, contents) == contents->metadata_bytes,
               TL_ERR_FORMAT, "segment %s is damaged: its settings are out of range",
               tl_quote(name).text);
    TL_REQUIRE(ctx, sampler.settings.workers != 0, TL_ERR_ARGUMENT,
               "%s was created with no workers", tl_quote(name).text);
    tl_slot *spare;
    TL_TRY(new_sample(ctx, segment, &spare));
    tl_worker *worker = tl_object_allocate(ctx, sizeof *worker);
    TL_TRY(tl_allocated(worker));
    /* Joining comes last, because a worker that joined and then failed would count as dead. */
    tl_status status = join(ctx, segment);
    if (status != TL_OK) {
        tl_object_release(worker);
        return status;
    }
    *worker = (tl_worker){tl_segment_retain(segment), sampler,
                          tl_extras_of(&sampler.settings, segment), spare};
    *out = worker;
    return TL_OK;
}

tl_status tl_worker_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_worker **out) {
    return TL_CALL_OUT(ctx, "worker_open", out, open_worker(ctx, name, options, out));
}

static void destroy_sample(tl_slot *sample) {
    if (sample != NULL) {
        tl_tensor_destroy(sample->storage_ref);
    }
}

/* The member ends but stays in the table of workers, so the consumer treats leaving as dying. */
void tl_worker_destroy(tl_worker *worker) {
    if (worker != NULL) {
        destroy_sample(atomic_load(&worker->spare));
        tl_segment_release(worker->segment);
        tl_object_release(worker);
    }
}

/* TL_ERR_CLOSED needs no message, since it is the normal end of a worker's run. But a consumer with
 * no workers must not get it, because its caller would take it for the end of the epoch. */
static tl_status check_consumer(tl_context *ctx, const tl_fill_job *job, bool check_liveness) {
    const tl_segment *segment = job->segment;
    tl_status status = tl_consumer_status(segment, check_liveness);
    TL_REQUIRE(ctx, status == TL_OK || job->sampler->settings.workers != 0, TL_ERR_FORMAT,
               "segment %s is damaged: it no longer names its consumer",
               tl_quote(segment->mapping.name).text);
    TL_REQUIRE(ctx, status != TL_ERR_PEER_DIED, status, "the consumer of %s has died",
               tl_quote(segment->mapping.name).text);
    return status;
}

/* A request's number is never reused, so a worker that was delayed claims nothing by mistake. */
static bool claim_slot(tl_fill_job *job, size_t slot, uint64_t wanted) {
    job->sample->buffer = slot;
    job->record = &((tl_loader_control *)job->segment->control)->records[slot];
    return atomic_compare_exchange_strong(
        &job->record->state, &wanted, tl_word_of(job->sample->guard.member_id, TL_SLOT_WRITING));
}

/* Whoever looks at a request moves the head past it, since its claimer may have died. */
static bool claim_request(tl_fill_job *job, uint64_t request) {
    tl_loader_control *control = job->segment->control;
    size_t slots = job->segment->layout.buffer_count;
    size_t slot = atomic_load(tl_slot_of_request(control, slots, request)) % slots;
    bool claimed = claim_slot(job, slot, tl_word_of(request, TL_SLOT_WANTED));
    atomic_compare_exchange_strong(&control->head, &request, request + 1);
    return claimed;
}

static tl_status claim_oldest(tl_fill_job *job) {
    tl_loader_control *control = job->segment->control;
    size_t slots = job->segment->layout.buffer_count;
    for (;;) {
        uint64_t head = atomic_load(&control->head), tail = atomic_load(&control->tail);
        if (head >= tail) {
            return TL_AGAIN;
        }
        if (tail - head > slots) { /* no more than that can be wanted */
            atomic_compare_exchange_strong(&control->head, &head, tail - slots);
        } else if (claim_request(job, head)) {
            return TL_OK;
        }
    }
}

static tl_status claim_from_shards(tl_fill_job *job) {
    size_t *seat = &job->source->seat;
    if (*seat == TL_NO_SEAT) {
        *seat = tl_take_seat(job->extras, job->sample->guard.member_id);
    }
    while (*seat != TL_NO_SEAT || job->extras->seat_count == 0) {
        tl_batch_request found =
            tl_find_request(job->segment, job->extras, job->sampler->settings.shards, *seat);
        if (found.slot == job->segment->layout.buffer_count) {
            break;
        }
        if (claim_slot(job, found.slot, found.state)) {
            job->is_adopted = found.is_adopted;
            return TL_OK;
        }
    }
    return TL_AGAIN;
}

static tl_status try_to_claim(tl_context *ctx, void *argument, bool check_liveness) {
    tl_fill_job *job = argument;
    TL_TRY(check_consumer(ctx, job, check_liveness));
    return job->source->readers != NULL ? claim_from_shards(job) : claim_oldest(job);
}

static tl_status claim(tl_context *ctx, tl_fill_job *job, int64_t timeout_ns,
                       tl_generator *generator) {
    tl_loader_control *control = job->segment->control;
    *generator = ctx->generator;
    if (job->sample == NULL) {
        TL_TRY(new_sample(ctx, job->segment, &job->sample));
    }
    bool is_consumer = job->sampler->settings.workers == 0; /* it has nothing to wait for */
    return tl_wait(ctx, &job->segment->mapping, &control->wanted, is_consumer ? 0 : timeout_ns,
                   "work from", try_to_claim, job);
}

static tl_status finish(tl_context *ctx, const tl_fill_job *job, const tl_generator *generator,
                        bool gave_up) {
    ctx->generator = *generator;
    TL_REQUIRE(ctx, !job->was_cancelled, TL_ERR_CANCELLED, "cancelled while loading a batch of %s",
               tl_quote(job->segment->mapping.name).text);
    return check_consumer(ctx, job, gave_up);
}

static tl_slot *take_spare(tl_worker *worker) {
    tl_slot *spare = atomic_exchange(&worker->spare, NULL);
    if (spare != NULL && tl_guard_is_inherited(&spare->guard)) {
        destroy_sample(spare);
        return NULL;
    }
    return spare;
}

/* A slot that still has a live tensor is not reused, since it would fail every later sample. A
 * consumer with no workers keeps no spare, since it can report a failed allocation to its
 * caller. */
static void keep_as_spare(tl_worker *worker, tl_slot *sample) {
    bool keeps = sample != NULL && tl_slot_tensors_alive(sample) == 0 &&
                 worker->sampler.settings.workers != 0;
    destroy_sample(keeps ? atomic_exchange(&worker->spare, sample) : sample);
}

tl_status tl_load_batch(tl_context *ctx, const char *operation, tl_worker *worker,
                        tl_sample_source *source, int64_t timeout_ns) {
    tl_slot *spare = take_spare(worker);
    tl_fill_job job = {.segment = worker->segment,
                       .sampler = &worker->sampler,
                       .extras = &worker->extras,
                       .source = source,
                       .sample = spare,
                       .is_cancellable = timeout_ns != 0};
    tl_generator generator = {0}; /* the context's, to restore afterwards */
    tl_status status = TL_CALL(ctx, operation, claim(ctx, &job, timeout_ns, &generator));
    if (status != TL_OK) {
        keep_as_spare(worker, spare);
        return status;
    }
    tl_guard_lease(job.sample->storage_ref->storage, &job.sample->guard, &job.record->generation);
    uint32_t outcome = tl_fill_batch(ctx, &job);
    tl_guard_end_lease(&job.sample->guard);
    atomic_store(&job.record->state, outcome);
    tl_loader_control *control = worker->segment->control;
    tl_event_signal(&control->loaded);
    if (job.is_adopted) {
        tl_event_signal(&control->wanted);
    }
    keep_as_spare(worker, job.sample);
    return TL_CALL(ctx, operation, finish(ctx, &job, &generator, outcome == TL_SLOT_FREE));
}

static tl_status start_run(tl_context *ctx, const tl_worker *worker, tl_sample_fn load) {
    TL_REQUIRE_POINTER(ctx, worker);
    TL_REQUIRE_POINTER(ctx, load);
    TL_REQUIRE(ctx, worker->sampler.settings.shards == 0, TL_ERR_ARGUMENT,
               "%s is a stream, which needs tl_worker_run_stream",
               tl_quote(worker->segment->mapping.name).text);
    return join(ctx, worker->segment); /* a forked child joins as a separate worker */
}

static tl_status run(tl_context *ctx, const char *operation, tl_worker *worker,
                     tl_sample_source *source, int64_t timeout_ns) {
    tl_status status = TL_OK;
    while (worker != NULL && status == TL_OK) {
        status = tl_load_batch(ctx, operation, worker, source, timeout_ns);
    }
    return status == TL_ERR_CLOSED ? TL_CALL(ctx, operation, TL_OK) : status;
}

tl_status tl_worker_run(tl_context *ctx, tl_worker *worker, tl_sample_fn load, void *user,
                        int64_t timeout_ns) {
    TL_TRY(TL_CALL(ctx, "worker_run", start_run(ctx, worker, load)));
    return run(ctx, "worker_run", worker, &(tl_sample_source){.load = load, .user = user},
               timeout_ns);
}

static tl_status start_stream(tl_context *ctx, const tl_worker *worker, const tl_stream *stream,
                              tl_readers **readers) {
    TL_REQUIRE_POINTER(ctx, worker);
    TL_REQUIRE(ctx, worker->sampler.settings.shards != 0, TL_ERR_ARGUMENT,
               "%s is not a stream, and needs tl_worker_run",
               tl_quote(worker->segment->mapping.name).text);
    TL_TRY(tl_readers_new(ctx, stream, worker->sampler.settings.shards, readers));
    return join(ctx, worker->segment);
}

tl_status tl_worker_run_stream(tl_context *ctx, tl_worker *worker, const tl_stream *stream,
                               int64_t timeout_ns) {
    const char *operation = "worker_run_stream";
    tl_sample_source source = {.seat = TL_NO_SEAT};
    TL_TRY(TL_CALL(ctx, operation, start_stream(ctx, worker, stream, &source.readers)));
    tl_status status = run(ctx, operation, worker, &source, timeout_ns);
    tl_leave_seat(worker->segment, &worker->extras, source.seat);
    tl_readers_destroy(source.readers);
    return status;
}
