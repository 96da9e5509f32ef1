/* All-reduce, broadcast and all-gather among the processes of one machine. */
#ifndef TENLANE_GROUP_H
#define TENLANE_GROUP_H

#include "reduce.h"
#include "shared.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * One rank of a named group of processes or threads. Every rank makes the same collective calls in
 * the same order, with the same dtypes and shapes. Strides and thread counts may differ. A handle
 * is in one call at a time, and in a forked child it gives `TL_ERR_FORKED`.
 *
 * A collective call's timeout and cancellation end its wait for the other ranks to make theirs.
 * After `TL_ERR_TIMEOUT` or `TL_ERR_CANCELLED` it has had no effect, and can be made again.
 *
 * If the ranks disagree, all fail with `TL_ERR_ARGUMENT`, `TL_ERR_DTYPE` or `TL_ERR_SHAPE`. A rank
 * whose own tensors, `op` or `root` are refused, or that lacks memory, still waits for the others,
 * who then fail with `TL_ERR_WORKER_FAILED`. Either way nothing is written, and the group goes on.
 * That wait too can time out or be cancelled, and the message then has both errors.
 *
 * The group breaks when a rank dies or destroys its handle. It also breaks when a rank stalls in
 * the middle of a call for a second, and another's timeout has passed or it is cancelled. Calls
 * then fail with `TL_ERR_PEER_DIED` and name the rank. A call that is cut short that way leaves
 * each element of a destination either as it was or with its final value. Either every surviving
 * rank's call succeeds, or none does.
 */
typedef struct tl_group tl_group;

/**
 * Creates a group of `size` ranks, at most `TL_MAX_PARTICIPANTS`, as its rank `rank`. With
 * `TL_SHARED_OR_OPEN` every rank can call this, in any order. Names and holders are as for
 * `tl_shared_create`, but a group cannot be persistent, and a broken one gives up its name. So a
 * job starts again by destroying its handles, and then creating and opening as it first did.
 */
tl_status tl_group_create(tl_context *ctx, const char *name, uint32_t rank, uint32_t size,
                          const tl_shared_options *options, tl_group **out);

/**
 * Opens a group as its rank `rank`, whose death the others notice from now on. Fails with
 * `TL_ERR_EXISTS` if another handle is that rank. A broken group that has had that rank counts as
 * absent, so a timeout waits for its successor.
 */
tl_status tl_group_open(tl_context *ctx, const char *name, uint32_t rank,
                        const tl_shared_options *options, tl_group **out);

/** Destroys the handle. Calls that it has finished still succeed on the other ranks. */
void tl_group_destroy(tl_group *group);

/** The handle's rank, from 0. */
uint32_t tl_group_rank(const tl_group *group);

/** The number of ranks. */
uint32_t tl_group_size(const tl_group *group);

/**
 * Replaces each of `count` tensors by its elementwise reduction over the ranks. `op` is
 * `TL_REDUCE_SUM` (not of bool), `TL_REDUCE_MEAN` (of floats), `TL_REDUCE_MIN` or `TL_REDUCE_MAX`.
 *
 * A sum is `(x0 + x1) + x2` and so on, in rank order, and a mean is that divided by the size. Every
 * rank gets the same bits. f16 and bf16 are summed in f32, integers wrap, and NaN propagates.
 */
tl_status tl_group_all_reduce(tl_context *ctx, tl_group *group, tl_reduce_op op,
                              tl_tensor *const *tensors, size_t count, int64_t timeout_ns);

/** Copies the `count` tensors of rank `root`, which may be read-only, to every other rank's. */
tl_status tl_group_broadcast(tl_context *ctx, tl_group *group, uint32_t root,
                             tl_tensor *const *tensors, size_t count, int64_t timeout_ns);

/**
 * Stacks every rank's `tensors[i]` along a new first axis, in rank order, as `results[i]`. Each of
 * the `count` results is a destination, or NULL to receive a new tensor.
 */
tl_status tl_group_all_gather(tl_context *ctx, tl_group *group, const tl_tensor *const *tensors,
                              size_t count, int64_t timeout_ns, tl_tensor **results);

/** Waits until every rank has called this. */
tl_status tl_group_barrier(tl_context *ctx, tl_group *group, int64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif
