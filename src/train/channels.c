/* Dividing a tensor `[N, C, ...]` into blocks for the channel kernels, and adding up their sums. */
#include "train/channels.h"

#include "tensor/axes.h"

/* These two set the order of the sums. A batch of shorter planes is summed as one long sample. */
enum { PIECE = 1024, SHORT_PLANE = 32 };

/* The channels of a block. For NHWC their chains must fit in the cache. */
enum { ADJACENT_CHANNELS = 256, BLOCK_ELEMENTS = 8192 };

static size_t plane_of(const tl_tensor *x) {
    return (size_t)tl_count_along(x, tl_axis_range(2, x->rank));
}

static bool is_one_sample(const tl_tensor *x, bool by_sample) {
    return !by_sample && plane_of(x) < SHORT_PLANE;
}

tl_layout tl_channel_layout(const tl_tensor *x, bool by_sample) {
    return is_one_sample(x, by_sample) || plane_of(x) == 1 ? TL_LAYOUT_CHANNELS_LAST
                                                           : tl_image_layout(x);
}

static tl_status allocate(tl_context *ctx, size_t count, size_t size, void **block) {
    *block = tl_scratch(ctx, tl_size_product(count, size));
    return tl_allocated(*block);
}

tl_status tl_plan_channels(tl_context *ctx, const tl_tensor *x, bool by_sample, tl_channels *plan) {
    const size_t batch = (size_t)x->shape[0], channels = (size_t)x->shape[1];
    const size_t samples = is_one_sample(x, by_sample) ? 1 : batch;
    *plan = (tl_channels){.dtype = x->dtype,
                          .layout = tl_channel_layout(x, by_sample),
                          .samples = samples,
                          .channels = channels,
                          .positions = batch / samples * plane_of(x),
                          .by_sample = by_sample,
                          .cells = by_sample ? batch * channels : channels};
    plan->cell_length = (size_t)tl_count(x) / plan->cells;
    plan->pieces = tl_divide_up(plan->positions, PIECE);
    void *sums;
    TL_TRY(
        allocate(ctx, plan->cells + samples * plan->pieces * channels, 2 * sizeof(double), &sums));
    plan->terms = sums;
    plan->products = plan->terms + plan->cells;
    plan->piece_sums = plan->products + plan->cells;
    TL_TRY(
        allocate(ctx, plan->cells, TL_CHANNEL_FACTORS * tl_element_size(x->dtype), &plan->factors));
    const size_t adjacent = tl_min_size(channels, ADJACENT_CHANNELS);
    return tl_scratch_per_thread(ctx, tl_round_up(adjacent, TL_CHANNEL_CHAINS) * TL_CHANNEL_SCRATCH,
                                 &plan->scratch);
}

typedef struct pass {
    const tl_channels *plan;
    tl_isa isa;
    const tl_tensor *x, *gradient, *y;
    const double *centres;
    bool channels_last;
    size_t width, strips; /* the channels of an item, and the items across all channels */
} pass;

static void run_block(const pass *in, size_t sample, size_t piece, size_t channel,
                      uint32_t thread) {
    const tl_channels *plan = in->plan;
    const size_t size = tl_element_size(plan->dtype), position = piece * PIECE;
    const size_t within = in->channels_last ? position * plan->channels + channel
                                            : channel * plan->positions + position;
    const size_t offset = (sample * plan->channels * plan->positions + within) * size;
    const size_t cell = (plan->by_sample ? sample * plan->channels : 0) + channel;
    const tl_channel_block block = {.channels = tl_min_size(in->width, plan->channels - channel),
                                    .positions = tl_min_size(PIECE, plan->positions - position),
                                    .channels_last = in->channels_last,
                                    .stride = in->channels_last ? plan->channels : plan->positions,
                                    .x = in->x != NULL ? in->x->data + offset : NULL,
                                    .gradient =
                                        in->gradient != NULL ? in->gradient->data + offset : NULL};
    if (in->y != NULL) {
        tl_channel_map_kernels_for(in->isa, plan->dtype)
            ->map(&block, (const char *)plan->factors + cell * size, plan->cells,
                  in->y->data + offset);
        return;
    }
    const tl_channel_sum_kernels *kernels = tl_channel_sum_kernels_for(in->isa);
    double *sums = plan->piece_sums + (sample * plan->pieces + piece) * 2 * plan->channels;
    (plan->dtype == TL_F64 ? kernels->of_f64 : kernels->of_f32)(
        &block, in->centres + cell, sums + channel, sums + plan->channels + channel,
        tl_scratch_of(plan->scratch, thread));
}

/* The items are in the order of memory. */
static void run_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const pass *in = argument;
    const size_t pieces = in->plan->pieces;
    for (size_t item = begin; item < end; item++) {
        const size_t piece = in->channels_last ? item / in->strips % pieces : item % pieces;
        const size_t strip = in->channels_last ? item % in->strips : item / pieces % in->strips;
        run_block(in, item / (pieces * in->strips), piece, strip * in->width, thread);
    }
}

static void run_pass(tl_context *ctx, pass in) {
    const tl_channels *plan = in.plan;
    in.isa = ctx->isa;
    /* A single channel is in both layouts. */
    in.channels_last = plan->layout == TL_LAYOUT_CHANNELS_LAST && plan->channels > 1;
    if (in.channels_last) {
        in.width = ADJACENT_CHANNELS;
    } else {
        in.width = plan->pieces > 1 ? 1 : BLOCK_ELEMENTS / plan->positions;
    }
    in.strips = tl_divide_up(plan->channels, in.width);
    const size_t items = plan->samples * plan->pieces * in.strips;
    const double cycles = (double)plan->cells * (double)plan->cell_length * 0.6;
    tl_parallel(ctx, items, cycles / (double)items, run_items, &in);
}

void tl_sum_channels(tl_context *ctx, const tl_channels *plan, const tl_tensor *x,
                     const tl_tensor *gradient, const double *centres) {
    run_pass(ctx, (pass){plan, .x = x, .gradient = gradient, .centres = centres});
    const size_t channels = plan->channels;
    const size_t parts = plan->by_sample ? plan->pieces : plan->samples * plan->pieces;
    const double *sums = plan->piece_sums;
    for (size_t first = 0; first < plan->cells; first += channels) {
        double *terms = plan->terms + first, *products = plan->products + first;
        for (size_t part = 0; part < parts; part++, sums += 2 * channels) {
            for (size_t i = 0; i < channels; i++) {
                terms[i] = (part > 0 ? terms[i] : 0) + sums[i];
                products[i] = (part > 0 ? products[i] : 0) + sums[channels + i];
            }
        }
    }
}

static double first_element(const tl_channels *plan, const tl_tensor *x, size_t cell) {
    const int64_t at = (int64_t)(cell / plan->channels) * x->strides[0] +
                       (int64_t)(cell % plan->channels) * x->strides[1];
    return x->dtype == TL_F64 ? ((const double *)x->data)[at] : ((const float *)x->data)[at];
}

/* The sums are about a group's first element, which makes a constant group exact. If that is far
 * from the mean, the variance loses bits that only f64 needs, so f64 sums again about the mean. */
void tl_channel_moments(tl_context *ctx, const tl_channels *plan, const tl_tensor *x, size_t width,
                        double *means, double *variances) {
    for (size_t cell = 0; cell < plan->cells; cell++) {
        const double first = cell % width == 0 ? first_element(plan, x, cell) : means[cell - 1];
        means[cell] = isfinite(first) ? first : 0;
    }
    const double count = (double)width * (double)plan->cell_length;
    for (int round = 0; round < (plan->dtype == TL_F64 ? 2 : 1); round++) {
        for (size_t cell = 0; round > 0 && cell < plan->cells; cell++) {
            means[cell] = isfinite(means[cell]) ? means[cell] : 0;
        }
        tl_sum_channels(ctx, plan, x, NULL, means);
        for (size_t first = 0; first < plan->cells; first += width) {
            double terms = 0, squares = 0;
            for (size_t cell = first; cell < first + width; cell++) {
                terms += plan->terms[cell];
                squares += plan->products[cell];
            }
            const double offset = terms / count, variance = squares / count - offset * offset;
            for (size_t cell = first; cell < first + width; cell++) {
                means[cell] += offset;
                variances[cell] = variance < 0 ? 0 : variance;
            }
        }
    }
}

/* The shift makes up for the rounding of the mean, so that a large one costs no precision. */
void tl_set_cell_map(const tl_channels *plan, size_t cell, tl_cell_map map) {
    const double centre = plan->dtype == TL_F64 ? map.mean : (float)map.mean;
    const double factors[TL_CHANNEL_FACTORS] = {
        [TL_CENTRE] = centre,
        [TL_INVERSE] = map.inverse,
        [TL_SLOPE] = map.slope,
        [TL_SHIFT] = centre == map.mean ? map.shift
                                        : map.shift + (centre - map.mean) * map.inverse * map.slope,
        [TL_SCALE] = map.scale};
    for (size_t kind = 0; kind < TL_CHANNEL_FACTORS; kind++) {
        if (plan->dtype == TL_F64) {
            ((double *)plan->factors)[kind * plan->cells + cell] = factors[kind];
        } else {
            ((float *)plan->factors)[kind * plan->cells + cell] = (float)factors[kind];
        }
    }
}

void tl_map_channels(tl_context *ctx, const tl_channels *plan, const tl_tensor *x,
                     const tl_tensor *gradient, const tl_tensor *y) {
    run_pass(ctx, (pass){plan, .x = x, .gradient = gradient, .y = y});
}
