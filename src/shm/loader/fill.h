/* Loading the samples of a batch that a worker has claimed. */
#ifndef TL_SHM_LOADER_FILL_H
#define TL_SHM_LOADER_FILL_H

#include "shm/channel/slot.h"
#include "shm/loader/extras.h"
#include "shm/loader/readers.h"

/* What samples come from: `load`, or a stream's readers. */
typedef struct tl_sample_source {
    tl_sample_fn load;
    void *user;
    tl_readers *readers;
    size_t seat; /* see seats.h */
} tl_sample_source;

typedef struct tl_fill_job {
    tl_segment *segment;
    const tl_sampler *sampler;
    const tl_loader_extras *extras;
    tl_sample_source *source;
    tl_slot *sample;
    tl_batch_record *record;
    bool is_cancellable, was_cancelled;
    bool is_adopted; /* see seats.h */
} tl_fill_job;

/* TL_OK, TL_ERR_CLOSED or TL_ERR_PEER_DIED, with no message. */
tl_status tl_consumer_status(const tl_segment *segment, bool check_liveness);

/* Loads the batch, and returns the slot's next state: free if it gives the batch back. The record's
 * `sample` stays set if that sample fails or kills this process. Call it outside any TL_CALL. */
uint32_t tl_fill_batch(tl_context *ctx, tl_fill_job *job);

#endif
