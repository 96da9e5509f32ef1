/* Detecting and removing stale segments.
 *
 * Each holder increments a count in the header, and holds the file (os/liveness.h). Neither is
 * enough alone: a killed holder never decrements the count, and a forked or spawned child inherits
 * the hold without being a holder. So a segment is stale when either shows no holder. */
#include "shm/segment/probe.h"

#include "os/byte_lock.h"
#include "os/file.h"
#include "os/liveness.h"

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

/* Sets `*stale` if the header's count of holders is zero, which is final. The copy was not read
 * atomically, so a zero in it is confirmed through a mapping. */
static int check_count(const tl_segment_file *found, bool *stale) {
    if (found->header.holders != 0) {
        return 0;
    }
    void *header;
    int error = tl_os_shared_map(&found->file, sizeof(tl_header), &header);
    if (error == 0) {
        *stale = atomic_load(&((tl_header *)header)->holders) == 0;
        tl_os_shared_unmap(header, sizeof(tl_header));
    }
    return error;
}

int tl_segment_file_state(const tl_segment_file *found, tl_segment_state *state) {
    *state = found->header.flags & TL_SHARED_PERSISTENT ? TL_SEGMENT_PERSISTENT : TL_SEGMENT_LIVE;
    if (!can_go_stale(found)) {
        return 0;
    }
    bool held;
    int error = tl_os_liveness_probe_file(&found->file, &held);
    bool stale = !held;
    error = error != 0 || stale ? error : check_count(found, &stale);
    *state = stale ? TL_SEGMENT_STALE : TL_SEGMENT_LIVE;
    return error;
}

/* Only the owner of the removal lock unlinks this file, so the name cannot change after the check.
 * The lock is released explicitly, since a fork may have copied the descriptor. */
int tl_remove_name(const tl_shared_file *file, const tl_path *path) {
    int error = tl_os_lock_byte(file, TL_REMOVAL_BYTE, TL_WRITE_LOCKED);
    if (error == 0) {
        error = tl_os_shared_check_name(file, path->text);
        error = error != 0 ? error : tl_os_shared_unlink(path->text);
        tl_os_lock_byte(file, TL_REMOVAL_BYTE, TL_UNLOCKED);
    }
    return error;
}

/* Holders stay excluded until the name is gone. */
static int remove_if_stale(const tl_segment_file *found, const tl_path *path, bool trust_count) {
    const tl_shared_file *file = &found->file;
    int error = tl_os_liveness_exclude_holders(file);
    bool stale = error == 0;
    if (error == EAGAIN) {
        error = trust_count ? check_count(found, &stale) : 0;
    }
    if (error != 0) {
        return error;
    }
    if (stale) {
        error = tl_remove_name(file, path);
        tl_os_liveness_release_file(file);
        return error == 0 ? ENOENT : error;
    }
    bool held;
    error = tl_os_liveness_probe_file(file, &held);
    return error != 0 || held ? error : EAGAIN;
}

int tl_remove_if_stale(const tl_segment_file *found, const tl_path *path) {
    return can_go_stale(found) ? remove_if_stale(found, path, true) : 0;
}

bool tl_sweep_path(void *unused, const tl_path *path, bool is_temporary) {
    (void)unused;
    tl_segment_file found;
    if (tl_segment_file_open(path, &found) == 0 && (is_temporary || can_go_stale(&found))) {
        remove_if_stale(&found, path, !is_temporary);
    }
    tl_os_shared_close(&found.file);
    return true;
}
