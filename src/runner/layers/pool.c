/* The pools, MaxUnpool, and LRN, which pools over channels. ONNX's windows have any number of axes,
 * uneven padding and dilated averages, so they use the pooling kernels directly. */
#include "runner/layers/pool.h"

#include "core/parallel.h"
#include "ops/int8/pointwise.h"
#include "runner/layers/compose.h"
#include "runner/layers/sliding.h"
#include "tensor/copy.h"

#include <math.h>

typedef enum { MAXIMUM, SUM, AVERAGE, PADDED_AVERAGE } pooling_kind;

/* With fewer, most of a vector of channels would be empty. */
enum { FEW_CHANNELS = 8 };

/* One pass over the height and the width of NHWC images. */
typedef struct pooling_pass {
    const tl_pooling_kernels *kernels;
    pooling_kind kind;
    tl_slide axes[2];
    tl_tensor x, y;
} pooling_pass;

/* The taps within the padded image. Only in ceil mode are they not all. */
static double padded_taps(const tl_slide *axis, int64_t output, int64_t length) {
    const int64_t extent = axis->before + length + axis->after - output * axis->stride;
    return (double)tl_min_int((extent + axis->dilation - 1) / axis->dilation, axis->size);
}

/* The taps within the image itself. `*first` is the position of the first, or 0 if there are none.
 */
static int64_t taps_inside(const tl_slide *axis, int64_t output, int64_t length, int64_t *first) {
    int64_t start = output * axis->stride - axis->before;
    const int64_t end = tl_min_int(start + tl_slide_reach(axis), length);
    start = start >= 0 ? start : (start % axis->dilation + axis->dilation) % axis->dilation;
    *first = start < end ? start : 0;
    return start < end ? (end - start - 1) / axis->dilation + 1 : 0;
}

static void pool_span(const void *argument, const tl_span *given, const tl_span_place *place) {
    const pooling_pass *pass = argument;
    tl_span lanes = *given, *span = &lanes;
    /* Adjacent windows of one channel fill the lanes as channels would. */
    if (span->channels == 1 && span->x_pixel == 1) {
        span->channels = span->pixels;
        span->pixels = 1;
    }
    if (pass->kind == MAXIMUM) {
        pass->kernels->maximum(span);
    } else if (pass->kind == PADDED_AVERAGE) {
        pass->kernels->average(span,
                               padded_taps(&pass->axes[0], place->row, pass->x.shape[TL_H]) *
                                   padded_taps(&pass->axes[1], place->column, pass->x.shape[TL_W]));
    } else {
        const size_t taps = pass->kind == SUM ? 1 : span->rows * span->columns;
        pass->kernels->average(span, (double)tl_max_size(taps, 1));
    }
}

static tl_status run_pass(tl_context *ctx, const pooling_pass *pass) {
    const tl_slide *rows = &pass->axes[0], *columns = &pass->axes[1];
    const tl_window window = {{rows->size, columns->size},
                              {rows->stride, columns->stride},
                              {rows->dilation, columns->dilation},
                              {rows->before, columns->before}};
    tl_for_each_span(ctx, &pass->x, &pass->y, &window,
                     &(tl_span_walk){pool_span, pass, .terms = 1});
    return TL_OK;
}

/* Channels-last `x` as images whose width is `axis`, and whose height is the axis before it if
 * `has_rows`. Earlier axes join the batch, and later ones the channels. */
static tl_tensor as_images(const tl_tensor *x, size_t axis, bool has_rows) {
    const int64_t channels = x->strides[axis], height = has_rows ? x->shape[axis - 1] : 1;
    const int64_t batch = tl_count(x) / (channels * height * x->shape[axis]);
    tl_tensor images =
        tl_over(x->data, x->dtype, TL_SHAPE(batch, channels, height, x->shape[axis]));
    tl_set_layout(&images, TL_LAYOUT_CHANNELS_LAST);
    return images;
}

/* Maxima of row-major images with a pixel in each lane, a band of output rows at a time: first down
 * the columns into padded lines, and then along those at every position. */
typedef struct planar_pass {
    tl_isa isa;
    tl_slide rows, columns;
    tl_tensor x, y;
    int64_t pitch, band; /* the elements of a padded line, and the lines of a band */
    tl_thread_scratch scratch;
} planar_pass;

static void pool_bands(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const planar_pass *job = argument;
    const tl_tensor *x = &job->x, *y = &job->y;
    const tl_pooling_kernels *kernels = tl_pooling_kernels_for(job->isa, x->dtype);
    const int64_t size = (int64_t)tl_element_size(x->dtype), pitch = job->pitch;
    const int64_t height = x->shape[TL_H], width = x->shape[TL_W], outputs = y->shape[TL_W];
    const int64_t stride = job->columns.stride;
    char *lines = tl_scratch_of(job->scratch, thread), *all = lines + job->band * pitch * size;
    /* The maximum of no taps is minus infinity, which the padding keeps. */
    kernels->maximum(&(tl_span){1, (size_t)(job->band * pitch), .x = lines, .y = lines});
    for (int64_t line = (int64_t)begin, count; line < (int64_t)end; line += count) {
        count = tl_min_int(job->band, (int64_t)end - line);
        for (int64_t i = 0, top; i < count; i++) {
            const int64_t plane = (line + i) / y->shape[TL_H], row = (line + i) % y->shape[TL_H];
            const size_t taps = (size_t)taps_inside(&job->rows, row, height, &top);
            kernels->maximum(&(tl_span){1, (size_t)width, taps, 1,
                                        x->data + (plane * height + top) * width * size,
                                        .x_row = taps > 1 ? job->rows.dilation * width : 0,
                                        .y = lines + (i * pitch + job->columns.before) * size});
        }
        char *result = y->data + line * outputs * size;
        kernels->maximum(&(tl_span){
            (size_t)count, (size_t)((outputs - 1) * stride + 1), 1, (size_t)job->columns.size,
            lines, pitch, 0, job->columns.dilation, stride == 1 ? result : all, outputs * stride});
        if (stride != 1) {
            tl_copy_run(job->isa, (size_t)(count * outputs), all, x->dtype, stride * size, result,
                        x->dtype, size);
        }
    }
}

static tl_status run_planar_pass(tl_context *ctx, planar_pass *job) {
    const int64_t band_elements = 2048, outputs = job->y.shape[TL_W];
    const tl_slide *columns = &job->columns;
    job->pitch = tl_max_int(columns->before + job->x.shape[TL_W],
                            outputs * columns->stride - 1 + tl_slide_reach(columns));
    job->band = tl_max_int(band_elements / job->pitch, 1);
    const size_t bytes = 2 * (size_t)(job->band * job->pitch) * tl_element_size(job->x.dtype);
    TL_TRY(tl_scratch_per_thread(ctx, bytes, &job->scratch));
    tl_parallel(ctx, (size_t)(tl_count(&job->y) / outputs),
                (double)job->pitch * (double)(job->rows.size + columns->size + 4) / 8, pool_bands,
                job);
    return TL_OK;
}

/* Whether that is cheaper than transposing `x`. */
static bool suits_planes(const tl_sliding *window, const tl_tensor *x) {
    const tl_slide *columns = &window->axes[window->rank - 1];
    const int64_t width = x->shape[x->rank - 1];
    const int64_t least_width = x->shape[1] < FEW_CHANNELS ? 8 : 32;
    return window->rank <= 2 && columns->stride <= 2 && width >= least_width &&
           columns->before + columns->after <= width && tl_has_layout(x, TL_LAYOUT_ROW_MAJOR);
}

static tl_status pool_planes(tl_context *ctx, tl_step *step, const tl_sliding *window,
                             tl_tensor *x) {
    const tl_slide single = {.size = 1, .stride = 1, .dilation = 1};
    planar_pass job = {ctx->isa, window->rank == 2 ? window->axes[0] : single,
                       window->axes[window->rank - 1], .x = tl_as_image(x, window->rank)};
    int64_t shape[TL_MAX_RANK];
    tl_sliding_shape(window, x->shape[0], x->shape[1], shape);
    TL_TRY(tl_temp_view(ctx, step, x->dtype, shape, x->rank, TL_LAYOUT_ROW_MAJOR, x));
    job.y = tl_as_image(x, window->rank);
    return TL_CALL(ctx, "pool", run_planar_pass(ctx, &job));
}

/* Replaces f32 or f64 `*x` by its pooling in a fitted window, two axes at a time. */
static tl_status pool(tl_context *ctx, tl_step *step, pooling_kind kind, const tl_sliding *window,
                      tl_tensor *x) {
    if (kind == MAXIMUM && suits_planes(window, x)) {
        return pool_planes(ctx, step, window, x);
    }
    /* A few planes are pooled as so many images, with no transposition. */
    const int64_t batch = x->shape[0], channels = x->shape[1];
    const bool is_planar = channels > 0 && channels < FEW_CHANNELS &&
                           window->axes[window->rank - 1].stride == 1 &&
                           tl_has_layout(x, TL_LAYOUT_ROW_MAJOR);
    if (is_planar) {
        x->shape[0] *= channels;
        x->shape[1] = 1;
        tl_set_layout(x, TL_LAYOUT_ROW_MAJOR);
    }
    const tl_tensor *dense = x;
    TL_TRY(tl_temp_as(ctx, step, &dense, x->dtype, TL_LAYOUT_CHANNELS_LAST));
    *x = *dense;
    tl_set_layout(x, TL_LAYOUT_CHANNELS_LAST);
    for (size_t left = window->rank; left > 0; left -= tl_min_size(left, 2)) {
        const size_t axis = left + 1;
        const bool has_rows = left > 1;
        pooling_pass pass = {
            tl_pooling_kernels_for(ctx->isa, x->dtype), kind,
            .axes = {{.size = 1, .stride = 1, .dilation = 1}, window->axes[left - 1]}};
        tl_tensor y = *x;
        y.shape[axis] = pass.axes[1].output;
        if (has_rows) {
            pass.axes[0] = window->axes[left - 2];
            y.shape[axis - 1] = pass.axes[0].output;
        }
        TL_TRY(tl_temp_view(ctx, step, y.dtype, y.shape, y.rank, TL_LAYOUT_CHANNELS_LAST, &y));
        pass.x = as_images(x, axis, has_rows);
        pass.y = as_images(&y, axis, has_rows);
        TL_TRY(TL_CALL(ctx, "pool", run_pass(ctx, &pass)));
        *x = y;
    }
    if (is_planar) {
        x->shape[0] = batch;
        x->shape[1] = channels;
        tl_set_layout(x, TL_LAYOUT_ROW_MAJOR);
    }
    return TL_OK;
}

static tl_status check_window(tl_context *ctx, tl_step *step) {
    tl_sliding window;
    return tl_step_sliding(ctx, step, (tl_ints){0}, false, &window);
}

/* Fits the node's window to its input, and gives that as f32 or f64. */
static tl_status read_input(tl_context *ctx, tl_step *step, tl_dtypes allowed, tl_sliding *window,
                            tl_tensor *x) {
    const tl_tensor *given = tl_in(step, 0);
    TL_TRY(tl_check_dtype(ctx, "X", given->dtype, allowed));
    TL_TRY(tl_step_sliding(ctx, step, (tl_ints){0}, false, window));
    TL_TRY(tl_fit_sliding(ctx, window, given->shape, given->rank));
    return tl_in_as(ctx, step, 0, given->dtype == TL_F64 ? TL_F64 : TL_F32, TL_LAYOUT_ANY, x);
}

typedef struct locating_job {
    const tl_sliding *window;
    const tl_tensor *x, *y;
    bool is_column_major;
    int64_t *indices;
} locating_job;

/* The index within its plane of the first element that a window's maximum came from. `x` and `y`
 * are the offsets of the planes, and `output` the window's position. */
static int64_t locate(const locating_job *job, int64_t x, int64_t y, const int64_t *output) {
    const size_t rank = job->window->rank;
    const int64_t *lengths = job->x->shape + 2;
    int64_t starts[TL_MAX_SPATIAL], counts[TL_MAX_SPATIAL], tap[TL_MAX_SPATIAL] = {0};
    for (size_t i = 0; i < rank; i++) {
        counts[i] = taps_inside(&job->window->axes[i], output[i], lengths[i], &starts[i]);
        if (counts[i] == 0) {
            return -1;
        }
        y += output[i] * job->y->strides[2 + i];
    }
    const double largest = tl_real_at(job->y, y);
    do {
        int64_t offset = x, index = 0;
        for (size_t n = 0; n < rank; n++) {
            const size_t i = job->is_column_major ? rank - 1 - n : n;
            const int64_t position = starts[i] + tap[i] * job->window->axes[i].dilation;
            offset += position * job->x->strides[2 + i];
            index = index * lengths[i] + position;
        }
        const double value = tl_real_at(job->x, offset);
        if (value == largest || isnan(value)) {
            return index;
        }
    } while (tl_next_position(tap, counts, rank));
    return -1;
}

static void locate_planes(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const locating_job *job = argument;
    const tl_tensor *x = job->x, *y = job->y;
    const size_t rank = job->window->rank;
    int64_t *index = job->indices + (int64_t)begin * tl_shape_count(y->shape + 2, rank);
    for (int64_t plane = (int64_t)begin; plane < (int64_t)end; plane++) {
        const int64_t image = plane / x->shape[1], channel = plane % x->shape[1];
        int64_t output[TL_MAX_SPATIAL] = {0};
        do {
            const int64_t found = locate(job, image * x->strides[0] + channel * x->strides[1],
                                         image * y->strides[0] + channel * y->strides[1], output);
            *index++ = found < 0 ? -1 : plane * tl_shape_count(x->shape + 2, rank) + found;
        } while (tl_next_position(output, y->shape + 2, rank));
    }
}

static tl_status locate_maxima(tl_context *ctx, const locating_job *job) {
    const double element_cycles = 20;
    tl_parallel(ctx, (size_t)(job->x->shape[0] * job->x->shape[1]),
                element_cycles * (double)tl_shape_count(job->x->shape + 2, job->window->rank),
                locate_planes, job);
    return TL_OK;
}

/* Bytes stay bytes, for a window of one or two axes. */
static tl_status max_pool_bytes(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_sliding sliding;
    int64_t sizes[2];
    TL_TRY(tl_step_sliding(ctx, step, (tl_ints){0}, false, &sliding));
    TL_TRY(tl_fit_sliding(ctx, &sliding, x->shape, x->rank));
    const tl_window window = tl_last_axes(&sliding, sizes);
    const tl_tensor images = tl_as_image(x, sliding.rank);
    tl_tensor **y = tl_temp(step);
    TL_TRY(TL_CALL(ctx, "max_pool", tl_int8_max_pool(ctx, &images, &window, sizes, y)));
    const tl_tensor view = sliding.rank == 1 ? tl_selected(*y, TL_H, 0) : **y;
    return tl_out_view(ctx, step, 0, &view);
}

static tl_status max_pool(tl_context *ctx, tl_step *step) {
    const tl_tensor *given = tl_in(step, 0);
    if ((given->dtype == TL_I8 || given->dtype == TL_U8) && given->rank <= 4 &&
        !tl_wants_out(step, 1)) {
        return max_pool_bytes(ctx, step);
    }
    tl_sliding window;
    tl_tensor x, *indices;
    TL_TRY(read_input(ctx, step, TL_FLOATS | TL_ONLY(TL_I8) | TL_ONLY(TL_U8), &window, &x));
    tl_tensor y = x;
    TL_TRY(pool(ctx, step, MAXIMUM, &window, &y));
    if (tl_wants_out(step, 1)) {
        TL_TRY(tl_out_new(ctx, step, 1, TL_I64, y.shape, y.rank, &indices));
        const locating_job job = {&window, &x, &y, tl_attr_int(step, "storage_order", 0) != 0,
                                  (int64_t *)indices->data};
        TL_TRY(TL_CALL(ctx, "max_pool", locate_maxima(ctx, &job)));
    }
    return tl_out_as(ctx, step, 0, &y, tl_in(step, 0)->dtype);
}

tl_status tl_pool_averages(tl_context *ctx, tl_step *step, tl_tensor *x) {
    tl_sliding window;
    TL_TRY(tl_step_sliding(ctx, step, (tl_ints){0}, false, &window));
    TL_TRY(tl_fit_sliding(ctx, &window, x->shape, x->rank));
    return pool(ctx, step, tl_attr_int(step, "count_include_pad", 0) ? PADDED_AVERAGE : AVERAGE,
                &window, x);
}

static tl_status average_pool(tl_context *ctx, tl_step *step) {
    const tl_dtype dtype = tl_in(step, 0)->dtype;
    tl_tensor x;
    TL_TRY(tl_check_dtype(ctx, "X", dtype, TL_FLOATS));
    TL_TRY(tl_in_as(ctx, step, 0, tl_compute_dtype(dtype), TL_LAYOUT_ANY, &x));
    TL_TRY(tl_pool_averages(ctx, step, &x));
    return tl_out_as(ctx, step, 0, &x, tl_in(step, 0)->dtype);
}

/* Sets the output to the p-norm of `x` in each window, or in each channel if there is none. */
static tl_status pool_norms(tl_context *ctx, tl_step *step, const tl_sliding *window, tl_tensor x) {
    const int64_t p = tl_attr_int(step, "p", 2);
    TL_REQUIRE(ctx, p > 0, TL_ERR_ARGUMENT, "p must be 1 or more");
    TL_LET(step, x, tl_unary, TL_UNARY_ABS, &x);
    TL_TRY(tl_update(ctx, TL_BINARY_POWER, &x, TL_REAL(x, (double)p)));
    if (window != NULL) {
        TL_TRY(pool(ctx, step, SUM, window, &x));
    } else {
        TL_LET(step, x, tl_reduce_over, TL_REDUCE_SUM, &x, tl_axis_range(2, x.rank));
    }
    TL_TRY(tl_update(ctx, TL_BINARY_POWER, &x, TL_REAL(x, 1 / (double)p)));
    return tl_out_as(ctx, step, 0, &x, tl_in(step, 0)->dtype);
}

static tl_status lp_pool(tl_context *ctx, tl_step *step) {
    tl_sliding window;
    tl_tensor x;
    TL_TRY(read_input(ctx, step, TL_FLOATS, &window, &x));
    return pool_norms(ctx, step, &window, x);
}

static tl_status global_lp_pool(tl_context *ctx, tl_step *step) {
    tl_tensor x;
    TL_TRY(tl_check_floats(ctx, "X", tl_in(step, 0), 2, TL_MAX_RANK));
    TL_TRY(tl_in_as(ctx, step, 0, tl_compute_dtype(tl_in(step, 0)->dtype), TL_LAYOUT_ANY, &x));
    return pool_norms(ctx, step, NULL, x);
}

static tl_status global_pool(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    TL_TRY(tl_check_floats(ctx, "X", x, 2, TL_MAX_RANK));
    return tl_reduce_over(ctx, (tl_reduce_op)tl_code(step), x, tl_axis_range(2, x->rank),
                          tl_out(step, 0));
}

/* As in ONNX's own test, the indices count within the shape that the attributes give, and
 * output_shape only adds zeros after it. */
static tl_status max_unpool(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_sliding window;
    tl_tensor values, indices, y;
    int64_t shape[TL_MAX_RANK], padding[2 * TL_MAX_RANK] = {0};
    TL_TRY(tl_check_shape(ctx, "I", tl_in(step, 1), x->shape, x->rank));
    TL_TRY(tl_step_sliding(ctx, step, (tl_ints){0}, true, &window));
    TL_TRY(tl_fit_sliding(ctx, &window, x->shape, x->rank));
    tl_sliding_shape(&window, x->shape[0], x->shape[1], shape);
    TL_LET(step, y, tl_tensor_full, x->dtype, shape, x->rank, 0);
    TL_LET(step, values, tl_tensor_reshape, x, TL_SHAPE(tl_count(x)));
    TL_LET(step, indices, tl_tensor_reshape, tl_in(step, 1), TL_SHAPE(tl_count(x)));
    tl_tensor flat = y;
    tl_reshaped(&y, TL_SHAPE(tl_count(&y)), &flat);
    TL_TRY(tl_index_copy(ctx, &flat, 0, &indices, &values, TL_INTO(flat)));
    if (!tl_has_in(step, 2)) {
        return tl_out_view(ctx, step, 0, &y);
    }
    tl_ints wanted;
    TL_TRY(tl_in_ints(ctx, step, 2, &wanted));
    for (size_t axis = 0; axis < y.rank; axis++) {
        TL_REQUIRE(ctx, wanted.count == y.rank && wanted.items[axis] >= shape[axis], TL_ERR_SHAPE,
                   "output_shape must be %s or larger", tl_shape_of(&y).text);
        padding[2 * (y.rank - 1 - axis) + 1] = wanted.items[axis] - shape[axis];
    }
    return tl_pad(ctx, TL_PAD_CONSTANT, &y, padding, 2 * y.rank, 0, tl_out(step, 0));
}

static tl_status lrn(tl_context *ctx, tl_step *step) {
    const int64_t size = tl_attr_int(step, "size", 0);
    tl_tensor x, sums;
    TL_REQUIRE(ctx, size > 0 && size <= TL_MAX_WINDOW, TL_ERR_ARGUMENT, "size must be 1 to %d",
               TL_MAX_WINDOW);
    TL_TRY(tl_check_floats(ctx, "X", tl_in(step, 0), 2, TL_MAX_RANK));
    TL_TRY(tl_in_as(ctx, step, 0, tl_compute_dtype(tl_in(step, 0)->dtype), TL_LAYOUT_ANY, &x));
    if (tl_count(&x) == 0) {
        return tl_out_forward(ctx, step, 0, 0);
    }
    const tl_sliding window = {
        .rank = 1, .axes = {{size, 1, 1, (size - 1) / 2, size / 2, .output = x.shape[1]}}};
    TL_LET(step, sums, tl_binary, TL_BINARY_MULTIPLY, &x, &x);
    TL_LET(step, sums, tl_tensor_reshape, &sums, TL_SHAPE(x.shape[0], x.shape[1], -1));
    sums = tl_transposed(&sums, 1, 2);
    TL_TRY(pool(ctx, step, PADDED_AVERAGE, &window, &sums));
    sums = tl_transposed(&sums, 1, 2);
    tl_reshaped(&sums, x.shape, x.rank, &sums);
    const float alpha = tl_attr_float(step, "alpha", 1e-4F);
    const float beta = tl_attr_float(step, "beta", 0.75F);
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &sums, TL_REAL(x, alpha)));
    TL_TRY(tl_update(ctx, TL_BINARY_ADD, &sums, TL_REAL(x, tl_attr_float(step, "bias", 1))));
    TL_TRY(tl_update(ctx, TL_BINARY_POWER, &sums, TL_REAL(x, -beta)));
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &sums, &x));
    return tl_out_as(ctx, step, 0, &sums, tl_in(step, 0)->dtype);
}

#define POOL_ATTRIBUTES TL_WINDOW_ATTRIBUTES " ceil_mode:i"

const tl_operator tl_pool_operators[] = {
    TL_OPERATOR("MaxPool", max_pool, 1, 1, .outputs = 2,
                .attributes = POOL_ATTRIBUTES " storage_order:i", .check = check_window),
    TL_OPERATOR("AveragePool", average_pool, 1, 1,
                .attributes = POOL_ATTRIBUTES " count_include_pad:i", .check = check_window),
    TL_OPERATOR("LpPool", lp_pool, 1, 1, .attributes = POOL_ATTRIBUTES " p:i",
                .check = check_window),
    TL_OPERATOR("GlobalAveragePool", global_pool, 1, 1, .code = TL_REDUCE_MEAN),
    TL_OPERATOR("GlobalMaxPool", global_pool, 1, 1, .code = TL_REDUCE_MAX),
    TL_OPERATOR("GlobalLpPool", global_lp_pool, 1, 1, .attributes = "p:i"),
    TL_OPERATOR("MaxUnpool", max_unpool, 2, 3, .since = 9,
                .attributes = "kernel_shape:I! pads:I strides:I", .check = check_window),
    TL_OPERATOR("LRN", lrn, 1, 1, .attributes = "alpha:f beta:f bias:f size:i!"),
    {0},
};
