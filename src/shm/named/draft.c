/* A segment's file before it has its name. It is built unnamed, and named once it is complete and
 * held. So no process sees a partial segment, and a creator that dies early leaves nothing. */
#include "shm/named/draft.h"

#include "core/parallel.h"
#include "os/byte_lock.h"
#include "os/entropy.h"
#include "os/liveness.h"
#include "shm/liveness/name_lock.h"
#include "shm/named/sweep.h"
#include "shm/segment/file_system.h"
#include "shm/segment/probe.h"
#include "shm/segment/wait.h"

#include <errno.h>
#include <string.h>

enum { POPULATE_BYTES = 1 << 20 };

static int choose_temporary_path(const tl_segment *segment, tl_path *path) {
    uint64_t random;
    int error = tl_os_entropy(&random, sizeof random);
    if (error == 0) {
        tl_temporary_segment_path(segment->mapping.runtime, random, path);
    }
    return error;
}

/* The fallback for systems with no unnamed files. Returns EAGAIN if a sweep removed the file before
 * it was held. */
static int create_temporary(tl_segment *segment) {
    int error = choose_temporary_path(segment, &segment->mapping.path);
    tl_os_shared_close(&segment->mapping.file);
    if (error == 0) {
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

tl_status tl_segment_write_header(tl_context *ctx, tl_segment *segment, const tl_header *header) {
    memcpy(segment->mapping.base, header, sizeof *header);
    return tl_segment_hold(ctx, segment);
}

tl_status tl_draft_build(tl_context *ctx, tl_segment *segment, const tl_header *header,
                         tl_file_piece initial) {
    TL_TRY(make_file(ctx, segment, initial));
    tl_parallel(ctx, segment->layout.bytes / POPULATE_BYTES, POPULATE_BYTES, populate, segment);
    TL_TRY(tl_segment_write_header(ctx, segment, header));
    memcpy(segment->mapping.base + segment->layout.table_offset, segment->layout.table,
           segment->layout.table_bytes);
    return TL_OK;
}

static void note_name(tl_segment *segment, const tl_path *path) {
    segment->temporary_of = 0;
    segment->created = true;
    segment->mapping.path = *path;
}

int tl_draft_link(tl_segment *segment, const tl_path *path) {
    const char *temporary = segment->temporary_of != 0 ? segment->mapping.path.text : NULL;
    int error = tl_os_shared_link(&segment->mapping.file, temporary, path->text);
    if (error == 0) {
        if (temporary != NULL) {
            tl_os_shared_unlink(temporary);
        }
        note_name(segment, path);
    }
    return error;
}

/* Only a file that has a name can be renamed. If this process dies, a sweep removes that name. */
static int link_temporary(tl_segment *segment) {
    tl_path path;
    int error = choose_temporary_path(segment, &path);
    error = error != 0 ? error : tl_os_shared_link(&segment->mapping.file, NULL, path.text);
    if (error == 0) {
        segment->mapping.path = path;
        segment->temporary_of = tl_process_number(segment->mapping.runtime);
    }
    return error;
}

/* Whoever unlinks a file takes its lock, and then checks that the name is still the file's. So no
 * remover of `old` can unlink the new file. */
int tl_draft_rename_over(tl_segment *segment, const tl_shared_file *old, const tl_path *path) {
    int error = tl_lock_name(old);
    if (error != 0) {
        return error;
    }
    error = tl_os_shared_check_name(old, path->text);
    error = error == ENOENT ? EAGAIN : error;
    error = error != 0 || segment->temporary_of != 0 ? error : link_temporary(segment);
    error = error != 0 ? error : tl_os_shared_rename(segment->mapping.path.text, path->text);
    tl_unlock_name(old);
    if (error == 0) {
        note_name(segment, path);
    }
    return error;
}

tl_status tl_fail_naming(tl_context *ctx, const char *name, int error) {
    return error == EAGAIN ? tl_fail_lookup(ctx, name, error)
                           : tl_fail_os(ctx, error, "cannot name %s in %s", tl_quote(name).text,
                                        tl_quote(ctx->runtime->shared_directory).text);
}
