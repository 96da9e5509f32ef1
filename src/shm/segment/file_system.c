/* Testing an unknown file system, on a temporary file with two hard links. A FUSE driver may give
 * each link its own inode, or tie locks to the process. Live segments would then be removed, and
 * locked mutexes stolen. */
#include "shm/segment/file_system.h"

#include "os/byte_lock.h"
#include "os/directory.h"
#include "os/entropy.h"
#include "os/liveness.h"
#include "shm/liveness/name_lock.h"
#include "shm/segment/name.h"
#include "shm/segment/wait.h"

#include <errno.h>

enum { NAMES = 2, TRIAL_BYTE = TL_REMOVAL_BYTE + 1 };

typedef struct trial {
    tl_path paths[NAMES];
    tl_shared_file files[NAMES];
    const char *needed; /* the feature being tested, for the error message */
} trial;

static int require(bool holds) {
    return holds ? 0 : EOPNOTSUPP;
}

static int open_both(trial *job) {
    tl_shared_file *first = &job->files[0], *second = &job->files[1];
    job->needed = "files of mode 0600";
    int error = tl_os_shared_create(job->paths[0].text, first);
    if (error == 0) {
        job->needed = "byte locks";
        error = tl_os_liveness_hold_file(first);
    }
    if (error == 0) {
        job->needed = "hard links";
        error = tl_os_shared_link(first, job->paths[0].text, job->paths[1].text);
    }
    error = error != 0 ? error : tl_os_shared_open(job->paths[1].text, second);
    return error != 0 ? error : require(first->inode == second->inode);
}

static int require_lock(const tl_shared_file *file, tl_byte_lock expected) {
    tl_byte_lock lock;
    int error = tl_os_byte_lock(file, TRIAL_BYTE, &lock);
    return error != 0 ? error : require(lock == expected);
}

/* A lock must be visible through the other link, and survive the closing of another descriptor. */
static int try_locks(trial *job) {
    job->needed = "byte locks";
    tl_shared_file third = {.descriptor = -1};
    int error = tl_os_lock_byte(&job->files[0], TRIAL_BYTE, TL_WRITE_LOCKED);
    error = error != 0 ? error : tl_os_shared_open(job->paths[0].text, &third);
    tl_os_shared_close(&third);
    error = error != 0 ? error : require_lock(&job->files[1], TL_WRITE_LOCKED);
    error = error != 0 ? error : tl_os_lock_byte(&job->files[0], TRIAL_BYTE, TL_UNLOCKED);
    return error != 0 ? error : require_lock(&job->files[1], TL_UNLOCKED);
}

/* A store through one mapping must be visible through the other, whose page is already resident. */
static int try_mappings(trial *job) {
    job->needed = "shared mappings";
    void *words[NAMES] = {NULL};
    int error = tl_os_shared_reserve(&job->files[0], sizeof(tl_word), (tl_file_piece){0});
    for (size_t name = 0; error == 0 && name < NAMES; name++) {
        error = tl_os_shared_map(&job->files[name], sizeof(tl_word), &words[name]);
    }
    if (error == 0) {
        uint64_t before = atomic_load((tl_word *)words[1]);
        atomic_store((tl_word *)words[0], before + 1);
        error = require(atomic_load((tl_word *)words[1]) != before);
    }
    for (size_t name = 0; name < NAMES && words[name] != NULL; name++) {
        tl_os_shared_unmap(words[name], sizeof(tl_word));
    }
    return error;
}

static int run_trial(trial *job) {
    int error = open_both(job);
    error = error != 0 ? error : try_locks(job);
    error = error != 0 ? error : try_mappings(job);
    /* Closed first, since NFS and FUSE rename a file that is unlinked while it is open. */
    for (size_t name = 0; name < NAMES; name++) {
        tl_os_shared_close(&job->files[name]);
    }
    for (size_t name = 0; name < NAMES; name++) {
        tl_os_shared_unlink(job->paths[name].text);
    }
    return error;
}

static bool means_unsupported(int error) {
    return error == EOPNOTSUPP || error == ENOSYS || error == EPERM || error == ENODEV ||
           error == EINVAL;
}

tl_status tl_check_file_system(tl_context *ctx, tl_shared_file *file) {
    tl_runtime *runtime = ctx->runtime;
    tl_os_shared_identify_file_system(file);
    uint64_t device = file->device + 1; /* zero means that none has been tested */
    if (file->on_known_file_system || atomic_load(&runtime->tried_device) == device) {
        return TL_OK;
    }
    uint64_t random;
    int error = tl_os_entropy(&random, sizeof random);
    if (error != 0) {
        return tl_fail_os(ctx, error, "no entropy for a temporary file's name");
    }
    trial job = {.files = {{.descriptor = -1}, {.descriptor = -1}}};
    for (size_t name = 0; name < NAMES; name++) {
        tl_temporary_segment_path(runtime, random + name, &job.paths[name]);
    }
    /* A sweep may remove the file before it is held. */
    tl_backoff backoff = tl_backoff_for_removal();
    do {
        error = run_trial(&job);
    } while ((error == ENOENT || error == EAGAIN) && tl_back_off(&backoff));
    /* A full file system must not stop existing segments from opening. The test runs again next
     * time. */
    if (error != 0 && error != ENOSPC && error != EDQUOT) {
        return tl_fail_os(ctx, means_unsupported(error) ? EOPNOTSUPP : error,
                          "segments need %s, which fail in %s; a shared_directory on a tmpfs, such "
                          "as %s, or on a local disk has them",
                          job.needed, tl_quote(runtime->shared_directory).text,
                          tl_os_default_shared_directory());
    }
    atomic_store(&runtime->tried_device, error == 0 ? device : 0);
    return TL_OK;
}
