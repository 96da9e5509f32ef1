/* matmul and gemm: PyTorch's rules for vectors and batches. */
#include "tenlane/matmul.h"

#include "gemm/run.h"
#include "kernels/gemm/gemm.h"
#include "tensor/map.h"
#include "tensor/view.h"

#include <string.h>

typedef struct shapes {
    int64_t full[TL_MAX_RANK]; /* the batch, then m and n */
    size_t rank;
    int64_t result[TL_MAX_RANK]; /* the same, less the axes of vectors */
    size_t result_rank;
} shapes;

static tl_status check_operands(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                                tl_dtypes allowed, shapes *s) {
    TL_TRY(tl_check_input(ctx, "a", a, allowed));
    TL_TRY(tl_check_matching(ctx, "b", b, a));
    TL_TRY(tl_check_rank(ctx, "a", a, 1, TL_MAX_RANK));
    TL_TRY(tl_check_rank(ctx, "b", b, 1, TL_MAX_RANK));
    TL_REQUIRE(ctx, a->shape[a->rank - 1] == b->shape[b->rank > 1 ? b->rank - 2 : 0], TL_ERR_SHAPE,
               "inner sizes differ: %s x %s", tl_shape_of(a).text, tl_shape_of(b).text);
    s->rank = a->rank > 2 ? a->rank - 2 : 0;
    memcpy(s->full, a->shape, sizeof s->full);
    if (b->rank > 2 &&
        tl_broadcast_shapes(ctx, s->full, &s->rank, b->shape, b->rank - 2) != TL_OK) {
        return tl_fail(ctx, TL_ERR_SHAPE, "batch sizes do not broadcast: %s x %s",
                       tl_shape_of(a).text, tl_shape_of(b).text);
    }
    memcpy(s->result, s->full, sizeof s->full);
    s->result_rank = s->rank;
    s->full[s->rank++] = a->rank > 1 ? s->result[s->result_rank++] = a->shape[a->rank - 2] : 1;
    s->full[s->rank++] = b->rank > 1 ? s->result[s->result_rank++] = b->shape[b->rank - 1] : 1;
    return TL_OK;
}

/* `x` with the batch of `s`, and with `axis` put in if it is a vector. */
static tl_tensor as_batch(const tl_tensor *x, size_t axis, const shapes *s) {
    tl_tensor matrix = x->rank == 1 ? tl_unsqueezed(x, axis) : *x;
    if (s->rank == 2) {
        return matrix;
    }
    int64_t shape[TL_MAX_RANK];
    memcpy(shape, s->full, sizeof shape);
    shape[s->rank - 2] = matrix.shape[matrix.rank - 2];
    shape[s->rank - 1] = matrix.shape[matrix.rank - 1];
    return tl_broadcast_to(&matrix, shape, s->rank);
}

/* Gives the product in `*y`, in the dtype that it is computed in. */
static tl_status product(tl_context *ctx, const tl_tensor *a, const tl_tensor *b, const shapes *s,
                         tl_tensor **result, tl_tensor **y) {
    tl_dtype work = tl_compute_dtype(a->dtype);
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){.dtype = a->dtype,
                                       .shape = s->result,
                                       .rank = s->result_rank,
                                       .work_dtype = work,
                                       .work_layout = TL_LAYOUT_ADJACENT_ROWS},
                     y));
    TL_TRY(tl_convert_if_needed(ctx, &a, work, TL_LAYOUT_ANY));
    TL_TRY(tl_convert_if_needed(ctx, &b, work,
                                tl_is_float(work) ? TL_LAYOUT_ANY : TL_LAYOUT_ADJACENT_ROWS));
    tl_tensor c = b->rank == 1 ? tl_unsqueezed(*y, (*y)->rank) : **y;
    if (a->rank == 1) {
        c = tl_unsqueezed(&c, c.rank - 1);
    }
    return tl_gemm_run(ctx, as_batch(a, 0, s), as_batch(b, 1, s), c);
}

static tl_status matmul(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                        tl_tensor **result) {
    shapes s;
    tl_tensor *y;
    TL_TRY(check_operands(ctx, a, b, TL_NUMBERS, &s));
    return product(ctx, a, b, &s, result, &y);
}

static tl_status gemm(tl_context *ctx, double alpha, const tl_tensor *a, const tl_tensor *b,
                      double beta, const tl_tensor *c, tl_tensor **result) {
    shapes s;
    tl_tensor *y;
    TL_TRY(check_operands(ctx, a, b, TL_FLOATS, &s));
    if (c != NULL || beta != 0) {
        TL_TRY(tl_check_matching(ctx, "c", c, a));
        TL_TRY(tl_check_broadcasts_to(ctx, "c", c, s.result, s.result_rank));
    }
    TL_TRY(product(ctx, a, b, &s, result, &y));
    if (alpha != 1 || beta != 0) {
        tl_tensor zero = tl_over(&(double){0}, TL_F64, NULL, 0);
        tl_map(ctx, &(tl_map_job){.kernel = tl_matrix_kernels_for(ctx->isa, y->dtype)->combine,
                                  .parameters = (double[]){alpha, beta},
                                  .element_cycles = 0.4,
                                  .operand_count = 2,
                                  .operands = {{y, y->dtype, TL_READ_WRITE},
                                               {beta != 0 ? c : &zero, y->dtype, TL_READ}}});
    }
    return TL_OK;
}

tl_status tl_matmul(tl_context *ctx, const tl_tensor *a, const tl_tensor *b, tl_tensor **result) {
    return TL_CALL(ctx, "matmul", matmul(ctx, a, b, result));
}

tl_status tl_gemm(tl_context *ctx, double alpha, const tl_tensor *a, const tl_tensor *b,
                  double beta, const tl_tensor *c, tl_tensor **result) {
    return TL_CALL(ctx, "gemm", gemm(ctx, alpha, a, b, beta, c, result));
}
