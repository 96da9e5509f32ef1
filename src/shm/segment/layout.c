/* Writing and parsing a segment's field table, and computing its layout. */
#include "shm/segment/layout.h"

#include "shm/control/barrier.h"
#include "shm/control/board.h"
#include "shm/control/format_1.h"
#include "shm/control/group.h"
#include "shm/control/loader.h"
#include "shm/control/mutex.h"
#include "shm/control/queue.h"
#include "shm/control/semaphore.h"
#include "shm/liveness/hold.h"
#include "tensor/bundle.h"
#include "tensor/check.h"

#include <errno.h>
#include <string.h>

#define SEGMENT_BYTES_LIMIT (UINT64_C(1) << 60)

const char *tl_segment_kind_name(tl_segment_kind kind) {
    static const char names[][16] = {"unknown",   "tensor",          "bundle", "mutex",
                                     "semaphore", "barrier",         "queue",  "loader",
                                     "board",     "writable-bundle", "group"};
    return names[kind < sizeof names / sizeof *names ? kind : 0];
}

tl_status tl_check_count(tl_context *ctx, const char *what, uint64_t value, uint64_t limit,
                         const char *constant) {
    TL_REQUIRE(ctx, value != 0, TL_ERR_ARGUMENT, "%s must be at least 1", what);
    TL_REQUIRE(ctx, value <= limit, TL_ERR_LIMIT,
               "%s is %" PRIu64 ", and the limit is %" PRIu64 " (%s)", what, value, limit,
               constant);
    return TL_OK;
}

tl_field tl_field_like(const char *name, const tl_tensor *x) {
    tl_field field = {.name = name, .dtype = x->dtype, .rank = (uint32_t)x->rank};
    memcpy(field.shape, x->shape, x->rank * sizeof *x->shape);
    return field;
}

/* The size of the table's metadata, were it encoded as a board's version stores it. */
static size_t encoded_metadata_bytes(const tl_contents *contents) {
    enum { KEY_PREFIX_BYTES = 8, TEXT_PREFIX_BYTES = 12 };
    size_t bytes = contents->value_bytes;
    for (size_t index = 0; index < contents->metadata_count; index++) {
        const char *const *pair = contents->metadata + 2 * index;
        bytes += KEY_PREFIX_BYTES + strlen(pair[0]);
        bytes += contents->values == NULL ? TEXT_PREFIX_BYTES + strlen(pair[1]) : 0;
    }
    return bytes;
}

static tl_status measure_board(tl_context *ctx, tl_contents *contents, size_t *buffers,
                               size_t *control) {
    TL_TRY(TL_CHECK_COUNT(ctx, "readers", contents->capacity, TL_MAX_PARTICIPANTS));
    TL_TRY(TL_CHECK_COUNT(ctx, "writers", contents->extent, TL_MAX_PARTICIPANTS));
    *buffers = tl_board_buffers(contents->capacity, contents->extent);
    if (contents->metadata_bytes == 0) {
        size_t room = tl_board_default_room(encoded_metadata_bytes(contents), *buffers);
        contents->metadata_bytes = (uint32_t)tl_min_size(room, TL_MAX_METADATA_BYTES);
    }
    *control =
        tl_board_control_bytes(contents->capacity, contents->extent, contents->metadata_bytes);
    return TL_CHECK_COUNT(ctx, "metadata_bytes", contents->metadata_bytes, TL_MAX_METADATA_BYTES);
}

/* Validates the capacity and extent, and computes the number of buffers and the size of the control
 * block. */
static tl_status measure_kind(tl_context *ctx, tl_contents *contents, size_t *buffers,
                              size_t *control) {
    size_t capacity = contents->capacity;
    switch (contents->kind) {
    case TL_SEGMENT_TENSOR:
        *buffers = 1;
        *control = sizeof(tl_mutex_control);
        TL_REQUIRE(ctx, contents->field_count == 1, TL_ERR_FORMAT,
                   "the number of tensors is not 1");
        return TL_OK;
    case TL_SEGMENT_BUNDLE:
        *buffers = 1;
        return TL_OK;
    case TL_SEGMENT_WRITABLE_BUNDLE:
        *buffers = 1;
        *control = sizeof(tl_mutex_control);
        return TL_OK;
    case TL_SEGMENT_MUTEX:
        *control = sizeof(tl_mutex_control);
        return TL_OK;
    case TL_SEGMENT_SEMAPHORE:
        *control = tl_semaphore_control_bytes(capacity);
        return TL_CHECK_COUNT(ctx, "limit", capacity, TL_MAX_PERMITS);
    case TL_SEGMENT_BARRIER:
        *control = tl_barrier_control_bytes(capacity);
        return TL_CHECK_COUNT(ctx, "parties", capacity, TL_MAX_PARTICIPANTS);
    case TL_SEGMENT_QUEUE:
        *buffers = capacity;
        *control = tl_queue_control_bytes(capacity);
        return TL_CHECK_COUNT(ctx, "slots", capacity, TL_MAX_SLOTS);
    case TL_SEGMENT_LOADER:
        *buffers = capacity;
        *control = tl_loader_control_bytes(capacity) + contents->metadata_bytes;
        TL_TRY(TL_CHECK_COUNT(ctx, "batch_size", contents->extent, UINT32_MAX));
        return TL_CHECK_COUNT(ctx, "prefetch + held", capacity, TL_MAX_SLOTS);
    case TL_SEGMENT_BOARD:
        return measure_board(ctx, contents, buffers, control);
    case TL_SEGMENT_GROUP:
        *buffers = 2 * capacity;
        *control = tl_group_control_bytes(capacity);
        return TL_CHECK_COUNT(ctx, "size", capacity, TL_MAX_PARTICIPANTS);
    default:
        return tl_fail(ctx, TL_ERR_FORMAT, "there is no kind %" PRIu32, contents->kind);
    }
}

size_t tl_count_varying(const tl_contents *contents) {
    size_t count = 0;
    for (size_t index = 0; index < contents->field_count; index++) {
        count += tl_is_varying(&contents->fields[index]);
    }
    return count;
}

static tl_status measure_batch(tl_context *ctx, const tl_field *field, uint32_t samples,
                               size_t *bytes) {
    int64_t shape[TL_MAX_RANK + 1] = {samples};
    tl_tensor description;
    memcpy(shape + 1, field->shape, sizeof field->shape);
    shape[1] = tl_is_varying(field) ? 1 : shape[1];
    TL_TRY(tl_describe(ctx, field->dtype, shape + 1, field->rank, &description));
    TL_REQUIRE(ctx, field->rank < TL_MAX_RANK, TL_ERR_LIMIT,
               "field %s has %d axes, which leaves none for the batch", tl_quote(field->name).text,
               TL_MAX_RANK);
    TL_REQUIRE(ctx, !tl_is_varying(field) || tl_count(&description) > 0, TL_ERR_SHAPE,
               "field %s varies in length, and its other sizes must not be 0",
               tl_quote(field->name).text);
    TL_TRY(tl_describe(ctx, field->dtype, shape, field->rank + 1, &description));
    *bytes = tl_is_varying(field) ? 0 : tl_size_aligned(tl_bytes(&description));
    return TL_OK;
}

static tl_status measure_field(tl_context *ctx, const tl_contents *contents, size_t index,
                               size_t *bytes) {
    const tl_field *field = &contents->fields[index];
    if (contents->kind == TL_SEGMENT_LOADER) {
        return measure_batch(ctx, field, contents->extent, bytes);
    }
    tl_tensor description;
    TL_TRY(tl_describe(ctx, field->dtype, field->shape, field->rank, &description));
    tl_block_format format = tl_format_of_field(contents, index);
    if (format != 0) {
        int64_t unused[TL_MAX_RANK];
        TL_TRY(tl_shape_of_blocks(ctx, "a quantised tensor", &description, format, unused));
    }
    *bytes = tl_size_aligned(tl_bytes(&description));
    return TL_OK;
}

/* The offset in the table where the text ends. */
static size_t text_end(const tl_header *header) {
    return tl_size_sum(header->field_count * sizeof(tl_stored_field), header->text_bytes);
}

size_t tl_released_bits_offset(const tl_header *header) {
    _Static_assert(sizeof(tl_mutex_control) <= TL_ALIGNMENT, "the bits follow a tensor's mutex");
    if (header->version == TL_OLD_VERSION || (header->flags & TL_SHARED_PERSISTENT) ||
        !tl_is_only_tensors(header->kind)) {
        return 0;
    }
    size_t table = header->flags & TL_TYPED_TABLE ? 0 : text_end(header);
    return tl_size_aligned(sizeof *header + tl_min_size(table, TL_MAX_TABLE_BYTES)) + TL_ALIGNMENT;
}

static tl_status lay_out(tl_context *ctx, const tl_header *header, tl_segment_layout *layout) {
    tl_contents *contents = &layout->contents;
    size_t control_bytes = 0;
    TL_TRY(measure_kind(ctx, contents, &layout->buffer_count, &control_bytes));
    if (header->version == TL_OLD_VERSION) {
        TL_REQUIRE(ctx, header->kind <= TL_SEGMENT_BOARD, TL_ERR_FORMAT,
                   "format 1 has no kind %" PRIu32, header->kind);
        tl_format_1_measure(header->kind, header->capacity, header->extent, &layout->buffer_count,
                            &control_bytes);
    }
    if (contents->kind == TL_SEGMENT_GROUP) {
        layout->buffer_bytes = tl_group_buffer_bytes(contents->capacity);
    }
    for (size_t index = 0; index < contents->field_count; index++) {
        size_t bytes = 0;
        TL_TRY(measure_field(ctx, contents, index, &bytes));
        layout->field_offsets[index] = layout->buffer_bytes;
        layout->buffer_bytes = tl_size_sum(layout->buffer_bytes, bytes);
    }
    bool table_is_last = contents->formats != NULL;
    layout->control_offset =
        tl_size_aligned(sizeof(tl_header) + (table_is_last ? 0 : layout->table_bytes));
    layout->released_offset = tl_released_bits_offset(header);
    layout->data_offset = layout->released_offset != 0 ? layout->released_offset + TL_RELEASED_BYTES
                                                       : layout->control_offset + control_bytes;
    layout->data_offset += -layout->data_offset % TL_DATA_ALIGNMENT;
    size_t data_end = tl_size_sum(layout->data_offset,
                                  tl_size_product(layout->buffer_count, layout->buffer_bytes));
    layout->table_offset = table_is_last ? data_end : sizeof(tl_header);
    layout->bytes = tl_size_sum(data_end, table_is_last ? layout->table_bytes : 0);
    TL_REQUIRE(ctx, layout->bytes < SEGMENT_BYTES_LIMIT, TL_ERR_LIMIT,
               "the segment would have 2^60 bytes or more");
    return TL_OK;
}

static size_t table_bytes(const tl_header *header) {
    if ((header->flags & TL_TYPED_TABLE) == 0) {
        return text_end(header);
    }
    size_t format_bytes = header->field_count * sizeof(tl_block_format);
    return tl_size_sum(text_end(header), tl_size_sum(format_bytes, header->value_bytes));
}

/* Reads the NUL-terminated string at offset `*at` of the table, and moves past it. */
static tl_status read_string(tl_context *ctx, const tl_header *header,
                             const tl_segment_layout *layout, size_t *at, const char **text) {
    const char *end = memchr(layout->table + *at, '\0', text_end(header) - *at);
    TL_REQUIRE(ctx, end != NULL, TL_ERR_FORMAT, "the table of names is cut off");
    *text = layout->table + *at;
    *at = (size_t)(end - layout->table) + 1;
    return tl_check_utf8(ctx, "a name", *text);
}

static tl_status parse_table(tl_context *ctx, const tl_header *header, tl_segment_layout *layout) {
    size_t count = header->field_count, texts = 2 * (size_t)header->metadata_count;
    size_t bytes_each = sizeof(size_t) + sizeof(tl_field) + sizeof(tl_block_format);
    layout->field_offsets = tl_allocate(ctx, count * bytes_each + texts * sizeof(char *));
    TL_TRY(tl_allocated(layout->field_offsets));
    tl_field *fields = (tl_field *)(layout->field_offsets + count);
    const char **metadata = (const char **)(fields + count);
    layout->contents = (tl_contents){.kind = header->kind,
                                     .capacity = header->capacity,
                                     .extent = header->extent,
                                     .metadata_bytes = header->metadata_bytes,
                                     .fields = fields,
                                     .field_count = count,
                                     .metadata = metadata,
                                     .metadata_count = texts / 2};
    if (header->flags & TL_TYPED_TABLE) {
        TL_REQUIRE(ctx, header->version != TL_OLD_VERSION, TL_ERR_FORMAT, "it has an unknown flag");
        TL_REQUIRE(ctx,
                   header->kind == TL_SEGMENT_BUNDLE ||
                       header->kind == TL_SEGMENT_WRITABLE_BUNDLE ||
                       header->kind == TL_SEGMENT_BOARD,
                   TL_ERR_FORMAT, "only a bundle or a board has a typed table");
        const char *unaligned = layout->table + text_end(header);
        size_t format_bytes = count * sizeof(tl_block_format);
        layout->contents.formats = memcpy(metadata + texts, unaligned, format_bytes);
        layout->contents.values = unaligned + format_bytes;
        layout->contents.value_bytes = header->value_bytes;
    }

    const tl_stored_field *stored = (const tl_stored_field *)layout->table;
    size_t at = count * sizeof *stored;
    for (size_t index = 0; index < count; index++) {
        fields[index] = (tl_field){.dtype = stored[index].dtype, .rank = stored[index].rank};
        memcpy(fields[index].shape, stored[index].shape, sizeof stored->shape);
        TL_TRY(read_string(ctx, header, layout, &at, &fields[index].name));
    }
    for (size_t index = 0; index < texts; index++) {
        TL_TRY(read_string(ctx, header, layout, &at, &metadata[index]));
    }
    return lay_out(ctx, header, layout);
}

static const char *text_of(const tl_contents *contents, size_t index) {
    return index < contents->field_count ? contents->fields[index].name
                                         : contents->metadata[index - contents->field_count];
}

tl_status tl_segment_layout_new(tl_context *ctx, const tl_contents *contents, tl_header *header,
                                tl_segment_layout *layout) {
    size_t count = contents->field_count, texts = count + 2 * contents->metadata_count;
    size_t text_bytes = 0;
    for (size_t index = 0; index < texts; index++) {
        text_bytes += strlen(text_of(contents, index)) + 1;
    }
    size_t format_bytes = contents->formats != NULL ? count * sizeof(tl_block_format) : 0;
    layout->table_bytes =
        count * sizeof(tl_stored_field) + text_bytes + format_bytes + contents->value_bytes;
    TL_REQUIRE(ctx, layout->table_bytes <= TL_MAX_TABLE_BYTES, TL_ERR_LIMIT,
               "the names, shapes and metadata take %zu bytes, and the limit is %d",
               layout->table_bytes, TL_MAX_TABLE_BYTES);
    layout->table = tl_allocate(ctx, layout->table_bytes);
    TL_TRY(tl_allocated(layout->table));

    tl_stored_field *stored = (tl_stored_field *)layout->table;
    for (size_t index = 0; index < count; index++) {
        const tl_field *field = &contents->fields[index];
        stored[index] = (tl_stored_field){.dtype = field->dtype, .rank = field->rank};
        for (size_t axis = 0; axis < field->rank && axis < TL_MAX_RANK; axis++) {
            stored[index].shape[axis] = field->shape[axis];
        }
    }
    char *text = (char *)(stored + count);
    for (size_t index = 0; index < texts; index++) {
        size_t bytes = strlen(text_of(contents, index)) + 1;
        memcpy(text, text_of(contents, index), bytes);
        text += bytes;
    }
    if (contents->formats != NULL) {
        memcpy(text, contents->formats, format_bytes);
        memcpy(text + format_bytes, contents->values, contents->value_bytes);
    }
    header->version = TL_SEGMENT_VERSION;
    header->flags |= contents->formats != NULL ? TL_TYPED_TABLE : 0;
    header->kind = contents->kind;
    header->capacity = contents->capacity;
    header->extent = contents->extent;
    header->metadata_bytes = contents->metadata_bytes;
    header->field_count = (uint32_t)count;
    header->metadata_count = (uint32_t)contents->metadata_count;
    header->text_bytes = text_bytes;
    header->value_bytes = (uint32_t)contents->value_bytes;
    return parse_table(ctx, header, layout);
}

static tl_status read_layout(tl_context *ctx, const tl_shared_file *file, const tl_header *header,
                             tl_segment_layout *layout) {
    layout->table_bytes = table_bytes(header);
    TL_REQUIRE(ctx,
               layout->table_bytes <= TL_MAX_TABLE_BYTES &&
                   sizeof *header + layout->table_bytes <= file->bytes &&
                   header->metadata_count <= header->text_bytes / 2,
               TL_ERR_FORMAT, "its table does not fit in it");
    layout->table = tl_allocate(ctx, layout->table_bytes);
    TL_TRY(tl_allocated(layout->table));
    uint64_t offset =
        header->flags & TL_TYPED_TABLE ? file->bytes - layout->table_bytes : sizeof *header;
    int error = tl_os_shared_read(file, offset, layout->table, layout->table_bytes);
    TL_REQUIRE(ctx, error != ENODATA, TL_ERR_FORMAT, "it became shorter while it was being read");
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot read %s", tl_quote(header->name).text);
    }
    TL_TRY(parse_table(ctx, header, layout));
    /* A queue's file can grow by a copy of each buffer, and a loader's by its varying fields. */
    size_t growth = header->kind == TL_SEGMENT_QUEUE ? layout->bytes - layout->data_offset : 0;
    growth = tl_count_varying(&layout->contents) > 0 ? SIZE_MAX : growth;
    TL_REQUIRE(ctx, layout->bytes <= file->bytes && file->bytes - layout->bytes <= growth,
               TL_ERR_FORMAT, "it has %" PRIu64 " bytes and should have %zu", file->bytes,
               layout->bytes);
    return TL_OK;
}

tl_status tl_segment_layout_read(tl_context *ctx, const tl_shared_file *file,
                                 const tl_header *header, tl_segment_layout *layout) {
    tl_status status = read_layout(ctx, file, header, layout);
    if (status == TL_OK || status == TL_ERR_MEMORY || ctx->error.os_error != 0) {
        return status;
    }
    tl_error cause = ctx->error;
    return tl_fail(ctx, TL_ERR_FORMAT, "segment %s is damaged: %s", tl_quote(header->name).text,
                   cause.message + strlen(ctx->frame->operation) + strlen(": "));
}

void tl_segment_layout_free(tl_segment_layout *layout) {
    tl_release(layout->table);
    tl_release(layout->field_offsets);
    *layout = (tl_segment_layout){0};
}

tl_status tl_check_same_contents(tl_context *ctx, const char *name, const tl_contents *found,
                                 const tl_contents *wanted) {
    TL_REQUIRE(ctx, found->capacity == wanted->capacity, TL_ERR_SHAPE,
               "%s exists with a capacity of %" PRIu32 ", not %" PRIu32, tl_quote(name).text,
               found->capacity, wanted->capacity);
    TL_REQUIRE(ctx, found->extent == wanted->extent, TL_ERR_SHAPE,
               "%s exists with room for %" PRIu32 " writers, not %" PRIu32, tl_quote(name).text,
               found->extent, wanted->extent);
    TL_REQUIRE(ctx, found->field_count == wanted->field_count, TL_ERR_SHAPE,
               "%s exists with %zu tensors, not %zu", tl_quote(name).text, found->field_count,
               wanted->field_count);
    for (size_t index = 0; index < found->field_count; index++) {
        const tl_field *existing = &found->fields[index], *requested = &wanted->fields[index];
        TL_REQUIRE(ctx, strcmp(existing->name, requested->name) == 0, TL_ERR_SHAPE,
                   "%s exists with tensor %s in place of %s", tl_quote(name).text,
                   tl_quote(existing->name).text, tl_quote(requested->name).text);
        TL_REQUIRE(ctx, existing->dtype == requested->dtype, TL_ERR_DTYPE,
                   "%s exists with dtype %s, not %s", tl_quote(name).text,
                   tl_dtype_name(existing->dtype), tl_dtype_name(requested->dtype));
        TL_REQUIRE(ctx, tl_format_of_field(found, index) == tl_format_of_field(wanted, index),
                   TL_ERR_DTYPE, "%s exists with another block format for %s", tl_quote(name).text,
                   tl_quote(existing->name).text);
        TL_REQUIRE(ctx,
                   existing->rank == requested->rank &&
                       memcmp(existing->shape, requested->shape,
                              existing->rank * sizeof *existing->shape) == 0,
                   TL_ERR_SHAPE, "%s exists with shape %s, not %s", tl_quote(name).text,
                   tl_shape_text(existing->shape, existing->rank).text,
                   tl_shape_text(requested->shape, requested->rank).text);
    }
    return TL_OK;
}
