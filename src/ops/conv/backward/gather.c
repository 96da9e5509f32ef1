/* Copying pixels of any strides, with their zero padding, into a method's scratch. */
#include "ops/conv/backward/sums.h"

#include "tensor/copy.h"

/* For pixels inside the image. `length` counts the elements of each. */
static void copy_inside(const tl_weight_problem *problem, const tl_tensor *image, tl_pixel_run run,
                        int64_t step, size_t channel, size_t length, char *to, size_t to_stride) {
    char *from = tl_pixel_address(image, run.at, channel);
    const int64_t stride = run.count > 1 ? step * image->strides[TL_W] : 0, size = problem->size;
    const int64_t channel_stride = image->shape[TL_C] > 1 ? image->strides[TL_C] : 1;
    if (channel_stride == 1 && length > 1) {
        problem->kernels->copy_rows(run.count, length, from, stride, to, (int64_t)to_stride);
        return;
    }
    tl_copy_block(problem->isa, run.count, length,
                  (tl_copy_side){{from, stride * size, channel_stride * size}, image->dtype},
                  (tl_copy_side){{to, (int64_t)to_stride * size, size}, image->dtype});
}

/* How many of the run's pixels start before `column`. */
static size_t pixels_before(tl_pixel_run run, int64_t step, int64_t column) {
    const size_t distance = (size_t)tl_max_int(column - run.at.column, 0);
    return tl_min_size(step == 1 ? distance : tl_divide_up(distance, (size_t)step), run.count);
}

void tl_gather_pixels(const tl_weight_problem *problem, const tl_tensor *image, tl_pixel_run run,
                      int64_t step, size_t taps, tl_range channels, char *to, size_t to_stride) {
    const int64_t width = image->shape[TL_W];
    const size_t length = taps * channels.count, size = (size_t)problem->size;
    if (run.at.row < 0 || run.at.row >= image->shape[TL_H]) {
        problem->kernels->copy_rows(run.count, length, NULL, 0, to, (int64_t)to_stride);
        return;
    }
    const size_t first_whole = pixels_before(run, step, 0);
    const size_t end_whole = pixels_before(run, step, width - (int64_t)taps + 1);
    for (size_t i = 0; i < run.count;) {
        tl_pixel_run part = {{run.at.image, run.at.row, run.at.column + (int64_t)i * step}, 1};
        char *row = to + i * to_stride * size;
        if (i >= first_whole && i < end_whole) {
            part.count = end_whole - i;
            copy_inside(problem, image, part, step, channels.first, length, row, to_stride);
        } else {
            const int64_t skipped = tl_max_int(-part.at.column, 0);
            const int64_t inside = tl_min_int(width - part.at.column, (int64_t)taps) - skipped;
            problem->kernels->copy_rows(1, length, NULL, 0, row, 0);
            if (inside > 0) {
                part.at.column += skipped;
                copy_inside(problem, image, part, step, channels.first,
                            (size_t)inside * channels.count,
                            row + (size_t)skipped * channels.count * size, to_stride);
            }
        }
        i += part.count;
    }
}

void tl_gather_patch(const tl_weight_problem *problem, const tl_tensor *image, tl_pixel_run run,
                     size_t rows, tl_range channels, char *to) {
    const size_t row_bytes = run.count * channels.count * (size_t)problem->size;
    for (size_t row = 0; row < rows; row++, run.at.row++) {
        tl_gather_pixels(problem, image, run, 1, 1, channels, to + row * row_bytes, channels.count);
    }
}
