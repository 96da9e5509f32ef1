/* A queue's slot while a producer or a consumer has it. */
#ifndef TL_SHM_CHANNEL_MESSAGE_H
#define TL_SHM_CHANNEL_MESSAGE_H

#include "shm/channel/slot.h"

/* Call one of these once `slot->buffer` has been claimed. From then on, destroying the slot and its
 * tensors lets the buffer go. */
void tl_begin_writing(tl_slot *slot);

/* Fails with TL_ERR_WORKER_FAILED if the message is an error, or cannot be delivered again. */
tl_status tl_begin_reading(tl_context *ctx, tl_slot *slot);

#endif
