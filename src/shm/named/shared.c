/* Named shared tensors and bundles. They have no members, so they keep no descriptor if they can
 * avoid it. */
#include "shm/named/shared.h"

#include "os/liveness.h"
#include "shm/segment/buffer.h"
#include "tensor/check.h"
#include "tensor/copy.h"
#include "tensor/packed.h"

static tl_status as_tensor(tl_context *ctx, tl_segment *segment, tl_tensor **out) {
    bool read_only = segment->flags & TL_SHARED_READ_ONLY;
    tl_storage *storage;
    TL_TRY(tl_segment_as_storage(ctx, segment, read_only, &storage));
    tl_tensor view = tl_field_view(segment, 0, 0, storage);
    view.read_only = read_only;
    return tl_tensor_handle(ctx, &view, out);
}

/* The handle is made before the name appears, since a replacement cannot be undone. */
typedef struct sharing {
    const void *source; /* the tensor or bundle to copy, or NULL */
    tl_tensor **tensor;
    tl_bundle **bundle;
    tl_use_bundle_fn *use;
    void *user;
} sharing;

static tl_status fill_tensor(tl_context *ctx, tl_segment *segment, const void *user) {
    const sharing *job = user;
    if (job->source != NULL) {
        TL_TRY(tl_is_persistent(segment) ? tl_check_storable(ctx, "x", job->source) : TL_OK);
        tl_tensor view = tl_field_view(segment, 0, 0, NULL);
        tl_copy_elements(ctx, job->source, &view);
        TL_TRY(tl_confirm_leases(ctx));
    }
    TL_TRY(as_tensor(ctx, segment, job->tensor));
    return tl_destroy_on_failure(ctx, tl_tensor_destroy_untyped, *job->tensor);
}

static tl_status create_like(tl_context *ctx, const char *name, const tl_tensor *x, bool copying,
                             const tl_shared_options *options, tl_tensor **out) {
    tl_field field = tl_field_like("", x);
    tl_contents contents = {.kind = TL_SEGMENT_TENSOR, .fields = &field, .field_count = 1};
    tl_tensor *made = NULL;
    sharing job = {.source = copying ? x : NULL, .tensor = &made};
    if (copying && tl_has_layout(x, TL_LAYOUT_ROW_MAJOR) && !tl_is_packed_layer(x) &&
        ctx->frame->confirm == NULL) {
        contents.elements = x->data;
        job.source = NULL;
    }
    tl_segment *segment;
    TL_TRY(tl_segment_create(ctx, name, &contents, fill_tensor, &job, options, &segment));
    tl_os_liveness_keep_by_mapping(&segment->mapping.file);
    if (segment->created) {
        *out = made;
        return TL_OK;
    }
    TL_TRY(tl_confirm_leases(ctx));
    TL_TRY(as_tensor(ctx, segment, out));
    tl_tensor_destroy(made); /* if another process took the name at the last moment */
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, tl_dtype dtype, const int64_t *shape,
                        size_t rank, const tl_shared_options *options, tl_tensor **out) {
    tl_tensor description;
    TL_TRY(tl_describe(ctx, dtype, shape, rank, &description));
    return create_like(ctx, name, &description, false, options, out);
}

tl_status tl_shared_create(tl_context *ctx, const char *name, tl_dtype dtype, const int64_t *shape,
                           size_t rank, const tl_shared_options *options, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "shared_create", out,
                       create(ctx, name, dtype, shape, rank, options, out));
}

static tl_status create_from(tl_context *ctx, const char *name, const tl_tensor *x,
                             const tl_shared_options *options, tl_tensor **out) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_ALL_DTYPES));
    return create_like(ctx, name, x, true, options, out);
}

tl_status tl_shared_create_from(tl_context *ctx, const char *name, const tl_tensor *x,
                                const tl_shared_options *options, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "shared_create_from", out, create_from(ctx, name, x, options, out));
}

static tl_status open_tensor(tl_context *ctx, const char *name, const tl_shared_options *options,
                             tl_tensor **out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_TENSOR, options, &segment));
    tl_os_liveness_keep_by_mapping(&segment->mapping.file);
    return as_tensor(ctx, segment, out);
}

tl_status tl_shared_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_tensor **out) {
    return TL_CALL_OUT(ctx, "shared_open", out, open_tensor(ctx, name, options, out));
}

tl_status tl_return_bundle(tl_context *ctx, tl_segment *segment, tl_bundle *made, tl_bundle **out) {
    tl_os_liveness_keep_by_mapping(&segment->mapping.file);
    if (segment->created) {
        *out = made;
        return TL_OK;
    }
    TL_TRY(tl_segment_as_bundle(ctx, segment, out));
    tl_bundle_destroy(made); /* if another process took the name at the last moment */
    return TL_OK;
}

static tl_status fill_bundle(tl_context *ctx, tl_segment *segment, const void *user) {
    const sharing *job = user;
    TL_TRY(tl_check_storable_in(ctx, segment, job->source));
    TL_TRY(tl_copy_to_buffer(ctx, job->source, segment, 0));
    TL_TRY(tl_segment_as_bundle(ctx, segment, job->bundle));
    return job->use != NULL ? job->use(ctx, *job->bundle, job->user) : TL_OK;
}

tl_status tl_share_bundle(tl_context *ctx, const char *name, const tl_bundle *bundle,
                          const tl_shared_options *options, tl_use_bundle_fn *use, void *user,
                          tl_bundle **out) {
    tl_contents contents = {.kind = TL_SEGMENT_BUNDLE};
    tl_segment *segment;
    TL_TRY(tl_contents_of_bundle(ctx, bundle, &contents));
    tl_bundle *made = NULL;
    sharing job = {.source = bundle, .bundle = &made, .use = use, .user = user};
    TL_TRY(tl_segment_create(ctx, name, &contents, fill_bundle, &job, options, &segment));
    if (use == NULL || segment->created) {
        return tl_return_bundle(ctx, segment, made, out);
    }
    TL_TRY(tl_return_bundle(ctx, segment, NULL, out));
    TL_TRY(use(ctx, *out, user));
    tl_bundle_destroy(made);
    return TL_OK;
}

tl_status tl_bundle_share(tl_context *ctx, const char *name, const tl_bundle *bundle,
                          const tl_shared_options *options, tl_bundle **out) {
    return TL_CALL_OUT(ctx, "bundle_share", out,
                       tl_share_bundle(ctx, name, bundle, options, NULL, NULL, out));
}

static tl_status open_bundle(tl_context *ctx, const char *name, const tl_shared_options *options,
                             tl_bundle **out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_BUNDLE, options, &segment));
    return tl_return_bundle(ctx, segment, NULL, out);
}

tl_status tl_bundle_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_bundle **out) {
    return TL_CALL_OUT(ctx, "bundle_open", out, open_bundle(ctx, name, options, out));
}
