/* Restoring a migrated queue. */
#include "shm/control/queue.h"
#include "shm/control/restore.h"

#include <string.h>

static void restore_role(tl_member_table *table, const tl_restored_role *role) {
    atomic_store(&table->joined, role->joined);
    atomic_store(&table->entries[0], role->has_died ? tl_word_of(TL_DEAD_MEMBER, 0) : 0);
}

void tl_queue_restore(void *block, const tl_restored_queue *state) {
    tl_queue_control *control = block;
    char *texts = (char *)(control->slots + state->slots);
    for (uint32_t sequence = 0; sequence < state->message_count; sequence++) {
        tl_restored_message message = state->messages[sequence];
        bool failed = message.error_text != NULL;
        if (failed) {
            memcpy(texts + (size_t)message.slot * TL_ERROR_TEXT_BYTES, message.error_text,
                   TL_ERROR_TEXT_LENGTH);
        }
        atomic_store(&control->slots[message.slot],
                     tl_word_of(sequence, failed ? TL_SLOT_FAILED : TL_SLOT_READY));
    }
    atomic_store(&control->next_sequence, state->message_count);
    atomic_store(&control->closed, state->closed);
    atomic_store(&control->expected_producers, state->producers.expected);
    atomic_store(&control->expected_consumers, state->consumers.expected);
    atomic_store(&control->abandoned, state->abandoned);
    atomic_store(&control->lost, state->lost);
    restore_role(&control->producers, &state->producers);
    restore_role(&control->consumers, &state->consumers);
}
