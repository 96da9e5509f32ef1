/* Named shared tensors and bundles. They have no members, so they keep no descriptor if they can
 * avoid it. */
#include "os/liveness.h"
#include "shm/segment/buffer.h"
#include "tensor/check.h"
#include "tensor/copy.h"
#include "tensor/packed.h"

static tl_status as_tensor(tl_context *ctx, tl_segment *segment, tl_tensor **out) {
    bool read_only = segment->flags & TL_SHARED_READ_ONLY;
    tl_os_liveness_keep_by_mapping(&segment->mapping.file);
    tl_storage *storage;
    TL_TRY(tl_segment_as_storage(ctx, segment, read_only, &storage));
    tl_tensor view = tl_field_view(segment, 0, 0, storage);
    view.read_only = read_only;
    return tl_tensor_handle(ctx, &view, out);
}

static tl_status create_like(tl_context *ctx, const char *name, const tl_tensor *x,
                             tl_fill_fn *fill, const tl_shared_options *options, tl_tensor **out) {
    tl_field field = tl_field_like("", x);
    tl_contents contents = {.kind = TL_SEGMENT_TENSOR, .fields = &field, .field_count = 1};
    if (fill != NULL && tl_has_layout(x, TL_LAYOUT_ROW_MAJOR) && !tl_is_packed_layer(x) &&
        ctx->frame->confirm == NULL) {
        contents.elements = x->data;
        fill = NULL;
    }
    tl_segment *segment;
    TL_TRY(tl_segment_create(ctx, name, &contents, fill, x, options, &segment));
    TL_TRY(tl_confirm_leases(ctx)); /* if it was opened instead, and so `fill` did not run */
    return as_tensor(ctx, segment, out);
}

static tl_status create(tl_context *ctx, const char *name, tl_dtype dtype, const int64_t *shape,
                        size_t rank, const tl_shared_options *options, tl_tensor **out) {
    tl_tensor description;
    TL_TRY(tl_describe(ctx, dtype, shape, rank, &description));
    return create_like(ctx, name, &description, NULL, options, out);
}

tl_status tl_shared_create(tl_context *ctx, const char *name, tl_dtype dtype, const int64_t *shape,
                           size_t rank, const tl_shared_options *options, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "shared_create", out,
                       create(ctx, name, dtype, shape, rank, options, out));
}

static tl_status copy_tensor(tl_context *ctx, tl_segment *segment, const void *x) {
    TL_TRY(tl_is_persistent(segment) ? tl_check_storable(ctx, "x", x) : TL_OK);
    tl_tensor view = tl_field_view(segment, 0, 0, NULL);
    tl_copy_elements(ctx, x, &view);
    return tl_confirm_leases(ctx);
}

static tl_status create_from(tl_context *ctx, const char *name, const tl_tensor *x,
                             const tl_shared_options *options, tl_tensor **out) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_ALL_DTYPES));
    return create_like(ctx, name, x, copy_tensor, options, out);
}

tl_status tl_shared_create_from(tl_context *ctx, const char *name, const tl_tensor *x,
                                const tl_shared_options *options, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "shared_create_from", out, create_from(ctx, name, x, options, out));
}

static tl_status open_tensor(tl_context *ctx, const char *name, const tl_shared_options *options,
                             tl_tensor **out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_TENSOR, options, &segment));
    return as_tensor(ctx, segment, out);
}

tl_status tl_shared_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_tensor **out) {
    return TL_CALL_OUT(ctx, "shared_open", out, open_tensor(ctx, name, options, out));
}

static tl_status as_bundle(tl_context *ctx, tl_segment *segment, tl_bundle **out) {
    tl_os_liveness_keep_by_mapping(&segment->mapping.file);
    return tl_segment_as_bundle(ctx, segment, out);
}

static tl_status copy_bundle(tl_context *ctx, tl_segment *segment, const void *bundle) {
    TL_TRY(tl_check_storable_in(ctx, segment, bundle));
    return tl_copy_to_buffer(ctx, bundle, segment, 0);
}

static tl_status share_bundle(tl_context *ctx, const char *name, const tl_bundle *bundle,
                              const tl_shared_options *options, tl_bundle **out) {
    tl_contents contents = {.kind = TL_SEGMENT_BUNDLE};
    tl_segment *segment;
    TL_TRY(tl_contents_of_bundle(ctx, bundle, &contents));
    TL_TRY(tl_segment_create(ctx, name, &contents, copy_bundle, bundle, options, &segment));
    return as_bundle(ctx, segment, out);
}

tl_status tl_bundle_share(tl_context *ctx, const char *name, const tl_bundle *bundle,
                          const tl_shared_options *options, tl_bundle **out) {
    return TL_CALL_OUT(ctx, "bundle_share", out, share_bundle(ctx, name, bundle, options, out));
}

static tl_status open_bundle(tl_context *ctx, const char *name, const tl_shared_options *options,
                             tl_bundle **out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_BUNDLE, options, &segment));
    return as_bundle(ctx, segment, out);
}

tl_status tl_bundle_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_bundle **out) {
    return TL_CALL_OUT(ctx, "bundle_open", out, open_bundle(ctx, name, options, out));
}
