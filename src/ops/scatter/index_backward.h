/* The step that the gradients of lookups in a table share. */
#ifndef TL_OPS_SCATTER_INDEX_BACKWARD_H
#define TL_OPS_SCATTER_INDEX_BACKWARD_H

#include "tape/rule.h"

/* Adds each row of `rows` to the row of `table` that its index names, in order. `rows` has the
 * shape of `indices` and one more axis. Only its last step writes. */
tl_status tl_add_to_rows(tl_context *ctx, tl_node *node, tl_tensor *table, const tl_tensor *indices,
                         const tl_tensor *rows);

#endif
