/* Which samples each batch of a loader has. Every process works that out alone, in constant memory,
 * from the settings and the epoch. */
#ifndef TL_SHM_CHANNEL_SAMPLING_H
#define TL_SHM_CHANNEL_SAMPLING_H

#include "core/context.h"
#include "shm/segment/format.h"

typedef struct tl_sampler {
    tl_sampling settings;
    uint64_t batch_size;
    uint64_t shard_size, batch_count; /* of this rank, in each epoch */
} tl_sampler;

/* Checks the settings. */
tl_status tl_sampler_init(tl_context *ctx, tl_sampler *sampler, tl_sampling settings,
                          uint32_t batch_size);

/* `batch` is below the count, and `row` below its size. */
size_t tl_batch_size(const tl_sampler *sampler, uint64_t batch);
int64_t tl_sample_index(const tl_sampler *sampler, uint64_t epoch, uint64_t batch, size_t row);

/* The seed of an epoch's samples. A sample's index is its stream. */
uint64_t tl_epoch_seed(const tl_sampler *sampler, uint64_t epoch);

#endif
