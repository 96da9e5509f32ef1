/* Restoring a migrated queue. */
#include "shm/control/queue.h"
#include "shm/control/restore.h"

#include <string.h>

static void restore_role(tl_member_table *table, const tl_restored_role *role) {
    atomic_store(&table->joined, role->joined);
    atomic_store(&table->entries[0], role->has_died ? tl_word_of(TL_DEAD_MEMBER, 0) : 0);
}

static void restore_message(const tl_queue_parts *queue, uint64_t sequence,
                            tl_restored_message message) {
    tl_queue_record *record = &queue->records[message.slot];
    if (message.error_text != NULL) {
        memcpy(queue->error_texts[message.slot], message.error_text, TL_ERROR_TEXT_LENGTH);
        atomic_store(&record->is_error, true);
    }
    atomic_store(&record->sequence, sequence);
    atomic_store(&record->state, tl_word_of(sequence, TL_RECORD_READY));
    atomic_store(tl_cell_of(queue, sequence), tl_word_of(sequence, message.slot));
    tl_set_bit(queue->used->words, message.slot);
}

void tl_queue_restore(void *block, const tl_restored_queue *state) {
    tl_queue_parts queue = tl_queue_parts_at(block, state->slots);
    tl_queue_control *control = queue.control;
    for (uint32_t index = 0; index < state->message_count; index++) {
        restore_message(&queue, index + 1, state->messages[index]);
    }
    atomic_store(&control->tail, state->message_count);
    atomic_store(&control->closed, state->closed);
    atomic_store(&control->expected_producers, state->producers.expected);
    atomic_store(&control->expected_consumers, state->consumers.expected);
    atomic_store(&control->abandoned, state->abandoned);
    atomic_store(&control->lost, state->lost);
    restore_role(&control->producers, &state->producers);
    restore_role(&control->consumers, &state->consumers);
}
