/* Migrating a persistent segment from format 1. One store or one rename makes the change, so a kill
 * leaves the old segment whole or the new one. */
#include "shm/named/migrate.h"

#include "os/byte_lock.h"
#include "os/liveness.h"
#include "shm/control/format_1.h"
#include "shm/control/restore.h"
#include "shm/named/claim.h"
#include "shm/named/draft.h"
#include "shm/segment/probe.h"
#include "shm/segment/wait.h"

#include <errno.h>
#include <string.h>

typedef struct migration {
    const char *name;
    const tl_path *path;
    tl_segment_file old;
    tl_segment_layout layout; /* of `old` */
} migration;

static tl_status read_old(tl_context *ctx, const migration *job, uint64_t offset, void *buffer,
                          size_t bytes) {
    int error = tl_os_shared_read(&job->old.file, offset, buffer, bytes);
    return error == 0 ? TL_OK : tl_fail_lookup(ctx, job->name, error);
}

/* A tensor or bundle has the same layout in both formats. A process of 1.0.0 that has already read
 * the header can still open it, and does no harm: it needs another open for the tensor's mutex. */
static tl_status migrate_in_place(tl_context *ctx, const migration *job) {
    tl_file_window window;
    int error = tl_os_shared_map_part(&job->old.file, 0, job->layout.data_offset, false, &window);
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot map %s", tl_quote(job->name).text);
    }
    tl_header *header = window.start;
    if (job->old.header.kind == TL_SEGMENT_TENSOR) {
        char *block = window.data + job->layout.control_offset;
        tl_mutex_restore(block, tl_format_1_is_locked(block));
    }
    atomic_store(&header->last_member_id, TL_DEAD_MEMBER);
    atomic_store((_Atomic uint32_t *)&header->version, TL_SEGMENT_VERSION);
    tl_os_shared_unmap_part(&window);
    return TL_OK;
}

static tl_status copy_buffers(tl_context *ctx, const migration *job, const tl_segment *fresh) {
    const tl_segment_layout *from = &job->layout, *to = &fresh->layout;
    for (size_t buffer = 0; buffer < from->buffer_count; buffer++) {
        TL_TRY(read_old(ctx, job, from->data_offset + buffer * from->buffer_bytes,
                        fresh->mapping.base + to->data_offset + buffer * to->buffer_bytes,
                        from->buffer_bytes));
    }
    return TL_OK;
}

/* The other kinds get a new file, even where the old one would do. A process of 1.0.0 that has
 * already read the header then finds that its file has lost the name, and starts again. */
static tl_status migrate_by_copy(tl_context *ctx, const migration *job) {
    const tl_contents *contents = &job->layout.contents;
    size_t block_bytes = job->layout.data_offset - job->layout.control_offset;
    char *block = tl_scratch(ctx, block_bytes);
    TL_TRY(tl_allocated(block));
    TL_TRY(read_old(ctx, job, job->layout.control_offset, block, block_bytes));

    tl_segment *fresh;
    tl_header header = job->old.header;
    atomic_init(&header.last_member_id, TL_DEAD_MEMBER);
    TL_TRY(tl_segment_new(ctx, job->name, 0, &fresh));
    TL_TRY(tl_segment_layout_new(ctx, contents, &header, &fresh->layout));
    TL_TRY(tl_draft_build(ctx, fresh, &header, (tl_file_piece){0}));
    tl_format_1_block old = {job->name, contents->kind, contents->capacity, contents->extent,
                             block};
    TL_TRY(tl_format_1_restore(ctx, &old, fresh->control));
    TL_TRY(copy_buffers(ctx, job, fresh));

    tl_backoff backoff = tl_backoff_for_removal();
    tl_backoff_watch(&backoff, ctx);
    int error;
    do {
        error = tl_draft_rename_over(fresh, &job->old.file, job->path);
        if (error == EAGAIN && tl_os_shared_check_name(&job->old.file, job->path->text) == ENOENT) {
            return TL_OK; /* it was unlinked or replaced meanwhile */
        }
    } while (error == EAGAIN && tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, job->name));
    return error == 0 ? TL_OK : tl_fail_naming(ctx, job->name, error);
}

/* Keeps processes of 1.0.0 out, or returns EBUSY if one is using the segment. A forked child can be
 * a member without being a holder. EAGAIN means that another process is migrating it. */
static int exclude_users(const tl_segment_file *old) {
    int error = tl_os_liveness_exclude_holders(&old->file);
    if (error == EAGAIN) {
        bool held;
        error = tl_os_liveness_probe_file(&old->file, &held);
        return error != 0 ? error : held ? EBUSY : EAGAIN;
    }
    tl_byte_range members = {TL_FORMAT_1_MEMBER_BYTES, TL_FORMAT_1_MEMBER_IDS};
    tl_byte_lock lock = TL_UNLOCKED;
    error = error != 0 ? error : tl_os_find_lock(&old->file, &members, &lock);
    return error == 0 && lock != TL_UNLOCKED ? EBUSY : error;
}

/* TL_OK means that the name is worth opening again. TL_ERR_VERSION keeps the opener's message. */
static tl_status migrate_file(tl_context *ctx, migration *job) {
    const tl_header *header = &job->old.header;
    if (!job->old.has_magic || header->version == TL_SEGMENT_VERSION) {
        return TL_OK;
    }
    if (header->version != TL_OLD_VERSION || (header->flags & TL_SHARED_PERSISTENT) == 0) {
        return TL_ERR_VERSION;
    }
    int error = exclude_users(&job->old);
    /* Another process may have migrated it in place, and the locks would then mean other things. */
    uint32_t version;
    TL_TRY(read_old(ctx, job, offsetof(tl_header, version), &version, sizeof version));
    if (version != TL_OLD_VERSION) {
        return TL_OK;
    }
    if (error == EBUSY || error == EAGAIN) {
        return error == EBUSY ? TL_ERR_VERSION : TL_AGAIN;
    }
    TL_TRY(error == 0 ? TL_OK : tl_fail_lookup(ctx, job->name, error));
    TL_TRY(tl_segment_layout_read(ctx, &job->old.file, header, &job->layout));
    bool in_place = header->kind == TL_SEGMENT_TENSOR || header->kind == TL_SEGMENT_BUNDLE;
    return in_place ? migrate_in_place(ctx, job) : migrate_by_copy(ctx, job);
}

static tl_status try_to_migrate(tl_context *ctx, const char *name, const tl_path *path) {
    migration job = {.name = name, .path = path};
    int error = tl_segment_file_open(path, &job.old);
    if (error != 0) {
        return error == ENOENT ? TL_OK : tl_fail_lookup(ctx, name, error);
    }
    tl_status status = migrate_file(ctx, &job);
    tl_os_liveness_release_file(&job.old.file);
    tl_os_shared_close(&job.old.file);
    tl_segment_layout_free(&job.layout);
    return status;
}

/* Copying can take any time, so it is the claim that others wait for. */
static tl_status migrate(tl_context *ctx, const char *name, const tl_path *path,
                         int64_t timeout_ns) {
    tl_claim *claim;
    TL_TRY(tl_claim_new(ctx, &claim));
    TL_TRY(tl_claim_name(ctx, claim, TL_CLAIM_TO_MIGRATE, path, name, timeout_ns));
    tl_backoff backoff = tl_backoff_for_removal();
    tl_backoff_watch(&backoff, ctx);
    do {
        tl_status status = try_to_migrate(ctx, name, path);
        if (status != TL_AGAIN) {
            tl_os_claim_release(claim); /* after an error too, since the caller may open again */
            return status;
        }
    } while (tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, name));
    return tl_fail(ctx, TL_ERR_TIMEOUT,
                   "a process has stopped while migrating %s, or has died and left the lock with "
                   "a forked child",
                   tl_quote(name).text);
}

tl_status tl_attach_or_migrate(tl_context *ctx, tl_segment *segment, const tl_path *path,
                               tl_segment_kind kind, int64_t timeout_ns) {
    tl_status status;
    while ((status = tl_segment_attach(ctx, segment, path, kind)) == TL_ERR_VERSION) {
        TL_TRY(migrate(ctx, segment->mapping.name, path, timeout_ns));
    }
    return status;
}
