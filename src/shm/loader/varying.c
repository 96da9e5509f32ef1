/* Mapping a batch's padded and packed fields, and giving their lengths and offsets. */
#include "shm/loader/varying.h"

#include "shm/loader/region.h"

#include <errno.h>
#include <string.h>

/* A slot's `varying` points at `views`. After those come each varying field's lengths, and then
 * each one's offsets. */
typedef struct mapped_batch {
    tl_file_window window;
    int64_t *lengths, *offsets;
    tl_varying_view views[];
} mapped_batch;

static mapped_batch *mapping_of(const tl_slot *batch) {
    return (mapped_batch *)((char *)batch->varying - offsetof(mapped_batch, views));
}

static void end_mapping(tl_guard *guard) {
    mapped_batch *mapped = mapping_of((tl_slot *)guard);
    tl_os_shared_unmap_part(&mapped->window);
    tl_release(mapped);
}

static void release_batch(tl_guard *guard) {
    tl_region_trim(guard->segment, ((tl_slot *)guard)->buffer);
    atomic_store(guard->word, TL_SLOT_FREE);
}

static tl_status fail_damaged(tl_context *ctx, const tl_slot *batch) {
    return tl_fail(ctx, TL_ERR_FORMAT, "segment %s is damaged: a batch's lengths do not match it",
                   tl_quote(batch->guard.segment->mapping.name).text);
}

/* Sets the offsets and views from the lengths. Returns whether they take exactly `bytes`. */
static bool place_fields(const tl_slot *batch, size_t bytes) {
    const tl_contents *contents = &batch->guard.segment->layout.contents;
    mapped_batch *mapped = mapping_of(batch);
    size_t rows = batch->sample_count, at = tl_size_aligned(tl_lengths_bytes(contents, rows));
    const int64_t *lengths = mapped->lengths;
    int64_t *offsets = mapped->offsets;
    for (size_t index = 0; index < contents->field_count && at <= bytes; index++) {
        const tl_field *field = &contents->fields[index];
        if (!tl_is_varying(field)) {
            continue;
        }
        size_t longest = 0, total = 0;
        *offsets++ = 0;
        for (size_t row = 0; row < rows; row++, lengths++) {
            longest = tl_max_size(longest, (size_t)*lengths);
            total = tl_size_sum(total, (size_t)*lengths);
            *offsets++ = (int64_t)total;
        }
        size_t steps = field->shape[0] == TL_PADDED ? longest : total;
        mapped->views[index] = (tl_varying_view){mapped->window.data + at, (int64_t)steps};
        at = tl_size_sum(at, tl_size_aligned(tl_elements_bytes(field, rows, longest, total)));
    }
    return at == bytes;
}

tl_status tl_map_varying(tl_context *ctx, tl_slot *batch) {
    const tl_segment *segment = batch->guard.segment;
    const tl_contents *contents = &segment->layout.contents;
    const tl_loader_control *control = segment->control;
    size_t rows = batch->sample_count, lengths_bytes = tl_lengths_bytes(contents, rows);
    uint64_t bytes = atomic_load(&control->records[batch->buffer].varying_bytes);
    if (bytes < lengths_bytes || bytes > TL_MAX_VARYING_BYTES) {
        return fail_damaged(ctx, batch);
    }
    mapped_batch *mapped =
        tl_allocate(ctx, sizeof *mapped + contents->field_count * sizeof *mapped->views +
                             lengths_bytes + tl_lengths_bytes(contents, rows + 1));
    TL_TRY(tl_allocated(mapped));
    mapped->window = (tl_file_window){0};
    mapped->lengths = (int64_t *)(mapped->views + contents->field_count);
    mapped->offsets = mapped->lengths + lengths_bytes / sizeof(int64_t);
    batch->varying = mapped->views;
    batch->guard.end = end_mapping;
    batch->guard.release = release_batch;

    const tl_shared_file *file = &segment->mapping.file;
    uint64_t offset = tl_region_offset(segment, batch->buffer, bytes);
    /* Touching a mapping past the file's end would raise SIGBUS. */
    int error = tl_os_shared_read(file, offset + bytes - 1, &(char){0}, 1);
    error = error != 0 ? error : tl_os_shared_map_part(file, offset, bytes, false, &mapped->window);
    if (error != 0) {
        return error == ENODATA
                   ? fail_damaged(ctx, batch)
                   : tl_fail_os(ctx, error, "cannot map a batch of %" PRIu64 " bytes", bytes);
    }
    memcpy(mapped->lengths, mapped->window.data, lengths_bytes);
    return place_fields(batch, bytes) ? TL_OK : fail_damaged(ctx, batch);
}

bool tl_take_huge_pages(const tl_slot *batch) {
    return tl_os_shared_collapse(&mapping_of(batch)->window);
}

/* Sets `*column` to the field's place among those that vary, if the batch has such a field. */
static bool find_column(const tl_slot *batch, const char *name, size_t *column) {
    if (batch == NULL || name == NULL || batch->form != TL_FORM_BATCH) {
        return false;
    }
    tl_contents before = batch->guard.segment->layout.contents;
    before.field_count = tl_find_field(batch, name);
    const tl_field *field = tl_slot_field(batch, before.field_count);
    *column = tl_count_varying(&before);
    return field != NULL && tl_is_varying(field);
}

const int64_t *tl_slot_lengths(const tl_slot *batch, const char *name) {
    size_t column;
    return find_column(batch, name, &column)
               ? mapping_of(batch)->lengths + column * batch->sample_count
               : NULL;
}

const int64_t *tl_slot_offsets(const tl_slot *batch, const char *name) {
    size_t column;
    return find_column(batch, name, &column)
               ? mapping_of(batch)->offsets + column * (batch->sample_count + 1)
               : NULL;
}
