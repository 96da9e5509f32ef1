/* A model as a bundle, of its program and its constants, and so in shared memory. */
#include "runner/inner_context.h"
#include "runner/program/decode.h"
#include "shm/named/shared.h"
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

/* What a model is opened from: a bundle or a name. */
typedef struct source {
    const tl_bundle *bundle;
    const char *name;
    const tl_shared_options *options;
    tl_model **out;
} source;

/* A handle on a tensor of the bundle, or a copy if it might change, as a board's does. */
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

static tl_status from_name(tl_context *ctx, void *user) {
    const source *from = user;
    tl_bundle *shared = NULL;
    TL_TRY(tl_bundle_open(ctx, from->name, from->options, &shared));
    const tl_status status = unpack(ctx, shared, from->out);
    tl_bundle_destroy(shared);
    return status;
}

static tl_status use_shared(tl_context *ctx, const tl_bundle *shared, void *user) {
    tl_model **model = user;
    tl_model_destroy(*model);
    *model = NULL;
    return tl_with_inner_context(ctx, from_bundle, &(source){.bundle = shared, .out = model});
}

/* The shared model is opened before the name appears, since a replacement cannot be undone. */
static tl_status share(tl_context *ctx, const char *name, const tl_model *model,
                       const tl_shared_options *options, tl_model **out) {
    tl_bundle *packed = NULL, *shared = NULL;
    tl_model *opened = NULL;
    TL_TRY(pack(ctx, model, &packed));
    const tl_status status =
        tl_share_bundle(ctx, name, packed, options, use_shared, (void *)&opened, &shared);
    if (status != TL_OK) {
        tl_model_destroy(opened);
        return status;
    }
    tl_bundle_destroy(packed);
    tl_bundle_destroy(shared);
    *out = opened;
    return TL_OK;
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
    return TL_CALL_OUT(ctx, "model_share", out, share(ctx, name, model, options, out));
}
