/* Mapping a segment's name to its file, `tenlane.<user id>.<namespace>.<name>`. */
#ifndef TL_SHM_SEGMENT_NAME_H
#define TL_SHM_SEGMENT_NAME_H

#include "core/context.h"

typedef struct tl_path {
    char text[sizeof((tl_runtime *)0)->shared_directory + 256];
} tl_path;

/* Also validates the name. */
tl_status tl_segment_path(tl_context *ctx, const char *name, tl_path *path);

/* A temporary path, which no segment name maps to. Segments are built there on systems that have no
 * unnamed files. */
void tl_temporary_segment_path(const tl_runtime *runtime, uint64_t random, tl_path *path);

/* A hash of the file's name, which is the same however the directory is spelled. */
uint64_t tl_path_hash(const tl_path *path);

/* Calls `visit` for each of this user's segment files among the directory's first `entries`
 * entries, until it returns false. Returns 0 or an errno. */
typedef bool tl_visit_fn(void *user, const tl_path *path, bool is_temporary);
int tl_each_segment_path(const tl_runtime *runtime, bool all_namespaces, size_t entries,
                         tl_visit_fn *visit, void *user);

#endif
