/* The strided iterator. */
#include "tensor/iterator.h"

/* The stride in bytes of `x` along `axis` of a shape of `rank` axes that it broadcasts to. */
static int64_t broadcast_stride(const tl_tensor *x, size_t axis, size_t rank) {
    if (axis + x->rank < rank || x->shape[axis + x->rank - rank] == 1) {
        return 0;
    }
    return x->strides[axis + x->rank - rank] * (int64_t)tl_element_size(x->dtype);
}

void tl_iterator_init(tl_iterator *iterator, const tl_tensor *const *operands, size_t operand_count,
                      tl_order order) {
    const tl_tensor *first = operands[0];
    size_t axes[TL_MAX_RANK];
    if (order == TL_ORDER_MEMORY) {
        tl_memory_order(first, axes);
    }
    iterator->operand_count = operand_count;
    iterator->count = tl_count(first);
    iterator->shape[0] = 1;
    for (size_t i = 0; i < operand_count; i++) {
        iterator->data[i] = operands[i]->data;
        iterator->strides[i][0] = (int64_t)tl_element_size(operands[i]->dtype);
    }

    size_t rank = 0;
    for (size_t place = 0; place < first->rank; place++) {
        size_t axis = order == TL_ORDER_MEMORY ? axes[place] : first->rank - 1 - place;
        if (first->shape[axis] == 1) {
            continue;
        }
        bool merges = rank > 0;
        for (size_t i = 0; i < operand_count; i++) {
            int64_t *strides = iterator->strides[i];
            strides[rank] = broadcast_stride(operands[i], axis, first->rank);
            merges = merges && strides[rank] == strides[rank - 1] * iterator->shape[rank - 1];
        }
        if (merges) {
            iterator->shape[rank - 1] *= first->shape[axis];
        } else {
            iterator->shape[rank++] = first->shape[axis];
        }
    }
    iterator->rank = rank != 0 ? rank : 1;
}

static void move(tl_cursor *cursor, const tl_iterator *iterator, size_t axis, int64_t steps) {
    cursor->index[axis] += steps;
    for (size_t i = 0; i < iterator->operand_count; i++) {
        cursor->data[i] += steps * iterator->strides[i][axis];
    }
}

void tl_cursor_seek(tl_cursor *cursor, const tl_iterator *iterator, int64_t position) {
    *cursor = (tl_cursor){0};
    for (size_t i = 0; i < iterator->operand_count; i++) {
        cursor->data[i] = iterator->data[i];
    }
    for (size_t axis = 0; position != 0 && axis < iterator->rank; axis++) {
        move(cursor, iterator, axis, position % iterator->shape[axis]);
        position /= iterator->shape[axis];
    }
}

void tl_cursor_advance(tl_cursor *cursor, const tl_iterator *iterator, int64_t count) {
    /* The commonest step is from the start of one run to that of the next. */
    const bool is_whole_run = count == iterator->shape[0];
    count = is_whole_run ? 1 : count;
    for (size_t axis = is_whole_run; axis < iterator->rank; axis++, count = 1) {
        if (cursor->index[axis] + count < iterator->shape[axis]) {
            move(cursor, iterator, axis, count);
            return;
        }
        move(cursor, iterator, axis, -cursor->index[axis]);
    }
}
