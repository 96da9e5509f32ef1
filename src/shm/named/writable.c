/* Writable bundles. The handle is a tl_bundle whose storage is not frozen, so that nothing takes
 * its tensors for immutable. Its own handles are read-only like any bundle's, and its anchor says
 * whether those that it gives out are. */
#include "tenlane/writable.h"

#include "os/liveness.h"
#include "shm/segment/buffer.h"
#include "tensor/bundle.h"
#include "tensor/check.h"
#include "tensor/copy.h"
#include "tensor/packed.h"

const tl_bundle *tl_writable_bundle_view(const tl_writable_bundle *bundle) {
    return (const tl_bundle *)bundle;
}

void tl_writable_bundle_destroy(tl_writable_bundle *bundle) {
    tl_bundle_destroy((tl_bundle *)bundle);
}

static tl_status as_handle(tl_context *ctx, tl_segment *segment, tl_writable_bundle **out) {
    const bool read_only = segment->flags & TL_SHARED_READ_ONLY;
    tl_storage *storage;
    tl_bundle *view;
    TL_TRY(tl_segment_as_storage(ctx, segment, read_only, &storage));
    TL_TRY(tl_buffer_as_bundle(ctx, segment, 0, storage, &view));
    TL_REQUIRE(ctx, tl_bundle_first_quantized(view) == NULL, TL_ERR_FORMAT,
               "segment %s is damaged: a writable bundle has no quantised tensor",
               tl_quote(segment->mapping.name).text);
    view->anchor->read_only = read_only;
    *out = (tl_writable_bundle *)view;
    return TL_OK;
}

typedef struct creation {
    const tl_bundle *source;         /* may be NULL */
    const tl_tensor *const *initial; /* may be NULL */
    tl_writable_bundle **made;
} creation;

/* The handle is made before the name appears, since a replacement cannot be undone. */
static tl_status fill(tl_context *ctx, tl_segment *segment, const void *user) {
    const creation *job = user;
    const tl_contents *contents = &segment->layout.contents;
    if (job->source != NULL) {
        TL_TRY(tl_check_storable_in(ctx, segment, job->source));
        TL_TRY(tl_copy_to_buffer(ctx, job->source, segment, 0));
    }
    for (size_t field = 0; job->initial != NULL && field < contents->field_count; field++) {
        const tl_tensor *x = job->initial[field];
        if (x != NULL) {
            const char *name = contents->fields[field].name;
            TL_TRY(tl_is_persistent(segment) ? tl_check_storable(ctx, name, x) : TL_OK);
            tl_tensor view = tl_field_view(segment, 0, field, NULL);
            tl_copy_elements(ctx, x, &view);
        }
    }
    TL_TRY(tl_confirm_leases(ctx));
    return as_handle(ctx, segment, job->made);
}

static tl_status create_segment(tl_context *ctx, const char *name, const tl_contents *contents,
                                creation job, const tl_shared_options *options,
                                tl_writable_bundle **out) {
    tl_writable_bundle *made = NULL;
    job.made = &made;
    tl_segment *segment;
    TL_TRY(tl_segment_create(ctx, name, contents, fill, &job, options, &segment));
    tl_os_liveness_keep_by_mapping(&segment->mapping.file);
    if (segment->created) {
        *out = made;
        return TL_OK;
    }
    TL_TRY(tl_confirm_leases(ctx));
    TL_TRY(as_handle(ctx, segment, out));
    tl_writable_bundle_destroy(made); /* if another process took the name at the last moment */
    return TL_OK;
}

static tl_status check_initial(tl_context *ctx, const tl_field *field, const tl_tensor *x) {
    tl_tensor description;
    TL_TRY(tl_describe(ctx, field->dtype, field->shape, field->rank, &description));
    TL_TRY(tl_check_input(ctx, "an initial tensor", x, TL_ALL_DTYPES));
    TL_TRY(tl_check_dtype(ctx, tl_quote(field->name).text, x->dtype, TL_ONLY(field->dtype)));
    return tl_check_shape(ctx, tl_quote(field->name).text, x, field->shape, field->rank);
}

static tl_status create(tl_context *ctx, const char *name, const tl_field *fields, size_t count,
                        const tl_tensor *const *initial, const tl_shared_options *options,
                        tl_writable_bundle **out) {
    tl_contents contents = {.kind = TL_SEGMENT_WRITABLE_BUNDLE};
    TL_TRY(tl_contents_of_fields(ctx, fields, count, &contents));
    for (size_t field = 0; initial != NULL && field < count; field++) {
        TL_TRY(initial[field] != NULL ? check_initial(ctx, &fields[field], initial[field]) : TL_OK);
    }
    return create_segment(ctx, name, &contents, (creation){.initial = initial}, options, out);
}

tl_status tl_writable_bundle_create(tl_context *ctx, const char *name, const tl_field *fields,
                                    size_t count, const tl_tensor *const *initial,
                                    const tl_shared_options *options, tl_writable_bundle **out) {
    return TL_CALL_OUT(ctx, "writable_bundle_create", out,
                       create(ctx, name, fields, count, initial, options, out));
}

static tl_status create_from(tl_context *ctx, const char *name, const tl_bundle *bundle,
                             const tl_shared_options *options, tl_writable_bundle **out) {
    tl_contents contents = {.kind = TL_SEGMENT_WRITABLE_BUNDLE};
    TL_TRY(tl_contents_of_bundle(ctx, bundle, &contents));
    const char *quantized = tl_bundle_first_quantized(bundle);
    TL_REQUIRE(ctx, quantized == NULL, TL_ERR_DTYPE,
               "%s is quantised, and so cannot be written: dequantize it into a new bundle",
               tl_quote(quantized).text);
    return create_segment(ctx, name, &contents, (creation){.source = bundle}, options, out);
}

tl_status tl_writable_bundle_create_from(tl_context *ctx, const char *name, const tl_bundle *bundle,
                                         const tl_shared_options *options,
                                         tl_writable_bundle **out) {
    return TL_CALL_OUT(ctx, "writable_bundle_create_from", out,
                       create_from(ctx, name, bundle, options, out));
}

static tl_status open_bundle(tl_context *ctx, const char *name, const tl_shared_options *options,
                             tl_writable_bundle **out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_WRITABLE_BUNDLE, options, &segment));
    tl_os_liveness_keep_by_mapping(&segment->mapping.file);
    return as_handle(ctx, segment, out);
}

tl_status tl_writable_bundle_open(tl_context *ctx, const char *name,
                                  const tl_shared_options *options, tl_writable_bundle **out) {
    return TL_CALL_OUT(ctx, "writable_bundle_open", out, open_bundle(ctx, name, options, out));
}

static tl_status get(tl_context *ctx, const tl_bundle *view, const char *name, tl_tensor **out) {
    TL_TRY(tl_bundle_fetch(ctx, view, name, false, out));
    (*out)->read_only = view->anchor->read_only;
    return TL_OK;
}

tl_status tl_writable_bundle_get(tl_context *ctx, const tl_writable_bundle *bundle,
                                 const char *name, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "writable_bundle_get", out,
                       get(ctx, tl_writable_bundle_view(bundle), name, out));
}

static tl_status snapshot(tl_context *ctx, const tl_bundle *bundle, tl_bundle **out) {
    TL_REQUIRE_POINTER(ctx, bundle);
    tl_bundle *copy;
    TL_TRY(tl_bundle_new(ctx, &copy));
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        const char *name = tl_bundle_name(bundle, index);
        TL_TRY(tl_bundle_insert_copy(ctx, copy, name, tl_bundle_tensor(bundle, index)));
    }
    for (size_t index = 0; index < tl_bundle_metadata_count(bundle); index++) {
        TL_TRY(tl_bundle_put_typed_metadata(ctx, copy, tl_bundle_metadata_key(bundle, index),
                                            &tl_bundle_metadata_at(bundle, index)->value));
    }
    *out = copy;
    return TL_OK;
}

tl_status tl_writable_bundle_snapshot(tl_context *ctx, const tl_writable_bundle *bundle,
                                      tl_bundle **out) {
    return TL_CALL_OUT(ctx, "writable_bundle_snapshot", out,
                       snapshot(ctx, tl_writable_bundle_view(bundle), out));
}
