/* A loader's worker: it claims the consumer's oldest request, and fills its slot. */
#include "shm/channel/worker.h"

#include "os/clock.h"
#include "shm/channel/slot.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

static tl_status join(tl_context *ctx, tl_segment *segment) {
    tl_loader_control *control = segment->control;
    return tl_join_table(ctx, &segment->mapping, &control->workers, 0, "workers", true);
}

static tl_status open_worker(tl_context *ctx, const char *name, const tl_shared_options *options,
                             tl_worker **out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_LOADER, options, &segment));
    const tl_loader_control *control = segment->control;
    tl_sampler sampler;
    TL_REQUIRE(
        ctx,
        tl_sampler_init(ctx, &sampler, control->sampling, segment->layout.contents.extent) == TL_OK,
        TL_ERR_FORMAT, "segment %s is damaged: its settings are out of range", tl_quote(name).text);
    TL_REQUIRE(ctx, sampler.settings.workers != 0, TL_ERR_ARGUMENT,
               "%s was created with no workers", tl_quote(name).text);
    tl_slot *spare;
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_SAMPLE, 1, &spare));
    tl_worker *worker = tl_object_allocate(ctx, sizeof *worker);
    TL_TRY(tl_allocated(worker));
    /* Joining comes last, because a worker that joined and then failed would count as dead. */
    tl_status status = join(ctx, segment);
    if (status != TL_OK) {
        tl_object_release(worker);
        return status;
    }
    *worker = (tl_worker){tl_segment_retain(segment), sampler, spare};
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

typedef struct assignment {
    const tl_worker *worker;
    tl_slot *sample;
    tl_batch_record *record;
    uint64_t batch;
    bool is_cancellable, was_cancelled;
    tl_generator generator; /* the context's, to restore afterwards */
} assignment;

static tl_status consumer_status(const tl_segment *segment, bool check_liveness) {
    tl_loader_control *control = segment->control;
    uint64_t consumer = atomic_load(&control->consumer);
    bool dead = consumer != 0 && check_liveness && tl_is_dead(&segment->mapping, consumer);
    /* Read again: a consumer that closes the loader looks dead right afterwards. */
    if (atomic_load(&control->consumer) == 0) {
        return TL_ERR_CLOSED;
    }
    return dead ? TL_ERR_PEER_DIED : TL_OK;
}

/* TL_ERR_CLOSED needs no message, since it is the normal end of a worker's run. But a consumer with
 * no workers must not get it, because its caller would take it for the end of the epoch. */
static tl_status check_consumer(tl_context *ctx, const tl_worker *worker, bool check_liveness) {
    const tl_segment *segment = worker->segment;
    tl_status status = consumer_status(segment, check_liveness);
    TL_REQUIRE(ctx, status == TL_OK || worker->sampler.settings.workers != 0, TL_ERR_FORMAT,
               "segment %s is damaged: it no longer names its consumer",
               tl_quote(segment->mapping.name).text);
    TL_REQUIRE(ctx, status != TL_ERR_PEER_DIED, status, "the consumer of %s has died",
               tl_quote(segment->mapping.name).text);
    return status;
}

/* Whoever looks at a request moves the head past it, since its claimer may have died. A request's
 * number is never reused, so a worker that was delayed claims nothing by mistake. */
static bool claim_request(assignment *job, uint64_t request) {
    tl_loader_control *control = job->worker->segment->control;
    size_t slots = job->worker->segment->layout.buffer_count;
    job->sample->buffer = atomic_load(tl_slot_of_request(control, slots, request)) % slots;
    job->record = &control->records[job->sample->buffer];
    bool claimed = atomic_compare_exchange_strong(
        &job->record->state, &(uint64_t){tl_word_of(request, TL_SLOT_WANTED)},
        tl_word_of(job->sample->guard.member_id, TL_SLOT_WRITING));
    atomic_compare_exchange_strong(&control->head, &request, request + 1);
    return claimed;
}

static tl_status try_to_claim(tl_context *ctx, void *argument, bool check_liveness) {
    assignment *job = argument;
    tl_loader_control *control = job->worker->segment->control;
    size_t slots = job->worker->segment->layout.buffer_count;
    TL_TRY(check_consumer(ctx, job->worker, check_liveness));
    for (;;) {
        uint64_t head = atomic_load(&control->head), tail = atomic_load(&control->tail);
        if (head >= tail) {
            return TL_AGAIN;
        }
        if (tail - head > slots) { /* no more than that can be wanted */
            atomic_compare_exchange_strong(&control->head, &head, tail - slots);
        } else if (claim_request(job, head)) {
            /* The remainder keeps a damaged number in range. */
            job->batch =
                atomic_load(&job->record->batch) % tl_max_size(job->worker->sampler.batch_count, 1);
            return TL_OK;
        }
    }
}

static tl_status claim(tl_context *ctx, assignment *job, int64_t timeout_ns) {
    tl_segment *segment = job->worker->segment;
    tl_loader_control *control = segment->control;
    job->generator = ctx->generator;
    if (job->sample == NULL) {
        TL_TRY(tl_slot_new(ctx, segment, TL_FORM_SAMPLE, 1, &job->sample));
    }
    job->sample->sample_count = 1;
    bool is_consumer = job->worker->sampler.settings.workers == 0; /* it has nothing to wait for */
    return tl_wait(ctx, &segment->mapping, &control->wanted, is_consumer ? 0 : timeout_ns,
                   "work from", try_to_claim, job);
}

/* Returns why the sample failed, or NULL. */
static const char *load_sample(tl_context *ctx, const assignment *job, uint64_t epoch,
                               tl_sample_fn load, void *user, tl_error *error) {
    int64_t index = job->sample->indices[0];
    error->message[0] = '\0';
    tl_status status =
        tl_context_seed(ctx, tl_epoch_seed(&job->worker->sampler, epoch), (uint64_t)index);
    if (status != TL_OK) {
        return "another thread is inside the worker's context";
    }
    status = load(user, ctx, epoch, index, job->sample, error);
    if (status == TL_OK) {
        return tl_slot_tensors_alive(job->sample) == 0 ? NULL : "a tensor from its slot was kept";
    }
    error->message[sizeof error->message - 1] = '\0';
    const char *cause = error->message[0] != '\0' ? error->message : tl_context_error(ctx);
    return cause[0] != '\0' ? cause : tl_status_name(status);
}

static bool note_cancellation(const tl_context *ctx, assignment *job) {
    job->was_cancelled = job->is_cancellable && tl_is_cancelled(ctx);
    return job->was_cancelled;
}

/* Loads the batch, and returns the slot's next state: free if it gives the batch back. The record's
 * `sample` stays set if that sample fails or kills this process. */
static uint32_t fill(tl_context *ctx, assignment *job, tl_sample_fn load, void *user) {
    tl_segment *segment = job->worker->segment;
    const tl_sampler *sampler = &job->worker->sampler;
    tl_batch_record *record = job->record;
    uint64_t epoch = atomic_load(&record->epoch);
    bool zeroing = !((const tl_loader_control *)segment->control)->no_zeroing;
    tl_error error = {0};
    for (size_t row = 0; row < tl_batch_size(sampler, job->batch); row++) {
        if (atomic_load(&record->cancelled) || note_cancellation(ctx, job) ||
            consumer_status(segment, tl_liveness_check_is_due(&segment->mapping, tl_os_now_ns())) !=
                TL_OK) {
            return TL_SLOT_FREE;
        }
        job->sample->row = row;
        job->sample->indices[0] = tl_sample_index(sampler, epoch, job->batch, row);
        atomic_store(&record->sample, job->sample->indices[0]);
        if (zeroing) {
            tl_zero_slot(job->sample); /* a row at a time, so that `load` finds it in the cache */
        }
        const char *cause = load_sample(ctx, job, epoch, load, user, &error);
        if (cause != NULL && note_cancellation(ctx, job)) {
            return TL_SLOT_FREE; /* a wait in `load` may have failed for that reason alone */
        }
        if (cause != NULL) {
            tl_write_error_text(record->error_text, cause);
            return TL_SLOT_FAILED;
        }
    }
    atomic_store(&record->sample, -1);
    return TL_SLOT_READY;
}

static tl_status finish(tl_context *ctx, const assignment *job, bool gave_up) {
    ctx->generator = job->generator;
    TL_REQUIRE(ctx, !job->was_cancelled, TL_ERR_CANCELLED, "cancelled while loading a batch of %s",
               tl_quote(job->worker->segment->mapping.name).text);
    return check_consumer(ctx, job->worker, gave_up);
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
                        tl_sample_fn load, void *user, int64_t timeout_ns) {
    tl_slot *spare = take_spare(worker);
    assignment job = {.worker = worker, .sample = spare, .is_cancellable = timeout_ns != 0};
    tl_status status = TL_CALL(ctx, operation, claim(ctx, &job, timeout_ns));
    if (status != TL_OK) {
        keep_as_spare(worker, spare);
        return status;
    }
    tl_guard_lease(job.sample->storage_ref->storage, &job.sample->guard, &job.record->generation);
    uint32_t outcome = fill(ctx, &job, load, user);
    tl_guard_end_lease(&job.sample->guard);
    atomic_store(&job.record->state, outcome);
    tl_event_signal(&((tl_loader_control *)worker->segment->control)->loaded);
    keep_as_spare(worker, job.sample);
    return TL_CALL(ctx, operation, finish(ctx, &job, outcome == TL_SLOT_FREE));
}

static tl_status start_run(tl_context *ctx, const tl_worker *worker, tl_sample_fn load) {
    TL_REQUIRE_POINTER(ctx, worker);
    TL_REQUIRE_POINTER(ctx, load);
    return join(ctx, worker->segment); /* a forked child joins as a separate worker */
}

tl_status tl_worker_run(tl_context *ctx, tl_worker *worker, tl_sample_fn load, void *user,
                        int64_t timeout_ns) {
    tl_status status = TL_CALL(ctx, "worker_run", start_run(ctx, worker, load));
    while (worker != NULL && status == TL_OK) {
        status = tl_load_batch(ctx, "worker_run", worker, load, user, timeout_ns);
    }
    return status == TL_ERR_CLOSED ? TL_CALL(ctx, "worker_run", TL_OK) : status;
}
