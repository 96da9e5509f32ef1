/* The operators that run a subgraph: If, Loop, Scan and SequenceMap. */
#include "runner/body.h"
#include "tenlane/cancellation.h"
#include "tensor/copy.h"

static const tl_body *body_of(const tl_step *step) {
    return tl_attr(step, "body")->body;
}

static tl_status check_body(tl_context *ctx, const tl_body *body, size_t inputs, size_t outputs) {
    TL_REQUIRE(ctx, body->input_count == inputs && body->output_count == outputs, TL_ERR_FORMAT,
               "its subgraph has %" PRIu32 " inputs and %" PRIu32 " outputs, expected %zu and %zu",
               body->input_count, body->output_count, inputs, outputs);
    return TL_OK;
}

static tl_status check_cancellation(tl_context *ctx) {
    TL_REQUIRE(ctx, !tl_cancellation_is_cancelled(ctx->cancellation), TL_ERR_CANCELLED,
               "the run was cancelled");
    return TL_OK;
}

static tl_status iterate(tl_context *ctx, tl_step *step, const tl_body *body) {
    TL_TRY(check_cancellation(ctx));
    return tl_run_body(ctx, step, body);
}

static tl_status check_tensor(tl_context *ctx, const char *what, const tl_value *value) {
    TL_REQUIRE(ctx, value->tensor != NULL, TL_ERR_ARGUMENT, "%s is not a tensor", what);
    return TL_OK;
}

static tl_status read_condition(tl_context *ctx, const tl_value *value, bool *condition) {
    TL_TRY(check_tensor(ctx, "the condition", value));
    const tl_tensor *x = value->tensor;
    TL_TRY(tl_check_dtype(ctx, "the condition", x->dtype, TL_ONLY(TL_BOOL)));
    TL_REQUIRE(ctx, tl_count(x) == 1, TL_ERR_SHAPE,
               "the condition has shape %s, expected one element", tl_shape_of(x).text);
    *condition = *x->data != 0;
    return TL_OK;
}

static tl_status check_if(tl_context *ctx, tl_step *step) {
    TL_TRY(check_body(ctx, tl_attr(step, "then_branch")->body, 0, tl_out_count(step)));
    return check_body(ctx, tl_attr(step, "else_branch")->body, 0, tl_out_count(step));
}

static tl_status run_if(tl_context *ctx, tl_step *step) {
    bool condition = false;
    TL_TRY(read_condition(ctx, tl_in_value(step, 0), &condition));
    const tl_body *branch = tl_attr(step, condition ? "then_branch" : "else_branch")->body;
    TL_TRY(tl_run_body(ctx, step, branch));
    for (size_t i = 0; i < tl_out_count(step); i++) {
        tl_value_move(tl_body_result(step, branch, i), tl_out_value(step, i));
    }
    return TL_OK;
}

/* Where one iteration's result goes in the tensor that stacks them, which has `rank` more axes. */
typedef struct place {
    int64_t sizes[2], indices[2];
    size_t rank;
} place;

__attribute__((noinline)) static tl_status new_stack(tl_context *ctx, const place *at,
                                                     tl_dtype dtype, const int64_t *item_shape,
                                                     size_t item_rank, tl_tensor **out) {
    int64_t shape[TL_MAX_RANK + 2] = {at->sizes[0], at->sizes[1]};
    for (size_t axis = 0; axis < item_rank; axis++) {
        shape[at->rank + axis] = tl_max_int(item_shape[axis], 0);
    }
    TL_TRY(tl_tensor_new(ctx, dtype, shape, at->rank + item_rank, out));
    if (at->rank == 2) { /* a batch of sequences, which may end early */
        tl_fill_elements(ctx, 0, *out);
    }
    return TL_OK;
}

/* Copies `item` to its place in an output, which it makes the first time, and clears it. */
__attribute__((noinline)) static tl_status stack(tl_context *ctx, tl_step *step, size_t output,
                                                 const place *at, tl_value *item) {
    TL_TRY(check_tensor(ctx, "a scan output", item));
    const tl_tensor *x = item->tensor;
    tl_tensor **all = tl_out(step, output);
    if (tl_wants_out(step, output)) {
        if (*all == NULL) {
            TL_TRY(new_stack(ctx, at, x->dtype, x->shape, x->rank, all));
        }
        tl_tensor part = **all;
        for (size_t axis = 0; axis < at->rank; axis++) {
            part = tl_selected(&part, 0, at->indices[axis]);
        }
        TL_REQUIRE(ctx, x->dtype == part.dtype && tl_has_shape(x, part.shape, part.rank),
                   TL_ERR_SHAPE, "output %zu is %s %s in one iteration, and %s %s in another",
                   output, tl_dtype_name(part.dtype), tl_shape_of(&part).text,
                   tl_dtype_name(x->dtype), tl_shape_of(x).text);
        tl_copy_elements(ctx, x, &part);
    }
    tl_value_clear(item);
    return TL_OK;
}

/* After no iterations, only the subgraph's declaration can say what would have been stacked. */
static tl_status stack_nothing(tl_context *ctx, tl_step *step, size_t output, const place *at,
                               const tl_model_port *port) {
    return *tl_out(step, output) != NULL
               ? TL_OK
               : new_stack(ctx, at, port->dtype != 0 ? port->dtype : TL_F32, port->shape,
                           port->rank, tl_out(step, output));
}

/* Gives a stack, if there is one, room for `length` items, and keeps the first `used`. */
__attribute__((noinline)) static tl_status resize_stack(tl_context *ctx, tl_tensor **all,
                                                        int64_t used, int64_t length) {
    const tl_tensor *old = *all;
    if (old == NULL || old->shape[0] == length) {
        return TL_OK;
    }
    tl_tensor *resized = NULL;
    TL_TRY(new_stack(ctx, &(place){.sizes = {length}, .rank = 1}, old->dtype, old->shape + 1,
                     old->rank - 1, &resized));
    const tl_tensor from = tl_sliced(old, 0, 0, used, 1), to = tl_sliced(resized, 0, 0, used, 1);
    tl_copy_elements(ctx, &from, &to);
    tl_tensor_destroy(*all);
    *all = resized;
    return TL_OK;
}

/* Loop's inputs are the trip count, the condition and what it carries. Its body's are the iteration
 * number, the condition and what it carries; and gives the condition, those, and scan outputs. */
static size_t carried_count(const tl_step *step) {
    return tl_max_size(tl_in_count(step), 2) - 2;
}

static tl_status check_loop(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, tl_out_count(step) >= carried_count(step), TL_ERR_FORMAT,
               "it has fewer outputs than the %zu values that it carries", carried_count(step));
    return check_body(ctx, body_of(step), carried_count(step) + 2, tl_out_count(step) + 1);
}

/* One element, of rank 0 unless the body declares a vector. */
static tl_status give_scalar(tl_context *ctx, tl_step *step, const tl_body *body, size_t index,
                             tl_dtype dtype, const void *element) {
    tl_tensor **x = &tl_body_input(step, body, index)->tensor;
    TL_TRY(tl_tensor_new(ctx, dtype, &(int64_t){1}, body->input_ports[index].rank == 1, x));
    memcpy((*x)->data, element, tl_element_size(dtype));
    return TL_OK;
}

static tl_status loop_once(tl_context *ctx, tl_step *step, const tl_body *body, const place *at,
                           bool *goes_on) {
    const size_t carried = carried_count(step);
    TL_TRY(give_scalar(ctx, step, body, 0, TL_I64, &at->indices[0]));
    TL_TRY(iterate(ctx, step, body));
    TL_TRY(read_condition(ctx, tl_body_result(step, body, 0), goes_on));
    for (size_t i = 0; i <= carried; i++) {
        tl_value_move(tl_body_result(step, body, i), tl_body_input(step, body, i + 1));
    }
    for (size_t i = carried; i < tl_out_count(step); i++) {
        TL_TRY(resize_stack(ctx, tl_out(step, i), at->indices[0], at->sizes[0]));
        TL_TRY(stack(ctx, step, i, at, tl_body_result(step, body, i + 1)));
    }
    return TL_OK;
}

/* As in ONNX Runtime and ONNX's reference, the body's condition counts even if Loop has none. */
static tl_status loop(tl_context *ctx, tl_step *step) {
    const tl_body *body = body_of(step);
    const size_t carried = carried_count(step);
    int64_t trips = INT64_MAX;
    bool goes_on = true;
    TL_TRY(tl_has_in(step, 0) ? check_tensor(ctx, "the trip count", tl_in_value(step, 0)) : TL_OK);
    TL_TRY(tl_in_int(ctx, step, 0, &trips));
    TL_TRY(tl_has_in(step, 1) ? read_condition(ctx, tl_in_value(step, 1), &goes_on) : TL_OK);
    TL_TRY(give_scalar(ctx, step, body, 1, TL_BOOL, &goes_on));
    for (size_t i = 0; i < carried; i++) {
        TL_TRY(tl_take_in(ctx, step, i + 2, tl_body_input(step, body, i + 2)));
    }
    place at = {.rank = 1};
    for (int64_t *done = &at.indices[0]; goes_on && *done < trips; ++*done) {
        if (*done == at.sizes[0]) {
            at.sizes[0] = tl_min_int(2 * *done + 1, trips);
        }
        TL_TRY(loop_once(ctx, step, body, &at, &goes_on));
    }
    tl_value_clear(tl_body_input(step, body, 1));
    for (size_t i = 0; i < carried; i++) {
        tl_value_move(tl_body_input(step, body, i + 2), tl_out_value(step, i));
    }
    at.sizes[0] = 0;
    for (size_t i = carried; i < tl_out_count(step); i++) {
        TL_TRY(resize_stack(ctx, tl_out(step, i), at.indices[0], at.indices[0]));
        TL_TRY(stack_nothing(ctx, step, i, &at, &body->output_ports[i + 1]));
    }
    return TL_OK;
}

/* Scan's inputs are its states and what it scans. In opset 8 the sequences' lengths come first, and
 * every input and output has a batch axis. */
typedef struct scan_plan {
    const tl_body *body;
    bool is_batched;
    size_t first, states, scanned; /* of the inputs */
    tl_ints input_axes, input_directions, output_axes, output_directions;
} scan_plan;

static int64_t item_or_zero(tl_ints list, size_t index) {
    return list.count != 0 ? list.items[index] : 0;
}

static tl_status read_list(tl_context *ctx, const tl_step *step, const char *name, size_t count,
                           tl_ints *list) {
    *list = tl_attr_ints(step, name);
    TL_REQUIRE(ctx, list->count == 0 || list->count == count, TL_ERR_FORMAT,
               "%s has %zu items, expected %zu", name, list->count, count);
    return TL_OK;
}

static tl_status plan_scan(tl_context *ctx, tl_step *step, void *state) {
    scan_plan *plan = state;
    plan->body = body_of(step);
    plan->is_batched = tl_opset(step) < 9;
    plan->first = plan->is_batched;
    const size_t inputs = tl_max_size(tl_in_count(step), plan->first) - plan->first;
    const int64_t scanned = tl_attr_int(step, "num_scan_inputs", 0);
    TL_REQUIRE(ctx, scanned >= 1 && (size_t)scanned <= inputs, TL_ERR_FORMAT,
               "num_scan_inputs is %" PRId64 ", expected 1 to %zu", scanned, inputs);
    plan->scanned = (size_t)scanned;
    plan->states = inputs - plan->scanned;
    TL_REQUIRE(ctx, tl_out_count(step) >= plan->states, TL_ERR_FORMAT,
               "it has fewer outputs than its %zu states", plan->states);
    for (size_t i = plan->first; i < tl_in_count(step); i++) {
        TL_REQUIRE(ctx, tl_has_in(step, i), TL_ERR_FORMAT, "input %zu is left out", i);
    }
    const size_t stacked = tl_out_count(step) - plan->states;
    TL_TRY(read_list(ctx, step, "scan_input_axes", plan->scanned, &plan->input_axes));
    TL_TRY(read_list(ctx, step, plan->is_batched ? "directions" : "scan_input_directions",
                     plan->scanned, &plan->input_directions));
    TL_TRY(read_list(ctx, step, "scan_output_axes", stacked, &plan->output_axes));
    TL_TRY(read_list(ctx, step, "scan_output_directions", stacked, &plan->output_directions));
    return check_body(ctx, plan->body, inputs, tl_out_count(step));
}

/* The axis that scanned input `index` is scanned along. */
static tl_status scan_axis(tl_context *ctx, const tl_step *step, size_t index, size_t *axis) {
    const scan_plan *plan = tl_state(step);
    return tl_axis_index(ctx, plan->is_batched ? 1 : item_or_zero(plan->input_axes, index),
                         tl_in(step, plan->first + plan->states + index)->rank, axis);
}

/* The number of sequences, which is 1 unless they are batched, and their full length. */
__attribute__((noinline)) static tl_status measure_scan(tl_context *ctx, const tl_step *step,
                                                        int64_t *batch, int64_t *length) {
    const scan_plan *plan = tl_state(step);
    for (size_t i = 0; i < plan->scanned; i++) {
        const tl_tensor *x = tl_in(step, plan->first + plan->states + i);
        size_t axis = 0;
        TL_TRY(scan_axis(ctx, step, i, &axis));
        TL_REQUIRE(ctx, i == 0 || x->shape[axis] == *length, TL_ERR_SHAPE,
                   "the scanned inputs have lengths %" PRId64 " and %" PRId64, *length,
                   x->shape[axis]);
        *length = x->shape[axis];
        *batch = plan->is_batched ? x->shape[0] : 1;
    }
    for (size_t i = 0; plan->is_batched && i < tl_in_count(step); i++) {
        const tl_tensor *x = tl_in(step, i);
        TL_REQUIRE(ctx, x == NULL || (x->rank != 0 && x->shape[0] == *batch), TL_ERR_SHAPE,
                   "input %zu has shape %s, expected a batch of %" PRId64, i, tl_shape_of(x).text,
                   *batch);
    }
    return TL_OK;
}

/* Gives the body a state, or the element at `time` of a sequence of `length`. */
__attribute__((noinline)) static tl_status give_slice(tl_context *ctx, tl_step *step, size_t index,
                                                      int64_t row, int64_t time, int64_t length) {
    const scan_plan *plan = tl_state(step);
    tl_tensor view = *tl_in(step, plan->first + index);
    if (index >= plan->states) {
        size_t axis = 0;
        TL_TRY(scan_axis(ctx, step, index - plan->states, &axis));
        const bool is_reversed = item_or_zero(plan->input_directions, index - plan->states) != 0;
        view = tl_selected(&view, axis, is_reversed ? length - 1 - time : time);
    }
    view = plan->is_batched ? tl_selected(&view, 0, row) : view;
    return tl_tensor_handle(ctx, &view, &tl_body_input(step, plan->body, index)->tensor);
}

/* `whole` is the place of the sequence's first element. */
static tl_status scan_row(tl_context *ctx, tl_step *step, const place *whole, int64_t length) {
    const scan_plan *plan = tl_state(step);
    const tl_body *body = plan->body;
    const int64_t row = whole->indices[0];
    for (size_t i = 0; i < plan->states; i++) {
        TL_TRY(give_slice(ctx, step, i, row, 0, length));
    }
    for (int64_t time = 0; time < length; time++) {
        for (size_t i = plan->states; i < body->input_count; i++) {
            TL_TRY(give_slice(ctx, step, i, row, time, length));
        }
        TL_TRY(iterate(ctx, step, body));
        for (size_t i = 0; i < plan->states; i++) {
            tl_value_move(tl_body_result(step, body, i), tl_body_input(step, body, i));
        }
        for (size_t i = plan->states; i < body->output_count; i++) {
            place at = *whole;
            const bool is_reversed = item_or_zero(plan->output_directions, i - plan->states) != 0;
            at.indices[at.rank - 1] = is_reversed ? length - 1 - time : time;
            TL_TRY(stack(ctx, step, i, &at, tl_body_result(step, body, i)));
        }
    }
    for (size_t i = 0; i < plan->states; i++) {
        if (plan->is_batched) {
            const place at = {.sizes = {whole->sizes[0]}, .indices = {row}, .rank = 1};
            TL_TRY(stack(ctx, step, i, &at, tl_body_input(step, body, i)));
        } else {
            tl_value_move(tl_body_input(step, body, i), tl_out_value(step, i));
        }
    }
    return TL_OK;
}

/* Moves the first axis of a stacked output to where the node wants it. */
__attribute__((noinline)) static tl_status place_axis(tl_context *ctx, tl_step *step, size_t output,
                                                      int64_t wanted) {
    tl_tensor view = **tl_out(step, output);
    size_t axis = 0;
    TL_TRY(tl_axis_index(ctx, wanted, view.rank, &axis));
    for (size_t i = 0; i < axis; i++) {
        view = tl_transposed(&view, i, i + 1);
    }
    return axis != 0 ? tl_out_view(ctx, step, output, &view) : TL_OK;
}

static tl_status scan(tl_context *ctx, tl_step *step) {
    const scan_plan *plan = tl_state(step);
    int64_t batch = 1, length = 0;
    TL_TRY(measure_scan(ctx, step, &batch, &length));
    tl_ints lengths = {0};
    TL_TRY(plan->is_batched ? tl_in_ints(ctx, step, 0, &lengths) : TL_OK);
    place whole = plan->is_batched ? (place){.sizes = {batch, length}, .rank = 2}
                                   : (place){.sizes = {length}, .rank = 1};
    for (int64_t row = 0; row < batch; row++) {
        const int64_t used = lengths.items != NULL ? lengths.items[row] : length;
        TL_REQUIRE(ctx, used >= 0 && used <= length, TL_ERR_ARGUMENT,
                   "a sequence's length is %" PRId64 ", expected 0 to %" PRId64, used, length);
        whole.indices[0] = row;
        TL_TRY(check_cancellation(ctx));
        TL_TRY(scan_row(ctx, step, &whole, used));
    }
    for (size_t i = 0; batch == 0 && i < plan->states; i++) {
        TL_TRY(tl_out_forward(ctx, step, i, plan->first + i));
    }
    for (size_t i = plan->states; i < tl_out_count(step); i++) {
        if (tl_wants_out(step, i)) {
            TL_TRY(stack_nothing(ctx, step, i, &whole, &plan->body->output_ports[i]));
            TL_TRY(place_axis(ctx, step, i, item_or_zero(plan->output_axes, i - plan->states)));
        }
    }
    return TL_OK;
}

static tl_status check_map(tl_context *ctx, tl_step *step) {
    return check_body(ctx, body_of(step), tl_in_count(step), tl_out_count(step));
}

static tl_status map_once(tl_context *ctx, tl_step *step, const tl_body *body, size_t position) {
    for (size_t i = 0; i < tl_in_count(step); i++) {
        const tl_value *input = tl_in_value(step, i);
        const tl_value item = {.tensor = input->sequence != NULL ? input->sequence->items[position]
                                                                 : input->tensor};
        TL_TRY(tl_value_share(ctx, &item, tl_body_input(step, body, i)));
    }
    TL_TRY(iterate(ctx, step, body));
    for (size_t i = 0; i < tl_out_count(step); i++) {
        tl_value *result = tl_body_result(step, body, i);
        TL_TRY(check_tensor(ctx, "an output of the subgraph", result));
        TL_TRY(tl_sequence_insert(ctx, tl_out_value(step, i)->sequence, position, result->tensor));
        tl_value_clear(result);
    }
    return TL_OK;
}

static tl_status sequence_map(tl_context *ctx, tl_step *step) {
    const tl_sequence *first = tl_in_value(step, 0)->sequence;
    TL_REQUIRE(ctx, first != NULL, TL_ERR_ARGUMENT, "input 0 is not a sequence");
    for (size_t i = 1; i < tl_in_count(step); i++) {
        const tl_sequence *other = tl_in_value(step, i)->sequence;
        TL_REQUIRE(ctx, other == NULL || other->count == first->count, TL_ERR_SHAPE,
                   "input %zu has %zu tensors, expected %zu", i, other->count, first->count);
    }
    for (size_t i = 0; i < tl_out_count(step); i++) {
        TL_TRY(tl_sequence_new(ctx, &tl_out_value(step, i)->sequence));
    }
    for (size_t position = 0; position < first->count; position++) {
        TL_TRY(map_once(ctx, step, body_of(step), position));
    }
    return TL_OK;
}

const tl_operator tl_flow_operators[] = {
    TL_OPERATOR("If", run_if, 1, 1, .outputs = TL_MANY, .check = check_if,
                .attributes = "then_branch:g! else_branch:g!"),
    TL_OPERATOR("Loop", loop, 0, TL_MANY, .outputs = TL_MANY, .flags = TL_ANY_VALUES | TL_GAPS,
                .check = check_loop, .attributes = "body:g!"),
    TL_OPERATOR("Scan", scan, 0, TL_MANY, .outputs = TL_MANY, .since = 8, .until = 8,
                .flags = TL_GAPS, .open = plan_scan, .state_size = sizeof(scan_plan),
                .attributes = "body:g! num_scan_inputs:i! directions:I"),
    TL_OPERATOR("Scan", scan, 1, TL_MANY, .outputs = TL_MANY, .since = 9, .open = plan_scan,
                .state_size = sizeof(scan_plan),
                .attributes = "body:g! num_scan_inputs:i! scan_input_axes:I scan_output_axes:I "
                              "scan_input_directions:I scan_output_directions:I"),
    TL_OPERATOR("SequenceMap", sequence_map, 1, TL_MANY, .outputs = TL_MANY, .since = 17,
                .flags = TL_ANY_VALUES, .check = check_map, .attributes = "body:g!"),
    {0},
};
