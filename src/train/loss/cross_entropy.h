/* What cross-entropy shares with its backward rule. */
#ifndef TL_TRAIN_LOSS_CROSS_ENTROPY_H
#define TL_TRAIN_LOSS_CROSS_ENTROPY_H

#include "kernels/train/cross_entropy.h"
#include "tensor/rows.h"
#include "train/loss/loss.h"

/* A call's attributes. Its inputs are the logits, the target and the class weights. */
typedef struct tl_cross_entropy_call {
    tl_reduction reduction;
    double smoothing;
    int64_t ignore_index;
    double divisor; /* of the sum of the rows' losses */
} tl_cross_entropy_call;

static inline size_t tl_class_axis(const tl_tensor *logits) {
    return logits->rank > 1 ? 1 : 0;
}

/* Computes each row's loss, or a gradient, from checked inputs. `y` has the rank of the logits.
 * `factors` is NULL, or has their shape without the classes. */
tl_status tl_run_cross_entropy(tl_context *ctx, tl_loss_output output,
                               const tl_cross_entropy_call *call, const tl_tensor *const inputs[3],
                               double scale, const tl_tensor *factors, const tl_tensor *y);

#endif
