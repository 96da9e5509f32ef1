/* matmul and gemm: PyTorch's rules for vectors and batches. */
#include "tenlane/matmul.h"

#include "gemm/run.h"
#include "kernels/gemm/matmul.h"
#include "tape/record.h"
#include "tensor/map.h"
#include "tensor/view.h"

#include <string.h>

typedef struct matmul_shapes {
    int64_t full[TL_MAX_RANK]; /* the batch, then m and n */
    size_t rank;
    int64_t result[TL_MAX_RANK]; /* the same, without the axis that a 1-D operand lacks */
    size_t result_rank;
} matmul_shapes;

/* Appends `m` or `n`, which is an axis of `x` counted from its end. A 1-D `x` has no such axis. */
static void append_axis(matmul_shapes *shapes, const tl_tensor *x, size_t from_end) {
    int64_t size = x->rank > 1 ? x->shape[x->rank - from_end] : 1;
    shapes->full[shapes->rank++] = size;
    if (x->rank > 1) {
        shapes->result[shapes->result_rank++] = size;
    }
}

static tl_status check_operands(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                                tl_dtypes allowed, matmul_shapes *shapes) {
    TL_TRY(tl_check_input(ctx, "a", a, allowed));
    TL_TRY(tl_check_matching(ctx, "b", b, a));
    TL_TRY(tl_check_rank(ctx, "a", a, 1, TL_MAX_RANK));
    TL_TRY(tl_check_rank(ctx, "b", b, 1, TL_MAX_RANK));
    TL_REQUIRE(ctx, a->shape[a->rank - 1] == b->shape[b->rank > 1 ? b->rank - 2 : 0], TL_ERR_SHAPE,
               "inner sizes differ: %s x %s", tl_shape_of(a).text, tl_shape_of(b).text);
    shapes->rank = a->rank > 2 ? a->rank - 2 : 0;
    memcpy(shapes->full, a->shape, sizeof shapes->full);
    if (b->rank > 2 &&
        tl_broadcast_shapes(ctx, shapes->full, &shapes->rank, b->shape, b->rank - 2) != TL_OK) {
        return tl_fail(ctx, TL_ERR_SHAPE, "batch sizes do not broadcast: %s x %s",
                       tl_shape_of(a).text, tl_shape_of(b).text);
    }
    memcpy(shapes->result, shapes->full, sizeof shapes->full);
    shapes->result_rank = shapes->rank;
    append_axis(shapes, a, 2);
    append_axis(shapes, b, 1);
    return TL_OK;
}

/* `x` broadcast to the batch of `shapes`, with `axis` inserted if it is 1-D. */
static tl_tensor as_batch(const tl_tensor *x, size_t axis, const matmul_shapes *shapes) {
    tl_tensor matrix = x->rank == 1 ? tl_unsqueezed(x, axis) : *x;
    if (shapes->rank == 2) {
        return matrix;
    }
    int64_t shape[TL_MAX_RANK];
    memcpy(shape, shapes->full, sizeof shape);
    shape[shapes->rank - 2] = matrix.shape[matrix.rank - 2];
    shape[shapes->rank - 1] = matrix.shape[matrix.rank - 1];
    return tl_broadcast_to(&matrix, shape, shapes->rank);
}

static tl_status product_result(tl_context *ctx, const tl_tensor *a, const matmul_shapes *shapes,
                                tl_layout work_layout, tl_tensor **result, tl_tensor **y) {
    return tl_result(ctx, result,
                     &(tl_result_spec){a->dtype, shapes->result, shapes->result_rank,
                                       .work_layout = work_layout},
                     y);
}

/* For a dtype that is its own compute dtype. Gives the product in `*y`. */
static tl_status product(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                         const matmul_shapes *shapes, tl_tensor **result, tl_tensor **y) {
    TL_TRY(product_result(ctx, a, shapes, TL_LAYOUT_ADJACENT_ROWS, result, y));
    if (!tl_is_float(b->dtype)) {
        TL_TRY(tl_convert_if_needed(ctx, &b, b->dtype, TL_LAYOUT_ADJACENT_ROWS));
    }
    if (a->rank == 2 && b->rank == 2) {
        return tl_gemm_run(ctx, *a, *b, **y, NULL);
    }
    tl_tensor c = b->rank == 1 ? tl_unsqueezed(*y, (*y)->rank) : **y;
    if (a->rank == 1) {
        c = tl_unsqueezed(&c, c.rank - 1);
    }
    return tl_gemm_run(ctx, as_batch(a, 0, shapes), as_batch(b, 1, shapes), c, NULL);
}

/* For the other dtypes. This sets the `y` of `output`. */
static tl_status narrow_product(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                                const matmul_shapes *shapes, tl_narrow_output output,
                                tl_tensor **result) {
    tl_tensor *y;
    TL_TRY(product_result(ctx, a, shapes, TL_LAYOUT_ANY, result, &y));
    output.y = y;
    tl_tensor c = tl_over(y->data, tl_compute_dtype(a->dtype), shapes->full, shapes->rank);
    return tl_gemm_run(ctx, as_batch(a, 0, shapes), as_batch(b, 1, shapes), c, &output);
}

static tl_status matmul(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                        tl_tensor **result) {
    matmul_shapes shapes;
    tl_tensor *y;
    TL_TRY(check_operands(ctx, a, b, TL_NUMBERS, &shapes));
    if (tl_is_narrow(a->dtype)) {
        return narrow_product(ctx, a, b, &shapes, (tl_narrow_output){0}, result);
    }
    return product(ctx, a, b, &shapes, result, &y);
}

static tl_status gemm(tl_context *ctx, double alpha, const tl_tensor *a, const tl_tensor *b,
                      double beta, const tl_tensor *c, tl_tensor **result) {
    matmul_shapes shapes;
    tl_tensor *y;
    TL_TRY(check_operands(ctx, a, b, TL_FLOATS, &shapes));
    TL_REQUIRE(ctx, c != NULL || beta == 0, TL_ERR_ARGUMENT, "c is NULL");
    if (c != NULL) {
        TL_TRY(tl_check_matching(ctx, "c", c, a));
        TL_TRY(tl_check_broadcasts_to(ctx, "c", c, shapes.result, shapes.result_rank));
    }
    const bool scales = alpha != 1 || beta != 0;
    const double zero_value = 0;
    tl_tensor zero;
    if (scales && beta == 0) {
        zero = tl_over(&zero_value, TL_F64, NULL, 0);
        c = &zero;
    }
    if (tl_is_narrow(a->dtype)) {
        tl_narrow_output output = {.addend = scales ? c : NULL, .alpha_and_beta = {alpha, beta}};
        return narrow_product(ctx, a, b, &shapes, output, result);
    }
    TL_TRY(product(ctx, a, b, &shapes, result, &y));
    if (scales) {
        tl_map(ctx,
               &(tl_map_job){.kernel = tl_matmul_kernels_for(ctx->isa, y->dtype)->axpby,
                             .parameters = (double[]){alpha, beta},
                             .element_cycles = 0.4,
                             .operand_count = 2,
                             .operands = {{y, y->dtype, TL_READ_WRITE}, {c, y->dtype, TL_READ}}});
    }
    return TL_OK;
}

tl_status tl_matmul(tl_context *ctx, const tl_tensor *a, const tl_tensor *b, tl_tensor **result) {
    return TL_RECORDED(ctx, "matmul", matmul(ctx, a, b, result), TL_RULE_MATMUL, TL_INPUTS(a, b),
                       TL_RESULTS(result));
}

tl_status tl_gemm(tl_context *ctx, double alpha, const tl_tensor *a, const tl_tensor *b,
                  double beta, const tl_tensor *c, tl_tensor **result) {
    return TL_RECORDED(ctx, "gemm", gemm(ctx, alpha, a, b, beta, c, result), TL_RULE_GEMM,
                       TL_INPUTS(a, b, c), TL_RESULTS(result),
                       TL_ATTRIBUTES((double[]){alpha, beta}));
}
