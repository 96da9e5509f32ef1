/* RoiAlign, MaxRoiPool and DeformConv, which read an image at places that another input gives. Each
 * output pixel blends channels-last pixels of f32 or f64, and is summed in f64. */
#include "core/parallel.h"
#include "runner/layers/compose.h"
#include "runner/layers/sliding.h"
#include "tensor/copy.h"

#include <math.h>

/* The samples along one side of a bin of RoiAlign. */
enum { MAX_SAMPLES = 4096 };

typedef struct sampling sampling;

/* Sets `sums`, which are zero, to the channels of pixel `index` of the row-major result. */
typedef void pixel_fn(const sampling *job, int64_t index, double *sums);

struct sampling {
    pixel_fn *pixel;
    tl_tensor x, y; /* the channels of `y` are its last axis */
    double pixel_cycles;
    tl_isa isa;
    tl_thread_scratch scratch;
    /* For regions: their corners, row-major in f64, and their images. */
    const double *corners;
    const int64_t *images;
    int64_t samples;
    bool takes_maximum;
    /* For DeformConv. `offsets` and `mask` are `[N, groups * taps * ..., positions]`. */
    const tl_sliding *window;
    tl_tensor offsets, mask;
    int64_t offset_groups;
};

/* The blocks of a fixed length are what lets -O2 vectorise it. */
static void add_pixel(const tl_tensor *x, int64_t offset, double weight, int64_t count,
                      double *restrict sums) {
    enum { BLOCK = 8 };
    int64_t done = 0;
    for (; x->dtype == TL_F32 && done + BLOCK <= count; done += BLOCK) {
        const float *block = (const float *)x->data + offset + done;
        for (int64_t i = 0; i < BLOCK; i++) {
            sums[done + i] += weight * block[i];
        }
    }
    for (; done < count; done++) {
        sums[done] += weight * tl_real_at(x, offset + done);
    }
}

static void raise_to_pixel(const tl_tensor *x, int64_t offset, double weight, bool is_first,
                           double *largest) {
    for (int64_t i = 0; i < x->shape[1]; i++) {
        const double value = weight * tl_real_at(x, offset + i);
        largest[i] = is_first || value > largest[i] ? value : largest[i];
    }
}

static void sample_pixels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const sampling *job = argument;
    const size_t channels = (size_t)job->x.shape[1], size = tl_element_size(job->y.dtype);
    double *sums = tl_scratch_of(job->scratch, thread);
    for (size_t index = begin; index < end; index++) {
        memset(sums, 0, channels * sizeof *sums);
        job->pixel(job, (int64_t)index, sums);
        tl_copy_run(job->isa, channels, sums, TL_F64, sizeof *sums,
                    job->y.data + index * channels * size, job->y.dtype, (int64_t)size);
    }
}

static tl_status sample(tl_context *ctx, sampling *job) {
    const size_t channels = (size_t)job->x.shape[1];
    job->isa = ctx->isa;
    if (tl_count(&job->y) != 0) {
        TL_TRY(tl_scratch_per_thread(ctx, channels * sizeof(double), &job->scratch));
        tl_parallel(ctx, (size_t)tl_count(&job->y) / channels, job->pixel_cycles * (double)channels,
                    sample_pixels, job);
    }
    return TL_OK;
}

static tl_status read_image(tl_context *ctx, tl_step *step, size_t most_rank, sampling *job) {
    const tl_tensor *x = tl_in(step, 0);
    TL_TRY(tl_check_floats(ctx, "X", x, most_rank == 4 ? 4 : 3, most_rank));
    TL_REQUIRE(ctx, tl_shape_count(x->shape + 2, x->rank - 2) != 0, TL_ERR_SHAPE,
               "X has shape %s, with nothing to sample", tl_shape_of(x).text);
    return tl_in_as(ctx, step, 0, tl_compute_dtype(x->dtype), TL_LAYOUT_CHANNELS_LAST, &job->x);
}

/* A bin of a region, along one axis: 0 for its rows and 1 for its columns. */
typedef struct bin {
    double start, size; /* of the whole region */
    int64_t index, count;
} bin;

static bin bin_of(const sampling *job, int64_t pixel, size_t axis) {
    const int64_t *shape = job->y.shape;
    const double *corners = job->corners + pixel / (shape[1] * shape[2]) * 4 + (1 - axis);
    return (bin){corners[0], corners[2] - corners[0],
                 axis == 0 ? pixel / shape[2] % shape[1] : pixel % shape[2], shape[1 + axis]};
}

static int64_t image_offset(const sampling *job, int64_t pixel) {
    return job->images[pixel / (job->y.shape[1] * job->y.shape[2])] * job->x.strides[0];
}

/* The two pixels beside a sample. One that is over a pixel outside the image has no weight. */
typedef struct neighbours {
    int64_t offsets[2];
    double weights[2];
} neighbours;

static neighbours neighbours_of(const tl_tensor *x, size_t axis, bin part, int64_t sample_index,
                                int64_t samples) {
    const int64_t length = x->shape[2 + axis], stride = x->strides[2 + axis];
    const double along = (double)part.index + ((double)sample_index + 0.5) / (double)samples;
    const double position = part.start + along * part.size / (double)part.count;
    if (position < -1 || position > (double)length) {
        return (neighbours){0};
    }
    const double clamped = fmin(fmax(position, 0), (double)(length - 1));
    const int64_t low = (int64_t)clamped, high = tl_min_int(low + 1, length - 1);
    return (neighbours){{low * stride, high * stride},
                        {1 - (clamped - (double)low), clamped - (double)low}};
}

/* The quotient is rounded to f32, or a region of whole bins could get one sample too many. */
static int64_t samples_in(const sampling *job, bin part) {
    const double size = (float)(fmax(part.size, 0) / (double)part.count);
    return job->samples > 0 ? job->samples : (int64_t)ceil(size);
}

/* As the specification has it, the maximum is over the weighted neighbours, not their sums. */
static void align_pixel(const sampling *job, int64_t index, double *sums) {
    const bin rows = bin_of(job, index, 0), columns = bin_of(job, index, 1);
    const int64_t down = samples_in(job, rows), across = samples_in(job, columns);
    const int64_t image = image_offset(job, index);
    for (int64_t i = 0; i < down * across; i++) {
        const neighbours row = neighbours_of(&job->x, 0, rows, i / across, down);
        const neighbours column = neighbours_of(&job->x, 1, columns, i % across, across);
        for (size_t corner = 0; corner < 4; corner++) {
            const int64_t offset = image + row.offsets[corner / 2] + column.offsets[corner % 2];
            const double weight = row.weights[corner / 2] * column.weights[corner % 2];
            if (job->takes_maximum) {
                raise_to_pixel(&job->x, offset, weight, i == 0 && corner == 0, sums);
            } else if (weight != 0) {
                add_pixel(&job->x, offset, weight / (double)(down * across), job->x.shape[1], sums);
            }
        }
    }
}

/* The pixels that a bin of MaxRoiPool touches, from `range[0]` to `range[1] - 1`. Its edges are
 * computed in f32, which decides where they fall. */
static void covered_pixels(bin part, int64_t length, int64_t range[2]) {
    const float size = (float)fmax(part.size + 1, 1) / (float)part.count;
    const double low = (float)part.index * size, high = (float)(part.index + 1) * size;
    const double edges[] = {floor(low), ceil(high)};
    for (size_t i = 0; i < 2; i++) {
        range[i] = (int64_t)fmin(fmax(part.start + edges[i], 0), (double)length);
    }
}

static void pool_pixel(const sampling *job, int64_t index, double *largest) {
    const tl_tensor *x = &job->x;
    int64_t rows[2], columns[2];
    covered_pixels(bin_of(job, index, 0), x->shape[2], rows);
    covered_pixels(bin_of(job, index, 1), x->shape[3], columns);
    for (int64_t row = rows[0]; row < rows[1]; row++) {
        for (int64_t column = columns[0]; column < columns[1]; column++) {
            raise_to_pixel(x,
                           image_offset(job, index) + row * x->strides[2] + column * x->strides[3],
                           1, row == rows[0] && column == columns[0], largest);
        }
    }
}

/* Copies and checks the regions, and allocates a result of this size for each. `*scaled` is their
 * corners in pixels. */
static tl_status read_regions(tl_context *ctx, tl_step *step, const tl_tensor *corners,
                              const tl_tensor *images, const int64_t size[2], sampling *job,
                              double **scaled) {
    const double scale = tl_attr_float(step, "spatial_scale", 1);
    const int64_t count = corners->shape[0];
    tl_tensor places, indices;
    TL_TRY(tl_check_shape(ctx, "batch_indices", images, &count, 1));
    TL_REQUIRE(ctx, size[0] > 0 && size[1] > 0, TL_ERR_ARGUMENT,
               "the output size must be positive");
    TL_TRY(tl_temp_view(ctx, step, TL_F64, corners->shape, 2, TL_LAYOUT_ROW_MAJOR, &places));
    TL_TRY(tl_copy(ctx, corners, &places));
    TL_LET(step, indices, tl_cast, images, TL_I64);
    job->corners = *scaled = (double *)places.data;
    job->images = (const int64_t *)indices.data;
    for (int64_t i = 0; i < 4 * count; i++) {
        const double place = (*scaled)[i] * scale;
        (*scaled)[i] = corners->dtype == TL_F64 ? place : (float)place;
        TL_REQUIRE(ctx, isfinite((*scaled)[i]), TL_ERR_ARGUMENT, "region %" PRId64 " is not finite",
                   i / 4);
        TL_REQUIRE(ctx, job->images[i / 4] >= 0 && job->images[i / 4] < job->x.shape[0],
                   TL_ERR_INDEX, "region %" PRId64 " is in image %" PRId64 " of %" PRId64, i / 4,
                   job->images[i / 4], job->x.shape[0]);
    }
    return tl_temp_view(ctx, step, tl_in(step, 0)->dtype,
                        TL_SHAPE(count, size[0], size[1], job->x.shape[1]), TL_LAYOUT_ROW_MAJOR,
                        &job->y);
}

static tl_status give_regions(tl_context *ctx, tl_step *step, sampling *job) {
    TL_TRY(TL_CALL(ctx, "sample", sample(ctx, job)));
    return tl_tensor_permute(ctx, &job->y, (int32_t[]){0, 3, 1, 2}, 4, tl_out(step, 0));
}

/* Before opset 16 the corners were never shifted by half a pixel. */
static tl_status roi_align(tl_context *ctx, tl_step *step) {
    const tl_tensor *rois = tl_in(step, 1);
    const int64_t size[] = {tl_attr_int(step, "output_height", 1),
                            tl_attr_int(step, "output_width", 1)};
    const char *mode = "coordinate_transformation_mode";
    const bool is_shifted =
        tl_attr(step, mode) != NULL ? tl_attr_choice(step, mode) == 0 : tl_opset(step) >= 16;
    sampling job = {align_pixel, .pixel_cycles = 16,
                    .samples = tl_attr_int(step, "sampling_ratio", 0),
                    .takes_maximum = tl_attr_choice(step, "mode") != 0};
    double *corners;
    TL_TRY(read_image(ctx, step, 4, &job));
    TL_TRY(tl_check_shape(ctx, "rois", rois, TL_SHAPE(rois->rank != 0 ? rois->shape[0] : 0, 4)));
    TL_TRY(read_regions(ctx, step, rois, tl_in(step, 2), size, &job, &corners));
    for (int64_t i = 0; i < 2 * rois->shape[0]; i++) {
        double *start = corners + i / 2 * 4 + i % 2, *end = start + 2;
        *end = is_shifted ? *end - 0.5 : fmax(*end, *start + 1);
        *start -= is_shifted ? 0.5 : 0;
        const double samples =
            job.samples > 0 ? (double)job.samples : (*end - *start) / (double)size[1 - i % 2];
        TL_REQUIRE(ctx, samples <= MAX_SAMPLES, TL_ERR_LIMIT,
                   "a bin of region %" PRId64 " is past the limit of %d samples a side", i / 2,
                   MAX_SAMPLES);
    }
    return give_regions(ctx, step, &job);
}

/* Each region is its image's index and two corners, which are rounded to pixels and included. */
static tl_status max_roi_pool(tl_context *ctx, tl_step *step) {
    const tl_tensor *rois = tl_in(step, 1);
    const tl_ints size = tl_attr_ints(step, "pooled_shape");
    sampling job = {pool_pixel, .pixel_cycles = 16};
    double *corners;
    TL_REQUIRE(ctx, size.count == 2, TL_ERR_ARGUMENT, "pooled_shape must have two sizes");
    TL_TRY(read_image(ctx, step, 4, &job));
    TL_TRY(tl_check_shape(ctx, "rois", rois, TL_SHAPE(rois->rank != 0 ? rois->shape[0] : 0, 5)));
    const tl_tensor images = tl_selected(rois, 1, 0), given = tl_sliced(rois, 1, 1, 4, 1);
    TL_TRY(read_regions(ctx, step, &given, &images, size.items, &job, &corners));
    for (int64_t i = 0; i < 4 * rois->shape[0]; i++) {
        corners[i] = trunc(corners[i] + (corners[i] < 0 ? -0.5 : 0.5));
    }
    return give_regions(ctx, step, &job);
}

static double element_of(const tl_tensor *x, int64_t image, int64_t row, int64_t column) {
    return tl_real_at(x, image * x->strides[0] + row * x->strides[1] + column * x->strides[2]);
}

/* Adds `weight` times the linear interpolation at `place`, with zeros outside the image. */
static void add_sample(const tl_tensor *x, int64_t first, const double *place, double weight,
                       int64_t count, double *sums) {
    const size_t rank = x->rank - 2;
    for (size_t corner = 0; corner < (size_t)1 << rank; corner++) {
        int64_t offset = first;
        double share = weight;
        size_t axis = 0;
        for (; axis < rank; axis++) {
            const double pixel = floor(place[axis]) + (double)(corner >> axis & 1);
            if (!(pixel >= 0 && pixel < (double)x->shape[2 + axis])) {
                break;
            }
            share *= 1 - fabs(place[axis] - pixel);
            offset += (int64_t)pixel * x->strides[2 + axis];
        }
        if (axis == rank) {
            add_pixel(x, offset, share, count, sums);
        }
    }
}

/* One tap of one position of the im2col matrix, which is `[N, positions, taps, C]`. */
static void deform_pixel(const sampling *job, int64_t index, double *sums) {
    const int64_t positions = job->y.shape[1], taps = job->y.shape[2];
    const int64_t image = index / taps / positions, position = index / taps % positions;
    const int64_t channels = job->x.shape[1] / job->offset_groups;
    const size_t rank = job->window->rank;
    for (int64_t group = 0; group < job->offset_groups; group++) {
        const int64_t row = group * taps + index % taps;
        double place[TL_MAX_SPATIAL] = {0};
        int64_t output = position, tap = index % taps;
        for (size_t i = rank; i-- > 0;) {
            const tl_slide *axis = &job->window->axes[i];
            place[i] = (double)(output % axis->output * axis->stride - axis->before +
                                tap % axis->size * axis->dilation) +
                       element_of(&job->offsets, image, row * (int64_t)rank + (int64_t)i, position);
            output /= axis->output;
            tap /= axis->size;
        }
        add_sample(&job->x, image * job->x.strides[0] + group * channels, place,
                   job->mask.dtype != 0 ? element_of(&job->mask, image, row, position) : 1,
                   channels, sums + group * channels);
    }
}

/* An input of `rows` numbers at each position of the result. */
static tl_status read_field(tl_context *ctx, tl_step *step, size_t index, const char *name,
                            const sampling *job, int64_t rows, tl_tensor *field) {
    int64_t shape[TL_MAX_RANK];
    tl_sliding_shape(job->window, job->x.shape[0], rows, shape);
    TL_TRY(tl_check_shape(ctx, name, tl_in(step, index), shape, job->x.rank));
    TL_TRY(tl_in_as(ctx, step, index, job->x.dtype, TL_LAYOUT_ANY, field));
    TL_LET(step, *field, tl_tensor_reshape, field,
           TL_SHAPE(shape[0], rows, tl_shape_count(shape + 2, job->window->rank)));
    return TL_OK;
}

/* Multiplies the im2col matrix by the weight, `[M, C / groups, taps]`, a group at a time. */
static tl_status multiply_columns(tl_step *step, int64_t groups, tl_tensor columns,
                                  tl_tensor weight, tl_tensor *y) {
    const int64_t batch = columns.shape[0], positions = columns.shape[1], taps = columns.shape[2];
    const int64_t inputs = weight.shape[1], outputs = weight.shape[0] / groups;
    tl_reshaped(&columns, TL_SHAPE(batch, positions, taps, groups, inputs), &columns);
    TL_LET(step, columns, tl_tensor_permute, &columns, (int32_t[]){0, 3, 1, 2, 4}, 5);
    TL_LET(step, columns, tl_tensor_reshape, &columns,
           TL_SHAPE(batch, groups, positions, taps * inputs));
    TL_LET(step, weight, tl_tensor_reshape, &weight, TL_SHAPE(groups, outputs, inputs, taps));
    weight = tl_transposed(&weight, 2, 3);
    TL_LET(step, weight, tl_tensor_reshape, &weight, TL_SHAPE(groups, outputs, taps * inputs));
    columns = tl_transposed(&columns, 2, 3);
    TL_LET(step, *y, tl_matmul, &weight, &columns);
    TL_LET(step, *y, tl_tensor_reshape, y, TL_SHAPE(batch, groups * outputs, positions));
    return TL_OK;
}

static tl_status deform_conv(tl_context *ctx, tl_step *step) {
    enum { X, WEIGHT, OFFSETS, BIAS, MASK };
    tl_sliding window;
    sampling job = {deform_pixel, .pixel_cycles = 4, .window = &window,
                    .offset_groups = tl_attr_int(step, "offset_group", 1)};
    tl_tensor weight, bias, y;
    TL_TRY(read_image(ctx, step, TL_MAX_RANK, &job));
    TL_TRY(tl_in_as(ctx, step, WEIGHT, job.x.dtype, TL_LAYOUT_ANY, &weight));
    TL_TRY(tl_step_sliding(ctx, step, tl_kernel_of(&weight), false, &window));
    TL_TRY(tl_fit_sliding(ctx, &window, job.x.shape, job.x.rank));
    const int64_t channels = job.x.shape[1], taps = tl_shape_count(weight.shape + 2, window.rank);
    TL_REQUIRE(ctx,
               channels > 0 && job.offset_groups > 0 && channels % job.offset_groups == 0 &&
                   channels % window.groups == 0 && weight.shape[0] % window.groups == 0 &&
                   weight.shape[1] == channels / window.groups &&
                   tl_size_product((size_t)job.offset_groups, (size_t)taps) <= INT32_MAX,
               TL_ERR_SHAPE, "X %s and W %s do not fit group and offset_group",
               tl_shape_of(&job.x).text, tl_shape_of(&weight).text);
    const int64_t rows = job.offset_groups * taps;
    TL_TRY(
        read_field(ctx, step, OFFSETS, "offset", &job, rows * (int64_t)window.rank, &job.offsets));
    TL_TRY(tl_has_in(step, MASK) ? read_field(ctx, step, MASK, "mask", &job, rows, &job.mask)
                                 : TL_OK);
    TL_TRY(tl_temp_view(ctx, step, job.x.dtype,
                        TL_SHAPE(job.x.shape[0], job.offsets.shape[2], taps, channels),
                        TL_LAYOUT_ROW_MAJOR, &job.y));
    TL_TRY(TL_CALL(ctx, "sample", sample(ctx, &job)));
    TL_TRY(multiply_columns(step, window.groups, job.y, weight, &y));
    if (tl_has_in(step, BIAS)) {
        TL_TRY(tl_check_shape(ctx, "B", tl_in(step, BIAS), weight.shape, 1));
        TL_TRY(tl_in_as(ctx, step, BIAS, y.dtype, TL_LAYOUT_ANY, &bias));
        bias = tl_unsqueezed(&bias, 1);
        TL_TRY(tl_update(ctx, TL_BINARY_ADD, &y, &bias));
    }
    int64_t shape[TL_MAX_RANK];
    tl_sliding_shape(&window, y.shape[0], y.shape[1], shape);
    tl_reshaped(&y, shape, job.x.rank, &y);
    return tl_out_as(ctx, step, 0, &y, tl_in(step, X)->dtype);
}

const tl_operator tl_region_operators[] = {
    TL_OPERATOR("RoiAlign", roi_align, 3, 3, .since = 10,
                .attributes = "mode:s=avg|max output_height:i output_width:i sampling_ratio:i "
                              "spatial_scale:f "
                              "coordinate_transformation_mode:s=half_pixel|output_half_pixel"),
    TL_OPERATOR("MaxRoiPool", max_roi_pool, 2, 2, .attributes = "pooled_shape:I! spatial_scale:f"),
    TL_OPERATOR("DeformConv", deform_conv, 3, 5, .since = 19,
                .attributes = "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I"),
    {0},
};
