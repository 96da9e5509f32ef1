/* An epoch's batches as the consumer knows them: those of the sampler, or of an order that the user
 * supplied. Only the consumer has such an order, and it lists a batch's samples with its request.
 */
#ifndef TL_SHM_LOADER_ORDER_H
#define TL_SHM_LOADER_ORDER_H

#include "shm/loader/sampling.h"
#include "tenlane/loader.h"

typedef struct tl_epoch_order {
    tl_sampler sampler; /* picks from the batches if there are `ends`, or else from the indices */
    tl_tensor *indices; /* NULL unless the user supplied it */
    tl_tensor *ends;    /* of each batch among the indices, or NULL */
    uint64_t hash;      /* zero unless the user supplied it */
} tl_epoch_order;

/* The order of an epoch, for a loader with this sampler and these options. Call it outside any
 * TL_CALL. `*order` can be freed even after a failure. */
tl_status tl_order_new(tl_context *ctx, const char *operation, const tl_sampler *sampler,
                       const tl_loader_options *options, uint64_t epoch, tl_epoch_order *order);
void tl_order_free(tl_epoch_order *order);

/* The samples of one batch. For a stream they are the most that it can have. */
typedef struct tl_batch_rows {
    const tl_epoch_order *order;
    uint64_t epoch, batch;
    uint64_t first; /* the place of its first sample, if the order has `ends` */
    size_t count;
} tl_batch_rows;

tl_batch_rows tl_rows_of_batch(const tl_epoch_order *order, uint64_t epoch, uint64_t batch);
tl_batch_row tl_row_at(const tl_batch_rows *rows, size_t row);

#endif
