/* Which samples are in each batch of a loader. Every process computes this independently, in
 * constant memory, from the settings and the epoch. */
#ifndef TL_SHM_CHANNEL_SAMPLING_H
#define TL_SHM_CHANNEL_SAMPLING_H

#include "core/context.h"
#include "shm/control/loader.h"

typedef struct tl_sampler {
    tl_sampling settings;
    uint64_t batch_size;
    uint64_t shard_size, batch_count; /* of this rank, in each epoch */
} tl_sampler;

/* Also validates the settings. */
tl_status tl_sampler_init(tl_context *ctx, tl_sampler *sampler, tl_sampling settings,
                          uint32_t batch_size);

/* The `batch_count` of rank 0, which no other rank's exceeds. */
uint64_t tl_most_batches(const tl_sampler *sampler);

/* `batch` must be below `batch_count`, and `row` below that batch's size. */
size_t tl_batch_size(const tl_sampler *sampler, uint64_t batch);
int64_t tl_sample_index(const tl_sampler *sampler, uint64_t epoch, uint64_t batch, size_t row);

/* The RNG seed for an epoch's samples. Each sample uses its index as the stream. */
uint64_t tl_epoch_seed(const tl_sampler *sampler, uint64_t epoch);

#endif
