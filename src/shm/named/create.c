/* Creating a segment under a name that is free, or in the place of another. */
#include "shm/named/create.h"

#include "os/clock.h"
#include "os/process.h"
#include "shm/named/claim.h"
#include "shm/named/draft.h"
#include "shm/named/migrate.h"
#include "shm/segment/probe.h"
#include "shm/segment/wait.h"

#include <errno.h>
#include <string.h>

/* Creators of smaller segments do not wait for each other, unless they could share one. */
enum { CLAIMED_BYTES = 1 << 18 };

typedef struct creation {
    tl_segment *fresh;
    tl_complete_fn *complete;
    void *user;
    tl_claim *claim; /* NULL if the file already has its space */
    tl_shared_options options;
    tl_header header;
    tl_path path;
} creation;

static tl_status prepare(tl_context *ctx, creation *job, const char *name,
                         const tl_contents *contents, const tl_shared_options *given) {
    tl_segment *fresh = job->fresh;
    tl_header *header = &job->header;
    TL_TRY(tl_read_shared_options(ctx, given, contents->kind, true, &job->options));
    TL_TRY(tl_segment_path(ctx, name, &job->path));
    fresh->flags = job->options.flags;
    memset(fresh->mapping.name, 0, sizeof fresh->mapping.name);
    memcpy(fresh->mapping.name, name, strlen(name));
    *header = (tl_header){.magic = TL_SEGMENT_MAGIC,
                          .flags = job->options.flags & TL_SHARED_PERSISTENT,
                          .created_at = tl_os_calendar_seconds(),
                          .creator = tl_os_process_id()};
    memcpy(header->name, fresh->mapping.name, sizeof header->name);
    memcpy(header->shared_namespace, ctx->runtime->shared_namespace,
           strlen(ctx->runtime->shared_namespace));
    return tl_segment_layout_new(ctx, contents, header, &fresh->layout);
}

static bool needs_claim(const creation *job) {
    return job->claim != NULL &&
           (job->fresh->layout.bytes >= CLAIMED_BYTES || (job->options.flags & TL_SHARED_OR_OPEN));
}

static tl_status claim_name(tl_context *ctx, const creation *job) {
    return tl_claim_name(ctx, job->claim, TL_CLAIM_TO_CREATE, &job->path, job->header.name,
                         job->options.timeout_ns);
}

/* Opens the segment that has the name, for TL_SHARED_OR_OPEN, and otherwise only looks for one. */
static tl_status find_existing(tl_context *ctx, const creation *job, tl_segment *existing) {
    const tl_contents *contents = &job->fresh->layout.contents;
    const char *name = job->header.name;
    bool or_open = job->options.flags & TL_SHARED_OR_OPEN;
    TL_TRY(tl_attach_or_migrate(ctx, existing, &job->path, or_open ? contents->kind : 0,
                                job->options.timeout_ns));
    TL_TRY(tl_check_same_contents(ctx, name, &existing->layout.contents, contents));
    /* The header has the room that was asked for, and the layout any default in its place. */
    uint32_t room = existing->layout.contents.metadata_bytes;
    TL_REQUIRE(ctx, room >= job->header.metadata_bytes, TL_ERR_SHAPE,
               "%s exists with room for %" PRIu32 " bytes of metadata, not %" PRIu32,
               tl_quote(name).text, room, job->header.metadata_bytes);
    uint32_t flags = tl_header_of(&existing->mapping)->flags;
    TL_REQUIRE(ctx, (job->options.flags & ~flags & TL_SHARED_PERSISTENT) == 0, TL_ERR_EXISTS,
               "%s already exists, and is not persistent", tl_quote(name).text);
    return TL_OK;
}

/* The claim only saves space. It is the link that decides who has created the name. */
static tl_status create_unless_found(tl_context *ctx, const creation *job, tl_segment **out) {
    tl_segment *existing;
    TL_TRY(tl_segment_new(ctx, job->header.name, job->options.flags, &existing));
    tl_status status = find_existing(ctx, job, existing);
    if (status == TL_ERR_NOT_FOUND && needs_claim(job)) {
        TL_TRY(claim_name(ctx, job));
        status = find_existing(ctx, job, existing);
    }
    if (status == TL_ERR_NOT_FOUND) {
        TL_TRY(job->complete(ctx, job->fresh, &job->header, job->user));
    }
    for (; status == TL_ERR_NOT_FOUND; status = find_existing(ctx, job, existing)) {
        int error = tl_draft_link(job->fresh, &job->path);
        if (error != EEXIST) {
            return error == 0 ? TL_OK : tl_fail_naming(ctx, job->header.name, error);
        }
    }
    *out = existing;
    return status;
}

static tl_status try_to_replace(tl_context *ctx, const creation *job) {
    tl_shared_file old;
    int error = tl_os_shared_open(job->path.text, &old);
    if (error != 0 && error != ENOENT) {
        return tl_fail_lookup(ctx, job->header.name, error);
    }
    error = error == 0 ? tl_draft_rename_over(job->fresh, &old, &job->path)
                       : tl_draft_link(job->fresh, &job->path);
    tl_os_shared_close(&old);
    if (error == EAGAIN || error == EEXIST) {
        return TL_AGAIN;
    }
    return error == 0 ? TL_OK : tl_fail_naming(ctx, job->header.name, error);
}

static tl_status replace(tl_context *ctx, const creation *job) {
    TL_TRY(needs_claim(job) ? claim_name(ctx, job) : TL_OK);
    TL_TRY(job->complete(ctx, job->fresh, &job->header, job->user));
    tl_backoff backoff = tl_backoff_for_removal();
    tl_backoff_watch(&backoff, ctx);
    do {
        tl_status status = try_to_replace(ctx, job);
        if (status != TL_AGAIN) {
            return status;
        }
    } while (tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, job->header.name));
    return tl_fail_naming(ctx, job->header.name, EAGAIN);
}

static tl_status publish(tl_context *ctx, creation *job, const char *name,
                         const tl_contents *contents, const tl_shared_options *given,
                         tl_segment **out) {
    TL_TRY(prepare(ctx, job, name, contents, given));
    /* Early, so that nothing can fail once the name has appeared. */
    TL_TRY(tl_segment_return(ctx, job->fresh, &job->options, out));
    return job->options.flags & TL_SHARED_REPLACE ? replace(ctx, job)
                                                  : create_unless_found(ctx, job, out);
}

tl_status tl_segment_publish(tl_context *ctx, tl_segment *fresh, const char *name,
                             const tl_contents *contents, tl_complete_fn *complete, void *user,
                             const tl_shared_options *given, tl_segment **out) {
    creation job = {.fresh = fresh, .complete = complete, .user = user};
    return publish(ctx, &job, name, contents, given, out);
}

typedef struct build_job {
    const void *elements;
    tl_fill_fn *fill;
    const void *user;
} build_job;

static tl_status build(tl_context *ctx, tl_segment *segment, const tl_header *header, void *user) {
    const build_job *job = user;
    tl_file_piece initial = {0};
    if (job->elements != NULL) {
        const tl_field *field = &segment->layout.contents.fields[0];
        initial = (tl_file_piece){segment->layout.data_offset + segment->layout.field_offsets[0],
                                  (size_t)tl_shape_count(field->shape, field->rank) *
                                      tl_element_size(field->dtype),
                                  job->elements};
    }
    TL_TRY(tl_draft_build(ctx, segment, header, initial));
    return job->fill != NULL ? job->fill(ctx, segment, job->user) : TL_OK;
}

tl_status tl_segment_create(tl_context *ctx, const char *name, const tl_contents *contents,
                            tl_fill_fn *fill, const void *user, const tl_shared_options *given,
                            tl_segment **out) {
    creation job = {.complete = build, .user = &(build_job){contents->elements, fill, user}};
    /* In this order, a call that fails frees its file before the next creator starts. */
    TL_TRY(tl_claim_new(ctx, &job.claim));
    TL_TRY(tl_segment_new(ctx, "", 0, &job.fresh));
    return publish(ctx, &job, name, contents, given, out);
}
