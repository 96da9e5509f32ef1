/* Which samples are in each batch of a loader. Every process computes this independently, in
 * constant memory, from the settings and the epoch. */
#ifndef TL_SHM_LOADER_SAMPLING_H
#define TL_SHM_LOADER_SAMPLING_H

#include "core/context.h"
#include "shm/control/loader.h"

typedef struct tl_sampler {
    tl_sampling settings;
    uint64_t batch_size;
    uint64_t shard_size, batch_count; /* of this rank, in each epoch; a stream's limit */
    uint64_t most_batches;            /* of any rank */
} tl_sampler;

/* Also validates the settings. */
tl_status tl_sampler_init(tl_context *ctx, tl_sampler *sampler, tl_sampling settings,
                          uint32_t batch_size);

/* `batch` must be below `batch_count`, and `row` below that batch's size. A stream's batch may turn
 * out smaller. */
size_t tl_batch_size(const tl_sampler *sampler, uint64_t batch);
int64_t tl_sample_index(const tl_sampler *sampler, uint64_t epoch, uint64_t batch, size_t row);

/* A stream's number of shards on all ranks, and which of those a batch is from. */
uint64_t tl_shard_count(const tl_sampler *sampler);
uint64_t tl_shard_of_batch(const tl_sampler *sampler, uint64_t batch);

/* The RNG seed for an epoch's callbacks. A sample's stream is its index, or its place in an order.
 * Reading it from a shard adds TL_STREAM_OF_READING. The order and opening use the last stream. */
uint64_t tl_epoch_seed(const tl_sampler *sampler, uint64_t epoch);
#define TL_STREAM_OF_READING (UINT64_C(1) << 62)
#define TL_STREAM_OF_EPOCH UINT64_MAX

/* SplitMix64's output function. */
uint64_t tl_split_mix(uint64_t x);

#endif
