/* Loading batches, for a loader's workers and for a consumer that has none. */
#ifndef TL_SHM_LOADER_WORKER_H
#define TL_SHM_LOADER_WORKER_H

#include "shm/loader/fill.h"

struct tl_worker {
    tl_segment *segment;
    tl_sampler sampler;
    tl_loader_extras extras;
    /* The previous batch's slot handle, or NULL. It is reused, so that a running worker needs no
     * allocation. */
    _Atomic(tl_slot *) spare;
};

/* Waits for a requested batch and loads it, or returns TL_ERR_CLOSED. A sample's failure is
 * reported to the consumer, and returns TL_OK here. Call it outside any TL_CALL, because callbacks
 * make calls on the context. */
tl_status tl_load_batch(tl_context *ctx, const char *operation, tl_worker *worker,
                        tl_sample_source *source, int64_t timeout_ns);

#endif
