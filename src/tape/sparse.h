/* The sparse part of a watched tensor's gradient, as a list with one term for each lookup. */
#ifndef TL_TAPE_SPARSE_H
#define TL_TAPE_SPARSE_H

#include "tensor/tensor.h"

/* `indices` has rank 1, and `rows` has a slice along axis 0 for each. On a tape, the term owns both
 * handles. */
typedef struct tl_sparse_term {
    struct tl_sparse_term *next;
    tl_tensor *indices, *rows;
} tl_sparse_term;

/* Removes and frees the first term of a tape's list. */
static inline void tl_drop_sparse_term(tl_sparse_term **list) {
    tl_sparse_term *term = *list;
    *list = term->next;
    tl_tensor_destroy(term->indices);
    tl_tensor_destroy(term->rows);
    tl_release(term);
}

#endif
