/* What the losses share with their backward rules. */
#ifndef TL_TRAIN_LOSS_LOSS_H
#define TL_TRAIN_LOSS_LOSS_H

#include "kernels/train/loss.h"
#include "tenlane/loss.h"
#include "tensor/copy.h"
#include "tensor/map.h"

/* The attributes of an elementwise loss. Its inputs are x, the target and the two weights. */
typedef struct tl_loss {
    tl_loss_kind kind;
    tl_reduction reduction;
    double delta;
} tl_loss;

/* Checks a reduction. TL_REDUCTION_BATCH_MEAN is for KL divergence alone. */
tl_status tl_check_reduction(tl_context *ctx, tl_reduction reduction, bool is_kl);

/* What the sum of the terms of `x` is divided by. */
double tl_loss_divisor(tl_reduction reduction, const tl_tensor *x);

/* Sets `y` to `scale` times the terms of a loss, or of a derivative. The weights may be NULL. */
void tl_map_loss(tl_context *ctx, const tl_loss *loss, tl_loss_output output, double scale,
                 const tl_tensor *const inputs[4], const tl_tensor *y);

/* The one element of `x`. */
static inline double tl_only_element(const tl_context *ctx, const tl_tensor *x) {
    double value;
    tl_copy_run(ctx->isa, 1, x->data, x->dtype, 0, &value, TL_F64, sizeof value);
    return value;
}

static inline void tl_set_only_element(const tl_context *ctx, const tl_tensor *y, double value) {
    tl_copy_run(ctx->isa, 1, &value, TL_F64, sizeof value, y->data, y->dtype,
                (int64_t)tl_element_size(y->dtype));
}

#endif
