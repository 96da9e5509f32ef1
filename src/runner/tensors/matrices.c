/* MatMul and Gemm on weights that are not packed, and Det. */
#include "kernels/runner/products.h"
#include "runner/tensors/operands.h"
#include "tenlane/elementwise.h"
#include "tenlane/matmul.h"
#include "tensor/copy.h"
#include "tensor/rows.h"

static tl_status matmul(tl_context *ctx, tl_step *step) {
    return tl_matmul(ctx, tl_in(step, 0), tl_in(step, 1), tl_out(step, 0));
}

/* Replaces `*x` by `factor * x` in f64. */
static tl_status scale(tl_context *ctx, tl_step *step, const tl_tensor **x, double factor) {
    const tl_tensor scalar = tl_over(&factor, TL_F64, NULL, 0);
    tl_tensor **scaled = tl_temp(step);
    TL_TRY(tl_temp_as(ctx, step, x, TL_F64, TL_LAYOUT_ANY));
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, *x, &scalar, scaled));
    *x = *scaled;
    return TL_OK;
}

/* Integers stay exact unless they are scaled. */
static tl_status integer_gemm(tl_context *ctx, tl_step *step, double alpha, const tl_tensor *a,
                              const tl_tensor *b, double beta, const tl_tensor *c) {
    tl_tensor **product = tl_temp(step), **sum = tl_temp(step);
    TL_TRY(tl_matmul(ctx, a, b, product));
    const tl_tensor *y = *product;
    const bool scales = alpha != 1 || (c != NULL && beta != 1);
    TL_TRY(scales ? scale(ctx, step, &y, alpha) : TL_OK);
    if (c != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "C", c, y->shape, y->rank));
        TL_TRY(scales ? scale(ctx, step, &c, beta) : TL_OK);
        TL_TRY(tl_binary(ctx, TL_BINARY_ADD, y, c, sum));
        y = *sum;
    }
    return tl_out_as(ctx, step, 0, y, a->dtype);
}

static tl_status gemm(tl_context *ctx, tl_step *step) {
    const tl_tensor *c = tl_in(step, 2);
    TL_TRY(tl_check_rank(ctx, "A", tl_in(step, 0), 2, 2));
    TL_TRY(tl_check_rank(ctx, "B", tl_in(step, 1), 2, 2));
    const tl_tensor a = tl_transposed(tl_in(step, 0), 0, tl_attr_int(step, "transA", 0) != 0);
    const tl_tensor b = tl_transposed(tl_in(step, 1), 0, tl_attr_int(step, "transB", 0) != 0);
    const double alpha = tl_attr_float(step, "alpha", 1);
    const double beta = c != NULL ? tl_attr_float(step, "beta", 1) : 0;
    return tl_is_float(a.dtype) ? tl_gemm(ctx, alpha, &a, &b, beta, c, tl_out(step, 0))
                                : integer_gemm(ctx, step, alpha, &a, &b, beta, c);
}

static tl_status determinant(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    TL_TRY(tl_check_input(ctx, "X", x, TL_FLOATS));
    TL_TRY(tl_check_rank(ctx, "X", x, 2, TL_MAX_RANK));
    const size_t batch = x->rank - 2, side = (size_t)x->shape[batch];
    TL_REQUIRE(ctx, x->shape[batch + 1] == x->shape[batch], TL_ERR_SHAPE,
               "the matrices of %s are not square", tl_shape_of(x).text);
    tl_tensor *y = NULL;
    TL_TRY(tl_out_new(ctx, step, 0, x->dtype, x->shape, batch, &y));
    if (tl_count(x) == 0) {
        tl_fill_elements(ctx, 1, y);
        return TL_OK;
    }
    tl_tensor to = tl_unsqueezed(y, batch);
    to = tl_unsqueezed(&to, batch);
    const tl_row_job job = {
        .kernel = tl_determinant_rows,
        .parameters = &side,
        .element_cycles = (double)side,
        .scratch_bytes = side * side * sizeof(double),
        .axes = tl_axis_range(batch, x->rank),
        .operands = {{x, TL_F64, TL_READ}, {&to, TL_F64, TL_WRITE}},
    };
    return tl_for_each_row(ctx, &job);
}

const tl_operator tl_matrix_operators[] = {
    TL_OPERATOR("MatMul", matmul, 2, 2),
    TL_OPERATOR("Gemm", gemm, 2, 3, .attributes = "alpha:f beta:f transA:i transB:i"),
    TL_OPERATOR("Det", determinant, 1, 1, .flags = TL_ONE_CALL),
    {0},
};
