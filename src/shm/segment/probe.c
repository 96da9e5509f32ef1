/* A holder both counts itself in the header and read-locks a byte. The kernel drops the lock of
 * one that dies, and the count ignores a forked or spawned child that only inherited the lock. So
 * a segment is dead when either says so. */
#include "shm/segment/probe.h"

#include "os/byte_lock.h"
#include "os/file.h"
#include "os/liveness.h"

#include <errno.h>
#include <string.h>

int tl_find(const tl_path *path, tl_found *found) {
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

tl_status tl_fail_to_find(tl_context *ctx, const char *name, int error) {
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

tl_status tl_check_magic(tl_context *ctx, const char *name, const tl_found *found) {
    TL_REQUIRE(ctx, found->has_magic, TL_ERR_FORMAT, "%s is taken by a file that is not a segment",
               tl_quote(name).text);
    return TL_OK;
}

/* Only what this version wrote is ever judged dead. */
static bool is_mortal(const tl_found *found) {
    return found->has_magic && found->header.version == TL_SEGMENT_VERSION &&
           (found->header.flags & TL_SHARED_PERSISTENT) == 0;
}

/* Sets `*dead` if the header counts no holder. Reading the file is not atomic, so a zero in the
 * copy is confirmed. Zero is final. */
static int check_count(const tl_found *found, bool *dead) {
    if (found->header.holders != 0) {
        return 0;
    }
    void *header;
    int error = tl_os_shared_map(&found->file, sizeof(tl_header), &header);
    if (error == 0) {
        *dead = atomic_load(&((tl_header *)header)->holders) == 0;
        tl_os_shared_unmap(header, sizeof(tl_header));
    }
    return error;
}

int tl_state_of(const tl_found *found, tl_segment_state *state) {
    *state = found->header.flags & TL_SHARED_PERSISTENT ? TL_SEGMENT_PERSISTENT : TL_SEGMENT_LIVE;
    if (!is_mortal(found)) {
        return 0;
    }
    bool held;
    int error = tl_os_liveness_probe_file(&found->file, &held);
    bool dead = !held;
    error = error != 0 || dead ? error : check_count(found, &dead);
    *state = dead ? TL_SEGMENT_STALE : TL_SEGMENT_LIVE;
    return error;
}

/* Only the holder of the lock unlinks this file, so the name cannot change after the check. Locks
 * are dropped by hand, here and below, since a fork may have copied the descriptor. */
int tl_remove_name(const tl_shared_file *file, const tl_path *path) {
    int error = tl_os_lock_byte(file, TL_REMOVAL_BYTE, TL_WRITE_LOCKED);
    if (error == 0) {
        error = tl_os_shared_check_name(file, path->text);
        error = error != 0 ? error : tl_os_shared_unlink(path->text);
        tl_os_lock_byte(file, TL_REMOVAL_BYTE, TL_UNLOCKED);
    }
    return error;
}

/* The write lock proves that there is no holder, and keeps new ones out until the name is gone. */
static int probe(const tl_found *found, const tl_path *path, bool trust_count) {
    const tl_shared_file *file = &found->file;
    int error = tl_os_liveness_exclude_holders(file);
    bool dead = error == 0;
    if (error == EAGAIN) {
        error = trust_count ? check_count(found, &dead) : 0;
    }
    if (error != 0) {
        return error;
    }
    if (dead) {
        error = tl_remove_name(file, path);
        tl_os_liveness_release_file(file);
        return error == 0 ? ENOENT : error;
    }
    bool held;
    error = tl_os_liveness_probe_file(file, &held);
    return error != 0 || held ? error : EAGAIN;
}

int tl_probe(const tl_found *found, const tl_path *path) {
    return is_mortal(found) ? probe(found, path, true) : 0;
}

bool tl_sweep_path(void *unused, const tl_path *path, bool is_draft) {
    (void)unused;
    tl_found found;
    if (tl_find(path, &found) == 0 && (is_draft || is_mortal(&found))) {
        probe(&found, path, !is_draft);
    }
    tl_os_shared_close(&found.file);
    return true;
}
