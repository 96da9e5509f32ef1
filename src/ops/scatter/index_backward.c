/* The gradients of index-select, embedding and gather. A lookup scatters its gradient into the
 * accumulator, so many lookups in one table cost no more than their own sizes. */
#include "ops/scatter/index_backward.h"

#include "tenlane/index.h"
#include "tenlane/view.h"

enum { X, INDICES };

static tl_status index_select_backward(tl_context *ctx, tl_node *node) {
    tl_tensor *sum;
    TL_TRY(tl_accumulator(ctx, node, X, &sum));
    return tl_index_add(ctx, sum, *(const int32_t *)tl_attributes(node), tl_input(node, INDICES),
                        tl_gradient(node, 0), &sum);
}

tl_status tl_add_to_rows(tl_context *ctx, tl_node *node, tl_tensor *table, const tl_tensor *indices,
                         const tl_tensor *rows) {
    const int64_t shape[] = {tl_count(indices), table->shape[1]};
    tl_tensor **list = tl_intermediate(node), **matrix = tl_intermediate(node);
    TL_TRY(tl_tensor_reshape(ctx, indices, shape, 1, list));
    TL_TRY(tl_tensor_reshape(ctx, rows, shape, 2, matrix));
    return tl_index_add(ctx, table, 0, *list, *matrix, &table);
}

static tl_status embedding_backward(tl_context *ctx, tl_node *node) {
    tl_tensor *sum;
    TL_TRY(tl_accumulator(ctx, node, X, &sum));
    return tl_add_to_rows(ctx, node, sum, tl_input(node, INDICES), tl_gradient(node, 0));
}

/* Sort and top-k gather too, at the indices that they keep. */
static tl_status gather_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *indices = tl_kept_count(node) > 0 ? tl_kept(node, 0) : tl_input(node, INDICES);
    tl_tensor *sum;
    TL_TRY(tl_accumulator(ctx, node, X, &sum));
    return tl_scatter_add(ctx, sum, *(const int32_t *)tl_attributes(node), indices,
                          tl_gradient(node, 0), &sum);
}

const tl_rule tl_index_select_rule = {index_select_backward, .saves = TL_INPUT(INDICES)};
const tl_rule tl_embedding_rule = {embedding_backward, .saves = TL_INPUT(INDICES)};
const tl_rule tl_gather_rule = {gather_backward, .saves = TL_INPUT(INDICES)};
