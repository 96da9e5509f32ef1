/* The gradients of matmul and gemm. Where a factor is broadcast, the batch joins the terms of the
 * sums, so that its gradient is one GEMM and no batch of gradients is made. */
#include "ops/math/matmul_backward.h"

#include "tenlane/copy.h"
#include "tenlane/create.h"
#include "tenlane/elementwise.h"
#include "tenlane/matmul.h"
#include "tensor/view.h"

enum { A, B, C };
enum { ALPHA, BETA };

static tl_tensor transposed(const tl_tensor *x) {
    return tl_transposed(x, x->rank - 2, x->rank - 1);
}

/* Whether `input` lacks this batch axis of `x`, or has size 1 there. */
static bool is_broadcast_along(const tl_tensor *input, const tl_tensor *x, size_t axis) {
    const size_t from_end = x->rank - axis;
    return from_end > input->rank || input->shape[input->rank - from_end] == 1;
}

static void append_axis(tl_tensor *view, const tl_tensor *x, size_t axis) {
    view->shape[view->rank] = x->shape[axis];
    view->strides[view->rank++] = x->strides[axis];
}

/* `x` is `[..., terms, columns]`. This view has its batch axes that remain, then those along which
 * `input` is broadcast, and then the terms. The columns come last, or before the broadcast axes. */
static tl_tensor regrouped(const tl_tensor *input, const tl_tensor *x, bool columns_last) {
    const size_t terms = x->rank - 2, columns = x->rank - 1;
    tl_tensor view = *x;
    view.rank = 0;
    for (size_t axis = 0; axis < terms; axis++) {
        if (!is_broadcast_along(input, x, axis)) {
            append_axis(&view, x, axis);
        }
    }
    if (!columns_last) {
        append_axis(&view, x, columns);
    }
    for (size_t axis = 0; axis <= terms; axis++) {
        if (axis == terms || is_broadcast_along(input, x, axis)) {
            append_axis(&view, x, axis);
        }
    }
    if (columns_last) {
        append_axis(&view, x, columns);
    }
    return view;
}

/* Merges the axes along which `input` is broadcast into the terms of `*x`, and leaves size 1 in
 * their place. If that needs a copy, it keeps the innermost axis of each matrix. */
static tl_status merge_terms(tl_context *ctx, tl_node *node, const tl_tensor *input, tl_tensor *x) {
    const size_t terms = x->rank - 2, columns = x->rank - 1;
    tl_tensor merged = *x;
    for (size_t axis = 0; axis < terms; axis++) {
        if (is_broadcast_along(input, x, axis)) {
            merged.shape[terms] *= x->shape[axis];
            merged.shape[axis] = 1;
        }
    }
    if (tl_has_shape(x, merged.shape, x->rank)) {
        return TL_OK;
    }
    const bool columns_last = x->strides[terms] != 1 || x->strides[columns] == 1;
    merged = columns_last ? merged : transposed(&merged);
    const tl_tensor view = regrouped(input, x, columns_last);
    if (!tl_reshaped(&view, merged.shape, merged.rank, x)) {
        tl_tensor **copy = tl_intermediate(node);
        TL_TRY(tl_contiguous(ctx, &view, copy));
        tl_reshaped(*copy, merged.shape, merged.rank, x);
    }
    *x = columns_last ? *x : transposed(x);
    return TL_OK;
}

static bool is_column_major(const tl_tensor *x) {
    return x->rank >= 2 && x->shape[x->rank - 1] > 1 && x->shape[x->rank - 2] > 1 &&
           x->strides[x->rank - 2] == 1 && x->strides[x->rank - 1] > 1;
}

/* A transposed weight gets a transposed gradient, which the optimiser then reads in step with it.
 */
tl_status tl_pass_product(tl_context *ctx, tl_node *node, size_t input, double alpha,
                          const tl_tensor *left, const tl_tensor *right) {
    const tl_tensor *x = tl_input(node, input);
    const bool transposes = is_column_major(x);
    tl_tensor a = transposes ? *right : *left, b = transposes ? *left : *right;
    TL_TRY(merge_terms(ctx, node, x, &a));
    TL_TRY(merge_terms(ctx, node, x, &b));
    a = transposed(&a);
    if (!transposes && tl_max_size(a.rank, b.rank) == x->rank) {
        return tl_gemm(ctx, alpha, &a, &b, 0, NULL, tl_input_gradient(node, input));
    }
    tl_tensor **product = tl_intermediate(node), gradient;
    TL_TRY(tl_gemm(ctx, alpha, &a, &b, 0, NULL, product));
    const tl_tensor whole = transposes ? transposed(*product) : **product;
    tl_reshaped(&whole, x->shape, x->rank, &gradient);
    return tl_pass_gradient(ctx, node, input, &gradient);
}

static tl_status pass_to_factors(tl_context *ctx, tl_node *node, double alpha) {
    tl_tensor a = *tl_input(node, A), b = *tl_input(node, B), gradient = *tl_gradient(node, 0);
    if (b.rank == 1) {
        b = tl_unsqueezed(&b, 1);
        gradient = tl_unsqueezed(&gradient, gradient.rank);
    }
    if (a.rank == 1) {
        a = tl_unsqueezed(&a, 0);
        gradient = tl_unsqueezed(&gradient, gradient.rank - 1);
    }
    if (tl_wants(node, B)) {
        TL_TRY(tl_pass_product(ctx, node, B, alpha, &a, &gradient));
    }
    if (tl_wants(node, A)) {
        gradient = transposed(&gradient);
        b = transposed(&b);
        TL_TRY(tl_pass_product(ctx, node, A, alpha, &gradient, &b));
    }
    return TL_OK;
}

static tl_node_set other_factors(const tl_node *node) {
    return (tl_wants(node, A) ? TL_INPUT(B) : 0) | (tl_wants(node, B) ? TL_INPUT(A) : 0);
}

static tl_status matmul_backward(tl_context *ctx, tl_node *node) {
    return pass_to_factors(ctx, node, 1);
}

static tl_status gemm_backward(tl_context *ctx, tl_node *node) {
    const double *scales = tl_attributes(node);
    const tl_tensor *gradient = tl_gradient(node, 0);
    TL_TRY(pass_to_factors(ctx, node, scales[ALPHA]));
    if (!tl_wants(node, C)) {
        return TL_OK;
    }
    if (scales[BETA] == 1) {
        return tl_pass_gradient(ctx, node, C, gradient);
    }
    tl_tensor **beta = tl_intermediate(node);
    /* Rounded as in the forward pass, where it may overflow. */
    const double rounded = gradient->dtype == TL_F32 ? (float)scales[BETA] : scales[BETA];
    TL_TRY(tl_tensor_full(ctx, gradient->dtype, NULL, 0, rounded, beta));
    return tl_binary(ctx, TL_BINARY_MULTIPLY, gradient, *beta, tl_input_gradient(node, C));
}

const tl_rule tl_matmul_rule = {.backward = matmul_backward, .also_saves = other_factors};
const tl_rule tl_gemm_rule = {.backward = gemm_backward, .also_saves = other_factors};
