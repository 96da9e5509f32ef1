/* Tensors and bundles that are views of a segment's buffers. */
#include "shm/segment/buffer.h"

#include "tensor/bundle.h"
#include "tensor/copy.h"
#include "tensor/packed.h"
#include "tensor/result.h"
#include "tensor/view.h"

void tl_cover_segment(const tl_segment *segment, tl_release_fn release, void *user,
                      tl_storage *storage) {
    storage->is_foreign = true;
    storage->foreign = (tl_foreign_memory){.release = release,
                                           .user = user,
                                           .device = segment->mapping.file.device,
                                           .inode = segment->mapping.file.inode,
                                           .file_start = segment->mapping.base};
}

tl_status tl_segment_as_storage(tl_context *ctx, tl_segment *segment, bool read_only,
                                tl_storage **storage) {
    /* This covers the header too, which shares a page with the first elements where pages are
     * large. */
    int error =
        read_only ? tl_os_shared_protect(segment->mapping.base, segment->layout.bytes, true) : 0;
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot make %s read-only",
                          tl_quote(segment->mapping.name).text);
    }
    segment->is_read_only = read_only;
    tl_tensor *whole;
    TL_TRY(tl_tensor_allocate(ctx, &(tl_tensor){.dtype = TL_U8, .rank = 1}, &whole));
    tl_cover_segment(segment, tl_segment_release, segment, whole->storage);
    tl_segment_retain(segment);
    *storage = whole->storage;
    return tl_destroy_later(ctx, whole);
}

void tl_view_field(const tl_segment *segment, size_t buffer, size_t field, tl_tensor *view) {
    const tl_field *described = &segment->layout.contents.fields[field];
    view->data = tl_field_data(segment, buffer, field);
    view->dtype = described->dtype;
    view->rank = described->rank;
    for (size_t axis = 0; axis < described->rank; axis++) {
        view->shape[axis] = described->shape[axis];
    }
    tl_set_layout(view, TL_LAYOUT_ROW_MAJOR);
}

tl_tensor tl_field_view(const tl_segment *segment, size_t buffer, size_t field,
                        tl_storage *storage) {
    tl_tensor view = {.storage = storage};
    tl_view_field(segment, buffer, field, &view);
    return view;
}

static tl_status check_fields(tl_context *ctx, const tl_field *fields, size_t count,
                              tl_string_map *seen) {
    for (size_t index = 0; index < count; index++) {
        const char *name = fields[index].name;
        TL_TRY(tl_check_utf8(ctx, "a field's name", name));
        TL_REQUIRE(ctx, tl_string_map_find(seen, name) == NULL, TL_ERR_ARGUMENT,
                   "two fields are named %s", tl_quote(name).text);
        TL_TRY(tl_string_map_add(ctx, seen, name, NULL));
        for (size_t axis = fields[index].rank; axis < TL_MAX_RANK; axis++) {
            TL_REQUIRE(ctx, fields[index].shape[axis] == 0, TL_ERR_SHAPE,
                       "field %s has rank %" PRIu32 ", but a size for axis %zu",
                       tl_quote(name).text, fields[index].rank, axis);
        }
    }
    return TL_OK;
}

tl_status tl_contents_of_fields(tl_context *ctx, const tl_field *fields, size_t field_count,
                                tl_contents *contents) {
    TL_REQUIRE(ctx, fields != NULL || field_count == 0, TL_ERR_ARGUMENT, "fields is NULL");
    contents->fields = fields;
    contents->field_count = field_count;
    tl_string_map seen = {0};
    tl_status status = check_fields(ctx, fields, field_count, &seen);
    tl_string_map_free(&seen, NULL);
    return status;
}

/* Adds the block formats and the encoded metadata values. */
static tl_status add_types(tl_context *ctx, const tl_bundle *bundle, tl_contents *contents) {
    size_t count = contents->field_count, bytes = 0;
    for (size_t index = 0; index < contents->metadata_count; index++) {
        bytes += tl_metadata_encode(&tl_bundle_metadata_at(bundle, index)->value, NULL);
    }
    tl_block_format *formats = tl_scratch(ctx, count * sizeof *formats + bytes);
    TL_TRY(tl_allocated(formats));
    for (size_t index = 0; index < count; index++) {
        formats[index] = tl_bundle_block_format(bundle, tl_bundle_name(bundle, index));
    }
    char *next = (char *)(formats + count);
    contents->formats = formats;
    contents->values = next;
    contents->value_bytes = bytes;
    for (size_t index = 0; index < contents->metadata_count; index++) {
        next += tl_metadata_encode(&tl_bundle_metadata_at(bundle, index)->value, next);
    }
    return TL_OK;
}

tl_status tl_list_contents(tl_context *ctx, const tl_bundle *bundle, bool has_types,
                           tl_contents *contents) {
    size_t count = tl_bundle_count(bundle), keys = tl_bundle_metadata_count(bundle);
    tl_field *fields = tl_scratch(ctx, count * sizeof *fields + 2 * keys * sizeof(char *));
    TL_TRY(tl_allocated(fields));
    const char **metadata = (const char **)(fields + count);
    for (size_t index = 0; index < count; index++) {
        fields[index] =
            tl_field_like(tl_bundle_name(bundle, index), tl_bundle_tensor(bundle, index));
    }
    for (size_t index = 0; index < keys; index++) {
        metadata[2 * index] = tl_bundle_metadata_key(bundle, index);
        metadata[2 * index + 1] = has_types ? "" : tl_bundle_metadata_at(bundle, index)->text;
    }
    contents->fields = fields;
    contents->field_count = count;
    contents->metadata = metadata;
    contents->metadata_count = keys;
    return has_types ? add_types(ctx, bundle, contents) : TL_OK;
}

tl_status tl_contents_of_bundle(tl_context *ctx, const tl_bundle *bundle, tl_contents *contents) {
    TL_TRY(tl_check_bundle_whole(ctx, bundle));
    bool has_types = tl_bundle_first_quantized(bundle) || tl_bundle_first_typed_key(bundle);
    return tl_list_contents(ctx, bundle, has_types, contents);
}

tl_status tl_check_storable_in(tl_context *ctx, const tl_segment *segment,
                               const tl_bundle *bundle) {
    return tl_is_persistent(segment) ? tl_check_bundle_storable(ctx, bundle) : TL_OK;
}

static tl_status copy_field(tl_context *ctx, const tl_bundle *bundle, const char *name,
                            tl_tensor *view) {
    const tl_tensor *x;
    TL_TRY(tl_bundle_read(ctx, bundle, name, &x));
    tl_copy_elements(ctx, x, view);
    return TL_OK;
}

tl_status tl_copy_to_buffer(tl_context *ctx, const tl_bundle *bundle, const tl_segment *segment,
                            size_t buffer) {
    const tl_contents *contents = &segment->layout.contents;
    for (size_t field = 0; field < contents->field_count; field++) {
        tl_tensor view = tl_field_view(segment, buffer, field, NULL);
        const char *name = contents->fields[field].name;
        /* The frame frees a lazy tensor before the next is read. */
        TL_TRY(TL_NESTED(ctx, "bundle_get", copy_field(ctx, bundle, name, &view)));
    }
    return TL_OK;
}

static tl_status add_metadata(tl_context *ctx, const tl_segment *segment, tl_bundle *bundle) {
    const tl_contents *contents = &segment->layout.contents;
    tl_byte_reader values = {.data = contents->values, .bytes = contents->value_bytes};
    for (size_t index = 0; index < contents->metadata_count; index++) {
        const char *const *pair = contents->metadata + 2 * index;
        if (contents->values == NULL) {
            TL_TRY(tl_bundle_put_metadata(ctx, bundle, pair[0], pair[1]));
            continue;
        }
        tl_encoded_metadata encoded;
        TL_REQUIRE(ctx, tl_take_metadata(&values, &encoded), TL_ERR_FORMAT,
                   "segment %s is damaged: the metadata %s has no valid value",
                   tl_quote(segment->mapping.name).text, tl_quote(pair[0]).text);
        tl_held_metadata *held;
        TL_TRY(tl_metadata_decode(ctx, &encoded, &held));
        TL_TRY(tl_bundle_take_metadata(ctx, bundle, pair[0], held));
    }
    return TL_OK;
}

tl_status tl_buffer_as_tensors(tl_context *ctx, const tl_segment *segment, size_t buffer,
                               tl_storage *storage, tl_bundle **out) {
    const tl_contents *contents = &segment->layout.contents;
    tl_bundle *bundle;
    TL_TRY(tl_bundle_new(ctx, &bundle));
    for (size_t field = 0; field < contents->field_count; field++) {
        const char *name = contents->fields[field].name;
        TL_REQUIRE(ctx, !tl_bundle_contains(bundle, name), TL_ERR_FORMAT,
                   "segment %s is damaged: two tensors are named %s",
                   tl_quote(segment->mapping.name).text, tl_quote(name).text);
        tl_tensor view = tl_field_view(segment, buffer, field, storage);
        TL_TRY(tl_bundle_insert(ctx, bundle, name, &view, tl_format_of_field(contents, field)));
    }
    tl_tensor whole = {
        .storage = storage, .data = segment->mapping.base, .dtype = TL_U8, .rank = 1};
    *out = bundle;
    return tl_tensor_handle(ctx, &whole, &bundle->anchor);
}

tl_status tl_buffer_as_bundle(tl_context *ctx, const tl_segment *segment, size_t buffer,
                              tl_storage *storage, tl_bundle **out) {
    tl_bundle *bundle;
    TL_TRY(tl_buffer_as_tensors(ctx, segment, buffer, storage, &bundle));
    TL_TRY(add_metadata(ctx, segment, bundle));
    *out = bundle;
    return TL_OK;
}

tl_status tl_segment_as_bundle(tl_context *ctx, tl_segment *segment, tl_bundle **out) {
    tl_storage *storage;
    TL_TRY(tl_segment_as_storage(ctx, segment, true, &storage));
    storage->frozen = true;
    return tl_buffer_as_bundle(ctx, segment, 0, storage, out);
}
