/* The random operators and Dropout. A node with no seed draws from the context's generator. A model
 * is immutable, so a node with one takes only its position from there: each run and each iteration
 * of a loop has other values, and each new context has the same series of them. */
#include "tenlane/random.h"

#include "core/context.h"
#include "kernels/runner/twister.h"
#include "runner/tensors/operands.h"
#include "tenlane/copy.h"
#include "tenlane/elementwise.h"
#include "tenlane/normalize.h"
#include "tenlane/reduce.h"
#include "tenlane/select.h"
#include "tenlane/view.h"

enum { NORMAL, UNIFORM, BERNOULLI, MULTINOMIAL };

/* Each sample is a binary search in its row's distribution function. */
static tl_status multinomial(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    const int64_t samples = tl_attr_int(step, "sample_size", 1);
    TL_TRY(tl_check_rank(ctx, "input", x, 2, 2));
    TL_REQUIRE(ctx, samples >= 0, TL_ERR_ARGUMENT, "sample_size is negative");
    /* A greedy choice refuses the rows that have no distribution. */
    TL_TRY(tl_random_categorical(ctx, x, 0, NULL, tl_temp(step)));
    tl_tensor **shares = tl_temp(step), **bounds = tl_temp(step), **classes = tl_temp(step);
    tl_tensor *points = NULL;
    TL_TRY(tl_temp_as(ctx, step, &x, TL_F64, TL_LAYOUT_ANY));
    TL_TRY(tl_softmax(ctx, x, 1, shares));
    TL_TRY(tl_cumulative_sum(ctx, *shares, 1, bounds));
    const tl_tensor totals = tl_sliced(*bounds, 1, x->shape[1] - 1, 1, 1);
    TL_TRY(tl_temp_new(ctx, step, TL_F64, (int64_t[]){x->shape[0], samples}, 2, &points));
    TL_TRY(tl_random_uniform(ctx, 0, 1, points));
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, points, &totals, &points));
    TL_TRY(tl_searchsorted(ctx, *bounds, points, true, classes));
    return tl_out_as(ctx, step, 0, *classes, tl_attr_dtype(step, "dtype", TL_I32));
}

static tl_status draw(tl_context *ctx, tl_step *step) {
    if (tl_code(step) == MULTINOMIAL) {
        return multinomial(ctx, step);
    }
    const tl_tensor *x = tl_in(step, 0);
    const tl_ints shape = x != NULL ? (tl_ints){x->shape, x->rank} : tl_attr_ints(step, "shape");
    const tl_dtype dtype = tl_attr_dtype(step, "dtype", x != NULL ? x->dtype : TL_F32);
    tl_tensor *y = NULL;
    TL_TRY(tl_out_new(ctx, step, 0, dtype, shape.items, shape.count, &y));
    if (tl_code(step) == BERNOULLI) {
        return tl_random_bernoulli_each(ctx, x, y);
    }
    return tl_code(step) == NORMAL ? tl_random_normal(ctx, tl_attr_float(step, "mean", 0),
                                                      tl_attr_float(step, "scale", 1), y)
                                   : tl_random_uniform(ctx, tl_attr_float(step, "low", 0),
                                                       tl_attr_float(step, "high", 1), y);
}

static tl_status sample(tl_context *ctx, tl_step *step) {
    const tl_attribute *seed = tl_attr(step, "seed");
    if (seed == NULL) {
        return draw(ctx, step);
    }
    uint32_t bits;
    memcpy(&bits, &seed->real, sizeof bits);
    tl_generator start;
    TL_TRY(tl_draw(ctx, 1, &start));
    const tl_generator saved = ctx->generator;
    TL_TRY(tl_context_seed(ctx, bits, start.counter));
    const tl_status status = draw(ctx, step);
    ctx->generator = saved;
    return status;
}

static tl_status drop(tl_context *ctx, tl_step *step, double ratio) {
    const tl_tensor *x = tl_in(step, 0), *scale = NULL;
    const tl_attribute *seed = tl_attr(step, "seed");
    TL_TRY(tl_check_dtype(ctx, "data", x->dtype, TL_FLOATS));
    TL_REQUIRE(ctx, ratio > 0 && ratio < 1, TL_ERR_ARGUMENT, "ratio must be from 0 to below 1");
    tl_tensor *mask = NULL, **y = tl_out(step, 0);
    TL_TRY(tl_out_new(ctx, step, 1, TL_BOOL, x->shape, x->rank, &mask));
    if (seed != NULL) {
        /* Position 0 gives the reference's mask, and the factor keeps nearby seeds apart. */
        tl_generator start;
        TL_TRY(tl_draw(ctx, 1, &start));
        tl_twister_mask((uint32_t)seed->integer + (uint32_t)start.counter * 0x9e3779b9, ratio,
                        (size_t)tl_count(mask), (uint8_t *)mask->data);
    } else {
        TL_TRY(tl_random_bernoulli(ctx, 1 - ratio, mask));
    }
    TL_TRY(tl_temp_scalar(ctx, step, tl_compute_dtype(x->dtype), 1 / (1 - ratio), &scale));
    TL_TRY(tl_cast(ctx, mask, x->dtype, y));
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, *y, x, y));
    return tl_binary(ctx, TL_BINARY_MULTIPLY, *y, scale, y);
}

static tl_status dropout(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *one = NULL;
    int64_t trains = 0;
    double ratio = 0.5;
    TL_TRY(tl_in_int(ctx, step, 2, &trains));
    TL_TRY(trains != 0 ? tl_in_float(ctx, step, 1, &ratio) : TL_OK);
    if (trains != 0 && ratio != 0) {
        return drop(ctx, step, ratio);
    }
    if (tl_wants_out(step, 1)) {
        TL_TRY(tl_temp_scalar(ctx, step, tl_opset(step) < 10 ? x->dtype : TL_BOOL, 1, &one));
        TL_TRY(tl_tensor_broadcast(ctx, one, x->shape, x->rank, tl_out(step, 1)));
    }
    return tl_out_forward(ctx, step, 0, 0);
}

#define RANDOM(name, inputs, kind, others)                                        \
    TL_OPERATOR(name, sample, inputs, inputs, .flags = TL_RANDOM, .code = (kind), \
                .attributes = "dtype:d seed:f" others)

const tl_operator tl_random_operators[] = {
    RANDOM("RandomNormal", 0, NORMAL, " mean:f scale:f shape:I!"),
    RANDOM("RandomNormalLike", 1, NORMAL, " mean:f scale:f"),
    RANDOM("RandomUniform", 0, UNIFORM, " low:f high:f shape:I!"),
    RANDOM("RandomUniformLike", 1, UNIFORM, " low:f high:f"),
    RANDOM("Bernoulli", 1, BERNOULLI, ""),
    RANDOM("Multinomial", 1, MULTINOMIAL, " sample_size:i"),
    TL_OPERATOR("Dropout", dropout, 1, 1, .outputs = 2, .until = 11, .attributes = "ratio:f"),
    TL_OPERATOR("Dropout", dropout, 1, 3, .outputs = 2, .since = 12, .flags = TL_RANDOM,
                .attributes = "seed:i"),
    {0},
};
