/* A runtime's records of the files that it uses in this process. Each lock on a file slows every
 * later lock and probe of it, so all handles share the locks of one record.
 *
 * Any thread may call these. A forked child starts with an empty registry, whatever the parent's
 * threads were doing, and only releases the records that it inherited. */
#ifndef TL_SHM_LIVENESS_REGISTRY_H
#define TL_SHM_LIVENESS_REGISTRY_H

#include "core/state.h"
#include "os/shared_file.h"

typedef enum { TL_RECORD_HOLD, TL_RECORD_PRESENCE } tl_record_kind;

/* The first field of a tl_hold or a tl_presence. */
typedef struct tl_record {
    tl_runtime *runtime;
    uint64_t process, device, inode;
    tl_record_kind kind;
    atomic_size_t references;
    struct tl_record *children[2];
} tl_record;

/* The lock is held for a few steps, which make no system call and allocate nothing. */
tl_registry *tl_registry_lock(tl_runtime *runtime);
void tl_registry_unlock(tl_registry *registry);

/* tl_os_own_identity, which is read only once. */
tl_process_identity tl_registry_identity(tl_runtime *runtime);

/* A new reference to the file's record, or NULL. */
void *tl_record_find(tl_runtime *runtime, const tl_shared_file *file, tl_record_kind kind);

/* Gives the record one reference. */
void tl_record_init(tl_record *record, tl_runtime *runtime, const tl_shared_file *file,
                    tl_record_kind kind);

/* Lets other handles find the record. Racing threads may each add one for the same file. */
void tl_record_add(tl_record *record);

/* Drops a reference. If it was the last, removes the record and returns true. */
bool tl_record_release(tl_record *record);

static inline bool tl_record_is_inherited(const tl_record *record) {
    return record->process != tl_process_number(record->runtime);
}

#endif
