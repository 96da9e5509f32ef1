/* 3x3 convolution by Winograd's F(2x2, 3x3) or F(4x4, 3x3): transform a block of input tiles, run
 * one GEMM at each point of the transform, and transform back.
 *
 * The transforms mix the pixels of a tile, so each output has the rounding error of the largest,
 * and an infinity becomes NaN. A tile that holds such an outlier is done by indirect GEMM. */
#include "ops/conv/winograd_pack.h"

#include "kernels/conv/filters.h"
#include "ops/conv/winograd_tiles.h"

/* In elements. The gap keeps the points of a tile out of each other's cache sets. */
enum { CHUNK = TL_WINOGRAD_CHUNK, GAP = TL_ALIGNMENT / sizeof(float) };

enum { MAX_TILES = 9 * TL_MR };

/* Where the weights are transformed late: the tiles of a block, and the inputs done at once. */
enum { LATE_TILES = 11 * TL_MR, LATE_INPUTS = 128 };

_Static_assert(2 * 4 * MAX_TILES <= TL_MAX_PREFETCH_SPANS, "a tile lists two squares of four rows");
_Static_assert((int)MAX_TILES <= LATE_TILES, "no block has more");

enum {
    CACHED_BYTES = 2 << 20
}; /* smaller images stay mostly in the cache, and are not prefetched */

/* The tiles in a block: enough to repay reading the weights, and otherwise few enough that their
 * transforms stay in L2. */
static size_t max_tiles(const tl_conv_shape *shape) {
    if (tl_winograd_transforms_late(shape)) {
        return LATE_TILES;
    }
    if (tl_winograd_transform_of(shape)->side == 2) {
        return MAX_TILES;
    }
    enum { FEW_INPUTS = 192, MANY_INPUTS = 288 };
    return TL_MR * (shape->inputs <= FEW_INPUTS ? 4 : shape->inputs <= MANY_INPUTS ? 2 : 1);
}

static size_t input_row(const tl_conv_shape *shape) {
    return tl_round_up(shape->inputs, GAP);
}

/* In elements, from one point's weights to the next, where they are transformed late. */
static size_t late_stride(const tl_conv_shape *shape) {
    return LATE_INPUTS * tl_winograd_gemm(shape)->nr + GAP;
}

/* A thread's scratch. That of indirect GEMM follows it. */
typedef struct workspace {
    size_t block; /* the one whose transformed inputs are in `points` */
    bool has_outlier[LATE_TILES];
    tl_prefetch_list prefetches;
    /* After them are one chunk's GEMM results, and any weights that are transformed late. */
    _Alignas(TL_ALIGNMENT) float points[];
} workspace;

static size_t workspace_bytes(const tl_conv_shape *shape) {
    size_t floats = max_tiles(shape) * (input_row(shape) + CHUNK) + 2 * GAP;
    floats += tl_winograd_transforms_late(shape) ? late_stride(shape) : 0;
    return sizeof(workspace) + tl_winograd_points(shape) * floats * sizeof(float);
}

static size_t scratch_bytes(const tl_conv_shape *shape) {
    return workspace_bytes(shape) + tl_conv_igemm.scratch_bytes(shape);
}

typedef struct winograd_job {
    const tl_conv_pass *pass;
    const tl_winograd_transform *transform;
    const float *importance;
    const char *matrices;
    size_t down, across, tiles; /* the tiles of an image along each axis, and of the batch */
    size_t blocks, chunks;
    int64_t y_pixel;
    bool prefetches;
} winograd_job;

static tl_pixel_position position_of(const winograd_job *job, size_t tile) {
    return tl_tile_position(tile, job->transform->side, job->down, job->across);
}

/* Returns whether the tile has an outlier. */
static bool transform_input(const winograd_job *job, size_t tile, float *points,
                            size_t point_stride) {
    const int64_t *before = job->pass->shape.window.before;
    tl_pixel_position at = position_of(job, tile);
    const float *pixels[TL_WINOGRAD_MAX_POINTS];
    tl_point_at_square(&job->pass->x,
                       (tl_pixel_position){at.image, at.row - before[0], at.column - before[1]},
                       (int64_t)job->transform->side + 2, 0, job->pass->zeros, pixels);
    tl_winograd_squares squares;
    job->transform->input(pixels, job->pass->shape.inputs, job->importance, points, point_stride,
                          &squares);
    return tl_has_outlier(job->transform, &job->pass->y, at, &squares);
}

static void transform_output(const winograd_job *job, size_t tile, size_t channel, size_t channels,
                             const float *points, size_t point_stride) {
    const tl_tensor *y = &job->pass->y;
    tl_pixel_position at = position_of(job, tile);
    int64_t pixel = (at.image * y->shape[TL_H] + at.row) * y->shape[TL_W] + at.column;
    tl_winograd_tile outputs = {
        (float *)y->data + pixel * job->y_pixel + channel, job->y_pixel, (size_t)y->shape[TL_W],
        tl_min_size(job->transform->side, (size_t)(y->shape[TL_H] - at.row)),
        tl_min_size(job->transform->side, (size_t)(y->shape[TL_W] - at.column))};
    tl_epilogue epilogue =
        tl_epilogue_at(job->pass->epilogue, (size_t)pixel, channel, sizeof(float));
    job->transform->output(points, point_stride, channels, &outputs, &epilogue);
}

/* Computes some channels of `tiles` tiles that are side by side. */
static void convolve_by_igemm(const winograd_job *job, workspace *work, size_t tile, size_t tiles,
                              size_t channel, size_t channels) {
    const int64_t *shape = job->pass->y.shape;
    tl_pixel_position at = position_of(job, tile);
    size_t pixels = tl_min_size(tiles * job->transform->side, (size_t)(shape[TL_W] - at.column));
    int64_t end = tl_min_int(at.row + (int64_t)job->transform->side, shape[TL_H]);
    for (int64_t row = at.row; row < end; row++) {
        size_t pixel = (size_t)((at.image * shape[TL_H] + row) * shape[TL_W] + at.column);
        tl_igemm_block(job->pass, (tl_block){pixel, pixels, channel, channels},
                       (char *)work + workspace_bytes(&job->pass->shape));
    }
}

/* The transforms do too little arithmetic to hide the cache misses of a large image. So between its
 * GEMMs, a chunk prefetches each tile's outputs, and its share of the next block's new inputs. */
static void list_prefetches(tl_prefetch_list *list, const winograd_job *job, size_t tile,
                            size_t next_tile, size_t chunk) {
    const tl_conv_shape *shape = &job->pass->shape;
    int64_t side = (int64_t)job->transform->side;
    tl_prefetch_list_add(list, &job->pass->y, position_of(job, tile), side, chunk * CHUNK,
                         tl_min_size(CHUNK, shape->outputs - chunk * CHUNK));
    size_t share = tl_round_up(tl_divide_up(shape->inputs, job->chunks), GAP);
    if (next_tile < job->tiles && chunk * share < shape->inputs) {
        tl_pixel_position at = position_of(job, next_tile);
        at.row += 2 - shape->window.before[0];
        at.column += 2 - shape->window.before[1];
        tl_prefetch_list_add(list, &job->pass->x, at, side, chunk * share,
                             tl_min_size(share, shape->inputs - chunk * share));
    }
}

/* Runs one chunk's GEMM at every point. `first` has A and C for the first point. A core stalls when
 * it has too many cache misses outstanding, so the prefetches are spread out: there is a GEMM call
 * for each panel, and a share of them after each. */
static void multiply_points(const winograd_job *job, const tl_prefetch_list *list, size_t chunk,
                            tl_gemm_args first, size_t input_stride, size_t product_stride) {
    const tl_conv_shape *shape = &job->pass->shape;
    const tl_gemm_config *gemm = tl_winograd_gemm(shape);
    const tl_winograd_chunk b = tl_winograd_chunk_at(shape, chunk);
    const size_t points = tl_winograd_points(shape);
    const size_t columns = tl_round_up(b.shape.n, tl_winograd_kernels_for(shape->isa)->lanes);
    const size_t width = job->prefetches && columns % gemm->nr == 0 ? gemm->nr : columns;
    const size_t share = list->count * TL_PREFETCH_SHARE_UNIT / (points * (columns / width));
    tl_gemm_args args = first;
    args.n = width;
    args.kc = TL_KC; /* the output transform magnifies the rounding error of longer blocks */
    for (size_t point = 0, part = 0; point < points; point++) {
        const char *matrix = job->matrices + b.offset + point * b.point_stride;
        args.a = (const float *)first.a + point * input_stride;
        for (size_t column = 0; column < columns; column += width, part++) {
            args.b = matrix + gemm->b_offset(gemm, b.shape, column);
            args.c = (float *)first.c + point * product_stride + column;
            gemm->multiply(&args);
            tl_prefetch_part(list, part, share);
        }
    }
}

/* The same where the weights are transformed late, into the room after the products. */
static void transform_and_multiply(const winograd_job *job, size_t chunk, tl_gemm_args first,
                                   size_t input_stride, size_t product_stride) {
    const tl_conv_shape *shape = &job->pass->shape;
    const tl_gemm_config *gemm = tl_winograd_gemm(shape);
    const tl_gemm_shape taps = {shape->outputs, shape->inputs, TL_WINOGRAD_TAPS};
    const size_t points = tl_winograd_points(shape), stride = late_stride(shape);
    const size_t columns = tl_round_up(tl_winograd_chunk_at(shape, chunk).shape.n,
                                       tl_winograd_kernels_for(shape->isa)->lanes);
    const size_t step = tl_balanced_block(shape->inputs, LATE_INPUTS);
    float *weights = (float *)first.c + points * product_stride;
    tl_gemm_args args = first;
    for (size_t column = 0; column < columns; column += gemm->nr) {
        const char *panel =
            (const char *)job->pass->weights + gemm->b_offset(gemm, taps, chunk * CHUNK + column);
        args.n = tl_min_size(gemm->nr, columns - column);
        for (size_t input = 0; input < shape->inputs; input += step) {
            args.k = tl_min_size(step, shape->inputs - input);
            args.accumulates = input != 0;
            tl_filter_kernels_for(shape->isa, TL_F32)
                ->to_points((tl_tap_panel){panel, shape->inputs}, input, args.k, weights, stride);
            for (size_t point = 0; point < points; point++) {
                args.a = (const float *)first.a + point * input_stride + input;
                args.b = weights + point * stride;
                args.c = (float *)first.c + point * product_stride + column;
                gemm->multiply(&args);
            }
        }
    }
}

static void convolve_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const winograd_job *job = argument;
    const tl_conv_shape *shape = &job->pass->shape;
    workspace *work = tl_scratch_of(job->pass->scratch, thread);
    size_t points = tl_winograd_points(shape);
    size_t row = input_row(shape);
    float *inputs = work->points;
    for (size_t item = begin; item < end; item++) {
        size_t block = item / job->chunks;
        size_t chunk = item % job->chunks;
        size_t first =
            block * (job->tiles / job->blocks) + tl_min_size(block, job->tiles % job->blocks);
        size_t count = job->tiles / job->blocks + (block < job->tiles % job->blocks);
        size_t input_stride = count * row + GAP;
        size_t product_stride = count * CHUNK + GAP;
        float *products = inputs + points * input_stride;
        for (size_t i = 0; work->block != block && i < count; i++) {
            work->has_outlier[i] = transform_input(job, first + i, inputs + i * row, input_stride);
        }
        work->block = block;

        work->prefetches.count = 0;
        for (size_t i = 0; job->prefetches && i < count; i++) {
            list_prefetches(&work->prefetches, job, first + i, first + count + i, chunk);
        }
        size_t channels = tl_min_size(CHUNK, shape->outputs - chunk * CHUNK);
        const tl_gemm_args args = {.m = count,
                                   .k = shape->inputs,
                                   .a = inputs,
                                   .a_row_stride = (int64_t)row,
                                   .a_column_stride = 1,
                                   .b_is_packed = true,
                                   .c = products,
                                   .c_row_stride = CHUNK};
        if (tl_winograd_transforms_late(shape)) {
            transform_and_multiply(job, chunk, args, input_stride, product_stride);
        } else {
            multiply_points(job, &work->prefetches, chunk, args, input_stride, product_stride);
        }
        for (size_t i = 0, next = 1; i < count; i = next++) {
            if (!work->has_outlier[i]) {
                transform_output(job, first + i, chunk * CHUNK, channels, products + i * CHUNK,
                                 product_stride);
                continue;
            }
            while (next < count && work->has_outlier[next] && (first + next) % job->across != 0 &&
                   (next - i + 1) * job->transform->side <= TL_MC) {
                next++;
            }
            convolve_by_igemm(job, work, first + i, next - i, chunk * CHUNK, channels);
        }
    }
}

static void run(tl_context *ctx, const tl_conv_pass *pass) {
    const tl_conv_shape *shape = &pass->shape;
    winograd_job job = {.pass = pass,
                        .transform = tl_winograd_transform_of(shape),
                        .importance = (const float *)pass->weights +
                                      tl_winograd_importance_offset(shape) / sizeof(float),
                        .matrices =
                            (const char *)pass->weights + tl_winograd_matrices_offset(shape),
                        .chunks = tl_divide_up(shape->outputs, CHUNK)};
    ctx->kernel = job.transform->side == 2 ? "Winograd F(2x2, 3x3)" : "Winograd F(4x4, 3x3)";
    job.down = tl_divide_up((size_t)pass->y.shape[TL_H], job.transform->side);
    job.across = tl_divide_up((size_t)pass->y.shape[TL_W], job.transform->side);
    job.tiles = (size_t)pass->y.shape[TL_N] * job.down * job.across;
    job.blocks = tl_divide_up(job.tiles, max_tiles(shape));
    tl_pixel_stride(&pass->y, &job.y_pixel);
    job.prefetches = !tl_winograd_transforms_late(shape) &&
                     tl_bytes(&pass->x) + tl_bytes(&pass->y) > CACHED_BYTES;
    for (uint32_t thread = 0; thread < ctx->threads; thread++) {
        ((workspace *)tl_scratch_of(pass->scratch, thread))->block = SIZE_MAX;
    }
    double tiles = (double)job.tiles / (double)job.blocks + 2;
    tl_parallel(ctx, job.blocks * job.chunks,
                tiles * (double)(tl_winograd_points(shape) * shape->inputs * CHUNK) / 12,
                convolve_items, &job);
}

const tl_conv_method tl_conv_winograd = {tl_igemm_select,  tl_winograd_weight_bytes,
                                         tl_winograd_pack, tl_igemm_unpack,
                                         scratch_bytes,    .run = run};
