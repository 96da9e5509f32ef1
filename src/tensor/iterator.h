/* The strided iterator: traverses several tensors together, one run at a time. A run is the
 * elements along the innermost axis, which are evenly spaced. */
#ifndef TL_TENSOR_ITERATOR_H
#define TL_TENSOR_ITERATOR_H

#include "kernels/family.h"
#include "tensor/tensor.h"

typedef enum {
    TL_ORDER_MEMORY,  /* the first operand's order in memory */
    TL_ORDER_LOGICAL, /* row-major, so that a position is the element's logical index */
} tl_order;

/* Axes are innermost first, and neighbouring axes are coalesced where every operand's strides
 * allow. The rank is at least 1. Strides are in bytes. */
typedef struct tl_iterator {
    size_t operand_count, rank;
    int64_t count;
    int64_t shape[TL_MAX_RANK];
    int64_t strides[TL_MAX_OPERANDS][TL_MAX_RANK];
    char *data[TL_MAX_OPERANDS];
} tl_iterator;

/* Iterates over the shape of the first operand. The others must broadcast to it. */
void tl_iterator_init(tl_iterator *iterator, const tl_tensor *const *operands, size_t operand_count,
                      tl_order order);

/* A position in an iteration, with the address of each operand's element there. */
typedef struct tl_cursor {
    int64_t index[TL_MAX_RANK];
    char *data[TL_MAX_OPERANDS];
} tl_cursor;

/* `position` is below the iterator's count. */
void tl_cursor_seek(tl_cursor *cursor, const tl_iterator *iterator, int64_t position);

/* The number of elements from the cursor to the end of its run. */
static inline int64_t tl_cursor_run(const tl_cursor *cursor, const tl_iterator *iterator) {
    return iterator->shape[0] - cursor->index[0];
}

/* Advances by `count`, which is at most the rest of the run. It wraps around after the last
 * element. */
void tl_cursor_advance(tl_cursor *cursor, const tl_iterator *iterator, int64_t count);

#endif
