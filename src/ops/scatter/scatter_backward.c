/* The gradients of the scatters and of index-put. A value that was overwritten or left out has no
 * part in the result, so its gradient is zero. */
#include "ops/basic/backward.h"
#include "ops/scatter/put.h"
#include "ops/scatter/run.h"
#include "ops/scatter/scatter.h"
#include "tenlane/copy.h"
#include "tenlane/create.h"
#include "tenlane/elementwise.h"
#include "tenlane/view.h"
#include "tensor/view.h"

enum { X, INDICES, SOURCE };
enum { PUT_VALUES = 1 };

/* A scatter of elements, in tensors of rank 1 or more. `source` has the shape of `indices`. It and
 * `x` have elements only where the rule saves them. */
typedef struct scattered {
    tl_node *node;
    tl_scattering how; /* its axis is not negative */
    tl_tensor gradient, indices, x, source;
} scattered;

/* Sets `*view` to `value`, broadcast to the shape of `like`. */
static tl_status constant(tl_context *ctx, const scattered *s, double value, const tl_tensor *like,
                          tl_tensor *view) {
    tl_tensor **scalar = tl_intermediate(s->node);
    TL_TRY(tl_tensor_full(ctx, s->gradient.dtype, NULL, 0, value, scalar));
    *view = tl_broadcast_to(*scalar, like->shape, like->rank);
    return TL_OK;
}

static tl_status gather(tl_context *ctx, const scattered *s, const tl_tensor *x,
                        tl_tensor **result) {
    return tl_gather(ctx, x, s->how.axis, &s->indices, result);
}

static tl_status reduce(tl_context *ctx, const scattered *s, tl_reduce_op op, const tl_tensor *x,
                        const tl_tensor *source, tl_tensor **result) {
    return tl_scatter_reduce(ctx, op, x, s->how.axis, &s->indices, source, s->how.include_self,
                             result);
}

/* 1 where `a` equals `b`, and 0 elsewhere. */
static tl_status indicate(tl_context *ctx, const scattered *s, const tl_tensor *a,
                          const tl_tensor *b, tl_tensor **result) {
    tl_tensor **same = tl_intermediate(s->node);
    TL_TRY(tl_binary(ctx, TL_BINARY_EQUAL, a, b, same));
    return tl_cast(ctx, *same, s->gradient.dtype, result);
}

static tl_status zero_unless_equal(tl_context *ctx, const scattered *s, const tl_tensor *a,
                                   const tl_tensor *b, tl_tensor **values) {
    tl_tensor **same = tl_intermediate(s->node), zeros;
    TL_TRY(tl_binary(ctx, TL_BINARY_EQUAL, a, b, same));
    TL_TRY(constant(ctx, s, 0, *values, &zeros));
    return tl_where(ctx, *same, *values, &zeros, values);
}

/* An element of the source reached the result if scattering the positions leaves its own. */
static tl_status zero_overwritten(tl_context *ctx, const scattered *s, tl_tensor **of_source) {
    const size_t axis = (size_t)s->how.axis;
    tl_tensor indices = tl_without_repeats(&s->indices);
    indices.shape[axis] = s->indices.shape[axis];
    tl_tensor shaped = indices, **numbers = tl_intermediate(s->node);
    tl_tensor **last = tl_intermediate(s->node), **winners = tl_intermediate(s->node);
    shaped.shape[axis] = s->gradient.shape[axis];
    TL_TRY(tl_tensor_arange_int(ctx, TL_I64, 0, indices.shape[axis], 1, numbers));
    const tl_tensor positions = tl_spread_along(*numbers, axis, &indices);
    TL_TRY(tl_tensor_zeros(ctx, TL_I64, shaped.shape, shaped.rank, last));
    TL_TRY(tl_scatter(ctx, *last, s->how.axis, &indices, &positions, last));
    TL_TRY(tl_gather(ctx, *last, s->how.axis, &indices, winners));
    return zero_unless_equal(ctx, s, *winners, &positions, of_source);
}

/* Each of the next three sets the gradient of `x` as if it were included, and that of the source,
 * unless the parameter is NULL. */

static tl_status of_mean(tl_context *ctx, const scattered *s, tl_tensor **of_x,
                         tl_tensor **of_source) {
    tl_tensor **shares = of_x != NULL ? of_x : tl_intermediate(s->node), in_x, in_source;
    TL_TRY(constant(ctx, s, 1, &s->gradient, &in_x));
    TL_TRY(constant(ctx, s, 1, &s->indices, &in_source));
    TL_TRY(reduce(ctx, s, TL_REDUCE_SUM, &in_x, &in_source, shares));
    TL_TRY(tl_binary(ctx, TL_BINARY_DIVIDE, &s->gradient, *shares, shares));
    return of_source != NULL ? gather(ctx, s, *shares, of_source) : TL_OK;
}

/* The values that equal the result share its gradient evenly. */
static tl_status of_extreme(tl_context *ctx, const scattered *s, tl_tensor **of_x,
                            tl_tensor **of_source) {
    const tl_tensor y = tl_at_least_1d(tl_output(s->node, 0));
    tl_tensor **extremes = tl_intermediate(s->node), **shares = tl_intermediate(s->node);
    tl_tensor **x_ties = tl_intermediate(s->node), **source_ties = tl_intermediate(s->node);
    TL_TRY(gather(ctx, s, &y, extremes));
    TL_TRY(indicate(ctx, s, &s->source, *extremes, source_ties));
    TL_TRY(indicate(ctx, s, &s->x, &y, x_ties));
    TL_TRY(reduce(ctx, s, TL_REDUCE_SUM, *x_ties, *source_ties, shares));
    TL_TRY(tl_binary(ctx, TL_BINARY_DIVIDE, &s->gradient, *shares, shares));
    TL_TRY(of_x != NULL ? tl_binary(ctx, TL_BINARY_MULTIPLY, *shares, *x_ties, of_x) : TL_OK);
    if (of_source == NULL) {
        return TL_OK;
    }
    TL_TRY(gather(ctx, s, *shares, of_source));
    return tl_binary(ctx, TL_BINARY_MULTIPLY, *of_source, *source_ties, of_source);
}

/* A factor's gradient has the product of the others. That is zero if one of them is, and otherwise
 * the product of all that are not zero, divided by the factor unless that is zero. */
static tl_status of_product(tl_context *ctx, const scattered *s, tl_tensor **of_x,
                            tl_tensor **of_source) {
    TL_TRY(of_x != NULL ? reduce(ctx, s, TL_REDUCE_PRODUCT, &s->gradient, &s->source, of_x)
                        : TL_OK);
    if (of_source == NULL) {
        return TL_OK;
    }
    tl_tensor **is_zero = tl_intermediate(s->node), **factors = tl_intermediate(s->node);
    tl_tensor **table = tl_intermediate(s->node), **counts = tl_intermediate(s->node), zeros;
    TL_TRY(constant(ctx, s, 0, &s->source, &zeros));
    TL_TRY(indicate(ctx, s, &s->source, &zeros, is_zero));
    TL_TRY(tl_binary(ctx, TL_BINARY_ADD, &s->source, *is_zero, factors));
    TL_TRY(reduce(ctx, s, TL_REDUCE_PRODUCT, &s->x, *factors, table));
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, *table, &s->gradient, table));
    TL_TRY(gather(ctx, s, *table, of_source));
    TL_TRY(tl_binary(ctx, TL_BINARY_DIVIDE, *of_source, *factors, of_source));
    TL_TRY(tl_fill(ctx, 0, *table));
    TL_TRY(reduce(ctx, s, TL_REDUCE_SUM, *table, *is_zero, table));
    TL_TRY(gather(ctx, s, *table, counts));
    return zero_unless_equal(ctx, s, *counts, *is_zero, of_source);
}

/* Sets the gradients of `x` and of the source, unless the parameter is NULL. */
static tl_status derive(tl_context *ctx, const scattered *s, tl_tensor **of_x,
                        tl_tensor **of_source) {
    const tl_reduce_op op = s->how.op;
    if (of_x != NULL && (op == 0 || !s->how.include_self)) {
        tl_tensor zeros;
        TL_TRY(constant(ctx, s, 0, &s->indices, &zeros));
        TL_TRY(tl_scatter(ctx, &s->gradient, s->how.axis, &s->indices, &zeros, of_x));
        of_x = NULL;
    }
    if (of_x == NULL && of_source == NULL) {
        return TL_OK;
    }
    if (op != 0 && op != TL_REDUCE_SUM) {
        return op == TL_REDUCE_MEAN      ? of_mean(ctx, s, of_x, of_source)
               : op == TL_REDUCE_PRODUCT ? of_product(ctx, s, of_x, of_source)
                                         : of_extreme(ctx, s, of_x, of_source);
    }
    TL_TRY(of_x != NULL ? tl_tensor_alias(ctx, &s->gradient, of_x) : TL_OK);
    TL_TRY(of_source != NULL ? gather(ctx, s, &s->gradient, of_source) : TL_OK);
    return op == 0 && of_source != NULL ? zero_overwritten(ctx, s, of_source) : TL_OK;
}

static tl_node_set scatter_saves(const tl_node *node) {
    const tl_scattering *how = tl_attributes(node);
    switch (how->op) {
    case TL_REDUCE_SUM:
        return tl_wants(node, SOURCE) || !how->include_self ? TL_INPUT(INDICES) : 0;
    case TL_REDUCE_PRODUCT:
        return TL_ALL_INPUTS;
    case TL_REDUCE_MIN:
    case TL_REDUCE_MAX:
        return TL_ALL_INPUTS | TL_OUTPUT(0);
    default:
        return TL_INPUT(INDICES);
    }
}

/* The part of `x` that has the shape of `like`. */
static tl_tensor corner_of(const tl_tensor *x, const tl_tensor *like) {
    tl_tensor corner = tl_at_least_1d(x);
    for (size_t axis = 0; axis < corner.rank; axis++) {
        corner.shape[axis] = like->shape[axis];
    }
    return corner;
}

static tl_status scatter_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *source = tl_input(node, SOURCE), *indices = tl_input(node, INDICES);
    scattered s = {node,
                   *(const tl_scattering *)tl_attributes(node),
                   tl_at_least_1d(tl_gradient(node, 0)),
                   tl_at_least_1d(indices),
                   tl_at_least_1d(tl_input(node, X)),
                   tl_at_least_1d(source)};
    s.how.axis = (int32_t)tl_recorded_axis(node, s.x.rank);
    if (s.how.by_slice) {
        s.indices = tl_spread_along(indices, (size_t)s.how.axis, &s.source);
    }
    /* The tape sums the gradient of a scalar down. */
    const bool uses_all =
        source->rank == 0 || tl_has_shape(&s.indices, source->shape, source->rank);
    s.source = corner_of(source, &s.indices);
    tl_tensor **of_source = !tl_wants(node, SOURCE) ? NULL
                            : uses_all              ? tl_input_gradient(node, SOURCE)
                                                    : tl_intermediate(node);
    TL_TRY(derive(ctx, &s, tl_wants(node, X) ? tl_input_gradient(node, X) : NULL, of_source));
    if (of_source == NULL || uses_all) {
        return TL_OK;
    }
    tl_tensor *sum;
    TL_TRY(tl_accumulator(ctx, node, SOURCE, &sum));
    const tl_tensor corner = corner_of(sum, &s.indices);
    return tl_add_in_place(ctx, &corner, *of_source);
}

/* With the indexed axes as one, it is a scatter of slices along that. */
static tl_status put_backward(tl_context *ctx, tl_node *node) {
    const tl_putting *how = tl_attributes(node);
    const tl_tensor *x = tl_input(node, X), *positions = tl_kept(node, 0);
    int64_t shape[TL_MAX_RANK], size = tl_shape_count(x->shape, how->indexed_axes);
    size_t rank = tl_replace_leading_axes(x, how->indexed_axes, &size, 1, shape);
    tl_tensor **gradient = tl_intermediate(node), list;
    TL_TRY(tl_tensor_reshape(ctx, tl_gradient(node, 0), shape, rank, gradient));
    scattered s = {node,
                   {.op = how->accumulates ? TL_REDUCE_SUM : 0, .include_self = true},
                   .gradient = **gradient,
                   .source = **gradient};
    s.source.shape[0] = tl_count(positions);
    tl_reshaped(positions, s.source.shape, 1, &list);
    s.indices = tl_spread_along(&list, 0, &s.source);

    tl_tensor **of_x = tl_wants(node, X) ? tl_intermediate(node) : NULL;
    tl_tensor **of_values = tl_wants(node, PUT_VALUES) ? tl_intermediate(node) : NULL;
    TL_TRY(derive(ctx, &s, of_x, of_values));
    if (of_x != NULL) {
        TL_TRY(tl_tensor_reshape(ctx, *of_x, x->shape, x->rank, tl_input_gradient(node, X)));
    }
    rank = tl_replace_leading_axes(x, how->indexed_axes, positions->shape, positions->rank, shape);
    return of_values == NULL ? TL_OK
                             : tl_tensor_reshape(ctx, *of_values, shape, rank,
                                                 tl_input_gradient(node, PUT_VALUES));
}

const tl_rule tl_scatter_rule = {scatter_backward, .also_saves = scatter_saves};
const tl_rule tl_index_put_rule = {.backward = put_backward};
