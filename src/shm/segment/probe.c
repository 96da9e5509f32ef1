/* Detecting and removing stale segments: those that are not persistent, and have no holder. */
#include "shm/segment/probe.h"

#include "os/file.h"
#include "os/liveness.h"
#include "shm/liveness/hold.h"
#include "shm/liveness/name_lock.h"
#include "shm/segment/layout.h"

#include <errno.h>
#include <string.h>

int tl_segment_file_open(const tl_path *path, tl_segment_file *found) {
    memset(found, 0, sizeof *found);
    int error = tl_os_shared_open(path->text, &found->file);
    tl_header *header = &found->header;
    error = error != 0 ? error : tl_os_shared_read(&found->file, 0, header, sizeof *header);
    found->has_magic =
        error == 0 && memcmp(header->magic, TL_SEGMENT_MAGIC, sizeof header->magic) == 0;
    header->name[TL_MAX_SHARED_NAME] = '\0';
    header->shared_namespace[TL_MAX_NAMESPACE] = '\0';
    if (error == 0 || error == ENODATA) {
        return 0;
    }
    tl_os_shared_close(&found->file);
    return error;
}

tl_status tl_fail_lookup(tl_context *ctx, const char *name, int error) {
    const tl_runtime *runtime = ctx->runtime;
    switch (error) {
    case ENOENT:
        TL_REQUIRE(ctx, tl_os_look_at(runtime->shared_directory, &(bool){false}) != ENOENT,
                   TL_ERR_NOT_FOUND, "no segment is named %s: there is no directory %s",
                   tl_quote(name).text, tl_quote(runtime->shared_directory).text);
        return tl_fail(ctx, TL_ERR_NOT_FOUND, "no segment is named %s in namespace %s of %s",
                       tl_quote(name).text, tl_quote(runtime->shared_namespace).text,
                       tl_quote(runtime->shared_directory).text);
    case EAGAIN:
        return tl_fail(ctx, TL_ERR_TIMEOUT, "a process has stopped while removing %s",
                       tl_quote(name).text);
    case EBADF:
        return tl_fail(ctx, TL_ERR_FORMAT, "%s is taken by something that is not a regular file",
                       tl_quote(name).text);
    case EPERM:
        return tl_fail(ctx, TL_ERR_PERMISSION, "%s is taken by another user's file",
                       tl_quote(name).text);
    default:
        return tl_fail_os(ctx, error, "cannot reach %s in %s", tl_quote(name).text,
                          tl_quote(runtime->shared_directory).text);
    }
}

tl_status tl_check_magic(tl_context *ctx, const char *name, const tl_segment_file *found) {
    TL_REQUIRE(ctx, found->has_magic, TL_ERR_FORMAT, "%s is taken by a file that is not a segment",
               tl_quote(name).text);
    return TL_OK;
}

/* Persistent segments, and files of an unknown format version or magic, are never stale. */
static bool can_go_stale(const tl_segment_file *found) {
    return found->has_magic && tl_is_known_version(&found->header) &&
           (found->header.flags & TL_SHARED_PERSISTENT) == 0;
}

static int find_holder(const tl_segment_file *found, bool *held) {
    return found->header.version == TL_OLD_VERSION
               ? tl_os_liveness_probe_file(&found->file, held)
               : tl_find_holder(&found->file, tl_released_bits_offset(&found->header), held);
}

int tl_segment_file_state(const tl_segment_file *found, tl_segment_state *state) {
    *state = found->header.flags & TL_SHARED_PERSISTENT ? TL_SEGMENT_PERSISTENT : TL_SEGMENT_LIVE;
    if (!can_go_stale(found)) {
        return 0;
    }
    bool held;
    int error = find_holder(found, &held);
    *state = held ? TL_SEGMENT_LIVE : TL_SEGMENT_STALE;
    return error;
}

/* Only the owner of the name lock unlinks this file, so the name cannot change after the check. */
static int unlink_if_named(const tl_shared_file *file, const tl_path *path) {
    int error = tl_os_shared_check_name(file, path->text);
    return error != 0 ? error : tl_os_shared_unlink(path->text);
}

int tl_remove_name(const tl_shared_file *file, const tl_path *path) {
    int error = tl_lock_name(file);
    if (error == 0) {
        error = unlink_if_named(file, path);
        tl_unlock_name(file);
    }
    return error;
}

/* For a temporary file, or one of format 1. Holders stay excluded until the name is gone. */
static int remove_if_unlocked(const tl_shared_file *file, const tl_path *path) {
    int error = tl_os_liveness_exclude_holders(file);
    if (error == 0) {
        error = tl_remove_name(file, path);
        tl_os_liveness_release_file(file);
        return error == 0 ? ENOENT : error;
    }
    bool held = false;
    error = error != EAGAIN ? error : tl_os_liveness_probe_file(file, &held);
    return error != 0 || held ? error : EAGAIN;
}

/* An opener that takes its hold after the second search waits for the name lock. A holder that the
 * second search finds may close and be refused that lock, so the search is then made again. */
static int remove_if_not_held(const tl_segment_file *found, const tl_path *path) {
    for (;;) {
        bool held;
        int error = find_holder(found, &held);
        error = error != 0 || held ? error : tl_lock_name_to_sweep(&found->file);
        if (error != 0 || held) {
            return error;
        }
        error = find_holder(found, &held);
        error = error != 0 || held ? error : unlink_if_named(&found->file, path);
        tl_unlock_name(&found->file);
        if (error != 0 || !held) {
            return error == 0 ? ENOENT : error;
        }
    }
}

int tl_remove_if_stale(const tl_segment_file *found, const tl_path *path) {
    if (!can_go_stale(found)) {
        return 0;
    }
    return found->header.version == TL_OLD_VERSION ? remove_if_unlocked(&found->file, path)
                                                   : remove_if_not_held(found, path);
}

bool tl_sweep_path(void *unused, const tl_path *path, bool is_temporary) {
    (void)unused;
    tl_segment_file found;
    int error = tl_segment_file_open(path, &found);
    if (error == 0 && is_temporary) {
        remove_if_unlocked(&found.file, path);
    } else if (error == 0) {
        tl_remove_if_stale(&found, path);
    }
    tl_os_shared_close(&found.file);
    return true;
}
