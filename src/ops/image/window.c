/* Sliding-window geometry, shared by convolution and pooling. */
#include "ops/image/window.h"

#include "core/parallel.h"
#include "tensor/view.h"

tl_status tl_read_pair(tl_context *ctx, const char *name, const int64_t *given, size_t rank,
                       int64_t minimum, const int64_t fallback[2], int64_t pair[2]) {
    pair[0] = minimum;
    for (size_t i = 0; i < rank; i++) {
        size_t axis = 2 - rank + i;
        pair[axis] = given[i] == 0 && fallback != NULL ? fallback[axis] : given[i];
        TL_REQUIRE(ctx, pair[axis] >= minimum, TL_ERR_ARGUMENT,
                   "%s must be %" PRId64 " or more along each axis", name, minimum);
        TL_REQUIRE(ctx, pair[axis] <= TL_MAX_WINDOW, TL_ERR_LIMIT, "%s %s is past the limit of %d",
                   name, tl_shape_text(given, rank).text, TL_MAX_WINDOW);
    }
    return TL_OK;
}

tl_status tl_read_option_pair(tl_context *ctx, const char *name, const int64_t given[2],
                              size_t rank, int64_t minimum, const int64_t fallback[2],
                              int64_t pair[2]) {
    TL_REQUIRE(ctx, rank == 2 || given[1] == 0 || given[1] == minimum || given[1] == given[0],
               TL_ERR_ARGUMENT, "%s is %s, but a 1-D window has no second axis", name,
               tl_shape_text(given, 2).text);
    return tl_read_pair(ctx, name, given, rank, minimum, fallback, pair);
}

tl_tensor tl_as_image(const tl_tensor *x, size_t rank) {
    tl_tensor batch = x->rank == rank + 1 ? tl_unsqueezed(x, 0) : *x;
    return rank == 1 ? tl_unsqueezed(&batch, TL_H) : batch;
}

tl_status tl_image_result(tl_context *ctx, const tl_tensor *x, size_t rank, const int64_t sizes[3],
                          tl_result_spec spec, tl_tensor **result, tl_tensor **y) {
    tl_tensor image = tl_as_image(x, rank);
    tl_layout layout = tl_image_layout(&image);
    tl_tensor like = *x;
    like.shape[x->rank - 1] = sizes[2];
    like.shape[x->rank - 2] = sizes[1];
    like.shape[x->rank - 1 - rank] = sizes[0];
    for (size_t axis = 0; axis < x->rank; axis++) {
        bool innermost = layout == TL_LAYOUT_CHANNELS_LAST && axis == x->rank - 1 - rank;
        like.strides[axis] = innermost ? 1 : (int64_t)(x->rank + 1 - axis);
    }
    spec.dtype = x->dtype;
    spec.shape = like.shape;
    spec.rank = like.rank;
    spec.like = &like;
    return tl_result(ctx, result, &spec, y);
}

/* The most output pixels in one work item, which is part of an output row. */
enum { ITEM_PIXELS = 256 };

typedef struct span_job {
    const tl_tensor *x, *y;
    const tl_window *window;
    tl_span_walk how;
    size_t items_per_row;
} span_job;

/* The taps of one window, along one axis, that fall inside the image and not in the padding. */
typedef struct taps {
    size_t first, count;
    int64_t position; /* the first one's coordinate in the image, or 0 if there are none */
} taps;

static taps taps_inside(const tl_window *window, size_t axis, int64_t output, int64_t length) {
    int64_t dilation = window->dilation[axis];
    int64_t start = output * window->stride[axis] - window->before[axis];
    int64_t first = start < 0 ? (dilation - 1 - start) / dilation : 0;
    int64_t end = window->size[axis];
    if (start + tl_window_reach(window, axis) > length) {
        end = (length - start + dilation - 1) / dilation;
    }
    return end > first ? (taps){(size_t)first, (size_t)(end - first), start + first * dilation}
                       : (taps){0};
}

static void visit_spans(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const span_job *job = argument;
    const tl_tensor *x = job->x;
    const tl_tensor *y = job->y;
    const tl_window *window = job->window;
    int64_t size = (int64_t)tl_element_size(x->dtype);
    /* One past the last output whose window ends inside the image, where any does. */
    int64_t inside_end =
        (x->shape[TL_W] + window->before[1] - tl_window_reach(window, 1)) / window->stride[1] + 1;
    inside_end = job->how.crosses_edges ? INT64_MAX : inside_end;
    /* A stride that is never used may overflow, so these products wrap as unsigned. */
    tl_span span = {.channels = (size_t)y->shape[TL_C],
                    .x_pixel = (int64_t)((uint64_t)window->stride[1] * (uint64_t)x->strides[TL_W]),
                    .x_row = (int64_t)((uint64_t)window->dilation[0] * (uint64_t)x->strides[TL_H]),
                    .x_column =
                        (int64_t)((uint64_t)window->dilation[1] * (uint64_t)x->strides[TL_W]),
                    .y_pixel = y->strides[TL_W]};
    for (size_t item = begin; item < end; item++) {
        int64_t line = (int64_t)(item / job->items_per_row);
        int64_t image = line / y->shape[TL_H];
        int64_t row = line % y->shape[TL_H];
        int64_t column = (int64_t)(item % job->items_per_row) * ITEM_PIXELS;
        int64_t stop = tl_min_int(column + ITEM_PIXELS, y->shape[TL_W]);
        taps vertical = taps_inside(window, 0, row, x->shape[TL_H]);
        for (; column < stop; column += (int64_t)span.pixels) {
            taps horizontal = job->how.crosses_edges
                                  ? (taps){.count = (size_t)window->size[1]}
                                  : taps_inside(window, 1, column, x->shape[TL_W]);
            bool whole = horizontal.count != 0 && horizontal.count == (size_t)window->size[1];
            span.pixels = whole ? (size_t)(tl_min_int(inside_end, stop) - column) : 1;
            span.rows = vertical.count;
            span.columns = horizontal.count;
            span.x = x->data + (image * x->strides[TL_N] + vertical.position * x->strides[TL_H] +
                                horizontal.position * x->strides[TL_W]) *
                                   size;
            span.y = y->data + (image * y->strides[TL_N] + row * y->strides[TL_H] +
                                column * y->strides[TL_W]) *
                                   size;
            job->how.visit(job->how.job, &span,
                           &(tl_span_place){(size_t)(line * y->shape[TL_W] + column), row, column,
                                            vertical.first, horizontal.first,
                                            column * window->stride[1] - window->before[1]});
        }
    }
}

static span_job span_job_for(const tl_tensor *x, const tl_tensor *y, const tl_window *window,
                             const tl_span_walk *how, size_t *items) {
    span_job job = {x, y, window, *how, tl_divide_up((size_t)y->shape[TL_W], ITEM_PIXELS)};
    *items = (size_t)(y->shape[TL_N] * y->shape[TL_H]) * job.items_per_row;
    return job;
}

void tl_visit_spans(const tl_tensor *x, const tl_tensor *y, const tl_window *window,
                    const tl_span_walk *how) {
    size_t items;
    span_job job = span_job_for(x, y, window, how, &items);
    visit_spans(&job, 0, items, 0);
}

void tl_for_each_span(tl_context *ctx, const tl_tensor *x, const tl_tensor *y,
                      const tl_window *window, const tl_span_walk *how) {
    if (tl_count(y) == 0) {
        return;
    }
    size_t items;
    span_job job = span_job_for(x, y, window, how, &items);
    double terms = (double)window->size[0] * (double)window->size[1] * (double)how->terms;
    double item_cycles = (double)tl_count(y) / (double)items * (terms + 3) / 8;
    tl_parallel(ctx, items, item_cycles, visit_spans, &job);
}
