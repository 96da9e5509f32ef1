/* The driver of 1-D Winograd convolution.
 *
 * Outputs that are a dilation apart form an undilated convolution of their own, a phase. A window
 * of more than five taps is cut into segments of four. A tile's next segment then reads the inputs
 * of the next tile, so each input is transformed once, and the segments lengthen one GEMM's `k`. */
#include "runner/fused/winograd_1d.h"

#include "gemm/prepacked.h"
#include "kernels/gemm/gemm.h"
#include "kernels/runner/winograd_1d.h"
#include "runner/layers/compose.h"

/* Fewer channels do not repay the transforms. With more pairs of them, the weights outgrow the
 * cache, and would add much to a model's size. */
enum { MAX_TAPS = 16, MIN_CHANNELS = 24, MAX_CHANNEL_PAIRS = 80 << 10, MIN_TILES = 6 };

/* A work item has at most this many output channels and tiles. */
enum { CHUNK = 128, BLOCK_TILES = 48 };

/* Keeps the points of a tile out of the same cache sets, in elements. */
enum { GAP = 16 };

typedef struct geometry {
    size_t taps, points; /* of a segment */
    size_t segments;
    const tl_gemm_config *gemm;
    tl_gemm_shape matrix; /* at each point */
} geometry;

static geometry geometry_of(const tl_conv *layer) {
    const size_t size = (size_t)layer->settings.window.size[1];
    const size_t taps = size <= 5 ? size : TL_TILE_1D;
    const size_t segments = tl_divide_up(size, taps);
    return (geometry){
        taps,
        taps + TL_TILE_1D - 1,
        segments,
        tl_default_gemm_for(layer->base.isa, TL_F32),
        {(size_t)layer->settings.outputs, segments * (size_t)layer->settings.inputs, 1}};
}

size_t tl_winograd_1d_bytes(const tl_conv *layer) {
    const tl_conv_settings *settings = &layer->settings;
    if (settings->rank != 1 || settings->flags != 0 || settings->groups != 1 ||
        tl_is_strided(settings) || settings->window.size[1] < 3 ||
        settings->window.size[1] > MAX_TAPS || settings->inputs < MIN_CHANNELS ||
        settings->outputs < MIN_CHANNELS ||
        settings->inputs * settings->outputs > MAX_CHANNEL_PAIRS) {
        return 0;
    }
    const geometry sizes = geometry_of(layer);
    return sizes.points * tl_packed_bytes(sizes.gemm, sizes.matrix);
}

/* A row of the matrix G: what each of `r` taps adds to the weight at a point. */
static void weigh_taps(size_t r, size_t index, double row[TL_MAX_POINTS_1D]) {
    const size_t pairs = tl_pairs_1d(r), pair = index / 2;
    const double point = pair < pairs ? tl_point_1d(r, pair) * (index % 2 != 0 ? -1 : 1) : 0;
    double distances = pair < pairs ? 2 * point * (r % 2 != 0 ? point : 1) : 1;
    for (size_t other = 0; other < pairs; other++) {
        const double apart = point * point - tl_point_1d(r, other) * tl_point_1d(r, other);
        distances *= other != pair ? apart : 1;
    }
    double power = 1;
    for (size_t tap = 0; tap < r; tap++) {
        row[tap] = index == r + 2 ? tap == r - 1 : power / distances;
        power *= point;
    }
}

static tl_status pack(tl_context *ctx, const tl_conv *layer, const tl_tensor *weight,
                      const tl_tensor *scale, tl_tensor **out) {
    const geometry sizes = geometry_of(layer);
    const size_t inputs = (size_t)weight->shape[1], size = (size_t)weight->shape[2];
    const size_t bytes = tl_winograd_1d_bytes(layer);
    tl_tensor *matrix, *packed;
    TL_TRY(tl_convert_if_needed(ctx, &weight, TL_F32, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(tl_temporary(ctx, TL_F32, TL_SHAPE(weight->shape[0], (int64_t)sizes.matrix.k), &matrix));
    TL_TRY(tl_result(ctx, out, &(tl_result_spec){TL_U8, &(int64_t){(int64_t)bytes}, .rank = 1},
                     &packed));
    memset(packed->data, 0, bytes);
    for (size_t point = 0; point < sizes.points; point++) {
        double row[TL_MAX_POINTS_1D];
        weigh_taps(sizes.taps, point, row);
        float *to = (float *)matrix->data;
        for (size_t output = 0; output < sizes.matrix.n; output++) {
            const double factor = scale != NULL ? ((const float *)scale->data)[output] : 1;
            for (size_t first = 0; first < size; first += sizes.taps) {
                const float *from = (const float *)weight->data + output * inputs * size + first;
                for (size_t input = 0; input < inputs; input++, from += size) {
                    double sum = 0;
                    for (size_t tap = 0; tap < tl_min_size(sizes.taps, size - first); tap++) {
                        sum += row[tap] * from[tap];
                    }
                    *to++ = (float)(sum * factor);
                }
            }
        }
        TL_TRY(tl_pack_weights(ctx, sizes.gemm, matrix,
                               packed->data + point * (bytes / sizes.points)));
    }
    return TL_OK;
}

tl_status tl_winograd_1d_pack(tl_context *ctx, const tl_conv *layer, const tl_tensor *weight,
                              const tl_tensor *scale, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "conv_create", out, pack(ctx, layer, weight, scale, out));
}

bool tl_winograd_1d_suits(const tl_conv *layer, int64_t length) {
    const tl_window *window = &layer->settings.window;
    const int64_t reach = tl_window_reach(window, 1);
    return length >= MIN_TILES * TL_TILE_1D * window->dilation[1] && window->before[1] < reach &&
           layer->settings.after[1] < reach;
}

typedef struct winograd_job {
    const tl_conv *layer;
    geometry sizes;
    const char *weights;
    const tl_tensor *x, *y, *residual;    /* each has contiguous channels */
    size_t phases, tiles, blocks, chunks; /* the tiles and the blocks are those of a phase */
    size_t input_stride, product_stride;  /* between points */
    const float *zeros;
    bool *is_doubtful; /* by signal, chunk, phase and tile */
    tl_thread_scratch scratch;
} winograd_job;

/* The rows of one signal from `start`, a dilation apart. `start` may be in the padding. */
static tl_tiles_1d phase_of(const winograd_job *job, const tl_tensor *x, size_t signal,
                            int64_t start) {
    const int64_t step = (int64_t)job->phases, offset = (start % step + step) % step;
    const int64_t length = (x->shape[2] - offset + step - 1) / step;
    return (tl_tiles_1d){.rows = (float *)x->data + (int64_t)signal * x->strides[0] +
                                 (length > 0 ? offset : 0) * x->strides[2],
                         .row_stride = step * x->strides[2],
                         .length = length,
                         .first = (start - offset) / step};
}

static void convolve_item(const winograd_job *job, size_t item, float *scratch) {
    const tl_conv_settings *settings = &job->layer->settings;
    const geometry *sizes = &job->sizes;
    const tl_transform_1d *transform =
        &tl_winograd_1d_kernels_for(job->layer->base.isa)->by_taps[sizes->taps - 3];
    const size_t phase = item % job->phases, block = item / job->phases % job->blocks;
    const size_t plane = item / job->phases / job->blocks;
    const size_t signal = plane / job->chunks, channel = plane % job->chunks * CHUNK;
    const size_t first = block * job->tiles / job->blocks;
    const int64_t start = (int64_t)(first * TL_TILE_1D * job->phases + phase);

    tl_tiles_1d out = phase_of(job, job->y, signal, start);
    out.count = tl_min_size((block + 1) * job->tiles / job->blocks,
                            tl_divide_up((size_t)out.length, TL_TILE_1D)) -
                first;
    out.channels = tl_min_size(CHUNK, sizes->matrix.n - channel);
    out.rows += channel;
    out.points = scratch + sizes->points * job->input_stride;
    out.point_stride = job->product_stride;
    tl_tiles_1d in = phase_of(job, job->x, signal, start - settings->window.before[1]);
    in.count = out.count + sizes->segments - 1;
    in.channels = (size_t)settings->inputs;
    in.points = scratch;
    in.point_stride = job->input_stride;
    transform->input(&in, job->zeros);

    const size_t matrix_bytes = tl_packed_bytes(sizes->gemm, sizes->matrix);
    const char *b = job->weights + sizes->gemm->b_offset(sizes->gemm, sizes->matrix, channel);
    tl_gemm_args args = {.m = out.count,
                         .n = out.channels,
                         .k = sizes->matrix.k,
                         .a_row_stride = settings->inputs,
                         .a_column_stride = 1,
                         .b_is_packed = true,
                         .c_row_stride = (int64_t)out.channels};
    for (size_t point = 0; point < sizes->points; point++) {
        args.a = in.points + point * in.point_stride;
        args.b = b + point * matrix_bytes;
        args.next_b = b + (point + 1) % sizes->points * matrix_bytes;
        args.c = out.points + point * out.point_stride;
        sizes->gemm->multiply(&args);
    }

    tl_epilogue epilogue =
        tl_epilogue_for(job->layer->base.isa, TL_F32, settings->activation, settings->slope);
    epilogue.bias = (const float *)job->layer->base.weights + channel;
    if (job->residual != NULL) {
        const tl_tiles_1d added = phase_of(job, job->residual, signal, start);
        epilogue.residual = added.rows + channel;
        epilogue.residual_row_stride = added.row_stride;
    }
    transform->output(&out, &epilogue,
                      job->is_doubtful + (plane * job->phases + phase) * job->tiles + first);
}

static void convolve_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const winograd_job *job = argument;
    for (size_t item = begin; item < end; item++) {
        convolve_item(job, item, tl_scratch_of(job->scratch, thread));
    }
}

static tl_status run(tl_context *ctx, winograd_job *job) {
    const tl_conv_settings *settings = &job->layer->settings;
    const geometry *sizes = &job->sizes;
    const size_t inputs = (size_t)settings->inputs, width = tl_min_size(CHUNK, sizes->matrix.n);
    const size_t most = tl_divide_up(job->tiles, job->blocks);
    job->input_stride = tl_round_up((most + sizes->segments) * inputs, 2 * GAP) + GAP;
    job->product_stride = tl_round_up(most * width, 2 * GAP) + GAP;
    void *zeros = tl_scratch(ctx, inputs * sizeof(float));
    TL_TRY(tl_allocated(zeros));
    job->zeros = memset(zeros, 0, inputs * sizeof(float));
    const size_t elements = sizes->points * (job->input_stride + job->product_stride);
    TL_TRY(tl_scratch_per_thread(ctx, elements * sizeof(float), &job->scratch));
    ctx->flops =
        2.0 * (double)tl_count(job->y) * (double)(settings->window.size[1] * settings->inputs);
    ctx->kernel = "Winograd F(4, r)";
    tl_parallel(ctx, (size_t)job->y->shape[0] * job->chunks * job->blocks * job->phases,
                (double)(most * sizes->points * sizes->matrix.k * width) / 12, convolve_items, job);
    return TL_OK;
}

/* Computes outputs `start` to `end - 1` of one signal directly. */
static tl_status redo(tl_context *ctx, const winograd_job *job, int64_t signal, int64_t start,
                      int64_t end) {
    tl_conv layer = *job->layer;
    tl_window *window = &layer.settings.window;
    const int64_t from = start - window->before[1];
    const int64_t to = from + end - start + tl_window_reach(window, 1) - 1;
    const int64_t first = from > 0 ? from : 0, last = tl_min_int(to, job->x->shape[2]);
    window->before[1] = first - from;
    layer.settings.after[1] = to - last;
    tl_tensor x = tl_selected(job->x, 0, signal), y = tl_selected(job->y, 0, signal), added;
    x = tl_sliced(&x, 1, first, last - first, 1);
    y = tl_sliced(&y, 1, start, end - start, 1);
    if (job->residual != NULL) {
        added = tl_selected(job->residual, 0, signal);
        added = tl_sliced(&added, 1, start, end - start, 1);
    }
    return tl_conv_forward(ctx, &layer, &x, job->residual != NULL ? &added : NULL, TL_INTO(y));
}

/* The tiles of all phases at one place interleave, and are redone together. */
static tl_status redo_doubtful(tl_context *ctx, const winograd_job *job, int64_t signal) {
    const size_t lists = job->chunks * job->phases;
    const int64_t span = TL_TILE_1D * (int64_t)job->phases;
    bool *marks = job->is_doubtful + (size_t)signal * lists * job->tiles;
    for (size_t list = 1; list < lists; list++) {
        for (size_t tile = 0; tile < job->tiles; tile++) {
            marks[tile] |= marks[list * job->tiles + tile];
        }
    }
    for (size_t tile = 0; tile < job->tiles; tile++) {
        const size_t first = tile;
        while (tile < job->tiles && marks[tile]) {
            tile++;
        }
        TL_TRY(tile == first ? TL_OK
                             : redo(ctx, job, signal, (int64_t)first * span,
                                    tl_min_int((int64_t)tile * span, job->y->shape[2])));
    }
    return TL_OK;
}

static tl_status with_adjacent_channels(tl_context *ctx, tl_step *step, const tl_tensor **x) {
    return *x == NULL || (*x)->strides[1] == 1
               ? TL_OK
               : tl_temp_as(ctx, step, x, TL_F32, TL_LAYOUT_CHANNELS_LAST);
}

tl_status tl_winograd_1d(tl_context *ctx, tl_step *step, const tl_conv *layer,
                         const tl_tensor *transformed, const tl_tensor *x,
                         const tl_tensor *residual, const tl_tensor *y) {
    const tl_tensor added = residual != NULL ? tl_broadcast_to(residual, y->shape, 3) : *y;
    winograd_job job = {layer,
                        geometry_of(layer),
                        transformed->data,
                        x,
                        y,
                        residual != NULL ? &added : NULL,
                        .phases = (size_t)layer->settings.window.dilation[1]};
    TL_TRY(with_adjacent_channels(ctx, step, &job.x));
    TL_TRY(with_adjacent_channels(ctx, step, &job.residual));
    job.tiles = tl_divide_up((size_t)y->shape[2], TL_TILE_1D * job.phases);
    job.blocks = tl_divide_up(job.tiles, BLOCK_TILES);
    job.chunks = tl_divide_up(job.sizes.matrix.n, CHUNK);
    const size_t marks = (size_t)y->shape[0] * job.chunks * job.phases * job.tiles;
    job.is_doubtful = tl_temp_bytes(ctx, step, marks);
    TL_TRY(tl_allocated(job.is_doubtful));
    memset(job.is_doubtful, 0, marks);
    TL_TRY(TL_CALL(ctx, "conv_forward", run(ctx, &job)));
    for (int64_t signal = 0; signal < y->shape[0]; signal++) {
        TL_TRY(redo_doubtful(ctx, &job, signal));
    }
    return TL_OK;
}
