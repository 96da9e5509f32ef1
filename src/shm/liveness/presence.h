/* A runtime's presence in a segment: the member id that its handles share in this process, the
 * locks that keep that id alive, and the entries of handles whose leaving is deferred. */
#ifndef TL_SHM_LIVENESS_PRESENCE_H
#define TL_SHM_LIVENESS_PRESENCE_H

#include "core/error.h"
#include "os/liveness.h"
#include "shm/control/members.h"
#include "shm/liveness/registry.h"

/* The tables of a segment: two roles, and its openers. */
enum { TL_OPENERS = 2, TL_TABLES };

typedef struct tl_presence {
    tl_record record;
    uint64_t id;
    tl_liveness liveness;
    bool is_persistent;

    /* Indices of entries that may be this presence's, to add a handle to or to take one back. */
    _Atomic uint32_t opener_entry, leaving_entries[TL_TABLES];

    /* The registry's lock guards the rest. */
    size_t handles;
    size_t leaving_tables[TL_TABLES]; /* the offset of each that has such entries, or zero */
    bool is_deferred;
    struct tl_presence *next_deferred;
    tl_shared_file watched; /* from its first deferral, to see whether anyone holds the segment */
} tl_presence;

/* What a presence needs to know of a segment. */
typedef struct tl_presence_site {
    const tl_shared_file *file;
    const char *path;
    size_t control_end;
    _Atomic uint64_t *last_member_id;
    bool is_persistent;
} tl_presence_site;

/* Finds or creates the presence, for one handle. `name` is for the message. */
tl_status tl_presence_acquire(tl_context *ctx, tl_runtime *runtime, const char *name,
                              const tl_presence_site *site, tl_presence **out);
void tl_presence_release(tl_presence *presence);

/* Whether a handle that leaves must do so through a TL_ENTRY_LEAVING entry. */
bool tl_is_leaving_deferred(tl_runtime *runtime);

/* Has the presence's TL_ENTRY_LEAVING entries settled, in the table at `offset` of `file`. */
void tl_presence_defer(tl_presence *presence, size_t table_index, size_t offset,
                       const tl_shared_file *file);

#endif
