/* Dropout. Its mask is a range of Philox's counters, which is all that a tape keeps. */
#include "train/loss/dropout.h"

#include "ops/random/dropout_mask.h"
#include "tape/record.h"
#include "tenlane/dropout.h"
#include "tensor/copy.h"
#include "tensor/map.h"

tl_status tl_apply_dropout(tl_context *ctx, const tl_dropout_mask *mask, const tl_tensor *x,
                           const tl_tensor *like, tl_tensor **result) {
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){x->dtype, x->shape, x->rank, like, .in_place = true}, &y));
    if (mask->threshold == 0 && mask->scale == 1) {
        if (y->data != x->data) {
            tl_copy_elements(ctx, x, y);
        }
        return TL_OK;
    }
    const tl_dtype work = tl_compute_dtype(x->dtype);
    tl_map(ctx, &(tl_map_job){.kernel = tl_dropout_kernels_for(ctx->isa, work)->apply,
                              .parameters = mask,
                              .element_cycles = 2,
                              .order = TL_ORDER_LOGICAL,
                              .operand_count = 2,
                              .operands = {{y, work, TL_WRITE}, {x, work, TL_READ}}});
    return TL_OK;
}

static tl_status dropout(tl_context *ctx, const tl_tensor *x, double probability,
                         tl_dropout_mask *mask, tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_draw_dropout_mask(ctx, "probability", probability, (size_t)tl_count(x), mask));
    return tl_apply_dropout(ctx, mask, x, x, result);
}

tl_status tl_dropout(tl_context *ctx, const tl_tensor *x, double probability, tl_tensor **result) {
    tl_dropout_mask mask = {0};
    return TL_RECORDED(ctx, "dropout", dropout(ctx, x, probability, &mask, result), TL_RULE_DROPOUT,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(mask));
}
