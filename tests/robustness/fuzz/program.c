/* The target for a packed model. An input picks a sample, and damages its program and constants. */
#include "robustness/fuzz/choices.h"
#include "robustness/fuzz/models.h"
#include "support/onnx_samples.h"

#include <string.h>

static void damage_bytes(char *data, size_t bytes) {
    size_t at = choose_raw(2) % bytes, width = (size_t)1 << choose(4);
    int64_t value = choose(2) ? choose(40) : choose(2) ? choose(256) : choose_extreme();
    memcpy(data + at, &value, width < bytes - at ? width : bytes - at);
}

/* Gives a changed copy of the tensor: other bytes, or rarely another length or dtype. */
static tl_tensor *damaged(tl_context *ctx, const tl_tensor *x) {
    tl_dtype dtype = tl_tensor_dtype(x);
    size_t bytes = (size_t)tl_tensor_count(x) * tl_dtype_size(dtype);
    char *data = exact_copy(tl_tensor_data(x), bytes);
    for (unsigned count = 1 + choose(3); count > 0 && bytes != 0; count--) {
        damage_bytes(data, bytes);
    }
    tl_tensor *changed;
    if (rarely()) {
        dtype = 1 + choose(TL_BOOL);
        int64_t count = (int64_t)(choose_raw(2) % (bytes / tl_dtype_size(dtype) + 1));
        REQUIRE_OK(ctx, tl_tensor_borrow(ctx, dtype, &count, 1, data, NULL, &changed));
    } else {
        REQUIRE_OK(ctx, tl_tensor_borrow(ctx, dtype, tl_tensor_shape(x), tl_tensor_rank(x), data,
                                         NULL, &changed));
    }
    return changed;
}

/* The program comes first, and is the usual victim. */
static tl_bundle *damaged_copy(tl_context *ctx, const tl_bundle *packed) {
    size_t count = tl_bundle_count(packed), victim = choose(4) != 3 ? 0 : choose(256) % count;
    tl_bundle *copy;
    REQUIRE_OK(ctx, tl_bundle_create(ctx, &copy));
    for (size_t i = 0; i < count; i++) {
        const char *name = tl_bundle_name(packed, i);
        tl_tensor *x;
        REQUIRE_OK(ctx, tl_bundle_get(ctx, packed, name, &x));
        tl_tensor *changed = i == victim ? damaged(ctx, x) : NULL;
        REQUIRE_OK(ctx, tl_bundle_add(ctx, copy, name, changed != NULL ? changed : x));
        tl_tensor_destroy(x);
        tl_tensor_destroy(changed);
    }
    return copy;
}

static void share_and_compare(tl_context *ctx, const tl_model *model, outcome expected) {
    tl_model *shared = UNSET, *opened = UNSET;
    if (checked_out(ctx, tl_model_share(ctx, "model", model, NULL, &shared), &shared) == TL_OK) {
        checked_out(ctx, tl_model_open(ctx, "model", NULL, &opened), &opened);
        outcome got = opened != NULL ? try_model(ctx, opened) : expected;
        REQUIRE(ran_out(got.status) || ran_out(expected.status) ||
                (got.status == expected.status && got.values == expected.values));
        tl_model_destroy(opened);
    }
    tl_model_destroy(shared);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    start_choices(data, size);
    unsigned way = choose(4);
    tl_context *ctx = open_model_context(way % 2 == 0 ? TL_ISA_BEST : TL_ISA_PORTABLE, 1, 0x5A);
    const char *text = onnx_samples[choose((unsigned)onnx_sample_count)];
    tl_model *model = load_text(ctx, text, way == 3 ? TL_MODEL_NO_PASSES : 0), *reopened = UNSET;
    REQUIRE(model != NULL);
    tl_bundle *packed;
    REQUIRE_OK(ctx, tl_model_packed(ctx, model, &packed));
    tl_bundle *copy = damaged_copy(ctx, packed);
    if (checked_out(ctx, tl_model_from_packed(ctx, copy, &reopened), &reopened) == TL_OK) {
        outcome got = try_model(ctx, reopened);
        if (choose(8) == 7) {
            share_and_compare(ctx, reopened, got);
        }
    }
    tl_model_destroy(reopened);
    tl_model_destroy(model);
    tl_bundle_destroy(copy);
    tl_bundle_destroy(packed);
    free_buffers();
    close_model_context(ctx);
    return 0;
}
