/* Comparing the ranks' calls, and saying how they differ. */
#include "shm/group/agreement.h"

#include "os/float_mode.h"

#include <string.h>

/* One step of a hash. For a given `hash` it is one-to-one, as it is for a given `value`. */
static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

static tl_request request_of(const tl_collective *call) {
    const tl_byte_stream *stream = &call->stream;
    tl_request request = {.collective = call->kind,
                          .parameter = call->parameter,
                          .count = stream->count,
                          .bytes = stream->bytes,
                          .traits = mix(mix(0, stream->isa), tl_os_float_mode())};
    for (size_t i = 0; i < stream->count; i++) {
        const tl_tensor *x = stream->items[i].tensor;
        size_t order[TL_MAX_RANK];
        tl_memory_order(x, order);
        request.signature = mix(mix(request.signature, x->dtype), x->rank);
        for (size_t axis = 0; axis < x->rank; axis++) {
            request.signature = mix(request.signature, (uint64_t)x->shape[axis]);
            request.traits = mix(request.traits, order[axis]);
        }
    }
    return request;
}

tl_status tl_refuse(tl_context *ctx, const tl_collective *call, tl_status status) {
    tl_error error = ctx->error;
    tl_group_buffer *buffer = tl_outgoing(call->group);
    buffer->request = (tl_request){.refusal = status};
    memcpy(buffer->payload, error.message, sizeof error.message);
    tl_status told = tl_first_round(ctx, call->group, call->timeout_ns);
    TL_REQUIRE(ctx, !tl_gave_up(told), told, "%s, to report an error: %s",
               tl_cause_in(ctx, &ctx->error), tl_cause_in(ctx, &error));
    ctx->error = error;
    return status;
}

static tl_status fail_refused(tl_context *ctx, const tl_group *group, uint32_t rank) {
    return tl_fail(ctx, TL_ERR_WORKER_FAILED, "rank %" PRIu32 " of %s failed: %.*s", rank,
                   tl_quote(group->segment->mapping.name).text, (int)sizeof ctx->error.message - 1,
                   tl_incoming(group, rank)->payload);
}

static const char *collective_name(uint32_t kind) {
    static const char names[][11] = {"unknown", "barrier", "all_reduce", "broadcast", "all_gather"};
    return names[kind <= TL_GROUP_ALL_GATHER ? kind : 0];
}

static const char *reduction_name(tl_reduce_op op) {
    static const char names[][8] = {"unknown", "sum", "product", "mean", "min", "max"};
    return names[op <= TL_REDUCE_MAX ? op : 0];
}

#define DISAGREE(ctx, group, status, format, ...)             \
    tl_fail(ctx, status, "the ranks of %s disagree: " format, \
            tl_quote((group)->segment->mapping.name).text, __VA_ARGS__)

static tl_status compare_fields(tl_context *ctx, const tl_group *group, uint32_t rank, size_t index,
                                tl_stored_field first, tl_stored_field other) {
    if (first.dtype != other.dtype) {
        return DISAGREE(ctx, group, TL_ERR_DTYPE,
                        "tensors[%zu] is %s on rank 0, and %s on rank %" PRIu32, index,
                        tl_dtype_name(first.dtype), tl_dtype_name(other.dtype), rank);
    }
    if (memcmp(&first, &other, sizeof first) != 0) {
        return DISAGREE(ctx, group, TL_ERR_SHAPE,
                        "tensors[%zu] has shape %s on rank 0, and %s on rank %" PRIu32, index,
                        tl_shape_text(first.shape, tl_min_size(first.rank, TL_MAX_RANK)).text,
                        tl_shape_text(other.shape, tl_min_size(other.rank, TL_MAX_RANK)).text,
                        rank);
    }
    return TL_OK;
}

/* For ranks whose signatures differ: exchanges the dtypes and shapes, to name the first that do. */
static tl_status fail_at_tensor(tl_context *ctx, const tl_collective *call, uint32_t rank) {
    tl_group *group = call->group;
    size_t batch = tl_group_payload_bytes(group->size) / sizeof(tl_stored_field);
    for (size_t begin = 0; begin < call->stream.count; begin += batch) {
        size_t count = tl_min_size(batch, call->stream.count - begin);
        tl_stored_field *own = (tl_stored_field *)tl_outgoing(group)->payload;
        for (size_t i = 0; i < count; i++) {
            const tl_tensor *x = call->stream.items[begin + i].tensor;
            own[i] = (tl_stored_field){.dtype = x->dtype, .rank = (uint32_t)x->rank};
            memcpy(own[i].shape, x->shape, x->rank * sizeof *x->shape);
        }
        TL_TRY(tl_next_round(ctx, group, call->timeout_ns));
        const tl_stored_field *first = (const tl_stored_field *)tl_incoming(group, 0)->payload;
        const tl_stored_field *other = (const tl_stored_field *)tl_incoming(group, rank)->payload;
        for (size_t i = 0; i < count; i++) {
            TL_TRY(compare_fields(ctx, group, rank, begin + i, first[i], other[i]));
        }
    }
    return tl_fail(ctx, TL_ERR_FORMAT, "segment %s is damaged",
                   tl_quote(group->segment->mapping.name).text);
}

static tl_status compare_calls(tl_context *ctx, const tl_group *group, uint32_t rank,
                               const tl_request *first, const tl_request *other) {
    if (first->collective != other->collective) {
        return DISAGREE(ctx, group, TL_ERR_ARGUMENT, "rank 0 is in %s, and rank %" PRIu32 " in %s",
                        collective_name(first->collective), rank,
                        collective_name(other->collective));
    }
    if (first->parameter != other->parameter && first->collective == TL_GROUP_BROADCAST) {
        return DISAGREE(ctx, group, TL_ERR_ARGUMENT,
                        "root is %" PRIu32 " on rank 0, and %" PRIu32 " on rank %" PRIu32,
                        first->parameter, other->parameter, rank);
    }
    if (first->parameter != other->parameter) {
        return DISAGREE(ctx, group, TL_ERR_ARGUMENT, "op is %s on rank 0, and %s on rank %" PRIu32,
                        reduction_name(first->parameter), reduction_name(other->parameter), rank);
    }
    if (first->count != other->count) {
        return DISAGREE(ctx, group, TL_ERR_SHAPE,
                        "the number of tensors is %" PRIu64 " on rank 0, and %" PRIu64
                        " on rank %" PRIu32,
                        first->count, other->count, rank);
    }
    return TL_OK;
}

tl_status tl_agree(tl_context *ctx, const tl_collective *call, bool *is_uniform) {
    tl_group *group = call->group;
    tl_outgoing(group)->request = request_of(call);
    TL_TRY(tl_first_round(ctx, group, call->timeout_ns));
    /* A rank that refused has left the call. The others may go on to another round only if none
     * has, and if all have as many tensors. */
    for (uint32_t rank = 0; rank < group->size; rank++) {
        if (tl_incoming(group, rank)->request.refusal != TL_OK) {
            return fail_refused(ctx, group, rank);
        }
    }
    const tl_request *first = &tl_incoming(group, 0)->request;
    uint32_t differing = 0;
    *is_uniform = true;
    for (uint32_t rank = 1; rank < group->size; rank++) {
        const tl_request *other = &tl_incoming(group, rank)->request;
        TL_TRY(compare_calls(ctx, group, rank, first, other));
        if (differing == 0 &&
            (first->signature != other->signature || first->bytes != other->bytes)) {
            differing = rank;
        }
        *is_uniform = *is_uniform && first->traits == other->traits;
    }
    return differing == 0 ? TL_OK : fail_at_tensor(ctx, call, differing);
}
