/* A loader's saved position: the settings that it records, and whether it fits another loader. */
#include "shm/loader/position.h"

#include "core/options.h"
#include "kernels/arithmetic.h"

#include <string.h>

static tl_status check_size(tl_context *ctx, const tl_loader_position *position) {
    TL_REQUIRE_POINTER(ctx, position);
    TL_REQUIRE(ctx, position->size >= TL_SIZE_THROUGH(position, rank), TL_ERR_ARGUMENT,
               "position->size is %zu: set it to sizeof(tl_loader_position)", position->size);
    return TL_OK;
}

static tl_status check_setting(tl_context *ctx, const char *name, uint64_t saved, uint64_t own) {
    TL_REQUIRE(ctx, saved == own, TL_ERR_ARGUMENT,
               "the position is of a loader whose %s is %" PRIu64 ", and this one's is %" PRIu64,
               name, saved, own);
    return TL_OK;
}

static tl_status check_flag(tl_context *ctx, const char *name, uint64_t flag, uint64_t saved,
                            uint64_t own) {
    TL_REQUIRE(ctx, (saved & flag) == (own & flag), TL_ERR_ARGUMENT,
               "the position is of a loader with %s %s, and this one has it %s", name,
               saved & flag ? "on" : "off", own & flag ? "on" : "off");
    return TL_OK;
}

tl_status tl_read_position(tl_context *ctx, const tl_loader_position *given,
                           const tl_loader_position *own, tl_loader_position *position) {
    TL_TRY(check_size(ctx, given));
    TL_TRY(TL_READ_OPTIONS(ctx, given, position, rank));
    TL_TRY(check_setting(ctx, "number of shards", position->shards, own->shards));
    TL_TRY(check_setting(ctx, "number of samples", position->samples, own->samples));
    TL_TRY(check_setting(ctx, "batch size", position->batch_size, own->batch_size));
    TL_TRY(check_setting(ctx, "seed", position->seed, own->seed));
    TL_TRY(check_setting(ctx, "world size", position->world_size, own->world_size));
    TL_TRY(check_setting(ctx, "rank", position->rank, own->rank));
    TL_TRY(check_flag(ctx, "shuffle", TL_LOADER_SHUFFLE, position->flags, own->flags));
    TL_TRY(check_flag(ctx, "drop_last", TL_LOADER_DROP_LAST, position->flags, own->flags));
    TL_TRY(check_flag(ctx, "pad_shards", TL_LOADER_PAD_SHARDS, position->flags, own->flags));
    return check_setting(ctx, "set of flags", position->flags, own->flags);
}

tl_status tl_write_position(tl_context *ctx, tl_loader_position own, tl_loader_position *position) {
    TL_TRY(check_size(ctx, position));
    own.size = position->size;
    memcpy(position, &own, tl_min_size(position->size, sizeof own));
    return TL_OK;
}
