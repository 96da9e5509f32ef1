/* Sharing values, and sequences. */
#include "runner/value.h"

#include "tensor/check.h"

#include <string.h>

tl_status tl_value_share(tl_context *ctx, const tl_value *from, tl_value *to) {
    if (from->sequence != NULL) {
        /* Relaxed, because `from` keeps the count above zero. */
        atomic_fetch_add_explicit(&from->sequence->references, 1, memory_order_relaxed);
        to->sequence = from->sequence;
    }
    return from->tensor != NULL ? tl_tensor_handle(ctx, from->tensor, &to->tensor) : TL_OK;
}

bool tl_value_is_exclusive(const tl_value *value) {
    if (value->is_borrowed || value->tensor == NULL) {
        return false;
    }
    const tl_storage *storage = value->tensor->storage;
    return !storage->is_foreign && !storage->frozen && atomic_load(&storage->references) == 1;
}

tl_status tl_sequence_new(tl_context *ctx, tl_sequence **out) {
    *out = tl_object_allocate(ctx, sizeof **out);
    TL_TRY(tl_allocated(*out));
    atomic_init(&(*out)->references, 1);
    return TL_OK;
}

tl_status tl_sequence_insert(tl_context *ctx, tl_sequence *sequence, size_t index,
                             const tl_tensor *view) {
    const size_t count = sequence->count;
    TL_REQUIRE(ctx, count == 0 || view->dtype == sequence->items[0]->dtype, TL_ERR_DTYPE,
               "a sequence of %s cannot hold %s", tl_dtype_name(sequence->items[0]->dtype),
               tl_dtype_name(view->dtype));
    if (count == sequence->capacity) {
        tl_tensor **grown = tl_allocate(ctx, (2 * count + 8) * sizeof(tl_tensor *));
        TL_TRY(tl_allocated(grown));
        for (size_t i = 0; i < count; i++) {
            grown[i] = sequence->items[i];
        }
        tl_release(sequence->items);
        sequence->items = grown;
        sequence->capacity = 2 * count + 8;
    }
    tl_tensor *handle = NULL;
    TL_TRY(tl_tensor_handle(ctx, view, &handle));
    tl_tensor **place = sequence->items + index;
    memmove(place + 1, place, (count - index) * sizeof(tl_tensor *));
    *place = handle;
    sequence->count++;
    return TL_OK;
}

tl_status tl_own_sequence(tl_context *ctx, tl_value *value) {
    const tl_sequence *shared = value->sequence;
    if (!value->is_borrowed && atomic_load(&shared->references) == 1) {
        return TL_OK;
    }
    tl_sequence *copy = NULL;
    tl_status status = tl_sequence_new(ctx, &copy);
    for (size_t i = 0; status == TL_OK && i < shared->count; i++) {
        status = tl_sequence_insert(ctx, copy, i, shared->items[i]);
    }
    tl_value_clear(value);
    value->sequence = copy;
    return status;
}

void tl_sequence_destroy(tl_sequence *sequence) {
    if (sequence != NULL && atomic_fetch_sub(&sequence->references, 1) == 1) {
        for (size_t i = 0; i < sequence->count; i++) {
            tl_tensor_destroy(sequence->items[i]);
        }
        tl_release(sequence->items);
        tl_object_release(sequence);
    }
}

static void destroy_sequence(void *sequence) {
    tl_sequence_destroy(sequence);
}

static tl_status create(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                        tl_sequence **out) {
    TL_REQUIRE(ctx, tensors != NULL || count == 0, TL_ERR_ARGUMENT, "tensors is NULL");
    tl_sequence *sequence = NULL;
    TL_TRY(tl_sequence_new(ctx, &sequence));
    TL_TRY(tl_hand_over(ctx, destroy_sequence, sequence, out));
    for (size_t i = 0; i < count; i++) {
        TL_TRY(tl_check_any_input(ctx, "a tensor", tensors[i]));
        TL_TRY(tl_sequence_insert(ctx, sequence, i, tensors[i]));
    }
    return tl_refuse_tracked(ctx);
}

tl_status tl_sequence_create(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                             tl_sequence **out) {
    return TL_CALL_OUT(ctx, "sequence_create", out, create(ctx, tensors, count, out));
}

size_t tl_sequence_count(const tl_sequence *sequence) {
    return sequence != NULL ? sequence->count : 0;
}

const tl_tensor *tl_sequence_at(const tl_sequence *sequence, size_t index) {
    return index < tl_sequence_count(sequence) ? sequence->items[index] : NULL;
}
