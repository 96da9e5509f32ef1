/* Sparse gradients. That of a table is a list of row `indices`, and one of `rows` for each: every
 * other row's gradient is zero. Nothing here costs time or memory for those other rows. */
#ifndef TENLANE_SPARSE_H
#define TENLANE_SPARSE_H

#include "tape.h"
#include "update.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `F.embedding` with `sparse=True`: the result of `tl_embedding`. If `table` is a handle from
 * `tl_tape_watch`, its gradient stays sparse. The row `padding_index` gets no gradient, and -1
 * means that there is no such row.
 */
tl_status tl_sparse_embedding(tl_context *ctx, const tl_tensor *table, const tl_tensor *indices,
                              int64_t padding_index, tl_tensor **result);

/**
 * As `tl_tape_gradients`, but the gradient of a tensor that only `tl_sparse_embedding` has used is
 * not made dense. `out[i]` is then its rows and `indices[i]` their indices, as `tl_coalesce` gives
 * them for all the lookups in order. For any other gradient `indices[i]` is NULL. Both arrays have
 * room for `count` handles, and all are NULL on failure.
 *
 * The rows are a gradient that `tl_clip_gradient_norm` can take beside the dense ones.
 */
tl_status tl_tape_sparse_gradients(tl_context *ctx, tl_tape *tape, const tl_tensor *const *tensors,
                                   size_t count, tl_tensor **indices, tl_tensor **out);

/**
 * `torch.Tensor.coalesce`. `indices` is a list of integers, none negative, and the floats `rows`
 * have one slice along axis 0 for each. `distinct` gets each index once, in ascending order and as
 * i64, and `sums` gets the sum of its rows, added in their order.
 */
tl_status tl_coalesce(tl_context *ctx, const tl_tensor *indices, const tl_tensor *rows,
                      tl_tensor **distinct, tl_tensor **sums);

/**
 * One step of `torch.optim.SGD` for a sparse gradient, which it coalesces first. It reads and
 * writes only the rows of `parameter` that `indices` names, and checks them all before it writes.
 * There is no momentum or weight decay, because those change every row.
 */
tl_status tl_sparse_sgd_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *indices,
                             const tl_tensor *rows, double learning_rate);

/**
 * One step of `torch.optim.SparseAdam`: as `tl_sparse_sgd_step`, with the state of `tl_adam_step`.
 * The moments of other rows do not decay. `eps` is added before the bias correction, where Adam
 * adds it after. A weight decay is an error.
 */
tl_status tl_sparse_adam_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *indices,
                              const tl_tensor *rows, tl_tensor *first_moment,
                              tl_tensor *second_moment, tl_tensor *step, double learning_rate,
                              const tl_adam_options *options);

#ifdef __cplusplus
}
#endif

#endif
