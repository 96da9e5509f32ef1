/* A data loader, like PyTorch's `DataLoader`: any number of workers collate batches into
 * shared-memory slots, and the consumer receives them in order. */
#ifndef TENLANE_LOADER_H
#define TENLANE_LOADER_H

#include "shared.h"
#include "slot.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The consumer's side of a loader. One thread at a time may use it, and only in the process that
 * created it. The batches are bit-identical for any number of workers.
 */
typedef struct tl_loader tl_loader;

/** A worker's side of a loader. One thread at a time may use it. */
typedef struct tl_worker tl_worker;

/**
 * Writes sample `index` into the tensors of `sample`, which start as zeros.
 *
 * `ctx` is the worker's context. The callback may make any call on it. It is seeded from the
 * loader's seed, `epoch` and `index` alone. With a `tl_order_fn` the sample's place in the order
 * stands for `index`, so that repeats differ. `sample` is borrowed, and every tensor taken from it
 * must be destroyed before returning. Any status but `TL_OK` fails the batch, with `error->message`
 * as the cause, or the last error of `ctx` if that is left empty.
 */
typedef tl_status (*tl_sample_fn)(void *user, tl_context *ctx, uint64_t epoch, int64_t index,
                                  tl_slot *sample, tl_error *error);

/**
 * Gives the order of an epoch, for all ranks together. The consumer calls it when the epoch starts,
 * with `ctx` seeded from the loader's seed and `epoch` alone. It fails as a `tl_sample_fn` does.
 *
 * It sets `*indices` to a vector of an integer dtype and any length, in which a sample may repeat.
 * It may set `*batch_sizes` to such a vector too, which cuts the indices into batches of 1 to
 * `batch_size` samples. The ranks then share out whole batches, and the flags apply to those. The
 * loader destroys both tensors, even after a failure.
 */
typedef tl_status (*tl_order_fn)(void *user, tl_context *ctx, uint64_t epoch, tl_tensor **indices,
                                 tl_tensor **batch_sizes, tl_error *error);

/** The part of a stream that a `tl_open_fn` is to open, and what it returns. */
typedef struct tl_shard {
    /** The epoch to read. */
    uint64_t epoch;
    /** Which part it is, below `count`. */
    uint64_t index;
    /** The number of parts on all ranks together, among which each item must occur once. */
    uint64_t count;
    /** How many of its first items are not needed. The loader reads past them, with no `load`. */
    uint64_t unneeded;
    /** A function that can seek sets this to how many of those it has skipped itself. */
    uint64_t skipped;
    /** The function sets this to its state, which `next`, `load` and `close` get as `user`. */
    void *reader;
} tl_shard;

/**
 * Opens a shard, which must have the same items each time for the same epoch. `ctx` is seeded from
 * the loader's seed and the epoch, and so is the same for all shards.
 */
typedef tl_status (*tl_open_fn)(void *user, tl_context *ctx, tl_shard *shard, tl_error *error);

/** Moves to the shard's next item, or sets `*ended`. `ctx` is seeded for that item. */
typedef tl_status (*tl_next_fn)(void *reader, tl_context *ctx, bool *ended, tl_error *error);

/** The callbacks of a stream. A failure of `open` or `next` ends the shard for that epoch. */
typedef struct tl_stream {
    /** `sizeof(tl_stream)`. */
    size_t size;
    /** Opens a shard. */
    tl_open_fn open;
    /** Reads an item, and should leave the costly work to `load`. */
    tl_next_fn next;
    /** Writes the item that was read last. Item `i` of a shard is sample `i * count + index`. */
    tl_sample_fn load;
    /** Frees a reader that was opened. It may be NULL. */
    tl_release_fn close;
    /** Passed to `open`. */
    void *user;
} tl_stream;

/** The maximum number of a stream's shards on each rank. */
#define TL_MAX_SHARDS 1024

/** Loader flag: visit the samples in an order that depends on the seed and the epoch. */
#define TL_LOADER_SHUFFLE 1
/**
 * Loader flag: leave out the last batch of an epoch, or of each shard of a stream, if it is not
 * full. Of batches that an order gives, leave out the last if there is not one for every rank.
 */
#define TL_LOADER_DROP_LAST 2
/** Loader flag: give every rank equally many samples, by repeating the first few of the epoch. */
#define TL_LOADER_PAD_SHARDS 4
/**
 * Loader flag: a sample's tensors are not zeroed first, and hold stale data from an earlier sample.
 * It saves time for a function that writes every element.
 */
#define TL_LOADER_NO_ZEROING 8
/** Loader flag: take the name in one step from any segment that has it, as `TL_SHARED_REPLACE`. */
#define TL_LOADER_REPLACE 16

/** Options for `tl_loader_create`. Zero is each field's default. */
typedef struct tl_loader_options {
    /** `sizeof(tl_loader_options)`. */
    size_t size;
    /** Seeds the shuffle and each sample's random numbers. All ranks use the same seed. */
    uint64_t seed;
    /** With no workers, loads samples inside `tl_loader_next`. With workers it must be NULL. */
    tl_sample_fn load;
    /** Passed to `load`. */
    void *user;
    /** The number of workers that the caller will start. More may join later. */
    uint32_t workers;
    /** A combination of the `TL_LOADER_` flags. */
    uint32_t flags;
    /** This loader takes positions `rank`, `rank + world_size` and so on of each epoch's order. */
    uint32_t rank;
    /** The number of loaders that share the dataset. The default is one. */
    uint32_t world_size;
    /** The maximum number of batches loaded ahead. The default is two for each worker. */
    uint32_t prefetch;
    /** The maximum number of batches that the consumer holds at once. The default is two. */
    uint32_t held;
    /** How many workers may die loading one sample before its batch fails. The default is three. */
    uint32_t attempts;
    /** Must be zero. */
    uint32_t reserved;
    /** For each field, what fills out its short samples if it is padded. The default is zeros. */
    const double *pad_values;
    /** Gives each epoch's order. The default is every sample once. */
    tl_order_fn order;
    /** Passed to `order`. */
    void *order_user;
    /** Takes the place of `load` for a stream with no workers. The struct is copied. */
    const tl_stream *stream;
} tl_loader_options;

/**
 * Creates a loader over samples 0 to `samples - 1`. `fields` describe one sample, and a batch's
 * tensors have an extra leading batch axis. It starts no worker: each opens the loader by `name`.
 * `options` must set either `workers` or `load`. With no workers the name is unlinked at once, so
 * nothing is left behind however the process ends.
 */
tl_status tl_loader_create(tl_context *ctx, const char *name, const tl_field *fields,
                           size_t field_count, int64_t samples, uint32_t batch_size,
                           const tl_loader_options *options, tl_loader **out);

/**
 * Creates a loader over a stream of unknown length, which this rank reads as `shards` parts at
 * once. Batch `k` is the `k / shards`-th of shard `k % shards`, and is passed over if that shard
 * has ended, so the batches do not depend on the workers. Each shard stays with one worker while
 * that runs. It cannot shuffle, pad shards or take an order. The rest is as `tl_loader_create`.
 */
tl_status tl_loader_create_stream(tl_context *ctx, const char *name, const tl_field *fields,
                                  size_t field_count, uint32_t shards, uint32_t batch_size,
                                  const tl_loader_options *options, tl_loader **out);

/**
 * Destroys the handle, which makes each `tl_worker_run` return and removes the name. Its batches
 * stay valid. A worker that starts too late gets `TL_ERR_NOT_FOUND` from `tl_worker_open`.
 */
void tl_loader_destroy(tl_loader *loader);

/** The number of batches in the epoch, or -1 for a stream and for an order not yet given. */
int64_t tl_loader_batch_count(const tl_loader *loader);

/**
 * Starts an epoch. Call it before `tl_loader_next`. The rest of the previous epoch is dropped,
 * unless it fails. A `tl_order_fn` that fails gives `TL_ERR_WORKER_FAILED`.
 */
tl_status tl_loader_start_epoch(tl_context *ctx, tl_loader *loader, uint64_t epoch);

/**
 * Starts an epoch at batch `batch`, and loads none before it. Its batches and their random numbers
 * are those of an unbroken epoch. Past the number of batches, it fails with `TL_ERR_INDEX`.
 */
tl_status tl_loader_start_epoch_at(tl_context *ctx, tl_loader *loader, uint64_t epoch,
                                   uint64_t batch);

/**
 * The batch that a loader gives next, and the settings that decide what is in it. It holds no
 * pointer, so it can be stored. The numbers of workers and slots are not among the settings.
 */
typedef struct tl_loader_position {
    /** `sizeof(tl_loader_position)`. */
    size_t size;
    /** The epoch that was last started, or 0 before any. */
    uint64_t epoch;
    /** The number of the next batch in it, from 0. A stream's end is a number past any batch. */
    uint64_t batch;
    /** The loader's seed. */
    uint64_t seed;
    /** The number of samples in the dataset, or 0 for a stream. */
    uint64_t samples;
    /** The loader's batch size. */
    uint64_t batch_size;
    /** The number of ranks. */
    uint64_t world_size;
    /** The loader's flags that affect its batches. */
    uint64_t flags;
    /** A hash of the order that the user supplied for the epoch, or 0. */
    uint64_t order;
    /** A stream's number of shards on each rank, or 0. */
    uint64_t shards;
    /** A stream's rank. Otherwise it is 0, since one rank's position then serves all. */
    uint64_t rank;
} tl_loader_position;

/** Fills in `position`, whose `size` must be set. A batch that was loaded ahead does not count. */
tl_status tl_loader_tell(tl_context *ctx, tl_loader *loader, tl_loader_position *position);

/**
 * Starts the epoch of `position` at its batch. If one of its settings or its order is not this
 * loader's, it fails with `TL_ERR_ARGUMENT`, and the loader stays where it was.
 */
tl_status tl_loader_seek(tl_context *ctx, tl_loader *loader, const tl_loader_position *position);

/**
 * Waits for the epoch's next batch, or fails with `TL_ERR_CLOSED` after the last.
 *
 * `TL_ERR_WORKER_FAILED` names a sample that gave an error or kept killing its workers. Its batch
 * is skipped, and the next call continues with the following batch. After `TL_ERR_TIMEOUT`,
 * `TL_ERR_CANCELLED`, `TL_ERR_PEER_DIED` (every worker is gone), `TL_ERR_LIMIT` (the caller holds
 * too many batches) or `TL_ERR_NO_SPACE` (for a padded or packed batch) no batch is lost, and the
 * call can be retried. A killed worker's batch is reassigned to another worker, with no error.
 */
tl_status tl_loader_next(tl_context *ctx, tl_loader *loader, int64_t timeout_ns, tl_slot **out);

/**
 * Opens a loader as one of its workers. Do this before slow work such as reading a dataset: the
 * consumer waits for a worker that has joined, and detects its death.
 */
tl_status tl_worker_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_worker **out);

/** Destroys the handle, and leaves the loader. */
void tl_worker_destroy(tl_worker *worker);

/**
 * Loads batches, epoch after epoch, and returns `TL_OK` once the loader is destroyed. Fails with
 * `TL_ERR_PEER_DIED` if the consumer dies, and with `TL_ERR_TIMEOUT` after being idle for
 * `timeout_ns`. After `TL_ERR_CANCELLED` another worker loads the batch that it was in. The
 * generator of `ctx` is restored on return.
 */
tl_status tl_worker_run(tl_context *ctx, tl_worker *worker, tl_sample_fn load, void *user,
                        int64_t timeout_ns);

/** The same for a stream. It closes its shards on return, and other workers take them over. */
tl_status tl_worker_run_stream(tl_context *ctx, tl_worker *worker, const tl_stream *stream,
                               int64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif
