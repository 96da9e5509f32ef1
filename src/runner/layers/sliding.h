/* The attributes of the operators that slide a window over `[N, C, ...]`: the convolutions, the
 * pools and Col2Im. */
#ifndef TL_RUNNER_LAYERS_SLIDING_H
#define TL_RUNNER_LAYERS_SLIDING_H

#include "ops/image/window.h"
#include "runner/step.h"
#include "tenlane/conv.h"

/* Some exporters write an empty auto_pad for NOTSET. */
#define TL_WINDOW_ATTRIBUTES \
    "auto_pad:s=NOTSET||SAME_UPPER|SAME_LOWER|VALID kernel_shape:I pads:I strides:I dilations:I"
#define TL_CONV_ATTRIBUTES TL_WINDOW_ATTRIBUTES " group:i"
#define TL_CONV_TRANSPOSE_ATTRIBUTES TL_CONV_ATTRIBUTES " output_padding:I output_shape:I"

enum { TL_MAX_SPATIAL = TL_MAX_RANK - 2 };

/* Tap `t` of position `o` is over `o * stride - before + t * dilation`. */
typedef struct tl_slide {
    int64_t size, stride, dilation, before, after;
    int64_t output_padding; /* of a transposed convolution */
    int64_t output;         /* the result's length: see tl_fit_sliding */
} tl_slide;

typedef struct tl_sliding {
    size_t rank; /* the number of spatial axes */
    tl_slide axes[TL_MAX_SPATIAL];
    int64_t groups;
    bool is_transposed, ceil_mode;
    bool is_same, is_upper; /* from auto_pad */
    bool has_output_shape;
    /* The padding follows from the attributes alone, and tl_sliding_options can express it. */
    bool is_fixed;
} tl_sliding;

static inline int64_t tl_slide_reach(const tl_slide *axis) {
    return (axis->size - 1) * axis->dilation + 1;
}

/* Decodes and checks the attributes of a node or an instruction. `kernel` is the window's size, as
 * tl_kernel_of gives it, or `(tl_ints){0}` to take kernel_shape. */
tl_status tl_read_sliding(tl_context *ctx, const tl_attribute *attributes, size_t count,
                          tl_ints kernel, bool is_transposed, tl_sliding *window);

static inline tl_status tl_step_sliding(tl_context *ctx, const tl_step *step, tl_ints kernel,
                                        bool is_transposed, tl_sliding *window) {
    return tl_read_sliding(ctx, step->node->attributes, step->node->attribute_count, kernel,
                           is_transposed, window);
}

static inline tl_ints tl_kernel_of(const tl_tensor *weight) {
    return (tl_ints){weight->shape + 2, weight->rank > 2 ? weight->rank - 2 : 0};
}

/* Sets each axis's `output` for an input of this shape, and the padding if it is not fixed. A
 * transposed convolution's `output_padding` may then be more than tl_conv_options allows. */
tl_status tl_fit_sliding(tl_context *ctx, tl_sliding *window, const int64_t *shape, size_t rank);

/* For a window of one or two axes that is fixed or fitted. */
tl_conv_options tl_sliding_options(const tl_sliding *window);

/* The last two axes of a fitted window, and their outputs. With one axis, the height is 1. */
static inline tl_window tl_last_axes(const tl_sliding *window, int64_t outputs[2]) {
    const tl_slide rows =
        window->rank > 1 ? window->axes[window->rank - 2] : (tl_slide){1, 1, 1, .output = 1};
    const tl_slide columns = window->axes[window->rank - 1];
    outputs[0] = rows.output;
    outputs[1] = columns.output;
    return (tl_window){{rows.size, columns.size},
                       {rows.stride, columns.stride},
                       {rows.dilation, columns.dilation},
                       {rows.before, columns.before}};
}

/* `[batch, channels]`, and then each axis's `output`. */
void tl_sliding_shape(const tl_sliding *window, int64_t batch, int64_t channels,
                      int64_t shape[TL_MAX_RANK]);

/* Steps `position` to the next in row-major order within `sizes`. After the last, it returns false
 * and is all zeros again. */
static inline bool tl_next_position(int64_t *position, const int64_t *sizes, size_t rank) {
    for (size_t axis = rank; axis-- > 0;) {
        if (++position[axis] < sizes[axis]) {
            return true;
        }
        position[axis] = 0;
    }
    return false;
}

#endif
