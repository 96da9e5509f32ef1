/* Running the resampling kernels on bands of rows, on the context's threads. */
#include "ops/image/resample.h"

#include "core/parallel.h"
#include "ops/basic/index.h"
#include "tensor/copy.h"
#include "tensor/view.h"

/* A work item is one band of rows of one image. In NCHW, each channel counts as an image. */
typedef struct resample_job {
    const tl_resize_kernels *kernels;
    tl_resize_band first; /* the first band of the first image */
    size_t x_height, y_height, pixel_bytes, bands;
    tl_thread_scratch scratch;
    /* For f16 and bf16, which have any strides. */
    tl_isa isa;
    const tl_tensor *x, *y;
} resample_job;

static void resample_bands(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const resample_job *job = argument;
    for (size_t item = begin; item < end; item++) {
        size_t image = item / job->bands, row = item % job->bands * TL_RESIZE_ROWS;
        tl_resize_band band = job->first;
        band.x = (const char *)band.x + image * job->x_height * band.x_width * job->pixel_bytes;
        band.y = (char *)band.y + (image * job->y_height + row) * band.y_width * job->pixel_bytes;
        band.rows = tl_min_size(job->y_height - row, TL_RESIZE_ROWS);
        band.vertical += row;
        band.scratch = tl_scratch_of(job->scratch, thread);
        job->kernels->resample(&band);
    }
}

/* The rows of f16 or bf16 that are widened at once. With one channel, the lanes are rows. */
static size_t widened_rows(size_t channels) {
    return channels == 1 ? TL_RESIZE_ROWS : 1;
}

/* Image `index` of `x`, as `[height, width, channels]`. */
static tl_tensor image_of(const tl_tensor *x, size_t index, size_t channels) {
    const size_t per_sample = (size_t)x->shape[1] / channels;
    tl_tensor image = tl_sliced(x, 1, (int64_t)(index % per_sample), (int64_t)channels, 1);
    image = tl_selected(&image, 0, (int64_t)(index / per_sample));
    image = tl_transposed(&image, 0, 1);
    image = tl_transposed(&image, 1, 2);
    for (size_t axis = 0; axis < image.rank; axis++) {
        image.strides[axis] = tl_choices_along(&image, axis).stride;
    }
    return image;
}

static void blend_row(const resample_job *job, const tl_tensor *x, size_t row, float *blended) {
    const size_t width = (size_t)x->shape[1], channels = (size_t)x->shape[2];
    tl_half_columns columns = {x->dtype, (const uint16_t *)x->data, channels, x->strides[0],
                               x->strides[2]};
    if (channels == 1 || x->strides[1] == x->shape[2] * x->strides[2]) {
        columns.count = width * channels;
        columns.step = x->strides[channels == 1 ? 1 : 2];
    }
    for (size_t done = 0; done < width * channels; done += columns.count) {
        columns.x = (const uint16_t *)x->data + (int64_t)(done / channels) * x->strides[1];
        job->kernels->blend_halves(&columns, &job->first.vertical[row], blended + done);
    }
}

static void round_row(const resample_job *job, float *resampled, const tl_tensor *y, size_t row) {
    const int64_t wide = sizeof(float), half = sizeof(uint16_t);
    tl_row_operand from = {(char *)resampled, y->shape[2] * wide, wide};
    tl_row_operand to = {y->data + (int64_t)row * y->strides[0] * half, y->strides[1] * half,
                         y->strides[2] * half};
    tl_copy_block(job->isa, (size_t)y->shape[1], (size_t)y->shape[2], (tl_copy_side){from, TL_F32},
                  (tl_copy_side){to, y->dtype});
}

/* For f16 and bf16. A few rows are blended vertically into f32, and the f32 kernel then takes them
 * with a vertical filter that changes nothing. */
static void resample_half_bands(const void *argument, size_t begin, size_t end, uint32_t thread) {
    static const float one = 1;
    const resample_job *job = argument;
    tl_resize_band band = job->first;
    const size_t step = widened_rows(band.channels);
    const size_t x_length = band.x_width * band.channels, y_length = band.y_width * band.channels;
    tl_taps identity[TL_RESIZE_ROWS];
    for (size_t i = 0; i < TL_RESIZE_ROWS; i++) {
        identity[i] = (tl_taps){i, 1, &one};
    }
    band.vertical = identity;
    band.scratch = tl_scratch_of(job->scratch, thread);
    float *blended = (float *)band.scratch + tl_resize_scratch(band.x_width, band.channels);
    float *resampled = blended + step * x_length;
    band.x = blended;
    band.y = resampled;
    for (size_t item = begin; item < end; item++) {
        const tl_tensor x = image_of(job->x, item / job->bands, band.channels);
        const tl_tensor y = image_of(job->y, item / job->bands, band.channels);
        const size_t top = item % job->bands * TL_RESIZE_ROWS;
        const size_t bottom = tl_min_size(top + TL_RESIZE_ROWS, job->y_height);
        for (size_t row = top; row < bottom; row += step) {
            band.rows = tl_min_size(step, bottom - row);
            for (size_t i = 0; i < band.rows; i++) {
                blend_row(job, &x, row + i, blended + i * x_length);
            }
            job->kernels->resample(&band);
            for (size_t i = 0; i < band.rows; i++) {
                round_row(job, resampled + i * y_length, &y, row + i);
            }
        }
    }
}

tl_status tl_resample(tl_context *ctx, const tl_tensor *x, tl_layout layout,
                      const tl_taps *vertical, const tl_taps *horizontal, const tl_tensor *y) {
    const bool is_half = tl_is_narrow(x->dtype);
    if (!is_half) {
        TL_TRY(tl_convert_if_needed(ctx, &x, y->dtype, layout));
    }
    size_t channels = layout == TL_LAYOUT_CHANNELS_LAST ? (size_t)x->shape[1] : 1;
    size_t size = tl_element_size(tl_compute_dtype(y->dtype));
    resample_job job = {
        .kernels = tl_resize_kernels_for(ctx->isa, y->dtype),
        .first = {x->data, y->data, .channels = channels, .x_width = (size_t)x->shape[3],
                  .y_width = (size_t)y->shape[3], .vertical = vertical, .horizontal = horizontal},
        .x_height = (size_t)x->shape[2],
        .y_height = (size_t)y->shape[2],
        .pixel_bytes = channels * size,
        .bands = tl_divide_up((size_t)y->shape[2], TL_RESIZE_ROWS),
        .isa = ctx->isa,
        .x = x,
        .y = y,
    };
    size_t elements = tl_resize_scratch(job.first.x_width, channels);
    if (is_half) {
        elements += widened_rows(channels) * (job.first.x_width + job.first.y_width) * channels;
    }
    TL_TRY(tl_scratch_per_thread(ctx, tl_size_product(elements, size), &job.scratch));
    size_t items = (size_t)(x->shape[0] * x->shape[1]) / channels * job.bands;
    double cycles = 0.3 * (double)tl_count(x) + (double)tl_count(y);
    tl_parallel(ctx, items, cycles / (double)items, is_half ? resample_half_bands : resample_bands,
                &job);
    return TL_OK;
}
