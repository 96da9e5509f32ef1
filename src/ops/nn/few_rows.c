/* Running a row kernel with no plan. */
#include "ops/nn/few_rows.h"

#include "core/parallel.h"

/* Sets `*view` and the number and length of the rows, or returns false if no view fits. */
static bool view_rows(const tl_map_operand *operand, tl_axes axes, tl_row_operand *view,
                      size_t *count, size_t *length) {
    const tl_tensor *x = operand->tensor;
    int64_t rows = 1, stride = 0, elements = 1;
    bool fits = x->dtype == operand->dtype;
    for (size_t axis = x->rank; fits && axis-- > 0;) {
        if (x->shape[axis] == 1) {
            continue;
        }
        if (tl_has_axis(axes, axis)) {
            fits = x->strides[axis] == elements;
            elements *= x->shape[axis];
        } else {
            stride = rows == 1 ? x->strides[axis] : stride;
            fits = x->strides[axis] == stride * rows;
            rows *= x->shape[axis];
        }
    }
    const int64_t size = (int64_t)tl_element_size(x->dtype);
    *view = (tl_row_operand){x->data, stride * size, elements > 1 ? size : 0};
    *count = (size_t)rows;
    *length = (size_t)elements;
    return fits;
}

tl_status tl_for_few_rows(tl_context *ctx, const tl_row_job *job) {
    const int64_t elements = tl_count(job->operands[0].tensor);
    tl_rows rows = {0};
    bool is_direct =
        elements != 0 && job->scratch_bytes == 0 &&
        !tl_may_split(ctx, job->element_cycles * (double)elements) &&
        view_rows(&job->operands[0], job->axes, &rows.operands[0], &rows.count, &rows.length);
    for (size_t i = 1; is_direct && i < TL_MAX_OPERANDS; i++) {
        size_t count, length;
        is_direct = job->operands[i].tensor == NULL ||
                    (view_rows(&job->operands[i], job->axes, &rows.operands[i], &count, &length) &&
                     (count == rows.count || count == 1));
    }
    if (!is_direct) {
        return tl_for_each_row(ctx, job);
    }
    job->kernel(&rows, job->parameters);
    return TL_OK;
}
