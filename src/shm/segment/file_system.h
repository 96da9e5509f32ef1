/* Checking that a file system can hold segments. They need hard links, shared mappings and OFD
 * locks. */
#ifndef TL_SHM_SEGMENT_FILE_SYSTEM_H
#define TL_SHM_SEGMENT_FILE_SYSTEM_H

#include "core/context.h"
#include "os/shared_file.h"

/* Identifies the file system of an open file. One that is not known to work is tested, once for
 * each runtime, and gives TL_ERR_UNSUPPORTED if it fails. */
tl_status tl_check_file_system(tl_context *ctx, tl_shared_file *file);

#endif
