/* Scaling rows by powers of two, which is exact. When no row needs it, the only cost is a check of
 * each row's sum. */
#include "ops/math/rescale.h"

#include "tensor/result.h"

/* Runs a kernel that takes a tl_safety_check, and returns whether it flagged any row. */
static bool flags_a_row(tl_context *ctx, tl_map_job job, bool squares) {
    atomic_bool found = false;
    job.parameters = &(tl_safety_check){squares, &found};
    tl_map(ctx, &job);
    return found;
}

tl_status tl_rescale(tl_context *ctx, tl_folding *folding, const tl_tensor *sums, bool squares,
                     tl_tensor **scales) {
    const tl_tensor *x = folding->x;
    const tl_dtype dtype = folding->dtype;
    const tl_reduce_kernels *kernels = tl_reduce_kernels_for(ctx->isa, dtype);
    *scales = NULL;
    bool cannot_overflow = x->dtype == TL_F16 || dtype != tl_compute_dtype(x->dtype);
    tl_map_job check_sums = {.kernel = kernels->find_unsafe,
                             .element_cycles = 0.3,
                             .operand_count = 1,
                             .operands = {{sums, dtype, TL_READ}}};
    if (cannot_overflow || !flags_a_row(ctx, check_sums, squares)) {
        return TL_OK;
    }

    tl_tensor *chosen, *scaled;
    TL_TRY(tl_fold(ctx, folding, TL_FOLD_MAX_MAGNITUDE, NULL, &chosen));
    tl_map_job choose = {.kernel = kernels->choose_scales,
                         .element_cycles = 2,
                         .operand_count = 2,
                         .operands = {{chosen, dtype, TL_READ_WRITE}, {sums, dtype, TL_READ}}};
    if (!flags_a_row(ctx, choose, squares)) {
        return TL_OK;
    }

    *scales = chosen;
    if (x->dtype != dtype) {
        folding->scales = chosen;
        return TL_OK;
    }
    TL_TRY(tl_temporary(ctx, dtype, x->shape, x->rank, &scaled));
    tl_set_layout_like(scaled, x);
    tl_map_job multiply = {
        .kernel = kernels->scale,
        .element_cycles = 0.3,
        .operand_count = 3,
        .operands = {{scaled, dtype, TL_WRITE}, {x, dtype, TL_READ}, {chosen, dtype, TL_READ}}};
    tl_map(ctx, &multiply);
    folding->x = scaled;
    return TL_OK;
}
