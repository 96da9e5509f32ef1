/* Asking the user for an epoch's order, checking it, and finding a batch's samples in it. */
#include "shm/loader/order.h"

#include "shm/loader/callback.h"
#include "tensor/result.h"

static tl_status copy_vector(tl_context *ctx, const char *name, const tl_tensor *given,
                             tl_tensor **copy) {
    TL_TRY(tl_check_input(ctx, name, given, TL_INTEGERS));
    TL_TRY(tl_check_rank(ctx, name, given, 1, 1));
    return tl_duplicate(ctx, given, TL_I64, TL_LAYOUT_ROW_MAJOR, copy);
}

static int64_t *numbers_of(const tl_tensor *vector) {
    return (int64_t *)vector->data;
}

static uint64_t hash_of(uint64_t hash, const tl_tensor *vector) {
    int64_t count = vector != NULL ? vector->shape[0] : 0;
    for (int64_t at = 0; at < count; at++) {
        hash = tl_split_mix(hash + (uint64_t)numbers_of(vector)[at] + 1);
    }
    return tl_split_mix(hash + (uint64_t)count);
}

static tl_status check_indices(tl_context *ctx, const tl_tensor *indices, uint64_t samples) {
    for (int64_t place = 0; place < indices->shape[0]; place++) {
        int64_t index = numbers_of(indices)[place];
        TL_REQUIRE(ctx, (uint64_t)index < samples, TL_ERR_INDEX,
                   "the order has index %" PRId64 " at place %" PRId64
                   ", which is out of range for %" PRIu64 " samples",
                   index, place, samples);
    }
    return TL_OK;
}

/* Replaces each batch's size by its end. */
static tl_status sum_sizes(tl_context *ctx, const tl_epoch_order *order, uint64_t batch_size) {
    int64_t *sizes = numbers_of(order->ends), count = order->indices->shape[0], end = 0;
    for (int64_t batch = 0; batch < order->ends->shape[0]; batch++) {
        TL_REQUIRE(ctx, sizes[batch] >= 1 && (uint64_t)sizes[batch] <= batch_size, TL_ERR_ARGUMENT,
                   "batch %" PRId64 " of the order has %" PRId64
                   " samples, and must have from 1 to the batch size of %" PRIu64,
                   batch, sizes[batch], batch_size);
        end += sizes[batch];
        TL_REQUIRE(ctx, end <= count, TL_ERR_SHAPE,
                   "the order's batch sizes add up to more than its %" PRId64 " indices", count);
        sizes[batch] = end;
    }
    TL_REQUIRE(ctx, end == count, TL_ERR_SHAPE,
               "the order's batch sizes add up to %" PRId64 ", and it has %" PRId64 " indices", end,
               count);
    return TL_OK;
}

/* The sampler treats each of the user's batches as one sample. */
static tl_status pick_from_batches(tl_context *ctx, tl_sampling settings, tl_epoch_order *order) {
    settings.samples = (uint64_t)order->ends->shape[0];
    TL_TRY(tl_sampler_init(ctx, &order->sampler, settings, 1));
    if ((settings.flags & TL_LOADER_DROP_LAST) && !(settings.flags & TL_LOADER_PAD_SHARDS)) {
        order->sampler.batch_count = settings.samples / settings.world_size;
        order->sampler.most_batches = order->sampler.batch_count;
    }
    return TL_OK;
}

static tl_status adopt(tl_context *ctx, const tl_sampler *sampler, const tl_tensor *indices,
                       const tl_tensor *batch_sizes, tl_epoch_order *order) {
    tl_sampling settings = sampler->settings;
    TL_TRY(copy_vector(ctx, "the order's indices", indices, &order->indices));
    TL_TRY(check_indices(ctx, order->indices, settings.samples));
    if (batch_sizes != NULL) {
        TL_TRY(copy_vector(ctx, "the order's batch sizes", batch_sizes, &order->ends));
        TL_TRY(sum_sizes(ctx, order, sampler->batch_size));
        TL_TRY(pick_from_batches(ctx, settings, order));
    } else {
        settings.samples = (uint64_t)order->indices->shape[0];
        TL_TRY(tl_sampler_init(ctx, &order->sampler, settings, (uint32_t)sampler->batch_size));
    }
    order->hash = hash_of(hash_of(0, order->indices), order->ends) | 1;
    return TL_OK;
}

tl_status tl_order_new(tl_context *ctx, const char *operation, const tl_sampler *sampler,
                       const tl_loader_options *options, uint64_t epoch, tl_epoch_order *order) {
    *order = (tl_epoch_order){.sampler = *sampler};
    if (options->order == NULL) {
        return TL_OK;
    }
    tl_tensor *indices = NULL, *sizes = NULL;
    tl_error error = {0};
    tl_generator generator = ctx->generator;
    const char *cause = tl_before_callback(ctx, sampler, epoch, TL_STREAM_OF_EPOCH, &error);
    if (cause == NULL) {
        tl_status given = options->order(options->order_user, ctx, epoch, &indices, &sizes, &error);
        cause = tl_after_callback(ctx, given, &error);
        ctx->generator = generator;
    }
    tl_status status =
        TL_CALL(ctx, operation,
                cause == NULL ? adopt(ctx, sampler, indices, sizes, order)
                              : tl_fail(ctx, TL_ERR_WORKER_FAILED,
                                        "the order of epoch %" PRIu64 " failed: %s", epoch, cause));
    tl_tensor_destroy(indices);
    tl_tensor_destroy(sizes);
    return status;
}

void tl_order_free(tl_epoch_order *order) {
    tl_tensor_destroy(order->indices);
    tl_tensor_destroy(order->ends);
}

tl_batch_rows tl_rows_of_batch(const tl_epoch_order *order, uint64_t epoch, uint64_t batch) {
    const tl_sampler *sampler = &order->sampler;
    tl_batch_rows rows = {.order = order, .epoch = epoch, .batch = batch};
    if (order->ends != NULL) {
        int64_t chosen = tl_sample_index(sampler, epoch, batch, 0);
        rows.first = chosen > 0 ? (uint64_t)numbers_of(order->ends)[chosen - 1] : 0;
        rows.count = (size_t)numbers_of(order->ends)[chosen] - rows.first;
    } else {
        rows.count = tl_batch_size(sampler, batch);
    }
    return rows;
}

tl_batch_row tl_row_at(const tl_batch_rows *rows, size_t row) {
    const tl_epoch_order *order = rows->order;
    uint64_t place = order->ends != NULL ? rows->first + row
                                         : (uint64_t)tl_sample_index(&order->sampler, rows->epoch,
                                                                     rows->batch, row);
    return (tl_batch_row){
        order->indices != NULL ? (uint64_t)numbers_of(order->indices)[place] : place, place};
}
