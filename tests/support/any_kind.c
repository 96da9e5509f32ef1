/* Creating, opening and closing a segment of any kind. */
#include "support/any_kind.h"

static tl_status create_with_bundle(tl_context *context, tl_segment_kind kind, const char *name,
                                    const tl_shared_options *options, any_handle *out) {
    tl_bundle *bundle = NULL;
    tl_tensor *x;
    tl_status status = tl_tensor_zeros(context, TL_I64, NULL, 0, &x);
    status = status != TL_OK ? status : tl_bundle_create(context, &bundle);
    status = status != TL_OK ? status : tl_bundle_add(context, bundle, "x", x);
    if (status == TL_OK) {
        status = kind == TL_SEGMENT_BUNDLE
                     ? tl_bundle_share(context, name, bundle, options, &out->bundle)
                     : tl_board_create(context, name, bundle, 1, 1, options, &out->board);
    }
    tl_tensor_destroy(x);
    tl_bundle_destroy(bundle);
    return status;
}

tl_status create_any(tl_context *context, tl_segment_kind kind, const char *name, uint64_t flags,
                     any_handle *out) {
    const tl_shared_options options = {.size = sizeof options, .flags = flags};
    const tl_field field = {"x", TL_I64, 0, {0}};
    *out = (any_handle){0};
    switch (kind) {
    case TL_SEGMENT_TENSOR:
        return tl_shared_create(context, name, TL_I64, NULL, 0, &options, &out->tensor);
    case TL_SEGMENT_MUTEX:
        return tl_mutex_create(context, name, &options, &out->mutex);
    case TL_SEGMENT_SEMAPHORE:
        return tl_semaphore_create(context, name, 1, 1, &options, &out->semaphore);
    case TL_SEGMENT_BARRIER:
        return tl_barrier_create(context, name, 1, &options, &out->barrier);
    case TL_SEGMENT_QUEUE:
        return tl_queue_create(context, name, &field, 1, 1, &options, &out->queue);
    default:
        return create_with_bundle(context, kind, name, &options, out);
    }
}

tl_status open_any(tl_context *context, tl_segment_kind kind, const char *name, any_handle *out) {
    *out = (any_handle){0};
    switch (kind) {
    case TL_SEGMENT_TENSOR:
        return tl_shared_open(context, name, NULL, &out->tensor);
    case TL_SEGMENT_BUNDLE:
        return tl_bundle_open(context, name, NULL, &out->bundle);
    case TL_SEGMENT_MUTEX:
        return tl_mutex_open(context, name, NULL, &out->mutex);
    case TL_SEGMENT_SEMAPHORE:
        return tl_semaphore_open(context, name, NULL, &out->semaphore);
    case TL_SEGMENT_BARRIER:
        return tl_barrier_open(context, name, NULL, &out->barrier);
    case TL_SEGMENT_QUEUE:
        return tl_queue_open(context, name, NULL, &out->queue);
    default:
        return tl_board_open(context, name, NULL, &out->board);
    }
}

void close_any(const any_handle *handle) {
    tl_tensor_destroy(handle->tensor);
    tl_bundle_destroy(handle->bundle);
    tl_mutex_destroy(handle->mutex);
    tl_semaphore_destroy(handle->semaphore);
    tl_barrier_destroy(handle->barrier);
    tl_queue_destroy(handle->queue);
    tl_board_destroy(handle->board);
}
