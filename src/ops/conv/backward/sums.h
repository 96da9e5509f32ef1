/* What the methods for a convolution's weight gradient share.
 *
 * The gradient of each weight is a sum over the output pixels. The weights are cut into blocks, and
 * the pixels into parts. A method sums one part for one block, and the parts' sums are then added
 * in turn. Both cuts follow from the shapes alone. */
#ifndef TL_OPS_CONV_BACKWARD_SUMS_H
#define TL_OPS_CONV_BACKWARD_SUMS_H

#include "kernels/train/windows.h"
#include "ops/conv/prefetch_list.h"

/* A convolution that is not transposed. The images have any strides, and are not empty. */
typedef struct tl_weight_problem {
    tl_isa isa;
    const tl_window_gradient_kernels *kernels;
    tl_window window;
    tl_tensor x, gradient; /* the input, and the gradient of the output */
    size_t groups;
    size_t outputs, taps, inputs; /* of one group */
    int64_t size;                 /* of an element */
} tl_weight_problem;

typedef struct tl_range {
    size_t first, count;
} tl_range;

typedef struct tl_weight_block {
    tl_range outputs, taps, inputs; /* the channels are those of the images */
    char *sums;                     /* `[outputs, taps, inputs]` */
} tl_weight_block;

typedef struct tl_weight_cuts {
    size_t outputs, taps, inputs; /* of the largest block */
    /* A method counts the outputs in units of its own, and a part has at least `part_units`. */
    size_t units, part_units;
    double term_cycles; /* for one weight and one pixel */
    size_t scratch_bytes;
} tl_weight_cuts;

typedef struct tl_weight_method {
    const char *name; /* for the profiler */
    tl_weight_cuts (*cut)(const tl_weight_problem *problem);
    /* Adds the terms of these units to the block's sums. */
    void (*add)(const tl_weight_problem *problem, const tl_weight_block *block, tl_range units,
                void *scratch);
} tl_weight_method;

/* For the depthwise method, the problem has one group with one output, and all the channels are its
 * inputs. */
extern const tl_weight_method tl_direct_sums, tl_winograd_sums, tl_depthwise_sums;

bool tl_depthwise_sums_suit(const tl_weight_problem *problem);

/* Part `index` of the `parts` nearly equal ones that `whole` is cut into. */
static inline tl_range tl_part_of(tl_range whole, size_t index, size_t parts) {
    const size_t least = whole.count / parts, longer = whole.count % parts;
    return (tl_range){whole.first + index * least + tl_min_size(index, longer),
                      least + (index < longer)};
}

/* Pixels of one row of an image. */
typedef struct tl_pixel_run {
    tl_pixel_position at;
    size_t count;
} tl_pixel_run;

static inline char *tl_pixel_address(const tl_tensor *image, tl_pixel_position at, size_t channel) {
    return image->data +
           (at.image * image->strides[TL_N] + (int64_t)channel * image->strides[TL_C] +
            at.row * image->strides[TL_H] + at.column * image->strides[TL_W]) *
               (int64_t)tl_element_size(image->dtype);
}

/* Copies some channels of pixels that are `step` columns apart, each to a row of `to`. Pixels
 * outside the image give zeros. `taps` is 1, or copies that many whole adjacent pixels of a dense
 * NHWC row to each row of `to`. `to_stride` is in elements. */
void tl_gather_pixels(const tl_weight_problem *problem, const tl_tensor *image, tl_pixel_run run,
                      int64_t step, size_t taps, tl_range channels, char *to, size_t to_stride);

/* The same for a rectangle whose top row is `run`, to a dense NHWC buffer. */
void tl_gather_patch(const tl_weight_problem *problem, const tl_tensor *image, tl_pixel_run run,
                     size_t rows, tl_range channels, char *to);

/* The direct method on any runs of output pixels, up to TL_DIRECT_PIXELS in all. */
enum { TL_DIRECT_PIXELS = 192 };
size_t tl_direct_scratch_bytes(const tl_weight_problem *problem);
void tl_add_runs(const tl_weight_problem *problem, const tl_weight_block *block,
                 const tl_pixel_run *runs, size_t count, void *scratch);

#endif
