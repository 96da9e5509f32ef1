/* Shuffling, sharding and batching indices. Results depend on these exact formulas, so they are
 * part of the segment format. */
#include "shm/loader/sampling.h"

#include "core/options.h"
#include "shm/segment/layout.h"
#include "tenlane/loader.h"

#define SAMPLE_LIMIT (UINT64_C(1) << 48)
#define GOLDEN_GAMMA UINT64_C(0x9e3779b97f4a7c15)

enum { ROUNDS = 8, MIN_HALF_BITS = 4 };

static uint64_t samples_of_rank(const tl_sampling *settings, uint32_t rank) {
    uint64_t first = settings->flags & TL_LOADER_PAD_SHARDS ? 0 : rank;
    return (settings->samples + settings->world_size - 1 - first) / settings->world_size;
}

static uint64_t batches_of_rank(const tl_sampler *sampler, uint32_t rank) {
    uint64_t rounding = sampler->settings.flags & TL_LOADER_DROP_LAST ? 0 : sampler->batch_size - 1;
    return (samples_of_rank(&sampler->settings, rank) + rounding) / sampler->batch_size;
}

/* A stream's batches stop where its indices would reach TL_STREAM_OF_READING. */
static tl_status limit_stream(tl_context *ctx, tl_sampler *sampler) {
    const tl_sampling *settings = &sampler->settings;
    TL_REQUIRE(ctx, (settings->flags & ~(uint32_t)TL_LOADER_DROP_LAST) == 0, TL_ERR_ARGUMENT,
               "a stream's length is unknown, so it cannot be shuffled or its shards padded");
    TL_REQUIRE(ctx, !settings->is_ordered, TL_ERR_ARGUMENT, "a stream cannot be given an order");
    TL_TRY(TL_CHECK_COUNT(ctx, "shards", settings->shards, TL_MAX_SHARDS));
    uint64_t round = tl_size_product(tl_shard_count(sampler), sampler->batch_size);
    TL_REQUIRE(ctx, round < SAMPLE_LIMIT, TL_ERR_LIMIT,
               "shards x world_size x batch_size must be below 2^48");
    sampler->batch_count = TL_STREAM_OF_READING / round * settings->shards;
    sampler->most_batches = sampler->batch_count;
    return TL_OK;
}

tl_status tl_sampler_init(tl_context *ctx, tl_sampler *sampler, tl_sampling settings,
                          uint32_t batch_size) {
    TL_TRY(tl_check_flags(ctx, settings.flags,
                          TL_LOADER_SHUFFLE | TL_LOADER_DROP_LAST | TL_LOADER_PAD_SHARDS));
    TL_REQUIRE(ctx, batch_size != 0, TL_ERR_ARGUMENT, "batch_size must be at least 1");
    TL_REQUIRE(ctx, settings.samples < SAMPLE_LIMIT, TL_ERR_LIMIT,
               "samples is %" PRIu64 ", and must be below 2^48", settings.samples);
    TL_REQUIRE(ctx, settings.rank < settings.world_size, TL_ERR_ARGUMENT,
               "rank %" PRIu32 " is not below the world size of %" PRIu32, settings.rank,
               settings.world_size);
    *sampler = (tl_sampler){.settings = settings, .batch_size = batch_size};
    sampler->shard_size = samples_of_rank(&settings, settings.rank);
    sampler->batch_count = batches_of_rank(sampler, settings.rank);
    sampler->most_batches = batches_of_rank(sampler, 0);
    return settings.shards != 0 ? limit_stream(ctx, sampler) : TL_OK;
}

uint64_t tl_shard_count(const tl_sampler *sampler) {
    return (uint64_t)sampler->settings.shards * sampler->settings.world_size;
}

uint64_t tl_shard_of_batch(const tl_sampler *sampler, uint64_t batch) {
    const tl_sampling *settings = &sampler->settings;
    return batch % settings->shards * settings->world_size + settings->rank;
}

size_t tl_batch_size(const tl_sampler *sampler, uint64_t batch) {
    if (sampler->settings.shards != 0) {
        return sampler->batch_size;
    }
    return tl_min_size(sampler->shard_size - batch * sampler->batch_size, sampler->batch_size);
}

uint64_t tl_split_mix(uint64_t x) {
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

uint64_t tl_epoch_seed(const tl_sampler *sampler, uint64_t epoch) {
    return tl_split_mix(tl_split_mix(sampler->settings.seed + GOLDEN_GAMMA) + epoch);
}

/* A Feistel network permutes the numbers of `2 * half` bits, and cycle walking (repeating it until
 * the value is below `count`) restricts that to the range. Very narrow networks are biased, hence
 * MIN_HALF_BITS. */
static uint64_t permuted(uint64_t position, uint64_t count, uint64_t key) {
    unsigned half = MIN_HALF_BITS;
    while (count > UINT64_C(1) << 2 * half) {
        half++;
    }
    uint64_t mask = (UINT64_C(1) << half) - 1;
    do {
        for (uint64_t round = 1; round <= ROUNDS; round++) {
            uint64_t left = position >> half, right = position & mask;
            position =
                right << half | ((left ^ tl_split_mix(key + round * GOLDEN_GAMMA + right)) & mask);
        }
    } while (position >= count);
    return position;
}

int64_t tl_sample_index(const tl_sampler *sampler, uint64_t epoch, uint64_t batch, size_t row) {
    const tl_sampling *settings = &sampler->settings;
    if (settings->shards != 0) {
        uint64_t item = batch / settings->shards * sampler->batch_size + row;
        return (int64_t)(item * tl_shard_count(sampler) + tl_shard_of_batch(sampler, batch));
    }
    uint64_t position = (batch * sampler->batch_size + row) * settings->world_size + settings->rank;
    position %= settings->samples; /* only padding goes past the end */
    if (settings->flags & TL_LOADER_SHUFFLE) {
        position = permuted(position, settings->samples, tl_epoch_seed(sampler, epoch));
    }
    return (int64_t)position;
}
