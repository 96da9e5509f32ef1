/* Runs a DFT over a tensor. Each thread copies a tile of signals into its scratch, transforms them
 * there, and copies them out. A real signal of even length is packed as half as many complex
 * numbers. */
#include "ops/signal/dft.h"

#include "core/parallel.h"
#include "ops/signal/plan.h"
#include "ops/signal/roots.h"
#include "tensor/copy.h"
#include "tensor/iterator.h"
#include "tensor/view.h"

#include <string.h>

enum { Y, X };

/* A tile is a cache line wide, unless its buffers would then not fit in the L2 cache. */
enum { TILE_WIDTH_BYTES = 64, MAX_BUFFER_BYTES = 320 * 1024 };

/* How the signals of the input or the output lie in their tensor. Strides are in bytes. */
typedef struct dft_side {
    tl_dtype dtype;
    bool real;
    size_t length; /* the elements to copy */
    int64_t step, part_step;
} dft_side;

typedef struct dft_job {
    const tl_dft *dft;
    tl_isa isa;
    tl_dtype dtype;
    tl_fft_plan plan;
    void *real_roots; /* NULL unless real signals are packed */
    dft_side sides[2];
    tl_iterator signals;
    size_t tile, buffer_bytes;
    tl_thread_scratch scratch;
    bool has_few_tiles; /* fewer than threads, so each tile has the scratch of one */
} dft_job;

/* Copies the signals at `cursor` into the buffer for X, and out of it for Y. */
static void transfer(const dft_job *job, size_t operand, const tl_cursor *cursor,
                     const tl_fft_buffers *buffers) {
    const dft_side *side = &job->sides[operand];
    const int64_t size = (int64_t)job->plan.size, width = (int64_t)buffers->signals * size;
    const bool interleaved = !side->real && side->step == 2 * side->part_step;
    const bool packed = interleaved || (side->real && job->real_roots != NULL);
    const size_t length = interleaved ? 2 * side->length : side->length;
    for (int64_t part = 0; length != 0 && part < (side->real || interleaved ? 1 : 2); part++) {
        const tl_copy_side tile = {{buffers->data + part * width, size, packed ? width : 2 * width},
                                   job->dtype};
        const tl_copy_side tensor = {{cursor->data[operand] + part * side->part_step,
                                      job->signals.strides[operand][0],
                                      interleaved ? side->part_step : side->step},
                                     side->dtype};
        tl_copy_block(job->isa, buffers->signals, length, operand == X ? tensor : tile,
                      operand == X ? tile : tensor);
    }
}

/* Bin 0, and the last one of an even length, are real. */
static void scale_edges(const dft_job *job, const tl_fft_buffers *buffers, double factor) {
    const size_t width = buffers->signals * job->plan.size;
    for (size_t edge = 0; edge < (job->real_roots != NULL ? 2 : 1); edge++) {
        char *bin = tl_fft_element(&job->plan, buffers, edge * job->plan.length);
        job->plan.kernels->scale(bin, buffers->signals, factor);
        memset(bin + width, 0, width);
    }
}

static void transform_tile(const dft_job *job, const tl_cursor *cursor, tl_fft_buffers buffers) {
    const tl_dft *dft = job->dft;
    const tl_fft_plan *plan = &job->plan;
    const bool packed = job->real_roots != NULL;
    const size_t width = buffers.signals * plan->size, loaded = job->sides[X].length;
    const size_t written = !dft->real_input ? 2 * loaded : packed ? loaded : 0;
    memset(buffers.data + written * width, 0, (2 * (plan->length + 1) - written) * width);
    transfer(job, X, cursor, &buffers);

    /* An odd length's other bins stay zero, so the given ones count twice, except bin 0. */
    const double weight = dft->one_sided && dft->inverse && !packed ? 2 : 1;
    if (dft->one_sided && dft->inverse) {
        scale_edges(job, &buffers, dft->edge_scale / weight);
    }
    if (packed && dft->inverse) {
        plan->kernels->untangle(tl_fft_tile_of(plan, &buffers), plan->length, buffers.signals,
                                job->real_roots, true);
    }
    tl_run_fft(plan, &buffers, dft->inverse);
    if (packed && !dft->inverse) {
        memcpy(tl_fft_element(plan, &buffers, plan->length), buffers.data, 2 * width);
        plan->kernels->untangle(tl_fft_tile_of(plan, &buffers), plan->length, buffers.signals,
                                job->real_roots, false);
    }
    if (dft->one_sided && !dft->inverse) {
        scale_edges(job, &buffers, dft->edge_scale);
    }
    if (dft->scale * weight != 1) {
        const size_t elements = plan->length + (packed && !dft->inverse);
        plan->kernels->scale(buffers.data, 2 * elements * buffers.signals, dft->scale * weight);
    }
    transfer(job, Y, cursor, &buffers);
}

static void transform_tiles(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const dft_job *job = argument;
    char *scratch = tl_scratch_of(job->scratch, job->has_few_tiles ? (uint32_t)begin : thread);
    size_t left = tl_min_size(end * job->tile, (size_t)job->signals.count) - begin * job->tile;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->signals, (int64_t)(begin * job->tile));
    while (left > 0) {
        const size_t run = (size_t)tl_cursor_run(&cursor, &job->signals);
        const size_t count = tl_min_size(tl_min_size(left, run), job->tile);
        transform_tile(job, &cursor, (tl_fft_buffers){scratch, scratch + job->buffer_bytes, count});
        tl_cursor_advance(&cursor, &job->signals, (int64_t)count);
        left -= count;
    }
}

/* Also sets `*starts` to the first element of each signal. */
static dft_side side_of(const tl_dft *dft, const tl_tensor *x, bool real, tl_tensor *starts) {
    const int64_t size = (int64_t)tl_element_size(x->dtype);
    const int64_t most = dft->one_sided && !real ? dft->length / 2 + 1 : dft->length;
    *starts = *x;
    starts->rank -= !real;
    starts->shape[dft->axis] = 1;
    return (dft_side){x->dtype, real, (size_t)tl_min_int(x->shape[dft->axis], most),
                      x->strides[dft->axis] * size, real ? 0 : x->strides[x->rank - 1] * size};
}

static tl_status run_dft(tl_context *ctx, const tl_dft *dft, const tl_tensor *x,
                         const tl_tensor *y) {
    if (tl_count(x) == 0 || tl_count(y) == 0) {
        tl_fill_elements(ctx, 0, y);
        return TL_OK;
    }
    dft_job job = {dft, ctx->isa, .dtype = tl_compute_dtype(y->dtype)};
    tl_tensor starts[2];
    job.sides[X] = side_of(dft, x, dft->real_input, &starts[X]);
    job.sides[Y] = side_of(dft, y, dft->real_output, &starts[Y]);
    tl_iterator_init(&job.signals, (const tl_tensor *[]){&starts[Y], &starts[X]}, 2,
                     TL_ORDER_MEMORY);
    const size_t length = (size_t)dft->length, count = (size_t)job.signals.count;
    const bool packed = dft->one_sided && length % 2 == 0;
    TL_TRY(tl_plan_fft(ctx, job.dtype, packed ? length / 2 : length, &job.plan));
    if (packed) {
        job.real_roots = tl_scratch(ctx, (length / 4 + 1) * 2 * job.plan.size);
        TL_TRY(tl_allocated(job.real_roots));
        tl_roots_of_unity(length, length / 4 + 1, job.dtype, job.real_roots);
    }
    job.tile = TILE_WIDTH_BYTES / job.plan.size;
    while (job.tile > 1 && (tl_fft_buffer_bytes(&job.plan, job.tile) > MAX_BUFFER_BYTES ||
                            job.tile / 2 * ctx->threads >= count)) {
        job.tile /= 2;
    }
    job.buffer_bytes = tl_fft_buffer_bytes(&job.plan, job.tile);
    const size_t tiles = tl_divide_up(count, job.tile), stride = 2 * job.buffer_bytes;
    job.has_few_tiles = tiles < ctx->threads;
    job.scratch = (tl_thread_scratch){
        tl_scratch(ctx, tl_size_product(stride, tl_min_size(tiles, ctx->threads))), stride};
    TL_TRY(tl_allocated(job.scratch.base));
    const int64_t given = (int64_t)job.sides[Y].length;
    const tl_tensor rest = tl_sliced(y, dft->axis, given, y->shape[dft->axis] - given, 1);
    tl_fill_elements(ctx, 0, &rest);
    tl_parallel(ctx, tiles, (double)job.buffer_bytes / 2, transform_tiles, &job);
    return TL_OK;
}

tl_status tl_run_dft(tl_context *ctx, const tl_dft *dft, const tl_tensor *x, const tl_tensor *y) {
    return TL_NESTED(ctx, "dft", run_dft(ctx, dft, x, y));
}

void tl_apply_dft_shape(const tl_dft *dft, tl_tensor *description) {
    description->shape[dft->axis] = dft->outputs;
    description->rank -= !dft->real_input;
    if (!dft->real_output) {
        description->shape[description->rank++] = 2;
    }
}

/* A tile is read whole before it is written, so a step that keeps the shape works in place. */
tl_status tl_run_dfts(tl_context *ctx, const tl_dfts *dfts, const tl_tensor *x,
                      const tl_tensor *y) {
    tl_tensor *middle = NULL;
    for (size_t i = 0; i + 1 < dfts->count && tl_count(y) != 0; i++) {
        tl_tensor shaped = *x;
        tl_apply_dft_shape(&dfts->steps[i], &shaped);
        if (middle == NULL || !tl_has_shape(middle, shaped.shape, shaped.rank)) {
            TL_TRY(
                tl_temporary(ctx, tl_compute_dtype(y->dtype), shaped.shape, shaped.rank, &middle));
        }
        TL_TRY(tl_run_dft(ctx, &dfts->steps[i], x, middle));
        x = middle;
    }
    return tl_run_dft(ctx, &dfts->steps[dfts->count - 1], x, y);
}
