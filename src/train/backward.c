/* The backward pass: runs the rules from the last node to the first, and sums the gradients in that
 * order. It is a series of public calls. Each step either completes or leaves the tape as it was,
 * so that a pass which failed can go on. */
#include "tenlane/copy.h"
#include "tenlane/elementwise.h"
#include "tenlane/reduce.h"
#include "tenlane/view.h"

#include "core/options.h"
#include "tensor/copy.h"
#include "train/tape.h"

static void replace(tl_tensor **handle, tl_tensor *by) {
    tl_tensor_destroy(*handle);
    *handle = by;
}

static tl_status check_gradient(tl_context *ctx, const tl_tensor *gradient,
                                const tl_tensor *input) {
    TL_TRY(tl_check_dtype(ctx, "a gradient", gradient->dtype, TL_FLOATS));
    return tl_check_broadcasts_to(ctx, "an input", input, gradient->shape, gradient->rank);
}

/* Undoes broadcasting. */
static tl_status sum_down(tl_context *ctx, tl_variable *input) {
    const tl_tensor *x = &input->value;
    size_t leading = input->gradient->rank - x->rank;
    int32_t axes[TL_MAX_RANK];
    size_t count = 0;
    for (size_t axis = 0; axis < input->gradient->rank; axis++) {
        if (input->gradient->shape[axis] != (axis < leading ? 1 : x->shape[axis - leading])) {
            axes[count++] = (int32_t)axis;
        }
    }
    tl_tensor *sum = NULL;
    if (count != 0) {
        TL_TRY(tl_reduce(ctx, TL_REDUCE_SUM, input->gradient, axes, count, true, &sum));
        replace(&input->gradient, sum);
    }
    if (leading != 0) {
        TL_TRY(tl_tensor_view(ctx, input->gradient, x->shape, x->rank, &sum));
        replace(&input->gradient, sum);
    }
    return TL_OK;
}

/* Gives an input's gradient the input's shape and dtype, in memory that the library owns. */
static tl_status fit_to_input(tl_context *ctx, tl_variable *input) {
    if (!tl_has_shape(input->gradient, input->value.shape, input->value.rank)) {
        TL_TRY(sum_down(ctx, input));
    }
    if (input->gradient->dtype != input->value.dtype || input->gradient->storage->is_foreign) {
        tl_tensor *copy = NULL;
        TL_TRY(tl_cast(ctx, input->gradient, input->value.dtype, &copy));
        replace(&input->gradient, copy);
    }
    return TL_OK;
}

static tl_status add_to_source(tl_context *ctx, tl_variable *input) {
    tl_tensor *before = input->source->gradient;
    tl_tensor *sum = input->gradient;
    if (before != NULL) {
        sum = tl_owns_gradient(before) ? before : tl_owns_gradient(sum) ? sum : NULL;
        TL_TRY(tl_binary(ctx, TL_BINARY_ADD, before, input->gradient, &sum));
        tl_tensor_destroy(sum != before ? before : NULL);
        tl_tensor_destroy(sum != input->gradient ? input->gradient : NULL);
    }
    input->source->gradient = sum;
    input->gradient = NULL;
    return TL_OK;
}

static tl_status check_gradients(tl_context *ctx, const tl_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const tl_variable *input = &node->variables[i];
        const tl_tensor *gradient = input->source != NULL ? input->gradient : NULL;
        if (gradient != NULL && (gradient->dtype != input->value.dtype ||
                                 !tl_has_shape(gradient, input->value.shape, input->value.rank))) {
            TL_TRY(TL_CALL(ctx, "tape", check_gradient(ctx, gradient, &input->value)));
        }
    }
    return TL_OK;
}

static tl_status take_first_step(tl_context *ctx, tl_node *node, bool retain) {
    if (node->rule->first_step == NULL || node->took_first_step) {
        return TL_OK;
    }
    tl_tensor **gradient = &tl_outputs_of(node)[0].gradient;
    tl_tensor *result = tl_owns_gradient(*gradient) ? *gradient : NULL;
    TL_TRY(node->rule->first_step(ctx, node, &result));
    if (result != NULL && result != *gradient) {
        replace(gradient, result);
    }
    node->took_first_step = true;
    if (!retain) {
        tl_forget_results(node);
    }
    return TL_OK;
}

/* On success the results' gradients are gone, and the tracked inputs have theirs. */
static tl_status run_rule(tl_context *ctx, tl_node *node, bool retain) {
    tl_intermediates intermediates;
    intermediates.count = 0;
    node->intermediates = &intermediates;
    tl_status status = tl_recompute_inputs(ctx, node);
    status = status == TL_OK ? take_first_step(ctx, node, retain) : status;
    status = status == TL_OK ? node->rule->backward(ctx, node) : status;
    tl_drop_recomputed(node);
    node->intermediates = NULL;
    for (size_t i = 0; i < intermediates.count; i++) {
        tl_tensor_destroy(intermediates.tensors[i]);
    }
    status = status == TL_OK ? check_gradients(ctx, node) : status;
    for (size_t i = 0; i < node->input_count; i++) {
        if (status != TL_OK || !tl_wants(node, i)) {
            replace(&node->variables[i].gradient, NULL);
        }
    }
    for (size_t i = 0; status == TL_OK && i < node->output_count; i++) {
        replace(&tl_outputs_of(node)[i].gradient, NULL);
        node->took_first_step = false;
    }
    return status;
}

static tl_status visit(tl_context *ctx, tl_node *node, bool retain) {
    if (node->rule != NULL) {
        bool reached = false;
        for (size_t i = 0; !reached && i < node->output_count; i++) {
            reached = tl_gradient(node, i) != NULL;
        }
        TL_TRY(reached ? run_rule(ctx, node, retain) : TL_OK);
        if (!retain) {
            tl_forget_saved(node);
        }
    }
    /* Inputs often share one gradient. Summing down first lets more of the additions be in place.
     */
    for (size_t i = 0; i < node->input_count; i++) {
        TL_TRY(node->variables[i].gradient != NULL ? fit_to_input(ctx, &node->variables[i])
                                                   : TL_OK);
    }
    for (size_t i = 0; i < node->input_count; i++) {
        TL_TRY(node->variables[i].gradient != NULL ? add_to_source(ctx, &node->variables[i])
                                                   : TL_OK);
    }
    return TL_OK;
}

static tl_status plant_seed(tl_context *ctx, tl_tape *tape, const tl_tensor *loss,
                            const tl_tensor *seed) {
    if (seed != NULL) {
        TL_TRY(tl_check_matching(ctx, "seed", seed, loss));
        TL_TRY(tl_check_shape(ctx, "seed", seed, loss->shape, loss->rank));
    } else {
        TL_REQUIRE(ctx, tl_count(loss) == 1, TL_ERR_SHAPE,
                   "loss has shape %s: reduce it to one element, or give a seed",
                   tl_shape_of(loss).text);
    }
    tl_variable *start = &tape->seed;
    start->value = loss->variable->value;
    start->source = loss->variable;
    TL_TRY(tl_renew_gradient(ctx, start));
    if (seed != NULL) {
        tl_copy_elements(ctx, seed, start->gradient);
    } else {
        tl_fill_elements(ctx, 1, start->gradient);
    }
    return tl_confirm_result(ctx, &start->gradient);
}

static tl_status begin(tl_context *ctx, tl_tape *tape, const tl_tensor *loss, const tl_tensor *seed,
                       const tl_backward_options *options) {
    tl_backward_options settings;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, flags));
    TL_TRY(tl_check_flags(ctx, settings.flags, TL_BACKWARD_RETAIN));
    TL_TRY(tl_check_tape(ctx, tape));
    TL_REQUIRE_POINTER(ctx, loss);
    bool retain = (settings.flags & TL_BACKWARD_RETAIN) != 0;
    if (tape->loss != NULL) {
        TL_REQUIRE(ctx,
                   loss->tracker == &tape->tracker && loss->variable == tape->loss &&
                       retain == tape->retains,
                   TL_ERR_ARGUMENT, "a pass that failed must go on with the same loss and options");
    } else {
        TL_TRY(tl_check_recording(ctx, tape));
        TL_REQUIRE(ctx, loss->tracker == &tape->tracker, TL_ERR_ARGUMENT,
                   "loss is not on this tape: it was detached, or depends on no watched tensor");
        TL_TRY(plant_seed(ctx, tape, loss, seed));
        tape->loss = loss->variable;
        tape->reached = tape->last;
        tape->retains = retain;
        tl_set_recorder(tape, NULL);
    }
    tape->running = true;
    return TL_OK;
}

static tl_status walk(tl_context *ctx, tl_tape *tape) {
    TL_TRY(tape->seed.gradient != NULL ? add_to_source(ctx, &tape->seed) : TL_OK);
    for (; tape->reached != NULL; tape->reached = tape->reached->earlier) {
        TL_TRY(visit(ctx, tape->reached, tape->retains));
    }
    tape->loss = NULL;
    tl_set_recorder(tape, tape->retains ? ctx : NULL);
    return TL_OK;
}

static tl_status end(tl_context *ctx, const tl_tape *tape, tl_status status) {
    TL_REQUIRE(ctx, status == TL_OK, status, "the gradient of %s: %s", tape->reached->operation,
               ctx->error.message);
    return TL_OK;
}

tl_status tl_tape_backward(tl_context *ctx, tl_tape *tape, const tl_tensor *loss,
                           const tl_tensor *seed, const tl_backward_options *options) {
    TL_TRY(TL_CALL(ctx, "backward", begin(ctx, tape, loss, seed, options)));
    tl_status status = walk(ctx, tape);
    tape->running = false;
    return TL_CALL(ctx, "backward", end(ctx, tape, status));
}
