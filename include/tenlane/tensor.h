/* Tensors: creation, properties and destruction. */
#ifndef TENLANE_TENSOR_H
#define TENLANE_TENSOR_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A dtype, a shape and strides over reference-counted storage. A tensor belongs to no context, and
 * any thread may use or destroy it.
 *
 * A parameter named `out` receives a new handle, or NULL on failure. A parameter named `result` is
 * both input and output: if `*result` is NULL the operation allocates it, and otherwise it writes
 * into that tensor, which must have the right shape and dtype and may overlap the inputs.
 */
typedef struct tl_tensor tl_tensor;

/** The maximum number of axes (dimensions) of a tensor. */
#define TL_MAX_RANK 8

/** Borrow flag: the library must not write to the memory. */
#define TL_BORROW_READ_ONLY 1

/** Called when borrowed memory is no longer in use, on the thread that drops the last reference. */
typedef void (*tl_release_fn)(void *user);

/** Options for `tl_tensor_borrow`. Zero is each field's default. */
typedef struct tl_borrow_options {
    /** `sizeof(tl_borrow_options)`. */
    size_t size;
    /** One stride for each axis, in elements, of either sign. The default is row-major. */
    const int64_t *strides;
    /** Called once, when the tensor and all its views are destroyed. */
    tl_release_fn release;
    /** Passed to `release`. */
    void *user;
    /** A combination of the `TL_BORROW_` flags. */
    uint64_t flags;
} tl_borrow_options;

/** Creates a contiguous (row-major) tensor of zeros. `shape` may be NULL when `rank` is 0. */
tl_status tl_tensor_zeros(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                          tl_tensor **out);

/** Creates a contiguous tensor from a copy of `data`. `bytes` must be the tensor's size. */
tl_status tl_tensor_from_data(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                              const void *data, size_t bytes, tl_tensor **out);

/**
 * Creates a tensor over the caller's memory, with no copy. `data` is the first element, and must
 * be aligned for `dtype`. On failure the release callback is not called.
 */
tl_status tl_tensor_borrow(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                           void *data, const tl_borrow_options *options, tl_tensor **out);

/** Copies the elements in row-major order to `data`. `bytes` must be the tensor's size. */
tl_status tl_tensor_to_data(tl_context *ctx, const tl_tensor *x, void *data, size_t bytes);

/** Destroys the handle. The storage is freed with the last handle on it. */
void tl_tensor_destroy(tl_tensor *tensor);

/** The dtype, or 0 for NULL. */
tl_dtype tl_tensor_dtype(const tl_tensor *tensor);

/** The number of axes. */
size_t tl_tensor_rank(const tl_tensor *tensor);

/** The size of each axis. Valid until the handle is destroyed. */
const int64_t *tl_tensor_shape(const tl_tensor *tensor);

/** The stride of each axis, in elements. Valid until the handle is destroyed. */
const int64_t *tl_tensor_strides(const tl_tensor *tensor);

/** The number of elements, as PyTorch's `numel`. */
int64_t tl_tensor_count(const tl_tensor *tensor);

/** Whether the elements are in row-major order with no gaps. */
bool tl_tensor_is_contiguous(const tl_tensor *tensor);

/** Whether operations refuse the tensor as a destination. */
bool tl_tensor_is_read_only(const tl_tensor *tensor);

/** Whether operations on this handle are recorded on a tape: see `tl_tape`. */
bool tl_tensor_is_tracked(const tl_tensor *tensor);

/**
 * If a tape has saved the tensor's storage, so that it cannot be written, the name of an operation
 * whose gradient needed it, as static text. Otherwise NULL.
 */
const char *tl_tensor_saved_for(const tl_tensor *tensor);

/**
 * The first element. It is aligned for the dtype, and not NULL even if the tensor is empty.
 *
 * In a forked child it is NULL for an inherited tensor of a slot or board version whose memory the
 * parent has let go for reuse. If it is still not NULL after the elements were read, they were
 * right.
 */
const void *tl_tensor_data(const tl_tensor *tensor);

/**
 * The first element, for writing. NULL if the tensor is read-only or a tape has saved it, or if
 * `tl_tensor_data` is NULL.
 */
void *tl_tensor_data_mut(tl_tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
