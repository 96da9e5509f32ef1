/* The weight gradient of a depthwise convolution. The units are patches, rectangles of an image's
 * outputs. The inputs under a patch are copied with their padding, so the kernel has no edges. */
#include "ops/conv/backward/sums.h"

#include "kernels/gemm/args.h"

enum { PATCH_PIXELS = 256, MIN_PATCH_ROWS = 8, MAX_INPUT_PIXELS = 8192 };

/* A block has whole pixels if it can, as those are read quickest, but its copy must stay in L2. */
enum { CHANNEL_UNIT = 32, COPY_BYTES = 256 << 10 };

/* The height and width of the largest patch. */
static void patch_sides(const tl_weight_problem *problem, size_t sides[2]) {
    const size_t height = (size_t)problem->gradient.shape[TL_H];
    sides[1] = tl_balanced_block((size_t)problem->gradient.shape[TL_W],
                                 PATCH_PIXELS / tl_min_size(height, MIN_PATCH_ROWS));
    sides[0] = tl_balanced_block(height, PATCH_PIXELS / sides[1]);
}

static size_t input_side(const tl_window *window, size_t axis, size_t outputs) {
    return (outputs - 1) * (size_t)window->stride[axis] + (size_t)tl_window_reach(window, axis);
}

static size_t input_pixels(const tl_weight_problem *problem) {
    size_t sides[2];
    patch_sides(problem, sides);
    return tl_size_product(input_side(&problem->window, 0, sides[0]),
                           input_side(&problem->window, 1, sides[1]));
}

bool tl_depthwise_sums_suit(const tl_weight_problem *problem) {
    return input_pixels(problem) <= MAX_INPUT_PIXELS;
}

static tl_weight_cuts cut(const tl_weight_problem *problem) {
    const int64_t *shape = problem->gradient.shape;
    size_t sides[2];
    patch_sides(problem, sides);
    const size_t copy_bytes = input_pixels(problem) * (size_t)problem->size;
    const size_t most = tl_round_up(COPY_BYTES / copy_bytes, CHANNEL_UNIT);
    const size_t channels = tl_min_size(
        tl_round_up(tl_balanced_block(problem->inputs, most), CHANNEL_UNIT), problem->inputs);
    return (tl_weight_cuts){
        .outputs = 1,
        .taps = problem->taps,
        .inputs = channels,
        .units = (size_t)shape[TL_N] * tl_divide_up((size_t)shape[TL_H], sides[0]) *
                 tl_divide_up((size_t)shape[TL_W], sides[1]),
        .part_units = 2,
        .term_cycles = 0.15,
        .scratch_bytes = (PATCH_PIXELS * (size_t)problem->size + copy_bytes) * channels};
}

/* `top` is the first of the patch's `rows`. */
static void add_patch(const tl_weight_problem *problem, const tl_weight_block *block,
                      tl_pixel_run top, size_t rows, char *scratch) {
    const tl_window *window = &problem->window;
    const tl_tensor *gradient = &problem->gradient;
    const int64_t channels = (int64_t)block->inputs.count, size = problem->size;
    const tl_pixel_run inputs = {{top.at.image, top.at.row * window->stride[0] - window->before[0],
                                  top.at.column * window->stride[1] - window->before[1]},
                                 input_side(window, 1, top.count)};
    const int64_t line = (int64_t)inputs.count * channels;
    char *x = scratch + PATCH_PIXELS * channels * size;
    tl_gather_patch(problem, &problem->x, inputs, input_side(window, 0, rows), block->inputs, x);
    tl_depthwise_patch patch = {.rows = rows,
                                .columns = top.count,
                                .channels = block->inputs.count,
                                .taps = (size_t)window->size[1],
                                .x_row = window->stride[0] * line,
                                .x_column = window->stride[1] * channels,
                                .x_tap = window->dilation[1] * channels,
                                .gradient = tl_pixel_address(gradient, top.at, block->inputs.first),
                                .gradient_row = gradient->strides[TL_H],
                                .gradient_column = gradient->strides[TL_W]};
    if (gradient->strides[TL_C] != 1) {
        tl_gather_patch(problem, gradient, top, rows, block->inputs, scratch);
        patch.gradient = scratch;
        patch.gradient_row = (int64_t)top.count * channels;
        patch.gradient_column = channels;
    }
    for (int64_t row = 0; row < window->size[0]; row++) {
        patch.x = x + row * window->dilation[0] * line * size;
        patch.sums = block->sums + row * window->size[1] * channels * size;
        problem->kernels->depthwise(&patch);
    }
}

static void add(const tl_weight_problem *problem, const tl_weight_block *block, tl_range units,
                void *scratch) {
    const size_t height = (size_t)problem->gradient.shape[TL_H];
    const size_t width = (size_t)problem->gradient.shape[TL_W];
    size_t sides[2];
    patch_sides(problem, sides);
    const size_t down = tl_divide_up(height, sides[0]), across = tl_divide_up(width, sides[1]);
    for (size_t patch = units.first; patch < units.first + units.count; patch++) {
        const size_t row = patch / across % down * sides[0], column = patch % across * sides[1];
        const tl_pixel_run top = {{(int64_t)(patch / across / down), (int64_t)row, (int64_t)column},
                                  tl_min_size(sides[1], width - column)};
        add_patch(problem, block, top, tl_min_size(sides[0], height - row), scratch);
    }
}

const tl_weight_method tl_depthwise_sums = {"depthwise", cut, add};
