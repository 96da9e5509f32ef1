/* One process's mapping of a segment's file: the part of a tl_segment that waiting and membership
 * need. */
#ifndef TL_SHM_SEGMENT_MAPPING_H
#define TL_SHM_SEGMENT_MAPPING_H

#include "os/shared_file.h"
#include "shm/segment/format.h"
#include "shm/segment/name.h"

typedef struct tl_mapping {
    tl_runtime *runtime;
    char *base;
    size_t control_end;                    /* the offset of the first buffer */
    _Atomic(struct tl_member *) member;    /* see member.h */
    _Atomic int64_t next_liveness_check;   /* see wait.h */
    _Atomic uint32_t waits_since_spin_hit; /* from 1, or zero before the first wait */
    tl_shared_file file;
    char name[TL_MAX_SHARED_NAME + 1];
    tl_path path; /* empty while the file has no name */
} tl_mapping;

static inline tl_header *tl_header_of(const tl_mapping *mapping) {
    return (tl_header *)mapping->base;
}

#endif
