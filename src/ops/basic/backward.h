/* Small steps that the backward rules of views, indexing and arithmetic share. */
#ifndef TL_OPS_BASIC_BACKWARD_H
#define TL_OPS_BASIC_BACKWARD_H

#include "tape/rule.h"
#include "tensor/axes.h"

/* The node's attribute, an int32_t axis that the operation has accepted for this rank. */
static inline size_t tl_recorded_axis(const tl_node *node, size_t rank) {
    const int32_t axis = *(const int32_t *)tl_attributes(node);
    return axis >= 0 ? (size_t)axis : tl_max_size(rank, 1) - (size_t)-axis;
}

/* A set of axes as a public function takes it. */
typedef struct tl_axis_list {
    int32_t axes[TL_MAX_RANK];
    size_t count;
} tl_axis_list;

static inline tl_axis_list tl_list_axes(tl_axes axes) {
    tl_axis_list list = {0};
    for (size_t axis = 0; axis < TL_MAX_RANK; axis++) {
        if (tl_has_axis(axes, axis)) {
            list.axes[list.count++] = (int32_t)axis;
        }
    }
    return list;
}

/* `sum += term`, where `sum` is a view of an accumulator or of a rule's own tensor. */
tl_status tl_add_in_place(tl_context *ctx, const tl_tensor *sum, const tl_tensor *term);

#endif
