/* Sorting the rows of a matrix, and cutting them into groups of equal ones. */
#ifndef TL_OPS_SELECT_GROUPS_H
#define TL_OPS_SELECT_GROUPS_H

#include "kernels/reduce/sort.h"
#include "tensor/tensor.h"

/* With several rows of one element, an entry's key is that of tl_key_at with this bit flipped. */
#define TL_KEY_SIGN (UINT64_C(1) << 63)

/* Both arrays are scratch, and are consistent even if another process changed the matrix. */
typedef struct tl_groups {
    const tl_sort_entry *order; /* its indices list the rows in stable lexicographic order */
    int64_t *starts;            /* where each group starts in `order`, and the end of the last */
    int64_t count;
} tl_groups;

/* `x` is row-major, and counts as `rows` rows. One that has a NaN equals no other. */
tl_status tl_group_rows(tl_context *ctx, const tl_tensor *x, int64_t rows, tl_groups *groups);

#endif
