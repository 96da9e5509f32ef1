/* Convolution as a matrix product whose left side is never built: each row is a list of pointers
 * to the input pixels under one window. The weights are one packed matrix for each group. */
#include "ops/conv/method.h"
#include "ops/nn/layer.h"
#include "tensor/view.h"

#include <string.h>

static size_t terms_of(const tl_conv_shape *shape) {
    return tl_size_product((size_t)(shape->window.size[0] * shape->window.size[1]),
                           shape->inputs / shape->groups);
}

static size_t runs_of(const tl_conv_shape *shape) {
    return (size_t)(shape->window.size[0] *
                    (tl_conv_joins_taps(shape) ? 1 : shape->window.size[1]));
}

static size_t group_bytes(const tl_conv_shape *shape) {
    return tl_packed_bytes(shape->isa, TL_F32, shape->outputs / shape->groups, terms_of(shape));
}

static size_t weight_bytes(const tl_conv_shape *shape) {
    return tl_size_product(group_bytes(shape), shape->groups);
}

static tl_status pack(tl_context *ctx, const tl_conv_shape *shape, const tl_tensor *weight,
                      float *packed) {
    TL_TRY(tl_convert_if_needed(ctx, &weight, TL_F32, TL_LAYOUT_CHANNELS_LAST));
    size_t outputs = shape->outputs / shape->groups;
    size_t terms = terms_of(shape);
    for (size_t group = 0; group < shape->groups; group++) {
        tl_tensor matrix = tl_over((float *)weight->data + group * outputs * terms, TL_F32,
                                   (int64_t[]){(int64_t)outputs, (int64_t)terms}, 2);
        tl_pack_weights(ctx, &matrix, runs_of(shape), (char *)packed + group * group_bytes(shape));
    }
    return TL_OK;
}

/* The pointers, and a copy of each joined run that is partly padding. A narrower window of the same
 * layer may not join its taps, so there is room for a pointer to each. */
static size_t scratch_bytes(const tl_conv_shape *shape) {
    size_t row = (size_t)(shape->window.size[0] * shape->window.size[1]) * sizeof(void *);
    row += tl_conv_joins_taps(shape) ? terms_of(shape) * sizeof(float) : 0;
    return row * TL_MC;
}

typedef struct job {
    const tl_conv_pass *pass;
    tl_gemm_kernel *multiply;
    tl_gemm_args whole;
    tl_blocks blocks;
    bool joins;
} job;

/* For a window that starts at column `left` of `line`, and is not wholly inside it. */
static const float *joined_run(const tl_conv_pass *pass, const float *line, int64_t left,
                               float **spare) {
    int64_t channels = pass->x.shape[TL_C];
    int64_t width = pass->shape.window.size[1];
    int64_t first = left < 0 ? -left : 0;
    int64_t end = pass->x.shape[TL_W] - left < width ? pass->x.shape[TL_W] - left : width;
    if (end <= first) {
        return pass->zeros;
    }
    float *run = memset(*spare, 0, (size_t)(width * channels) * sizeof(float));
    memcpy(run + first * channels, line + (left + first) * channels,
           (size_t)((end - first) * channels) * sizeof(float));
    *spare += width * channels;
    return run;
}

/* Points `count` runs at one tap of the windows of adjacent outputs, the first of which has it at
 * `column` of `line`. */
static void point_at_tap(const job *j, const float *line, int64_t column, size_t count,
                         const void **indirection, float **spare) {
    const tl_conv_pass *pass = j->pass;
    int64_t stride = pass->shape.window.stride[1];
    int64_t pixel = j->joins ? pass->x.shape[TL_C] : pass->x.strides[TL_W];
    int64_t last = pass->x.shape[TL_W] - (j->joins ? pass->shape.window.size[1] : 1);
    uint64_t inside = line != NULL && last >= 0 ? (uint64_t)last + 1 : 0;
    for (size_t i = 0; i < count;) {
        if ((uint64_t)column >= inside) {
            indirection[i++] =
                line != NULL && j->joins ? joined_run(pass, line, column, spare) : pass->zeros;
            column += stride;
            continue;
        }
        size_t reach = (size_t)(stride == 1 ? last - column : (last - column) / stride) + 1;
        size_t end = i + tl_min_size(reach, count - i);
        uintptr_t run = (uintptr_t)(line + column * pixel);
        uintptr_t step = (uintptr_t)stride * (uintptr_t)pixel * sizeof(float);
        column += (int64_t)(end - i) * stride;
#pragma GCC unroll 4
        for (; i < end; i++, run += step) {
            indirection[i] =
                (const void *)run; /* NOLINT(performance-no-int-to-ptr): may wrap unused */
        }
    }
}

static void point_at_windows(const job *j, tl_block block, const void **indirection) {
    const tl_tensor *x = &j->pass->x;
    const int64_t *y_shape = j->pass->y.shape;
    const tl_window *window = &j->pass->shape.window;
    float *spare = (float *)(indirection + block.rows * j->whole.taps);
    for (size_t done = 0, count = 0; done < block.rows; done += count) {
        int64_t y_line = (int64_t)(block.row + done) / y_shape[TL_W];
        int64_t y_column = (int64_t)(block.row + done) % y_shape[TL_W];
        const float *image = (const float *)x->data + y_line / y_shape[TL_H] * x->strides[TL_N];
        int64_t row = y_line % y_shape[TL_H] * window->stride[0] - window->before[0];
        int64_t left = y_column * window->stride[1] - window->before[1];
        const void **tap = indirection + done;
        count = tl_min_size(block.rows - done, (size_t)(y_shape[TL_W] - y_column));
        for (int64_t i = 0; i < window->size[0]; i++, row += window->dilation[0]) {
            const float *line =
                row >= 0 && row < x->shape[TL_H] ? image + row * x->strides[TL_H] : NULL;
            for (int64_t t = 0; t < (j->joins ? 1 : window->size[1]); t++, tap += block.rows) {
                point_at_tap(j, line, left + t * window->dilation[1], count, tap, &spare);
            }
        }
    }
}

static void convolve_block(const job *j, tl_block block, const void **indirection) {
    const tl_conv_shape *shape = &j->pass->shape;
    size_t group_floats = group_bytes(shape) / sizeof(float);
    point_at_windows(j, block, indirection);
    tl_gemm_args part = j->whole;
    part.m = block.rows;
    part.n = block.columns;
    part.indirection = indirection;
    for (size_t group = 0; group < shape->groups; group++) {
        size_t channel = group * j->whole.n + block.column;
        part.indirection_offset = group * part.k;
        part.b =
            (const float *)j->whole.b + group * group_floats + block.column * part.taps * part.k;
        part.c = (float *)j->whole.c + (int64_t)block.row * part.c_row_stride + channel;
        part.epilogue = tl_epilogue_at(j->whole.epilogue, block.row, channel, sizeof(float));
        j->multiply(&part);
    }
}

/* A product skips a tap only if it is padding for a whole tile. So where all padding must be
 * skipped, each pixel is a product of its own. */
static void convolve_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const job *j = argument;
    for (size_t index = begin; index < end; index++) {
        tl_block block = tl_block_at(&j->blocks, index);
        size_t end_row = block.row + block.rows;
        block.rows = j->pass->shape.padding == TL_PADDING_SKIPPED ? 1 : block.rows;
        for (; block.row < end_row; block.row += block.rows) {
            convolve_block(j, block, tl_scratch_of(j->pass->scratch, thread));
        }
    }
}

/* All but the blocks. */
static job job_for(const tl_conv_pass *pass) {
    const tl_conv_shape *shape = &pass->shape;
    job j = {.pass = pass, .joins = tl_conv_joins_taps(shape)};
    size_t joined = j.joins ? (size_t)shape->window.size[1] : 1;
    j.whole = (tl_gemm_args){
        .m = (size_t)(tl_count(&pass->y) / pass->y.shape[TL_C]),
        .n = shape->outputs / shape->groups,
        .k = shape->inputs / shape->groups * joined,
        .a = pass->x.data,
        .a_column_stride = 1,
        .taps = runs_of(shape),
        .padding = shape->padding != TL_PADDING_MULTIPLIED ? pass->zeros : NULL,
        .b = pass->weights,
        .packed = true,
        .c = pass->y.data,
        .epilogue = pass->epilogue,
    };
    tl_pixel_stride(&pass->y, &j.whole.c_row_stride);
    j.multiply = tl_packed_kernel(shape->isa, TL_F32, j.whole.n, j.whole.k, j.whole.taps);
    return j;
}

void tl_conv_direct_block(const tl_conv_pass *pass, tl_block block, void *scratch) {
    job j = job_for(pass);
    convolve_block(&j, block, scratch);
}

static void run(tl_context *ctx, const tl_conv_pass *pass) {
    const tl_conv_shape *shape = &pass->shape;
    job j = job_for(pass);
    if (shape->groups == 1 && tl_is_pointwise(pass, &j.whole.a_row_stride)) {
        tl_gemm_run_packed(ctx, shape->isa, TL_F32, &j.whole);
        return;
    }
    const tl_product_kernels *kernels = tl_product_kernels_for(shape->isa, TL_F32);
    j.blocks =
        tl_gemm_partition(ctx, 1, j.whole.m, j.whole.n, (terms_of(shape) + 12) * shape->groups,
                          tl_packed_limits(j.whole.m, kernels->nr));
    tl_parallel(ctx, j.blocks.down * j.blocks.across, j.blocks.cycles, convolve_blocks, &j);
}

const tl_conv_method tl_conv_igemm = {weight_bytes, pack, scratch_bytes, run};
