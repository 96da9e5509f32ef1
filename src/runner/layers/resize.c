/* Resize and Upsample. Each axis maps output positions to input coordinates. Nearest resizing is
 * then a gather, and the other modes are separable filters. */
#include "core/parallel.h"
#include "kernels/select/select.h"
#include "ops/basic/index.h"
#include "ops/image/resample.h"
#include "runner/layers/compose.h"
#include "tensor/copy.h"

#include <math.h>

/* In the order of the attributes' alternatives. */
typedef enum { NEAREST, LINEAR, CUBIC } filter;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } rounding;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect_policy;
typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    CROP
} transformation;

/* Up to this length, f32 places a coordinate to a quarter of a pixel. */
static const int64_t F32_LENGTH = (int64_t)1 << 22, MAX_LENGTH = (int64_t)1 << 52;

typedef struct mapping {
    int64_t from, to;
    double scale;
    double length;     /* `to`, before it was rounded down if it came from a scale */
    double start, end; /* of the crop, from 0 to 1 */
    bool is_wide;      /* its coordinates are computed in f64 */
} mapping;

typedef struct resizing {
    filter mode;
    rounding nearest;
    transformation transform;
    bool is_legacy, antialias, excludes_outside;
    double cubic_a;
    mapping axes[TL_MAX_RANK];
} resizing;

/* Rounding decides which pixel is nearest, so each step rounds to f32, as in ONNX Runtime. */
static double rounded(const mapping *axis, double value) {
    return axis->is_wide ? value : (float)value;
}

static double crop_coordinate(const mapping *axis, double i) {
    const double last = (double)(axis->from - 1);
    if (axis->to == 1) {
        return rounded(axis, rounded(axis, axis->start + axis->end) * last / 2);
    }
    const double along = rounded(axis, i * rounded(axis, axis->end - axis->start));
    return rounded(axis, rounded(axis, axis->start * last) +
                             rounded(axis, rounded(axis, along * last) / (double)(axis->to - 1)));
}

static double coordinate(const resizing *job, const mapping *axis, int64_t output) {
    const double i = (double)output, centre = rounded(axis, (i + 0.5) / axis->scale);
    switch (job->transform) {
    case HALF_PIXEL_SYMMETRIC: {
        const double kept = rounded(axis, (double)axis->to / (axis->scale * (double)axis->from));
        const double offset = rounded(axis, (double)axis->from / 2 * (1 - kept));
        return rounded(axis, rounded(axis, offset + centre) - 0.5);
    }
    case ALIGN_CORNERS:
        return axis->to > 1
                   ? rounded(axis, rounded(axis, i * (double)(axis->from - 1)) / (axis->length - 1))
                   : 0;
    case ASYMMETRIC:
        return rounded(axis, i / axis->scale);
    case TF_HALF_PIXEL:
        return centre;
    case CROP:
        return crop_coordinate(axis, i);
    default:
        return job->transform == PYTORCH_HALF_PIXEL && axis->to == 1 ? 0
                                                                     : rounded(axis, centre - 0.5);
    }
}

static bool is_resized(const mapping *axis) {
    return axis->to != axis->from || axis->scale != 1 || axis->start != 0 || axis->end != 1;
}

/* A whole `position`, clamped to the axis. */
static int64_t pixel_at(const mapping *axis, double position) {
    return position >= (double)axis->from ? axis->from - 1 : position > 0 ? (int64_t)position : 0;
}

static int64_t nearest_pixel(const resizing *job, const mapping *axis, int64_t output) {
    const double x = coordinate(job, axis, output);
    const rounding mode = !job->is_legacy ? job->nearest : axis->scale < 1 ? CEIL : FLOOR;
    return pixel_at(axis, mode == PREFER_FLOOR  ? ceil(x - 0.5)
                          : mode == PREFER_CEIL ? floor(x + 0.5)
                          : mode == FLOOR       ? floor(x)
                                                : ceil(x));
}

/* A pass resizes `axis`, and with `has_rows` the one before it too. */
typedef struct pass {
    const resizing *job;
    size_t axis;
    bool has_rows;
    const tl_tensor *x, *y;
    tl_isa isa;
} pass;

/* Whether nearest resizing writes each element of row-major `x` a fixed number of times. */
static bool repeats_elements(const resizing *job, const tl_tensor *x, size_t axis) {
    const mapping *map = &job->axes[axis];
    bool repeats = job->mode == NEAREST && axis + 1 == x->rank && map->to % map->from == 0 &&
                   tl_has_layout(x, TL_LAYOUT_ROW_MAJOR);
    const int64_t times = map->to / map->from;
    /* The coordinates are monotonic, so the ends of each run decide. */
    for (int64_t i = 0; repeats && i < map->from; i++) {
        repeats = nearest_pixel(job, map, i * times) == i &&
                  nearest_pixel(job, map, (i + 1) * times - 1) == i;
    }
    return repeats;
}

/* A line is a run along the last axis. */
typedef struct repetition {
    const pass *how;
    const size_t *sources; /* for each of the result's rows, the input's */
    size_t from, to;       /* the rows of a plane, which are 1 if the pass has none */
} repetition;

static void repeat_lines(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const repetition *job = argument;
    const tl_tensor *x = job->how->x, *y = job->how->y;
    const tl_element_kernels *kernels = tl_element_kernels_for(job->how->isa, x->dtype);
    const size_t width = (size_t)x->shape[x->rank - 1], bytes = width * tl_element_size(x->dtype);
    const size_t times = (size_t)y->shape[y->rank - 1] / width;
    for (size_t line = begin, plane = begin / job->to, row = begin % job->to; line < end; line++) {
        char *to = y->data + line * times * bytes;
        /* Doubling a line again is faster than copying what was just stored. */
        if (times > 2 && line != begin && row != 0 && job->sources[row] == job->sources[row - 1]) {
            memcpy(to, to - times * bytes, times * bytes);
        } else {
            kernels->repeat(width, x->data + (plane * job->from + job->sources[row]) * bytes, times,
                            to);
        }
        if (++row == job->to) {
            row = 0;
            plane++;
        }
    }
}

static tl_status repeat_elements(tl_context *ctx, const pass *how) {
    const mapping single = {.from = 1, .to = 1, .scale = 1, .length = 1};
    const mapping *rows = how->has_rows ? &how->job->axes[how->axis - 1] : &single;
    const int64_t width = how->y->shape[how->axis];
    size_t *sources = tl_scratch(ctx, (size_t)rows->to * sizeof *sources);
    TL_TRY(tl_allocated(sources));
    for (int64_t row = 0; row < rows->to; row++) {
        sources[row] = (size_t)nearest_pixel(how->job, rows, row);
    }
    tl_parallel(ctx, (size_t)(tl_count(how->y) / width), 10 + (double)width / 4, repeat_lines,
                &(repetition){how, sources, (size_t)rows->from, (size_t)rows->to});
    return TL_OK;
}

static tl_status take_nearest(tl_context *ctx, const pass *how) {
    const size_t axis = how->axis, first = axis - how->has_rows;
    const mapping *rows = &how->job->axes[first], *columns = &how->job->axes[axis];
    int64_t shape[TL_MAX_RANK];
    for (size_t i = 0; i < how->y->rank; i++) {
        shape[i] = i == first || i == axis ? how->y->shape[i] : 1;
    }
    tl_tensor *table;
    TL_TRY(tl_temporary(ctx, TL_I64, shape, how->y->rank, &table));
    int64_t *offsets = (int64_t *)table->data;
    for (int64_t column = 0; column < columns->to; column++) {
        offsets[column] = nearest_pixel(how->job, columns, column) * how->x->strides[axis];
    }
    /* Row 0 holds the columns' offsets, so it is written last. */
    for (int64_t row = how->has_rows ? rows->to : 0; row-- > 0;) {
        const int64_t start = nearest_pixel(how->job, rows, row) * how->x->strides[first];
        for (int64_t column = 0; column < columns->to; column++) {
            offsets[row * columns->to + column] = start + offsets[column];
        }
    }
    return tl_gather_elements(ctx, how->x, tl_axis_range(first, axis + 1), table,
                              (tl_choices){1, UINT64_MAX}, how->y);
}

static double weight_at(const resizing *job, double distance) {
    const double x = fabs(distance), a = job->cubic_a;
    if (job->mode == LINEAR) {
        return x < 1 ? 1 - x : 0;
    }
    return x <= 1  ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? a * (((x - 5) * x + 8) * x - 4)
                   : 0;
}

/* The taps within `radius` of `x`. Those past an edge are dropped, or join the edge's pixel. `sums`
 * has room for the pixels that are left. */
static tl_taps taps_around(const resizing *job, const mapping *axis, double x, double radius,
                           double *sums, tl_dtype dtype, void *weights) {
    const double squeeze = (job->mode == CUBIC ? 2 : 1) / radius;
    /* Only a crop leaves the axis by more than this, and it is filled in afterwards. */
    x = x > -1 ? fmin(x, (double)axis->from) : -1;
    const int64_t low = (int64_t)floor(x - radius) + 1, high = (int64_t)ceil(x + radius) - 1;
    const int64_t first = pixel_at(axis, (double)low);
    const size_t count = (size_t)(pixel_at(axis, (double)high) - first + 1);
    double total = 0;
    memset(sums, 0, count * sizeof *sums);
    for (int64_t i = low; i <= high; i++) {
        const int64_t pixel = tl_clamp_int(i, 0, axis->from - 1);
        if (pixel == i || !job->excludes_outside) {
            const double weight = weight_at(job, ((double)i - x) * squeeze);
            sums[pixel - first] += weight;
            total += weight;
        }
    }
    for (size_t tap = 0; tap < count; tap++) {
        tl_set_weight(dtype, weights, tap, total != 0 ? sums[tap] / total : 0);
    }
    return (tl_taps){(size_t)first, count, weights};
}

static tl_status filter_taps(tl_context *ctx, const resizing *job, const mapping *axis,
                             tl_dtype dtype, tl_taps **out) {
    const double radius =
        (job->mode == CUBIC ? 2 : 1) / (job->antialias ? fmin(axis->scale, 1) : 1);
    const size_t most = (size_t)fmin(2 * radius + 2, (double)axis->from);
    const size_t bytes = most * tl_element_size(dtype);
    double *sums = tl_scratch(ctx, most * sizeof *sums);
    TL_TRY(tl_allocated(sums));
    tl_taps *taps = tl_scratch(ctx, tl_size_product((size_t)axis->to, sizeof *taps + bytes));
    TL_TRY(tl_allocated(taps));
    char *weights = (char *)(taps + axis->to);
    for (int64_t i = 0; i < axis->to; i++, weights += bytes) {
        taps[i] = taps_around(job, axis, coordinate(job, axis, i), radius, sums, dtype, weights);
    }
    *out = taps;
    return TL_OK;
}

/* Dense `x` as NHWC images whose width is the pass's axis. Their height is the axis before it, or
 * else everything that is outside it in memory. */
static tl_tensor as_images(const pass *how, const tl_tensor *x) {
    const int64_t channels = x->strides[how->axis], width = x->shape[how->axis];
    const int64_t lines = tl_count(x) / (channels * width);
    const int64_t height = how->has_rows ? x->shape[how->axis - 1] : lines;
    tl_tensor images =
        tl_over(x->data, x->dtype, TL_SHAPE(lines / height, channels, height, width));
    tl_set_layout(&images, TL_LAYOUT_CHANNELS_LAST);
    return images;
}

static tl_status interpolate(tl_context *ctx, const pass *how) {
    const tl_tensor x = as_images(how, how->x), y = as_images(how, how->y);
    const tl_tensor *one = TL_REAL(x, 1);
    tl_taps *vertical, *horizontal;
    TL_TRY(filter_taps(ctx, how->job, &how->job->axes[how->axis], x.dtype, &horizontal));
    if (how->has_rows) {
        TL_TRY(filter_taps(ctx, how->job, &how->job->axes[how->axis - 1], x.dtype, &vertical));
    } else {
        vertical = tl_scratch(ctx, tl_size_product((size_t)x.shape[2], sizeof *vertical));
        TL_TRY(tl_allocated(vertical));
        for (size_t row = 0; row < (size_t)x.shape[2]; row++) {
            vertical[row] = (tl_taps){row, 1, one->data};
        }
    }
    return tl_resample(ctx, &x, TL_LAYOUT_CHANNELS_LAST, vertical, horizontal, &y);
}

/* Replaces `*x`, which is not empty, by its resized copy. Filters need it dense in `layout`. */
static tl_status resize_axes(tl_context *ctx, tl_step *step, const resizing *job, tl_layout layout,
                             tl_tensor *x) {
    for (size_t axis = x->rank; axis-- > 0;) {
        if (!is_resized(&job->axes[axis])) {
            continue;
        }
        tl_tensor y = *x;
        const bool repeats = layout == TL_LAYOUT_ROW_MAJOR && repeats_elements(job, x, axis);
        const bool has_rows = axis > 2 && is_resized(&job->axes[axis - 1]);
        const pass how = {job, axis, has_rows, x, &y, ctx->isa};
        y.shape[axis] = job->axes[axis].to;
        axis -= has_rows;
        y.shape[axis] = job->axes[axis].to;
        TL_TRY(tl_temp_view(ctx, step, y.dtype, y.shape, y.rank, layout, &y));
        TL_TRY(TL_CALL(ctx, "resize",
                       (repeats                ? repeat_elements
                        : job->mode == NEAREST ? take_nearest
                                               : interpolate)(ctx, &how)));
        *x = y;
    }
    return TL_OK;
}

/* Fills the outputs of a crop that lie outside the input. */
static tl_status extrapolate(tl_context *ctx, const resizing *job, double value,
                             const tl_tensor *y) {
    for (size_t axis = 0; axis < y->rank; axis++) {
        const mapping *map = &job->axes[axis];
        for (int64_t i = 0; i < map->to && is_resized(map); i++) {
            const double x = coordinate(job, map, i);
            if (!(x >= 0 && x <= (double)(map->from - 1))) {
                const tl_tensor outside = tl_sliced(y, axis, i, 1, 1);
                tl_fill_elements(ctx, value, &outside);
            }
        }
    }
    return TL_OK;
}

static tl_status run(tl_context *ctx, tl_step *step, const resizing *job) {
    const tl_tensor *x = tl_in(step, 0);
    const tl_layout layout = tl_image_layout(x);
    tl_tensor y = *x, *empty;
    bool changes = false;
    for (size_t axis = 0; axis < x->rank; axis++) {
        y.shape[axis] = job->axes[axis].to;
        changes |= is_resized(&job->axes[axis]);
    }
    TL_TRY(tl_describe(ctx, y.dtype, y.shape, y.rank, &(tl_tensor){0}));
    if (!changes || tl_count(&y) == 0) {
        return changes ? tl_out_new(ctx, step, 0, y.dtype, y.shape, y.rank, &empty)
                       : tl_out_forward(ctx, step, 0, 0);
    }
    TL_REQUIRE(ctx, tl_count(x) != 0, TL_ERR_SHAPE, "X has shape %s, with nothing to resize",
               tl_shape_of(x).text);
    y = *x;
    if (job->mode != NEAREST) {
        TL_TRY(tl_check_dtype(ctx, "X", x->dtype, TL_NUMBERS));
        const bool is_wide = x->dtype != TL_F32 && !tl_is_narrow(x->dtype);
        TL_TRY(tl_in_as(ctx, step, 0, is_wide ? TL_F64 : TL_F32, layout, &y));
        tl_set_layout(&y, layout);
    }
    TL_TRY(resize_axes(ctx, step, job, layout, &y));
    if (job->transform == CROP) {
        const double value = tl_attr_float(step, "extrapolation_value", 0);
        TL_TRY(TL_CALL(ctx, "resize", extrapolate(ctx, job, value, &y)));
    }
    if (job->mode != NEAREST && !tl_is_float(x->dtype)) {
        TL_TRY(tl_round_into_range(ctx, x->dtype, &y));
    }
    return tl_out_as(ctx, step, 0, &y, x->dtype);
}

/* Reads `count` numbers, unless the input is left out or empty. */
static tl_status read_numbers(tl_context *ctx, const char *name, const tl_tensor *given,
                              size_t count, double *values, bool *is_given) {
    *is_given = given != NULL && tl_count(given) != 0;
    if (!*is_given) {
        return TL_OK;
    }
    tl_tensor list = tl_over(values, TL_F64, TL_SHAPE((int64_t)count));
    TL_TRY(tl_check_shape(ctx, name, given, list.shape, 1));
    return tl_copy(ctx, given, &list);
}

static tl_status set_scale(tl_context *ctx, mapping *axis, double scale) {
    const double length = scale * (double)axis->from;
    TL_REQUIRE(ctx, scale > 0 && length < (double)MAX_LENGTH, TL_ERR_ARGUMENT,
               "a scale must be positive, and give a length below 2^52");
    axis->scale = scale;
    axis->length = length < (double)F32_LENGTH ? (float)length : length;
    axis->to = (int64_t)axis->length;
    return TL_OK;
}

static tl_status set_sizes(tl_context *ctx, aspect_policy policy, mapping *const *axes,
                           const double *sizes, size_t count) {
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (size_t i = 0; i < count; i++) {
        TL_REQUIRE(ctx, sizes[i] >= 0 && sizes[i] < (double)MAX_LENGTH, TL_ERR_ARGUMENT,
                   "a size must be from 0 to 2^52");
        axes[i]->to = (int64_t)sizes[i];
        axes[i]->scale = axes[i]->from != 0 ? sizes[i] / (double)axes[i]->from : 1;
        common = policy == NOT_LARGER ? fmin(common, axes[i]->scale) : fmax(common, axes[i]->scale);
    }
    for (size_t i = 0; i < count; i++) {
        if (policy != STRETCH) {
            axes[i]->scale = common;
            axes[i]->to = (int64_t)fmin(common * (double)axes[i]->from + 0.5, (double)MAX_LENGTH);
        }
        axes[i]->length = (double)axes[i]->to;
    }
    return TL_OK;
}

/* Lists the mappings that the scales, the sizes and the crop are for. */
static tl_status list_axes(tl_context *ctx, tl_step *step, resizing *job, mapping **listed,
                           size_t *count) {
    const tl_tensor *x = tl_in(step, 0);
    const tl_ints given = tl_attr_ints(step, "axes");
    tl_axis_list axes;
    TL_TRY(
        tl_read_axis_list(ctx, given.count != 0 ? given : (tl_ints){0}, x->rank, x->rank, &axes));
    for (size_t axis = 0; axis < x->rank; axis++) {
        const int64_t size = x->shape[axis];
        job->axes[axis] = (mapping){size, size, .scale = 1, .length = (double)size, .end = 1};
    }
    for (size_t i = 0; i < axes.count; i++) {
        listed[i] = &job->axes[axes.items[i]];
    }
    *count = axes.count;
    return TL_OK;
}

static tl_status read_mappings(tl_context *ctx, tl_step *step, resizing *job) {
    const tl_attribute *fixed = tl_attr(step, "scales");
    const tl_tensor *given = tl_in(step, job->is_legacy ? 1 : 2);
    tl_tensor attribute;
    if (fixed != NULL) {
        attribute = tl_over(fixed->floats, TL_F32, TL_SHAPE((int64_t)fixed->count));
        given = &attribute;
    }
    mapping *listed[TL_MAX_RANK];
    double scales[TL_MAX_RANK] = {0}, sizes[TL_MAX_RANK] = {0}, crop[2 * TL_MAX_RANK] = {0};
    bool has_scales, has_sizes, has_crop;
    size_t count;
    TL_TRY(list_axes(ctx, step, job, listed, &count));
    TL_TRY(read_numbers(ctx, "scales", given, count, scales, &has_scales));
    TL_TRY(read_numbers(ctx, "sizes", tl_in(step, 3), count, sizes, &has_sizes));
    TL_TRY(read_numbers(ctx, "roi", job->transform == CROP ? tl_in(step, 1) : NULL, 2 * count, crop,
                        &has_crop));
    TL_REQUIRE(ctx, has_scales != has_sizes, TL_ERR_ARGUMENT,
               "it needs scales or sizes, and not both");
    if (has_sizes) {
        TL_TRY(
            set_sizes(ctx, tl_attr_choice(step, "keep_aspect_ratio_policy"), listed, sizes, count));
    }
    for (size_t i = 0; i < count; i++) {
        mapping *axis = listed[i];
        TL_TRY(has_scales ? set_scale(ctx, axis, scales[i]) : TL_OK);
        axis->is_wide =
            tl_in(step, 0)->dtype == TL_F64 || axis->from > F32_LENGTH || axis->to > F32_LENGTH;
        axis->scale = rounded(axis, axis->scale);
        axis->start = has_crop ? crop[i] : 0;
        axis->end = has_crop ? crop[count + i] : 1;
    }
    return TL_OK;
}

static tl_status resize(tl_context *ctx, tl_step *step) {
    const bool is_legacy = tl_code(step);
    resizing job = {
        .mode = tl_attr_choice(step, "mode"),
        .nearest = tl_attr_choice(step, "nearest_mode"),
        .transform =
            is_legacy ? ASYMMETRIC : tl_attr_choice(step, "coordinate_transformation_mode"),
        .is_legacy = is_legacy,
        .antialias = tl_attr_int(step, "antialias", 0) != 0,
        .excludes_outside = tl_attr_int(step, "exclude_outside", 0) != 0,
        .cubic_a = tl_attr_float(step, "cubic_coeff_a", -0.75F),
    };
    TL_TRY(read_mappings(ctx, step, &job));
    return run(ctx, step, &job);
}

#define LEGACY_MODE "mode:s=nearest|linear"

const tl_operator tl_resize_operators[] = {
    TL_OPERATOR("Resize", resize, 1, 4, .since = 11,
                .attributes = "mode:s=nearest|linear|cubic antialias:i axes:I cubic_coeff_a:f "
                              "exclude_outside:i extrapolation_value:f "
                              "nearest_mode:s=round_prefer_floor|round_prefer_ceil|floor|ceil "
                              "keep_aspect_ratio_policy:s=stretch|not_larger|not_smaller "
                              "coordinate_transformation_mode:s=half_pixel|half_pixel_symmetric|"
                              "pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|"
                              "tf_crop_and_resize"),
    TL_OPERATOR("Resize", resize, 2, 2, .since = 10, .until = 10, .code = true,
                .attributes = LEGACY_MODE),
    TL_OPERATOR("Upsample", resize, 2, 2, .since = 9, .code = true, .attributes = LEGACY_MODE),
    TL_OPERATOR("Upsample", resize, 1, 1, .until = 8, .code = true,
                .attributes = LEGACY_MODE " scales:F!"),
    {0},
};
