/* Creating and destroying a loader. */
#include "shm/loader/loader.h"

#include "core/options.h"
#include "shm/loader/seats.h"
#include "shm/segment/buffer.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"
#include "tensor/check.h"
#include "tensor/copy.h"

enum { DEFAULT_PREFETCH_PER_WORKER = 2, DEFAULT_HELD = 2, DEFAULT_ATTEMPTS = 3 };

enum { EXTRAS_BYTES_LIMIT = 1 << 30 };

static tl_status read_options(tl_context *ctx, const tl_loader_options *given, bool is_stream,
                              tl_loader_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, reserved));
    TL_REQUIRE(ctx, options->reserved == 0, TL_ERR_ARGUMENT, "reserved must be zero");
    TL_REQUIRE(ctx, is_stream ? options->load == NULL : options->stream == NULL, TL_ERR_ARGUMENT,
               "the option %s", is_stream ? "load is not for a stream" : "stream is only for one");
    TL_REQUIRE(ctx, (options->load != NULL || options->stream != NULL) == (options->workers == 0),
               TL_ERR_ARGUMENT, "set one of the options %s and workers, and not both",
               is_stream ? "stream" : "load");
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

/* A loader to create. It has `samples` or, if it is a stream, `shards`. */
typedef struct creation {
    const char *name;
    const tl_field *fields;
    size_t field_count;
    int64_t samples;
    uint32_t shards, batch_size;
    bool is_stream;
    /* These are worked out from the above and the user's options. */
    tl_loader_options options;
    tl_sampler sampler;
} creation;

static tl_status choose_sampler(tl_context *ctx, creation *job) {
    const tl_loader_options *options = &job->options;
    TL_REQUIRE(ctx, job->samples >= 0, TL_ERR_ARGUMENT, "samples is negative: %" PRId64,
               job->samples);
    TL_REQUIRE(ctx, !job->is_stream || job->shards != 0, TL_ERR_ARGUMENT,
               "shards must be at least 1");
    tl_sampling settings = {.samples = (uint64_t)job->samples,
                            .seed = options->seed,
                            .flags = options->flags &
                                     ~(uint32_t)(TL_LOADER_NO_ZEROING | TL_LOADER_REPLACE),
                            .rank = options->rank,
                            .world_size = options->world_size,
                            .workers = options->workers,
                            .shards = job->shards,
                            .is_ordered = options->order != NULL};
    return tl_sampler_init(ctx, &job->sampler, settings, job->batch_size);
}

static tl_status write_pad_values(tl_context *ctx, const creation *job, uint64_t *stored) {
    const double *values = job->options.pad_values;
    for (size_t index = 0; values != NULL && index < job->field_count; index++) {
        const tl_field *field = &job->fields[index];
        if (tl_is_varying(field) && field->shape[0] == TL_PADDED) {
            TL_TRY(tl_check_value(ctx, "a pad value", values[index], field->dtype));
            tl_copy_run(TL_ISA_PORTABLE, 1, &values[index], TL_F64, 0, &stored[index], field->dtype,
                        (int64_t)tl_element_size(field->dtype));
        }
    }
    return TL_OK;
}

static tl_status write_settings(tl_context *ctx, tl_segment *segment, const void *user) {
    const creation *job = user;
    tl_loader_control *control = segment->control;
    tl_member *member;
    TL_TRY(write_pad_values(ctx, job, tl_extras_of(&job->sampler.settings, segment).pad_values));
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    control->sampling = job->sampler.settings;
    control->no_zeroing = (job->options.flags & TL_LOADER_NO_ZEROING) != 0;
    atomic_store(&control->consumer, member->id);
    return TL_OK;
}

static tl_status describe(tl_context *ctx, const creation *job, tl_contents *contents) {
    *contents = (tl_contents){.kind = TL_SEGMENT_LOADER,
                              .capacity = job->options.prefetch + job->options.held,
                              .extent = job->batch_size};
    TL_TRY(tl_contents_of_fields(ctx, job->fields, job->field_count, contents));
    size_t extras = tl_extras_bytes(&job->sampler.settings, contents);
    TL_REQUIRE(ctx, extras < EXTRAS_BYTES_LIMIT, TL_ERR_LIMIT,
               "with an order, (prefetch + held) x batch_size must be below 2^26");
    contents->metadata_bytes = (uint32_t)extras;
    return TL_OK;
}

static tl_status create(tl_context *ctx, creation *job, const tl_loader_options *given,
                        tl_loader **out) {
    const tl_loader_options *options = &job->options;
    tl_contents contents;
    tl_segment *segment;
    TL_TRY(read_options(ctx, given, job->is_stream, &job->options));
    TL_TRY(choose_sampler(ctx, job));
    TL_TRY(describe(ctx, job, &contents));
    tl_loader *loader =
        tl_object_allocate(ctx, sizeof *loader + tl_schedule_bytes(contents.capacity, job->shards));
    TL_TRY(tl_allocated(loader));
    TL_TRY(tl_destroy_on_failure(ctx, tl_object_release, loader));
    loader->source = (tl_sample_source){options->load, options->user, NULL, TL_NO_SEAT};
    if (options->stream != NULL) {
        TL_TRY(tl_readers_new(ctx, options->stream, job->shards, &loader->source.readers));
    }
    tl_shared_options naming = {.size = sizeof naming};
    naming.flags = options->flags & TL_LOADER_REPLACE ? TL_SHARED_REPLACE : 0;
    TL_TRY(tl_segment_create(ctx, job->name, &contents, write_settings, job, &naming, &segment));
    if (options->workers == 0) {
        tl_segment_drop_name(segment);
    }
    tl_schedule_init(&loader->schedule, segment, &job->sampler, loader + 1);
    loader->worker =
        (tl_worker){tl_segment_retain(segment), job->sampler, loader->schedule.extras, NULL};
    loader->control = segment->control;
    loader->options = *options;
    loader->process = tl_process_number(ctx->runtime);
    *out = loader;
    return TL_OK;
}

tl_status tl_loader_create(tl_context *ctx, const char *name, const tl_field *fields,
                           size_t field_count, int64_t samples, uint32_t batch_size,
                           const tl_loader_options *options, tl_loader **out) {
    creation job = {name, fields, field_count, .samples = samples, .batch_size = batch_size};
    return TL_CALL_OUT(ctx, "loader_create", out, create(ctx, &job, options, out));
}

tl_status tl_loader_create_stream(tl_context *ctx, const char *name, const tl_field *fields,
                                  size_t field_count, uint32_t shards, uint32_t batch_size,
                                  const tl_loader_options *options, tl_loader **out) {
    creation job = {
        name, fields, field_count, .shards = shards, .batch_size = batch_size, .is_stream = true};
    return TL_CALL_OUT(ctx, "loader_create_stream", out, create(ctx, &job, options, out));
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
        tl_readers_destroy(loader->source.readers);
    } else {
        tl_release(loader->source.readers); /* closing a file could move the parent's offset */
    }
    tl_order_free(&loader->schedule.order);
    tl_segment_release(loader->worker.segment);
    tl_object_release(loader);
}

int64_t tl_loader_batch_count(const tl_loader *loader) {
    if (loader == NULL) {
        return 0;
    }
    bool is_known = loader->schedule.shards == 0 && (loader->started || !loader->options.order);
    return is_known ? (int64_t)loader->schedule.order.sampler.batch_count : -1;
}

tl_status tl_loader_enter(tl_context *ctx, tl_loader *loader) {
    TL_REQUIRE_POINTER(ctx, loader);
    TL_REQUIRE(ctx, !is_inherited(loader), TL_ERR_FORKED,
               "the loader belongs to the process that this one was forked from");
    TL_REQUIRE(ctx, !atomic_exchange(&loader->busy, true), TL_ERR_ARGUMENT,
               "another call is using the loader");
    return TL_OK;
}

tl_status tl_loader_leave(tl_loader *loader, tl_status status) {
    atomic_store(&loader->busy, false);
    return status;
}
