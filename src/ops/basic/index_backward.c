/* The gradients of index-select, embedding, gather and scatter-add. A lookup scatters its gradient
 * into the accumulator, so many lookups in one table cost no more than their own sizes. */
#include "ops/basic/backward.h"
#include "ops/basic/index.h"
#include "tenlane/index.h"
#include "tenlane/view.h"
#include "tensor/view.h"

enum { X, INDICES, SOURCE };

/* `indices` has one index for each position along `axis` of `source`. */
static tl_status add_along(tl_context *ctx, tl_tensor *sum, size_t axis, const tl_tensor *indices,
                           const tl_tensor *source) {
    tl_tensor spread = *indices;
    while (spread.rank < source->rank - axis) {
        spread = tl_unsqueezed(&spread, spread.rank);
    }
    spread = tl_broadcast_to(&spread, source->shape, source->rank);
    return tl_scatter_add(ctx, sum, (int32_t)axis, &spread, source, &sum);
}

static tl_status index_select_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor gradient = tl_at_least_1d(tl_gradient(node, 0));
    tl_tensor *sum;
    TL_TRY(tl_accumulator(ctx, node, X, &sum));
    return add_along(ctx, sum, tl_recorded_axis(node, sum->rank), tl_input(node, INDICES),
                     &gradient);
}

tl_status tl_add_to_rows(tl_context *ctx, tl_node *node, tl_tensor *table, const tl_tensor *indices,
                         const tl_tensor *rows) {
    const int64_t shape[] = {tl_count(indices), table->shape[1]};
    tl_tensor **list = tl_intermediate(node), **matrix = tl_intermediate(node);
    TL_TRY(tl_tensor_reshape(ctx, indices, shape, 1, list));
    TL_TRY(tl_tensor_reshape(ctx, rows, shape, 2, matrix));
    return add_along(ctx, table, 0, *list, *matrix);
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

static tl_node_set scatter_add_saves(const tl_node *node) {
    return tl_wants(node, SOURCE) ? TL_INPUT(INDICES) : 0;
}

static tl_status scatter_add_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *gradient = tl_gradient(node, 0), *source = tl_input(node, SOURCE);
    if (tl_wants(node, X)) {
        TL_TRY(tl_pass_gradient(ctx, node, X, gradient));
    }
    if (!tl_wants(node, SOURCE)) {
        return TL_OK;
    }
    const int32_t axis = *(const int32_t *)tl_attributes(node);
    const tl_tensor *indices = tl_input(node, INDICES);
    if (tl_has_shape(indices, source->shape, source->rank)) {
        return tl_gather(ctx, gradient, axis, indices, tl_input_gradient(node, SOURCE));
    }
    /* The indices cover only a corner of the source. */
    tl_tensor **gathered = tl_intermediate(node), *sum;
    TL_TRY(tl_gather(ctx, gradient, axis, indices, gathered));
    TL_TRY(tl_accumulator(ctx, node, SOURCE, &sum));
    const tl_tensor used = tl_at_least_1d(*gathered);
    tl_tensor corner = tl_at_least_1d(sum);
    for (size_t i = 0; i < used.rank; i++) {
        corner.shape[i] = used.shape[i];
    }
    return tl_add_in_place(ctx, &corner, &used);
}

const tl_rule tl_index_select_rule = {index_select_backward, .saves = TL_INPUT(INDICES)};
const tl_rule tl_embedding_rule = {embedding_backward, .saves = TL_INPUT(INDICES)};
const tl_rule tl_gather_rule = {gather_backward, .saves = TL_INPUT(INDICES)};
const tl_rule tl_scatter_add_rule = {scatter_add_backward, .also_saves = scatter_add_saves};
