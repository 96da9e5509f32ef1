/* The gradients of masked select and bincount. */
#include "ops/basic/index.h"
#include "ops/select/bitmap.h"
#include "tape/rule.h"
#include "tenlane/index.h"
#include "tensor/copy.h"

typedef struct spread_job {
    const tl_element_kernels *kernels;
    const char *gradient;
    char *y;
    int64_t size, step;
} spread_job;

static void spread_selected(const void *argument, const tl_selection *selection) {
    const spread_job *job = argument;
    job->kernels->expand(selection->count, selection->positions,
                         job->y + selection->start * job->size,
                         job->gradient + selection->earlier * job->step, job->step);
}

enum { X, MASK, WEIGHTS = MASK };

/* The gradient goes back to the selected positions of the broadcast shape, and the rest is 0. */
static tl_status spread(tl_context *ctx, tl_node *node) {
    const tl_tensor *gradient = tl_gradient(node, 0), *mask = tl_input(node, MASK);
    tl_tensor whole = *tl_input(node, X), *y;
    TL_TRY(tl_broadcast_shapes(ctx, whole.shape, &whole.rank, mask->shape, mask->rank));
    TL_TRY(tl_result(ctx, tl_input_gradient(node, X),
                     &(tl_result_spec){gradient->dtype, whole.shape, .rank = whole.rank}, &y));
    tl_fill_elements(ctx, 0, y);
    const int64_t size = (int64_t)tl_element_size(y->dtype);
    tl_for_each_selection(ctx, tl_kept(node, 0), spread_selected,
                          &(spread_job){tl_element_kernels_for(ctx->isa, y->dtype), gradient->data,
                                        y->data, size,
                                        tl_choices_along(gradient, 0).stride * size});
    return TL_OK;
}

static tl_status masked_select_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "masked_select_backward", spread(ctx, node));
}

static tl_status bincount_backward(tl_context *ctx, tl_node *node) {
    return tl_index_select(ctx, tl_gradient(node, 0), 0, tl_input(node, X),
                           tl_input_gradient(node, WEIGHTS));
}

const tl_rule tl_masked_select_rule = {.backward = masked_select_backward};
const tl_rule tl_bincount_rule = {bincount_backward, .saves = TL_INPUT(X)};
