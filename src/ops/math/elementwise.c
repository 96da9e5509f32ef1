/* Elementwise operations: checking and broadcasting the operands, and choosing the kernel. */
#include "ops/math/elementwise.h"

#include "kernels/pointwise/activation.h"
#include "kernels/pointwise/elementwise.h"
#include "ops/basic/validate.h"
#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

typedef struct operation {
    char name[16];
    tl_dtypes dtypes;
    float cycles; /* for an f32 element */
} operation;

static const operation UNARY[] = {
    [TL_UNARY_NEGATE] = {"negate", TL_NUMBERS, 0.3F},
    [TL_UNARY_ABS] = {"abs", TL_NUMBERS, 0.3F},
    [TL_UNARY_SIGN] = {"sign", TL_NUMBERS, 0.3F},
    [TL_UNARY_FLOOR] = {"floor", TL_NUMBERS, 0.3F},
    [TL_UNARY_CEIL] = {"ceil", TL_NUMBERS, 0.3F},
    [TL_UNARY_ROUND] = {"round", TL_NUMBERS, 0.3F},
    [TL_UNARY_RECIPROCAL] = {"reciprocal", TL_FLOATS, 0.5F},
    [TL_UNARY_SQRT] = {"sqrt", TL_FLOATS, 0.7F},
    [TL_UNARY_RSQRT] = {"rsqrt", TL_FLOATS, 1},
    [TL_UNARY_EXP] = {"exp", TL_FLOATS, 1},
    [TL_UNARY_LOG] = {"log", TL_FLOATS, 1.5F},
    [TL_UNARY_SIN] = {"sin", TL_FLOATS, 1.5F},
    [TL_UNARY_COS] = {"cos", TL_FLOATS, 1.5F},
    [TL_UNARY_ERF] = {"erf", TL_FLOATS, 3},
    [TL_UNARY_TANH] = {"tanh", TL_FLOATS, 1.5F},
    [TL_UNARY_SIGMOID] = {"sigmoid", TL_FLOATS, 1.5F},
    [TL_UNARY_SOFTPLUS] = {"softplus", TL_FLOATS, 3},
    [TL_UNARY_RELU] = {"relu", TL_NUMBERS, 0.3F},
    [TL_UNARY_RELU6] = {"relu6", TL_NUMBERS, 0.3F},
    [TL_UNARY_GELU] = {"gelu", TL_FLOATS, 2.5F},
    [TL_UNARY_GELU_TANH] = {"gelu_tanh", TL_FLOATS, 2},
    [TL_UNARY_SILU] = {"silu", TL_FLOATS, 1.5F},
    [TL_UNARY_HARD_SIGMOID] = {"hard_sigmoid", TL_FLOATS, 0.5F},
    [TL_UNARY_HARD_SWISH] = {"hard_swish", TL_FLOATS, 0.5F},
    [TL_UNARY_IS_NAN] = {"is_nan", TL_ALL_DTYPES, 0.3F},
    [TL_UNARY_NOT] = {"not", TL_ALL_DTYPES, 0.1F},
};

static const operation BINARY[] = {
    [TL_BINARY_ADD] = {"add", TL_NUMBERS, 0.3F},
    [TL_BINARY_SUBTRACT] = {"subtract", TL_NUMBERS, 0.3F},
    [TL_BINARY_MULTIPLY] = {"multiply", TL_NUMBERS, 0.3F},
    [TL_BINARY_DIVIDE] = {"divide", TL_NUMBERS, 0.5F},
    [TL_BINARY_FLOOR_DIVIDE] = {"floor_divide", TL_NUMBERS, 3},
    [TL_BINARY_REMAINDER] = {"remainder", TL_NUMBERS, 2},
    [TL_BINARY_POWER] = {"power", TL_NUMBERS, 8},
    [TL_BINARY_MIN] = {"min", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_MAX] = {"max", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_EQUAL] = {"equal", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_NOT_EQUAL] = {"not_equal", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_LESS] = {"less", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_LESS_EQUAL] = {"less_equal", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_GREATER] = {"greater", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_GREATER_EQUAL] = {"greater_equal", TL_ALL_DTYPES, 0.3F},
    [TL_BINARY_AND] = {"and", TL_ALL_DTYPES, 0.1F},
    [TL_BINARY_OR] = {"or", TL_ALL_DTYPES, 0.1F},
    [TL_BINARY_XOR] = {"xor", TL_ALL_DTYPES, 0.1F},
};

/* In place of a result's dtype: the kernel itself writes bool. */
enum { GIVES_BOOL = 0 };

static tl_map_kernel *kernel_for(tl_kernel_pair pair, tl_dtype dtype) {
    return tl_is_float(dtype) ? pair.floats : pair.integers;
}

/* Adds to `job` the inputs, cast to `work`, and a result in their broadcast shape. The kernel
 * writes `work`, which is cast to `dtype`, or bool for GIVES_BOOL. A new result takes the axis
 * order of the first input that has its shape. */
static tl_status add_operands(tl_context *ctx, tl_map_job *job, const tl_tensor *const *inputs,
                              size_t count, tl_dtype work, tl_dtype dtype, tl_tensor **result) {
    int64_t shape[TL_MAX_RANK];
    tl_result_spec spec = {.dtype = dtype != GIVES_BOOL ? dtype : TL_BOOL,
                           .shape = inputs[0]->shape,
                           .rank = inputs[0]->rank,
                           .like = inputs[0],
                           .in_place = true};
    for (size_t i = 1; i < count; i++) {
        if (!tl_has_shape(inputs[i], spec.shape, spec.rank)) {
            memmove(shape, spec.shape, spec.rank * sizeof *shape);
            spec.shape = shape;
            TL_TRY(tl_broadcast_shapes(ctx, shape, &spec.rank, inputs[i]->shape, inputs[i]->rank));
            if (!tl_has_shape(spec.like, shape, spec.rank) &&
                tl_has_shape(inputs[i], shape, spec.rank)) {
                spec.like = inputs[i];
            }
        }
    }
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));

    job->operand_count = count + 1;
    job->operands[0] = (tl_map_operand){y, dtype != GIVES_BOOL ? work : TL_BOOL, TL_WRITE};
    for (size_t i = 0; i < count; i++) {
        job->operands[i + 1] = (tl_map_operand){inputs[i], work, TL_READ};
    }
    return TL_OK;
}

/* Whether `x` is small, has the dtype and shape of `like`, and has exactly row-major strides. */
static bool is_small_and_contiguous(const tl_tensor *x, const tl_tensor *like, size_t *count) {
    enum { MAX_SMALL_COUNT = 1024 };
    bool contiguous = x->rank == like->rank && x->dtype == like->dtype;
    int64_t elements = 1;
    for (size_t axis = x->rank; contiguous && axis-- > 0; elements *= x->shape[axis]) {
        contiguous = x->shape[axis] == like->shape[axis] && x->strides[axis] == elements;
    }
    *count = (size_t)elements;
    return contiguous && elements > 0 && elements <= MAX_SMALL_COUNT;
}

/* Runs the job. Broadcasting and tl_map would take most of a small call's time, so there is a fast
 * path for a new result with the dtype and shape of small contiguous inputs. */
static inline tl_status apply(tl_context *ctx, tl_map_job *job, const tl_tensor *const *inputs,
                              size_t count, tl_dtype work, tl_dtype dtype, tl_tensor **result) {
    bool direct = dtype == work && inputs[0]->dtype == work && result != NULL && *result == NULL;
    void *operands[TL_MAX_OPERANDS];
    size_t elements = 0;
    for (size_t i = 0; direct && i < count; i++) {
        direct = is_small_and_contiguous(inputs[i], inputs[0], &elements);
        operands[i + 1] = inputs[i]->data;
    }
    if (direct) {
        TL_TRY(tl_result_allocate(ctx, inputs[0], result));
        operands[0] = (*result)->data;
        job->kernel(elements, operands, job->parameters, 0);
        return tl_confirm_result(ctx, result);
    }
    TL_TRY(add_operands(ctx, job, inputs, count, work, dtype, result));
    tl_map(ctx, job);
    return TL_OK;
}

static tl_map_kernel *binary_kernel(const tl_context *ctx, tl_binary_op op, tl_dtype dtype) {
    return kernel_for(tl_binary_kernels_for(ctx->isa, dtype)->by_op[op], dtype);
}

static tl_map_kernel *unary_kernel(const tl_context *ctx, tl_unary_op op, tl_dtype work) {
    const tl_activation activation = tl_unary_activation(op);
    return activation != TL_ACTIVATION_NONE
               ? tl_activation_kernels_for(ctx->isa, work)->activate[activation]
               : kernel_for(tl_unary_kernels_for(ctx->isa, work)->by_op[op], work);
}

static tl_status unary(tl_context *ctx, tl_unary_op op, const tl_tensor *x, tl_tensor **result) {
    TL_REQUIRE(ctx, op > 0 && op < sizeof UNARY / sizeof *UNARY, TL_ERR_ARGUMENT,
               "there is no operation %" PRIu32, op);
    ctx->frame->operation = UNARY[op].name;
    TL_TRY(tl_check_input(ctx, "x", x, UNARY[op].dtypes));

    const tl_tensor *inputs[] = {x, x};
    tl_dtype work = tl_compute_dtype(x->dtype);
    tl_map_job job = {.element_cycles = UNARY[op].cycles};
    if (op == TL_UNARY_NOT) {
        job.kernel = tl_logic_kernels_for(ctx->isa)->logical_not;
        return apply(ctx, &job, inputs, 1, TL_BOOL, GIVES_BOOL, result);
    }
    if (op == TL_UNARY_IS_NAN) {
        job.kernel = binary_kernel(ctx, TL_BINARY_NOT_EQUAL, work);
        return apply(ctx, &job, inputs, 2, work, GIVES_BOOL, result);
    }
    job.kernel = unary_kernel(ctx, op, work);
    return apply(ctx, &job, inputs, 1, work, x->dtype, result);
}

/* Whether `x` is an f32 scalar and `other` is f16 or bf16, which is the one allowed mix of
 * dtypes. */
static bool is_wide_scalar(const tl_tensor *x, const tl_tensor *other) {
    return x->dtype == TL_F32 && x->rank == 0 &&
           (other->dtype == TL_F16 || other->dtype == TL_BF16);
}

/* As in PyTorch, an f32 scalar is rounded to `dtype` before a comparison, so that an f16 0.1 equals
 * 0.1. But a scalar that would round to zero or infinity keeps its value. */
static float compared_as(const tl_context *ctx, const tl_tensor *scalar, tl_dtype dtype) {
    float given = *(const float *)scalar->data, nearest;
    uint16_t half;
    tl_copy_run(ctx->isa, 1, &given, TL_F32, sizeof given, &half, dtype, sizeof half);
    tl_copy_run(ctx->isa, 1, &half, dtype, sizeof half, &nearest, TL_F32, sizeof nearest);
    return nearest != 0 && isfinite(nearest) ? nearest : given;
}

static tl_status binary(tl_context *ctx, tl_binary_op op, const tl_tensor *a, const tl_tensor *b,
                        tl_tensor **result) {
    TL_REQUIRE(ctx, op > 0 && op < sizeof BINARY / sizeof *BINARY, TL_ERR_ARGUMENT,
               "there is no operation %" PRIu32, op);
    ctx->frame->operation = BINARY[op].name;
    TL_TRY(tl_check_input(ctx, "a", a, BINARY[op].dtypes));
    TL_REQUIRE_POINTER(ctx, b);
    bool mixed = a->dtype != b->dtype && (is_wide_scalar(a, b) || is_wide_scalar(b, a));
    TL_TRY(tl_check_matching(ctx, "b", b, mixed ? b : a));

    const tl_tensor *inputs[] = {a, b};
    const bool compares = op >= TL_BINARY_EQUAL && op <= TL_BINARY_GREATER_EQUAL;
    tl_dtype dtype = mixed && a->dtype == TL_F32 ? b->dtype : a->dtype;
    float rounded;
    tl_tensor rounded_scalar;
    if (mixed && compares) {
        const tl_tensor **scalar = &inputs[a->dtype == TL_F32 ? 0 : 1];
        rounded = compared_as(ctx, *scalar, dtype);
        rounded_scalar = tl_over(&rounded, TL_F32, NULL, 0);
        *scalar = &rounded_scalar;
    }
    tl_dtype work = tl_compute_dtype(a->dtype);
    tl_map_job job; /* not zeroed, which would take a tenth of a small call */
    job.parameters = NULL;
    job.element_cycles = BINARY[op].cycles;
    job.order = TL_ORDER_MEMORY;
    if (op == TL_BINARY_AND || op == TL_BINARY_OR || op == TL_BINARY_XOR) {
        const tl_logic_kernels *logic = tl_logic_kernels_for(ctx->isa);
        job.kernel = op == TL_BINARY_AND  ? logic->logical_and
                     : op == TL_BINARY_OR ? logic->logical_or
                                          : logic->logical_xor;
        return apply(ctx, &job, inputs, 2, TL_BOOL, GIVES_BOOL, result);
    }
    bool swapped = op == TL_BINARY_GREATER || op == TL_BINARY_GREATER_EQUAL;
    job.kernel = binary_kernel(ctx, swapped ? op - TL_BINARY_GREATER + TL_BINARY_LESS : op, work);
    dtype = compares ? GIVES_BOOL : dtype;
    if (tl_is_float(work) && !swapped) {
        return apply(ctx, &job, inputs, 2, work, dtype, result);
    }
    TL_TRY(add_operands(ctx, &job, inputs, 2, work, dtype, result));
    if (swapped) {
        job.operands[1].tensor = inputs[1];
        job.operands[2].tensor = inputs[0];
    }
    if (op >= TL_BINARY_DIVIDE && op <= TL_BINARY_REMAINDER && !tl_is_float(work) &&
        tl_count(job.operands[0].tensor) > 0) {
        TL_REQUIRE(
            ctx, tl_count_offenders(ctx, tl_validate_kernels_for(ctx->isa)->zeros, b, TL_I64) == 0,
            TL_ERR_ARGUMENT, "integer division by zero");
        job.element_cycles = 8;
    }
    tl_map(ctx, &job);
    return TL_OK;
}

static tl_status where(tl_context *ctx, const tl_tensor *condition, const tl_tensor *a,
                       const tl_tensor *b, tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "condition", condition, TL_ONLY(TL_BOOL)));
    TL_TRY(tl_check_any_input(ctx, "a", a));
    TL_TRY(tl_check_matching(ctx, "b", b, a));

    tl_dtype work = tl_compute_dtype(a->dtype);
    tl_map_job job = {.kernel = tl_binary_kernels_for(ctx->isa, work)->where,
                      .element_cycles = 0.5};
    return apply(ctx, &job, (const tl_tensor *[]){condition, a, b}, 3, work, a->dtype, result);
}

static tl_status clamp(tl_context *ctx, const tl_tensor *x, const tl_tensor *low,
                       const tl_tensor *high, tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_NUMBERS));
    TL_REQUIRE(ctx, low != NULL || high != NULL, TL_ERR_ARGUMENT, "low and high are both NULL");
    const tl_tensor *inputs[3] = {x};
    size_t count = 1;
    if (low != NULL) {
        TL_TRY(tl_check_matching(ctx, "low", low, x));
        inputs[count++] = low;
    }
    if (high != NULL) {
        TL_TRY(tl_check_matching(ctx, "high", high, x));
        inputs[count++] = high;
    }

    tl_dtype work = tl_compute_dtype(x->dtype);
    tl_map_job job = {.element_cycles = 0.4};
    job.kernel = count == 3 ? kernel_for(tl_binary_kernels_for(ctx->isa, work)->clamp, work)
                            : binary_kernel(ctx, low != NULL ? TL_BINARY_MAX : TL_BINARY_MIN, work);
    return apply(ctx, &job, inputs, count, work, x->dtype, result);
}

static tl_status leaky_relu(tl_context *ctx, const tl_tensor *x, double slope, tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    tl_map_job job = {
        .kernel = tl_activation_kernels_for(ctx->isa, x->dtype)->activate[TL_ACTIVATION_LEAKY_RELU],
        .parameters = &slope,
        .element_cycles = 0.3};
    return apply(ctx, &job, &x, 1, tl_compute_dtype(x->dtype), x->dtype, result);
}

tl_status tl_unary(tl_context *ctx, tl_unary_op op, const tl_tensor *x, tl_tensor **result) {
    return TL_RECORDED(ctx, "unary", unary(ctx, op, x, result), TL_RULE_UNARY, TL_INPUTS(x),
                       TL_RESULTS(result), TL_ATTRIBUTES(op));
}

tl_status tl_binary(tl_context *ctx, tl_binary_op op, const tl_tensor *a, const tl_tensor *b,
                    tl_tensor **result) {
    return TL_RECORDED(ctx, "binary", binary(ctx, op, a, b, result), TL_RULE_BINARY,
                       TL_INPUTS(a, b), TL_RESULTS(result), TL_ATTRIBUTES(op));
}

tl_status tl_op_binary(tl_context *ctx, tl_binary_op op, const tl_tensor *a, const tl_tensor *b,
                       tl_tensor **result) {
    return TL_NESTED(ctx, "binary", binary(ctx, op, a, b, result));
}

tl_status tl_where(tl_context *ctx, const tl_tensor *condition, const tl_tensor *a,
                   const tl_tensor *b, tl_tensor **result) {
    return TL_RECORDED(ctx, "where", where(ctx, condition, a, b, result), TL_RULE_WHERE,
                       TL_INPUTS(condition, a, b), TL_RESULTS(result));
}

tl_status tl_clamp(tl_context *ctx, const tl_tensor *x, const tl_tensor *low, const tl_tensor *high,
                   tl_tensor **result) {
    return TL_RECORDED(ctx, "clamp", clamp(ctx, x, low, high, result), TL_RULE_CLAMP,
                       TL_INPUTS(x, low, high), TL_RESULTS(result));
}

tl_status tl_leaky_relu(tl_context *ctx, const tl_tensor *x, double slope, tl_tensor **result) {
    return TL_RECORDED(ctx, "leaky_relu", leaky_relu(ctx, x, slope, result), TL_RULE_LEAKY_RELU,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(slope));
}
