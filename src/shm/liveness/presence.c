/* Presences, and settling their deferred leaving.
 *
 * A TL_ENTRY_LEAVING entry counts as neither alive nor dead while its member id lives. So the
 * registry's list of deferred presences keeps those ids alive until the entries are settled. */
#include "shm/liveness/presence.h"

#include "core/memory.h"
#include "shm/liveness/hold.h"
#include "tenlane/shared.h"

#include <errno.h>

enum { ID_TRIES = 1024, SPARE_DEFERRALS = 64 };

static int take_an_id(tl_runtime *runtime, const tl_presence_site *site, tl_presence *presence) {
    tl_process_identity owner = tl_registry_identity(runtime);
    int error = EAGAIN;
    for (int tried = 0; error == EAGAIN && tried < ID_TRIES; tried++) {
        uint64_t id = atomic_fetch_add(site->last_member_id, 1) + 1;
        presence->id = tl_word_number(tl_word_of(id, 0)); /* a damaged header may pass 48 bits */
        error =
            tl_os_liveness_hold(site->file, site->path, presence->id, owner, &presence->liveness);
    }
    return error;
}

static tl_status create(tl_context *ctx, tl_runtime *runtime, const char *name,
                        const tl_presence_site *site, tl_presence **out) {
    tl_presence *presence = tl_allocate(ctx, sizeof *presence);
    TL_TRY(tl_allocated(presence));
    *presence = (tl_presence){.liveness.bytes = site->control_end,
                              .is_persistent = site->is_persistent,
                              .watched.descriptor = -1};
    int error = take_an_id(runtime, site, presence);
    if (error != 0) {
        tl_release(presence);
        return tl_fail_os(ctx, error, "cannot take part in %s", tl_quote(name).text);
    }
    tl_record_init(&presence->record, runtime, site->file, TL_RECORD_PRESENCE);
    tl_runtime_retain(runtime); /* the block keeps only the context's, which may be another */
    tl_record_add(&presence->record);
    *out = presence;
    return TL_OK;
}

tl_status tl_presence_acquire(tl_context *ctx, tl_runtime *runtime, const char *name,
                              const tl_presence_site *site, tl_presence **out) {
    *out = tl_record_find(runtime, site->file, TL_RECORD_PRESENCE);
    TL_TRY(*out != NULL ? TL_OK : create(ctx, runtime, name, site, out));
    tl_registry *registry = tl_registry_lock(runtime);
    (*out)->handles++;
    if (++registry->here.handles > registry->here.most_handles) {
        registry->here.most_handles = registry->here.handles;
    }
    tl_registry_unlock(registry);
    return TL_OK;
}

static void drop_reference(tl_presence *presence) {
    if (presence != NULL && tl_record_release(&presence->record)) {
        tl_runtime *runtime = presence->record.runtime;
        tl_os_liveness_release(&presence->liveness, tl_record_is_inherited(&presence->record));
        tl_os_shared_close(&presence->watched);
        tl_release(presence);
        tl_runtime_release(runtime);
    }
}

static void settle_entries(const tl_presence *presence, size_t offset, bool failed) {
    tl_member_table *table = (tl_member_table *)((char *)presence->liveness.mapping + offset);
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS; index++) {
        uint64_t seen = atomic_load(&table->entries[index]);
        while (
            tl_word_number(seen) == presence->id && (seen & TL_ENTRY_LEAVING) &&
            !atomic_compare_exchange_weak(&table->entries[index], &seen,
                                          failed ? (seen - TL_ENTRY_LEAVING) | TL_ENTRY_DEAD : 0)) {
        }
    }
}

/* Takes a presence off the list, and returns the list's reference to it. The entries are settled
 * under the lock, or another thread could find the list empty and end the process too soon. */
static tl_presence *settle(tl_registry *registry, tl_presence *presence) {
    tl_presence **link = &registry->here.deferred;
    while (*link != presence) {
        link = &(*link)->next_deferred;
    }
    *link = presence->next_deferred;
    registry->here.deferred_count--;
    presence->is_deferred = false;
    for (size_t index = 0; index < TL_TABLES; index++) {
        if (presence->leaving_tables[index] != 0) {
            settle_entries(presence, presence->leaving_tables[index],
                           registry->here.leaving == TL_LEAVE_AS_DEAD);
        }
        presence->leaving_tables[index] = 0;
    }
    return presence;
}

/* Whether anyone holds the segment, or can still open it. It is true on any doubt. */
static bool has_audience(const tl_presence *presence, const tl_shared_file *watched) {
    bool found;
    return tl_find_holder(watched, 0, &found) != 0 || found ||
           (presence->is_persistent && tl_os_shared_has_name(watched));
}

static bool is_kept_only_by_list(const tl_presence *presence) {
    return presence->is_deferred && presence->handles == 0;
}

/* Takes over the registry's lock, and a reference. A presence keeps its segment's memory, so it
 * leaves the list once there is no one to tell. */
static void prune_and_drop(tl_registry *registry, tl_presence *presence) {
    bool is_idle = is_kept_only_by_list(presence);
    tl_shared_file watched = presence->watched;
    tl_registry_unlock(registry);
    if (is_idle && !has_audience(presence, &watched)) {
        tl_registry_lock(presence->record.runtime);
        if (is_kept_only_by_list(presence)) {
            atomic_fetch_sub(&settle(registry, presence)->record.references, 1); /* not the last */
        }
        tl_registry_unlock(registry);
    }
    drop_reference(presence);
}

void tl_presence_release(tl_presence *presence) {
    if (tl_record_is_inherited(&presence->record)) {
        drop_reference(presence);
        return;
    }
    tl_registry *registry = tl_registry_lock(presence->record.runtime);
    presence->handles--;
    registry->here.handles--;
    prune_and_drop(registry, presence);
}

bool tl_is_leaving_deferred(tl_runtime *runtime) {
    tl_registry *registry = tl_registry_lock(runtime);
    bool is_deferred = registry->here.leaving != TL_LEAVE_AT_ONCE;
    tl_registry_unlock(registry);
    return is_deferred;
}

static void append(tl_registry *registry, tl_presence *presence) {
    tl_presence **link = &registry->here.deferred;
    while (*link != NULL) {
        link = &(*link)->next_deferred;
    }
    *link = presence;
    presence->next_deferred = NULL;
    presence->is_deferred = true;
    registry->here.deferred_count++;
    atomic_fetch_add(&presence->record.references, 1);
}

void tl_presence_defer(tl_presence *presence, size_t table_index, size_t offset,
                       const tl_shared_file *file) {
    tl_shared_file spare = tl_os_shared_duplicate(file);
    tl_registry *registry = tl_registry_lock(presence->record.runtime);
    if (presence->watched.descriptor < 0) {
        presence->watched = spare;
        spare.descriptor = -1;
    }
    presence->leaving_tables[table_index] = offset;
    if (!presence->is_deferred) {
        append(registry, presence);
    }
    tl_presence *settled = NULL;
    if (registry->here.leaving != TL_LEAVE_LATER) {
        settled = settle(registry, presence);
    } else if (registry->here.deferred_count > registry->here.most_handles + SPARE_DEFERRALS) {
        settled = settle(registry, registry->here.deferred);
    }
    tl_registry_unlock(registry);
    tl_os_shared_close(&spare);
    drop_reference(settled);
}

void tl_runtime_defer_leaving(tl_runtime *runtime) {
    if (runtime != NULL) {
        tl_registry *registry = tl_registry_lock(runtime);
        registry->here.leaving = TL_LEAVE_LATER;
        tl_registry_unlock(registry);
    }
}

/* From the last to the first, so that a removal moves none that is still to come. */
static void prune_all(tl_runtime *runtime) {
    tl_registry *registry = tl_registry_lock(runtime);
    for (size_t left = registry->here.deferred_count; left > 0; left--) {
        tl_presence *presence = registry->here.deferred;
        for (size_t position = 1; presence != NULL && position < left; position++) {
            presence = presence->next_deferred;
        }
        if (presence != NULL) {
            atomic_fetch_add(&presence->record.references, 1);
            prune_and_drop(registry, presence);
            tl_registry_lock(runtime);
        }
    }
    tl_registry_unlock(registry);
}

static void settle_all(tl_runtime *runtime, bool failed) {
    tl_registry *registry = tl_registry_lock(runtime);
    registry->here.leaving = failed ? TL_LEAVE_AS_DEAD : TL_LEAVE_AT_ONCE;
    while (registry->here.deferred != NULL) {
        tl_presence *settled = settle(registry, registry->here.deferred);
        tl_registry_unlock(registry);
        drop_reference(settled);
        tl_registry_lock(runtime);
    }
    tl_registry_unlock(registry);
}

void tl_runtime_settle_leaving(tl_runtime *runtime, tl_outcome outcome) {
    if (runtime != NULL && outcome == TL_OUTCOME_PENDING) {
        prune_all(runtime);
    } else if (runtime != NULL) {
        settle_all(runtime, outcome != TL_OUTCOME_SUCCESS);
    }
}
