/* Telling whether the users of a shared file are alive. Each user holds a lock on the file, which
 * the kernel releases if its process dies, and which any other process can probe. Functions that
 * return `int` return 0 or an errno. None of them waits.
 *
 * A member is one user with an id, and is probed by that id. The holders of byte 0 are anonymous: a
 * probe only tells whether the file has any. Temporary files and format 1 use those. */
#ifndef TL_OS_LIVENESS_H
#define TL_OS_LIVENESS_H

#include "os/process.h"
#include "os/shared_file.h"

/* The byte of the file that holders lock, and the byte of member 0. They are part of the segment
 * format. The caller may lock the bytes between them for its own purposes. */
#define TL_HOLDERS_BYTE 0
#define TL_MEMBER_BYTES (UINT64_C(1) << 32)

/* What keeps a member's locks: a mapping, or else an open descriptor. */
typedef struct tl_liveness {
    void *mapping; /* of the file's first `bytes`, writable; forked children do not have it */
    size_t bytes;
    tl_shared_file file;
} tl_liveness;

/* Marks member `id` as alive until it is released or this process, which is `owner`, dies. `id` is
 * below 2^48, and new to the file; EAGAIN asks for another. `path` is the file's name, which may be
 * gone. The caller sets `liveness->bytes`. */
int tl_os_liveness_hold(const tl_shared_file *file, const char *path, uint64_t id,
                        tl_process_identity owner, tl_liveness *liveness);

/* A forked child passes `inherited`, which frees its copy and leaves the member alive. */
void tl_os_liveness_release(tl_liveness *liveness, bool inherited);

/* Whether member `id` is alive. It is true on any doubt or error, and false is final. */
bool tl_os_liveness_probe(const tl_shared_file *file, uint64_t id);

/* Makes `file` a holder, or returns EAGAIN while holders are excluded. A forked child shares the
 * hold, and can keep it after this process dies. */
int tl_os_liveness_hold_file(const tl_shared_file *file);

/* Closes the descriptor of a holder that has mapped the file, if the mapping can keep the hold. */
void tl_os_liveness_keep_by_mapping(tl_shared_file *file);

/* Proves that the file has no holder and keeps new ones out, or returns EAGAIN. */
int tl_os_liveness_exclude_holders(const tl_shared_file *file);

/* Ends a hold or an exclusion, for forked children too. A hold that is kept by a mapping ends with
 * that mapping. */
void tl_os_liveness_release_file(const tl_shared_file *file);

/* Whether the file has a holder other than `file`. */
int tl_os_liveness_probe_file(const tl_shared_file *file, bool *held);

#endif
