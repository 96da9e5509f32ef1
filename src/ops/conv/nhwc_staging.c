/* Copying images through NHWC buffers, a part at a time. */
#include "ops/conv/nhwc_staging.h"

#include "tensor/copy.h"
#include "tensor/view.h"

#include <string.h>

/* A part's buffers hold about PART_ELEMENTS, but at least MIN_PIXELS, to repay reading the weights.
 * Parts start at multiples of Winograd's tile, so that an image's strides do not change the
 * bits. */
enum { PART_ELEMENTS = 96 << 10, MIN_PIXELS = 576, TILE = 4 };

static int64_t within(int64_t position, int64_t length) {
    return position < 0 ? 0 : tl_min_int(position, length);
}

/* A part is at least as long as the window, or most of what it copies would be its halo. */
static int64_t part_side(const tl_window *window, size_t axis, int64_t wanted, int64_t length) {
    int64_t border = tl_window_reach(window, axis) / window->stride[axis];
    return tl_min_int((int64_t)tl_round_up((size_t)(wanted > border ? wanted : border + 1), TILE),
                      length);
}

static void size_parts(const tl_conv_shape *shape, const tl_tensor *y, tl_nhwc_staging *staging) {
    const tl_window *window = &shape->window;
    double elements = (double)shape->outputs +
                      (double)shape->inputs * (double)window->stride[0] * (double)window->stride[1];
    int64_t pixels = (int64_t)tl_max_size((size_t)(PART_ELEMENTS / elements), MIN_PIXELS);
    staging->rows = part_side(window, 0, pixels / y->shape[TL_W], y->shape[TL_H]);
    staging->columns = y->shape[TL_W];
    if (staging->rows * staging->columns > 2 * pixels) {
        staging->columns = part_side(window, 1, pixels / staging->rows, y->shape[TL_W]);
    }
    staging->images = tl_min_int(pixels / (staging->rows * staging->columns) + 1, y->shape[TL_N]);
    if (staging->rows < y->shape[TL_H] || staging->columns < y->shape[TL_W]) {
        staging->images = 1;
    }
}

static tl_status buffer(tl_context *ctx, bool needed, int64_t pixels, size_t pixel_bytes,
                        void **memory) {
    *memory = needed ? tl_scratch(ctx, tl_size_product((size_t)pixels, pixel_bytes)) : NULL;
    return needed ? tl_allocated(*memory) : TL_OK;
}

tl_status tl_nhwc_staging_open(tl_context *ctx, const tl_conv_method *method,
                               const tl_conv_shape *shape, const tl_tensor *x, const tl_tensor *y,
                               const tl_tensor *residual, bool buffers_result,
                               tl_nhwc_staging *staging) {
    const tl_window *window = &shape->window;
    const size_t size = tl_element_size(shape->dtype);
    bool joins = tl_conv_joins_taps(shape);
    int64_t stride;
    bool buffers_x = (x->strides[TL_C] != 1 && x->shape[TL_C] > 1) ||
                     (joins && x->strides[TL_W] != x->shape[TL_C] && x->shape[TL_W] > 1);
    bool takes_y = method->takes_uneven_pixels && residual == NULL && y->strides[TL_C] == 1;
    bool buffers_y = !takes_y && (buffers_result || !tl_pixel_stride(y, &stride));
    bool buffers_residual =
        residual != NULL && (buffers_result || !tl_pixel_stride(residual, &stride));
    *staging = (tl_nhwc_staging){.method = method,
                                 .images = y->shape[TL_N],
                                 .rows = y->shape[TL_H],
                                 .columns = y->shape[TL_W]};
    if (buffers_x || buffers_y || buffers_residual) {
        size_parts(shape, y, staging);
    }
    /* The pixels of a part are evenly spaced in the image only if it has whole rows. */
    bool cuts_rows = staging->columns < y->shape[TL_W] && staging->rows > 1;
    int64_t pixels = staging->images * staging->rows * staging->columns;
    int64_t height = within((staging->rows - 1) * window->stride[0] + tl_window_reach(window, 0),
                            x->shape[TL_H]);
    int64_t width = within((staging->columns - 1) * window->stride[1] + tl_window_reach(window, 1),
                           x->shape[TL_W]);
    TL_TRY(buffer(ctx, buffers_x, staging->images * height * width, shape->inputs * size,
                  &staging->x));
    TL_TRY(buffer(ctx, buffers_y || cuts_rows, pixels, shape->outputs * size, &staging->y));
    TL_TRY(buffer(ctx, buffers_residual || (residual != NULL && cuts_rows), pixels,
                  shape->outputs * size, &staging->residual));

    size_t zero_pixels = joins ? (size_t)window->size[1] : 1;
    size_t zero_bytes = tl_size_product(zero_pixels, shape->inputs * size);
    void *zeros = tl_scratch(ctx, zero_bytes);
    TL_TRY(tl_allocated(zeros));
    staging->zeros = memset(zeros, 0, zero_bytes);
    size_t bytes = method->scratch_bytes != NULL ? method->scratch_bytes(shape) : 0;
    return tl_scratch_per_thread(ctx, bytes, &staging->scratch);
}

static tl_tensor part_of(const tl_tensor *image, const int64_t start[4], const int64_t shape[4]) {
    tl_tensor part = tl_sliced(image, TL_N, start[TL_N], shape[TL_N], 1);
    part = tl_sliced(&part, TL_H, start[TL_H], shape[TL_H], 1);
    return tl_sliced(&part, TL_W, start[TL_W], shape[TL_W], 1);
}

static tl_tensor in_buffer(const tl_tensor *part, void *memory) {
    tl_tensor image = *part;
    if (memory != NULL) {
        image.data = memory;
        tl_set_layout(&image, TL_LAYOUT_CHANNELS_LAST);
    }
    return image;
}

static tl_tensor copied_in(tl_context *ctx, tl_tensor part, void *memory) {
    tl_tensor image = in_buffer(&part, memory);
    if (memory != NULL) {
        tl_copy_elements(ctx, &part, &image);
    }
    return image;
}

static void run_pass(tl_context *ctx, const tl_nhwc_staging *staging, tl_conv_pass *pass,
                     const tl_tensor *residual) {
    if (residual != NULL) {
        pass->epilogue.residual = residual->data;
        tl_pixel_stride(residual, &pass->epilogue.residual_row_stride);
    }
    pass->zeros = staging->zeros;
    pass->scratch = staging->scratch;
    staging->method->run(ctx, pass);
}

static void run_part(tl_context *ctx, const tl_nhwc_staging *staging, const tl_conv_pass *whole,
                     const tl_tensor *residual, const int64_t start[4]) {
    const int64_t *all = whole->y.shape;
    int64_t shape[4] = {tl_min_int(staging->images, all[TL_N] - start[TL_N]), 0,
                        tl_min_int(staging->rows, all[TL_H] - start[TL_H]),
                        tl_min_int(staging->columns, all[TL_W] - start[TL_W])};
    int64_t x_start[4] = {start[TL_N]};
    int64_t x_shape[4] = {shape[TL_N]};
    tl_conv_pass pass = *whole;
    tl_window *window = &pass.shape.window;
    for (size_t i = 0, axis = TL_H; i < 2; i++, axis++) {
        int64_t first = start[axis] * window->stride[i] - window->before[i];
        int64_t end = first + (shape[axis] - 1) * window->stride[i] + tl_window_reach(window, i);
        x_start[axis] = within(first, whole->x.shape[axis]);
        x_shape[axis] = within(end - x_start[axis], whole->x.shape[axis] - x_start[axis]);
        window->before[i] = x_start[axis] - first;
    }
    pass.x = copied_in(ctx, part_of(&whole->x, x_start, x_shape), staging->x);
    tl_tensor added;
    if (residual != NULL) {
        added = copied_in(ctx, part_of(residual, start, shape), staging->residual);
    }
    tl_tensor y = part_of(&whole->y, start, shape);
    pass.y = in_buffer(&y, staging->y);
    run_pass(ctx, staging, &pass, residual != NULL ? &added : NULL);
    if (staging->y != NULL) {
        tl_copy_elements(ctx, &pass.y, &y);
    }
}

void tl_nhwc_staging_run(tl_context *ctx, const tl_nhwc_staging *staging, tl_conv_pass *whole,
                         const tl_tensor *residual) {
    const int64_t *all = whole->y.shape;
    if (staging->x == NULL && staging->y == NULL && staging->residual == NULL) {
        run_pass(ctx, staging, whole, residual);
        return;
    }
    for (int64_t image = 0; image < all[TL_N]; image += staging->images) {
        for (int64_t row = 0; row < all[TL_H]; row += staging->rows) {
            for (int64_t column = 0; column < all[TL_W]; column += staging->columns) {
                run_part(ctx, staging, whole, residual, (int64_t[]){image, 0, row, column});
            }
        }
    }
}
