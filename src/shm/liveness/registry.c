/* The registry is a digital search tree: the bits of a record's hash, from the top, choose the path
 * to it. That stays shallow with no balancing, and needs no memory but the records' own. */
#include "shm/liveness/registry.h"

#include "os/futex.h"
#include "os/spin.h"

enum { SPIN_NS = 5000, PAUSE_NS = 50000 };

/* A lock with another process's number was inherited, and its thread does not exist here. */
tl_registry *tl_registry_lock(tl_runtime *runtime) {
    tl_registry *registry = &runtime->registry;
    uint64_t process = tl_process_number(runtime);
    const uint32_t held_here = (uint32_t)process;
    while (atomic_exchange(&registry->lock, held_here) == held_here) {
        if (!tl_os_spin_while(&registry->lock, held_here, SPIN_NS)) {
            tl_os_futex_wait(&registry->lock, held_here, PAUSE_NS, TL_FUTEX_PRIVATE);
        }
    }
    if (registry->here.process != process) {
        registry->here = (tl_registry_contents){.process = process};
    }
    return registry;
}

void tl_registry_unlock(tl_registry *registry) {
    atomic_store(&registry->lock, 0);
}

/* One that is incomplete, as when no descriptor was free, is read again next time. */
tl_process_identity tl_registry_identity(tl_runtime *runtime) {
    tl_registry *registry = tl_registry_lock(runtime);
    tl_process_identity identity = registry->here.identity;
    tl_registry_unlock(registry);
    if (identity.pid_namespace == 0 || (identity.start == 0 && identity.image == 0)) {
        identity = tl_os_own_identity();
        tl_registry_lock(runtime)->here.identity = identity;
        tl_registry_unlock(registry);
    }
    return identity;
}

static uint64_t hash_of(uint64_t inode) {
    return inode * UINT64_C(0x9e3779b97f4a7c15);
}

static tl_record **descend(tl_record *record, uint64_t *hash) {
    tl_record **child = &record->children[*hash >> 63];
    *hash <<= 1;
    return child;
}

/* A record with no references is about to be removed. */
static bool try_to_retain(tl_record *record) {
    size_t seen = atomic_load(&record->references);
    while (seen != 0 && !atomic_compare_exchange_weak(&record->references, &seen, seen + 1)) {
    }
    return seen != 0;
}

void *tl_record_find(tl_runtime *runtime, const tl_shared_file *file, tl_record_kind kind) {
    tl_registry *registry = tl_registry_lock(runtime);
    uint64_t hash = hash_of(file->inode);
    tl_record *record = registry->here.root;
    while (record != NULL && !(record->inode == file->inode && record->device == file->device &&
                               record->kind == kind && try_to_retain(record))) {
        record = *descend(record, &hash);
    }
    tl_registry_unlock(registry);
    return record;
}

void tl_record_init(tl_record *record, tl_runtime *runtime, const tl_shared_file *file,
                    tl_record_kind kind) {
    *record = (tl_record){.runtime = runtime,
                          .process = tl_process_number(runtime),
                          .device = file->device,
                          .inode = file->inode,
                          .kind = kind,
                          .references = 1};
}

/* The link to the record, or the empty one where it would go. */
static tl_record **link_to(tl_registry *registry, const tl_record *record) {
    uint64_t hash = hash_of(record->inode);
    tl_record **link = &registry->here.root;
    while (*link != NULL && *link != record) {
        link = descend(*link, &hash);
    }
    return link;
}

void tl_record_add(tl_record *record) {
    tl_registry *registry = tl_registry_lock(record->runtime);
    *link_to(registry, record) = record;
    tl_registry_unlock(registry);
}

/* Any leaf below the record can take its place, since their paths agree that far. */
static void remove_at(tl_record **link) {
    tl_record *removed = *link, **leaf = link;
    while ((*leaf)->children[0] != NULL || (*leaf)->children[1] != NULL) {
        leaf = &(*leaf)->children[(*leaf)->children[0] == NULL];
    }
    tl_record *moved = *leaf;
    *leaf = NULL;
    if (moved != removed) {
        moved->children[0] = removed->children[0];
        moved->children[1] = removed->children[1];
        *link = moved;
    }
}

bool tl_record_release(tl_record *record) {
    if (atomic_fetch_sub(&record->references, 1) != 1) {
        return false;
    }
    tl_registry *registry = tl_registry_lock(record->runtime);
    tl_record **link = link_to(registry, record);
    if (*link != NULL) {
        remove_at(link);
    }
    tl_registry_unlock(registry);
    return true;
}
