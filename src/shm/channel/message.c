/* A queue's slot while a producer or a consumer has it: committing it, counting its attempts,
 * keeping its contents for the next attempt, and letting it go. */
#include "shm/channel/message.h"

#include "os/futex.h"
#include "shm/channel/recovery.h"
#include "tenlane/queue.h"

/* The values of a slot's `backup`. */
enum { BACKUP_NOT_NEEDED, BACKUP_NEEDED, BACKUP_IN_PROGRESS };

static tl_queue_record *record_of(const tl_slot *slot) {
    return &tl_queue_parts_of(slot->guard.segment).records[slot->buffer];
}

static char *contents_of(const tl_slot *slot) {
    tl_queue_parts queue = tl_queue_parts_of(slot->guard.segment);
    return tl_buffer_of(&queue, slot->buffer);
}

/* Past the mapped part of the file, so that it takes no room until a consumer writes. */
static uint64_t backup_offset(const tl_slot *slot) {
    const tl_segment_layout *layout = &slot->guard.segment->layout;
    return layout->bytes + slot->buffer * layout->buffer_bytes;
}

static void discard_backup(const tl_slot *slot) {
    const tl_segment *segment = slot->guard.segment;
    tl_os_shared_discard(&segment->mapping.file, backup_offset(slot), segment->layout.buffer_bytes);
}

/* Only for a slot whose message is finished. */
static void forget_contents(const tl_slot *slot, tl_queue_record *record) {
    if (atomic_load(&record->contents) != TL_CONTENTS_INTACT) {
        discard_backup(slot);
        TL_SET_OWNED(record->contents, TL_CONTENTS_INTACT);
    }
}

static void let_go(tl_guard *guard) {
    const tl_slot *slot = (const tl_slot *)guard;
    tl_queue_parts queue = tl_queue_parts_of(guard->segment);
    if (slot->is_rejected) {
        tl_ring_reject(&queue, slot->buffer);
        return;
    }
    if (atomic_load(&queue.records[slot->buffer].contents) != TL_CONTENTS_INTACT) {
        tl_clear_bit(queue.used->words, slot->buffer); /* finishes it, so the copy is not needed */
        forget_contents(slot, &queue.records[slot->buffer]);
    }
    tl_ring_free(&queue, slot->buffer);
}

static void own(tl_slot *slot, tl_queue_record *record) {
    slot->guard.word = &record->state;
    slot->guard.release = let_go;
    tl_guard_lease(slot->storage_ref->storage, &slot->guard, &record->generation);
}

static void disown(tl_slot *slot) {
    slot->guard.word = NULL;
    slot->form = TL_FORM_SENT;
}

void tl_begin_writing(tl_slot *slot) {
    tl_queue_record *record = record_of(slot);
    own(slot, record);
    TL_SET_OWNED(record->attempts, 0);
    TL_SET_OWNED(record->failures, 0);
    forget_contents(slot, record); /* if its last owner died while finishing */
}

/* By CAS, since a forked child may have spoiled the message meanwhile. */
static void note_write(const tl_slot *slot, uint8_t contents) {
    atomic_compare_exchange_strong(&record_of(slot)->contents, &(uint8_t){TL_CONTENTS_INTACT},
                                   contents);
}

/* The lease's `before_write`. Threads may share a message's tensors, so the first one here makes
 * the copy, and the others wait for it. A forked child cannot make one, because its parent may be
 * writing. */
static void back_up(tl_lease *lease) {
    tl_slot *slot = (tl_slot *)((char *)lease - offsetof(tl_slot, guard.lease));
    const tl_segment *segment = slot->guard.segment;
    uint32_t seen = atomic_load(&slot->backup);
    if (seen == BACKUP_NOT_NEEDED || tl_lease_is_lost(lease)) {
        return;
    }
    if (tl_lease_is_inherited(lease)) {
        note_write(slot, TL_CONTENTS_SPOILED);
        return;
    }
    if (seen == BACKUP_NEEDED &&
        atomic_compare_exchange_strong(&slot->backup, &seen, BACKUP_IN_PROGRESS)) {
        int error = tl_os_shared_write(&segment->mapping.file, backup_offset(slot),
                                       contents_of(slot), segment->layout.buffer_bytes);
        if (error != 0) {
            discard_backup(slot);
        }
        note_write(slot, error == 0 ? TL_CONTENTS_SAVED : TL_CONTENTS_SPOILED);
        atomic_store(&slot->backup, BACKUP_NOT_NEEDED);
        tl_os_futex_wake(&slot->backup, INT32_MAX, TL_FUTEX_PRIVATE);
    }
    while (atomic_load(&slot->backup) == BACKUP_IN_PROGRESS) {
        tl_os_futex_wait(&slot->backup, BACKUP_IN_PROGRESS, -1, TL_FUTEX_PRIVATE);
    }
}

/* Undoes what earlier consumers wrote, or else arranges for this one's writes to be undone. */
static bool prepare_contents(tl_slot *slot, const tl_queue_record *record) {
    const tl_segment *segment = slot->guard.segment;
    uint8_t contents = atomic_load(&record->contents);
    if (contents != TL_CONTENTS_INTACT) {
        return contents == TL_CONTENTS_SAVED &&
               tl_os_shared_read(&segment->mapping.file, backup_offset(slot), contents_of(slot),
                                 segment->layout.buffer_bytes) == 0;
    }
    if (!atomic_load(&record->at_most_once)) {
        atomic_init(&slot->backup, BACKUP_NEEDED);
        slot->guard.lease.before_write = back_up;
    }
    return true;
}

static uint32_t one_more(uint32_t count) {
    return count + (count != UINT32_MAX);
}

/* An attempt counts as a failure from the start, so that recovery has nothing to count. */
tl_status tl_begin_reading(tl_context *ctx, tl_slot *slot) {
    const tl_segment *segment = slot->guard.segment;
    tl_queue_parts queue = tl_queue_parts_of(segment);
    tl_queue_control *control = queue.control;
    tl_queue_record *record = &queue.records[slot->buffer];
    own(slot, record);
    TL_REQUIRE(ctx, !atomic_load(&record->is_error), TL_ERR_WORKER_FAILED, "a producer failed: %s",
               tl_read_error_text(queue.error_texts[slot->buffer]).text);
    uint32_t failures = atomic_load(&record->failures);
    uint32_t limit = atomic_load(&control->failure_limit);
    if (limit != TL_NO_FAILURE_LIMIT && failures >= (limit != 0 ? limit : TL_DEFAULT_FAILURES)) {
        atomic_fetch_add(&control->lost, 1);
        return tl_fail(ctx, TL_ERR_WORKER_FAILED,
                       "a message in %s was dropped, because %" PRIu32
                       " consumer%s died or failed while holding it",
                       tl_quote(segment->mapping.name).text, failures, failures == 1 ? "" : "s");
    }
    TL_SET_OWNED(record->at_most_once, atomic_load(&control->at_most_once) != 0);
    if (!prepare_contents(slot, record)) {
        atomic_fetch_add(&control->lost, 1);
        return tl_fail(ctx, TL_ERR_WORKER_FAILED,
                       "a message in %s was dropped, because an earlier consumer wrote to it and "
                       "no copy could be kept: the directory was full, or a forked child wrote",
                       tl_quote(segment->mapping.name).text);
    }
    tl_note_consumer(segment, record);
    slot->attempts = one_more(atomic_load(&record->attempts));
    TL_SET_OWNED(record->attempts, slot->attempts);
    TL_SET_OWNED(record->failures, one_more(failures));
    if (slot->attempts > 1) {
        atomic_fetch_add(&control->redelivered, 1);
    }
    return TL_OK;
}

/* Checks that the slot has this form and can be handed on, and ends the use of its tensors. */
static tl_status prepare_to_send(tl_context *ctx, tl_slot *slot, tl_slot_form form) {
    TL_REQUIRE_POINTER(ctx, slot);
    TL_REQUIRE(ctx, slot->form == form, TL_ERR_ARGUMENT, "the slot is not one that was %s",
               form == TL_FORM_RESERVED ? "reserved, or has been committed"
                                        : "popped, or has been put back");
    TL_REQUIRE(ctx, !tl_guard_is_inherited(&slot->guard), TL_ERR_FORKED,
               "the slot belongs to the process that this one was forked from");
    TL_REQUIRE(ctx, tl_slot_tensors_alive(slot) == 0, TL_ERR_ARGUMENT,
               "tensors from the slot are still alive (%zu); destroy them first",
               tl_slot_tensors_alive(slot));
    tl_guard_end_lease(&slot->guard);
    return TL_OK;
}

static tl_status commit(tl_context *ctx, tl_slot *slot, bool is_error, const char *text) {
    TL_REQUIRE_POINTER(ctx, text);
    TL_TRY(prepare_to_send(ctx, slot, TL_FORM_RESERVED));
    tl_queue_parts queue = tl_queue_parts_of(slot->guard.segment);
    TL_SET_OWNED(queue.records[slot->buffer].is_error, is_error);
    if (is_error) {
        tl_write_error_text(queue.error_texts[slot->buffer], text);
    }
    if (!tl_ring_commit(&queue, slot->guard.member_id, slot->buffer)) {
        return tl_fail_damaged_ring(ctx, slot->guard.segment);
    }
    disown(slot);
    return TL_OK;
}

tl_status tl_slot_commit(tl_context *ctx, tl_slot *slot) {
    return TL_CALL(ctx, "slot_commit", commit(ctx, slot, false, ""));
}

tl_status tl_slot_commit_error(tl_context *ctx, tl_slot *slot, const char *text) {
    return TL_CALL(ctx, "slot_commit_error", commit(ctx, slot, true, text));
}

static tl_status put_back(tl_context *ctx, tl_slot *slot) {
    TL_TRY(prepare_to_send(ctx, slot, TL_FORM_POPPED));
    tl_queue_parts queue = tl_queue_parts_of(slot->guard.segment);
    tl_queue_record *record = &queue.records[slot->buffer];
    TL_SET_OWNED(record->failures, atomic_load(&record->failures) - 1);
    disown(slot);
    tl_ring_return(&queue, slot->buffer);
    return TL_OK;
}

tl_status tl_slot_put_back(tl_context *ctx, tl_slot *slot) {
    return TL_CALL(ctx, "slot_put_back", put_back(ctx, slot));
}

void tl_slot_reject(tl_slot *slot) {
    if (slot != NULL) {
        slot->is_rejected = slot->form == TL_FORM_POPPED;
        tl_slot_destroy(slot);
    }
}

uint32_t tl_slot_attempts(const tl_slot *slot) {
    return slot != NULL ? slot->attempts : 0;
}
