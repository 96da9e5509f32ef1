/* Checking an optimiser step's tensors, and running it. */
#include "ops/optim/step.h"

#include "tensor/copy.h"
#include "tensor/result.h"

#include <math.h>

enum { PARAMETER, GRADIENT, FIRST_STATE };

tl_status tl_check_setting(tl_context *ctx, const char *name, double value) {
    TL_REQUIRE(ctx, isfinite(value) && value >= 0, TL_ERR_ARGUMENT,
               "%s must be finite, and 0 or more", name);
    return TL_OK;
}

/* Two blocks of the library's own memory cannot overlap, and that is quicker to see. */
static bool may_overlap(const tl_tensor *a, const tl_tensor *b) {
    const bool are_apart =
        a->storage != b->storage && !a->storage->is_foreign && !b->storage->is_foreign;
    return !are_apart && tl_may_overlap(a, b);
}

/* If `x` may overlap an earlier operand, as two columns of one matrix appear to, the step works on
 * a copy. */
static tl_status add_operand(tl_context *ctx, tl_step *step, const char *name, const tl_tensor *x,
                             tl_access access) {
    const size_t count = step->job.operand_count;
    TL_TRY(
        tl_check_shape(ctx, name, x, step->given[PARAMETER]->shape, step->given[PARAMETER]->rank));
    bool overlaps = false;
    for (size_t i = 0; i < count; i++) {
        if (may_overlap(step->given[i], x)) {
            TL_REQUIRE(ctx, access == TL_READ || step->given[i]->data != x->data, TL_ERR_ARGUMENT,
                       "%s is the same memory as another tensor of the step", name);
            overlaps = true;
        }
    }
    step->given[count] = x;
    TL_TRY(overlaps ? tl_snapshot(ctx, &x, x->dtype, TL_LAYOUT_ANY) : TL_OK);
    step->job.operands[count] = (tl_map_operand){x, step->job.operands[PARAMETER].dtype, access};
    step->job.operand_count++;
    return TL_OK;
}

tl_status tl_step_start(tl_context *ctx, tl_step *step, tl_tensor *parameter,
                        const tl_tensor *gradient) {
    TL_TRY(tl_check_destination(ctx, "parameter", parameter, TL_FLOATS));
    TL_TRY(tl_check_input(ctx, "parameter", parameter, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "gradient", gradient, parameter));
    step->job =
        (tl_map_job){.parameters = &step->factors,
                     .operand_count = 1,
                     .operands = {{parameter, tl_compute_dtype(parameter->dtype), TL_READ_WRITE}}};
    step->given[PARAMETER] = parameter;
    step->begin = NULL;
    step->run = NULL;
    return add_operand(ctx, step, "gradient", gradient, TL_READ);
}

tl_status tl_step_add_state(tl_context *ctx, tl_step *step, const char *name, tl_tensor *state,
                            tl_dtype narrow_dtype) {
    TL_TRY(tl_check_destination(ctx, name, state, TL_ALL_DTYPES));
    TL_REQUIRE(ctx,
               state->dtype == step->job.operands[PARAMETER].dtype || state->dtype == narrow_dtype,
               TL_ERR_DTYPE, "%s is %s, expected %s", name, tl_dtype_name(state->dtype),
               tl_dtype_name(narrow_dtype));
    TL_TRY(tl_check_any_input(ctx, name, state));
    return add_operand(ctx, step, name, state, TL_READ_WRITE);
}

/* The buffers are filled again, since an earlier step of the call may have changed the tensors. */
void tl_step_run(tl_context *ctx, tl_step *step) {
    const tl_map_operand *operands = step->job.operands;
    for (size_t i = GRADIENT; i < step->job.operand_count; i++) {
        if (operands[i].tensor != step->given[i]) {
            tl_copy_elements(ctx, step->given[i], operands[i].tensor);
        }
    }
    tl_step_begin(ctx, step);
    if (step->run != NULL) {
        step->run(ctx, step);
    } else {
        tl_map(ctx, &step->job);
    }
    for (size_t i = FIRST_STATE; i < step->job.operand_count; i++) {
        if (operands[i].tensor != step->given[i]) {
            tl_copy_elements(ctx, operands[i].tensor, step->given[i]);
        }
    }
}
