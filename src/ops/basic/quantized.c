/* Describing block formats, and expanding quantised data to floats. */
#include "core/parallel.h"
#include "kernels/ieee754.h"
#include "kernels/quant/blocks.h"
#include "tensor/copy.h"
#include "tensor/result.h"

const char *tl_block_format_name(tl_block_format format) {
    const tl_block_info *info = tl_block_info_of(format);
    return info != NULL ? info->name : "unknown";
}

size_t tl_block_elements(tl_block_format format) {
    const tl_block_info *info = tl_block_info_of(format);
    return info != NULL ? info->elements : 0;
}

size_t tl_block_bytes(tl_block_format format) {
    const tl_block_info *info = tl_block_info_of(format);
    return info != NULL ? info->bytes : 0;
}

/* A task's item is a piece of a row, which is a whole number of blocks of any format. No format
 * takes two bytes for an element. */
enum { PIECE_ELEMENTS = 1024, MOST_PIECE_BYTES = 2 * PIECE_ELEMENTS, ELEMENT_CYCLES = 1 };

typedef struct expansion {
    const tl_tensor *blocks, *y;
    tl_block_format format;
    tl_isa isa;
    size_t row_elements, row_pieces;
} expansion;

/* The address of an element, with the rows numbered in row-major order. */
static char *address_of(const tl_tensor *x, size_t row, size_t column) {
    int64_t offset = (int64_t)column * x->strides[x->rank - 1];
    for (size_t axis = x->rank - 1; axis-- > 0;) {
        offset += (int64_t)(row % (size_t)x->shape[axis]) * x->strides[axis];
        row /= (size_t)x->shape[axis];
    }
    return x->data + offset * (int64_t)tl_element_size(x->dtype);
}

static void expand(tl_block_format format, const void *blocks, size_t count, float *restrict y) {
    for (size_t index = 0; index < count / TL_GROUP_ELEMENTS; index++) {
        tl_quant_group group;
        tl_unpack_group(format, blocks, index, &group);
        for (size_t half = 0; half < 2; half++) {
            const int8_t *values = group.values + half * TL_GROUP_HALF;
            for (size_t i = 0; i < TL_GROUP_HALF; i++) {
                y[i] = group.scales[half] * (float)values[i] + group.offset;
            }
            y += TL_GROUP_HALF;
        }
    }
}

static void expand_pieces(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const expansion *job = argument;
    const tl_block_info *info = tl_block_info_of(job->format);
    size_t last = job->y->rank - 1;
    int64_t from_stride = job->blocks->strides[last];
    int64_t to_stride = job->y->strides[last] * (int64_t)tl_element_size(job->y->dtype);
    bool writes_directly = job->y->dtype == TL_F32 && to_stride == sizeof(float);
    char gathered[MOST_PIECE_BYTES];
    float expanded[PIECE_ELEMENTS];
    for (size_t piece = begin; piece < end; piece++) {
        size_t row = piece / job->row_pieces;
        size_t column = piece % job->row_pieces * PIECE_ELEMENTS;
        size_t count = tl_min_size(PIECE_ELEMENTS, job->row_elements - column);
        const char *from = address_of(job->blocks, row, column / info->elements * info->bytes);
        void *to = address_of(job->y, row, column);
        if (from_stride != 1) {
            size_t bytes = count / info->elements * info->bytes;
            tl_copy_run(job->isa, bytes, from, TL_U8, from_stride, gathered, TL_U8, 1);
            from = gathered;
        }
        expand(job->format, from, count, writes_directly ? to : expanded);
        if (!writes_directly) {
            tl_copy_run(job->isa, count, expanded, TL_F32, sizeof(float), to, job->y->dtype,
                        to_stride);
        }
    }
}

static tl_status dequantize(tl_context *ctx, const tl_tensor *blocks, tl_block_format format,
                            tl_dtype dtype, tl_tensor **result) {
    int64_t shape[TL_MAX_RANK];
    TL_TRY(tl_check_blocks(ctx, "blocks", blocks, format, shape));
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_FLOATS));
    tl_result_spec spec = {.dtype = dtype, .shape = shape, .rank = blocks->rank};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    size_t length = (size_t)shape[y->rank - 1];
    expansion job = {
        blocks, y, format, ctx->runtime->isa, length, tl_divide_up(length, PIECE_ELEMENTS)};
    size_t pieces = (size_t)tl_count(y) / length * job.row_pieces;
    double cycles = ELEMENT_CYCLES * (double)tl_min_size(length, PIECE_ELEMENTS);
    tl_parallel(ctx, pieces, cycles, expand_pieces, &job);
    return TL_OK;
}

tl_status tl_dequantize(tl_context *ctx, const tl_tensor *blocks, tl_block_format format,
                        tl_dtype dtype, tl_tensor **result) {
    return TL_CALL(ctx, "dequantize", dequantize(ctx, blocks, format, dtype, result));
}
