/* A model as a bundle, of its program and its constants, and so in shared memory. */
#include "runner/inner_context.h"
#include "runner/program/decode.h"
#include "tensor/bundle.h"

#include <stdio.h>

#define PROGRAM_NAME "program"

static tl_status pack(tl_context *ctx, const tl_model *model, tl_bundle **out) {
    TL_REQUIRE_POINTER(ctx, model);
    tl_bundle *bundle = NULL;
    TL_TRY(tl_bundle_new(ctx, &bundle));
    TL_TRY(tl_bundle_insert(ctx, bundle, PROGRAM_NAME, model->program, 0));
    for (size_t slot = 1; slot <= model->constant_count; slot++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", slot);
        TL_TRY(tl_bundle_insert(ctx, bundle, name, model->constants[slot].tensor, 0));
    }
    *out = bundle;
    return TL_OK;
}

tl_status tl_model_packed(tl_context *ctx, const tl_model *model, tl_bundle **out) {
    return TL_CALL_OUT(ctx, "model_packed", out, pack(ctx, model, out));
}

/* What a model is opened from: a bundle, or a name under which `model` may first be shared. */
typedef struct source {
    const tl_bundle *bundle;
    const char *name;
    const tl_model *model;
    const tl_shared_options *options;
    tl_model **out;
} source;

/* Replaces a tensor that might change, such as a board's, by a copy. */
static tl_status freeze(tl_context *ctx, const tl_bundle *bundle, size_t index, tl_tensor **out) {
    const tl_tensor *x = NULL;
    TL_TRY(tl_bundle_read(ctx, bundle, tl_bundle_name(bundle, index), &x));
    if (x->storage->frozen && tl_lease_of(x) == NULL) {
        return tl_tensor_handle(ctx, x, out);
    }
    TL_TRY(tl_duplicate(ctx, x, x->dtype, TL_LAYOUT_ROW_MAJOR, out));
    tl_freeze(*out);
    return TL_OK;
}

static tl_status unpack(tl_context *ctx, const tl_bundle *bundle, tl_model **out) {
    TL_REQUIRE(ctx, bundle != NULL, TL_ERR_ARGUMENT, "packed is NULL");
    const size_t count = tl_bundle_count(bundle);
    TL_REQUIRE(ctx, count != 0 && strcmp(tl_bundle_name(bundle, 0), PROGRAM_NAME) == 0,
               TL_ERR_FORMAT, "this is not a packed model");
    tl_tensor **tensors = tl_allocate(ctx, count * sizeof(tl_tensor *));
    TL_TRY(tl_allocated(tensors));
    memset(tensors, 0, count * sizeof(tl_tensor *));
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        status = TL_CALL(ctx, "bundle_get", freeze(ctx, bundle, i, &tensors[i]));
    }
    if (status == TL_OK) {
        status = tl_decode_model(ctx, (const tl_tensor *const *)tensors, count, out);
    }
    for (size_t i = 0; i < count; i++) {
        tl_tensor_destroy(tensors[i]);
    }
    tl_release(tensors);
    return status;
}

static tl_status from_bundle(tl_context *ctx, void *user) {
    const source *from = user;
    return unpack(ctx, from->bundle, from->out);
}

static tl_status unpack_and_destroy(tl_context *ctx, tl_bundle *bundle, tl_model **out) {
    const tl_status status = unpack(ctx, bundle, out);
    tl_bundle_destroy(bundle);
    return status;
}

static tl_status from_name(tl_context *ctx, void *user) {
    const source *from = user;
    tl_bundle *shared = NULL;
    TL_TRY(tl_bundle_open(ctx, from->name, from->options, &shared));
    return unpack_and_destroy(ctx, shared, from->out);
}

static tl_status from_model(tl_context *ctx, void *user) {
    const source *from = user;
    tl_bundle *packed = NULL, *shared = NULL;
    TL_TRY(tl_model_packed(ctx, from->model, &packed));
    const tl_status status = tl_bundle_share(ctx, from->name, packed, from->options, &shared);
    tl_bundle_destroy(packed);
    TL_TRY(status);
    return unpack_and_destroy(ctx, shared, from->out);
}

tl_status tl_model_from_packed(tl_context *ctx, const tl_bundle *packed, tl_model **out) {
    source from = {.bundle = packed, .out = out};
    return TL_CALL_OUT(ctx, "model_from_packed", out,
                       tl_with_inner_context(ctx, from_bundle, &from));
}

tl_status tl_model_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_model **out) {
    source from = {.name = name, .options = options, .out = out};
    return TL_CALL_OUT(ctx, "model_open", out, tl_with_inner_context(ctx, from_name, &from));
}

tl_status tl_model_share(tl_context *ctx, const char *name, const tl_model *model,
                         const tl_shared_options *options, tl_model **out) {
    source from = {.name = name, .model = model, .options = options, .out = out};
    return TL_CALL_OUT(ctx, "model_share", out, tl_with_inner_context(ctx, from_model, &from));
}
