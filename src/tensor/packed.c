/* Keeping packed layers out of files and persistent segments. */
#include "tensor/packed.h"

bool tl_is_packed_layer(const tl_tensor *x) {
    const int64_t length = sizeof TL_LAYER_MAGIC;
    bool matches = x->dtype == TL_U8 && x->rank == 1 && x->shape[0] > length;
    for (int64_t i = 0; matches && i < length; i++) {
        matches = x->data[i * x->strides[0]] == TL_LAYER_MAGIC[i];
    }
    return matches;
}

tl_status tl_check_storable(tl_context *ctx, const char *name, const tl_tensor *x) {
    TL_REQUIRE(ctx, !tl_is_packed_layer(x), TL_ERR_UNSUPPORTED,
               "%s is a packed layer, which another release or CPU could not use, so it cannot be "
               "saved or made persistent: store the layer's weights",
               tl_quote(name).text);
    return TL_OK;
}

tl_status tl_check_bundle_storable(tl_context *ctx, const tl_bundle *bundle) {
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        TL_TRY(
            tl_check_storable(ctx, tl_bundle_name(bundle, index), tl_bundle_tensor(bundle, index)));
    }
    return TL_OK;
}
