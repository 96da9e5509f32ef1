/* 3x3 convolution by Winograd's method: transform a block of input tiles, do one matrix product at
 * each point, and transform back. The weights are a packed matrix for each chunk of output channels
 * and, within that, each point. */
#include "kernels/winograd.h"
#include "ops/blocks.h"
#include "ops/conv.h"
#include "ops/fetch_list.h"
#include "ops/layer.h"

#include <string.h>

/* In elements: the output channels done at once, and the gap that keeps the points of a tile out of
 * each other's cache sets. */
enum { CHUNK = 32, GAP = TL_ALIGNMENT / sizeof(float) };

enum { MOST_TILES = 9 * TL_TILE_ROWS };
_Static_assert(2 * 4 * MOST_TILES <= TL_MOST_STRETCHES, "a tile lists two squares of four rows");

enum { CACHED_BYTES = 2 << 20 }; /* smaller images are mostly in the second-level cache */

bool tl_winograd_suits(const tl_conv_shape *shape) {
    const tl_window *window = &shape->window;
    bool suits = shape->groups == 1 && shape->inputs >= 16 && shape->outputs >= 8;
    for (size_t axis = 0; axis < 2; axis++) {
        suits = suits && window->size[axis] == 3 && window->stride[axis] == 1 &&
                window->dilation[axis] == 1;
    }
    return suits;
}

/* The larger tile saves more arithmetic, but makes the weights four times as large. Layers with
 * many channels have small images, where reading the weights takes most of the time. */
static const tl_winograd_transform *transform_of(const tl_conv_shape *shape) {
    const tl_winograd_kernels *kernels = tl_winograd_kernels_for(shape->isa);
    return shape->inputs * shape->outputs <= 192 * 192 ? &kernels->side_4 : &kernels->side_2;
}

static size_t point_count(const tl_conv_shape *shape) {
    size_t span = transform_of(shape)->side + 2;
    return span * span;
}

static size_t weight_bytes(const tl_conv_shape *shape) {
    return tl_size_product(tl_packed_bytes(shape->isa, TL_F32, shape->outputs, shape->inputs),
                           point_count(shape));
}

static size_t matrix_offset(const tl_conv_shape *shape, size_t chunk, size_t point) {
    size_t panel = tl_product_kernels_for(shape->isa, TL_F32)->panel;
    size_t width = tl_round_up(tl_min_size(CHUNK, shape->outputs - chunk * CHUNK), panel);
    return (chunk * CHUNK * point_count(shape) + point * width) * shape->inputs;
}

typedef struct packing {
    const tl_conv_shape *shape;
    const float *weight;
    float *packed;
} packing;

static void transform_weights(const tl_winograd_transform *transform, const float taps[9],
                              float *points, size_t point_stride) {
    size_t span = transform->side + 2;
    for (size_t i = 0; i < span; i++) {
        const double *down = transform->weights[i];
        double row[3];
        for (size_t t = 0; t < 3; t++) {
            row[t] = down[0] * taps[t] + down[1] * taps[3 + t] + down[2] * taps[6 + t];
        }
        for (size_t j = 0; j < span; j++) {
            const double *across = transform->weights[j];
            points[(i * span + j) * point_stride] =
                (float)(across[0] * row[0] + across[1] * row[1] + across[2] * row[2]);
        }
    }
}

static void pack_chunks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const packing *job = argument;
    const tl_conv_shape *shape = job->shape;
    size_t panel = tl_product_kernels_for(shape->isa, TL_F32)->panel;
    for (size_t chunk = begin; chunk < end; chunk++) {
        float *first = job->packed + matrix_offset(shape, chunk, 0);
        size_t point_stride = matrix_offset(shape, chunk, 1) - matrix_offset(shape, chunk, 0);
        size_t outputs = tl_min_size(CHUNK, shape->outputs - chunk * CHUNK);
        for (size_t input = 0; input < shape->inputs; input++) {
            float points[TL_WINOGRAD_MOST_POINTS][CHUNK] = {{0}};
            for (size_t j = 0; j < outputs; j++) {
                transform_weights(transform_of(shape),
                                  job->weight + ((chunk * CHUNK + j) * shape->inputs + input) * 9,
                                  &points[0][j], CHUNK);
            }
            for (size_t point = 0; point < point_count(shape); point++) {
                for (size_t j = 0; j < outputs; j += panel) {
                    memcpy(first + point * point_stride + j * shape->inputs + input * panel,
                           &points[point][j], panel * sizeof(float));
                }
            }
        }
    }
}

static tl_status pack(tl_context *ctx, const tl_conv_shape *shape, const tl_tensor *weight,
                      float *packed) {
    TL_TRY(tl_arrange(ctx, &weight, TL_F32, TL_LAYOUT_ROW_MAJOR));
    tl_parallel(ctx, tl_divide_up(shape->outputs, CHUNK), 100.0 * CHUNK * (double)shape->inputs,
                pack_chunks, &(packing){shape, (const float *)weight->data, packed});
    return TL_OK;
}

/* The tiles in a block: enough to be worth reading the weights for, and otherwise few enough that
 * their transforms stay in the second-level cache. */
static size_t most_tiles(const tl_conv_shape *shape) {
    if (transform_of(shape)->side == 2) {
        return MOST_TILES;
    }
    return TL_TILE_ROWS * (shape->inputs <= 192 ? 4 : shape->inputs <= 288 ? 2 : 1);
}

static size_t input_row(const tl_conv_shape *shape) {
    return tl_round_up(shape->inputs, GAP);
}

/* A thread's scratch: which block it has transformed, that block, and the products of one chunk. */
static size_t scratch_bytes(const tl_conv_shape *shape) {
    size_t floats = most_tiles(shape) * (input_row(shape) + CHUNK) + 2 * GAP;
    return TL_ALIGNMENT + point_count(shape) * floats * sizeof(float);
}

typedef struct job {
    const tl_conv_pass *pass;
    const tl_winograd_transform *transform;
    size_t down, across, tiles; /* of an image, and of the batch */
    size_t blocks, chunks;
    int64_t y_pixel;
    bool fetches;
} job;

static tl_pixel_place place_of(const job *j, size_t tile) {
    size_t side = j->transform->side;
    size_t line = tile / j->across;
    return (tl_pixel_place){(int64_t)(line / j->down), (int64_t)(line % j->down * side),
                            (int64_t)(tile % j->across * side)};
}

static void transform_input(const job *j, size_t tile, float *points, size_t point_stride) {
    const tl_tensor *x = &j->pass->x;
    int64_t span = (int64_t)j->transform->side + 2;
    tl_pixel_place at = place_of(j, tile);
    const float *image = (const float *)x->data + at.image * x->strides[TL_N];
    const float *pixels[TL_WINOGRAD_MOST_POINTS];
    for (int64_t i = 0, row = at.row - j->pass->shape.window.before[0]; i < span; i++, row++) {
        for (int64_t t = 0, column = at.column - j->pass->shape.window.before[1]; t < span;
             t++, column++) {
            bool inside = (uint64_t)row < (uint64_t)x->shape[TL_H] &&
                          (uint64_t)column < (uint64_t)x->shape[TL_W];
            pixels[i * span + t] = inside
                                       ? image + row * x->strides[TL_H] + column * x->strides[TL_W]
                                       : j->pass->zeros;
        }
    }
    j->transform->input(pixels, j->pass->shape.inputs, points, point_stride);
}

static void transform_output(const job *j, size_t tile, size_t channel, size_t channels,
                             const float *points, size_t point_stride) {
    const tl_tensor *y = &j->pass->y;
    tl_pixel_place at = place_of(j, tile);
    int64_t pixel = (at.image * y->shape[TL_H] + at.row) * y->shape[TL_W] + at.column;
    tl_winograd_tile outputs = {
        (float *)y->data + pixel * j->y_pixel + channel, j->y_pixel, (size_t)y->shape[TL_W],
        tl_min_size(j->transform->side, (size_t)(y->shape[TL_H] - at.row)),
        tl_min_size(j->transform->side, (size_t)(y->shape[TL_W] - at.column))};
    tl_epilogue epilogue = tl_epilogue_at(j->pass->epilogue, (size_t)pixel, channel, sizeof(float));
    j->transform->output(points, point_stride, channels, &outputs, &epilogue);
}

/* The transforms do too little arithmetic to hide the wait for a large image. So between products,
 * a chunk fetches a tile's outputs, and its share of the inputs that are new in the next block. */
static void list_fetches(tl_fetch_list *list, const job *j, size_t tile, size_t next_tile,
                         size_t chunk) {
    const tl_conv_shape *shape = &j->pass->shape;
    int64_t side = (int64_t)j->transform->side;
    tl_list_square(list, &j->pass->y, place_of(j, tile), side, chunk * CHUNK,
                   tl_min_size(CHUNK, shape->outputs - chunk * CHUNK));
    size_t share = tl_round_up(tl_divide_up(shape->inputs, j->chunks), GAP);
    if (next_tile < j->tiles && chunk * share < shape->inputs) {
        tl_pixel_place at = place_of(j, next_tile);
        at.row += 2 - shape->window.before[0];
        at.column += 2 - shape->window.before[1];
        tl_list_square(list, &j->pass->x, at, side, chunk * share,
                       tl_min_size(share, shape->inputs - chunk * share));
    }
}

/* Does `first` for every point. A core has only so many fetches under way, and waits if it is given
 * more, so they are spread over as many products as there are panels. */
static void multiply_points(const job *j, const tl_fetch_list *list, size_t channels,
                            tl_product first, size_t input_stride, size_t product_stride) {
    const tl_product_kernels *kernels = tl_product_kernels_for(j->pass->shape.isa, TL_F32);
    const size_t points = point_count(&j->pass->shape);
    const size_t columns = tl_round_up(channels, kernels->panel / 2);
    const size_t panels = tl_round_up(channels, kernels->panel);
    const size_t width = j->fetches && columns == panels ? kernels->panel : columns;
    const size_t share = list->count * 256 / (points * (columns / width));
    tl_product product = first;
    product.n = width;
    product.block = TL_SUM_BLOCK; /* the output transform magnifies the error of longer ones */
    for (size_t point = 0, part = 0; point < points; point++) {
        product.a = (const float *)first.a + point * input_stride;
        for (size_t column = 0; column < columns; column += width, part++) {
            product.b = (const float *)first.b + (point * panels + column) * first.k;
            product.c = (float *)first.c + point * product_stride + column;
            kernels->multiply(&product);
            tl_fetch_part(list, part, share);
        }
    }
}

static void convolve_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const job *j = argument;
    const tl_conv_shape *shape = &j->pass->shape;
    size_t *transformed = tl_scratch_of(j->pass->scratch, thread);
    size_t points = point_count(shape);
    size_t row = input_row(shape);
    float *inputs = (float *)transformed + GAP;
    for (size_t item = begin; item < end; item++) {
        size_t block = item / j->chunks;
        size_t chunk = item % j->chunks;
        size_t first = block * (j->tiles / j->blocks) + tl_min_size(block, j->tiles % j->blocks);
        size_t count = j->tiles / j->blocks + (block < j->tiles % j->blocks);
        size_t input_stride = count * row + GAP;
        size_t product_stride = count * CHUNK + GAP;
        float *products = inputs + points * input_stride;
        for (size_t i = 0; *transformed != block && i < count; i++) {
            transform_input(j, first + i, inputs + i * row, input_stride);
        }
        *transformed = block;

        tl_fetch_list list;
        list.count = 0;
        for (size_t i = 0; j->fetches && i < count; i++) {
            list_fetches(&list, j, first + i, first + count + i, chunk);
        }
        size_t channels = tl_min_size(CHUNK, shape->outputs - chunk * CHUNK);
        multiply_points(j, &list, channels,
                        (tl_product){.m = count,
                                     .k = shape->inputs,
                                     .a = inputs,
                                     .a_row = (int64_t)row,
                                     .a_step = 1,
                                     .b = j->pass->weights + matrix_offset(shape, chunk, 0),
                                     .packed = true,
                                     .c = products,
                                     .c_row = CHUNK},
                        input_stride, product_stride);
        for (size_t i = 0; i < count; i++) {
            transform_output(j, first + i, chunk * CHUNK, channels, products + i * CHUNK,
                             product_stride);
        }
    }
}

static void run(tl_context *ctx, const tl_conv_pass *pass) {
    const tl_conv_shape *shape = &pass->shape;
    job j = {.pass = pass,
             .transform = transform_of(shape),
             .chunks = tl_divide_up(shape->outputs, CHUNK)};
    j.down = tl_divide_up((size_t)pass->y.shape[TL_H], j.transform->side);
    j.across = tl_divide_up((size_t)pass->y.shape[TL_W], j.transform->side);
    j.tiles = (size_t)pass->y.shape[TL_N] * j.down * j.across;
    j.blocks = tl_divide_up(j.tiles, most_tiles(shape));
    tl_pixel_stride(&pass->y, &j.y_pixel);
    j.fetches = tl_bytes(&pass->x) + tl_bytes(&pass->y) > CACHED_BYTES;
    for (uint32_t thread = 0; thread < ctx->threads; thread++) {
        *(size_t *)tl_scratch_of(pass->scratch, thread) = SIZE_MAX;
    }
    double tiles = (double)j.tiles / (double)j.blocks + 2;
    tl_parallel(ctx, j.blocks * j.chunks,
                tiles * (double)(point_count(shape) * shape->inputs * CHUNK) / 12, convolve_items,
                &j);
}

const tl_conv_method tl_conv_winograd = {weight_bytes, pack, scratch_bytes, run};
