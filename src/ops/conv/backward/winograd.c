/* The weight gradient of a 3x3 convolution by Winograd's F(4x4, 3x3). The units are tiles.
 *
 * Every tap gets the rounding error of a tile's largest input times its largest gradient, whether
 * or not those two meet at that tap. So a tile with an outlier in either is done directly. */
#include "ops/conv/backward/sums.h"

#include "kernels/gemm/args.h"
#include "kernels/train/winograd_weights.h"
#include "ops/conv/winograd_tiles.h"

enum { SIDE = 4, SPAN = SIDE + 2, POINTS = TL_WINOGRAD_MAX_POINTS };

/* The most channels of a block, and the most tiles that are summed before transforming back. The
 * gap keeps the tiles out of each other's cache sets. */
enum { CHANNELS = 128, TILES = 64, GAP = 16 };

/* Up to this sum of squares in each factor, no product or sum of products overflows. */
#define MAX_SQUARES 0x1p96F

typedef struct workspace {
    tl_pixel_run outliers[TL_DIRECT_PIXELS];
    size_t outlier_runs, outlier_pixels;
    _Alignas(TL_ALIGNMENT) float zeros[CHANNELS];
    float ones[CHANNELS]; /* every input channel has the same importance */
    float staged[POINTS * CHANNELS];
    float products[TL_POINT_SCRATCH];
    float points[]; /* the tiles' gradients and then their inputs. The direct method's follows. */
} workspace;

static size_t block_channels(size_t channels) {
    return tl_min_size(tl_round_up(tl_balanced_block(channels, CHANNELS), TL_POINT_ROW_UNIT),
                       channels);
}

static size_t tiles_along(const tl_weight_problem *problem, size_t axis) {
    return tl_divide_up((size_t)problem->gradient.shape[axis], SIDE);
}

static size_t tile_count(const tl_weight_problem *problem) {
    return (size_t)problem->gradient.shape[TL_N] * tiles_along(problem, TL_H) *
           tiles_along(problem, TL_W);
}

static tl_point_rows rows_for(const float *data, size_t channels) {
    const size_t row = tl_round_up(channels, TL_POINT_ROW_UNIT);
    return (tl_point_rows){data, channels, POINTS * row + GAP, row};
}

static size_t rows_floats(const tl_weight_problem *problem, size_t channels) {
    return tl_min_size(tile_count(problem), TILES) *
           rows_for(NULL, block_channels(channels)).tile_stride;
}

static size_t workspace_bytes(const tl_weight_problem *problem) {
    return sizeof(workspace) +
           (rows_floats(problem, problem->outputs) + rows_floats(problem, problem->inputs)) *
               sizeof(float);
}

static tl_weight_cuts cut(const tl_weight_problem *problem) {
    return (tl_weight_cuts){.outputs = block_channels(problem->outputs),
                            .taps = problem->taps,
                            .inputs = block_channels(problem->inputs),
                            .units = tile_count(problem),
                            .part_units = TILES,
                            .term_cycles = 0.025,
                            .scratch_bytes =
                                workspace_bytes(problem) + tl_direct_scratch_bytes(problem)};
}

/* Lists the pixels of the square whose top left corner is `at`, each with contiguous channels. */
static void point_at_square(const tl_weight_problem *problem, const tl_tensor *image,
                            tl_pixel_position at, size_t side, tl_range channels, workspace *work,
                            const float **pixels) {
    if (image->strides[TL_C] != 1) {
        tl_gather_patch(problem, image, (tl_pixel_run){at, side}, side, channels,
                        (char *)work->staged);
        for (size_t i = 0; i < side * side; i++) {
            pixels[i] = work->staged + i * channels.count;
        }
        return;
    }
    tl_point_at_square(image, at, (int64_t)side, channels.first, work->zeros, pixels);
}

/* Transforms a tile into row `slot` of both operands. Returns false if it has an outlier. */
static bool transform_tile(const tl_weight_problem *problem, const tl_weight_block *block,
                           tl_pixel_position at, const tl_point_rows rows[2], size_t slot,
                           workspace *work) {
    const tl_winograd_transform *transform = &tl_winograd_kernels_for(problem->isa)->side_4;
    const tl_pixel_position corner = {at.image, at.row - problem->window.before[0],
                                      at.column - problem->window.before[1]};
    const float *pixels[POINTS];
    tl_winograd_squares squares[2];
    point_at_square(problem, &problem->gradient, at, SIDE, block->outputs, work, pixels);
    tl_winograd_weight_kernels_for(problem->isa)
        ->gradient(pixels, rows[0].channels, (float *)rows[0].data + slot * rows[0].tile_stride,
                   rows[0].point_stride, &squares[0]);
    point_at_square(problem, &problem->x, corner, SPAN, block->inputs, work, pixels);
    transform->input(pixels, rows[1].channels, work->ones,
                     (float *)rows[1].data + slot * rows[1].tile_stride, rows[1].point_stride,
                     &squares[1]);
    bool even = true;
    for (size_t i = 0; i < 2; i++) {
        even = even && squares[i].whole <= MAX_SQUARES &&
               !tl_has_outlier(transform, &problem->gradient, at, &squares[i]);
    }
    return even;
}

static void add_outliers(const tl_weight_problem *problem, const tl_weight_block *block,
                         workspace *work) {
    if (work->outlier_runs != 0) {
        tl_add_runs(problem, block, work->outliers, work->outlier_runs,
                    (char *)work + workspace_bytes(problem));
    }
    work->outlier_runs = 0;
    work->outlier_pixels = 0;
}

static void set_aside(const tl_weight_problem *problem, const tl_weight_block *block,
                      tl_pixel_position at, workspace *work) {
    const int64_t *shape = problem->gradient.shape;
    if (work->outlier_pixels + SIDE * SIDE > TL_DIRECT_PIXELS) {
        add_outliers(problem, block, work);
    }
    const size_t count = (size_t)tl_min_int(shape[TL_W] - at.column, SIDE);
    for (const int64_t end = tl_min_int(at.row + SIDE, shape[TL_H]); at.row < end; at.row++) {
        work->outliers[work->outlier_runs++] = (tl_pixel_run){at, count};
        work->outlier_pixels += count;
    }
}

static void add(const tl_weight_problem *problem, const tl_weight_block *block, tl_range units,
                void *scratch) {
    workspace *work = scratch;
    const size_t down = tiles_along(problem, TL_H), across = tiles_along(problem, TL_W);
    const tl_point_rows rows[] = {
        rows_for(work->points, block->outputs.count),
        rows_for(work->points + rows_floats(problem, problem->outputs), block->inputs.count)};
    work->outlier_runs = 0;
    work->outlier_pixels = 0;
    for (size_t i = 0; i < CHANNELS; i++) {
        work->zeros[i] = 0;
        work->ones[i] = 1;
    }
    const size_t steps = tl_divide_up(units.count, TILES);
    for (size_t step = 0; step < steps; step++) {
        const tl_range tiles = tl_part_of(units, step, steps);
        size_t slots = 0;
        for (size_t tile = tiles.first; tile < tiles.first + tiles.count; tile++) {
            const tl_pixel_position at = tl_tile_position(tile, SIDE, down, across);
            if (transform_tile(problem, block, at, rows, slots, work)) {
                slots++;
            } else {
                set_aside(problem, block, at, work);
            }
        }
        if (slots != 0) {
            tl_winograd_weight_kernels_for(problem->isa)
                ->add_tiles(slots, &rows[0], &rows[1], work->products, (float *)block->sums);
        }
    }
    add_outliers(problem, block, work);
}

const tl_weight_method tl_winograd_sums = {"Winograd F(4x4, 3x3)", cut, add};
