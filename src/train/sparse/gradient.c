/* The sparse gradient of an embedding. Its rule keeps each lookup's indices and gradient as a term,
 * and the terms are summed only when the gradient is taken. */
#include "train/sparse/gradient.h"

#include "ops/scatter/scatter.h"
#include "tape/rule.h"
#include "tenlane/copy.h"
#include "tenlane/create.h"
#include "tenlane/elementwise.h"
#include "tenlane/select.h"
#include "tenlane/view.h"
#include "tensor/view.h"
#include "train/sparse/coalesce.h"

enum { TABLE, INDICES };

/* The term takes over both handles. The pass goes from the last lookup to the first, so the list is
 * in their order. */
static tl_status add_term(tl_context *ctx, tl_variable *table, tl_tensor **indices,
                          tl_tensor **rows) {
    tl_sparse_term *term = tl_allocate(ctx, sizeof *term);
    TL_TRY(tl_allocated(term));
    *term = (tl_sparse_term){table->sparse, *indices, *rows};
    table->sparse = term;
    *indices = NULL;
    *rows = NULL;
    return TL_OK;
}

/* Sets the two to the positions of `list` and `matrix` at which the index is not `padding`. */
static tl_status leave_out(tl_context *ctx, tl_node *node, int64_t padding, const tl_tensor *list,
                           const tl_tensor *matrix, tl_tensor **indices, tl_tensor **rows) {
    tl_tensor **unwanted = tl_intermediate(node), **is_kept = tl_intermediate(node);
    tl_tensor **places = tl_intermediate(node);
    TL_TRY(tl_tensor_full_int(ctx, TL_I64, NULL, 0, padding, unwanted));
    TL_TRY(tl_binary(ctx, TL_BINARY_NOT_EQUAL, list, *unwanted, is_kept));
    TL_TRY(tl_nonzero(ctx, *is_kept, places));
    const tl_tensor kept = tl_selected(*places, 1, 0);
    TL_TRY(tl_index_select(ctx, list, 0, &kept, indices));
    return tl_index_select(ctx, matrix, 0, &kept, rows);
}

static tl_status sparse_embedding_backward(tl_context *ctx, tl_node *node) {
    const int64_t padding = *(const int64_t *)tl_attributes(node);
    const int64_t shape[] = {tl_count(tl_input(node, INDICES)), tl_input(node, TABLE)->shape[1]};
    tl_tensor **copy = tl_intermediate(node), **indices = tl_intermediate(node);
    tl_tensor **rows = tl_intermediate(node);
    /* The user may write the indices again once this rule has run. */
    TL_TRY(tl_cast(ctx, tl_input(node, INDICES), TL_I64, copy));
    TL_TRY(tl_tensor_reshape(ctx, *copy, shape, 1, indices));
    TL_TRY(tl_tensor_reshape(ctx, tl_gradient(node, 0), shape, 2, rows));
    if (padding >= 0) {
        const tl_tensor *list = *indices, *matrix = *rows;
        indices = tl_intermediate(node);
        rows = tl_intermediate(node);
        TL_TRY(leave_out(ctx, node, padding, list, matrix, indices, rows));
    }
    tl_variable *table = node->variables[TABLE].source;
    if (table->watched) {
        return TL_CALL(ctx, "tape", add_term(ctx, table, indices, rows));
    }
    /* The rule that made the table takes only a dense gradient. */
    tl_tensor *sum;
    TL_TRY(tl_accumulator(ctx, node, TABLE, &sum));
    return tl_index_add(ctx, sum, 0, *indices, *rows, &sum);
}

const tl_rule tl_sparse_embedding_rule = {sparse_embedding_backward, .saves = TL_INPUT(INDICES)};

tl_status tl_coalesce_gradient(tl_context *ctx, tl_variable *variable) {
    tl_tensor *indices = NULL, *rows = NULL;
    TL_TRY(tl_op_coalesce(ctx, variable->sparse, &indices, &rows));
    while (variable->sparse->next != NULL) {
        tl_drop_sparse_term(&variable->sparse);
    }
    tl_tensor_destroy(variable->sparse->indices);
    tl_tensor_destroy(variable->sparse->rows);
    *variable->sparse = (tl_sparse_term){NULL, indices, rows};
    return TL_OK;
}

tl_status tl_densify_gradient(tl_context *ctx, tl_variable *variable) {
    if (variable->gradient == NULL || !tl_owns_gradient(variable->gradient)) {
        TL_TRY(tl_renew_gradient(ctx, variable));
    }
    for (; variable->sparse != NULL; tl_drop_sparse_term(&variable->sparse)) {
        TL_TRY(tl_op_index_add(ctx, variable->gradient, 0, variable->sparse->indices,
                               variable->sparse->rows, &variable->gradient));
    }
    return TL_OK;
}
