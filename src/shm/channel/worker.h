/* Loading batches, for a loader's workers and for a consumer that has none. */
#ifndef TL_SHM_CHANNEL_WORKER_H
#define TL_SHM_CHANNEL_WORKER_H

#include "shm/channel/sampling.h"
#include "shm/segment/segment.h"
#include "tenlane/loader.h"

struct tl_worker {
    tl_segment *segment;
    tl_sampler sampler;
    /* The last batch's slot, or NULL. It is used again, so that a lack of memory cannot end a run.
     */
    _Atomic(tl_slot *) spare;
};

/* Waits for a wanted batch and loads it, or gives TL_ERR_CLOSED. A sample's failure goes to the
 * consumer, and is TL_OK here. It is called outside the context, which `load` needs. */
tl_status tl_load_batch(tl_context *ctx, const char *operation, tl_worker *worker,
                        tl_sample_fn load, void *user, int64_t timeout_ns);

#endif
