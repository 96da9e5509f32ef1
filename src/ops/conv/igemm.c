/* Convolution as indirect GEMM on NHWC input. The microkernel reads each row of A through a table
 * of pointers to the input pixels under one window, so there is no im2col buffer. The weights are
 * one packed matrix for each group. */
#include "gemm/prepacked.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/select.h"
#include "ops/conv/method.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <string.h>

static size_t k_of(const tl_conv_shape *shape) {
    return tl_size_product((size_t)(shape->window.size[0] * shape->window.size[1]),
                           shape->inputs / shape->groups);
}

static size_t indirection_taps(const tl_conv_shape *shape) {
    return (size_t)(shape->window.size[0] *
                    (tl_conv_joins_taps(shape) ? 1 : shape->window.size[1]));
}

static tl_gemm_shape gemm_shape(const tl_conv_shape *shape) {
    size_t joined = tl_conv_joins_taps(shape) ? (size_t)shape->window.size[1] : 1;
    return (tl_gemm_shape){shape->outputs / shape->groups, shape->inputs / shape->groups * joined,
                           indirection_taps(shape)};
}

const tl_gemm_config *tl_igemm_select(tl_cpu cpu, const tl_conv_shape *shape) {
    return tl_gemm_select(cpu, shape->dtype == TL_F64 ? TL_WEIGHTS_F64 : TL_WEIGHTS_F32,
                          gemm_shape(shape));
}

/* There is room for at least a logical panel, so that every config takes the same. */
static size_t group_bytes(const tl_conv_shape *shape) {
    tl_gemm_shape room = gemm_shape(shape);
    room.n = tl_max_size(room.n, tl_logical_nr(tl_element_size(shape->dtype)));
    return tl_packed_bytes(shape->gemm, room);
}

static size_t weight_bytes(const tl_conv_shape *shape) {
    return tl_size_product(group_bytes(shape), shape->groups);
}

typedef struct packing {
    const tl_conv_shape *shape;
    const tl_filters *filters;
    char *packed;
    size_t panels, parts; /* the panels of all the groups */
    /* For each part, one panel's filters: `[nr, height, width, inputs]`. NULL if not needed. */
    char *staging;
} packing;

static size_t staging_bytes(const tl_conv_shape *shape) {
    return tl_min_size(shape->gemm->nr, shape->outputs / shape->groups) * k_of(shape) *
           tl_element_size(shape->dtype);
}

/* Packs the panel of `count` outputs straight from the weight, which the default config allows: its
 * panels can be packed a few terms at a time. Where a filter's taps are adjacent, all of them are
 * taken from a few inputs while those are in the cache. */
static void pack_in_place(const packing *job, size_t output, size_t count, char *panel) {
    enum { FEW_INPUTS = 32 };
    const tl_gemm_config *gemm = job->shape->gemm;
    const tl_tensor *weight = &job->filters->weight;
    const size_t inputs = (size_t)weight->shape[TL_FILTER_INPUT], taps = k_of(job->shape) / inputs;
    const size_t term_bytes = gemm->packed_bytes(gemm, (tl_gemm_shape){count, 1, 1});
    tl_gemm_matrix b = {NULL, inputs > 1 ? weight->strides[TL_FILTER_INPUT] : 1,
                        count > 1 ? weight->strides[TL_FILTER_OUTPUT] : 1};
    const size_t step = b.row_stride == 1 ? inputs : FEW_INPUTS;
    for (size_t input = 0; input < inputs; input += step) {
        for (size_t tap = 0; tap < taps; tap++) {
            b.data = tl_filter_at(weight, output, input, tap);
            gemm->pack_b(gemm, (tl_gemm_shape){count, tl_min_size(step, inputs - input), 1}, b,
                         panel + (tap * inputs + input) * term_bytes);
        }
    }
}

static void pack_parts(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const packing *job = argument;
    const tl_conv_shape *shape = job->shape;
    const tl_gemm_config *gemm = shape->gemm;
    const tl_gemm_shape whole = gemm_shape(shape);
    const size_t terms = k_of(shape), per_group = job->panels / shape->groups;
    const size_t filter_bytes = terms * tl_element_size(shape->dtype);
    for (size_t panel = begin * job->panels / job->parts; panel < end * job->panels / job->parts;
         panel++) {
        const size_t group = panel / per_group, column = panel % per_group * gemm->nr;
        tl_gemm_shape part = whole;
        part.n = tl_min_size(gemm->nr, whole.n - column);
        char *packed =
            job->packed + group * group_bytes(shape) + gemm->b_offset(gemm, whole, column);
        if (job->staging == NULL) {
            pack_in_place(job, group * whole.n + column, part.n, packed);
            continue;
        }
        char *staging = job->staging + begin * staging_bytes(shape);
        for (size_t i = 0; i < part.n; i++) {
            tl_read_filter(job->filters, group * whole.n + column + i, staging + i * filter_bytes,
                           1, shape->inputs / shape->groups);
        }
        gemm->pack_b(gemm, part, (tl_gemm_matrix){staging, 1, (int64_t)terms}, packed);
    }
}

static tl_status pack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                      void *packed) {
    enum { WEIGHT_CYCLES = 3 };
    packing job = {shape, filters, (char *)packed,
                   .panels = shape->groups *
                             tl_divide_up(shape->outputs / shape->groups, shape->gemm->nr)};
    job.parts = tl_packing_parts(ctx, job.panels);
    if (filters->scales != NULL || filters->weight.dtype != shape->dtype ||
        shape->gemm != tl_default_gemm_for(shape->isa, shape->dtype)) {
        job.staging = tl_scratch(ctx, job.parts * staging_bytes(shape));
        TL_TRY(tl_allocated(job.staging));
    }
    double cycles = WEIGHT_CYCLES * (double)shape->outputs * (double)k_of(shape);
    tl_parallel(ctx, job.parts, cycles / (double)job.parts, pack_parts, &job);
    return TL_OK;
}

/* A config pads each tap's terms to a multiple of `kr`, so all the taps read back as one. */
tl_status tl_igemm_unpack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                          void *packed) {
    const tl_gemm_config *gemm = shape->gemm;
    const tl_gemm_shape whole = gemm_shape(shape);
    const size_t inputs = shape->inputs / shape->groups, joined = whole.k / inputs;
    const size_t padded = tl_round_up(whole.k, gemm->kr);
    const int64_t step = filters->weight.strides[TL_FILTER_INPUT] * (int64_t)sizeof(float);
    float *filter = tl_scratch(ctx, padded * whole.taps * sizeof(float));
    TL_TRY(tl_allocated(filter));
    for (size_t output = 0; output < shape->outputs; output++) {
        gemm->unpack_b(gemm, (tl_gemm_shape){whole.n, padded * whole.taps, 1},
                       (const char *)packed + output / whole.n * group_bytes(shape),
                       output % whole.n, filter);
        for (size_t tap = 0; tap < whole.taps * joined; tap++) {
            tl_copy_run(filters->isa, inputs,
                        filter + tap / joined * padded + tap % joined * inputs, TL_F32,
                        sizeof(float), tl_filter_at(&filters->weight, output, 0, tap), TL_F32,
                        step);
        }
    }
    return TL_OK;
}

/* The indirection table, and a copy of each row of joined taps that is partly padding. Another
 * phase of the same layer may not join its taps, so there is room for a pointer to every tap. */
static size_t scratch_bytes(const tl_conv_shape *shape) {
    size_t row = (size_t)(shape->window.size[0] * shape->window.size[1]) * sizeof(void *);
    row += tl_conv_joins_taps(shape) ? k_of(shape) * tl_element_size(shape->dtype) : 0;
    return row * TL_MC;
}

typedef struct igemm_job {
    const tl_conv_pass *pass;
    size_t group_bytes;
    int64_t size; /* of an element */
    tl_gemm_args whole;
    tl_blocks blocks;
    bool joins;
} igemm_job;

/* A zero-padded copy of a window's row that starts at column `left` of `line`, and overhangs it. */
static const void *joined_run(const igemm_job *job, const char *line, int64_t left, char **copies) {
    const tl_conv_pass *pass = job->pass;
    int64_t pixel = pass->x.shape[TL_C] * job->size;
    int64_t width = pass->shape.window.size[1];
    int64_t first = left < 0 ? -left : 0;
    int64_t end = pass->x.shape[TL_W] - left < width ? pass->x.shape[TL_W] - left : width;
    if (end <= first) {
        return pass->zeros;
    }
    char *run = memset(*copies, 0, (size_t)(width * pixel));
    memcpy(run + first * pixel, line + (left + first) * pixel, (size_t)((end - first) * pixel));
    *copies += width * pixel;
    return run;
}

/* Fills the table for one tap of `count` consecutive outputs. The first has that tap at `column` of
 * `line`, which is NULL for a row of padding. */
static void point_at_tap(const igemm_job *job, const char *line, int64_t column, size_t count,
                         const void **indirection, char **copies) {
    const tl_conv_pass *pass = job->pass;
    int64_t stride = pass->shape.window.stride[1];
    int64_t pixel = job->joins ? pass->x.shape[TL_C] : pass->x.strides[TL_W];
    int64_t last = pass->x.shape[TL_W] - (job->joins ? pass->shape.window.size[1] : 1);
    uint64_t inside = line != NULL && last >= 0 ? (uint64_t)last + 1 : 0;
    for (size_t i = 0; i < count;) {
        if ((uint64_t)column >= inside) {
            indirection[i++] =
                line != NULL && job->joins ? joined_run(job, line, column, copies) : pass->zeros;
            column += stride;
            continue;
        }
        size_t reach = (size_t)(stride == 1 ? last - column : (last - column) / stride) + 1;
        size_t end = i + tl_min_size(reach, count - i);
        uintptr_t run = (uintptr_t)(line + column * pixel * job->size);
        uintptr_t step = (uintptr_t)stride * (uintptr_t)pixel * (uintptr_t)job->size;
        column += (int64_t)(end - i) * stride;
#pragma GCC unroll 4
        for (; i < end; i++, run += step) {
            indirection[i] =
                (const void *)run; /* NOLINT(performance-no-int-to-ptr): may wrap unused */
        }
    }
}

static void point_at_windows(const igemm_job *job, tl_block block, const void **indirection) {
    const tl_tensor *x = &job->pass->x;
    const int64_t *y_shape = job->pass->y.shape;
    const tl_window *window = &job->pass->shape.window;
    char *copies = (char *)(indirection + block.rows * job->whole.taps);
    for (size_t done = 0, count = 0; done < block.rows; done += count) {
        int64_t y_line = (int64_t)(block.row + done) / y_shape[TL_W];
        int64_t y_column = (int64_t)(block.row + done) % y_shape[TL_W];
        const char *image = x->data + y_line / y_shape[TL_H] * x->strides[TL_N] * job->size;
        int64_t row = y_line % y_shape[TL_H] * window->stride[0] - window->before[0];
        int64_t left = y_column * window->stride[1] - window->before[1];
        const void **tap = indirection + done;
        count = tl_min_size(block.rows - done, (size_t)(y_shape[TL_W] - y_column));
        for (int64_t i = 0; i < window->size[0]; i++, row += window->dilation[0]) {
            const char *line = row >= 0 && row < x->shape[TL_H]
                                   ? image + row * x->strides[TL_H] * job->size
                                   : NULL;
            for (int64_t t = 0; t < (job->joins ? 1 : window->size[1]); t++, tap += block.rows) {
                point_at_tap(job, line, left + t * window->dilation[1], count, tap, &copies);
            }
        }
    }
}

static void convolve_block(const igemm_job *job, tl_block block, const void **indirection) {
    const tl_conv_shape *shape = &job->pass->shape;
    const tl_gemm_config *gemm = shape->gemm;
    const tl_gemm_shape whole = {job->whole.n, job->whole.k, job->whole.taps};
    const char *b = (const char *)job->whole.b + gemm->b_offset(gemm, whole, block.column);
    point_at_windows(job, block, indirection);
    tl_gemm_args part = job->whole;
    part.m = block.rows;
    part.n = block.columns;
    part.indirection = indirection;
    for (size_t group = 0; group < shape->groups; group++) {
        size_t channel = group * job->whole.n + block.column;
        part.indirection_offset = group * part.k;
        part.b = b + group * job->group_bytes;
        part.c = (char *)job->whole.c +
                 ((int64_t)block.row * part.c_row_stride + (int64_t)channel) * job->size;
        part.epilogue = tl_epilogue_at(job->whole.epilogue, block.row, channel, (size_t)job->size);
        gemm->multiply(&part);
    }
}

/* The kernel skips a tap only if it is padding for a whole tile. So where all padding must be
 * skipped, each pixel is a GEMM of its own. */
static void convolve_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const igemm_job *job = argument;
    for (size_t index = begin; index < end; index++) {
        tl_block block = tl_block_at(&job->blocks, index);
        size_t end_row = block.row + block.rows;
        block.rows = job->pass->shape.padding == TL_PADDING_SKIPPED ? 1 : block.rows;
        for (; block.row < end_row; block.row += block.rows) {
            convolve_block(job, block, tl_scratch_of(job->pass->scratch, thread));
        }
    }
}

/* Sets everything but `blocks`. */
static igemm_job job_for(const tl_conv_pass *pass) {
    const tl_conv_shape *shape = &pass->shape;
    igemm_job job = {.pass = pass,
                     .group_bytes = group_bytes(shape),
                     .size = (int64_t)tl_element_size(shape->dtype),
                     .joins = tl_conv_joins_taps(shape)};
    tl_gemm_shape b = gemm_shape(shape);
    job.whole = (tl_gemm_args){
        .m = (size_t)(tl_count(&pass->y) / pass->y.shape[TL_C]),
        .n = b.n,
        .k = b.k,
        .a = pass->x.data,
        .a_column_stride = 1,
        .taps = b.taps,
        .padding = shape->padding != TL_PADDING_MULTIPLIED ? pass->zeros : NULL,
        .b = pass->weights,
        .b_is_packed = true,
        .c = pass->y.data,
        .epilogue = pass->epilogue,
    };
    tl_pixel_stride(&pass->y, &job.whole.c_row_stride);
    return job;
}

void tl_igemm_block(const tl_conv_pass *pass, tl_block block, void *scratch) {
    igemm_job job = job_for(pass);
    convolve_block(&job, block, scratch);
}

static void run(tl_context *ctx, const tl_conv_pass *pass) {
    const tl_conv_shape *shape = &pass->shape;
    igemm_job job = job_for(pass);
    if (shape->groups == 1 && tl_is_pointwise(pass, &job.whole.a_row_stride)) {
        ctx->kernel = shape->gemm->name;
        tl_gemm_run_packed(ctx, shape->gemm, &job.whole, (tl_thread_scratch){0});
        return;
    }
    ctx->kernel =
        shape->gemm->id == TL_GEMM_SMALL_N_F32 ? "indirect small-n GEMM" : "indirect GEMM";
    job.blocks = tl_gemm_partition(ctx, 1, job.whole.m, job.whole.n,
                                   (k_of(shape) + TL_TILE_OVERHEAD_TERMS) * shape->groups,
                                   tl_packed_limits(shape->gemm, job.whole.m));
    tl_parallel(ctx, job.blocks.down * job.blocks.across, job.blocks.cycles, convolve_blocks, &job);
}

const tl_conv_method tl_conv_igemm = {tl_igemm_select, weight_bytes,  pack,
                                      tl_igemm_unpack, scratch_bytes, .run = run};
