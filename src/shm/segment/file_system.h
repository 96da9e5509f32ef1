/* Whether a file system can hold segments. They need hard links, shared mappings, and byte locks
 * that belong to an open file description. */
#ifndef TL_SHM_SEGMENT_FILE_SYSTEM_H
#define TL_SHM_SEGMENT_FILE_SYSTEM_H

#include "core/context.h"
#include "os/shared_file.h"

/* Identifies the file system of an open file, and fails with TL_ERR_UNSUPPORTED if it will not do.
 * A file system that is not known to work is tried out, once for each runtime. */
tl_status tl_check_file_system(tl_context *ctx, tl_shared_file *file);

#endif
