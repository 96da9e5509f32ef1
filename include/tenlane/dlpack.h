/* DLPack: exchanging tensors with other libraries, with no copy. */
#ifndef TENLANE_DLPACK_H
#define TENLANE_DLPACK_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A tensor of DLPack 1.x, with its deleter. It is the type that DLPack's own header defines, which
 * may be included before or after this one. Passing a tensor along needs no such header.
 */
typedef struct DLManagedTensorVersioned DLManagedTensorVersioned;

/** The equivalent from before DLPack 1.0. It has no version and no read-only flag. */
typedef struct DLManagedTensor DLManagedTensor;

/**
 * Exports `x`, and keeps its storage alive until the receiver calls the deleter, once, on any
 * thread. A read-only tensor is flagged as such. PyTorch ignores the flag, so clone the tensor
 * there before writing to it.
 */
tl_status tl_dlpack_export(tl_context *ctx, const tl_tensor *x, DLManagedTensorVersioned **out);

/** As `tl_dlpack_export`. Fails with `TL_ERR_READ_ONLY` if `x` is read-only. */
tl_status tl_dlpack_export_legacy(tl_context *ctx, const tl_tensor *x, DLManagedTensor **out);

/**
 * Creates a tensor over the elements of `managed`, and takes ownership of it: the deleter runs when
 * the tensor and all its views are destroyed. On failure the caller still owns `managed`.
 *
 * Fails with `TL_ERR_VERSION` for a major version other than 1, with `TL_ERR_UNSUPPORTED` for a
 * device other than the CPU, with `TL_ERR_DTYPE` for a dtype that Tenlane does not support, and
 * otherwise as `tl_tensor_borrow` does.
 */
tl_status tl_dlpack_import(tl_context *ctx, DLManagedTensorVersioned *managed, tl_tensor **out);

/** As `tl_dlpack_import`. The tensor is writable. */
tl_status tl_dlpack_import_legacy(tl_context *ctx, DLManagedTensor *managed, tl_tensor **out);

#ifdef __cplusplus
}
#endif

#endif
