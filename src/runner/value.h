/* What flows between nodes: a tensor, a sequence of tensors, or nothing, as an absent optional. */
#ifndef TL_RUNNER_VALUE_H
#define TL_RUNNER_VALUE_H

#include "tenlane/model.h"
#include "tensor/tensor.h"

struct tl_sequence {
    atomic_size_t references; /* with one, its holder may change it */
    size_t count, capacity;
    tl_tensor **items;
};

/* At most one of the two handles is set. */
typedef struct tl_value {
    tl_tensor *tensor;
    tl_sequence *sequence;
    bool is_borrowed; /* something else owns the handle, and outlasts this value */
} tl_value;

static inline void tl_value_clear(tl_value *value) {
    if (!value->is_borrowed) {
        if (value->tensor != NULL) {
            tl_tensor_destroy(value->tensor);
        } else if (value->sequence != NULL) {
            tl_sequence_destroy(value->sequence);
        }
    }
    *value = (tl_value){0};
}

/* Sets the empty `*to` to a handle of its own on what `from` holds. */
tl_status tl_value_share(tl_context *ctx, const tl_value *from, tl_value *to);

/* Whether `value` is a tensor with the only handle on memory of the library's own. */
bool tl_value_is_exclusive(const tl_value *value);

/* Whether `x` covers all the memory that was allocated for it. */
static inline bool tl_fills_storage(const tl_tensor *x) {
    return tl_bytes(x) == tl_bytes(&x->storage->first);
}

/* An empty sequence. */
tl_status tl_sequence_new(tl_context *ctx, tl_sequence **out);

/* Makes the sequence in `value` one that it may change, by copying the list if it is shared. */
tl_status tl_own_sequence(tl_context *ctx, tl_value *value);

/* Inserts a new handle on `view` before position `index`. */
tl_status tl_sequence_insert(tl_context *ctx, tl_sequence *sequence, size_t index,
                             const tl_tensor *view);

#endif
