/* Recovering a queue's slots from dead processes, and telling whether a message can still come. */
#ifndef TL_SHM_CHANNEL_RECOVERY_H
#define TL_SHM_CHANNEL_RECOVERY_H

#include "shm/channel/ring.h"

/* How much a sweep looks at. */
typedef enum {
    TL_SWEEP_IF_DUE,   /* every slot in use, unless some member has done so lately */
    TL_SWEEP_AT_LEAST, /* the same, but otherwise a fixed number of them */
    TL_SWEEP_ALL,
} tl_sweep_extent;

/* Frees the slots of dead producers, returns the messages of dead consumers, and updates
 * `dead_openers`. `member` is the caller's id. */
void tl_queue_sweep(const tl_segment *segment, uint64_t member, tl_sweep_extent extent);

/* Frees the slots whose owners died just after claiming them or just before freeing them, which a
 * sweep does not see. It is cheap when no slot is free. */
void tl_queue_sweep_unused(const tl_segment *segment, uint64_t member);

/* For a handle that has just joined. Joining probes only a few members, so this probes them all,
 * unless they are many and another has joined in the last 100 ms. */
void tl_forget_replaced(const tl_segment *segment, tl_member_table *table, size_t table_index);

/* Records that this thread has popped the slot through this handle. */
void tl_note_consumer(const tl_segment *segment, tl_queue_record *record);

/* For a consumer that has found no message, when no slot can be reserved any more: whether it must
 * wait, because a message is being written or may be returned. */
bool tl_is_more_coming(const tl_segment *segment, uint64_t member);

#endif
