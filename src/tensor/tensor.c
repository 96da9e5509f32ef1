/* Storage and handles: making, inspecting and destroying tensors. */
#include "tensor/tensor.h"

tl_status tl_describe(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                      tl_tensor *description) {
    TL_REQUIRE(ctx, dtype != 0 && dtype < TL_DTYPE_END, TL_ERR_DTYPE, "unknown dtype: %" PRIu32,
               dtype);
    TL_TRY(tl_check_shape_argument(ctx, shape, rank));
    size_t span = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        int64_t size = shape[axis];
        TL_REQUIRE(ctx, size >= 0, TL_ERR_SHAPE, "a size is negative: %s",
                   tl_shape_text(shape, rank).text);
        span = tl_size_product(span, size != 0 ? (size_t)size : 1);
        description->shape[axis] = size;
    }
    TL_REQUIRE(ctx, span <= (size_t)1 << TL_COUNT_BITS, TL_ERR_LIMIT,
               "%s is past the limit of 2^%d elements", tl_shape_text(shape, rank).text,
               TL_COUNT_BITS);
    description->storage = NULL;
    description->data = NULL;
    description->tracker = NULL;
    description->dtype = dtype;
    description->read_only = false;
    description->rank = rank;
    tl_set_layout(description, TL_LAYOUT_ROW_MAJOR);
    return TL_OK;
}

/* One block holds the storage, its first handle and then `data_bytes` of elements. */
static tl_status new_storage(tl_context *ctx, const tl_tensor *description, size_t data_bytes,
                             tl_tensor **out) {
    tl_storage *storage = tl_allocate(ctx, tl_size_aligned(sizeof *storage) + data_bytes);
    TL_TRY(tl_allocated(storage));
    atomic_init(&storage->references, 1);
    storage->frozen = false;
    storage->is_foreign = false;
    atomic_init(&storage->pins, 0);
    storage->foreign = (tl_foreign_memory){0};
    storage->first = *description;
    storage->first.storage = storage;
    storage->first.tracker = NULL;
    storage->first.data = (char *)storage + tl_size_aligned(sizeof *storage);
    tl_count_made(storage, TL_LIVE_TENSORS);
    *out = &storage->first;
    return TL_OK;
}

tl_status tl_tensor_allocate(tl_context *ctx, const tl_tensor *description, tl_tensor **out) {
    TL_TRY(new_storage(ctx, description, tl_bytes(description), out));
    (*out)->read_only = false;
    return TL_OK;
}

tl_status tl_tensor_new(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                        tl_tensor **out) {
    tl_tensor description;
    TL_TRY(tl_describe(ctx, dtype, shape, rank, &description));
    return tl_tensor_allocate(ctx, &description, out);
}

tl_status tl_tensor_wrap(tl_context *ctx, const tl_tensor *description,
                         const tl_foreign_memory *memory, tl_tensor **out) {
    TL_TRY(new_storage(ctx, description, 0, out));
    (*out)->storage->is_foreign = true;
    (*out)->storage->foreign = *memory;
    if (description->data != NULL) {
        (*out)->data = description->data;
    }
    return TL_OK;
}

tl_status tl_tensor_handle(tl_context *ctx, const tl_tensor *view, tl_tensor **out) {
    tl_tensor *handle = tl_allocate(ctx, sizeof *handle);
    TL_TRY(tl_allocated(handle));
    *handle = *view;
    handle->tracker = NULL;
    /* Relaxed, because the caller's own handle keeps the count above zero. */
    atomic_fetch_add_explicit(&view->storage->references, 1, memory_order_relaxed);
    tl_count_made(handle, TL_LIVE_TENSORS);
    *out = handle;
    return TL_OK;
}

/* Acquire and release order every owner's accesses before the last one frees the memory. A sole
 * owner has no one to race with, and skips the decrement. */
static inline bool drop_reference(atomic_size_t *references) {
    return atomic_load_explicit(references, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

void tl_storage_release(tl_storage *storage) {
    if (drop_reference(&storage->references)) {
        if (storage->foreign.release != NULL) {
            storage->foreign.release(storage->foreign.user);
        }
        tl_release(storage);
    }
}

void tl_tracker_release(tl_tracker *tracker) {
    if (drop_reference(&tracker->references)) {
        tl_release(tracker);
    }
}

void tl_tensor_destroy(tl_tensor *tensor) {
    if (tensor == NULL) {
        return;
    }
    if (__builtin_expect(tensor->tracker != NULL, 0)) {
        tl_tracker_release(tensor->tracker);
    }
    tl_storage *storage = tensor->storage;
    if (tensor == &storage->first) {
        tl_count_destroyed(storage, TL_LIVE_TENSORS);
    } else {
        tl_count_destroyed(tensor, TL_LIVE_TENSORS);
        tl_release(tensor);
    }
    tl_storage_release(storage);
}

void tl_tensor_destroy_untyped(void *tensor) {
    tl_tensor_destroy(tensor);
}

tl_dtype tl_tensor_dtype(const tl_tensor *tensor) {
    return tensor != NULL ? tensor->dtype : 0;
}

size_t tl_tensor_rank(const tl_tensor *tensor) {
    return tensor != NULL ? tensor->rank : 0;
}

const int64_t *tl_tensor_shape(const tl_tensor *tensor) {
    return tensor != NULL ? tensor->shape : NULL;
}

const int64_t *tl_tensor_strides(const tl_tensor *tensor) {
    return tensor != NULL ? tensor->strides : NULL;
}

int64_t tl_tensor_count(const tl_tensor *tensor) {
    return tensor != NULL ? tl_count(tensor) : 0;
}

bool tl_tensor_is_contiguous(const tl_tensor *tensor) {
    return tensor != NULL && tl_has_layout(tensor, TL_LAYOUT_ROW_MAJOR);
}

bool tl_tensor_is_read_only(const tl_tensor *tensor) {
    return tensor == NULL || tensor->read_only;
}

bool tl_tensor_is_tracked(const tl_tensor *tensor) {
    return tensor != NULL && tensor->tracker != NULL && tl_recorder_of(tensor->tracker) != NULL;
}

const char *tl_tensor_saved_for(const tl_tensor *tensor) {
    return tensor != NULL && tl_is_pinned(tensor)
               ? atomic_load_explicit(&tensor->storage->pinned_for, memory_order_relaxed)
               : NULL;
}

/* The fence keeps earlier reads of the buffer from passing the load. */
bool tl_lease_is_lost(const tl_lease *lease) {
    atomic_thread_fence(memory_order_acquire);
    return atomic_load(lease->generation) != lease->value && tl_lease_is_inherited(lease);
}

static char *data_of(const tl_tensor *tensor) {
    const tl_lease *lease = tl_lease_of(tensor);
    return lease != NULL && tl_lease_is_lost(lease) ? NULL : tensor->data;
}

const void *tl_tensor_data(const tl_tensor *tensor) {
    return tensor != NULL ? data_of(tensor) : NULL;
}

void *tl_tensor_data_mut(tl_tensor *tensor) {
    if (tensor == NULL || tensor->read_only || tl_is_pinned(tensor)) {
        return NULL;
    }
    tl_before_write(tensor);
    return data_of(tensor);
}
