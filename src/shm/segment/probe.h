/* Telling whether a segment still has a holder, and removing its name. Functions that return `int`
 * give 0 or an errno, where EAGAIN means that another process is in the middle of a step. */
#ifndef TL_SHM_SEGMENT_PROBE_H
#define TL_SHM_SEGMENT_PROBE_H

#include "os/shared_file.h"
#include "shm/segment/format.h"
#include "shm/segment/name.h"

/* What was found under a name. */
typedef struct tl_found {
    tl_shared_file file;
    tl_header header; /* a copy, with its names terminated */
    bool has_magic;
} tl_found;

/* On failure the file is closed. */
int tl_find(const tl_path *path, tl_found *found);

/* The failure for an errno from this file. */
tl_status tl_fail_to_find(tl_context *ctx, const char *name, int error);

tl_status tl_check_magic(tl_context *ctx, const char *name, const tl_found *found);

/* Looks and changes nothing. */
int tl_state_of(const tl_found *found, tl_segment_state *state);

/* Gives 0 if the segment lives. If it is dead, removes it and gives ENOENT. */
int tl_probe(const tl_found *found, const tl_path *path);

/* Removes the name unless it has come to mean another file, which gives ENOENT. */
int tl_remove_name(const tl_shared_file *file, const tl_path *path);

/* Removes the file if it is dead, and otherwise gives up at once. A tl_visit_fn. */
bool tl_sweep_path(void *unused, const tl_path *path, bool is_draft);

#endif
