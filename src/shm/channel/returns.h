/* Finding the oldest of a queue's returned messages, in a time that hardly depends on their number.
 *
 * The bitmap of returned slots is summarised by a tournament tree of three levels. Each node counts
 * the returns under it, and caches the oldest message there with the count at which that was found.
 * While the count stays the same, messages can only leave, so the cache is right if its message is
 * still there. A cache is never needed, so no one's death or delay can harm the tree. */
#ifndef TL_SHM_CHANNEL_RETURNS_H
#define TL_SHM_CHANNEL_RETURNS_H

#include "shm/control/queue.h"

/* A waiting message. */
typedef struct tl_candidate {
    size_t slot;
    uint64_t state; /* zero if there is none */
} tl_candidate;

/* The slot's owner calls this just before it makes the slot's state TL_RECORD_RETURNED. */
void tl_note_return(const tl_queue_parts *queue, size_t slot);

/* It may miss a message that is returned meanwhile. */
tl_candidate tl_oldest_returned(const tl_queue_parts *queue);

#endif
