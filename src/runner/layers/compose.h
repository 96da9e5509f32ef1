/* Shorthand for operators that are a series of public calls on views (tensor/view.h). */
#ifndef TL_RUNNER_LAYERS_COMPOSE_H
#define TL_RUNNER_LAYERS_COMPOSE_H

#include "runner/tensors/operands.h"
#include "tenlane.h"

/* Sets `view` to the result of a public function, which lasts until the operator returns, or
 * returns its failure:
 *     TL_LET(step, y, tl_unary, TL_UNARY_ABS, &y); */
#define TL_LET(step, view, function, ...)                  \
    do {                                                   \
        tl_tensor **made_ = tl_temp(step);                 \
        TL_TRY(function((step)->ctx, __VA_ARGS__, made_)); \
        (view) = **made_;                                  \
    } while (0)

/* The `result` parameter that writes to a view of an intermediate. */
#define TL_INTO(view) (&(tl_tensor *){&(view)})

/* A shape and its rank, as two arguments. */
#define TL_SHAPE(...) \
    (const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

/* A number as an operand for arithmetic on the floats `like`. It lasts to the end of the block. */
#define TL_REAL(like, value) tl_set_real(&(tl_real){0}, (like).dtype, value)

typedef struct tl_real {
    tl_tensor tensor;
    double wide;
    float narrow;
} tl_real;

const tl_tensor *tl_set_real(tl_real *real, tl_dtype dtype, double value);

/* `*y = *y op b`, over the elements of `y`. */
static inline tl_status tl_update(tl_context *ctx, tl_binary_op op, tl_tensor *y,
                                  const tl_tensor *b) {
    return tl_binary(ctx, op, y, b, &y);
}

/* Checks that `x` is floating, and has a rank from `least` to `most`. */
tl_status tl_check_floats(tl_context *ctx, const char *name, const tl_tensor *x, size_t least,
                          size_t most);

/* A view of an input that the node has, converted if it lacks this dtype or layout. */
tl_status tl_in_as(tl_context *ctx, tl_step *step, size_t index, tl_dtype dtype, tl_layout layout,
                   tl_tensor *view);

/* A view of a new, uninitialised intermediate. */
tl_status tl_temp_view(tl_context *ctx, tl_step *step, tl_dtype dtype, const int64_t *shape,
                       size_t rank, tl_layout layout, tl_tensor *view);

/* Rounds interpolated integers, and keeps a cubic's overshoot in the range of `dtype`. */
tl_status tl_round_into_range(tl_context *ctx, tl_dtype dtype, tl_tensor *y);

/* tl_reduce over a set of axes, which it keeps. */
tl_status tl_reduce_over(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, tl_axes axes,
                         tl_tensor **result);

/* Element `offset` of f32 or f64 `x`. */
static inline double tl_real_at(const tl_tensor *x, int64_t offset) {
    return x->dtype == TL_F64 ? ((const double *)x->data)[offset]
                              : ((const float *)x->data)[offset];
}

#endif
