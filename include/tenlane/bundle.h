/* Bundles: named read-only tensors with text metadata, such as a model's weights. */
#ifndef TENLANE_BUNDLE_H
#define TENLANE_BUNDLE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Named tensors and text metadata, each in insertion order. The tensors are read-only and
 * contiguous, and all text is UTF-8. Any number of threads may read a bundle at once, but adding to
 * it needs exclusive access.
 */
typedef struct tl_bundle tl_bundle;

/** Creates an empty bundle. */
tl_status tl_bundle_create(tl_context *ctx, tl_bundle **out);

/** Destroys the handle. Tensors that came from it stay valid. */
void tl_bundle_destroy(tl_bundle *bundle);

/**
 * Adds a copy of `x`. A contiguous tensor that is immutable, such as one from another bundle, is
 * referenced without a copy. Fails with `TL_ERR_EXISTS` if the name is taken.
 */
tl_status tl_bundle_add(tl_context *ctx, tl_bundle *bundle, const char *name, const tl_tensor *x);

/**
 * A read-only handle on a tensor, with no copy. Fails with `TL_ERR_NOT_FOUND` if there is none of
 * this name, and with `TL_ERR_DTYPE` or `TL_ERR_LIMIT` if loading skipped it.
 */
tl_status tl_bundle_get(tl_context *ctx, const tl_bundle *bundle, const char *name,
                        tl_tensor **out);

/** Whether the bundle has a tensor of this name. */
bool tl_bundle_contains(const tl_bundle *bundle, const char *name);

/** The number of tensors. */
size_t tl_bundle_count(const tl_bundle *bundle);

/** The name of tensor `index`, or NULL past the end. Valid until the bundle is destroyed. */
const char *tl_bundle_name(const tl_bundle *bundle, size_t index);

/** Sets the metadata under `key`. An existing key keeps its place in the list. */
tl_status tl_bundle_set_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                 const char *value);

/**
 * The metadata under `key`, or NULL. Valid until that key is set again or the bundle is destroyed.
 */
const char *tl_bundle_metadata(const tl_bundle *bundle, const char *key);

/** The number of metadata keys. */
size_t tl_bundle_metadata_count(const tl_bundle *bundle);

/** Metadata key `index`, or NULL past the end. Valid until the bundle is destroyed. */
const char *tl_bundle_metadata_key(const tl_bundle *bundle, size_t index);

/**
 * The number of tensors that were skipped when the bundle was loaded, because Tenlane does not
 * support their dtype or they have more than `TL_MAX_RANK` axes. `tl_bundle_get` reports which.
 */
size_t tl_bundle_skipped_count(const tl_bundle *bundle);

/**
 * The name of skipped tensor `index`, or NULL past the end. Valid until the bundle is destroyed.
 */
const char *tl_bundle_skipped_name(const tl_bundle *bundle, size_t index);

#ifdef __cplusplus
}
#endif

#endif
