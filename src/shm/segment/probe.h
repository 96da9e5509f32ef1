/* Examining a segment's file without becoming one of the holders that keep it alive, and removing
 * its name. Functions that return `int` return 0 or an errno. EAGAIN means that another process is
 * removing the name: try again. */
#ifndef TL_SHM_SEGMENT_PROBE_H
#define TL_SHM_SEGMENT_PROBE_H

#include "os/shared_file.h"
#include "shm/segment/format.h"
#include "shm/segment/name.h"

/* An open file that may be a segment. */
typedef struct tl_segment_file {
    tl_shared_file file;
    tl_header header; /* a copy, with its names NUL-terminated */
    bool has_magic;
} tl_segment_file;

/* Opens the file and reads its header. On failure the file is closed. */
int tl_segment_file_open(const tl_path *path, tl_segment_file *found);

/* Reports an errno from one of these functions as the call's error. */
tl_status tl_fail_lookup(tl_context *ctx, const char *name, int error);

tl_status tl_check_magic(tl_context *ctx, const char *name, const tl_segment_file *found);

/* Whether the segment is live, stale or persistent. It takes no lock, and removes nothing. */
int tl_segment_file_state(const tl_segment_file *found, tl_segment_state *state);

/* Returns 0 if the segment is live or persistent. If it is stale, unlinks it and returns ENOENT. */
int tl_remove_if_stale(const tl_segment_file *found, const tl_path *path);

/* Unlinks `path`, or returns ENOENT if it no longer refers to this file. */
int tl_remove_name(const tl_shared_file *file, const tl_path *path);

/* A tl_visit_fn that removes the file if it is stale. It never waits, and ignores errors. */
bool tl_sweep_path(void *unused, const tl_path *path, bool is_temporary);

#endif
