/* Creating a segment. It is built in an unnamed file, and linked to its name once it is complete
 * and held. So no process sees a partial segment, and a creator that dies early leaves nothing. */
#include "shm/segment/create.h"

#include "core/parallel.h"
#include "os/clock.h"
#include "os/entropy.h"
#include "os/liveness.h"
#include "os/process.h"
#include "shm/segment/file_system.h"
#include "shm/segment/probe.h"
#include "shm/segment/sweep.h"
#include "shm/segment/wait.h"

#include <errno.h>
#include <string.h>

enum { POPULATE_BYTES = 1 << 20 };

/* The fallback for systems with no unnamed files. Returns EAGAIN if a sweep removed the file before
 * it was held. */
static int create_temporary(tl_segment *segment) {
    uint64_t random;
    int error = tl_os_entropy(&random, sizeof random);
    tl_os_shared_close(&segment->mapping.file);
    if (error == 0) {
        tl_temporary_segment_path(segment->mapping.runtime, random, &segment->mapping.path);
        segment->temporary_of = tl_process_number(segment->mapping.runtime);
        error = tl_os_shared_create(segment->mapping.path.text, &segment->mapping.file);
    }
    error = error != 0 ? error : tl_os_liveness_hold_file(&segment->mapping.file);
    if (error != 0) {
        return error;
    }
    error = tl_os_shared_check_name(&segment->mapping.file, segment->mapping.path.text);
    return error == ENOENT ? EAGAIN : error;
}

static int create_file(tl_segment *segment) {
    int error = tl_os_shared_create_unnamed(segment->mapping.runtime->shared_directory,
                                            &segment->mapping.file);
    if (error != EOPNOTSUPP) {
        return error != 0 ? error : tl_os_liveness_hold_file(&segment->mapping.file);
    }
    tl_backoff backoff = tl_backoff_for_removal();
    do {
        error = create_temporary(segment);
    } while (error == EAGAIN && tl_back_off(&backoff));
    return error;
}

bool tl_make_room(const tl_runtime *runtime, int error) {
    bool full = error == ENOSPC || error == EDQUOT;
    if (full) {
        tl_each_segment_path(runtime, true, SIZE_MAX, tl_sweep_path, NULL);
    }
    return full;
}

tl_status tl_segment_create_file(tl_context *ctx, tl_segment *segment, int *error) {
    *error = create_file(segment);
    if (tl_make_room(ctx->runtime, *error)) {
        *error = create_file(segment);
    }
    if (segment->mapping.file.descriptor >= 0) {
        TL_TRY(tl_check_file_system(ctx, &segment->mapping.file));
    }
    if (*error == 0) {
        tl_sweep_once(ctx->runtime);
    }
    return TL_OK;
}

static int reserve(tl_segment *segment, tl_file_piece initial) {
    int error = tl_os_shared_reserve(&segment->mapping.file, segment->layout.bytes, initial);
    return tl_make_room(segment->mapping.runtime, error)
               ? tl_os_shared_reserve(&segment->mapping.file, segment->layout.bytes, initial)
               : error;
}

static tl_status make_file(tl_context *ctx, tl_segment *segment, tl_file_piece initial) {
    const char *directory = ctx->runtime->shared_directory;
    int error;
    TL_TRY(tl_segment_create_file(ctx, segment, &error));
    error = error != 0 ? error : reserve(segment, initial);
    if (error == ENOSPC && segment->mapping.file.descriptor >= 0) {
        return tl_fail_os(
            ctx, error, "%s needs %zu bytes, and %s has %" PRIu64 " free",
            tl_quote(segment->mapping.name).text, segment->layout.bytes, tl_quote(directory).text,
            tl_os_shared_free_bytes(&segment->mapping.file) + segment->mapping.file.bytes);
    }
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot create %s, of %zu bytes, in %s",
                          tl_quote(segment->mapping.name).text, segment->layout.bytes,
                          tl_quote(directory).text);
    }
    return tl_segment_map(ctx, segment);
}

static void populate(const void *job, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const tl_segment *segment = job;
    tl_os_shared_populate(segment->mapping.base + begin * POPULATE_BYTES,
                          (end - begin) * POPULATE_BYTES);
}

void tl_segment_write_header(tl_segment *segment, const tl_header *header) {
    memcpy(segment->mapping.base, header, sizeof *header);
    segment->counted_by = tl_process_number(segment->mapping.runtime);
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
    TL_TRY(make_file(ctx, segment, initial));
    tl_parallel(ctx, segment->layout.bytes / POPULATE_BYTES, POPULATE_BYTES, populate, segment);
    tl_segment_write_header(segment, header);
    memcpy(segment->mapping.base + segment->layout.table_offset, segment->layout.table,
           segment->layout.table_bytes);
    return job->fill != NULL ? job->fill(ctx, segment, job->user) : TL_OK;
}

static int link_name(tl_segment *segment, const tl_path *path) {
    const char *temporary = segment->temporary_of != 0 ? segment->mapping.path.text : NULL;
    int error = tl_os_shared_link(&segment->mapping.file, temporary, path->text);
    if (error == 0) {
        if (temporary != NULL) {
            tl_os_shared_unlink(temporary);
        }
        segment->temporary_of = 0;
        segment->created = true;
        segment->mapping.path = *path;
    }
    return error;
}

tl_status tl_segment_publish(tl_context *ctx, tl_segment *fresh, const char *name,
                             const tl_contents *contents, tl_complete_fn *complete, void *user,
                             const tl_shared_options *given, tl_segment **out) {
    tl_shared_options options;
    tl_path path;
    tl_segment *existing;
    TL_TRY(tl_read_shared_options(ctx, given, contents->kind, true, &options));
    TL_TRY(tl_segment_path(ctx, name, &path));
    fresh->flags = options.flags;
    memset(fresh->mapping.name, 0, sizeof fresh->mapping.name);
    memcpy(fresh->mapping.name, name, strlen(name));
    TL_TRY(tl_segment_new(ctx, name, options.flags, &existing));
    tl_header header = {.magic = TL_SEGMENT_MAGIC,
                        .flags = options.flags & TL_SHARED_PERSISTENT,
                        .holders = 1,
                        .created_at = tl_os_calendar_seconds(),
                        .creator = tl_os_process_id()};
    memcpy(header.name, fresh->mapping.name, sizeof header.name);
    memcpy(header.shared_namespace, ctx->runtime->shared_namespace,
           strlen(ctx->runtime->shared_namespace));
    TL_TRY(tl_segment_layout_new(ctx, contents, &header, &fresh->layout));
    /* Early, so that nothing can fail once the name has appeared. */
    TL_TRY(tl_segment_return(ctx, fresh, &options, out));

    /* The loop repeats only if another process created the name between the attach and the link. */
    int error = EEXIST;
    while (error == EEXIST) {
        bool or_open = options.flags & TL_SHARED_OR_OPEN;
        tl_status status = tl_segment_attach(ctx, existing, &path, or_open ? contents->kind : 0);
        if (status != TL_ERR_NOT_FOUND) {
            TL_TRY(status);
            TL_TRY(tl_check_same_contents(ctx, name, &existing->layout.contents, contents));
            uint32_t flags = tl_header_of(&existing->mapping)->flags;
            TL_REQUIRE(ctx, (options.flags & ~flags & TL_SHARED_PERSISTENT) == 0, TL_ERR_EXISTS,
                       "%s already exists, and is not persistent", tl_quote(name).text);
            *out = existing;
            return TL_OK;
        }
        if (fresh->mapping.base == NULL) {
            TL_TRY(complete(ctx, fresh, &header, user));
        }
        error = link_name(fresh, &path);
    }
    return error == 0 ? TL_OK
                      : tl_fail_os(ctx, error, "cannot name %s in %s", tl_quote(name).text,
                                   tl_quote(ctx->runtime->shared_directory).text);
}

tl_status tl_segment_create(tl_context *ctx, const char *name, const tl_contents *contents,
                            tl_fill_fn *fill, const void *user, const tl_shared_options *given,
                            tl_segment **out) {
    tl_segment *fresh;
    TL_TRY(tl_segment_new(ctx, "", 0, &fresh));
    build_job job = {contents->elements, fill, user};
    return tl_segment_publish(ctx, fresh, name, contents, build, &job, given, out);
}
