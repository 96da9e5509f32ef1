/* What tl_attention shares with its gradient. */
#ifndef TL_OPS_ATTENTION_ATTENTION_H
#define TL_OPS_ATTENTION_ATTENTION_H

#include "ops/attention/flash_plan.h"
#include "tensor/view.h"

/* What the tape keeps of a call, besides its tensors. */
typedef struct tl_attention_attributes {
    tl_attention_sequence sequence;
    double scale;
    size_t window;
    tl_dropout_mask dropout; /* its threshold is 0 if there is none */
} tl_attention_attributes;

/* `x` with leading axes of size 1 up to `rank`. */
static inline tl_tensor tl_with_rank(const tl_tensor *x, size_t rank) {
    tl_tensor view = *x;
    while (view.rank < rank) {
        view = tl_unsqueezed(&view, 0);
    }
    return view;
}

#endif
