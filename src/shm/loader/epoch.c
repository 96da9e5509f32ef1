/* Starting an epoch at any batch, and saving and restoring a loader's position. */
#include "shm/loader/loader.h"
#include "shm/loader/position.h"

/* With no position, `batch` must be one of this rank's. Another rank's position may be past its
 * last, which then is the end. */
static tl_status begin(tl_context *ctx, tl_loader *loader, tl_epoch_order order, uint64_t epoch,
                       uint64_t batch, const tl_loader_position *position) {
    uint64_t count = order.sampler.batch_count;
    TL_REQUIRE(ctx, position == NULL || batch == 0 || position->order == order.hash,
               TL_ERR_ARGUMENT, "the position is in another order than epoch %" PRIu64 " has now",
               epoch);
    TL_REQUIRE(ctx, batch <= (position != NULL ? order.sampler.most_batches : count), TL_ERR_INDEX,
               "batch %" PRIu64 " is past the end of epoch %" PRIu64 ", which has %" PRIu64, batch,
               epoch, count);
    loader->started = true;
    loader->is_short_of_space = false;
    loader->is_alone = false;
    loader->ahead = loader->options.prefetch;
    tl_schedule_start(&loader->schedule, order, epoch, tl_min_size(batch, count));
    tl_schedule_request(&loader->schedule, loader->ahead);
    return TL_OK;
}

static tl_status start(tl_context *ctx, const char *operation, tl_loader *loader, uint64_t epoch,
                       uint64_t batch, const tl_loader_position *position) {
    tl_epoch_order order;
    tl_status status =
        tl_order_new(ctx, operation, &loader->worker.sampler, &loader->options, epoch, &order);
    if (status == TL_OK) {
        status = TL_CALL(ctx, operation, begin(ctx, loader, order, epoch, batch, position));
    }
    if (status != TL_OK) {
        tl_order_free(&order);
    }
    return status;
}

static tl_status start_epoch(tl_context *ctx, const char *operation, tl_loader *loader,
                             uint64_t epoch, uint64_t batch) {
    TL_TRY(TL_CALL(ctx, operation, tl_loader_enter(ctx, loader)));
    return tl_loader_leave(loader, start(ctx, operation, loader, epoch, batch, NULL));
}

tl_status tl_loader_start_epoch(tl_context *ctx, tl_loader *loader, uint64_t epoch) {
    return start_epoch(ctx, "loader_start_epoch", loader, epoch, 0);
}

tl_status tl_loader_start_epoch_at(tl_context *ctx, tl_loader *loader, uint64_t epoch,
                                   uint64_t batch) {
    return start_epoch(ctx, "loader_start_epoch_at", loader, epoch, batch);
}

/* The shards of a stream end at different batches on each rank, so its position is one rank's. */
static tl_loader_position position_of(const tl_loader *loader) {
    const tl_sampler *sampler = &loader->worker.sampler;
    const tl_sampling *settings = &sampler->settings;
    /* Resuming at a stream's end then reads nothing. */
    bool is_at_end = settings->shards != 0 && tl_schedule_is_over(&loader->schedule);
    return (tl_loader_position){.epoch = loader->schedule.epoch,
                                .batch = is_at_end ? sampler->batch_count : loader->schedule.next,
                                .seed = settings->seed,
                                .samples = settings->samples,
                                .batch_size = sampler->batch_size,
                                .world_size = settings->world_size,
                                .flags = settings->flags,
                                .order = loader->schedule.order.hash,
                                .shards = settings->shards,
                                .rank = settings->shards != 0 ? settings->rank : 0};
}

static tl_status tell(tl_context *ctx, tl_loader *loader, tl_loader_position *position) {
    TL_TRY(tl_loader_enter(ctx, loader));
    return tl_loader_leave(loader, tl_write_position(ctx, position_of(loader), position));
}

tl_status tl_loader_tell(tl_context *ctx, tl_loader *loader, tl_loader_position *position) {
    return TL_CALL(ctx, "loader_tell", tell(ctx, loader, position));
}

static tl_status seek(tl_context *ctx, tl_loader *loader, const tl_loader_position *given) {
    tl_loader_position own = position_of(loader), position = {0};
    TL_TRY(TL_CALL(ctx, "loader_seek", tl_read_position(ctx, given, &own, &position)));
    return start(ctx, "loader_seek", loader, position.epoch, position.batch, &position);
}

tl_status tl_loader_seek(tl_context *ctx, tl_loader *loader, const tl_loader_position *position) {
    TL_TRY(TL_CALL(ctx, "loader_seek", tl_loader_enter(ctx, loader)));
    return tl_loader_leave(loader, seek(ctx, loader, position));
}
