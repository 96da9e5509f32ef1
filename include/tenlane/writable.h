/* Writable bundles: many shared tensors under one name, such as a model's parameters and its
 * optimiser's state. */
#ifndef TENLANE_WRITABLE_H
#define TENLANE_WRITABLE_H

#include "slot.h"
#include "sync.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Named tensors in one segment, which every holder may write in place, as it may a shared tensor.
 * The names, dtypes, shapes and metadata are fixed at creation. Each tensor is contiguous, and
 * aligned to 64 bytes. The handle and the tensors that came from it count as one holder, and any
 * number of threads may use them at once.
 *
 * It is another kind of segment than that of `tl_bundle_share`, whose tensors never change. Opening
 * one kind as the other fails with `TL_ERR_FORMAT`.
 */
typedef struct tl_writable_bundle tl_writable_bundle;

/**
 * Creates a writable bundle with a tensor for each of `count` fields. The name appears only once
 * they are complete, and lasts as that of `tl_shared_create` does.
 *
 * `initial` is NULL, or has for each field NULL or a tensor of its dtype and shape to copy. The
 * others start as zeros.
 */
tl_status tl_writable_bundle_create(tl_context *ctx, const char *name, const tl_field *fields,
                                    size_t count, const tl_tensor *const *initial,
                                    const tl_shared_options *options, tl_writable_bundle **out);

/**
 * As `tl_writable_bundle_create`, with a copy of the tensors and metadata of `bundle`. Fails with
 * `TL_ERR_DTYPE` if a tensor is quantised.
 */
tl_status tl_writable_bundle_create_from(tl_context *ctx, const char *name, const tl_bundle *bundle,
                                         const tl_shared_options *options,
                                         tl_writable_bundle **out);

/**
 * Opens a writable bundle with no copy. With `TL_SHARED_READ_ONLY` this handle cannot write the
 * tensors, but it still sees what others write.
 */
tl_status tl_writable_bundle_open(tl_context *ctx, const char *name,
                                  const tl_shared_options *options, tl_writable_bundle **out);

/** Destroys the handle. Tensors that came from it stay valid. */
void tl_writable_bundle_destroy(tl_writable_bundle *bundle);

/** A handle on a tensor, with no copy. Fails with `TL_ERR_NOT_FOUND`. */
tl_status tl_writable_bundle_get(tl_context *ctx, const tl_writable_bundle *bundle,
                                 const char *name, tl_tensor **out);

/**
 * The bundle for reading: to list its tensors and metadata, or to save, share or publish it. The
 * tensors of this view change as others write them, so whatever keeps one, such as a layer or
 * another bundle, takes a copy. It is valid until `bundle` is destroyed: do not destroy it.
 */
const tl_bundle *tl_writable_bundle_view(const tl_writable_bundle *bundle);

/**
 * A private copy of the tensors and metadata, which never changes. A write that is under way may be
 * in it partly, unless the writers and the caller hold the mutex.
 */
tl_status tl_writable_bundle_snapshot(tl_context *ctx, const tl_writable_bundle *bundle,
                                      tl_bundle **out);

/** The bundle's one advisory mutex, which `tl_shared_mutex` also gives for each of its tensors. */
tl_status tl_writable_bundle_mutex(tl_context *ctx, const tl_writable_bundle *bundle,
                                   tl_mutex **out);

#ifdef __cplusplus
}
#endif

#endif
