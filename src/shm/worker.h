/* Loading batches, for a loader's workers and for a consumer that has none. */
#ifndef TL_SHM_WORKER_H
#define TL_SHM_WORKER_H

#include "shm/sampling.h"
#include "shm/segment.h"
#include "tenlane/loader.h"

struct tl_worker {
    tl_segment *segment;
    tl_sampler sampler;
    tl_slot
        *spare; /* for each sample in turn, so that a lack of memory cannot end a run; or NULL */
};

/* Waits for a wanted batch and loads it, or gives TL_ERR_CLOSED. A sample's failure goes to the
 * consumer, and is TL_OK here. It is called outside the context, which `load` needs. */
tl_status tl_load_batch(tl_context *ctx, const char *operation, tl_worker *worker,
                        tl_sample_fn load, void *user, int64_t timeout_ns);

#endif
