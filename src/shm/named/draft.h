/* A segment's file before it has its name. Functions that return `int` return 0 or an errno. */
#ifndef TL_SHM_NAMED_DRAFT_H
#define TL_SHM_NAMED_DRAFT_H

#include "shm/segment/segment.h"

/* Gives a new segment an empty, held file with no name. It fails for an unfit file system. Any
 * other failure is an errno in `*error`, for the caller to report. */
tl_status tl_segment_create_file(tl_context *ctx, tl_segment *segment, int *error);

/* If `error` means that the file system is full, removes all of this user's stale segments and
 * returns true. */
bool tl_make_room(const tl_runtime *runtime, int error);

/* Writes the header of a mapped segment, and so makes this process its first holder. */
tl_status tl_segment_write_header(tl_context *ctx, tl_segment *segment, const tl_header *header);

/* Gives a segment that has a layout its whole file, mapped, with the header and the table. The rest
 * is zeros, except for `initial`. */
tl_status tl_draft_build(tl_context *ctx, tl_segment *segment, const tl_header *header,
                         tl_file_piece initial);

/* Gives a complete segment the name `path`, or returns EEXIST. */
int tl_draft_link(tl_segment *segment, const tl_path *path);

/* The same, in the place of `old`, which was just opened by that name. Returns EAGAIN if `old` has
 * lost the name, or another process is taking it away. */
int tl_draft_rename_over(tl_segment *segment, const tl_shared_file *old, const tl_path *path);

/* Reports an errno from either as the call's error. */
tl_status tl_fail_naming(tl_context *ctx, const char *name, int error);

#endif
