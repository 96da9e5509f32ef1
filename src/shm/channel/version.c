/* Checking, writing and reading a board's versions. Their metadata is stored as in GGUF: each key
 * as a string, and then its value. */
#include "shm/channel/version.h"

#include "shm/segment/buffer.h"
#include "shm/sync/guard.h"
#include "tensor/bundle.h"
#include "tensor/check.h"

#include <string.h>

static char *room_of(const tl_segment *board, size_t buffer) {
    char *rooms = (char *)(tl_version_records(board) + board->layout.buffer_count);
    return rooms + buffer * board->layout.contents.metadata_bytes;
}

/* Returns the size of the encoding, and writes it unless `room` is NULL. */
static size_t encode_metadata(const tl_bundle *bundle, char *room) {
    size_t at = 0;
    for (size_t index = 0; index < tl_bundle_metadata_count(bundle); index++) {
        const char *key = tl_bundle_metadata_key(bundle, index);
        at += tl_encode_string((tl_metadata_string){key, strlen(key)},
                               room != NULL ? room + at : NULL);
        at += tl_metadata_encode(&tl_bundle_metadata_at(bundle, index)->value,
                                 room != NULL ? room + at : NULL);
    }
    return at;
}

static tl_status check_same_fields(tl_context *ctx, const tl_segment *board,
                                   const tl_bundle *bundle) {
    const tl_contents *contents = &board->layout.contents;
    for (size_t index = 0; index < contents->field_count; index++) {
        const tl_field *field = &contents->fields[index];
        const tl_string_map_entry *given = tl_string_map_find(&bundle->tensors, field->name);
        TL_REQUIRE(ctx, given != NULL, TL_ERR_NOT_FOUND, "the bundle lacks the board's tensor %s",
                   tl_quote(field->name).text);
        const tl_tensor *x = given->value;
        TL_REQUIRE(ctx, x->dtype == field->dtype, TL_ERR_DTYPE, "%s is %s, and the board's is %s",
                   tl_quote(field->name).text, tl_dtype_name(x->dtype),
                   tl_dtype_name(field->dtype));
        TL_REQUIRE(
            ctx, tl_bundle_block_format(bundle, field->name) == tl_format_of_field(contents, index),
            TL_ERR_DTYPE, "%s does not have the block format of the board's",
            tl_quote(field->name).text);
        TL_REQUIRE(ctx, tl_has_shape(x, field->shape, field->rank), TL_ERR_SHAPE,
                   "%s has shape %s, and the board's has %s", tl_quote(field->name).text,
                   tl_shape_of(x).text, tl_shape_text(field->shape, field->rank).text);
    }
    TL_REQUIRE(ctx, tl_bundle_count(bundle) == contents->field_count, TL_ERR_SHAPE,
               "the bundle has %zu tensors, and the board has %zu", tl_bundle_count(bundle),
               contents->field_count);
    return TL_OK;
}

tl_status tl_check_version(tl_context *ctx, const tl_segment *board, const tl_bundle *bundle) {
    TL_TRY(check_same_fields(ctx, board, bundle));
    size_t bytes = encode_metadata(bundle, NULL);
    TL_REQUIRE(ctx, bytes <= board->layout.contents.metadata_bytes, TL_ERR_LIMIT,
               "the metadata takes %zu bytes, and a version of %s has room for %" PRIu32
               ": create the board with a larger metadata_bytes",
               bytes, tl_quote(board->mapping.name).text, board->layout.contents.metadata_bytes);
    return tl_check_storable_in(ctx, board, bundle);
}

tl_status tl_write_version(tl_context *ctx, const tl_segment *board, const tl_bundle *bundle,
                           size_t buffer) {
    tl_version_record *record = &tl_version_records(board)[buffer];
    tl_next_generation(&record->generation);
    atomic_store(&record->has_metadata, true);
    atomic_store(&record->metadata_bytes,
                 (uint32_t)encode_metadata(bundle, room_of(board, buffer)));
    return tl_copy_to_buffer(ctx, bundle, board, buffer);
}

static tl_status fail_damaged(tl_context *ctx, const tl_segment *board) {
    return tl_fail(ctx, TL_ERR_FORMAT, "segment %s is damaged: a version's metadata is not valid",
                   tl_quote(board->mapping.name).text);
}

/* It decodes a private copy, in which no other process can change a length that was checked. */
static tl_status decode_metadata(tl_context *ctx, const tl_segment *board, size_t buffer,
                                 tl_bundle *bundle) {
    size_t bytes = atomic_load(&tl_version_records(board)[buffer].metadata_bytes);
    if (bytes == 0) {
        return TL_OK;
    }
    if (bytes > board->layout.contents.metadata_bytes) {
        return fail_damaged(ctx, board);
    }
    char *copy = tl_scratch(ctx, bytes);
    TL_TRY(tl_allocated(copy));
    tl_byte_reader cursor = {.data = memcpy(copy, room_of(board, buffer), bytes), .bytes = bytes};
    while (cursor.at < bytes) {
        tl_metadata_string key = tl_take_string(&cursor);
        size_t key_end = cursor.at;
        tl_encoded_metadata encoded;
        if (!tl_take_metadata(&cursor, &encoded) || !tl_is_plain_text(key)) {
            return fail_damaged(ctx, board);
        }
        copy[key_end] = '\0'; /* over the value's type, which has been read */
        tl_held_metadata *held;
        TL_TRY(tl_metadata_decode(ctx, &encoded, &held));
        TL_TRY(tl_bundle_take_metadata(ctx, bundle, key.text, held));
    }
    return TL_OK;
}

tl_status tl_read_version(tl_context *ctx, const tl_segment *board, size_t buffer,
                          tl_storage *storage, tl_bundle **out) {
    if (!atomic_load(&tl_version_records(board)[buffer].has_metadata)) {
        return tl_buffer_as_bundle(ctx, board, buffer, storage, out);
    }
    tl_bundle *bundle;
    TL_TRY(tl_buffer_as_tensors(ctx, board, buffer, storage, &bundle));
    TL_TRY(decode_metadata(ctx, board, buffer, bundle));
    *out = bundle;
    return TL_OK;
}
