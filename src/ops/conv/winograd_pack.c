/* Which layers suit Winograd's method, and packing their weights. */
#include "ops/conv/winograd_pack.h"

#include "gemm/prepacked.h"
#include "tensor/result.h"

#include <math.h>

enum { CHUNK = TL_WINOGRAD_CHUNK, TAPS = TL_WINOGRAD_TAPS, TRANSFORM_CYCLES = 100 };

/* Limits on the sum of an output's squared weights at one tap: its size, so that no GEMM overflows,
 * and its ratio to another tap's. */
#define MAX_SQUARES 0x1p64
#define MAX_TAP_RATIO 0x1p16

/* With fewer channels, the transforms cost more than the GEMMs save. Transient weights are
 * transformed from the default config's panels, so they need more outputs than small-n takes. */
enum { MIN_INPUTS = 16, MIN_OUTPUTS = 8, MIN_TRANSIENT_OUTPUTS = 16 };

bool tl_winograd_suits(const tl_conv_shape *shape) {
    const tl_window *window = &shape->window;
    bool suits = shape->groups == 1 && shape->inputs >= MIN_INPUTS &&
                 shape->outputs >= (shape->transient ? MIN_TRANSIENT_OUTPUTS : MIN_OUTPUTS);
    for (size_t axis = 0; axis < 2; axis++) {
        suits = suits && window->size[axis] == 3 && window->stride[axis] == 1 &&
                window->dilation[axis] == 1;
    }
    return suits;
}

static double sum_of_squares(const float *x, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)x[i] * x[i];
    }
    return sum;
}

/* The rounding error of a huge tap would reach even the outputs where that tap multiplies a zero.
 * The comparison ignores taps that are all zeros, and outputs whose weights are all small beside
 * the layer's. */
void tl_tap_balance_add(tl_tap_balance *balance, const double squares[TAPS]) {
    double largest = 0, least = INFINITY;
    for (size_t tap = 0; tap < TAPS; tap++) {
        balance->all += squares[tap];
        largest = squares[tap] > largest ? squares[tap] : largest;
        least = squares[tap] != 0 && squares[tap] < least ? squares[tap] : least;
    }
    balance->largest = largest > balance->largest ? largest : balance->largest;
    if (largest > MAX_TAP_RATIO * least && largest > balance->largest_uneven) {
        balance->largest_uneven = largest;
    }
}

bool tl_tap_balance_suits(const tl_tap_balance *balance, size_t outputs) {
    return balance->largest <= MAX_SQUARES &&
           balance->largest_uneven <= balance->all / (double)outputs;
}

bool tl_winograd_suits_weights(const tl_conv_shape *shape, const tl_filters *filters,
                               float *filter) {
    tl_tap_balance balance = {0};
    for (size_t output = 0; output < shape->outputs; output++) {
        double squares[TAPS] = {0};
        const float *from = filter;
        tl_read_filter(filters, output, filter, TAPS, 1);
        for (size_t input = 0; input < shape->inputs; input++, from += TAPS) {
            for (size_t tap = 0; tap < TAPS; tap++) {
                squares[tap] += (double)from[tap] * from[tap];
            }
        }
        tl_tap_balance_add(&balance, squares);
    }
    return tl_tap_balance_suits(&balance, shape->outputs);
}

size_t tl_winograd_importance_offset(const tl_conv_shape *shape) {
    return tl_conv_igemm.weight_bytes(shape);
}

size_t tl_winograd_matrices_offset(const tl_conv_shape *shape) {
    return tl_size_sum(tl_winograd_importance_offset(shape),
                       tl_size_aligned(shape->inputs * sizeof(float)));
}

size_t tl_winograd_weight_bytes(const tl_conv_shape *shape) {
    if (tl_winograd_transforms_late(shape)) {
        return tl_winograd_matrices_offset(shape);
    }
    size_t matrix =
        tl_packed_bytes(tl_winograd_gemm(shape), (tl_gemm_shape){shape->outputs, shape->inputs, 1});
    return tl_size_sum(tl_winograd_matrices_offset(shape),
                       tl_size_product(matrix, tl_winograd_points(shape)));
}

/* Every output contributes equally, whatever its scale. `filter` is room for one filter. */
static void add_importance(const tl_conv_shape *shape, const tl_filters *filters, float *filter,
                           float *importance) {
    for (size_t output = 0; output < shape->outputs; output++) {
        tl_read_filter(filters, output, filter, TAPS, 1);
        double whole = sum_of_squares(filter, shape->inputs * TAPS) * (double)shape->outputs;
        for (size_t input = 0; whole != 0 && input < shape->inputs; input++) {
            importance[input] += (float)(sum_of_squares(filter + input * TAPS, TAPS) / whole);
        }
    }
}

typedef struct packing {
    const tl_conv_shape *shape;
    const tl_filters *filters;
    char *packed;
    size_t panels, parts;
    /* For each part, one panel's transformed weights, `[points, inputs, nr]`, and its filters. */
    float *staging;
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

/* In elements. The extra cache line keeps the points out of each other's cache sets. */
static size_t staging_stride(const tl_conv_shape *shape) {
    return shape->inputs * tl_winograd_gemm(shape)->nr + TL_ALIGNMENT / sizeof(float);
}

static void pack_panels(const packing *job, size_t begin, size_t end, float *staging) {
    const tl_conv_shape *shape = job->shape;
    const tl_gemm_config *gemm = tl_winograd_gemm(shape);
    const size_t nr = gemm->nr, stride = staging_stride(shape);
    float *filters = staging + tl_winograd_points(shape) * stride;
    for (size_t first = begin * nr; first < end * nr; first += nr) {
        tl_gemm_shape panel = {tl_min_size(nr, shape->outputs - first), shape->inputs, 1};
        for (size_t column = 0; column < panel.n; column++) {
            tl_read_filter(job->filters, first + column, filters + column * panel.k * TAPS, TAPS,
                           1);
        }
        for (size_t input = 0; input < panel.k; input++) {
            for (size_t column = 0; column < panel.n; column++) {
                transform_weights(tl_winograd_transform_of(shape),
                                  filters + (column * panel.k + input) * TAPS,
                                  staging + input * nr + column, stride);
            }
        }
        tl_winograd_chunk chunk = tl_winograd_chunk_at(shape, first / CHUNK);
        char *packed =
            job->packed + chunk.offset + gemm->b_offset(gemm, chunk.shape, first % CHUNK);
        for (size_t point = 0; point < tl_winograd_points(shape); point++) {
            gemm->pack_b(gemm, panel, (tl_gemm_matrix){staging + point * stride, (int64_t)nr, 1},
                         packed + point * chunk.point_stride);
        }
    }
}

static size_t staging_floats(const tl_conv_shape *shape) {
    return (tl_winograd_points(shape) + TAPS) * staging_stride(shape);
}

static void pack_parts(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const packing *job = argument;
    pack_panels(job, begin * job->panels / job->parts, end * job->panels / job->parts,
                job->staging + begin * staging_floats(job->shape));
}

tl_status tl_winograd_pack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                           void *packed) {
    TL_TRY(tl_conv_igemm.pack(ctx, shape, filters, packed));
    const size_t nr = tl_winograd_gemm(shape)->nr;
    packing job = {.shape = shape,
                   .filters = filters,
                   .packed = (char *)packed + tl_winograd_matrices_offset(shape),
                   .panels = tl_divide_up(shape->outputs, nr)};
    job.parts = tl_packing_parts(ctx, job.panels);
    job.staging = tl_scratch(ctx, job.parts * staging_floats(shape) * sizeof(float));
    TL_TRY(tl_allocated(job.staging));
    add_importance(shape, filters, job.staging,
                   (float *)packed + tl_winograd_importance_offset(shape) / sizeof(float));
    double cycles = (double)(TRANSFORM_CYCLES * shape->outputs * shape->inputs);
    tl_parallel(ctx, job.parts, cycles / (double)job.parts, pack_parts, &job);
    return TL_OK;
}
