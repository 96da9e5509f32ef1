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
    storage->foreign = (tl_foreign_memory){0};
    storage->first = *description;
    storage->first.storage = storage;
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
    /* Relaxed, because the caller's own handle keeps the count above zero. */
    atomic_fetch_add_explicit(&view->storage->references, 1, memory_order_relaxed);
    tl_count_made(handle, TL_LIVE_TENSORS);
    *out = handle;
    return TL_OK;
}

void tl_tensor_destroy(tl_tensor *tensor) {
    if (tensor == NULL) {
        return;
    }
    tl_storage *storage = tensor->storage;
    if (tensor == &storage->first) {
        tl_count_destroyed(storage, TL_LIVE_TENSORS);
    } else {
        tl_count_destroyed(tensor, TL_LIVE_TENSORS);
        tl_release(tensor);
    }
    /* Acquire and release order every owner's accesses before the last one frees the memory. A sole
     * owner has no one to race with, and skips the decrement. */
    if (atomic_load_explicit(&storage->references, memory_order_acquire) == 1 ||
        atomic_fetch_sub_explicit(&storage->references, 1, memory_order_acq_rel) == 1) {
        if (storage->foreign.release != NULL) {
            storage->foreign.release(storage->foreign.user);
        }
        tl_release(storage);
    }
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
    if (tensor == NULL || tensor->read_only) {
        return NULL;
    }
    tl_before_write(tensor);
    return data_of(tensor);
}
