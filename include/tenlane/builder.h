/* Building a shared bundle a tensor at a time, so that no private copy of the whole is needed. */
#ifndef TENLANE_BUILDER_H
#define TENLANE_BUILDER_H

#include "shared.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A bundle that is being written straight into shared memory. No other process can see it until it
 * is published, and nothing is left if it is destroyed first or its process dies. One thread may
 * use it at a time. A forked child can only destroy it, and other calls give `TL_ERR_FORKED`.
 */
typedef struct tl_bundle_builder tl_bundle_builder;

/** Creates an empty builder in the runtime's shared directory. */
tl_status tl_bundle_builder_create(tl_context *ctx, tl_bundle_builder **out);

/** Destroys the handle. A published bundle, and the tensors that adding returned, stay valid. */
void tl_bundle_builder_destroy(tl_bundle_builder *builder);

/**
 * Copies `x` into shared memory. Fails with `TL_ERR_EXISTS` if the name is taken, and with
 * `TL_ERR_NO_SPACE` as `tl_shared_create` does. A failure leaves the builder as it was.
 *
 * Unless `copy` is NULL, it receives a read-only handle on the shared copy, from which a packed
 * layer opens in place. The caller destroys it. It is a memory mapping of its own, and counts as
 * one holder together with the published bundle.
 */
tl_status tl_bundle_builder_add(tl_context *ctx, tl_bundle_builder *builder, const char *name,
                                const tl_tensor *x, tl_tensor **copy);

/** As `tl_bundle_builder_add`, for quantised data: `blocks` is as for `tl_dequantize`. */
tl_status tl_bundle_builder_add_blocks(tl_context *ctx, tl_bundle_builder *builder,
                                       const char *name, const tl_tensor *blocks,
                                       tl_block_format format, tl_tensor **copy);

/** As `tl_bundle_set_metadata`. */
tl_status tl_bundle_builder_set_metadata(tl_context *ctx, tl_bundle_builder *builder,
                                         const char *key, const char *value);

/** As `tl_bundle_set_typed_metadata`. */
tl_status tl_bundle_builder_set_typed_metadata(tl_context *ctx, tl_bundle_builder *builder,
                                               const char *key, const tl_metadata *value);

/**
 * Gives the bundle its name atomically, with no copy, and returns it as `tl_bundle_share` would.
 * The context must be of the builder's runtime. Its cache is emptied, since that would keep the
 * private tensors that were added and destroyed.
 *
 * The builder is then used up: it must still be destroyed, and other calls give `TL_ERR_CLOSED`.
 * A failure leaves it as it was.
 */
tl_status tl_bundle_builder_publish(tl_context *ctx, tl_bundle_builder *builder, const char *name,
                                    const tl_shared_options *options, tl_bundle **out);

#ifdef __cplusplus
}
#endif

#endif
