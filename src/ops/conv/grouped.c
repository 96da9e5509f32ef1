/* Grouped convolution with too few outputs in a group to fill a GEMM tile. The packed weights are
 * `[outputs / lanes, height, width, inputs of a group / 4, 4, lanes]`. Every four lanes hold four
 * inputs of one output, and stand for four outputs: the axis before the lanes picks which. */
#include "ops/conv/method.h"
#include "tensor/view.h"

#include <math.h>

static size_t tap_count(const tl_conv_shape *shape) {
    return (size_t)(shape->window.size[0] * shape->window.size[1]);
}

bool tl_grouped_suits(const tl_conv_shape *shape) {
    size_t inputs = shape->inputs / shape->groups, outputs = shape->outputs / shape->groups;
    return shape->groups > 1 && inputs % 4 == 0 &&
           (outputs == 4 || (outputs == 8 && inputs <= 8)) &&
           tl_size_product(tap_count(shape), inputs) <= TL_MAX_GROUPED_K;
}

static size_t weight_bytes(const tl_conv_shape *shape) {
    size_t lanes = tl_grouped_kernels_for(shape->isa)->lanes;
    return tl_round_up(shape->outputs, lanes) * (shape->inputs / shape->groups) * tap_count(shape) *
           sizeof(float);
}

static inline size_t weight_index(const tl_conv_shape *shape, size_t output, size_t input,
                                  size_t tap) {
    size_t lanes = tl_grouped_kernels_for(shape->isa)->lanes;
    size_t step = (output / lanes * tap_count(shape) + tap) * (shape->inputs / shape->groups);
    return (step + input / 4 * 4 + output % 4) * lanes + output % lanes / 4 * 4 + input % 4;
}

static tl_status pack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                      void *packed) {
    float *filter = tl_scratch(ctx, tl_filter_length(filters) * sizeof(float));
    TL_TRY(tl_allocated(filter));
    size_t lanes = tl_grouped_kernels_for(shape->isa)->lanes;
    size_t inputs = shape->inputs / shape->groups, taps = tap_count(shape);
    for (size_t output = 0; output < shape->outputs; output++) {
        tl_read_filter(filters, output, filter, taps, 1);
        for (size_t input = 0; input < inputs; input++) {
            float *to = (float *)packed + weight_index(shape, output, input, 0);
            for (size_t tap = 0; tap < taps; tap++) {
                to[tap * inputs * lanes] = filter[input * taps + tap];
            }
        }
    }
    return TL_OK;
}

static tl_status unpack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                        void *packed) {
    (void)ctx;
    for (size_t output = 0; output < shape->outputs; output++) {
        for (size_t tap = 0; tap < tap_count(shape); tap++) {
            float *to = (float *)tl_filter_at(&filters->weight, output, 0, tap);
            for (size_t input = 0; input < shape->inputs / shape->groups; input++) {
                to[(int64_t)input * filters->weight.strides[TL_FILTER_INPUT]] =
                    ((const float *)packed)[weight_index(shape, output, input, tap)];
            }
        }
    }
    return TL_OK;
}

typedef struct grouped_job {
    const tl_grouped_kernels *kernels;
    tl_grouped_job whole;
} grouped_job;

static void convolve_span(const void *argument, const tl_span *span, const tl_span_place *place) {
    const grouped_job *job = argument;
    tl_grouped_job part = job->whole;
    part.span = span;
    part.weights += place->first_row * part.weight_row +
                    place->first_column * part.inputs * job->kernels->lanes;
    part.epilogue = tl_epilogue_at(part.epilogue, place->pixel, 0, sizeof(float));
    job->kernels->convolve(&part);
}

/* Views an image with evenly spaced pixels as one row, so that the spans are long. */
static void make_one_row(tl_tensor *image) {
    int64_t stride;
    tl_pixel_stride(image, &stride);
    image->shape[TL_W] *= image->shape[TL_N] * image->shape[TL_H];
    image->shape[TL_N] = 1;
    image->shape[TL_H] = 1;
    image->strides[TL_W] = stride;
}

static bool is_finite_tap(const tl_conv_pass *pass, size_t output, size_t tap) {
    const float *weights = pass->weights;
    bool finite = true;
    for (size_t input = 0; finite && input < pass->shape.inputs / pass->shape.groups; input++) {
        finite = isfinite(weights[weight_index(&pass->shape, output, input, tap)]);
    }
    return finite;
}

static void run(tl_context *ctx, const tl_conv_pass *pass) {
    const tl_conv_shape *shape = &pass->shape;
    grouped_job job = {.kernels = tl_grouped_kernels_for(shape->isa)};
    size_t tap = shape->inputs / shape->groups * job.kernels->lanes;
    job.whole = (tl_grouped_job){.inputs = shape->inputs / shape->groups,
                                 .outputs = shape->outputs / shape->groups,
                                 .weights = pass->weights,
                                 .weight_row = (size_t)shape->window.size[1] * tap,
                                 .weight_vector = tap_count(shape) * tap,
                                 .epilogue = pass->epilogue};
    tl_tensor x = pass->x, y = pass->y;
    int64_t x_pixel;
    if (tl_is_pointwise(pass, &x_pixel)) {
        make_one_row(&x);
        make_one_row(&y);
    }
    ctx->kernel = "grouped";
    tl_for_each_span(ctx, &x, &y, &shape->window,
                     &(tl_span_walk){convolve_span, &job, .terms = job.whole.inputs});
    tl_multiply_skipped_taps(ctx, pass, is_finite_tap);
}

const tl_conv_method tl_conv_grouped = {
    .weight_bytes = weight_bytes, .pack = pack, .unpack = unpack, .run = run};
