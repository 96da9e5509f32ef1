/* Opening, closing and unlinking segments. */
#include "shm/segment/segment.h"

#include "core/options.h"
#include "shm/liveness/name_lock.h"
#include "shm/segment/file_system.h"
#include "shm/segment/member.h"
#include "shm/segment/probe.h"
#include "shm/segment/wait.h"

#include <errno.h>
#include <string.h>

static tl_held_file held_file_of(const tl_segment *segment) {
    return (tl_held_file){segment->mapping.file, segment->mapping.base, segment->layout.bytes,
                          segment->layout.released_offset, segment->is_read_only};
}

static tl_status take_hold(tl_context *ctx, tl_segment *segment) {
    tl_held_file held = held_file_of(segment);
    return tl_hold_take(ctx, segment->mapping.name, &held, &segment->hold);
}

tl_status tl_segment_hold(tl_context *ctx, tl_segment *segment) {
    TL_TRY(take_hold(ctx, segment));
    tl_hold_share(segment->hold);
    return TL_OK;
}

/* Returns whether other handles still share the hold. */
static bool release_hold(tl_segment *segment) {
    if (segment->hold == NULL) {
        return false;
    }
    tl_held_file held = held_file_of(segment);
    bool ended = tl_hold_release(segment->hold, &held);
    segment->hold = NULL;
    segment->mapping.base = held.base;
    segment->mapping.file = held.file;
    return !ended;
}

void tl_segment_unhold(tl_segment *segment) {
    release_hold(segment);
}

/* Undoes creating or attaching, however far it got. */
static void detach(tl_segment *segment) {
    release_hold(segment);
    if (segment->mapping.base != NULL) {
        tl_os_shared_unmap(segment->mapping.base, segment->layout.bytes);
    }
    segment->mapping.base = NULL;
    tl_os_shared_close(&segment->mapping.file);
    tl_segment_layout_free(&segment->layout);
}

void *tl_segment_retain(tl_segment *segment) {
    atomic_fetch_add_explicit(&segment->references, 1, memory_order_relaxed);
    return segment;
}

void tl_segment_release(void *pointer) {
    tl_segment *segment = pointer;
    /* Acquire-release, so that the thread that frees the segment sees every other thread's
     * accesses. */
    if (segment == NULL ||
        atomic_fetch_sub_explicit(&segment->references, 1, memory_order_acq_rel) != 1) {
        return;
    }
    tl_member_end(&segment->mapping);
    bool is_still_held = release_hold(segment);
    detach(segment);
    tl_members_free(&segment->mapping); /* after the hold, to see whether there is any other */
    if (segment->temporary_of == tl_process_number(segment->mapping.runtime)) {
        tl_os_shared_unlink(segment->mapping.path.text);
    } else if (!is_still_held && segment->temporary_of == 0 &&
               segment->mapping.path.text[0] != '\0') {
        tl_sweep_path(NULL, &segment->mapping.path, false);
    }
    tl_object_release(segment);
}

/* It locks a fresh descriptor if it can open one, because forked children share the segment's. */
int tl_segment_drop_name(const tl_segment *segment) {
    tl_shared_file file;
    int error = ENOENT;
    if (tl_os_shared_open(segment->mapping.path.text, &file) != 0) {
        error = tl_remove_name(&segment->mapping.file, &segment->mapping.path);
    } else if (file.inode == segment->mapping.file.inode) {
        error = tl_remove_name(&file, &segment->mapping.path);
    }
    tl_os_shared_close(&file);
    return error;
}

static void end_call(tl_context *ctx, tl_status status, void *pointer, void *unused) {
    (void)ctx, (void)unused;
    tl_segment *segment = pointer;
    if (status != TL_OK && segment->created && (segment->flags & TL_SHARED_PERSISTENT)) {
        tl_segment_drop_name(segment);
    }
    tl_segment_release(segment);
}

tl_status tl_segment_new(tl_context *ctx, const char *name, uint64_t flags, tl_segment **out) {
    tl_segment *segment = tl_object_allocate(ctx, sizeof *segment);
    TL_TRY(tl_allocated(segment));
    atomic_init(&segment->references, 1);
    segment->mapping.runtime = ctx->runtime;
    segment->mapping.file.descriptor = -1;
    segment->flags = flags;
    memcpy(segment->mapping.name, name, strlen(name));
    *out = segment;
    return tl_defer(ctx, end_call, segment, NULL);
}

tl_status tl_segment_map(tl_context *ctx, tl_segment *segment) {
    void *base;
    int error = tl_os_shared_map(&segment->mapping.file, segment->layout.bytes, &base);
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot map the %zu bytes of %s", segment->layout.bytes,
                          tl_quote(segment->mapping.name).text);
    }
    segment->mapping.base = base;
    segment->mapping.control_end = segment->layout.data_offset;
    segment->control = segment->mapping.base + segment->layout.control_offset;
    return TL_OK;
}

static tl_status check_header(tl_context *ctx, const char *name, const tl_segment_file *found,
                              tl_segment_kind kind) {
    const tl_header *header = &found->header;
    TL_TRY(tl_check_magic(ctx, name, found));
    TL_REQUIRE(ctx, tl_is_known_version(header), TL_ERR_VERSION,
               "%s has format version %" PRIu32 ", and this release reads versions %d and %d",
               tl_quote(name).text, header->version, TL_OLD_VERSION, TL_SEGMENT_VERSION);
    TL_REQUIRE(ctx, strcmp(header->name, name) == 0, TL_ERR_FORMAT,
               "the file of %s holds the segment %s", tl_quote(name).text,
               tl_quote(header->name).text);
    TL_REQUIRE(ctx, header->kind == kind, TL_ERR_FORMAT, "%s is a segment of kind %s, not %s",
               tl_quote(name).text, tl_segment_kind_name(header->kind), tl_segment_kind_name(kind));
    /* If no process is using it after all, the caller migrates it. */
    TL_REQUIRE(ctx, header->version == TL_SEGMENT_VERSION, TL_ERR_VERSION,
               "%s has format version %d, and a process of release 1.0.0 is using it",
               tl_quote(name).text, TL_OLD_VERSION);
    return TL_OK;
}

/* Becomes a holder of a segment that was just seen live, or returns TL_AGAIN if it has lost its
 * name since. A sweep that began before the hold may have missed it, and so must end first. The
 * hold is kept meanwhile, since that sweep may also have seen it and told a creator that the name
 * exists. */
static tl_status hold_named(tl_context *ctx, tl_segment *segment, const tl_path *path) {
    const tl_shared_file *file = &segment->mapping.file;
    TL_TRY(take_hold(ctx, segment));
    tl_backoff backoff = tl_backoff_for_removal();
    tl_backoff_watch(&backoff, ctx);
    int error;
    do {
        error = tl_check_not_sweeping(file);
    } while (error == EAGAIN && tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, segment->mapping.name));
    error = error != 0 ? error : tl_os_shared_check_name(file, path->text);
    if (error != 0) {
        return error == ENOENT ? TL_AGAIN : tl_fail_lookup(ctx, segment->mapping.name, error);
    }
    tl_hold_share(segment->hold);
    return TL_OK;
}

static tl_status try_to_attach(tl_context *ctx, tl_segment *segment, const tl_path *path,
                               tl_segment_kind kind) {
    tl_segment_file found;
    int error = tl_segment_file_open(path, &found);
    segment->mapping.file = found.file;
    if (error == ENOENT) {
        return TL_ERR_NOT_FOUND;
    }
    TL_TRY(error == 0 ? tl_check_file_system(ctx, &segment->mapping.file) : TL_OK);
    segment->hold = error == 0 ? tl_hold_find(ctx->runtime, &found.file) : NULL;
    if (segment->hold != NULL) {
        segment->mapping.path = *path; /* even if the call fails, it may be the last to close it */
    } else if (error == 0) {
        error = tl_remove_if_stale(&found, path);
    }
    if (error == ENOENT || error == EAGAIN) {
        return TL_AGAIN; /* a file that has gone may have been replaced */
    }
    if (error != 0) {
        return tl_fail_lookup(ctx, segment->mapping.name, error);
    }
    TL_REQUIRE(ctx, kind != 0, TL_ERR_EXISTS, "%s already exists in namespace %s",
               tl_quote(segment->mapping.name).text, tl_quote(ctx->runtime->shared_namespace).text);
    TL_TRY(check_header(ctx, segment->mapping.name, &found, kind));
    TL_TRY(tl_segment_layout_read(ctx, &found.file, &found.header, &segment->layout));
    TL_TRY(tl_segment_map(ctx, segment));
    segment->mapping.path = *path;
    return segment->hold != NULL ? TL_OK : hold_named(ctx, segment, path);
}

tl_status tl_segment_attach(tl_context *ctx, tl_segment *segment, const tl_path *path,
                            tl_segment_kind kind) {
    tl_backoff backoff = tl_backoff_for_removal();
    tl_backoff_watch(&backoff, ctx);
    do {
        tl_status status = try_to_attach(ctx, segment, path, kind);
        if (status == TL_OK) {
            return TL_OK;
        }
        detach(segment);
        if (status != TL_AGAIN) {
            return status;
        }
    } while (tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, segment->mapping.name));
    return tl_fail_lookup(ctx, segment->mapping.name, EAGAIN);
}

tl_status tl_read_shared_options(tl_context *ctx, const tl_shared_options *given,
                                 tl_segment_kind kind, bool creating, tl_shared_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, created));
    const uint64_t for_creating = TL_SHARED_PERSISTENT | TL_SHARED_OR_OPEN | TL_SHARED_REPLACE;
    const uint64_t for_queues = TL_SHARED_NO_ZEROING | TL_SHARED_WAIT_FOR_HELD;
    TL_TRY(tl_check_flags(ctx, options->flags, for_creating | for_queues | TL_SHARED_READ_ONLY));
    TL_REQUIRE(
        ctx, creating || (options->flags & for_creating) == 0, TL_ERR_ARGUMENT,
        "TL_SHARED_PERSISTENT, TL_SHARED_OR_OPEN and TL_SHARED_REPLACE are only for creating");
    TL_REQUIRE(ctx, (~options->flags & (TL_SHARED_OR_OPEN | TL_SHARED_REPLACE)) != 0,
               TL_ERR_ARGUMENT, "set at most one of TL_SHARED_OR_OPEN and TL_SHARED_REPLACE");
    TL_REQUIRE(ctx, (options->flags & TL_SHARED_READ_ONLY) == 0 || tl_is_only_tensors(kind),
               TL_ERR_ARGUMENT, "a %s cannot be read-only", tl_segment_kind_name(kind));
    TL_REQUIRE(ctx, (options->flags & for_queues) == 0 || kind == TL_SEGMENT_QUEUE, TL_ERR_ARGUMENT,
               "TL_SHARED_NO_ZEROING and TL_SHARED_WAIT_FOR_HELD are only for queues");
    TL_REQUIRE(ctx, options->metadata_bytes == 0 || (creating && kind == TL_SEGMENT_BOARD),
               TL_ERR_ARGUMENT, "metadata_bytes is only for creating a board");
    return TL_OK;
}

static void report_created(tl_context *ctx, tl_status status, void *segment, void *created) {
    (void)ctx;
    if (status == TL_OK) {
        *(bool *)created = ((const tl_segment *)segment)->created;
    }
}

tl_status tl_segment_return(tl_context *ctx, tl_segment *segment, const tl_shared_options *options,
                            tl_segment **out) {
    *out = segment;
    return options->created != NULL ? tl_defer(ctx, report_created, segment, options->created)
                                    : TL_OK;
}

tl_status tl_segment_open_again(tl_context *ctx, const tl_segment *held, tl_segment **out) {
    TL_TRY(tl_segment_new(ctx, held->mapping.name, 0, out));
    int error = tl_os_shared_check_name(&held->mapping.file, held->mapping.path.text);
    if (error != 0 && error != ENOENT) {
        return tl_fail_lookup(ctx, held->mapping.name, error);
    }
    tl_status status =
        error == 0 ? tl_segment_attach(ctx, *out, &held->mapping.path, held->layout.contents.kind)
                   : TL_ERR_NOT_FOUND;
    TL_REQUIRE(ctx,
               status == TL_OK ? (*out)->mapping.file.inode == held->mapping.file.inode
                               : status != TL_ERR_NOT_FOUND,
               TL_ERR_NOT_FOUND, "the segment has lost its name, %s",
               tl_quote(held->mapping.name).text);
    return status;
}

static tl_status unlink_name(tl_context *ctx, const char *name) {
    tl_path path;
    TL_TRY(tl_segment_path(ctx, name, &path));
    tl_backoff backoff = tl_backoff_for_removal();
    tl_backoff_watch(&backoff, ctx);
    int error;
    do {
        tl_shared_file file;
        error = tl_os_shared_open(path.text, &file);
        if (error == 0) {
            error = tl_remove_name(&file, &path);
            error = error == ENOENT ? EAGAIN : error; /* it may have been replaced */
        }
        tl_os_shared_close(&file);
    } while (error == EAGAIN && tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, name));
    return error == 0 ? TL_OK : tl_fail_lookup(ctx, name, error);
}

tl_status tl_shared_unlink(tl_context *ctx, const char *name) {
    return TL_CALL(ctx, "shared_unlink", unlink_name(ctx, name));
}
