/* Collecting the varying fields of a batch's samples, and padding or packing them into the file. */
#include "shm/loader/collate.h"

#include "shm/loader/region.h"
#include "shm/named/draft.h"

#include <errno.h>
#include <string.h>

enum { BUFFER_BYTES = 1 << 16 };

/* One sample's steps of one field. */
typedef struct piece {
    struct piece *next;
    size_t row, length;
    _Alignas(TL_ALIGNMENT) char data[];
} piece;

/* A field's pieces, by row. A sample that set no length has none. */
typedef struct column {
    piece *first, *last;
    size_t longest, total;
} column;

/* A slot's `varying` points at `views`. The columns follow those. */
typedef struct collation {
    char buffer[BUFFER_BYTES]; /* gathers small pieces for one write */
    column *columns;
    tl_varying_view views[];
} collation;

static collation *collation_of(const tl_slot *sample) {
    return (collation *)((char *)sample->varying - offsetof(collation, views));
}

static void free_pieces(const tl_slot *sample) {
    for (size_t field = 0; field < tl_slot_field_count(sample); field++) {
        column *each = &collation_of(sample)->columns[field];
        while (each->first != NULL) {
            piece *next = each->first->next;
            tl_release(each->first);
            each->first = next;
        }
        *each = (column){0};
    }
}

static void end_collation(tl_guard *guard) {
    free_pieces((tl_slot *)guard);
    tl_release(collation_of((tl_slot *)guard));
}

tl_status tl_collation_attach(tl_context *ctx, tl_slot *sample) {
    size_t count = tl_slot_field_count(sample);
    collation *state =
        tl_allocate(ctx, sizeof *state + count * (sizeof(tl_varying_view) + sizeof(column)));
    TL_TRY(tl_allocated(state));
    state->columns = memset(state->views + count, 0, count * sizeof(column));
    sample->varying = state->views;
    sample->guard.end = end_collation;
    tl_collation_begin_row(sample);
    return TL_OK;
}

void tl_collation_begin_row(tl_slot *sample) {
    for (size_t field = 0; field < tl_slot_field_count(sample); field++) {
        sample->varying[field] = (tl_varying_view){collation_of(sample)->buffer, 0};
    }
}

void tl_collation_clear(tl_slot *sample) {
    if (tl_slot_tensors_alive(sample) == 0) {
        free_pieces(sample);
        tl_collation_begin_row(sample);
    }
}

static tl_status set_length(tl_context *ctx, tl_slot *sample, const char *name, int64_t length) {
    size_t index;
    TL_TRY(tl_require_field(ctx, sample, name, &index));
    const tl_field *field = tl_slot_field(sample, index);
    TL_REQUIRE(ctx, sample->form == TL_FORM_SAMPLE, TL_ERR_ARGUMENT,
               "only a sample that is being loaded can be given a length");
    TL_REQUIRE(ctx, tl_is_varying(field), TL_ERR_ARGUMENT, "field %s is neither padded nor packed",
               tl_quote(name).text);
    column *pieces = &collation_of(sample)->columns[index];
    TL_REQUIRE(ctx, pieces->last == NULL || pieces->last->row != sample->row, TL_ERR_ARGUMENT,
               "field %s already has a length", tl_quote(name).text);
    TL_REQUIRE(ctx, length >= 0, TL_ERR_SHAPE, "length is negative: %" PRId64, length);
    size_t bytes = tl_size_product((size_t)length, tl_step_bytes(field));
    TL_REQUIRE(ctx, bytes <= TL_MAX_VARYING_BYTES, TL_ERR_LIMIT,
               "a length of %" PRId64 " is past a batch's limit of 2^40 bytes", length);
    piece *added = tl_allocate(ctx, sizeof *added + bytes);
    TL_TRY(tl_allocated(added));
    *added = (piece){.row = sample->row, .length = (size_t)length};
    memset(added->data, 0, bytes);
    *(pieces->last != NULL ? &pieces->last->next : &pieces->first) = added;
    pieces->last = added;
    pieces->longest = tl_max_size(pieces->longest, added->length);
    pieces->total += added->length;
    sample->varying[index] = (tl_varying_view){added->data, length};
    return TL_OK;
}

tl_status tl_slot_set_length(tl_context *ctx, tl_slot *sample, const char *name, int64_t length) {
    return TL_CALL(ctx, "slot_set_length", set_length(ctx, sample, name, length));
}

/* It writes nothing more after its first error. */
typedef struct writer {
    const tl_shared_file *file;
    uint64_t offset; /* of the buffer's first byte */
    char *buffer;
    size_t used;
    int error;
} writer;

static void write_through(writer *out, const void *data, size_t bytes) {
    if (out->error == 0 && bytes > 0) {
        out->error = tl_os_shared_write(out->file, out->offset, data, bytes);
    }
    out->offset += bytes;
}

static void flush(writer *out) {
    write_through(out, out->buffer, out->used);
    out->used = 0;
}

static void put(writer *out, const void *data, size_t bytes) {
    if (bytes > BUFFER_BYTES - out->used) {
        flush(out);
    }
    if (bytes > BUFFER_BYTES) {
        write_through(out, data, bytes);
    } else {
        memcpy(out->buffer + out->used, data, bytes);
        out->used += bytes;
    }
}

/* `bytes` and the bytes in the buffer are whole elements. */
static void put_copies(writer *out, uint64_t element, size_t element_size, size_t bytes) {
    while (bytes > 0 && out->error == 0) {
        if (out->used == BUFFER_BYTES) {
            flush(out);
        }
        char *run = out->buffer + out->used;
        size_t run_bytes = tl_min_size(bytes, BUFFER_BYTES - out->used);
        memcpy(run, &element, element_size);
        for (size_t done = element_size; done < run_bytes; done *= 2) {
            memcpy(run + done, run, tl_min_size(done, run_bytes - done));
        }
        out->used += run_bytes;
        bytes -= run_bytes;
    }
}

/* The buffer must then have whole elements of the next field, which may be wider. */
static void align(writer *out) {
    put_copies(out, 0, 1, -(out->offset + out->used) % TL_ALIGNMENT);
    if (out->used % sizeof(uint64_t) != 0) {
        flush(out);
    }
}

/* The piece of this row, if `*next` is it, which then moves on. */
static const piece *piece_of_row(const piece **next, size_t row) {
    const piece *found = *next != NULL && (*next)->row == row ? *next : NULL;
    *next = found != NULL ? found->next : *next;
    return found;
}

static void put_lengths(writer *out, const column *pieces, size_t rows) {
    const piece *next = pieces->first;
    for (size_t row = 0; row < rows; row++) {
        const piece *own = piece_of_row(&next, row);
        put(out, &(int64_t){own != NULL ? (int64_t)own->length : 0}, sizeof(int64_t));
    }
}

static void put_elements(writer *out, const tl_field *field, const column *pieces, size_t rows,
                         uint64_t pad_value) {
    size_t step = tl_step_bytes(field);
    const piece *next = pieces->first;
    for (size_t row = 0; row < rows; row++) {
        const piece *own = piece_of_row(&next, row);
        size_t length = own != NULL ? own->length : 0;
        if (own != NULL) {
            put(out, own->data, length * step);
        }
        if (field->shape[0] == TL_PADDED) {
            put_copies(out, pad_value, tl_element_size(field->dtype),
                       (pieces->longest - length) * step);
        }
    }
    align(out);
}

static size_t batch_bytes(const tl_contents *contents, const column *columns, size_t rows) {
    size_t bytes = tl_size_aligned(tl_lengths_bytes(contents, rows));
    for (size_t index = 0; index < contents->field_count; index++) {
        const tl_field *field = &contents->fields[index];
        if (tl_is_varying(field)) {
            size_t own =
                tl_elements_bytes(field, rows, columns[index].longest, columns[index].total);
            bytes = tl_size_sum(bytes, tl_size_aligned(own));
        }
    }
    return bytes;
}

static int write_batch(const tl_slot *sample, size_t rows, size_t bytes,
                       const uint64_t *pad_values) {
    const tl_segment *segment = sample->guard.segment;
    const tl_contents *contents = &segment->layout.contents;
    collation *state = collation_of(sample);
    writer out = {.file = &segment->mapping.file,
                  .offset = tl_region_offset(segment, sample->buffer, bytes),
                  .buffer = state->buffer};
    if (!tl_region_reuse(segment, sample->buffer, bytes) &&
        bytes > tl_os_shared_free_bytes(out.file)) {
        return ENOSPC; /* trying would briefly fill the file system for everyone */
    }
    for (size_t field = 0; field < contents->field_count; field++) {
        if (tl_is_varying(&contents->fields[field])) {
            put_lengths(&out, &state->columns[field], rows);
        }
    }
    align(&out);
    for (size_t field = 0; field < contents->field_count; field++) {
        if (tl_is_varying(&contents->fields[field])) {
            put_elements(&out, &contents->fields[field], &state->columns[field], rows,
                         pad_values[field]);
        }
    }
    flush(&out);
    return out.error;
}

int tl_collate(tl_slot *sample, size_t rows, const uint64_t *pad_values) {
    const tl_segment *segment = sample->guard.segment;
    size_t bytes = batch_bytes(&segment->layout.contents, collation_of(sample)->columns, rows);
    if (bytes > TL_MAX_VARYING_BYTES) {
        return EFBIG;
    }
    int error = write_batch(sample, rows, bytes, pad_values);
    if (tl_make_room(segment->mapping.runtime, error)) {
        tl_region_free(segment, sample->buffer);
        error = write_batch(sample, rows, bytes, pad_values);
    }
    if (error != 0) {
        tl_region_free(segment, sample->buffer);
    }
    return error;
}
