/* Grouped convolution with narrow groups, over a span of NHWC pixels. Every four lanes, a quad,
 * compute four outputs of one group from four of its inputs at a time, so a vector can cover
 * several groups with no arithmetic between them. */
#include "kernels/conv/span.h"
#include "kernels/gemm/epilogue_simd.h"

#define QUADS (LANES / 4)
enum { TILE_PIXELS = TL_TARGET_ISA == TL_ISA_AVX512 ? 6 : 3 };

/* A tap and four inputs of it. One loop over a list of these is quicker than three short loops. */
typedef struct step {
    int64_t x;
    const float *weights; /* for the first vector of outputs */
} step;

/* The offsets for one vector of outputs. */
typedef struct outputs {
    size_t channel;
    size_t group_at[QUADS]; /* each quad's inputs, in bytes */
    size_t weights;
} outputs;

/* The horizontal sum of each quad of the four vectors, interleaved. */
TL_INLINE vreal quad_totals(const vreal sums[4]) {
    const vint lane = v_lane_numbers();
    const vint even = (lane & ~3) + (lane & 1) * 2 + (lane & 2) * (integer)(LANES / 2);
    vreal front = v_pick(sums[0], sums[1], even) + v_pick(sums[0], sums[1], even + 1);
    vreal back = v_pick(sums[2], sums[3], even) + v_pick(sums[2], sums[3], even + 1);
    return v_pick(front, back, even) + v_pick(front, back, even + 1);
}

TL_INLINE void add_step(vreal *sums, size_t rows, const float *x, int64_t x_pixel,
                        const outputs *vector, const float *weights) {
    vreal inputs[TILE_PIXELS];
    EACH(i, rows) {
        TL_OPAQUE(x);
        inputs[i] = v_gather_quads((const char *)x, vector->group_at);
        x += i + 1 < rows ? x_pixel : 0;
    }
    TL_OPAQUE(weights);
    EACH(output, 4) {
        vreal weight = v_load(weights + output * LANES);
        EACH(i, rows) {
            sums[4 * i + output] = v_fma(inputs[i], weight, sums[4 * i + output]);
        }
    }
}

TL_INLINE void tile(const tl_span *span, const tl_epilogue *epilogue, size_t pixel, size_t rows,
                    const outputs *vector, const step *steps, const step *end) {
    const float *x = (const float *)span->x + (int64_t)pixel * span->x_pixel;
    vreal sums[4 * TILE_PIXELS], totals[TILE_PIXELS];
    EACH(i, 4 * rows) {
        sums[i] = v_zero();
    }
    for (; steps != end; steps++) {
        add_step(sums, rows, x + steps->x, span->x_pixel, vector, steps->weights + vector->weights);
    }
    EACH(i, rows) {
        totals[i] = quad_totals(sums + 4 * i);
    }
    float *y = (float *)span->y + (int64_t)pixel * span->y_pixel + vector->channel;
    const size_t lanes = span->channels - vector->channel;
    if (lanes >= LANES) {
        v_epilogue_tile(epilogue, totals, rows, 1, LANES, pixel, vector->channel);
        v_store_tile(totals, rows, 1, LANES, y, span->y_pixel);
    } else {
        v_epilogue_tile(epilogue, totals, rows, 1, lanes, pixel, vector->channel);
        v_store_tile(totals, rows, 1, lanes, y, span->y_pixel);
    }
}

/* Quads past the last channel read the last group again. */
TL_INLINE void all_channels(const tl_grouped_job *job, const tl_span *span, size_t pixel,
                            size_t rows, const step *steps, const step *end) {
    outputs vector = {0};
    size_t group_at = 0, group_end = job->outputs;
    for (; vector.channel < span->channels;
         vector.channel += LANES, vector.weights += job->weight_vector) {
        EACH(quad, QUADS) {
            if (vector.channel + 4 * quad == group_end && group_end < span->channels) {
                group_at += job->inputs * sizeof(float);
                group_end += job->outputs;
            }
            vector.group_at[quad] = group_at;
        }
        tile(span, &job->epilogue, pixel, rows, &vector, steps, end);
    }
}

static void convolve(const tl_grouped_job *job) {
    const tl_span span = *job->span;
    step steps[TL_MAX_GROUPED_K / 4], *end = steps;
    for (size_t row = 0; row < span.rows; row++) {
        const float *weights = job->weights + row * job->weight_row;
        for (size_t column = 0; column < span.columns; column++) {
            int64_t tap = (int64_t)row * span.x_row + (int64_t)column * span.x_column;
            for (size_t input = 0; input < job->inputs; input += 4, weights += 4 * LANES) {
                *end++ = (step){tap + (int64_t)input, weights};
            }
        }
    }
    /* The last tile overlaps the one before it, where there are enough pixels to fill it. */
    size_t pixel = 0;
    for (; span.pixels >= TILE_PIXELS && pixel + 1 < span.pixels; pixel += TILE_PIXELS) {
        all_channels(job, &span, tl_min_size(pixel, span.pixels - TILE_PIXELS), TILE_PIXELS, steps,
                     end);
    }
    for (; pixel < span.pixels; pixel++) {
        all_channels(job, &span, pixel, 1, steps, end);
    }
    tl_activate(&job->epilogue, span.pixels, span.channels, span.y, span.y_pixel, sizeof(real));
}

TL_DEFINE_BY_ISA(tl_grouped_kernels) = {.lanes = LANES, .convolve = convolve};
