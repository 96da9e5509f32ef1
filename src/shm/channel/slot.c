/* Slots: their tensors, their error texts, and releasing them. */
#include "shm/channel/slot.h"

#include "shm/segment/buffer.h"
#include "tensor/view.h"

#include <string.h>

tl_status tl_slot_new(tl_context *ctx, tl_segment *segment, tl_slot_form form, size_t indices,
                      tl_slot **slot) {
    tl_guard *guard;
    tl_tensor *storage_ref;
    TL_TRY(tl_guard_with_storage(ctx, segment, sizeof(tl_slot) + indices * sizeof(int64_t), &guard,
                                 &storage_ref));
    *slot = (tl_slot *)guard;
    (*slot)->storage_ref = storage_ref;
    (*slot)->form = form;
    return tl_destroy_on_failure(ctx, tl_tensor_destroy_untyped, storage_ref);
}

void tl_slot_destroy(tl_slot *slot) {
    if (slot != NULL && slot->form != TL_FORM_SAMPLE) {
        tl_tensor_destroy(slot->storage_ref);
    }
}

/* Acquire, so that a commit also publishes what other threads wrote through the slot's tensors. */
size_t tl_slot_tensors_alive(const tl_slot *slot) {
    return atomic_load_explicit(&slot->storage_ref->storage->references, memory_order_acquire) - 1;
}

/* In a buffer. */
static size_t bytes_of(const tl_field *field) {
    int64_t count = tl_is_varying(field) ? 0 : tl_shape_count(field->shape, field->rank);
    return (size_t)count * tl_element_size(field->dtype);
}

static void point_at_varying(const tl_slot *slot, size_t index, tl_tensor *view) {
    const tl_field *field = tl_slot_field(slot, index);
    bool has_batch_axis = slot->form == TL_FORM_BATCH && field->shape[0] == TL_PADDED;
    view->data = slot->varying[index].data;
    view->dtype = field->dtype;
    view->rank = field->rank + has_batch_axis;
    view->shape[0] = (int64_t)slot->sample_count;
    memcpy(view->shape + has_batch_axis, field->shape, field->rank * sizeof *field->shape);
    view->shape[has_batch_axis] = slot->varying[index].steps;
    tl_set_layout(view, TL_LAYOUT_ROW_MAJOR);
}

/* It changes a new handle in place, because copying a struct that was just filled in defeats store
 * forwarding, which is much of a small message's cost. */
static void point_at_field(const tl_slot *slot, size_t field, tl_tensor *view) {
    if (slot->varying != NULL && tl_is_varying(tl_slot_field(slot, field))) {
        point_at_varying(slot, field, view);
        return;
    }
    tl_view_field(slot->guard.segment, slot->buffer, field, view);
    if (slot->form == TL_FORM_SAMPLE) {
        view->data += slot->row * tl_bytes(view);
    } else if (slot->form == TL_FORM_BATCH) {
        *view = tl_unsqueezed(view, 0);
        view->shape[0] = (int64_t)slot->sample_count;
        tl_set_layout(view, TL_LAYOUT_ROW_MAJOR);
    }
}

void tl_zero_slot(const tl_slot *slot) {
    for (size_t field = 0; field < tl_slot_field_count(slot); field++) {
        size_t bytes = bytes_of(tl_slot_field(slot, field));
        char *first_row = tl_field_data(slot->guard.segment, slot->buffer, field);
        memset(first_row + slot->row * bytes, 0, bytes);
    }
}

static tl_status check_usable(tl_context *ctx, const tl_slot *slot) {
    TL_REQUIRE_POINTER(ctx, slot);
    TL_REQUIRE(ctx, slot->form != TL_FORM_SENT, TL_ERR_ARGUMENT,
               "the slot has been committed or put back");
    TL_REQUIRE(ctx, !tl_guard_is_inherited(&slot->guard), TL_ERR_FORKED,
               "the slot belongs to the process that this one was forked from");
    return TL_OK;
}

size_t tl_find_field(const tl_slot *slot, const char *name) {
    const tl_contents *contents = &slot->guard.segment->layout.contents;
    size_t field = 0;
    while (field < contents->field_count && strcmp(contents->fields[field].name, name) != 0) {
        field++;
    }
    return field;
}

tl_status tl_require_field(tl_context *ctx, const tl_slot *slot, const char *name, size_t *field) {
    TL_TRY(check_usable(ctx, slot));
    TL_REQUIRE_POINTER(ctx, name);
    *field = tl_find_field(slot, name);
    TL_REQUIRE(ctx, *field < tl_slot_field_count(slot), TL_ERR_NOT_FOUND,
               "%s has no field named %s", tl_quote(slot->guard.segment->mapping.name).text,
               tl_quote(name).text);
    return TL_OK;
}

static tl_status get(tl_context *ctx, const tl_slot *slot, const char *name, tl_tensor **out) {
    size_t field;
    TL_TRY(tl_require_field(ctx, slot, name, &field));
    TL_TRY(tl_tensor_handle(ctx, slot->storage_ref, out));
    point_at_field(slot, field, *out);
    return TL_OK;
}

tl_status tl_slot_get(tl_context *ctx, const tl_slot *slot, const char *name, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "slot_get", out, get(ctx, slot, name, out));
}

static tl_status borrow(tl_context *ctx, const tl_slot *slot, size_t index, tl_tensor **out) {
    TL_TRY(check_usable(ctx, slot));
    TL_REQUIRE(ctx, index < tl_slot_field_count(slot), TL_ERR_INDEX,
               "index %zu is out of range for %zu fields", index, tl_slot_field_count(slot));
    TL_TRY(tl_tensor_wrap(ctx, slot->storage_ref, &slot->storage_ref->storage->foreign, out));
    (*out)->storage->foreign.release = NULL;
    point_at_field(slot, index, *out);
    return TL_OK;
}

tl_status tl_slot_borrow(tl_context *ctx, const tl_slot *slot, size_t index, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "slot_borrow", out, borrow(ctx, slot, index, out));
}

size_t tl_slot_field_count(const tl_slot *slot) {
    return slot != NULL ? slot->guard.segment->layout.contents.field_count : 0;
}

const tl_field *tl_slot_field(const tl_slot *slot, size_t index) {
    return index < tl_slot_field_count(slot) ? &slot->guard.segment->layout.contents.fields[index]
                                             : NULL;
}

size_t tl_slot_sample_count(const tl_slot *slot) {
    return slot != NULL ? slot->sample_count : 0;
}

const int64_t *tl_slot_indices(const tl_slot *slot) {
    return slot != NULL ? slot->indices : NULL;
}

void tl_write_error_text(char *stored, const char *text) {
    size_t length = strnlen(text, TL_ERROR_TEXT_LENGTH);
    enum { MAX_CONTINUATION_BYTES = 3 };
    /* Truncate at a UTF-8 character boundary. */
    for (int step = 0;
         step < MAX_CONTINUATION_BYTES && length > 0 && tl_continues_character(text[length]);
         step++) {
        length--;
    }
    memcpy(stored, text, length);
    stored[length] = '\0';
}

tl_error_text tl_read_error_text(const char *stored) {
    tl_error_text copy = {0};
    memcpy(copy.text, stored, TL_ERROR_TEXT_LENGTH);
    return copy;
}
