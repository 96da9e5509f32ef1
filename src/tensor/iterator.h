/* The strided iterator: a walk over several tensors at once, in runs along one axis. */
#ifndef TL_TENSOR_ITERATOR_H
#define TL_TENSOR_ITERATOR_H

#include "kernels/family.h"
#include "tensor/tensor.h"

typedef enum {
    TL_ORDER_MEMORY,  /* as the first operand lies in memory */
    TL_ORDER_LOGICAL, /* row-major, so that a position is the element's logical index */
} tl_order;

/* Axes are innermost first, with neighbours merged where every operand allows. There is at least
 * one. Strides are in bytes. */
typedef struct tl_iterator {
    size_t operand_count, rank;
    int64_t count;
    int64_t shape[TL_MAX_RANK];
    int64_t strides[TL_MAX_OPERANDS][TL_MAX_RANK];
    char *data[TL_MAX_OPERANDS];
} tl_iterator;

/* Walks the shape of the first operand. The others must broadcast to it. */
void tl_iterator_init(tl_iterator *iterator, const tl_tensor *const *operands, size_t operand_count,
                      tl_order order);

/* A place in a walk, with each operand's element there. */
typedef struct tl_cursor {
    int64_t index[TL_MAX_RANK];
    char *data[TL_MAX_OPERANDS];
} tl_cursor;

/* `position` is below the iterator's count. */
void tl_cursor_seek(tl_cursor *cursor, const tl_iterator *iterator, int64_t position);

/* The elements from the cursor to the end of its run. */
static inline int64_t tl_cursor_run(const tl_cursor *cursor, const tl_iterator *iterator) {
    return iterator->shape[0] - cursor->index[0];
}

/* Moves on by at most the rest of the run. After the last element it is back at the first. */
void tl_cursor_advance(tl_cursor *cursor, const tl_iterator *iterator, int64_t count);

#endif
