/* Loading a batch, row by row: finding each sample, calling the user, and noting how it went. */
#include "shm/loader/fill.h"

#include "os/clock.h"
#include "shm/loader/callback.h"
#include "shm/loader/collate.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

tl_status tl_consumer_status(const tl_segment *segment, bool check_liveness) {
    tl_loader_control *control = segment->control;
    uint64_t consumer = atomic_load(&control->consumer);
    bool dead = consumer != 0 && check_liveness && tl_is_dead(&segment->mapping, consumer);
    /* Read again: a consumer that closes the loader looks dead right afterwards. */
    if (atomic_load(&control->consumer) == 0) {
        return TL_ERR_CLOSED;
    }
    return dead ? TL_ERR_PEER_DIED : TL_OK;
}

/* A batch in progress. Its steps return TL_SLOT_WRITING to go on, or else the slot's next state. */
typedef struct filling {
    tl_fill_job *job;
    uint64_t epoch, batch;
    size_t rows; /* that are loaded */
    tl_error error;
} filling;

static bool note_cancellation(const tl_context *ctx, tl_fill_job *job) {
    job->was_cancelled = job->is_cancellable && tl_is_cancelled(ctx);
    return job->was_cancelled;
}

static bool must_give_back(const tl_context *ctx, tl_fill_job *job) {
    tl_mapping *mapping = &job->segment->mapping;
    return atomic_load(&job->record->cancelled) || note_cancellation(ctx, job) ||
           tl_consumer_status(job->segment, tl_liveness_check_is_due(mapping, tl_os_now_ns())) !=
               TL_OK;
}

static uint32_t outcome_of(const tl_context *ctx, tl_fill_job *job, const char *cause) {
    if (cause == NULL) {
        return TL_SLOT_WRITING;
    }
    if (note_cancellation(ctx, job)) {
        return TL_SLOT_FREE; /* a wait in the callback may have failed for that reason alone */
    }
    tl_write_error_text(job->record->error_text, cause);
    return TL_SLOT_FAILED;
}

static uint32_t load_row(tl_context *ctx, filling *batch, tl_batch_row row, tl_sample_fn load,
                         void *user) {
    tl_fill_job *job = batch->job;
    tl_slot *sample = job->sample;
    sample->row = batch->rows++;
    sample->indices[0] = (int64_t)row.index;
    atomic_store(&job->record->sample, sample->indices[0]);
    if (!((const tl_loader_control *)job->segment->control)->no_zeroing) {
        tl_zero_slot(sample); /* a row at a time, so that `load` finds it in the cache */
    }
    if (sample->varying != NULL) {
        tl_collation_begin_row(sample);
    }
    tl_error *error = &batch->error;
    const char *cause = tl_before_callback(ctx, job->sampler, batch->epoch, row.stream, error);
    if (cause == NULL) {
        tl_status status = load(user, ctx, batch->epoch, (int64_t)row.index, sample, error);
        cause = tl_after_callback(ctx, status, error);
    }
    if (cause == NULL && tl_slot_tensors_alive(sample) != 0) {
        cause = "a tensor from its slot was kept";
    }
    return outcome_of(ctx, job, cause);
}

/* What the consumer listed is kept in range, in case it is damaged. */
static size_t count_rows(const filling *batch) {
    const tl_sampler *sampler = batch->job->sampler;
    if (batch->job->extras->rows == NULL) {
        return tl_batch_size(sampler, batch->batch);
    }
    size_t most = sampler->settings.samples != 0 ? sampler->batch_size : 0;
    return tl_min_size(atomic_load(&batch->job->record->rows), most);
}

static tl_batch_row next_row(const filling *batch) {
    const tl_fill_job *job = batch->job;
    if (job->extras->rows == NULL) {
        int64_t index = tl_sample_index(job->sampler, batch->epoch, batch->batch, batch->rows);
        return (tl_batch_row){(uint64_t)index, (uint64_t)index};
    }
    tl_batch_row row =
        job->extras->rows[job->sample->buffer * job->sampler->batch_size + batch->rows];
    return (tl_batch_row){row.index % job->sampler->settings.samples, row.stream};
}

static uint32_t fill_by_index(tl_context *ctx, filling *batch) {
    const tl_sample_source *source = batch->job->source;
    uint32_t state = TL_SLOT_WRITING;
    for (size_t count = count_rows(batch); state == TL_SLOT_WRITING && batch->rows < count;) {
        state = must_give_back(ctx, batch->job)
                    ? TL_SLOT_FREE
                    : load_row(ctx, batch, next_row(batch), source->load, source->user);
    }
    return state;
}

/* Reads until the reader has item `shard.unneeded`, or has ended. */
static uint32_t read_up_to(tl_context *ctx, filling *batch, tl_reader *reader, tl_shard shard) {
    tl_fill_job *job = batch->job;
    uint32_t state = TL_SLOT_WRITING;
    atomic_store(&job->record->is_reading, true);
    while (state == TL_SLOT_WRITING && !reader->has_ended && reader->count <= shard.unneeded) {
        if (must_give_back(ctx, job)) {
            return TL_SLOT_FREE;
        }
        atomic_store(&job->record->sample, (int64_t)(reader->count * shard.count + shard.index));
        state = outcome_of(ctx, job,
                           tl_reader_advance(ctx, job->source->readers, reader, job->sampler, shard,
                                             &batch->error));
    }
    atomic_store(&job->record->is_reading, state != TL_SLOT_WRITING);
    return state;
}

static uint32_t fill_from_stream(tl_context *ctx, filling *batch) {
    tl_fill_job *job = batch->job;
    const tl_sampler *sampler = job->sampler;
    tl_readers *readers = job->source->readers;
    tl_shard shard = {.epoch = batch->epoch,
                      .index = tl_shard_of_batch(sampler, batch->batch),
                      .count = tl_shard_count(sampler),
                      .unneeded = batch->batch / sampler->settings.shards * sampler->batch_size};
    tl_reader *reader =
        tl_reader_before(readers, atomic_load(&job->record->pass), batch->batch, shard.unneeded);
    uint32_t state = TL_SLOT_WRITING;
    for (; state == TL_SLOT_WRITING && batch->rows < sampler->batch_size; shard.unneeded++) {
        state = read_up_to(ctx, batch, reader, shard);
        if (state != TL_SLOT_WRITING || reader->has_ended) {
            break;
        }
        state = load_row(ctx, batch, next_row(batch), readers->stream.load, reader->user);
    }
    atomic_store(&job->record->rows, (uint32_t)batch->rows);
    return state;
}

/* A death while collating counts against the batch's last sample. */
static uint32_t complete(const filling *batch) {
    const tl_fill_job *job = batch->job;
    int error = job->sample->varying != NULL && batch->rows > 0
                    ? tl_collate(job->sample, batch->rows, job->extras->pad_values)
                    : 0;
    if (error != 0) {
        atomic_store(&job->record->os_error, error);
        return TL_SLOT_FAILED;
    }
    atomic_store(&job->record->sample, -1);
    return TL_SLOT_READY;
}

uint32_t tl_fill_batch(tl_context *ctx, tl_fill_job *job) {
    /* The remainder keeps a damaged number in range. */
    uint64_t number = atomic_load(&job->record->batch) % tl_max_size(job->sampler->batch_count, 1);
    filling batch = {.job = job, .epoch = atomic_load(&job->record->epoch), .batch = number};
    uint32_t state =
        job->source->readers != NULL ? fill_from_stream(ctx, &batch) : fill_by_index(ctx, &batch);
    state = state == TL_SLOT_WRITING ? complete(&batch) : state;
    if (job->sample->varying != NULL) {
        tl_collation_clear(job->sample);
    }
    return state;
}
