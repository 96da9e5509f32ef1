/* The elementwise losses: MSE, Huber, KL divergence and binary cross-entropy. */
#include "train/loss/loss.h"

#include "kernels/total.h"
#include "tape/record.h"
#include "tensor/rows.h"
#include "tensor/view.h"

enum { X, TARGET, WEIGHT, POSITIVE_WEIGHT, INPUTS };

/* Terms are summed in row-major pieces of this length, so the order follows from the shape. */
enum { PIECE_LENGTH = 1024 };

tl_status tl_check_reduction(tl_context *ctx, tl_reduction reduction, bool is_kl) {
    TL_REQUIRE(ctx, reduction <= TL_REDUCTION_BATCH_MEAN, TL_ERR_ARGUMENT,
               "unknown reduction: %" PRIu32, reduction);
    TL_REQUIRE(ctx, reduction != TL_REDUCTION_BATCH_MEAN || is_kl, TL_ERR_ARGUMENT,
               "only KL divergence has a batch mean");
    return TL_OK;
}

double tl_loss_divisor(tl_reduction reduction, const tl_tensor *x) {
    if (reduction == TL_REDUCTION_BATCH_MEAN && x->rank > 0) {
        return (double)x->shape[0];
    }
    return reduction == TL_REDUCTION_MEAN ? (double)tl_count(x) : 1;
}

static double cycles_of(const tl_loss *loss) {
    return loss->kind == TL_LOSS_MSE || loss->kind == TL_LOSS_HUBER ? 0.5 : 2.5;
}

static tl_loss_parameters parameters_of(const tl_loss *loss, tl_loss_output output, double scale,
                                        const tl_tensor *const inputs[INPUTS]) {
    return (tl_loss_parameters){loss->kind,
                                output,
                                scale,
                                loss->delta,
                                .has_weight = inputs[WEIGHT] != NULL,
                                .has_positive_weight = inputs[POSITIVE_WEIGHT] != NULL};
}

void tl_map_loss(tl_context *ctx, const tl_loss *loss, tl_loss_output output, double scale,
                 const tl_tensor *const inputs[INPUTS], const tl_tensor *y) {
    const tl_dtype work = tl_compute_dtype(y->dtype);
    const tl_loss_parameters parameters = parameters_of(loss, output, scale, inputs);
    tl_map_job job = {.kernel = tl_loss_kernels_for(ctx->isa, work)->terms,
                      .parameters = &parameters,
                      .element_cycles = cycles_of(loss),
                      .operand_count = 1,
                      .operands = {{y, work, TL_WRITE}}};
    for (size_t i = 0; i < INPUTS; i++) {
        if (inputs[i] != NULL) {
            job.operands[job.operand_count++] = (tl_map_operand){inputs[i], work, TL_READ};
        }
    }
    tl_map(ctx, &job);
}

typedef struct sum_job {
    const tl_loss_kernels *kernels;
    tl_loss_parameters parameters;
} sum_job;

/* Sums the terms of up to one piece of contiguous inputs, of which the weights may be NULL. */
static double sum_terms(const sum_job *job, size_t count, void *const inputs[INPUTS]) {
    _Alignas(TL_ALIGNMENT) char terms[PIECE_LENGTH * sizeof(double)];
    void *operands[] = {terms, inputs[X], inputs[TARGET],
                        inputs[inputs[WEIGHT] != NULL ? WEIGHT : POSITIVE_WEIGHT],
                        inputs[POSITIVE_WEIGHT]};
    job->kernels->terms(count, operands, &job->parameters, 0);
    return job->kernels->sum(count, terms);
}

/* The operands are the inputs, as a single row, and an f64 for each piece. */
static void sum_piece(const tl_rows *rows, const void *job) {
    void *inputs[INPUTS];
    for (size_t i = 0; i < INPUTS; i++) {
        inputs[i] = rows->operands[i].data;
    }
    *(double *)rows->operands[INPUTS].data = sum_terms(job, rows->length, inputs);
}

static tl_status sum_in_pieces(tl_context *ctx, const tl_loss *loss, const sum_job *summation,
                               const tl_tensor *const inputs[INPUTS], double *sum) {
    const tl_tensor *x = inputs[X];
    const size_t pieces = tl_divide_up((size_t)tl_count(x), PIECE_LENGTH);
    double *sums = tl_scratch(ctx, pieces * sizeof *sums);
    TL_TRY(tl_allocated(sums));
    int64_t shape[TL_MAX_RANK] = {(int64_t)pieces};
    for (size_t axis = 1; axis < x->rank; axis++) {
        shape[axis] = 1;
    }
    tl_tensor views[INPUTS + 1] = {[INPUTS] = tl_over(sums, TL_F64, shape, x->rank)};
    tl_row_job job = {.kernel = sum_piece,
                      .parameters = summation,
                      .element_cycles = cycles_of(loss),
                      .axes = tl_axis_range(0, x->rank),
                      .piece_length = PIECE_LENGTH,
                      .operands = {[INPUTS] = {&views[INPUTS], TL_F64, TL_WRITE}}};
    for (size_t i = 0; i < INPUTS; i++) {
        if (inputs[i] != NULL) {
            views[i] = tl_broadcast_to(inputs[i], x->shape, x->rank);
            job.operands[i] = (tl_map_operand){&views[i], tl_compute_dtype(x->dtype), TL_READ};
        }
    }
    TL_TRY(tl_for_each_row(ctx, &job));
    tl_total total = {0};
    for (size_t piece = 0; piece < pieces; piece++) {
        tl_add_to(&total, sums[piece]);
    }
    *sum = total.sum;
    return TL_OK;
}

/* One piece of contiguous inputs takes less time to sum than to plan. */
static tl_status sum_loss(tl_context *ctx, const tl_loss *loss,
                          const tl_tensor *const inputs[INPUTS], double *sum) {
    const int64_t count = tl_count(inputs[X]);
    const sum_job summation = {tl_loss_kernels_for(ctx->isa, inputs[X]->dtype),
                               parameters_of(loss, TL_LOSS_VALUE, 1, inputs)};
    void *data[INPUTS] = {0};
    bool is_direct = count <= PIECE_LENGTH && !tl_is_narrow(inputs[X]->dtype);
    for (size_t i = 0; is_direct && i < INPUTS; i++) {
        if (inputs[i] != NULL) {
            is_direct =
                tl_count(inputs[i]) == count && tl_has_layout(inputs[i], TL_LAYOUT_ROW_MAJOR);
            data[i] = inputs[i]->data;
        }
    }
    if (!is_direct) {
        return sum_in_pieces(ctx, loss, &summation, inputs, sum);
    }
    *sum = sum_terms(&summation, (size_t)count, data);
    return TL_OK;
}

static tl_status check_loss(tl_context *ctx, const tl_loss *loss,
                            const tl_tensor *const inputs[INPUTS]) {
    const tl_tensor *x = inputs[X];
    TL_TRY(tl_check_input(ctx, loss->kind == TL_LOSS_BCE ? "logits" : "x", x, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "target", inputs[TARGET], x));
    TL_TRY(tl_check_shape(ctx, "target", inputs[TARGET], x->shape, x->rank));
    for (size_t i = WEIGHT; i < INPUTS; i++) {
        const char *name = i == WEIGHT ? "weight" : "positive_weight";
        if (inputs[i] != NULL) {
            TL_TRY(tl_check_matching(ctx, name, inputs[i], x));
            TL_TRY(tl_check_broadcasts_to(ctx, name, inputs[i], x->shape, x->rank));
        }
    }
    TL_REQUIRE(ctx, loss->kind != TL_LOSS_HUBER || loss->delta > 0, TL_ERR_ARGUMENT,
               "delta must be above 0");
    return tl_check_reduction(ctx, loss->reduction,
                              loss->kind == TL_LOSS_KL || loss->kind == TL_LOSS_KL_LOG);
}

static tl_status compute_loss(tl_context *ctx, const tl_loss *loss,
                              const tl_tensor *const inputs[INPUTS], tl_tensor **result) {
    TL_TRY(check_loss(ctx, loss, inputs));
    const tl_tensor *x = inputs[X];
    tl_tensor *y;
    if (loss->reduction == TL_REDUCTION_NONE) {
        TL_TRY(tl_result(ctx, result,
                         &(tl_result_spec){x->dtype, x->shape, x->rank, x, .in_place = true}, &y));
        tl_map_loss(ctx, loss, TL_LOSS_VALUE, 1, inputs, y);
        return TL_OK;
    }
    double sum;
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){.dtype = x->dtype}, &y));
    TL_TRY(sum_loss(ctx, loss, inputs, &sum));
    tl_set_only_element(ctx, y, sum / tl_loss_divisor(loss->reduction, x));
    return TL_OK;
}

static tl_status call_loss(tl_context *ctx, const char *name, tl_loss loss,
                           const tl_tensor *const inputs[INPUTS], tl_tensor **result) {
    return TL_RECORDED(ctx, name, compute_loss(ctx, &loss, inputs, result), TL_RULE_LOSS,
                       .inputs = inputs, .input_count = INPUTS, TL_RESULTS(result),
                       TL_ATTRIBUTES(loss));
}

tl_status tl_mse_loss(tl_context *ctx, const tl_tensor *x, const tl_tensor *target,
                      tl_reduction reduction, tl_tensor **result) {
    return call_loss(ctx, "mse_loss", (tl_loss){TL_LOSS_MSE, .reduction = reduction},
                     (const tl_tensor *[INPUTS]){x, target}, result);
}

tl_status tl_huber_loss(tl_context *ctx, const tl_tensor *x, const tl_tensor *target, double delta,
                        tl_reduction reduction, tl_tensor **result) {
    return call_loss(ctx, "huber_loss", (tl_loss){TL_LOSS_HUBER, reduction, delta},
                     (const tl_tensor *[INPUTS]){x, target}, result);
}

tl_status tl_kl_divergence(tl_context *ctx, const tl_tensor *x, const tl_tensor *target,
                           bool log_target, tl_reduction reduction, tl_tensor **result) {
    const tl_loss loss = {log_target ? TL_LOSS_KL_LOG : TL_LOSS_KL, .reduction = reduction};
    return call_loss(ctx, "kl_divergence", loss, (const tl_tensor *[INPUTS]){x, target}, result);
}

tl_status tl_binary_cross_entropy_with_logits(tl_context *ctx, const tl_tensor *logits,
                                              const tl_tensor *target, const tl_tensor *weight,
                                              const tl_tensor *positive_weight,
                                              tl_reduction reduction, tl_tensor **result) {
    return call_loss(ctx, "binary_cross_entropy_with_logits",
                     (tl_loss){TL_LOSS_BCE, .reduction = reduction},
                     (const tl_tensor *[INPUTS]){logits, target, weight, positive_weight}, result);
}
