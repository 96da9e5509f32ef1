/* Keeping packed layers out of files and persistent segments. */
#include "tensor/packed.h"

#include "tensor/check.h"

enum { MAGIC_BYTES = sizeof TL_LAYER_MAGIC };

static bool has_shape_of_layer(const tl_tensor *x) {
    return x->dtype == TL_U8 && x->rank == 1 && x->shape[0] > MAGIC_BYTES;
}

bool tl_is_packed_layer(const tl_tensor *x) {
    bool matches = has_shape_of_layer(x);
    for (int64_t i = 0; matches && i < MAGIC_BYTES; i++) {
        matches = x->data[i * x->strides[0]] == TL_LAYER_MAGIC[i];
    }
    return matches;
}

tl_status tl_refuse_packed_layer(tl_context *ctx, const char *name) {
    return tl_fail(
        ctx, TL_ERR_UNSUPPORTED,
        "%s is a packed layer, which another release or CPU could not use, so it cannot be "
        "saved or made persistent: store the layer's weights",
        tl_quote(name).text);
}

tl_status tl_check_storable(tl_context *ctx, const char *name, const tl_tensor *x) {
    return tl_is_packed_layer(x) ? tl_refuse_packed_layer(ctx, name) : TL_OK;
}

static tl_status check_entry(tl_context *ctx, const tl_bundle *bundle, const char *name) {
    const tl_tensor *x;
    TL_TRY(tl_bundle_read(ctx, bundle, name, &x));
    return tl_check_storable(ctx, name, x);
}

tl_status tl_check_bundle_storable(tl_context *ctx, const tl_bundle *bundle) {
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        if (has_shape_of_layer(tl_bundle_tensor(bundle, index))) {
            /* The frame frees a lazy tensor before the next is read. */
            TL_TRY(TL_NESTED(ctx, "bundle_get",
                             check_entry(ctx, bundle, tl_bundle_name(bundle, index))));
        }
    }
    return tl_confirm_leases(ctx);
}
