/* Cross-entropy over rows of logits, and its gradients. */
#ifndef TL_KERNELS_TRAIN_CROSS_ENTROPY_H
#define TL_KERNELS_TRAIN_CROSS_ENTROPY_H

#include "kernels/rows.h"
#include "kernels/train/loss.h"

/* For longer rows than this, the loss needs one row of scratch. */
enum { TL_CLASSES_ON_STACK = 512 };

/* Up to this many classes, the kernel `few_classes` is quicker, with a row in each lane. */
enum { TL_FEW_CLASSES = 32 };

typedef struct tl_cross_entropy_parameters {
    tl_loss_output output;
    const void *class_weights; /* may be NULL */
    double total_class_weight; /* their sum, or the number of classes */
    double smoothing;
    double scale; /* multiplies the gradients */
    int64_t ignore_index;
    bool has_probabilities; /* the target is a row of them, and not one i64 class index */
} tl_cross_entropy_parameters;

/* Operands: the logits, the target, the result, and for a gradient, NULL or a factor for each row.
 * The result is other memory than the rest, and a loss is one element for each row. An index that
 * is no class counts as ignored, so the kernels stay in bounds if another process changes it. */
typedef struct tl_cross_entropy_kernels {
    tl_row_kernel *many_classes;
    tl_row_kernel *few_classes; /* it also serves as a tl_row_job's `across` */
} tl_cross_entropy_kernels;

TL_FAMILY_BY_WIDTH(tl_cross_entropy_kernels)

#endif
