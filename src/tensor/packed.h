/* Recognising a tensor that holds a packed layer. Only the release that packed it can use it, while
 * stored data must open in every later release, so files and persistent segments refuse one. */
#ifndef TL_TENSOR_PACKED_H
#define TL_TENSOR_PACKED_H

#include "tensor/bundle.h"

#define TL_LAYER_MAGIC "TLLAYER"

bool tl_is_packed_layer(const tl_tensor *x);

/* Fails, saying that the packed layer `name` cannot be stored. */
tl_status tl_refuse_packed_layer(tl_context *ctx, const char *name);

/* Fails if `x`, or a tensor of `bundle`, is a packed layer. */
tl_status tl_check_storable(tl_context *ctx, const char *name, const tl_tensor *x);
tl_status tl_check_bundle_storable(tl_context *ctx, const tl_bundle *bundle);

#endif
