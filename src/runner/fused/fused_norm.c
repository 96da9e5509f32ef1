/* The operators tenlane.LayerNorm and tenlane.RMSNorm: a norm over any axes, times a weight and
 * plus a bias that broadcast as in Mul and Add. */
#include "runner/fused/epilogue.h"
#include "runner/layers/compose.h"

enum { X, EPSILON, WEIGHT, BIAS };
enum { RMS, CENTRED };

/* A view with `axes` last, or with `undo`, one that puts them back. */
static tl_tensor moved(const tl_tensor *x, tl_axes axes, bool undo) {
    tl_tensor view = *x;
    size_t place = 0;
    for (int is_moved = 0; is_moved < 2; is_moved++) {
        for (size_t axis = 0; axis < x->rank; axis++) {
            if (tl_has_axis(axes, axis) == is_moved) {
                view.shape[undo ? axis : place] = x->shape[undo ? place : axis];
                view.strides[undo ? axis : place] = x->strides[undo ? place : axis];
                place++;
            }
        }
    }
    return view;
}

/* If `*factor` spans exactly the normalised axes, takes it over as a `view` of only those. */
static const tl_tensor *take_factor(const tl_tensor **factor, const tl_tensor *x, tl_axes axes,
                                    tl_tensor *view) {
    if (*factor == NULL || (*factor)->rank > x->rank || (*factor)->dtype != x->dtype) {
        return NULL;
    }
    *view = **factor;
    while (view->rank < x->rank) {
        *view = tl_unsqueezed(view, 0);
    }
    for (size_t axis = x->rank; axis-- > 0;) {
        if (view->shape[axis] != (tl_has_axis(axes, axis) ? x->shape[axis] : 1)) {
            return NULL;
        }
        *view = tl_has_axis(axes, axis) ? *view : tl_selected(view, axis, 0);
    }
    *factor = NULL;
    return view;
}

static tl_status norm(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, X), *weight = tl_in(step, WEIGHT), *bias = tl_in(step, BIAS);
    const tl_ints list = tl_attr_ints(step, "axes");
    tl_axes axes = 0;
    size_t count = 0;
    double epsilon = 0;
    TL_TRY(tl_in_float(ctx, step, EPSILON, &epsilon));
    for (size_t i = 0, axis; i < list.count; i++) {
        TL_TRY(tl_axis_index(ctx, list.items[i], x->rank, &axis));
        count += !tl_has_axis(axes, axis);
        axes |= tl_only_axis(axis);
    }
    tl_tensor y, scale, shift;
    if (tl_code(step) == CENTRED && x->rank > 2 && axes == tl_axis_range(2, x->rank) &&
        tl_count(x) != 0 && tl_image_layout(x) == TL_LAYOUT_CHANNELS_LAST) {
        TL_LET(step, y, tl_group_norm, x, NULL, NULL, x->shape[1], epsilon);
    } else {
        const tl_tensor rows = moved(x, axes, false);
        const tl_tensor *times = take_factor(&weight, x, axes, &scale);
        if (tl_code(step) == CENTRED) {
            const tl_tensor *plus = weight == NULL ? take_factor(&bias, x, axes, &shift) : NULL;
            TL_LET(step, y, tl_layer_norm, &rows, times, plus, count, epsilon);
        } else {
            TL_LET(step, y, tl_rms_norm, &rows, times, count, epsilon);
        }
        y = moved(&y, axes, true);
    }
    if (weight != NULL) {
        TL_LET(step, y, tl_binary, TL_BINARY_MULTIPLY, &y, weight);
    }
    return tl_finish_layer(ctx, step, &y, bias, (tl_fused_activation){0});
}

const tl_operator tl_fused_norm_operators[] = {
    TL_OPERATOR("LayerNorm", norm, 2, 4, .domain = TL_DOMAIN_TENLANE, .code = CENTRED,
                .attributes = "axes:I!"),
    TL_OPERATOR("RMSNorm", norm, 2, 4, .domain = TL_DOMAIN_TENLANE, .code = RMS,
                .attributes = "axes:I!"),
    {0},
};
